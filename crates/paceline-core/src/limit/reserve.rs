//! The part of a long limit that bulk work leaves to other lanes. It would be wasted at a reset,
//! so it is released evenly over the last tenth of the period.

use crate::model::{Span, Time};

const RELEASED_OVER: f64 = 0.1;

/// The share of a reserve that still holds.
pub(crate) fn still_reserved(to_reset: Span, period: Span) -> f64 {
    (to_reset.as_secs_f64() / period.times(RELEASED_OVER).as_secs_f64()).min(1.0)
}

/// When one more of the `reserved` units will have been released.
pub(crate) fn next_release(reset: Time, period: Span, reserved: f64, now: Time) -> Time {
    let release = period.times(RELEASED_OVER);
    (reset - release).max(now) + release.times(1.0 / reserved.max(1.0)).max(Span::millis(1))
}
