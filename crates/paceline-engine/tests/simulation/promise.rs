//! Limits hold where the provider counts them: on arrival.

use std::time::Duration;

use http::Method;
use paceline_core::model::Span;
use paceline_stub::Limit;

use crate::sweep::{ALGORITHMS, limit};
use crate::world::World;

/// Bursts, idle spells and steady load, in turn.
fn add_random_callers(world: &World, random: &mut fastrand::Rng, window: Span) {
    for _ in 0..random.usize(1..4) {
        let rest = if random.bool() { Span::ZERO } else { window.times(3.0 * random.f64()) };
        world.workers_with(random.usize(1..60), Method::GET, rest);
        world.run(window.times(4.0 * random.f64()));
    }
    world.run(window.times(6.0));
}

#[test]
fn a_paced_window_is_never_refused_however_the_provider_counts() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, seconds) = (random.u64(1..120), random.u64(1..=60));
        let algorithm = ALGORITHMS[seed as usize % ALGORITHMS.len()];
        let provider = limit(algorithm, count, Duration::from_secs(seconds));
        let world = World::new(&format!("limits = ['{count}/{seconds}s']"), [provider], seed);
        // Any delay, as long as it varies by less than the least margin.
        let least = 0.5 * random.f64();
        world.stage().delay = least..least + 0.02 * random.f64();
        world.stage().service = Span::millis(random.u64(..3000));
        add_random_callers(&world, &mut random, Span::secs(seconds));
        assert!(!world.stage().arrivals.is_empty());
        assert_eq!(world.refusals(), 0, "seed {seed}: {algorithm} {count}/{seconds}s");
    }
}

#[test]
fn a_stated_margin_covers_a_network_that_varies_as_much() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, algorithm) = (random.u64(1..80), ALGORITHMS[seed as usize % ALGORITHMS.len()]);
        let settings = format!("limits = ['{count}/2s']\narrival_margin = '500ms'");
        let world = World::new(&settings, [limit(algorithm, count, Duration::from_secs(2))], seed);
        world.stage().delay = 0.0..0.49;
        add_random_callers(&world, &mut random, Span::secs(2));
        assert_eq!(world.refusals(), 0, "seed {seed}: {algorithm} {count}/2s");
    }
}

#[test]
fn a_budget_a_bucket_and_a_cap_hold_together() {
    for seed in 0..90 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (budget, rate, burst, cap) =
            (random.u64(5..300), random.u64(1..40), random.u64(1..50), random.u64(1..20));
        let long = limit(ALGORITHMS[seed as usize % 3], budget, Duration::from_secs(90));
        let limits = [long, Limit::bucket(rate, Duration::from_secs(1), burst), Limit::in_flight(cap)];
        let settings = format!(
            "limits = ['{budget}/90s', {{ rate = '{rate}/s', burst = {burst} }}]\nconcurrency = {cap}"
        );
        let world = World::new(&settings, limits, seed);
        world.stage().service = Span::millis(random.u64(..500));
        add_random_callers(&world, &mut random, Span::secs(40));
        assert_eq!(world.refusals(), 0, "seed {seed}: {settings}");
    }
}

#[test]
fn nearly_all_of_a_limit_is_used() {
    for (count, seconds, least) in [(100, 2, 0.975), (1000, 1, 0.96), (60, 60, 0.99), (500, 3600, 0.995)] {
        let window = Span::secs(seconds);
        let world = World::new(
            &format!("limits = ['{count}/{seconds}s']"),
            [Limit::sliding(count, window.into())],
            1,
        );
        world.workers(100);
        world.run(window.times(12.5));
        let (used, refused) = world.lately(window.times(10.0), count as f64 / seconds as f64);
        assert!(used >= least && refused == 0.0, "{count}/{seconds}s: used {used}, refused {refused}");
    }
}

#[test]
fn a_slow_provider_costs_no_more_than_the_margin() {
    let world = World::new("limits = ['40/s']", [Limit::sliding(40, Duration::from_secs(1))], 2);
    world.stage().service = Span::secs(30);
    world.workers(2000);
    world.run(Span::secs(120));
    assert!(world.lately(Span::secs(60), 40.0).0 > 0.96);
    assert_eq!(world.refusals(), 0);
}

#[test]
fn all_limits_are_taken_together_at_the_moment_of_sending() {
    let limits = [
        Limit::sliding(3, Duration::from_secs(1)),
        Limit::sliding(6, Duration::from_secs(5)),
        Limit::in_flight(2),
    ];
    let world = World::new("limits = ['3/s', { rate = '6/5s', pace = 'free' }]\nconcurrency = 2", limits, 3);
    world.stage().service = Span::secs(3);
    world.workers(20);
    world.run(Span::secs(1));
    world.stage().service = Span::ZERO;
    world.run(Span::secs(30));
    assert!(world.stage().arrivals.len() >= 30, "{}", world.stage().arrivals.len());
    assert_eq!(world.refusals(), 0);
}
