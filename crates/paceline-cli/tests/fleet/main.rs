//! Gateways and library users that share their limits through real Redis servers. How closely they
//! keep to a limit is tested in virtual time, in the core.

#![allow(clippy::unwrap_used)]

mod crew;
mod deployments;
mod outages;
mod redis;
mod sharing;
#[path = "../support/mod.rs"]
mod support;
mod upgrade;

use paceline_stub::{Limit, Stub};

use crate::support::{Call, Gateway, Provider, ms};

/// The margin is for a busy machine, where the provider may see a call well after it was sent.
const STRICT_LIMIT: &str = "limits = ['30/3s']\narrival_margin = '300ms'";

/// It refuses the first call over [`STRICT_LIMIT`], in any window.
async fn strict_provider() -> Provider {
    Provider::start(Stub::builder().limit(Limit::sliding(30, ms(3000)))).await
}

async fn more_calls(provider: &Provider, count: usize) {
    provider.wait_for_arrivals(provider.arrivals().len() + count).await;
}

fn at(redis: &redis::Redis) -> String {
    format!("'{}'", redis.url())
}

/// Sends `each` calls to every gateway at once, and counts those that were not deferred.
async fn served(gateways: &[Gateway], each: usize) -> usize {
    let calls = gateways.iter().flat_map(|gateway| (0..each).map(|_| gateway.get("/api/items")));
    Call::all(calls).await.iter().filter(|answer| answer.status == 200).count()
}
