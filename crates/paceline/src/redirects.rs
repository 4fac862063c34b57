//! Notices when the client below the limiter follows a redirect by itself.
//!
//! That matters twice. What comes back is then not the answer to the request that we sent, so a write
//! may have happened whatever it says. And the client takes our key along, to any host.
//!
//! reqwest and tower-http follow with the same code, which offers no hook. But it shows from outside:
//! having let go of one request, it wakes its own task and yields, and only then sends the next.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};

use bytes::Bytes;
use http::header::AUTHORIZATION;
use paceline_core::rules::Rules;
use paceline_engine::transport;
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;

use crate::Failure;

/// How many redirects a client may follow before the limiter's key could reach another host.
pub(crate) fn safe_redirects(rules: &Rules) -> u32 {
    if rules.keys.is_empty() {
        u32::MAX
    } else if rules.key_header.name == AUTHORIZATION {
        // Clients drop this header for the first request to another host, and send it with the second.
        1
    } else {
        0
    }
}

/// Travels in a request, and is dropped when the client lets go of that.
#[derive(Clone)]
pub(crate) struct Tag(#[expect(dead_code, reason = "only its life matters")] Arc<()>);

impl Tag {
    /// The same bytes, which keep the tag for as long as any clone of them lives.
    pub fn attach(self, body: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Tagged<B>(B, #[expect(dead_code, reason = "only its life matters")] Tag);
        impl<B: AsRef<[u8]>> AsRef<[u8]> for Tagged<B> {
            fn as_ref(&self) -> &[u8] {
                self.0.as_ref()
            }
        }
        Bytes::from_owner(Tagged(body, self))
    }
}

/// Watches one attempt.
#[derive(Default)]
pub(crate) struct Watch {
    request: Weak<()>,
    /// The client let go of the request before it had a result, so the request has probably been sent.
    pub has_let_go: bool,
    pub has_waited: bool,
    pub was_redirected: bool,
}

impl Watch {
    pub fn new() -> (Self, Tag) {
        let tag = Arc::new(());
        (Self { request: Arc::downgrade(&tag), ..Self::default() }, Tag(tag))
    }

    /// Gives `None` where the client was stopped, just before it followed more than `most` redirects.
    pub async fn run<T>(&mut self, sending: impl Future<Output = T>, most: u32) -> Option<T> {
        // tokio makes a busy task yield in the same way, unless it is told not to.
        let mut sending = pin!(unconstrained(sending));
        let relayed = |task: &Waker, polled_on| Relayed { task: task.clone(), polled_on, has_yielded: false };
        let relay = Arc::new(Relay(Mutex::new(relayed(Waker::noop(), None))));
        let waker = Waker::from(Arc::clone(&relay));
        let mut yields = 0;
        poll_fn(|cx| {
            *relay.0.lock() = relayed(cx.waker(), Some(thread::current().id()));
            let polled = sending.as_mut().poll(&mut Context::from_waker(&waker));
            let mut relayed = relay.0.lock();
            relayed.polled_on = None;
            if polled.is_ready() {
                return polled.map(Some);
            }
            self.has_waited = true;
            self.has_let_go = self.request.strong_count() == 0;
            self.was_redirected |= self.has_let_go && relayed.has_yielded;
            yields += u32::from(relayed.has_yielded);
            // A client keeps the body for a 307 or 308, so only its yields show those. One may be chance.
            let is_sure = self.was_redirected || yields > 1;
            if yields > most && is_sure { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }
}

/// For an attempt whose client was stopped.
pub(crate) fn stopped(remedy: &str) -> Failure {
    let cause = format!(
        "the provider answered with a redirect, which was not followed, since the client would take the \
         key along to any host; {remedy}"
    );
    transport::local(Failure::unknown(cause).lasting())
}

/// A waker that tells whether the future which it was given to has woken itself.
struct Relay(Mutex<Relayed>);

struct Relayed {
    task: Waker,
    polled_on: Option<ThreadId>,
    has_yielded: bool,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        let task = self.0.lock().task.clone();
        task.wake();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut relayed = self.0.lock();
        relayed.has_yielded |= relayed.polled_on == Some(thread::current().id());
        let task = relayed.task.clone();
        drop(relayed);
        task.wake();
    }
}
