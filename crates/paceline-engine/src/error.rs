//! How a call went, and why it got no answer.

use std::time::Duration;

use bytes::Bytes;
use paceline_core::retry::{Outcome, Progress, Reason};

/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Result<T, E = Box<CallError>> = std::result::Result<T, E>;

/// The outcome of a call, or of its latest attempt.
#[derive(Clone, Debug)]
pub struct Report {
    pub outcome: Outcome,
    pub progress: Progress,
    /// The refusals after which it was sent again, and that its caller never saw.
    pub absorbed: u32,
    /// Its progress is kept elsewhere between its attempts.
    pub is_stored: bool,
    /// The time spent in the queue, in pauses and between attempts.
    pub waited: Duration,
    /// For a retry or a deferral, the least time until the call can go.
    pub retry_after: Option<Duration>,
    /// `None` if there was no attempt.
    pub reason: Option<Reason>,
    /// It is deferred for so long that an SDK should not sleep until then.
    pub is_far_off: bool,
    /// Whether it is repeated is left to its caller's SDK, as it would be without Paceline.
    pub is_left_to_caller: bool,
}

impl Report {
    pub fn without_attempt(outcome: Outcome) -> Self {
        Self {
            outcome,
            progress: Progress::default(),
            absorbed: 0,
            is_stored: false,
            waited: Duration::ZERO,
            retry_after: None,
            reason: None,
            is_far_off: false,
            is_left_to_caller: false,
        }
    }

    pub fn reason(&self) -> Option<String> {
        self.reason.as_ref().map(Reason::to_string)
    }

    /// As `retry_after`, but also where only the loss of its idempotency key turned a deferral into a review.
    pub fn put_off_for(&self) -> Option<Duration> {
        match self.reason {
            Some(Reason::OverMaxWait { wait, .. } | Reason::PastDeadline { wait, .. }) => Some(wait),
            _ => self.retry_after,
        }
    }

    /// Whether repeating the call now would be unsafe, or would only multiply attempts already made.
    pub fn discourages_retry(&self) -> bool {
        let has_had_enough = matches!(
            self.reason,
            Some(Reason::AttemptsUsed(_) | Reason::TriedFor(_) | Reason::BudgetSpent | Reason::Incurable)
        );
        (self.outcome == Outcome::Review || has_had_enough) && !self.is_left_to_caller
    }
}

/// A call that ended without a response to pass on. `Debug` leaves the response out, since it may hold cookies.
#[derive(derive_more::Debug)]
#[debug("Error {{ kind: {kind:?}, message: {message:?}, report: {report:?} }}")]
pub struct CallError {
    pub kind: ErrorKind,
    /// The cause and the remedy.
    pub message: String,
    pub report: Report,
    pub may_have_been_sent: bool,
    /// The provider's answer that asked for too long a wait.
    pub response: Option<http::Response<Bytes>>,
    /// The transport's error.
    pub source: Option<BoxError>,
    /// What a call that got no turn was waiting for, such as `the limit 5/s of the account`.
    pub waiting_for: Option<String>,
}

/// The kinds of error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call names a lane or an account that does not exist, or would take a key to another host.
    InvalidOptions,
    /// The request's body could not be read, or is larger than `max_replay_bytes`.
    RequestBody,
    /// The call costs more than a limit ever allows.
    ImpossibleCost,
    /// The call would have to wait longer than `max_wait` or its deadline.
    WaitTooLong,
    /// Too many calls or bytes are waiting.
    QueueFull,
    /// No key could be read or renewed.
    KeyUnavailable,
    /// No response came within `response_timeout`.
    Timeout,
    /// The transport failed; [`std::error::Error::source`] has its error.
    Transport,
}

impl CallError {
    pub(crate) fn new(kind: ErrorKind, message: String, report: Report) -> Self {
        let (may_have_been_sent, response, source, waiting_for) = Default::default();
        Self { kind, message, report, may_have_been_sent, response, source, waiting_for }
    }

    /// For a call that never reached the queue.
    pub fn before_queue(kind: ErrorKind, message: String) -> Box<Self> {
        Box::new(Self::new(kind, message, Report::without_attempt(Outcome::Stop)))
    }
}
