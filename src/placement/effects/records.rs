//! When a claim's record is due, and what it should say.

use super::effect::RecordWrite;
use crate::placement::capacity::AllocationOwner;
use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, ClaimId, Event, Index, PoolEntry, PoolId};
use crate::placement::model::durations::{
    BACKOFF_RESET, BETWEEN_RECORDS, LULL, REWRITE_BACKOFF, THROUGH_BURST, UNTIL_BIND, UNTIL_PEER, UNTIL_SETTLED,
};
use crate::placement::model::{Bytes, Key, Map, Name, Record, RecordReason, Set, Time, Uid};
use crate::placement::store::{Column, Timers};

const MAX_WRITING: usize = 16;
/// With it, a namespace whose records are refused is tried every 13 s.
const MAX_SHARED_STRAIN: u8 = 7;
/// One part in this many.
const SLIVER: Bytes = 20;

/// Berth's own writes to one claim.
#[derive(Clone, Copy, Default)]
struct Writes {
    last: Time,
    /// How often one was soon followed by another for the same reason: it failed, or somebody undid it.
    strain: u8,
    reason: Option<RecordReason>,
}

impl Writes {
    fn not_before(self) -> Time {
        self.last + REWRITE_BACKOFF * (1 << self.strain.min(8))
    }
}

#[derive(Default)]
pub struct Records {
    due: Timers<ClaimId>,
    /// Earlier times for some of those, which hold only in a lull.
    due_in_lull: Timers<ClaimId>,
    lull_from: Time,
    next_paced: Time,
    under_way: Set<Uid>,
    writes: Map<ClaimId, Writes>,
    /// The namespaces in which the last record was refused, as by an admission policy. They share one backoff.
    refused: Map<Name, Writes>,
    /// Each pool's size in the last record that was written.
    sizes: Column<PoolEntry, Option<u64>>,
}

impl Records {
    pub fn count_due(&self) -> usize {
        self.due.count() + self.under_way.len()
    }

    pub fn note_offer(&mut self, now: Time) {
        self.lull_from = self.lull_from.max(now + LULL);
    }

    pub fn follow(&mut self, Facts { index, reservations, now, .. }: Facts<'_>, event: &Event) {
        let is_seen = |entry: &ClaimEntry| entry.pinned_at.is_some() && entry.home().is_some();
        match *event {
            // A pin without an offer may be part of a burst through another Berth.
            Event::Pinned(id)
                if reservations.tenancy(id).offered_at.is_none() && index.claims().get(id).is_some_and(is_seen) =>
            {
                self.lull_from = now + UNTIL_PEER;
            }
            Event::ClaimGone(id, _) => {
                self.forget(id);
                self.writes.remove(&id);
            }
            _ => {}
        }
    }

    fn forget(&mut self, claim: ClaimId) {
        self.due.remove(&claim);
        self.due_in_lull.remove(&claim);
    }

    /// Makes urgent the records that have waited for a lull until then.
    pub fn end_waiting(&mut self, until: Time) {
        while let Some(id) = self.due_in_lull.pop_due(until) {
            self.due.add(id, Time::LONG_AGO);
        }
    }

    pub fn review(&mut self, facts: Facts<'_>, id: ClaimId) {
        let Some((entry, record, pool)) = wanted_record(facts, id) else { return self.forget(id) };
        // A restart in a burst needs one record of the pool's size, so that one cannot wait; unless all that is at
        // stake is a sliver of the pool that would count twice for a lag.
        let size_is_news = facts.capacity.pools(&pool).any(|(id, pool)| {
            let (recorded, unsure) =
                (*self.sizes.get(id).unwrap_or(&pool.recorded), pool.totals.committed() - pool.totals.confirmed_bytes);
            recorded > record.pool_bytes || (recorded < record.pool_bytes && unsure * SLIVER >= pool.balance.size)
        });
        let (now, is_placed) = (facts.now, record.reason == RecordReason::Placed);
        let (in_lull, latest) = match (is_placed, entry.claim.volume.is_none(), record.absent_since.is_some()) {
            (true, _, is_absent) if is_absent || size_is_news => (None, Time::LONG_AGO),
            (true, is_pending, _) => {
                (Some(now + UNTIL_BIND), now + if is_pending { THROUGH_BURST } else { UNTIL_BIND })
            }
            (false, true, false) => (Some(now + UNTIL_PEER), now + THROUGH_BURST + UNTIL_PEER),
            (false, ..) => (None, now + UNTIL_SETTLED),
        };
        let not_before = self.writes.get(&id).copied().unwrap_or_default().not_before();
        self.due_in_lull.add(id, in_lull.map(|at| at.max(not_before)));
        self.due.add(id, latest.max(not_before));
    }

    pub fn start_due(&mut self, facts: Facts<'_>) -> Vec<RecordWrite> {
        let (now, mut writes) = (facts.now, Vec::new());
        if now >= self.lull_from {
            self.end_waiting(now);
        }
        self.next_paced = self.next_paced.max(now);
        while self.under_way.len() < MAX_WRITING {
            let within_pace = self.next_paced <= now + BETWEEN_RECORDS * MAX_WRITING as u32;
            let urgent_only = Writes::default().not_before();
            let Some(id) = self.due.pop_due(if within_pace { now } else { urgent_only }) else { break };
            if let Some(later) = self.put_off(facts, id) {
                self.due.add(id, later);
                continue;
            }
            writes
                .extend(self.start(facts, id, false).inspect(|_| self.next_paced = self.next_paced + BETWEEN_RECORDS));
        }
        writes
    }

    /// Where records are refused, one at a time finds out whether they still are. The policy may be against some claims
    /// only, so one that was just placed, or that has had a record admitted, does not wait until it has failed itself.
    fn put_off(&mut self, Facts { index, reservations, now, .. }: Facts<'_>, id: ClaimId) -> Option<Time> {
        let claim = &index.claims().get(id)?.claim;
        let refused = self.refused.get_mut(&claim.key.namespace)?;
        if now < refused.not_before() {
            let is_promising = reservations.tenancy(id).offered_at.is_some() || claim.record.is_some();
            return (!is_promising || self.writes.get(&id).is_some_and(|it| it.strain > 0))
                .then(|| refused.not_before());
        }
        *refused = Writes { last: now, strain: (refused.strain + 1).min(MAX_SHARED_STRAIN), reason: None };
        None
    }

    pub fn note_refused(&mut self, namespace: &Name, now: Time) {
        self.refused.retain(|_, it| now < it.not_before() + 3 * BACKOFF_RESET);
        self.refused.entry(namespace.clone()).or_insert(Writes { last: now, strain: 1, reason: None });
    }

    pub fn note_admitted(&mut self, namespace: &Name) {
        self.refused.remove(namespace);
    }

    /// Starts the records that a bind should write first, and says whether another write of one is under way.
    pub fn start_for_bind(&mut self, facts: Facts<'_>, claims: &[Key]) -> (Vec<RecordWrite>, bool) {
        let entries = || claims.iter().filter_map(|key| facts.index.claims().entry(key));
        let busy = entries().any(|(_, entry)| self.under_way.contains(&entry.claim.uid));
        (entries().filter_map(|(id, _)| self.start(facts, id, true)).collect(), busy)
    }

    fn start(&mut self, facts: Facts<'_>, id: ClaimId, for_bind: bool) -> Option<RecordWrite> {
        let (entry, record, pool) = wanted_record(facts, id).filter(|(it, ..)| self.under_way.insert(it.claim.uid))?;
        if let Some(pool) = pool {
            self.sizes.insert(pool, record.pool_bytes);
        }
        self.forget(id);
        // Only the Berth that places a claim knows that no other is writing the same.
        let if_version =
            Some(entry.version()).filter(|version| !for_bind && record.reason != RecordReason::Placed && *version != 0);
        Some(RecordWrite { claim: entry.claim.key.clone(), if_version, record })
    }

    /// Returns the claim, if it is still there.
    pub fn end(&mut self, index: &Index, write: &RecordWrite, now: Time) -> Option<ClaimId> {
        self.under_way.remove(&write.record.claim_uid);
        let (id, _) = index.claims().entry(&write.claim).filter(|(_, it)| it.claim.uid == write.record.claim_uid)?;
        let strained = self.writes.get(&id).filter(|it| now < it.not_before() + BACKOFF_RESET);
        let reason = Some(write.record.reason);
        let strain = strained.map_or(0, |it| it.strain.saturating_add(u8::from(it.reason == reason)));
        self.writes.insert(id, Writes { last: now, strain, reason });
        Some(id)
    }
}

/// With the pool that the claim is known to be in. `None` if it needs no record, has the right one, or must not be
/// written to yet.
fn wanted_record(facts: Facts<'_>, id: ClaimId) -> Option<(&ClaimEntry, Record, Option<PoolId>)> {
    let Facts { index, reservations, capacity, now } = facts;
    let entry = index.claims().get(id).filter(|it| !it.claim.terminating && !it.claim.awaits_handover())?;
    let (claim, node, tenancy) = (&entry.claim, &index.home_of(entry)?.name, reservations.tenancy(id));
    let bytes = index.class_of(claim).map_or(claim.spec.bytes, |it| it.round(claim.spec.bytes, claim.spec.modes.block));
    let owner = index
        .volumes()
        .of_claim(claim)
        .map_or(AllocationOwner::Claim(id), |(volume, _)| AllocationOwner::Volume(volume));
    let pool = if let &[only] = capacity.pools_of(owner) { Some(only) } else { None };
    let old = claim.record.as_deref().filter(|old| old.node == *node);
    let mut record = Record::new(claim.uid, node.clone(), bytes, now);
    record.pod = match tenancy.recorded_pod {
        Some(pod) if old.is_none_or(|old| old.pod.as_ref() != Some(&pod)) => Record::truncate(&pod),
        same => same,
    };
    record.absent_since = tenancy.absent_since.filter(|_| record.pod.is_some());
    record.pool = pool.and_then(|id| Some(index.pools().get(id)?.key.name.clone()));
    record.reason = match old {
        None if tenancy.offered_at.is_some() => RecordReason::Placed,
        None => RecordReason::Adopted,
        Some(old) if old.bytes != bytes => RecordReason::Resized,
        Some(old) if old.absent_since.is_none() && record.absent_since.is_some() => RecordReason::PodAbsent,
        Some(old) if old.pod != record.pod || old.absent_since.is_some() != record.absent_since.is_some() => {
            RecordReason::PodChanged
        }
        Some(old) if old.pool.is_none() && record.pool.is_some() => old.reason,
        Some(_) => return None,
    };
    if let Some(pool) = pool {
        capacity.write_size(index, pool, &mut record);
    }
    Some((entry, record, pool))
}
