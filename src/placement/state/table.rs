use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

/// A value that carries its own key, which never changes while the value is in a [`Table`].
pub trait Keyed {
    type Key: Eq + Hash;

    fn key(&self) -> &Self::Key;
}

/// Values that are found by key, or by a small id that suits indexes and bit sets. Ids are reused.
#[derive(Debug)]
pub struct Table<V> {
    slots: Slab<V>,
    /// Without a second copy of each key.
    ids: HashTable<u32>,
    hasher: RandomState,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { slots: Slab::new(), ids: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<V: Keyed> Table<V> {
    pub fn id(&self, key: &V::Key) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(key), |id| self.get(*id).is_some_and(|value| value.key() == key)).copied()
    }

    pub fn get(&self, id: u32) -> Option<&V> {
        self.slots.get(id as usize)
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut V> {
        self.slots.get_mut(id as usize)
    }

    pub fn find(&self, key: &V::Key) -> Option<&V> {
        self.get(self.id(key)?)
    }

    /// Its key must be new.
    pub fn insert(&mut self, value: V) -> u32 {
        let id = self.slots.insert(value) as u32;
        let hash = |id: &u32| self.slots.get(*id as usize).map_or(0, |value| self.hasher.hash_one(value.key()));
        self.ids.insert_unique(hash(&id), id, hash);
        id
    }

    pub fn remove(&mut self, key: &V::Key) -> Option<V> {
        let id = self.id(key)?;
        self.ids.find_entry(self.hasher.hash_one(key), |other| *other == id).ok()?.remove();
        self.slots.try_remove(id as usize)
    }

    /// In the order of ids, which depends only on the order of past calls.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &V)> {
        self.slots.iter().map(|(id, value)| (id as u32, value))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.slots.iter().map(|(_, value)| value)
    }

    /// Above every id in use.
    pub fn id_limit(&self) -> usize {
        self.slots.capacity()
    }
}
