//! What Paceline would have done with calls that it only watches.

use std::collections::VecDeque;

use itertools::Itertools;
use serde::Serialize;

use crate::ledger::{Blocked, WaitReason};
use crate::model::{AccountId, Rate, Span, Time};
use crate::signal::Reading;

/// The answers from which an unstated limit is estimated. Older ones are dropped.
const MAX_ANSWERS: usize = 20_000;
/// The windows that providers use.
const WINDOWS: [Span; 6] =
    [Span::SECOND, Span::secs(10), Span::MINUTE, Span::secs(900), Span::secs(3600), Span::secs(86_400)];
/// A refusal or two may be chance.
const MIN_REFUSALS: usize = 3;

#[derive(Debug, Default)]
pub struct Observation {
    totals: Observed,
    answers: VecDeque<Answer>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Observed {
    pub calls: u64,
    /// By the provider. The callers got these refusals.
    pub refused: u64,
    /// Calls that a limit, a quota or a pause would have held.
    pub would_wait: u64,
    /// Refused or failed calls that would have been sent again.
    pub would_retry: u64,
    /// The limit that best explains the refusals, such as `10/s`.
    pub estimated_limit: Option<String>,
}

impl Observed {
    pub fn add(&mut self, earlier: &Self) {
        self.calls += earlier.calls;
        self.refused += earlier.refused;
        self.would_wait += earlier.would_wait;
        self.would_retry += earlier.would_retry;
        self.estimated_limit = self.estimated_limit.take().or(earlier.estimated_limit.clone());
    }
}

#[derive(Clone, Copy, Debug)]
struct Answer {
    account: AccountId,
    sent: Time,
    /// For a refusal, the wait that it stated, or zero.
    refusal: Option<Span>,
}

impl Observation {
    pub fn note_call(&mut self, blocked: Option<Blocked>) {
        self.totals.calls += 1;
        // The slow start lasts a moment, and says nothing of the provider.
        let would_wait = blocked.is_some_and(|it| !matches!(it.reason, WaitReason::LearnedRate));
        self.totals.would_wait += u64::from(would_wait);
    }

    pub fn note_attempt(
        &mut self,
        account: AccountId,
        sent: Time,
        reading: Option<&Reading>,
        would_retry: bool,
    ) {
        self.totals.would_retry += u64::from(would_retry);
        let Some(reading) = reading else { return };
        let wait = reading.wait.map_or(Span::ZERO, |wait| wait.duration.into());
        self.note_answer(Answer { account, sent, refusal: reading.throttle.map(|_| wait) });
    }

    fn note_answer(&mut self, answer: Answer) {
        self.totals.refused += u64::from(answer.refusal.is_some());
        if self.answers.len() == MAX_ANSWERS {
            self.answers.pop_front();
        }
        self.answers.push_back(answer);
    }

    pub fn summary(&self) -> Observed {
        Observed { estimated_limit: self.estimate().map(|rate| rate.to_string()), ..self.totals.clone() }
    }

    /// For the account that was refused most: the shortest window that was full whenever a call was refused.
    fn estimate(&self) -> Option<Rate> {
        let refusals = self.answers.iter().filter(|it| it.refusal.is_some()).counts_by(|it| it.account);
        let (account, _) = refusals.into_iter().max_by_key(|&(account, count)| (count, account))?;
        let answers = self.answers.iter().filter(|it| it.account == account).sorted_by_key(|it| it.sent);
        let answers = answers.collect_vec();
        let in_a_row = answers.windows(2).filter(|pair| pair.iter().all(|it| it.refusal.is_some())).count();
        let (refused, accepted): (Vec<&Answer>, Vec<_>) =
            answers.into_iter().partition(|it| it.refusal.is_some());
        // A few refusals, each by itself, look the same as those that come at random.
        let may_be_noise = refused.len() * 10 < accepted.len() && in_a_row * 2 < refused.len();
        if refused.len() < MIN_REFUSALS || may_be_noise {
            return None;
        }
        // A stated wait may have been rounded up by a second.
        let longest_wait = refused.iter().filter_map(|it| it.refusal).max()? - Span::SECOND;
        WINDOWS.into_iter().filter(|window| *window > longest_wait).find_map(|window| {
            // Calls that left together may arrive in another order.
            let slack = window.times(0.02);
            let sent_by = |time: Time| accepted.partition_point(|it| it.sent <= time);
            let count_at = |it: &&Answer| sent_by(it.sent + slack) - sent_by(it.sent - window - slack);
            let counts = refused.iter().map(count_at).sorted().collect_vec();
            let (low, most) = (counts[counts.len() / 10], accepted.iter().map(count_at).max()?);
            // Fixed windows and buckets let twice their count through in some spans.
            if low == 0 || 2 * low < most {
                return None;
            }
            // What was accepted over the whole time bounds the rate better than one window does.
            let windows = (refused[refused.len() - 1].sent - accepted[0].sent).0 / window.0 + 1;
            let is_saturated = refused.len() >= accepted.len() / 4;
            let mean = (accepted.len() as u64).div_ceil(windows);
            let count = if is_saturated && 2 * mean > low as u64 { mean.min(low as u64) } else { low as u64 };
            Some(Rate { count, period: window })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a call each `gap` to a provider that refuses it, with that wait, if `judge` says so.
    fn estimate(calls: u64, gap: Span, mut judge: impl FnMut(Time) -> Option<Span>) -> Option<String> {
        let mut observation = Observation::default();
        for index in 0..calls {
            let sent = Time::ZERO + Span::secs(1_000_000) + Span(gap.0 * index);
            observation.note_answer(Answer { account: AccountId::DEFAULT, sent, refusal: judge(sent) });
        }
        observation.summary().estimated_limit
    }

    fn sliding(count: usize, window: Span, states_wait: bool) -> impl FnMut(Time) -> Option<Span> {
        let mut log: VecDeque<Time> = VecDeque::new();
        move |now| {
            log.retain(|sent| *sent + window > now);
            if log.len() < count {
                log.push_back(now);
                return None;
            }
            Some(if states_wait { log[0] + window - now } else { Span::ZERO })
        }
    }

    #[test]
    fn the_limit_is_found_from_a_burst_or_from_steady_traffic() {
        let cases = [
            (30, Span::millis(1), 10, Span::SECOND, true, "10/s"),
            (100, Span::millis(10), 60, Span::MINUTE, true, "60/min"),
            (1000, Span::millis(30), 10, Span::SECOND, false, "10/s"),
            (2000, Span::millis(200), 60, Span::MINUTE, false, "60/min"),
        ];
        for (calls, gap, count, window, states_wait, expected) in cases {
            let found = estimate(calls, gap, sliding(count, window, states_wait));
            assert_eq!(found.as_deref(), Some(expected));
        }
    }

    #[test]
    fn no_limit_is_made_up() {
        assert_eq!(estimate(100, Span::millis(10), |_| None), None);
        assert_eq!(estimate(100, Span::millis(10), |_| Some(Span::ZERO)), None);
        let mut calls = 0;
        let now_and_then = |_| {
            calls += 1;
            (calls % 20 == 0).then_some(Span::ZERO)
        };
        assert_eq!(estimate(1000, Span::millis(100), now_and_then), None);
    }
}
