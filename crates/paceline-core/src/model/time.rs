//! Time as plain integers, so that it can be passed in, saved and simulated. All arithmetic saturates.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A moment on a monotonic timeline, in nanoseconds. [`WallClock`] relates it to the calendar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub const ZERO: Self = Self(0);
    /// Not at any known time: only an answer or a freed slot can help.
    pub const UNKNOWN: Self = Self(u64::MAX);

    /// The moment that equals `timestamp` on a timeline that starts at the Unix epoch.
    pub fn since_epoch(timestamp: Timestamp) -> Self {
        Self(u64::try_from(timestamp.as_nanosecond()).unwrap_or(0))
    }
}

/// A length of time, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span(pub u64);

impl Span {
    pub const ZERO: Self = Self(0);
    /// A century. Short enough that adding it to a moment never reaches [`Time::UNKNOWN`].
    pub const LONGEST: Self = Self::secs(100 * 365 * 86_400);
    pub const SECOND: Self = Self::secs(1);
    pub const MINUTE: Self = Self::secs(60);

    pub const fn millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    pub const fn secs(secs: u64) -> Self {
        Self(secs * 1_000_000_000)
    }

    /// Negative numbers and NaN give zero.
    pub fn from_secs_f64(secs: f64) -> Self {
        Self::SECOND.times(secs)
    }

    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e9
    }

    pub(crate) fn floor_secs(self) -> Self {
        Self(self.0 - self.0 % Self::SECOND.0)
    }

    pub(crate) fn ceil_secs(self) -> Self {
        (self + Self(Self::SECOND.0 - 1)).floor_secs()
    }

    pub fn times(self, factor: f64) -> Self {
        // Through signed integers, which processors convert in one step.
        let nanos = self.min(Self::LONGEST).0.cast_signed() as f64 * factor;
        Self((nanos as i64).max(0).cast_unsigned()).min(Self::LONGEST)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)).min(Self::LONGEST)
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl AddAssign<Span> for Time {
    fn add_assign(&mut self, span: Span) {
        *self = *self + span;
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// A moment that is known to lie in this range.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimeRange {
    pub earliest: Time,
    pub latest: Time,
}

impl TimeRange {
    pub fn intersection(self, other: Self) -> Option<Self> {
        let both =
            Self { earliest: self.earliest.max(other.earliest), latest: self.latest.min(other.latest) };
        (both.earliest <= both.latest).then_some(both)
    }

    pub fn width(self) -> Span {
        self.latest - self.earliest
    }
}

/// How far the calendar is ahead of the timeline. It changes when the system clock is set or the
/// machine sleeps; only calendar quotas follow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WallClock {
    ahead: i64,
}

impl WallClock {
    /// The clock on which `now` reads `timestamp`.
    pub fn reading(now: Time, timestamp: Timestamp) -> Self {
        Self { ahead: Time::since_epoch(timestamp).0.wrapping_sub(now.0).cast_signed() }
    }

    pub fn timestamp(self, time: Time) -> Timestamp {
        let nanos = i128::from(time.0) + i128::from(self.ahead);
        Timestamp::from_nanosecond(nanos).unwrap_or(Timestamp::MAX)
    }

    pub fn time(self, timestamp: Timestamp) -> Time {
        Time(Time::since_epoch(timestamp).0.saturating_sub_signed(self.ahead))
    }
}
