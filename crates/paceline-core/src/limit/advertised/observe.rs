//! How an advertised quota takes in an answer.

use super::{AdvertisedQuota, QuotaSample, Remainder};
use crate::limit::Context;
use crate::model::{Span, Time, TimeRange, Unit};
use crate::signal::Quota;

/// After a refusal, calls keep to a pace for this many windows.
const PACED_WINDOWS: f64 = 20.0;
/// The share of a quota that a pace fills, with its margin.
const NEARLY_ALL: f64 = 0.9;

impl AdvertisedQuota {
    /// Takes in what an answer says of the quota's size.
    pub fn observe_terms(&mut self, sample: &QuotaSample<'_>, cx: &Context<'_>) {
        let quota = sample.quota;
        let stated = quota.window.map(Span::from).filter(|window| *window > Span::ZERO);
        self.window.stated = stated.or(self.window.stated);
        // Limits in tokens are by the minute wherever no other window is stated or configured.
        self.window.is_assumed =
            self.unit.is_tokens() && quota.reset.is_none() && stated.is_none() && quota.refill.is_none();
        if self.window.is_assumed {
            self.window.stated.get_or_insert(sample.configured_window.unwrap_or(Span::MINUTE));
        }
        if let Some(reset) = quota.reset {
            self.window.observe(reset, sample.date, cx.limit_set.max_pause);
        }
        let before_the_call =
            quota.remaining.filter(|left| *left > 0.0).map(|left| left + sample.amount as f64);
        self.capacity = self.limit.unwrap_or(self.capacity.max(before_the_call.unwrap_or(0.0)));
        // Each stated refill is a lower bound on the true one.
        self.refill = quota.refill.filter(|rate| *rate > 0.0).into_iter().chain(self.refill).reduce(f64::max);
        self.refill = self.refill.filter(|_| self.limit.is_some());
        self.stated_by = sample.endpoint;
    }

    /// Takes in what an answer says is left. Returns whether the ledger should be saved.
    pub fn observe_remainder(&mut self, sample: &QuotaSample<'_>, cx: &Context<'_>) -> bool {
        let since_last = cx.now - std::mem::replace(&mut self.last_seen, cx.now);
        self.answered += sample.amount as f64;
        let Some(remaining) = sample.quota.remaining else { return false };
        let mut level = self.merge(remaining, self.reset_of(sample, cx), sample, cx);
        if self.window.is_assumed {
            self.expect_refill(&mut level, cx);
        }
        let before = self.level.replace(level);
        self.low_since = (2.0 * level.remaining < self.capacity).then(|| self.low_since.unwrap_or(cx.now));

        // Estimated costs and a bucket's refill would both pass for another user.
        if self.unit == Unit::REQUESTS && self.refill.is_none() {
            // What others spend of an empty quota, or just before a refill, cannot be seen.
            let is_in_sight = |old: Remainder| {
                old.remaining > 0.0 && (remaining < old.remaining || since_last < Span::SECOND)
            };
            let watched = if before.is_some_and(is_in_sight) { since_last } else { Span::ZERO };
            let low = level.remaining + self.answered;
            self.external.observe(low, low + sample.unanswered as f64, watched, self.span());
        }
        let is_all_ours = self.compare_with_history(remaining, sample, cx);

        if self.window.is_in_doubt() {
            let ours = self.history.between(sample.sent - self.span(), sample.sent + Span(1)) as f64;
            self.window.weigh_remainder(
                remaining,
                self.capacity,
                ours >= NEARLY_ALL * self.capacity,
                sample.sent,
            );
        }
        if level.remaining < sample.amount.max(1) as f64 {
            self.is_spent = true;
        } else if self.is_spent && 2.0 * level.remaining >= self.capacity - 1.0 {
            self.window.has_refilled = true;
            let is_unsure = !is_all_ours || cx.now < self.paced_until;
            self.is_spent = is_unsure && self.refill.is_none() || self.window.is_in_doubt();
        }
        if !sample.is_refusal {
            self.window.relax(sample.amount as f64 / self.capacity.max(1.0));
        } else if remaining < sample.amount as f64 {
            self.refused(sample.sent, is_all_ours, cx.now);
        }
        self.take_unsaved(&level, cx.now)
    }

    /// Counts from the last refill and not from our last call, which would start each window later than the one before.
    fn expect_refill(&mut self, level: &mut Remainder, cx: &Context<'_>) {
        let span = self.span();
        if self.low_since.is_some() && 2.0 * level.remaining >= self.capacity {
            let was_expected = self.refills_by <= cx.now && cx.now < self.refills_by + span.times(0.5);
            self.refills_by = if was_expected { self.refills_by } else { cx.now } + cx.margin.paced(span);
        }
        if self.refills_by > cx.now {
            level.reset.latest = level.reset.latest.min(self.refills_by);
            level.reset.earliest = level.reset.earliest.min(self.refills_by);
        }
    }

    fn refused(&mut self, sent: Time, is_all_ours: bool, now: Time) {
        self.paced_until = now + self.span().times(PACED_WINDOWS);
        let should_have_fitted = (self.history.between(sent - self.span(), sent) as f64) < self.capacity;
        if !should_have_fitted || sent <= self.last_refusal {
            return;
        }
        if self.window.refute_rounding() {
            self.last_refusal = now;
        } else if is_all_ours {
            self.window.refused();
            self.last_refusal = now;
        }
    }

    /// Whether an answer to a call sent at `sent` shows more left than this count can have regained.
    pub fn is_contradicted_by(&self, quota: &Quota, sent: Time, unanswered: u64, now: Time) -> bool {
        let (Some(level), Some(remaining), None) = (self.level, quota.remaining, self.refill) else {
            return false;
        };
        // Before its reset, a quota comes back no faster than its mean rate.
        let regained = self.capacity * (now - level.heard).as_secs_f64() / self.span().as_secs_f64();
        let is_later = sent > level.heard && now < level.reset.earliest;
        is_later && remaining > level.remaining + regained + unanswered as f64 + 1.0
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
        if let Some(window) = self.window.stated.filter(|_| self.refill.is_none()) {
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
        &self,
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
            let reset = same_reset.filter(|_| sent < old.reset.earliest).unwrap_or(reset);
            return Remainder { reset, refilled: old.refilled, ..fresh };
        }
        if let Some(refill) = self.refill.filter(|_| self.unit == Unit::POINTS && cx.limit_set.refunds_points)
        {
            // The lower remainder may have been stated while this call held its points, which have now come back.
            let regained = refill * (cx.now - old.heard).as_secs_f64() + sample.amount as f64;
            let most = if sent < old.heard { old.remaining + regained } else { remaining };
            return Remainder { remaining: remaining.min(most), refilled: old.refilled, ..fresh };
        }
        // With no reset to go by, an answer shows one by having more left than there was when its call was sent.
        let has_risen = self.window.is_assumed
            && 2.0 * remaining > self.capacity
            && self.low_since.is_some_and(|low| sent > low);
        let after_reset = has_risen || sent >= old.reset.latest || reset.earliest > old.reset.latest;
        if sent < old.heard && !after_reset {
            return old;
        }
        let shows_no_refill =
            remaining < 1.0 || sample.amount == 0 && remaining == old.remaining && !after_reset;
        if shows_no_refill { Remainder { refilled: old.refilled, ..fresh } } else { fresh }
    }

    /// Returns whether our own calls of the last window explain all that the provider has counted.
    fn compare_with_history(&mut self, remaining: f64, sample: &QuotaSample<'_>, cx: &Context<'_>) -> bool {
        let (span, slack) = (self.span(), cx.margin.within(self.span()) + self.slice());
        let beyond_ours = |span: Span| {
            // The provider may have counted when the call arrived, or when it answered.
            let ours = |end: Time| self.history.between(end - span - slack, end + slack);
            (self.capacity - remaining - ours(sample.sent).max(ours(cx.now)) as f64).floor().max(0.0)
        };
        let unexplained = beyond_ours(span);
        // A weighted counter remembers our calls for two windows, so a smaller excess needs another sign.
        let is_suspected = self.shared_until > Time::ZERO || sample.is_refusal || self.external_rate() > 0.0;
        let is_shared = unexplained > 0.0 && (is_suspected || beyond_ours(span + span) > 0.0);
        self.shared_until = if is_shared { cx.now + span } else { Time::ZERO };
        // At first the unexplained calls may be our own earlier run, which spends no more.
        let is_settled = self.window.stated.is_some() && sample.sent > self.first_seen + span + slack;
        if is_settled && self.unit == Unit::REQUESTS && self.refill.is_none() {
            self.external.window_rate = if is_shared { unexplained / span.as_secs_f64() } else { 0.0 };
        }
        unexplained == 0.0
    }
}
