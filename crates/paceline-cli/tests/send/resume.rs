//! Runs that are interrupted, repeated or started twice.

use std::collections::BTreeSet;

use itertools::Itertools;
use paceline_stub::{Reply, Stub};

use crate::support::{Provider, ms, until};
use crate::{Sending, column, rows, send};

fn url(provider: &Provider) -> String {
    format!("{}/items/{{{{id}}}}", provider.url())
}

#[tokio::test]
async fn killed_again_and_again_a_run_doubles_no_write() {
    let (provider, folder) = (Provider::start(Stub::builder().latency(ms(20))).await, rows(200));
    let args = ["--url", &url(&provider), "-X", "POST", "--limit", "100/s", "--parallel", "4", "--json"];
    for kill in 1..=5 {
        let _killed = Sending::start(&folder, &args);
        provider.wait_for_arrivals(kill * 25).await;
    }
    let outcomes = column(&send(&folder, &args).await, "outcome");
    let targets: BTreeSet<_> = provider.targets().into_iter().collect();
    assert_eq!((outcomes.len(), targets.len()), (200, provider.arrivals().len()));
    for (id, outcome) in (1..).zip(&outcomes) {
        assert!(outcome == "review" || outcome == "success" && targets.contains(&format!("/items/{id}")));
    }
    assert!(outcomes.iter().filter(|outcome| *outcome == "review").count() <= 5 * 4);
}

#[tokio::test]
async fn a_signal_lets_writes_in_flight_end_and_a_finished_run_is_new_work() {
    let (provider, folder) = (Provider::start(Stub::builder().latency(ms(300))).await, rows(6));
    let args = ["--url", &url(&provider), "-X", "POST", "--json"];
    let sending = Sending::start(&folder, &[&args[..], &["--limit", "3/hour"]].concat());
    provider.wait_for_arrivals(3).await;
    sending.interrupt().await;
    let output = sending.end().await;
    assert!(
        output.status == Some(1) && output.stderr.contains("3 of 6 rows succeeded, 3 left"),
        "{output:?}"
    );

    assert_eq!(column(&send(&folder, &args).await, "outcome"), ["success"; 6]);
    assert_eq!(provider.arrivals().len(), 6);
    assert_eq!(send(&folder, &args).await.status, Some(0));
    assert_eq!(provider.arrivals().len(), 12);
}

#[tokio::test]
async fn under_one_id_only_rows_that_failed_are_sent_again() {
    let provider = Provider::scripted([Reply::status(200), Reply::status(422), Reply::hang_up()]).await;
    let folder = rows(3);
    let args = ["--url", &url(&provider), "-X", "POST", "--parallel", "1", "--json", "--run-id", "monday"];
    assert_eq!(column(&send(&folder, &args).await, "outcome"), ["success", "stop", "review"]);
    folder.write("rows.csv", "id\n1\nmended\n3\n");
    assert_eq!(column(&send(&folder, &args).await, "outcome"), ["success", "success", "review"]);
    assert_eq!(provider.targets(), ["/items/1", "/items/2", "/items/3", "/items/mended"]);

    folder.write("rows.csv", "id\nother\n");
    assert_eq!(send(&folder, &args).await.status, Some(2));
    assert_eq!(send(&folder, &[&args[..], &["--fresh"]].concat()).await.status, Some(0));
}

#[tokio::test]
async fn two_runs_of_one_id_cannot_overlap() {
    let (provider, folder) = (Provider::scripted([Reply::never()]).await, rows(1));
    let args = ["--url", &url(&provider), "--run-id", "nightly"];
    let _first = Sending::start(&folder, &args);
    provider.wait_for_arrivals(1).await;
    let second = send(&folder, &args).await;
    assert!(second.status == Some(2) && second.stderr.contains("another process"), "{second:?}");
    assert_eq!(provider.arrivals().len(), 1);
}

#[tokio::test]
async fn an_interrupted_run_prints_the_rows_that_ended_behind_one_that_did_not() {
    for (signals, first) in [(1, Reply::status(500)), (2, Reply::never())] {
        let reply = move |target: &str| if target == "/items/1" { first.clone() } else { Reply::status(200) };
        let stub = Stub::builder().respond(move |call| reply(&call.target));
        let (provider, folder) = (Provider::start(stub).await, rows(4));
        let settings = provider.config("retry = { base = '30s', cap = '30s' }");
        folder.write("paceline.toml", settings);
        let args = ["--url", "/api/items/{{id}}", "-X", "PUT", "--json", "--run-id", "r"];
        let sending = Sending::start(&folder, &[&args[..], &["--data", "kept"]].concat());
        let record = || std::fs::read_to_string(folder.path("kept/runs/r.jsonl")).unwrap_or_default();
        provider.wait_for_arrivals(4).await;
        until("three rows to end", async || record().matches("success").count() == 3).await;
        for _ in 0..signals {
            sending.interrupt().await;
        }
        let output = sending.end().await;
        assert!(output.stderr.contains("3 of 4 rows succeeded, 1 left"), "{output:?}");
        assert_eq!(column(&output, "row"), [3, 4, 5], "{output:?}");
    }
}

#[tokio::test]
async fn a_new_run_says_that_the_last_one_left_rows_to_review() {
    let (provider, folder) = (Provider::scripted([Reply::hang_up()]).await, rows(2));
    let args = ["--url", &url(&provider), "-X", "POST", "--parallel", "1", "--quiet"];
    let first = send(&folder, &args).await.stderr;
    let id = first.split_once("--run-id ").unwrap().1.split(';').next().unwrap();
    let resumed = send(&folder, &[&args[..], &["--run-id", id]].concat()).await.stderr;
    assert!(resumed.contains(id) && !resumed.contains("last run"), "{resumed}");

    for flags in [&["--dry-run"][..], &[]] {
        let again = send(&folder, &[&args[..], flags].concat()).await.stderr;
        assert!(again.contains("last run of this file, 1 of 2 rows succeeded, 1 to review"), "{again}");
        assert!(again.contains(&format!("--run-id {id} ")), "{again}");
    }
    assert_eq!(provider.arrivals().len(), 4);
    assert_eq!(send(&folder, &args).await.stderr, "");
}

#[tokio::test]
async fn a_run_goes_on_when_its_flags_are_replaced_by_a_configuration() {
    let provider = Provider::echo().await;
    let whole = format!("{}/v1/items/{{{{id}}}}", provider.url());
    let upstream = format!("{}/v1", provider.url());
    let starts = [&["--url", &whole][..], &["--upstream", &upstream, "--url", "/items/{{id}}"]];
    let moves = [&["--url", "/shop/items/{{id}}"][..], &["--url", &whole, "--config", "paceline.toml"]];
    for (run, (start, moved)) in (0..).zip(starts.into_iter().cartesian_product(moves)) {
        let folder = rows(4);
        let sending = Sending::start(&folder, &[start, &["-X", "POST", "--limit", "2/hour"]].concat());
        provider.wait_for_arrivals(run * 4 + 2).await;
        sending.interrupt().await;
        sending.end().await;

        folder.write("paceline.toml", format!("[providers.shop]\nupstream = '{upstream}'"));
        let output = send(&folder, &[moved, &["-X", "POST", "--json"]].concat()).await;
        assert_eq!(column(&output, "outcome"), ["success"; 4], "{output:?}");
        assert_eq!(provider.arrivals().len(), run * 4 + 4, "{start:?} {moved:?}");
    }
}

#[tokio::test]
async fn rows_in_review_are_sent_again_only_on_request() {
    let (provider, folder) = (Provider::scripted([Reply::status(200), Reply::hang_up()]).await, rows(3));
    let retry = ["--url", "/api/items/{{id}}", "-X", "POST", "--json", "--retry-review"];
    folder
        .write("paceline.toml", provider.config("routes = [{ match = 'POST /items/*', idempotent = true }]"));
    let output = send(&folder, &retry).await;
    assert!(output.status == Some(2) && output.stderr.contains("no earlier run"), "{output:?}");

    let output = send(&folder, &["--url", &url(&provider), "-X", "POST", "--parallel", "1"]).await;
    assert!(output.stderr.contains("1 to review") && output.stderr.contains("--retry-review"), "{output:?}");
    for _ in 0..2 {
        assert_eq!(column(&send(&folder, &retry).await, "outcome"), ["success"; 3]);
        assert_eq!(provider.targets(), ["/items/1", "/items/2", "/items/3", "/items/2"]);
    }
}

#[tokio::test]
async fn a_run_is_found_from_another_data_folder_and_from_flags_and_a_new_id_is_warned_of() {
    let provider = Provider::echo().await;
    let (whole, path) = (url(&provider), "/api/items/{{id}}");
    for (run, (first, data, second)) in (0..).zip([(&*whole, "data = 'own'\n", path), (path, "", &whole)]) {
        let folder = rows(4);
        folder.write("paceline.toml", data.to_owned() + &provider.config(""));
        let sending = Sending::start(&folder, &["--url", first, "-X", "POST", "--over", "1h"]);
        provider.wait_for_arrivals(run * 4 + 1).await;
        sending.interrupt().await;
        sending.end().await;

        let named = send(&folder, &["--url", second, "-X", "POST", "--run-id", "new", "--dry-run"]).await;
        assert!(
            named.stderr.contains("was interrupted") && named.stderr.contains("--run-id run-"),
            "{named:?}"
        );
        assert_eq!(send(&folder, &["--url", second, "-X", "POST"]).await.status, Some(0));
        assert_eq!(provider.arrivals().len(), run * 4 + 4);
    }
}
