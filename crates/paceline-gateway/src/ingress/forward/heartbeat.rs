//! Keeps a client's read timeout from running out while its call waits for a turn.
//!
//! Python's clients skip `100 Continue` answers, and their timeouts start again with each. Other
//! clients fail on one, so only a call that asks gets them. While the provider has the call there are none, so the
//! timeout still means what the program meant.

use std::convert::Infallible;
use std::time::Duration;

use http::Version;
use http::header::UPGRADE;
use http::request::Parts;
use paceline_core::model::parse_duration;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::net::SharedStream;

const MIN_INTERVAL: Duration = Duration::from_millis(20);

/// Takes the interval that the Python shim asks for out of the request.
pub(super) fn take_interval(head: &mut Parts) -> Option<Duration> {
    let interval = parse_duration(head.headers.remove("paceline-heartbeat")?.to_str().ok()?).ok()?;
    (head.version == Version::HTTP_11 && !head.headers.contains_key(UPGRADE))
        .then(|| interval.max(MIN_INTERVAL))
}

/// Drop it before the answer is written.
pub(super) async fn run(
    mut stream: &SharedStream<'_>,
    interval: Option<Duration>,
    mut is_sending: watch::Receiver<bool>,
) -> Infallible {
    // The client's timeout runs from here, also through an attempt that ends in a refusal.
    let mut last_sign = Instant::now();
    while let Some(interval) = interval
        && is_sending.wait_for(|is_sending| !is_sending).await.is_ok()
    {
        let _ = timeout_at(last_sign + interval, is_sending.wait_for(|is_sending| *is_sending)).await;
        // One more as a held call leaves gives the provider the whole timeout.
        if last_sign.elapsed() >= MIN_INTERVAL {
            if stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await.is_err()
                || stream.flush().await.is_err()
            {
                break;
            }
            last_sign = Instant::now();
        }
    }
    std::future::pending().await
}
