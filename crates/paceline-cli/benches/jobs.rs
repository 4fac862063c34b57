//! Durable jobs, measured on the real binary.
//!
//! `cargo bench -p paceline-cli --bench jobs -- [acknowledge|backlog|kills|fleet|replace] [JOBS]`
//!
//! The data goes to the temporary folder, so point `TMPDIR` at the disk that is to be measured.

#![allow(clippy::unwrap_used)]

#[path = "../tests/jobs/fleet_run.rs"]
mod fleet_run;
#[path = "../tests/jobs/kill_run.rs"]
mod kill_run;
#[path = "../tests/jobs/replace_run.rs"]
mod replace_run;
#[path = "../../paceline-jobs/tests/store/server.rs"]
mod server;
#[path = "../tests/support/mod.rs"]
mod support;

use std::ops::Range;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use paceline_stub::Stub;
use tokio::task::JoinSet;

use crate::fleet_run::FleetRun;
use crate::kill_run::{KillRun, Tally};
use crate::replace_run::ReplaceRun;
use crate::support::{Call, Connection, Folder, Gateway, Output, Provider};

const CALLERS: usize = 64;
const BODY: &[u8] = &[b'x'; 256];

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let jobs = |usual: usize| args.get(1).map_or(usual, |jobs| jobs.parse().expect("JOBS is a number"));
    match args.first().map(String::as_str) {
        Some("acknowledge") => acknowledge(jobs(50_000)).await,
        Some("backlog") => backlog(jobs(1_000_000)).await,
        Some("kills") => kills(jobs(5000)).await,
        Some("fleet") => fleet(jobs(5000)).await,
        Some("replace") => replace(jobs(1000)).await,
        None => {
            acknowledge(50_000).await;
            backlog(1_000_000).await;
            kills(5000).await;
            fleet(5000).await;
            replace(1000).await;
        }
        Some(_) => {
            eprintln!(
                "write acknowledge, backlog, kills, fleet or replace, and then perhaps a number of jobs"
            );
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

/// Jobs acknowledged each second, beside what SQLite commits by itself on the same disk.
async fn acknowledge(jobs: usize) {
    let provider = Provider::start(Stub::builder()).await;
    let gateway = Gateway::start(&provider.config("limits = ['1/hour']")).await;
    let rate = jobs as f64 / submit(&gateway, 0..jobs).await.as_secs_f64();
    println!("acknowledged: {rate:.0} jobs a second from {CALLERS} callers");
    for rows in [1, CALLERS] {
        let bare = bare_sqlite(rows);
        println!(
            "bare SQLite, {rows} to a commit: {bare:.0} rows a second; Paceline has {:.0}% of that",
            100.0 * rate / bare
        );
    }
}

/// The rows a second that go into a table with no index, flushed as the job store's are.
fn bare_sqlite(rows_in_a_commit: usize) -> f64 {
    let folder = Folder::new();
    let mut db = rusqlite::Connection::open(folder.path("bare.sqlite")).unwrap();
    let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;";
    db.execute_batch(&format!("{settings} CREATE TABLE rows (body BLOB)")).unwrap();
    let (began, mut rows) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_secs(2) {
        let transaction = db.transaction().unwrap();
        for _ in 0..rows_in_a_commit {
            rows +=
                transaction.prepare_cached("INSERT INTO rows VALUES (?)").unwrap().execute([BODY]).unwrap();
        }
        transaction.commit().unwrap();
    }
    rows as f64 / began.elapsed().as_secs_f64()
}

/// Memory, start-up and an urgent job's delay, with bulk jobs waiting for a limit, beside the same with none.
async fn backlog(jobs: usize) {
    let provider = Provider::start(Stub::builder()).await;
    let mut gateway = Gateway::start(&provider.config("limits = ['10/s']")).await;
    for waiting in [0, jobs] {
        submit(&gateway, 0..waiting).await;
        let after_submitting = resident_mib(&gateway);
        gateway.kill();
        let began = Instant::now();
        gateway.restart().await;
        let start_up = began.elapsed();
        tokio::time::sleep(Duration::from_secs(3)).await;

        let began = Instant::now();
        let urgent = gateway
            .get("/api/urgent")
            .header("paceline-mode", "job")
            .header("paceline-priority", "urgent")
            .await;
        let job = gateway.get(&format!("{}?wait=50s", urgent.header("location"))).await.json();
        let delay = began.elapsed();
        assert_eq!(job["state"], "done");
        println!(
            "{waiting} bulk jobs: {after_submitting:.1} MiB after submitting; after kill -9, ready in {start_up:.2?} with \
             {:.1} MiB; an urgent job done in {delay:.2?}",
            resident_mib(&gateway)
        );
    }
}

async fn kills(jobs: usize) {
    for keyed in [true, false] {
        let run = KillRun { jobs, kills: 20, keyed, seed: 20 };
        report(jobs, keyed, &format!("{} kills", run.kills), &run.run().await);
    }
}

/// Three gateways that share their jobs through PostgreSQL.
async fn fleet(jobs: usize) {
    for keyed in [true, false] {
        let run = FleetRun { jobs, kills: 10, keyed, seed: 20 };
        let mishaps = format!("three gateways, {0} kills, {0} freezes and a crash of PostgreSQL", run.kills);
        report(jobs, keyed, &mishaps, &run.run().await);
    }
}

fn report(jobs: usize, keyed: bool, mishaps: &str, Tally { done, review, repeated }: &Tally) {
    let kind = if keyed { "keyed" } else { "unkeyed" };
    println!(
        "{jobs} {kind} writes, {mishaps}: none lost, none with two effects; {done} done ({repeated} after a \
         repeat), {review} in review"
    );
}

/// Each caller keeps one connection, and waits for each acknowledgement before its next job.
async fn submit(gateway: &Gateway, jobs: Range<usize>) -> Duration {
    let (began, address, mut callers) = (Instant::now(), gateway.listen, JoinSet::new());
    for share in (0..CALLERS).map(|caller| jobs.clone().skip(caller).step_by(CALLERS)) {
        callers.spawn(async move {
            let mut connection = Connection::to(address).await;
            for id in share {
                let call = Call::new(address, "POST", &format!("/api/orders/{id}")).body(BODY);
                let call = call.header("paceline-mode", "job").header("paceline-priority", "bulk");
                assert_eq!(connection.send(call).await.status, 202);
            }
        });
    }
    callers.join_all().await;
    began.elapsed()
}

fn resident_mib(gateway: &Gateway) -> f64 {
    let pid = gateway.pid().to_string();
    let kib = match std::fs::read_to_string(format!("/proc/{pid}/status")) {
        Ok(status) => status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap().replace("kB", ""),
        Err(_) => Output::of(Command::new("ps").args(["-o", "rss=", "-p", &pid])).stdout,
    };
    kib.trim().parse::<f64>().unwrap() / 1024.0
}

/// What five updates to each product cost, while they wait behind a limit.
async fn replace(products: usize) {
    for (uses_postgres, store) in [(false, "SQLite"), (true, "PostgreSQL, two gateways")] {
        let calls = ReplaceRun { products, kills: 3, uses_postgres, seed: 1 }.run().await;
        println!(
            "{store}: 5 updates to each of {products} products cost {calls} calls through 18 kills; none is stale"
        );
    }
}
