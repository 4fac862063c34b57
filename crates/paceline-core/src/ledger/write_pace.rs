//! Keeps the pace where attempts are written.
//!
//! Grants are spaced evenly, but attempts that then wait together for a connection or a commit would
//! leave together. So a held attempt asks again before it is written, and is spaced from the last write.

use super::claim::{Scope, WaitReason};
use super::latency::{CATCH_UP, MIN_MARGIN, Pace};
use super::meter::Meter;
use super::{Context, Ledger};
use crate::cost::{Cost, Unit};
use crate::time::{Span, Time};

/// How long an attempt may wait for its turn to be written. For a later turn it goes back in line,
/// where an urgent call can pass it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MayWait {
    /// Its code cannot wait.
    Never,
    /// Nothing but the pace holds it, so a wait only carries on the delay of those before it.
    Briefly,
    /// It has waited for a connection or a commit, which it would lose.
    Long,
}

impl MayWait {
    const fn span(self) -> Span {
        match self {
            Self::Never => Span::ZERO,
            Self::Briefly => Span::millis(100),
            Self::Long => Span::SECOND,
        }
    }
}

/// The answer to a held attempt that is ready to be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
    Now,
    /// Ask again then.
    At(Time),
    /// It must be reported unsent.
    CalledOff,
}

/// When one scope takes its next write.
#[derive(Clone, Debug, Default)]
pub(super) struct WritePace {
    /// The latest grant counts as written at once, unless it is held.
    granted: Time,
    after_granted: Time,
    after_held: Pace,
    /// The end of the turns that held attempts were given.
    after_turns: Time,
    /// Nothing is granted before this, so that grants fall back in step with writes.
    pub grants_from: Time,
}

impl WritePace {
    /// An attempt that `has_turn` was told when to come back, and later ones were put behind it.
    fn next_turn(&self, has_turn: bool) -> Time {
        if has_turn {
            self.after_held.next
        } else {
            self.after_held.next.max(self.after_turns).max(self.after_granted)
        }
    }

    /// An attempt cost less than its estimate.
    pub fn rewind(&mut self, gap: Span) {
        self.after_granted = self.after_granted - gap;
        self.after_held.rewind(gap);
    }
}

impl Meter {
    /// The least time from an attempt of this cost to the next, and what sets it.
    pub fn spacing(&self, cost: &Cost, cx: &Context<'_>) -> (Span, WaitReason) {
        let mut widest = (Span::ZERO, WaitReason::LearnedRate);
        if let Some(search) = self.learner.as_ref().and_then(|learner| learner.rate.as_ref()) {
            widest.0 = Span::from_secs_f64(cost.of(Unit::REQUESTS) as f64 / search.rate);
        }
        for (index, counter) in self.counters.iter().enumerate().filter(|(_, it)| it.is_paced()) {
            let gap = counter.gap(cost.of(counter.unit), cx.margin);
            if gap > widest.0 {
                widest = (gap, WaitReason::Limit(index));
            }
        }
        for (index, advertised) in self.quotas.iter().enumerate() {
            let gap = advertised.spacing(cost.of(advertised.unit), self.unanswered.of(advertised.unit), cx);
            if gap > widest.0 {
                widest = (gap, WaitReason::Quota(index));
            }
        }
        widest
    }

    /// Returns whether the attempt would follow a held one too closely.
    pub fn note_granted(&mut self, cost: &Cost, cx: &Context<'_>) -> bool {
        self.writes.granted = cx.now;
        self.writes.after_granted = cx.now + self.spacing(cost, cx).0;
        cx.now < self.writes.after_held.next.max(self.writes.after_turns)
    }

    /// The attempt that was granted at `granted` has not been written after all.
    pub fn note_held(&mut self, granted: Time) {
        if self.writes.granted <= granted + CATCH_UP {
            self.writes.after_granted = self.writes.after_granted.min(granted);
        }
    }

    pub fn note_written(&mut self, cost: &Cost, cx: &Context<'_>) {
        let gap = self.spacing(cost, cx).0;
        // Another node's writes are heard of only afterwards. If they ran ahead, grants make up for it.
        self.writes.grants_from =
            self.writes.grants_from.max(self.writes.after_held.next - MayWait::Briefly.span());
        self.writes.after_held.advance(cx.now, gap);
    }
}

impl Ledger {
    /// Whether the pace lets a held attempt be written.
    pub(crate) fn clear_to_write(
        &mut self,
        scopes: &[Scope],
        cost: &Cost,
        has_turn: &mut bool,
        may_wait: MayWait,
        now: Time,
    ) -> Clearance {
        let meters = scopes.iter().filter_map(|scope| self.meters.by_scope.get(scope));
        let turn = meters.map(|meter| meter.writes.next_turn(*has_turn)).max().unwrap_or(now);
        // An attempt that cannot wait is not sent back for what the arrival margin covers.
        if turn <= now || (may_wait == MayWait::Never && turn <= now + MIN_MARGIN) {
            return Clearance::Now;
        }
        let waits = turn - now <= may_wait.span();
        self.for_each_meter(scopes, now, |meter, cx| {
            if !waits {
                meter.writes.grants_from = meter.writes.grants_from.max(meter.writes.next_turn(*has_turn));
            } else if let gap @ Span(1..) = meter.spacing(cost, cx).0 {
                meter.writes.after_turns = meter.writes.after_turns.max(turn + gap);
            }
        });
        *has_turn = waits;
        if waits { Clearance::At(turn) } else { Clearance::CalledOff }
    }

    /// For a node that was lent a grant: see [`Meter::note_granted`].
    pub(crate) fn note_granted(&mut self, scopes: &[Scope], cost: &Cost, now: Time) -> bool {
        let mut is_early = false;
        self.for_each_meter(scopes, now, |meter, cx| is_early |= meter.note_granted(cost, cx));
        is_early
    }

    pub(crate) fn note_held(&mut self, scopes: &[Scope], granted: Time) {
        self.for_each_meter(scopes, granted, |meter, _| meter.note_held(granted));
    }

    pub(crate) fn note_written(&mut self, scopes: &[Scope], cost: &Cost, now: Time) {
        self.for_each_meter(scopes, now, |meter, cx| meter.note_written(cost, cx));
    }

    fn for_each_meter(
        &mut self,
        scopes: &[Scope],
        now: Time,
        mut change: impl FnMut(&mut Meter, &Context<'_>),
    ) {
        let cx = self.common.at(now);
        for scope in scopes {
            if let Some(meter) = self.meters.by_scope.get_mut(scope) {
                change(meter, &cx);
            }
        }
    }
}
