//! Changes to a snapshot's pools that no object stands behind, and their undoing.

use smallvec::SmallVec;

use super::allocation::Totals;
use super::balance::{Balance, Pool};
use super::ledger::HiddenThinPool;
use super::pools::Capacity;
use crate::placement::index::PoolId;
use crate::placement::model::{Bytes, Name, ReportedCapacity};

/// A change to a pool that a simulation assumes.
#[derive(Clone, Default)]
pub struct PoolChange {
    /// The bytes taken by volumes that are made or grow. Negative for volumes that are erased.
    pub taken: Bytes,
    /// How many volumes are made, or if negative, erased.
    pub volumes: i32,
    /// The bytes that a new disk adds.
    pub added: Bytes,
    /// The volumes are thin.
    pub thin: bool,
    /// The size of the thin pool that the driver makes for the volume, if the group has none yet.
    pub first_thin_pool: Bytes,
    /// A trait that the pool gets with the volumes.
    pub mark: Option<Name>,
}

impl PoolChange {
    /// One volume is made, or with negative bytes erased.
    pub fn volume(taken: Bytes, thin: bool) -> Self {
        Self { taken, volumes: if taken < 0 { -1 } else { 1 }, thin, ..Self::default() }
    }
}

/// What a pool and its shared pools showed before a change.
pub struct SavedCapacity(SmallVec<[SavedPool; 2]>);

/// The fields of one pool that a [`PoolChange`] can alter.
struct SavedPool {
    id: PoolId,
    balance: Balance,
    totals: Totals,
    reported: Option<ReportedCapacity>,
    hidden: Option<HiddenThinPool>,
}

impl Capacity {
    /// Changes the pool and its shared pools as if the driver had made the change and reported it.
    pub fn assume(&mut self, id: PoolId, change: PoolChange) -> SavedCapacity {
        let save = |(id, pool): (_, &Pool)| SavedPool {
            id,
            balance: pool.balance,
            totals: pool.totals,
            reported: pool.reported.clone(),
            hidden: pool.hidden,
        };
        let before = SavedCapacity(self.with_shared_pools(id).map(save).collect());
        for saved in &before.0 {
            if let Some(pool) = self.pools.get_mut(saved.id) {
                pool.apply(change.clone());
                self.summarise(saved.id);
            }
        }
        before
    }

    /// Undoes [`Self::assume`].
    pub fn restore(&mut self, SavedCapacity(before): SavedCapacity) {
        for saved in before {
            if let Some(pool) = self.pools.get_mut(saved.id) {
                pool.balance = saved.balance;
                pool.ledger.totals = saved.totals;
                pool.ledger.reported = saved.reported;
                pool.ledger.hidden = saved.hidden;
                self.summarise(saved.id);
            }
        }
    }
}

impl Pool {
    fn apply(&mut self, PoolChange { mut taken, volumes, added, thin, first_thin_pool, mark }: PoolChange) {
        if thin && let Some(hidden) = &mut self.ledger.hidden {
            hidden.spare -= taken;
            return;
        }
        let Some(reported) = &mut self.ledger.reported else { return };
        if first_thin_pool > 0 && !reported.is_thin() {
            self.ledger.hidden =
                Some(HiddenThinPool { size: first_thin_pool, spare: first_thin_pool - taken, covered: taken });
            taken = first_thin_pool;
        }
        let balance = &mut self.balance;
        if let Some(mark) = mark {
            reported.traits = reported.traits.with([(mark, Name::default())]);
        }
        self.ledger.totals.volumes += taken;
        balance.size += added;
        // A thin pool reports unwritten space, which a new volume does not move.
        let free = Bytes::from(reported.free) + added - if reported.is_thin() { 0 } else { taken };
        let spare = if reported.is_thin() {
            free.min(balance.size - self.ledger.totals.committed())
        } else {
            balance.spare + added - taken
        };
        balance.expected += spare - balance.spare;
        balance.spare = spare;
        reported.free = free.clamp(0, u64::MAX.into()) as u64;
        for slots in [&mut reported.slots, &mut balance.slots].into_iter().flatten() {
            *slots = slots.saturating_sub_signed(volumes);
        }
    }
}
