//! One connection to a provider.
//!
//! An HTTP/1 connection has no task of its own: the call that uses it drives it, which saves two
//! trips through the runtime's scheduler for each request.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Waker};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use crate::proxy::Replay;

pub(super) type Stream = Either<TcpStream, Box<tokio_rustls::client::TlsStream<TcpStream>>>;
type Http2Driver = http2::Connection<TokioIo<Stream>, Replay, TokioExecutor>;
pub(super) type Sent = Result<Response<Incoming>, TrySendError<Request<Replay>>>;

pub(super) enum Connection {
    Http1(Http1),
    Http2(Http2),
}

pub(super) struct Http1 {
    sender: http1::SendRequest<Replay>,
    /// `None` once the connection has ended.
    driver: Option<Box<http1::Connection<TokioIo<Stream>, Replay>>>,
}

impl Http1 {
    pub fn new(
        sender: http1::SendRequest<Replay>,
        driver: http1::Connection<TokioIo<Stream>, Replay>,
    ) -> Self {
        Self { sender, driver: Some(Box::new(driver)) }
    }

    pub fn drive(&mut self, cx: &mut Context<'_>) {
        // Its error reaches the request or the body that it was serving.
        self.driver.take_if(|driver| Pin::new(&mut **driver).poll(cx).is_ready());
    }

    /// Whether it can take a request. Driving it first shows a close that came while it was idle.
    pub fn is_usable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.is_idle()
    }

    pub fn is_idle(&self) -> bool {
        self.driver.is_some() && self.sender.is_ready()
    }

    pub async fn send(&mut self, request: Request<Replay>) -> Sent {
        let mut response = pin!(self.sender.try_send_request(request));
        poll_fn(|cx| {
            self.drive(cx);
            response.as_mut().poll(cx)
        })
        .await
    }
}

/// A handle on a shared connection. Each clone beyond the pool's own stands for one open stream.
#[derive(Clone)]
pub(super) struct Http2 {
    sender: http2::SendRequest<Replay>,
    /// How many streams the server allows at once.
    streams: Arc<AtomicUsize>,
}

impl Http2 {
    /// Starts the task that drives the connection.
    pub fn new(sender: http2::SendRequest<Replay>, mut driver: Http2Driver) -> Self {
        let allowed = Arc::new(AtomicUsize::new(driver.current_max_send_streams()));
        let latest = Arc::downgrade(&allowed);
        // Its error reaches every request that it carried.
        tokio::spawn(poll_fn(move |cx| {
            let polled = Pin::new(&mut driver).poll(cx);
            if let Some(allowed) = latest.upgrade().filter(|_| polled.is_pending()) {
                allowed.store(driver.current_max_send_streams(), Ordering::Relaxed);
            }
            polled
        }));
        Self { sender, streams: allowed }
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn open_streams(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    /// A request past the server's limit would wait unseen, and arrive later than the ledger thinks.
    pub fn has_room(&self) -> bool {
        !self.is_closed() && self.open_streams() < self.streams.load(Ordering::Relaxed)
    }

    pub async fn send(&mut self, request: Request<Replay>) -> Sent {
        self.sender.try_send_request(request).await
    }
}
