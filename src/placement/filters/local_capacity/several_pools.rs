//! Turns a node's pools, and the claims that have yet to land in them, into bins and items for `packing`.
//!
//! Where the driver chooses among pools, the outcome depends on the order in which it takes those claims.

use super::packing::{Bin, Filling, Item};
use super::reserved_storage::Optimism;
use super::space::{LocalCapacity, Takes};
use crate::placement::capacity::{Pool, Purpose, ReportStatus, Stage};
use crate::placement::index::{ClassEntry, NodeEntry, PoolId, PoolIds};
use crate::placement::model::{Bytes, Name, Preference, Uid};

impl LocalCapacity<'_> {
    /// Whether the pod's claims, and those pinned to the node or reserved there, all fit in every order.
    pub(super) fn fits_whatever_the_driver_picks(
        &self,
        node: &NodeEntry,
        optimism: Optimism,
        victims: &[Uid],
        takes: &Takes,
    ) -> bool {
        let index = self.facts.index;
        let capacity = self.facts.capacity;
        let mut groups = Groups::default();
        let mut items = Vec::new();
        for (allocation, purpose, bytes) in capacity.pools(&node.pools).flat_map(|(_, pool)| pool.parts()) {
            if purpose == Purpose::Pin && allocation.report_status != ReportStatus::Listed {
                let class = allocation.owner.claim(index).and_then(|entry| index.class_of(&entry.claim));
                items.push(item(bytes, capacity.pools_of(allocation.owner).into(), class, &mut groups));
            }
        }
        for reservation in self.reserved.under(optimism) {
            let here = node.pools.iter().copied().filter(|id| reservation.pools.contains(*id)).collect();
            items.push(item(reservation.bytes, here, index.classes().get(&reservation.class), &mut groups));
        }
        // Other pods' claims land before any victim has gone, so the space that it leaves cannot draw them away.
        let victims = if items.iter().any(Item::has_choice) { &[] } else { victims };
        for (need, take) in self.needs.iter().zip(takes).filter(|(_, take)| !take.pools.is_empty()) {
            let mut own = item(need.cost, take.pools.clone(), Some(need.class), &mut groups);
            let headroom = &need.class.policy.headroom;
            own.headroom = capacity.pools(&take.pools).map(|(_, pool)| headroom.of(pool.balance.size)).collect();
            items.push(own);
        }
        let bins = capacity.pools(&node.pools).filter_map(|(id, pool)| self.bin(id, pool, optimism, victims, &groups));
        self.packer.always_fits(&Vec::from_iter(bins), items)
    }

    /// The pool as it is before any of the items has landed. `None` if it takes no volumes.
    fn bin(&self, id: PoolId, pool: &Pool, optimism: Optimism, victims: &[Uid], groups: &Groups) -> Option<Bin> {
        let reported = pool.reported.as_ref().filter(|reported| !reported.closed)?;
        // The pool's balance counts pinned claims. Here they are items, so their bytes and slots are given back.
        let pinned_bytes = pool.totals.pins - pool.totals.listed_pins;
        let pins = pool.allocations.iter().filter(|it| matches!(it.stage, Stage::Pinned { .. })).count() as u32;
        let slots = reported.slots.zip(pool.balance.slots).map(|(published, left)| published.min(left + pins));
        let mut free = optimism.spare(pool) + self.freed_by(victims, id, optimism) + pinned_bytes;
        if optimism < Optimism::AfterFreeing && victims.is_empty() {
            free = free.min(reported.free.into()); // Nothing is assumed to be freed, so the driver has no more.
        }
        let free_once_erased = Bytes::from(reported.free) + pool.totals.leaving + pool.totals.erased;
        let state = Filling {
            free: free - self.unplaced_replica_bytes_in(id, optimism),
            most: free.max(free_once_erased),
            used: reported.used.into(),
            slots,
            groups: groups.bits_where(|mark| reported.traits.get(mark).is_some()),
        };
        Some(Bin { id, state })
    }
}

/// A claim as an item, without headroom.
fn item(bytes: u64, pools: PoolIds, class: Option<&ClassEntry>, groups: &mut Groups) -> Item {
    Item {
        bytes: bytes.into(),
        pools,
        headroom: Default::default(),
        preference: class.map_or(Preference::Any, ClassEntry::preference),
        group: class.and_then(ClassEntry::one_to_a_pool).map_or(0, |mark| groups.bit_of(mark)),
    }
}

/// Gives a bit to each *mark*: a trait that a pool gets with a volume of some class, after which it takes no second.
#[derive(Default)]
struct Groups(Vec<Name>);

impl Groups {
    /// Adds the mark if it is new. Past 64 marks, bits are shared.
    fn bit_of(&mut self, mark: &Name) -> u64 {
        let position = self.0.iter().position(|known| known == mark).unwrap_or(self.0.len());
        if position == self.0.len() {
            self.0.push(mark.clone());
        }
        1 << (position % 64)
    }

    fn bits_where(&self, has_mark: impl Fn(&Name) -> bool) -> u64 {
        let mut bits = 0;
        for (position, mark) in self.0.iter().enumerate() {
            if has_mark(mark) {
                bits |= 1 << (position % 64);
            }
        }
        bits
    }
}
