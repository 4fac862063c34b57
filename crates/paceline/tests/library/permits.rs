//! Acquire and complete, cancellation, and threads.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use paceline::{ErrorKind, Limiter, Options, Outcome};
use tokio::time::{Instant, timeout};

use crate::builder;

#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_spends_nothing() {
    let (limiter, began) = (builder("limits = ['1/10s']").build().unwrap(), Instant::now());
    drop(limiter.acquire().await.unwrap());
    for _ in 0..6 {
        assert!(timeout(Duration::from_secs(1), limiter.acquire()).await.is_err());
    }
    drop(limiter.acquire().await.unwrap());
    assert_eq!(began.elapsed().as_secs(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_is_never_picked_up_is_refunded() {
    let limiter = builder("limits = ['2/day']\nconcurrency = 1").build().unwrap();
    let first = limiter.acquire().await.unwrap();
    let mut second = Box::pin(limiter.acquire());
    assert!(timeout(Duration::from_secs(1), &mut second).await.is_err());
    drop(first);
    drop(second);
    assert!(limiter.acquire().await.is_ok());
    assert_eq!(limiter.acquire().await.unwrap_err().kind(), ErrorKind::WaitTooLong);
}

#[tokio::test(start_paused = true)]
async fn only_an_attempt_that_was_not_sent_is_refunded() {
    let limiter = builder("limits = ['1/day']").build().unwrap();
    let permit = limiter.acquire().await.unwrap().not_sent().retry().await.unwrap().unwrap();
    assert_eq!(permit.no_answer().outcome(), Outcome::Review);
    assert_eq!(limiter.acquire().await.unwrap_err().report().outcome(), Outcome::Defer);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_repeated_only_if_it_carried_its_key() {
    let limiter = builder("idempotency = { header = 'Idempotency-Key' }").build().unwrap();
    assert_eq!(limiter.acquire().await.unwrap().no_answer().outcome(), Outcome::Review);

    let mut first = limiter.acquire().await.unwrap();
    let key = first.headers()["idempotency-key"].clone();
    let mut second = first.no_answer().retry().await.unwrap().unwrap();
    assert_eq!(second.headers()["idempotency-key"], key);
}

#[tokio::test(start_paused = true)]
async fn a_cost_is_settled_from_the_body() {
    let limiter = builder("limits = [{ rate = '1000/hour', unit = 'tokens' }]").build().unwrap();
    let costly = Options::new().cost("tokens", 900);
    let permit = limiter.acquire_for(&Method::POST, "/chat", &costly).await.unwrap();
    permit.complete(
        StatusCode::OK,
        &HeaderMap::new(),
        br#"{"usage":{"prompt_tokens":40,"completion_tokens":60}}"#,
    );
    assert!(limiter.acquire_for(&Method::POST, "/chat", &costly).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_calls_until_it_is_lifted() {
    let limiter = builder("").build().unwrap();
    limiter.pause();
    let mut waiting = Box::pin(limiter.acquire());
    assert!(timeout(Duration::from_secs(30), &mut waiting).await.is_err());
    limiter.resume();
    assert!(waiting.await.is_ok());
}

#[test]
fn threads_share_the_pace_even_after_a_runtime_that_waited_has_gone() {
    let limiter = Limiter::builder().limit("20/s").build().unwrap();
    let began = std::time::Instant::now();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        drop((limiter.acquire().await, timeout(Duration::from_millis(1), limiter.acquire()).await))
    });
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| drop(limiter.acquire_blocking().unwrap()))));
        drop(runtime);
    });
    assert!(began.elapsed() >= Duration::from_millis(195));
}

#[test]
fn a_wrong_setting_names_its_line_and_the_remedy() {
    let error = builder("concurrency = 2\nlimts = ['1/s']").build().unwrap_err().to_string();
    assert!(error.starts_with("line 2: unknown key `limts` (did you mean `limits`?)"), "{error}");
    assert!(Limiter::builder().limit("ten").build().unwrap_err().to_string().contains("such as \"10/s\""));
}

#[tokio::test]
async fn a_key_with_no_credit_rests_and_the_call_takes_another() {
    let limiter =
        builder("keys = [{ command = ['echo', 'dry'] }, { command = ['echo', 'good'] }]").build().unwrap();
    let mut permit = limiter.acquire().await.unwrap();
    assert_eq!(permit.headers()["authorization"], "Bearer dry");
    let no_credit = br#"{"error":{"code":"insufficient_quota"}}"#;
    let completion = permit.complete(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), no_credit);
    assert_eq!(completion.retry().await.unwrap().unwrap().headers()["authorization"], "Bearer good");
    assert_eq!(limiter.acquire().await.unwrap().headers()["authorization"], "Bearer good");
}
