//! A gang's members wait for each other before any claim is pinned, so Berth chooses each one's node with all in mind.

use std::cmp::Reverse;

use super::prioritize::{first_best, scores};
use crate::placement::filters::{
    ClusterView, Facts, PreFilterResult, PreFilterState, SchedulerFilters, VolumeRequirements,
};
use crate::placement::index::{NodeEntry, NodeId};
use crate::placement::model::{Bytes, Pod, Requests, Set};
use crate::placement::reservations::Reservation;

/// Only the largest are searched for, as they are the hardest to place.
const MAX_MEMBERS: usize = 64;
/// In nodes that are judged. A search that needs more gives up, and the best score decides.
const BUDGET: usize = 400_000;
const COST_OF_INQUIRY: usize = 500;

/// A pod, and the nodes that it may go to.
type Member<'a> = (&'a Pod, &'a [NodeId]);

/// The best of the nodes that pass, unless only another leaves room for the members that are still to come.
pub(super) fn node_for_member(facts: Facts<'_>, pod: &Pod, passed: &[NodeId]) -> Option<NodeId> {
    let scores = scores(facts, pod, &Vec::from_iter(passed.iter().copied().map(Some))).unwrap_or_default();
    let best = [first_best(passed.iter().copied().zip(scores))?];
    let open = facts.reservations.in_flight().filter(|(_, it)| it.offer().is_some() && facts.now < it.until);
    let offered = Set::from_iter(open.map(|(_, it)| it.pod.uid));
    let size =
        |pod| Some(VolumeRequirements::decided(facts, pod).ok()?.needs().iter().map(|it| Bytes::from(it.cost)).sum());
    let to_come = facts.index.pods().gang_of(pod).filter(|it| !offered.contains(&it.uid));
    let mut to_come: Vec<(Bytes, _)> =
        to_come.filter_map(|it| Some((size(it).filter(|size| *size > 0)?, it))).collect();
    to_come.sort_by_key(|(size, it)| (Reverse(*size), &it.key));
    to_come.truncate(MAX_MEMBERS);

    let everywhere = Vec::from_iter(facts.index.nodes().iter().map(|(id, _)| id));
    let place_as = |position: usize, nodes: &[NodeId]| {
        let mut members = Vec::from_iter(to_come.iter().map(|(_, it)| (*it, &everywhere[..])));
        members.insert(position, (pod, nodes));
        let mut search = Search { facts, placed: Vec::new(), budget: BUDGET };
        search.place(&members).then(|| search.placed.get(position)?.node())?
    };
    let by_size = || to_come.partition_point(|(other, _)| Some(*other) > size(pod));
    place_as(0, &best).or_else(|| place_as(by_size(), passed)).or(best.first().copied())
}

struct Search<'a> {
    facts: Facts<'a>,
    placed: Vec<Reservation>,
    budget: usize,
}

impl Search<'_> {
    fn place(&mut self, members: &[Member<'_>]) -> bool {
        let Some(((pod, nodes), rest)) = members.split_first() else { return true };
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

    fn next_placement(&mut self, pod: &Pod, untried: &mut std::slice::Iter<'_, NodeId>) -> Option<Reservation> {
        self.budget = self.budget.checked_sub(COST_OF_INQUIRY)?;
        let PreFilterResult::Ready(filters) = PreFilterState::for_extender_after(self.facts, pod, &self.placed) else {
            return None;
        };
        // The scheduler has yet to say which nodes it would offer the other members.
        let of_scheduler = SchedulerFilters::new(ClusterView::live(self.facts), pod);
        let is_eligible = |id, NodeEntry { node, load, .. }: &NodeEntry| {
            let supposed =
                self.placed.iter().filter(|it| it.node() == Some(id)).filter_map(|it| Some(&it.offer()?.pod));
            let sent = self.facts.reservations.with_room_on(id).filter_map(|it| Some(&it.pass()?.pod));
            let taken = || supposed.chain(sent).map(|it| &*it.requests).chain([load]).sum::<Requests>();
            of_scheduler.admit(id, node, |_| false)
                && filters.space.needs.iter().all(|need| need.class.class.allows(node))
                && pod.requests.fit_beside(&taken(), &node.allocatable)
        };
        let (before, nodes) = (untried.len(), self.facts.index.nodes());
        let found =
            untried.find(|id| filters.filter(**id).is_ok() && nodes.get(**id).is_some_and(|it| is_eligible(**id, it)));
        self.budget = self.budget.saturating_sub(before - untried.len());
        found.map(|node| filters.assume(*node))
    }
}
