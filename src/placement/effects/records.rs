//! When a claim's record is due, and what it should say.
//!
//! A write to a claim before it has its node would fail the scheduler's attempt. One before the PV controller has added
//! `volume.kubernetes.io/storage-provisioner` would make that report `ProvisioningFailed`, so every record waits for
//! both. A later write to a pending claim makes the provisioner try again. So a record is written at bind, or sooner:
//!
//! - At once if the pod goes or Berth is stopped, or if it is the first to carry the pool's present size while 5% of
//!   the pool is in flight.
//! - After 2 s if the volume exists.
//! - For a pending claim after 2 s, once no pod has been let through for 0.5 s, and after 30 s at the latest.
//! - For a pending claim that was pinned without this Berth after 3 s, once no other has been for 3 s, and after 33 s
//!   at the latest.

use super::effect::RecordWrite;
use crate::placement::capacity::AllocationOwner;
use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, ClaimId, Event, Index, PoolEntry, PoolId};
use crate::placement::model::durations::{
    BACKOFF_RESET, BETWEEN_RECORDS, LULL, REWRITE_BACKOFF, THROUGH_BURST, UNTIL_BIND, UNTIL_PEER, UNTIL_SETTLED,
};
use crate::placement::model::{Bytes, Key, Map, Name, Record, RecordReason, Set, Time, Uid};
use crate::placement::store::{Column, Timers};

/// How many records may be being written at once.
const MAX_WRITING: usize = 16;
/// Caps the backoff of a namespace whose records are refused, so that it is tried every 13 s.
const MAX_NAMESPACE_RETRIES: u8 = 7;
/// A pool's larger size is recorded at once if this share of the pool is committed but unconfirmed.
const URGENT_UNCONFIRMED_PERCENT: Bytes = 5;

/// The backoff of Berth's own writes to one claim, or to one namespace.
#[derive(Clone, Copy, Default)]
struct Backoff {
    last: Time,
    /// How often a write was soon followed by another for the same reason: it failed, or somebody undid it.
    retries: u8,
    reason: Option<RecordReason>,
}

impl Backoff {
    fn not_before(self) -> Time {
        self.last + REWRITE_BACKOFF * (1 << self.retries.min(8))
    }
}

/// The record that a claim should have, and does not.
struct WantedRecord<'a> {
    entry: &'a ClaimEntry,
    record: Record,
    /// The pool that the claim is known to be in.
    pool: Option<PoolId>,
}

/// The queue of claims whose records must be written.
#[derive(Default)]
pub struct Records {
    /// The latest time at which each claim's record is written.
    due: Timers<ClaimId>,
    /// Earlier times for some of those claims, which hold only in a lull.
    due_in_lull: Timers<ClaimId>,
    /// When the present burst of scheduling counts as over.
    lull_from: Time,
    /// Moves on with each write, and so limits the rate of those that are not urgent.
    next_paced: Time,
    /// The claims whose record is being written.
    under_way: Set<Uid>,
    writes: Map<ClaimId, Backoff>,
    /// The namespaces in which the last record was refused, as by an admission policy. They share one backoff.
    refused: Map<Name, Backoff>,
    /// Each pool's size in the last record that was written.
    sizes: Column<PoolEntry, Option<u64>>,
}

impl Records {
    /// How many records are queued or being written.
    pub fn count_due(&self) -> usize {
        self.due.count() + self.under_way.len()
    }

    /// Puts off the next lull, as filter has let a pod through.
    pub fn note_offer(&mut self, now: Time) {
        self.lull_from = self.lull_from.max(now + LULL);
    }

    /// Notes another Berth's burst, and forgets deleted claims.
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

    /// Queues the claim's record according to its urgency, or takes it off the queue if none is needed.
    pub fn review(&mut self, facts: Facts<'_>, id: ClaimId) {
        let Some(WantedRecord { entry, record, pool }) = wanted_record(facts, id) else {
            self.forget(id);
            return;
        };
        let now = facts.now;
        let is_pending = entry.claim.volume.is_none();
        let is_new_to_this_berth = record.reason == RecordReason::Adopted && entry.pinned_at.is_some();
        let is_absent = record.absent_since.is_some();
        let not_before = self.writes.get(&id).copied().unwrap_or_default().not_before();
        if record.reason == RecordReason::Placed {
            if is_absent || pool.is_some_and(|pool| self.is_size_urgent(facts, pool, &record)) {
                self.due.add(id, not_before);
            } else {
                let longest_wait = if is_pending { THROUGH_BURST } else { UNTIL_BIND };
                self.due_in_lull.add(id, not_before.max(now + UNTIL_BIND));
                self.due.add(id, not_before.max(now + longest_wait));
            }
        } else if (is_pending || is_new_to_this_berth) && !is_absent {
            // Another Berth may have placed the claim, and should write first.
            self.due_in_lull.add(id, not_before.max(now + UNTIL_PEER));
            self.due.add(id, not_before.max(now + THROUGH_BURST + UNTIL_PEER));
        } else {
            self.due.add(id, not_before.max(now + UNTIL_SETTLED));
        }
    }

    /// Whether the record has a new size for the pool that cannot wait, as a restart in a burst would need it. A larger
    /// size can wait if all that is at stake is a small share of the pool that would count twice for a lag.
    fn is_size_urgent(&self, facts: Facts<'_>, id: PoolId, record: &Record) -> bool {
        let Some(pool) = facts.capacity.pool(id) else { return false };
        let recorded = *self.sizes.get(id).unwrap_or(&pool.recorded);
        let unconfirmed = pool.totals.committed() - pool.totals.confirmed_bytes;
        let is_much_unconfirmed = unconfirmed * 100 >= pool.balance.size * URGENT_UNCONFIRMED_PERCENT;
        recorded > record.pool_bytes || (recorded < record.pool_bytes && is_much_unconfirmed)
    }

    /// Returns the writes that are due, as far as the limits on their number and rate allow.
    pub fn start_due(&mut self, facts: Facts<'_>) -> Vec<RecordWrite> {
        let now = facts.now;
        let mut writes = Vec::new();
        if now >= self.lull_from {
            self.end_waiting(now);
        }
        self.next_paced = self.next_paced.max(now);
        while self.under_way.len() < MAX_WRITING {
            let within_pace = self.next_paced <= now + BETWEEN_RECORDS * MAX_WRITING as u32;
            // An urgent record is queued for a time long past, no later than this one.
            let urgent_only = Backoff::default().not_before();
            let Some(id) = self.due.pop_due(if within_pace { now } else { urgent_only }) else { break };
            if let Some(later) = self.put_off(facts, id) {
                self.due.add(id, later);
                continue;
            }
            if let Some(write) = self.start(facts, id, false) {
                self.next_paced = self.next_paced + BETWEEN_RECORDS;
                writes.push(write);
            }
        }
        writes
    }

    /// Until when the claim's record must wait because its namespace refuses records. `None` if it may be written now.
    ///
    /// Where records are refused, one at a time finds out whether they still are. The policy may be against some claims
    /// only, so one that was just placed, or that has had a record admitted, does not wait until it has failed itself.
    fn put_off(&mut self, Facts { index, reservations, now, .. }: Facts<'_>, id: ClaimId) -> Option<Time> {
        let claim = &index.claims().get(id)?.claim;
        let refused = self.refused.get_mut(&claim.key.namespace)?;
        if now < refused.not_before() {
            let is_promising = reservations.tenancy(id).offered_at.is_some() || claim.record.is_some();
            let has_failed = self.writes.get(&id).is_some_and(|backoff| backoff.retries > 0);
            return if is_promising && !has_failed { None } else { Some(refused.not_before()) };
        }
        *refused = Backoff { last: now, retries: (refused.retries + 1).min(MAX_NAMESPACE_RETRIES), reason: None };
        None
    }

    /// Starts the namespace's backoff, as the API server has refused a record there.
    pub fn note_refused(&mut self, namespace: &Name, now: Time) {
        self.refused.retain(|_, it| now < it.not_before() + 3 * BACKOFF_RESET);
        self.refused.entry(namespace.clone()).or_insert(Backoff { last: now, retries: 1, reason: None });
    }

    /// Ends the namespace's backoff.
    pub fn note_admitted(&mut self, namespace: &Name) {
        self.refused.remove(namespace);
    }

    /// Starts the records that a bind should write first, and says whether another write of one is under way.
    pub fn start_for_bind(&mut self, facts: Facts<'_>, claims: &[Key]) -> (Vec<RecordWrite>, bool) {
        let entries = || claims.iter().filter_map(|key| facts.index.claims().entry(key));
        let busy = entries().any(|(_, entry)| self.under_way.contains(&entry.claim.uid));
        (entries().filter_map(|(id, _)| self.start(facts, id, true)).collect(), busy)
    }

    /// Marks the claim's record as under way and returns its write. `None` if it needs none, or one is under way.
    fn start(&mut self, facts: Facts<'_>, id: ClaimId, for_bind: bool) -> Option<RecordWrite> {
        let WantedRecord { entry, record, pool } = wanted_record(facts, id)?;
        if !self.under_way.insert(entry.claim.uid) {
            return None;
        }
        if let Some(pool) = pool {
            self.sizes.insert(pool, record.pool_bytes);
        }
        self.forget(id);
        // Only the Berth that places a claim knows that no other is writing the same.
        let is_only_writer = for_bind || record.reason == RecordReason::Placed;
        let version = entry.version();
        let if_version = if is_only_writer || version == 0 { None } else { Some(version) };
        Some(RecordWrite { claim: entry.claim.key.clone(), if_version, record })
    }

    /// Notes that a write is over, whether or not it succeeded. Returns the claim, if it is still there.
    pub fn end(&mut self, index: &Index, write: &RecordWrite, now: Time) -> Option<ClaimId> {
        self.under_way.remove(&write.record.claim_uid);
        let (id, _) = index.claims().entry(&write.claim).filter(|(_, it)| it.claim.uid == write.record.claim_uid)?;
        let recent = self.writes.get(&id).filter(|it| now < it.not_before() + BACKOFF_RESET);
        let reason = Some(write.record.reason);
        let retries = recent.map_or(0, |it| it.retries.saturating_add(u8::from(it.reason == reason)));
        self.writes.insert(id, Backoff { last: now, retries, reason });
        Some(id)
    }
}

/// `None` if the claim needs no record, has the right one, or must not be written to yet.
fn wanted_record(facts: Facts<'_>, id: ClaimId) -> Option<WantedRecord<'_>> {
    let Facts { index, reservations, capacity, now } = facts;
    let entry = index.claims().get(id).filter(|it| !it.claim.terminating && !it.claim.awaits_handover())?;
    let claim = &entry.claim;
    let node = &index.home_of(entry)?.name;
    let tenancy = reservations.tenancy(id);
    let bytes = index.class_of(claim).map_or(claim.spec.bytes, |it| it.round(claim.spec.bytes, claim.spec.modes.block));
    let owner = index
        .volumes()
        .of_claim(claim)
        .map_or(AllocationOwner::Claim(id), |(volume, _)| AllocationOwner::Volume(volume));
    let pool = if let &[only] = capacity.pools_of(owner) { Some(only) } else { None };
    let old = claim.record.as_deref().filter(|old| old.node == *node);
    let mut record = Record::new(claim.uid, node.clone(), bytes, now);
    record.pod = match tenancy.recorded_pod {
        Some(pod) => match old.and_then(|old| old.pod.as_ref()) {
            Some(recorded) if pod == *recorded || pod.is_bound_version_of(recorded) => Some(recorded.clone()),
            _ => Record::truncate(&pod),
        },
        None => None,
    };
    record.absent_since = if record.pod.is_some() { tenancy.absent_since } else { None };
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
    Some(WantedRecord { entry, record, pool })
}
