//! The set of all reservations: its look-ups, and what the scheduler's calls do to its offers.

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

/// With this many offers open, [`Reservations::is_full`] is true.
const MAX_OFFERS: usize = 4096;

/// Why the API server did not admit a reservation pod.
#[derive(Clone)]
pub(super) struct AdmissionRefusal {
    pub reason: String,
    /// When it stops being reported.
    pub until: Time,
}

/// A version of a claim that a read has found, and that the watch has yet to show.
#[derive(Clone)]
pub(super) struct ReadAhead {
    pub found: Found,
    /// When the offer that was read had been made.
    pub offered_at: Time,
}

/// Every reservation, and what is remembered about claims in order to derive them.
#[derive(Clone, Default)]
pub struct Reservations {
    pub(super) all: Register,
    pub(super) tenancies: Column<ClaimEntry, Tenancy>,
    /// When time alone changes what a claim holds.
    pub(super) reviews: Timers<ClaimId>,
    pub(super) entitlements: Entitlements,
    /// When to check whether each pass has lapsed.
    pub(super) passes: Timers<ReservationId>,
    /// Keyed by the pod that the reservation pod is for.
    pub(super) refused: Map<Key, AdmissionRefusal>,
    pub(super) read_ahead: Map<ClaimId, ReadAhead>,
}

impl Reservations {
    /// The reservations that hold bytes which no pool counts yet.
    pub fn in_flight(&self) -> impl Iterator<Item = (ReservationId, &Reservation)> {
        self.all.tagged(Tag::of(Lookup::InFlight)).filter(|(_, it)| it.is_in_flight())
    }

    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.in_flight().filter_map(|(_, it)| it.offer())
    }

    /// Whether as many offers are open as are allowed.
    pub fn is_full(&self) -> bool {
        self.offers().nth(MAX_OFFERS - 1).is_some()
    }

    /// The bytes that may have been pinned to a pool without Berth having heard.
    pub fn offered_in(&self, pool: PoolId) -> Bytes {
        let offers = self.in_flight().filter(|(_, it)| !matches!(it.phase, Phase::Preempting(_)));
        let holds = offers.filter_map(|(_, it)| it.offer()).flat_map(|offer| &offer.storage);
        holds.filter(|hold| hold.pools.contains(pool)).map(|hold| Bytes::from(hold.bytes)).sum()
    }

    pub fn stand_ins(&self) -> impl Iterator<Item = &Reservation> {
        self.all.values().filter(|it| it.is_stand_in())
    }

    pub fn stand_ins_selected_by(&self, namespace: &Name, selector: &Selector) -> impl Iterator<Item = &Reservation> {
        self.all.selected_by(namespace, selector)
    }

    /// A superset of the stand-ins with an anti-affinity term that selects the pod.
    pub fn stand_ins_with_anti_affinity_to<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a Reservation> + use<'a> {
        let tags = Tag::of_labels_in_any_scope(&pod.key.namespace, &pod.labels);
        let found = self.all.tagged_any(tags.map(|tag| Tag::of(Lookup::Selecting(tag))));
        found.map(|(_, it)| it).filter(|it| it.is_stand_in())
    }

    pub fn tenancy(&self, claim: ClaimId) -> Tenancy {
        self.tenancies.get(claim).cloned().unwrap_or_default()
    }

    /// When the offer was made that led to the claim's pin, if this Berth made it.
    pub fn last_on_offer(&self, claim: ClaimId) -> Option<Time> {
        self.tenancy(claim).offered_at.or(self.read_ahead.get(&claim).map(|read| read.offered_at))
    }

    /// Opens filter's offer. With `is_chosen` it has one node only, which Berth has chosen, as it does for a gang's member.
    pub fn offer(&mut self, index: &Index, offer: Box<Offer>, is_chosen: bool) {
        let first = index.nodes().members(&offer.nodes).next();
        match first {
            Some(only) if offer.pod.gang().is_some() => {
                self.open(offer, |offer| Phase::Chosen(only, offer), GANG_OFFER_LIFE)
            }
            Some(only) if is_chosen => self.open(offer, |offer| Phase::Chosen(only, offer), OFFER_LIFE),
            _ => self.open(offer, Phase::Offered, OFFER_LIFE),
        }
    }

    /// Restarts the idle time of a gang's offers, as a member has passed. If it was the last, the scheduler now pins
    /// the claims of all.
    pub fn note_gang_member_passed(&mut self, member: &Pod, now: Time) {
        self.retain(Lookup::InFlight, |it| {
            let until = it.until;
            if let Some(offer) = it.offer_mut().filter(|it| it.pod.uid == member.uid || it.pod.is_in_gang_with(member))
            {
                offer.idle_from = now + YOUNG_OFFER;
                if let Some(next_read) = &mut offer.next_read {
                    *next_read = offer.idle_from.min(until);
                }
            }
            true
        });
    }

    /// Opens preempt's offer, or that of the node to which a pod is steered, in place of the pod's earlier ones.
    pub fn offer_until_nominated(&mut self, offer: Box<Offer>) {
        self.supersede(offer.pod.uid, offer.made);
        self.open(offer, Phase::Preempting, PREEMPTION_OFFER_LIFE);
    }

    fn open(&mut self, mut offer: Box<Offer>, phase: impl FnOnce(Box<Offer>) -> Phase, life: Duration) {
        let pod = offer.pod.clone();
        let until = offer.made + life;
        offer.read_by(until);
        self.all.insert(Reservation::in_flight(&pod, phase(offer), until));
    }

    /// Ends the pod's offers and passes, as a new attempt at it shows that the earlier ones are over.
    pub fn supersede(&mut self, pod: Uid, now: Time) {
        self.remember_pass(pod);
        self.retain_of(pod, |it| {
            it.end_by(now);
            !matches!(it.phase, Phase::Preempting(_) | Phase::Passed(_))
        });
    }

    /// Keeps a pod's nominated node for it while filter refuses that node only provisionally, and no longer.
    /// `provisional` has the nodes that were so refused, if filter has passed none.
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

    /// Narrows the pod's offers and passes to the node that the scheduler is binding it to.
    pub fn bind(&mut self, index: &Index, pod: Uid, node: NodeId, now: Time) {
        self.entitle_if_offered(index, pod, node, now);
        self.retain_of(pod, |it| {
            if it.offer().is_none_or(|offer| offer.nodes.contains(node)) {
                it.choose(index, node);
            }
            true
        });
    }

    /// Edits the pod's reservations that belong to an attempt, and removes those for which `keep` is false.
    pub(super) fn retain_of(&mut self, pod: Uid, mut keep: impl FnMut(&mut Reservation) -> bool) {
        self.retain(Lookup::AttemptAt(pod), |it| !it.is_of_attempt() || it.pod.uid != pod || keep(it));
    }

    /// Edits the reservations that `lookup` finds, and removes those for which `keep` is false. Tags are hashes, so
    /// `keep` may also be given others.
    pub(super) fn retain(&mut self, lookup: Lookup<'_>, mut keep: impl FnMut(&mut Reservation) -> bool) {
        for id in Vec::from_iter(self.all.tagged(Tag::of(lookup)).map(|(id, _)| id)) {
            if self.all.edit(id, &mut keep) == Some(false) {
                self.all.remove(id);
            }
        }
    }
}
