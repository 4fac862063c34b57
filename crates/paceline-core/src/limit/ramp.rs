//! Lets calls out slowly at first and ever faster, so that few are under way when a limit is met.

use super::latency::Pace;
use super::{Constraint, Context, Demand};
use crate::model::{Span, Time};

/// Each call that had to wait adds this to the calls a second, so the rate grows by e in a quarter of a second.
/// That lets 10 calls go in 0.7 s, 250 in 1.5 s, and 2,000 in 2 s.
const START_GROWTH: f64 = 4.0;
/// For each call that is accepted, this many more may go.
const FOR_AN_ANSWER: f64 = 1.25;
/// After a pause the provider is known to have a limit, so the rate grows more slowly.
pub(super) const BACKLOG_GROWTH: f64 = 2.0;
const BACKLOG_START: f64 = 10.0;

#[derive(Clone, Debug)]
pub(crate) struct Ramp {
    /// Calls a second.
    rate: f64,
    growth: f64,
    pace: Pace,
    /// Calls that may go without waiting for the pace.
    credit: f64,
}

impl Default for Ramp {
    /// For a provider of which nothing is known.
    fn default() -> Self {
        Self { rate: START_GROWTH, growth: START_GROWTH, pace: Pace::default(), credit: 1.0 }
    }
}

impl Ramp {
    /// About how long it takes to open fully.
    pub const LENGTH: Span = Span::secs(2);

    /// For the calls that a pause has held, at a provider that took `rate` calls a second before it.
    pub fn for_backlog(rate: f64, from: Time) -> Self {
        let rate = rate.max(BACKLOG_START);
        let next = from + Span::from_secs_f64(1.0 / rate);
        Self { rate, growth: BACKLOG_GROWTH, pace: Pace { next }, credit: 0.0 }
    }

    pub fn answered(&mut self, is_accepted: bool) {
        self.credit += if is_accepted { FOR_AN_ANSWER } else { 1.0 };
    }

    /// Whether no call has had to wait for it of late.
    pub fn is_idle(&self, now: Time) -> bool {
        now > self.pace.next + Span::SECOND
    }
}

impl Constraint for Ramp {
    fn ready_at(&mut self, _: &Demand<'_>, _: f64, cx: &Context<'_>) -> Time {
        if self.credit >= 1.0 { cx.now } else { self.pace.next }
    }

    fn own_delay(&self, _: Span, _: &Context<'_>) -> Span {
        Self::LENGTH
    }

    fn charge(&mut self, _: &Demand<'_>, cx: &Context<'_>) -> bool {
        if self.credit >= 1.0 {
            self.credit -= 1.0;
        } else {
            self.rate += self.growth;
        }
        if cx.now >= self.pace.next {
            self.pace.advance(cx.now, Span::from_secs_f64(1.0 / self.rate));
        }
        false
    }
}
