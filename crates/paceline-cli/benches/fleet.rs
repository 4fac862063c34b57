//! Limits shared through Redis, measured on the real binary and real servers.
//!
//! `cargo bench -p paceline-cli --bench fleet -- [rate|outage|failover|sizing]`

#![allow(clippy::unwrap_used)]

#[path = "../tests/fleet/crew.rs"]
mod crew;
#[path = "../tests/fleet/redis.rs"]
mod redis;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::slice::from_ref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use paceline::Limiter;
use paceline_stub::{Limit, Stub};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::crew::Load;
use crate::redis::Redis;
use crate::support::{Gateway, Provider, until};

const FIVE_SECONDS: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut parts: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if parts.is_empty() {
        parts = ["rate", "outage", "failover", "sizing"].map(String::from).into();
    }
    for part in parts {
        match part.as_str() {
            "rate" => rate().await,
            "outage" => outage().await,
            "failover" => failover().await,
            "sizing" => sizing().await,
            _ => {
                eprintln!("write rate, outage, failover or sizing");
                return ExitCode::from(2);
            }
        }
    }
    ExitCode::SUCCESS
}

/// What Redis has done so far.
struct Work {
    /// Posts and waits for letters.
    requests: f64,
    cpu_seconds: f64,
    bytes: f64,
}

impl Work {
    async fn of(redis: &Redis) -> Self {
        let info = redis.ask("INFO all").await;
        let figure = |name: &str| {
            let rest = info.split_once(name).map_or("0", |(_, rest)| rest);
            rest.split(['\r', ',']).next().unwrap().parse::<f64>().unwrap()
        };
        Self {
            requests: figure("cmdstat_evalsha:calls=") + figure("cmdstat_blpop:calls="),
            cpu_seconds: figure("used_cpu_sys:") + figure("used_cpu_user:"),
            bytes: figure("total_net_input_bytes:") + figure("total_net_output_bytes:"),
        }
    }

    async fn describe_since(self, redis: &Redis, calls: u64) -> String {
        let now = Self::of(redis).await;
        let (requests, seconds) = (now.requests - self.requests, FIVE_SECONDS.as_secs_f64());
        format!(
            "{:.0} requests to Redis a second ({:.2} for each call), {:.1}% of a core, {:.0} kB a second",
            requests / seconds,
            if calls == 0 { 0.0 } else { requests / calls as f64 },
            100.0 * (now.cpu_seconds - self.cpu_seconds) / seconds,
            (now.bytes - self.bytes) / seconds / 1e3
        )
    }
}

/// One gateway under a limit of 10,000 a second: alone, as the leader, and as a follower.
async fn rate() {
    const LIMIT: &str = "limits = ['10000/s']";
    let (redis, provider) = (Redis::start("").await, Provider::echo().await);
    let measure = async |gateway: &Gateway| {
        let _load = Load::on(from_ref(gateway), 200);
        sleep(Duration::from_secs(2)).await;
        let (work, before, began) = (Work::of(&redis).await, provider.accepted(), Instant::now());
        sleep(FIVE_SECONDS).await;
        let calls = provider.accepted() - before;
        (calls as f64 / began.elapsed().as_secs_f64(), work.describe_since(&redis, calls).await)
    };
    let (alone, _) = measure(&Gateway::start(&provider.config(LIMIT)).await).await;
    println!("without Redis: {alone:.0} calls a second");
    let setting = format!("'{}'", redis.url());
    let mut gateways = crew::start(&[&setting; 2], &provider, LIMIT).await;
    crew::leader_first(&mut gateways).await;
    for (gateway, role) in gateways.iter().zip(["the keeper", "a follower"]) {
        let (rate, work) = measure(gateway).await;
        println!("as {role}: {rate:.0} calls a second, {:.1}% of that; {work}", 100.0 * rate / alone);
    }
}

async fn outage() {
    let mut redis = Redis::start("").await;
    under_load("Redis killed for 5 s and restarted empty", &format!("'{}'", redis.url()), async || {
        redis.kill();
        sleep(FIVE_SECONDS).await;
        redis.restart().await;
    })
    .await;
}

async fn failover() {
    let [mut master, replica, sentinel] = Redis::with_sentinel("secret").await;
    sentinel.folder.write("password", "secret");
    let password = sentinel.folder.path("password");
    let setting = format!(
        "{{ sentinels = ['{}'], master = 'main', password = {{ file = {password:?} }} }}",
        sentinel.url()
    );
    under_load("a Sentinel failover", &setting, async || {
        master.kill();
        until("the failover", async || {
            replica.ask("AUTH secret\r\nINFO replication").await.contains("role:master")
        })
        .await;
    })
    .await;
}

/// Three gateways, evenly loaded, from when `fault` begins until they are together again.
async fn under_load(title: &str, setting: &str, fault: impl AsyncFnOnce()) {
    let provider = Provider::start(Stub::builder().limit(Limit::sliding(100, Duration::from_secs(2)))).await;
    let gateways = crew::start(&[setting; 3], &provider, "limits = ['100/2s']").await;
    let load = Load::on(&gateways, 10);
    sleep(FIVE_SECONDS).await;
    let (before, began) = (provider.accepted(), Instant::now());
    fault().await;
    crew::together(&gateways).await;
    let (accepted, seconds) = (provider.accepted() - before, began.elapsed().as_secs_f64());
    sleep(FIVE_SECONDS).await;
    println!(
        "{title}: {:.1}% of the limit used in the {seconds:.1} s until all had met again; {} refused, {} failed",
        100.0 * accepted as f64 / (50.0 * seconds),
        provider.refused(),
        load.failed()
    );
}

/// A hundred limiters in this process stand for as many gateways: Redis sees the same of both.
async fn sizing() {
    for limit in ["", "100/s", "1000/s"] {
        let redis = Redis::start("").await;
        let setting = format!("{{ url = '{}', when_lost = 'share' }}", redis.url());
        let builder = Limiter::builder().name("api").redis(setting);
        let builder = if limit.is_empty() { builder } else { builder.limit(limit) };
        let limiters: Vec<_> = (0..100).map(|_| builder.clone().build().unwrap()).collect();
        let is_whole = |it: &Limiter| {
            let fleet = &serde_json::json!(it.status())["fleet"];
            fleet["members"] == 100 && fleet["silent"] == 0
        };
        until("the fleet", async || limiters.iter().all(is_whole)).await;

        let (calls, mut callers) = (Arc::new(AtomicU64::new(0)), JoinSet::new());
        for limiter in limiters.iter().filter(|_| !limit.is_empty()) {
            let (limiter, calls) = (limiter.clone(), calls.clone());
            callers.spawn(async move {
                while let Ok(permit) = limiter.acquire().await {
                    sleep(Duration::from_millis(20)).await;
                    drop(permit.complete(http::StatusCode::OK, &http::HeaderMap::new(), b""));
                    calls.fetch_add(1, Relaxed);
                }
            });
        }
        sleep(Duration::from_secs(2)).await;
        let (work, count) = (Work::of(&redis).await, || calls.swap(0, Relaxed));
        count();
        sleep(FIVE_SECONDS).await;
        let calls = count();
        println!("100 nodes, {} calls a second: {}", calls / 5, work.describe_since(&redis, calls).await);
    }
}
