//! Providers of every kind, with no limit configured: how much is used, and how much is refused.

use std::time::Duration;

use paceline_core::model::Span;
use paceline_stub::{Dialect, Limit};

use crate::world::World;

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
    /// The shares used and refused, over the last three quarters of a run of 40 windows or more.
    pub fn run(self, seed: u64) -> (f64, f64) {
        let world =
            World::new("", [limit(self.algorithm, self.count, Duration::from_secs(self.window_s))], seed);
        // Up to 60 ms is the wire's. The rest is the provider's work, which a refusal skips.
        let one_way = self.latency_s.min(0.06) / 2.0;
        world.stage().dialect = self.dialect;
        world.stage().delay = 0.5 * one_way..1.5 * one_way;
        world.stage().service = Span::from_secs_f64(self.latency_s - 2.0 * one_way);
        let rate = self.count as f64 / self.window_s as f64;
        world.workers(20 + (1.5 * rate * self.latency_s) as usize);

        let windows = 40f64.max(400.0 / self.count as f64).max(20.0 * self.latency_s / self.window_s as f64);
        let quarter = Span::secs(self.window_s * (windows / 4.0).ceil() as u64);
        world.run(quarter.times(4.0));
        world.lately(quarter.times(3.0), rate)
    }
}
