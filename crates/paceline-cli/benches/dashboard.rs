//! How long the dashboard's questions take on a large gateway, beside the same on a small one.
//!
//! `cargo bench -p paceline-cli --bench dashboard -- [sqlite|postgres] [JOBS]`

#![allow(clippy::unwrap_used)]

#[path = "../../paceline-jobs/tests/store/server.rs"]
mod server;
#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;

use crate::server::{Database, Server};
use crate::support::{Call, Connection, Gateway, Launch, Provider, until};

const CALLERS: usize = 64;

const QUESTIONS: [(&str, &str); 12] = [
    ("The overview", "/v1/overview"),
    ("The provider with the accounts", "/v1/providers/p0"),
    ("Its plots for 30 days", "/v1/providers/p0/history?range=30d"),
    ("Finding an account", "/v1/providers/p0/accounts?search=seller-7"),
    ("Usage by account, an hour", "/v1/usage?by=account&since=1h&sort=calls&limit=100"),
    ("Usage by account, a day", "/v1/usage?by=account&since=24h&sort=calls&limit=100"),
    ("Usage by account, 30 days", "/v1/usage?by=account&since=30d&sort=calls&limit=100"),
    ("A page of jobs", "/v1/jobs?state=waiting&limit=25"),
    ("Finding the oldest job by part of its id", "/v1/jobs?search=der-0-&limit=25"),
    ("A filter that no job matches", "/v1/jobs?state=waiting&method=DELETE&limit=25"),
    ("Counting all jobs before an action", "/v1/jobs?state=waiting&count=true&limit=1"),
    ("A job's request", "/v1/jobs/order-0-eu/request"),
];

#[derive(Clone, Copy)]
struct Size {
    providers: usize,
    accounts: usize,
    jobs: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let uses_postgres = args.first().is_some_and(|store| store == "postgres");
    let jobs = args.get(1).map_or(1_000_000, |jobs| jobs.parse().expect("JOBS is a number"));
    let provider = Provider::echo().await;
    let mut times = Vec::new();
    for size in
        [Size { providers: 1, accounts: 10, jobs: 100 }, Size { providers: 50, accounts: 10_000, jobs }]
    {
        let database = uses_postgres.then(|| Server::shared().database());
        let gateway = filled(&provider, database.as_ref(), size).await;
        let mut all = Vec::new();
        for (_, path) in QUESTIONS {
            all.push(median(|| gateway.admin("GET", path)).await);
        }
        // A search must not hold up what the page asks each second.
        let searching: Vec<_> = (0..20).map(|_| gateway.admin("GET", QUESTIONS[9].1).spawn()).collect();
        all.push(median(|| gateway.admin("GET", "/v1/overview")).await);
        searching.iter().for_each(|search| search.abort());
        times.push(all);
    }
    println!("{:42}{:>10}{:>10}{:>8}", "", "small", "large", "ratio");
    let names = QUESTIONS.iter().map(|(name, _)| *name).chain(["The overview, during searches"]);
    for (name, (small, large)) in names.zip(times[0].iter().zip(&times[1])) {
        println!("{name:42}{small:>10.1?}{large:>10.1?}{:>8.0}", large.div_duration_f64(*small));
    }
}

async fn filled(provider: &Provider, database: Option<&Database>, size: Size) -> Gateway {
    let store = database.map(|it| format!("postgres = '{}'\n", it.url)).unwrap_or_default();
    let table =
        |number| format!("[providers.p{number}]\nupstream = '{}'\nlimits = ['1000/hour']\n", provider.url());
    let mut gateway =
        Launch::config(&(store + &(0..size.providers).map(table).collect::<String>())).start().await;
    let address = gateway.listen;
    send_all(&gateway, size.jobs, move |number| {
        let call = Call::new(address, "POST", &format!("/p{}/orders", number % size.providers))
            .body(&[b'x'; 256][..]);
        let call = call.header("paceline-mode", "job").header("paceline-not-before", "24h");
        call.header("paceline-job-id", &format!("order-{number}-eu"))
    })
    .await;
    let of_account = move |number| {
        Call::new(address, "GET", "/p0/items").header("paceline-account", &format!("seller-{number}"))
    };
    send_all(&gateway, size.accounts, of_account).await;

    // Every account has called in every hour of the last 30 days.
    gateway.stop().await;
    let in_usage = |name: &str| {
        gateway.folder().path("data/usage").join(name).read_dir().unwrap().map(|it| it.unwrap().path())
    };
    let folder = in_usage("").find(|it| it.to_string_lossy().contains("/p0-")).unwrap();
    let hour = folder
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path())
        .max_by_key(|it| it.metadata().unwrap().len())
        .unwrap();
    let name =
        |hours| (Timestamp::now() - SignedDuration::from_hours(hours)).strftime("%FT%H.json").to_string();
    (2..30 * 24).for_each(|hours| std::fs::hard_link(&hour, folder.join(name(hours))).unwrap());
    gateway.restart().await;
    gateway.get("/p0/items").await;
    until("the days to be added up", async || {
        folder.join("days").read_dir().is_ok_and(|days| days.count() >= 29)
    })
    .await;
    gateway
}

async fn send_all(gateway: &Gateway, calls: usize, make: impl Fn(usize) -> Call + Copy + Send + 'static) {
    let (address, mut callers) = (gateway.listen, JoinSet::new());
    for caller in 0..CALLERS {
        callers.spawn(async move {
            let mut connection = Connection::to(address).await;
            for number in (caller..calls).step_by(CALLERS) {
                assert!(connection.send(make(number)).await.status < 300);
            }
        });
    }
    callers.join_all().await;
}

async fn median(call: impl Fn() -> Call) -> Duration {
    let mut times = Vec::new();
    for _ in 0..5 {
        let began = Instant::now();
        let answer = call().await;
        assert_eq!(answer.status, 200, "{}", answer.text());
        times.push(began.elapsed());
    }
    times.sort();
    times[2]
}
