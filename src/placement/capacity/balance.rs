//! Estimates one pool's size and derives its balance, from its own ledger and those of its shared pools.
//!
//! Most drivers report only free bytes, without a timestamp and up to one lag late, so a report does not say which
//! volumes it includes. Berth keeps an estimate of the size, and moves it only as far as these bounds demand:
//!
//! ```text
//! free + confirmed volumes  <=  size  <=  free + committed + just erased volumes + offers
//! spare = min(free, size - committed)
//! ```
//!
//! # Example
//!
//! An empty pool reports 100Gi free. Claims A and B ask for 40Gi each. All numbers are in Gi.
//!
//! | Step                                     | Free | Committed | Confirmed | Bounds     | Size | Spare |
//! |------------------------------------------|------|-----------|-----------|------------|------|-------|
//! | 1. The pool is empty                     | 100  | 0         | 0         | 100 to 100 | 100  | 100   |
//! | 2. A is pinned                           | 100  | 40        | 0         | 100 to 140 | 100  | 60    |
//! | 3. A's PV appears, and B is pinned       | 100  | 80        | 0         | 100 to 180 | 100  | 20    |
//! | 4. The driver reports A                  | 60   | 80        | 0         | 60 to 140  | 100  | 20    |
//! | 5. B's PV appears, and B is reported     | 20   | 80        | 80        | 100 to 100 | 100  | 20    |
//! | 6. Someone takes 10Gi outside Kubernetes | 10   | 80        | 80        | 90 to 90   | 90   | 10    |
//!
//! Through step 5 the size stays within its bounds and does not move, so each claim counts exactly once, whenever the
//! driver reports it. In step 5 the free bytes have fallen by all that is committed, which confirms both volumes. In
//! step 6 no allocation explains the fall, so the upper bound pushes the size down.
//!
//! # Rules
//!
//! - A volume is *confirmed*, or known to be in the report, once it is a lag old and the report has changed since it
//!   was asked for. It is confirmed sooner if the report has fallen by all that it could. It stops being confirmed when
//!   it is Released for deletion, and is confirmed again if that deletion is stuck for a lag.
//! - A volume is *just erased* for one lag after its PV has gone.
//! - The report can rise for an erased volume before Berth hears of the deletion. So a rise in the size is taken back
//!   if such news arrives within 15 s, and no record has it until then.
//! - A report that has stood for a lag is believed: pins, growth and offers no longer explain a fall in it.
//! - When the driver refuses a claim after all, the estimate drops to the lower bound. No request of that size or more,
//!   of that class and namespace, goes to the pool until its report moves or a PV in it is deleted: for 5 s at least,
//!   and 15 minutes at most.
//!
//! # Known flaws
//!
//! The estimate is too low, for up to a lag, if a disk grows or Berth starts without records while volumes are not yet
//! confirmed. It stays too low until the report next moves if a new volume exactly cancels an erased one.
//!
//! In these cases it is too high, until the driver refuses a claim:
//!
//! - Use from outside Kubernetes hides behind claims in flight, or behind a volume that was just erased.
//! - Berth restarts while a driver is silent, or within a lag of the growth of a claim that has no record.
//! - Berth restarts or is blind after a driver's refusal, or after the deletion of a pinned claim, and forgets that.
//! - The driver chooses among groups, and one has gained space that Berth has not heard of. A claim can then displace
//!   one that names that group.

use derive_more::Deref;

use super::allocation::{Allocation, ReportStatus, Stage, Totals};
use super::estimate::{Bounds, Estimate};
use super::ledger::Ledger;
use crate::placement::index::{PoolId, PoolIds};
use crate::placement::model::durations::{REMEASURE, VIEW_SKEW};
use crate::placement::model::{Bytes, ReportedCapacity, Time};

/// A pool's size if it is a store of its own, and if it is one store with its shared pools. While either may be true,
/// the one that leaves less spare counts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub alone: Estimate,
    pub shared: Estimate,
}

/// The sizes in a claim's record, from which [`Sizes`] start after a restart.
#[derive(Clone, Copy, Default)]
pub(super) struct RecordedSizes {
    pub alone: Option<u64>,
    pub shared: Option<u64>,
}

/// What is left of a pool, before offers and headroom are taken off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Balance {
    /// `min(reported free, size - committed)`.
    pub spare: Bytes,
    /// What will be spare once the volumes that are on their way out have gone.
    pub expected: Bytes,
    pub size: Bytes,
    /// How many more volumes may be made, if the driver limits that.
    pub slots: Option<u32>,
    /// A pin may land here or in another pool.
    pub has_floating_pins: bool,
    pub surely_shared: bool,
}

/// What a pool is balanced against, apart from its own allocations.
pub(super) struct BalanceInputs {
    /// The totals of the pool and its shared pools, added up.
    pub shared: Totals,
    pub surely_shared: bool,
    /// The reports of the pool and its shared pools have been seen to move together, and agree now.
    pub moves_with_shared_pools: bool,
    /// Bytes on offer may have been pinned and provisioned without Berth having heard.
    pub offered: Bytes,
    /// Where the estimates start if the pool has not been measured yet.
    pub recorded: RecordedSizes,
}

/// One store of bytes: a volume group, a thin pool or a device class.
#[derive(Clone, Debug, Default, Deref)]
pub struct Pool {
    #[deref]
    pub(super) ledger: Ledger,
    pub balance: Balance,
    /// The pools that are, or may be, the same store.
    pub shared_with: PoolIds,
    /// The size in the newest record when the pool was first measured.
    pub recorded: Option<u64>,
    pub(super) sizes: Option<Sizes>,
    /// The size that a newly shared pool had shown, kept until the shared estimate has taken it over.
    pub(super) size_if_shared: Option<Bytes>,
    /// When bytes last became foreign use by the deletion of their PV.
    pub(super) shrunk_at: Time,
    /// When the reported capacity last fell by more than the pool's own allocations could explain.
    unexplained_alone_at: Option<Time>,
    /// When it last fell by more than the allocations of the pool and its shared pools together could explain.
    unexplained_shared_at: Option<Time>,
}

/// The balance of a pool that is writable, has no limit on volumes and at most one shared pool. With thousands of
/// nodes, reaching each pool is most of a request's cost, so these are kept side by side.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub spare: i64,
    pub expected: i64,
    pub size: i64,
    /// The one shared pool, if there is any.
    pub shared_pool: Option<PoolId>,
}

/// What one estimate of the size leaves, once the committed bytes are taken off.
#[derive(Clone, Copy)]
struct Remainder {
    size: Bytes,
    uncommitted: Bytes,
    /// What will be uncommitted once the volumes that are being deleted have gone.
    expected: Bytes,
}

impl Remainder {
    fn new(size: Bytes, totals: &Totals) -> Self {
        let uncommitted = size - totals.committed();
        Self { size, uncommitted, expected: uncommitted + totals.leaving }
    }
}

impl Pool {
    /// The reported capacity, once the pool's size has been estimated.
    pub fn measured(&self) -> Option<&ReportedCapacity> {
        if self.sizes.is_some() { self.reported.as_ref() } else { None }
    }

    /// Whether it is a thin pool, or a volume group that is known to have one.
    pub fn has_thin_pool(&self) -> bool {
        self.hidden.is_some() || self.reported.as_ref().is_some_and(ReportedCapacity::is_thin)
    }

    /// What a new volume may take. A thin one must fit in its thin pool, which LVM need not extend.
    pub fn spare_for(&self, thin: bool) -> Bytes {
        match self.hidden {
            Some(thin_pool) if thin => thin_pool.spare,
            _ => self.balance.spare,
        }
    }

    /// The size to show to people: the driver's own if its report is exact, or else the estimate plus any hidden thin
    /// pool.
    pub fn whole_size(&self) -> Bytes {
        if let Some(ReportedCapacity { size: Some(size), listing: Some(_), .. }) = self.reported {
            return size.into();
        }
        self.balance.size + self.hidden.map_or(0, |thin_pool| thin_pool.size)
    }

    /// `None` if the balance alone cannot tell whether a volume fits, so that filter must look at the whole pool.
    pub(super) fn summary(&self) -> Option<Summary> {
        let reported = self.measured()?;
        let limits_volumes =
            reported.slots.is_some() || reported.largest_volume.is_some_and(|largest| largest < reported.free);
        if reported.is_thin() || reported.closed || limits_volumes {
            return None;
        }
        if self.balance.has_floating_pins || !self.refusals.is_empty() || self.shared_with.len() > 1 {
            return None;
        }
        Some(Summary {
            spare: self.balance.spare.try_into().ok()?,
            expected: self.balance.expected.try_into().ok()?,
            size: self.balance.size.try_into().ok()?,
            shared_pool: self.shared_with.first().copied(),
        })
    }

    /// Whether the latest change in the reported capacity, or any after `since`, was a fall that the pool's own
    /// allocations do not explain.
    pub(super) fn fell_unexplained(&self, since: Time) -> bool {
        self.unexplained_alone_at.is_some_and(|at| at >= self.report_changed_at.min(since))
    }

    /// Whether the reported capacity has fallen by all that it could, which proves that it includes every volume.
    pub(super) fn is_fully_reported(&self, shared: &Totals) -> bool {
        let Some(free) = self.free() else { return false };
        let Some(sizes) = self.sizes else { return false };
        sizes.shared.size >= Bytes::from(free) + shared.committed() + shared.erased + shared.slack
    }

    /// After a refusal by the driver, the estimate has proved too high: it starts again at the lower bound.
    pub(super) fn reset_estimates(&mut self) {
        if let Some(sizes) = &mut self.sizes {
            sizes.alone.size = 0;
            sizes.shared.size = 0;
        }
    }

    /// Adds up the ledger. Returns when time alone will next change the totals.
    pub(super) fn tally(&mut self, now: Time) -> Option<Time> {
        let estimated = self.sizes.map(|sizes| sizes.alone.size.max(sizes.shared.size).max(self.balance.size));
        // At the start, a pin larger than the free bytes may be reported already, if the recorded size allows for it.
        let size = |emptied| estimated.unwrap_or(Bytes::from(self.recorded.unwrap_or(0)) - emptied);
        // A fall that Berth could not explain may have been for a request that it heard of only afterwards.
        self.ledger.tally(size, self.unexplained_shared_at.map_or(Time::LONG_AGO, |at| at + VIEW_SKEW), now)
    }

    /// Clamps the size and derives the balance. Returns when to do so again.
    pub(super) fn rebalance(&mut self, inputs: &BalanceInputs, now: Time) -> Option<Time> {
        let Ledger { reported: Some(reported), totals, allocations, .. } = &self.ledger else {
            self.balance = Balance::default();
            return None;
        };
        let free = Bytes::from(reported.free);
        let is_settled = now >= self.settled_at();
        let bounds_alone = size_bounds(reported, allocations, totals, inputs.offered, is_settled);
        let bounds_shared = size_bounds(reported, allocations, &inputs.shared, inputs.offered, is_settled);

        let sizes = self.sizes.get_or_insert_with(|| Sizes {
            alone: Estimate::start(inputs.recorded.alone, free, bounds_alone, now),
            shared: Estimate::start(inputs.recorded.shared.or(inputs.recorded.alone), free, bounds_shared, now),
        });
        if let Some(known) = self.size_if_shared.take() {
            sizes.shared.size = sizes.shared.size.max(known.min(bounds_shared.upper));
        }
        if totals.departures.disowned > 0 {
            self.shrunk_at = now;
        }
        sizes.alone.apply_departures(totals);
        if sizes.alone.clamp(bounds_alone, now) {
            self.unexplained_alone_at = Some(now);
        }
        sizes.shared.apply_departures(&inputs.shared);
        if sizes.shared.clamp(bounds_shared, now) {
            self.unexplained_shared_at = Some(now);
        }
        if self.shared_with.is_empty() {
            sizes.shared = sizes.alone;
        }

        let if_shared = Remainder::new(sizes.shared.size, &inputs.shared);
        // Alone, a pool takes a shared pool's deletions for a grown disk, and then counts its own new volumes twice.
        let if_alone = if inputs.surely_shared || inputs.moves_with_shared_pools {
            if_shared
        } else {
            Remainder::new(sizes.alone.size, totals)
        };
        let spare = free.min(if_shared.uncommitted).min(if_alone.uncommitted);
        let expected = if reported.is_thin() {
            spare + totals.leaving
        } else {
            if_shared.expected.min(if_alone.expected).max(spare)
        };
        let is_floating =
            |it: &Allocation| matches!(it.stage, Stage::Alternative | Stage::Pinned { floating: true, .. });
        self.balance = Balance {
            spare,
            expected,
            size: if_alone.size,
            slots: reported.slots.map(|slots| slots.saturating_sub(totals.unreported)),
            has_floating_pins: allocations.iter().any(is_floating),
            surely_shared: inputs.surely_shared,
        };

        // An offer can end without an event for this pool, so a size that only offers hold up is measured again soon.
        let rests_on_offers = inputs.offered > 0 && sizes.alone.size > free + totals.committed() + totals.erased;
        let remeasure_at = rests_on_offers.then(|| now + REMEASURE);
        [sizes.alone.next_change(), sizes.shared.next_change(), remeasure_at].into_iter().flatten().min()
    }
}

/// The sizes that agree with the report and with `totals`. Once the report `is_settled`, which is after it has stood
/// for a lag, pins, growth and offers no longer explain a fall in it.
fn size_bounds(
    reported: &ReportedCapacity,
    allocations: &[Allocation],
    totals: &Totals,
    offered: Bytes,
    is_settled: bool,
) -> Bounds {
    if reported.is_thin()
        && let Some(size) = reported.size
    {
        return Bounds::exactly(size.into());
    }
    if let Some(listing) = &reported.listing {
        return Bounds::exactly(size_from_listing(reported, listing.len(), allocations, totals));
    }
    let in_flight = if is_settled { 0 } else { totals.committed() - totals.volumes + totals.slack + offered };
    Bounds::new(reported.free.into(), totals, in_flight, reported.size)
}

/// The size of a pool whose report names the `listed_count` volumes that it includes.
///
/// A listing gives no sizes. If Berth knows every volume in it, whatever else is in use must be their growth.
fn size_from_listing(
    reported: &ReportedCapacity,
    listed_count: usize,
    allocations: &[Allocation],
    totals: &Totals,
) -> Bytes {
    let listed = || allocations.iter().filter(|it| it.report_status == ReportStatus::Listed && it.end().is_none());
    let unconfirmed_growth = |allocation: &Allocation| {
        let volume = allocation.volume()?;
        Some(allocation.bytes.saturating_sub(volume.confirmed_bytes).saturating_add(volume.growth))
    };
    let least = Bytes::from(reported.free) + totals.confirmed_bytes + totals.listed_pins;
    let most = least + listed().filter_map(unconfirmed_growth).map(Bytes::from).sum::<Bytes>();
    match reported.size {
        Some(published) if listed().count() == listed_count => Bytes::from(published).clamp(least, most),
        _ => least,
    }
}
