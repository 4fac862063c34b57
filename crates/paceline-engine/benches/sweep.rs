//! Prints the whole sweep, in virtual time. An argument keeps only the cells whose line contains it.

#![allow(clippy::unwrap_used)]

#[path = "../tests/simulation/sweep.rs"]
mod sweep;
#[path = "../tests/simulation/world.rs"]
mod world;

use paceline_stub::Dialect;
use sweep::{ALGORITHMS, Cell};

const DIALECTS: [Dialect; 4] = [Dialect::Ietf, Dialect::Legacy, Dialect::RetryAfter, Dialect::Silent];

/// From one call a minute to a thousand a second, in windows from a second to an hour.
const LIMITS: [(u64, u64); 9] =
    [(1, 1), (50, 1), (1000, 1), (10, 10), (500, 10), (1, 60), (600, 60), (60, 3600), (5000, 3600)];
const LATENCIES_S: [f64; 4] = [0.005, 0.3, 3.0, 30.0];

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    for dialect in DIALECTS {
        let mut results = Vec::new();
        for (algorithm, (count, window_s), latency_s) in ALGORITHMS
            .into_iter()
            .flat_map(|a| LIMITS.into_iter().flat_map(move |b| LATENCIES_S.map(|c| (a, b, c))))
        {
            let name = format!("{dialect:?} {algorithm} {count}/{window_s}s {latency_s}s");
            if filter.as_ref().is_none_or(|filter| name.contains(filter)) {
                let (used, refused) =
                    Cell { algorithm, dialect, count, window_s, latency_s }.run(count + window_s);
                println!("{name}: used {:.1}%, refused {:.1}%", 100.0 * used, 100.0 * refused);
                results.push((100.0 * used, 100.0 * refused, name));
            }
        }
        let Some(middle) = results.len().checked_sub(1).map(|last| last / 2) else { continue };
        results.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (median, tenth, worst) = (results[middle].0, results[middle / 5].0, &results[0]);
        println!(
            "= {dialect:?} used: median {median:.1}%, tenth percentile {tenth:.1}%, least {:.1}% ({})",
            worst.0, worst.2
        );
        results.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (median, tenth, worst) = (results[middle].1, results[middle / 5].1, &results[0]);
        println!(
            "= {dialect:?} refused: median {median:.1}%, ninetieth percentile {tenth:.1}%, most {:.1}% ({})",
            worst.1, worst.2
        );
    }
}
