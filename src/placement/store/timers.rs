//! A queue of deadlines by key.

use std::cmp::Reverse;
use std::hash::Hash;

use derive_where::derive_where;
use priority_queue::PriorityQueue;

use crate::placement::model::Time;

/// Keys that fall due. Each key has at most one time.
#[derive(Clone)]
#[derive_where(Default)]
pub struct Timers<K: Hash + Eq>(PriorityQueue<K, Reverse<Time>>);

impl<K: Hash + Eq> Timers<K> {
    /// Sets the key's time, unless it already has an earlier one. `None` does nothing.
    pub fn add(&mut self, key: K, at: impl Into<Option<Time>>) {
        if let Some(at) = at.into() {
            self.0.push_increase(key, Reverse(at));
        }
    }

    pub fn remove(&mut self, key: &K) {
        self.0.remove(key);
    }

    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        self.0.pop_if(|_, Reverse(at)| *at <= now).map(|(key, _)| key)
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.0.peek().is_some_and(|(_, Reverse(at))| *at <= now)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
