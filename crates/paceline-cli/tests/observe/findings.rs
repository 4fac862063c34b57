//! Findings from real traffic. The core's tests hold each rule's thresholds and near misses.

use std::time::{Duration, SystemTime};

use paceline_stub::{Dialect, Limit, Reply, Stub};
use serde_json::{Value, json};

use crate::support::{Call, Gateway, Launch, Provider, ms, until};
use crate::{HOUR, brief_refusal, findings};

/// The summary of the finding with this code, once it is raised.
async fn raised(gateway: &Gateway, code: &str) -> String {
    let mut found = None;
    until(code, async || {
        found = findings(gateway).await.into_iter().find(|finding| finding["code"] == code);
        tokio::time::sleep(ms(100)).await;
        found.is_some()
    })
    .await;
    found.unwrap()["summary"].as_str().unwrap().to_owned()
}

fn flood(gateway: &Gateway, calls: usize) {
    (0..calls).for_each(|page| drop(tokio::spawn(gateway.get(&format!("/api/items?page={page}")).open())));
}

#[tokio::test]
async fn a_refused_account_is_named_with_the_caller_that_does_it() {
    let answer = |arrival: &paceline_stub::Arrival| match &*arrival.target {
        "/greedy" => brief_refusal(),
        _ => Reply::status(200),
    };
    let provider = Provider::start(Stub::builder().respond(answer)).await;
    let callers = "callers.cron.token = { env = 'CRON' }\ncallers.shop.token = { env = 'SHOP' }\n";
    let config = format!("{callers}{}", provider.config("retry = { attempts = 1 }"));
    let gateway =
        Launch::config(&config).env("CRON", "cron-token-0123456789").env("SHOP", "shop-token-0123456789");
    let gateway = gateway.start().await;
    let call = |caller: &str, target| {
        gateway.get(target).header("paceline-token", &format!("{caller}-token-0123456789"))
    };

    Call::all((0..15).map(|_| call("shop", "/api/items"))).await;
    for _ in 0..4 {
        call("cron", "/api/greedy").await;
    }
    assert_eq!(findings(&gateway).await, [] as [Value; 0]);
    call("cron", "/api/greedy").await;
    let summary = raised(&gateway, "key_refused").await;
    assert!(summary.contains("25% of its recent attempts (5 of 20). The caller cron sent 5"), "{summary}");
    let refusal = &gateway.status("api").await["refusals"][0];
    assert_eq!((&refusal["status"], &refusal["caller"]), (&json!(429), &json!("cron")));
}

#[tokio::test]
async fn needless_waits_are_found_and_needed_ones_are_not() {
    let start = async |stub: paceline_stub::Builder, settings| {
        let provider = Provider::start(stub).await;
        let gateway = Gateway::start(&provider.config(settings)).await;
        flood(&gateway, 150);
        (gateway, provider)
    };
    let minute = Duration::from_secs(60);
    let stating = |limit, dialect| Stub::builder().limit(limit).dialect(dialect);
    let exact = start(stating(Limit::bucket(240, minute, 240), Dialect::Openai), "limits = ['4/s']").await;
    let timid = start(stating(Limit::fixed(1200, minute), Dialect::Legacy), "limits = ['4/s']").await;
    let capped = start(Stub::builder().latency(ms(250)), "limits = ['100/s']\nconcurrency = 1").await;

    assert!(raised(&timid.0, "unused_quota").await.contains("the limit 4/s of the account"));
    assert!(raised(&capped.0, "concurrency_bound").await.contains("`concurrency`"));
    assert_eq!(findings(&exact.0).await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_second_user_of_the_key_is_found() {
    let provider =
        Provider::start(Stub::builder().limit(Limit::fixed(1000, HOUR)).dialect(Dialect::Ietf)).await;
    let gateway = Gateway::start(&provider.config("")).await;
    let direct = provider.url().trim_start_matches("http://").trim_end_matches('/').parse().unwrap();
    for _ in 0..3 {
        gateway.get("/api/items").await;
    }
    assert!(findings(&gateway).await.iter().all(|finding| finding["code"] != "shared_key"));
    Call::all((0..30).map(|_| Call::new(direct, "GET", "/items"))).await;
    gateway.get("/api/items").await;
    assert!(raised(&gateway, "shared_key").await.contains("the quota limit-1"));
}

#[tokio::test]
async fn a_spent_quota_is_found() {
    let provider = Provider::start(Stub::builder().limit(Limit::fixed(3, HOUR)).dialect(Dialect::Ietf)).await;
    let gateway = Gateway::start(&provider.config("")).await;
    for _ in 0..3 {
        gateway.get("/api/items").await;
    }
    assert!(raised(&gateway, "quota_running_out").await.contains("is spent, and resets in"));
}

#[tokio::test]
async fn roll_ups_outlast_a_restart_and_show_trends() {
    let provider = Provider::echo().await;
    let mut gateway = Gateway::start(&provider.config("")).await;
    Call::all((0..5).map(|_| gateway.get("/api/items"))).await;
    assert!(gateway.stop().await.success());
    let file = gateway.folder().path("data/rollups").read_dir().unwrap().next().unwrap().unwrap().path();
    let saved: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    assert_eq!(
        saved["hours"].as_array().unwrap().iter().map(|hour| hour["calls"].as_u64().unwrap()).sum::<u64>(),
        5
    );

    let this_hour = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600;
    let hour = |age: u64| {
        let waited_s = if age <= 72 { 400 } else { 100 };
        json!({ "start": (this_hour - age) * 3600, "calls": 100, "opening_calls": 90, "waited_s": waited_s, "refused": 0 })
    };
    std::fs::write(
        file,
        json!({ "format": 1, "hours": (1..=240).map(hour).collect::<Vec<_>>() }).to_string(),
    )
    .unwrap();
    gateway.restart().await;
    assert!(raised(&gateway, "wait_rising").await.contains("from 1.0 s to 4.0 s"));
    assert!(raised(&gateway, "hourly_spike").await.contains("90% of the calls"));
}

#[tokio::test]
async fn held_calls_show_an_outage_and_its_end_and_are_never_held_back_by_it() {
    let provider = Provider::scripted((0..6).map(|_| Reply::status(502))).await;
    let gateway = Gateway::start(&provider.config("")).await;
    for _ in 0..6 {
        assert_eq!(gateway.post("/api/orders", "").await.status, 502);
    }
    let summary = raised(&gateway, "provider_down").await;
    assert!(summary.contains("down since 2") && summary.ends_with("it answers 502."), "{summary}");
    let down = gateway.status("api").await["down"].take();
    assert_eq!((&down["cause"], &down["failures"]), (&json!("server_error"), &json!(6)));
    let is_down = async |value| {
        let line = format!("paceline_provider_down{{provider=\"api\"}} {value}");
        gateway.admin("GET", "/metrics").await.text().contains(&line)
    };
    assert!(is_down(1).await);

    assert_eq!(gateway.post("/api/orders", "").await.status, 200);
    assert!(is_down(0).await && gateway.status("api").await["down"].is_null());
}

#[tokio::test]
async fn a_stopped_job_is_a_finding_until_it_is_retried() {
    let provider = Provider::scripted([Reply::status(422)]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    gateway.post("/api/orders", "").header("paceline-mode", "job").header("paceline-job-id", "a").await;
    assert_eq!(raised(&gateway, "jobs_stopped").await, "1 job has stopped, and will not be sent.");

    gateway.admin("POST", "/v1/jobs/a/retry").await;
    until("the finding to go", async || findings(&gateway).await.is_empty()).await;
}
