//! Shared and kept answers, as they cross the wire.

use paceline_stub::{Arrival, Reply, Stub};
use serde_json::json;

use crate::common::{field, gzip_reply, pause, resume, wait_for_queue};
use crate::support::{Answer, Call, Folder, Gateway, Provider, ms, until};

/// Sends these while the provider is paused, so that they wait together. Their bodies are left unread.
async fn together(gateway: &Gateway, calls: Vec<Call>) -> Vec<http::Response<hyper::body::Incoming>> {
    pause(gateway).await;
    let count = calls.len() as u64;
    let open = |(tenant, call): (usize, Call)| {
        tokio::spawn(call.header("paceline-tenant", &tenant.to_string()).open())
    };
    let calls: Vec<_> = calls.into_iter().enumerate().map(open).collect();
    wait_for_queue(gateway, count).await;
    resume(gateway).await;
    let mut answers = Vec::new();
    for call in calls {
        answers.push(call.await.unwrap().unwrap());
    }
    answers
}

#[tokio::test]
async fn a_reader_that_reads_nothing_holds_up_nobody_and_a_large_answer_is_fetched_by_each() {
    for (mebibytes, is_chunked, calls) in [(7, false, 1), (7, true, 1), (9, false, 3), (9, true, 3)] {
        let chunks: Vec<_> = (0..mebibytes).map(|byte| vec![byte; 1 << 20]).collect();
        let body = chunks.concat();
        let reply = if is_chunked {
            Reply::status(200).chunks(chunks, ms(0))
        } else {
            Reply::status(200).body(body.clone())
        };
        let provider = Provider::start(Stub::builder().respond(move |_| reply.clone())).await;
        let gateway = Gateway::start(&provider.config("coalesce = true")).await;
        let answers = together(&gateway, (0..3).map(|_| gateway.get("/api/file")).collect()).await;
        for answer in answers.into_iter().rev() {
            assert!(Answer::of(answer).await.body == body);
        }
        assert_eq!(provider.arrivals().len(), calls, "{mebibytes} MiB");
    }
}

#[tokio::test]
async fn a_shared_head_keeps_its_length() {
    let provider = Provider::start(Stub::builder().respond(|_| Reply::status(200).body("12345"))).await;
    let gateway = Gateway::start(&provider.config("coalesce = true")).await;
    for answer in together(&gateway, (0..2).map(|_| gateway.call("HEAD", "/api/file")).collect()).await {
        let answer = Answer::of(answer).await;
        assert_eq!(
            (answer.header("content-length"), answer.text(), answer.summary()),
            ("5", "", (200, "success", 1))
        );
    }
    assert_eq!(provider.arrivals().len(), 1);
}

#[tokio::test]
async fn the_github_preset_asks_by_etag_and_rewrites_a_kept_answers_links() {
    let respond = |arrival: &Arrival| {
        let own = format!("http://{}/repos/a/b", field(arrival, "host"));
        let reply = match field(arrival, "if-none-match") {
            "" => gzip_reply(200, &json!([{ "url": own }])),
            _ => Reply::status(304),
        };
        reply.header("etag", "\"1\"")
    };
    let provider = Provider::start(Stub::builder().respond(respond)).await;
    let gateway = Gateway::start(&provider.config("preset = 'github'")).await;
    let get =
        |target| gateway.get(target).header("authorization", "Bearer 1").header("accept-encoding", "gzip");
    for status in ["", "Paceline; fwd=stale; fwd-status=304"] {
        let answer = get("/api/repos/a/b/issues").await;
        assert_eq!((answer.summary(), answer.header("cache-status")), ((200, "success", 1), status));
        assert_eq!(answer.json(), json!([{ "url": gateway.url("/api/repos/a/b") }]));
        assert_eq!(get("/api/repos/a/b/contents/README.md").await.header("cache-status"), "");
    }
    assert_eq!(
        gateway.status("api").await["saved"],
        json!({ "cached": 0, "free": 1, "replaced": 0, "shared": 0 })
    );
}

#[tokio::test]
async fn savings_are_shown_and_a_job_is_never_answered_from_the_cache_but_drops_it() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("cache = '1h'")).await;
    gateway.get("/api/items").await;
    let hit = gateway.get("/api/items").await;
    assert_eq!((hit.summary(), hit.header("cache-status")), ((200, "success", 0), "Paceline; hit"));
    for (arrivals, method) in [(2, "GET"), (3, "POST")] {
        gateway
            .call(method, "/api/items")
            .header("paceline-mode", "job")
            .header("paceline-job-id", method)
            .await;
        gateway.get(&format!("/_paceline/v1/jobs/{method}?wait=5min")).await;
        assert_eq!(provider.arrivals().len(), arrivals);
    }
    assert_eq!(gateway.get("/api/items").await.header("cache-status"), "");

    let metrics = gateway.admin("GET", "/metrics").await;
    assert!(metrics.text().lines().any(|it| it.starts_with("paceline_saved_calls_total")
        && it.contains("cached")
        && it.ends_with(" 1")));
    let usage = gateway.admin("GET", "/v1/usage?by=provider").await.json();
    assert_eq!((&usage["rows"][0]["saved"], &usage["rows"][0]["requests"]), (&json!(1), &json!(4)));
    let status = gateway.folder().run(&["status", "--admin", &format!("http://{}", gateway.admin)]);
    assert!(status.stdout.contains("saved       1 cached"), "{}", status.stdout);
}

#[tokio::test]
async fn a_finding_names_repeated_reads_until_somebody_has_decided() {
    let respond = |arrival: &Arrival| Reply::status(200).header("etag", &format!("{:?}", arrival.target));
    let provider = Provider::start(Stub::builder().respond(respond)).await;
    for (settings, paths, is_found) in [("", 2, true), ("", 40, false), ("cache = false", 2, false)] {
        let gateway = Gateway::start(&provider.config(settings)).await;
        for number in 0..40 {
            gateway.get(&format!("/api/orders/{}?secret=1", number % paths)).await;
        }
        until("the calls to end", async || gateway.status("api").await["in_flight"] == 0).await;
        let findings = gateway.status("api").await["findings"].to_string();
        let parts = ["repeated_reads", "95%", "GET /orders/{id}.", "revalidate"];
        assert!(
            parts.iter().all(|part| findings.contains(part) == is_found) && !findings.contains("secret"),
            "{findings}"
        );
    }
}

#[test]
fn check_says_what_is_saved_and_where_a_misplaced_key_belongs() {
    let provider = "[providers.api]\npreset = 'github'\nupstream = 'http://127.0.0.1:1'\n";
    let route = "[[providers.api.routes]]\nmatch = 'POST /search'\ncache = '1min'";
    let cases = [
        (provider.to_owned(), "a 304 to a call with a key is refunded, except by limits of a minute or less"),
        (format!("{provider}{route}"), "`cache` keeps only answers to GET"),
        (format!("{provider}cache_bytes = '1MiB'"), "it belongs at the top of the file"),
        (format!("coalesce = true\n{provider}"), "it belongs under [providers.NAME]"),
    ];
    for (config, words) in cases {
        let folder = Folder::new();
        folder.write("paceline.toml", config);
        let output = folder.run(&["check", "paceline.toml"]);
        assert!(
            output.stdout.contains(words) || output.stderr.contains(words),
            "{}{}",
            output.stdout,
            output.stderr
        );
    }
}
