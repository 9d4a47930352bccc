//! Changes to a copy's pools that no object stands behind, and their undoing.

use smallvec::SmallVec;

use super::allocation::Totals;
use super::balance::{Balance, Pool};
use super::ledger::HiddenThinPool;
use super::pools::Capacity;
use crate::placement::index::PoolId;
use crate::placement::model::{Bytes, Name, ReportedCapacity};

#[derive(Clone, Default)]
pub struct PoolChange {
    /// By volumes that are made or grow. It is negative for those that are erased.
    pub taken: Bytes,
    pub volumes: i32,
    /// By a new disk.
    pub added: Bytes,
    /// The volumes are thin.
    pub thin: bool,
    /// A trait that the pool gets with them.
    pub mark: Option<Name>,
}

impl PoolChange {
    /// One is made, or with negative bytes erased.
    pub fn volume(taken: Bytes, thin: bool) -> Self {
        Self { taken, volumes: if taken < 0 { -1 } else { 1 }, thin, ..Self::default() }
    }
}

/// What a pool and its twins showed before a change.
pub struct SavedCapacity(SmallVec<[Shown; 2]>);

type Shown = (PoolId, Balance, Totals, Option<ReportedCapacity>, Option<HiddenThinPool>);

impl Capacity {
    /// As if the driver had done it and had reported so.
    pub fn assume(&mut self, id: PoolId, change: PoolChange) -> SavedCapacity {
        let shown = |(id, pool): (_, &Pool)| (id, pool.balance, pool.totals, pool.figure.clone(), pool.hidden);
        let before = SavedCapacity(self.with_shared_pools(id).map(shown).collect());
        for (id, ..) in &before.0 {
            if let Some(pool) = self.pools.get_mut(*id) {
                pool.apply(change.clone());
                self.summarise(*id);
            }
        }
        before
    }

    pub fn restore(&mut self, SavedCapacity(before): SavedCapacity) {
        for (id, balance, totals, figure, hidden) in before {
            if let Some(pool) = self.pools.get_mut(id) {
                (pool.balance, pool.ledger.totals, pool.ledger.figure, pool.ledger.hidden) =
                    (balance, totals, figure, hidden);
                self.summarise(id);
            }
        }
    }
}

impl Pool {
    fn apply(&mut self, PoolChange { taken, volumes, added, thin, mark }: PoolChange) {
        if let Some(hidden) = self.ledger.hidden.as_mut().filter(|_| thin) {
            hidden.spare -= taken;
            return;
        }
        let (Some(figure), balance) = (&mut self.ledger.figure, &mut self.balance) else { return };
        if let Some(mark) = mark {
            figure.traits = figure.traits.with([(mark, Name::default())]);
        }
        self.ledger.totals.volumes += taken;
        balance.size += added;
        // A thin pool's figure is unwritten space, which a new volume does not move.
        let free = Bytes::from(figure.free) + added - if figure.is_thin() { 0 } else { taken };
        let spare = match figure.is_thin() {
            true => free.min(balance.size - self.ledger.totals.committed()),
            false => balance.spare + added - taken,
        };
        (balance.expected, balance.spare) = (balance.expected + spare - balance.spare, spare);
        figure.free = free.clamp(0, u64::MAX.into()) as u64;
        for slots in [&mut figure.slots, &mut balance.slots].into_iter().flatten() {
            *slots = slots.saturating_sub_signed(volumes);
        }
    }
}
