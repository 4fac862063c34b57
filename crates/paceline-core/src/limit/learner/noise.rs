//! Refusals that come whatever our rate, as an overloaded provider's do.

use crate::model::{Span, Time};

/// After this long, the verdict has to be earned again.
const VERDICT_LASTS: Span = Span::MINUTE;
/// The odds at which a run of answers is no longer put down to chance.
const ODDS: f64 = 1000.0;
/// So many accepted calls bear a verdict out.
const PROVEN_BY: u64 = 30;

#[derive(Clone, Debug)]
pub(crate) struct Noise {
    /// The share of calls that it refuses.
    pub share: f64,
    pub until: Time,
    /// The log of the odds that the share has risen to its square root (a CUSUM test).
    score: f64,
    accepted: u64,
    accepted_in_a_row: u64,
}

impl Noise {
    pub fn new(share: f64, now: Time) -> Self {
        Self {
            share: share.min(0.5),
            until: now + VERDICT_LASTS,
            score: 0.0,
            accepted: 0,
            accepted_in_a_row: 0,
        }
    }

    /// Takes in a refusal. Returns whether noise explains it.
    pub fn explains_refusal(&mut self) -> bool {
        self.accepted_in_a_row = 0;
        self.score = (self.score - self.share.sqrt().ln()).min(ODDS.ln());
        self.score < ODDS.ln()
    }

    pub fn accepted(&mut self) {
        self.accepted += 1;
        self.accepted_in_a_row += 1;
        self.score = (self.score - self.share.sqrt().ln_1p()).max(0.0);
    }

    /// Whether its time is up, or more calls in a row have passed than it would let.
    pub fn is_over(&self, now: Time) -> bool {
        now >= self.until || self.accepted_in_a_row as f64 * self.share > 2.0 * ODDS.ln()
    }

    /// Whether so few calls have passed since the verdict that a new pause speaks against it.
    pub fn is_unproven(&self) -> bool {
        self.accepted < PROVEN_BY
    }
}
