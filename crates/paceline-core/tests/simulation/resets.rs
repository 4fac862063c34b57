//! Pauses and lessons that an operator drops, and lessons that an older release saved.

use paceline_core::model::{AccountId, Span};
use paceline_core::rules::CallOptions;

use crate::rig::{Rig, quota};
use crate::setup::Save;

fn reset(rig: &mut Rig, account: Option<AccountId>) {
    rig.ledger.reset(account, rig.now);
    rig.scheduler.wake_all();
}

#[test]
fn a_reset_lifts_a_pause_for_good_and_keeps_the_count() {
    let mut rig = Rig::new("limits = ['5/day']");
    let mut file = rig.ledger.save_all();
    let first = rig.send("/");
    rig.answer(first, 429, &[&quota("1000", "0", "86400")[..], &[("retry-after", "86400")]].concat());
    file.extend(rig.ledger.save_changes());
    assert_eq!(rig.ledger.to_undo(None, rig.now).pauses, 1);

    reset(&mut rig, None);
    file.extend(rig.ledger.save_changes());
    rig.restart(&file, Span::SECOND);
    rig.ask(9, "/", CallOptions::default());
    assert_eq!(rig.order(Span::secs(60)), [1, 2, 3, 4]);
}

#[test]
fn a_spent_quota_is_lifted_as_a_pause_is() {
    let mut rig = Rig::new("");
    let last = rig.send("/");
    rig.answer(last, 200, &quota("10", "0", "3600"));
    assert_eq!(rig.ledger.to_undo(None, rig.now).pauses, 1);
    reset(&mut rig, None);
    rig.ask(1, "/", CallOptions::default());
    assert_eq!(rig.order(Span::SECOND), [1]);
}

#[test]
fn a_reset_of_one_account_leaves_the_others_paused() {
    let mut rig = Rig::new("");
    let account =
        |name: &str| CallOptions { account: Some(name.to_owned().into()), ..CallOptions::default() };
    for name in ["acme", "globex"] {
        rig.ask(1, "/", account(name));
        let (_, grant) = rig.due().remove(0);
        rig.answer(grant, 429, &[("retry-after", "600")]);
        rig.ask(1, "/", account(name));
    }
    reset(&mut rig, Some(AccountId::of("globex")));
    assert_eq!(rig.order(Span::secs(60)), [3]);
}

/// The ledger as the first release left it, once noise had cut its rate to `rate`.
fn with_old_lesson(rig: &mut Rig, rate: f64) {
    let first = rig.send("/");
    rig.answer(first, 200, &[]);
    let lesson = format!(
        r#""learner":{{"rate":{{"rate":{rate},"pace":{pace},"believed":true,"floor":{rate},"ceiling":{ceiling},
        "confirmed":true,"anchor":{rate},"window_count":10,"window":null,"floor_is_proven":true,"changed":0,
        "accepted":0,"held_back":0,"step":1.0,"patience":64,"calm_left":640}},"cap":null,"suspicion":99,
        "streak":0,"cap_ruled_out":false}},"last_used""#,
        pace = (rig.now + Span::from_secs_f64(1.0 / rate)).0,
        ceiling = 1.05 * rate,
    );
    let file = String::from_utf8(rig.ledger.save_closed(rig.now)).unwrap();
    rig.restart(file.replace(r#""last_used""#, &lesson.replace('\n', "")).as_bytes(), Span::SECOND);
    assert_eq!(
        rig.status().lessons[0].evidence.split(';').next(),
        Some("an earlier run saved it without its evidence")
    );
}

#[test]
fn a_saved_rate_that_nothing_bears_out_is_gone_in_seconds() {
    for rate in [0.001, 0.2, 13.0] {
        let mut rig = Rig::new("limits = ['50/s']");
        with_old_lesson(&mut rig, rate);
        rig.ask(1000, "/", CallOptions::default());
        rig.serve(Span::secs(8));
        assert!(rig.order(Span::secs(2)).len() >= 95, "from {rate}");
        assert!(rig.status().lessons.is_empty(), "from {rate}");
    }
}

#[test]
fn a_reset_drops_a_lesson() {
    let mut rig = Rig::new("limits = ['50/s']");
    with_old_lesson(&mut rig, 0.2);
    assert_eq!(rig.ledger.to_undo(None, rig.now).lessons, 1);
    reset(&mut rig, None);
    rig.ask(100, "/", CallOptions::default());
    assert!(rig.order(Span::SECOND).len() >= 48);
}
