//! Sending with no gateway: rows go through a [`paceline::Limiter`] in this process.

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use paceline::{Attempt, Failure, Outcome, Transport};
use paceline_core::retry::Safety;
use paceline_core::rules::{self, CallOptions};
use paceline_gateway::{Embedded, Outbound};

use super::record::State;
use super::sender::{Answer, PendingRow, RowSender, Step};

impl RowSender for Embedded {
    async fn send(&self, request: Request<Bytes>, row: &mut PendingRow<'_>) -> Result<Step, String> {
        let (mut head, body) = request.into_parts();
        let uri = std::mem::take(&mut head.uri);
        match self.route(&uri, &mut head) {
            Ok(route) => send(route.outbound(head, body), row).await,
            Err(cause) => Ok(Step::without_answer(row.failure(), cause)),
        }
    }

    fn stop(&self) {
        self.stop_waiting();
    }
}

/// The call is durable, so every wait between its attempts comes back here and is recorded.
pub async fn send<T: Transport + Send>(
    outbound: Outbound<'_, T>,
    row: &mut PendingRow<'_>,
) -> Result<Step, String> {
    let Outbound { limiter, mut head, options, keep_trying, transport } = outbound;
    let setup = limiter.setup();
    let path = setup.rules.below_base(head.uri.path());
    let request = rules::Request { method: &head.method, path, headers: None, body: transport.body() };
    let safety = setup.rules.classify(request, CallOptions::default(), 1).ok().map(|it| it.safety);
    if let (Some(idempotency), Some(Safety::Keyed(_)) | None) = (&setup.rules.idempotency, safety)
        && let Some(end) = row.add_key(&idempotency.header, &mut head.headers)
    {
        return Ok(end);
    }

    let options = options.default_priority("bulk").durable(row.progress(), keep_trying);
    let mut recorded = Recorded { transport, row, is_read: safety == Some(Safety::Read), trouble: None };
    let sent = limiter.send(head, &options, &mut recorded).await;
    if let Some(trouble) = recorded.trouble {
        return Err(trouble);
    }
    let (report, reason, answer) = match sent {
        Ok((response, report)) => {
            let reason = report.reason().filter(|_| report.outcome() != Outcome::Success);
            (report, reason, Some(Answer::read(response).await))
        }
        Err(error) => (error.report().clone(), Some(error.to_string()), None),
    };
    let state = match report.outcome() {
        Outcome::Success => State::Success,
        Outcome::Review => State::Review,
        // A call that the limiter turns down at once knows nothing of the row's earlier attempts.
        Outcome::Stop if report.attempts() == 0 => {
            return Ok(Step::Ended { state: row.failure(), reason, answer });
        }
        Outcome::Stop => State::Stop,
        _ => State::Waiting,
    };
    let (has_failed, wait) =
        (report.attempts() > row.entry.attempts, report.retry_after().unwrap_or_default());
    row.advance(report.progress());
    Ok(match state {
        State::Waiting if has_failed => Step::Again(wait, reason.unwrap_or_default()),
        State::Waiting => Step::Later(wait),
        state => Step::Ended { state, reason, answer },
    })
}

/// Writes ahead once an attempt has its turn, so that a crash leaves no waiting row in doubt.
struct Recorded<'a, T> {
    transport: T,
    row: &'a PendingRow<'a>,
    is_read: bool,
    /// Why the record could not be written.
    trouble: Option<String>,
}

impl<T> Recorded<'_, T> {
    fn check(&mut self, written: Result<(), String>) -> Result<(), Failure> {
        written.map_err(|trouble| Failure::not_sent(self.trouble.insert(trouble).clone()).lasting().local())
    }
}

impl<T: Transport + Send> Transport for Recorded<'_, T> {
    type Body = T::Body;

    async fn send(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<Response<T::Body>, Failure> {
        // Limits count on arrival, so the time that the disk takes must not count as time in flight.
        attempt.hold();
        let written = self.row.write_ahead(attempt.account(), self.is_read).await;
        self.check(written)?;
        let failure = match self.transport.send(head, attempt).await {
            Ok(response) => return Ok(response),
            Err(failure) => failure,
        };
        // An attempt that is called off goes back in line, perhaps for long, and is not in doubt meanwhile.
        if attempt.is_called_off() {
            self.check(self.row.write())?;
        }
        Err(failure)
    }

    fn body(&self) -> Option<&[u8]> {
        self.transport.body()
    }

    fn can_repeat(&self) -> bool {
        true
    }
}
