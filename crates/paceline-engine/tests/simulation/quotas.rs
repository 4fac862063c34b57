//! Pacing from the quotas that a provider states.

use std::time::Duration;

use paceline_core::ledger::Event;
use paceline_core::model::Span;
use paceline_stub::{Dialect, Limit};

use crate::sweep::{ALGORITHMS, Cell};
use crate::world::World;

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
        let (used, refused) = cell.run(seed);
        assert!(used > 0.95 && refused == 0.0, "seed {seed}: used {used}, refused {refused}");
    }
}
