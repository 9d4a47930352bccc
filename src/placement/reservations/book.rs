use std::time::Duration;

use super::entitlements::Entitlements;
use super::offer::Offer;
use super::register::Register;
use super::reservation::{Lookup, Phase, Reservation, ReservationId};
use super::tenancy::Tenancy;
use crate::placement::index::{ClaimEntry, ClaimId, Found, Index, NodeId, NodeSet, PoolId};
use crate::placement::model::durations::{
    GANG_OFFER_LIFE, LONGEST_LAG, OFFER_LIFE, PREEMPTION_OFFER_LIFE, YOUNG_OFFER,
};
use crate::placement::model::{Bytes, Key, Map, Name, Pod, Selector, Time, Uid};
use crate::placement::store::{Column, Tag, Timers};

const MAX_OFFERS: usize = 4096;

#[derive(Clone, Default)]
pub struct Reservations {
    pub(super) all: Register,
    pub(super) tenancies: Column<ClaimEntry, Tenancy>,
    /// When time alone changes what a claim holds.
    pub(super) reviews: Timers<ClaimId>,
    pub(super) entitlements: Entitlements,
    pub(super) passes: Timers<ReservationId>,
    /// By the pod that it is for, why a reservation pod was not admitted, and until when that is news.
    pub(super) refused: Map<Key, (String, Time)>,
    /// What reads have found that the watch has yet to show, and when the offer that was read had been made.
    pub(super) read_ahead: Map<ClaimId, (Found, Time)>,
}

impl Reservations {
    pub fn in_flight(&self) -> impl Iterator<Item = (ReservationId, &Reservation)> {
        self.all.tagged(Tag::of(Lookup::InFlight)).filter(|(_, it)| it.is_in_flight())
    }

    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.in_flight().filter_map(|(_, it)| it.offer())
    }

    pub fn is_full(&self) -> bool {
        self.offers().nth(MAX_OFFERS - 1).is_some()
    }

    /// The bytes that may have been pinned to a pool without Berth having heard.
    pub fn offered_in(&self, pool: PoolId) -> Bytes {
        let offers = self.in_flight().filter(|(_, it)| !matches!(it.phase, Phase::Preempting(_)));
        let holds = offers.filter_map(|(_, it)| it.offer()).flat_map(|offer| &offer.holds);
        holds.filter(|hold| hold.pools.contains(pool)).map(|hold| Bytes::from(hold.bytes)).sum()
    }

    pub fn stand_ins(&self) -> impl Iterator<Item = &Reservation> {
        self.all.values().filter(|it| it.is_stand_in())
    }

    pub fn stand_ins_selected_by(&self, namespace: &Name, selector: &Selector) -> impl Iterator<Item = &Reservation> {
        self.all.selected_by(namespace, selector)
    }

    /// A superset of the stand-ins with a term that selects the pod.
    pub fn stand_ins_wary_of<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a Reservation> + use<'a> {
        let tags = [Some(&pod.key.namespace), None].into_iter().flat_map(|scope| Tag::of_labels(scope, &pod.labels));
        let found = self.all.tagged_any(tags.map(|tag| Tag::of(Lookup::Selecting(tag))));
        found.map(|(_, it)| it).filter(|it| it.is_stand_in())
    }

    pub fn tenancy(&self, claim: ClaimId) -> Tenancy {
        self.tenancies.get(claim).cloned().unwrap_or_default()
    }

    pub fn last_on_offer(&self, claim: ClaimId) -> Option<Time> {
        self.tenancy(claim).offered_at.or(self.read_ahead.get(&claim).map(|(_, made)| *made))
    }

    /// A gang's member must have been passed one node only.
    pub fn offer(&mut self, index: &Index, offer: Box<Offer>) {
        let first = index.nodes().members(&offer.nodes).next();
        match first.filter(|_| offer.pod.gang().is_some()) {
            Some(only) => self.open(offer, |offer| Phase::Chosen(only, offer), GANG_OFFER_LIFE),
            None => self.open(offer, Phase::Offered, OFFER_LIFE),
        }
    }

    /// A member has passed. If it was the last, the scheduler now pins the claims of all.
    pub fn stir_gang(&mut self, member: &Pod, now: Time) {
        self.retain(Lookup::InFlight, |it| {
            let until = it.until;
            if let Some(offer) = it.offer_mut().filter(|it| it.pod.uid == member.uid || it.pod.is_in_gang_with(member))
            {
                offer.idle_from = now + YOUNG_OFFER;
                offer.next_read = offer.next_read.map(|_| offer.idle_from.min(until));
            }
            true
        });
    }

    pub fn offer_for_preemption(&mut self, offer: Box<Offer>) {
        self.supersede(offer.pod.uid, offer.made);
        self.open(offer, Phase::Preempting, PREEMPTION_OFFER_LIFE);
    }

    fn open(&mut self, mut offer: Box<Offer>, phase: impl FnOnce(Box<Offer>) -> Phase, life: Duration) {
        let (pod, until) = (offer.pod.clone(), offer.made + life);
        offer.read_by(until);
        self.all.insert(Reservation::in_flight(&pod, phase(offer), until));
    }

    /// A new attempt at the pod shows that the earlier ones are over.
    pub fn supersede(&mut self, pod: Uid, now: Time) {
        self.retain_of(pod, |it| {
            it.end_by(now);
            !matches!(it.phase, Phase::Preempting(_) | Phase::Passed(_))
        });
    }

    /// Takes filter's answer. If it has passed no node, `provisional` has those that it refused only provisionally.
    pub fn await_space(&mut self, index: &Index, pod: &Pod, provisional: Option<&NodeSet>, now: Time) {
        let may_free = |node| provisional.is_some_and(|it| it.contains(node));
        let mut nominated = index.nomination_of(pod);
        self.retain_of(pod.uid, |it| {
            let Phase::AwaitingSpace(node) = it.phase else { return true };
            nominated = None;
            may_free(node)
        });
        if let Some(node) = nominated.filter(|node| may_free(*node)) {
            self.all
                .insert(Reservation::in_flight(pod, Phase::AwaitingSpace(node), now + LONGEST_LAG).with_room_of(pod));
        }
    }

    pub fn bind(&mut self, index: &Index, pod: Uid, node: NodeId, now: Time) {
        self.entitle_if_offered(index, pod, node, now);
        self.retain_of(pod, |it| {
            if it.offer().is_none_or(|offer| offer.nodes.contains(node)) {
                it.choose(index, node);
            }
            true
        });
    }

    /// Edits the pod's reservations that belong to an attempt, and keeps those that pass.
    pub(super) fn retain_of(&mut self, pod: Uid, mut keep: impl FnMut(&mut Reservation) -> bool) {
        self.retain(Lookup::AttemptAt(pod), |it| !it.is_of_attempt() || it.pod.uid != pod || keep(it));
    }

    pub(super) fn retain(&mut self, lookup: Lookup<'_>, mut keep: impl FnMut(&mut Reservation) -> bool) {
        for id in Vec::from_iter(self.all.tagged(Tag::of(lookup)).map(|(id, _)| id)) {
            if self.all.edit(id, &mut keep) == Some(false) {
                self.all.remove(id);
            }
        }
    }
}
