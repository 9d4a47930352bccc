//! A pool's size is written into its claims' records, and its estimate starts at the newest after a restart.
//!
//! Without a record it starts at its lower bound. A record does not count if a retained PV that it knew of has been
//! deleted since. If the newest record does not show such a PV, the estimate starts too high.

use std::num::NonZeroU32;

use super::allocation::{Allocation, Stage};
use super::balance::RecordedSizes;
use super::pools::Capacity;
use crate::placement::index::{Index, PoolId};
use crate::placement::model::{Bytes, Record, Time};

impl Capacity {
    /// Puts the pool's size into a record that is about to be written.
    pub fn write_size(&self, index: &Index, id: PoolId, record: &mut Record) {
        let Some(pool) = self.pool(id) else { return };
        let Some(sizes) = pool.sizes else { return };
        let stuck_if_shared: Bytes = self.with_shared_pools(id).map(|(_, pool)| pool.stuck_bytes()).sum();
        let alone = u64::try_from(sizes.alone.for_record() - pool.stuck_bytes()).ok();
        let shared = u64::try_from(sizes.shared.for_record() - stuck_if_shared).ok();
        record.pool_bytes = alone;
        record.shared_bytes = if shared == alone { None } else { shared };
        record.retained_volumes = NonZeroU32::new(self.retained_volumes(index, id, Time::NEVER));
    }

    /// The sizes in the newest records, for a pool that has not been measured yet.
    pub(super) fn recorded_sizes(&self, index: &Index, id: PoolId) -> RecordedSizes {
        if self.pool(id).is_none_or(|pool| pool.sizes.is_some()) {
            return RecordedSizes::default();
        }
        // A retained PV that has been deleted since then has made the pool smaller, by an unknown amount.
        let still_holds = |record: &&Record| {
            record.retained_volumes.is_none_or(|counted| counted.get() <= self.retained_volumes(index, id, record.time))
        };
        let alone = self.newest_record(index, id).filter(still_holds);
        let of_shared_pools = self.with_shared_pools(id).filter_map(|(id, _)| self.newest_record(index, id));
        let shared = of_shared_pools.max_by_key(|record| record.time).filter(still_holds);
        RecordedSizes {
            alone: alone.and_then(|record| record.pool_bytes),
            shared: shared.and_then(|record| record.shared_bytes.or(record.pool_bytes)),
        }
    }

    /// The newest record that gives this pool's size, among the claims that are allocated in it.
    fn newest_record<'a>(&self, index: &'a Index, id: PoolId) -> Option<&'a Record> {
        let key = &index.pools().get(id)?.key;
        // A claim that the driver refused keeps the record of its previous node for a moment.
        let is_on_pools_node = |record: &&Record| {
            index.nodes().find(&record.node).is_some_and(|it| key.node_selector.contains(&it.node.labels))
        };
        let about_pool = |record: &&Record| record.pool.as_ref() == Some(&key.name) && record.pool_bytes.is_some();
        let records = self.pool(id)?.allocations.iter().filter_map(|it| it.owner.claim(index)?.record());
        records.filter(is_on_pools_node).filter(about_pool).max_by_key(|record| record.time)
    }

    /// Counts the retained volumes that were made by `made_by`, in the pool and in all that could share its store.
    fn retained_volumes(&self, index: &Index, id: PoolId, made_by: Time) -> u32 {
        let family = index.pools().get(id).map(|entry| index.pools().family_of(&entry.key)).unwrap_or_default();
        let is_counted = |it: &&Allocation| {
            matches!(it.stage, Stage::Disowned { .. })
                || it.owner.volume(index).is_some_and(|volume| volume.retained && volume.created <= made_by)
        };
        self.pools(&family).flat_map(|(_, pool)| &pool.allocations).filter(is_counted).count() as u32
    }
}
