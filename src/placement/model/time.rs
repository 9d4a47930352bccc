//! A point in time. The core has no clock, so its callers pass one in.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch, from 1 so that an absent time takes no more room. Arithmetic saturates, so no
/// date in an object can overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Timestamp", into = "Timestamp")]
pub struct Time(NonZeroU64);

impl Time {
    pub const LONG_AGO: Self = Self(NonZeroU64::MIN);
    pub const NEVER: Self = Self(NonZeroU64::MAX);

    /// The time that has passed since `earlier`, or zero if that is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.get().saturating_sub(earlier.0.get()))
    }

    pub fn apart_from(self, other: Self) -> Duration {
        self.since(other).max(other.since(self))
    }
}

fn milliseconds(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

impl Default for Time {
    fn default() -> Self {
        Self::LONG_AGO
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(milliseconds(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        NonZeroU64::new(self.0.get().saturating_sub(milliseconds(span))).map_or(Self::LONG_AGO, Self)
    }
}

/// In whole seconds, as Kubernetes writes times.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from(*self).strftime("%FT%TZ").fmt(f)
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self::LONG_AGO + Duration::from_millis(u64::try_from(time.as_millisecond()).unwrap_or(0))
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        Self::UNIX_EPOCH.checked_add(time.since(Time::LONG_AGO)).unwrap_or(Self::MAX)
    }
}
