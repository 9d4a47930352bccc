//! Bytes and volumes that are held for other pods, beyond what the pools already count.

use std::cell::OnceCell;

use crate::placement::capacity::Pool;
use crate::placement::index::{Index, PoolId, VolumeId};
use crate::placement::model::{Bytes, Map};
use crate::placement::reservations::StorageReservation;

/// How hopeful a check is. Each outlook grants all that the one before does.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Optimism {
    Now,
    AfterClosingOffers,
    AfterAllOffers,
    AfterFreeing,
    WithoutNominations,
}

impl Optimism {
    pub(super) fn spare(self, pool: &Pool) -> Bytes {
        if self >= Self::AfterFreeing { pool.balance.expected } else { pool.balance.spare }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct ReservedInPool {
    pub bytes: u64,
    pub volumes: u32,
    pub floating: bool,
}

#[derive(Default)]
pub struct ReservedStorage {
    /// Each with the first outlook under which it is gone.
    pub list: Vec<(Optimism, StorageReservation)>,
    /// By outlook, and then by the pool's slot.
    by_pool: [OnceCell<Vec<ReservedInPool>>; Optimism::WithoutNominations as usize],
    volumes: Map<VolumeId, Optimism>,
}

impl ReservedStorage {
    pub fn new(list: Vec<(Optimism, StorageReservation)>) -> Self {
        let volumes = list.iter().flat_map(|(gone, hold)| hold.volumes.iter().map(|volume| (*volume, *gone))).collect();
        Self { list, volumes, ..Self::default() }
    }

    pub(super) fn keep(&self, volume: VolumeId, optimism: Optimism) -> bool {
        self.volumes.get(&volume).is_some_and(|gone| optimism < *gone)
    }

    pub(super) fn under(&self, optimism: Optimism) -> impl Iterator<Item = &StorageReservation> {
        self.list.iter().filter(move |(gone, _)| optimism < *gone).map(|(_, hold)| hold)
    }

    #[inline]
    pub(super) fn on(&self, index: &Index, pool: PoolId, optimism: Optimism) -> ReservedInPool {
        let sums = self.by_pool.get(optimism as usize).map(|sums| sums.get_or_init(|| self.add_up(index, optimism)));
        sums.and_then(|sums| sums.get(pool.slot()).copied()).unwrap_or_default()
    }

    fn add_up(&self, index: &Index, optimism: Optimism) -> Vec<ReservedInPool> {
        let mut sums =
            vec![ReservedInPool::default(); self.under(optimism).next().map_or(0, |_| index.pools().slots())];
        for hold in self.under(optimism) {
            for pool in index.pools().members(&hold.pools) {
                let Some(held) = sums.get_mut(pool.slot()) else { continue };
                *held = ReservedInPool {
                    bytes: held.bytes.saturating_add(hold.bytes),
                    volumes: held.volumes + 1,
                    floating: held.floating || hold.floating,
                };
            }
        }
        sums
    }
}
