//! The estimate of a pool's size, and the bounds that move it. `balance.rs` has a worked example.

use super::allocation::Totals;
use crate::placement::model::durations::VIEW_SKEW;
use crate::placement::model::{Bytes, Time};

/// The size of a pool that is Kubernetes' to use, inferred from reports of free bytes that have no timestamp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub size: Bytes,
    /// How much of `size` is a recent rise. The reported capacity can rise for an erased volume before the watch of PVs
    /// says so, which looks just like a grown disk; such a rise is taken back when the news arrives.
    unproven: Bytes,
    /// When `unproven` can no longer be taken back.
    proven_at: Time,
    /// The least that `size` has been since the start.
    least: Bytes,
}

/// The sizes that agree with the reported capacity and the allocations.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub lower: Bytes,
    pub upper: Bytes,
}

impl Bounds {
    pub fn exactly(size: Bytes) -> Self {
        Self { lower: size, upper: size }
    }

    /// `in_flight` is what the report may include although it has no PV yet. `published` is the driver's own size,
    /// which caps both bounds.
    pub fn new(free: Bytes, totals: &Totals, in_flight: Bytes, published: Option<u64>) -> Self {
        let cap = published.map_or(Bytes::MAX, |size| free.max(size.into()));
        Self {
            lower: cap.min(free + totals.confirmed_bytes),
            upper: cap.min(free + totals.volumes + totals.erased + in_flight),
        }
    }
}

impl Estimate {
    /// Starts from a recorded size, or else at the lower bound.
    pub fn start(recorded: Option<u64>, free: Bytes, bounds: Bounds, now: Time) -> Self {
        let size = recorded.map_or(free, Bytes::from).min(bounds.upper);
        let mut estimate = Self { size, unproven: 0, proven_at: now, least: 0 };
        estimate.clamp(bounds, now);
        Self { least: estimate.size, ..estimate }
    }

    /// The size to write into a record. It leaves out a rise that may yet be taken back, which a restarted Berth would
    /// not know to do.
    pub fn for_record(&self) -> Bytes {
        (self.size - self.unproven).max(self.least).min(self.size)
    }

    /// Accounts for volumes that have left since the last clamp.
    pub fn apply_departures(&mut self, totals: &Totals) {
        let mistaken = self.unproven.min(totals.departures.deleted);
        self.unproven -= mistaken;
        self.size -= mistaken + totals.departures.disowned;
    }

    /// Returns whether the size had to fall, which means that something unknown took space.
    pub fn clamp(&mut self, bounds: Bounds, now: Time) -> bool {
        if now >= self.proven_at {
            self.unproven = 0;
        }
        let before = self.size;
        self.size = before.min(bounds.upper).max(bounds.lower);
        self.unproven = (self.unproven + self.size - before).max(0);
        self.least = self.least.min(self.size);
        if self.size > before {
            self.proven_at = now + VIEW_SKEW;
        }
        self.size < before
    }

    /// When a recent rise becomes final, if there is one.
    pub fn next_change(&self) -> Option<Time> {
        (self.unproven > 0).then_some(self.proven_at)
    }
}
