//! Moves reservations on as pods and claims change.
//!
//! A claim that has a node keeps its pod's rules in force, whether the pod is bound, waiting or gone. That is never a
//! lock:
//!
//! - It does not bar a pod that uses the same claim, that already has a volume on the node, or that could preempt it.
//! - A terminating claim, a deleted node and an ephemeral claim whose pod is gone leave no reservation.
//! - A pod that always restarts counts as absent when it is Failed or Succeeded, as after an eviction. A Job's pod
//!   leaves none, unless Berth saw it being deleted before it had finished.
//! - An absent pod's rules reach only its own namespace. After `absentPodHold` they are only a preference.
//! - If a second pod, such as a backup, uses the claim of a pod that is away, only the second pod's rules hold.

use itertools::Itertools;

use super::book::Reservations;
use super::reservation::{Lookup, Phase, Reservation};
use super::tenancy::{Tenancy, present_users};
use crate::placement::index::{ClaimEntry, ClaimId, Event, Index, NodeId};
use crate::placement::model::durations::{LATE_PIN, OFFER_LIFE, UNSEEN_CLAIM};
use crate::placement::model::{Key, Map, Name, Pod, Selector, Term, Time, Uid};
use crate::placement::store::Tag;

impl Reservations {
    /// Applies an event about a pod or a claim.
    pub fn follow(&mut self, index: &Index, event: &Event, now: Time) {
        match event {
            Event::Pod(id) if let Some(pod) = index.pods().get(*id) => self.follow_pod(index, pod, now),
            Event::PodLeaving(pod) => self.keep_room_of(index, pod, now),
            Event::PodGone(pod) => {
                self.retain_of(pod.uid, |it| {
                    // Only offers outlive the pod, as the scheduler may still be pinning its claims.
                    it.end_by(now + LATE_PIN);
                    let Some(offer) = it.offer_mut() else { return false };
                    offer.unseen_until = now + UNSEEN_CLAIM;
                    true
                });
                self.lose_successor(pod);
            }
            Event::Pinned(id) => {
                // Time without a pod counts only from when the claim has its node.
                if let Some(tenancy) = self.tenancies.get_mut(*id) {
                    tenancy.absent_since = None;
                }
                let Some(entry) = index.claims().get(*id) else { return };
                for pod in index.pods().users_of(&entry.claim.key) {
                    self.follow_half_placed(index, pod, Some(now + OFFER_LIFE));
                    self.locate_pass(pod.uid, entry.location.pin, now);
                }
            }
            Event::Unpinned { claim, .. } if let Some(tenancy) = self.tenancies.get_mut(*claim) => {
                tenancy.offered_at = None
            }
            Event::ClaimGone(id, claim) => {
                self.release(index, claim, None);
                self.set_stand_ins(&claim.key, Vec::new());
                self.retain(Lookup::Away(&claim.key), |it| it.previous().is_none() || it.claim != claim.key);
                self.tenancies.remove(*id);
                self.read_ahead.remove(id);
            }
            _ => {}
        }
    }

    /// Moves on the reservations of a pod that has changed. From a reservation pod, adopts what its note says.
    fn follow_pod(&mut self, index: &Index, pod: &Pod, now: Time) {
        // With the empty selector, one whose key is not indexed searches a namespace and not the cluster.
        self.all.prepare_for([&Selector::default()].into_iter());
        if !pod.claims.is_empty() {
            let of_spread = pod.rules.spread.iter().filter_map(|constraint| constraint.selector.as_ref());
            self.all.prepare_for(pod.rules.anti_affinity.iter().map(|term| &term.selector).chain(of_spread));
            if pod.awaits_node() {
                self.all.prepare_for(index.selector_of_set(pod).into_iter());
            }
        }
        let id_of = |name: Option<&Name>| index.nodes().id(name?);
        let bound = id_of(pod.node.as_ref());
        let nominated = id_of(pod.nominated());
        if pod.failure().is_some() {
            self.remember_pass(pod.uid);
        }
        self.retain_of(pod.uid, |reservation| {
            if reservation.offer().is_some() {
                follow_offer(index, reservation, pod, bound, nominated, now)
            } else {
                outlasts_change(&reservation.phase, pod, nominated)
            }
        });
        if let Some(node) = nominated
            && pod.awaits_node()
            && !pod.claims.is_empty()
        {
            self.all.insert(Reservation::in_flight(pod, Phase::Nominated(node), Time::NEVER).with_room_of(pod));
        }
        if pod.terminating {
            self.lose_successor(pod);
        }
        if let Some(note) = pod.note()
            && pod.awaits_node()
        {
            if let Some((previous, until)) = note.previous_pod() {
                self.adopt_room_of(index, &previous, until, now);
            }
            if let Some(entitlement) = &note.entitlement {
                self.adopt_entitlement(&note.node, entitlement, now);
            }
        }
    }

    /// Holds the node for a pod of which only some claims are placed. `until` is given when one of its claims has just
    /// been pinned; a reservation that exists already keeps its own time.
    fn follow_half_placed(&mut self, index: &Index, pod: &Pod, mut until: Option<Time>) {
        if pod.claims.len() < 2 {
            return;
        }
        self.retain_of(pod.uid, |it| {
            if it.is_half_placed() {
                until = Some(it.until);
            }
            !it.is_half_placed()
        });
        let lacks_some = pod.awaits_node() && index.claims_of(pod).any(|it| !index.is_placed(&it.claim));
        if lacks_some
            && let Some(until) = until
            && let Some(node) = index.claims_of(pod).find_map(ClaimEntry::home)
        {
            self.all.insert(Reservation::in_flight(pod, Phase::HalfPlaced(node), until));
        }
    }

    /// Derives afresh all that is reserved through the claim. Returns whether its stand-ins changed.
    pub fn follow_claim(&mut self, index: &Index, id: ClaimId, now: Time) -> bool {
        let Some(entry @ ClaimEntry { claim, location, .. }) = index.claims().get(id) else { return false };
        let mut tenancy = self.tenancy(id);
        if self.read_ahead.get(&id).is_some_and(|read| read.found.version <= claim.version) {
            self.read_ahead.remove(&id);
        }
        // A pin that has since been taken back must not close the offer of a later attempt.
        let is_history = self.read_ahead.get(&id).is_some_and(|read| read.found.selected != claim.selected);
        if index.is_placed(claim)
            && !is_history
            && let Some(released) = self.release(index, claim, location.home.or(location.pin))
        {
            // The pod's own watch may be behind, and must not leave the claim without its rules.
            tenancy.offered_at = Some(released.offered_at);
            tenancy.recorded_pod = Some(released.pod);
            tenancy.absent_since = None;
        }
        // Thousands of pods may share a network claim, and it stands in for none of them.
        if !index.is_on_network(entry) {
            tenancy.follow(index, entry, now);
        }
        self.reviews.add(id, tenancy.unheard_until(now));
        let half_placed = self.all.tagged(Tag::of(Lookup::HalfPlaced)).filter(|(_, it)| it.is_half_placed());
        for pod in
            Vec::from_iter(half_placed.filter_map(|(_, it)| it.current_pod(index)).filter(|it| it.uses(&claim.key)))
        {
            self.follow_half_placed(index, pod, None);
        }

        self.follow_away(index, id, now);

        let wanted = self.derive_stand_ins(index, entry, &tenancy, now);
        self.tenancies.insert(id, tenancy);
        self.set_stand_ins(&claim.key, wanted)
    }

    /// The stand-ins that a claim should have: one for each pod that uses it, or one for its absent pod. A pod that
    /// still waits for the claim's node also gets its entitlement there.
    fn derive_stand_ins(
        &mut self,
        index: &Index,
        entry: &ClaimEntry,
        tenancy: &Tenancy,
        now: Time,
    ) -> Vec<Reservation> {
        let claim = &entry.claim;
        let Some(node) = entry.home() else { return Vec::new() };
        if claim.terminating {
            return Vec::new();
        }
        let mut wanted = Vec::new();
        let stand_in = |pod, phase, until| Reservation::new(pod, claim.key.clone(), phase, until);
        for pod in present_users(index, &claim.key) {
            let is_bound = pod.node.is_some() && pod.is_active();
            let phase = if is_bound { Phase::Bound(node) } else { Phase::Unbound(node, tenancy.offered_at) };
            let stand_in = stand_in(pod.recorded_pod(), phase, Time::NEVER);
            if pod.awaits_node() {
                self.entitle_if_offered(index, pod.uid, node, now);
                wanted.push(stand_in.with_room_of(pod));
            } else {
                wanted.push(stand_in);
            }
        }
        if let (Some(pod), Some(since)) = (&tenancy.recorded_pod, tenancy.absent_since) {
            wanted.push(stand_in(pod.clone(), Phase::Absent(node), since + index.policy_of(claim).absent_pod_hold));
        }
        wanted
    }

    /// Makes `wanted` the claim's stand-ins, leaving in place those that are the same. Returns whether any changed.
    fn set_stand_ins(&mut self, claim: &Key, wanted: Vec<Reservation>) -> bool {
        let mut missing: Map<Uid, Reservation> = wanted.iter().map(|it| (it.pod.uid, it.clone())).collect();
        let mut changed = false;
        self.retain(Lookup::StandIn(claim), |it| {
            let is_same = |new: &Reservation| {
                (&new.pod, &new.phase, new.until, &new.room) == (&it.pod, &it.phase, it.until, &it.room)
            };
            if !it.is_stand_in() || it.claim != *claim {
                return true;
            }
            let stays = missing.get(&it.pod.uid).is_some_and(is_same);
            if stays {
                missing.remove(&it.pod.uid);
            } else {
                changed = true;
            }
            stays
        });
        for mut stand_in in wanted.into_iter().filter(|it| missing.contains_key(&it.pod.uid)) {
            let selected = |term: &Term| {
                let is_at_home = term.is_own_namespace_only() || matches!(stand_in.phase, Phase::Absent(_));
                self.all.rarest(is_at_home.then_some(&claim.namespace), term.selector.lists())
            };
            stand_in.selects = stand_in.pod.anti_affinity.iter().flat_map(selected).unique().collect();
            self.all.insert(stand_in);
        }
        changed || !missing.is_empty()
    }
}

/// Moves an offer on after a change to its pod, which is now `bound` or `nominated` to these nodes. Returns whether
/// the reservation stays.
fn follow_offer(
    index: &Index,
    reservation: &mut Reservation,
    pod: &Pod,
    bound: Option<NodeId>,
    nominated: Option<NodeId>,
    now: Time,
) -> bool {
    let Some(offer) = reservation.offer_mut() else { return true };
    if !is_newer(pod, &offer.pod) {
        return true;
    }
    let has_failed = has_failed_since(pod, &offer.pod);
    let newly_nominated =
        nominated.filter(|node| offer.pod.nominated() != pod.nominated() && offer.nodes.contains(*node));
    if let Some(node) = newly_nominated {
        offer.narrow(index, node);
    }
    match bound {
        Some(node) => reservation.choose(index, node),
        None if has_failed => reservation.end_by(now + LATE_PIN),
        None => {}
    }
    // The nomination holds the space from here on, in place of preempt's offer.
    newly_nominated.is_none() || !matches!(reservation.phase, Phase::Preempting(_))
}

/// Whether an attempt's reservation that is no offer stays after a change to its pod.
fn outlasts_change(phase: &Phase, pod: &Pod, nominated: Option<NodeId>) -> bool {
    if !pod.awaits_node() {
        return false;
    }
    match phase {
        // `follow_pod` makes it anew if the pod is still nominated.
        Phase::Nominated(_) => false,
        // It ends if a later attempt has not even come as far as filter.
        Phase::AwaitingSpace(_) => nominated.is_some() || pod.failure().is_none() || pod.was_refused_by_berth(),
        Phase::Passed(pass) => !(is_newer(pod, &pass.pod) && has_failed_since(pod, &pass.pod)),
        _ => true,
    }
}

/// Whether the watch's `pod` is later than the one that the scheduler `asked` about. An unknown version, 0, is.
fn is_newer(pod: &Pod, asked: &Pod) -> bool {
    !(1..=asked.version()).contains(&pod.version())
}

/// Whether the pod has stopped, or has a scheduling failure that it did not have when the scheduler `asked`.
fn has_failed_since(pod: &Pod, asked: &Pod) -> bool {
    !pod.is_active() || (pod.failure().is_some() && pod.failure() != asked.failure())
}
