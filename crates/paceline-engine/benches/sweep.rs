//! Runs cells that are drawn at random, in virtual time. Each run takes new seeds, unless `PACELINE_SEEDS` names them.

#![allow(clippy::unwrap_used)]

#[path = "../tests/simulation/sweep.rs"]
mod sweep;
#[path = "../tests/simulation/world.rs"]
mod world;

use paceline_stub::Dialect;
use sweep::{Cell, percentile, seeds};

fn main() {
    let fresh = fastrand::u64(..1 << 32);
    let seeds = seeds(fresh..fresh + 300);
    println!("seeds {seeds:?}");
    for dialect in [Dialect::Ietf, Dialect::Legacy, Dialect::RetryAfter, Dialect::Silent] {
        let mut runs = Vec::new();
        for seed in seeds.clone() {
            let cell = Cell::draw(dialect, seed);
            let run = cell.run(seed);
            let Cell { algorithm, count, window_s, latency_s, .. } = cell;
            let (used, refused) = (100.0 * run.used, 100.0 * run.refused);
            println!(
                "{dialect:?} {seed} {algorithm} {count}/{window_s}s {latency_s:.3}s: used {used:.1}%, \
                 refused {refused:.1}%, failed {}",
                run.failed
            );
            runs.push(run);
        }
        let used = |rank| 100.0 * percentile(runs.iter().map(|run| run.used), rank);
        let refused = |rank| 100.0 * percentile(runs.iter().map(|run| run.refused), rank);
        let ([median, tenth, least], failed) = ([0.5, 0.1, 0.0].map(used), runs.iter().map(|run| run.failed));
        println!("= {dialect:?} used: median {median:.1}%, tenth percentile {tenth:.1}%, least {least:.1}%");
        let [median, ninetieth, most] = [0.5, 0.9, 1.0].map(refused);
        println!(
            "= {dialect:?} refused: median {median:.1}%, ninetieth percentile {ninetieth:.1}%, most {most:.1}%; \
             {} calls failed",
            failed.sum::<usize>()
        );
    }
}
