//! For whom a node's CPU, memory and ports are reserved: pods that wait for the node, and pods that have left it.
//!
//! How long a pod's requests are reserved:
//!
//! - A pod with a pinned or bound local claim, or a nomination: until it is bound, as long as it could run there. If
//!   pods are in its way that nothing makes leave, for `roomHold` after it was made, and again once it fits.
//! - A pod that is being deleted, has vanished or was failed by the kubelet: until its successor is bound, or for
//!   `roomHold` after it has stopped. For a Job's deleted pod that is 20 s at most, as a Job that goes on has made its
//!   next pod by then.
//! - A finished Job's pod, a pod with only ephemeral volumes that is gone, a replica that was scaled away, and a pod
//!   whose claim or node is deleted: not at all.
//!
//! A new pod is the *successor* of a deleted one if it uses the same local PVC. It must also have the same name, or be
//! of the same sort: both long-running, or both run to completion. So a backup Job that mounts a database's PVC does
//! not take the database's reservation. While a successor waits that could run there, the reservation has its size.
//!
//! A pod *could run there* if it selects the node, has no scheduling gate, its volumes fit, and it fits beside the pods
//! that stay: those of DaemonSets, and others that are tied to the node. A cordon and the taints of a drain or a reboot
//! are taken to pass.
//!
//! A reservation yields to any pod of higher priority, and to a DaemonSet's pod unless it is for room that the pod had
//! or was passed for, and can use now. Among equals that are all tied to the node, only what a replica had before is
//! reserved, so that no two of them wait for each other. Reservations come from pods that Berth saw and from its own
//! reservation pods, never from a record.

use std::cell::OnceCell;
use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::intruders::intruders;
use crate::placement::filters::inter_pod_affinity::is_kept_out_for_good;
use crate::placement::filters::local_capacity::storage_if_it_could_fit;
use crate::placement::filters::{ClusterView, Facts, Reason, SchedulerFilters, Undecided, VolumeRequirements};
use crate::placement::index::{ClassEntry, Index, NodeEntry, NodeId};
use crate::placement::model::durations::ADMISSION;
use crate::placement::model::{Controller, Entitlement, Name, Node, Pod, Requests, Time, Uid};

/// The room of one replica, whichever pod has its place.
#[derive(Clone, Copy)]
pub struct ResourceReservation<'a> {
    /// The pod that waits, or else the one that has left.
    pub pod: &'a Pod,
    /// The pod that has left, and when its reservation ends. That is `Time::NEVER` until it has stopped.
    pub previous: Option<(&'a Pod, Time)>,
    /// The part of the room for which other pods may be evicted.
    pub entitlement: Option<&'a Entitlement>,
    /// For a pod that waits and cannot use the room, when the reservation is given up.
    given_up_at: Option<Time>,
}

/// What has become of the pod that room is held for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum HolderState {
    Waiting,
    Stopping,
    Absent,
}

impl<'a> ResourceReservation<'a> {
    pub fn is_waiting(&self) -> bool {
        self.pod.node.is_none()
    }

    pub fn state(&self) -> HolderState {
        if self.is_waiting() {
            HolderState::Waiting
        } else if self.until().is_some() {
            HolderState::Absent
        } else {
            HolderState::Stopping
        }
    }

    /// When the reservation ends. `None` while a pod waits that can use it, or the previous pod has yet to stop.
    pub fn until(&self) -> Option<Time> {
        if self.is_waiting() {
            return self.given_up_at;
        }
        self.previous.map(|(_, until)| until).filter(|until| *until != Time::NEVER)
    }

    /// The requests that the replica had before, or its new ones if they are no larger. Only these count against other
    /// pods that are tied to the node, so that no two of them wait for each other.
    pub(super) fn previous_requests(&self, now: Time) -> Option<&'a Requests> {
        let (previous, until) = self.previous?;
        if self.pod.requests.are_within(&previous.requests) {
            Some(&self.pod.requests)
        } else if now < until {
            Some(&previous.requests)
        } else {
            None
        }
    }
}

/// All reservations in force on the node: those of waiting pods, most important first, then those of pods that left.
pub fn resource_reservations(facts: Facts<'_>, node: NodeId) -> Vec<ResourceReservation<'_>> {
    let Some(entry) = facts.index.nodes().get(node) else { return Vec::new() };
    reservations_beside(facts, node, facts.index.pods().daemons_awaiting(&entry.node.name).collect())
}

/// The node's reservations, without those that give way to `daemons`: the DaemonSets' pods that wait for the node.
fn reservations_beside<'a>(facts: Facts<'a>, node: NodeId, daemons: Vec<&'a Pod>) -> Vec<ResourceReservation<'a>> {
    let Facts { index, reservations, now, .. } = facts;
    let Some(entry) = index.nodes().get(node) else { return Vec::new() };
    let mut previous_pods =
        Vec::from_iter(reservations.with_room_on(node).filter_map(|it| Some((it.previous()?, it.until))));
    previous_pods.retain(|(pod, _)| !index.is_scaled_away(pod, now));
    let waiting = reservations.with_room_on(node).filter(|it| it.previous().is_none() && it.pass().is_none());
    let waiting = waiting.filter_map(|reservation| reservation.current_pod(index));
    let mut waiting = Vec::from_iter(waiting.unique_by(|pod| pod.uid));
    // Room goes by priority. Among equals, a pod that takes a previous pod's place goes first.
    waiting.sort_by_cached_key(|pod| {
        let is_successor = previous_pods.iter().any(|(previous, _)| pod.succeeds(previous));
        (Reverse(pod.priority), !is_successor, &pod.key)
    });

    let entitlement_of = |pod: &Pod| reservations.entitlement(&entry.node.name, pod.uid);
    let mut room = NodeRoom { facts, entry, daemons, reserved: Requests::default(), lasting: OnceCell::new() };
    let mut granted = Vec::new();
    for pod in waiting {
        let predecessor = previous_pods.iter().position(|(previous, _)| pod.succeeds(previous));
        let entitlement = entitlement_of(pod).or_else(|| entitlement_of(previous_pods.get(predecessor?)?.0));
        let Some(end) = room.end_of_reservation(pod, entitlement) else { continue };
        if now < end && could_run_on(facts, pod, node, &entry.node) {
            room.reserved.add(&pod.requests);
            let previous = predecessor.map(|position| previous_pods.remove(position));
            let given_up_at = if end == Time::NEVER { None } else { Some(end) };
            granted.push(ResourceReservation { pod, previous, entitlement, given_up_at });
        }
    }
    // No waiting pod has taken the place of these.
    for (pod, until) in previous_pods {
        let has_stopped = until != Time::NEVER;
        let yields_to_daemon = has_stopped && !room.fits(pod, &entry.load) && room.keeps_daemon_out(pod);
        if now < until && !yields_to_daemon {
            granted.push(ResourceReservation {
                pod,
                previous: Some((pod, until)),
                entitlement: entitlement_of(pod),
                given_up_at: None,
            });
        }
    }
    granted
}

/// One node's room, while reservations are granted one after the other.
struct NodeRoom<'a> {
    facts: Facts<'a>,
    entry: &'a NodeEntry,
    daemons: Vec<&'a Pod>,
    /// The requests of the waiting pods that have got a reservation so far.
    reserved: Requests,
    /// The node's [`lasting_load`].
    lasting: OnceCell<Requests>,
}

impl NodeRoom<'_> {
    /// Whether the pod fits beside `load` and the reservations so far.
    fn fits(&self, pod: &Pod, load: &Requests) -> bool {
        pod.requests.fit_beside(&[load, &self.reserved].into_iter().sum(), &self.entry.node.allocatable)
    }

    /// Until when room is reserved for a pod that waits. `None` if none is.
    fn end_of_reservation(&self, pod: &Pod, entitlement: Option<&Entitlement>) -> Option<Time> {
        let index = self.facts.index;
        let fits_now = self.fits(pod, &self.entry.load);
        let due = entitlement.filter(|due| pod.requests.are_within(&due.requests));
        // A daemon goes first, except into room that is due to the pod and that the pod can use.
        if !(fits_now && due.is_some()) && self.keeps_daemon_out(pod) {
            return None;
        }
        if fits_now {
            return Some(Time::NEVER);
        }
        // A pod that does not fit beside the pods that stay for good would wait for ever.
        if !self.fits(pod, self.lasting.get_or_init(|| lasting_load(index, self.entry))) {
            return None;
        }
        if self.fits(pod, &self.load_without_leavers(pod, due)) {
            return Some(Time::NEVER);
        }
        // The pods in its way may finish or move, but nothing makes them. Meanwhile the reserved room lies idle.
        let patience = index.claims_of(pod).map(|entry| index.policy_of(&entry.claim).room_hold).max();
        let created = pod.pending.as_ref().and_then(|pending| pending.created);
        Some(created.map_or(Time::NEVER, |at| at + patience.unwrap_or(index.policies().default.room_hold)))
    }

    /// The requests of the node's pods, without those that are stopping or may be evicted for this pod.
    fn load_without_leavers(&self, pod: &Pod, entitlement: Option<&Entitlement>) -> Requests {
        let node = &self.entry.node.name;
        let intruders = entitlement.map(|due| intruders(self.facts, node, pod, due)).unwrap_or_default();
        let is_evictable = |uid| intruders.iter().any(|it| it.pod.uid == uid && it.immunity.is_none());
        let residents = self.facts.index.pods().residents_of(node);
        residents.filter(|it| !it.terminating && !is_evictable(it.uid)).map(|it| it.requests).sum()
    }

    /// Whether a reservation for the pod would be all that keeps one of the node's DaemonSets from starting its own.
    fn keeps_daemon_out(&self, pod: &Pod) -> bool {
        let NodeEntry { node, load, .. } = self.entry;
        self.daemons.iter().any(|daemon| {
            daemon.priority <= pod.priority
                && daemon.requests.fit_beside(load, &node.allocatable)
                && !self.fits(daemon, &[load, &*pod.requests].into_iter().sum())
        })
    }
}

/// The pods whose entitlements on the node go on: those with a reservation, and those that the kubelet may yet reject.
pub fn entitled_pods(facts @ Facts { index, now, .. }: Facts<'_>, node: &Name) -> Vec<Uid> {
    let Some(id) = index.nodes().id(node) else { return Vec::new() };
    let just_bound = index.pods().residents_of(node).filter(|it| it.bound_at > Some(now - ADMISSION));
    let mut pods = Vec::from_iter(just_bound.map(|it| it.uid));
    // A reservation that gives way to a daemon is back once the daemon is bound.
    for reservation in reservations_beside(facts, id, Vec::new()) {
        pods.push(reservation.pod.uid);
        if let Some((previous, _)) = reservation.previous {
            pods.push(previous.uid);
        }
    }
    pods
}

/// The requests of the node's pods that will neither finish nor move.
fn lasting_load(index: &Index, node: &NodeEntry) -> Requests {
    let stays = |pod: &Pod| !pod.runs_once && index.is_tied(pod);
    let residents = index.pods().residents_of(&node.node.name);
    residents.filter(|it| it.controller == Controller::Node || it.pod.is_some_and(stays)).map(|it| it.requests).sum()
}

/// Whether the pod would go to the node once it had the room, and a drain or a reboot was over. It must also have a
/// local claim whose class reserves room.
fn could_run_on(facts: Facts<'_>, pod: &Pod, id: NodeId, node: &Node) -> bool {
    let index = facts.index;
    let will_lift = |reason: Reason| reason.ends_on_an_idle_node(index);
    if !pod.is_queued() || !SchedulerFilters::new(ClusterView::live(facts), pod).admit(id, node, will_lift) {
        return false;
    }
    let reserves_room = |class: &ClassEntry| !class.policy.room_hold.is_zero();
    let mut local = index.claims_of(pod).filter(|it| it.home().is_some() || index.will_be_tied(&it.claim));
    let has_reserving_claim = local.any(|it| !index.policy_of(&it.claim).room_hold.is_zero());
    let suits_volumes = match VolumeRequirements::decided(facts, pod) {
        Ok(volumes) => {
            let needs = volumes.needs();
            (has_reserving_claim || needs.iter().any(|need| reserves_room(need.class)))
                && volumes.allows(id, node)
                && (needs.is_empty() || storage_if_it_could_fit(facts, pod, id, true).is_some())
        }
        Err(undecided) => has_reserving_claim && matches!(undecided, Undecided::Stale(_)),
    };
    suits_volumes && !is_kept_out_for_good(facts, pod, node)
}
