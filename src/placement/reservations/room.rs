//! The reservations of CPU, memory and ports: of pods that filter has passed, and of pods that have left their node.

use std::time::Duration;

use super::book::{AdmissionRefusal, Reservations};
use super::offer::Pass;
use super::register::ReservedTotals;
use super::reservation::{Lookup, Phase, Reservation};
use crate::placement::index::{ClaimEntry, ClaimId, Index, NodeId, NodeSet};
use crate::placement::model::durations::{
    AFTER_REFUSED_HOLD, GANG_OFFER_LIFE, JOB_ROOM_HOLD, OFFER_LIFE, PROVISIONING,
};
use crate::placement::model::{ClaimUse, Key, Pod, Time, Uid};

/// With this many passes open, the requests of further pods are not reserved.
const MAX_PASSES: usize = 20_000;

/// How long the claim keeps the room of a pod that has left this node. `None` if no pod could come back to it there.
fn hold_of(index: &Index, entry @ ClaimEntry { claim, .. }: &ClaimEntry, node: NodeId) -> Option<Duration> {
    let hold = index.policy_of(claim).room_hold;
    if hold.is_zero() {
        return None;
    }
    // The claim of a pod that was bound has its node, even if the watch has yet to say so.
    let is_there = entry.home().map_or_else(|| index.will_be_tied(claim), |home| home == node);
    (is_there && !claim.terminating && claim.owner.is_none()).then_some(hold)
}

impl Reservations {
    /// The reservations that hold requests on the node.
    pub fn with_room_on(&self, node: NodeId) -> impl Iterator<Item = &Reservation> {
        self.all.with_room_on(Some(node)).map(|(it, _)| it)
    }

    /// The passes for which the scheduler's choice of node is not known yet.
    pub fn open_passes(&self) -> impl Iterator<Item = &Pass> {
        self.all.with_room_on(None).filter_map(|(it, _)| it.pass())
    }

    /// The totals of each node with reserved room, in no order.
    pub fn reserved_totals(&self) -> impl Iterator<Item = (NodeId, &ReservedTotals)> {
        self.all.reserved_totals()
    }

    pub fn totals_on(&self, node: NodeId) -> Option<&ReservedTotals> {
        self.all.totals_on(node)
    }

    /// The nodes on which some room may be held, in no order.
    pub fn held_nodes(&self) -> impl Iterator<Item = (NodeId, &ReservedTotals)> {
        self.reserved_totals().filter(|(_, totals)| totals.is_held)
    }

    /// Why the pod's room is not held against another scheduler.
    pub fn refusal_for(&self, pod: &Key, now: Time) -> Option<&str> {
        self.refused.get(pod).filter(|refusal| now < refusal.until).map(|refusal| refusal.reason.as_str())
    }

    /// Notes why the reservation pod for `pod` was not admitted, or with `None`, that it was.
    pub fn note_refusal(&mut self, pod: Key, why: Option<String>, now: Time) {
        self.refused.retain(|other, refusal| *other != pod && now < refusal.until);
        if let Some(reason) = why {
            self.refused.insert(pod, AdmissionRefusal { reason, until: now + AFTER_REFUSED_HOLD * 2 });
        }
    }

    /// Reserves the pod's requests on the nodes that filter has passed.
    pub fn pass(&mut self, index: &Index, pod: &Pod, nodes: NodeSet, now: Time) {
        if self.passes.count() >= MAX_PASSES {
            return;
        }
        let node = if nodes.count() == 1 { index.nodes().members(&nodes).next() } else { None };
        let until = now + if pod.gang().is_some() { GANG_OFFER_LIFE } else { OFFER_LIFE };
        let phase = Phase::Passed(Box::new(Pass { pod: pod.clone(), nodes, node, made: now }));
        let id = self.all.insert(Reservation::in_flight(pod, phase, until).with_room_of(pod));
        self.passes.add(id, now + OFFER_LIFE);
        if let Some(home) = index.claims_of(pod).find_map(ClaimEntry::home) {
            self.entitle_if_offered(index, pod.uid, home, now);
        }
    }

    /// Moves the pod's pass to the node that one of its claims has been pinned to, and extends it while the scheduler
    /// waits for the volume.
    pub(super) fn locate_pass(&mut self, pod: Uid, node: Option<NodeId>, now: Time) {
        self.retain_of(pod, |it| {
            if let Phase::Passed(pass) = &mut it.phase {
                pass.node = node;
                it.until = now + PROVISIONING;
            }
            true
        });
    }

    pub(super) fn end_lapsed_passes(&mut self, now: Time) {
        self.entitlements.forget_old_passes(now);
        while let Some(id) = self.passes.pop_due(now) {
            match self.all.get(id).map(|it| it.until).filter(|until| now < *until) {
                Some(until) => self.passes.add(id, until),
                None => self.all.remove(id),
            }
        }
    }

    /// Reserves the room of a pod that is leaving its node, for its successor.
    pub(super) fn keep_room_of(&mut self, index: &Index, pod: &Pod, now: Time) {
        if pod.runs_once && (pod.finished || !pod.terminating) {
            return; // The job has ended by itself.
        }
        let mut was_leaving = false;
        self.retain_previous_pods_of(pod, |previous, _| {
            was_leaving |= previous.uid == pod.uid;
            previous.uid != pod.uid && !pod.succeeds(previous)
        });
        self.open_away(index, pod, Time::NEVER, now);
        if !was_leaving && index.claims_of(pod).any(|entry| !index.is_on_network(entry)) {
            self.entitle_leaver(index, pod, now);
        }
    }

    /// Reserves a departed pod's room as a reservation pod describes it, unless this Berth knows of the pod or of a
    /// later one.
    pub(super) fn adopt_room_of(&mut self, index: &Index, pod: &Pod, until: Time, now: Time) {
        let mut is_known = false;
        self.retain_previous_pods_of(pod, |previous, own| {
            // Of two Berths that saw it stop at different times, the later one is followed.
            if previous.uid == pod.uid && until != Time::NEVER {
                *own = until.max(*own);
            }
            is_known |= previous.uid == pod.uid || previous.succeeds(pod);
            true
        });
        if !is_known {
            self.open_away(index, pod, until, now);
        }
    }

    /// Restarts the time for which room is kept, if `pod` was a successor that is deleted while it waits. The claim's
    /// next review sets the new end.
    pub(super) fn lose_successor(&mut self, pod: &Pod) {
        if pod.node.is_some() {
            return;
        }
        self.retain_previous_pods_of(pod, |previous, until| {
            if pod.succeeds(previous) {
                *until = Time::NEVER;
            }
            true
        });
    }

    /// Gives `keep` each pod that has left one of this pod's claims, with the end of its reservation to edit. Removes
    /// the reservations for which it is false.
    fn retain_previous_pods_of(&mut self, pod: &Pod, mut keep: impl FnMut(&Pod, &mut Time) -> bool) {
        for claim in pod.claim_keys() {
            self.retain(Lookup::Away(&claim), |it| match &it.phase {
                Phase::Away(_, previous) if it.claim == claim => keep(previous, &mut it.until),
                _ => true,
            });
        }
    }

    /// Opens an `Away` reservation for the pod, if one of its claims ties it to its node.
    fn open_away(&mut self, index: &Index, pod: &Pod, until: Time, now: Time) {
        let Some(node) = index.node_of(pod) else { return };
        let entry_of = |it: &ClaimUse| index.claims().entry(&pod.key.sibling(&it.name));
        let ties = |it: &&ClaimUse| entry_of(it).is_some_and(|(_, entry)| hold_of(index, entry, node).is_some());
        // A pod that shares only another of its claims, such as one for backups, is no successor.
        let previous = Box::new(Pod { claims: pod.claims.iter().filter(ties).cloned().collect(), ..pod.clone() });
        if let Some((id, entry)) = previous.claims.first().and_then(entry_of) {
            let phase = Phase::Away(node, previous);
            self.all
                .insert(Reservation::new(pod.recorded_pod(), entry.claim.key.clone(), phase, until).with_room_of(pod));
            self.follow_away(index, id, now);
        }
    }

    /// Starts the clock of each pod that has left the claim, and ends the holds that have no cause any more.
    pub(super) fn follow_away(&mut self, index: &Index, id: ClaimId, now: Time) {
        let Some(entry @ ClaimEntry { claim, .. }) = index.claims().get(id) else { return };
        let mut next_end = Time::NEVER;
        self.retain(Lookup::Away(&claim.key), |it| {
            let Phase::Away(node, previous) = &it.phase else { return true };
            if it.claim != claim.key {
                return true;
            }
            let Some(hold) = hold_of(index, entry, *node) else { return false };
            let hold = if previous.is_of_job() { hold.min(JOB_ROOM_HOLD) } else { hold };
            let users = || index.pods().users_of(&claim.key);
            if !users().any(|pod| pod.uid == previous.uid && pod.counts_against_node()) {
                it.until = it.until.min(now + hold);
            }
            if now < it.until {
                next_end = next_end.min(it.until);
            }
            // The room is kept until a successor runs. Once the time is up, it is kept only for one that still waits.
            let successors = || users().filter(|pod| pod.succeeds(previous));
            !successors().any(Pod::is_running) && (now < it.until || successors().any(|pod| pod.node.is_none()))
        });
        if next_end != Time::NEVER {
            self.reviews.add(id, next_end);
        }
    }
}
