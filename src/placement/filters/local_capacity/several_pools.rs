//! Where the driver chooses among pools, the outcome depends on the order in which it takes the waiting claims.

use itertools::Itertools;

use super::packing::{Bin, Filling, Item};
use super::reserved_storage::Optimism;
use super::space::{LocalCapacity, Takes};
use crate::placement::capacity::{Allocation, Pool, Purpose, ReportStatus, Stage};
use crate::placement::index::{ClassEntry, NodeEntry, PoolId, PoolIds};
use crate::placement::model::{Bytes, Preference, Uid};

impl LocalCapacity<'_> {
    pub(super) fn fits_whatever_the_driver_picks(
        &self,
        node: &NodeEntry,
        optimism: Optimism,
        victims: &[Uid],
        takes: &Takes,
    ) -> bool {
        let (index, capacity, mut groups) = (self.facts.index, self.facts.capacity, Vec::new());
        let mut item = |bytes: u64, pools: PoolIds, class: Option<&ClassEntry>| {
            let group = class.and_then(ClassEntry::one_to_a_pool).cloned().map_or(0, |name| {
                groups.extend((!groups.contains(&name)).then(|| name.clone()));
                1 << (groups.iter().position(|own| *own == name).unwrap_or(0) % 64)
            });
            let preference = class.map_or(Preference::Any, ClassEntry::preference);
            Item { bytes: bytes.into(), pools, headroom: Default::default(), preference, group }
        };
        let is_to_land =
            |(it, purpose, _): &(&Allocation, _, _)| *purpose == Purpose::Pin && it.showing != ReportStatus::Listed;
        let mut items = Vec::new();
        for (pin, _, bytes) in capacity.pools(&node.pools).flat_map(|(_, pool)| pool.parts()).filter(is_to_land) {
            let class = pin.owner.claim(index).and_then(|it| index.class_of(&it.claim));
            items.push(item(bytes, capacity.pools_of(pin.owner).into(), class));
        }
        for hold in self.holds.under(optimism) {
            let here = node.pools.iter().copied().filter(|id| hold.pools.contains(*id)).collect();
            items.push(item(hold.bytes, here, index.classes().get(&hold.class)));
        }
        // Other pods' claims land before any victim has gone, so the room that it leaves cannot draw them away.
        let victims = if items.iter().any(Item::has_choice) { &[] } else { victims };
        for (need, take) in self.needs.iter().zip(takes).filter(|(_, take)| !take.pools.is_empty()) {
            let headroom =
                capacity.pools(&take.pools).map(|(_, pool)| need.class.policy.headroom.of(pool.balance.size));
            items.push(Item { headroom: headroom.collect(), ..item(need.cost, take.pools.clone(), Some(need.class)) });
        }
        let bin = |(id, pool): (PoolId, &Pool)| {
            let figure = pool.figure.as_ref().filter(|figure| !figure.closed)?;
            let to_land = pool.totals.pins - pool.totals.listed_pins;
            let unpinned = optimism.spare(pool) + self.freed_by(victims, id, optimism) + to_land;
            let is_capped = optimism < Optimism::AfterFreeing && victims.is_empty();
            let free = if is_capped { unpinned.min(figure.free.into()) } else { unpinned };
            let pins = pool.allocations.iter().filter(|it| matches!(it.stage, Stage::Pinned { .. })).count() as u32;
            let slots = figure.slots.zip(pool.balance.slots).map(|(published, left)| published.min(left + pins));
            let unreported = Bytes::from(figure.free) + pool.totals.leaving + pool.totals.erased;
            let marks = groups.iter().positions(|mark| figure.traits.get(mark).is_some());
            let groups = marks.fold(0, |groups, at| groups | 1 << (at % 64));
            let (free, most) = (free - self.unplaced_replica_bytes_in(id, optimism), free.max(unreported));
            Some(Bin { id, state: Filling { free, most, used: figure.used.into(), slots, groups } })
        };
        self.packer.always_fits(&Vec::from_iter(capacity.pools(&node.pools).filter_map(bin)), items)
    }
}
