//! How a reservation in flight ends.
//!
//! An offer closes when Berth sees its claims placed or deleted. Every other sign that it is over comes from
//! another watch or from the clock, and could be ahead of a pin; so the claims are first read from the API server.

use itertools::Itertools;

use super::book::Reservations;
use super::reservation::{Lookup, Phase, Reservation, ReservationId};
use crate::placement::index::{ClaimId, ClaimRead, Index, NodeId};
use crate::placement::model::durations::REREAD;
use crate::placement::model::{Claim, Key, RecordedPod, Shared, Time};

const MAX_READS: usize = 16;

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

    /// The claim has been placed or deleted. Returns when it was last on offer, and for whom.
    pub(super) fn release(
        &mut self,
        index: &Index,
        claim: &Claim,
        node: Option<NodeId>,
    ) -> Option<(Time, Shared<RecordedPod>)> {
        let mut released = Vec::new();
        self.retain(Lookup::Holding(&claim.key), |it| {
            let Some(offer) = it.offer_mut() else { return true };
            let (made, was_held, is_open) = (offer.made, offer.release(claim), !offer.holds.is_empty());
            released.extend(was_held.then(|| (made, it.pod.clone())));
            if let Some(node) = node.filter(|_| was_held && is_open) {
                it.choose(index, node);
            }
            is_open
        });
        released.into_iter().max_by_key(|(made, _)| *made)
    }

    pub fn read_now(&mut self, id: ReservationId, now: Time) {
        self.all.edit(id, |it| it.offer_mut().map(|offer| offer.read_by(now)));
    }

    /// Returns the claims to read for each offer whose read is due.
    pub fn start_reads(&mut self, now: Time) -> Vec<(ReservationId, Vec<Key>)> {
        let free = MAX_READS.saturating_sub(self.offers().filter(|offer| offer.next_read.is_none()).count());
        let due = self.in_flight().filter_map(|(id, it)| Some((it.offer()?.next_read.filter(|at| *at <= now)?, id)));
        let due = due.sorted();
        let start = |it: &mut Reservation| {
            let offer = it.offer_mut()?;
            offer.next_read = None;
            Some(offer.holds.iter().map(|hold| hold.claim.clone()).collect())
        };
        due.take(free).filter_map(|(_, id)| Some((id, self.all.edit(id, start)??))).collect()
    }

    /// Takes the result of a read that began at `began`. `None` means that it failed.
    pub fn end_read(&mut self, index: &Index, id: ReservationId, began: Time, reads: Option<&[ClaimRead]>, now: Time) {
        let closes = self.all.edit(id, |it| {
            let (until, offer) = (it.until, it.offer_mut()?);
            let soonest = if reads.is_some() { now } else { now + REREAD };
            let may_idle = Some(offer.idle_from.max(soonest)).filter(|_| reads.is_none() || began < offer.idle_from);
            offer.next_read = Some(if until <= began { now + REREAD } else { may_idle.unwrap_or(until).min(until) });
            let reads = reads?;
            offer.last_read = Some(began);
            self.read_ahead.extend(reads.iter().filter_map(|ClaimRead { claim, found }| {
                let ((id, own), found) = index.claims().entry(claim).zip(found.clone())?;
                (own.claim.version < found.version).then_some((id, (found, offer.made)))
            }));
            // A claim that is placed or gone stays held until its watch says so.
            let may_have_gone = |claim| now < offer.unseen_until || index.claims().id(claim).is_some();
            let unheard =
                reads.iter().any(|it| it.found.as_ref().map_or(may_have_gone(&it.claim), |found| found.bound));
            let selected = reads.iter().find_map(|it| index.nodes().id(it.found.as_ref()?.selected.as_ref()?));
            if let Some(node) = selected {
                it.choose(index, node);
            }
            Some(until <= began && selected.is_none() && !unheard)
        });
        if closes == Some(Some(true)) {
            self.all.remove(id);
        }
    }
}
