//! Promises 1 to 3, judged from what crossed the wire.

use paceline_core::model::{Limit, Shape, Span, Time};
use paceline_core::retry::Outcome;
use paceline_core::rules::Rules;
use paceline_stub::Dialect;

use super::Stage;

/// What a pace may make up of late timers, twice over: once for grants and once for writes.
const CATCH_UP: Span = Span::millis(7);

pub fn check(stage: &Stage, rules: &Rules) {
    for limit in rules.groups().flat_map(|group| &group.limits) {
        limit_holds(&stage.writes, limit, matches!(stage.dialect, Dialect::Ietf | Dialect::Legacy));
    }
    waits_are_kept(stage);
    outcomes_are_true(stage);
    assert_eq!(stage.expired_tokens_sent, 0, "requests went with an expired token");
}

/// Promise 1, as far as it does not depend on the network.
fn limit_holds(writes: &[Time], limit: &Limit, states_remainder: bool) {
    let burst = match limit.shape {
        Shape::Even if limit.may_skip_pace && states_remainder => None,
        Shape::Even => Some(1),
        Shape::Bucket { burst } => Some(burst),
        Shape::Free | Shape::Calendar { .. } => None,
    };
    if let Some(burst) = burst {
        let (gap, mut due) = (limit.rate.time_for(1), Time::ZERO);
        for &write in writes {
            let ahead = due - write - limit.rate.time_for(burst - 1);
            assert!(ahead <= CATCH_UP, "the write at {write:?} is {ahead:?} ahead of the pace of {limit}");
            due = due.max(write) + gap;
        }
    }
    if matches!(limit.shape, Shape::Even | Shape::Free) {
        for (first, last) in writes.iter().zip(writes.iter().skip(limit.rate.count as usize)) {
            assert!(*last - *first >= limit.rate.period, "the write at {last:?} is one too many for {limit}");
        }
    }
}

/// Promise 2.
fn waits_are_kept(stage: &Stage) {
    for wait in &stage.waits {
        let next = stage.writes.get(stage.writes.partition_point(|write| *write <= wait.start));
        assert!(
            next.is_none_or(|write| *write >= wait.end),
            "the write at {next:?} is inside the wait {wait:?}"
        );
    }
}

/// Promise 3.
fn outcomes_are_true(stage: &Stage) {
    for (number, call) in stage.calls.iter().enumerate().filter(|(_, call)| !call.method.is_safe()) {
        let (method, effects) = (&call.method, call.effects);
        assert!(method.is_idempotent() || effects <= 1, "{method} {number} had {effects} effects");
        match call.outcome {
            Some(Outcome::Success) => assert!(effects > 0, "{method} {number} succeeded with no effect"),
            Some(Outcome::Stop) => assert_eq!(effects, 0, "{method} {number} stopped, and had its effect"),
            _ => {}
        }
    }
}
