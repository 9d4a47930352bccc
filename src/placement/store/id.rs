//! Typed ids of a table's values, and sets of them.

use std::marker::PhantomData;
use std::num::NonZeroU32;

use derive_where::derive_where;
use fixedbitset::FixedBitSet;

/// Names one value of a table, and none once that has been removed.
///
/// `slotmap` would do but for sets: its own take 32 times the memory of an [`IdSet`], of which each of 20,000 refused
/// pods has one over 5,000 nodes.
#[derive_where(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<V> {
    pub(super) slot: u32,
    /// The table's count of insertions when the value came. It tells apart the values that reuse one slot.
    pub(super) birth: NonZeroU32,
    pub(super) of: PhantomData<fn() -> V>,
}

impl<V> Id<V> {
    /// A small number for a dense array. A later value may get the same.
    pub fn slot(self) -> usize {
        self.slot as usize
    }
}

/// Some of the values that a table had when the set was made. It never contains a later one.
#[derive_where(Clone, Debug, PartialEq)]
pub struct IdSet<V> {
    pub(super) slots: FixedBitSet,
    pub(super) last_birth: u32,
    pub(super) of: PhantomData<fn() -> V>,
}

impl<V> IdSet<V> {
    pub fn insert(&mut self, id: Id<V>) {
        self.slots.grow_and_insert(id.slot());
    }

    pub fn contains(&self, id: Id<V>) -> bool {
        self.slots.contains(id.slot()) && !self.predates(id)
    }

    /// Whether the set was made before the value was inserted into its table.
    pub fn predates(&self, id: Id<V>) -> bool {
        self.last_birth < id.birth.get()
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.slots.is_subset(&other.slots)
    }

    /// Whether the two sets have a slot in common.
    pub fn meets(&self, other: &Self) -> bool {
        !self.slots.is_disjoint(&other.slots)
    }

    pub fn count(&self) -> usize {
        self.slots.count_ones(..)
    }
}
