//! Acquire, then complete: for calls that the limiter does not send itself.

use std::fmt;

use http::{HeaderMap, Method, StatusCode};
use paceline_core::retry::{self, Decision, Ending};
use paceline_core::rules::Request;

use crate::call::Call;
use crate::decode::decode_start;
use crate::engine::Attempt;
use crate::error::Error;
use crate::limiter::Limiter;
use crate::options::Options;
use crate::report::{Outcome, Report};
use crate::usage::reported_cost;

impl Limiter {
    /// Waits for a turn to make one call. It is taken for a write, so it is never repeated in doubt.
    ///
    /// Dropping the future gives up its place in line, and spends nothing.
    pub async fn acquire(&self) -> Result<Permit, Error> {
        self.acquire_for(&Method::POST, "/", &Options::new()).await
    }

    /// Like [`Limiter::acquire`], with the method and path that choose the routes, and with options.
    pub async fn acquire_for(&self, method: &Method, path: &str, options: &Options) -> Result<Permit, Error> {
        let path = path.split_once('?').map_or(path, |(path, _)| path);
        let request = Request { method, path, headers: None, body: None };
        let (mut call, mut headers) = (Call::begin(&self.engine, request, options)?, HeaderMap::new());
        let mut attempt = call.next_permit(&mut headers).await?;
        while !self.engine.is_current(&call.setup) && call.reclassify(request, options) {
            attempt.give_back();
            attempt = call.next_permit(&mut headers).await?;
        }
        Ok(Permit { attempt, call, headers, headers_taken: false })
    }
}

impl Call {
    /// A permit's holder writes without asking, so the asking is done here.
    async fn next_permit(&mut self, headers: &mut HeaderMap) -> Result<Attempt, Error> {
        loop {
            let mut attempt = self.next_attempt(headers).await?;
            if attempt.ready().await {
                return Ok(attempt);
            }
        }
    }
}

/// Leave to send one attempt, now. It holds a concurrency slot until it is completed or dropped.
///
/// A permit that is dropped counts as sent, since its request may have left.
#[must_use = "send the request now, then call `complete`"]
pub struct Permit {
    attempt: Attempt,
    call: Call,
    headers: HeaderMap,
    headers_taken: bool,
}

impl Permit {
    /// The headers to add to the request: the provider's key, and the call's idempotency key, where
    /// those are configured. Unless this is called, a write is taken to have been sent without its key.
    pub fn headers(&mut self) -> &HeaderMap {
        self.headers_taken = true;
        &self.headers
    }

    /// Reports the provider's answer. `body` matters where it holds a refusal, a wait or the
    /// reported usage, and may be left empty otherwise.
    pub fn complete(mut self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Completion {
        self.note_headers();
        let inspected = !body.is_empty() && self.call.setup.rules.dialect.inspects(status.as_u16());
        let start = if inspected { decode_start(headers, body) } else { Vec::new() };
        let reading = self.call.read(status, headers, &start);
        if self.call.classified.settle.is_some() && status.is_success() {
            self.attempt.real_cost = reported_cost(headers, body, &self.attempt);
        }
        self.attempt.ends_with_report = true;
        let decision = self.call.answered(&mut self.attempt, &reading, true);
        self.completion(decision)
    }

    /// Reports that the request provably never left. Its cost is refunded, and it may be repeated.
    pub fn not_sent(mut self) -> Completion {
        // Its holder may simply have changed its mind.
        self.attempt.failed_locally = true;
        self.fail(Ending::NotSent)
    }

    /// Reports that no answer came, though the request may have arrived.
    pub fn no_answer(self) -> Completion {
        self.fail(Ending::Unknown)
    }

    #[doc(hidden)]
    pub fn report(&self) -> Report {
        let (outcome, reason) = (retry::Outcome::Success, retry::Reason::Accepted);
        self.call.report(Decision { outcome, wait: Default::default(), reason, in_doubt: false })
    }

    #[doc(hidden)]
    pub fn account(&self) -> paceline_core::model::AccountId {
        self.attempt.account
    }

    fn fail(mut self, ending: Ending<'_>) -> Completion {
        if !matches!(ending, Ending::NotSent) {
            self.note_headers();
        }
        let decision = self.call.conclude(&mut self.attempt, ending, true);
        self.completion(decision)
    }

    fn note_headers(&mut self) {
        if !self.headers_taken {
            self.call.progress.lose_key();
            self.call.credentials.key = None;
        }
    }

    #[inline]
    fn completion(self, decision: Decision) -> Completion {
        let repeats = decision.outcome == retry::Outcome::Retry;
        let report = self.call.report(decision);
        Completion { report, retry: repeats.then(|| Box::new((self.call, self.headers))) }
    }
}

/// What follows an attempt that was made under a [`Permit`].
pub struct Completion {
    report: Report,
    retry: Option<Box<(Call, HeaderMap)>>,
}

impl Completion {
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
        let Some((mut call, mut headers)) = self.retry.map(|retry| *retry) else { return Ok(None) };
        let attempt = call.next_permit(&mut headers).await?;
        Ok(Some(Permit { attempt, call, headers, headers_taken: false }))
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("limiter", &self.call.engine.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").field("report", &self.report).finish_non_exhaustive()
    }
}
