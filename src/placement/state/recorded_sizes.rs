//! Where a pool's estimate starts after a restart: at the size in its newest record.

use super::State;
use crate::placement::ledger::{Leftover, Payer};
use crate::placement::*;

impl State {
    /// The pool's size alone and if shared.
    pub(super) fn recorded_sizes(&self, pool: &Pool) -> [Option<u64>; 2] {
        // A retained PV that has been deleted since then has made the pool smaller, by an unknown amount.
        let still_holds = |record: &&Record| {
            record.retained_volumes.is_none_or(|counted| counted.get() <= self.retained_volumes(pool, record.time))
        };
        let alone = self.newest_record(pool).filter(still_holds);
        let of_twins = self.with_twins(pool).filter_map(|pool| self.newest_record(pool));
        let shared = of_twins.max_by_key(|record| record.time).filter(still_holds);
        [alone.and_then(|it| it.pool_bytes), shared.and_then(|it| it.shared_bytes.or(it.pool_bytes))]
    }

    fn newest_record(&self, pool: &Pool) -> Option<&Record> {
        // A claim that the driver refused keeps the record of its former node for a moment.
        let on_site =
            |record: &&Record| self.nodes.find(&record.node).is_some_and(|it| pool.key.site.contains(&it.node.labels));
        let about_pool = |record: &&Record| record.pool.as_ref() == Some(&pool.key.name) && record.pool_bytes.is_some();
        let records = pool.charges.iter().filter_map(|charge| self.claim_behind(charge.payer)?.record());
        records.filter(on_site).filter(about_pool).max_by_key(|record| record.time)
    }

    /// The retained volumes that were made by a time, in the pool and in all that could be its twins.
    pub(in crate::placement) fn retained_volumes(&self, pool: &Pool, made_by: Time) -> usize {
        let is_counted = |payer| match payer {
            Payer::Volume(id) => {
                self.volumes.get(id).is_some_and(|it| it.volume.retained && it.volume.created <= made_by)
            }
            Payer::Claim(_) => false,
        };
        let count = |pool: &Pool| {
            let deleted = pool.remnants.iter().filter(|remnant| remnant.kind == Leftover::Retained);
            pool.charges.iter().filter(|charge| is_counted(charge.payer)).count() + deleted.count()
        };
        self.family_of(pool).iter().filter_map(|id| self.pools.get(*id)).map(count).sum()
    }
}
