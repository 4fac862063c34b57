//! Request ids, and the line for each call.

use paceline_stub::{Reply, Stub};
use serde_json::{Value, json};

use crate::support::{Answer, Folder, Gateway, Launch, Provider, until};
use crate::{brief_refusal, queue_up};

const LOG: &str = "access_log = 'calls.jsonl'\n";

fn lines(gateway: &Gateway) -> Vec<Value> {
    let log = gateway.folder().read("calls.jsonl");
    log.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// These members of the first line that fits.
async fn line(gateway: &Gateway, fits: impl Fn(&Value) -> bool, members: &[&str]) -> Value {
    until("the line", async || lines(gateway).iter().any(&fits)).await;
    let line = lines(gateway).into_iter().find(fits).unwrap();
    members.iter().map(|name| line[name].clone()).collect()
}

async fn line_of(gateway: &Gateway, answer: &Answer, members: &[&str]) -> Value {
    line(gateway, |line| line["id"] == answer.header("paceline-request-id"), members).await
}

#[tokio::test]
async fn a_calls_line_says_whose_it_was_and_what_it_cost_and_holds_no_secret() {
    let usage = r#"{"usage": {"prompt_tokens": 12, "completion_tokens": 30}}"#;
    let answer = Reply::status(200)
        .header("x-request-id", "req-7")
        .header("content-type", "application/json")
        .body(usage);
    let provider = Provider::scripted([brief_refusal(), answer]).await;
    let settings = "limits = ['9000 tokens/min']\nroutes = [{ match = 'POST /chats/{id}' }]";
    let config = format!("{LOG}callers.web.token.file = 'token'\n{}", provider.config(settings));
    let gateway = Launch::config(&config).file("token", "hush-1").start().await;

    let call = gateway
        .post("/api/chats/hush?q=hush", r#"{"model": "m1", "messages": ["hush"]}"#)
        .header("paceline-token", "hush-1");
    let answer = call.header("authorization", "Bearer hush").header("paceline-priority", "bulk").await;
    assert_eq!(
        line_of(
            &gateway,
            &answer,
            &["caller", "provider", "route", "lane", "model", "outcome", "attempts", "provider_request_id"]
        )
        .await,
        json!(["web", "api", "POST /chats/{id}", "bulk", "m1", "success", 2, "req-7"])
    );
    assert_eq!(
        line_of(&gateway, &answer, &["cost"]).await,
        json!([{ "requests": 1, "tokens": 42, "input_tokens": 12, "output_tokens": 30 }])
    );

    let stranger = gateway.get("/api/hush").await;
    assert_eq!(line_of(&gateway, &stranger, &["caller", "status"]).await, json!([null, 401]));
    assert!(lines(&gateway).len() == 2 && !gateway.folder().read("calls.jsonl").contains("hush"));
}

#[tokio::test]
async fn a_line_says_what_its_call_waited_for_however_that_ended() {
    let provider = Provider::echo().await;
    let gateway =
        Gateway::start(&(LOG.to_owned() + &provider.config("limits = ['2/hour']\nmax_wait = '5h'"))).await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    let held = queue_up(&gateway, "urgent", 2).await;
    until("a wait", async || gateway.status("api").await["oldest_wait_s"].as_f64() > Some(0.2)).await;
    gateway.admin("POST", "/v1/providers/api/resume").await;
    for call in held {
        let answer = call.await.unwrap();
        let waited = answer.waited().as_millis() as u64;
        assert_eq!(
            line_of(&gateway, &answer, &["waited_for", "waited_ms"]).await,
            json!(["an operator's pause", waited])
        );
    }

    let limit = "the limit 2/hour of the account";
    let deferred = gateway.get("/api/x").header("paceline-deadline", "1s").await;
    assert_eq!(line_of(&gateway, &deferred, &["outcome", "waited_for"]).await, json!(["defer", limit]));
    let leaving = queue_up(&gateway, "bulk", 1).await;
    until("a wait", async || gateway.status("api").await["oldest_wait_s"].as_f64() > Some(0.2)).await;
    leaving[0].abort();
    assert_eq!(
        line(&gateway, |it| it["lane"] == "bulk", &["outcome", "attempts", "waited_for"]).await,
        json!(["abandoned", 0, limit])
    );
}

#[tokio::test]
async fn a_job_has_a_line_when_it_is_stored_and_for_each_sending() {
    let provider = Provider::scripted([Reply::status(503)]).await;
    let gateway = Gateway::start(&(LOG.to_owned() + &provider.config("retry = { base = '10ms' }"))).await;
    gateway.get("/api/x").header("paceline-mode", "job").header("paceline-job-id", "a").await;
    line(&gateway, |it| it["outcome"] == "success", &[]).await;
    let mut told: Vec<_> = lines(&gateway)
        .iter()
        .map(|it| (it["attempts"].as_u64(), json!([it["job"], it["status"]])))
        .collect();
    told.sort_by_key(|(attempts, _)| *attempts);
    assert_eq!(
        told,
        [(Some(0), json!(["a", 202])), (Some(1), json!(["a", 503])), (Some(2), json!(["a", 200]))]
    );
}

#[tokio::test]
async fn every_answer_has_an_id_of_its_own_with_no_log_too() {
    let provider = Provider::start(
        Stub::builder().respond(|_| Reply::status(200).header("paceline-request-id", "theirs")),
    )
    .await;
    let gateway = Gateway::start(&provider.config("cache = '1h'")).await;
    let mut ids = std::collections::HashSet::new();
    for path in ["/api/x", "/api/x", "/nowhere", "/_paceline/v1/jobs/none"] {
        let id = gateway.get(path).await.header("paceline-request-id").to_owned();
        assert!(id.len() == 16 && ids.insert(id), "{path}");
    }
}

#[tokio::test]
async fn a_reload_opens_a_rotated_log_anew_and_a_stop_loses_no_line() {
    let provider = Provider::echo().await;
    let config = LOG.to_owned() + &provider.config("");
    let mut gateway = Gateway::start(&config).await;
    std::fs::rename(gateway.folder().path("calls.jsonl"), gateway.folder().path("old.jsonl")).unwrap();
    gateway.reload(&config).await;
    gateway.get("/api/x").await;
    gateway.stop().await;
    assert_eq!((lines(&gateway).len(), &*gateway.folder().read("old.jsonl")), (1, ""));
}

#[tokio::test]
async fn the_flag_takes_standard_error_and_a_bad_path_is_explained() {
    let provider = Provider::echo().await;
    let gateway = Launch::flags(&["--upstream", &provider.url(), "--access-log", "-"]).start().await;
    let answer = gateway.get("/x").await;
    gateway.wait_for_log(&format!(r#""id":"{}""#, answer.header("paceline-request-id"))).await;

    let flags = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--access-log", "missing/calls.jsonl"];
    let output = Folder::new().run(&[&["serve", "--upstream", &provider.url()], &flags[..]].concat());
    assert!(
        output.status == Some(2) && output.stderr.contains("cannot write the access log missing/"),
        "{output:?}"
    );
}
