//! Waiting for things to happen, and watching that they do not.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous for a busy machine, yet well below the five minutes after which kube-scheduler retries a pod unasked.
pub const PATIENCE: Duration = Duration::from_secs(90);

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Polls until `probe` gives a value. `what` completes the sentence "gave up waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, probe) {
        Some(value) => value,
        None => panic!("gave up waiting for {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Fails if `holds` is false at any look during `period`. A slow machine makes this look less often, never fail.
#[track_caller]
pub fn assert_stays(what: &str, period: Duration, mut holds: impl FnMut() -> bool) {
    assert!(poll(period, || (!holds()).then_some(())).is_none(), "no longer true: {what}");
}

/// Polls until `probe` gives a value or `limit` has passed.
pub fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    loop {
        let is_last_look = Instant::now() >= deadline;
        let value = probe();
        if value.is_some() || is_last_look {
            return value;
        }
        sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
