//! Keys that the gateway holds, and keys that callers bring.

use paceline_stub::{Limit, Reply, Stub};

use crate::common::{
    HOUR, QUICK_RETRIES, expect_problem, expect_text, field, fields, in_turn, pause, resume, throttle,
    wait_for_queue,
};
use crate::support::{Gateway, Launch, Provider};

async fn with_three_keys(provider: &Provider, settings: &str) -> Gateway {
    let keys = "keys = [{ env = 'A' }, { env = 'B' }, { file = 'c.key', account = 'acme' }]";
    let config = provider.config(&format!("{keys}\nkey_header = 'X-Key: {{key}}'\n{settings}"));
    Launch::config(&config).env("A", "a").env("B", "b").file("c.key", "\u{feff}c\r\n").start().await
}

#[tokio::test]
async fn each_key_of_a_pool_adds_its_own_allowance() {
    let provider = Provider::start(Stub::builder().limit_per_header("X-Key", Limit::sliding(2, HOUR))).await;
    let gateway = with_three_keys(&provider, "limits = ['2/hour']").await;

    assert_eq!(in_turn(&gateway, "/api/x", 7).await, [200, 200, 200, 200, 200, 200, 429]);

    assert_eq!((provider.accepted(), provider.refused()), (6, 0));
}

#[tokio::test]
async fn a_limit_of_the_provider_spans_all_keys() {
    let provider = Provider::echo().await;
    let gateway =
        with_three_keys(&provider, "limits = ['2/hour', { rate = '4/day', scope = 'provider' }]").await;

    assert_eq!(in_turn(&gateway, "/api/x", 4).await, [200; 4]);

    expect_text(&expect_problem(&gateway.get("/api/x").await, 429, "wait_too_long"), &["4/day"]);
}

#[tokio::test]
async fn a_named_account_gets_its_key_in_place_of_the_callers() {
    let provider = Provider::echo().await;
    let gateway = with_three_keys(&provider, "").await;
    let of =
        |account| gateway.get("/api/x").header("paceline-account", account).header("x-key", "placeholder");

    assert_eq!((of("acme").await.status, of("acme").await.status), (200, 200));

    assert_eq!(fields(&provider, "x-key"), ["c", "c"]);
    expect_text(&expect_problem(&of("other").await, 400, "bad_header"), &["acme"]);
}

#[tokio::test]
async fn a_refused_key_is_paused_alone() {
    let provider = Provider::scripted([throttle("3600")]).await;
    let gateway = with_three_keys(&provider, "").await;

    assert_eq!(in_turn(&gateway, "/api/x", 5).await, [200; 5]);

    let keys = fields(&provider, "x-key");
    assert!(!keys[1..].contains(&keys[0]), "{keys:?}");
}

#[tokio::test]
async fn a_key_that_gets_401_is_rested_and_reported() {
    let revoked = |arrival: &_| Reply::status(if field(arrival, "x-key") == "a" { 401 } else { 200 });
    let provider = Provider::start(Stub::builder().respond(revoked)).await;
    let gateway = with_three_keys(&provider, "").await;

    assert_eq!(in_turn(&gateway, "/api/x", 9).await, [200; 9]);

    assert_eq!(fields(&provider, "x-key").iter().filter(|key| *key == "a").count(), 1);
    let keys = gateway.status("api").await["keys"].take();
    assert!(keys[0]["key"] == "env:A" && keys[0]["resting_s"].is_number() && keys[1]["resting_s"].is_null());
    expect_text(keys[0]["problem"].as_str().unwrap(), &["401"]);
}

#[tokio::test]
async fn a_retry_that_relies_on_an_idempotency_key_stays_on_its_account() {
    let provider = Provider::scripted([Reply::hang_up(), throttle("0.1"), Reply::status(503)]).await;
    let settings = format!("idempotency = {{ header = 'Idempotency-Key' }}\n{QUICK_RETRIES}");
    let gateway = with_three_keys(&provider, &settings).await;

    assert_eq!(gateway.post("/api/orders", "order").await.summary(), (200, "success", 4));

    let keys = fields(&provider, "x-key");
    assert!(keys.iter().all(|key| *key == keys[0]), "{keys:?}");
}

#[tokio::test]
async fn a_key_is_added_when_the_call_is_sent_and_not_when_it_joins_the_queue() {
    let provider = Provider::echo().await;
    let config = provider.config("keys = [{ file = 'key' }]");
    let gateway = Launch::config(&config).file("key", "old").start().await;
    pause(&gateway).await;
    let waiting = gateway.get("/api/x").spawn();
    wait_for_queue(&gateway, 1).await;

    gateway.folder().write("key", "new");
    gateway.reload(&config).await;
    resume(&gateway).await;

    assert_eq!(waiting.await.unwrap().status, 200);
    assert_eq!(fields(&provider, "authorization"), ["Bearer new"]);
}

#[tokio::test]
async fn a_command_is_run_once_for_its_key_and_again_on_a_401() {
    let provider = Provider::scripted([200, 200, 401].map(Reply::status)).await;
    let command = "keys = [{ command = ['sh', '-c', 'echo >> runs; echo key-$(($(wc -l < runs)))'] }]";
    let gateway = Gateway::start(&provider.config(command)).await;

    assert_eq!(in_turn(&gateway, "/api/x", 3).await, [200; 3]);

    assert_eq!(
        fields(&provider, "authorization"),
        ["Bearer key-1", "Bearer key-1", "Bearer key-1", "Bearer key-2"]
    );
}

#[tokio::test]
async fn a_command_that_fails_sends_nothing_and_shows_none_of_its_output() {
    let provider = Provider::echo().await;
    let command = "keys = [{ command = ['sh', '-c', 'echo HUSH; echo HUSH >&2; exit 3'] }]";
    let gateway = Gateway::start(&provider.config(command)).await;

    let detail = expect_problem(&gateway.get("/api/x").await, 502, "key_unavailable");

    expect_text(&detail, &["`sh` failed", "3"]);
    assert!(!(detail + &gateway.log()).contains("HUSH") && provider.arrivals().is_empty());
}

#[tokio::test]
async fn callers_own_keys_are_counted_apart_and_stored_nowhere() {
    let provider = Provider::echo().await;
    let mut gateway =
        Gateway::start(&provider.config("account_from = 'header:Authorization'\nlimits = ['1/day']")).await;
    let status_with =
        async |gateway: &Gateway, key| gateway.get("/api/x").header("authorization", key).await.status;

    for (key, status) in [("HUSH-1", 200), ("HUSH-1", 429), ("HUSH-2", 200)] {
        assert_eq!(status_with(&gateway, key).await, status);
    }
    gateway.restart().await;
    assert_eq!((status_with(&gateway, "HUSH-2").await, status_with(&gateway, "HUSH-3").await), (429, 200));

    assert_eq!(fields(&provider, "authorization"), ["HUSH-1", "HUSH-2", "HUSH-3"]);
    let shown = gateway.status("api").await.to_string() + &gateway.folder().everything_in("data");
    assert!(!shown.contains("HUSH"), "{shown}");
}
