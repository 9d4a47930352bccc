//! Moves reservations on as pods and claims change.

use itertools::Itertools;

use super::book::Reservations;
use super::reservation::{Lookup, Phase, Reservation};
use super::tenancy::present_users;
use crate::placement::index::{ClaimEntry, ClaimId, Event, Index};
use crate::placement::model::durations::{LATE_PIN, OFFER_LIFE, UNSEEN_CLAIM};
use crate::placement::model::{Key, Map, Name, Pod, Selector, Term, Time, Uid};
use crate::placement::store::Tag;

impl Reservations {
    pub fn follow(&mut self, index: &Index, event: &Event, now: Time) {
        match event {
            Event::Pod(id) if let Some(pod) = index.pods().get(*id) => self.follow_pod(index, pod, now),
            Event::PodLeaving(pod) => self.keep_room_of(index, pod, now),
            Event::PodGone(pod) => {
                self.retain_of(pod.uid, |it| {
                    it.end_by(now + LATE_PIN);
                    it.offer_mut().map(|offer| offer.unseen_until = now + UNSEEN_CLAIM).is_some()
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
                    self.locate_pass(pod.uid, entry.whereabouts.pin, now);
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

    fn follow_pod(&mut self, index: &Index, pod: &Pod, now: Time) {
        let of_spread = pod.rules.spread.iter().filter_map(|constraint| constraint.selector.as_ref());
        // With the empty selector, one whose key is not indexed searches a namespace and not the cluster.
        self.all.prepare_for([&Selector::default()].into_iter());
        let selectors = pod.rules.anti_affinity.iter().map(|term| &term.selector).chain(of_spread);
        self.all.prepare_for(selectors.filter(|_| !pod.claims.is_empty()));
        let id_of = |name: Option<&Name>| index.nodes().id(name?);
        let (bound, nominated) = (id_of(pod.node.as_ref()), id_of(pod.nominated()));
        let is_news = |asked: &Pod| !(1..=asked.version()).contains(&pod.version());
        let has_failed =
            |asked: &Pod| !pod.is_active() || (pod.failure().is_some() && pod.failure() != asked.failure());
        self.retain_of(pod.uid, |it| {
            let Some(offer) = it.offer_mut() else {
                return pod.awaits_node()
                    && match &it.phase {
                        Phase::Nominated(_) => false,
                        // A later attempt has not even come as far as filter.
                        Phase::AwaitingSpace(_) => {
                            nominated.is_some() || pod.failure().is_none() || pod.was_refused_by_berth()
                        }
                        Phase::Passed(pass) => !(is_news(&pass.pod) && has_failed(&pass.pod)),
                        _ => true,
                    };
            };
            if !is_news(&offer.pod) {
                return true;
            }
            let has_failed = has_failed(&offer.pod);
            let nominated =
                nominated.filter(|node| offer.pod.nominated() != pod.nominated() && offer.nodes.contains(*node));
            if let Some(node) = nominated {
                offer.narrow(index, node);
            }
            match bound {
                Some(node) => it.choose(index, node),
                None if has_failed => it.end_by(now + LATE_PIN),
                None => {}
            }
            // The nomination holds the space from here on.
            nominated.is_none() || !matches!(it.phase, Phase::Preempting(_))
        });
        if let Some(node) = nominated.filter(|_| pod.awaits_node() && !pod.claims.is_empty()) {
            self.all.insert(Reservation::in_flight(pod, Phase::Nominated(node), Time::NEVER).with_room_of(pod));
        }
        if pod.terminating {
            self.lose_successor(pod);
        }
        if let Some(note) = pod.note().filter(|_| pod.awaits_node()) {
            if let Some((previous, until)) = note.previous_pod() {
                self.adopt_room_of(index, &previous, until, now);
            }
            if let Some(entitlement) = &note.entitlement {
                self.adopt_entitlement(&note.node, entitlement, now);
            }
        }
    }

    /// `until` is given when one of its claims has just been pinned.
    fn follow_half_placed(&mut self, index: &Index, pod: &Pod, mut until: Option<Time>) {
        if pod.claims.len() < 2 {
            return;
        }
        self.retain_of(pod.uid, |it| {
            until = if it.is_half_placed() { Some(it.until) } else { until };
            !it.is_half_placed()
        });
        let lacks_some = pod.awaits_node() && index.claims_of(pod).any(|it| !index.is_placed(&it.claim));
        if let Some((until, node)) = until.filter(|_| lacks_some).zip(index.claims_of(pod).find_map(ClaimEntry::home)) {
            self.all.insert(Reservation::in_flight(pod, Phase::HalfPlaced(node), until));
        }
    }

    /// Returns whether the claim's stand-ins changed.
    pub fn follow_claim(&mut self, index: &Index, id: ClaimId, now: Time) -> bool {
        let Some(entry @ ClaimEntry { claim, whereabouts, .. }) = index.claims().get(id) else { return false };
        let mut tenancy = self.tenancy(id);
        if self.read_ahead.get(&id).is_some_and(|(found, _)| found.version <= claim.version) {
            self.read_ahead.remove(&id);
        }
        // A pin that has since been taken back must not close the offer of a later attempt.
        let is_history = self.read_ahead.get(&id).is_some_and(|(found, _)| found.selected != claim.selected);
        if index.is_placed(claim)
            && !is_history
            && let Some((made, pod)) = self.release(index, claim, whereabouts.home.or(whereabouts.pin))
        {
            // The pod's own watch may be behind, and must not leave the claim without its rules.
            (tenancy.offered_at, tenancy.recorded_pod, tenancy.absent_since) = (Some(made), Some(pod), None);
        }
        // Thousands of pods may share such a claim, and it stands in for none of them.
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

        let mut wanted = Vec::new();
        if let Some(node) = entry.home().filter(|_| !claim.terminating) {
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
        }
        self.tenancies.insert(id, tenancy);
        self.set_stand_ins(&claim.key, wanted)
    }

    fn set_stand_ins(&mut self, claim: &Key, wanted: Vec<Reservation>) -> bool {
        let mut missing: Map<Uid, Reservation> = wanted.iter().map(|it| (it.pod.uid, it.clone())).collect();
        let mut changed = false;
        self.retain(Lookup::StandIn(claim), |it| {
            let is_same = |new: &Reservation| {
                (&new.pod, &new.phase, new.until, &new.room) == (&it.pod, &it.phase, it.until, &it.room)
            };
            let is_its = it.is_stand_in() && it.claim == *claim;
            let stays =
                !is_its || (missing.get(&it.pod.uid).is_some_and(is_same) && missing.remove(&it.pod.uid).is_some());
            changed |= !stays;
            stays
        });
        for mut stand_in in wanted.into_iter().filter(|it| missing.contains_key(&it.pod.uid)) {
            let selected = |term: &Term| {
                let is_at_home = term.stays_at_home() || matches!(stand_in.phase, Phase::Absent(_));
                self.all.rarest(is_at_home.then_some(&claim.namespace), term.selector.lists())
            };
            stand_in.selects = stand_in.pod.anti_affinity.iter().flat_map(selected).unique().collect();
            self.all.insert(stand_in);
        }
        changed || !missing.is_empty()
    }
}
