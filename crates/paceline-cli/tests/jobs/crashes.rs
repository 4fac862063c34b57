//! What a restart does to jobs, after a crash or a stop.

use paceline_stub::{Reply, Stub};

use super::{configured, start};
use crate::support::{Provider, ms};
use crate::{KEYED, QUICK_RETRIES, standing};

#[tokio::test]
async fn a_job_that_was_being_sent_is_repeated_only_where_that_is_safe() {
    for (method, settings, end) in [
        ("POST", "", ("review", 1)),
        ("POST", KEYED, ("done", 2)),
        ("POST", "idempotency = { header = 'Idempotency-Key', ttl = '1ms' }", ("review", 1)),
        ("PUT", "", ("done", 2)),
        ("GET", "", ("done", 2)),
    ] {
        let provider = Provider::scripted([Reply::never()]).await;
        let mut gateway = start(&provider.config(settings)).await;
        gateway.call(method, "/api/x").job("1").queued().await;
        provider.wait_for_arrivals(1).await;
        assert_eq!(standing(&gateway.job("1").await), ("sending", 1));
        gateway.restart().await;

        assert_eq!(standing(&gateway.settled("1").await), end, "{method} {settings}");
        let keys: Vec<_> =
            provider.arrivals().iter().map(|it| it.headers.get("idempotency-key").cloned()).collect();
        assert_eq!(keys, vec![keys[0].clone(); end.1 as usize]);
    }
}

#[tokio::test]
async fn a_key_that_is_configured_later_does_not_make_an_earlier_write_safe() {
    let provider = Provider::scripted([Reply::never()]).await;
    let mut gateway = start(&provider.config("")).await;
    gateway.post("/api/x", "").job("1").queued().await;
    provider.wait_for_arrivals(1).await;
    gateway.reload(&configured(&provider.config(&format!("{KEYED}\n{QUICK_RETRIES}")))).await;
    gateway.restart().await;
    assert_eq!(standing(&gateway.settled("1").await), ("review", 1));
}

#[tokio::test]
async fn a_stop_lets_attempts_finish_and_leaves_no_job_in_doubt() {
    let provider = Provider::start(Stub::builder().latency(ms(300))).await;
    let mut gateway = start(&provider.config("concurrency = 1")).await;
    for id in ["1", "2", "3"] {
        gateway.post("/api/x", "").job(id).queued().await;
    }
    provider.wait_for_arrivals(1).await;
    assert!(gateway.stop().await.success());
    gateway.restart().await;
    for id in ["1", "2", "3"] {
        assert_eq!(standing(&gateway.settled(id).await), ("done", 1));
    }
    assert_eq!(provider.effects(), 3);
}
