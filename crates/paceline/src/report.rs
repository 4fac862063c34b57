//! How a call went.

use std::time::Duration;

use paceline_core::retry::Outcome;

/// The outcome of a call, its attempts, and the time it waited.
#[derive(Clone, Debug)]
pub struct Report(pub(crate) paceline_engine::Report);

impl Report {
    /// What became of the call.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// How many attempts were made, including the first.
    pub fn attempts(&self) -> u32 {
        self.0.progress.attempts
    }

    /// The time spent in the queue, in pauses and between attempts.
    pub fn waited(&self) -> Duration {
        self.0.waited
    }

    /// For [`Outcome::Retry`] and [`Outcome::Defer`], the least time until the call can go.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Whether repeating the call now would be unsafe, or would only multiply attempts already made.
    pub fn discourages_retry(&self) -> bool {
        self.0.discourages_retry()
    }

    /// Why the latest attempt led to this outcome, in words for people. `None` if there was no attempt.
    pub fn reason(&self) -> Option<String> {
        self.0.reason()
    }
}
