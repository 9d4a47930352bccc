//! Bytes and Available PVs that are reserved for other pods, beyond what the pools already count.

use std::cell::OnceCell;

use crate::placement::capacity::Pool;
use crate::placement::index::{Index, PoolId, VolumeId};
use crate::placement::model::{Bytes, Map};
use crate::placement::reservations::StorageReservation;

/// What a check assumes to be out of the pod's way. Each level assumes all that the one before does.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Optimism {
    /// Nothing: the cluster as it is.
    Now,
    /// The offers that should close within a second.
    AfterClosingOffers,
    /// All offers, and the replicas that have no node yet.
    AfterAllOffers,
    /// The volumes that are being deleted.
    AfterFreeing,
    /// The reservations of nominated pods, which leaves no reservation at all.
    WithoutNominations,
}

impl Optimism {
    /// The pool's spare bytes at this level, before any reservation.
    pub(super) fn spare(self, pool: &Pool) -> Bytes {
        if self >= Self::AfterFreeing { pool.balance.expected } else { pool.balance.spare }
    }
}

/// The sum of the reservations that may land in one pool.
#[derive(Clone, Copy, Default)]
pub(super) struct ReservedInPool {
    pub bytes: u64,
    pub volumes: u32,
    /// The driver has a choice of pools for one of the claims.
    pub floating: bool,
}

/// The storage reservations that count against one pod.
#[derive(Default)]
pub struct ReservedStorage {
    /// Each reservation, with the first level of optimism at which it is gone.
    pub list: Vec<(Optimism, StorageReservation)>,
    /// Indexed by the level of optimism, and then by the pool's slot. The last level has no reservations to add up.
    by_pool: [OnceCell<Vec<ReservedInPool>>; Optimism::WithoutNominations as usize],
    /// Each reserved PV, with the first level at which it is free.
    volumes: Map<VolumeId, Optimism>,
}

impl ReservedStorage {
    pub fn new(list: Vec<(Optimism, StorageReservation)>) -> Self {
        let volumes = list
            .iter()
            .flat_map(|(gone, reservation)| reservation.volumes.iter().map(|volume| (*volume, *gone)))
            .collect();
        Self { list, volumes, ..Self::default() }
    }

    /// Whether the Available PV is reserved for another pod.
    pub(super) fn has_volume(&self, volume: VolumeId, optimism: Optimism) -> bool {
        self.volumes.get(&volume).is_some_and(|gone| optimism < *gone)
    }

    /// The reservations that still count at this level.
    pub(super) fn under(&self, optimism: Optimism) -> impl Iterator<Item = &StorageReservation> {
        self.list.iter().filter(move |(gone, _)| optimism < *gone).map(|(_, reservation)| reservation)
    }

    #[inline]
    pub(super) fn in_pool(&self, index: &Index, pool: PoolId, optimism: Optimism) -> ReservedInPool {
        let sums = self.by_pool.get(optimism as usize).map(|sums| sums.get_or_init(|| self.add_up(index, optimism)));
        sums.and_then(|sums| sums.get(pool.slot()).copied()).unwrap_or_default()
    }

    /// The sums of all pools, by slot. Empty if nothing is reserved.
    fn add_up(&self, index: &Index, optimism: Optimism) -> Vec<ReservedInPool> {
        if self.under(optimism).next().is_none() {
            return Vec::new();
        }
        let mut sums = vec![ReservedInPool::default(); index.pools().slots()];
        for reservation in self.under(optimism) {
            for pool in index.pools().members(&reservation.pools) {
                let Some(sum) = sums.get_mut(pool.slot()) else { continue };
                *sum = ReservedInPool {
                    bytes: sum.bytes.saturating_add(reservation.bytes),
                    volumes: sum.volumes + 1,
                    floating: sum.floating || reservation.floating,
                };
            }
        }
        sums
    }
}
