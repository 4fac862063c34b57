//! A quota that the provider states in its answers.
//!
//! Nothing here needs to know whether the provider counts fixed windows, sliding windows or a
//! bucket. A call may go as soon as any of three arguments shows that there is room:
//!
//! - **Credit**: the last stated remainder, less our calls that it cannot have seen.
//! - **Age**: with a known window and no other user, our own calls older than it no longer count.
//! - **Reset**: once the stated reset has passed, one call goes and brings a new remainder. Where
//!   the quota has been seen to trickle back before its reset, that call goes sooner.

mod external;
mod gradual_refill;
mod observe;
mod reset_phase;

use self::external::{ExternalUsage, margin_fits};
use self::gradual_refill::GradualRefill;
use self::reset_phase::ResetPhase;
use super::latency::Pace;
use super::reserve::{next_release, still_reserved};
use super::send_log::SendLog;
use super::{Constraint, Context, Demand};
use crate::model::{Rate, Span, Time, TimeRange, Unit};
use crate::signal::Quota;
use crate::snapshot;

const SLICES: u64 = 256;
/// Enough for answers that take 30 windows.
const MAX_MARKS: usize = 8192;
/// Reset probes are calls that the remainder covers, held back to find the moment of the refill. This many go
/// before the stated reset, in case the refill comes early.
const EARLY_RESET_PROBES: f64 = 4.0;
/// The share of a token bucket kept back under steady demand, which covers costs and users that we misjudge.
const BUCKET_RESERVE: f64 = 0.05;

#[derive(Clone, Debug, Default)]
pub(crate) struct AdvertisedQuota {
    pub name: Box<str>,
    pub unit: Unit,
    pub limit: Option<f64>,
    pub stated_window: Option<Span>,
    /// The longest reset seen. It stands in for the window once a full refill has confirmed it.
    longest_reset: Span,
    refills_fully: bool,
    gradual_refill: GradualRefill,

    reset_phase: ResetPhase,
    /// Units a second, for a token bucket.
    pub refill: Option<f64>,
    pub level: Option<Remainder>,
    first_seen: Time,
    pub last_seen: Time,
    last_sent: Time,
    /// When our own calls last used all of it.
    ran_out: Option<Time>,
    /// Until then, the window holds calls that are not ours.
    shared_until: Time,
    answered: f64,
    external: ExternalUsage,
    history: SendLog,
    pace: Pace,
    saved_remaining: Option<f64>,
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
    pub sent: Time,
    /// What the answered call cost, and what other calls are still unanswered, in the quota's unit.
    pub amount: u64,
    pub unanswered: u64,
}

impl AdvertisedQuota {
    pub fn new(unit: Unit, sample: &QuotaSample<'_>, now: Time) -> Self {
        let mut history = SendLog::default();
        history.record(sample.sent, sample.amount + sample.unanswered, Span::ZERO);
        Self {
            name: sample.quota.name.as_str().into(),
            unit,
            limit: sample.quota.limit,
            first_seen: now,
            last_seen: now,
            last_sent: sample.sent,
            history,
            ..Self::default()
        }
    }

    /// Older drafts describe whichever quota is nearest its end under one name, so the limit tells them apart.
    pub fn is(&self, unit: Unit, quota: &Quota) -> bool {
        self.unit == unit && *self.name == quota.name && self.limit == quota.limit
    }

    /// The window, or the best guess at it.
    pub fn span(&self) -> Span {
        self.stated_window.unwrap_or(self.longest_reset.max(Span::SECOND))
    }

    /// The limit as a rate, where both its count and its window can be trusted.
    pub fn rate(&self) -> Option<Rate> {
        let window = self.stated_window.or(self.refills_fully.then(|| self.span()))?;
        self.limit.filter(|limit| *limit > 0.0).map(|limit| Rate::new(limit, window))
    }

    /// For a token bucket with no stated window: its limit in the time that it takes to fill.
    pub fn bucket_rate(&self) -> Option<Rate> {
        let limit = self.limit.filter(|limit| *limit > 0.0 && self.stated_window.is_none())?;
        Some(Rate::new(limit, Span::from_secs_f64(limit / self.refill?)))
    }

    /// Units a second that another user of the quota is seen to spend.
    pub fn external_rate(&self) -> f64 {
        // Another user that could fill the quota alone must not shut us out.
        let most = self.limit.map_or(f64::MAX, |limit| 0.7 * limit / self.span().as_secs_f64());
        self.external.rate(self.span()).min(most)
    }

    /// Headroom, and the reserve of a long window.
    fn kept(&self, reserve: f64, cx: &Context<'_>) -> f64 {
        let level = self.level.filter(|_| self.longest_reset > Span::ZERO);
        let to_reset = level.map_or(Span::LONGEST, |level| level.reset.latest - cx.now);
        let reserve =
            if self.span() > Span::MINUTE { reserve * still_reserved(to_reset, self.span()) } else { 0.0 };
        (self.limit.unwrap_or(0.0) * (reserve + cx.limit_set.headroom)).floor()
    }

    fn by_credit(&self, level: &Remainder, amount: f64, unanswered: f64, kept: f64, now: Time) -> Time {
        let limit = self.limit.unwrap_or(f64::MAX);
        if let Some(refill) = self.refill {
            let reserve = if self.is_in_demand(now) { (limit * BUCKET_RESERVE).floor() } else { 0.0 };
            let needed = (amount + kept + reserve).min(limit) + unanswered;
            let wait = Span::from_secs_f64((needed - level.remaining) / refill);
            return if needed > limit { Time::UNKNOWN } else { level.heard + wait };
        }
        let forgotten = now > level.reset.latest.max(self.last_sent) + self.span() && now > self.shared_until;
        let remaining = self.limit.filter(|_| forgotten).unwrap_or(level.remaining);
        let spare = remaining - unanswered - (amount + kept).min(limit.max(1.0));
        let (reset, external) = (level.reset, self.external_rate() * self.external.net_share(now));
        if spare < 0.0 {
            Time::UNKNOWN
        } else if external > 0.0 && !forgotten {
            let spare = spare - external * (reset.latest - level.heard).as_secs_f64();
            if spare < 0.0 { Time::UNKNOWN } else { reset.latest - margin_fits(spare, external) }
        } else {
            self.reset_probe_at(reset, spare / amount, amount, now)
        }
    }

    /// Under steady demand the last few calls are spread out, so that one of them finds the refill
    /// without the risk of a refusal. `spare` more calls would fit after this one.
    fn reset_probe_at(&self, stated: TimeRange, spare: f64, amount: f64, now: Time) -> Time {
        let Some(limit) = self.limit.filter(|_| self.is_in_demand(now)) else { return now };
        let calls = limit / amount;
        let most_late = (calls / 8.0).floor();
        // One reset probe cannot both test a guess and cover for its being wrong.
        let mut reset = self.reset_phase.narrow(stated).filter(|_| most_late >= 2.0).unwrap_or(stated);
        // At the stated reset a call goes without credit. A guess that ends sooner needs a reset probe
        // there too, and so must save more time than that call's credit is worth.
        let ends_sooner = (stated.latest - reset.latest).times(calls) > self.span();
        if !ends_sooner {
            reset.latest = stated.latest;
        }
        // More reset probes find the reset sooner, and more are left unspent. This balances the two losses.
        let share = reset.width().as_secs_f64() / self.span().as_secs_f64();
        let steps = (calls * share).sqrt().floor().min(most_late) + 1.0;
        let late = if ends_sooner { steps } else { steps - 1.0 };
        let early = EARLY_RESET_PROBES.min(calls / 20.0).floor();
        match spare.floor() {
            spare if spare < late => reset.earliest + reset.width().times((late - spare) / steps),
            spare if spare < late + early => {
                self.last_sent + (reset.earliest - self.last_sent).times(1.0 / (spare - late + 2.0))
            }
            _ => now,
        }
    }

    fn is_in_demand(&self, now: Time) -> bool {
        // Reset probes are not wanted in the window that first ran out: its last calls go at once.
        self.ran_out.is_some_and(|time| now < time + self.span().times(2.5) + Span::SECOND)
    }

    fn by_age(&self, amount: u64, kept: f64, cx: &Context<'_>) -> Option<Time> {
        let rate = self.rate().filter(|_| self.refill.is_none() && cx.now >= self.shared_until)?;
        let room = rate.count.saturating_sub(amount).saturating_sub(kept as u64);
        let held_for = rate.period + cx.margin.within(rate.period) + self.slice();
        let time = self.history.last_with_over(room).map_or(cx.now, |sent| sent + held_for);
        let paced = self.level.is_some() || rate.period <= Span::MINUTE;
        Some(if paced { time.max(self.pace.next) } else { time })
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

    /// After a refusal, only the stated remainder is trusted for one window.
    pub fn refused(&mut self, now: Time) {
        self.gradual_refill.refused();
        if self.level.is_some() {
            self.shared_until = now + self.span();
        }
    }

    /// Allows for what was spent between the last save and a crash.
    pub fn recover(&mut self, restart: Time) {
        let unsaved = (self.limit.unwrap_or(0.0) / 100.0).floor();
        self.level =
            self.level.map(|level| Remainder { remaining: (level.remaining - unsaved).max(0.0), ..level });
        self.shared_until = restart + self.span();
    }

    /// After this time, what is known of the quota is out of date.
    pub fn stale_at(&self) -> Time {
        self.level.map_or(self.last_seen + self.span(), |level| level.reset.latest)
    }

    pub fn shrink(&mut self, now: Time) {
        // The remainder alone serves until the window has passed.
        if self.level.is_some() && self.history.since(now - self.span()) > 0 {
            self.shared_until = self.shared_until.max(self.last_sent + self.span());
            self.first_seen = now;
        }
        if self.level.is_some() || now > self.last_sent + self.span() + Span::MINUTE {
            self.history.clear();
        }
    }

    pub fn snapshot(&self) -> snapshot::Quota {
        let remainder = |Remainder { remaining, heard, reset, .. }| snapshot::Remainder {
            remaining,
            heard,
            reset,
            retired: (),
        };
        snapshot::Quota {
            name: self.name.clone(),
            unit: self.unit,
            limit: self.limit,
            stated_window: self.stated_window,
            longest_reset: self.longest_reset,
            refills_fully: self.refills_fully,
            refills_gradually: self.gradual_refill.is_likely(),
            refill: self.refill,
            remainder: self.level.map(remainder),
            last_seen: self.last_seen,
            last_sent: self.last_sent,
            shared_until: self.shared_until,
            external: self.external.snapshot(),
            sent: self.history.snapshot(),
            pace: self.pace.next,
            retired: (),
        }
    }

    pub fn restore(saved: snapshot::Quota) -> Self {
        let remainder = |snapshot::Remainder { remaining, heard, reset, .. }| Remainder {
            remaining,
            heard,
            reset,
            refilled: Time::ZERO,
        };
        Self {
            name: saved.name,
            unit: saved.unit,
            limit: saved.limit,
            stated_window: saved.stated_window,
            longest_reset: saved.longest_reset,
            refills_fully: saved.refills_fully,
            gradual_refill: GradualRefill::new(saved.refills_gradually),
            refill: saved.refill,
            level: saved.remainder.map(remainder),
            first_seen: saved.last_seen,
            last_seen: saved.last_seen,
            last_sent: saved.last_sent,
            shared_until: saved.shared_until,
            external: ExternalUsage::restore(saved.external),
            history: SendLog::restore(saved.sent),
            pace: Pace { next: saved.pace },
            ..Self::default()
        }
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
        let unanswered = cx.scaled(demand.unanswered.of(self.unit));
        let kept = self.kept(reserve, cx);
        let by_age = self.by_age(amount, kept, cx);
        let Some(level) = &self.level else { return by_age.unwrap_or(cx.now) };
        let by_credit = self.by_credit(level, amount as f64, unanswered as f64, kept, cx.now);
        if by_credit <= cx.now {
            return cx.now;
        }
        let mut look = level.reset;
        let short = amount as f64 + kept - level.remaining;
        let gap = |limit| self.gradual_refill.gap(self.span(), short / limit, 1.0 / limit);
        if let Some(gap) = self.limit.and_then(gap) {
            look.earliest = look.earliest.min(level.heard);
            look.latest = look.latest.min(level.heard + gap);
        }
        let mut by_reset = look.latest;
        if unanswered > 0 && self.last_sent >= look.earliest {
            // A call in flight may have taken what came free. Another follows only if it stays silent.
            by_reset = by_reset.max(self.last_sent + cx.latency.answer_timeout());
        }
        if reserve > 0.0 && self.span() > Span::MINUTE && self.longest_reset > Span::ZERO {
            let reserved = self.limit.unwrap_or(0.0) * reserve;
            by_reset = by_reset.min(next_release(level.reset.latest, self.span(), reserved, cx.now));
        }
        // A guessed window is up to a second too long, so calls kept as reset probes do better than it.
        let by_age = by_age.filter(|_| self.stated_window.is_some() || by_credit == Time::UNKNOWN);
        by_credit.min(by_reset).min(by_age.unwrap_or(Time::UNKNOWN))
    }

    fn earliest(&mut self, demand: &Demand<'_>, ahead: u64, _: Time, cx: &Context<'_>) -> Time {
        let Some(level) = &self.level else { return cx.now };
        let amount = demand.cost.of(self.unit).min(self.limit.map_or(u64::MAX, |limit| limit as u64));
        let (short, now) = ((ahead + amount) as f64 - level.remaining, cx.now);
        match (self.refill, self.rate()) {
            _ if short <= 0.0 || amount == 0 => now,
            (Some(refill), _) => level.heard + Span::from_secs_f64(short / refill),
            (None, rate) => {
                let windows = rate.map_or(Span::ZERO, |rate| rate.time_for(short as u64) - rate.period);
                (if self.gradual_refill.is_likely() { now } else { level.reset.earliest.max(now) }) + windows
            }
        }
    }

    /// Calls are not spaced while the stated remainder covers all that are unanswered.
    fn spacing(&self, demand: &Demand<'_>, cx: &Context<'_>) -> Span {
        let (amount, unanswered) = (demand.cost.of(self.unit), demand.unanswered.of(self.unit));
        let is_paced = |rate: &Rate| match &self.level {
            Some(level) => level.remaining < unanswered as f64 && self.stated_window.is_some(),
            None => rate.period <= Span::MINUTE,
        };
        let rate = self.rate().filter(|rate| self.refill.is_none() && is_paced(rate));
        rate.map_or(Span::ZERO, |rate| Rate { period: cx.margin.paced(rate.period), ..rate }.time_for(amount))
    }

    fn charge(&mut self, demand: &Demand<'_>, cx: &Context<'_>) -> bool {
        let amount = cx.scaled(demand.cost.of(self.unit));
        if amount == 0 {
            return false;
        }
        self.last_sent = cx.now;
        self.history.record(cx.now, amount, self.slice());
        self.history
            .forget_before(cx.now - self.span() - self.span() - cx.latency.answer_timeout(), MAX_MARKS);
        if let Some(rate) = self.rate() {
            // Calls that go on credit are not paced, and must not push the pace far ahead.
            self.pace.next = self.pace.next.min(cx.now);
            self.pace.advance(cx.now, Rate { period: cx.margin.paced(rate.period), ..rate }.time_for(amount));
        }
        false
    }
}
