//! The pools that an operator must act on.

use super::pool_usage::PoolUsage;
use crate::placement::capacity::Allocation;
use crate::placement::filters::Facts;
use crate::placement::index::PoolId;
use crate::placement::model::{Bytes, Provisioning};
use crate::quantity::human;

/// A pool counts as full once its free bytes are less than an expandable volume's size divided by this.
const GROWTH_DIVISOR: Bytes = 10;

pub const POOL_BROKEN: &str = "PoolBroken";
pub const POOL_FULL: &str = "PoolFull";

/// What is wrong with a pool, and what the operator should do about it.
pub struct PoolProblem {
    pub code: &'static str,
    pub message: String,
    pub fix: String,
    pub shortfall: Option<Shortfall>,
}

/// A pool, and the bytes that it lacks.
#[derive(Clone, Copy, Debug)]
pub struct Shortfall {
    pub pool: PoolId,
    pub bytes: Bytes,
}

/// Reports a pool that the driver calls defective, or else one in which a volume could not grow by a tenth.
pub fn problem_of_pool(
    Facts { index, capacity, .. }: Facts<'_>,
    PoolUsage { id, place, .. }: &PoolUsage<'_>,
) -> Option<PoolProblem> {
    let pool = capacity.pool(*id)?;
    if let Some(reported) = &pool.reported
        && !reported.is_thin()
        && let Some(defect) = reported.defect
    {
        let fix = format!("Look at the pool on {place}, and at the log of the driver there.");
        return Some(PoolProblem {
            code: POOL_BROKEN,
            message: format!("It {defect}, so it takes no new volume."),
            fix,
            shortfall: None,
        });
    }
    // A cheap test, which rules out most volumes before any look-up.
    let is_large = |allocation: &&Allocation| {
        pool.hidden.is_some() || pool.balance.spare * GROWTH_DIVISOR < allocation.bytes.into()
    };
    let has_lasting_claim = |allocation: &&Allocation| {
        allocation.owner.claim(index).is_some_and(|entry| entry.claim.owner.is_none() && !entry.claim.terminating)
    };
    let cannot_grow = |allocation: &&Allocation| {
        let class = allocation.owner.volume(index).and_then(|volume| index.class_of_volume(volume));
        class.is_some_and(|class| {
            let free = pool.spare_for(class.provisioning() == Provisioning::Thin) + pool.totals.leaving;
            class.class.expands && class.is_managed() && free * GROWTH_DIVISOR < allocation.bytes.into()
        })
    };
    let allocations = capacity.same_store(*id).flat_map(|(_, pool)| &pool.allocations);
    let largest = allocations
        .filter(is_large)
        .filter(has_lasting_claim)
        .filter(cannot_grow)
        .max_by_key(|allocation| allocation.bytes)?;
    let message = format!(
        "It has {} left, so {} ({}) could not grow by a tenth.",
        human(pool.balance.spare.max(0)),
        largest.owner.name(index)?,
        human(largest.bytes.into())
    );
    let fix = format!(
        "Add disk to it on {place} before a volume fills up. A headroom keeps other pools from getting so full."
    );
    let bytes = Bytes::from(largest.bytes) / GROWTH_DIVISOR - pool.balance.spare;
    Some(PoolProblem { code: POOL_FULL, message, fix, shortfall: Some(Shortfall { pool: *id, bytes }) })
}
