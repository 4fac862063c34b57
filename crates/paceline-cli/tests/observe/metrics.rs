use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use paceline_stub::{Dialect, Limit, Reply, Stub};
use serde_json::{Value, json};

use crate::support::{Connection, Folder, Gateway, Output, Provider, until};
use crate::{HOUR, brief_refusal, job_in_review, queue_up, with_quota};

async fn scrape(gateway: &Gateway) -> String {
    gateway.admin("GET", "/metrics").await.text().to_owned()
}

/// `labels` are those after `provider`.
#[track_caller]
fn value(page: &str, name: &str, labels: &str) -> f64 {
    let series =
        format!("paceline_{name}{{provider=\"api\"{}{labels}}} ", if labels.is_empty() { "" } else { "," });
    let found = page.lines().find_map(|line| line.strip_prefix(&series));
    found.unwrap_or_else(|| panic!("no {series}in\n{page}")).parse().unwrap()
}

fn deploy(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(path)
}

#[track_caller]
fn promtool(set_up: impl FnOnce(&mut Command) -> &mut Command) {
    let output = Output::of(set_up(Command::new("promtool").current_dir(deploy("prometheus"))));
    assert_eq!(output.status, Some(0), "{}{}", output.stdout, output.stderr);
}

/// A gateway that has seen each kind of answer, and now has one call in flight and three waiting.
async fn busy_gateway() -> (Gateway, Provider) {
    let first = with_quota(Reply::status(200), r#"a "quoted\ name"#);
    let replies =
        [first, brief_refusal(), Reply::status(200), Reply::status(404), Reply::hang_up(), Reply::never()];
    let provider = Provider::scripted(replies).await;
    let settings = "limits = ['50/hour']\nconcurrency = 1\nmax_wait = '1h'\nretry = { base = '10ms' }";
    let gateway = Gateway::start(&provider.config(settings)).await;
    for (method, status) in [("GET", 200), ("GET", 200), ("GET", 404), ("POST", 502)] {
        assert_eq!(gateway.call(method, "/api/items").await.status, status);
    }
    let unknown_lane = gateway.get("/api/items").header("paceline-priority", "no-such-lane").await;
    assert_eq!(unknown_lane.status, 400);
    gateway.get("/api/slow").spawn();
    provider.wait_for_arrivals(6).await;
    queue_up(&gateway, "urgent", 3).await;
    (gateway, provider)
}

#[tokio::test]
async fn metrics_count_what_happened_and_pass_promtool() {
    let (gateway, _provider) = busy_gateway().await;
    let page = scrape(&gateway).await;
    let expected = [
        ("queue_depth", r#"lane="urgent""#, 3.0),
        ("queue_depth", r#"lane="bulk""#, 0.0),
        ("in_flight", "", 1.0),
        ("wait_seconds_count", r#"lane="normal""#, 6.0),
        ("attempt_seconds_count", "", 5.0),
        ("attempts_total", r#"result="accepted""#, 2.0),
        ("attempts_total", r#"result="refused""#, 1.0),
        ("attempts_total", r#"result="client_error""#, 1.0),
        ("attempts_total", r#"result="unknown""#, 1.0),
        ("calls_total", r#"outcome="success""#, 2.0),
        ("calls_total", r#"outcome="stop""#, 2.0),
        ("calls_total", r#"outcome="review""#, 1.0),
        ("pauses_total", "", 1.0),
        ("paused", "", 0.0),
        ("limit_used_ratio", r#"scope="the account",limit="50/hour""#, 6.0 / 50.0),
        ("rate_limit_per_second", r#"source="configured""#, 50.0 / 3600.0),
        ("rate_limit_per_second", r#"source="stated""#, 100.0 / 3600.0),
        ("concurrency_limit", r#"source="configured""#, 1.0),
        ("quota_limit", r#"account="default",scope="the account",quota="a \"quoted\\ name""#, 100.0),
        ("findings", r#"finding="key_refused""#, 0.0),
    ];
    for (name, labels, number) in expected {
        assert_eq!(value(&page, name, labels), number, "{name} {labels}");
    }
    let folder = Folder::new();
    folder.write("metrics", &page);
    promtool(|it| it.args(["check", "metrics"]).stdin(File::open(folder.path("metrics")).unwrap()));
}

#[tokio::test]
async fn accounts_add_no_series_and_keys_never_show() {
    let stub =
        Stub::builder().limit_per_header("authorization", Limit::fixed(100, HOUR)).dialect(Dialect::Ietf);
    let provider = Provider::start(stub).await;
    let gateway =
        Gateway::start(&provider.config("account_from = 'header:Authorization'\nlimits = ['10/hour']")).await;
    let mut connection = Connection::to(gateway.listen).await;
    let mut lines = Vec::new();
    for accounts in [0..2, 2..600] {
        for account in accounts {
            let call =
                gateway.get("/api/s3cret?key=s3cret").header("authorization", &format!("s3cret-{account}"));
            assert_eq!(connection.send(call).await.status, 200);
        }
        lines.push(scrape(&gateway).await.lines().count());
    }
    assert_eq!(lines[0], lines[1]);
    let page = scrape(&gateway).await;
    assert_eq!(
        value(&page, "quota_remaining", r#"account="other",scope="the account",quota="limit-1""#),
        99.0
    );
    assert!(!format!("{page}{}", gateway.status("api").await).contains("s3cret"));
}

#[tokio::test]
async fn counts_outlast_a_reload_and_a_new_lane_gets_its_series() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
    gateway.get("/api/items").await;
    gateway.reload(&provider.config("lanes.nightly = { weight = 2 }")).await;
    gateway.get("/api/items").header("paceline-priority", "nightly").await;
    until("no call in flight", async || value(&scrape(&gateway).await, "in_flight", "") == 0.0).await;
    let page = scrape(&gateway).await;
    assert_eq!(value(&page, "attempts_total", r#"result="accepted""#), 2.0);
    assert_eq!(value(&page, "wait_seconds_count", r#"lane="nightly""#), 1.0);
}

#[tokio::test]
async fn a_job_in_review_shows_in_metrics_and_status_until_it_is_resolved() {
    let provider = Provider::scripted([Reply::hang_up()]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    job_in_review(&gateway, "order-1").await;
    let figures = async || {
        let (page, review) = (scrape(&gateway).await, r#"state="review""#);
        let findings = value(&page, "findings", r#"finding="jobs_in_review""#);
        (value(&page, "jobs", review), value(&page, "oldest_job_age_seconds", review) > 0.0, findings)
    };
    assert_eq!(figures().await, (1.0, true, 1.0));
    let text = gateway.folder().run(&["status", "--admin", &gateway.admin.to_string()]).stdout;
    assert!(text.contains("1 review, the oldest stored") && text.contains("! 1 job waits"), "{text}");

    gateway.admin("POST", "/v1/jobs/order-1/resolve").await;
    assert_eq!(figures().await, (0.0, false, 0.0));
}

#[test]
fn the_alert_rules_are_valid_and_fire_when_they_should() {
    promtool(|it| it.args(["check", "rules", "alerts.yml"]));
    promtool(|it| it.args(["test", "rules", "alerts.test.yml"]));
}

#[tokio::test]
async fn alerts_and_panels_ask_valid_queries_of_metrics_that_exist() {
    let grafana = std::fs::read_to_string(deploy("grafana/paceline.json")).unwrap();
    let panels = serde_json::from_str::<Value>(&grafana).unwrap()["panels"].take();
    let targets = panels.as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules: Vec<_> = targets
        .enumerate()
        .map(|(index, target)| {
            let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
            json!({ "record": format!("panel:{index}"), "expr": query })
        })
        .collect();
    let folder = Folder::new();
    folder.write("panels.yml", json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string());
    promtool(|it| it.args(["check", "rules"]).arg(folder.path("panels.yml")));

    let (gateway, provider) = busy_gateway().await;
    let silent_redis = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let redis = format!("redis = 'redis://{}'\n", silent_redis.local_addr().unwrap());
    let in_a_fleet = Gateway::start(&(redis + &provider.config(""))).await;
    let page = scrape(&gateway).await + &scrape(&in_a_fleet).await;
    let shipped = grafana + &std::fs::read_to_string(deploy("prometheus/alerts.yml")).unwrap();
    let words = shipped.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("paceline_")) {
        assert!(page.contains(&format!("\n{name}{{")), "{name} is not exported");
    }
}
