use std::collections::{BTreeMap, BTreeSet};

use crate::placement::Time;

/// Things that fall due, each at most once.
#[derive(Debug)]
pub struct Agenda<K> {
    times: BTreeMap<K, Time>,
    queue: BTreeSet<(Time, K)>,
}

impl<K> Default for Agenda<K> {
    fn default() -> Self {
        Self { times: BTreeMap::new(), queue: BTreeSet::new() }
    }
}

impl<K: Ord + Copy> Agenda<K> {
    /// An earlier entry for the same key stands.
    pub fn add(&mut self, key: K, at: Time) {
        if self.times.get(&key).is_none_or(|earlier| at < *earlier) {
            self.remove(key);
            self.times.insert(key, at);
            self.queue.insert((at, key));
        }
    }

    pub fn remove(&mut self, key: K) {
        if let Some(at) = self.times.remove(&key) {
            self.queue.remove(&(at, key));
        }
    }

    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        let (_, key) = self.queue.first().copied().filter(|(at, _)| *at <= now)?;
        self.remove(key);
        Some(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.times.keys().copied()
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }
}
