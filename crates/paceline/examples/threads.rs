//! Threads that share one token. When one of them is refused, all of them pause.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use paceline::{BoxError, Error, Limiter};

fn main() -> Result<(), BoxError> {
    let limiter = Limiter::builder().limit("20/s").build()?;
    let (started, calls) = (Instant::now(), AtomicU32::new(0));
    std::thread::scope(|scope| {
        let work = |thread| {
            let (limiter, calls) = (&limiter, &calls);
            scope.spawn(move || (0..4).try_for_each(|_| call(limiter, thread, started, calls)))
        };
        let threads: Vec<_> = (0..4).map(work).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })?;
    assert!(started.elapsed().as_secs_f64() > 1.5, "16 calls at 20 a second, and a pause of one second");
    Ok(())
}

fn call(limiter: &Limiter, thread: u32, started: Instant, calls: &AtomicU32) -> Result<(), Error> {
    let mut next = Some(limiter.acquire_blocking()?);
    while let Some(permit) = next {
        let (status, headers) = blocking_sdk_call(calls);
        println!("{:5} ms  thread {thread}  {status}", started.elapsed().as_millis());
        next = permit.complete(status, &headers, b"").retry_blocking()?;
    }
    Ok(())
}

/// Stands in for an SDK. The provider refuses the sixth call.
fn blocking_sdk_call(calls: &AtomicU32) -> (StatusCode, HeaderMap) {
    match calls.fetch_add(1, Ordering::Relaxed) {
        5 => (StatusCode::TOO_MANY_REQUESTS, HeaderMap::from_iter([(RETRY_AFTER, 1.into())])),
        _ => (StatusCode::OK, HeaderMap::new()),
    }
}
