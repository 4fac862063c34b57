//! Finds a cap on calls in flight that the provider does not state.

use super::rate_search::SearchStep;
use crate::limit::{Constraint, Context, Demand};
use crate::model::Time;
use crate::snapshot;

/// Rounds of `cap` calls before one more is tried. It doubles each time the cap holds.
const FIRST_CALM: u32 = 4;
const CONFIRMED_CALM: u32 = 64;
const LONGEST_CALM: u32 = 1024;

#[derive(Clone, Debug, Default)]
pub(crate) struct CapSearch {
    pub cap: u32,
    /// The last cap that lasted a calm spell.
    proven: Option<u32>,
    step: u32,
    calm: u32,
    /// Since the last change: calls accepted, and calls accepted with the cap in use.
    accepted: u32,
    at_cap: u32,
    /// Refusals that came only after the cap had served for some rounds, as a rate limit's do.
    late_refusals: u32,
}

impl CapSearch {
    pub fn begin(cap: u32) -> Self {
        Self { cap: cap.max(1), step: 1, calm: FIRST_CALM, ..Self::default() }
    }

    /// Tightens the cap. Returns false where the refusals no longer look like those of a cap.
    pub fn refused(&mut self, overlapping: u32, stated: bool) -> bool {
        let late = self.accepted > 2 * self.cap + 2;
        match self.proven.filter(|proven| *proven < self.cap) {
            Some(proven) => {
                self.cap = proven;
                self.calm = (2 * self.calm).clamp(CONFIRMED_CALM, LONGEST_CALM);
            }
            None if self.cap == 1 && !stated => return false,
            None => {
                self.late_refusals += u32::from(late);
                self.cap = overlapping.min(self.cap - 1).max(1);
                self.proven = None;
                self.calm = self.calm.max(4 * FIRST_CALM);
            }
        }
        self.step = 1;
        self.accepted = 0;
        self.at_cap = 0;
        stated || self.late_refusals < 2
    }

    pub fn accepted(&mut self, in_flight: u32) -> SearchStep {
        self.accepted = self.accepted.saturating_add(1);
        self.at_cap += u32::from(in_flight >= self.cap);
        // A higher cap shows itself at once, so a trial is short.
        let on_trial = self.proven.is_some_and(|proven| proven < self.cap);
        if self.at_cap < self.cap.saturating_mul(if on_trial { 4 * FIRST_CALM } else { self.calm }) {
            let unused = on_trial && self.step > 2 && self.accepted > 100 * self.cap;
            return if unused { SearchStep::Lifted } else { SearchStep::Unchanged };
        }
        self.proven = Some(self.cap);
        self.cap = self.cap.saturating_add(self.step);
        self.step = (2 * self.step).min(self.cap);
        self.accepted = 0;
        self.at_cap = 0;
        SearchStep::Raised
    }

    pub fn snapshot(&self) -> snapshot::LearnedCap {
        snapshot::LearnedCap { cap: self.cap, proven: self.proven, retired: () }
    }

    pub fn restore(saved: snapshot::LearnedCap) -> Self {
        Self { proven: saved.proven, calm: CONFIRMED_CALM, ..Self::begin(saved.cap) }
    }
}

impl Constraint for CapSearch {
    fn ready_at(&mut self, demand: &Demand<'_>, _: f64, cx: &Context<'_>) -> Time {
        if demand.in_flight >= self.cap { Time::UNKNOWN } else { cx.now }
    }
}
