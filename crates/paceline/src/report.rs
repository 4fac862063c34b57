//! How a call went.

use std::fmt;
use std::time::Duration;

use paceline_core::retry::{self, Progress, Reason};

/// What became of a call, or of its latest attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The provider accepted the call.
    Success,
    /// Waiting will help, and repeating is safe.
    Retry,
    /// It failed, and no write is in doubt.
    Stop,
    /// A write may or may not have happened, and cannot be repeated safely.
    Review,
    /// The wait is longer than `max_wait` or the deadline allows. Come back later.
    Defer,
}

impl Outcome {
    /// The name used in the `Paceline-Outcome` header, such as `"success"`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Retry => "retry",
            Self::Stop => "stop",
            Self::Review => "review",
            Self::Defer => "defer",
        }
    }

    pub(crate) fn of(outcome: retry::Outcome) -> Self {
        match outcome {
            retry::Outcome::Success => Self::Success,
            retry::Outcome::Retry => Self::Retry,
            retry::Outcome::Stop => Self::Stop,
            retry::Outcome::Review => Self::Review,
            retry::Outcome::Defer => Self::Defer,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The outcome of a call, its attempts, and the time it waited.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) outcome: Outcome,
    pub(crate) progress: Progress,
    pub(crate) is_stored: bool,
    pub(crate) waited: Duration,
    pub(crate) wait: Option<Duration>,
    pub(crate) reason: Option<Reason>,
}

impl Report {
    /// What became of the call.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// How many attempts were made, including the first.
    pub fn attempts(&self) -> u32 {
        self.progress.attempts
    }

    #[doc(hidden)]
    pub fn progress(&self) -> Progress {
        self.progress
    }

    #[doc(hidden)]
    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    /// The time spent in the queue, in pauses and between attempts.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// For [`Outcome::Retry`] and [`Outcome::Defer`], the least time until the call can go.
    pub fn retry_after(&self) -> Option<Duration> {
        self.wait
    }

    /// As [`Report::retry_after`], but also where only the loss of its idempotency key turned a
    /// deferral into a review.
    #[doc(hidden)]
    pub fn put_off_for(&self) -> Option<Duration> {
        match self.reason {
            Some(Reason::OverMaxWait { wait, .. } | Reason::PastDeadline { wait, .. }) => Some(wait),
            _ => self.wait,
        }
    }

    /// Whether repeating the call now would be unsafe, or would only multiply attempts already made.
    pub fn discourages_retry(&self) -> bool {
        self.outcome == Outcome::Review
            || matches!(
                self.reason,
                Some(Reason::AttemptsUsed(_) | Reason::TriedFor(_) | Reason::BudgetSpent | Reason::Incurable)
            )
    }

    /// Why the latest attempt led to this outcome, in words for people. `None` if there was no attempt.
    pub fn reason(&self) -> Option<String> {
        self.reason.as_ref().map(Reason::to_string)
    }
}
