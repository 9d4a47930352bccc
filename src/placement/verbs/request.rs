//! One call by the scheduler, and how long its answer may be put off.

use std::time::Duration;

use crate::placement::filters::Undecided;
use crate::placement::model::durations::MAX_WAIT_FOR_WATCH;
use crate::placement::model::{Pod, Time};
use crate::placement::reservations::ReservationId;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub pod: &'a Pod,
    pub arrived: Time,
    /// Changes nothing, and waits for nothing.
    pub dry_run: bool,
}

impl Request<'_> {
    pub(super) fn may_wait(&self, patience: Duration, now: Time) -> bool {
        !self.dry_run && now < self.arrived + patience
    }

    pub(super) fn awaits_news(&self, doubt: &Undecided, now: Time) -> bool {
        !matches!(doubt, Undecided::Stale(_) | Undecided::GangDisplaced) && self.may_wait(MAX_WAIT_FOR_WATCH, now)
    }
}

/// The answer may soon be better, and sooner if the claims of these offers are read.
#[derive(Default)]
pub struct Wait(pub Vec<ReservationId>);
