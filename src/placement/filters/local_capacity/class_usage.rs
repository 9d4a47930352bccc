//! How full a class is as a whole, which the strategy `auto` goes by.

use crate::placement::filters::facts::Facts;
use crate::placement::index::ClassEntry;
use crate::placement::model::Bytes;

/// Past this share of a class in use, room for growth would be taken from the large volumes that are still to come.
const PLENTY_BELOW: f64 = 0.55;

/// This many nodes show how full a class is, and every pod would pay for looking at more.
const NODES_LOOKED_AT: usize = 128;

/// A summary of the pools of one class.
#[derive(Clone, Copy)]
pub(super) struct ClassUsage {
    /// Less than [`PLENTY_BELOW`] of the class's bytes are in use.
    pub has_plenty: bool,
    /// The size of the largest pool, in bytes. At least 1, as it is a divisor.
    pub largest_pool: f64,
}

pub(super) fn usage_of(facts: Facts<'_>, class: &ClassEntry) -> ClassUsage {
    // An odd step does not fall in with nodes that were made in pairs.
    let step = (facts.index.nodes().slots() / NODES_LOOKED_AT) | 1;
    let (usage, pools) = usage_by_step(facts, class, step);
    // A class may be on only a few of the nodes.
    if step == 1 || pools >= NODES_LOOKED_AT / 4 { usage } else { usage_by_step(facts, class, 1).0 }
}

/// The usage of the pools on one node in every `step`, and how many pools those are.
fn usage_by_step(Facts { index, capacity, .. }: Facts<'_>, class: &ClassEntry, step: usize) -> (ClassUsage, usize) {
    let mut pools = 0;
    let mut spare = 0;
    let mut size = 0;
    let mut largest = 1;
    let nodes = index.nodes();
    for node in (0..nodes.slots()).step_by(step).filter_map(|slot| nodes.get(nodes.id_at(slot)?)) {
        for (_, pool) in capacity.pools(node.pools_for(&class.class.name)) {
            spare += pool.balance.spare.max(0);
            pools += 1;
            size += pool.balance.size;
            largest = pool.balance.size.max(largest);
        }
    }
    let has_plenty = to_float(size - spare) < PLENTY_BELOW * to_float(size);
    (ClassUsage { has_plenty, largest_pool: to_float(largest) }, pools)
}

/// Bytes as a float, with 0 for a negative count. It goes through `i64`, which converts many times faster than `i128`.
pub(super) fn to_float(bytes: Bytes) -> f64 {
    i64::try_from(bytes.max(0)).unwrap_or(i64::MAX) as f64
}
