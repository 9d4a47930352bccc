//! For whom a node's CPU, memory and ports are held.

use std::cell::OnceCell;
use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::intruders::intruders;
use crate::placement::filters::inter_pod_affinity::is_kept_out_for_good;
use crate::placement::filters::local_capacity::holds_if_hopeful;
use crate::placement::filters::{ClusterView, Facts, Reason, SchedulerFilters, Undecided, VolumeRequirements};
use crate::placement::index::{ClassEntry, Index, NodeEntry, NodeId};
use crate::placement::model::durations::ADMISSION;
use crate::placement::model::{Controller, Entitlement, Name, Pod, Requests, Time, Uid};

/// The room of one replica, whichever pod has its place.
#[derive(Clone, Copy)]
pub struct ResourceReservation<'a> {
    /// The pod that waits, or else the one that has left.
    pub pod: &'a Pod,
    /// The pod that has left, and the end of its time.
    pub previous: Option<(&'a Pod, Time)>,
    /// What of it may be won back from other pods.
    pub entitlement: Option<&'a Entitlement>,
    /// For a pod that waits and cannot use the room, when the hold is given up.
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
        match self.until() {
            _ if self.is_waiting() => HolderState::Waiting,
            Some(_) => HolderState::Absent,
            None => HolderState::Stopping,
        }
    }

    /// `None` while it has no end: a pod waits that can use it, or has yet to stop.
    pub fn until(&self) -> Option<Time> {
        if self.is_waiting() {
            return self.given_up_at;
        }
        self.previous.map(|(_, until)| until).filter(|until| *until != Time::NEVER)
    }

    /// What the replica had before. Only this is held against other pods that are tied to the node, so that no two of
    /// them wait for each other.
    pub(super) fn kept(&self, now: Time) -> Option<&'a Requests> {
        let (previous, until) = self.previous?;
        match self.pod.requests.are_within(&previous.requests) {
            true => Some(&self.pod.requests),
            false => (now < until).then_some(&previous.requests),
        }
    }
}

pub fn resource_reservations(facts: Facts<'_>, node: NodeId) -> Vec<ResourceReservation<'_>> {
    let Some(entry) = facts.index.nodes().get(node) else { return Vec::new() };
    holds_beside(facts, node, facts.index.pods().daemons_awaiting(&entry.node.name).collect())
}

/// `daemons` are the DaemonSets' pods that wait for the node. Some holds give way to them.
fn holds_beside<'a>(facts: Facts<'a>, node: NodeId, daemons: Vec<&'a Pod>) -> Vec<ResourceReservation<'a>> {
    let Facts { index, reservations, now, .. } = facts;
    let Some(entry) = index.nodes().get(node) else { return Vec::new() };
    let mut previous_pods =
        Vec::from_iter(reservations.with_room_on(node).filter_map(|it| Some((it.previous()?, it.until))));
    previous_pods.retain(|(pod, _)| !index.is_scaled_away(pod, now));
    let waiting = reservations.with_room_on(node).filter(|it| it.previous().is_none() && it.pass().is_none());
    let waiting = waiting.filter_map(|it| it.current_pod(index));
    let mut waiting = Vec::from_iter(waiting.unique_by(|pod| pod.uid));
    waiting.sort_by_cached_key(|pod| {
        (Reverse(pod.priority), !previous_pods.iter().any(|it| pod.succeeds(it.0)), &pod.key)
    });

    let entitlement_of = |pod: &Pod| reservations.entitlement(&entry.node.name, pod.uid);
    let mut room = NodeRoom { facts, entry, daemons, held: Requests::default(), lasting: OnceCell::new() };
    let mut holds = Vec::new();
    for pod in waiting {
        let position = previous_pods.iter().position(|(previous, _)| pod.succeeds(previous));
        let entitlement = entitlement_of(pod).or_else(|| entitlement_of(previous_pods.get(position?)?.0));
        let Some(end) = room.end_of_hold(pod, entitlement).filter(|end| now < *end) else { continue };
        if could_run_on(facts, pod, (node, entry)) {
            room.held.add(&pod.requests);
            let previous = position.map(|at| previous_pods.remove(at));
            holds.push(ResourceReservation {
                pod,
                previous,
                entitlement,
                given_up_at: Some(end).filter(|end| *end != Time::NEVER),
            });
        }
    }
    for (pod, until) in previous_pods {
        let has_stopped = until != Time::NEVER;
        let yields = has_stopped && !room.fits(pod, &entry.load) && room.keeps_daemon_out(pod);
        if now < until && !yields {
            holds.push(ResourceReservation {
                pod,
                previous: Some((pod, until)),
                entitlement: entitlement_of(pod),
                given_up_at: None,
            });
        }
    }
    holds
}

/// One node's room, while holds are granted one after the other.
struct NodeRoom<'a> {
    facts: Facts<'a>,
    entry: &'a NodeEntry,
    daemons: Vec<&'a Pod>,
    /// By the waiting pods so far.
    held: Requests,
    lasting: OnceCell<Requests>,
}

impl NodeRoom<'_> {
    fn fits(&self, pod: &Pod, load: &Requests) -> bool {
        pod.requests.fit_beside(&[load, &self.held].into_iter().sum(), &self.entry.node.allocatable)
    }

    /// Until when room is held for a pod that waits. `None` if none is.
    fn end_of_hold(&self, pod: &Pod, entitlement: Option<&Entitlement>) -> Option<Time> {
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
        if !self.fits(pod, self.lasting.get_or_init(|| lasting_load(index, self.entry))) {
            return None;
        }
        if self.fits(pod, &self.load_without_leavers(pod, due)) {
            return Some(Time::NEVER);
        }
        // The pods in its way may finish or move, but nothing makes them. Meanwhile the hold keeps the node idle.
        let patience = index.claims_of(pod).map(|entry| index.policy_of(&entry.claim).room_hold).max();
        let created = pod.pending.as_ref().and_then(|pending| pending.created);
        Some(created.map_or(Time::NEVER, |at| at + patience.unwrap_or(index.policies().default.room_hold)))
    }

    /// Without the pods that are stopping, and those that may be evicted for this one.
    fn load_without_leavers(&self, pod: &Pod, entitlement: Option<&Entitlement>) -> Requests {
        let node = &self.entry.node.name;
        let intruders = entitlement.map(|due| intruders(self.facts, node, pod, due)).unwrap_or_default();
        let is_evictable = |uid| intruders.iter().any(|it| it.pod.uid == uid && it.immunity.is_none());
        let residents = self.facts.index.pods().residents_of(node);
        residents.filter(|it| !it.terminating && !is_evictable(it.uid)).map(|it| it.requests).sum()
    }

    /// Whether a hold for the pod would be all that keeps one of the node's DaemonSets from starting its own.
    fn keeps_daemon_out(&self, pod: &Pod) -> bool {
        let NodeEntry { node, load, .. } = self.entry;
        self.daemons.iter().any(|daemon| {
            daemon.priority <= pod.priority
                && daemon.requests.fit_beside(load, &node.allocatable)
                && !self.fits(daemon, &[load, &*pod.requests].into_iter().sum())
        })
    }
}

/// The pods whose entitlements on the node go on: those with a hold, and those that the kubelet may yet reject.
pub fn entitled_pods(facts @ Facts { index, now, .. }: Facts<'_>, node: &Name) -> Vec<Uid> {
    let Some(id) = index.nodes().id(node) else { return Vec::new() };
    let just_bound = index.pods().residents_of(node).filter(|it| it.bound_at > Some(now - ADMISSION));
    let mut pods = Vec::from_iter(just_bound.map(|it| it.uid));
    // A hold that gives way to a daemon is back once that is bound.
    for hold in holds_beside(facts, id, Vec::new()) {
        pods.push(hold.pod.uid);
        pods.extend(hold.previous.map(|(previous, _)| previous.uid));
    }
    pods
}

/// What is taken by the pods that will neither finish nor move.
fn lasting_load(index: &Index, node: &NodeEntry) -> Requests {
    let stays = |pod: &Pod| !pod.runs_once && index.is_tied(pod);
    let residents = index.pods().residents_of(&node.node.name);
    residents.filter(|it| it.controller == Controller::Node || it.pod.is_some_and(stays)).map(|it| it.requests).sum()
}

/// Whether the pod would go there once it had the room, and a drain or a reboot was over.
fn could_run_on(facts: Facts<'_>, pod: &Pod, (id, NodeEntry { node, .. }): (NodeId, &NodeEntry)) -> bool {
    let index = facts.index;
    let will_lift = |reason: Reason| reason.ends_on_an_idle_node(index);
    if !pod.is_queued() || !SchedulerFilters::new(ClusterView::live(facts), pod).admit(id, node, will_lift) {
        return false;
    }
    let holds_room = |class: &ClassEntry| !class.policy.room_hold.is_zero();
    let mut local = index.claims_of(pod).filter(|it| it.home().is_some() || index.will_be_tied(&it.claim));
    let is_held = local.any(|it| !index.policy_of(&it.claim).room_hold.is_zero());
    let suits_volumes = match VolumeRequirements::decided(facts, pod) {
        Ok(volumes) => {
            let needs = volumes.needs();
            (is_held || needs.iter().any(|need| holds_room(need.class)))
                && volumes.allows(id, node)
                && (needs.is_empty() || holds_if_hopeful(facts, pod, id, true).is_some())
        }
        Err(undecided) => is_held && matches!(undecided, Undecided::Stale(_)),
    };
    suits_volumes && !is_kept_out_for_good(facts, pod, node)
}
