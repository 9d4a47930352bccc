//! The clock that gives the decision core its time.

use std::time::Instant;

use crate::placement::model::Time;

/// Wall-clock time at the start, and monotonic from then on: a step of the system clock must not age a volume.
pub struct Clock {
    started: Instant,
    origin: Time,
}

impl Clock {
    /// `origin` replaces the present, for a snapshot that should answer as it did when it was taken.
    pub fn start(origin: Option<Time>) -> Self {
        Self { started: Instant::now(), origin: origin.unwrap_or_else(|| jiff::Timestamp::now().into()) }
    }

    pub fn now(&self) -> Time {
        self.origin + self.started.elapsed()
    }
}
