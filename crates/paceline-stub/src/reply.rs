//! The description of one answer, and of how it goes wrong.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use crate::body::{Content, Ending, FlightGuard, HangUp, ReplyBody};

/// An answer to give, or a way to give none.
///
/// A status or header that HTTP cannot carry turns the reply into a 500 that names the mistake.
///
/// ```
/// use paceline_stub::Reply;
/// use std::time::Duration;
///
/// let throttled = Reply::status(429).header("Retry-After", "2");
/// let dies_midway = Reply::status(200).chunks(["data: 1\n\n", "data: 2\n\n"], Duration::from_secs(1)).then_cut();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    delay: Duration,
    head: Head,
    headers: HeaderMap,
    content: Content,
}

#[derive(Clone, Debug)]
enum Head {
    Status(StatusCode),
    HangUp,
    Never,
    Mistake(String),
}

impl Reply {
    /// An answer with this status, from 200 to 999, and an empty body.
    pub fn status(status: u16) -> Self {
        Self::new(match StatusCode::from_u16(status) {
            Ok(status) if !status.is_informational() => Head::Status(status),
            _ => Head::Mistake(format!("The stub cannot send status {status}. Use one from 200 to 999.")),
        })
    }

    /// Reads the whole request, and closes without an answer. On HTTP/2 it resets the stream.
    pub fn hang_up() -> Self {
        Self::new(Head::HangUp)
    }

    /// Reads the whole request, and stays silent until the caller leaves.
    pub fn never() -> Self {
        Self::new(Head::Never)
    }

    /// Adds a header field. A name that is given twice is sent twice.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let field = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        if field.is_none_or(|(name, value)| self.headers.try_append(name, value).is_err()) {
            self.head = Head::Mistake(format!(
                "The stub cannot send the header {name:?}: {value:?}. Use a token for the name, and no \
                 control characters in the value."
            ));
        }
        self
    }

    /// Sets a body that is sent in one piece.
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self = self.chunks([body], Duration::ZERO);
        self.content.streamed = false;
        self
    }

    /// Sets a body of unstated length: the first chunk at once, and each other `gap` after the one before.
    pub fn chunks(mut self, chunks: impl IntoIterator<Item = impl Into<Bytes>>, gap: Duration) -> Self {
        let chunks = chunks.into_iter().map(Into::into).filter(|chunk| !chunk.is_empty()).collect();
        self.content = Content { chunks, gap, streamed: true, ending: self.content.ending };
        self
    }

    /// Waits this long, on top of the stub's latency, before the head or the hang-up.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Kills the connection once the body so far has been flushed. On HTTP/2 it resets the stream.
    pub fn then_cut(mut self) -> Self {
        self.content.ending = Ending::Cut;
        self
    }

    /// Sends the body so far, and never ends it.
    pub fn then_stall(mut self) -> Self {
        self.content.ending = Ending::Stall;
        self
    }

    fn new(head: Head) -> Self {
        Self { delay: Duration::ZERO, head, headers: HeaderMap::new(), content: Content::default() }
    }

    pub(crate) fn json(status: u16, body: &Value) -> Self {
        Self::status(status).header("content-type", "application/json").body(body.to_string())
    }

    pub(crate) fn message(status: u16, message: &str) -> Self {
        Self::json(status, &json!({ "message": message }))
    }

    pub(crate) fn from_response(response: Response<Bytes>) -> Self {
        let (head, body) = response.into_parts();
        Self { headers: head.headers, ..Self::new(Head::Status(head.status)) }.body(body)
    }

    pub(crate) fn slower_by(self, latency: Duration) -> Self {
        Self { delay: self.delay.saturating_add(latency), ..self }
    }

    pub(crate) fn delay(&self) -> Duration {
        self.delay
    }

    pub(crate) fn body_size(&self) -> usize {
        self.content.size()
    }

    pub(crate) fn is_whole(&self) -> bool {
        !matches!(self.head, Head::HangUp | Head::Never) && self.content.ending == Ending::Whole
    }

    pub(crate) fn is_error(&self) -> bool {
        matches!(self.head, Head::Status(status) if status.as_u16() >= 400)
    }

    pub(crate) fn asks_to_come_back(&self) -> bool {
        matches!(self.head, Head::Status(StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE))
    }

    /// Plays the reply up to its head. Its own fields replace those of the same name in `fields`.
    pub(crate) async fn deliver(
        self,
        mut fields: HeaderMap,
        flight: Option<FlightGuard>,
    ) -> Result<Response<ReplyBody>, HangUp> {
        // Even a sleep of zero would wait for the timer's next millisecond.
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        let (status, reply) = match &self.head {
            Head::Status(status) => (*status, self),
            Head::Mistake(mistake) => (StatusCode::INTERNAL_SERVER_ERROR, Self::message(500, mistake)),
            Head::HangUp => return Err(HangUp),
            Head::Never => std::future::pending().await,
        };
        fields.extend(reply.headers);
        let mut response = Response::new(ReplyBody::new(reply.content, flight));
        *response.status_mut() = status;
        *response.headers_mut() = fields;
        Ok(response)
    }
}
