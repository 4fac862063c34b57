//! A provider's response body, which keeps its connection until it ends.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, SizeHint};
use hyper::body::Incoming;
use paceline_engine::BoxError;

use super::Pooled;
use crate::net::PolledFrame;
use crate::net::upstream::http2::Http2;

/// Dropped before its end, it closes an HTTP/1 connection or resets an HTTP/2 stream.
pub(crate) struct Download(Source);

pub(super) enum Source {
    Http1(Box<Pooled>),
    /// The stream stays counted for as long as its body is open.
    Http2((Incoming, Http2)),
    /// The connection now carries another protocol. As a body it never ends, so its call keeps its slot.
    Switched,
    Ended,
}

impl Download {
    pub(super) fn new(source: Source) -> Self {
        let mut download = Self(source);
        download.release_at_end();
        download
    }

    fn release_at_end(&mut self) {
        if self.is_end_stream()
            && let Source::Http1(pooled) = std::mem::replace(&mut self.0, Source::Ended)
        {
            pooled.give_back();
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let frame = match &mut self.0 {
            Source::Http1(pooled) => ready!(pooled.connection.poll_frame(cx))?,
            Source::Http2((body, _)) => ready!(Pin::new(body).poll_frame(cx)).transpose()?,
            Source::Switched | Source::Ended => None,
        };
        self.release_at_end();
        if frame.is_none() {
            self.0 = Source::Ended;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Http1(pooled) => pooled.connection.is_at_end(),
            Source::Http2((body, _)) => body.is_end_stream(),
            Source::Switched => false,
            Source::Ended => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Http1(pooled) => pooled.connection.size_hint(),
            Source::Http2((body, _)) => body.size_hint(),
            Source::Switched | Source::Ended => SizeHint::with_exact(0),
        }
    }
}
