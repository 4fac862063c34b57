//! Providers of every kind, with no limit configured: how much is used, and how much is refused.

#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

use std::ops::Range;
use std::time::Duration;

use paceline_core::model::Span;
use paceline_stub::{Dialect, Limit};

use crate::world::World;

const MAX_CALLS: u64 = 10_000;

pub const ALGORITHMS: [&str; 5] = ["fixed", "anchored", "sliding", "weighted", "bucket"];

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub algorithm: &'static str,
    pub dialect: Dialect,
    pub count: u64,
    pub window_s: u64,
    pub latency_s: f64,
}

pub fn limit(algorithm: &str, count: u64, window: Duration) -> Limit {
    match algorithm {
        "fixed" => Limit::fixed(count, window),
        "anchored" => Limit::anchored(count, window),
        "sliding" => Limit::sliding(count, window),
        "weighted" => Limit::weighted(count, window),
        _ => Limit::bucket(count, window, count),
    }
}

impl Cell {
    /// From 1 call in an hour to 1,000 a second, with answers that take from 5 ms to 30 s.
    pub fn draw(dialect: Dialect, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        loop {
            let mut spread = |least: f64, most: f64| least * (most / least).powf(random.f64());
            let (count, latency_s) = (spread(1.0, 1000.0) as u64, spread(0.005, 30.0));
            let window_s = random.choice([1, 1, 1, 2, 3, 5, 10, 15, 30, 60, 60, 60, 300, 900, 3600]).unwrap();
            let cell =
                Self { algorithm: random.choice(ALGORITHMS).unwrap(), dialect, count, window_s, latency_s };
            if cell.count * cell.windows() <= MAX_CALLS {
                return cell;
            }
        }
    }

    /// Enough for ten windows, 200 calls, half a minute, and 30 answers one after another.
    fn windows(self) -> u64 {
        let seconds = (30.0 * self.latency_s).max(30.0) as u64;
        seconds.div_ceil(self.window_s).max(200_u64.div_ceil(self.count)).max(10)
    }

    pub fn world(self, settings: &str, seed: u64) -> World {
        let provider = limit(self.algorithm, self.count, Duration::from_secs(self.window_s));
        let world = World::new(settings, [provider], seed);
        // Up to 30 ms is the wire's. The rest is the provider's work, which a refusal skips.
        let one_way = self.latency_s.min(0.03) / 2.0;
        world.stage().dialect = self.dialect;
        world.stage().delay = one_way / 3.0..5.0 * one_way / 3.0;
        world.stage().service = Span::from_secs_f64(self.latency_s - 2.0 * one_way);
        world.stage().service_spread = 0.5;
        world
    }

    /// A whole batch, from a cold start with all workers at once. Nothing is left out for learning.
    pub fn run(self, seed: u64) -> Run {
        self.run_in(&self.world("", seed), seed)
    }

    /// Used and refused under steady demand, once the first quarter of a long run has passed.
    pub fn settled(self, seed: u64) -> (f64, f64) {
        let (world, rate) = (self.world("", seed), self.count as f64 / self.window_s as f64);
        world.workers(20 + (1.5 * rate * self.latency_s) as usize);
        let quarter = Span::secs(self.window_s * self.windows().max(10));
        world.run(quarter.times(4.0));
        world.lately(quarter.times(3.0), rate)
    }

    pub fn run_in(self, world: &World, seed: u64) -> Run {
        let in_flight = self.count as f64 / self.window_s as f64 * (self.latency_s + 0.05);
        let workers = [4, 16, 64, 200][seed as usize % 4].max((3.0 * in_flight) as usize);
        let took = world.batch(workers, self.count * self.windows());
        let used = (self.window_s * self.windows()) as f64 / took.as_secs_f64();
        let attempts = world.stage().arrivals.len();
        Run {
            used: used.min(1.0),
            refused: world.refusals() as f64 / attempts as f64,
            failed: world.failures(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The time of a perfect pacer that knew the limit, as a share of the time taken.
    pub used: f64,
    /// As a share of all attempts.
    pub refused: f64,
    pub failed: usize,
}

/// `PACELINE_SEEDS=0..5000` tries others than the `usual` ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("PACELINE_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// The value below which the share `rank` of `values` lie.
pub fn percentile(values: impl Iterator<Item = f64>, rank: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * rank).round() as usize]
}
