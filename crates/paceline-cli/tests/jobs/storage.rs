//! The embedded store's files: who may read them, what they keep, a full disk, and a process that is killed.

use std::os::unix::fs::PermissionsExt;

use paceline_stub::{Reply, Stub};

use crate::kill_run::KillRun;
use crate::standing;
use crate::support::{Gateway, Launch, Provider, until};

#[tokio::test]
async fn only_the_owner_and_one_process_can_use_the_store() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
    gateway.get("/api/x").job("1").queued().await;
    let folder = gateway.folder().path("data/jobs");
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([folder]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    let second =
        gateway.folder().run(&["serve", "--upstream", &provider.url(), "--listen", "0", "--admin", "0"]);
    assert!(second.status == Some(2) && second.stderr.contains("another Paceline"), "{second:?}");
}

#[tokio::test]
async fn credentials_leave_the_disk_when_a_job_ends_in_any_way() {
    let answer =
        |arrival: &paceline_stub::Arrival| Reply::status(if arrival.method == "PUT" { 422 } else { 200 });
    let provider = Provider::start(Stub::builder().respond(answer)).await;
    let gateway = Gateway::start(&provider.config("")).await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    for method in ["POST", "PUT", "PATCH"] {
        let body = format!(r#"{{"api_key": "hunter2", "note": "kept-{method}"}}"#);
        let call = gateway.call(method, "/api/x?key=hunter2").body(body);
        let job = call.header("x-shop-token", &"hunter2".repeat(2000)).job(method).queued().await;
        assert!(job["warning"].as_str().unwrap().contains("cannot be retried"));
    }
    let is_on_disk = || gateway.folder().everything_in("data").contains("hunter2");
    assert!(is_on_disk());
    gateway.call("DELETE", "/_paceline/v1/jobs/PATCH").await;
    gateway.admin("POST", "/v1/providers/api/resume").await;
    until("the credentials to be erased", async || !is_on_disk()).await;
    assert_eq!(gateway.job("PUT").await["state"], "stopped");
    let kept = gateway.folder().everything_in("data");
    assert!(["kept-POST", "kept-PUT", "kept-PATCH"].iter().all(|note| kept.contains(note)));
}

#[tokio::test]
async fn a_placeholder_for_a_held_key_is_no_credential_and_prevents_no_retry() {
    let provider = Provider::scripted([Reply::status(422)]).await;
    let launch = Launch::config(&provider.config("keys = [{ env = 'KEY' }]")).env("KEY", "held");
    let gateway = launch.start().await;
    let job =
        gateway.post("/api/x", "order").header("authorization", "Bearer unused").job("a").queued().await;
    assert!(job["warning"].is_null(), "{job}");
    assert_eq!(gateway.settled("a").await["can_retry"], true);

    gateway.admin("POST", "/v1/jobs/a/retry").await;
    assert_eq!(standing(&gateway.settled("a").await), ("done", 2));
    assert_eq!(provider.arrivals()[1].headers["authorization"], "Bearer held");
}

#[tokio::test]
async fn ended_jobs_are_removed_after_the_retention_and_those_in_review_are_not() {
    let provider = Provider::scripted([Reply::hang_up()]).await;
    let gateway = Gateway::start(&format!("jobs.retention = '200ms'\n{}", provider.config(""))).await;
    gateway.post("/api/x", "").job("review").queued().await;
    gateway.settled("review").await;
    gateway.post("/api/x", "").job("done").queued().await;
    until("the job's removal", async || gateway.get("/_paceline/v1/jobs/done").await.status == 404).await;
    assert_eq!(gateway.job("review").await["state"], "review");
}

/// Submits jobs to a paused provider until one is refused. Returns how many were not, and the refusal.
async fn fill(gateway: &Gateway) -> (usize, String) {
    gateway.admin("POST", "/v1/providers/api/pause").await;
    for id in 0..200 {
        let answer = gateway.post("/api/x", vec![b'x'; 50_000]).job(&id.to_string()).await;
        if answer.status != 202 {
            assert_eq!(
                (answer.status, answer.json()["code"].as_str()),
                (507, Some("store_full")),
                "{answer:?}"
            );
            assert!(id > 0, "not one job fitted");
            return (id, answer.json()["detail"].to_string());
        }
    }
    panic!("the store never filled");
}

async fn drain(gateway: &Gateway, provider: &Provider, jobs: usize) {
    gateway.admin("POST", "/v1/providers/api/resume").await;
    for id in 0..jobs {
        assert_eq!(standing(&gateway.settled(&id.to_string()).await), ("done", 1));
    }
    assert_eq!(provider.arrivals().len(), jobs);
    gateway.post("/api/x", vec![b'x'; 50_000]).job("room-again").queued().await;
}

#[tokio::test]
async fn a_store_at_its_bound_refuses_new_jobs_and_finishes_the_rest() {
    let provider = Provider::start(Stub::builder().respond(|_| Reply::status(200))).await;
    let gateway = Gateway::start(&format!("jobs.max_bytes = '512KiB'\n{}", provider.config(""))).await;
    let (jobs, refusal) = fill(&gateway).await;
    assert!(refusal.contains("jobs.max_bytes"), "{refusal}");
    drain(&gateway, &provider, jobs).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_new_jobs_and_loses_none() {
    let provider = Provider::start(Stub::builder().respond(|_| Reply::status(200))).await;
    let gateway = Gateway::start(&provider.config("")).await;
    let limit_files = |bytes: &str| {
        let args = [format!("--pid={}", gateway.pid()), format!("--fsize={bytes}:")];
        assert!(std::process::Command::new("prlimit").args(args).status().unwrap().success());
    };
    limit_files("1000000");
    let (jobs, refusal) = fill(&gateway).await;
    assert!(refusal.contains("free some space"), "{refusal}");
    assert_eq!(gateway.job("0").await["state"], "waiting");
    limit_files("unlimited");
    drain(&gateway, &provider, jobs).await;
}

#[tokio::test]
async fn kills_at_random_moments_lose_and_double_nothing() {
    for keyed in [true, false] {
        // The run asserts its own promises; this is that it was a real trial of them.
        let tally = KillRun { jobs: 300, kills: 4, keyed, seed: 1 }.run().await;
        assert!(tally.repeated + tally.review > 0, "no kill met a write in flight: {tally:?}");
    }
}
