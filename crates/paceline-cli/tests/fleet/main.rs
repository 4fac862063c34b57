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

use crate::support::{Call, Gateway};

fn at(redis: &redis::Redis) -> String {
    format!("'{}'", redis.url())
}

/// Sends `each` calls to every gateway at once, and counts those that were not deferred.
async fn served(gateways: &[Gateway], each: usize) -> usize {
    let calls = gateways.iter().flat_map(|gateway| (0..each).map(|_| gateway.get("/api/items")));
    Call::all(calls).await.iter().filter(|answer| answer.status == 200).count()
}
