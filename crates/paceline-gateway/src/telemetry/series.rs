//! The last five minutes, second by second. There are no samples for a time when nothing happened and nobody looked.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use paceline_core::retry::AttemptResult;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::counters::Counters;

const KEPT: Duration = Duration::from_secs(300);

/// Counts since the start, or within one sample.
#[derive(Clone, Default)]
pub(super) struct Counts {
    /// For each lane, how many waits ended, and their sum in seconds.
    waits: BTreeMap<String, (u64, f64)>,
    pub accepted: u64,
    pub refused: u64,
    pub failed: u64,
    /// Those of the failed attempts that were not about their own call.
    pub faults: u64,
    pub deferred: u64,
    pub saved: u64,
}

impl Counts {
    pub fn read(counters: &Counters) -> Self {
        use AttemptResult::{Accepted, ClientError, NotSent, Refused, ServerError, Unknown};
        Self {
            waits: counters.waits().map(|(lane, it)| (lane.to_owned(), (it.count(), it.seconds()))).collect(),
            accepted: counters.attempts(Accepted),
            refused: counters.attempts(Refused),
            failed: [ClientError, ServerError, Unknown, NotSent].map(|it| counters.attempts(it)).iter().sum(),
            faults: counters.faults.load(Relaxed),
            deferred: counters.deferred.load(Relaxed),
            saved: counters.savings().map(|(_, calls)| calls).sum(),
        }
    }

    pub fn turns(&self) -> u64 {
        self.waits.values().map(|(turns, _)| turns).sum()
    }

    pub fn waited_s(&self) -> f64 {
        self.waits.values().map(|(_, seconds)| seconds).sum()
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let waits = self.waits.iter().filter_map(|(lane, (turns, seconds))| {
            let before = earlier.waits.get(lane).copied().unwrap_or_default();
            (*turns > before.0).then(|| (lane.clone(), (turns - before.0, seconds - before.1)))
        });
        Self {
            waits: waits.collect(),
            accepted: self.accepted - earlier.accepted,
            refused: self.refused - earlier.refused,
            failed: self.failed - earlier.failed,
            faults: self.faults - earlier.faults,
            deferred: self.deferred - earlier.deferred,
            saved: self.saved - earlier.saved,
        }
    }
}

/// Means over the last 10 to 60 seconds: long enough for ten calls at the limit. Just after a start, over less.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub(crate) struct Traffic {
    /// The requests a second that the limits in force allow. Null unless one such number holds for all calls.
    limit_per_s: Option<f64>,
    accepted_per_s: f64,
    refused_per_s: f64,
    /// Errors, and attempts with no answer.
    failed_per_s: f64,
    /// The mean of the waits that ended, or 0 if none has. `oldest_wait_s` tells of those that go on.
    wait_s: f64,
    /// The same for each lane in which any ended.
    lane_wait_s: BTreeMap<String, f64>,
}

#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Sample {
    ago_s: f64,
    /// How long a time it covers.
    span_s: f64,
    traffic: Traffic,
    queue: BTreeMap<String, usize>,
}

/// The oldest first.
#[derive(Default)]
pub(super) struct Series(VecDeque<(Instant, Counts, Sample)>);

impl Series {
    pub fn push(
        &mut self,
        span: Duration,
        counts: Counts,
        limit_per_s: Option<f64>,
        queue: BTreeMap<String, usize>,
    ) {
        let (now, span_s) = (Instant::now(), rounded(span.as_secs_f64()));
        self.0.retain(|(at, ..)| now - *at < KEPT);
        self.0.push_back((now, counts, Sample { ago_s: 0.0, span_s, traffic: Traffic::default(), queue }));
        let traffic = self.mean(now, limit_per_s);
        if let Some((.., sample)) = self.0.back_mut() {
            sample.traffic = traffic;
        }
    }

    pub fn traffic(&self, limit_per_s: Option<f64>) -> Traffic {
        // While sampling goes on, the calls since the last sample are not counted yet.
        let last = self.0.back().filter(|(at, _, sample)| at.elapsed().as_secs_f64() < 2.0 * sample.span_s);
        self.mean(last.map_or_else(Instant::now, |(at, ..)| *at), limit_per_s)
    }

    /// The attempts and calls of the last `time`, with those that no sample has yet.
    pub fn sum(&self, time: Duration, unsampled: &Counts) -> Counts {
        let mut sum = unsampled.clone();
        for (_, counts, _) in self.0.iter().rev().take_while(|(at, ..)| at.elapsed() < time) {
            sum.accepted += counts.accepted;
            sum.refused += counts.refused;
            sum.failed += counts.failed;
            sum.faults += counts.faults;
            sum.deferred += counts.deferred;
            sum.saved += counts.saved;
        }
        sum
    }

    pub fn samples(&self) -> Vec<Sample> {
        let recent = self.0.iter().filter(|(at, ..)| at.elapsed() < KEPT);
        recent
            .map(|(at, _, sample)| Sample { ago_s: rounded(at.elapsed().as_secs_f64()), ..sample.clone() })
            .collect()
    }

    fn mean(&self, end: Instant, limit_per_s: Option<f64>) -> Traffic {
        let window_s = limit_per_s.map_or(0.0, |limit| 10.0 / limit).clamp(10.0, 60.0);
        let age_s = self.0.front().map_or(0.0, |(at, _, sample)| (end - *at).as_secs_f64() + sample.span_s);
        let within = || self.0.iter().rev().take_while(|(at, ..)| (end - *at).as_secs_f64() < window_s);
        let sum = |of: fn(&Counts) -> f64| within().fold(0.0, |sum, (_, counts, _)| sum + of(counts));
        let seconds = within().map(|(.., sample)| sample.span_s).sum::<f64>().max(age_s.clamp(3.0, window_s));
        let mut lanes = BTreeMap::<_, (u64, f64)>::new();
        for (lane, (turns, waited_s)) in within().flat_map(|(_, counts, _)| &counts.waits) {
            let sum = lanes.entry(lane).or_default();
            *sum = (sum.0 + turns, sum.1 + waited_s);
        }
        let mean = |(lane, (turns, sum)): (&String, (u64, f64))| (lane.clone(), rounded(sum / turns as f64));
        Traffic {
            lane_wait_s: lanes.into_iter().map(mean).collect(),
            limit_per_s,
            accepted_per_s: rounded(sum(|counts| counts.accepted as f64) / seconds),
            refused_per_s: rounded(sum(|counts| counts.refused as f64) / seconds),
            failed_per_s: rounded(sum(|counts| counts.failed as f64) / seconds),
            wait_s: rounded(sum(Counts::waited_s) / sum(|counts| counts.turns() as f64).max(1.0)),
        }
    }
}

pub(super) fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}
