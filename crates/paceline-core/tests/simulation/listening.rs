//! Pacing from what the provider's answers say.

use paceline_core::ledger::{Clearance, MayWait};
use paceline_core::model::{Limit, Span};
use paceline_core::rules::CallOptions;

use crate::rig::{Rig, lane, quota};
use crate::setup::Save;

#[test]
fn calls_well_inside_the_remainder_do_not_wait() {
    let mut rig = Rig::new("");
    let first = rig.send("/");
    rig.answer(first, 200, &quota("5000", "5000", "3600"));
    rig.ask(200, "/", CallOptions::default());
    assert_eq!(rig.due().len(), 200);
}

#[test]
fn the_last_of_a_remainder_is_spent_and_no_more() {
    let mut rig = Rig::new("");
    let first = rig.send("/");
    rig.answer(first, 200, &quota("5000", "3", "3600"));
    rig.ask(10, "/", CallOptions::default());
    assert_eq!(rig.order(Span::secs(3599)), [1, 2, 3]);
}

#[test]
fn a_late_answer_with_a_higher_remainder_frees_nothing() {
    for gap in [Span::ZERO, Span::millis(300)] {
        for zero_was_sent_first in [false, true] {
            let mut rig = Rig::new("");
            let first = rig.send("/");
            rig.now += gap;
            let second = rig.send("/");
            let (zero, four) = if zero_was_sent_first { (first, second) } else { (second, first) };
            rig.now += Span::millis(10);
            rig.answer(zero, 200, &quota("10", "0", "30"));
            rig.now += Span::millis(200);
            rig.answer(four, 200, &quota("10", "4", "30"));
            rig.ask(1, "/", CallOptions::default());
            assert_eq!(rig.order(Span::secs(29)), [0; 0]);
            assert_eq!(rig.order(Span::secs(2)), [2]);
        }
    }
}

#[test]
fn named_quotas_count_separately() {
    let mut rig = Rig::new("");
    let first = rig.send("/");
    rig.answer(first, 200, &[("ratelimit", r#""minute";r=5;t=10, "day";r=2;t=5000"#)]);
    rig.ask(10, "/", CallOptions::default());
    assert_eq!(rig.order(Span::secs(4000)), [1, 2]);
}

#[test]
fn answers_raise_a_first_guess_and_never_a_ceiling() {
    for (key, expected) in [("initial_limits", 50), ("limits", 1)] {
        let mut rig = Rig::new(&format!("{key} = ['2/hour']"));
        let first = rig.send("/");
        rig.answer(first, 200, &quota("5000", "4999", "3600"));
        rig.ask(50, "/", CallOptions::default());
        assert_eq!(rig.due().len(), expected, "{key}");
    }
}

#[test]
fn a_stated_limit_below_the_configured_one_is_noticed() {
    let mut rig = Rig::new("limits = ['100/min']");
    let first = rig.send("/");
    rig.answer(first, 200, &[("ratelimit-policy", r#""m";q=60;w=60"#)]);
    let notice = rig.ledger.take_notices().remove(0).event.to_string();
    assert_eq!(notice, "the provider states a limit of 60/min, not the configured 100/min; the lower holds");
    rig.ask(100, "/", CallOptions::default());
    assert!((58..60).contains(&rig.order(Span::secs(60)).len()));
}

#[test]
fn bulk_leaves_a_reserve_of_a_stated_quota_until_its_reset_nears() {
    let mut rig = Rig::new("");
    let first = rig.send("/");
    rig.answer(first, 200, &quota("100", "20", "3600"));
    rig.ask(20, "/", lane("bulk"));
    assert_eq!(rig.order(Span::secs(3000)).len(), 10);
    rig.ask(1, "/", lane("urgent"));
    assert_eq!(rig.order(Span::ZERO), [21]);
    assert!(rig.order(Span::secs(599)).len() >= 8);
}

#[test]
fn one_stated_wait_pauses_everyone_once_and_the_backlog_leaves_paced() {
    for settings in ["", "limits = ['100/s']"] {
        let mut rig = Rig::new(settings);
        rig.ask(20, "/", CallOptions::default());
        let mut batch = rig.due();
        while batch.len() < 20 {
            rig.now += Span::millis(11);
            batch.extend(rig.due());
        }
        batch.into_iter().for_each(|(_, grant)| rig.answer(grant, 429, &[("retry-after", "2")]));
        rig.ask(50, "/", CallOptions::default());
        assert_eq!(rig.order(Span::millis(1999)), [0; 0]);
        rig.now += Span::millis(1);
        let mut probes = rig.due();
        assert_eq!(probes.len(), 1);
        rig.answer(probes.remove(0).1, 200, &[]);
        assert!(rig.order(Span::millis(100)).len() <= 10, "{settings}");
        assert!(rig.order(Span::secs(2)).len() >= 39 && rig.scheduler.is_empty(), "{settings}");
    }
}

#[test]
fn one_odd_refusal_is_a_short_pause_and_teaches_nothing() {
    let mut rig = Rig::new("[[routes]]\nmatch = '/search'\nconcurrency = 5");
    rig.ask(3, "/items", CallOptions::default());
    rig.serve(Span::secs(600));
    let odd = rig.send("/search");
    rig.answer(odd, 429, &[]);
    rig.ask(1, "/items", CallOptions::default());
    rig.ask(20, "/search", CallOptions::default());
    assert_eq!(rig.order(Span::ZERO), [4]);
    assert_eq!(rig.order(Span::secs(2)).len(), 20);
    assert!(rig.ledger.status(|_| true, 9, rig.now).iter().all(|scope| scope.learned_rate_per_s.is_none()));
}

#[test]
fn a_pause_without_a_stated_wait_grows() {
    let mut rig = Rig::new("");
    let mut grant = rig.send("/");
    for expected in [250, 500, 1000, 2000] {
        rig.answer(grant, 429, &[]);
        rig.ask(1, "/", CallOptions::default());
        assert!(rig.due().is_empty());
        let wake = rig.scheduler.next_wake().unwrap();
        assert_eq!(wake - rig.now, Span::millis(expected));
        rig.now = wake;
        grant = rig.due().remove(0).1;
    }
    rig.answer(grant, 200, &[]);
}

#[test]
fn an_absurd_pause_ends_at_the_ceiling_with_one_probe() {
    let mut rig = Rig::new("");
    let first = rig.send("/");
    rig.answer(first, 429, &[("retry-after", "999999999999999999999999999999")]);
    assert!(rig.ledger.take_notices()[0].event.to_string().ends_with("the ceiling of 86400 s (`max_pause`)"));
    rig.ask(5, "/", CallOptions::default());
    assert_eq!(rig.order(Span::secs(86_399)), [0; 0]);
    rig.now += Span::SECOND;
    assert_eq!(rig.due().len(), 1);
}

#[test]
fn a_call_that_is_never_answered_does_not_hold_the_others() {
    let mut rig = Rig::new("");
    let _first = rig.send("/");
    let second = rig.send("/");
    rig.answer(second, 429, &[("retry-after", "1")]);
    rig.now += Span::SECOND;
    let _probe = rig.send("/");
    rig.ask(3, "/", CallOptions::default());
    assert_eq!(rig.order(Span::SECOND), [3, 4, 5]);
}

#[test]
fn buckets_that_the_provider_names_are_paused_separately() {
    let mut rig = Rig::new("");
    for (path, resource, remaining) in [("/repos/o/r", "core", "4000"), ("/search/code", "search", "0")] {
        let grant = rig.send(path);
        let headers = [&quota("5000", remaining, "60")[..], &[("x-ratelimit-resource", resource)]].concat();
        rig.answer(grant, 200, &headers);
    }
    rig.ask(1, "/search/issues", CallOptions::default());
    rig.ask(1, "/repos/other/r", CallOptions::default());
    assert_eq!(rig.order(Span::secs(59)), [3]);
    assert_eq!(rig.order(Span::secs(2)), [2]);
}

#[test]
fn a_limit_of_zero_on_a_success_holds_nothing_back() {
    let mut rig = Rig::new("");
    let first = rig.send("/");
    rig.answer(first, 200, &quota("0", "0", "3600"));
    rig.ask(50, "/", CallOptions::default());
    assert_eq!(rig.order(Span::ZERO).len(), 50);
}

/// Whatever a provider states, the ledger neither panics nor saves something that it cannot read.
#[test]
fn absurd_quotas_do_no_harm() {
    let huge = "9".repeat(40);
    let numbers = ["0", "1", "0.0000001", "7", "1790234999", "18446744073709551615", &huge];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut rig =
            Rig::new("initial_limits = [{ rate = '2/s', burst = 40 }, '900/hour']\nheadroom = '5%'");
        for _ in 0..12 {
            rig.ask(2, "/", lane(random.choice(["bulk", "normal"]).unwrap()));
            for (_, grant) in rig.due() {
                let [limit, remaining, reset, window] = [0; 4].map(|_| random.choice(numbers).unwrap());
                let mut headers = quota(limit, remaining, reset).to_vec();
                let policy = format!("{limit};w={window}");
                headers.extend([
                    ("ratelimit-policy", &*policy),
                    ("x-amzn-ratelimit-limit", limit),
                    ("retry-after", window),
                ]);
                headers.retain(|_| random.bool());
                rig.answer(grant, random.choice([200, 200, 429]).unwrap(), &headers);
            }
            rig.now += Span::secs(random.choice([0, 1, 100, 90_000]).unwrap());
        }
        let (saved, limit_set) = (rig.ledger.save_all(), rig.rules.limit_set.clone());
        assert!(
            paceline_core::ledger::Ledger::restore(&saved, limit_set, jiff::Timestamp::UNIX_EPOCH).is_ok()
        );
    }
}

#[test]
fn a_remainder_that_stays_the_same_is_no_reason_to_go_before_the_reset() {
    let mut rig = Rig::new("");
    for remaining in ["5", "5", "0", "0", "0"] {
        let grant = rig.send("/");
        rig.answer(grant, 200, &quota("100", remaining, "30"));
        if remaining == "0" {
            let ticket = rig.ask(1, "/", CallOptions::default());
            assert_eq!(rig.order(Span::secs(29)), [0; 0]);
            rig.scheduler.withdraw(&mut rig.ledger, ticket, rig.now);
            rig.now += Span::SECOND;
        }
        rig.now += Span::millis(10);
    }
}

#[test]
fn bulk_leaves_a_reserve_of_a_quota_with_no_stated_reset() {
    let mut rig = Rig::new("");
    let first = rig.send("/");
    rig.answer(first, 200, &[("x-limit-per-day", "1000"), ("x-remaining-today", "105")]);
    rig.ask(20, "/", lane("bulk"));
    assert_eq!(rig.order(Span::secs(600)).len(), 5);
}

#[test]
fn two_stray_refusals_do_not_slow_what_follows() {
    let mut rig = Rig::new("");
    for status in [200, 200, 429, 200, 429] {
        let grant = rig.send("/");
        rig.answer(grant, status, &[("retry-after", "10")]);
        rig.now += if status == 429 { Span::secs(10) } else { Span::millis(200) };
    }
    rig.ask(50, "/", CallOptions::default());
    assert_eq!(rig.order(Span::secs(2)).len(), 50);
}

fn in_bucket(name: &str) -> [(&str, &str); 3] {
    [("x-ratelimit-resource", name), ("x-ratelimit-limit", "5000"), ("x-ratelimit-remaining", "4000")]
}

fn refused_in(name: &str) -> [(&str, &str); 4] {
    let [bucket, limit, _] = in_bucket(name);
    [bucket, limit, ("x-ratelimit-remaining", "0"), ("retry-after", "30")]
}

#[test]
fn a_call_whose_bucket_is_not_known_keeps_the_pause_of_any_that_it_may_be_in() {
    let mut rig = Rig::new("[[routes]]\nmatch = '/search/**'\nseparate = true");
    for (path, bucket) in [("/repos/a/issues", "core"), ("/repos/a/sbom", "sbom"), ("/audit/a", "audit")] {
        let grant = rig.send(path);
        rig.answer(grant, 200, &in_bucket(bucket));
    }
    let grant = rig.send("/repos/a/issues");
    rig.answer(grant, 429, &refused_in("core"));

    for path in ["/repos/b/issues", "/user", "/repos/a/sbom", "/audit/b", "/search/code"] {
        rig.ask(1, path, CallOptions::default());
    }
    assert_eq!(rig.order(Span::millis(29_999)), [6, 7, 8], "only those that are known to be elsewhere");
    assert_eq!(rig.order(Span::SECOND), [4, 5]);
}

#[test]
fn a_new_endpoint_is_counted_in_the_bucket_that_most_of_its_family_are_in() {
    let mut rig = Rig::new("");
    for (path, bucket) in
        [("/repos/a/sbom", "sbom"), ("/repos/a", "core"), ("/repos/b", "core"), ("/repos/c", "core")]
    {
        let grant = rig.send(path);
        rig.answer(grant, 200, &in_bucket(bucket));
    }
    let grant = rig.send("/repos/d");
    rig.answer(grant, 200, &[&quota("5000", "0", "30")[..], &in_bucket("core")[..1]].concat());

    rig.ask(1, "/repos/e", CallOptions::default());
    assert_eq!(rig.order(Span::secs(29)), [0; 0]);
}

#[test]
fn a_held_attempt_is_called_off_by_the_pause_of_a_bucket_that_was_named_meanwhile() {
    let mut rig = Rig::new("");
    let (mut connecting, first) = (rig.send("/repos/b"), rig.send("/repos/a"));
    rig.ledger.hold(&mut connecting, rig.now);
    rig.answer(first, 429, &refused_in("core"));

    assert_eq!(rig.ledger.write(&mut connecting, MayWait::Long, rig.now), Clearance::CalledOff);
}

/// A provider of 60 calls a minute that states what is left. Gives the second at which each of `calls` went.
fn after_idling(limit: &str, calls: usize, states_remainder: bool) -> Vec<f64> {
    let mut rig = Rig::new(&format!("limits = [{limit}]"));
    let mut times: Vec<f64> = Vec::new();
    rig.now += Span::secs(300);
    let began = rig.now;
    rig.ask(calls, "/", CallOptions::default());
    while times.len() < calls {
        for (_, grant) in rig.due() {
            let now = (rig.now - began).as_secs_f64();
            times.push(now);
            let left = (60 - times.iter().filter(|time| **time > now - 60.0).count()).to_string();
            rig.answer(grant, 200, &quota("60", &left, "60")[..if states_remainder { 3 } else { 0 }]);
        }
        rig.now += Span::millis(10);
    }
    times
}

#[test]
fn a_few_calls_that_the_remainder_covers_skip_the_default_pace() {
    assert!(after_idling("'60/min'", 8, true)[7] < 0.1);
    assert!(after_idling("'60/min'", 8, false)[7] >= 7.0);
    assert!(after_idling("{ rate = '60/min', pace = 'even' }", 8, true)[7] >= 7.0);
}

#[test]
fn calls_that_skip_the_pace_still_keep_the_count_of_every_window() {
    let times = after_idling("'60/min'", 300, true);
    assert!(times.iter().zip(&times[60..]).all(|(first, last)| last - first >= 60.0), "{times:?}");
    assert!(times[299] < 305.0, "{times:?}");
}

#[test]
fn a_burst_has_a_short_form() {
    for limit in ["'60/min burst 10'", "'60/min, Burst=10'", "{ rate = '60/min', burst = 10 }"] {
        let times = after_idling(limit, 12, false);
        assert!(times[8] < 0.2 && (1.9..3.0).contains(&times[11]), "{limit}: {times:?}");
    }
    let error = "60/min burst many".parse::<Limit>().unwrap_err();
    assert!(error.contains("such as \"60/min burst 10\""), "{error}");
}

#[test]
fn a_remainder_with_no_reset_does_not_slow_a_correct_limit() {
    let mut rig = Rig::new("limits = ['3/s']");
    let mut sent = Vec::new();
    rig.ask(90, "/", CallOptions::default());
    while sent.len() < 90 {
        for (_, grant) in rig.due() {
            sent.push(rig.now);
            let left = 3 - sent.iter().filter(|time| rig.now - **time < Span::SECOND).count();
            rig.answer(grant, 200, &quota("3", &left.to_string(), "")[..2]);
        }
        rig.now += Span::millis(1);
    }
    assert!(sent[89] - sent[0] < Span::secs(31), "{:?}", sent[89] - sent[0]);
}

/// NestJS's throttler counts down to the end of each call's own time, and blocks a call that comes sooner.
#[test]
fn no_call_tests_a_spent_quota_before_its_reset() {
    let mut rig = Rig::new("");
    for (remaining, reset, rest) in [("2", "60", 11), ("1", "49", 11), ("0", "38", 0)] {
        let grant = rig.send("/");
        rig.answer(grant, 200, &quota("3", remaining, reset));
        rig.now += Span::secs(rest);
    }
    rig.ask(1, "/", CallOptions::default());
    assert_eq!(rig.order(Span::secs(37)), [0; 0]);
    assert_eq!(rig.order(Span::secs(3)), [3]);
}

#[test]
fn a_wait_that_names_its_quota_is_kept() {
    let mut rig = Rig::new("");
    let first = rig.send("/");
    rig.answer(first, 429, &[("retry-after-short", "1"), ("retry-after-long", "40")]);
    rig.ask(1, "/", CallOptions::default());
    assert_eq!(rig.serve(Span::secs(60)), [(1, 40.0)]);
}
