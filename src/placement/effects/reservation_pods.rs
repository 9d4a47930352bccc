//! Keeps a reservation pod for each hold and each scheduler that does not call Berth.
//!
//! A pod's name follows from what it holds, so all Berths of an install agree, and any can take over from another.
//!
//! - It is renewed every 10 s, because a scheduler that has restarted counts it only then.
//! - It stays for a second after the real pod is bound, until that scheduler is sure to count the pod itself.
//! - With no other scheduler, a pod that has left still gets one, named for a scheduler that nobody serves, so that a
//!   restart finds it.
//! - If a quota or a policy refuses it, as little as possible is left out of the host ports, the priority, extended
//!   resources, and CPU and memory. One that was cut down stays so, and never replaces a whole one. If nothing is
//!   admitted, Berth tries again every 15 s.
//! - In a burst, a new pod's is made once no claim has been pinned for 0.5 s, or after 30 s. It does not wait if more
//!   than half of the node is taken, the pod has host ports, or the other scheduler has a pod to place.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::effect::{Effect, Outcome, ReservationPod};
use super::standby::Standby;
use crate::placement::filters::{Facts, ResourceReservation, resource_reservations};
use crate::placement::index::{ClaimId, Event, Index, NodeEntry};
use crate::placement::model::durations::{
    AFTER_REFUSED_HOLD, BETWEEN_HOLD_REVIEWS, CLOCK_SKEW, HOLD_AFTER_BIND, LULL, RENEWAL, THROUGH_BURST, UNTIL_NUDGE,
    UNTIL_PEER, UNTIL_SEEN, UNTIL_STANDBY_WRITES,
};
use crate::placement::model::{
    Key, Map, NO_SCHEDULER, Name, PreviousPod, Requests, ReservationNote, ReservationPods, Set, Time, Uid,
};
use crate::placement::store::Timers;

/// How many reservation pods may be being written at once. It is high because in a mass roll, each must exist before
/// the pod that it is for has stopped.
const MAX_WRITING: usize = 64;

/// The last write to one reservation pod.
#[derive(Clone, Copy)]
struct Write {
    /// The write deletes the pod.
    releases: bool,
    /// The same write is not made again before then. Absent while it is under way.
    pause: Option<Time>,
}

/// The scheduler and the node of a reservation pod that has gone.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Released {
    scheduler: Name,
    node: Name,
}

/// Decides when reservation pods are created, renewed and deleted.
#[derive(Default)]
pub struct ReservationPodKeeper {
    /// When each node's reservation pods are next reconciled.
    due: Timers<Name>,
    /// The nodes with a reservation pod that waits for the end of a burst.
    put_off: BTreeSet<Name>,
    /// When the present burst of pins counts as over.
    lull_from: Time,
    writes: Map<Name, Write>,
    /// When to check whether a scheduler needs a nudge.
    released: Timers<Released>,
    next_nudge: Time,
    standby: Standby,
    was_called: bool,
}

impl ReservationPodKeeper {
    /// Queues the node of a reservation pod or a nominated pod that has changed, and notes bursts and peers.
    pub fn follow(&mut self, index: &Index, event: &Event, now: Time) {
        if index.policies().reservation_pods.namespace().is_none() {
            return;
        }
        let pod = match event {
            Event::Started => {
                self.standby.note_activity(now);
                return;
            }
            Event::Pinned(_) => {
                self.lull_from = now + LULL;
                return;
            }
            Event::Pod(id) if let Some(pod) = index.pods().get(*id) => pod,
            Event::PodGone(pod) => {
                if let Some(note) = pod.note() {
                    self.released
                        .add(Released { scheduler: pod.scheduler.clone(), node: note.node.clone() }, now + UNTIL_NUDGE);
                }
                pod
            }
            _ => return,
        };
        if let Some(note) = pod.note() {
            self.standby.observe(note);
        }
        if let Some(node) = pod.note().map(|note| &note.node).or(pod.nominated()) {
            self.due.add(node.clone(), now);
        }
    }

    /// Notes that a scheduler has called, which makes this Berth the active one.
    pub fn note_call(&mut self, now: Time) {
        self.was_called = true;
        self.standby.note_activity(now);
    }

    pub fn serves_the_scheduler(&self) -> bool {
        self.was_called && !self.standby.is_on()
    }

    /// Queues the claim's node, if room is reserved there or it has reservation pods.
    pub fn follow_claim(&mut self, Facts { index, reservations, now, .. }: Facts<'_>, id: ClaimId) {
        if index.policies().reservation_pods.namespace().is_none() {
            return;
        }
        let Some(entry) = index.claims().get(id) else { return };
        let Some(node_id) = entry.home() else { return };
        let Some(node) = index.home_of(entry) else { return };
        if reservations.with_room_on(node_id).next().is_some() || index.pods().reserving_on(&node.name).next().is_some()
        {
            self.due.add(node.name.clone(), now);
        }
    }

    pub fn has_work(&self, now: Time) -> bool {
        self.due.is_due(now)
    }

    /// Notes that a write to the reservation pod `name` is over, and queues its node again.
    pub fn end_write(&mut self, name: &Name, node: Name, outcome: &Outcome, now: Time) {
        if let Some(write) = self.writes.get_mut(name) {
            write.pause =
                Some(now + if matches!(outcome, Outcome::Refused(_)) { AFTER_REFUSED_HOLD } else { UNTIL_SEEN });
        }
        self.due.add(node, now);
    }

    /// Reconciles the nodes that are due, and returns their writes and any nudge.
    pub fn start_due(&mut self, facts: Facts<'_>) -> Vec<Effect> {
        let Facts { index, now, .. } = facts;
        let ReservationPods::Kept { namespace, schedulers, .. } = &index.policies().reservation_pods else {
            return Vec::new();
        };
        let others_have_pending_pods = schedulers.iter().any(|name| index.pods().queued_for(name).next().is_some());
        let may_put_off = now < self.lull_from && !others_have_pending_pods;
        if !may_put_off {
            for node in std::mem::take(&mut self.put_off) {
                self.due.add(node, now);
            }
        }
        self.writes.retain(|_, write| write.pause.is_none_or(|until| now < until));
        let under_way = self.writes.values().filter(|write| write.pause.is_none()).count();
        let mut effects = Vec::new();
        while under_way + effects.len() < MAX_WRITING
            && let Some(node) = self.due.pop_due(now)
        {
            let wanted = self.wanted_on(facts, &node, namespace, schedulers, may_put_off);
            effects.extend(self.reconcile(facts, &node, wanted));
        }
        effects.extend(self.nudge(facts));
        effects
    }

    /// The reservation pods that the node should have. If they can wait for the end of a burst, it returns none and
    /// puts the node off.
    fn wanted_on(
        &mut self,
        facts: Facts<'_>,
        node: &Name,
        namespace: &Name,
        schedulers: &[Name],
        may_put_off: bool,
    ) -> Vec<ReservationPod> {
        let Some((id, entry)) = facts.index.nodes().id(node).zip(facts.index.nodes().find(node)) else {
            return Vec::new();
        };
        let holds = resource_reservations(facts, id);
        let has_none = facts.index.pods().reserving_on(node).next().is_none();
        if may_put_off && has_none && !holds.is_empty() && can_wait(facts, entry, &holds) {
            self.put_off.insert(node.clone());
            return Vec::new();
        }
        let mut wanted = Vec::new();
        for hold in &holds {
            // Under the pod's own scheduler, a reservation pod would keep that pod out too.
            let mut others = Vec::from_iter(schedulers.iter().filter(|name| **name != hold.pod.scheduler).cloned());
            if others.is_empty() && hold.previous.is_some() {
                // A restarted Berth still needs the note about the pod that has left.
                others.push(NO_SCHEDULER.into());
            }
            for scheduler in others {
                let mut pod = reservation_pod(namespace, scheduler, entry, hold, facts.now);
                pod.note.writer_active = Some(self.standby.active());
                wanted.push(pod);
            }
        }
        wanted
    }

    /// Starts the writes that turn the node's reservation pods into the `wanted` ones.
    fn reconcile(&mut self, facts: Facts<'_>, node: &Name, wanted: Vec<ReservationPod>) -> Vec<Effect> {
        let Facts { index, reservations, now, .. } = facts;
        let existing = Vec::from_iter(index.pods().reserving_on(node).filter(|(pod, _)| pod.awaits_node()));
        let has_room = index.nodes().id(node).is_some_and(|id| reservations.with_room_on(id).next().is_some());
        if has_room || !existing.is_empty() {
            self.due.add(node.clone(), now + BETWEEN_HOLD_REVIEWS);
        }
        let mut writes = Vec::new();
        let mut still_needed = Set::from_iter(wanted.iter().map(|pod| &pod.key));
        for pod in &wanted {
            let is_released = self.writes.get(&pod.key.name).is_some_and(|write| write.releases);
            let found = existing.iter().find(|(it, _)| it.key == pod.key && !is_released);
            let is_nominated = found.is_some_and(|(it, _)| it.nominated() == Some(node));
            // One that is being replaced stays until its replacement holds the room as well as it does.
            let is_superseded = |old: &ReservationNote| {
                is_nominated && found.is_some_and(|(_, new)| new.shortfall.is_none() || old.shortfall.is_some())
            };
            let replaced = existing.iter().filter(|(it, old)| it.scheduler == pod.scheduler && old.is_about(&pod.note));
            still_needed.extend(replaced.filter(|(_, old)| !is_superseded(old)).map(|(it, _)| &it.key));
            let effect = match found {
                None => Effect::Reserve(Box::new(pod.clone())),
                Some((_, note)) if is_nominated && is_current(note, &pod.note) => continue,
                Some((_, note)) => {
                    let mut renewed = Box::new(pod.note.clone());
                    renewed.shortfall.clone_from(&note.shortfall);
                    Effect::Renew(pod.key.clone(), renewed)
                }
            };
            writes.push((pod.key.name.clone(), effect));
        }
        for &(pod, note) in existing.iter().filter(|(it, _)| !still_needed.contains(&it.key)) {
            if !peer_may_know_better(facts, note) && !is_just_bound(facts, note) {
                writes.push((pod.key.name.clone(), Effect::Release(pod.key.clone(), pod.uid, Box::new(note.clone()))));
            }
        }
        self.standby.leave_to_peer(node, &mut writes, now);
        let mut effects = Vec::new();
        for (pod, effect) in writes {
            if self.begin_write(&pod, matches!(effect, Effect::Release(..))) {
                effects.push(effect);
            }
        }
        effects
    }

    /// Marks a write as under way. Returns false instead if another is under way, or the same has just been done.
    fn begin_write(&mut self, pod: &Name, releases: bool) -> bool {
        let may = self.writes.get(pod).is_none_or(|last| last.pause.is_some() && last.releases != releases);
        if may {
            self.writes.insert(pod.clone(), Write { releases, pause: None });
        }
        may
    }

    /// A nudge for a pending pod that fits where a reservation pod has gone. Before 1.33, kube-scheduler does not retry
    /// the pods that a reservation pod kept out when that goes.
    fn nudge(&mut self, Facts { index, now, .. }: Facts<'_>) -> Option<Effect> {
        let due_by = if self.standby.is_on() { now - UNTIL_STANDBY_WRITES } else { now };
        while now >= self.next_nudge {
            let Released { scheduler, node } = self.released.pop_due(due_by)?;
            let Some(NodeEntry { node, load, .. }) = index.nodes().find(&node) else { continue };
            let mut refused = index.pods().queued_for(&scheduler).filter(|pod| pod.failure().is_some());
            if let Some(pod) = refused.find(|pod| pod.requests.fit_beside(load, &node.allocatable)) {
                self.next_nudge = now + UNTIL_NUDGE;
                return Some(Effect::nudge_for(pod));
            }
        }
        None
    }
}

/// Whether a reservation pod that seems needless was renewed so lately that it should stay. A peer may have heard of
/// the pod's pin first. And only the Berth that refused a pod knows of its ended nomination.
fn peer_may_know_better(Facts { index, now, .. }: Facts<'_>, note: &ReservationNote) -> bool {
    index.pods().find(&note.holder()).filter(|pod| pod.awaits_node()).is_some_and(|pod| {
        let until_renewed =
            if note.previous.is_none() && pod.was_refused_by_berth() { RENEWAL } else { Duration::ZERO };
        note.renewed.apart_from(now) < until_renewed + UNTIL_PEER
    })
}

/// Whether the pod that the room was held for has taken it so lately that another scheduler may not count it yet.
fn is_just_bound(Facts { index, now, .. }: Facts<'_>, note: &ReservationNote) -> bool {
    let previous = note.previous_pod().map(|(previous, _)| previous);
    let residents = index.pods().residents_of(&note.node).filter(|it| it.bound_at > Some(now - HOLD_AFTER_BIND));
    let mut newcomers = residents.filter_map(|it| it.pod).filter(|pod| pod.is_active());
    newcomers.any(|pod| pod.key == note.holder() || previous.as_ref().is_some_and(|previous| pod.succeeds(previous)))
}

/// Whether the node's reservation pods can wait for the end of a burst, which three more writes for each new pod would
/// slow down. They can if all are for new pods without host ports, and at least half of the node is free.
fn can_wait(Facts { index, now, .. }: Facts<'_>, node: &NodeEntry, holds: &[ResourceReservation<'_>]) -> bool {
    let is_new = |hold: &ResourceReservation<'_>| {
        let is_young = index.claims_of(hold.pod).filter_map(|it| it.pinned_at).any(|at| now < at + THROUGH_BURST);
        is_young && hold.previous.is_none() && hold.pod.requests.ports.is_empty()
    };
    let held = holds.iter().map(|hold| &*hold.pod.requests);
    let taken = Requests { amounts: held.chain([&node.load]).sum::<Requests>().amounts, ..Requests::default() };
    holds.iter().all(is_new) && taken.fit_beside(&taken, &node.node.allocatable)
}

/// The reservation pod that shows `hold` to one scheduler. Its name is a hash of what it holds.
fn reservation_pod(
    namespace: &Name,
    scheduler: Name,
    node: &NodeEntry,
    hold: &ResourceReservation<'_>,
    now: Time,
) -> ReservationPod {
    let pod = hold.pod;
    let node = &node.node;
    let requests = Requests { amounts: pod.requests.amounts.offered_by(&node.allocatable), ..(*pod.requests).clone() };
    let identity =
        format!("{} {} {scheduler} {} {requests}", pod.key, node.name, pod.priority, requests = json!(pod.requests));
    let previous = hold.previous.map(|(previous, until)| PreviousPod::new(previous, until));
    let mut note = ReservationNote::new(node.name.clone(), &pod.key, previous, now);
    note.entitlement = hold.entitlement.cloned();
    ReservationPod {
        key: Key::new(namespace.clone(), &*format!("hold-{}", Uid::from(&*identity))),
        scheduler,
        requests,
        priority: pod.priority,
        priority_class: pod.priority_class.clone(),
        note,
    }
}

/// Whether the written note is close enough to the wanted one to need no renewal. Two Berths see a pod go at slightly
/// different times, and must not keep correcting each other for that.
fn is_current(written: &ReservationNote, wanted: &ReservationNote) -> bool {
    let end = |previous: &PreviousPod| previous.until.unwrap_or(Time::NEVER);
    let has_same_previous_pod = match (&written.previous, &wanted.previous) {
        (Some(written), Some(wanted)) => written.uid == wanted.uid && end(written).apart_from(end(wanted)) < CLOCK_SKEW,
        (None, None) => true,
        _ => false,
    };
    let repairs = |note: &ReservationNote| note.entitlement.as_ref().map(|it| it.repairs.len());
    has_same_previous_pod && repairs(written) >= repairs(wanted) && written.renewed.apart_from(wanted.renewed) < RENEWAL
}
