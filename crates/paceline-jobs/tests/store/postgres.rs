//! The shared store: the contract, its format, and what happens between several processes.

use std::time::Duration;

use paceline_jobs::store::{Action, Filter, Inserted, Notification, Postgres, PostgresSettings, Room, Step};
use paceline_jobs::{NewJob, Progress, State, StoreError};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::server::{Database, Server};
use crate::{Bench, FLOW, Home, answer, at, doubted, end, ids, job, ordered};

pub const KEY: &str = "dGhpcnR5LXR3byBieXRlcyBvZiB0aGUgb2xkIGtleSE=";
pub const SHORT: Duration = Duration::from_secs(1);
/// No lease lapses, and no rescan comes, while a test runs.
pub const LONG: Duration = Duration::from_secs(3600);
const TIMEOUT: Duration = Duration::from_secs(60);

crate::contract::suite!(Server::shared().database());

impl Home for Database {
    async fn open(&self) -> Bench {
        let store = self.node(SHORT).await;
        self.until("SELECT count(*) FROM paceline.jobs WHERE leased", "0").await;
        store
    }
}

impl Database {
    pub fn settings(&self, lease: Duration) -> PostgresSettings {
        let (url, encryption_keys) = (self.url.clone(), vec![KEY.into()]);
        PostgresSettings { url, password: None, ca_file: None, encryption_keys, lease, connections: 4 }
    }

    /// Opens the store beside any others that have it open.
    pub async fn node(&self, lease: Duration) -> Bench {
        open(&self.settings(lease)).await.unwrap()
    }

    pub async fn until(&self, sql: &str, rows: &str) {
        until(sql, async || self.sql(sql) == rows).await;
    }
}

pub async fn open(settings: &PostgresSettings) -> Result<Bench, String> {
    Postgres::open(settings).await.map(|store| Bench(Box::new(store))).map_err(|error| error.to_string())
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(TIMEOUT, wait).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
}

async fn hears(store: &Bench, wanted: impl Fn(&Notification) -> bool) {
    let listen = async { while !store.0.notifications().await.iter().any(&wanted) {} };
    timeout(TIMEOUT, listen).await.expect("the news never came");
}

#[tokio::test]
async fn a_store_of_the_first_format_is_read() {
    let home = Server::shared().database();
    home.sql(include_str!("postgres-format-1.sql"));
    let store = home.open().await;
    let done = store.job("done").await.unwrap();
    assert!(done.state == State::Done && store.0.answer(done.seq).await.unwrap() == Some(answer()));

    let sending = store.claim_only("sending").await;
    assert!(sending.request == job("").request && sending.progress == doubted());
    store.record(sending.lease, end(State::Done)).await;
    store.claim_only("behind").await;
    assert_eq!(ids(&store.claim(60).await), ["later"]);
    let counts = store.0.summary().await.unwrap();
    assert_eq!(
        counts.iter().map(|it| (it.state, it.jobs)).collect::<Vec<_>>(),
        [(State::Done, 2), (State::Waiting, 2)]
    );
}

#[tokio::test]
async fn a_store_of_the_second_format_is_read() {
    let home = Server::shared().database();
    home.sql(include_str!("postgres-format-2.sql"));
    crate::contract::expect_format_2(&home).await;
}

#[tokio::test]
async fn a_store_of_the_third_format_is_read() {
    let home = Server::shared().database();
    home.sql(include_str!("postgres-format-3.sql"));
    crate::replacing::expect_format_3(&home).await;
}

#[tokio::test]
async fn a_store_of_the_fourth_format_is_read() {
    let home = Server::shared().database();
    home.sql(include_str!("postgres-format-4.sql"));
    crate::operating::expect_format_4(&home).await;
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_as_it_is() {
    let home = Server::shared().database();
    home.sql("CREATE SCHEMA paceline; CREATE TABLE paceline.format AS SELECT 999 AS version");
    assert!(open(&home.settings(LONG)).await.err().unwrap().contains("upgrade Paceline"));
    assert_eq!(home.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'paceline'"), "format");
}

#[tokio::test]
async fn gateways_that_start_together_make_one_schema() {
    let home = Server::shared().database();
    let nodes = tokio::join!(home.node(LONG), home.node(LONG), home.node(LONG), home.node(LONG));
    nodes.0.add(job("a")).await;
    nodes.3.claim_only("a").await;
    assert_eq!(home.sql("SELECT version FROM paceline.format ORDER BY 1"), "1\n2\n3\n4");
}

#[tokio::test]
async fn a_lease_is_renewed_for_as_long_as_its_holder_lives() {
    let home = Server::shared().database();
    let holder = home.node(SHORT).await;
    holder.add(job("a")).await;
    let lease = holder.claim_only("a").await.lease;
    let first = home.sql("SELECT leased_until FROM paceline.jobs");
    home.until(&format!("SELECT leased AND leased_until > {first} + 2000 FROM paceline.jobs"), "t").await;
    assert!(holder.record(lease, end(State::Done)).await);
}

#[tokio::test]
async fn a_holder_that_was_taken_over_can_record_nothing() {
    let home = Server::shared().database();
    let (frozen, other) = (home.node(LONG).await, home.node(SHORT).await);
    let steps = [Step::Sending(doubted()), Step::Unsent(Progress::default()), end(State::Stopped)];
    for (step, id) in steps.into_iter().zip(["a", "b", "c"]) {
        frozen.add(job(id)).await;
        let old = frozen.claim_only(id).await.lease;
        assert!(frozen.record(old, Step::Sending(doubted())).await && frozen.0.holds(old));
        home.sql("UPDATE paceline.jobs SET leased_until = 0");
        until("the take-over", async || other.job(id).await.unwrap().state == State::Waiting).await;

        let new = other.claim_only(id).await;
        assert_eq!(new.progress, doubted());
        assert!(!frozen.record(old, step).await && !frozen.0.holds(old));
        assert!(other.record(new.lease, end(State::Done)).await);
    }
}

#[tokio::test]
async fn each_hears_what_the_others_do() {
    let home = Server::shared().database();
    let (one, other) = (home.node(LONG).await, home.node(LONG).await);
    let later = one.add(NewJob { not_before: Some(at(9)), ..job("later") }).await;
    hears(&other, |notifications| *notifications == Notification::Due(FLOW, at(9))).await;
    other.change("later", Action::Cancel).await.unwrap();
    hears(&one, |notifications| *notifications == Notification::Recalled(later.seq)).await;

    let done = one.add(job("done")).await;
    other.record(other.claim_only("done").await.lease, end(State::Done)).await;
    other.0.close().await;
    hears(&one, |notifications| *notifications == Notification::Settled(done.seq)).await;
}

#[tokio::test]
async fn a_locked_job_is_passed_over_and_a_frozen_transaction_is_ended() {
    let home = Server::shared().database();
    let store = home.node(LONG).await;
    for id in ["locked", "free"] {
        store.add(job(id)).await;
    }
    let (locker, connection) = tokio_postgres::connect(&home.url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    locker.batch_execute("BEGIN; SELECT FROM paceline.jobs WHERE id = 'locked' FOR UPDATE").await.unwrap();
    store.claim_only("free").await;

    // The change gets its lock only once it is no longer polled, as if its gateway had frozen just then.
    let mut frozen = Box::pin(store.change("locked", Action::Cancel));
    let is_waiting = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = '{}' AND wait_event_type = 'Lock'",
        home.name
    );
    tokio::select! {
        _ = &mut frozen => panic!("the lock held up nothing"),
        () = home.until(&is_waiting, "1") => {}
    }
    locker.batch_execute("COMMIT").await.unwrap();
    until("the frozen lock to go", async || ids(&store.claim(0).await) == ["locked"]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ordered_jobs_that_arrive_and_end_everywhere_at_once_go_one_at_a_time() {
    const EACH: usize = 40;
    let home = Server::shared().database();
    let (mut tasks, sent) = (JoinSet::new(), std::sync::Arc::new(std::sync::Mutex::new(Vec::new())));
    for node in 0..3 {
        let (store, sent) = (home.node(LONG).await, sent.clone());
        tasks.spawn(async move {
            let mut left = 0..EACH;
            while sent.lock().unwrap().len() < 3 * EACH {
                let claimed = store.claim(0).await;
                assert!(claimed.len() <= 1);
                // The queue is kept short, so that a job often arrives just as the last one ends.
                match (claimed.first(), left.next()) {
                    (None, None) => sleep(Duration::from_millis(2)).await,
                    (claimed, next) => {
                        let add = async {
                            if let Some(number) = next {
                                store.add(ordered(&format!("{node}-{number}"))).await;
                            }
                        };
                        let finish = async {
                            if let Some(claimed) = claimed {
                                sent.lock().unwrap().push(claimed.job.seq);
                                assert!(store.record(claimed.lease, end(State::Done)).await);
                            }
                        };
                        tokio::join!(add, finish);
                    }
                }
            }
        });
    }
    timeout(TIMEOUT, tasks.join_all()).await.expect("a job was left behind one that had ended");
    assert!(sent.lock().unwrap().is_sorted());
}

#[tokio::test]
async fn one_id_from_two_gateways_at_once_is_one_job() {
    let home = Server::shared().database();
    let (one, other) = (home.node(LONG).await, home.node(LONG).await);
    for id in (0..20).map(|id| id.to_string()) {
        let both =
            tokio::join!(one.0.insert(job(&id), u64::MAX, at(0)), other.0.insert(job(&id), u64::MAX, at(0)));
        match (both.0.unwrap(), both.1.unwrap()) {
            (Inserted::New(new, _), Inserted::Repeat(repeat))
            | (Inserted::Repeat(repeat), Inserted::New(new, _)) => {
                assert_eq!(new, repeat);
            }
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn counts_outlast_the_connections_that_made_them() {
    let home = Server::shared().database();
    home.node(LONG).await.add(job("a")).await;
    let store = home.node(SHORT).await;
    home.until("SELECT backend, jobs FROM paceline.counts", "0|1").await;
    store.change("a", Action::Cancel).await.unwrap();
    store.0.purge(at(1)).await.unwrap();
    assert_eq!(home.sql("SELECT sum(jobs), sum(bytes) FROM paceline.counts"), "0|0");
    assert_eq!(home.sql("SELECT count(*) FROM paceline.payloads"), "0");
}

#[tokio::test]
async fn an_outage_longer_than_a_lease_costs_no_job_and_no_result() {
    let mut server = Server::start("", &[]);
    let home = server.database();
    let holder = home.node(2 * SHORT).await;
    holder.add(job("a")).await;
    let lease = holder.claim_only("a").await.lease;
    holder.record(lease, Step::Sending(doubted())).await;

    server.crash();
    let newcomer = home.node(2 * SHORT).await;
    until("the lease to be in doubt", async || !holder.0.holds(lease)).await;
    for store in [&holder, &newcomer] {
        let refusal = store.0.insert(job("b"), u64::MAX, at(0)).await;
        assert!(matches!(&refusal, Err(StoreError::Failed(why)) if why.contains("try again")), "{refusal:?}");
    }
    sleep(SHORT).await;
    server.restart();

    until("the newcomer to join", async || newcomer.0.list(Filter::default(), 1).await.is_ok()).await;
    assert!(newcomer.0.claim(FLOW, Room { jobs: 9, bytes: 9 }, at(0)).await.unwrap().jobs.is_empty());
    assert!(holder.record(lease, end(State::Done)).await);
}

#[tokio::test]
async fn an_insert_that_is_cut_off_says_that_the_job_may_be_stored() {
    let home = Server::shared().database();
    let store = home.node(LONG).await;
    home.sql(
        "CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5); RETURN new; END';
         CREATE TRIGGER cut BEFORE INSERT ON paceline.jobs FOR EACH ROW WHEN (new.id = 'cut') EXECUTE FUNCTION cut()",
    );
    let cut = store.0.insert(job("cut"), u64::MAX, at(0)).await;
    assert!(matches!(&cut, Err(StoreError::Unsure(why)) if why.contains("Paceline-Job-Id: cut")), "{cut:?}");
    store.add(job("next")).await;
}
