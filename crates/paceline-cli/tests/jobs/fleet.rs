//! Several gateways on one PostgreSQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use paceline_stub::{Reply, Stub, Tls};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use crate::fleet_run::FleetRun;
use crate::server::{Database, Server};
use crate::support::{Call, Folder, Gateway, Launch, Provider, ms, patiently, signal, until};
use crate::{KEYED, standing, time};

/// With this lease nothing lapses and nothing is rescanned, so only news can tell one gateway of another.
const LONG: &str = "1h";
const SHORT: &str = "2s";

pub fn setting(lease: &str) -> String {
    format!(
        "postgres = {{ url.env = 'DATABASE_URL', lease = '{lease}', encryption_keys = [{{ file = 'key' }}] }}\n"
    )
}

pub fn member(database: &Database, config: &str) -> Launch {
    Launch::config(config).env("DATABASE_URL", &database.url).file("key", "k".repeat(44))
}

async fn join(database: &Database, lease: &str, config: &str) -> Gateway {
    member(database, &(setting(lease) + config)).start().await
}

/// A gateway with another provider, which answers for jobs and gives back any that it claims.
async fn bystander(database: &Database, provider: &Provider) -> Gateway {
    join(database, LONG, &provider.config("").replace("providers.api", "providers.other")).await
}

#[tokio::test]
async fn any_gateway_answers_for_any_job() {
    let provider =
        Provider::scripted([Reply::hang_up(), Reply::hang_up(), Reply::status(201).body("made")]).await;
    let database = Server::shared().database();
    let (sender, other) =
        (join(&database, LONG, &provider.config("")).await, bystander(&database, &provider).await);
    for id in ["resolved", "retried"] {
        sender.post("/api/x", "").job(id).queued().await;
        assert_eq!(other.get(&format!("/_paceline/v1/jobs/{id}?wait=5min")).await.json()["state"], "review");
    }
    assert_eq!(other.admin("POST", "/v1/jobs/resolved/resolve").await.json()["state"], "done");
    other.admin("POST", "/v1/jobs/retried/retry").await;
    let answer = other.get("/_paceline/v1/jobs/retried/response?wait=5min").await;
    assert_eq!((answer.summary(), answer.text()), ((201, "success", 2), "made"));

    sender.get("/api/x").job("cancelled").header("paceline-not-before", "1h").queued().await;
    let poll = sender.get("/_paceline/v1/jobs/cancelled?wait=5min").spawn();
    sender.job("cancelled").await;
    other.call("DELETE", "/_paceline/v1/jobs/cancelled").await;
    assert_eq!(poll.await.unwrap().json()["state"], "cancelled");
    let (here, there) =
        (sender.admin("GET", "/v1/jobs").await.json(), other.admin("GET", "/v1/jobs").await.json());
    assert!(here == there && here["jobs"].as_array().unwrap().len() == 3, "{here} {there}");
}

#[tokio::test]
async fn gateways_share_the_work_keep_order_and_deliver_each_result_once() {
    let (provider, receiver) =
        (Provider::start(Stub::builder().latency(ms(20))).await, Provider::echo().await);
    let config =
        provider.config(&format!("[webhooks.shop]\nurl = '{}'\nsecret.file = 'key'", receiver.url()));
    let database = Server::shared().database();
    let gateways = [join(&database, LONG, &config).await, join(&database, LONG, &config).await];
    for id in 0..20 {
        let put = gateways[id % 2].call("PUT", &format!("/api/stock?{id}")).job(&id.to_string());
        put.header("paceline-order", "sku").header("paceline-notify", "shop").queued().await;
    }
    let jobs = crate::kill_run::ended_jobs(&gateways[0]).await;
    assert_eq!(provider.targets(), (0..20).map(|id| format!("/stock?{id}")).collect::<Vec<_>>());
    assert_eq!((provider.most_in_flight(), receiver.arrivals().len(), jobs.len()), (1, 20, 40));
}

#[tokio::test]
async fn a_gateway_that_stops_hands_its_jobs_over_at_once() {
    let (provider, database) = (Provider::echo().await, Server::shared().database());
    let mut leaver = join(&database, LONG, &provider.config("limits = ['1/min']\nmax_wait = '1h'")).await;
    leaver.get("/api/spender").await;
    Call::all((0..5).map(|id| leaver.post("/api/x", "").job(&id.to_string()))).await;
    until("the claims", async || database.sql("SELECT count(*) FROM paceline.jobs WHERE leased") == "5")
        .await;

    let heir = join(&database, LONG, &provider.config("")).await;
    assert!(leaver.stop().await.success());
    for id in 0..5 {
        assert_eq!(standing(&heir.settled(&id.to_string()).await), ("done", 1));
    }
}

#[tokio::test]
async fn a_gateway_that_froze_with_its_answer_unread_cannot_overwrite_a_newer_result() {
    for (settings, end) in [(KEYED, ("done", 2)), ("", ("review", 1))] {
        let to_freeze = Arc::new(AtomicU32::new(0));
        let pid = Arc::clone(&to_freeze);
        let provider = Provider::start(Stub::builder().idempotency("Idempotency-Key").respond(move |_| {
            if let pid @ 1.. = pid.swap(0, Ordering::Relaxed) {
                signal(pid, Signal::STOP);
            }
            Reply::status(201)
        }))
        .await;
        let database = Server::shared().database();
        let frozen = join(&database, SHORT, &provider.config(settings)).await;
        to_freeze.store(frozen.pid(), Ordering::Relaxed);
        // The acknowledgement may be frozen too.
        let accepted = frozen.post("/api/x", "").job("1").spawn();
        provider.wait_for_arrivals(1).await;

        let other = join(&database, SHORT, &provider.config(settings)).await;
        let newer = other.settled("1").await;
        assert_eq!(standing(&newer), end);
        frozen.signal(Signal::CONT);
        frozen.wait_for_log("lease had ended before its answer").await;
        accepted.await.unwrap();
        assert_eq!((frozen.job("1").await, provider.effects()), (newer, 1));
    }
}

#[tokio::test]
async fn a_gateway_that_froze_before_writing_does_not_send_when_it_wakes() {
    let provider = Provider::start_tls(Stub::builder(), Tls::new().http1_only()).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let pass_on = async |mut caller: TcpStream| {
        let _ =
            copy_bidirectional(&mut caller, &mut TcpStream::connect(provider.server.addr()).await.unwrap())
                .await;
    };
    let config = format!(
        "{}[providers.api]\nupstream = 'https://{}'\nca_file = 'ca.pem'\nconnect_timeout = '1h'",
        setting(SHORT),
        relay.local_addr().unwrap()
    );
    let database = Server::shared().database();
    let start = || member(&database, &config).file("ca.pem", provider.server.ca_pem().unwrap()).start();

    // It is frozen in its handshake, with the attempt on record and the request unwritten.
    let frozen = start().await;
    frozen.call("PUT", "/api/stock").job("1").queued().await;
    let (stale, _) = patiently("a connection", relay.accept()).await.unwrap();
    frozen.signal(Signal::STOP);
    let other = start().await;
    let fresh = async { pass_on(relay.accept().await.unwrap().0).await };
    let newer = tokio::select! {
        newer = other.settled("1") => newer,
        () = fresh => other.settled("1").await,
    };
    assert_eq!(standing(&newer), ("done", 2));

    frozen.signal(Signal::CONT);
    patiently("the stale connection to close", pass_on(stale)).await;
    assert_eq!((frozen.job("1").await, provider.arrivals().len()), (newer, 1));
}

#[tokio::test]
async fn while_postgres_is_away_jobs_get_503_held_calls_go_on_and_nothing_is_lost() {
    let (provider, mut server) = (Provider::echo().await, Server::start("", &[]));
    let database = server.database();
    let logging =
        |config: &str| member(&database, &(setting(SHORT) + config)).env("PACELINE_LOG", "debug").start();
    let running = logging(&provider.config("")).await;
    running.admin("POST", "/v1/providers/api/pause").await;
    running.post("/api/before", "").job("before").queued().await;

    server.crash();
    running.admin("POST", "/v1/providers/api/resume").await;
    let newcomer = logging(&provider.config("")).await;
    for gateway in [&running, &newcomer] {
        for refused in [
            gateway.post("/api/during", "").job("during").await,
            gateway.get("/_paceline/v1/jobs/before").await,
        ] {
            assert_eq!((refused.status, &refused.json()["code"]), (503, &json!("store_unavailable")));
            assert!(refused.text().contains("PostgreSQL") && !refused.text().contains(&server.password));
        }
        assert_eq!(gateway.get("/api/held").await.status, 200);
    }
    assert_eq!(provider.targets(), ["/held", "/held"]);

    server.restart();
    for gateway in [&running, &newcomer] {
        gateway.wait_for_log("PostgreSQL is back").await;
        assert_eq!(gateway.post("/api/during", "").job("during").await.status, 202);
        for id in ["before", "during"] {
            assert_eq!(standing(&gateway.settled(id).await), ("done", 1));
        }
        assert!(!gateway.log().contains(&server.password));
    }
    assert_eq!(provider.arrivals().len(), 4);
}

#[tokio::test]
async fn a_change_that_nobody_announced_is_found() {
    let (provider, database) = (Provider::echo().await, Server::shared().database());
    let gateway = join(&database, SHORT, &provider.config("")).await;
    gateway.get("/api/x").job("1").header("paceline-not-before", "1h").queued().await;
    database.sql("UPDATE paceline.jobs SET due = 0");
    assert_eq!(standing(&gateway.settled("1").await), ("done", 1));
}

#[tokio::test]
async fn time_comes_from_the_server() {
    for hours in [5, -5] {
        let (provider, database) = (Provider::echo().await, Server::shared().database());
        let mut gateway = join(&database, LONG, &provider.config("")).await;
        database.sql(&format!(
            "CREATE OR REPLACE FUNCTION paceline.now_ms() RETURNS bigint LANGUAGE sql
             AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint + {hours} * 3600000'"
        ));
        gateway.restart().await;
        let began = jiff::Timestamp::now();
        let call = gateway.get("/api/x").job("1").header("paceline-deadline", "1h");
        call.header("paceline-not-before", "1s").queued().await;
        let job = gateway.settled("1").await;
        assert!(standing(&job) == ("done", 1) && began.duration_until(jiff::Timestamp::now()).as_secs() >= 1);
        assert_eq!(
            (began.duration_until(time(&job["updated_at"])).as_secs_f64() / 3600.0).round(),
            f64::from(hours)
        );
    }
}

#[tokio::test]
async fn credentials_reach_the_database_only_encrypted() {
    let (provider, database) = (Provider::echo().await, Server::shared().database());
    let keyless = Gateway::start(&format!("postgres = '{}'\n{}", database.url, provider.config(""))).await;
    let secretive = |gateway: &Gateway, id| {
        gateway.post("/api/hunter2?k=hunter2", "hunter2").header("authorization", "hunter2").job(id)
    };
    let refused = secretive(&keyless, "1").await;
    assert!(refused.status == 400 && refused.text().contains("postgres.encryption_keys"), "{refused:?}");
    keyless.post("/api/plain", "").header("idempotency-key", "1").job("plain").queued().await;
    keyless.settled("plain").await;
    drop(keyless);

    let launch = Launch::config(&provider.config("")).env("PACELINE_POSTGRES", &database.url);
    let gateway = launch.env("PACELINE_ENCRYPTION_KEY", &"k".repeat(44)).start().await;
    secretive(&gateway, "waiting").header("paceline-not-before", "1h").queued().await;
    secretive(&gateway, "echoed").queued().await;
    assert!(gateway.get("/_paceline/v1/jobs/echoed/response?wait=5min").await.text().contains("hunter2"));
    let dump = database.dump();
    assert!(dump.contains("/plain") && !dump.contains("hunter2"), "{dump}");
    assert!(
        gateway.reload(&(setting(LONG) + &provider.config(""))).await.contains("`postgres` cannot change")
    );
}

#[tokio::test]
async fn a_mistake_in_the_setting_is_named_and_no_secret_is_quoted() {
    let (provider, server) = (Provider::echo().await, Server::shared());
    let database = server.database();
    let running = join(&database, LONG, &provider.config("")).await;
    running.get("/api/x").job("1").header("paceline-not-before", "1h").queued().await;
    let (url, wrong_password) = (&database.url, database.url.replace(&server.password, "hunter2"));
    for (command, postgres, cause) in [
        ("serve", format!("'{wrong_password}'"), "password authentication failed"),
        ("serve", format!("'{url}'"), "this gateway has none"),
        (
            "serve",
            format!("{{ url = '{url}', encryption_keys = [{{ file = 'wrong' }}] }}"),
            "this gateway has only",
        ),
        ("check", format!("{{ url = '{url}', encryption_keys = [{{ file = 'short' }}] }}"), "openssl rand"),
        ("check", format!("{{ url = '{url}', encryption_keys = ['hunter2'] }}"), "secrets are not written"),
        ("check", format!("{{ url = '{url}', password.file = 'absent' }}"), "`postgres.password`"),
        ("check", format!("{{ url = '{url}', ca_file = 'short' }}"), "holds no certificate"),
        ("check", format!("{{ url = '{url}', lease = '10ms' }}"), "`lease`"),
        ("check", format!("'{}'", wrong_password.replace("hunter2", "x@hunter2")), "percent-encoded"),
    ] {
        let folder = Folder::new();
        folder.write("etc/wrong", "w".repeat(44));
        folder.write("etc/short", "hunter2");
        folder.write(
            "etc/p.toml",
            format!("listen = 0\nadmin = 0\npostgres = {postgres}\n{}", provider.config("")),
        );
        let output = folder.run(&[command, "--config", "etc/p.toml"]);
        assert!(output.status == Some(2) && output.stderr.contains(cause), "{cause}: {output:?}");
        assert!(
            !output.stderr.contains("hunter2") && !output.stderr.contains(&server.password),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn kills_freezes_and_a_crash_of_postgres_lose_and_double_nothing() {
    for keyed in [true, false] {
        // The run asserts its own promises; this is that it was a real trial of them.
        let tally = FleetRun { jobs: 300, kills: 2, keyed, seed: 1 }.run().await;
        assert!(tally.repeated + tally.review > 0, "no mishap met a write in flight: {tally:?}");
    }
}
