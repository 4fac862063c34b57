//! The admin API for jobs, and `paceline jobs`.

use paceline_stub::{Reply, Stub};
use serde_json::{Value, json};

use super::{launch, start};
use crate::standing;
use crate::support::{Gateway, Output, Provider};

/// Three jobs in review, `r0` to `r2`, and two that wait, `w0` and `w1`.
async fn busy_gateway() -> (Provider, Gateway) {
    let provider = Provider::scripted([Reply::hang_up(), Reply::hang_up(), Reply::hang_up()]).await;
    let gateway = start(&provider.config("")).await;
    for id in ["r0", "r1", "r2"] {
        gateway.post("/api/path-secret?q=query-secret", "body-secret").job(id).queued().await;
        gateway.settled(id).await;
    }
    for id in ["w0", "w1"] {
        gateway.get("/api/x").job(id).header("paceline-not-before", "1h").queued().await;
    }
    (provider, gateway)
}

fn ids(page: &Value) -> Vec<&str> {
    page["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()).collect()
}

fn jobs_command(gateway: &Gateway, args: &str) -> Output {
    let mut command = gateway.folder().paceline();
    Output::of(command.arg("jobs").args(args.split(' ')).args(["--admin", &gateway.admin.to_string()]))
}

#[tokio::test]
async fn jobs_are_listed_by_filter_and_page_and_show_no_secret() {
    let (_provider, gateway) = busy_gateway().await;
    let list = async |query: &str| gateway.admin("GET", &format!("/v1/jobs?{query}")).await.json();
    let first = list("limit=3").await;
    assert_eq!(ids(&first), ["w1", "w0", "r2"]);
    let second = list(&format!("limit=2&before={}", first["next"])).await;
    assert_eq!((ids(&second), &second["next"]), (vec!["r1", "r0"], &Value::Null));
    assert_eq!(ids(&list("state=waiting&provider=api").await), ["w1", "w0"]);
    assert!(
        ids(&list("state=done&provider=api").await).is_empty() && ids(&list("caller=other").await).is_empty()
    );

    let counts = first["counts"].as_array().unwrap().iter().map(|it| json!([it["state"], it["jobs"]]));
    assert_eq!(counts.collect::<Value>(), json!([["review", 3], ["waiting", 2]]));
    assert!(!format!("{first}{second}{}", gateway.log()).contains("secret"));
}

#[tokio::test]
async fn a_vague_or_misspelt_filter_changes_nothing() {
    let (_provider, gateway) = busy_gateway().await;
    for query in ["", "provider=api", "state=reviw", "state=review&provder=other"] {
        let refused = gateway.admin("POST", &format!("/v1/jobs/cancel?{query}")).await;
        assert_eq!((refused.status, refused.json()["code"].as_str()), (400, Some("bad_request")), "{query}");
    }
    assert_eq!(gateway.job("r0").await["state"], "review");
}

#[tokio::test]
async fn the_command_lists_shows_and_changes_jobs() {
    let (provider, gateway) = busy_gateway().await;
    let run = |args| jobs_command(&gateway, args);
    let listed = run("list --state review").stdout;
    assert_eq!(listed.lines().map(|line| &line[..2]).collect::<Vec<_>>(), ["ID", "r2", "r1", "r0"]);
    assert_eq!(ids(&serde_json::from_str(&run("list --limit 2 --json").stdout).unwrap()), ["w1", "w0"]);
    assert!(run("show r0").stdout.contains("state       review"));

    assert!(run("resolve r0").stdout.contains("state       done"));
    assert!(run("resolve r1 --as stopped").stdout.contains("state       stopped"));
    assert_eq!(run("retry --state review").stdout, "1 changed, 0 left alone\n");
    assert_eq!(run("cancel --state waiting --caller other").stdout, "0 changed, 0 left alone\n");
    assert_eq!(standing(&gateway.settled("r2").await), ("done", 2));
    assert_eq!(run("cancel --state waiting").stdout, "2 changed, 0 left alone\n");
    assert_eq!(provider.arrivals().len(), 4);

    let statuses = ["retry r0", "cancel --state done", "show missing", "cancel"].map(|args| run(args).status);
    assert_eq!(statuses, [Some(1), Some(1), Some(1), Some(2)]);
}

#[tokio::test]
async fn a_stopped_job_can_be_retried_only_if_it_held_no_credentials() {
    let provider = Provider::start(Stub::builder().script([422, 422].map(Reply::status))).await;
    let gateway = launch(&provider.config("keys = [{ env = 'KEY' }]")).env("KEY", "k").start().await;
    gateway.post("/api/x", "").job("plain").queued().await;
    gateway.post("/api/x?access_token=t", "").job("secret").queued().await;
    assert_eq!(gateway.settled("plain").await["can_retry"], true);
    assert_eq!(gateway.settled("secret").await["can_retry"], false);

    let tally = gateway.admin("POST", "/v1/jobs/retry?state=stopped").await.json();
    assert_eq!((tally["changed"].as_u64(), tally["skipped"].as_u64()), (Some(1), Some(1)));
    assert_eq!(standing(&gateway.settled("plain").await), ("done", 2));
}

#[tokio::test]
async fn a_misspelt_provider_is_an_error_that_lists_the_providers() {
    let gateway = start(&Provider::echo().await.config("")).await;
    for action in ["list", "cancel", "retry", "resolve"] {
        let run = |name| jobs_command(&gateway, &format!("{action} --state review --provider {name}"));
        let (typo, idle) = (run("typo"), run("api"));
        assert!(typo.status != Some(0) && typo.stderr.contains("one of: api"), "{typo:?}");
        assert_eq!(idle.status, Some(0), "{idle:?}");
    }
}
