//! `/_paceline/v1/permits`.

use std::time::Instant;

use paceline_stub::Reply;
use serde_json::{Value, json};

use crate::support::{Answer, Gateway, Launch, Provider, ms};

const PERMITS: &str = "/_paceline/v1/permits";

async fn gateway(settings: &str) -> Gateway {
    Gateway::start(&Provider::echo().await.config(settings)).await
}

async fn post(gateway: &Gateway, target: &str, body: Value) -> Answer {
    gateway.call("POST", target).json(&body).await
}

#[tokio::test]
async fn a_reported_refusal_pauses_everyone_and_the_call_goes_on() {
    let gateway = gateway("").await;
    let permit = post(&gateway, PERMITS, json!({ "method": "get", "path": "/items" })).await;
    let (location, refused) = (permit.header("location"), Instant::now());
    let advice =
        post(&gateway, location, json!({ "status": 429, "headers": { "Retry-After": "0.3" } })).await.json();
    assert_eq!((&advice["outcome"], &advice["waitSeconds"]), (&json!("retry"), &json!(0.3)));

    assert_eq!(post(&gateway, &format!("{location}/retry"), json!({})).await.status, 201);
    assert!(refused.elapsed() >= ms(300));
    let advice =
        post(&gateway, location, json!({ "status": 429, "headers": { "Retry-After": "900" } })).await.json();
    assert_eq!((&advice["outcome"], &advice["attempts"]), (&json!("defer"), &json!(2)));
    assert_eq!(gateway.get("/api/items").await.summary(), (429, "defer", 0));
    assert_eq!(post(&gateway, location, json!({ "status": 200 })).await.status, 404);
}

#[tokio::test]
async fn an_abandoned_permit_frees_its_slot_and_stays_counted() {
    let gateway = gateway("concurrency = 1\nlimits = ['2/day']").await;
    let began = Instant::now();
    assert_eq!(post(&gateway, PERMITS, json!({ "ttl": "300ms" })).await.status, 201);
    let second = post(&gateway, PERMITS, json!({})).await;
    assert!(second.status == 201 && began.elapsed() >= ms(300));
    assert_eq!(post(&gateway, PERMITS, json!({})).await.summary(), (429, "defer", 0));

    assert_eq!(gateway.call("DELETE", second.header("location")).await.status, 204);
    assert_eq!(
        post(&gateway, PERMITS, json!({})).await.status,
        201,
        "a permit that is given back is refunded"
    );
}

#[tokio::test]
async fn a_ttl_may_be_a_number_of_seconds() {
    let gateway = gateway("").await;
    for (ttl, seconds) in [(json!(90), 90.0), (json!(1.5), 1.5), (json!("2min"), 120.0)] {
        assert_eq!(post(&gateway, PERMITS, json!({ "ttl": ttl })).await.json()["ttlSeconds"], seconds);
    }
    for ttl in [json!(-1), json!(3601), json!(1e300), json!(true)] {
        assert_eq!(post(&gateway, PERMITS, json!({ "ttl": ttl })).await.status, 400, "{ttl}");
    }
}

#[tokio::test]
async fn a_permit_belongs_to_its_caller() {
    let callers = "callers.a.token.env = 'A'\ncallers.b.token.env = 'B'\n";
    let config = format!("{callers}{}", Provider::echo().await.config(""));
    let gateway = Launch::config(&config).env("A", "token-a").env("B", "token-b").start().await;
    let permit = gateway.call("POST", PERMITS).header("Paceline-Token", "token-a").await;
    for (token, status) in [("token-b", 404), ("token-a", 200)] {
        let report = gateway.call("POST", permit.header("location")).header("Paceline-Token", token);
        assert_eq!(report.json(&json!({ "status": 200 })).await.status, status);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_python_example_waits_out_a_refusal() {
    let provider = Provider::scripted([Reply::status(429).header("Retry-After", "1")]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/permits.py");
    let mut python = tokio::process::Command::new("python3");
    let output = python
        .args([example, &gateway.url(""), &provider.url()])
        .env("NO_PROXY", "*")
        .output()
        .await
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "200\n",
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let arrivals = provider.arrivals();
    assert!(arrivals[1].at - arrivals[0].at >= ms(1000));
}
