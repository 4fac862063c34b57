//! The body of an answer, as it is played out over time.

use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep};

/// Lets the head, and whatever TLS still buffers, reach the socket before a cut.
const LINGER: Duration = Duration::from_millis(20);

/// Holds a call's place in flight until it is dropped.
pub(crate) type FlightGuard = Box<dyn Send + Sync>;

/// The stub ended a call without an answer, or partway through its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stub hung up before its answer was complete")]
#[non_exhaustive]
pub struct HangUp;

/// The body of a stub's answer. The call is in flight until this ends or is dropped.
#[derive(derive_more::Debug)]
#[debug("ReplyBody {{ content: {content:?}, .. }}")]
pub struct ReplyBody {
    content: Content,
    flight: Option<FlightGuard>,
    pause: Option<Pin<Box<Sleep>>>,
    /// Resolves when the connection has let go of every chunk.
    written: Option<oneshot::Receiver<()>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Content {
    pub(crate) chunks: VecDeque<Bytes>,
    pub(crate) gap: Duration,
    pub(crate) streamed: bool,
    pub(crate) ending: Ending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ending {
    #[default]
    Whole,
    Cut,
    Stall,
}

impl Content {
    pub(crate) fn size(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }
}

impl ReplyBody {
    pub(crate) fn new(content: Content, flight: Option<FlightGuard>) -> Self {
        let mut body = Self { content, flight, pause: None, written: None };
        body.land_if_ended();
        body
    }

    /// Holds a cut back until the chunks are written, since hyper discards its queue when a body fails.
    ///
    /// This is for sockets only: a caller in process may keep the chunks for as long as it likes.
    pub(crate) fn flush_before_cut(mut self) -> Self {
        if self.content.ending == Ending::Cut {
            let (unwritten, written) = oneshot::channel();
            let unwritten = Arc::new(unwritten);
            for chunk in &mut self.content.chunks {
                *chunk =
                    Bytes::from_owner(Watched { bytes: mem::take(chunk), _unwritten: unwritten.clone() });
            }
            self.written = Some(written);
        }
        self
    }

    /// Frees the place in flight before the caller can see the end, so that its next call finds it free.
    fn land_if_ended(&mut self) {
        if self.is_end_stream() {
            self.flight = None;
        }
    }

    fn poll_pause(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(cx));
            self.pause = None;
        }
        Poll::Ready(())
    }

    fn poll_cut(&mut self, cx: &mut Context<'_>) -> Poll<HangUp> {
        if let Some(written) = &mut self.written {
            let _all_dropped = ready!(Pin::new(written).poll(cx));
            self.written = None;
            self.pause = Some(Box::pin(sleep(LINGER)));
            ready!(self.poll_pause(cx));
        }
        self.flight = None;
        Poll::Ready(HangUp)
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = HangUp;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HangUp>>> {
        ready!(self.poll_pause(cx));
        let Some(chunk) = self.content.chunks.pop_front() else {
            return match self.content.ending {
                Ending::Whole => Poll::Ready(None),
                Ending::Cut => self.poll_cut(cx).map(|hang_up| Some(Err(hang_up))),
                Ending::Stall => Poll::Pending,
            };
        };
        if !self.content.chunks.is_empty() && !self.content.gap.is_zero() {
            self.pause = Some(Box::pin(sleep(self.content.gap)));
        }
        self.land_if_ended();
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.content.chunks.is_empty() && self.content.ending == Ending::Whole
    }

    fn size_hint(&self) -> SizeHint {
        match self.content {
            Content { streamed: false, ending: Ending::Whole, .. } => {
                SizeHint::with_exact(self.content.size() as u64)
            }
            _ => SizeHint::new(),
        }
    }
}

struct Watched {
    bytes: Bytes,
    _unwritten: Arc<oneshot::Sender<()>>,
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
