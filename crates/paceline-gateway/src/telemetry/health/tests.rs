//! Which state follows from which signs. The gateway's own tests bring the signs about.

use paceline_core::breaker::Fault;
use paceline_core::config::Settings;
use paceline_core::ledger::{Hold, HoldKind, HoldReach};
use paceline_core::model::AccountId;
use paceline_engine::{Engine, Setup};

use super::*;
use crate::telemetry::failures::Failure;

const SECOND: Duration = Duration::from_secs(1);

fn idle() -> Status {
    let rules = Settings::default().into_rules("", &|_| Err(String::new())).unwrap();
    Engine::start(Setup::new(rules, None, None).unwrap(), Default::default()).unwrap().status()
}

fn assessed(engine: &Status, change: impl FnOnce(&mut Signs<'_>)) -> Health {
    let (recent, lately, streaks, silence, jobs) = Default::default();
    let mut signs = Signs {
        engine,
        recent,
        lately,
        has_served: true,
        streaks,
        failing_accounts: &[],
        silence,
        jobs,
        max_wait: 60 * SECOND,
    };
    change(&mut signs);
    assess(&signs)
}

/// `held` of so many `accounts` have the same hold.
fn holding(kind: HoldKind, reach: HoldReach, held: usize, accounts: usize) -> Status {
    let (mut status, account_id) = (idle(), AccountId::of("acme"));
    let hold = Hold {
        account: "acme".into(),
        account_id,
        kind,
        what: "the account".into(),
        ends_in_s: 3600.0,
        reach,
    };
    let holds = &mut status.holds;
    (holds.accounts, holds.held_accounts, holds.count) = (accounts, held, held);
    *if kind == HoldKind::Paused { &mut holds.paused_accounts } else { &mut holds.spent_accounts } = held;
    holds.list = vec![hold; held];
    holds.first_free_s = Some(60.0);
    status
}

#[test]
fn a_failure_or_two_is_no_trouble_and_old_ones_are_forgotten() {
    let after = |failures, age| {
        let streaks = Streaks {
            failures,
            last_failure: Some(Failure::Fault(Fault::Status(500))),
            failure_age: age * SECOND,
            ..Streaks::default()
        };
        assessed(&idle(), |signs| signs.streaks = streaks)
    };
    assert_eq!(
        [after(2, 0).state, after(3, 0).state, after(3, 1000).state],
        [State::Healthy, State::Failing, State::Healthy]
    );
    assert_eq!(
        after(3, 300).cause,
        "The last 3 attempts failed: it answers 500. The last attempt was 5 min ago."
    );
}

#[test]
fn a_share_of_failures_counts_though_calls_are_served_between_them() {
    let with = |faults| {
        assessed(&idle(), |signs| {
            signs.streaks.last_failure = Some(Failure::Fault(Fault::NoAnswer));
            (signs.recent.accepted, signs.recent.failed, signs.recent.faults) = (60, 40, faults);
        })
    };
    assert_eq!([with(10).state, with(40).state], [State::Healthy, State::Failing]);
}

#[test]
fn a_long_poll_or_a_slow_model_is_no_silence() {
    let after = |attempts, length, slowest| {
        let silence =
            Silence { attempts, length: length * SECOND, slowest: slowest * SECOND, age: Duration::ZERO };
        assessed(&idle(), |signs| signs.silence = silence).state
    };
    assert_eq!([after(1, 50, 0), after(20, 100, 60), after(20, 4, 0)], [State::Healthy; 3]);
    assert_eq!([after(1, 70, 0), after(20, 130, 600), after(3, 6, 1)], [State::Failing; 3]);
}

#[test]
fn one_customers_pause_is_a_note_until_it_is_all_that_calls_meet() {
    let status = holding(HoldKind::Paused, HoldReach::Account, 1, 300);
    let health = assessed(&status, |signs| (signs.recent.accepted, signs.recent.deferred) = (100, 2));
    assert_eq!((health.state, health.needs_attention), (State::Healthy, true));
    assert_eq!(health.notes, ["1 of 300 accounts paused: acme"]);

    let health = assessed(&status, |signs| signs.recent.deferred = 2);
    assert_eq!((health.state, &*health.cause), (State::Paused, "A refusal has paused the account acme."));
}

#[test]
fn a_pool_is_spent_with_its_last_key_and_until_its_first_is_back() {
    assert_eq!(assessed(&holding(HoldKind::Spent, HoldReach::Account, 2, 3), |_| {}).state, State::Healthy);
    let health = assessed(&holding(HoldKind::Spent, HoldReach::Account, 3, 3), |_| {});
    assert_eq!((health.state, health.ends_in_s), (State::Spent, Some(60.0)));
}

#[test]
fn a_routes_quota_is_the_state_only_while_little_else_goes() {
    let status = holding(HoldKind::Spent, HoldReach::Route, 1, 1);
    assert_eq!(assessed(&status, |_| {}).state, State::Spent);
    let health = assessed(&status, |signs| signs.recent.accepted = 50);
    assert_eq!((health.state, health.notes.len()), (State::Healthy, 1));
}

#[test]
fn a_settled_review_needs_no_more_attention() {
    assert!(assessed(&idle(), |signs| signs.jobs.in_review = 1).needs_attention);
    let settled = assessed(&idle(), |signs| signs.jobs.stopped = 1);
    assert_eq!((settled.needs_attention, &settled.notes[..]), (false, &["1 job stopped".to_owned()][..]));
}
