//! Pacing from the quotas that a provider states.

use std::time::Duration;

use http::Method;
use paceline_core::ledger::Event;
use paceline_core::model::Span;
use paceline_stub::{Dialect, Limit};

use crate::sweep::{ALGORITHMS, Cell, limit};
use crate::world::World;

#[test]
fn stated_quotas_are_used_without_a_configured_limit() {
    for dialect in [Dialect::Ietf, Dialect::Legacy] {
        for algorithm in ALGORITHMS {
            for (count, window_s, latency_s) in [(100, 5, 0.03), (30, 60, 3.0), (100, 3600, 0.3)] {
                let cell = Cell { algorithm, dialect, count, window_s, latency_s };
                let (used, refused) = cell.settled(1);
                assert!(used > 0.9 && refused < 0.01, "{cell:?}: used {used}, refused {refused}");
            }
        }
    }
}

#[test]
fn a_provider_whose_clock_is_off_is_measured_by_its_date() {
    for skew in [-40.0, 40.3] {
        let world = World::new("", [Limit::anchored(250, Duration::from_secs(5))], 5);
        world.stage().dialect = Dialect::Legacy;
        world.stage().skew = skew;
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
        let world = World::new(settings, [limit.clone()], 6);
        world.stage().dialect = Dialect::Ietf;
        world.workers(50);
        world.stranger(Span::millis(66));
        world.run(Span::secs(120));
        let (used, refused) = world.lately(Span::secs(100), 50.0);
        assert!(used > 0.88 && refused < 0.005, "{settings} {limit:?}: used {used}, refused {refused}");
        assert!(world.has_noticed(|event| matches!(event, Event::ExternalUsage(_))));
    }
}

#[test]
fn first_answers_out_of_order_are_not_taken_for_another_user_of_the_key() {
    let window = Duration::from_secs(5);
    let mut fooled = Vec::new();
    for dialect in [Dialect::Ietf, Dialect::Legacy] {
        for limit in [Limit::anchored(250, window), Limit::fixed(250, window), Limit::sliding(250, window)] {
            for seed in 0..10 {
                let world = World::new("", [limit.clone()], seed);
                world.stage().dialect = dialect;
                // Calls leave one after another, and overtake each other on the way.
                for _ in 0..50 {
                    world.workers(1);
                    world.run(Span::millis(1));
                }
                world.run(Span::secs(16));
                if world.has_noticed(|event| matches!(event, Event::ExternalUsage(_))) {
                    fooled.push(format!("{dialect:?}, {limit:?}, seed {seed}"));
                }
            }
        }
    }
    assert!(fooled.is_empty(), "{fooled:#?}");
}

/// Such a window opens with our first call, so every moment that the call is late is lost.
#[test]
fn a_reset_in_whole_seconds_is_found_wherever_in_the_second_it_falls() {
    for (count, window_s, least_used) in [(250, 5, 0.985), (60, 3, 0.965)] {
        for twentieth in 0..20 {
            let window = Span::secs(window_s);
            let world = World::new("", [Limit::anchored(count, window.into())], twentieth);
            world.stage().dialect = Dialect::Legacy;
            world.stage().skew = twentieth as f64 / 20.0;
            world.workers(50);
            world.run(window.times(12.0));

            // From each call of one window's worth to the call that is four allowances later.
            let times: Vec<_> =
                world.stage().arrivals.iter().filter(|call| call.accepted).map(|call| call.at).collect();
            let (count, from) = (count as usize, 5 * count as usize / 2);
            let took: f64 =
                (from..from + count).map(|i| (times[i + 4 * count] - times[i]).as_secs_f64()).sum();
            let used = window.times(4.0).as_secs_f64() / (took / count as f64);
            assert!(used > least_used, "{count} in {window_s} s, skew {}: {used}", world.stage().skew);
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
        let (used, refused) = cell.settled(seed);
        assert!(used > 0.95 && refused == 0.0, "seed {seed}: used {used}, refused {refused}");
    }
}

#[test]
fn a_window_of_a_second_is_used_although_its_reset_is_rounded() {
    for algorithm in ALGORITHMS {
        for seed in 0..8 {
            let latency_s = [0.05, 0.15][seed as usize % 2];
            let cell = Cell { algorithm, dialect: Dialect::Legacy, count: 40, window_s: 1, latency_s };
            let (used, refused) = cell.settled(seed);
            assert!(used > 0.9 && refused < 0.01, "{algorithm}, seed {seed}: used {used}, refused {refused}");
        }
    }
}

#[test]
fn a_rounded_reset_does_not_halve_a_limit_of_a_few_calls() {
    for (count, window_s) in [(1, 1), (2, 1), (1, 2), (2, 3)] {
        for algorithm in ALGORITHMS {
            let cell = Cell { algorithm, dialect: Dialect::Legacy, count, window_s, latency_s: 0.05 };
            let run = cell.run(1);
            assert!(run.used > 0.88 && run.refused < 0.01, "{cell:?}: {run:?}");
        }
    }
}

#[test]
fn truthful_headers_do_not_slow_a_correct_limit() {
    for (count, window_s) in [(3, 1), (50, 1), (20, 5), (60, 60)] {
        for algorithm in ALGORITHMS {
            let used = |dialect| {
                let cell = Cell { algorithm, dialect, count, window_s, latency_s: 0.1 };
                let run = cell.run_in(&cell.world(&format!("limits = ['{count}/{window_s}s']"), 1), 1);
                assert_eq!(run.refused, 0.0, "{cell:?}");
                run.used
            };
            let (without, with) = (used(Dialect::Silent), [Dialect::Ietf, Dialect::Legacy].map(used));
            let is_no_slower = with.iter().all(|used| *used > without - 0.01);
            assert!(is_no_slower, "{algorithm} {count}/{window_s}s: {with:?} against {without}");
        }
    }
}

#[test]
fn we_go_on_beside_another_user_of_a_long_quota() {
    for algorithm in ["fixed", "anchored", "sliding"] {
        let world = World::new("", [limit(algorithm, 1000, Duration::from_secs(600))], 1);
        world.stage().dialect = Dialect::Ietf;
        world.stranger(Span::millis(333));
        world.workers_with(2, Method::GET, Span::SECOND);
        world.run(Span::secs(150));
        let longest_gap = world.stage().writes.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        assert!(
            world.stage().writes.len() > 200 && longest_gap < Span::secs(5),
            "{algorithm}: {longest_gap:?}"
        );
    }
}

#[test]
fn our_own_margin_defers_no_call_that_waits_one_window() {
    for dialect in [Dialect::Ietf, Dialect::Legacy] {
        // A weighted counter really may stay closed for longer than a window.
        for algorithm in ["fixed", "anchored", "sliding", "bucket"] {
            for seed in 0..4 {
                let world =
                    World::new("max_wait = '60s'", [limit(algorithm, 20, Duration::from_secs(60))], seed);
                world.stage().dialect = dialect;
                world.batch(4, 100);
                assert_eq!(world.failures(), 0, "{dialect:?}, {algorithm}, seed {seed}");
            }
        }
    }
}
