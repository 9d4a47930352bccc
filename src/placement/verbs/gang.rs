//! Chooses the one node that filter passes for a member of a gang.
//!
//! The members wait for each other before any claim is pinned, so Berth chooses each one's node with all in mind.
//!
//! That is the best-scored node, unless only another leaves space, CPU and memory for the members that are still to
//! come. The search covers the 64 largest of those and has a budget, past which the score decides. The offer lasts up
//! to 15 minutes.
//!
//! Once no member has passed for 1 s and the claims are read to be unpinned, the gang is not complete, and its offers
//! yield to a pod of higher priority. If that takes a member's space, no further member passes until the gang starts
//! afresh.

use std::cmp::Reverse;

use super::prioritize::{first_best, scores};
use crate::placement::filters::{
    ClusterView, Facts, PreFilterResult, PreFilterState, SchedulerFilters, VolumeRequirements,
};
use crate::placement::index::{NodeEntry, NodeId};
use crate::placement::model::{Bytes, Pod, Requests, Set};
use crate::placement::reservations::Reservation;

/// The most members still to come that a search places. It takes the largest, as they are the hardest to place.
const MAX_MEMBERS: usize = 64;
/// How many nodes one search may check. A search that needs more gives up, and the best score decides.
const BUDGET: usize = 400_000;
/// What preparing the filters for one pod takes from the budget.
const COST_OF_PRE_FILTER: usize = 500;

/// A pod to place, and the nodes that it may go to.
struct Member<'a> {
    pod: &'a Pod,
    nodes: &'a [NodeId],
}

/// The best of the nodes that pass, unless only another leaves room for the members that are still to come.
pub(super) fn node_for_member(facts: Facts<'_>, pod: &Pod, passed: &[NodeId]) -> Option<NodeId> {
    let scores = scores(facts, pod, &Vec::from_iter(passed.iter().copied().map(Some))).unwrap_or_default();
    let best = first_best(passed.iter().copied().zip(scores))?;

    let open = facts.reservations.in_flight().filter(|(_, it)| it.offer().is_some() && facts.now < it.until);
    let offered = Set::from_iter(open.map(|(_, reservation)| reservation.pod.uid));
    let mut to_come = Vec::new();
    for member in facts.index.pods().gang_of(pod) {
        if !offered.contains(&member.uid)
            && let Some(bytes) = bytes_needed(facts, member)
            && bytes > 0
        {
            to_come.push((bytes, member));
        }
    }
    to_come.sort_by_key(|(bytes, member)| (Reverse(*bytes), &member.key));
    to_come.truncate(MAX_MEMBERS);

    let everywhere = Vec::from_iter(facts.index.nodes().iter().map(|(id, _)| id));
    // The pod's node in a placement of all members, where the pod has its turn at `position` and takes one of `nodes`.
    let search_with_pod_at = |position: usize, nodes: &[NodeId]| {
        let mut members = Vec::from_iter(to_come.iter().map(|(_, pod)| Member { pod, nodes: &everywhere }));
        members.insert(position, Member { pod, nodes });
        let mut search = Search { facts, placed: Vec::new(), budget: BUDGET };
        if search.place(&members) { search.placed.get(position)?.node() } else { None }
    };
    if let Some(node) = search_with_pod_at(0, &[best]) {
        return Some(node);
    }
    let own_bytes = bytes_needed(facts, pod);
    let position_by_size = to_come.partition_point(|(bytes, _)| Some(*bytes) > own_bytes);
    Some(search_with_pod_at(position_by_size, passed).unwrap_or(best))
}

/// The bytes of all of the pod's new local volumes. `None` if Berth cannot decide on the pod yet.
fn bytes_needed(facts: Facts<'_>, pod: &Pod) -> Option<Bytes> {
    let needs = VolumeRequirements::decided(facts, pod).ok()?.needs();
    Some(needs.iter().map(|need| Bytes::from(need.cost)).sum())
}

/// A backtracking search for a node for each member.
struct Search<'a> {
    facts: Facts<'a>,
    /// The assumed placements of the members so far, in their order.
    placed: Vec<Reservation>,
    /// What is left of [`BUDGET`].
    budget: usize,
}

impl Search<'_> {
    /// Whether all the members find a node. If so, their placements have been added to `placed`.
    fn place(&mut self, members: &[Member<'_>]) -> bool {
        let Some((Member { pod, nodes }, rest)) = members.split_first() else { return true };
        let mut untried = nodes.iter();
        while let Some(placement) = self.next_placement(pod, &mut untried) {
            self.placed.push(placement);
            if self.place(rest) {
                return true;
            }
            self.placed.pop();
        }
        false
    }

    /// Advances `untried` to the next node that takes the pod beside the members so far. `None` also if out of budget.
    fn next_placement(&mut self, pod: &Pod, untried: &mut std::slice::Iter<'_, NodeId>) -> Option<Reservation> {
        self.budget = self.budget.checked_sub(COST_OF_PRE_FILTER)?;
        let PreFilterResult::Ready(filters) = PreFilterState::for_extender_after(self.facts, pod, &self.placed) else {
            return None;
        };
        // The scheduler has yet to say which nodes it would offer the other members.
        let of_scheduler = SchedulerFilters::new(ClusterView::live(self.facts), pod);
        let is_eligible = |id, NodeEntry { node, load, .. }: &NodeEntry| {
            let assumed = self.placed.iter().filter(|it| it.node() == Some(id)).filter_map(|it| Some(&it.offer()?.pod));
            let sent = self.facts.reservations.with_room_on(id).filter_map(|it| Some(&it.pass()?.pod));
            let taken = || assumed.chain(sent).map(|it| &*it.requests).chain([load]).sum::<Requests>();
            of_scheduler.admit(id, node, |_| false)
                && filters.space.needs.iter().all(|need| need.class.class.allows(node))
                && pod.requests.fit_beside(&taken(), &node.allocatable)
        };
        let nodes = self.facts.index.nodes();
        let untried_before = untried.len();
        let found =
            untried.find(|id| filters.filter(**id).is_ok() && nodes.get(**id).is_some_and(|it| is_eligible(**id, it)));
        self.budget = self.budget.saturating_sub(untried_before - untried.len());
        found.map(|node| filters.assume(*node))
    }
}
