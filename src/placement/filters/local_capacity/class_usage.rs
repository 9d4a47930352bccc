//! How full a class is as a whole, which the strategy `auto` goes by.

use crate::placement::filters::facts::Facts;
use crate::placement::index::ClassEntry;
use crate::placement::model::Bytes;

/// Past this share of a class in use, room for growth would be taken from the large volumes that are still to come.
const PLENTY_BELOW: f64 = 0.55;

/// A summary of all the pools of one class.
#[derive(Clone, Copy)]
pub(super) struct ClassUsage {
    /// Less than [`PLENTY_BELOW`] of the class's bytes are in use.
    pub has_plenty: bool,
    /// The size of the largest pool, in bytes. At least 1, as it is a divisor.
    pub largest_pool: f64,
}

pub(super) fn usage_of(Facts { index, capacity, .. }: Facts<'_>, class: &ClassEntry) -> ClassUsage {
    let mut spare = 0;
    let mut size = 0;
    let mut largest = 1;
    for node in index.nodes().values() {
        for (_, pool) in capacity.pools(node.pools_for(&class.class.name)) {
            spare += pool.balance.spare.max(0);
            size += pool.balance.size;
            largest = pool.balance.size.max(largest);
        }
    }
    ClassUsage { has_plenty: to_float(size - spare) < PLENTY_BELOW * to_float(size), largest_pool: to_float(largest) }
}

/// Bytes as a float, with 0 for a negative count. It goes through `i64`, which converts many times faster than `i128`.
pub(super) fn to_float(bytes: Bytes) -> f64 {
    i64::try_from(bytes.max(0)).unwrap_or(i64::MAX) as f64
}
