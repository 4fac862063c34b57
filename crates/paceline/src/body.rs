//! A response's body on its way to the caller.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use paceline_core::cost::Unit;
use paceline_core::signal::UsageScanner;
use paceline_core::units::Seconds;
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};

use crate::call::Call;
use crate::decode::{Bounded, Decoder};
use crate::engine::Attempt;
use crate::error::BoxError;

/// How much of a body is read for a signal, before and after decoding.
const MOST_PEEKED: usize = 64 << 10;
/// A refusal must take effect even if its body never comes.
const PEEK_TIMEOUT: Duration = Duration::from_secs(2);
/// How much of a body is searched for its reported usage, after decoding.
const MOST_SCANNED: usize = 256 << 20;

type Polled = Option<Result<Frame<Bytes>, BoxError>>;

/// A body whose start may have been read ahead.
pub(crate) struct Peeked<B> {
    ahead: VecDeque<Result<Frame<Bytes>, BoxError>>,
    /// `None` once it has ended.
    rest: Option<B>,
}

impl<B> Peeked<B>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    pub fn new(body: B) -> Self {
        Self { ahead: VecDeque::new(), rest: Some(body) }
    }

    /// Reads ahead, and returns the decoded start of the body. A stream of events is never held back.
    pub async fn peek(&mut self, head: &Parts) -> Bytes {
        let is_json = |value: &http::HeaderValue| {
            value.to_str().is_ok_and(|text| text.to_ascii_lowercase().contains("json"))
        };
        let wanted = !head.status.is_success() || head.headers.get(CONTENT_TYPE).is_none_or(is_json);
        let sink = Bounded { target: Vec::new(), take: Vec::extend_from_slice, room: MOST_PEEKED };
        let Some(mut decoder) = Decoder::new(&head.headers, sink).filter(|_| wanted) else {
            return Bytes::new();
        };
        let (deadline, mut read) = (Instant::now() + PEEK_TIMEOUT, 0);
        while let Some(rest) = self.rest.as_mut().filter(|_| read < MOST_PEEKED) {
            let frame = async { rest.frame().await.map(|frame| frame.map_err(Into::into)) };
            let Ok(frame): Result<Polled, _> = timeout_at(deadline, frame).await else { break };
            if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
                read = if decoder.feed(data).is_ok() { read + data.len().max(1) } else { MOST_PEEKED };
            } else {
                self.rest = None;
            }
            self.ahead.extend(frame);
        }
        std::mem::take(&mut decoder.sink().target).into()
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Polled> {
        match (self.ahead.pop_front(), &mut self.rest) {
            (Some(frame), _) => Poll::Ready(Some(frame)),
            (None, Some(rest)) => Pin::new(rest).poll_frame(cx).map_err(Into::into),
            (None, None) => Poll::Ready(None),
        }
    }

    fn is_over(&self) -> bool {
        self.ahead.is_empty() && self.rest.as_ref().is_none_or(B::is_end_stream)
    }
}

/// The provider's body, byte for byte. It holds the call's concurrency slot until it ends or is
/// dropped, and fails if the provider is silent for longer than `idle_timeout`.
pub struct Body<B> {
    inner: Peeked<B>,
    attempt: Option<Attempt>,
    usage: Option<Box<Decoder<Bounded<UsageScanner>>>>,
    idle_timeout: Duration,
    /// Made only when the body first has to wait. The flag says whether it is counting.
    silence: Option<(Pin<Box<Sleep>>, bool)>,
}

impl<B> Body<B>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    pub(crate) fn new(inner: Peeked<B>, attempt: Attempt, call: &Call, head: &Parts) -> Self {
        let usage = call.classified.settle.filter(|_| head.status.is_success()).and_then(|_| {
            let sink =
                Bounded { target: UsageScanner::default(), take: UsageScanner::feed, room: MOST_SCANNED };
            Decoder::new(&head.headers, sink).map(Box::new)
        });
        let attempt = (!inner.is_over()).then_some(attempt);
        Self { inner, attempt, usage, idle_timeout: call.setup.rules.idle_timeout, silence: None }
    }

    /// Settles the cost and frees the slot. A body that is cut short keeps its estimate.
    fn finish(&mut self) {
        let (Some(mut attempt), Some(mut decoder)) = (self.attempt.take(), self.usage.take()) else { return };
        let usage = std::mem::take(&mut decoder.sink().target).finish();
        let tokens = usage.input_tokens.into_iter().chain(usage.output_tokens).reduce(u64::saturating_add);
        let reported = [
            (Unit::TOKENS, tokens),
            (Unit::INPUT_TOKENS, usage.input_tokens),
            (Unit::OUTPUT_TOKENS, usage.output_tokens),
            (Unit::POINTS, usage.points),
        ];
        let mut real = attempt.cost();
        for (unit, amount) in reported {
            // With no room for another unit, the estimate stands.
            let _ = amount.map(|amount| real.set(unit, amount));
        }
        usage.points.inspect(|points| attempt.engine().note_points(*points));
        attempt.real_cost = Some(real);
    }

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = || Instant::now() + self.idle_timeout;
        let (timer, counting) = self.silence.get_or_insert_with(|| (Box::pin(sleep_until(deadline())), true));
        if !std::mem::replace(counting, true) {
            timer.as_mut().reset(deadline());
        }
        timer.as_mut().poll(cx)
    }
}

impl<B> http_body::Body for Body<B>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let this = self.get_mut();
        let Poll::Ready(polled) = this.inner.poll(cx) else {
            ready!(this.poll_silence(cx));
            (this.attempt, this.inner.rest) = (None, None);
            let cause =
                format!("the provider was silent for {} (`idle_timeout`)", Seconds(this.idle_timeout));
            return Poll::Ready(Some(Err(cause.into())));
        };
        if let Some((_, counting)) = &mut this.silence {
            *counting = false;
        }
        match &polled {
            Some(Ok(frame)) => {
                let data = frame.data_ref().map_or(&[][..], |data| data);
                this.usage.take_if(|decoder| decoder.feed(data).is_err());
                if this.inner.is_over() {
                    this.finish();
                }
            }
            Some(Err(_)) => this.attempt = None,
            None => this.finish(),
        }
        Poll::Ready(polled)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_over()
    }

    fn size_hint(&self) -> SizeHint {
        let Peeked { ahead, rest } = &self.inner;
        if ahead.iter().any(|frame| !frame.as_ref().is_ok_and(Frame::is_data)) {
            return SizeHint::new();
        }
        let read: u64 =
            ahead.iter().flatten().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum();
        let rest = rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(read + rest))
    }
}

impl<B> std::fmt::Debug for Body<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
