//! The library as its users call it, under paused time unless a socket is needed.

#![allow(clippy::unwrap_used)]

mod own_transport;
mod permits;
mod redirects;
mod reqwest_client;
mod saved_state;
mod waits;
mod watching;

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http_body_util::Full;
use paceline::{Builder, Error, Limiter, Options, Report};
use paceline_stub::Stub;
use tower::{Layer, ServiceExt};

/// The clock reads 2026-09-24 07:28:00 UTC.
fn builder(settings: &str) -> Builder {
    Limiter::builder().toml(settings).clock(UNIX_EPOCH + Duration::from_secs(1_790_234_880)).seed(1)
}

async fn send(limiter: &Limiter, provider: &Stub, method: &str, options: Options) -> Result<Report, Error> {
    let request = http::Request::builder().method(method).uri("/items").extension(options);
    let response =
        limiter.layer(provider.clone()).oneshot(request.body(Full::<Bytes>::default()).unwrap()).await?;
    Ok(response.extensions().get::<Report>().unwrap().clone())
}

fn arrival_millis(provider: &Stub) -> Vec<u128> {
    provider.arrivals().iter().map(|arrival| arrival.at.as_millis()).collect()
}
