//! One call by the scheduler, and how long its answer may be put off.

use std::time::Duration;

use crate::placement::filters::Undecided;
use crate::placement::model::durations::MAX_WAIT_FOR_WATCH;
use crate::placement::model::{Pod, Time};
use crate::placement::reservations::ReservationId;

/// What filter and preempt are asked about. A call that has to [`Wait`] is asked again with the same `arrived`.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub pod: &'a Pod,
    pub arrived: Time,
    /// The call changes nothing, and waits for nothing.
    pub dry_run: bool,
}

impl Request<'_> {
    /// Whether the answer may still be put off, given that the call may take `patience` in all.
    pub(super) fn may_wait(&self, patience: Duration, now: Time) -> bool {
        !self.dry_run && now < self.arrived + patience
    }

    /// Whether to put the answer off, because a watch event may soon let Berth decide.
    pub(super) fn awaits_news(&self, undecided: &Undecided, now: Time) -> bool {
        !matches!(undecided, Undecided::Stale(_) | Undecided::GangDisplaced) && self.may_wait(MAX_WAIT_FOR_WATCH, now)
    }
}

/// "Ask again": the answer may soon be better, and sooner if the claims of these offers are read.
#[derive(Default)]
pub struct Wait(pub Vec<ReservationId>);
