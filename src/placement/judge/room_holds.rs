//! For whom a node's CPU, memory and ports are held.

use std::cell::LazyCell;
use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::demand::{Demand, Doubt};
use super::facts::Facts;
use super::neighbours::Neighbours;
use super::promises::holds_if_hopeful;
use crate::placement::index::{ClassEntry, Index, NodeEntry, NodeId};
use crate::placement::model::{Controller, Pod, Requests, Time};

/// The room of one replica, whichever pod has its place.
#[derive(Clone, Copy)]
pub struct RoomHold<'a> {
    /// The pod that waits, or else the one that has left.
    pub pod: &'a Pod,
    /// The pod that has left, and the end of its time.
    pub former: Option<(&'a Pod, Time)>,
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

impl<'a> RoomHold<'a> {
    pub fn is_waiting(&self) -> bool {
        self.pod.node.is_none()
    }

    pub fn state(&self) -> HolderState {
        match self.until() {
            Some(_) => HolderState::Absent,
            None if self.is_waiting() => HolderState::Waiting,
            None => HolderState::Stopping,
        }
    }

    /// `None` while it has no end: a pod waits, or has yet to stop.
    pub fn until(&self) -> Option<Time> {
        self.former.map(|(_, until)| until).filter(|until| !self.is_waiting() && *until != Time::NEVER)
    }

    /// What the replica had before. Only this is held against other pods that are tied to the node, so that no two of
    /// them wait for each other.
    pub(super) fn kept(&self, now: Time) -> Option<&'a Requests> {
        let (former, until) = self.former?;
        match self.pod.requests.are_within(&former.requests) {
            true => Some(&self.pod.requests),
            false => (now < until).then_some(&former.requests),
        }
    }
}

pub fn room_holds(facts: Facts<'_>, node: NodeId) -> Vec<RoomHold<'_>> {
    let Facts { index, reservations, now, .. } = facts;
    let Some(entry) = index.nodes().get(node) else { return Vec::new() };
    let mut formers = Vec::from_iter(reservations.with_room_on(node).filter_map(|it| Some((it.former()?, it.until))));
    formers.retain(|(pod, _)| !index.is_scaled_away(pod, now));
    let waiting = reservations.with_room_on(node).filter(|it| it.former().is_none() && it.pass().is_none());
    let waiting = waiting.filter_map(|it| it.current_pod(index));
    let mut waiting = Vec::from_iter(waiting.unique_by(|pod| pod.uid));
    waiting.sort_by_cached_key(|pod| (Reverse(pod.priority), !formers.iter().any(|it| pod.succeeds(it.0)), &pod.key));

    let (mut holds, mut held) = (Vec::new(), Requests::default());
    let lasting = LazyCell::new(|| lasting_load(index, entry));
    for pod in waiting {
        let fits_beside = |load| pod.requests.fit_beside(&[load, &held].into_iter().sum(), &entry.node.allocatable);
        if (fits_beside(&entry.load) || fits_beside(&lasting)) && could_run_on(facts, pod, (node, entry)) {
            let former = formers.iter().position(|(former, _)| pod.succeeds(former)).map(|at| formers.remove(at));
            held.add(&pod.requests);
            holds.push(RoomHold { pod, former });
        }
    }
    let unexpired = formers.into_iter().filter(|(_, until)| now < *until);
    holds.extend(unexpired.map(|former| RoomHold { pod: former.0, former: Some(former) }));
    holds
}

/// What is taken by the pods that will neither finish nor move.
fn lasting_load(index: &Index, node: &NodeEntry) -> Requests {
    let stays = |pod: &Pod| !pod.runs_once && index.is_tied(pod);
    let residents = index.pods().residents_of(&node.node.name);
    residents.filter(|it| it.controller == Controller::Node || it.pod.is_some_and(stays)).map(|it| it.requests).sum()
}

/// Whether the pod would go there once it had the room, and a drain or a reboot was over.
fn could_run_on(facts: Facts<'_>, pod: &Pod, (id, NodeEntry { node, .. }): (NodeId, &NodeEntry)) -> bool {
    let is_welcome = node.taints.iter().all(|taint| taint.is_passing() || pod.rules.tolerates(taint));
    let holds_room = |class: &ClassEntry| !class.policy.room_hold.is_zero();
    let mut local = facts.index.claims_of(pod).filter(|it| it.home().is_some() || facts.index.will_be_tied(&it.claim));
    let is_held = local.any(|it| !facts.index.policy_of(&it.claim).room_hold.is_zero());
    let suits_volumes = || match Demand::of(facts, pod) {
        Ok(Demand { needs, ties, .. }) => {
            (is_held || needs.iter().any(|need| holds_room(need.class)))
                && ties.iter().all(|tie| tie.allows(id))
                && (needs.is_empty() || holds_if_hopeful(facts, pod, id, true).is_some())
        }
        Err(doubt) => is_held && matches!(doubt, Doubt::Stale(_)),
    };
    let is_barred = || Neighbours { facts, settled: Vec::new() }.bar_for_good(pod, node);
    pod.is_queued() && is_welcome && pod.rules.selects(node) && suits_volumes() && !is_barred()
}
