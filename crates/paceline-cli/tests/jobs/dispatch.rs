//! When jobs are sent: start times, limits, lanes, pauses and order.

use paceline_stub::{Limit, Reply, Stub};

use super::{configured, launch, start};
use crate::support::{Call, Provider, ms, until};
use crate::{standing, time};

#[tokio::test]
async fn a_job_is_not_sent_before_its_time() {
    let provider = Provider::echo().await;
    let gateway = start(&provider.config("")).await;
    let began = jiff::Timestamp::now();
    gateway.get("/api/x").job("1").header("paceline-not-before", "400ms").queued().await;
    provider.wait_for_arrivals(1).await;
    assert!(began.duration_until(jiff::Timestamp::now()).as_millis() >= 400);
}

#[tokio::test]
async fn jobs_and_held_calls_share_one_limit() {
    let provider = Provider::start(Stub::builder().limit(Limit::sliding(12, ms(1000)))).await;
    let gateway = start(&provider.config("limits = ['10/s']")).await;
    let jobs = (0..12).map(|id| gateway.get("/api/job").job(&id.to_string()));
    Call::all(jobs.chain((0..12).map(|_| gateway.get("/api/held")))).await;
    provider.wait_for_arrivals(24).await;
    assert_eq!(provider.refused(), 0);
}

#[tokio::test]
async fn an_urgent_job_passes_a_backlog() {
    let provider = Provider::echo().await;
    let gateway = start(&provider.config("concurrency = 1")).await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    let job =
        |id: &str, lane| gateway.get(&format!("/api/x?{lane}")).job(id).header("paceline-priority", lane);
    Call::all((0..200).map(|id| job(&id.to_string(), "bulk"))).await;
    job("urgent", "urgent").queued().await;
    gateway.admin("POST", "/v1/providers/api/resume").await;

    provider.wait_for_arrivals(201).await;
    let place = provider.targets().iter().position(|target| target == "/x?urgent").unwrap();
    assert!(place < 100, "{place}");
}

#[tokio::test]
async fn an_urgent_job_takes_the_one_ordered_before_it_past_a_backlog() {
    let provider = Provider::echo().await;
    let gateway = start(&provider.config("concurrency = 1")).await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    let job = |id: &str, lane| gateway.get(&format!("/api/x?{id}")).job(id).header("paceline-priority", lane);
    Call::all((0..200).map(|id| job(&id.to_string(), "bulk"))).await;
    job("earlier", "bulk").header("paceline-order", "sku").queued().await;
    job("urgent", "urgent").header("paceline-order", "sku").queued().await;
    gateway.admin("POST", "/v1/providers/api/resume").await;

    provider.wait_for_arrivals(202).await;
    let place = |id| provider.targets().iter().position(|target| *target == format!("/x?{id}")).unwrap();
    assert!(place("earlier") < place("urgent") && place("urgent") < 100, "{}", place("urgent"));
}

#[tokio::test]
async fn a_paused_account_or_route_hides_no_other_and_its_jobs_spend_no_attempts() {
    let answer = |arrival: &paceline_stub::Arrival| match arrival.target.contains("refuse") {
        true => Reply::status(429).header("retry-after", "3600"),
        false => Reply::status(200),
    };
    let provider = Provider::start(Stub::builder().respond(answer)).await;
    let route = "[[providers.api.routes]]\nmatch = '/slow'\nlimits = ['1/hour']";
    let gateway = start(&provider.config(route)).await;
    let job = |id: &str, account, path| gateway.get(path).job(id).header("paceline-account", account);
    job("refused", "paused", "/api/x?refuse").queued().await;
    assert_eq!(standing(&gateway.deferred("refused").await), ("waiting", 1));
    job("spender", "free", "/api/slow").queued().await;
    gateway.settled("spender").await;

    job("behind", "paused", "/api/x").queued().await;
    Call::all((0..100).map(|id| job(&format!("a{id}"), "paused", "/api/x"))).await;
    Call::all((0..100).map(|id| job(&format!("r{id}"), "free", "/api/slow"))).await;
    job("free", "free", "/api/x").queued().await;
    assert_eq!(standing(&gateway.settled("free").await), ("done", 1));
    assert_eq!(standing(&gateway.deferred("behind").await), ("waiting", 0));
    assert_eq!(provider.arrivals().len(), 3);
}

#[tokio::test]
async fn jobs_wait_out_pauses_longer_than_max_wait() {
    let provider = Provider::scripted([Reply::status(429).header("retry-after", "1")]).await;
    let gateway = start(&provider.config("max_wait = '50ms'\nretry.attempts = 2")).await;
    gateway.post("/api/first", "").job("first").queued().await;
    until("the refusal", async || gateway.job("first").await["reason"].is_string()).await;
    gateway.post("/api/second", "").job("second").queued().await;
    assert_eq!(standing(&gateway.settled("first").await), ("done", 2));
    assert_eq!(standing(&gateway.settled("second").await), ("done", 1));
    let arrivals = provider.arrivals();
    assert!(arrivals[1].at - arrivals[0].at >= ms(1000));
}

#[tokio::test]
async fn an_operators_pause_of_unknown_length_neither_stops_a_job_nor_strands_it() {
    let provider = Provider::echo().await;
    let gateway = start(&provider.config("max_wait = '50ms'")).await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    gateway.post("/api/x", "").job("1").header("paceline-deadline", "1h").queued().await;
    let forecast = time(&gateway.deferred("1").await["not_before"]);
    assert!(forecast.duration_since(jiff::Timestamp::now()).as_secs() < 10, "{forecast}");
    gateway.admin("POST", "/v1/providers/api/resume").await;
    assert_eq!(standing(&gateway.settled("1").await), ("done", 1));
}

#[tokio::test]
async fn ordered_jobs_go_one_at_a_time_even_through_a_retry() {
    let provider = Provider::start(Stub::builder().latency(ms(20)).script([Reply::status(503)])).await;
    let gateway = start(&provider.config("retry.base = '300ms'")).await;
    for (id, lane) in [("1", "bulk"), ("2", "normal"), ("3", "urgent")] {
        let put = gateway.call("PUT", &format!("/api/stock?{id}")).job(id);
        put.header("paceline-order", "sku-9").header("paceline-priority", lane).queued().await;
    }
    gateway.settled("3").await;
    assert_eq!(provider.targets(), ["/stock?1", "/stock?1", "/stock?2", "/stock?3"]);
    assert_eq!(provider.most_in_flight(), 1);
}

#[tokio::test]
async fn a_job_stops_when_its_attempts_or_its_time_run_out() {
    let provider = Provider::start(Stub::builder().respond(|_| Reply::status(503).body("down"))).await;
    let gateway = start(&provider.config("retry = { attempts = 5, base = '10ms' }")).await;
    gateway.get("/api/x").job("failing").queued().await;
    assert_eq!(standing(&gateway.settled("failing").await), ("stopped", 5));
    let answer = gateway.get("/_paceline/v1/jobs/failing/response").await;
    assert_eq!((answer.summary(), answer.text()), ((503, "stop", 5), "down"));
    assert_eq!(gateway.get("/api/x").job("failing").await.summary(), (202, "stop", 5));

    gateway.admin("POST", "/v1/providers/api/pause").await;
    gateway.get("/api/x").job("late").header("paceline-deadline", "200ms").queued().await;
    let late = gateway.settled("late").await;
    assert_eq!(standing(&late), ("stopped", 0));
    assert!(late["reason"].as_str().unwrap().contains("deadline"));
}

#[tokio::test]
async fn a_cancelled_job_that_was_queued_for_its_turn_is_never_sent() {
    let provider = Provider::echo().await;
    let gateway = start(&provider.config("concurrency = 1")).await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    for id in ["first", "cancelled", "last"] {
        gateway.get(&format!("/api/x?{id}")).job(id).queued().await;
    }
    assert_eq!(gateway.call("DELETE", "/_paceline/v1/jobs/cancelled").await.status, 200);
    gateway.admin("POST", "/v1/providers/api/resume").await;
    gateway.settled("first").await;
    gateway.settled("last").await;
    assert_eq!(provider.arrivals().len(), 2);
    assert_eq!(gateway.call("DELETE", "/_paceline/v1/jobs/first").await.json()["code"], "wrong_job_state");
}

#[tokio::test]
async fn a_job_is_never_sent_to_a_host_other_than_its_own() {
    let (sandbox, production) = (Provider::echo().await, Provider::echo().await);
    let gateway = start(&sandbox.config("limits = ['1/hour']")).await;
    gateway.get("/api/spender").await;
    gateway.post("/api/x", "").job("1").queued().await;
    assert!(time(&gateway.deferred("1").await["not_before"]) > jiff::Timestamp::now());

    gateway.reload(&configured(&production.config(""))).await;
    until("the reason", async || gateway.job("1").await.to_string().contains("no provider")).await;
    gateway.reload(&configured(&sandbox.config(""))).await;
    assert_eq!(standing(&gateway.settled("1").await), ("done", 1));
    assert_eq!(production.arrivals().len(), 0);
}

#[tokio::test]
async fn a_job_is_classified_when_it_is_taken_and_once_for_each_run() {
    let provider = Provider::scripted([Reply::status(503)]).await;
    let gateway = launch(&provider.config(crate::QUICK_RETRIES)).env("PACELINE_LOG", "trace").start().await;
    let classified = || gateway.log().matches("classified a call").count();
    gateway.get("/api/x").job("1").queued().await;
    assert_eq!(standing(&gateway.settled("1").await), ("done", 2));
    assert_eq!(classified(), 1 + 2);

    gateway.get("/api/x").await;
    assert_eq!(classified(), 4);
}
