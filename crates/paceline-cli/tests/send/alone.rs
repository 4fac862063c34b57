//! Runs with no gateway.

use std::time::Instant;

use paceline_stub::{Reply, Stub};
use serde_json::json;

use crate::support::{Folder, Provider, ms};
use crate::{Sending, column, rows, send};

#[tokio::test]
async fn results_come_in_input_order_and_a_failure_shows_in_the_exit_status() {
    let provider = Provider::start(Stub::builder().respond(|call| match call.target.as_str() {
        "/items/1" => Reply::status(200).body("{\n\"id\": 12345678901234567890123}").after(ms(300)),
        "/items/2" => Reply::status(404).body("no such item"),
        _ => Reply::hang_up(),
    }))
    .await;
    let url = format!("{}/items/{{{{id}}}}", provider.url());
    let output = send(&rows(3), &["--url", &url, "-X", "post", "--json"]).await;
    assert_eq!(output.status, Some(1));
    assert_eq!(column(&output, "row"), [2, 3, 4]);
    assert_eq!(column(&output, "outcome"), ["success", "stop", "review"]);
    assert_eq!(column(&output, "status"), [json!(200), json!(404), json!(null)]);
    assert!(output.stdout.contains(r#""body":{"id": 12345678901234567890123}"#), "{output:?}");
    assert!(output.stderr.contains("1 of 3 rows succeeded, 1 failed, 1 to review"), "{output:?}");
    assert_eq!(provider.arrivals().len(), 3);
}

#[tokio::test]
async fn csv_results_stay_text_in_a_spreadsheet() {
    let provider = Provider::start(Stub::builder().respond(|_| Reply::status(200).body("=1+1"))).await;
    let folder = Folder::new();
    folder.write("rows.csv", "id\n@SUM(A1)\n");
    let output = send(&folder, &["--url", &format!("{}/?q={{{{id}}}}", provider.url())]).await;
    assert_eq!(output.status, Some(0));
    assert_eq!(output.stdout.lines().nth(1), Some(r#"2,"success",200,1,"","'=1+1","'@SUM(A1)""#));
}

#[tokio::test]
async fn a_configuration_gives_its_keys_and_its_counts_outlive_the_run() {
    let (provider, folder) = (Provider::echo().await, rows(2));
    let other = "[providers.other]\nupstream = 'http://127.0.0.1:9'\nkeys = [{ env = 'NOT_SET' }]";
    folder.write("paceline.toml", provider.config("limits = ['2/3s']\nkeys = [{ env = 'TOKEN' }]") + other);
    let by_url = format!("{}/items/{{{{id}}}}", provider.url());
    for args in [&["--url", "/api/items/{{id}}"][..], &["--url", &by_url, "--config", "paceline.toml"]] {
        assert_eq!(send(&folder, args).await.status, Some(0));
    }
    let arrivals = provider.arrivals();
    assert!(arrivals.iter().all(|call| call.headers["authorization"] == "Bearer s3cret-token"));
    assert!(arrivals[2].at - arrivals[0].at >= ms(2500) && arrivals.len() == 4);
}

#[tokio::test]
async fn a_bad_row_or_a_dry_run_sends_nothing_and_shows_no_secret() {
    let (provider, folder) = (Provider::echo().await, Folder::new());
    let url = format!("{}/items/{{{{id}}}}?key={{{{env:TOKEN}}}}", provider.url());
    let args = ["--url", &url, "--body", r#"{"n":{{n}}}"#, "-H", "Authorization: s3cret", "--limit", "1/min"];
    folder.write("rows.csv", "\u{feff}Stock;\r\n\r\nid;n\r\na;1\r\nb;many\r\n");
    let output = send(&folder, &args).await;
    assert!(output.status == Some(2) && output.stderr.contains("row 5, column `n`"), "{output:?}");

    folder.write("rows.csv", "id;n\na;1\nb;2\n");
    let output = send(&folder, &[&args[..], &["--dry-run"]].concat()).await;
    let expected = format!("row 3: POST {}/items/b?key={{{{env:TOKEN}}}}", provider.url());
    assert!(output.stdout.contains(&expected) && !output.stdout.contains("s3cret"), "{output:?}");
    assert_eq!(output.stderr, "2 of 2 rows would be sent, in at least 60 s\n");
    assert!(provider.arrivals().is_empty() && !folder.path("data").exists());
}

#[tokio::test]
async fn secrets_reach_the_provider_and_neither_the_record_nor_the_output() {
    let (provider, folder) = (Provider::scripted([Reply::hang_up()]).await, rows(1));
    let url = format!("{}/{{{{env:TOKEN}}}}/{{{{id}}}}", provider.url());
    let output =
        send(&folder, &["--url", &url, "-X", "POST", "-H", "X-Key: s3cret", "--log-level", "debug"]).await;
    assert_eq!(provider.targets(), ["/s3cret-token/1"]);
    assert!(!format!("{output:?}{}", folder.everything_in("data")).contains("s3cret"));
}

#[tokio::test]
async fn over_and_jitter_delay_the_rows() {
    let (provider, began) = (Provider::echo().await, Instant::now());
    let url = format!("{}/{{{{id}}}}", provider.url());
    let output = send(&rows(4), &["--url", &url, "--over", "800ms", "--jitter", "100ms"]).await;
    assert!(output.status == Some(0) && output.stderr.contains("starting at"), "{output:?}");
    assert!(began.elapsed() >= ms(600));
}

#[tokio::test]
async fn rows_leave_the_bulk_lanes_reserve() {
    let provider = Provider::echo().await;
    let url = format!("{}/items/{{{{id}}}}", provider.url());
    let folder = rows(20);
    let sending = Sending::start(&folder, &["--url", &url, "--limit", "20/day"]);
    provider.wait_for_arrivals(18).await;
    tokio::time::sleep(ms(300)).await;
    sending.interrupt().await;
    sending.end().await;
    assert_eq!(provider.arrivals().len(), 18);
}

#[tokio::test]
async fn the_key_in_the_environment_is_sent_unless_it_is_another_providers_or_a_header_gives_one() {
    let provider = Provider::echo().await;
    let (upstream, url) = (provider.url(), format!("{}/{{{{id}}}}", provider.url()));
    let cases = [
        ("", "Idempotency-Key: {{id}}", Some("Bearer s3cret-key")),
        (&upstream, "Accept: */*", Some("Bearer s3cret-key")),
        ("http://127.0.0.1:9", "Accept: */*", None),
        ("", "Authorization: Basic own", Some("Basic own")),
        ("", "X-Api-Key: own", None),
    ];
    for (named, header, expected) in cases {
        let folder = rows(1);
        let mut command = folder.paceline();
        command.env("PACELINE_KEY", "s3cret-key").env("PACELINE_UPSTREAM", named);
        let output = Sending::start_with(command, &["--url", &url, "-H", header]).end().await;
        let sent = provider.arrivals().pop().unwrap().headers.remove("authorization");
        assert_eq!(sent.as_ref().map(|value| value.to_str().unwrap()), expected, "{output:?}");
        assert_eq!(output.stderr.contains("PACELINE_KEY is not sent"), named.ends_with(":9"), "{output:?}");
        assert!(output.status == Some(0) && !output.stderr.contains("s3cret"), "{output:?}");
    }
}

#[tokio::test]
async fn it_says_when_parallel_is_what_binds() {
    let provider = Provider::start(Stub::builder().latency(ms(200))).await;
    let url = format!("{}/{{{{id}}}}", provider.url());
    let output = send(&rows(24), &["--url", &url, "--parallel", "2", "--limit", "1000/s"]).await;
    assert_eq!(output.stderr.matches("--parallel 2 is what holds").count(), 1, "{output:?}");
}
