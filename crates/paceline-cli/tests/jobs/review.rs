//! Writes whose result is unknown, and the duplicate check.

use std::sync::atomic::{AtomicBool, Ordering};

use paceline_stub::{Reply, Stub};

use super::{launch, start};
use crate::support::{Gateway, Provider};
use crate::{KEYED, QUICK_RETRIES, standing};

#[tokio::test]
async fn a_write_with_an_unknown_result_waits_for_review_and_holds_back_its_successors() {
    let provider = Provider::scripted([Reply::hang_up()]).await;
    let gateway = start(&provider.config(QUICK_RETRIES)).await;
    for id in ["1", "2"] {
        gateway.post(&format!("/api/{id}"), "").job(id).header("paceline-order", "sku").queued().await;
    }
    let job = gateway.settled("1").await;
    assert_eq!((standing(&job), job["in_doubt"].as_bool()), (("review", 1), Some(true)));
    assert_eq!(standing(&gateway.job("2").await), ("waiting", 0));

    assert_eq!(gateway.admin("POST", "/v1/jobs/1/retry").await.status, 200);
    gateway.settled("2").await;
    assert_eq!(standing(&gateway.job("1").await), ("done", 2));
    assert_eq!(provider.targets(), ["/1", "/1", "/2"]);
}

#[tokio::test]
async fn a_keyed_write_is_repeated_by_itself_with_one_effect() {
    let provider =
        Provider::start(Stub::builder().idempotency("Idempotency-Key").script([Reply::hang_up()])).await;
    let gateway = start(&provider.config(&format!("{KEYED}\n{QUICK_RETRIES}"))).await;
    gateway.post("/api/x", "").job("1").queued().await;
    assert_eq!(standing(&gateway.settled("1").await), ("done", 2));
    assert_eq!(provider.effects(), 1);
}

/// A provider that hangs up on the first write, and answers every read with `status` and `body`.
async fn with_check(settings: &str, status: u16, body: &'static str) -> (Provider, Gateway) {
    let is_first = AtomicBool::new(true);
    let provider = Provider::start(Stub::builder().respond(move |arrival| match arrival.method.as_str() {
        "GET" => Reply::status(status).body(body),
        _ if is_first.swap(false, Ordering::Relaxed) => Reply::hang_up(),
        _ => Reply::status(201),
    }))
    .await;
    let config = provider.config(&format!(
        "keys = [{{ env = 'A' }}, {{ env = 'B' }}]
         [[providers.api.routes]]
         match = 'POST /shops/{{shop}}/orders'
         duplicate_check = {{ get = '/shops/{{shop}}/orders?ref={{body:ref}}', after = '10ms', {settings} }}"
    ));
    let gateway = launch(&config).env("A", "key-a").env("B", "key-b").start().await;
    gateway.post("/api/shops/7/orders", r#"{"ref": "a&b"}"#).job("1").queued().await;
    (provider, gateway)
}

#[tokio::test]
async fn a_yes_from_the_duplicate_check_settles_the_job() {
    let (provider, gateway) = with_check("found = '/orders', resend = true", 200, r#"{"orders": [1]}"#).await;
    let job = gateway.settled("1").await;
    assert_eq!((standing(&job), job["in_doubt"].as_bool()), (("done", 1), Some(false)));
    assert_eq!(provider.targets(), ["/shops/7/orders", "/shops/7/orders?ref=a%26b"]);
    let arrivals = provider.arrivals();
    assert_eq!(arrivals[0].headers["authorization"], arrivals[1].headers["authorization"]);
}

#[tokio::test]
async fn a_no_sends_the_write_again_only_where_that_is_asked_for() {
    for (settings, end, calls) in [("resend = false", ("review", 1), 2), ("resend = true", ("done", 2), 3)] {
        let (provider, gateway) = with_check(settings, 404, "").await;
        assert_eq!(standing(&gateway.settled("1").await), end);
        assert_eq!(provider.arrivals().len(), calls);
    }
}

#[tokio::test]
async fn a_check_that_does_not_tell_leaves_the_job_in_review() {
    let (_provider, gateway) = with_check("found = '/orders', resend = true", 200, r#"{"errors": []}"#).await;
    let job = gateway.settled("1").await;
    assert_eq!(standing(&job), ("review", 1));
    assert!(job["reason"].as_str().unwrap().contains("nothing at `/orders`"), "{job}");
}
