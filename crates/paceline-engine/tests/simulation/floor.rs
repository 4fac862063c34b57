//! The least that whole runs reach, on cells that the estimators were not tuned on.

use paceline_stub::Dialect;

use crate::sweep::{Cell, Run, percentile, seeds};

/// Asserts what the tenth percentile uses and the ninetieth has refused, and gives each cell's run.
fn holds(dialect: Dialect, least_used: f64, most_refused: f64) -> Vec<(Cell, Run)> {
    let run = |seed| (Cell::draw(dialect, seed), Cell::draw(dialect, seed).run(seed));
    let runs: Vec<_> = seeds(7_000_000..7_000_100).map(run).collect();
    let used = percentile(runs.iter().map(|(_, run)| run.used), 0.1);
    let refused = percentile(runs.iter().map(|(_, run)| run.refused), 0.9);
    assert!(used >= least_used && refused <= most_refused, "used {used}, refused {refused}");
    runs
}

fn each_is_used(runs: Vec<(Cell, Run)>) {
    for (cell, run) in runs {
        assert!(run.used >= 0.8 && run.failed == 0, "{cell:?}: {run:?}");
    }
}

#[test]
fn with_ietf_headers() {
    each_is_used(holds(Dialect::Ietf, 0.9, 0.005));
}

#[test]
fn with_x_ratelimit_headers() {
    each_is_used(holds(Dialect::Legacy, 0.87, 0.01));
}

#[test]
fn with_only_a_stated_wait() {
    holds(Dialect::RetryAfter, 0.75, 0.07);
}

#[test]
fn with_bare_refusals() {
    holds(Dialect::Silent, 0.75, 0.15);
}
