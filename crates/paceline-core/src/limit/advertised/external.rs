//! Notices another user of the same quota, and says how much to leave for it.

use crate::model::{Span, Time};
use crate::snapshot;

/// The other user may speed up by this share, and vary by this many standard deviations.
const SPEED_UP: f64 = 0.3;
const DEVIATIONS: f64 = 1.5;

#[derive(Clone, Debug, Default)]
pub(crate) struct ExternalUsage {
    /// What is left, plus all that we have spent. Only a refill raises it and only others lower it.
    level: Option<f64>,
    /// What others were seen to spend, over how many seconds. Both fade.
    spent: f64,
    watched: f64,
    /// Units a second, from what the last full window holds beyond our own calls.
    pub window_rate: f64,
    /// Until then the quota is taken to come back call by call, as a busy sliding window's does.
    pub rolls_until: Time,
}

impl ExternalUsage {
    /// Calls in flight may or may not be counted yet, so the level is known only to lie in
    /// `low..=high`, and it has fallen only if it is below where it surely was.
    pub fn observe(&mut self, low: f64, high: f64, watched: Span, window: Span) {
        let fade = (-watched.as_secs_f64() / (2.0 * window.as_secs_f64())).exp();
        let level = self.level.unwrap_or(low);
        self.spent = self.spent * fade + (level - high).max(0.0);
        self.watched = self.watched * fade + watched.as_secs_f64();
        self.level = Some(level.clamp(low, high.max(low)));
    }

    /// In a sliding window its new calls mostly take the places of its old ones, and need no more room.
    pub fn net_share(&self, now: Time) -> f64 {
        if now <= self.rolls_until { SPEED_UP } else { 1.0 }
    }

    /// Units a second. Less than half a call a window is taken for none.
    pub fn rate(&self, window: Span) -> f64 {
        let window = window.as_secs_f64();
        // A short look at a long window says little.
        let rate = (self.spent / self.watched.max(window / 10.0)).max(self.window_rate);
        if rate * window < 0.5 { 0.0 } else { rate }
    }

    pub fn snapshot(&self) -> snapshot::ExternalUsage {
        let Self { spent, watched, window_rate, .. } = *self;
        snapshot::ExternalUsage { spent, watched, window_rate, retired: () }
    }

    pub fn restore(saved: snapshot::ExternalUsage) -> Self {
        let snapshot::ExternalUsage { spent, watched, window_rate, .. } = saved;
        Self { spent, watched, window_rate, ..Self::default() }
    }
}

/// How close to a reset the safety margin for another user of `rate` has shrunk to `spare` units.
pub(crate) fn margin_fits(spare: f64, rate: f64) -> Span {
    // Solves SPEED_UP * x + DEVIATIONS * sqrt(x) = spare, where x is the other user's expected use.
    let root =
        ((DEVIATIONS * DEVIATIONS + 4.0 * SPEED_UP * spare.max(0.0)).sqrt() - DEVIATIONS) / (2.0 * SPEED_UP);
    Span::from_secs_f64(root * root / rate)
}
