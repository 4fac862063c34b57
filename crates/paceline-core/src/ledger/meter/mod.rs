//! All limits of one scope, and when they have room for a call.

mod in_flight;
mod partition;
mod quotas;
mod refusals;
mod write_pace;

use self::partition::PartitionState;
pub(super) use self::quotas::Fit;
use self::write_pace::WritePace;
pub use self::write_pace::{Clearance, MayWait};
use super::grant::WaitReason;
use crate::limit::{
    AdvertisedQuota, Concurrency, Constraint, Context, Counter, Demand, Kind, Learner, Pause, Ramp, SendLog,
};
use crate::model::{Cost, Group, Limit, Span, Time, Totals, Unit};
use crate::snapshot;

const HISTORY_SLICE: Span = Span::millis(10);
/// How long a learned limit outlives its last use.
const LEARNING_KEPT: Span = Span::secs(7 * 86_400);
/// A meter that is unused for this long is shrunk, or dropped if it holds nothing.
pub(crate) const IDLE: Span = Span::secs(600);

#[derive(Clone, Debug, Default)]
pub(crate) struct Meter {
    pub counters: Vec<Counter>,
    pub quotas: Vec<AdvertisedQuota>,
    pub concurrency: Concurrency,
    pub pause: Option<Box<Pause>>,
    pub learner: Option<Box<Learner>>,
    /// Holds the account's calls of which no limit is known.
    pub start: Ramp,
    backlog: Option<Box<Ramp>>,
    /// When an operator last reset it. Other nodes' pauses and lessons from before then do not come back.
    reset_at: Time,
    partition: Option<Box<PartitionState>>,
    pub writes: WritePace,
    pub last_used: Time,
    pub in_flight: u32,
    /// The cost of the calls in flight that have no answer yet.
    pub unanswered: Totals,
    /// The cost of the calls in flight whose tokens are guessed.
    unsettled: Totals,
    /// The same, where this is a follower's copy.
    unsettled_at_leader: Vec<(Unit, u64)>,
    /// Refusals whose body is still being read. It may state the wait, so nothing goes meanwhile.
    pub unread_refusals: u32,
    /// Until then, the key pool prefers other accounts.
    pub rested_until: Time,
    /// From when to when it has kept calls waiting without a break. Kept only where there is a standby.
    busy: (Time, Time),
    since_pause: SincePause,
    accepted_in_a_row: u32,
    /// It has changed in a way that a restart must not forget.
    pub unsaved: bool,
}

/// What has happened since the last pause ended. An unstated limit is inferred from it.
#[derive(Clone, Debug, Default)]
struct SincePause {
    began: Time,
    /// In request units.
    sent: SendLog,
    refused: u64,
    /// The most calls that were in flight when one was accepted.
    busiest: u32,
}

/// Why and until when a meter has no room.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub until: Time,
    pub reason: WaitReason,
    pub unit: Unit,
    /// Only lanes that leave a reserve have to wait.
    pub reserve: bool,
    /// No answer can shorten it much.
    pub certain: bool,
}

impl Wait {
    pub fn new(until: Time, reason: WaitReason, unit: Unit) -> Self {
        Self { until, reason, unit, reserve: false, certain: false }
    }

    /// The later time wins. A known time beats `Time::UNKNOWN`, since the caller can be told of it.
    pub fn outlasts(&self, other: &Self) -> bool {
        self.until.0.wrapping_add(1) > other.until.0.wrapping_add(1)
    }
}

impl Meter {
    pub fn new(group: Option<&Group>, cx: &Context<'_>) -> Self {
        let mut meter = Self { last_used: cx.now, ..Self::default() };
        meter.apply_limits(group, cx);
        meter
    }

    /// Applies the group's limits, keeping what was spent under those that are still there.
    pub fn apply_limits(&mut self, group: Option<&Group>, cx: &Context<'_>) {
        self.concurrency.configured = group.and_then(|group| group.concurrency);
        let limits = group.map_or(&[][..], |group| &group.limits);
        apply_limits(&mut self.counters, limits, cx);
        for counters in self.partition.iter_mut().flat_map(|partition| partition.lists()) {
            apply_limits(counters, limits, cx);
        }
        self.start_at_guess(cx.now);
    }

    fn rising_guess(&self) -> Option<(f64, Span)> {
        self.counters.iter().find_map(Counter::rising_guess)
    }

    /// A first guess with `up_to` is a limit at the higher rate, and a search that starts at the lower.
    fn start_at_guess(&mut self, now: Time) {
        if let Some((rate, window)) = self.rising_guess() {
            self.learner.get_or_insert_default().start_at(rate, window, now);
        }
    }

    /// Whether its pace is a first guess that has met no refusal, and so is not worth keeping.
    pub fn is_guessing(&self) -> bool {
        self.learner.as_ref().is_some_and(|it| it.grounds.pauses == 0) && self.rising_guess().is_some()
    }

    /// Visits every constraint of the scope. A new kind of limit is added here alone.
    #[inline]
    fn for_each(&mut self, cost: &Cost, mut visit: impl FnMut(WaitReason, &mut dyn Constraint, &Demand<'_>)) {
        let demand = &Demand { cost, in_flight: self.in_flight, unanswered: &self.unanswered, quotas: &[] };
        if let Some(pause) = &mut self.pause {
            visit(WaitReason::Pause, &mut **pause, demand);
        }
        visit(WaitReason::Concurrency, &mut self.concurrency, demand);
        if let Some(search) = self.learner.as_mut().and_then(|learner| learner.search.as_mut()) {
            let is_cap = search.kind == Kind::Cap;
            visit(
                if is_cap { WaitReason::LearnedConcurrency } else { WaitReason::LearnedRate },
                search,
                demand,
            );
        }
        if let Some(backlog) = &mut self.backlog {
            visit(WaitReason::LearnedRate, &mut **backlog, demand);
        }
        for (index, counter) in self.counters.iter_mut().enumerate() {
            visit(WaitReason::Limit(index), counter, &Demand { quotas: &self.quotas, ..*demand });
        }
        for (index, quota) in self.quotas.iter_mut().enumerate() {
            visit(WaitReason::Quota(index), quota, &Demand { cost: &cost.on_arrival(), ..*demand });
        }
    }

    pub fn learned(&self, kind: Kind) -> Option<f64> {
        self.learner.as_ref()?.level(kind)
    }

    fn has_lesson(&self) -> bool {
        self.learner.as_ref().is_some_and(|learner| learner.search.is_some())
    }

    /// Whether a configured or learned limit bounds the calls here.
    pub fn has_limit(&self) -> bool {
        !self.counters.is_empty() || self.concurrency.cap().is_some() || self.has_lesson()
    }

    /// Uses the ramp of a start as one more constraint.
    pub fn with_start<T>(&mut self, cost: &Cost, visit: impl FnOnce(&mut Ramp, &Demand<'_>) -> T) -> T {
        visit(
            &mut self.start,
            &Demand { cost, in_flight: self.in_flight, unanswered: &self.unanswered, quotas: &[] },
        )
    }

    /// How much of a `wait` for `reason` may be Paceline's own caution, and not the provider's limit.
    pub fn own_delay(&mut self, reason: WaitReason, wait: Span, cx: &Context<'_>) -> Span {
        let is_start = reason == WaitReason::LearnedRate && !self.has_limit();
        let mut delay = if is_start { self.start.own_delay(wait, cx) } else { Span::ZERO };
        self.for_each(&Cost::ONE_REQUEST, |own, limit, _| {
            if own == reason {
                delay = delay.max(limit.own_delay(wait, cx));
            }
        });
        delay
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some() || self.unread_refusals > 0
    }

    /// The longest wait that a call faces here, if any.
    pub fn wait(&mut self, cost: &Cost, reserve: f64, cx: &Context<'_>) -> Option<Wait> {
        let mut longest: Option<Wait> = None;
        let mut consider = |wait: Wait| {
            if wait.until > cx.now && longest.is_none_or(|longest| wait.outlasts(&longest)) {
                longest = Some(wait);
            }
        };
        if self.unread_refusals > 0 {
            consider(Wait::new(Time::UNKNOWN, WaitReason::Pause, Unit::REQUESTS));
        }
        if cx.now < self.writes.grants_from {
            consider(Wait::new(self.writes.grants_from, self.spacing(cost, cx).1, Unit::REQUESTS));
        }
        self.for_each(cost, |reason, limit, demand| {
            consider(Wait::new(limit.ready_at(demand, 0.0, cx), reason, limit.unit()));
        });
        // The reserve comes second, so that it is blamed only if it alone makes the wait longer.
        if reserve > 0.0 {
            self.for_each(cost, |reason, limit, demand| {
                let until = limit.ready_at(demand, reserve, cx);
                consider(Wait { reserve: true, ..Wait::new(until, reason, limit.unit()) });
            });
        }
        longest.map(|wait| Wait { certain: self.is_certain(&wait, cx), ..wait })
    }

    fn is_certain(&self, wait: &Wait, cx: &Context<'_>) -> bool {
        wait.until != Time::UNKNOWN
            && match wait.reason {
                WaitReason::Pause => self.pause.as_ref().is_some_and(|pause| pause.probe.is_none()),
                // A call in flight may turn out to cost less than its estimate, or nothing.
                WaitReason::Limit(index) => {
                    let is_fixed = wait.unit == Unit::REQUESTS && !cx.may_refund(&self.counters[index]);
                    is_fixed || self.in_flight == 0
                }
                // An answer may show that more is left than we assume.
                _ => self.unanswered.of(wait.unit) == 0,
            }
    }

    /// A lower bound on when a call goes behind others that cost `ahead`, and the limit that sets it.
    pub fn earliest(
        &mut self,
        cost: &Cost,
        ahead: &dyn Fn(Unit) -> u64,
        cx: &Context<'_>,
    ) -> (Time, WaitReason) {
        let from = self.paused_until(cx.now);
        let mut latest = (from, WaitReason::Pause);
        let is_settled = Unit::OF_TOKENS.iter().all(|unit| self.unsettled(*unit) == 0);
        self.for_each(cost, |reason, limit, demand| {
            // Guessed tokens and free calls may come back at any moment, and the calls ahead may take far less.
            let unit = limit.unit();
            let may_be_free = cx.may_refund(limit);
            let may_fall = !is_settled && unit.is_tokens() || may_be_free && demand.in_flight > 0;
            if may_fall && matches!(reason, WaitReason::Limit(_)) {
                return;
            }
            let is_refunded =
                may_be_free || cost.guesses(unit) || unit == Unit::POINTS && cx.limit_set.refunds_points;
            let time = limit.earliest(demand, if is_refunded { 0 } else { ahead(unit) }, from, cx);
            if time > latest.0 {
                latest = (time, reason);
            }
        });
        latest
    }

    /// A call has to wait here `until` then. Returns since when calls have been waiting.
    pub fn busy_since(&mut self, until: Time, now: Time) -> Time {
        const LATE_TIMER: Span = Span::millis(50);
        self.busy = (if now > self.busy.1 + LATE_TIMER { now } else { self.busy.0 }, until);
        self.busy.0
    }

    /// `now`, unless a pause lasts longer.
    pub fn paused_until(&self, now: Time) -> Time {
        self.pause.as_ref().map_or(now, |pause| pause.until.max(now))
    }

    /// The least time from a call of this cost to the next, and the limit that sets it.
    pub fn spacing(&mut self, cost: &Cost, cx: &Context<'_>) -> (Span, WaitReason) {
        let mut widest = (Span::ZERO, WaitReason::LearnedRate);
        self.for_each(cost, |reason, limit, demand| {
            let gap = limit.spacing(demand, cx);
            if gap > widest.0 {
                widest = (gap, reason);
            }
        });
        widest
    }

    /// Counts an attempt as sent now.
    pub fn charge(&mut self, cost: &Cost, cx: &Context<'_>) {
        let mut must_save = false;
        self.backlog.take_if(|backlog| backlog.is_idle(cx.now));
        self.for_each(cost, |_, limit, demand| must_save |= limit.charge(demand, cx));
        self.unsaved |= must_save;
        self.last_used = cx.now;
        self.add_in_flight(cost, false);
        self.since_pause.sent.record(cx.now, cost.of(Unit::REQUESTS), HISTORY_SLICE);
        self.since_pause.sent.thin(cx.now);
    }

    /// Whether a new meter would be as strict, so that dropping this one lets no extra call through.
    pub fn can_be_dropped(&self, cx: &Context<'_>) -> bool {
        let shadows = self.partition.iter().flat_map(|partition| &partition.shadows);
        self.in_flight == 0
            && self.unread_refusals == 0
            && cx.now >= self.rested_until
            && !(self.has_lesson() && !self.is_guessing() && cx.now < self.last_used + LEARNING_KEPT)
            && (self.reset_at == Time::ZERO || cx.now >= self.reset_at + IDLE)
            && self.pause.as_ref().is_none_or(|pause| cx.now >= pause.until + IDLE)
            && self.counters.iter().chain(shadows).all(|counter| cx.now >= counter.clear_at(cx.clock))
            && self.quotas.iter().all(|quota| cx.now >= quota.stale_at() + Span::MINUTE)
    }

    /// Gives back the memory that only a busy meter needs.
    pub fn shrink(&mut self, now: Time) {
        self.all_counters().for_each(|counter| counter.shrink(now));
        self.quotas.iter_mut().for_each(|quota| quota.shrink(now));
        self.quotas.shrink_to_fit();
        if self.pause.is_none() {
            self.since_pause.sent.clear();
        }
    }

    pub fn snapshot(&self) -> snapshot::Meter {
        snapshot::Meter {
            counters: self.counters.iter().map(Counter::snapshot).collect(),
            quotas: self.quotas.iter().map(AdvertisedQuota::snapshot).collect(),
            pause: self.pause.as_deref().map(Pause::snapshot),
            learned: self.learner.as_ref().filter(|_| !self.is_guessing()).map(|it| Box::new(it.snapshot())),
            stated_concurrency: self.concurrency.stated,
            partition: self.partition.as_deref().map(PartitionState::snapshot),
            unsettled: self.unsettled.to_vec(),
            last_used: self.last_used,
            reset_at: Some(self.reset_at).filter(|time| *time > Time::ZERO),
        }
    }

    pub fn restore(saved: snapshot::Meter) -> Self {
        Self {
            counters: saved.counters.into_iter().map(Counter::restore).collect(),
            quotas: saved.quotas.into_iter().map(AdvertisedQuota::restore).collect(),
            pause: saved.pause.map(Pause::restore).map(Box::new),
            learner: saved.learned.map(|learned| Box::new(Learner::restore(*learned))),
            concurrency: Concurrency { configured: None, stated: saved.stated_concurrency },
            partition: saved.partition.map(PartitionState::restore).map(Box::new),
            unsettled_at_leader: saved.unsettled,
            last_used: saved.last_used,
            reset_at: saved.reset_at.unwrap_or_default(),
            ..Self::default()
        }
    }
}

fn apply_limits(counters: &mut Vec<Counter>, limits: &[Limit], cx: &Context<'_>) {
    let mut old = std::mem::replace(counters, limits.iter().map(|limit| Counter::new(limit, cx)).collect());
    let mut unmatched = Vec::new();
    for counter in counters {
        match old.iter().position(|old| counter.inherit(old)) {
            Some(index) => drop(old.remove(index)),
            None => unmatched.push(counter),
        }
    }
    for counter in unmatched {
        counter.start_from(&mut old, cx);
    }
}
