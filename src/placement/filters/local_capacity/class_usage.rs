//! How full a class is as a whole, which the strategy `auto` goes by.

use crate::placement::filters::facts::Facts;
use crate::placement::index::ClassEntry;
use crate::placement::model::Bytes;

/// Past this share of a class in use, room for growth would be taken from the large volumes that are still to come.
const PLENTY_BELOW: f64 = 0.55;

/// Of all the pools of one class.
#[derive(Clone, Copy)]
pub(super) struct ClassUsage {
    pub has_plenty: bool,
    pub largest_pool: f64,
}

pub(super) fn usage_of(Facts { index, capacity, .. }: Facts<'_>, class: &ClassEntry) -> ClassUsage {
    let pools = index.nodes().values().flat_map(|node| capacity.pools(node.pools_for(&class.class.name)));
    let (spare, size, largest) = pools.fold((0, 0, 1), |(spare, size, largest), (_, pool)| {
        (spare + pool.balance.spare.max(0), size + pool.balance.size, pool.balance.size.max(largest))
    });
    ClassUsage { has_plenty: real(size - spare) < PLENTY_BELOW * real(size), largest_pool: real(largest) }
}

/// By way of 64 bits, which converts many times faster.
pub(super) fn real(bytes: Bytes) -> f64 {
    i64::try_from(bytes.max(0)).unwrap_or(i64::MAX) as f64
}
