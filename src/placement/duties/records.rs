//! When a claim's record is due, and what it should say.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::placement::state::{Agenda, ClaimId};
use crate::placement::*;

const MAX_WRITING: usize = 16;
/// Bind usually comes within this time and writes the record then. Writing to a pending claim is best avoided:
/// it makes the provisioner try again.
const UNTIL_BIND: Duration = Duration::from_secs(2);
/// While pods are let through closer together than this, that early write would slow the scheduler down.
const LULL: Duration = Duration::from_millis(500);
/// So it waits for a lull, for the volume or for bind, but no longer than this.
const THROUGH_BURST: Duration = Duration::from_secs(30);
/// One part in this many.
const SLIVER: Bytes = 20;
/// Lets the Berth that placed the claim write first.
const UNTIL_PEER: Duration = Duration::from_secs(3);
/// A claim is often deleted right after its pod.
const UNTIL_SETTLED: Duration = Duration::from_millis(500);
/// Records that nothing waits for, as when Berth is first installed, go out no faster than one in this time.
const PACE: Duration = Duration::from_millis(5);

#[derive(Clone, Debug)]
pub struct RecordWrite {
    pub claim: Key,
    /// Write only if the claim is still at this resource version.
    pub if_version: Option<u64>,
    pub record: Record,
}

/// Berth's own writes to one claim.
#[derive(Debug, Default)]
pub struct Writes {
    version: u64,
    last: Time,
    /// How many came in quick succession: failures, or somebody undoing them.
    strain: u8,
    under_way: bool,
}

impl Writes {
    /// Whether a version of the claim is from before the last write.
    pub fn supersede(&self, version: u64) -> bool {
        (1..self.version).contains(&version)
    }

    fn not_before(&self) -> Time {
        self.last + Duration::from_millis(100 << self.strain.min(8))
    }
}

#[derive(Debug, Default)]
pub struct Records {
    due: Agenda<ClaimId>,
    /// Earlier times for some of those, which hold only in a lull.
    due_in_lull: Agenda<ClaimId>,
    lull_from: Time,
    under_way: usize,
    next_paced: Time,
}

impl Records {
    pub fn forget(&mut self, claim: ClaimId) {
        self.due.remove(claim);
        self.due_in_lull.remove(claim);
    }

    pub fn note_offer(&mut self, now: Time) {
        self.lull_from = self.lull_from.max(now + LULL);
    }

    /// A claim was pinned without an offer, perhaps in a burst through another Berth.
    pub fn note_foreign_pin(&mut self, now: Time) {
        self.lull_from = now + UNTIL_PEER;
    }

    fn end_waiting(&mut self, until: Time) {
        while let Some(id) = self.due_in_lull.pop_due(until) {
            self.due.add(id, Time::LONG_AGO);
        }
    }
}

impl State {
    pub fn records_due(&self) -> usize {
        self.records.due.len() + self.records.under_way
    }

    /// For a process that is about to end.
    pub fn hasten_records(&mut self) {
        self.records.end_waiting(Time::NEVER);
    }

    pub(in crate::placement) fn review_record(&mut self, id: ClaimId, now: Time) {
        let Some((entry, record)) =
            self.claims.get(id).and_then(|entry| Some((entry, self.wanted_record(entry, now)?)))
        else {
            return self.records.forget(id);
        };
        // A restart in a burst needs one record of the pool's size, so that one cannot wait; unless all that is at
        // stake is a sliver of the pool that would count twice for a lag.
        let size_is_news = self.pool_of(entry).and_then(|id| self.pools.get(id)).is_some_and(|pool| {
            let unsure = pool.committed() - pool.totals.sure + Bytes::from(record.bytes);
            pool.recorded > record.pool_bytes
                || (pool.recorded < record.pool_bytes && unsure * SLIVER >= pool.balance.size)
        });
        let at = match record.reason {
            Cause::Placed if size_is_news || record.absent_since.is_some() => Time::LONG_AGO,
            Cause::Placed => {
                self.records.due_in_lull.add(id, (now + UNTIL_BIND).max(entry.writes.not_before()));
                now + if entry.claim.volume.is_none() { THROUGH_BURST } else { UNTIL_BIND }
            }
            _ if entry.claim.volume.is_none() && record.absent_since.is_none() => {
                self.records.due_in_lull.add(id, (now + UNTIL_PEER).max(entry.writes.not_before()));
                now + THROUGH_BURST + UNTIL_PEER
            }
            _ => now + UNTIL_SETTLED,
        };
        self.records.due.add(id, at.max(entry.writes.not_before()));
    }

    /// The pool that a claim is known to be in.
    fn pool_of(&self, entry: &ClaimEntry) -> Option<u32> {
        let pools = self.volume_of(&entry.claim).map_or(&entry.pools, |(_, volume)| &volume.pools);
        pools.first().copied().filter(|_| pools.len() == 1)
    }

    /// `None` if the claim needs no record, has the right one, or must not be written to yet.
    fn wanted_record(&self, entry: &ClaimEntry, now: Time) -> Option<Record> {
        let claim = &entry.claim;
        let node = &self.nodes.get(entry.home.filter(|_| !claim.terminating && !claim.awaits_handover())?)?.node.name;
        let bytes = self.class_of(claim)?.round(claim.spec.bytes, claim.spec.shape.block);
        let pool = self.pool_of(entry).and_then(|id| self.pools.get(id));
        let old = claim.record.as_deref().filter(|old| old.node == *node);
        let mut record = Record::new(claim.uid, node.clone(), bytes, now);
        record.pod = match &entry.occupant {
            Some(pod) if old.is_none_or(|old| old.pod.as_ref() != Some(pod)) => Record::abridge(pod),
            same => same.clone(),
        };
        record.absent_since = entry.absent_since.filter(|_| record.pod.is_some());
        record.pool = pool.map(|pool| pool.key.name.clone());
        record.reason = match old {
            None if entry.offered_at.is_some() => Cause::Placed,
            None => Cause::Adopted,
            Some(old) if old.bytes != bytes => Cause::Resized,
            Some(old) if old.absent_since.is_none() && record.absent_since.is_some() => Cause::PodAbsent,
            Some(old) if old.pod != record.pod || old.absent_since.is_some() != record.absent_since.is_some() => {
                Cause::PodChanged
            }
            Some(old) if old.pool.is_none() && record.pool.is_some() => old.reason,
            Some(_) => return None,
        };
        if let Some((pool, sizes)) = pool.and_then(|pool| Some((pool, pool.sizes?))) {
            record.retained_volumes = NonZeroUsize::new(self.retained_volumes(pool, Time::NEVER));
            let alone = u64::try_from(sizes.alone.size - pool.stuck_bytes()).ok();
            let shared = sizes.shared.size - self.with_twins(pool).map(Pool::stuck_bytes).sum::<Bytes>();
            let shared = u64::try_from(shared).ok();
            (record.pool_bytes, record.shared_bytes) = (alone, shared.filter(|_| shared != alone));
        }
        Some(record)
    }

    pub(super) fn start_due_records(&mut self, now: Time) -> Vec<RecordWrite> {
        if now >= self.records.lull_from {
            self.records.end_waiting(now);
        }
        let mut writes = Vec::new();
        self.records.next_paced = self.records.next_paced.max(now);
        while self.records.under_way < MAX_WRITING {
            let within_pace = self.records.next_paced <= now + PACE * MAX_WRITING as u32;
            let urgent_only = Time::LONG_AGO + Duration::from_secs(1);
            let Some(id) = self.records.due.pop_due(if within_pace { now } else { urgent_only }) else { break };
            if let Some(write) = self.start_record(id, false, now) {
                self.records.next_paced = self.records.next_paced + PACE;
                writes.push(write);
            }
        }
        writes
    }

    /// Starts the records that a bind should write first, and says whether another write of one is under way.
    pub fn start_records_for_bind(&mut self, claims: &[Key], now: Time) -> (Vec<RecordWrite>, bool) {
        let ids: Vec<_> = claims.iter().filter_map(|key| self.claims.id(key)).collect();
        let busy = ids.iter().any(|id| self.claims.get(*id).is_some_and(|entry| entry.writes.under_way));
        (ids.into_iter().filter_map(|id| self.start_record(id, true, now)).collect(), busy)
    }

    fn start_record(&mut self, id: ClaimId, for_bind: bool, now: Time) -> Option<RecordWrite> {
        let entry = self.claims.get(id).filter(|entry| !entry.writes.under_way)?;
        let record = self.wanted_record(entry, now)?;
        if let Some(pool) = self.pool_of(entry).and_then(|id| self.pools.get_mut(id)) {
            pool.recorded = record.pool_bytes;
        }
        self.records.forget(id);
        self.records.under_way += 1;
        let entry = self.claims.get_mut(id)?;
        entry.writes.under_way = true;
        // Only the Berth that places a claim knows that no other is writing the same.
        let version = entry.claim.version.max(entry.writes.version);
        let if_version = (!for_bind && record.reason != Cause::Placed && version != 0).then_some(version);
        Some(RecordWrite { claim: entry.claim.key.clone(), if_version, record })
    }

    /// `version` is the claim's after the write, or `None` if the write failed.
    pub fn record_written(&mut self, write: RecordWrite, version: Option<u64>, now: Time) {
        self.records.under_way = self.records.under_way.saturating_sub(1);
        let Some(id) = self.claims.id(&write.claim) else { return };
        let Some(entry) = self.claims.get_mut(id).filter(|entry| entry.claim.uid == write.record.claim_uid) else {
            return;
        };
        let writes = &mut entry.writes;
        let strained = now < writes.not_before() + Duration::from_secs(10);
        *writes = Writes {
            strain: if strained { writes.strain.saturating_add(1) } else { 0 },
            last: now,
            under_way: false,
            ..*writes
        };
        if let Some(version) = version.filter(|version| entry.claim.version <= *version) {
            writes.version = version;
            entry.claim.record = Some(Box::new(write.record));
        }
        self.review_record(id, now);
    }
}
