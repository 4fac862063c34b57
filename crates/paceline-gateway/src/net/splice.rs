//! Passes bytes both ways between a caller and a host, for a WebSocket or a tunnel.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Extensions;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::timeout;

use super::Io;

/// How long one side may go on after the other has stopped sending. Some protocols answer only then.
const HALF_CLOSED: Duration = Duration::from_secs(300);
/// A WebSocket says goodbye before it closes, and other calls may be waiting for its slot.
const HALF_CLOSED_WITH_SLOT: Duration = Duration::from_secs(1);

/// The host's end.
pub(crate) struct Splice {
    stream: Box<dyn Io>,
    /// What the host has sent already.
    unread: Bytes,
    slot: Option<Box<dyn Send>>,
}

/// An extension has to be cloneable.
#[derive(Clone)]
struct Extension(Arc<Mutex<Option<Splice>>>);

impl Splice {
    pub(super) fn new(stream: impl Io + 'static, unread: Bytes) -> Self {
        Self { stream: Box::new(stream), unread, slot: None }
    }

    /// `slot` is dropped when the connection ends.
    pub fn holding(self, slot: impl Send + 'static) -> Self {
        Self { slot: Some(Box::new(slot)), ..self }
    }

    /// In a response's extensions, it takes over the caller's connection once the head has gone.
    pub fn put_in(self, extensions: &mut Extensions) {
        extensions.insert(Extension(Arc::new(Mutex::new(Some(self)))));
    }

    pub fn take_from(extensions: &mut Extensions) -> Option<Self> {
        extensions.remove::<Extension>()?.0.lock().take()
    }

    /// `unread` is what the caller has sent already.
    pub(super) async fn run(self, caller: &mut dyn Io, unread: Bytes) {
        let patience = if self.slot.is_some() { HALF_CLOSED_WITH_SLOT } else { HALF_CLOSED };
        let ((from_caller, to_caller), (from_host, to_host)) = (split(caller), split(self.stream));
        let mut up = pin!(pass((&unread[..]).chain(from_caller), to_host));
        let mut down = pin!(pass((&self.unread[..]).chain(from_host), to_caller));
        // An error concerns the two ends alone, and each sees its connection close.
        let _ = tokio::select! {
            _ = &mut up => timeout(patience, down).await,
            _ = &mut down => timeout(patience, up).await,
        };
    }
}

async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let copied = tokio::io::copy(&mut from, &mut to).await;
    to.shutdown().await.and(copied.map(drop))
}
