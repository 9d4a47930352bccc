//! A table of values that are found by id, key, tag or label selector.
//!
//! # Example
//!
//! `insert(a)` returns the id (slot 0, birth 1). After `remove`, `insert(b)` reuses the slot and returns (slot 0,
//! birth 2). The old id now finds nothing, as its birth differs.
//!
//! For the selector `app=db, tier=prod`, [`Table::prepare_for`] starts to index the keys `app` and `tier`. If 3 pods in
//! the namespace have `app=db` and 900 have `tier=prod`, [`Table::selected_by`] takes the rarer tag, and tests the
//! whole selector on those 3 pods only.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::sync::Arc;

use derive_where::derive_where;
use fixedbitset::FixedBitSet;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use itertools::{Either, Itertools};

use super::id::{Id, IdSet};
use super::slots::Slots;
use super::tag::{Tag, TagIndex};
use crate::placement::model::{Labels, Name, Requirement, Selector};

/// The most label keys that a table indexes. Each new one costs a pass over the table.
const MAX_LABEL_KEYS: usize = 64;

/// Says how a table finds a value.
pub trait Entry: Clone {
    type Key: Eq + Hash;

    /// The value's unique key, if it has one. It must not change while the value is in a table.
    fn key(&self) -> Option<&Self::Key> {
        None
    }

    /// The tags under which [`Table::tagged`] finds the value.
    fn tags(&self) -> impl Iterator<Item = Tag> {
        std::iter::empty()
    }

    /// The namespace and labels by which selectors find it.
    fn labels(&self) -> Option<(&Name, &Labels)> {
        None
    }
}

/// Values that are found by id, key, tag or selector. It keeps its indexes in step with them, so no look-up can drift.
#[derive_where(Clone, Default)]
pub struct Table<V> {
    values: Slots<V>,
    vacant: Vec<u32>,
    /// The birth of each slot's value. It is apart from the values so that an id is checked without touching them.
    births: Arc<Vec<Option<NonZeroU32>>>,
    last_birth: u32,
    /// Slots by the hash of their value's key, without a second copy of each key.
    by_key: Arc<HashTable<u32>>,
    hasher: RandomState,
    index: TagIndex,
    /// The label keys that selectors have used, and `None` for the namespace alone. Others are left out to save memory.
    label_keys: Vec<Option<Name>>,
}

/// The value's own tags, and those of its labels that have one of these keys.
fn tags_of<'a, V: Entry>(value: &'a V, keys: &'a [Option<Name>]) -> impl Iterator<Item = Tag> {
    let of_labels = value.labels().into_iter().flat_map(move |(namespace, labels)| {
        keys.iter().filter_map(move |key| match key {
            Some(key) => Some(Tag::of_label(Some(namespace), Some((key, labels.get(key)?)))),
            None => Some(Tag::of_label(Some(namespace), None)),
        })
    });
    value.tags().chain(of_labels)
}

impl<V: Entry> Table<V> {
    pub fn get(&self, id: Id<V>) -> Option<&V> {
        let value = self.values.get(id.slot())?;
        if self.id_at(id.slot()) == Some(id) { Some(value) } else { None }
    }

    pub fn id_at(&self, slot: usize) -> Option<Id<V>> {
        Some(Id { slot: slot as u32, birth: (*self.births.get(slot)?)?, of: PhantomData })
    }

    fn at(&self, slot: usize) -> Option<(Id<V>, &V)> {
        self.id_at(slot).zip(self.values.get(slot))
    }

    pub fn count(&self) -> usize {
        self.slots() - self.vacant.len()
    }

    /// The number of slots, vacant ones included.
    pub fn slots(&self) -> usize {
        self.births.len()
    }

    /// All values in the order of their slots, which depends only on the order of past calls.
    pub fn iter(&self) -> impl Iterator<Item = (Id<V>, &V)> {
        (0..self.slots()).filter_map(|slot| self.at(slot))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.values.iter().map(|(_, value)| value)
    }

    pub fn set_of(&self, ids: impl IntoIterator<Item = Id<V>>) -> IdSet<V> {
        let slots = FixedBitSet::with_capacity(self.slots());
        let mut set = IdSet { slots, last_birth: self.last_birth, of: PhantomData };
        for id in ids {
            set.insert(id);
        }
        set
    }

    /// The ids in the set whose values are still in the table.
    pub fn members(&self, set: &IdSet<V>) -> impl Iterator<Item = Id<V>> {
        set.slots.ones().filter_map(|slot| self.id_at(slot)).filter(|id| !set.predates(*id))
    }

    /// The values with this tag. Tags can collide, so the caller must test each value.
    pub fn tagged(&self, tag: Tag) -> impl Iterator<Item = (Id<V>, &V)> {
        self.index.slots(tag).filter_map(|slot| self.at(slot))
    }

    /// The values with any of these tags, each once and in the order of slots.
    pub fn tagged_any(&self, tags: impl IntoIterator<Item = Tag>) -> std::vec::IntoIter<(Id<V>, &V)> {
        let mut found = tags.into_iter().flat_map(|tag| self.tagged(tag)).collect_vec();
        found.sort_unstable_by_key(|(id, _)| *id);
        found.dedup_by_key(|(id, _)| *id);
        found.into_iter()
    }

    /// The values in the namespace that match the selector. It scans the table unless [`Self::prepare_for`] has indexed
    /// one of the selector's keys, or the namespace alone.
    pub fn selected_by(&self, namespace: &Name, selector: &Selector) -> impl Iterator<Item = &V> {
        let is_indexed = |key: Option<&Name>| self.label_keys.iter().any(|own| own.as_ref() == key);
        let mut lists = selector.lists().filter(|list| is_indexed(Some(&list.key))).peekable();
        let candidates = if lists.peek().is_some() || is_indexed(None) {
            Either::Left(self.tagged_any(self.rarest(Some(namespace), lists)))
        } else {
            Either::Right(self.iter())
        };
        let matches = move |(own, labels): (&Name, &Labels)| own == namespace && selector.matches(labels);
        candidates.map(|(_, value)| value).filter(move |value| value.labels().is_some_and(matches))
    }

    /// The tags of the `In` requirement that the fewest values in this table meet, or without any requirement the tag
    /// of the namespace. Whatever meets all of the requirements has one of these tags.
    pub fn rarest<'a>(&self, namespace: Option<&Name>, lists: impl Iterator<Item = &'a Requirement>) -> Vec<Tag> {
        // Counting further would cost more than a poor choice does.
        const ENOUGH: usize = 64;
        let count = |tags: &Vec<Tag>| tags.iter().flat_map(|tag| self.tagged(*tag)).take(ENOUGH).count();
        let rarest = lists.map(|list| Tag::of_values(namespace, list)).min_by_key(count);
        rarest.unwrap_or_else(|| vec![Tag::of_label(namespace, None)])
    }

    /// Starts to index the label keys that these selectors list values of. For a selector that lists none, it indexes
    /// the namespace.
    pub fn prepare_for<'a>(&mut self, selectors: impl Iterator<Item = &'a Selector>) {
        let known = self.label_keys.len();
        for selector in selectors {
            let keys = selector.lists().map(|list| Some(list.key.clone())).pad_using(1, |_| None);
            for key in keys {
                if self.label_keys.len() < MAX_LABEL_KEYS && !self.label_keys.contains(&key) {
                    self.label_keys.push(key);
                }
            }
        }
        if self.label_keys.len() == known {
            return;
        }
        for (slot, value) in self.values.iter() {
            self.index.insert(tags_of(value, self.label_keys.get(known..).unwrap_or_default()), slot);
        }
    }

    pub fn insert(&mut self, value: V) -> Id<V> {
        let birth = NonZeroU32::new(self.last_birth.wrapping_add(1)).unwrap_or(NonZeroU32::MIN);
        let slot = self.vacant.pop().map_or(self.slots(), |slot| slot as usize);
        self.index.insert(tags_of(&value, &self.label_keys), slot);
        if let Some(hash) = value.key().map(|key| self.hasher.hash_one(key)) {
            let rehash = |slot: &u32| {
                self.values.get(*slot as usize).and_then(V::key).map_or(0, |key| self.hasher.hash_one(key))
            };
            Arc::make_mut(&mut self.by_key).insert_unique(hash, slot as u32, rehash);
        }
        self.values.insert(slot, value);
        let births = Arc::make_mut(&mut self.births);
        match births.get_mut(slot) {
            Some(reused) => *reused = Some(birth),
            None => births.push(Some(birth)),
        }
        self.last_birth = birth.get();
        Id { slot: slot as u32, birth, of: PhantomData }
    }

    /// Changes a value, and files it under its new tags. `None` if the value has been removed.
    pub fn edit<T>(&mut self, id: Id<V>, change: impl FnOnce(&mut V) -> T) -> Option<T> {
        let before: smallvec::SmallVec<[Tag; 8]> = tags_of(self.get(id)?, &self.label_keys).collect();
        let value = self.values.get_mut(id.slot())?;
        let result = change(value);
        if !tags_of(value, &self.label_keys).eq(before.iter().copied()) {
            self.index.remove(before, id.slot());
            self.index.insert(tags_of(value, &self.label_keys), id.slot());
        }
        Some(result)
    }

    pub fn remove(&mut self, id: Id<V>) -> Option<V> {
        self.get(id)?;
        *Arc::make_mut(&mut self.births).get_mut(id.slot())? = None;
        let value = self.values.remove(id.slot())?;
        self.vacant.push(id.slot);
        self.index.remove(tags_of(&value, &self.label_keys), id.slot());
        if let Some(key) = value.key() {
            let hash = self.hasher.hash_one(key);
            if let Ok(found) = Arc::make_mut(&mut self.by_key).find_entry(hash, |slot| *slot == id.slot) {
                found.remove();
            }
        }
        Some(value)
    }

    pub fn entry(&self, key: &V::Key) -> Option<(Id<V>, &V)> {
        let has_key = |slot: &u32| self.values.get(*slot as usize).and_then(V::key) == Some(key);
        self.at(*self.by_key.find(self.hasher.hash_one(key), has_key)? as usize)
    }

    pub fn id(&self, key: &V::Key) -> Option<Id<V>> {
        self.entry(key).map(|(id, _)| id)
    }

    pub fn find(&self, key: &V::Key) -> Option<&V> {
        self.entry(key).map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Entry for &str {
        type Key = Self;

        fn key(&self) -> Option<&Self> {
            Some(self)
        }

        fn tags(&self) -> impl Iterator<Item = Tag> {
            std::iter::once(Tag::of(self))
        }
    }

    #[test]
    fn nothing_that_named_a_removed_value_names_the_next_in_its_slot() {
        let mut table = Table::default();
        let old = table.insert("old");
        let set = table.set_of([old]);
        table.remove(old);
        let new = table.insert("new");

        assert_eq!(old.slot(), new.slot());
        assert_eq!((table.get(old), table.get(new)), (None, Some(&"new")));
        assert!(!set.contains(new) && table.members(&set).next().is_none());
        assert_eq!(table.tagged(Tag::of("old")).count(), 0);
        assert_eq!((table.id(&"old"), table.id(&"new")), (None, Some(new)));
        assert_eq!(table.remove(old), None);
    }

    #[test]
    fn a_clone_and_its_original_change_apart() {
        let mut table = Table::default();
        let [kept, removed] = ["kept", "removed"].map(|value| table.insert(value));
        let mut clone = table.clone();
        table.remove(removed);
        clone.remove(kept);
        clone.insert("added");

        assert_eq!(Vec::from_iter(table.values()), [&"kept"]);
        assert_eq!(Vec::from_iter(clone.values()), [&"added", &"removed"]);
        let tagged = |table: &Table<_>| ["kept", "removed", "added"].map(|it| table.tagged(Tag::of(it)).count());
        assert_eq!([tagged(&table), tagged(&clone)], [[1, 0, 0], [0, 1, 1]]);
    }
}
