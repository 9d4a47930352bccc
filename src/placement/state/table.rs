use std::hash::Hash;

use slab::Slab;

use crate::placement::Map;

/// Values that are found by key, or by a small id that suits indexes and bit sets. Ids are reused.
#[derive(Debug)]
pub struct Table<K, V> {
    slots: Slab<V>,
    ids: Map<K, u32>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { slots: Slab::new(), ids: Map::default() }
    }
}

impl<K: Eq + Hash, V> Table<K, V> {
    pub fn id(&self, key: &K) -> Option<u32> {
        self.ids.get(key).copied()
    }

    pub fn get(&self, id: u32) -> Option<&V> {
        self.slots.get(id as usize)
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut V> {
        self.slots.get_mut(id as usize)
    }

    pub fn find(&self, key: &K) -> Option<&V> {
        self.get(self.id(key)?)
    }

    /// The key must be new.
    pub fn insert(&mut self, key: K, value: V) -> u32 {
        let id = self.slots.insert(value) as u32;
        self.ids.insert(key, id);
        id
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.slots.try_remove(self.ids.remove(key)? as usize)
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
