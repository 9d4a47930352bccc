//! How well a pod's new volumes would sit on a node's disks, by their class's strategy.

use super::class_usage::{ClassUsage, real, usage_of};
use super::need::VolumeNeed;
use super::reserved_storage::Optimism;
use super::space::{Leftover, LocalCapacity, NodeRef, Take, Takes};
use crate::placement::index::PoolId;
use crate::placement::model::{Bytes, Strategy};

/// Under the strategy `auto`, a pool should leave its largest volume room to grow by this many percent.
const GROWTH_PERCENT: Bytes = 25;

impl LocalCapacity<'_> {
    pub fn score_of(&self, node: NodeRef<'_>) -> Option<f64> {
        self.score(node, &mut Takes::new())
    }

    /// From 0 to 10, by the pool that does worst.
    pub fn score(&self, node: NodeRef<'_>, takes: &mut Takes) -> Option<f64> {
        match self.by_summary(node.1) {
            Some(Leftover { pool, left: left @ 0.., size, .. }) => return Some(self.rate(0, pool, left, size)),
            Some(Leftover { hopeless: true, .. }) => return None,
            _ => self.fit(node, Optimism::AfterAllOffers, &[], takes).ok()?,
        }
        let paying = || self.needs.iter().zip(takes.iter());
        let score_of = |(position, (need, take)): (usize, (&VolumeNeed<'_>, &Take))| {
            let taken: Bytes =
                paying().filter(|(_, other)| other.pools == take.pools).map(|(it, _)| Bytes::from(it.cost)).sum();
            let pools = self.facts.capacity.pools(&take.pools);
            let afterwards =
                pools.map(|(id, pool)| (id, self.available(id, need.class, Optimism::Now) - taken, pool.balance.size));
            afterwards
                .min_by_key(|(_, left, _)| need.pool_sort_key(*left))
                .map(|(pool, left, size)| self.rate(position, pool, left, size))
        };
        // An existing volume costs no space, and nothing beats that.
        let without_pools = if takes.iter().any(|it| it.volume.is_some()) { 10.0 } else { 0.0 };
        Some(paying().enumerate().filter_map(score_of).reduce(f64::min).unwrap_or(without_pools))
    }

    /// For the need at a position, which would leave so much of a pool.
    fn rate(&self, position: usize, pool: PoolId, left: Bytes, size: Bytes) -> f64 {
        let Some(need) = self.needs.get(position) else { return 0.0 };
        let tenths = || f64::from((real(left) * 10.0 / real(size.max(1)) + 0.5).min(10.0) as u8);
        match need.class.policy.strategy {
            Strategy::Spread => tenths(),
            Strategy::Pack => 10.0 - tenths(),
            Strategy::Auto => {
                let class_usages = self
                    .class_usages
                    .get_or_init(|| self.needs.iter().map(|need| usage_of(self.facts, need.class)).collect());
                class_usages.get(position).map_or(0.0, |supply| self.closeness_of_fit(*supply, pool, left))
            }
        }
    }

    /// Above 5 if the pool's largest volume could still grow, and the higher the less is left. Otherwise the reverse.
    fn closeness_of_fit(&self, ClassUsage { has_plenty, largest_pool }: ClassUsage, pool: PoolId, left: Bytes) -> f64 {
        let stores = self.facts.capacity.same_store(pool).take_while(|_| has_plenty);
        let volumes = stores.flat_map(|(_, pool)| &pool.allocations).filter(|it| it.end().is_none()).map(|it| it.bytes);
        let largest = volumes.chain(self.needs.iter().map(|need| need.cost)).max().unwrap_or(0);
        match if has_plenty { Bytes::from(largest) * GROWTH_PERCENT / 100 } else { 0 } {
            reserve if left < reserve => 5.0 * real(left) / real(reserve.max(1)),
            _ => 10.0 - 5.0 * (real(left) / largest_pool).min(1.0),
        }
    }
}
