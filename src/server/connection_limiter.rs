//! A listener's limit on connections. When it is reached the longest idle one goes, so idlers cannot keep a probe out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// Hands out a fixed number of slots, one for each connection.
pub struct ConnectionLimiter {
    free: Arc<Semaphore>,
    /// The connections that may be closed to make space, by when each was last used.
    evictable: Mutex<BTreeMap<u64, CancellationToken>>,
    uses: AtomicU64,
}

/// One connection's share of the limit, which is given back when it is dropped.
pub struct ConnectionSlot {
    limiter: Arc<ConnectionLimiter>,
    last_use: AtomicU64,
    evicted: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

impl ConnectionLimiter {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { free: Arc::new(Semaphore::new(count)), evictable: Mutex::default(), uses: AtomicU64::new(0) })
    }

    /// Takes a slot, and evicts the longest idle connection if none is free. `None` if every connection is kept.
    pub async fn take(self: &Arc<Self>) -> Option<ConnectionSlot> {
        if self.free.available_permits() == 0 && !self.evict() {
            return None;
        }
        let permit = self.free.clone().acquire_owned().await.ok()?;
        let evicted = CancellationToken::new();
        let now = self.tick();
        self.evictable.lock().insert(now, evicted.clone());
        Some(ConnectionSlot { limiter: self.clone(), last_use: now.into(), evicted, _permit: permit })
    }

    /// Returns whether there was one to evict.
    fn evict(&self) -> bool {
        self.evictable.lock().pop_first().map(|(_, token)| token.cancel()).is_some()
    }

    /// The next value of a counter that orders uses, in place of a clock.
    fn tick(&self) -> u64 {
        self.uses.fetch_add(1, Ordering::Relaxed)
    }
}

impl ConnectionSlot {
    pub async fn until_evicted(&self, connection: impl Future<Output = ()>) {
        self.evicted.run_until_cancelled(connection).await;
    }

    pub fn note_use(&self) {
        let mut evictable = self.limiter.evictable.lock();
        let now = self.limiter.tick();
        if let Some(token) = evictable.remove(&self.last_use.swap(now, Ordering::Relaxed)) {
            evictable.insert(now, token);
        }
    }

    /// From now on it is never evicted.
    pub fn keep(&self) {
        self.limiter.evictable.lock().remove(&self.last_use.load(Ordering::Relaxed));
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.keep();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_longest_idle_goes_first_and_a_kept_one_never() {
        let limiter = ConnectionLimiter::new(3);
        let [kept, used, idle] = [limiter.take().await, limiter.take().await, limiter.take().await].map(Option::unwrap);
        kept.keep();
        used.note_use();
        assert!(limiter.evict());
        assert_eq!([&kept, &used, &idle].map(|it| it.evicted.is_cancelled()), [false, false, true]);
        used.keep();
        assert!(limiter.take().await.is_none());
    }
}
