//! Keeps a gateway that wakes from a freeze from sending a job that another may have taken over.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use bytes::Bytes;
use paceline_jobs::Checkpoint;

use crate::proxy::Replay;

/// A request of this size goes to the kernel in one write, so a freeze leaves no part of it to be sent later.
const ONE_WRITE: usize = 16 << 10;

/// Guards one attempt.
pub(super) struct Fence<'a> {
    checkpoint: &'a Checkpoint,
    body: &'a Bytes,
    has_begun: AtomicBool,
}

/// The attempt was given up, since its lease may have lapsed.
#[derive(Debug, thiserror::Error)]
#[error("its gateway could not renew its lease in time")]
pub(super) struct Lapsed {
    pub may_have_left: bool,
}

impl<'a> Fence<'a> {
    pub fn new(checkpoint: &'a Checkpoint, body: &'a Bytes) -> Self {
        Self { checkpoint, body, has_begun: AtomicBool::new(false) }
    }

    /// For the pool, which asks for it when it has a connection and is about to write.
    pub fn body(&self) -> Replay {
        self.has_begun.store(true, Ordering::Relaxed);
        Replay::Whole(self.body.clone())
    }

    /// Looks at the lease each time before `exchange` can write. A request that has left whole is waited
    /// for in any case, since its answer is the only way to know what it did.
    pub async fn guard<T>(&self, exchange: impl Future<Output = T>) -> Result<T, Lapsed> {
        let mut exchange = pin!(exchange);
        poll_fn(|cx| {
            let has_begun = self.has_begun.load(Ordering::Relaxed);
            if (has_begun && self.body.len() <= ONE_WRITE) || self.checkpoint.is_held() {
                exchange.as_mut().poll(cx).map(Ok)
            } else {
                Poll::Ready(Err(Lapsed { may_have_left: has_begun }))
            }
        })
        .await
    }
}
