//! Finds a node for a pod outside the scheduler's sample.
//!
//! In a large cluster the scheduler stops looking once enough nodes pass its own filters, and shows Berth only those.
//! It tries a pod's nominated node first, though, so Berth can point it at any other.
//!
//! It refuses the sample and nominates the pod to:
//!
//! - The best free node, if no node of the sample passes. Preempt keeps no candidate meanwhile.
//! - A node on which it would fit once less important pods have gone, if none passes anywhere and the pod may preempt.
//! - A free node that it prefers to all that pass, for up to 3 s, if its first local volume is to be made.
//!
//! A nomination that comes to nothing, as when a filter that Berth does not run refuses the node, is withdrawn after 30
//! s. A pod is steered to at most five nodes in that time.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::ops::ControlFlow::{Break, Continue};

use itertools::Itertools;

use super::filter::MaySteer;
use super::preempt::VictimUids;
use super::prioritize::scores;
use crate::placement::filters::{AsItIs, Facts, PreFilterState, Preferences, Reason, ReservedPods, Takes};
use crate::placement::index::{Index, NodeEntry, NodeId, NodeSet};
use crate::placement::model::{Pod, Requests, Uid};
use crate::placement::reservations::Reservation;

/// The node to which a pod is to be nominated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub node: NodeId,
    /// The pod must evict others there. The nomination only makes the scheduler consider that.
    pub needs_victims: bool,
}

/// Whether a request with this many nodes may have left out some that the scheduler would pass.
pub fn is_sample(index: &Index, nodes: usize) -> bool {
    nodes >= index.policies().smallest_sample.0 && nodes < index.nodes().count()
}

/// A search among the nodes that the scheduler has not shown.
pub struct Outside<'a> {
    pub filters: &'a PreFilterState<'a>,
    pub shown: &'a NodeSet,
    pub may_steer: &'a MaySteer,
}

impl Outside<'_> {
    /// For a pod that the whole sample refuses: the best free node, or else one on which it could preempt.
    pub fn any_node(&self) -> Option<Target> {
        let passing = self.nodes().map(|(id, _)| id).filter(|id| self.filters.filter(*id).is_ok()).collect_vec();
        if let Some(node) = self.best_of(&passing, &self.preferences()) {
            return Some(Target { node, needs_victims: false });
        }
        Some(Target { node: self.node_with_victims()?, needs_victims: true })
    }

    /// The best free node that the pod prefers to all that have `passed`.
    pub fn preferred_node(&self, passed: &NodeSet) -> Option<Target> {
        let nodes = self.filters.view.facts.index.nodes();
        let preferences = self.preferences();
        let upper_bound = preferences.upper_bound();
        let mut best_passed = i64::MIN;
        for entry in nodes.members(passed).filter_map(|id| nodes.get(id)) {
            best_passed = best_passed.max(preferences.of(&entry.node));
            if best_passed >= upper_bound {
                return None;
            }
        }
        let better = self.nodes().filter(|(_, entry)| preferences.of(&entry.node) > best_passed).map(|(id, _)| id);
        let passing = better.filter(|id| self.filters.filter(*id).is_ok()).collect_vec();
        Some(Target { node: self.best_of(&passing, &preferences)?, needs_victims: false })
    }

    fn preferences(&self) -> Preferences<'_> {
        Preferences::new(ReservedPods { facts: self.filters.view.facts, settled: &[] }, self.filters.pod)
    }

    fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeEntry)> {
        let all = self.filters.view.facts.index.nodes().iter();
        all.filter(|(id, _)| !self.shown.contains(*id) && !self.may_steer.tried.contains(id))
    }

    /// Of the nodes that pass Berth's filter, the best that the scheduler would pass too.
    fn best_of(&self, passing: &[NodeId], preferences: &Preferences<'_>) -> Option<NodeId> {
        if passing.is_empty() {
            return None;
        }
        let PreFilterState { view, pod, .. } = self.filters;
        let facts = view.facts;
        let scores = scores(facts, pod, &passing.iter().copied().map(Some).collect_vec()).unwrap_or_default();
        let rank = |(position, id): &(usize, &NodeId)| {
            let preference = facts.index.nodes().get(**id).map(|entry| preferences.of(&entry.node));
            Reverse((preference, scores.get(*position).copied()))
        };
        let cluster = AsItIs::new(facts);
        let of_scheduler = cluster.filters_for(pod);
        let mut ranked = passing.iter().enumerate().sorted_by_cached_key(rank).map(|(_, id)| *id);
        ranked.find(|id| admits(&of_scheduler, *id, |_| false) && has_room(facts, pod, *id, &[]))
    }

    /// A node that would take the pod once its less important pods have gone.
    fn node_with_victims(&self) -> Option<NodeId> {
        let PreFilterState { view, pod, .. } = self.filters;
        let facts @ Facts { index, .. } = view.facts;
        let is_nominated = index.pods().find(&pod.key).is_some_and(|pod| index.nomination_of(pod).is_some());
        if !pod.may_preempt || is_nominated {
            return None;
        }
        let cluster = AsItIs::new(facts);
        let of_scheduler = LazyCell::new(|| cluster.filters_for(pod));
        let would_do = |(id, NodeEntry { node, .. }): &(NodeId, &NodeEntry)| {
            // The scheduler evicts only where one of its own filters fails.
            if has_room(facts, pod, *id, &[]) {
                return false;
            }
            let lesser = index.pods().residents_of(&node.name).filter(|other| other.priority < pod.priority);
            let victims = self.victims_on(*id, lesser.map(|other| other.uid).collect());
            let ends_with_victims = |reason: Reason| {
                matches!(reason, Reason::HostPort(_))
                    || reason.resource(pod).is_some_and(|it| node.allocatable.get(it) > 0)
            };
            has_room(facts, pod, *id, &victims)
                && self.filters.filter_evicting(*id, &victims).is_ok()
                && admits(&of_scheduler, *id, ends_with_victims)
        };
        self.nodes().find(would_do).map(|(id, _)| id)
    }

    /// The scheduler spares every pod that its own filters allow it to, even one whose ephemeral volume is in the way.
    /// Once it has chosen, it would choose the same again while those pods are there.
    fn victims_on(&self, node: NodeId, lesser: VictimUids) -> VictimUids {
        match self.may_steer.chosen_victims.iter().find(|(id, _)| *id == node) {
            Some((_, chosen)) if chosen.iter().all(|uid| lesser.contains(uid)) => chosen.clone(),
            _ => lesser,
        }
    }
}

/// Whether the scheduler's own filters pass the node. Space is left out, as Berth's filter has judged that.
fn admits(of_scheduler: &PreFilterState<'_>, node: NodeId, is_waived: impl Fn(Reason) -> bool) -> bool {
    let mut report =
        |reason: Reason| if reason.is_about_space() || is_waived(reason) { Continue(()) } else { Break(()) };
    of_scheduler.check(node, &[], &mut Takes::new(), &mut report).is_continue()
}

/// Whether the pod fits beside the node's pods but for the victims, and beside those that are on their way there.
fn has_room(Facts { index, reservations, .. }: Facts<'_>, pod: &Pod, id: NodeId, victims: &[Uid]) -> bool {
    let Some(NodeEntry { node, load, .. }) = index.nodes().get(id) else { return false };
    let mut taken = if victims.is_empty() {
        load.clone()
    } else {
        let staying = index.pods().residents_of(&node.name).filter(|other| !victims.contains(&other.uid));
        staying.map(|other| other.requests).sum::<Requests>()
    };
    let nominated = index.pods().nominated_to(&node.name).filter(|other| other.priority >= pod.priority);
    let sent = reservations.with_room_on(id).filter_map(Reservation::pass).map(|pass| &pass.pod);
    for other in nominated.chain(sent).filter(|other| other.uid != pod.uid).unique_by(|other| other.uid) {
        taken.add(&other.requests);
    }
    pod.requests.fit_beside(&taken, &node.allocatable)
}
