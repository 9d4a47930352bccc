//! Keeps one cause that fails many things from flooding the log, without hiding the next cause for long.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::placement::model::Map;

const BETWEEN_LINES: Duration = Duration::from_secs(60);

/// By topic, how often it has happened and when that was last logged.
#[derive(Default)]
pub struct LogRateLimiter(Mutex<Map<&'static str, (u64, Instant)>>);

impl LogRateLimiter {
    /// Counts one more, and returns the count if it is worth a line.
    pub fn count(&self, topic: &'static str, now: Instant) -> Option<u64> {
        let mut topics = self.0.lock();
        let (count, logged_at) = topics.entry(topic).or_insert((0, now));
        *count += 1;
        let is_due = count.is_power_of_two() || now >= *logged_at + BETWEEN_LINES;
        is_due.then(|| {
            *logged_at = now;
            *count
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_thinned_out_and_a_later_cause_is_still_logged() {
        let (thinning, now) = (LogRateLimiter::default(), Instant::now());
        assert_eq!((0..1025).filter_map(|_| thinning.count("record", now)).count(), 11);
        assert_eq!(thinning.count("bind", now), Some(1));
        assert_eq!([0, 1].map(|_| thinning.count("record", now + BETWEEN_LINES)), [Some(1026), None]);
    }
}
