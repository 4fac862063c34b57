//! Keeps a gateway that wakes from a freeze from sending a job that another may have taken over.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use bytes::Bytes;
use paceline_engine::Failure;

use crate::net::upload::Replay;

/// A request of this size goes to the kernel in one write, so a freeze leaves no part of it to be sent later.
const ONE_WRITE: usize = 16 << 10;

/// Guards one attempt.
pub(crate) struct Fence<F> {
    body: Bytes,
    has_lease: F,
    has_begun: AtomicBool,
}

impl<F: Fn() -> bool> Fence<F> {
    pub fn new(body: Bytes, has_lease: F) -> Self {
        Self { body, has_lease, has_begun: AtomicBool::new(false) }
    }

    /// For the pool, which asks for it when it has a connection and is about to write.
    pub fn body(&self) -> Replay {
        self.has_begun.store(true, Ordering::Relaxed);
        Replay::Whole(self.body.clone())
    }

    /// Looks at the lease each time before `exchange` can write. A request that has left whole is waited
    /// for in any case, since its answer is the only way to know what it did.
    pub async fn guard<T>(&self, exchange: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let mut exchange = pin!(exchange);
        poll_fn(|cx| {
            let has_begun = self.has_begun.load(Ordering::Relaxed);
            if (has_begun && self.body.len() <= ONE_WRITE) || (self.has_lease)() {
                return exchange.as_mut().poll(cx);
            }
            let cause = "its gateway could not renew its lease in time";
            let failure = if has_begun { Failure::unknown(cause) } else { Failure::not_sent(cause) };
            Poll::Ready(Err(paceline_engine::transport::local(failure)))
        })
        .await
    }
}
