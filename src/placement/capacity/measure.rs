//! Brings balances up to date, one family of pools at a time.
//!
//! A family is the pools of one source on the same nodes. Only those can be shared pools.

use super::allocation::Totals;
use super::balance::{BalanceInputs, Pool};
use super::pools::{Capacity, pair};
use crate::placement::index::{Index, PoolId, PoolIds};
use crate::placement::model::Time;
use crate::placement::reservations::Reservations;

impl Capacity {
    /// Makes the frozen pools dirty again. Call it after a view has changed.
    pub fn thaw(&mut self) {
        self.dirty.append(&mut self.frozen);
    }

    /// Measures a pool whose report has changed, before claims are followed. A driver may pick a pool by its new
    /// reported capacity, and a pin that moves there must not be taken to explain that report.
    pub fn measure_before_pins_move(&mut self, index: &Index, reservations: &Reservations, id: PoolId, now: Time) {
        let Some(family) = measurable_family(index, id, now) else { return };
        if self.pools(&family).all(|(_, pool)| pool.measured().is_some()) {
            self.measure_family(index, reservations, &family, now);
        }
    }

    /// Measures every dirty pool. Forgets and returns those that have neither a report nor an allocation any more.
    pub fn measure(&mut self, index: &Index, reservations: &Reservations, now: Time) -> PoolIds {
        self.dirty.extend(std::iter::from_fn(|| self.timers.pop_due(now)));
        self.unplaced_replicas.retain(|_, it| now < it.until);
        let mut unused = PoolIds::new();
        while let Some(id) = self.dirty.pop_first() {
            self.summaries.remove(id);
            let Some(family) = measurable_family(index, id, now) else {
                if self.pools.get(id).is_some() {
                    self.frozen.insert(id);
                }
                continue;
            };
            self.measure_family(index, reservations, &family, now);
            let is_unused = |(_, pool): &(_, &Pool)| pool.reported.is_none() && pool.allocations.is_empty();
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

    /// Tallies the family's ledgers, decides which of its pools are shared, and derives their balances.
    fn measure_family(&mut self, index: &Index, reservations: &Reservations, family: &[PoolId], now: Time) {
        for &id in family {
            self.dirty.remove(&id);
            let recorded = self.recorded_sizes(index, id);
            let Some(pool) = self.pools.get_mut(id) else { continue };
            if pool.sizes.is_none() {
                pool.recorded = recorded.alone;
            }
            self.timers.add(id, pool.tally(now));
        }
        self.update_sharing(index, family, now);
        for &id in family {
            let inputs = self.balance_inputs(index, reservations, id);
            if let Some(pool) = self.pools.get_mut(id) {
                self.timers.add(id, pool.rebalance(&inputs, now));
            }
        }
        self.confirm_fully_reported(family, now);
        // Rebalancing may have shown that one pool's report follows another's claims.
        if self.update_sharing(index, family, now) {
            self.dirty.extend(family);
        }
        for &id in family {
            self.summarise(id);
        }
    }

    /// Confirms all volumes of each store whose reports have fallen by all that they could.
    fn confirm_fully_reported(&mut self, family: &[PoolId], now: Time) {
        let is_proven =
            |id: &PoolId| self.with_shared_pools(*id).all(|(id, pool)| pool.is_fully_reported(&self.shared_totals(id)));
        for id in PoolIds::from_iter(family.iter().copied().filter(is_proven)) {
            if let Some(pool) = self.pools.get_mut(id)
                && pool.ledger.confirm_volumes(now, |_, _| true)
            {
                self.dirty.insert(id);
            }
        }
    }

    /// Brings the pool's entry in `summaries` up to date.
    pub(super) fn summarise(&mut self, id: PoolId) {
        match self.pools.get(id).and_then(Pool::summary) {
            Some(summary) => self.summaries.insert(id, summary),
            None => _ = self.summaries.remove(id),
        }
    }

    fn balance_inputs(&self, index: &Index, reservations: &Reservations, id: PoolId) -> BalanceInputs {
        let mut shared = self.shared_totals(id);
        let surely_shared = self.is_surely_shared(id);
        if !surely_shared
            && let Some(pool) = self.pool(id)
            && pool.shared_with.len() > 1
        {
            // Perhaps only some of the shared pools are this store, so a volume erased in one may free nothing here.
            shared.departures.disowned += shared.departures.deleted - pool.totals.departures.deleted;
        }
        BalanceInputs {
            shared,
            surely_shared,
            moves_with_shared_pools: self.moves_with_shared_pools(id),
            offered: self.with_shared_pools(id).map(|(id, _)| reservations.offered_in(id)).sum(),
            recorded: self.recorded_sizes(index, id),
        }
    }

    /// The totals of the pool and its shared pools, added up.
    fn shared_totals(&self, id: PoolId) -> Totals {
        self.with_shared_pools(id).fold(Totals::default(), |sum, (_, pool)| sum + pool.totals)
    }
}

/// The pool's family, or `None` while a view is stale: mixing it with a fresh one would corrupt the sizes.
fn measurable_family(index: &Index, id: PoolId, now: Time) -> Option<PoolIds> {
    let entry = index.pools().get(id)?;
    let views = index.views();
    let is_whole = index.has_started() && views.essentials_are_whole(now) && views.is_whole(entry.kind, now);
    is_whole.then(|| index.pools().family_of(&entry.key))
}
