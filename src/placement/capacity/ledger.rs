//! What is allocated in one pool, and what that adds up to.

use super::allocation::{Allocation, AllocationOwner, Departures, Purpose, ReportStatus, Stage, Totals};
use crate::placement::model::durations::LATE_VOLUME;
use crate::placement::model::{Bytes, Key, Name, ReportedCapacity, Time, Uid};

/// A driver's refusal shows that a pool holds less than its figure says, for as long as nothing changes there.
#[derive(Clone, Debug)]
pub struct DriverRefusal {
    pub claim: Key,
    pub class: Name,
    pub node: Name,
    pub bytes: u64,
    /// It stands at least until then.
    pub news_until: Time,
    pub(super) until: Time,
}

/// A thin pool that the driver does not report, though a thin volume in the group shows that it exists.
#[derive(Clone, Copy, Debug)]
pub struct HiddenThinPool {
    pub size: Bytes,
    pub spare: Bytes,
    /// What it holds. The group's totals leave that out, as its figure leaves out the whole thin pool.
    pub covered: Bytes,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub figure: Option<ReportedCapacity>,
    pub allocations: Vec<Allocation>,
    pub refusals: Vec<DriverRefusal>,
    pub totals: Totals,
    pub tallied_at: Time,
    /// The most that the pool could hold if it were empty.
    pub ceiling: Bytes,
    /// Some allocation counts as zero.
    pub has_void_parts: bool,
    pub hidden: Option<HiddenThinPool>,
    departures: Departures,
    pub(super) figure_moved_at: Time,
    /// When a PV was last deleted.
    deleted_at: Time,
}

impl Ledger {
    pub fn free(&self) -> Option<u64> {
        self.figure.as_ref().map(|figure| figure.free)
    }

    pub fn parts(&self) -> impl Iterator<Item = (&Allocation, Purpose, u64)> {
        let all = self.allocations.iter();
        all.flat_map(|it| it.parts(self.ceiling, self.tallied_at).map(move |(purpose, bytes)| (it, purpose, bytes)))
    }

    /// A tenant can fake a refusal by unpinning a claim, so one reaches no other namespace.
    pub fn has_refused(&self, claim: &Key, class: &Name, bytes: u64) -> bool {
        self.refusals.iter().any(|it| bytes >= it.bytes && claim.namespace == it.claim.namespace && *class == it.class)
    }

    /// Of volumes whose deletion is stuck. If the driver has erased them, the size is too large by this much until they go.
    pub(super) fn stuck_bytes(&self) -> Bytes {
        let volumes = self.allocations.iter().filter_map(Allocation::volume);
        volumes.filter(|it| it.doomed).map(|it| Bytes::from(it.confirmed_bytes)).sum()
    }

    pub(super) fn report(&mut self, figure: Option<&ReportedCapacity>, now: Time) {
        if figure.is_some_and(|new| Some(new.free) != self.free()) {
            self.figure_moved_at = now;
            self.outdate_refusals();
        }
        self.figure = figure.cloned();
    }

    fn outdate_refusals(&mut self) {
        self.refusals.iter_mut().for_each(|refusal| refusal.until = refusal.news_until);
    }

    /// `asked` is when the claim was sent here. The refusal may be from before any change since then.
    pub(super) fn refuse(&mut self, mut refusal: DriverRefusal, asked: Time) {
        if self.figure_moved_at.max(self.deleted_at) > asked {
            refusal.until = refusal.news_until;
        }
        self.refusals.retain(|earlier| earlier.claim != refusal.claim);
        self.refusals.push(refusal);
    }

    /// Adds or updates an allocation, and returns whether that changed anything.
    pub(super) fn allocate(&mut self, mut new: Allocation) -> bool {
        let Some(old) = self.allocations.iter_mut().find(|old| old.owner == new.owner) else {
            self.allocations.reserve_exact(usize::from(self.allocations.len() < 64));
            self.allocations.push(new);
            return true;
        };
        if let (Stage::Provisioned(before), Stage::Provisioned(after)) = (&old.stage, &mut new.stage) {
            after.asked_at = after.asked_at.max(before.asked_at);
            after.leaving = after.leaving.map(|new| before.leaving.filter(|old| old.0 == new.0).unwrap_or(new));
            match (old.showing, new.showing) {
                // A listing does not say whether a growth is in the figure yet.
                (ReportStatus::Listed, ReportStatus::Listed) => {
                    after.confirmed_bytes = before.confirmed_bytes.min(new.bytes)
                }
                (ReportStatus::Late, ReportStatus::Late) if !after.doomed || before.doomed => {
                    after.confirmed_bytes = before.confirmed_bytes.min(new.bytes)
                }
                (ReportStatus::Late, ReportStatus::Late) => {
                    self.departures.doomed += Bytes::from(before.confirmed_bytes)
                }
                _ => {}
            }
        }
        std::mem::replace(old, new) != *old
    }

    pub(super) fn take(&mut self, owner: AllocationOwner) -> Option<Allocation> {
        self.allocations.extract_if(.., |it| it.owner == owner).next()
    }

    /// Moves on the allocation of a claim that was deleted.
    pub(super) fn abandon(&mut self, owner: AllocationOwner, claim: Uid, now: Time) {
        let may_land = |it: &Allocation| match it.stage {
            Stage::Alternative => Bytes::from(it.bytes) <= self.ceiling,
            _ => it.parts(self.ceiling, now).any(|(purpose, _)| purpose == Purpose::Pin),
        };
        let pin = self.allocations.iter().find(|it| it.owner == owner && may_land(it)).cloned();
        self.take(owner);
        self.allocations
            .extend(pin.map(|it| Allocation { stage: Stage::Abandoned { claim, until: now + LATE_VOLUME }, ..it }));
    }

    /// Moves on the allocation of a PV that was deleted.
    pub(super) fn delete(&mut self, owner: AllocationOwner, now: Time) {
        let Some(gone @ Allocation { bytes, lag, .. }) = self.take(owner) else { return };
        let Some(volume) = gone.volume() else { return };
        self.deleted_at = now;
        self.outdate_refusals();
        // If its deletion was stuck, the size may count it twice. The figure restores what is taken off too much.
        let Departures { doomed, disowned } = &mut self.departures;
        *(if volume.retained || volume.doomed { disowned } else { doomed }) += Bytes::from(volume.confirmed_bytes);
        if self.hidden.is_some() && gone.showing == ReportStatus::Thin {
            // It leaves the thin pool as large as it was.
        } else if !volume.retained {
            self.allocations.push(Allocation { stage: Stage::Erased { until: now + lag }, ..gone });
        } else if bytes > volume.confirmed_bytes && self.figure.as_ref().is_none_or(|figure| figure.listing.is_none()) {
            let stage = Stage::Disowned { until: volume.sized_at + lag };
            self.allocations.push(Allocation { bytes: bytes - volume.confirmed_bytes, stage, ..gone });
        }
    }

    /// Adds up the allocations, and returns when time alone will next change the result. `size` gives the pool's size
    /// as estimated so far, from what its figure and volumes add up to.
    pub(super) fn tally(&mut self, size: impl Fn(Bytes) -> Bytes, answered: Time, now: Time) -> Option<Time> {
        let ended = self.allocations.extract_if(.., |it| it.end().is_some_and(|end| now >= end));
        let disowned = ended.filter(|it| matches!(it.stage, Stage::Disowned { .. }));
        self.departures.disowned += disowned.map(|it| Bytes::from(it.bytes)).sum::<Bytes>();
        self.refusals.retain(|refusal| now < refusal.until);
        // A volume is sure once it is a lag old, unless the driver has been silent since it was asked for.
        let answered = answered.max(self.figure_moved_at);
        self.make_sure(now, |due, asked| now >= due && asked.is_none_or(|asked| answered >= asked));

        let mut totals = Totals { departures: std::mem::take(&mut self.departures), ..Totals::default() };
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
        let emptied = Bytes::from(self.free().unwrap_or(0)) + totals.volumes + totals.erased;
        let is_thin = |it: &Allocation| it.showing == ReportStatus::Thin;
        let is_whole = |figure: &&ReportedCapacity| figure.listing.is_some() || self.allocations.iter().any(is_thin);
        let published = self.figure.as_ref().filter(is_whole).and_then(|figure| figure.size).unwrap_or(0);
        (self.ceiling, self.tallied_at) = (emptied.max(size(emptied)).max(published.into()), now);
        let mut has_void_parts = false;
        for (allocation, purpose, bytes) in self.parts() {
            totals.listed_pins +=
                if (allocation.showing, purpose) == (ReportStatus::Listed, Purpose::Pin) { bytes.into() } else { 0 };
            match purpose {
                Purpose::Volume => {}
                Purpose::Growth => totals.growth += Bytes::from(bytes),
                Purpose::Pin => {
                    (totals.pins, totals.unreported) = (totals.pins + Bytes::from(bytes), totals.unreported + 1)
                }
                Purpose::PodlessPin | Purpose::ImpossiblePin | Purpose::ImpossibleGrowth => has_void_parts = true,
            }
        }
        self.hidden = self.hidden_thin_pool(&totals, now);
        totals.volumes -= self.hidden.map_or(0, |it| it.covered);
        (self.totals, self.has_void_parts) = (totals, has_void_parts);
        let of_refusals = self.refusals.iter().flat_map(|it| [it.news_until, it.until]);
        let deadlines = self.allocations.iter().flat_map(Allocation::deadlines).chain(of_refusals);
        deadlines.chain([self.lasts_from()]).filter(|at| *at > now).min()
    }

    /// It is taken for all of the group that is neither free nor a thick volume. While it is open which thick bytes the
    /// figure has, it keeps the size that it had.
    fn hidden_thin_pool(&self, totals: &Totals, now: Time) -> Option<HiddenThinPool> {
        let figure = self.figure.as_ref().filter(|figure| !figure.is_thin())?;
        let thin = || self.parts().filter(|(it, purpose, _)| it.showing == ReportStatus::Thin && purpose.counts());
        let shown_at = thin().filter_map(|(it, ..)| Some(it.volume()?.sized_at + it.lag)).min()?;
        let sum = |only: Option<Purpose>| -> Bytes {
            thin().filter(|(_, it, _)| only.is_none_or(|only| only == *it)).map(|(.., bytes)| Bytes::from(bytes)).sum()
        };
        let (in_use, taken) = (Bytes::from(figure.size?) - Bytes::from(figure.free), sum(None));
        let most = (in_use - totals.confirmed_bytes).max(0);
        let least = in_use - (totals.committed() - taken) - totals.erased;
        let at_first = in_use - (totals.volumes - sum(Some(Purpose::Volume)));
        let size = self.hidden.map_or(at_first, |it| it.size).max(least).clamp(0, most);
        Some(HiddenThinPool { size, spare: size - taken, covered: if now >= shown_at { most.min(taken) } else { 0 } })
    }

    /// When the figure has stood for so long that any volume in it would have its PV.
    pub(super) fn lasts_from(&self) -> Time {
        let configured = self.allocations.iter().filter(|it| it.end().is_none()).map(|it| it.lag).max();
        self.figure_moved_at + configured.or(self.figure.as_ref().map(|figure| figure.lag)).unwrap_or_default()
    }

    /// `test` gets the time at which a volume is a lag old, and that at which it was asked for.
    pub(super) fn make_sure(&mut self, now: Time, test: impl Fn(Time, Option<Time>) -> bool) -> bool {
        let mut changed = false;
        for allocation in &mut self.allocations {
            let is_leaving = allocation.is_leaving(now);
            if let Stage::Provisioned(volume) = &mut allocation.stage
                && volume.confirmed_bytes < allocation.bytes
                && matches!(allocation.showing, ReportStatus::Late | ReportStatus::Listed)
                && !(volume.doomed && is_leaving)
                && test(volume.sized_at + allocation.lag, volume.asked_at)
            {
                (volume.confirmed_bytes, changed) = (allocation.bytes, true);
            }
        }
        changed
    }
}
