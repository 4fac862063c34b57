//! Refusals that are not about our rate, and starts against a provider of which nothing is known.

use std::time::Duration;

use paceline_core::ledger::Event;
use paceline_core::model::Span;
use paceline_stub::{Dialect, Enforcer, Limit};

use crate::sweep::{ALGORITHMS, limit};
use crate::world::World;

const SECOND: Duration = Duration::from_secs(1);
const CONFIGURED: &str = "limits = ['50/s']";

/// Fifty workers, at a provider that takes 50 calls a second.
fn busy(settings: &str, seed: u64) -> World {
    let world = World::new(settings, [Limit::sliding(50, SECOND)], seed);
    world.workers(50);
    world
}

/// The share of the limit that the next `seconds` use.
fn used_in(world: &World, seconds: u64) -> f64 {
    world.run(Span::secs(seconds));
    world.lately(Span::secs(seconds), 50.0).0
}

#[test]
fn random_refusals_cost_little_more_than_themselves() {
    for (noise, least) in [(0.01, 0.85), (0.05, 0.75)] {
        for seed in 0..10 {
            let world = busy(CONFIGURED, seed);
            world.stage().faults.noise = noise;
            let used = used_in(&world, 120);
            assert!(used > least, "{noise} of noise, seed {seed}: used {used}");
            assert!(world.has_noticed(|event| matches!(event, Event::Noise(_))), "{noise}, seed {seed}");
        }
    }
}

#[test]
fn noise_is_a_lesson_with_its_evidence() {
    let world = busy(CONFIGURED, 1);
    world.stage().faults.noise = 0.05;
    world.run(Span::secs(30));
    let lessons = world.learned().lessons;
    assert_eq!(lessons.iter().map(|lesson| lesson.kind).collect::<Vec<_>>(), ["noise"]);
    assert!(lessons[0].evidence.starts_with("refusals went on"), "{lessons:?}");
}

#[test]
fn full_speed_is_back_seconds_after_a_storm() {
    for (settings, least) in [(CONFIGURED, 0.9), ("", 0.7)] {
        for (noise, seconds) in [(0.5, 10), (0.9, 30), (1.0, 10)] {
            for seed in 0..8 {
                let world = busy(settings, seed);
                world.run(Span::secs(30));
                world.stage().faults.noise = noise;
                world.run(Span::secs(seconds));
                world.stage().faults.noise = 0.0;
                world.run(Span::secs(15));
                let used = used_in(&world, 10);
                assert!(used > least, "{settings:?}, {noise} for {seconds} s, seed {seed}: used {used}");
            }
        }
    }
}

#[test]
fn a_configured_pace_is_back_seconds_after_minutes_in_which_every_call_is_refused() {
    for seconds in (60..280).step_by(37) {
        let world = busy(CONFIGURED, seconds);
        world.run(Span::secs(5));
        world.stage().faults.noise = 1.0;
        world.run(Span::secs(seconds));
        world.stage().faults.noise = 0.0;
        world.run(Span::secs(10));
        assert!(used_in(&world, 5) > 0.9, "after {seconds} s");
    }
}

#[test]
fn a_request_that_is_always_refused_costs_only_its_stated_waits() {
    for wait in [None, Some(1), Some(3)] {
        for seed in 0..8 {
            let world = busy(CONFIGURED, seed);
            world.run(Span::secs(5));
            world.stage().faults.noise_wait = wait;
            world.poison();
            let used = used_in(&world, 60);
            let stated = (world.refusals() as u64 * wait.unwrap_or(0)) as f64;
            assert!(used > 0.93 - stated / 60.0, "waits of {wait:?}, seed {seed}: used {used}");
            assert_eq!((world.failures(), world.learned().learned_rate_per_s), (1, None), "seed {seed}");
        }
    }
}

#[test]
fn in_a_script_of_one_call_at_a_time_such_requests_hold_up_no_other() {
    for (settings, wait) in [("", None), (CONFIGURED, None), ("", Some(1))] {
        let world = World::new(settings, [], 1);
        world.stage().faults.noise_wait = wait;
        for round in 1..=6 {
            let took = world.batch(1, 3);
            assert!(took < Span::secs(2), "{settings:?}, {wait:?}, round {round}: {took:?}");
            world.poison();
            while world.failures() < round {
                world.run(Span::millis(100));
            }
            assert_eq!(world.refusals(), 5 * round, "{settings:?}, {wait:?}");
        }
        assert!(world.learned().lessons.is_empty());
    }
}

#[test]
fn a_limit_that_appears_under_noise_is_still_found() {
    let used = |seed| {
        let world = busy(CONFIGURED, seed);
        world.stage().faults.noise = 0.03;
        world.run(Span::secs(30));
        world.stage().provider = Enforcer::new([Limit::sliding(20, SECOND)]);
        world.run(Span::secs(120));
        let (used, refused) = world.lately(Span::secs(90), 20.0);
        assert!(used > 0.4 && refused < 0.2, "seed {seed}: used {used}, refused {refused}");
        used
    };
    let mean = (0..8).map(used).sum::<f64>() / 8.0;
    assert!(mean > 0.6, "{mean}");
}

#[test]
fn a_crowd_at_the_start_is_not_refused() {
    for (dialect, most) in [(Dialect::Ietf, 0), (Dialect::Legacy, 0), (Dialect::RetryAfter, 24)] {
        for algorithm in ALGORITHMS {
            let world = World::new("", [limit(algorithm, 30, 10 * SECOND)], 1);
            world.stage().dialect = dialect;
            world.stage().service = Span::millis(300);
            world.batch(240, 240);
            assert!(world.refusals() <= most, "{dialect:?}, {algorithm}: {} refused", world.refusals());
            assert_eq!(world.failures(), 0);
        }
    }
}

#[test]
fn a_provider_with_no_limit_is_at_full_width_in_two_seconds_however_slow_its_answers() {
    for service in [Span::millis(50), Span::secs(30)] {
        let world = World::new("", [], 1);
        world.stage().service = service;
        world.workers(1000);
        world.run(Span::secs(2));
        assert!(world.stage().writes.len() >= 1000, "{service:?}: {}", world.stage().writes.len());
    }
}
