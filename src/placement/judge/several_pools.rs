//! Where the driver chooses among pools, the outcome depends on the order in which it takes the waiting claims.

use super::holds::Outlook;
use super::packing::{Bin, Item, always_fits};
use super::space::{Space, Takes};
use crate::placement::capacity::{Pool, Purpose, Stage};
use crate::placement::index::{NodeEntry, PoolId};
use crate::placement::model::{Bytes, Uid};
use crate::placement::reservations::Hold;

impl Space<'_> {
    pub(super) fn fits_whatever_the_driver_picks(
        &self,
        node: &NodeEntry,
        outlook: Outlook,
        victims: &[Uid],
        takes: &Takes,
    ) -> bool {
        let capacity = self.facts.capacity;
        let pins =
            capacity.pools(&node.pools).flat_map(|(_, pool)| pool.parts()).filter(|(_, it, _)| *it == Purpose::Pin);
        let pins = pins.map(|(it, _, bytes)| Item::theirs(bytes, capacity.pools_of(it.payer).into()));
        let here = |hold: &Hold| {
            Item::theirs(hold.bytes, node.pools.iter().copied().filter(|id| hold.pools.contains(*id)).collect())
        };
        let mut items = Vec::from_iter(pins.chain(self.holds.under(outlook).map(here)));
        // Other pods' claims land before any victim has gone, so the room that it leaves cannot draw them away.
        let victims = if items.iter().any(Item::has_choice) { &[] } else { victims };
        let bin = |(id, pool): (PoolId, &Pool)| {
            let figure = pool.figure.as_ref().filter(|figure| !figure.read_only)?;
            let unpinned = outlook.spare(pool) + self.freed_by(victims, id, outlook) + pool.totals.pins;
            let is_capped = outlook < Outlook::AfterFreeing && victims.is_empty();
            let free = if is_capped { unpinned.min(figure.free.into()) } else { unpinned };
            let pins = pool.allocations.iter().filter(|it| matches!(it.stage, Stage::Pinned { .. })).count() as u32;
            let slots = figure.slots.zip(pool.balance.slots).map(|(published, left)| published.min(left + pins));
            let unreported = Bytes::from(figure.free) + pool.totals.leaving + pool.totals.erased;
            Some(Bin { id, free, most: free.max(unreported), slots })
        };
        for (need, take) in self.needs.iter().zip(takes).filter(|(_, take)| !take.pools.is_empty()) {
            let headroom =
                capacity.pools(&take.pools).map(|(_, pool)| need.class.policy.headroom.of(pool.balance.size));
            items.push(Item::ours(need.cost, take.pools.clone(), headroom.collect()));
        }
        always_fits(capacity.pools(&node.pools).filter_map(bin).collect(), items, &self.search_budget)
    }
}
