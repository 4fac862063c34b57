//! Several gateways in front of one provider.

#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::JoinSet;

use crate::support::{Call, Connection, Gateway, Provider, until};

/// One gateway for each value of the `redis` setting, once all have met.
pub async fn start(redis: &[impl AsRef<str>], provider: &Provider, settings: &str) -> Vec<Gateway> {
    let mut gateways = Vec::new();
    for redis in redis {
        gateways.push(
            Gateway::start(&format!("redis = {}\n{}", redis.as_ref(), provider.config(settings))).await,
        );
    }
    together(&gateways).await;
    gateways
}

/// Waits until they share the whole budget, and have had the time to agree on their shares.
pub async fn together(gateways: &[Gateway]) {
    let mut rounds = 0;
    until("the gateways to meet", async || {
        for gateway in gateways {
            let fleet = gateway.status("api").await["fleet"].take();
            let is_whole =
                fleet["mode"] == "shared" && fleet["silent"] == 0 && fleet["members"] == gateways.len();
            rounds = if is_whole { rounds + 1 } else { 0 };
        }
        rounds >= 20 * gateways.len()
    })
    .await;
}

pub async fn wait_for_mode(gateway: &Gateway, mode: &str) {
    until(&format!("the mode {mode}"), async || gateway.status("api").await["fleet"]["mode"] == mode).await;
}

/// The leader comes first.
pub async fn leader_first(gateways: &mut [Gateway]) {
    for index in 0..gateways.len() {
        if gateways[index].status("api").await["fleet"]["keeper"] == true {
            gateways.swap(0, index);
        }
    }
}

/// Callers who call without rest until this is dropped.
pub struct Load {
    failed: Arc<AtomicUsize>,
    _callers: JoinSet<()>,
}

impl Load {
    pub fn on(gateways: &[Gateway], callers_each: usize) -> Self {
        let (failed, mut callers) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        for address in gateways.iter().flat_map(|gateway| vec![gateway.listen; callers_each]) {
            let failed = Arc::clone(&failed);
            callers.spawn(async move {
                let mut connection = Connection::to(address).await;
                loop {
                    let answer = connection.send(Call::new(address, "GET", "/api/items")).await;
                    failed.fetch_add(usize::from(answer.status != 200), Relaxed);
                }
            });
        }
        Self { failed, _callers: callers }
    }

    pub fn failed(&self) -> usize {
        self.failed.load(Relaxed)
    }
}
