//! Tells whoever watches a run, once, why it is slow.

use std::time::Duration;

use tokio::time::Instant;

/// A wrong URL fails as an outage does, so it is told after this many failures in a row.
const FAILURES_TO_TELL: u32 = 5;
const KEEPS_TRYING: &str = "such rows are tried again until `jobs.keep_trying` (24 hours unless set); \
                            Ctrl-C stops, and the same command resumes";
/// Rows must have gone without a wait for this long, and this many of them, before `--parallel` is blamed.
const UNHELD_FOR: Duration = Duration::from_secs(1);
const MIN_UNHELD_ROWS: usize = 4;

#[derive(Default)]
pub struct Advice {
    parallel: usize,
    rows: usize,
    /// What the known limits and `--over` make the run take in any case.
    least_time: Duration,
    failures_in_a_row: u32,
    has_told_of_failures: bool,
    /// Since when rows have gone without waiting for a limit, and how many.
    unheld: Option<(Instant, usize)>,
    has_told_of_parallel: bool,
}

impl Advice {
    pub fn new(parallel: usize, rows: usize, least_time: Duration) -> Self {
        Self { parallel, rows, least_time, ..Self::default() }
    }

    /// A row's attempt of this number has failed, and the row will be tried again.
    pub fn failed(&mut self, attempts: u32, reason: &str) -> Option<String> {
        self.unheld = None;
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if self.has_told_of_failures || self.failures_in_a_row.max(attempts) < FAILURES_TO_TELL {
            return None;
        }
        self.has_told_of_failures = true;
        Some(format!("rows keep failing: {reason}\n{KEEPS_TRYING}"))
    }

    /// A row that was first handed over at `began` has ended. Of that time, it `waited` for its turn.
    pub fn ended(&mut self, began: Instant, waited: Duration) -> Option<String> {
        self.failures_in_a_row = 0;
        if waited > began.elapsed() / 10 {
            self.unheld = None;
            return None;
        }
        let (since, count) = self.unheld.get_or_insert((began, 0));
        *count += 1;
        let is_settled = *count >= self.parallel.max(MIN_UNHELD_ROWS) && since.elapsed() >= UNHELD_FOR;
        let at_this_pace = since.elapsed().mul_f64(self.rows as f64 / *count as f64);
        let could_be_faster = self.rows > self.parallel && at_this_pace > self.least_time.mul_f64(1.5);
        if self.has_told_of_parallel || !is_settled || !could_be_faster {
            return None;
        }
        self.has_told_of_parallel = true;
        Some(format!(
            "--parallel {} is what holds the rows back, and not a limit; raise it to go faster",
            self.parallel
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// How often it is told, over 40 rows that each take a second and go four at a time.
    async fn times_told(waited: Duration, least_time: Duration) -> usize {
        let mut advice = Advice::new(4, 40, least_time);
        let mut told = 0;
        for _ in 0..10 {
            let began = Instant::now();
            tokio::time::sleep(SECOND).await;
            told += (0..4).filter_map(|_| advice.ended(began, waited)).count();
        }
        told
    }

    #[tokio::test(start_paused = true)]
    async fn parallel_is_blamed_once_and_only_where_no_limit_binds() {
        assert_eq!(times_told(Duration::ZERO, Duration::ZERO).await, 1);
        assert_eq!(times_told(SECOND / 2, Duration::ZERO).await, 0);
        assert_eq!(times_told(Duration::ZERO, 60 * SECOND).await, 0);
    }
}
