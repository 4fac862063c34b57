//! Runs in which every row fails for one cause.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use paceline_stub::{Reply, Stub};

use crate::support::{Gateway, Provider};
use crate::{column, rows, send};

#[tokio::test]
async fn a_bad_key_or_no_credit_stops_the_run_and_the_same_command_resumes_it() {
    let no_credit = Reply::status(429).body(r#"{"error":{"code":"insufficient_quota"}}"#);
    let low_balance = Reply::status(400).body(r#"{"error":{"message":"Your credit balance is too low"}}"#);
    for (refusal, is_relayed) in [(Reply::status(401), false), (no_credit, false), (low_balance, true)] {
        let is_mended = Arc::new(AtomicBool::new(false));
        let mended = Arc::clone(&is_mended);
        let provider = Provider::start(Stub::builder().respond(move |call| {
            let is_early = call.target.len() == "/items/9".len();
            if is_early || mended.load(Relaxed) { Reply::status(201) } else { refusal.clone() }
        }))
        .await;
        let (folder, gateway) = (rows(300), Gateway::start(&provider.config("")).await);
        let (gateway, upstream) = (gateway.url(""), provider.url());
        let to = match is_relayed {
            true => ["--gateway", &gateway, "--url", "/api/items/{{id}}"],
            false => ["--upstream", &upstream, "--url", "/items/{{id}}"],
        };
        let args = [&to[..], &["-X", "POST", "--json"]].concat();

        let output = send(&folder, &args).await;
        assert!(output.status == Some(1) && output.stderr.contains("stopped early"), "{output:?}");
        let before = provider.arrivals().len();
        assert!(before < 100, "{before}");
        let succeeded = column(&output, "outcome").iter().filter(|it| *it == "success").count();

        is_mended.store(true, Relaxed);
        assert_eq!(column(&send(&folder, &args).await, "outcome"), ["success"; 300]);
        assert_eq!(provider.arrivals().len() - before, 300 - succeeded);
    }
}

#[tokio::test]
async fn credit_that_runs_out_in_the_last_rows_leaves_a_run_to_resume() {
    let provider =
        Provider::scripted((1..=30).map(|row| Reply::status(if row <= 20 { 201 } else { 402 }))).await;
    let (folder, url) = (rows(30), format!("{}/items/{{{{id}}}}", provider.url()));
    let args = ["--url", &url, "-X", "POST", "--parallel", "1"];
    assert!(send(&folder, &args).await.stderr.contains("stopped early"));
    assert_eq!((send(&folder, &args).await.status, provider.arrivals().len()), (Some(0), 40));
}

#[tokio::test]
async fn failures_that_are_expected_are_all_sent_with_keep_going() {
    let provider = Provider::start(Stub::builder().respond(|_| Reply::status(404))).await;
    let url = format!("{}/items/{{{{id}}}}", provider.url());
    let folder = rows(300);
    let output = send(&folder, &["--url", &url]).await;
    assert!(output.stderr.contains("answered 404") && output.stderr.contains("--keep-going"), "{output:?}");
    let output = send(&folder, &["--url", &url, "--keep-going", "--json"]).await;
    assert_eq!(column(&output, "status"), [404; 300]);
    assert!(output.stderr.contains("answered 404 to 300 of them"), "{output:?}");
}
