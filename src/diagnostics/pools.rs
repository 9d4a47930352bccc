//! The pools that an operator must act on.

use super::pool_usage::PoolUsage;
use crate::placement::capacity::Allocation;
use crate::placement::filters::Facts;
use crate::placement::model::{Bytes, Provisioning};
use crate::quantity::human;

/// A volume should be able to grow by one part in this many.
const GROWTH: Bytes = 10;

pub const POOL_BROKEN: &str = "PoolBroken";
pub const POOL_FULL: &str = "PoolFull";

pub struct PoolProblem {
    pub code: &'static str,
    pub message: String,
    pub fix: String,
}

pub fn problem_of_pool(
    Facts { index, capacity, .. }: Facts<'_>,
    PoolUsage { id, place, .. }: &PoolUsage<'_>,
) -> Option<PoolProblem> {
    let pool = capacity.pool(*id)?;
    if let Some(defect) = pool.figure.as_ref().filter(|figure| !figure.is_thin()).and_then(|figure| figure.defect) {
        let fix = format!("Look at the pool on {place}, and at the log of the driver there.");
        return Some(PoolProblem {
            code: POOL_BROKEN,
            message: format!("It {defect}, so it takes no new volume."),
            fix,
        });
    }
    let is_cramped = |it: &&Allocation| {
        let class = it.owner.volume(index).and_then(|volume| index.class_of_volume(volume));
        class.is_some_and(|class| {
            let spare = pool.spare_for(class.provisioning() == Provisioning::Thin) + pool.totals.leaving;
            class.class.expands && class.is_managed() && spare * GROWTH < it.bytes.into()
        })
    };
    let large = capacity.same_store(*id).flat_map(|(_, pool)| &pool.allocations);
    let large = large.filter(|it| pool.hidden.is_some() || pool.balance.spare * GROWTH < it.bytes.into());
    let lasting =
        large.filter(|it| it.owner.claim(index).is_some_and(|it| it.claim.owner.is_none() && !it.claim.terminating));
    let largest = lasting.filter(is_cramped).max_by_key(|it| it.bytes)?;
    let message = format!(
        "It has {} left, so {} ({}) could not grow by a tenth.",
        human(pool.balance.spare.max(0)),
        largest.owner.name(index)?,
        human(largest.bytes.into())
    );
    let fix = format!(
        "Add disk to it on {place} before a volume fills up. A headroom keeps other pools from getting so full."
    );
    Some(PoolProblem { code: POOL_FULL, message, fix })
}
