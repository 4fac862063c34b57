//! Finds a rate limit that the provider does not state, from its refusals.
//!
//! A refusal brackets the limit. The pace then halves the bracket each time it has lasted a whole
//! window, settles just under the ceiling, and tests that ceiling more and more rarely.

use crate::limit::latency::{CATCH_UP, Pace};
use crate::limit::{Constraint, Context, Demand};
use crate::model::{Span, Time, Unit};
use crate::snapshot;
use crate::snapshot::MAX_COUNT;

/// A bracket this narrow is not worth another refusal.
const CLOSE_ENOUGH: f64 = 1.04;
/// A ceiling is tested again once its last test has cost no more than these shares of the time and
/// of the calls since. Each time that it holds the calm doubles, up to `MAX_RETEST_BACKOFF` times as long.
const TIME_LOST: f64 = 0.03;
const CALLS_REFUSED: f64 = 0.01;
const MAX_RETEST_BACKOFF: u32 = 4;
/// Where a backlog starts to leave after a pause, when nothing is known of the limit.
const RAMP_START: f64 = 10.0;
const SLOWEST: f64 = 1.0 / 86_400.0;

/// What one episode of refusals shows, in request units a second.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bracket {
    /// What was accepted, over the time until the provider accepted again.
    pub likely: f64,
    /// The same, over the time that it was known to refuse.
    pub at_most: f64,
    /// How many were accepted: about the provider's count for one window.
    pub accepted: u64,
    /// One refusal after many successes, and no more: it may not be about rate at all.
    pub blip: bool,
    /// The configured window, where what was seen fits it.
    pub window: Option<Span>,
    /// What the episode cost.
    pub paused: Span,
    pub refusals: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RateSearch {
    pub rate: f64,
    pub pace: Pace,
    /// False while it only eases a backlog out after one refusal that may mean nothing.
    pub believed: bool,
    /// The best rate that has lasted a whole window, or else the best estimate.
    floor: f64,
    pub ceiling: Option<f64>,
    /// The ceiling was refused as a pace, and is not merely inferred.
    confirmed: bool,
    /// Blips never take the rate far below this.
    anchor: f64,
    window_count: u64,
    window: Option<Span>,
    floor_is_proven: bool,
    changed: Time,
    /// Since the last change: units accepted, and units that this pace held back.
    accepted: u64,
    held_back: u64,
    step: f64,
    retest_backoff: u32,
    /// Units to be accepted before the ceiling is tested.
    calm_left: u64,
}

pub(crate) enum SearchStep {
    Unchanged,
    Raised,
    /// The pace no longer serves a purpose.
    Lifted,
}

impl RateSearch {
    pub fn ramp(bracket: Bracket, now: Time) -> Self {
        let rate = bracket.likely.max(RAMP_START);
        Self { believed: false, ceiling: None, ..Self::at(rate, (rate / 8.0) as u64, now) }
    }

    /// `repeated` means that an earlier episode bears this one out.
    pub fn begin(bracket: Bracket, repeated: bool, now: Time) -> Self {
        let likely = bracket.likely.max(SLOWEST);
        let ceiling = bracket.at_most.clamp(likely, 2.0 * likely);
        let mut search = Self::at(likely, bracket.accepted, now);
        search.rate = (likely * ceiling).sqrt();
        search.ceiling = Some(ceiling);
        search.window = bracket.window;
        if repeated && bracket.window.is_some() {
            search.confirm(bracket);
        }
        search
    }

    fn at(rate: f64, window_count: u64, now: Time) -> Self {
        Self {
            rate,
            pace: Pace { next: now },
            believed: true,
            floor: rate,
            anchor: rate,
            window_count,
            changed: now,
            // A refusal costs the same however bold the test, and the ceiling may never have been one.
            step: 1.0,
            retest_backoff: 1,
            ..Self::default()
        }
    }

    pub fn refused(&mut self, bracket: Bracket, now: Time) {
        let refused_rate = self.rate;
        let was_testing = self.ceiling.is_some_and(|ceiling| refused_rate >= ceiling);
        self.window = bracket.window.or(self.window);
        if self.floor < refused_rate && (self.floor_is_proven || self.floor < 2.0 * bracket.at_most) {
            self.rate = self.floor;
        } else {
            self.cut(bracket);
        }
        if self.confirmed && was_testing {
            self.retest_backoff = (2 * self.retest_backoff).min(MAX_RETEST_BACKOFF);
        }
        let ceiling =
            self.ceiling.filter(|ceiling| *ceiling >= self.rate).unwrap_or(refused_rate).min(refused_rate);
        // A count that was seen whole in a known window needs no search above it.
        self.ceiling = Some(bracket.window.map_or(ceiling, |_| ceiling.min(bracket.at_most.max(self.rate))));
        self.confirm(bracket);
        self.restart(now);
    }

    /// A rate that used to work, or the first estimate, is too high.
    fn cut(&mut self, bracket: Bracket) {
        let (refused_rate, count) = (self.rate, self.window_count);
        self.rate = bracket.likely.clamp(0.25 * refused_rate, 0.95 * refused_rate).max(SLOWEST);
        if bracket.blip {
            self.rate = self.rate.max(0.75 * self.anchor).min(refused_rate);
        } else {
            self.anchor = self.rate;
        }
        self.window_count = if bracket.paused >= Span::SECOND {
            // A provider that stayed closed has shown its count.
            count.min(bracket.accepted)
        } else if self.floor_is_proven {
            // The rate passed its proof and failed all the same, so proofs were shorter than the window.
            bracket.accepted.clamp(count, count.saturating_mul(2))
        } else {
            (count as f64 * self.rate / refused_rate) as u64
        };
        self.floor = self.rate;
        self.floor_is_proven = false;
    }

    fn confirm(&mut self, bracket: Bracket) {
        let by_time = self.rate * bracket.paused.as_secs_f64() / TIME_LOST;
        let calm = by_time.max(f64::from(bracket.refusals) / CALLS_REFUSED) as u64;
        self.calm_left = calm.max(2 * self.count()).saturating_mul(self.retest_backoff.into());
        self.confirmed = true;
        self.step = first_step(self.count());
    }

    /// About how many calls one window holds at this pace.
    fn count(&self) -> u64 {
        self.window.map_or(self.window_count, |window| (self.rate * window.as_secs_f64()).ceil() as u64)
    }

    pub fn accepted(&mut self, amount: u64, sent: Time, now: Time) -> SearchStep {
        self.accepted += if sent >= self.changed { amount } else { 0 };
        // A window's count and a quarter: a pace that is too high would have been refused by now.
        if self.accepted < self.count() + self.count() / 4 + 2 {
            return SearchStep::Unchanged;
        }
        let tested = 2 * self.held_back >= self.accepted;
        self.calm_left = self.calm_left.saturating_sub(self.accepted);
        self.restart(now);
        if !tested {
            return if self.ceiling.is_none() { SearchStep::Lifted } else { SearchStep::Unchanged };
        }
        self.floor = self.rate;
        self.floor_is_proven = true;
        self.anchor = self.rate;
        match self.ceiling {
            Some(ceiling) if ceiling > CLOSE_ENOUGH * self.rate => self.rate = (self.rate * ceiling).sqrt(),
            Some(_) if self.calm_left > 0 => return SearchStep::Unchanged,
            ceiling => {
                self.ceiling = ceiling.filter(|ceiling| self.rate < 1.2 * ceiling);
                if self.ceiling.is_none() || !self.believed {
                    // The window holds more calls now, so a proof takes more.
                    self.window_count = (self.window_count.max(1) as f64 * (1.0 + self.step)) as u64;
                }
                self.rate *= 1.0 + self.step;
                self.step = (2.0 * self.step).min(1.0);
            }
        }
        SearchStep::Raised
    }

    fn restart(&mut self, now: Time) {
        self.changed = now;
        self.accepted = 0;
        self.held_back = 0;
    }

    pub fn snapshot(&self) -> snapshot::LearnedRate {
        snapshot::LearnedRate {
            rate: self.rate,
            pace: self.pace.next,
            believed: self.believed,
            floor: self.floor,
            floor_is_proven: self.floor_is_proven,
            ceiling: self.ceiling,
            confirmed: self.confirmed,
            window_count: self.window_count,
            window: self.window,
            calm_left: self.calm_left,
            retired: (),
        }
    }

    pub fn restore(saved: snapshot::LearnedRate) -> Self {
        Self {
            pace: Pace { next: saved.pace },
            believed: saved.believed,
            floor: saved.floor,
            floor_is_proven: saved.floor_is_proven,
            ceiling: saved.ceiling,
            confirmed: saved.confirmed,
            window: saved.window,
            calm_left: saved.calm_left,
            step: if saved.confirmed { first_step(saved.window_count) } else { 1.0 },
            ..Self::at(saved.rate, saved.window_count.min(MAX_COUNT), Time::ZERO)
        }
    }
}

impl Constraint for RateSearch {
    fn ready_at(&mut self, _: &Demand<'_>, _: f64, _: &Context<'_>) -> Time {
        self.pace.next
    }

    fn earliest(&mut self, _: &Demand<'_>, ahead: u64, from: Time, _: &Context<'_>) -> Time {
        // The rate may be raised meanwhile, so only half of the wait is sure.
        let queue = Span::from_secs_f64(ahead as f64 / self.rate / 2.0);
        self.pace.next.max(from) + if self.believed { queue } else { Span::ZERO }
    }

    fn spacing(&self, demand: &Demand<'_>, _: &Context<'_>) -> Span {
        Span::from_secs_f64(demand.cost.of(Unit::REQUESTS) as f64 / self.rate)
    }

    fn charge(&mut self, demand: &Demand<'_>, cx: &Context<'_>) -> bool {
        let amount = demand.cost.of(Unit::REQUESTS);
        let gap = Span::from_secs_f64(amount as f64 * cx.scale() / self.rate);
        let on_time = cx.now <= self.pace.next + Span(gap.0 / 4).max(CATCH_UP);
        self.pace.advance(cx.now, gap);
        // If no call had to wait for the pace, it trails the present by all of `CATCH_UP`.
        if on_time && self.pace.next + Span(CATCH_UP.0 / 2) >= cx.now {
            self.held_back += amount;
        }
        self.pace.next > cx.now + Span::SECOND
    }
}

/// A limit is a whole number of calls, so a small one cannot have risen by less than one.
fn first_step(window_count: u64) -> f64 {
    (1.0 / window_count.max(1) as f64).max(0.05)
}
