//! Berth's own filter: whether a pod would take CPU, memory or ports that are reserved for a pod whose volume is on the
//! node. Whether it fits beside the node's pods is the scheduler's own check.
//!
//! *Room* is a pod's CPU, memory, other resources and host ports.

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

/// The filter, prepared for one pod.
pub struct ReservedResources<'a> {
    view: ClusterView<'a>,
    pod: &'a Pod,
    /// The nodes where the pod would not fit if every reservation counted. The extender looks closer only at these.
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

    /// Checks that the pod leaves the node's reservations alone, once the victims have gone.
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

    /// The reservations on the node that the pod must leave alone, each with the requests that count against it.
    pub fn on(&self, node: NodeId) -> Vec<(ResourceReservation<'a>, &'a Requests)> {
        let Some(what_if) = self.view.what_if else { return reservations_against(self.view.facts, self.pod, node) };
        // A pod that names its node meets no scheduler.
        if self.pod.node.is_some() || !what_if.had_reservations_on(node) {
            return Vec::new();
        }
        let mut reservations = reservations_against(self.view.facts, self.pod, node);
        reservations.retain(|(other, _)| other.pod.key != self.pod.key && what_if.is_still_reserved(&other.pod.key));
        reservations
    }

    pub(super) fn describe(reason: Reason) -> Option<String> {
        Some(match reason {
            Reason::ResourcesReserved => {
                "the CPU, memory or ports that it needs are held for a pod whose volume is here".into()
            }
            Reason::RoomOffered => {
                "the CPU, memory or ports that are left here are reserved for a pod that is being scheduled".into()
            }
            _ => return None,
        })
    }

    /// A simulation has no pods that are stopping or in flight, so none is counted twice.
    fn check_in_what_if(&self, id: NodeId) -> Result<(), Reason> {
        let reserved = self.on(id);
        let Some(entry) = self.view.facts.index.nodes().get(id) else { return Ok(()) };
        let Some(requested) = self.view.requested_on(id) else { return Ok(()) };
        let fits_beside = |taken: &Requests| self.pod.requests.fit_beside(taken, &entry.node.allocatable);
        // A node that is too full anyway is refused for that alone.
        if reserved.is_empty() || !fits_beside(requested) {
            return Ok(());
        }
        let taken = reserved.iter().map(|(_, requests)| *requests).chain([requested]).sum();
        if fits_beside(&taken) { Ok(()) } else { Err(Reason::ResourcesReserved) }
    }

    /// First counts the node's pods, its reservations and more important nominees. A refusal for those is firm.
    /// Then adds the pods that filter has just passed there, for which a refusal is provisional.
    fn check_live(&self, id: NodeId, victims: &[Uid]) -> Result<(), Reason> {
        let Facts { index, reservations, .. } = self.view.facts;
        let reserved = self.on(id);
        if reserved.is_empty() {
            return Ok(());
        }
        let Some(NodeEntry { node, .. }) = index.nodes().get(id) else { return Ok(()) };

        // The pods that must not be added to `taken`: they are in it already, or will not be on the node.
        let mut counted = Set::from_iter(victims.iter().copied().chain([self.pod.uid]));
        for (reservation, _) in &reserved {
            counted.insert(reservation.pod.uid);
            if let Some((previous, _)) = reservation.previous {
                counted.insert(previous.uid);
            }
        }
        let staying = index.pods().residents_of(&node.name).filter(|resident| !counted.contains(&resident.uid));
        let reserved_requests = reserved.iter().map(|(_, requests)| *requests);
        let mut taken: Requests = staying.map(|resident| resident.requests).chain(reserved_requests).sum();
        for nominee in nominees_ahead_of(self.view.facts, self.pod, node) {
            if counted.insert(nominee.uid) {
                taken.add(&nominee.requests);
            }
        }
        if !self.pod.requests.fit_beside(&taken, &node.allocatable) {
            return Err(Reason::ResourcesReserved);
        }

        let sent = reservations.with_room_on(id).filter_map(Reservation::pass);
        let passes = sent.chain(reservations.open_passes().filter(|pass| pass.nodes.contains(id)));
        for pass in passes.filter(|pass| !counted.contains(&pass.pod.uid)) {
            taken.add(&pass.pod.requests);
        }
        if self.pod.requests.fit_beside(&taken, &node.allocatable) { Ok(()) } else { Err(Reason::RoomOffered) }
    }
}

/// The nodes where the pod would not fit if every reservation and every passed pod counted. `None` if there is none.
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

/// The more important pods that are nominated to the node. They may take reserved room. The scheduler counts them
/// and not the reservations, so only Berth can count both.
fn nominees_ahead_of<'a>(facts: Facts<'a>, pod: &'a Pod, node: &'a Node) -> impl Iterator<Item = &'a Pod> {
    facts.index.pods().nominated_to(&node.name).filter(|other| other.priority > pod.priority)
}

/// The reservations on the node that the pod must leave alone, each with the requests that count against it.
///
/// A pod ignores its own reservation, and those of less important pods.
pub fn reservations_against<'a>(
    facts: Facts<'a>,
    pod: &Pod,
    node: NodeId,
) -> Vec<(ResourceReservation<'a>, &'a Requests)> {
    let Facts { index, now, .. } = facts;
    let mut reservations = resource_reservations(facts, node);
    let as_waiting_pod = reservations.iter().position(|it| it.pod.uid == pod.uid);
    let as_successor = || reservations.iter().position(|it| !it.is_waiting() && pod.succeeds(it.pod));
    let previous = match as_waiting_pod.or_else(as_successor) {
        Some(own) => reservations.remove(own).previous,
        None => None,
    };
    let takes_only_its_own = previous.is_some_and(|(previous, _)| pod.requests.are_within(&previous.requests));
    let belongs_here =
        index.claims_of(pod).any(|claim| claim.home() == Some(node)) || index.nomination_of(pod) == Some(node);
    // A waiting pod that cannot start anyway must not strand a replica that has only restarted.
    let is_stuck = |other: &ResourceReservation<'_>| {
        let fits = |entry: &NodeEntry| other.pod.requests.fit_beside(&entry.load, &entry.node.allocatable);
        other.is_waiting() && !index.nodes().get(node).is_some_and(fits)
    };
    let with_requests = |other: ResourceReservation<'a>| match other.pod.priority.cmp(&pod.priority) {
        Ordering::Less => None,
        Ordering::Equal if takes_only_its_own => None,
        Ordering::Greater if takes_only_its_own && is_stuck(&other) => None,
        Ordering::Equal if belongs_here => Some((other, other.previous_requests(now)?)),
        _ => Some((other, &*other.pod.requests)),
    };
    reservations.into_iter().filter_map(with_requests).collect()
}

/// Whether the scheduler finds room for the pod where, as far as Berth has heard, a pod that is tied there still has
/// it. That pod may have gone without warning, and its reservation begins only with the news.
pub fn scheduler_is_ahead(facts: Facts<'_>, pod: &Pod, nodes: &[Option<NodeId>]) -> bool {
    let Facts { index, reservations, now, .. } = facts;
    let is_surprising = |node: &Node, taken: &Requests| {
        !pod.requests.basics_fit_beside(taken, &node.allocatable)
            && index.pods().residents_of(&node.name).any(|it| it.pod.is_some_and(|pod| index.is_tied(pod)))
    };
    let candidates = index.nodes().set_of(nodes.iter().flatten().copied());
    if !index.views().is_fresh(kinds::PODS, now) {
        return false;
    }
    // Nodes are walked in the order of memory. Few have reservations, so those get a second walk of their own.
    let mut entries = index.nodes().members(&candidates).filter_map(|id| index.nodes().get(id));
    if entries.any(|entry| is_surprising(&entry.node, &entry.load)) {
        return true;
    }
    for (id, totals) in reservations.reserved_totals() {
        if candidates.contains(id)
            && let Some(entry) = index.nodes().get(id)
            && is_surprising(&entry.node, &[&entry.load, &totals.sent].into_iter().sum())
        {
            return true;
        }
    }
    false
}

/// Whether the pods that are bound to the node leave no room for this one, so that the kubelet would reject it.
pub fn has_lost_room(Facts { index, now, .. }: Facts<'_>, pod: &Pod, node: &str) -> bool {
    let Some(NodeEntry { node, load, .. }) = index.nodes().find(node) else { return false };
    index.views().is_fresh(kinds::PODS, now) && !pod.requests.basics_fit_beside(load, &node.allocatable)
}
