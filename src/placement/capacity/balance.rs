//! One pool's size and what is left of it, from its ledger and its twins'.

use derive_more::Deref;

use super::allocation::{Allocation, ReportStatus, Stage, Totals};
use super::estimate::{Bounds, Estimate};
use super::ledger::Ledger;
use crate::placement::index::{PoolId, PoolIds};
use crate::placement::model::durations::{REMEASURE, VIEW_SKEW};
use crate::placement::model::{Bytes, ReportedCapacity, Time};

/// The size under each reading of the pool's twins. Where it is open which is true, the worse one counts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub alone: Estimate,
    pub shared: Estimate,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Balance {
    /// `min(reported free, size - committed)`.
    pub spare: Bytes,
    /// What will be spare once the volumes that are on their way out have gone.
    pub expected: Bytes,
    pub size: Bytes,
    pub slots: Option<u32>,
    /// A pin may land here or in another pool.
    pub has_floating_pins: bool,
    pub surely_shared: bool,
}

/// What a pool is balanced against, apart from its own allocations.
pub(super) struct BalanceInputs {
    /// The pool's totals and its twins', added up.
    pub shared: Totals,
    pub surely_shared: bool,
    pub moves_with_twins: bool,
    /// Bytes on offer may have been pinned and provisioned without Berth having heard.
    pub offered: Bytes,
    /// The sizes, alone and shared, that a pool without any starts from.
    pub recorded: [Option<u64>; 2],
}

/// One store of bytes: a volume group, a thin pool or a device class.
#[derive(Clone, Debug, Default, Deref)]
pub struct Pool {
    #[deref]
    pub(super) ledger: Ledger,
    pub balance: Balance,
    /// The pools that are, or may be, the same store.
    pub shared_with: PoolIds,
    /// The size in the newest record when it was first measured.
    pub recorded: Option<u64>,
    pub(super) sizes: Option<Sizes>,
    /// What a new twin knew of the size, until the estimate has taken it over.
    pub(super) size_if_shared: Option<Bytes>,
    /// When bytes last became foreign use by the deletion of their PV.
    pub(super) shrunk_at: Time,
    /// When the figure last fell by more than the pool's own allocations could explain, and than its twins' too.
    undercut_at: Option<Time>,
    surprised_at: Option<Time>,
}

/// The balance of a pool that is writable, has no limit on volumes and at most one twin. With thousands of nodes,
/// reaching each pool is most of a request's cost, so these are kept side by side.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub spare: i64,
    pub expected: i64,
    pub size: i64,
    pub twin: Option<PoolId>,
}

impl Pool {
    /// Its figure, once it has been measured by that.
    pub fn measured(&self) -> Option<&ReportedCapacity> {
        self.figure.as_ref().filter(|_| self.sizes.is_some())
    }

    /// What a new volume may take. A thin one must fit in its thin pool, which LVM need not extend.
    pub fn spare_for(&self, thin: bool) -> Bytes {
        self.hidden.filter(|_| thin).map_or(self.balance.spare, |it| it.spare)
    }

    /// For people: with a thin pool that is hidden in it, or as the driver gives it exactly.
    pub fn whole_size(&self) -> Bytes {
        let published = self.figure.as_ref().and_then(|figure| figure.size.filter(|_| figure.listing.is_some()));
        published.map_or(self.balance.size + self.hidden.map_or(0, |it| it.size), Bytes::from)
    }

    pub(super) fn summary(&self) -> Option<Summary> {
        let figure = self.measured().filter(|it| !it.is_thin() && !it.closed && it.slots.is_none())?;
        let is_unlimited = figure.largest_volume.is_none_or(|largest| largest >= figure.free);
        (is_unlimited && !self.balance.has_floating_pins && self.refusals.is_empty() && self.shared_with.len() <= 1)
            .then_some(())?;
        let [spare, expected, size] =
            [self.balance.spare, self.balance.expected, self.balance.size].map(|it| it.try_into().ok());
        Some(Summary { spare: spare?, expected: expected?, size: size?, twin: self.shared_with.first().copied() })
    }

    /// Whether the figure's latest move, or any since a time, was a fall that its own allocations do not explain.
    pub(super) fn fell_unexplained(&self, since: Time) -> bool {
        self.undercut_at.is_some_and(|at| at >= self.figure_moved_at.min(since))
    }

    /// Whether the figure has fallen by all that it possibly could, which proves that it includes every volume.
    pub(super) fn is_fully_reported(&self, shared: &Totals) -> bool {
        let (Some(free), Some(sizes)) = (self.free(), self.sizes) else { return false };
        sizes.shared.size >= Bytes::from(free) + shared.committed() + shared.erased + shared.slack
    }

    /// After a refusal by the driver, the estimate has proved too high: it starts again at the lower bound.
    pub(super) fn distrust(&mut self) {
        if let Some(sizes) = &mut self.sizes {
            (sizes.alone.size, sizes.shared.size) = (0, 0);
        }
    }

    pub(super) fn tally(&mut self, now: Time) -> Option<Time> {
        let estimated = self.sizes.map(|sizes| sizes.alone.size.max(sizes.shared.size).max(self.balance.size));
        // At the start, a pin too large for the figure may be in it already, if the recorded size leaves room for that.
        let size = |emptied| estimated.unwrap_or(Bytes::from(self.recorded.unwrap_or(0)) - emptied);
        // A fall that Berth could not explain may have been for a request that it heard of only afterwards.
        self.ledger.tally(size, self.surprised_at.map_or(Time::LONG_AGO, |at| at + VIEW_SKEW), now)
    }

    /// Clamps the size and derives the balance. Returns when to do so again.
    pub(super) fn rebalance(&mut self, around: &BalanceInputs, now: Time) -> Option<Time> {
        let Ledger { figure: Some(figure), totals, allocations, .. } = &self.ledger else {
            self.balance = Balance::default();
            return None;
        };
        let (free, lasts) = (Bytes::from(figure.free), now >= self.lasts_from());
        let [alone, shared] = [totals, &around.shared].map(|totals| match figure.size.filter(|_| figure.is_thin()) {
            Some(size) => Bounds { lower: size.into(), upper: size.into() },
            None if let Some(listing) = &figure.listing => {
                // A listing names no sizes. If it has no stranger, what else is in use must be growth.
                let listed =
                    || allocations.iter().filter(|it| it.showing == ReportStatus::Listed && it.end().is_none());
                let growth = listed().filter_map(|it| {
                    it.volume()
                        .map(|volume| it.bytes.saturating_sub(volume.confirmed_bytes).saturating_add(volume.growth))
                });
                let least = free + totals.confirmed_bytes + totals.listed_pins;
                let published = figure.size.filter(|_| listed().count() == listing.len()).map_or(least, Bytes::from);
                let size = published.clamp(least, least + growth.map(Bytes::from).sum::<Bytes>());
                Bounds { lower: size, upper: size }
            }
            None => {
                let in_flight = totals.committed() - totals.volumes + totals.slack + around.offered;
                Bounds::new(free, totals, if lasts { 0 } else { in_flight }, figure.size)
            }
        });
        let sizes = self.sizes.get_or_insert_with(|| Sizes {
            alone: Estimate::start(around.recorded[0], free, alone, now),
            shared: Estimate::start(around.recorded[1].or(around.recorded[0]), free, shared, now),
        });
        if let Some(known) = self.size_if_shared.take() {
            sizes.shared.size = sizes.shared.size.max(known.min(shared.upper));
        }
        self.shrunk_at = if totals.departures.disowned > 0 { now } else { self.shrunk_at };
        sizes.alone.release(totals);
        self.undercut_at = sizes.alone.clamp(alone, now).then_some(now).or(self.undercut_at);
        sizes.shared.release(&around.shared);
        self.surprised_at = sizes.shared.clamp(shared, now).then_some(now).or(self.surprised_at);
        if self.shared_with.is_empty() {
            sizes.shared = sizes.alone;
        }

        let left = |size: &Estimate, totals: &Totals| {
            let left = size.size - totals.committed();
            (left, left + totals.leaving, size.size)
        };
        let if_shared = left(&sizes.shared, &around.shared);
        // By itself, a pool takes its twin's deletions for a grown disk, and then counts its own young volumes twice.
        let if_alone =
            if around.surely_shared || around.moves_with_twins { if_shared } else { left(&sizes.alone, totals) };
        let spare = free.min(if_shared.0).min(if_alone.0);
        let is_floating =
            |it: &Allocation| matches!(it.stage, Stage::Alternative | Stage::Pinned { floating: true, .. });
        self.balance = Balance {
            spare,
            expected: if figure.is_thin() { spare + totals.leaving } else { if_shared.1.min(if_alone.1).max(spare) },
            size: if_alone.2,
            slots: figure.slots.map(|slots| slots.saturating_sub(totals.unreported)),
            has_floating_pins: allocations.iter().any(is_floating),
            surely_shared: around.surely_shared,
        };
        let is_masked = around.offered > 0 && sizes.alone.size > free + totals.committed() + totals.erased;
        let times = [sizes.alone.next_change(), sizes.shared.next_change(), is_masked.then(|| now + REMEASURE)];
        times.into_iter().flatten().min()
    }
}
