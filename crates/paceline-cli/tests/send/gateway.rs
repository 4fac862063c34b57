//! Runs through a gateway.

use paceline_stub::{Reply, Stub};

use crate::support::{Gateway, Launch, Provider, ms, until};
use crate::{Sending, column, rows, send};

fn through<'a>(gateway: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["--gateway", gateway, "--url", "/api/items/{{id}}", "--json", "-X", "POST"], more].concat()
}

#[tokio::test]
async fn rows_wait_in_the_bulk_lane_two_at_a_time() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
    for (more, lane) in [(&[][..], "bulk"), (&["--priority", "urgent"], "urgent")] {
        gateway.admin("POST", "/v1/providers/api/pause").await;
        let folder = rows(20);
        let sending = Sending::start(&folder, &through(&gateway.url(""), more));
        until("rows in the lane", async || gateway.status("api").await["queue"][lane] == 2).await;
        gateway.admin("POST", "/v1/providers/api/resume").await;
        assert_eq!(column(&sending.end().await, "outcome"), ["success"; 20]);
    }
    assert_eq!(provider.effects(), 40);
}

#[tokio::test]
async fn a_deferred_row_waits_and_goes_on() {
    let provider = Provider::scripted([Reply::status(429).header("retry-after", "2")]).await;
    let gateway = Gateway::start(&provider.config("max_wait = '1s'")).await;
    let output = send(&rows(1), &through(&gateway.url(""), &[])).await;
    assert_eq!((output.status, column(&output, "attempts")), (Some(0), vec![2.into()]));
    assert!(provider.arrivals()[1].at - provider.arrivals()[0].at >= ms(2000));
}

#[tokio::test]
async fn rows_have_the_patience_of_jobs_unless_attempts_are_written() {
    let idempotent = "routes = [{ match = 'POST /items/*', idempotent = true }]";
    for (retry, outcome, attempts) in [("", "success", 7), ("attempts = 2, ", "review", 2)] {
        let provider = Provider::scripted((0..6).map(|_| Reply::status(503))).await;
        let settings = format!("{idempotent}\nretry = {{ {retry}base = '1ms' }}");
        let gateway = Gateway::start(&provider.config(&settings)).await;
        let output = send(&rows(1), &through(&gateway.url(""), &[])).await;
        assert_eq!(column(&output, "outcome"), [outcome]);
        assert_eq!(provider.arrivals().len(), attempts);
    }
}

#[tokio::test]
async fn after_a_kill_a_write_is_repeated_only_where_the_gateway_knows_that_to_be_safe() {
    let cases = [
        ("", "review", 1),
        ("routes = [{ match = 'POST /items/*', idempotent = true }]", "success", 2),
        ("idempotency = { header = 'Idempotency-Key' }", "success", 2),
    ];
    for (settings, outcome, arrivals) in cases {
        let (provider, folder) = (Provider::start(Stub::builder().script([Reply::never()])).await, rows(1));
        let gateway = Gateway::start(&provider.config(settings)).await;
        let killed = Sending::start(&folder, &through(&gateway.url(""), &[]));
        provider.wait_for_arrivals(1).await;
        drop(killed);
        assert_eq!(column(&send(&folder, &through(&gateway.url(""), &[])).await, "outcome"), [outcome]);
        let keys: Vec<_> =
            provider.arrivals().iter().map(|it| it.headers.get("idempotency-key").cloned()).collect();
        assert_eq!(keys, vec![keys[0].clone(); arrivals]);
        assert_eq!(keys[0].is_some(), settings.starts_with("idempotency"));
    }
}

#[tokio::test]
async fn a_gateway_that_refuses_or_is_gone_stops_the_run_and_fails_no_row() {
    let (provider, folder) = (Provider::echo().await, rows(3));
    let config = format!("callers.batch = {{ token = {{ env = 'TOKEN' }} }}\n{}", provider.config(""));
    let mut gateway = Launch::config(&config).env("TOKEN", "s3cret-token").start().await;
    let output = send(&folder, &through(&gateway.url(""), &[])).await;
    assert!(output.stderr.contains("Paceline-Token") && output.stderr.contains("3 left"), "{output:?}");

    let token = ["-H", "Paceline-Token: {{env:TOKEN}}"];
    gateway.kill();
    let output = send(&folder, &through(&gateway.url(""), &token)).await;
    assert!(output.status == Some(1) && output.stderr.contains("start `paceline serve`"), "{output:?}");

    gateway.restart().await;
    assert_eq!(send(&folder, &through(&gateway.url(""), &token)).await.status, Some(0));
    assert_eq!(provider.effects(), 3);
}

#[tokio::test]
async fn a_row_in_review_is_handed_over_again_on_request() {
    let (provider, folder) = (Provider::scripted([Reply::hang_up()]).await, rows(1));
    let gateway = Gateway::start(&provider.config("")).await;
    assert_eq!(column(&send(&folder, &through(&gateway.url(""), &[])).await, "outcome"), ["review"]);
    let output = send(&folder, &through(&gateway.url(""), &["--retry-review"])).await;
    assert_eq!((output.status, provider.arrivals().len()), (Some(0), 2));
}
