//! Endpoints that state different quotas under the same header names.

use std::time::{Duration, UNIX_EPOCH};

use paceline_core::model::{Span, WallClock};
use paceline_core::rules::CallOptions;
use paceline_core::signal;
use paceline_stub::{Dialect, Enforcer, Limit};

use crate::rig::{Rig, quota};
use crate::setup::{START, Save};

const MINUTE: Duration = Duration::from_secs(60);

/// Keeps a call waiting on each path, which is counted by the limit with that index. Gives what each limit
/// accepted, and the refusals.
fn flood(rig: &mut Rig, limits: &[Limit], paths: &[(&str, usize)], length: Span) -> (Vec<u64>, u64) {
    let mut providers: Vec<_> = limits.iter().map(|limit| Enforcer::new([limit.clone()])).collect();
    let (mut accepted, mut refused, end) = (vec![0; limits.len()], 0, rig.now + length);
    for (number, (path, _)) in paths.iter().enumerate() {
        rig.ask_again(number, path, CallOptions::default());
    }
    while rig.now < end {
        let due = rig.due();
        if due.is_empty() {
            rig.now = rig.scheduler.next_wake().unwrap();
        }
        for (number, grant) in due {
            let (path, index) = paths[number];
            rig.now += Span::millis(10);
            let verdict = providers[index].arrive((rig.now - START).into(), 1);
            let headers = verdict.headers(Dialect::Legacy, UNIX_EPOCH + Duration::from_nanos(rig.now.0));
            let (status, count) =
                if verdict.accepted() { (200, &mut accepted[index]) } else { (429, &mut refused) };
            *count += 1;
            let today = WallClock::default().timestamp(rig.now);
            rig.take(grant, &signal::read(status, &headers, b"", &Default::default(), || today));
            rig.ask_again(number, path, CallOptions::default());
        }
    }
    (accepted, refused)
}

fn lessons(rig: &mut Rig) -> Vec<&'static str> {
    let scopes = rig.ledger.status(|_| true, usize::MAX, rig.now);
    scopes.iter().flat_map(|scope| &scope.lessons).map(|lesson| lesson.kind).collect()
}

#[test]
fn each_is_used_in_full_and_nobody_else_is_blamed() {
    for (products, orders) in [(100, 10), (1000, 5), (10, 100)] {
        let limits = [Limit::anchored(products, MINUTE), Limit::anchored(orders, MINUTE)];
        let mut rig = Rig::new("");
        let paths = [("/products", 0), ("/orders", 1)];
        let (accepted, refused) = flood(&mut rig, &limits, &paths, Span::secs(600));
        assert!(accepted[0] >= 9 * products && accepted[1] >= 9 * orders, "{accepted:?}");
        assert_eq!((refused, lessons(&mut rig)), (0, vec!["own_quota"; 2]));
    }
}

#[test]
fn endpoints_that_share_a_quota_stay_together() {
    let limits = [Limit::anchored(60, MINUTE), Limit::anchored(10, MINUTE)];
    let mut rig = Rig::new("");
    let paths = [("/products", 0), ("/stock", 0), ("/prices", 0), ("/orders", 1)];
    let (accepted, refused) = flood(&mut rig, &limits, &paths, Span::secs(600));
    assert!(accepted[0] >= 540 && accepted[1] >= 90, "{accepted:?}");
    assert_eq!((refused, lessons(&mut rig)), (0, vec!["own_quota"; 2]));

    let mut rig = Rig::new("");
    let (accepted, refused) = flood(&mut rig, &limits, &paths[..3], Span::secs(600));
    assert!(accepted[0] >= 540, "{accepted:?}");
    assert_eq!((refused, lessons(&mut rig)), (0, vec![]));
}

fn tell_apart(rig: &mut Rig) {
    for (path, limit, remaining) in [("/products", "100", "99"), ("/orders", "10", "9")] {
        let grant = rig.send(path);
        rig.answer(grant, 200, &quota(limit, remaining, "60"));
    }
}

#[test]
fn a_refusal_pauses_only_its_own_quota_and_a_restart_remembers_which_that_is() {
    let mut rig = Rig::new("");
    tell_apart(&mut rig);
    let order = rig.send("/orders");
    rig.answer(order, 429, &[&quota("10", "0", "60")[..], &[("retry-after", "60")]].concat());
    let file = rig.ledger.save_all();
    rig.restart(&file, Span::SECOND);

    rig.ask(1, "/orders", CallOptions::default());
    rig.ask(5, "/products", CallOptions::default());
    assert_eq!(rig.order(Span::secs(50)), [4, 5, 6, 7, 8]);
}

#[test]
fn a_provider_with_a_quota_for_every_path_takes_bounded_memory() {
    let mut rig = Rig::new("");
    for number in 0..1000 {
        let path: String = number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'g')).collect();
        rig.now += Span::SECOND;
        let grant = rig.send(&format!("/{path}"));
        let (limit, remaining) = ((10_000 + number).to_string(), (9999 + number).to_string());
        rig.answer(grant, 200, &quota(&limit, &remaining, "3600"));
    }
    assert!((250..=260).contains(&rig.ledger.status(|_| true, usize::MAX, rig.now).len()));
}
