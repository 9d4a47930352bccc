//! What is allocated in one pool, and what that adds up to.

use super::allocation::{Allocation, AllocationOwner, Departures, Purpose, ReportStatus, Stage, Totals};
use crate::placement::model::durations::LATE_VOLUME;
use crate::placement::model::{Bytes, Key, Name, ReportedCapacity, Time, Uid};

/// A driver's refusal of a claim. It shows that a pool holds less than is reported, for as long as nothing changes
/// there.
#[derive(Clone, Debug)]
pub struct DriverRefusal {
    pub claim: Key,
    pub class: Name,
    pub node: Name,
    pub bytes: u64,
    /// The refusal stands at least until then, whatever changes in the pool.
    pub news_until: Time,
    /// When the refusal ends.
    pub(super) until: Time,
}

/// A thin pool that the driver does not report, though a thin volume in the group shows that it exists.
#[derive(Clone, Copy, Debug)]
pub struct HiddenThinPool {
    pub size: Bytes,
    pub spare: Bytes,
    /// The bytes of the thin volumes in it. The group's totals leave them out, as its reported capacity leaves out the
    /// whole thin pool.
    pub covered: Bytes,
}

/// One pool's reported capacity, its allocations and their totals.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub reported: Option<ReportedCapacity>,
    pub allocations: Vec<Allocation>,
    pub refusals: Vec<DriverRefusal>,
    pub totals: Totals,
    pub tallied_at: Time,
    /// The most that the pool could hold if it were empty.
    pub ceiling: Bytes,
    /// Some allocation counts as zero.
    pub has_uncounted_parts: bool,
    pub hidden: Option<HiddenThinPool>,
    /// Collected since the last tally, which moves them into `totals`.
    departures: Departures,
    /// When the reported free bytes last changed.
    pub(super) report_changed_at: Time,
    /// When a PV was last deleted.
    deleted_at: Time,
}

impl Ledger {
    pub fn free(&self) -> Option<u64> {
        self.reported.as_ref().map(|reported| reported.free)
    }

    /// Each allocation's bytes by purpose, as of the last tally. A growing volume has two parts.
    pub fn parts(&self) -> impl Iterator<Item = (&Allocation, Purpose, u64)> {
        self.allocations.iter().flat_map(|allocation| {
            let parts = allocation.parts(self.ceiling, self.tallied_at);
            parts.map(move |(purpose, bytes)| (allocation, purpose, bytes))
        })
    }

    /// Whether the driver has refused a claim of this class and namespace that was no larger. A tenant can fake a
    /// refusal by unpinning a claim, so a refusal reaches no other namespace.
    pub fn has_refused(&self, claim: &Key, class: &Name, bytes: u64) -> bool {
        self.refusals.iter().any(|it| bytes >= it.bytes && claim.namespace == it.claim.namespace && *class == it.class)
    }

    /// The confirmed bytes of volumes whose deletion is stuck. If the driver has erased them, the size is too large by
    /// this much until their PVs go.
    pub(super) fn stuck_bytes(&self) -> Bytes {
        let volumes = self.allocations.iter().filter_map(Allocation::volume);
        volumes.filter(|it| it.is_being_deleted).map(|it| Bytes::from(it.confirmed_bytes)).sum()
    }

    /// Stores the driver's latest report, or that there is none any more.
    pub(super) fn set_report(&mut self, reported: Option<&ReportedCapacity>, now: Time) {
        if reported.is_some_and(|new| Some(new.free) != self.free()) {
            self.report_changed_at = now;
            self.shorten_refusals();
        }
        self.reported = reported.cloned();
    }

    /// The pool has changed, so each refusal ends as early as it may.
    fn shorten_refusals(&mut self) {
        for refusal in &mut self.refusals {
            refusal.until = refusal.news_until;
        }
    }

    /// Stores a refusal. `asked` is when the claim was sent here: if the pool has changed since, the refusal may be out
    /// of date already, and ends as early as it may.
    pub(super) fn refuse(&mut self, mut refusal: DriverRefusal, asked: Time) {
        if self.report_changed_at.max(self.deleted_at) > asked {
            refusal.until = refusal.news_until;
        }
        self.refusals.retain(|earlier| earlier.claim != refusal.claim);
        self.refusals.push(refusal);
    }

    /// Adds or updates an allocation, and returns whether that changed anything.
    pub(super) fn allocate(&mut self, mut new: Allocation) -> bool {
        let Some(old) = self.allocations.iter_mut().find(|old| old.owner == new.owner) else {
            // Most pools hold few volumes, so a short list grows by one and does not double.
            self.allocations.reserve_exact(usize::from(self.allocations.len() < 64));
            self.allocations.push(new);
            return true;
        };
        if let (Stage::Provisioned(before), Stage::Provisioned(after)) = (&old.stage, &mut new.stage) {
            after.asked_at = after.asked_at.max(before.asked_at);
            // A step of the deletion keeps the time at which it was first seen.
            if let Some((step, _)) = after.leaving
                && before.leaving.is_some_and(|(earlier, _)| earlier == step)
            {
                after.leaving = before.leaving;
            }
            match (old.report_status, new.report_status) {
                // A listing does not say whether the report includes a growth yet.
                (ReportStatus::Listed, ReportStatus::Listed) => {
                    after.confirmed_bytes = before.confirmed_bytes.min(new.bytes)
                }
                (ReportStatus::Late, ReportStatus::Late) if !after.is_being_deleted || before.is_being_deleted => {
                    after.confirmed_bytes = before.confirmed_bytes.min(new.bytes)
                }
                (ReportStatus::Late, ReportStatus::Late) => {
                    self.departures.deleted += Bytes::from(before.confirmed_bytes)
                }
                _ => {}
            }
        }
        std::mem::replace(old, new) != *old
    }

    pub(super) fn take(&mut self, owner: AllocationOwner) -> Option<Allocation> {
        self.allocations.extract_if(.., |it| it.owner == owner).next()
    }

    /// Handles a deleted claim. The provisioner may still make its volume, so a pin that counted stays for a while.
    pub(super) fn abandon(&mut self, owner: AllocationOwner, claim: Uid, now: Time) {
        let may_land = |it: &Allocation| match it.stage {
            Stage::Alternative => Bytes::from(it.bytes) <= self.ceiling,
            _ => it.parts(self.ceiling, now).any(|(purpose, _)| purpose == Purpose::Pin),
        };
        let pin = self.allocations.iter().find(|it| it.owner == owner && may_land(it)).cloned();
        self.take(owner);
        if let Some(pin) = pin {
            self.allocations.push(Allocation { stage: Stage::Abandoned { claim, until: now + LATE_VOLUME }, ..pin });
        }
    }

    /// Handles a deleted PV. Its bytes are erased, or become foreign use if the PV was retained.
    pub(super) fn delete(&mut self, owner: AllocationOwner, now: Time) {
        let Some(gone @ Allocation { bytes, lag, .. }) = self.take(owner) else { return };
        let Some(volume) = gone.volume() else { return };
        self.deleted_at = now;
        self.shorten_refusals();
        // If its deletion was stuck, the size may count it twice. The next clamp restores what is taken off too much.
        if volume.retained || volume.is_being_deleted {
            self.departures.disowned += Bytes::from(volume.confirmed_bytes);
        } else {
            self.departures.deleted += Bytes::from(volume.confirmed_bytes);
        }
        if self.hidden.is_some() && gone.report_status == ReportStatus::Thin {
            // It leaves the thin pool as large as it was.
        } else if !volume.retained {
            self.allocations.push(Allocation { stage: Stage::Erased { until: now + lag }, ..gone });
        } else if bytes > volume.confirmed_bytes && self.reported.as_ref().is_none_or(|it| it.listing.is_none()) {
            let stage = Stage::Disowned { until: volume.sized_at + lag };
            self.allocations.push(Allocation { bytes: bytes - volume.confirmed_bytes, stage, ..gone });
        }
    }

    /// Adds up the allocations, and returns when time alone will next change the result.
    ///
    /// `size` gives the pool's size as estimated so far, from what its free bytes and volumes add up to. The report
    /// counts as having answered every request up to `answered`, even if it has not changed since.
    pub(super) fn tally(&mut self, size: impl Fn(Bytes) -> Bytes, answered: Time, now: Time) -> Option<Time> {
        self.drop_expired(now);
        // A volume is confirmed once it is a lag old, unless the driver has been silent since it was asked for.
        let answered = answered.max(self.report_changed_at);
        self.confirm_volumes(now, |due, asked| now >= due && asked.is_none_or(|asked| answered >= asked));

        let mut totals = Totals { departures: std::mem::take(&mut self.departures), ..Totals::default() };
        self.add_volumes(&mut totals, now);
        // Whether a pin or a growth counts depends on the ceiling, which depends on the volumes.
        let emptied = Bytes::from(self.free().unwrap_or(0)) + totals.volumes + totals.erased;
        self.ceiling = emptied.max(size(emptied)).max(self.published_ceiling().into());
        self.tallied_at = now;
        self.has_uncounted_parts = self.add_pins_and_growth(&mut totals);
        self.hidden = self.hidden_thin_pool(&totals, now);
        totals.volumes -= self.hidden.map_or(0, |thin_pool| thin_pool.covered);
        self.totals = totals;

        let of_refusals = self.refusals.iter().flat_map(|refusal| [refusal.news_until, refusal.until]);
        let deadlines = self.allocations.iter().flat_map(Allocation::deadlines).chain(of_refusals);
        deadlines.chain([self.settled_at()]).filter(|at| *at > now).min()
    }

    /// Drops the allocations and refusals whose time is up.
    fn drop_expired(&mut self, now: Time) {
        for ended in self.allocations.extract_if(.., |it| it.end().is_some_and(|end| now >= end)) {
            if matches!(ended.stage, Stage::Disowned { .. }) {
                self.departures.disowned += Bytes::from(ended.bytes);
            }
        }
        self.refusals.retain(|refusal| now < refusal.until);
    }

    /// Adds everything but pins and growth to `totals`.
    fn add_volumes(&self, totals: &mut Totals, now: Time) {
        for allocation in &self.allocations {
            let bytes = Bytes::from(allocation.bytes);
            match &allocation.stage {
                Stage::Pinned { .. } => {}
                Stage::Alternative => totals.slack += bytes,
                Stage::Abandoned { .. } => totals.abandoned += bytes,
                Stage::Erased { .. } => totals.erased += bytes,
                Stage::Disowned { .. } => totals.volumes += bytes,
                Stage::Provisioned(volume) => {
                    totals.volumes += bytes;
                    totals.confirmed_bytes += Bytes::from(volume.confirmed_bytes);
                    totals.unreported +=
                        u32::from(volume.confirmed_bytes == 0 && now < volume.sized_at + allocation.lag);
                    totals.leaving += if allocation.is_leaving(now) { bytes } else { 0 };
                }
            }
        }
        totals.leaving += totals.abandoned;
    }

    /// Adds pins and growth to `totals`. Returns whether any of them counts as zero.
    fn add_pins_and_growth(&self, totals: &mut Totals) -> bool {
        let mut has_uncounted_parts = false;
        for (allocation, purpose, bytes) in self.parts() {
            let bytes = Bytes::from(bytes);
            match purpose {
                Purpose::Volume => {}
                Purpose::Growth => totals.growth += bytes,
                Purpose::Pin => {
                    totals.pins += bytes;
                    totals.unreported += 1;
                    if allocation.report_status == ReportStatus::Listed {
                        totals.listed_pins += bytes;
                    }
                }
                Purpose::PodlessPin | Purpose::ImpossiblePin | Purpose::ImpossibleGrowth => has_uncounted_parts = true,
            }
        }
        has_uncounted_parts
    }

    /// The driver's own size for a pool that lists its volumes or holds thin ones, and zero for any other.
    fn published_ceiling(&self) -> u64 {
        let Some(reported) = &self.reported else { return 0 };
        let is_thin = |it: &Allocation| it.report_status == ReportStatus::Thin;
        if reported.listing.is_some() || self.allocations.iter().any(is_thin) { reported.size.unwrap_or(0) } else { 0 }
    }

    /// Infers the thin pool that a volume group's thin volumes are in. It is taken to be all of the group that is
    /// neither free nor a thick volume. While it is open which thick bytes the report includes, it keeps the size that
    /// it had.
    fn hidden_thin_pool(&self, totals: &Totals, now: Time) -> Option<HiddenThinPool> {
        let reported = self.reported.as_ref().filter(|reported| !reported.is_thin())?;
        let thin =
            || self.parts().filter(|(it, purpose, _)| it.report_status == ReportStatus::Thin && purpose.counts());
        let shown_at = thin().filter_map(|(it, ..)| Some(it.volume()?.sized_at + it.lag)).min()?;
        let sum = |only: Option<Purpose>| -> Bytes {
            thin()
                .filter(|(_, purpose, _)| only.is_none_or(|only| only == *purpose))
                .map(|(.., bytes)| Bytes::from(bytes))
                .sum()
        };
        let in_use = Bytes::from(reported.size?) - Bytes::from(reported.free);
        let taken = sum(None);
        let most = (in_use - totals.confirmed_bytes).max(0);
        let least = in_use - (totals.committed() - taken) - totals.erased;
        let at_first = in_use - (totals.volumes - sum(Some(Purpose::Volume)));
        let size = self.hidden.map_or(at_first, |it| it.size).max(least).clamp(0, most);
        Some(HiddenThinPool { size, spare: size - taken, covered: if now >= shown_at { most.min(taken) } else { 0 } })
    }

    /// When the reported capacity has stood for so long that any volume that it includes would have its PV.
    pub(super) fn settled_at(&self) -> Time {
        let configured = self.allocations.iter().filter(|it| it.end().is_none()).map(|it| it.lag).max();
        self.report_changed_at + configured.or(self.reported.as_ref().map(|reported| reported.lag)).unwrap_or_default()
    }

    /// Counts the volumes that pass `test` as included in the reported capacity, and returns whether any is new to
    /// that. `test` gets the time at which a volume is a lag old, and the time at which it was asked for.
    pub(super) fn confirm_volumes(&mut self, now: Time, test: impl Fn(Time, Option<Time>) -> bool) -> bool {
        let mut changed = false;
        for allocation in &mut self.allocations {
            let is_leaving = allocation.is_leaving(now);
            if let Stage::Provisioned(volume) = &mut allocation.stage
                && volume.confirmed_bytes < allocation.bytes
                && matches!(allocation.report_status, ReportStatus::Late | ReportStatus::Listed)
                && !(volume.is_being_deleted && is_leaving)
                && test(volume.sized_at + allocation.lag, volume.asked_at)
            {
                volume.confirmed_bytes = allocation.bytes;
                changed = true;
            }
        }
        changed
    }
}
