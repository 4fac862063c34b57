//! The refill rate of a token bucket whose reset is the time at which it is full again.

use super::{Figures, REQUESTS};
use crate::signal::Reset;

/// Whether the named quotas of a header family are such buckets.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TokenBucket {
    No,
    /// OpenAI's form, `6m0s`. Services that borrow its names but count windows send bare seconds.
    IfResetHasUnits,
    /// Anthropic's form: limits are for a minute, and token counts are rounded to thousands.
    FilledEachMinute,
}

impl TokenBucket {
    pub fn is_shown_by(self, reset_text: &str, reset: Option<Reset>) -> bool {
        match self {
            Self::No => false,
            Self::IfResetHasUnits => {
                reset.is_some_and(|reset| reset.at.is_none()) && reset_text.ends_with('s')
            }
            Self::FilledEachMinute => true,
        }
    }
}

/// Units a second. Every rounding is taken against us, so the true rate is at least this.
pub(super) fn lower_bound(kind: TokenBucket, figures: &Figures, unit: &str, charged: bool) -> Option<f64> {
    let (limit, reset) = (figures.limit?, figures.reset?);
    let missing = (limit - figures.remaining?).max(0.0);
    let rounding = if kind == TokenBucket::FilledEachMinute && unit != REQUESTS { 1000.0 } else { 1.0 };

    // A call that was just charged leaves a whole request missing, however the rest is rounded.
    let own_call = if charged && unit == REQUESTS { missing.min(1.0) } else { 0.0 };
    let surely_missing = (missing - rounding).max(own_call);
    let observed = (surely_missing > 0.0 && !reset.after.is_zero())
        .then(|| surely_missing / (reset.after + reset.precision).as_secs_f64());
    if kind != TokenBucket::FilledEachMinute {
        return observed;
    }

    // Both the reset and the `Date` that it is measured against are rounded.
    let documented = limit / 60.0;
    let shortest_refill = reset.after.saturating_sub(2 * reset.precision).as_secs_f64();
    let is_contradicted = documented * shortest_refill > missing + rounding;
    if is_contradicted { observed } else { Some(observed.map_or(documented, |rate| rate.max(documented))) }
}
