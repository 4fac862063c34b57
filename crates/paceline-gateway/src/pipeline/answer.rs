//! The body that a caller receives.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, SizeHint};
use http_body_util::Full;
use paceline_engine::BoxError;

use crate::net::{Download, PolledFrame};

pub(crate) enum Answer {
    Own(Full<Bytes>),
    Passed(paceline_engine::Body<Download>),
    /// A body that a stage changes or watches.
    Changed(Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>),
    /// The provider's body was cut. The error waits one turn, so that what came before it is flushed.
    Cut(Option<BoxError>),
}

impl Body for Answer {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let this = self.get_mut();
        let polled = match this {
            Self::Own(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Passed(body) => Pin::new(body).poll_frame(cx),
            Self::Changed(body) => body.as_mut().poll_frame(cx),
            Self::Cut(error) => return Poll::Ready(error.take().map(Err)),
        };
        let Poll::Ready(Some(Err(error))) = polled else { return polled };
        if matches!(this, Self::Passed(_)) {
            tracing::warn!(%error, "a response was cut short");
        }
        *this = Self::Cut(Some(error));
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Own(body) => body.is_end_stream(),
            Self::Passed(body) => body.is_end_stream(),
            Self::Changed(body) => body.is_end_stream(),
            Self::Cut(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(body) => body.size_hint(),
            Self::Passed(body) => body.size_hint(),
            Self::Changed(body) => body.size_hint(),
            Self::Cut(_) => SizeHint::new(),
        }
    }
}
