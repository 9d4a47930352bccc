//! How a reservation in flight ends.
//!
//! An offer closes when Berth sees its claims placed or deleted. Every other sign that it is over comes from
//! another watch or from the clock, and could be ahead of a pin; so the claims are first read from the API server.

use itertools::Itertools;

use super::book::{ReadAhead, Reservations};
use super::offer::Offer;
use super::reservation::{Lookup, Phase, Reservation, ReservationId};
use crate::placement::index::{ClaimId, ClaimRead, Index, NodeId};
use crate::placement::model::durations::REREAD;
use crate::placement::model::{Claim, Key, RecordedPod, Shared, Time};

/// How many offers may have their claims being read at once.
const MAX_READS: usize = 16;

/// An offer that held bytes for a claim until the claim was placed or deleted.
pub(super) struct Released {
    pub offered_at: Time,
    pub pod: Shared<RecordedPod>,
}

impl Reservations {
    /// Ends what needs no read. Returns the claims that must be followed afresh.
    pub fn advance(&mut self, now: Time) -> Vec<ClaimId> {
        let has_lapsed =
            |it: &Reservation| now >= it.until && !matches!(it.phase, Phase::Offered(_) | Phase::Chosen(..));
        for id in Vec::from_iter(self.in_flight().filter(|(_, it)| has_lapsed(it)).map(|(id, _)| id)) {
            self.all.remove(id);
        }
        self.end_lapsed_passes(now);
        std::iter::from_fn(|| self.reviews.pop_due(now)).collect()
    }

    /// Stops holding bytes for a claim that has been placed on `node`, or deleted. An offer that holds other claims
    /// too is narrowed to that node, and any other closes. Returns the latest offer that held the claim.
    pub(super) fn release(&mut self, index: &Index, claim: &Claim, node: Option<NodeId>) -> Option<Released> {
        let mut released = Vec::new();
        self.retain(Lookup::Holding(&claim.key), |reservation| {
            let Some(offer) = reservation.offer_mut() else { return true };
            let offered_at = offer.made;
            let was_held = offer.release(claim);
            let is_open = !offer.storage.is_empty();
            if was_held {
                released.push(Released { offered_at, pod: reservation.pod.clone() });
                if is_open && let Some(node) = node {
                    reservation.choose(index, node);
                }
            }
            is_open
        });
        released.into_iter().max_by_key(|offer| offer.offered_at)
    }

    /// Makes the read of an offer's claims due at once.
    pub fn read_now(&mut self, id: ReservationId, now: Time) {
        self.all.edit(id, |it| it.offer_mut().map(|offer| offer.read_by(now)));
    }

    /// Returns the claims to read for each offer whose read is due.
    pub fn start_reads(&mut self, now: Time) -> Vec<(ReservationId, Vec<Key>)> {
        let free = MAX_READS.saturating_sub(self.offers().filter(|offer| offer.next_read.is_none()).count());
        let due = self.in_flight().filter_map(|(id, it)| Some((it.offer()?.next_read.filter(|at| *at <= now)?, id)));
        let due = due.sorted();
        let start = |reservation: &mut Reservation| {
            let offer = reservation.offer_mut()?;
            offer.next_read = None;
            Some(offer.storage.iter().map(|hold| hold.claim.clone()).collect())
        };
        let mut reads = Vec::new();
        for (_, id) in due.take(free) {
            if let Some(claims) = self.all.edit(id, start).flatten() {
                reads.push((id, claims));
            }
        }
        reads
    }

    /// Takes the result of a read that began at `began`, or `None` if it failed. The offer closes if its time was up
    /// by then, and the read shows that none of its claims was placed.
    pub fn end_read(&mut self, index: &Index, id: ReservationId, began: Time, reads: Option<&[ClaimRead]>, now: Time) {
        let closes = self.all.edit(id, |reservation| {
            let until = reservation.until;
            let Some(offer) = reservation.offer_mut() else { return false };
            offer.next_read = Some(next_read(offer, until, began, reads.is_some(), now));
            let Some(reads) = reads else { return false };
            offer.last_read = Some(began);
            self.read_ahead.extend(reads.iter().filter_map(|read| ahead_of_watch(index, read, offer.made)));
            let awaits_watch = reads.iter().any(|read| is_bound_or_deleted(index, offer, read, now));
            let selected = reads.iter().find_map(|read| index.nodes().id(read.found.as_ref()?.selected.as_ref()?));
            if let Some(node) = selected {
                reservation.choose(index, node);
            }
            until <= began && selected.is_none() && !awaits_watch
        });
        if closes == Some(true) {
            self.all.remove(id);
        }
    }
}

/// When to read again the claims of an offer that lasts `until`, after a read that `began` then.
fn next_read(offer: &Offer, until: Time, began: Time, succeeded: bool, now: Time) -> Time {
    if until <= began {
        now + REREAD
    } else if !succeeded {
        offer.idle_from.max(now + REREAD).min(until)
    } else if began < offer.idle_from {
        // Only a read from `idle_from` on can show that the pod's gang is not complete.
        offer.idle_from.max(now).min(until)
    } else {
        until
    }
}

/// What the read found, if that is a later version of the claim than the watch has shown.
fn ahead_of_watch(index: &Index, read: &ClaimRead, offered_at: Time) -> Option<(ClaimId, ReadAhead)> {
    let (id, watched) = index.claims().entry(&read.claim)?;
    let found = read.found.clone()?;
    (watched.claim.version < found.version).then_some((id, ReadAhead { found, offered_at }))
}

/// Whether the read shows a claim that is bound, or may have been deleted. It stays held until its watch says so.
/// A claim whose volume fails over was bound before the offer, so its watch has nothing more to say.
fn is_bound_or_deleted(index: &Index, offer: &Offer, read: &ClaimRead, now: Time) -> bool {
    match &read.found {
        Some(found) => {
            found.bound && !index.claims().find(&read.claim).is_some_and(|entry| index.fails_over(&entry.claim))
        }
        None => now < offer.unseen_until || index.claims().id(&read.claim).is_some(),
    }
}
