//! A quota that the provider states in its answers.
//!
//! Nothing here needs to know whether the provider counts fixed windows, sliding windows or a
//! bucket. A call goes only on one of three proofs:
//!
//! - **Credit**: the last stated remainder covers it, after our calls in flight and what others will spend.
//! - **Age**: nobody else spends, and our own older calls have left the window. Such calls are paced.
//! - **Reset**: the stated reset has passed. One call goes, and brings a new remainder.
//!
//! Once the quota has run out, credit is not used again until half of it is back. Spending each unit as it
//! returns would bunch the calls, and a weighted counter refuses bunches that an even pace gets through.

mod external;
mod observe;
mod saved;
mod window;

use self::external::ExternalUsage;
use self::window::WindowEstimate;
use super::latency::Pace;
use super::reserve::{next_release, still_reserved};
use super::send_log::SendLog;
use super::{Constraint, Context, Demand};
use crate::model::{Endpoint, Free, Rate, Span, Time, TimeRange, Unit};
use crate::signal::Quota;

const SLICES: u64 = 256;
/// Enough for answers that take 30 windows.
const MAX_MARKS: usize = 8192;
/// The share of a token bucket kept back under steady demand, which covers costs and users that we misjudge.
/// Of a bucket that takes longer than a minute to fill, it is that share of a minute's refill.
const BUCKET_RESERVE: f64 = 0.05;

/// Others who spend more of the quota than this get no room: leaving it would shut us out.
const MOST_FOR_OTHERS: f64 = 0.7;

#[derive(Clone, Debug, Default)]
pub(crate) struct AdvertisedQuota {
    pub name: Box<str>,
    pub unit: Unit,
    pub limit: Option<f64>,
    /// The limit, or where that is not stated the most that was ever left.
    capacity: f64,
    pub window: WindowEstimate,
    /// Units a second, for a token bucket.
    pub refill: Option<f64>,
    pub level: Option<Remainder>,
    /// The endpoint whose answer last stated it.
    pub stated_by: Endpoint,
    first_seen: Time,
    pub last_seen: Time,
    last_sent: Time,
    last_refusal: Time,
    /// It has run out, and half of it has not come back since.
    is_spent: bool,
    /// Since when less than half of it has been known to be left.
    low_since: Option<Time>,
    /// Where no reset is stated: one window after the last refill that was seen.
    refills_by: Time,
    /// Until then it stays spent, however much comes back.
    paced_until: Time,
    /// Until then, the window holds calls that are not in `history`.
    shared_until: Time,
    answered: f64,
    external: ExternalUsage,
    history: SendLog,
    pace: Pace,
    saved_remaining: Option<f64>,
    /// What the latest call asked for.
    wanted: u64,
}

/// The remainder that we go by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Remainder {
    pub remaining: f64,
    heard: Time,
    pub reset: TimeRange,
    /// When the call that last showed a refill was sent. Answers to earlier calls are out of date.
    refilled: Time,
}

/// One answer's mention of a quota.
pub(crate) struct QuotaSample<'a> {
    pub quota: &'a Quota,
    pub reset: Option<TimeRange>,
    /// The provider's clock.
    pub date: Option<jiff::Timestamp>,
    pub endpoint: Endpoint,
    pub sent: Time,
    /// What the answered call cost, and what other calls are still unanswered, in the quota's unit.
    pub amount: u64,
    pub unanswered: u64,
    /// The call was refused, and the answer shows a spent quota.
    pub is_refusal: bool,
    /// That of a configured limit with the same unit and count.
    pub configured_window: Option<Span>,
}

impl AdvertisedQuota {
    pub fn new(unit: Unit, sample: &QuotaSample<'_>, now: Time) -> Self {
        let mut history = SendLog::default();
        history.record(sample.sent, sample.amount, Span::ZERO);
        history.record(now, sample.unanswered, Span::ZERO);
        Self {
            name: sample.quota.name.as_str().into(),
            unit,
            limit: sample.quota.limit,
            first_seen: now,
            last_seen: now,
            last_sent: sample.sent,
            last_refusal: now,
            history,
            ..Self::default()
        }
    }

    /// Older drafts describe whichever quota is nearest its end under one name, so the limit tells them apart.
    pub fn is(&self, unit: Unit, quota: &Quota) -> bool {
        self.unit == unit && *self.name == quota.name && self.limit == quota.limit
    }

    /// The window, or the least that it can be.
    pub fn span(&self) -> Span {
        self.window.length().unwrap_or(Span::SECOND)
    }

    /// The limit as a rate, where both its count and its window can be trusted. For a token bucket with no
    /// stated window, that is its limit in the time that it takes to fill.
    pub fn rate(&self) -> Option<Rate> {
        let limit = self.limit.filter(|limit| *limit > 0.0)?;
        let to_fill = self.refill.map(|refill| Span::from_secs_f64(limit / refill));
        Some(Rate::new(limit, self.window.stated.or(to_fill).or(self.window.known())?))
    }

    /// Whether it may be the provider's account of the configured `rate`.
    pub fn describes(&self, rate: Rate) -> bool {
        self.window.fits_in(rate.period) && (self.has_reset() || self.capacity as u64 == rate.count)
    }

    /// Whether the provider has said anything of when it comes back.
    pub fn has_reset(&self) -> bool {
        self.window.stated.is_some() || self.window.longest_reset > Span::ZERO || self.refill.is_some()
    }

    /// Takes the window of the largest configured limit that it may be.
    pub fn adopt_window(&mut self, configured: impl Iterator<Item = Rate>) {
        let fits = |rate: &Rate| rate.count as f64 <= self.capacity && self.window.fits_in(rate.period);
        self.window.configured =
            configured.filter(fits).max_by_key(|rate| rate.count).map(|rate| rate.period);
    }

    /// Units a second that other users of the quota are seen to spend.
    pub fn external_rate(&self) -> f64 {
        self.external.rate(self.span())
    }

    /// Whether the stated remainder covers a call now.
    pub fn covers(&self, demand: &Demand<'_>, cx: &Context<'_>) -> bool {
        let (amount, unanswered) = (demand.cost.of(self.unit), demand.unanswered.of(self.unit));
        self.level.is_some_and(|level| self.by_credit(&level, amount as f64, unanswered as f64, cx) <= cx.now)
    }

    /// Whether nothing is left until a reset that has yet to come.
    pub fn is_empty(&self, now: Time) -> bool {
        self.level.is_some_and(|level| level.remaining < 1.0 && now < level.reset.latest)
    }

    /// What is left, as far as is known. After its reset, only another answer can say.
    pub fn remaining(&self, now: Time) -> Option<f64> {
        let level = self.level?;
        match self.refill {
            Some(refill) => Some(
                (level.remaining + refill * (now - level.heard).as_secs_f64()).floor().min(self.capacity),
            ),
            None => (!self.has_reset() || now < level.reset.latest).then_some(level.remaining),
        }
    }

    /// For a quota over more than a minute that has no room for a call like the latest: when it has.
    pub fn spent_until(&self, cx: &Context<'_>) -> Option<Time> {
        let (level, wanted) = (self.level.filter(|_| self.has_long_window())?, self.wanted.max(1));
        let needed = (wanted as f64 + self.kept(0.0, cx)).min(self.capacity.max(1.0));
        let time = match self.refill {
            Some(_) => self.by_credit(&level, needed, 0.0, cx),
            None => self.by_age(needed as u64, cx).unwrap_or(Time::UNKNOWN),
        };
        Some(time.min(level.reset.latest)).filter(|time| level.remaining < needed && *time > cx.now)
    }

    /// With neither a limit nor a reset stated, no wait is known to make room for more than was ever left.
    fn is_out_of_reach(&self, amount: u64) -> bool {
        self.window.is_assumed && self.limit.is_none() && self.capacity > 0.0 && amount as f64 > self.capacity
    }

    fn has_long_window(&self) -> bool {
        self.span() > Span::MINUTE
    }

    /// Headroom, and the reserve of a long window.
    fn kept(&self, reserve: f64, cx: &Context<'_>) -> f64 {
        let level = self.level.filter(|_| self.window.longest_reset > Span::ZERO);
        let to_reset = level.map_or(Span::LONGEST, |level| level.reset.latest - cx.now);
        let reserve =
            if self.has_long_window() { reserve * still_reserved(to_reset, self.span()) } else { 0.0 };
        (self.limit.unwrap_or(0.0) * (reserve + cx.limit_set.headroom)).floor()
    }

    /// Our own calls at an even pace, where they are all that the window holds.
    fn paced_rate(&self, cx: &Context<'_>) -> Option<Rate> {
        let is_alone = cx.now >= self.shared_until && self.external.drain(self.span()) == 0.0;
        let period = self.window.period(cx).filter(|_| is_alone && self.refill.is_none())?;
        (self.capacity > 0.0).then(|| Rate::new(self.capacity, period))
    }

    fn by_credit(&self, level: &Remainder, needed: f64, unanswered: f64, cx: &Context<'_>) -> Time {
        let limit = self.limit.unwrap_or(f64::MAX);
        if let Some(refill) = self.refill {
            let reserve =
                if self.is_spent { (limit.min(60.0 * refill) * BUCKET_RESERVE).floor() } else { 0.0 };
            let needed = (needed + reserve).min(limit) + unanswered;
            let wait = Span::from_secs_f64((needed - level.remaining) / refill);
            return if needed > limit { Time::UNKNOWN } else { level.heard + wait };
        }
        let spare = |remaining: f64| remaining - unanswered - needed.min(limit.max(1.0));
        if self.is_forgotten(level, cx.now) && spare(self.limit.unwrap_or(level.remaining)) >= 0.0 {
            return cx.now;
        }
        let keeps_pace = self.is_spent && self.unit == Unit::REQUESTS && self.paced_rate(cx).is_some();
        if keeps_pace || spare(level.remaining) < 0.0 {
            return Time::UNKNOWN;
        }
        self.beside_others(level, spare(level.remaining), needed, cx.now)
    }

    /// Whether even a weighted counter no longer knows of our last call.
    fn is_forgotten(&self, level: &Remainder, now: Time) -> bool {
        now > level.reset.latest.max(self.last_sent) + self.span() && now > self.shared_until
    }

    /// What others will not need before the reset is spread over the time until then.
    fn beside_others(&self, level: &Remainder, spare: f64, needed: f64, now: Time) -> Time {
        let (rate, span) = (self.external_rate(), self.span());
        let time_left = level.reset.latest - level.heard;
        let theirs = rate * time_left.as_secs_f64();
        if spare >= 2.0 * theirs || rate * span.as_secs_f64() > MOST_FOR_OTHERS * self.capacity {
            return now;
        }
        // Calls that come at random vary by the root of their number.
        let ours = spare - self.external.drain(span) * time_left.as_secs_f64() - theirs.sqrt();
        if ours < 0.0 { Time::UNKNOWN } else { self.last_sent + time_left.times(needed / (ours + needed)) }
    }

    fn by_age(&self, needed: u64, cx: &Context<'_>) -> Option<Time> {
        let rate = self.paced_rate(cx)?;
        let oldest = self.history.last_with_over(rate.count.saturating_sub(needed));
        // A provider that states no reset may count a call only when it ends.
        let is_empty =
            self.window.is_assumed && self.level.is_some_and(|level| level.remaining < needed as f64);
        let late = if is_empty { cx.latency.occupancy().times(2.0) } else { Span::ZERO };
        let time = oldest.map_or(cx.now, |sent| sent + rate.period + late);
        Some(if self.level.is_some() || !self.has_long_window() { time.max(self.pace.next) } else { time })
    }

    fn by_reset(&self, level: &Remainder, unanswered: u64, reserve: f64, cx: &Context<'_>) -> Time {
        let mut time = level.reset.latest;
        if unanswered > 0 && (self.last_sent >= level.reset.earliest || self.refill.is_some()) {
            // A call in flight may have taken what came free. Another follows only if it stays silent.
            time = time.max(self.last_sent + cx.latency.answer_timeout());
        }
        if reserve > 0.0 && self.has_long_window() && self.window.longest_reset > Span::ZERO {
            let reserved = self.limit.unwrap_or(0.0) * reserve;
            time = time.min(next_release(level.reset.latest, self.span(), reserved, cx.now));
        }
        time
    }

    fn slice(&self) -> Span {
        Span(self.span().0 / SLICES)
    }

    /// A call that may have been counted ended without saying what is left.
    pub fn assume_spent(&mut self, amount: u64) {
        self.answered += amount as f64;
        if let Some(level) = &mut self.level {
            level.remaining = (level.remaining - amount as f64).max(0.0);
        }
    }

    /// The provider has not counted the call that was `sent` then.
    pub fn refund(&mut self, amount: u64, sent: Time, cx: &Context<'_>) {
        let amount = cx.scaled(amount);
        self.history.take_back(sent, amount);
        if let Some(rate) = self.paced_rate(cx) {
            self.pace.rewind(rate.time_for(amount).min(self.pace.next - cx.now));
        }
    }

    /// After this time, what is known of the quota is out of date.
    pub fn stale_at(&self) -> Time {
        self.level.map_or(self.last_seen + self.span(), |level| level.reset.latest)
    }

    /// Keeps what the provider stated, and drops what was concluded from it.
    pub fn forget_lessons(&mut self) {
        self.external = ExternalUsage::default();
        self.window.stretch = Span::ZERO;
        (self.is_spent, self.paced_until) = (false, Time::ZERO);
    }
}

impl Constraint for AdvertisedQuota {
    fn unit(&self) -> Unit {
        self.unit
    }

    fn ready_at(&mut self, demand: &Demand<'_>, reserve: f64, cx: &Context<'_>) -> Time {
        let amount = cx.scaled(demand.cost.of(self.unit));
        if amount == 0 {
            return cx.now;
        }
        self.wanted = amount;
        let unanswered = cx.scaled(demand.unanswered.of(self.unit));
        if unanswered == 0 && self.is_out_of_reach(amount) {
            // One at a time goes, and the provider says what becomes of it.
            return cx.now;
        }
        let needed = amount as f64 + self.kept(reserve, cx);
        let Some(level) = &self.level else { return self.by_age(needed as u64, cx).unwrap_or(cx.now) };
        let by_credit = self.by_credit(level, needed, unanswered as f64, cx);
        if by_credit <= cx.now {
            return cx.now;
        }
        let by_age = self.by_age(needed as u64, cx).unwrap_or(Time::UNKNOWN);
        by_credit.min(by_age).min(self.by_reset(level, unanswered, reserve, cx))
    }

    fn earliest(&mut self, demand: &Demand<'_>, ahead: u64, _: Time, cx: &Context<'_>) -> Time {
        let Some(level) = &self.level else { return cx.now };
        let amount = demand.cost.of(self.unit).min(self.limit.map_or(u64::MAX, |limit| limit as u64));
        let short = (ahead + amount) as f64 - level.remaining;
        if short <= 0.0 || amount == 0 || self.is_out_of_reach(amount) {
            return cx.now;
        }
        if let Some(refill) = self.refill {
            return level.heard + Span::from_secs_f64(short / refill);
        }
        let opens = level.reset.earliest.min(self.by_age(amount, cx).unwrap_or(Time::UNKNOWN));
        opens.max(cx.now) + self.rate().map_or(Span::ZERO, |rate| rate.time_for(short as u64) - rate.period)
    }

    /// Calls are not spaced while the stated remainder covers all that are unanswered.
    fn spacing(&self, demand: &Demand<'_>, cx: &Context<'_>) -> Span {
        let is_paced = match &self.level {
            Some(level) => self.is_spent && level.remaining < demand.unanswered.of(self.unit) as f64,
            None => !self.has_long_window(),
        };
        let rate = is_paced.then(|| self.paced_rate(cx)).flatten();
        rate.map_or(Span::ZERO, |rate| rate.time_for(demand.cost.of(self.unit)))
    }

    fn own_delay(&self, wait: Span, cx: &Context<'_>) -> Span {
        let margin = self.window.period(cx).unwrap_or_default() - self.span();
        let rounding = self.level.map_or(Span::ZERO, |level| level.reset.width());
        (margin + rounding + cx.latency.mean()).min(wait)
    }

    fn refunds(&self, _: Free) -> bool {
        true
    }

    fn charge(&mut self, demand: &Demand<'_>, cx: &Context<'_>) -> bool {
        let amount = cx.scaled(demand.cost.of(self.unit));
        if amount == 0 {
            return false;
        }
        if let Some(level) =
            self.level.filter(|level| self.refill.is_none() && self.is_forgotten(level, cx.now))
        {
            let remaining = self.limit.unwrap_or(level.remaining);
            self.level = Some(Remainder { remaining, refilled: cx.now, ..level });
            self.is_spent &= cx.now < self.paced_until;
        }
        self.last_sent = cx.now;
        self.history.record(cx.now, amount, self.slice());
        self.history.forget_before(cx.now - self.span().times(2.0) - cx.latency.answer_timeout(), MAX_MARKS);
        if let Some(rate) = self.paced_rate(cx) {
            // Calls that go on credit are not paced, and must not push the pace far ahead.
            self.pace.next = self.pace.next.min(cx.now);
            self.pace.advance(cx.now, rate.time_for(amount));
        }
        false
    }
}
