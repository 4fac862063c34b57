//! Nothing is forgotten, even after `kill -9`.

use paceline_stub::{Dialect, Limit, Stub};

use crate::common::{HOUR, in_turn, pause, retry_after, throttle, used};
use crate::support::{Call, Gateway, Provider, ms, until};

#[tokio::test]
async fn a_count_survives_a_crash() {
    for limit in ["'5/day'", "{ rate = '5/month', resets = '00:00 UTC' }", "{ rate = '1/day', burst = 5 }"] {
        let provider = Provider::echo().await;
        let mut gateway = Gateway::start(&provider.config(&format!("limits = [{limit}]"))).await;
        assert_eq!(in_turn(&gateway, "/api/x", 4).await, [200; 4]);

        gateway.restart().await;

        assert_eq!(in_turn(&gateway, "/api/x", 2).await, [200, 429], "{limit}");
    }
}

#[tokio::test]
async fn a_pause_survives_a_crash() {
    let provider = Provider::scripted([throttle("3600")]).await;
    let mut gateway = Gateway::start(&provider.config("")).await;
    gateway.get("/api/x").await;

    gateway.restart().await;

    let answer = gateway.get("/api/x").await;
    assert_eq!(answer.summary(), (429, "defer", 0));
    assert!((3500..=3610).contains(&retry_after(&answer)));
}

#[tokio::test]
async fn a_slow_pace_survives_a_crash() {
    let provider = Provider::echo().await;
    let mut gateway = Gateway::start(&provider.config("limits = ['1/min']\nmax_wait = '1s'")).await;
    assert_eq!(gateway.get("/api/x").await.status, 200);

    gateway.restart().await;

    assert_eq!(gateway.get("/api/x").await.summary(), (429, "defer", 0));
}

#[tokio::test]
async fn a_stated_quota_and_an_operators_pause_survive_a_crash() {
    let provider = Provider::start(Stub::builder().dialect(Dialect::Ietf).limit(Limit::fixed(3, HOUR))).await;
    let mut gateway = Gateway::start(&provider.config("")).await;
    assert_eq!(in_turn(&gateway, "/api/x", 3).await, [200; 3]);

    gateway.restart().await;
    assert_eq!(gateway.get("/api/x").await.summary(), (429, "defer", 0));
    pause(&gateway).await;
    gateway.restart().await;

    assert_eq!(gateway.status("api").await["paused"], true);
}

#[tokio::test]
async fn a_learned_limit_survives_a_crash() {
    let provider =
        Provider::start(Stub::builder().dialect(Dialect::Silent).limit(Limit::sliding(5, ms(250)))).await;
    let mut gateway =
        Gateway::start(&provider.config("retry = { attempts = 50, base = '50ms', cap = '200ms' }")).await;
    let has_learned = async |gateway: &Gateway| {
        let scope = gateway.status("api").await["scopes"][0].take();
        scope["learned_rate_per_s"].is_number() || scope["learned_concurrency"].is_number()
    };
    until("a limit to be learned", async || {
        Call::all((0..15).map(|_| gateway.get("/api/x"))).await;
        has_learned(&gateway).await
    })
    .await;

    gateway.restart().await;

    assert!(has_learned(&gateway).await);
}

#[tokio::test]
async fn a_crash_wastes_at_most_one_block_and_a_clean_stop_nothing() {
    let provider = Provider::echo().await;
    let mut gateway = Gateway::start(&provider.config("limits = ['1000/day']")).await;
    in_turn(&gateway, "/api/x", 3).await;

    assert!(gateway.stop().await.success());
    gateway.restart().await;
    assert_eq!(used(&gateway).await, 3);

    in_turn(&gateway, "/api/x", 12).await;
    gateway.restart().await;
    let after_crash = used(&gateway).await;
    assert!((15..=25).contains(&after_crash), "{after_crash}");
}

#[tokio::test]
async fn a_ledger_that_was_cut_short_is_told_of() {
    let provider = Provider::echo().await;
    let mut gateway = Gateway::start(&provider.config("limits = ['5/day']")).await;
    gateway.get("/api/x").await;
    gateway.stop().await;
    gateway.restart().await;
    assert!(!gateway.log().contains("WARN"), "{}", gateway.log());
    gateway.stop().await;

    let mut files = gateway.folder().path("data/ledgers").read_dir().unwrap().map(|it| it.unwrap().path());
    let file = files.find(|path| path.extension().unwrap() == "jsonl").unwrap();
    let whole = std::fs::read(&file).unwrap();
    for length in [0, whole.len() / 2, whole.len() - 2] {
        gateway.kill();
        std::fs::write(&file, &whole[..length]).unwrap();
        gateway.restart().await;
        assert!(gateway.wait_for_log("WARN").await.contains(".jsonl"), "{length}: {}", gateway.log());
    }
}
