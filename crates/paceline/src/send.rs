//! The retry loop. The gateway, the tower layer and the reqwest middleware all send through it.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, response};
use paceline_core::model::Seconds;
use paceline_core::retry::{self, Decision, Ending};
use paceline_core::rules::{Classified, Request};
use tokio::time::timeout;

use crate::body::{Body, Peeked};
use crate::call::Call;
use crate::decode::offer_only_what_is_read;
use crate::engine::Attempt;
use crate::error::{BoxError, Error, ErrorKind, Failure};
use crate::limiter::Limiter;
use crate::options::Options;
use crate::report::Report;

/// Sends the attempts of one call, for [`Limiter::send`]. It holds the request's body.
pub trait Transport {
    /// The body of the provider's response.
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin;

    /// Sends one attempt, and neither retries nor follows a redirect.
    fn send(
        &mut self,
        head: &Parts,
        attempt: &mut Attempt,
    ) -> impl Future<Output = Result<Response<Self::Body>, Failure>> + Send;

    /// The request's whole body, if it is at hand. Tokens are estimated from it.
    fn body(&self) -> Option<&[u8]>;

    /// Whether the request can be sent again.
    fn can_repeat(&self) -> bool;

    /// The memory that the request holds while it waits, counted against `max_queue_bytes`.
    fn size(&self) -> usize {
        self.body().map_or(0, <[u8]>::len)
    }
}

impl Limiter {
    /// Makes a call: waits for its turn, sends it, and repeats it where that is safe and may help.
    ///
    /// The provider's last answer is returned whatever its status, unless it asks for a wait that is
    /// too long. Its body holds the call's concurrency slot until it ends or is dropped.
    pub async fn send<T: Transport>(
        &self,
        mut head: Parts,
        options: &Options,
        transport: &mut T,
    ) -> Result<(Response<Body<T::Body>>, Report), Error> {
        let mut call = self.begin(&head, options, transport)?;
        if call.classified.settle.is_some() || call.setup.rules.dialect.reads_successes() {
            offer_only_what_is_read(&mut head.headers);
        }
        loop {
            let mut attempt = call.next_attempt(&mut head.headers).await?;
            if !call.engine.is_current(&call.setup) && call.reclassify(request(&head, transport), options) {
                attempt.give_back();
                continue;
            }
            let sent = {
                // Pinned here, the transport's large future is not copied into the timeout's.
                let sending = pin!(transport.send(&head, &mut attempt));
                timeout(call.setup.rules.response_timeout, sending).await
            };
            let Ok(Ok(response)) = sent else {
                let failure = sent.ok().and_then(Result::err);
                unanswered(&mut call, attempt, failure, transport.can_repeat())?;
                continue;
            };
            let (answer, body) = response.into_parts();
            let mut body = Peeked::new(body);
            let text = if call.setup.rules.dialect.inspects(answer.status.as_u16()) {
                Box::pin(read_start(&call, &mut attempt, &answer, &mut body)).await
            } else {
                Bytes::new()
            };
            let reading = call.read(answer.status, &answer.headers, &text);
            let decision = call.answered(&mut attempt, &reading, transport.can_repeat());
            if reading.throttle.is_some() {
                // The caller may rely on the pause from here on, even if the process is killed.
                call.engine.saved().await;
            }
            match decision.outcome {
                retry::Outcome::Retry => {}
                retry::Outcome::Defer => {
                    return Err(deferred(&call, Response::from_parts(answer, text), decision));
                }
                _ => {
                    let body = Body::new(body, attempt, &call, &answer);
                    return Ok((Response::from_parts(answer, body), call.report(decision)));
                }
            }
        }
    }

    /// The first step of [`Limiter::send`] alone, for a call that is stored to be sent later. It
    /// gives `head` its idempotency key.
    #[doc(hidden)]
    pub fn classify(
        &self,
        head: &mut Parts,
        options: &Options,
        transport: &impl Transport,
    ) -> Result<Classified, Error> {
        let call = self.begin(head, options, transport)?;
        call.add_idempotency_key(&mut head.headers);
        Ok(call.classified)
    }

    fn begin(&self, head: &Parts, options: &Options, transport: &impl Transport) -> Result<Call, Error> {
        let mut call = Call::begin(&self.engine, request(head, transport), options)?;
        call.bytes = transport.size();
        call.check_host(&head.uri)?;
        Ok(call)
    }
}

fn request<'a>(head: &'a Parts, transport: &'a impl Transport) -> Request<'a> {
    Request {
        method: &head.method,
        path: head.uri.path(),
        headers: Some(&head.headers),
        body: transport.body(),
    }
}

/// The start of the body. A refusal takes effect with its head, even if that is slow to come.
async fn read_start<B>(
    call: &Call,
    attempt: &mut Attempt,
    head: &response::Parts,
    body: &mut Peeked<B>,
) -> Bytes
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    let mut start = pin!(body.peek(head));
    if let Poll::Ready(start) = poll_fn(|cx| Poll::Ready(start.as_mut().poll(cx))).await {
        return start;
    }
    attempt.hear_head(call.read(head.status, &head.headers, b""));
    start.await
}

/// Concludes an attempt that failed, or without a `failure` ran out of time. `Ok` if the call goes on.
fn unanswered(
    call: &mut Call,
    mut attempt: Attempt,
    failure: Option<Failure>,
    can_repeat: bool,
) -> Result<(), Error> {
    let (failure, kind) = match failure {
        Some(_) if attempt.called_off => return Ok(()),
        Some(failure) => (failure, ErrorKind::Transport),
        None => {
            let limit = Seconds(call.setup.rules.response_timeout);
            let cause = format!("no answer came within {limit} (`response_timeout`)");
            (
                if attempt.held { Failure::not_sent(cause) } else { Failure::unknown(cause) },
                ErrorKind::Timeout,
            )
        }
    };
    let ending = if failure.sent { Ending::Unknown } else { Ending::NotSent };
    attempt.failed_locally = failure.is_local;
    // Even a bad certificate is mended in the time that stored work can wait.
    let is_final = failure.lasting && (failure.is_local || !call.progress.is_stored());
    let decision = call.conclude(&mut attempt, ending, can_repeat && !is_final);
    if decision.outcome == retry::Outcome::Retry {
        return Ok(());
    }
    let message = match decision.reason {
        retry::Reason::NotRepeatable if failure.lasting => failure.source.to_string(),
        retry::Reason::Waiting(_) => failure.source.to_string(),
        ref reason => format!("{}; {reason}", failure.source),
    };
    let mut error = call.error(kind, message, call.report(decision));
    error.0.source = Some(failure.source);
    Err(error)
}

fn deferred(call: &Call, answer: Response<Bytes>, decision: Decision) -> Error {
    let status = answer.status().as_u16();
    let message = match &decision.reason {
        retry::Reason::Waiting(basis) => {
            format!("the provider answered {status}; the wait is set by {basis}")
        }
        reason => format!("the provider answered {status}, and {reason}"),
    };
    let mut error = call.error(ErrorKind::WaitTooLong, message, call.report(decision));
    error.0.response = Some(answer);
    error
}
