//! Why a call got no answer from the provider.

use std::fmt;

use bytes::Bytes;

use crate::report::{Outcome, Report};

/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A call that ended without a response to pass on. Its text names the cause and the remedy.
pub struct Error(pub(crate) Box<Details>);

pub(crate) struct Details {
    pub kind: ErrorKind,
    pub message: String,
    pub report: Report,
    pub may_have_been_sent: bool,
    pub response: Option<http::Response<Bytes>>,
    pub source: Option<BoxError>,
    pub waiting_for: Option<String>,
}

/// The kinds of [`Error`].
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

impl Error {
    /// For a call that never reached the queue.
    pub(crate) fn before_queue(kind: ErrorKind, message: String) -> Self {
        let (outcome, progress, waited) = (Outcome::Stop, Default::default(), Default::default());
        let report = Report { outcome, progress, is_stored: false, waited, wait: None, reason: None };
        Self(Box::new(Details {
            kind,
            message,
            report,
            may_have_been_sent: false,
            response: None,
            source: None,
            waiting_for: None,
        }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The outcome, the attempts, the time waited, and when to come back.
    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// False only if no attempt can have reached the provider and been acted on.
    pub fn may_have_been_sent(&self) -> bool {
        self.0.may_have_been_sent
    }

    /// What a call that got no turn was waiting for, such as `the limit 5/s of the account`.
    #[doc(hidden)]
    pub fn waiting_for(&self) -> Option<&str> {
        self.0.waiting_for.as_deref()
    }

    /// The provider's answer that asked for too long a wait, with up to 64 KiB of its body, decoded.
    pub fn response(&self) -> Option<&http::Response<Bytes>> {
        self.0.response.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// The response is left out: its headers may hold cookies.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, message, report, .. } = &*self.0;
        f.debug_struct("Error").field("kind", kind).field("message", message).field("report", report).finish()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// An attempt that a [`Transport`](crate::Transport) could not complete.
#[derive(Debug)]
pub struct Failure {
    pub(crate) source: BoxError,
    pub(crate) sent: bool,
    pub(crate) lasting: bool,
    pub(crate) is_local: bool,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl Failure {
    /// The request provably never left, so it can be repeated and its cost is refunded.
    pub fn not_sent(source: impl Into<BoxError>) -> Self {
        Self { source: source.into(), sent: false, lasting: false, is_local: false }
    }

    /// For an attempt that [`Attempt::ready`](crate::Attempt::ready) has turned down.
    #[doc(hidden)]
    pub fn called_off() -> Self {
        Self::not_sent("the attempt was called off")
    }

    /// The request may have reached the provider.
    pub fn unknown(source: impl Into<BoxError>) -> Self {
        Self { source: source.into(), sent: true, lasting: false, is_local: false }
    }

    /// The cause is on our side, so it says nothing of the provider.
    #[doc(hidden)]
    pub fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    /// Another attempt would fail in the same way, as with a bad certificate.
    pub fn lasting(self) -> Self {
        Self { lasting: true, ..self }
    }
}
