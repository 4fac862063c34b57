//! The five outcomes.

use std::time::Duration;

use paceline_core::model::Span;
use paceline_core::retry::Outcome::{Defer, Retry, Review, Stop, Success};
use paceline_core::retry::{
    AttemptFacts, Attempts, Ending, Progress, RetryBudget, RetryPolicy, Safety, Situation, decide,
};

use crate::rig::reading;
use crate::setup::{START, rules};

const KEYED: Safety = Safety::Keyed(Duration::from_secs(3600));

#[test]
fn each_ending_has_its_outcome_for_each_kind_of_call() {
    // For a read, an idempotent write, a write with a key, and any other write.
    let cases = [
        (200, &[][..], [Success; 4]),
        (302, &[], [Success; 4]),
        (401, &[], [Stop; 4]),
        (409, &[], [Stop; 4]),
        (422, &[], [Stop; 4]),
        (429, &[], [Retry; 4]),
        (429, &[("retry-after", "3600")], [Defer; 4]),
        (429, &[("x-should-retry", "false")], [Stop; 4]),
        (409, &[("stripe-should-retry", "true")], [Retry; 4]),
        (408, &[], [Retry, Retry, Retry, Review]),
        (500, &[], [Retry, Retry, Retry, Review]),
        (500, &[("x-should-retry", "true")], [Retry, Retry, Retry, Review]),
        (500, &[("x-should-retry", "false")], [Stop, Review, Review, Review]),
        (501, &[], [Stop; 4]),
        (503, &[("retry-after", "3600")], [Defer, Defer, Review, Review]),
        (529, &[("x-should-retry", "true")], [Retry; 4]),
    ];
    let outcomes = |ending| {
        let kinds = [Safety::Read, Safety::Idempotent, KEYED, Safety::Unsafe];
        kinds.map(|safety| decide(&RetryPolicy::default(), ending, &Situation::first(safety)).outcome)
    };
    let readings = cases.map(|(status, headers, _)| reading(status, headers));
    for ((status, headers, expected), reading) in cases.iter().zip(&readings) {
        assert_eq!(outcomes(Ending::Answered(reading)), *expected, "{status} {headers:?}");
    }
    assert_eq!(outcomes(Ending::NotSent), [Retry; 4]);
    assert_eq!(outcomes(Ending::Unknown), [Retry, Retry, Retry, Review]);
}

#[test]
fn backoff_doubles_up_to_its_cap_and_nothing_follows_the_last_attempt() {
    let policy = RetryPolicy { attempts: 8, ..RetryPolicy::default() };
    let after =
        |attempt| decide(&policy, Ending::Unknown, &Situation { attempt, ..Situation::first(Safety::Read) });
    assert_eq!([1, 2, 3, 4, 5, 6, 7].map(|attempt| after(attempt).wait.as_secs()), [1, 2, 4, 8, 16, 30, 30]);
    assert_eq!((after(8).outcome, after(8).wait), (Stop, Duration::ZERO));
}

#[test]
fn odd_waits_are_kept_exactly_or_fall_back_and_say_why() {
    let cases = [
        ("0.503", 503, "the Retry-After header"),
        ("Thu, 24 Sep 2026 07:27:00 GMT", 0, "the Retry-After header"),
        ("-1", 1000, "backoff; bad Retry-After header \"-1\""),
        ("NaN", 1000, "backoff; bad Retry-After header \"NaN\""),
    ];
    for (value, millis, reason) in cases {
        let answer = reading(429, &[("retry-after", value)]);
        let decision =
            decide(&RetryPolicy::default(), Ending::Answered(&answer), &Situation::first(Safety::Unsafe));
        assert_eq!((decision.wait.as_millis(), decision.reason.to_string().as_str()), (millis, reason));
    }
}

#[test]
fn a_stated_wait_is_lengthened_only_while_it_proves_short() {
    let waits = |stated: &[&str]| {
        let wait = |(refusals, value): (u32, &&str)| {
            let answer = reading(429, &[("retry-after", value)]);
            let situation = Situation { attempt: refusals + 1, refusals, ..Situation::first(Safety::Read) };
            decide(&RetryPolicy::default(), Ending::Answered(&answer), &situation).wait.as_secs()
        };
        (0..).zip(stated).map(wait).collect::<Vec<_>>()
    };
    assert_eq!(waits(&["2", "5"]), [2, 5]);
    assert_eq!(waits(&["0", "0", "0"]), [0, 2, 4]);
    assert_eq!(waits(&["1", "1", "1"]), [1, 2, 4]);
}

#[test]
fn jitter_only_adds_and_never_passes_a_bound() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (stated, time_left) =
            (Duration::from_millis(random.u64(..60_000)), Duration::from_secs(random.u64(..90)));
        let answer = reading(429, &[("retry-after", &stated.as_secs_f64().to_string())]);
        let policy = RetryPolicy { jitter: random.f64(), ..RetryPolicy::default() };
        let situation =
            Situation { random: random.f64(), time_left: Some(time_left), ..Situation::first(Safety::Read) };
        let decision = decide(&policy, Ending::Answered(&answer), &situation);
        assert!(decision.wait >= stated);
        assert_eq!(decision.outcome == Defer, stated > time_left);
        assert!(decision.outcome == Defer || decision.wait <= time_left.min(policy.max_wait));
    }
}

fn conclude(
    call: &mut Attempts,
    budget: &mut RetryBudget,
    ending: Ending<'_>,
    at: Span,
) -> paceline_core::retry::Outcome {
    let attempt = AttemptFacts {
        sent: START + at,
        ending,
        was_redirected: false,
        repeatable: true,
        other_account: false,
        moves: false,
        is_inference: false,
        is_unknown_host: false,
        max_wait: RetryPolicy::default().max_wait,
        tested_a_guess: false,
        is_down: false,
        random: 0.0,
    };
    call.conclude(&RetryPolicy::default(), budget, attempt, START + at).outcome
}

#[test]
fn a_keyed_write_in_doubt_waits_out_a_conflict_but_not_its_keys_life() {
    let (mut call, mut budget, conflict) =
        (Attempts::new(KEYED, None), RetryBudget::default(), reading(409, &[]));
    assert_eq!(conclude(&mut call, &mut budget, Ending::Unknown, Span::ZERO), Retry);
    assert_eq!(conclude(&mut call, &mut budget, Ending::Answered(&conflict), Span::SECOND), Retry);
    assert_eq!(conclude(&mut call, &mut budget, Ending::NotSent, Span::secs(3599)), Review);
}

#[test]
fn a_rejected_repeat_leaves_the_first_attempt_in_doubt() {
    for (safety, status) in [(Safety::Idempotent, 422), (Safety::Idempotent, 404), (KEYED, 400), (KEYED, 412)]
    {
        for first in [Ending::Unknown, Ending::Answered(&reading(502, &[]))] {
            let (mut call, mut budget) = (Attempts::new(safety, None), RetryBudget::default());
            assert_eq!(conclude(&mut call, &mut budget, first, Span::ZERO), Retry);
            let rejection = reading(status, &[]);
            assert_eq!(conclude(&mut call, &mut budget, Ending::Answered(&rejection), Span::SECOND), Review);
        }
    }
    for (safety, first) in [(Safety::Read, Ending::Unknown), (Safety::Idempotent, Ending::NotSent)] {
        let (mut call, mut budget) = (Attempts::new(safety, None), RetryBudget::default());
        assert_eq!(conclude(&mut call, &mut budget, first, Span::ZERO), Retry);
        assert_eq!(
            conclude(&mut call, &mut budget, Ending::Answered(&reading(404, &[])), Span::SECOND),
            Stop
        );
    }
}

#[test]
fn retries_add_little_while_everything_fails_and_are_free_while_half_succeeds() {
    let (failure, success, mut budget) = (reading(503, &[]), reading(200, &[]), RetryBudget::default());
    let mut attempts = 0;
    for _ in 0..1000 {
        let mut call = Attempts::new(Safety::Read, None);
        while conclude(&mut call, &mut budget, Ending::Answered(&failure), Span::ZERO) == Retry {}
        attempts += call.attempts();
    }
    assert!((1200..=1220).contains(&attempts), "{attempts}");

    for _ in 0..1000 {
        let mut call = Attempts::new(Safety::Read, None);
        assert_eq!(conclude(&mut call, &mut budget, Ending::Answered(&failure), Span::SECOND), Retry);
        assert_eq!(conclude(&mut call, &mut budget, Ending::Answered(&success), Span::SECOND), Success);
    }
}

/// The waits of a stored write that always ends so, in seconds, and the reason of its end.
fn stored_waits(settings: &str, ending: Ending<'_>) -> (Vec<u64>, String) {
    let (policy, day) = (rules(settings).retry, Duration::from_secs(86_400));
    let (mut progress, mut now, mut waits) = (Progress::default(), START, Vec::new());
    loop {
        let mut call = Attempts::new(Safety::Idempotent, None);
        assert_eq!(call.resume(progress, day, &policy, now), None);
        let attempt = AttemptFacts {
            sent: now,
            ending,
            was_redirected: false,
            repeatable: true,
            other_account: false,
            moves: false,
            is_inference: false,
            is_unknown_host: false,
            max_wait: RetryPolicy::default().max_wait,
            tested_a_guess: false,
            is_down: false,
            random: 0.0,
        };
        let decision = call.conclude(&policy, &mut RetryBudget::default(), attempt, now);
        if decision.outcome != Defer {
            return (waits, decision.reason.to_string());
        }
        waits.push(decision.wait.as_secs());
        now += decision.wait.into();
        progress = call.progress(paceline_core::model::AccountId::DEFAULT, || now);
    }
}

#[test]
fn stored_work_is_tried_with_growing_waits_until_its_time_is_up() {
    let (waits, reason) = stored_waits("", Ending::NotSent);
    assert_eq!(waits[..7], [1, 2, 4, 8, 16, 30, 30]);
    assert!(waits[..waits.len() - 1].is_sorted() && waits.iter().max() == Some(&900), "{waits:?}");
    assert!((86_350..=86_400).contains(&waits.iter().sum::<u64>()));
    assert!(reason.contains("`jobs.keep_trying`"), "{reason}");
}

#[test]
fn stored_work_keeps_a_written_policy_and_any_stated_wait() {
    assert_eq!(stored_waits("retry.attempts = 5", Ending::Unknown).0, [1, 2, 4, 8]);
    assert_eq!(stored_waits("retry.cap = '1h'\nretry.base = '1h'", Ending::Unknown).0, [3600; 24]);
    assert_eq!(stored_waits("retry.statuses = [429]", Ending::Answered(&reading(503, &[]))).0, [0; 0]);
    let two_days = reading(429, &[("retry-after", "172800")]);
    assert_eq!(stored_waits("", Ending::Answered(&two_days)).0, [172_800]);
}
