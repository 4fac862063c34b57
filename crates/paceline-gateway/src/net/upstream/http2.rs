//! An HTTP/2 connection to a provider, which calls share.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Destination, Stream, Unanswered, UpstreamError, must_state_length};
use crate::net::upload::Replay;

/// How much of an answer is kept for a caller that is not reading.
pub(super) const STREAM_WINDOW: u32 = 2 << 20;
/// Every stream can fill its window at once, so that unread answers never hold up the others.
pub(super) const CONNECTION_WINDOW: u32 = STREAM_WINDOW * MAX_STREAMS as u32;
const MAX_STREAMS: usize = 1000;

type Driver = http2::Connection<TokioIo<Stream>, Replay, TokioExecutor>;

/// A handle on a shared connection. Each clone beyond the pool's own stands for one open stream.
#[derive(Clone)]
pub(super) struct Http2 {
    sender: http2::SendRequest<Replay>,
    streams: Arc<Streams>,
}

struct Streams {
    /// How many the server allows at once.
    allowed: AtomicUsize,
    last_ended: Mutex<Instant>,
}

impl Http2 {
    /// Starts the task that drives the connection.
    pub fn new(sender: http2::SendRequest<Replay>, mut driver: Driver) -> Self {
        let allowed = AtomicUsize::new(driver.current_max_send_streams());
        let streams = Arc::new(Streams { allowed, last_ended: Mutex::new(Instant::now()) });
        let latest = Arc::downgrade(&streams);
        // Its error reaches every request that it carried.
        tokio::spawn(poll_fn(move |cx| {
            let polled = Pin::new(&mut driver).poll(cx);
            if let Some(streams) = latest.upgrade().filter(|_| polled.is_pending()) {
                streams.allowed.store(driver.current_max_send_streams(), Ordering::Relaxed);
            }
            polled
        }));
        Self { sender, streams }
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    fn open_streams(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    pub fn idle_time(&self, now: Instant) -> Duration {
        if self.open_streams() > 0 { Duration::ZERO } else { now - *self.streams.last_ended.lock() }
    }

    /// A request past the server's limit would wait unseen, and arrive later than the ledger thinks.
    pub fn has_room(&self) -> bool {
        !self.is_closed()
            && self.open_streams() < self.streams.allowed.load(Ordering::Relaxed).min(MAX_STREAMS)
    }

    pub async fn send(
        mut self,
        destination: Destination<'_>,
        head: &Parts,
        body: Replay,
    ) -> Result<Response<(Incoming, Self)>, Unanswered> {
        let path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        let mut request = Request::new(body);
        *request.uri_mut() = destination.uri(path).map_err(Unanswered::Failed)?;
        (*request.method_mut(), *request.headers_mut()) = (head.method.clone(), head.headers.clone());
        request.headers_mut().remove(HOST);
        if request.body().is_end_stream() && must_state_length(&head.method) {
            request.headers_mut().insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        match self.sender.try_send_request(request).await {
            Ok(response) => Ok(response.map(|body| (body, self))),
            Err(error) if error.message().is_some() => Err(Unanswered::FoundClosed),
            Err(error) => Err(UpstreamError::over_http2(&error.into_error())),
        }
    }
}

impl Drop for Http2 {
    fn drop(&mut self) {
        *self.streams.last_ended.lock() = Instant::now();
    }
}
