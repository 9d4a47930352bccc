//! A pool's size is written into its claims' records, and its estimate starts at the newest after a restart.

use std::num::NonZeroU32;

use super::allocation::{Allocation, Stage};
use super::pools::Capacity;
use crate::placement::index::{Index, PoolId};
use crate::placement::model::{Bytes, Record, Time};

impl Capacity {
    pub fn write_size(&self, index: &Index, id: PoolId, record: &mut Record) {
        let Some((pool, sizes)) = self.pool(id).and_then(|pool| Some((pool, pool.sizes?))) else { return };
        let stuck_in_twins: Bytes = self.with_shared_pools(id).map(|(_, pool)| pool.stuck_bytes()).sum();
        let [alone, shared] =
            [sizes.alone.for_record() - pool.stuck_bytes(), sizes.shared.for_record() - stuck_in_twins]
                .map(|it| it.try_into().ok());
        (record.pool_bytes, record.shared_bytes) = (alone, shared.filter(|_| shared != alone));
        record.retained_volumes = NonZeroU32::new(self.retained_volumes(index, id, Time::NEVER));
    }

    /// The size alone and if shared, for a pool that has not been measured yet.
    pub(super) fn recorded_sizes(&self, index: &Index, id: PoolId) -> [Option<u64>; 2] {
        if self.pool(id).is_none_or(|pool| pool.sizes.is_some()) {
            return [None, None];
        }
        // A retained PV that has been deleted since then has made the pool smaller, by an unknown amount.
        let still_holds = |record: &&Record| {
            record.retained_volumes.is_none_or(|counted| counted.get() <= self.retained_volumes(index, id, record.time))
        };
        let alone = self.newest_record(index, id).filter(still_holds);
        let of_twins = self.with_shared_pools(id).filter_map(|(id, _)| self.newest_record(index, id));
        let shared = of_twins.max_by_key(|record| record.time).filter(still_holds);
        [alone.and_then(|it| it.pool_bytes), shared.and_then(|it| it.shared_bytes.or(it.pool_bytes))]
    }

    fn newest_record<'a>(&self, index: &'a Index, id: PoolId) -> Option<&'a Record> {
        let key = &index.pools().get(id)?.key;
        // A claim that the driver refused keeps the record of its former node for a moment.
        let on_site =
            |record: &&Record| index.nodes().find(&record.node).is_some_and(|it| key.site.contains(&it.node.labels));
        let about_pool = |record: &&Record| record.pool.as_ref() == Some(&key.name) && record.pool_bytes.is_some();
        let records = self.pool(id)?.allocations.iter().filter_map(|it| it.owner.claim(index)?.record());
        records.filter(on_site).filter(about_pool).max_by_key(|record| record.time)
    }

    /// The retained volumes that were made by a time, in the pool and in all that could be its twins.
    fn retained_volumes(&self, index: &Index, id: PoolId, made_by: Time) -> u32 {
        let family = index.pools().get(id).map(|entry| index.pools().family_of(&entry.key)).unwrap_or_default();
        let is_counted = |it: &&Allocation| {
            matches!(it.stage, Stage::Disowned { .. })
                || it.owner.volume(index).is_some_and(|volume| volume.retained && volume.created <= made_by)
        };
        self.pools(&family).flat_map(|(_, pool)| &pool.allocations).filter(is_counted).count() as u32
    }
}
