//! How much of a quota other users of the key spend.

use crate::model::Span;
use crate::snapshot;

/// Fewer units than this may be our own, counted on either side of a refill.
const OUT_OF_ORDER: f64 = 3.0;

#[derive(Clone, Debug, Default)]
pub(crate) struct ExternalUsage {
    /// What is left, plus all that we have spent. Only a refill raises it and only others lower it.
    level: Option<f64>,
    /// What others were seen to spend, over how many seconds. Both fade.
    spent: f64,
    watched: f64,
    /// Units a second, from what the window holds beyond our own calls. In a sliding window their new calls
    /// take the places of their old ones, so the level does not fall.
    pub window_rate: f64,
}

impl ExternalUsage {
    /// Calls in flight may or may not be counted yet, so the level is known only to lie in
    /// `low..=high`, and it has fallen only if it is below where it surely was.
    pub fn observe(&mut self, low: f64, high: f64, watched: Span, window: Span) {
        let fade = (-watched.as_secs_f64() / window.as_secs_f64()).exp();
        let level = self.level.unwrap_or(low);
        self.spent = self.spent * fade + (level - high).max(0.0);
        self.watched = self.watched * fade + watched.as_secs_f64();
        self.level = Some(level.clamp(low, high.max(low)));
    }

    /// Units a second by which they lower the remainder. Less than half a call a window is taken for none.
    pub fn drain(&self, window: Span) -> f64 {
        let window = window.as_secs_f64();
        // A short look at a long window says little.
        let rate = self.spent / self.watched.max(window / 10.0);
        let may_be_ours = self.spent < OUT_OF_ORDER && self.watched < window / 10.0;
        if may_be_ours || rate * window < 0.5 { 0.0 } else { rate }
    }

    /// Units a second that they spend.
    pub fn rate(&self, window: Span) -> f64 {
        self.drain(window).max(self.window_rate)
    }

    pub fn snapshot(&self) -> snapshot::ExternalUsage {
        let Self { spent, watched, window_rate, .. } = *self;
        snapshot::ExternalUsage { spent, watched, window_rate, retired: () }
    }

    pub fn restore(saved: snapshot::ExternalUsage) -> Self {
        let snapshot::ExternalUsage { spent, watched, window_rate, .. } = saved;
        Self { spent, watched, window_rate, level: None }
    }
}
