//! A driver's refusal shows that a pool holds less than its figure says, for as long as nothing changes there.

use std::time::Duration;

use crate::placement::{Key, Name, Time};

/// Foreign use can end without the figure ever moving, so a claim is tried again in the end. TopoLVM, the slowest to
/// notice such use, has measured its groups again by then.
const LIFE: Duration = Duration::from_secs(15 * 60);
/// The provisioner measures again after a refusal, and no second try should overtake that figure.
const LEAST_LIFE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct DriverRefusal {
    pub claim: Key,
    pub node: Name,
    /// It has yet to reach its least life.
    pub is_news: bool,
    class: Name,
    bytes: u64,
    seen: Time,
    outdated: bool,
}

impl DriverRefusal {
    pub fn new(claim: Key, class: Name, node: Name, bytes: u64, now: Time) -> Self {
        Self { claim, node, is_news: true, class, bytes, seen: now, outdated: false }
    }

    /// A tenant can fake a refusal by unpinning a claim, so one reaches no other namespace.
    pub fn covers(&self, claim: &Key, class: &Name, bytes: u64) -> bool {
        bytes >= self.bytes && claim.namespace == self.claim.namespace && *class == self.class
    }

    /// Something has changed in the pool.
    pub fn outdate(&mut self) {
        self.outdated = true;
    }

    /// Returns whether it still stands.
    pub fn age(&mut self, now: Time) -> bool {
        self.is_news = now < self.seen + LEAST_LIFE;
        self.is_news || (!self.outdated && now < self.seen + LIFE)
    }

    pub fn deadlines(&self) -> [Time; 2] {
        [self.seen + LEAST_LIFE, self.seen + LIFE]
    }
}
