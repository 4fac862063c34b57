//! Pacing from what the provider's answers say.

use std::time::Duration;

use paceline_core::ledger::Event;
use paceline_core::rules::Wishes;
use paceline_core::time::Span;
use paceline_stub::{Dialect, Limit};

use crate::desk::{Desk, lane};
use crate::sweep::{ALGORITHMS, Cell};
use crate::world::World;

fn quota<'a>(limit: &'a str, remaining: &'a str, reset: &'a str) -> [(&'a str, &'a str); 3] {
    [("x-ratelimit-limit", limit), ("x-ratelimit-remaining", remaining), ("x-ratelimit-reset", reset)]
}

#[test]
fn stated_quotas_are_used_without_a_configured_limit() {
    for dialect in [Dialect::Ietf, Dialect::Legacy] {
        for algorithm in ALGORITHMS {
            for (count, window_s, latency_s) in [(100, 5, 0.03), (30, 60, 3.0), (100, 3600, 0.3)] {
                let cell = Cell { algorithm, dialect, count, window_s, latency_s };
                let (used, refused) = cell.run(1);
                assert!(used > 0.9 && refused < 0.01, "{cell:?}: used {used}, refused {refused}");
            }
        }
    }
}

#[test]
fn calls_well_inside_the_remainder_do_not_wait() {
    let mut desk = Desk::new("");
    let first = desk.send("/");
    desk.answer(first, 200, &quota("5000", "5000", "3600"));
    desk.ask(200, "/", Wishes::default());
    assert_eq!(desk.due().len(), 200);
}

#[test]
fn the_last_of_a_remainder_is_spent_and_no_more() {
    let mut desk = Desk::new("");
    let first = desk.send("/");
    desk.answer(first, 200, &quota("5000", "3", "3600"));
    desk.ask(10, "/", Wishes::default());
    assert_eq!(desk.order(Span::secs(3599)), [1, 2, 3]);
}

#[test]
fn a_late_answer_with_a_higher_remainder_frees_nothing() {
    for gap in [Span::ZERO, Span::millis(300)] {
        for zero_was_sent_first in [false, true] {
            let mut desk = Desk::new("");
            let first = desk.send("/");
            desk.now += gap;
            let second = desk.send("/");
            let (zero, four) = if zero_was_sent_first { (first, second) } else { (second, first) };
            desk.now += Span::millis(10);
            desk.answer(zero, 200, &quota("10", "0", "30"));
            desk.now += Span::millis(200);
            desk.answer(four, 200, &quota("10", "4", "30"));
            desk.ask(1, "/", Wishes::default());
            assert_eq!(desk.order(Span::secs(29)), [0; 0]);
            assert_eq!(desk.order(Span::secs(2)), [2]);
        }
    }
}

#[test]
fn a_provider_whose_clock_is_off_is_measured_by_its_date() {
    for skew in [-40.0, 40.3] {
        let mut world = World::new("", [Limit::anchored(250, Duration::from_secs(5))], 5);
        (world.dialect, world.skew) = (Dialect::Legacy, skew);
        world.workers(50);
        world.run(Span::secs(115));
        assert!(world.lately(Span::secs(100), 50.0).0 > 0.94, "skew {skew}");
        assert_eq!(world.refusals(), 0, "skew {skew}");
    }
}

#[test]
fn room_is_left_for_another_user_of_the_key() {
    let window = Duration::from_secs(5);
    for (settings, limit) in [
        ("limits = ['250/5s']", Limit::anchored(250, window)),
        ("limits = ['250/5s']", Limit::fixed(250, window)),
        ("limits = ['250/5s']", Limit::sliding(250, window)),
        ("", Limit::anchored(250, window)),
    ] {
        let mut world = World::new(settings, [limit.clone()], 6);
        world.dialect = Dialect::Ietf;
        world.workers(50);
        world.stranger(Span::millis(66));
        world.run(Span::secs(120));
        let (used, refused) = world.lately(Span::secs(100), 50.0);
        assert!(used > 0.88 && refused < 0.005, "{settings} {limit:?}: used {used}, refused {refused}");
        assert!(world.ledger.take_notices().iter().any(|notice| matches!(notice.event, Event::Neighbour(_))));
    }
}

#[test]
fn named_quotas_count_separately() {
    let mut desk = Desk::new("");
    let first = desk.send("/");
    desk.answer(first, 200, &[("ratelimit", r#""minute";r=5;t=10, "day";r=2;t=5000"#)]);
    desk.ask(10, "/", Wishes::default());
    assert_eq!(desk.order(Span::secs(4000)), [1, 2]);
}

#[test]
fn answers_raise_a_first_guess_and_never_a_ceiling() {
    for (key, expected) in [("initial_limits", 50), ("limits", 1)] {
        let mut desk = Desk::new(&format!("{key} = ['2/hour']"));
        let first = desk.send("/");
        desk.answer(first, 200, &quota("5000", "4999", "3600"));
        desk.ask(50, "/", Wishes::default());
        assert_eq!(desk.due().len(), expected, "{key}");
    }
}

#[test]
fn a_stated_limit_below_the_configured_one_is_noticed() {
    let mut desk = Desk::new("limits = ['100/min']");
    let first = desk.send("/");
    desk.answer(first, 200, &[("ratelimit-policy", r#""m";q=60;w=60"#)]);
    let notice = desk.ledger.take_notices().remove(0).event.to_string();
    assert_eq!(notice, "the provider states a limit of 60/min, not the configured 100/min; the lower holds");
    desk.ask(100, "/", Wishes::default());
    assert!((58..60).contains(&desk.order(Span::secs(60)).len()));
}

#[test]
fn bulk_leaves_a_reserve_of_a_stated_quota_until_its_reset_nears() {
    let mut desk = Desk::new("");
    let first = desk.send("/");
    desk.answer(first, 200, &quota("100", "20", "3600"));
    desk.ask(20, "/", lane("bulk"));
    assert_eq!(desk.order(Span::secs(3000)).len(), 10);
    desk.ask(1, "/", lane("urgent"));
    assert_eq!(desk.order(Span::ZERO), [21]);
    assert!(desk.order(Span::secs(599)).len() >= 8);
}

#[test]
fn one_stated_wait_pauses_everyone_once_and_the_backlog_leaves_paced() {
    for settings in ["", "limits = ['100/s']"] {
        let mut desk = Desk::new(settings);
        desk.ask(20, "/", Wishes::default());
        let mut batch = desk.due();
        while batch.len() < 20 {
            desk.now += Span::millis(11);
            batch.extend(desk.due());
        }
        batch.into_iter().for_each(|(_, grant)| desk.answer(grant, 429, &[("retry-after", "2")]));
        desk.ask(50, "/", Wishes::default());
        assert_eq!(desk.order(Span::millis(1999)), [0; 0]);
        desk.now += Span::millis(1);
        let mut probes = desk.due();
        assert_eq!(probes.len(), 1);
        desk.answer(probes.remove(0).1, 200, &[]);
        assert!(desk.order(Span::millis(100)).len() <= 10, "{settings}");
        assert!(desk.order(Span::secs(2)).len() >= 39 && desk.scheduler.is_empty(), "{settings}");
    }
}

#[test]
fn one_odd_refusal_is_a_short_pause_and_teaches_nothing() {
    let mut desk = Desk::new("[[routes]]\nmatch = '/search'\nconcurrency = 5");
    desk.ask(3, "/items", Wishes::default());
    desk.serve(Span::secs(600));
    let odd = desk.send("/search");
    desk.answer(odd, 429, &[]);
    desk.ask(1, "/items", Wishes::default());
    desk.ask(20, "/search", Wishes::default());
    assert_eq!(desk.order(Span::ZERO), [4]);
    assert_eq!(desk.order(Span::secs(2)).len(), 20);
    assert!(desk.ledger.status(9, desk.now).iter().all(|scope| scope.learned_rate_per_s.is_none()));
}

#[test]
fn a_pause_without_a_stated_wait_grows() {
    let mut desk = Desk::new("");
    let mut grant = desk.send("/");
    for expected in [250, 500, 1000, 2000] {
        desk.answer(grant, 429, &[]);
        desk.ask(1, "/", Wishes::default());
        assert!(desk.due().is_empty());
        let wake = desk.scheduler.next_wake().unwrap();
        assert_eq!(wake - desk.now, Span::millis(expected));
        desk.now = wake;
        grant = desk.due().remove(0).1;
    }
    desk.answer(grant, 200, &[]);
}

#[test]
fn an_absurd_pause_ends_at_the_ceiling_with_one_probe() {
    let mut desk = Desk::new("");
    let first = desk.send("/");
    desk.answer(first, 429, &[("retry-after", "999999999999999999999999999999")]);
    assert!(
        desk.ledger.take_notices()[0].event.to_string().ends_with("the ceiling of 86400 s (`max_pause`)")
    );
    desk.ask(5, "/", Wishes::default());
    assert_eq!(desk.order(Span::secs(86_399)), [0; 0]);
    desk.now += Span::SECOND;
    assert_eq!(desk.due().len(), 1);
}

#[test]
fn a_call_that_is_never_answered_does_not_hold_the_others() {
    let mut desk = Desk::new("");
    let _first = desk.send("/");
    let second = desk.send("/");
    desk.answer(second, 429, &[("retry-after", "1")]);
    desk.now += Span::SECOND;
    let _probe = desk.send("/");
    desk.ask(3, "/", Wishes::default());
    assert_eq!(desk.order(Span::SECOND), [3, 4, 5]);
}

#[test]
fn buckets_that_the_provider_names_are_paused_separately() {
    let mut desk = Desk::new("");
    for (path, resource, remaining) in [("/repos/o/r", "core", "4000"), ("/search/code", "search", "0")] {
        let grant = desk.send(path);
        let headers = [&quota("5000", remaining, "60")[..], &[("x-ratelimit-resource", resource)]].concat();
        desk.answer(grant, 200, &headers);
    }
    desk.ask(1, "/search/issues", Wishes::default());
    desk.ask(1, "/repos/other/r", Wishes::default());
    assert_eq!(desk.order(Span::secs(59)), [3]);
    assert_eq!(desk.order(Span::secs(2)), [2]);
}

#[test]
fn a_limit_of_zero_on_a_success_holds_nothing_back() {
    let mut desk = Desk::new("");
    let first = desk.send("/");
    desk.answer(first, 200, &quota("0", "0", "3600"));
    desk.ask(5, "/", Wishes::default());
    assert_eq!(desk.due().len(), 5);
}

/// Whatever a provider states, the ledger neither panics nor saves something that it cannot read.
#[test]
fn absurd_quotas_do_no_harm() {
    let huge = "9".repeat(40);
    let numbers = ["0", "1", "0.0000001", "7", "1790234999", "18446744073709551615", &huge];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut desk =
            Desk::new("initial_limits = [{ rate = '2/s', burst = 40 }, '900/hour']\nheadroom = '5%'");
        for _ in 0..12 {
            desk.ask(2, "/", lane(random.choice(["bulk", "normal"]).unwrap()));
            for (_, grant) in desk.due() {
                let [limit, remaining, reset, window] = [0; 4].map(|_| random.choice(numbers).unwrap());
                let mut headers = quota(limit, remaining, reset).to_vec();
                let policy = format!("{limit};w={window}");
                headers.extend([
                    ("ratelimit-policy", &*policy),
                    ("x-amzn-ratelimit-limit", limit),
                    ("retry-after", window),
                ]);
                headers.retain(|_| random.bool());
                desk.answer(grant, random.choice([200, 200, 429]).unwrap(), &headers);
            }
            desk.now += Span::secs(random.choice([0, 1, 100, 90_000]).unwrap());
        }
        let (saved, tariff) = (desk.ledger.save_all(), desk.rules.tariff.clone());
        assert!(paceline_core::ledger::Ledger::restore(&saved, tariff, jiff::Timestamp::UNIX_EPOCH).is_ok());
    }
}

#[test]
fn a_remainder_that_stays_the_same_is_no_reason_to_go_before_the_reset() {
    let mut desk = Desk::new("");
    for remaining in ["5", "5", "0", "0", "0"] {
        let grant = desk.send("/");
        desk.answer(grant, 200, &quota("100", remaining, "30"));
        if remaining == "0" {
            let ticket = desk.ask(1, "/", Wishes::default());
            assert_eq!(desk.order(Span::secs(29)), [0; 0]);
            desk.scheduler.withdraw(&mut desk.ledger, ticket, desk.now);
            desk.now += Span::SECOND;
        }
        desk.now += Span::millis(10);
    }
}

#[test]
fn bulk_leaves_a_reserve_of_a_quota_with_no_stated_reset() {
    let mut desk = Desk::new("");
    let first = desk.send("/");
    desk.answer(first, 200, &[("x-limit-per-day", "1000"), ("x-remaining-today", "105")]);
    desk.ask(20, "/", lane("bulk"));
    assert_eq!(desk.order(Span::secs(600)).len(), 5);
}

#[test]
fn two_stray_refusals_do_not_slow_what_follows() {
    let mut desk = Desk::new("");
    for status in [200, 200, 429, 200, 429] {
        let grant = desk.send("/");
        desk.answer(grant, status, &[("retry-after", "10")]);
        desk.now += if status == 429 { Span::secs(10) } else { Span::millis(200) };
    }
    desk.ask(50, "/", Wishes::default());
    assert_eq!(desk.order(Span::secs(2)).len(), 50);
}

/// Such a window opens with our first call, so every moment that the call is late is lost.
#[test]
fn a_reset_in_whole_seconds_is_found_wherever_in_the_second_it_falls() {
    for (count, window_s, least_used) in [(250, 5, 0.985), (60, 3, 0.965)] {
        for twentieth in 0..20 {
            let window = Span::secs(window_s);
            let mut world = World::new("", [Limit::anchored(count, window.into())], twentieth);
            (world.dialect, world.skew) = (Dialect::Legacy, twentieth as f64 / 20.0);
            world.workers(50);
            world.run(window.times(12.0));

            // From each call of one window's worth to the call that is four allowances later.
            let times: Vec<_> = world.log.iter().filter(|call| call.accepted).map(|call| call.at).collect();
            let (count, from) = (count as usize, 5 * count as usize / 2);
            let took: f64 =
                (from..from + count).map(|i| (times[i + 4 * count] - times[i]).as_secs_f64()).sum();
            let used = window.times(4.0).as_secs_f64() / (took / count as f64);
            assert!(used > least_used, "{count} in {window_s} s, skew {}: {used}", world.skew);
            assert_eq!(world.refusals(), 0);
        }
    }
}

/// Half spent in one window leaves half for the next, which looks like another user of the key.
#[test]
fn a_weighted_counter_is_not_left_half_spent_wherever_in_its_window_the_work_begins() {
    let cell =
        Cell { algorithm: "weighted", dialect: Dialect::Ietf, count: 500, window_s: 10, latency_s: 0.005 };
    for seed in 505..515 {
        let (used, refused) = cell.run(seed);
        assert!(used > 0.95 && refused == 0.0, "seed {seed}: used {used}, refused {refused}");
    }
}
