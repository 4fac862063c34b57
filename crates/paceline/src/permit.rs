//! Acquire, then complete: for calls that the limiter does not send itself.

use http::{HeaderMap, StatusCode};
use paceline_core::retry::Outcome;
use paceline_engine::background;

use crate::error::Error;
use crate::report::Report;

/// Permission to send one attempt, now. It holds a concurrency slot until it is completed or dropped.
///
/// A permit that is dropped counts as sent, since its request may have left.
#[derive(derive_more::Debug)]
#[debug("Permit {{ .. }}")]
#[must_use = "send the request now, then call `complete`"]
pub struct Permit(pub(crate) paceline_engine::Permit);

impl Permit {
    /// The headers to add to the request: the provider's key, and the call's idempotency key, where
    /// those are configured. Unless this is called, a write is taken to have been sent without its key.
    pub fn headers(&mut self) -> &HeaderMap {
        self.0.headers()
    }

    /// Reports the provider's answer. `body` matters where it holds a refusal, a wait or the
    /// reported usage, and may be left empty otherwise.
    pub fn complete(self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Completion {
        Completion::new(self.0.complete(status, headers, body))
    }

    /// Reports that the request provably never left. Its cost is refunded, and it may be repeated.
    pub fn not_sent(self) -> Completion {
        Completion::new(self.0.not_sent())
    }

    /// Reports that no answer came, though the request may have arrived.
    pub fn no_answer(self) -> Completion {
        Completion::new(self.0.no_answer())
    }
}

/// What follows an attempt that was made under a [`Permit`].
#[derive(derive_more::Debug)]
#[debug("Completion {{ report: {report:?}, .. }}")]
pub struct Completion {
    report: Report,
    retry: Option<paceline_engine::Retry>,
}

impl Completion {
    fn new((report, retry): (paceline_engine::Report, Option<paceline_engine::Retry>)) -> Self {
        Self { report: Report(report), retry }
    }

    /// Short for `self.report().outcome()`.
    pub fn outcome(&self) -> Outcome {
        self.report.outcome()
    }

    /// The outcome, the attempts so far, the time waited, and any wait that is due.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// If the outcome is [`Outcome::Retry`], waits as long as it should and gives the permit for
    /// the next attempt, which keeps the call's place in line. Otherwise gives `None`.
    pub async fn retry(self) -> Result<Option<Permit>, Error> {
        let Some(retry) = self.retry else { return Ok(None) };
        retry.permit().await.map(Permit).map(Some).map_err(Error::new)
    }

    /// [`Completion::retry`] for a thread outside any async runtime.
    ///
    /// # Panics
    ///
    /// Inside an async task, where it would stall the runtime; and if no thread can be started.
    pub fn retry_blocking(self) -> Result<Option<Permit>, Error> {
        background::runtime().block_on(self.retry())
    }
}
