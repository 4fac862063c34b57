//! Whether a quota comes back bit by bit before its stated reset, as a bucket's or a weighted
//! counter's does. Waiting for the reset of such a quota would waste up to half of it.

use crate::model::Span;

/// After this many refusals in a row, the quota is taken not to trickle after all.
const GIVE_UP: u32 = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct GradualRefill {
    likely: bool,
    refusals: u32,
}

impl GradualRefill {
    pub fn new(likely: bool) -> Self {
        Self { likely, refusals: 0 }
    }
    pub fn is_likely(&self) -> bool {
        self.likely && self.refusals < GIVE_UP
    }

    pub fn suspected(&mut self) {
        self.likely = true;
    }

    pub fn seen(&mut self) {
        self.likely = true;
        self.refusals = self.refusals.saturating_sub(1);
    }

    pub fn refused(&mut self) {
        self.refusals += u32::from(self.is_likely());
    }

    /// How long to wait for the share `short` of the limit to come back, and one `unit` more to be safe.
    pub fn gap(&self, window: Span, short: f64, unit: f64) -> Option<Span> {
        self.is_likely().then(|| window.times(1.5 * (short.max(0.0) + unit) * f64::from(1 << self.refusals)))
    }
}
