//! How well a pod's new volumes would sit on a node's disks, by their class's strategy.
//!
//! With `auto` the closest fit gets 10 points, and the others up to 7. While under 55% of the class is in use, a pool
//! that would keep less than a quarter of its largest volume free comes after all others. With `spread` the points are
//! the share of the pool that is left afterwards, and with `pack` the share used.

use super::class_usage::{ClassUsage, to_float, usage_of};
use super::need::VolumeNeed;
use super::reserved_storage::Optimism;
use super::space::{Leftover, LocalCapacity, NodeRef, Takes};
use crate::placement::index::PoolId;
use crate::placement::model::{Bytes, Strategy};

/// Under the strategy `auto`, a pool should leave its largest volume room to grow by this many percent.
const GROWTH_PERCENT: Bytes = 25;

impl LocalCapacity<'_> {
    /// [`Self::score`] for a caller that has no `Takes` to reuse.
    pub fn score_of(&self, node: NodeRef<'_>) -> Option<f64> {
        self.score(node, &mut Takes::new())
    }

    /// From 0 to 10, by the need that scores worst. `None` if the pod does not fit. `takes` is only memory to work in.
    pub fn score(&self, node: NodeRef<'_>, takes: &mut Takes) -> Option<f64> {
        match self.by_summary(node.1) {
            Some(Leftover { pool, left: left @ 0.., size, .. }) => return Some(self.score_pool(0, pool, left, size)),
            Some(Leftover { hopeless: true, .. }) => return None,
            _ => self.fit(node, Optimism::AfterAllOffers, &[], takes).ok()?,
        }
        let scores =
            self.needs.iter().enumerate().filter_map(|(position, need)| self.score_need(position, need, takes));
        // An Available PV costs no space, and nothing beats that.
        let without_pools = if takes.iter().any(|take| take.volume.is_some()) { 10.0 } else { 0.0 };
        Some(scores.reduce(f64::min).unwrap_or(without_pools))
    }

    /// The score of the pool that the driver is expected to pick for a need. `None` if the need takes from no pool.
    fn score_need(&self, position: usize, need: &VolumeNeed<'_>, takes: &Takes) -> Option<f64> {
        let pools = &takes.get(position)?.pools;
        let in_same_pools = self.needs.iter().zip(takes).filter(|(_, take)| take.pools == *pools);
        let taken: Bytes = in_same_pools.map(|(need, _)| Bytes::from(need.cost)).sum();
        let left_in = |id| self.available(id, need.class, Optimism::Now) - taken;
        let candidates = self.facts.capacity.pools(pools).map(|(id, pool)| (id, left_in(id), pool.balance.size));
        let (pool, left, size) = candidates.min_by_key(|(_, left, _)| need.pool_sort_key(*left))?;
        Some(self.score_pool(position, pool, left, size))
    }

    /// From 0 to 10 by the strategy of a need's class, for a pool of `size` bytes of which the pod would leave `left`.
    fn score_pool(&self, position: usize, pool: PoolId, left: Bytes, size: Bytes) -> f64 {
        let Some(need) = self.needs.get(position) else { return 0.0 };
        let tenths_left = || f64::from((to_float(left) * 10.0 / to_float(size.max(1)) + 0.5).min(10.0) as u8);
        match need.class.policy.strategy {
            Strategy::Spread => tenths_left(),
            Strategy::Pack => 10.0 - tenths_left(),
            Strategy::Auto => {
                let class_usages = self
                    .class_usages
                    .get_or_init(|| self.needs.iter().map(|need| usage_of(self.facts, need.class)).collect());
                class_usages.get(position).map_or(0.0, |usage| self.closeness_of_fit(*usage, pool, left))
            }
        }
    }

    /// The strategy `auto`. A pool that leaves room for growth scores from 5 to 10, and the higher the less is left.
    /// Any other scores below 5, and the higher the more is left.
    fn closeness_of_fit(&self, usage: ClassUsage, pool: PoolId, left: Bytes) -> f64 {
        let for_growth =
            if usage.has_plenty { Bytes::from(self.largest_volume_in(pool)) * GROWTH_PERCENT / 100 } else { 0 };
        if left < for_growth {
            5.0 * to_float(left) / to_float(for_growth.max(1))
        } else {
            10.0 - 5.0 * (to_float(left) / usage.largest_pool).min(1.0)
        }
    }

    /// The bytes of the largest among the pod's new volumes and those that stay in the pool.
    fn largest_volume_in(&self, pool: PoolId) -> u64 {
        let allocations = self.facts.capacity.same_store(pool).flat_map(|(_, pool)| &pool.allocations);
        let staying = allocations.filter(|allocation| allocation.end().is_none()).map(|allocation| allocation.bytes);
        staying.chain(self.needs.iter().map(|need| need.cost)).max().unwrap_or(0)
    }
}
