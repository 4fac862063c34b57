//! A provider's response body, which keeps its connection until it ends.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::connection::Connection;
use super::pool::Return;

/// Dropped before its end, it closes an HTTP/1 connection or resets an HTTP/2 stream.
pub(crate) struct Download {
    body: Incoming,
    connection: Option<(Connection, Return)>,
}

impl Download {
    pub(super) fn new(body: Incoming, connection: Connection, back: Return) -> Self {
        let mut download = Self { body, connection: Some((connection, back)) };
        if download.body.is_end_stream() {
            download.release();
        }
        download
    }

    fn release(&mut self) {
        if let Some((Connection::Http1(mut connection), back)) = self.connection.take()
            && (connection.is_idle() || connection.is_usable())
        {
            back.put(connection);
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let this = self.get_mut();
        let mut polled = Pin::new(&mut this.body).poll_frame(cx);
        if let (Poll::Pending, Some((Connection::Http1(connection), _))) = (&polled, &mut this.connection) {
            connection.drive(cx);
            polled = Pin::new(&mut this.body).poll_frame(cx);
        }
        if matches!(polled, Poll::Ready(None)) || this.body.is_end_stream() {
            this.release();
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
