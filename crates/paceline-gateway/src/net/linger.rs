//! Closes a caller's connection without losing the answer (RFC 9112, section 9.6).
//!
//! A call can be refused before its body has been read. Closing a socket with unread bytes resets it,
//! and a client that writes all of its request before it reads would see a broken pipe, not the refusal.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

const MAX_SILENCE: Duration = Duration::from_secs(2);
const MAX_TIME: Duration = Duration::from_secs(30);

/// After a shutdown, discards what the caller still sends, until it closes too.
pub(crate) async fn until_closed(stream: &mut (impl AsyncRead + Unpin)) {
    let mut discarded = Vec::with_capacity(16 << 10);
    let discard = async {
        while let Ok(Ok(1..)) = timeout(MAX_SILENCE, stream.read_buf(&mut discarded)).await {
            discarded.clear();
        }
    };
    // Whatever the caller does, the connection ends here.
    let _ = timeout(MAX_TIME, discard).await;
}
