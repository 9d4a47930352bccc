//! The table of all pools, and the look-ups into it.

use std::collections::{BTreeMap, BTreeSet};

use super::allocation::AllocationOwner;
use super::balance::{Pool, Summary};
use crate::placement::index::{ClaimId, PoolEntry, PoolId, PoolIds, VolumeEntry};
use crate::placement::model::{Bytes, Map, Name, Time};
use crate::placement::store::{Column, Timers};

/// Whether two reported pools are one store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sharing {
    /// The operator or the classes' parameters say that they are one store.
    Configured,
    /// Their reports have been equal, so they may be one store.
    Suspected {
        /// One pool's report has been seen to follow the other's claims.
        followed: bool,
        differing_since: Option<Time>,
    },
    /// They count as two, but have differed for less than a lag, so one report may only be late.
    Doubted {
        since: Time,
        /// What the store would hold if they are one after all.
        size: Bytes,
    },
    Apart,
}

/// The key of two pools in `Capacity::sharing`, which is the same in either order.
pub(super) fn pair(a: PoolId, b: PoolId) -> (PoolId, PoolId) {
    (a.min(b), a.max(b))
}

/// Replicas of a volume that is being made, whose nodes the driver has yet to show.
#[derive(Clone, PartialEq)]
pub struct UnplacedReplicas {
    pub class: Name,
    /// The size of each replica.
    pub bytes: u64,
    pub count: u32,
    pub(super) until: Time,
}

/// Every pool, with its allocations and its balance.
#[derive(Clone, Default)]
pub struct Capacity {
    pub(super) pools: Column<PoolEntry, Pool>,
    pub(super) summaries: Column<PoolEntry, Summary>,
    /// The pools that each pinned claim has an allocation in, the expected one first.
    of_pins: Map<ClaimId, PoolIds>,
    /// The pools that each PV has an allocation in.
    of_volumes: Column<VolumeEntry, PoolIds>,
    pub(super) unplaced_replicas: Map<AllocationOwner, UnplacedReplicas>,
    /// Keyed by [`pair`].
    pub(super) sharing: BTreeMap<(PoolId, PoolId), Sharing>,
    /// The pools that must be measured again.
    pub(super) dirty: BTreeSet<PoolId>,
    /// Dirty, but not to be measured until the views that they depend on are whole.
    pub(super) frozen: BTreeSet<PoolId>,
    /// When time alone makes each pool dirty.
    pub(super) timers: Timers<PoolId>,
    pub(super) driver_refusals: u64,
}

impl Capacity {
    pub fn pool(&self, id: PoolId) -> Option<&Pool> {
        self.pools.get(id)
    }

    pub fn pools<'a>(&'a self, ids: impl IntoIterator<Item = &'a PoolId>) -> impl Iterator<Item = (PoolId, &'a Pool)> {
        ids.into_iter().filter_map(|id| Some((*id, self.pools.get(*id)?)))
    }

    #[inline]
    pub fn summary(&self, id: PoolId) -> Option<&Summary> {
        self.summaries.get(id)
    }

    /// The pools that the claim or PV has an allocation in, the expected one first.
    pub fn pools_of(&self, owner: AllocationOwner) -> &[PoolId] {
        match owner {
            AllocationOwner::Claim(id) => self.of_pins.get(&id).map_or(&[], |pools| pools),
            AllocationOwner::Volume(id) => self.of_volumes.get(id).map_or(&[], |pools| pools),
        }
    }

    /// The bytes that the claim or PV has committed in each of its pools now.
    pub fn shares_of(&self, owner: AllocationOwner) -> impl Iterator<Item = (PoolId, Bytes)> {
        self.pools(self.pools_of(owner)).filter_map(move |(id, pool)| {
            let parts = pool.parts().filter(|(it, ..)| it.owner == owner);
            let counted = parts.filter(|(_, purpose, _)| purpose.counts());
            Some((id, counted.map(|(.., bytes)| Bytes::from(bytes)).reduce(|sum, bytes| sum + bytes)?))
        })
    }

    /// Returns the pools that the owner had before.
    pub(super) fn set_pools_of(&mut self, owner: AllocationOwner, pools: PoolIds) -> PoolIds {
        let before = self.pools_of(owner).into();
        match owner {
            AllocationOwner::Claim(id) if pools.is_empty() => _ = self.of_pins.remove(&id),
            AllocationOwner::Claim(id) => _ = self.of_pins.insert(id, pools),
            AllocationOwner::Volume(id) => self.of_volumes.insert(id, pools),
        }
        before
    }

    pub fn unplaced_replicas(&self, now: Time) -> impl Iterator<Item = (AllocationOwner, &UnplacedReplicas)> {
        self.unplaced_replicas.iter().filter(move |(_, it)| now < it.until).map(|(owner, it)| (*owner, it))
    }

    /// How many claims the drivers have refused since the start.
    pub fn driver_refusals(&self) -> u64 {
        self.driver_refusals
    }

    /// The pool, and its shared pools if they are surely the same store.
    pub fn same_store(&self, id: PoolId) -> impl Iterator<Item = (PoolId, &Pool)> {
        let is_sure = self.pool(id).is_some_and(|pool| pool.balance.surely_shared);
        self.with_shared_pools(id).take(if is_sure { usize::MAX } else { 1 })
    }

    /// The pool first, and then those that are or may be the same store.
    pub fn with_shared_pools(&self, id: PoolId) -> impl Iterator<Item = (PoolId, &Pool)> {
        self.pool(id).into_iter().flat_map(move |pool| std::iter::once((id, pool)).chain(self.pools(&pool.shared_with)))
    }

    /// Replaces the size estimate with "free minus pins", to show that the estimate is needed.
    #[cfg(test)]
    pub fn forget_estimate(&mut self, id: PoolId) {
        self.summaries.remove(id);
        if let Some(pool) = self.pools.get_mut(id) {
            pool.balance.spare = i128::from(pool.free().unwrap_or(0)) - pool.totals.pins;
        }
    }

    /// Changes each of the pools that exists, and marks it dirty.
    pub(super) fn edit(&mut self, ids: &[PoolId], mut change: impl FnMut(&mut Pool)) {
        for id in ids {
            if let Some(pool) = self.pools.get_mut(*id) {
                change(pool);
                self.dirty.insert(*id);
            }
        }
    }
}
