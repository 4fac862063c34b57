//! Slow keys, slow connections, slow bodies and lost answers. `World::run` judges the promises.

use std::time::Duration;

use http::Method;
use paceline_core::model::Span;
use paceline_core::retry::Outcome;
use paceline_stub::{Dialect, Limit};

use crate::sweep::{ALGORITHMS, limit, seeds};
use crate::world::World;
use crate::world::wire::Faults;

const OAUTH: &str = "keys = [{ oauth = { token_url = 'https://auth.test/token', client_id = 'app' } }]";

fn random_faults(random: &mut fastrand::Rng) -> Faults {
    let mut share = |most: f64| if random.bool() { most * random.f64() } else { 0.0 };
    Faults {
        slow_connections: (share(1.0).powi(3), Span::from_secs_f64(0.01 + share(4.0))),
        refused_connections: share(0.1),
        lost_answers: share(0.1),
        rejects_repeats: share(1.0) > 0.0,
        slow_bodies: Span::from_secs_f64(share(1.9)),
        slow_tokens: Span::from_secs_f64(share(4.0)),
        failed_tokens: share(0.3),
        token_life: Span::from_secs_f64(6.0 + share(30.0)),
        ..Faults::default()
    }
}

/// Runs reads and writes under random faults. The provider allows `real` of the configured limit.
fn run_with_faults(seed: u64, real: f64) -> World {
    let mut random = fastrand::Rng::with_seed(seed);
    let (count, seconds) = (random.u64(4..80), random.u64(1..=10));
    let provider =
        limit(ALGORITHMS[seed as usize % 5], (count as f64 * real) as u64, Duration::from_secs(seconds));
    let world = World::new(&format!("limits = ['{count}/{seconds}s']\n{OAUTH}"), [provider], seed);
    {
        let mut stage = world.stage();
        stage.dialect = [Dialect::RetryAfter, Dialect::Ietf, Dialect::Legacy][random.usize(..3)];
        stage.service = Span::millis(random.u64(..1000));
        stage.faults = random_faults(&mut random);
        println!("seed {seed}: {count}/{seconds}s, {:?}", stage.faults);
    }
    for method in [Method::GET, Method::POST, Method::DELETE] {
        let rest = if random.bool() { Span::ZERO } else { Span::secs(seconds).times(3.0 * random.f64()) };
        world.workers_with(random.usize(1..20), method, rest);
        world.run(Span::secs(seconds).times(3.0 * random.f64()));
    }
    world.run(Span::secs(30));
    let successes = world.stage().calls.iter().filter(|call| call.outcome == Some(Outcome::Success)).count();
    assert!(successes > 0, "seed {seed}");
    world
}

#[test]
fn a_true_limit_is_never_refused_whatever_is_slow() {
    for seed in seeds(0..100) {
        assert_eq!(run_with_faults(seed, 1.0).refusals(), 0, "seed {seed}");
    }
}

#[test]
fn waits_and_writes_are_safe_whatever_is_slow_where_the_provider_refuses() {
    let waits: usize = seeds(0..100).map(|seed| run_with_faults(seed, 0.5).stage().waits.len()).sum();
    assert!(waits > 0);
}

#[test]
fn a_connection_for_every_call_costs_only_its_own_time() {
    for (count, seconds, opening_ms) in [(1200, 60, 300), (60, 60, 900), (50, 1, 20)] {
        let limit = Limit::sliding(count, Duration::from_secs(seconds));
        let world = World::new(&format!("limits = ['{count}/{seconds}s']"), [limit], 1);
        world.stage().faults.slow_connections = (1.0, Span::millis(opening_ms));
        world.workers(50);
        world.run(Span::secs(12 * seconds));
        let (used, refused) = world.lately(Span::secs(10 * seconds), count as f64 / seconds as f64);
        assert!(used > 0.93 && refused == 0.0, "{count}/{seconds}s: used {used}, refused {refused}");
    }
}

#[test]
fn a_slow_or_failing_renewal_stalls_no_call_while_the_token_is_good() {
    let world = World::new(&format!("limits = ['10/s']\n{OAUTH}"), [], 1);
    world.stage().faults.token_life = Span::secs(100);
    world.workers(5);
    world.run(Span::secs(1));
    world.stage().faults.slow_tokens = Span::secs(8);
    world.stage().faults.failed_tokens = 1.0;
    world.run(Span::secs(89));
    world.stage().faults.failed_tokens = 0.0;
    world.stage().faults.slow_tokens = Span::secs(3);
    world.run(Span::secs(300));

    let longest_gap = world.stage().writes.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
    assert!(longest_gap < Span::millis(150), "{longest_gap:?}");
}

#[test]
fn a_pause_ends_with_one_probe_however_long_that_takes_to_connect() {
    let limit = Limit::anchored(1, Duration::from_secs(2)).penalty(Duration::from_secs(20));
    let world = World::new("limits = ['50/s']", [limit], 1);
    world.stage().dialect = Dialect::RetryAfter;
    world.workers(60);
    world.run(Span::secs(19));
    let before = world.stage().writes.len();
    {
        let mut stage = world.stage();
        stage.provider = paceline_stub::Enforcer::new([Limit::anchored(1, Duration::from_secs(3600))]);
        stage.faults.slow_connections = (1.0, Span::secs(8));
    }
    world.stranger(Span::millis(100));
    world.run(Span::secs(30));

    assert_eq!(world.stage().writes.len(), before + 1);
}
