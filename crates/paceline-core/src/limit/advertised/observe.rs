//! How an advertised quota takes in an answer.

use super::{AdvertisedQuota, QuotaSample, Remainder};
use crate::limit::Context;
use crate::model::{Span, Time, TimeRange, Unit};

impl AdvertisedQuota {
    /// Merges an answer in. Returns whether the ledger should be saved.
    pub fn observe(&mut self, sample: &QuotaSample<'_>, cx: &Context<'_>) -> bool {
        let QuotaSample { quota, sent, amount, unanswered, .. } = *sample;
        self.stated_window =
            quota.window.map(Span::from).filter(|window| *window > Span::ZERO).or(self.stated_window);
        self.longest_reset =
            self.longest_reset.max(quota.reset.map_or(Span::ZERO, |reset| reset.after.into()));
        self.longest_reset = self.longest_reset.min(cx.limit_set.max_pause);
        // Each stated refill is a lower bound on the true one.
        self.refill = quota.refill.filter(|rate| *rate > 0.0).into_iter().chain(self.refill).reduce(f64::max);
        self.refill = self.refill.filter(|_| self.limit.is_some());
        let previous_sample = std::mem::replace(&mut self.last_seen, cx.now);
        self.answered += amount as f64;
        let Some(remaining) = quota.remaining else { return false };

        let before = self.level;
        let level = self.merge(remaining, self.reset_of(sample, cx), sample, cx);
        self.level = Some(level);
        let refilled = before.is_none_or(|before| before.refilled != level.refilled);
        if before.is_some_and(|before| remaining <= before.remaining) {
            self.reset_phase.missed(sent);
        }
        if level.remaining < amount as f64
            || (self.is_in_demand(cx.now) && level.remaining <= self.limit.unwrap_or(0.0) / 4.0)
        {
            self.ran_out = Some(cx.now);
        }

        // Estimated costs and a bucket's refill would both pass for another user.
        if self.unit == Unit::REQUESTS && self.refill.is_none() {
            let in_sight = !refilled && before.is_some_and(|before| before.remaining > 0.0);
            let watched = if in_sight { cx.now - previous_sample } else { Span::ZERO };
            let low = level.remaining + self.answered;
            self.external.observe(low, low + unanswered as f64, watched, self.span());
        }
        self.detect_external_usage(remaining, sent, cx);

        let block = (self.limit.unwrap_or(0.0) / 100.0).max(1.0);
        let outdated = (self.saved_remaining.unwrap_or(f64::MAX) - level.remaining).abs()
            >= block.min(level.remaining.max(1.0));
        let worth_saving =
            level.reset.latest - cx.now > Span::MINUTE || level.remaining < 1.0 && self.span() > Span::SECOND;
        if outdated && worth_saving {
            self.saved_remaining = Some(level.remaining);
        }
        outdated && worth_saving
    }

    fn reset_of(&self, sample: &QuotaSample<'_>, cx: &Context<'_>) -> TimeRange {
        // With no reset stated, the window bounds it. With neither, we look again in a second,
        // and a refusal's pause takes over from there. Looks at a reserve are rarer, since they spend it.
        let has_left = sample.quota.remaining.is_some_and(|left| left >= sample.amount.max(1) as f64);
        let look_after = if has_left { self.span().times(0.01).max(Span::SECOND) } else { Span::SECOND };
        let unstated = TimeRange { earliest: cx.now, latest: cx.now + look_after };
        let full = self.refill.zip(self.limit).zip(sample.quota.remaining).map(|((refill, limit), left)| {
            let full = cx.now + Span::from_secs_f64((limit - left) / refill);
            TimeRange { earliest: full, latest: full }
        });
        let mut reset = sample.reset.or(full).unwrap_or(unstated);
        if let Some(window) = self.stated_window.filter(|_| self.refill.is_none()) {
            let bound = cx.margin.arrived(window, sample.sent, cx.now) + window;
            let within_window =
                sample.quota.reset.is_some_and(|reset| Span::from(reset.after) <= window + Span::SECOND);
            if within_window || (sample.reset.is_none() && window <= Span::MINUTE) {
                reset.latest = if within_window { reset.latest.min(bound) } else { bound };
            }
        }
        reset.latest = reset.latest.min(cx.now + cx.limit_set.max_pause);
        TimeRange { earliest: reset.earliest.min(reset.latest), ..reset }
    }

    /// Answers come out of order. Of two that were in flight together, the lower remainder is
    /// the later one, unless the resets show that a window ended between them.
    fn merge(
        &mut self,
        remaining: f64,
        reset: TimeRange,
        sample: &QuotaSample<'_>,
        cx: &Context<'_>,
    ) -> Remainder {
        let sent = sample.sent;
        let fresh = Remainder { remaining, heard: cx.now, reset, refilled: sent };
        // A first answer shows no refill, so calls sent before its own may still say what is left.
        let Some(old) = self.level else { return Remainder { refilled: Time::ZERO, ..fresh } };
        let same_reset = old.reset.intersection(reset).filter(|_| sample.reset.is_some());
        if remaining < old.remaining {
            if sent < old.heard && (reset.latest < old.reset.earliest || sent < old.refilled) {
                let may_be_newer =
                    same_reset.is_some() && sent + cx.margin.within(self.span()) > old.refilled;
                let unseen = if may_be_newer { sample.amount as f64 } else { 0.0 };
                return Remainder { remaining: (old.remaining - unseen).max(remaining), ..old };
            }
            let reset = same_reset.filter(|same| same.latest > sent).unwrap_or(reset);
            return Remainder { reset, refilled: old.refilled, ..fresh };
        }
        let after_reset = sent >= old.reset.latest || reset.earliest > old.reset.latest;
        if sent < old.heard && !after_reset {
            return old;
        }
        self.note_refill(&old, &fresh, sample, cx);
        if remaining < 1.0 { Remainder { refilled: old.refilled, ..fresh } } else { fresh }
    }

    /// Learns how the quota comes back, from an answer that shows that some has.
    fn note_refill(&mut self, old: &Remainder, new: &Remainder, sample: &QuotaSample<'_>, cx: &Context<'_>) {
        let Some(limit) = self.limit.filter(|_| sample.reset.is_some() && self.refill.is_none()) else {
            return;
        };
        let promptly = sample.sent < old.reset.latest.max(old.heard) + self.span();
        let nearly_full = new.remaining + sample.amount as f64 >= 0.9 * limit;
        if promptly && nearly_full && old.remaining <= 0.25 * limit {
            self.refills_fully = true;
            self.reset_phase.found(sample.sent, old.reset, cx.margin.within(self.span()));
        }
        if new.remaining <= 0.25 * limit && new.reset.earliest <= new.heard {
            self.external.rolls_until = new.reset.latest;
        }
        // An unchanged remainder may only mean that the call was free, as GitHub's 304s are.
        let rose = new.remaining > old.remaining || self.gradual_refill.is_likely();
        if rose && new.heard < old.reset.earliest && sample.amount > 0 {
            self.gradual_refill.seen();
        } else if self.opened_spent(limit, old, new, sample.sent) {
            self.gradual_refill.suspected();
        }
    }

    /// Whether a window has just opened with much already counted, which only our calls in the last
    /// window explain. That is a weighted counter's: the last window is still fading.
    fn opened_spent(&self, limit: f64, old: &Remainder, new: &Remainder, sent: Time) -> bool {
        let quarter = self.span().times(0.25);
        let just_opened = sent >= old.reset.earliest && new.reset.earliest > sent + self.span() - quarter;
        let by_us = self.history.since(sent - quarter) as f64;
        let by_others = self.external_rate() * (sent - old.reset.earliest).as_secs_f64();
        let carried_over = limit - new.remaining - by_us - by_others;
        just_opened && carried_over >= 0.25 * limit && self.answered >= carried_over.max(0.5 * limit)
    }

    /// Compares what the provider has counted with the most that our own calls can explain.
    fn detect_external_usage(&mut self, remaining: f64, sent: Time, cx: &Context<'_>) {
        let Some(limit) = self.limit else { return };
        let (span, slack) = (self.span(), cx.margin.within(self.span()) + self.slice());
        let ours = self.history.since(sent - span - slack).saturating_sub(self.history.since(sent + slack));
        let unexplained = (limit - remaining - ours as f64).floor().max(0.0);
        if unexplained > 0.0 {
            self.shared_until = cx.now + span;
        }
        // At first the unexplained calls may be our own earlier run, which spends no more.
        if self.unit == Unit::REQUESTS
            && self.stated_window.is_some()
            && sent > self.first_seen + span + slack
        {
            self.external.window_rate = unexplained / span.as_secs_f64();
        }
    }
}
