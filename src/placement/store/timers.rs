//! A queue of deadlines by key.

use std::collections::BTreeMap;
use std::hash::Hash;

use derive_where::derive_where;

use crate::placement::model::{Map, Time};

/// A place in the queue. Of keys with the same time, the one that was added first falls due first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    at: Time,
    serial: u64,
}

/// Keys that fall due. Each key has at most one time.
#[derive(Clone)]
#[derive_where(Default)]
pub struct Timers<K> {
    queue: BTreeMap<Turn, K>,
    turns: Map<K, Turn>,
    last_serial: u64,
}

impl<K: Clone + Hash + Eq> Timers<K> {
    /// Sets the key's time, unless it already has an earlier one. `None` does nothing.
    pub fn add(&mut self, key: K, at: impl Into<Option<Time>>) {
        let Some(at) = at.into() else { return };
        if self.turns.get(&key).is_some_and(|turn| turn.at <= at) {
            return;
        }
        self.last_serial += 1;
        let turn = Turn { at, serial: self.last_serial };
        if let Some(old) = self.turns.insert(key.clone(), turn) {
            self.queue.remove(&old);
        }
        self.queue.insert(turn, key);
    }

    pub fn remove(&mut self, key: &K) {
        if let Some(turn) = self.turns.remove(key) {
            self.queue.remove(&turn);
        }
    }

    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        if !self.is_due(now) {
            return None;
        }
        let (_, key) = self.queue.pop_first()?;
        self.turns.remove(&key);
        Some(key)
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.queue.first_key_value().is_some_and(|(turn, _)| turn.at <= now)
    }

    pub fn count(&self) -> usize {
        self.queue.len()
    }
}
