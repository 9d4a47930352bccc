//! Keeps one cause that fails many things from flooding the log, without hiding the next cause for long.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::placement::model::Map;

const BETWEEN_LINES: Duration = Duration::from_secs(60);

/// Decides, for each topic, which of its occurrences are logged.
#[derive(Default)]
pub struct LogRateLimiter(Mutex<Map<&'static str, Occurrences>>);

/// How often one topic has happened, and when that was last logged.
struct Occurrences {
    count: u64,
    logged_at: Instant,
}

impl LogRateLimiter {
    /// Counts one more occurrence. Returns the count if it should be logged: at each power of two, and once
    /// [`BETWEEN_LINES`] has passed since the last line.
    pub fn count(&self, topic: &'static str, now: Instant) -> Option<u64> {
        let mut topics = self.0.lock();
        let Occurrences { count, logged_at } = topics.entry(topic).or_insert(Occurrences { count: 0, logged_at: now });
        *count += 1;
        let is_due = count.is_power_of_two() || now >= *logged_at + BETWEEN_LINES;
        if !is_due {
            return None;
        }
        *logged_at = now;
        Some(*count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_thinned_out_and_a_later_cause_is_still_logged() {
        let limiter = LogRateLimiter::default();
        let now = Instant::now();
        assert_eq!((0..1025).filter_map(|_| limiter.count("record", now)).count(), 11);
        assert_eq!(limiter.count("bind", now), Some(1));
        assert_eq!([0, 1].map(|_| limiter.count("record", now + BETWEEN_LINES)), [Some(1026), None]);
    }
}
