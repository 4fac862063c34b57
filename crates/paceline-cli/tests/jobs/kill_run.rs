//! Submits writes while the gateway is killed and restarted, and then checks every job against the
//! provider's own record. The benchmark runs it at full size.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::SocketAddr;

use paceline_stub::Stub;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::support::{Gateway, Provider, ms, until};

const CALLERS: usize = 16;
const ORDER: &str = "POST /api/orders";

pub struct KillRun {
    pub jobs: usize,
    pub kills: usize,
    /// The provider honours idempotency keys, so every write can be repeated safely.
    pub keyed: bool,
    pub seed: u64,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub done: usize,
    pub review: usize,
    /// Jobs that took more than one attempt.
    pub repeated: usize,
}

impl KillRun {
    /// Panics if a job is lost, has two effects, or ends in a state that is not true.
    pub async fn run(&self) -> Tally {
        let provider = Provider::start(Stub::builder().idempotency("Idempotency-Key").latency(ms(20))).await;
        let key = if self.keyed { "idempotency = { header = 'Idempotency-Key' }" } else { "" };
        let settings = format!("{key}\nconcurrency = 8\nretry = {{ attempts = 10, base = '50ms' }}");
        let mut gateway = Gateway::start(&provider.config(&settings)).await;

        // Each life takes its share of the jobs, and ends after a random number of further writes have
        // arrived, so that kills fall among submissions and attempts however fast the machine is.
        let (mut random, share) = (fastrand::Rng::with_seed(self.seed), self.jobs / (self.kills + 1));
        let mut unacknowledged: VecDeque<usize> = (0..self.jobs).collect();
        for _ in 0..self.kills {
            let (goal, delay) = (provider.effects() + random.u64(1..=share as u64 / 2), ms(random.u64(..15)));
            let batch = unacknowledged.drain(..share).collect();
            let submitting = tokio::spawn(submit(gateway.listen, batch));
            until("more writes", async || provider.effects() >= goal).await;
            tokio::time::sleep(delay).await;
            gateway.kill();
            unacknowledged.extend(submitting.await.unwrap());
            gateway.restart().await;
        }
        assert_eq!(submit(gateway.listen, unacknowledged.into()).await, Vec::<usize>::new());
        check(&ended_jobs(&gateway).await, &provider, self.jobs, self.keyed)
    }
}

pub fn check(jobs: &[Value], provider: &Provider, acknowledged: usize, keyed: bool) -> Tally {
    assert_eq!(jobs.len(), acknowledged, "acknowledged jobs are lost");
    // An effect is an arrival with no key, or with a key not seen before.
    let mut effects = HashMap::<String, HashSet<String>>::new();
    for (index, arrival) in provider.arrivals().into_iter().enumerate() {
        let key = arrival.headers.get("idempotency-key").map(|key| key.to_str().unwrap().to_owned());
        effects.entry(arrival.target).or_default().insert(key.unwrap_or(index.to_string()));
    }
    let mut tally = Tally::default();
    for job in jobs {
        let effects =
            effects.get(&format!("/orders?{}", job["id"].as_str().unwrap())).map_or(0, HashSet::len);
        match (job["state"].as_str().unwrap(), effects) {
            ("done", 1) => tally.done += 1,
            ("review", 0 | 1) if !keyed => tally.review += 1,
            _ => panic!("a job had {effects} effects and ended as {job}"),
        }
        tally.repeated += usize::from(job["attempts"] != 1);
    }
    assert!((tally.done as u64..=acknowledged as u64).contains(&provider.effects()));
    tally
}

/// Returns the jobs that were not acknowledged.
async fn submit(address: SocketAddr, jobs: Vec<usize>) -> Vec<usize> {
    submit_as(address, jobs, ORDER, |_| String::new()).await
}

/// The same with this method and path, and with these further header lines for each job.
pub async fn submit_as(
    address: SocketAddr,
    jobs: Vec<usize>,
    call: &'static str,
    headers: fn(usize) -> String,
) -> Vec<usize> {
    let mut callers = JoinSet::new();
    for share in jobs.chunks(jobs.len().div_ceil(CALLERS).max(1)).map(<[usize]>::to_vec) {
        callers.spawn(async move {
            let mut failed = Vec::new();
            for id in share {
                // After one failure the gateway is dead, and its port may be anybody's.
                if !failed.is_empty() || acknowledged(address, call, id, &headers(id)).await.is_none() {
                    failed.push(id);
                }
            }
            failed
        });
    }
    callers.join_all().await.concat()
}

async fn acknowledged(address: SocketAddr, call: &str, id: usize, headers: &str) -> Option<()> {
    send(address, call, id, headers)
        .await
        .map(|answer| assert!(answer.starts_with("HTTP/1.1 202"), "{answer}"))
}

/// The answer to a job with these further header lines, if one comes.
pub async fn post(address: SocketAddr, id: usize, headers: &str) -> Option<String> {
    send(address, ORDER, id, headers).await
}

async fn send(address: SocketAddr, call: &str, id: usize, headers: &str) -> Option<String> {
    let request = format!(
        "{call}?{id} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\ncontent-length: 2\r\n\
         paceline-mode: job\r\npaceline-job-id: {id}\r\n{headers}\r\n{{}}"
    );
    let (mut stream, mut answer) = (TcpStream::connect(address).await.ok()?, String::new());
    stream.write_all(request.as_bytes()).await.ok()?;
    stream.read_to_string(&mut answer).await.ok().filter(|read| *read > 0)?;
    Some(answer)
}

/// Every job, the newest first, once none is active.
pub async fn ended_jobs(gateway: &Gateway) -> Vec<Value> {
    let is_active = |count: &Value| count["state"] == "waiting" || count["state"] == "sending";
    until("the jobs to end", async || {
        let page = gateway.admin("GET", "/v1/jobs?limit=1").await.json();
        page["counts"].as_array().is_some_and(|counts| !counts.iter().any(is_active))
    })
    .await;
    let (mut jobs, mut before) = (Vec::new(), Some(i64::MAX));
    while let Some(seq) = before {
        let page = gateway.admin("GET", &format!("/v1/jobs?limit=1000&before={seq}")).await.json();
        jobs.extend_from_slice(page["jobs"].as_array().unwrap());
        before = page["next"].as_i64();
    }
    jobs
}
