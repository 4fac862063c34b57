//! Submits writes to three gateways that are killed and frozen at random, with one crash of their
//! PostgreSQL, and then checks every job against the provider's own record. The benchmark runs it at full size.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use paceline_stub::Stub;
use rustix::process::Signal;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::kill_run::{Tally, check, ended_jobs, post};
use crate::server::Server;
use crate::support::{Gateway, Launch, Provider, ms, until};

const GATEWAYS: usize = 3;
const CALLERS: usize = 16;
const LEASE: Duration = Duration::from_secs(1);
/// A caller that hears nothing for this long asks another gateway, under the same id.
const CALLER_TIMEOUT: Duration = Duration::from_secs(2);
const ORDERING_KEYS: usize = 8;

pub struct FleetRun {
    pub jobs: usize,
    /// There are as many freezes, most of them longer than a lease.
    pub kills: usize,
    /// The provider honours idempotency keys. No job then comes to review, so some can be ordered.
    pub keyed: bool,
    pub seed: u64,
}

#[derive(Clone, Copy)]
enum Mishap {
    Kill,
    Freeze,
    Crash,
}

/// What the callers know.
#[derive(Default)]
struct Callers {
    unacknowledged: VecDeque<usize>,
    acknowledged: usize,
    /// `None` while it is dead, since its port may then be anybody's.
    gateways: [Option<SocketAddr>; GATEWAYS],
}

impl FleetRun {
    /// Panics if a job is lost, has two effects, goes out of order, or ends in a state that is not true.
    pub async fn run(&self) -> Tally {
        let mut server = Server::start("", &[]);
        let provider = Provider::start(Stub::builder().idempotency("Idempotency-Key").latency(ms(50))).await;
        let (url, callers) = (server.database().url, Arc::new(Mutex::new(Callers::default())));
        let (mut gateways, mut tasks) = (Vec::new(), JoinSet::new());
        for index in 0..GATEWAYS {
            gateways.push(self.gateway(index, &url, &provider).await);
            callers.lock().unwrap().gateways[index] = Some(gateways[index].listen);
        }
        for caller in 0..CALLERS {
            tasks.spawn(call(caller, Arc::clone(&callers), self.keyed));
        }

        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut mishaps = [Mishap::Kill, Mishap::Freeze].repeat(self.kills);
        random.shuffle(&mut mishaps);
        mishaps.insert(self.kills, Mishap::Crash);
        // Each kill, freeze and waking falls among submissions and attempts, however fast the machine is.
        let (mut ids, share) = (0..self.jobs, self.jobs / (3 * self.kills + 2));
        let mut busy = async |random: &mut fastrand::Rng| {
            let goal = provider.effects() + random.u64(1..=share as u64 / 2);
            callers.lock().unwrap().unacknowledged.extend(ids.by_ref().take(share));
            until("more writes", async || provider.effects() >= goal).await;
            sleep(ms(random.u64(..15))).await;
        };
        for mishap in mishaps {
            busy(&mut random).await;
            let last = provider.arrivals().pop().unwrap();
            let victim: usize = last.headers["x-gateway"].to_str().unwrap().parse().unwrap();
            match mishap {
                Mishap::Kill => {
                    callers.lock().unwrap().gateways[victim] = None;
                    gateways[victim].restart().await;
                    callers.lock().unwrap().gateways[victim] = Some(gateways[victim].listen);
                }
                Mishap::Freeze => {
                    gateways[victim].signal(Signal::STOP);
                    sleep(LEASE.mul_f64(0.5 + 2.5 * random.f64())).await;
                    busy(&mut random).await;
                    gateways[victim].signal(Signal::CONT);
                }
                Mishap::Crash => {
                    server.crash();
                    sleep(2 * LEASE).await;
                    server.restart();
                }
            }
        }
        callers.lock().unwrap().unacknowledged.extend(ids);
        until("every acknowledgement", async || {
            // A caller ends only by panicking.
            tasks.try_join_next().into_iter().for_each(Result::unwrap);
            callers.lock().unwrap().acknowledged == self.jobs
        })
        .await;

        let jobs = ended_jobs(&gateways[0]).await;
        if self.keyed {
            check_order(&jobs, &provider);
        }
        check(&jobs, &provider, self.jobs, self.keyed)
    }

    async fn gateway(&self, index: usize, url: &str, provider: &Provider) -> Gateway {
        let idempotency = if self.keyed { "idempotency = { header = 'Idempotency-Key' }" } else { "" };
        let settings = format!(
            "{idempotency}\nconcurrency = 8\nretry = {{ attempts = 20, base = '50ms', cap = '1s' }}\n\
             keys = [{{ env = 'GATEWAY' }}]\nkey_header = 'X-Gateway: {{key}}'"
        );
        let postgres =
            format!("url = '{url}', lease = '{}s', encryption_keys = [{{ env = 'KEY' }}]", LEASE.as_secs());
        let launch = Launch::config(&format!("postgres = {{ {postgres} }}\n{}", provider.config(&settings)));
        launch.env("KEY", &"k".repeat(44)).env("GATEWAY", &index.to_string()).start().await
    }
}

/// Offers each job to one gateway after another, until one acknowledges it.
async fn call(mut turn: usize, callers: Arc<Mutex<Callers>>, keyed: bool) {
    loop {
        let next = callers.lock().unwrap().unacknowledged.pop_front();
        let Some(id) = next else {
            sleep(ms(5)).await;
            continue;
        };
        let order = ordering_key(id).filter(|_| keyed).map(|key| format!("paceline-order: {key}\r\n"));
        loop {
            turn += 1;
            let Some(address) = callers.lock().unwrap().gateways[turn % GATEWAYS] else { continue };
            match timeout(CALLER_TIMEOUT, post(address, id, order.as_deref().unwrap_or_default())).await {
                Ok(Some(answer)) if answer.starts_with("HTTP/1.1 202") => break,
                Ok(Some(answer)) => assert!(answer.contains("store_unavailable"), "{answer}"),
                Ok(None) | Err(_) => {}
            }
            sleep(ms(50)).await;
        }
        callers.lock().unwrap().acknowledged += 1;
    }
}

/// Every fifth job has one.
fn ordering_key(id: usize) -> Option<usize> {
    id.is_multiple_of(5).then_some(id / 5 % ORDERING_KEYS)
}

/// The writes of each ordering key must have had their effects in the order in which they were stored.
fn check_order(newest_first: &[Value], provider: &Provider) {
    let by_key = |ids: &mut dyn Iterator<Item = &str>| {
        let (mut seen, mut keys) = (HashSet::new(), HashMap::<usize, Vec<usize>>::new());
        for id in ids.map(|id| id.parse().unwrap()).filter(|id| seen.insert(*id)) {
            ordering_key(id).into_iter().for_each(|key| keys.entry(key).or_default().push(id));
        }
        keys
    };
    let stored = by_key(&mut newest_first.iter().rev().map(|job| job["id"].as_str().unwrap()));
    let sent = by_key(&mut provider.targets().iter().map(|target| target.trim_start_matches("/orders?")));
    assert_eq!(sent, stored, "ordered jobs went out of order");
}
