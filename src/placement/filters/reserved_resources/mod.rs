//! Berth's own filter: whether a pod would take CPU, memory or ports that are reserved for a pod whose volume is on the
//! node. Whether it fits beside the node's pods is the scheduler's own check.

mod intruders;
mod reservations;

use std::cmp::Ordering;

pub use intruders::{Intruder, intruders};
pub use reservations::{HolderState, ResourceReservation, entitled_pods, resource_reservations};

use super::facts::Facts;
use super::reason::Reason;
use super::view::ClusterView;
use crate::placement::index::{NodeEntry, NodeId, NodeSet};
use crate::placement::model::{Node, Pod, Requests, Set, Uid, kinds};
use crate::placement::reservations::{Reservation, ReservedTotals};

pub struct ReservedResources<'a> {
    view: ClusterView<'a>,
    pod: &'a Pod,
    /// For the extender, where the pod would not fit if every reservation counted. Only these need a closer look.
    contested: Option<NodeSet>,
}

impl<'a> ReservedResources<'a> {
    pub(super) fn new(view: ClusterView<'a>, pod: &'a Pod) -> Self {
        let contested = if view.what_if.is_none() { contested_nodes(view.facts, pod) } else { None };
        Self { view, pod, contested }
    }

    pub(super) fn passes_everywhere(&self) -> bool {
        self.contested.is_none()
    }

    #[inline]
    pub fn check(&self, node: NodeId, victims: &[Uid]) -> Result<(), Reason> {
        if self.view.what_if.is_some() {
            self.check_in_what_if(node)
        } else if self.contested.as_ref().is_some_and(|nodes| nodes.contains(node)) {
            self.check_live(node, victims)
        } else {
            Ok(())
        }
    }

    /// The reservations on the node that the pod must leave alone, and how much of each.
    pub fn on(&self, node: NodeId) -> Vec<(ResourceReservation<'a>, &'a Requests)> {
        let Some(what_if) = self.view.what_if else { return reservations_against(self.view.facts, self.pod, node) };
        // A pod that names its node meets no scheduler.
        if self.pod.node.is_some() || !what_if.had_reservations_on(node) {
            return Vec::new();
        }
        let mut holds = reservations_against(self.view.facts, self.pod, node);
        holds.retain(|(hold, _)| hold.pod.key != self.pod.key && what_if.is_still_reserved(&hold.pod.key));
        holds
    }

    pub(super) fn describe(reason: Reason) -> Option<String> {
        Some(match reason {
            Reason::RoomHeld => "the CPU, memory or ports that it needs are held for a pod whose volume is here".into(),
            Reason::RoomOffered => "the room that is not held here is on offer to another pod".into(),
            _ => return None,
        })
    }

    /// A simulation has no pods that are stopping or in flight, so none is counted twice.
    fn check_in_what_if(&self, id: NodeId) -> Result<(), Reason> {
        let held = self.on(id);
        let Some((entry, requested)) = self.view.facts.index.nodes().get(id).zip(self.view.requested_on(id)) else {
            return Ok(());
        };
        let fits_beside = |taken: &Requests| self.pod.requests.fit_beside(taken, &entry.node.allocatable);
        // A node that is too full anyway is refused for that alone.
        if held.is_empty() || !fits_beside(requested) {
            return Ok(());
        }
        let taken = held.iter().map(|(_, kept)| *kept).chain([requested]).sum();
        if fits_beside(&taken) { Ok(()) } else { Err(Reason::RoomHeld) }
    }

    fn check_live(&self, id: NodeId, victims: &[Uid]) -> Result<(), Reason> {
        let Facts { index, reservations, .. } = self.view.facts;
        let held = self.on(id);
        if held.is_empty() {
            return Ok(());
        }
        let Some(NodeEntry { node, .. }) = index.nodes().get(id) else { return Ok(()) };
        let holders = held.iter().flat_map(|(hold, _)| [hold.pod].into_iter().chain(hold.previous.map(|it| it.0)));
        let mut counted = Set::from_iter(holders.chain([self.pod]).map(|pod| pod.uid).chain(victims.iter().copied()));
        let staying = index.pods().residents_of(&node.name).filter(|it| !counted.contains(&it.uid));
        let mut taken: Requests = staying.map(|it| it.requests).chain(held.iter().map(|(_, kept)| *kept)).sum();
        nominees_ahead_of(self.view.facts, self.pod, node)
            .filter(|it| counted.insert(it.uid))
            .for_each(|it| taken.add(&it.requests));
        if !self.pod.requests.fit_beside(&taken, &node.allocatable) {
            return Err(Reason::RoomHeld);
        }
        let sent = reservations.with_room_on(id).filter_map(Reservation::pass);
        let passes = sent.chain(reservations.open_passes().filter(|pass| pass.nodes.contains(id)));
        passes.filter(|pass| !counted.contains(&pass.pod.uid)).for_each(|pass| taken.add(&pass.pod.requests));
        if self.pod.requests.fit_beside(&taken, &node.allocatable) { Ok(()) } else { Err(Reason::RoomOffered) }
    }
}

/// `None` if there is no such node.
fn contested_nodes(facts: Facts<'_>, pod: &Pod) -> Option<NodeSet> {
    let passed_anywhere: Requests = facts.reservations.open_passes().map(|pass| &*pass.pod.requests).sum();
    let is_contested = |(id, totals): &(NodeId, &ReservedTotals)| {
        facts.index.nodes().get(*id).is_some_and(|NodeEntry { node, load, .. }| {
            let ahead = nominees_ahead_of(facts, pod, node).map(|other| &*other.requests);
            let taken = [load, &totals.asked, &passed_anywhere].into_iter().chain(ahead).sum();
            !pod.requests.fit_beside(&taken, &node.allocatable)
        })
    };
    let mut contested = facts.reservations.held_nodes().filter(is_contested).map(|(id, _)| id).peekable();
    contested.peek()?;
    Some(facts.index.nodes().set_of(contested))
}

/// The more important pods that are nominated to the node. They may take held room. The scheduler counts them and not the holds, so only Berth can count both.
fn nominees_ahead_of<'a>(facts: Facts<'a>, pod: &'a Pod, node: &'a Node) -> impl Iterator<Item = &'a Pod> {
    facts.index.pods().nominated_to(&node.name).filter(|other| other.priority > pod.priority)
}

/// The holds that the pod must leave alone, and how much of each.
pub fn reservations_against<'a>(
    facts: Facts<'a>,
    pod: &Pod,
    node: NodeId,
) -> Vec<(ResourceReservation<'a>, &'a Requests)> {
    let Facts { index, now, .. } = facts;
    let mut holds = resource_reservations(facts, node);
    let waits_in = holds.iter().position(|hold| hold.pod.uid == pod.uid);
    let returns_to = || holds.iter().position(|hold| !hold.is_waiting() && pod.succeeds(hold.pod));
    let previous = waits_in.or_else(returns_to).and_then(|own| holds.remove(own).previous);
    let takes_only_its_own = previous.is_some_and(|(previous, _)| pod.requests.are_within(&previous.requests));
    let belongs_here = index.claims_of(pod).any(|it| it.home() == Some(node)) || index.nomination_of(pod) == Some(node);
    // One that cannot start anyway must not strand a replica that has only restarted.
    let is_stuck = |hold: &ResourceReservation<'_>| {
        let fits = |it: &NodeEntry| hold.pod.requests.fit_beside(&it.load, &it.node.allocatable);
        hold.is_waiting() && !index.nodes().get(node).is_some_and(fits)
    };
    let binding = |hold: ResourceReservation<'a>| match hold.pod.priority.cmp(&pod.priority) {
        Ordering::Less => None,
        Ordering::Equal if takes_only_its_own => None,
        Ordering::Greater if takes_only_its_own && is_stuck(&hold) => None,
        Ordering::Equal if belongs_here => Some((hold, hold.kept(now)?)),
        _ => Some((hold, &*hold.pod.requests)),
    };
    holds.into_iter().filter_map(binding).collect()
}

/// Whether the scheduler finds room for the pod where, as far as Berth has heard, a pod that is tied there still has
/// it. That pod may have gone without warning, and its hold begins only with the news.
pub fn scheduler_is_ahead(facts: Facts<'_>, pod: &Pod, nodes: &[Option<NodeId>]) -> bool {
    let Facts { index, reservations, now, .. } = facts;
    let is_surprising = |node: &Node, taken: &Requests| {
        !pod.requests.basics_fit_beside(taken, &node.allocatable)
            && index.pods().residents_of(&node.name).any(|it| it.pod.is_some_and(|pod| index.is_tied(pod)))
    };
    // Nodes are walked in the order of memory. Few have a crowd, so those are walked apart.
    let candidates = index.nodes().set_of(nodes.iter().flatten().copied());
    let mut entries = index.nodes().members(&candidates).filter_map(|id| index.nodes().get(id));
    let reserved_totals = reservations.reserved_totals().filter(|(id, _)| candidates.contains(*id));
    let mut crowded = reserved_totals.filter_map(|(id, totals)| Some((index.nodes().get(id)?, &totals.sent)));
    index.views().is_fresh(kinds::PODS, now)
        && (entries.any(|it| is_surprising(&it.node, &it.load))
            || crowded.any(|(it, sent)| is_surprising(&it.node, &[&it.load, sent].into_iter().sum())))
}

/// Whether the pods that are bound to the node leave no room for this one, so that the kubelet would reject it.
pub fn has_lost_room(Facts { index, now, .. }: Facts<'_>, pod: &Pod, node: &str) -> bool {
    let Some(NodeEntry { node, load, .. }) = index.nodes().find(node) else { return false };
    index.views().is_fresh(kinds::PODS, now) && !pod.requests.basics_fit_beside(load, &node.allocatable)
}
