//! Everything that is known about one scope, and when it has room for a call.

use serde::{Deserialize, Serialize};

use super::advertised::AdvertisedQuota;
use super::claim::WaitReason;
use super::counter::Counter;
use super::history::SendLog;
use super::learner::Learner;
use super::partition::PartitionState;
use super::pause::Pause;
use super::write_pace::WritePace;
use super::{Context, IDLE};
use crate::cost::{Cost, Totals, Unit};
use crate::limit::Limit;
use crate::rules::Group;
use crate::time::{Span, Time};

const HISTORY_SLICE: Span = Span::millis(10);
/// How long a learned limit outlives its last use.
const LEARNING_KEPT: Span = Span::secs(7 * 86_400);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Meter {
    pub counters: Vec<Counter>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "gauges")]
    pub quotas: Vec<AdvertisedQuota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Box<Pause>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learner: Option<Box<Learner>>,
    /// A cap on calls in flight that the provider states.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated_concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "apart")]
    pub partition: Option<Box<PartitionState>>,
    pub last_used: Time,
    /// When the last pause ended.
    #[serde(skip)]
    pub resumed: Time,
    /// Until then the pool prefers other accounts.
    #[serde(skip)]
    pub rested_until: Time,
    #[serde(skip)]
    pub concurrency: Option<u32>,
    #[serde(skip)]
    pub in_flight: u32,
    /// The most calls in flight when one was accepted, since the last pause.
    #[serde(skip)]
    pub busiest: u32,
    #[serde(skip)]
    pub unanswered: Totals,
    /// Request units sent since the last pause, from which an unstated limit is inferred.
    #[serde(skip)]
    pub history: SendLog,
    #[serde(skip)]
    pub writes: WritePace,
    /// Refusals whose head has come and whose body has not. The body may state the wait.
    #[serde(skip)]
    pub unread_refusals: u32,
    #[serde(skip)]
    pub unsaved: bool,
}

/// Why and until when a meter has no room.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    pub until: Time,
    pub reason: WaitReason,
    pub unit: Unit,
    pub reserve: bool,
    pub certain: bool,
}

impl Wait {
    /// A known time outranks an unknown one, since it can be told to the caller; then the later.
    pub fn outlasts(&self, other: &Self) -> bool {
        self.until.0.wrapping_add(1) > other.until.0.wrapping_add(1)
    }
}

impl Meter {
    pub fn new(group: Option<&Group>, cx: &Context<'_>) -> Self {
        let mut meter = Self { last_used: cx.now, ..Self::default() };
        meter.retune(group, cx);
        meter
    }

    /// Applies the group's limits, keeping what was spent under those that are still there.
    pub fn retune(&mut self, group: Option<&Group>, cx: &Context<'_>) {
        self.concurrency = group.and_then(|group| group.concurrency);
        let limits = group.map_or(&[][..], |group| &group.limits);
        retune(&mut self.counters, limits, cx);
        self.partition
            .iter_mut()
            .flat_map(|partition| partition.lists())
            .for_each(|list| retune(list, limits, cx));
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some() || self.unread_refusals > 0
    }

    /// What a call must wait for here, if anything.
    pub fn wait(&mut self, cost: &Cost, reserve: f64, cx: &Context<'_>) -> Option<Wait> {
        let mut longest: Option<Wait> = None;
        let mut consider = |until: Time, reason, unit, reserve| {
            let wait = Wait { until, reason, unit, reserve, certain: false };
            if until > cx.now && longest.is_none_or(|longest| wait.outlasts(&longest)) {
                longest = Some(wait);
            }
        };
        if let Some(pause) = &self.pause {
            consider(pause.ready_at(), WaitReason::Pause, Unit::REQUESTS, false);
        }
        if self.unread_refusals > 0 {
            consider(Time::UNKNOWN, WaitReason::Pause, Unit::REQUESTS, false);
        }
        if cx.now < self.writes.grants_from {
            consider(self.writes.grants_from, self.spacing(cost, cx).1, Unit::REQUESTS, false);
        }
        if self.concurrency.into_iter().chain(self.stated_concurrency).any(|cap| self.in_flight >= cap) {
            consider(Time::UNKNOWN, WaitReason::Concurrency, Unit::REQUESTS, false);
        }
        if let Some(learner) = &self.learner {
            if learner.cap.as_ref().is_some_and(|search| self.in_flight >= search.cap) {
                consider(Time::UNKNOWN, WaitReason::LearnedConcurrency, Unit::REQUESTS, false);
            }
            if let Some(search) = &learner.rate {
                consider(search.pace.next, WaitReason::LearnedRate, Unit::REQUESTS, false);
            }
        }
        // The reserve is considered second, so it is blamed only where it alone makes the wait longer.
        for (reserve, for_reserve) in
            [(0.0, false), (reserve, true)].into_iter().take(1 + usize::from(reserve > 0.0))
        {
            for (index, counter) in self.counters.iter_mut().enumerate() {
                let amount = cost.of(counter.unit);
                if amount > 0 && counter.binds() {
                    consider(
                        counter.ready_at(amount, reserve, cx),
                        WaitReason::Limit(index),
                        counter.unit,
                        for_reserve,
                    );
                }
            }
            for (index, advertised) in self.quotas.iter().enumerate() {
                let amount = cost.of(advertised.unit);
                if amount > 0 {
                    let unanswered = cx.scaled(self.unanswered.of(advertised.unit));
                    let until = advertised.ready_at(cx.scaled(amount), unanswered, reserve, cx);
                    consider(until, WaitReason::Quota(index), advertised.unit, for_reserve);
                }
            }
        }
        longest.map(|wait| Wait { certain: self.is_certain(&wait), ..wait })
    }

    fn is_certain(&self, wait: &Wait) -> bool {
        wait.until != Time::UNKNOWN
            && match wait.reason {
                WaitReason::Pause => self.pause.as_ref().is_some_and(|pause| pause.probe.is_none()),
                // Estimates in flight may be settled for less.
                WaitReason::Limit(_) => wait.unit == Unit::REQUESTS || self.in_flight == 0,
                // Answers in flight may show more than we dare assume.
                _ => self.unanswered.of(wait.unit) == 0,
            }
    }

    /// The earliest that a call could go behind others that cost `ahead`, and what decides that.
    /// Waits of unknown length are left out, so the call will go no sooner.
    pub fn earliest(
        &mut self,
        cost: &Cost,
        ahead: &dyn Fn(Unit) -> u64,
        cx: &Context<'_>,
    ) -> (Time, WaitReason) {
        let resumed = self.pause.as_ref().map_or(cx.now, |pause| pause.until.max(cx.now));
        let mut latest = (resumed, WaitReason::Pause);
        let mut consider = |time: Time, reason| {
            if time > latest.0 {
                latest = (time, reason);
            }
        };
        for (index, counter) in self.counters.iter_mut().enumerate() {
            let (amount, ahead) = (cost.of(counter.unit), ahead(counter.unit));
            if amount > 0 && counter.binds() {
                let paced = if counter.is_paced() { counter.rate.time_for(ahead) } else { Span::ZERO };
                let after_pause = if resumed > cx.now { resumed + paced } else { Time::ZERO };
                consider(counter.earliest(ahead, amount, cx).max(after_pause), WaitReason::Limit(index));
            }
        }
        for (index, advertised) in self.quotas.iter().enumerate() {
            let amount =
                cost.of(advertised.unit).min(advertised.limit.map_or(u64::MAX, |limit| limit as u64));
            if amount > 0 {
                consider(
                    advertised.earliest(ahead(advertised.unit) + amount, cx.now),
                    WaitReason::Quota(index),
                );
            }
        }
        if let Some(search) = self.learner.as_ref().and_then(|learner| learner.rate.as_ref()) {
            // A learned pace may be raised meanwhile, so only half of the wait is sure.
            let queue = Span::from_secs_f64(ahead(Unit::REQUESTS) as f64 / search.rate / 2.0);
            let sure = if search.believed { queue } else { Span::ZERO };
            consider(search.pace.next.max(resumed) + sure, WaitReason::LearnedRate);
        }
        latest
    }

    /// Returns whether the attempt is the probe that ends a pause.
    pub fn charge(&mut self, cost: &Cost, cx: &Context<'_>) -> bool {
        self.last_used = cx.now;
        self.in_flight += 1;
        self.unanswered.add(cost);
        for counter in &mut self.counters {
            let amount = cost.of(counter.unit);
            self.unsaved |= amount > 0 && counter.charge(amount, cx);
        }
        for advertised in self.quotas.iter_mut().filter(|advertised| cost.of(advertised.unit) > 0) {
            advertised.charge(cx.scaled(cost.of(advertised.unit)), cx);
        }
        let requests = cost.of(Unit::REQUESTS);
        if let Some(search) = self.learner.as_mut().and_then(|learner| learner.rate.as_mut()) {
            search.charge(requests, cx.scale(), cx.now);
            self.unsaved |= search.pace.next > cx.now + Span::SECOND;
        }
        self.history.record(cx.now, requests, HISTORY_SLICE);
        self.history.thin(cx.now);
        self.pause.as_mut().map(|pause| pause.send_probe(cx.now)).is_some()
    }

    /// Whether a new meter would say the same, so that forgetting this one grants nothing.
    pub fn can_be_dropped(&self, cx: &Context<'_>) -> bool {
        let learned =
            self.learner.as_ref().is_some_and(|learner| learner.rate.is_some() || learner.cap.is_some());
        let shadow_counters = self.partition.iter().flat_map(|partition| partition.shadow_counters());
        self.in_flight == 0
            && self.unread_refusals == 0
            && cx.now >= self.rested_until
            && !(learned && cx.now < self.last_used + LEARNING_KEPT)
            && self.pause.as_ref().is_none_or(|pause| cx.now >= pause.until + IDLE)
            && self.counters.iter().chain(shadow_counters).all(|counter| cx.now >= counter.clear_at(cx.clock))
            && self.quotas.iter().all(|advertised| cx.now >= advertised.stale_at() + Span::MINUTE)
    }

    /// Gives back the memory that only a busy meter needs.
    pub fn shrink(&mut self, now: Time) {
        self.all_counters().for_each(|counter| counter.shrink(now));
        self.quotas.iter_mut().for_each(|advertised| advertised.shrink(now));
        self.quotas.shrink_to_fit();
        if self.pause.is_none() {
            self.history.clear();
        }
    }
}

fn retune(counters: &mut Vec<Counter>, limits: &[Limit], cx: &Context<'_>) {
    let mut old = std::mem::replace(counters, limits.iter().map(|limit| Counter::new(limit, cx)).collect());
    let mut unmatched = Vec::new();
    for counter in counters {
        match old.iter().position(|old| counter.inherit(old)) {
            Some(index) => drop(old.remove(index)),
            None => unmatched.push(counter),
        }
    }
    for counter in unmatched {
        let replaced = old.iter_mut().filter(|old| old.unit == counter.unit);
        counter.start_from(replaced.map(|old| old.taken(cx)).max().unwrap_or(0), cx);
    }
}
