//! Brings balances up to date, one family of pools at a time.

use super::allocation::Totals;
use super::balance::{BalanceInputs, Pool};
use super::pools::{Capacity, pair};
use crate::placement::index::{Index, PoolId, PoolIds};
use crate::placement::model::Time;
use crate::placement::reservations::Reservations;

impl Capacity {
    /// After a view has changed.
    pub fn thaw(&mut self) {
        self.dirty.append(&mut self.frozen);
    }

    /// A driver may pick a pool by its new figure, and a pin that moves there must not be taken to explain that figure.
    pub fn measure_before_pins_move(&mut self, index: &Index, reservations: &Reservations, id: PoolId, now: Time) {
        let Some(family) = measurable_family(index, id, now) else { return };
        if self.pools(&family).all(|(_, pool)| pool.measured().is_some()) {
            self.measure_family(index, reservations, &family, now);
        }
    }

    /// Returns the pools that have neither a figure nor an allocation any more, and forgets them.
    pub fn measure(&mut self, index: &Index, reservations: &Reservations, now: Time) -> PoolIds {
        self.dirty.extend(std::iter::from_fn(|| self.timers.pop_due(now)));
        self.unplaced_replicas.retain(|_, it| now < it.until);
        let mut unused = PoolIds::new();
        while let Some(id) = self.dirty.pop_first() {
            self.summaries.remove(id);
            let Some(family) = measurable_family(index, id, now) else {
                self.frozen.extend(self.pools.get(id).map(|_| id));
                continue;
            };
            self.measure_family(index, reservations, &family, now);
            let is_unused = |(_, pool): &(_, &Pool)| pool.figure.is_none() && pool.allocations.is_empty();
            for id in PoolIds::from_iter(self.pools(&family).filter(is_unused).map(|(id, _)| id)) {
                self.pools.remove(id);
                for other in &family {
                    self.sharing.remove(&pair(id, *other));
                }
                self.dirty.extend(&family);
                unused.push(id);
            }
        }
        unused
    }

    fn measure_family(&mut self, index: &Index, reservations: &Reservations, family: &[PoolId], now: Time) {
        for &id in family {
            self.dirty.remove(&id);
            let [recorded, _] = self.recorded_sizes(index, id);
            let Some(pool) = self.pools.get_mut(id) else { continue };
            pool.recorded = if pool.sizes.is_none() { recorded } else { pool.recorded };
            self.timers.add(id, pool.tally(now));
        }
        self.pair_twins(index, family, now);
        for &id in family {
            let around = self.surroundings(index, reservations, id);
            self.timers.add(id, self.pools.get_mut(id).and_then(|pool| pool.rebalance(&around, now)));
        }
        let is_proven =
            |id: &PoolId| self.with_shared_pools(*id).all(|(id, pool)| pool.is_fully_reported(&self.shared_totals(id)));
        for id in PoolIds::from_iter(family.iter().copied().filter(is_proven)) {
            self.dirty
                .extend(self.pools.get_mut(id).is_some_and(|it| it.ledger.make_sure(now, |_, _| true)).then_some(id));
        }
        if self.pair_twins(index, family, now) {
            self.dirty.extend(family);
        }
        family.iter().for_each(|id| self.summarise(*id));
    }

    pub(super) fn summarise(&mut self, id: PoolId) {
        match self.pools.get(id).and_then(Pool::summary) {
            Some(summary) => self.summaries.insert(id, summary),
            None => _ = self.summaries.remove(id),
        }
    }

    fn surroundings(&self, index: &Index, reservations: &Reservations, id: PoolId) -> BalanceInputs {
        let (mut shared, surely_shared) = (self.shared_totals(id), self.is_surely_shared(id));
        if let Some(pool) = self.pool(id).filter(|pool| pool.shared_with.len() > 1 && !surely_shared) {
            // Perhaps only some of the twins are this store, so a volume that another one erases may free nothing here.
            shared.departures.disowned += shared.departures.doomed - pool.totals.departures.doomed;
        }
        let offered = self.with_shared_pools(id).map(|(id, _)| reservations.offered_in(id)).sum();
        let (moves_with_twins, recorded) = (self.moves_with_twins(id), self.recorded_sizes(index, id));
        BalanceInputs { shared, surely_shared, moves_with_twins, offered, recorded }
    }

    fn shared_totals(&self, id: PoolId) -> Totals {
        self.with_shared_pools(id).fold(Totals::default(), |sum, (_, pool)| sum + pool.totals)
    }
}

/// Mixing a stale view with a fresh one would corrupt the sizes, so those wait.
fn measurable_family(index: &Index, id: PoolId, now: Time) -> Option<PoolIds> {
    let (entry, views) = (index.pools().get(id)?, index.views());
    let is_whole = index.has_started() && views.essentials_are_whole(now) && views.is_whole(entry.kind, now);
    is_whole.then(|| index.pools().family_of(&entry.key))
}
