//! How long a call waits, and when it does not.

use std::time::Duration;

use paceline::{ErrorKind, Options, Outcome};
use paceline_stub::{Limit, Reply, Stub};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::{arrival_millis, builder, send};

const NO_JITTER: &str = "retry.jitter = 0";

fn refusals(waits: &[Option<&str>]) -> Stub {
    let reply = |wait: &Option<&str>| {
        wait.iter().fold(Reply::status(429), |reply, wait| reply.header("Retry-After", wait))
    };
    Stub::builder().script(waits.iter().map(reply)).build()
}

#[tokio::test(start_paused = true)]
async fn stated_waits_are_kept_exactly() {
    let provider = refusals(&[Some("2"), Some("5")]);
    let report = send(&builder(NO_JITTER).build().unwrap(), &provider, "POST", Options::new()).await.unwrap();
    assert_eq!(
        (report.outcome(), report.attempts(), report.waited()),
        (Outcome::Success, 3, Duration::from_secs(7))
    );
    assert_eq!(arrival_millis(&provider), [0, 2000, 7000]);
}

#[tokio::test(start_paused = true)]
async fn a_date_is_waited_for() {
    let limiter = builder(NO_JITTER).build().unwrap();
    let headers = http::HeaderMap::from_iter([(
        http::header::RETRY_AFTER,
        "Thu, 24 Sep 2026 07:28:30 GMT".parse().unwrap(),
    )]);
    let began = Instant::now();
    let completion =
        limiter.acquire().await.unwrap().complete(http::StatusCode::TOO_MANY_REQUESTS, &headers, b"");
    assert!(completion.retry().await.unwrap().is_some());
    assert_eq!(began.elapsed(), Duration::from_secs(30));
}

#[tokio::test(start_paused = true)]
async fn a_bad_or_missing_wait_backs_off() {
    let provider = refusals(&[Some("soon"), None]);
    send(&builder(NO_JITTER).build().unwrap(), &provider, "POST", Options::new()).await.unwrap();
    assert_eq!(arrival_millis(&provider), [0, 1000, 3000]);
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_fails_at_once_and_names_both_figures() {
    let (limiter, provider, began) =
        (builder(NO_JITTER).build().unwrap(), refusals(&[Some("3600")]), Instant::now());
    let error = send(&limiter, &provider, "POST", Options::new()).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "the provider answered 429, and the wait of 3600 s is over the maximum of 60 s (`max_wait`)"
    );
    assert_eq!(
        (error.report().outcome(), error.report().retry_after()),
        (Outcome::Defer, Some(Duration::from_secs(3600)))
    );
    assert!(!error.may_have_been_sent());

    let next = send(&limiter, &provider, "GET", Options::new()).await.unwrap_err();
    assert!(next.to_string().contains("3600 s more for the pause of the account"), "{next}");
    assert_eq!((began.elapsed(), provider.arrivals().len()), (Duration::ZERO, 1));
}

#[tokio::test(start_paused = true)]
async fn nothing_sleeps_after_the_last_attempt() {
    let (provider, began) = (refusals(&[Some("10"); 9]), Instant::now());
    let report = send(&builder(NO_JITTER).attempts(3).build().unwrap(), &provider, "GET", Options::new())
        .await
        .unwrap();
    assert_eq!(
        (report.outcome(), report.attempts(), began.elapsed()),
        (Outcome::Stop, 3, Duration::from_secs(20))
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadline_bounds_all_attempts_together() {
    let provider = Stub::builder().respond(|_| Reply::status(503)).build();
    let options = Options::new().deadline(Duration::from_secs(5));
    let error = send(&builder(NO_JITTER).build().unwrap(), &provider, "GET", options).await.unwrap_err();
    assert_eq!((error.kind(), arrival_millis(&provider)), (ErrorKind::WaitTooLong, vec![0, 1000, 3000]));
}

#[tokio::test(start_paused = true)]
async fn each_retry_takes_a_new_permit() {
    let provider =
        Stub::builder().limit(Limit::sliding(1, Duration::from_secs(5))).script([Reply::status(503)]).build();
    send(&builder("limits = ['1/5s']").build().unwrap(), &provider, "GET", Options::new()).await.unwrap();
    assert!(matches!(arrival_millis(&provider)[..], [0, 5000..5100]));
}

#[tokio::test(start_paused = true)]
async fn callers_take_turns_as_the_probe_of_an_unknown_window() {
    let provider = Stub::builder()
        .limit(Limit::anchored(10, Duration::from_secs(50)))
        .dialect(paceline_stub::Dialect::Silent)
        .build();
    let (limiter, mut calls) = (builder("max_wait = '5min'").build().unwrap(), JoinSet::new());
    for _ in 0..18 {
        let (limiter, provider) = (limiter.clone(), provider.clone());
        calls
            .spawn(async move { send(&limiter, &provider, "POST", Options::new()).await.unwrap().outcome() });
    }
    assert_eq!(calls.join_all().await, [Outcome::Success; 18]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_provider_times_out_and_a_write_is_left_for_review() {
    let provider = Stub::builder().script([Reply::never()]).build();
    let error = send(&builder("").build().unwrap(), &provider, "POST", Options::new()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.report().outcome(), error.may_have_been_sent()),
        (ErrorKind::Timeout, Outcome::Review, true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusals_wait_holds_though_its_caller_leaves_before_its_body() {
    let refusal = Reply::status(429).header("retry-after", "10").chunks(["{"], Duration::ZERO).then_stall();
    let (limiter, provider) = (builder("").build().unwrap(), Stub::builder().script([refusal]).build());
    let leaves =
        tokio::time::timeout(Duration::from_secs(1), send(&limiter, &provider, "GET", Options::new()));
    assert!(leaves.await.is_err());

    send(&limiter, &provider, "GET", Options::new()).await.unwrap();
    assert_eq!(arrival_millis(&provider), [0, 11_000]);
}

#[test]
fn a_runtime_that_is_no_longer_driven_holds_up_no_other() {
    let limiter = builder("limits = ['50/s']\nmax_wait = '1h'").build().unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let take_turns = async || {
        for _ in 0..3 {
            drop(limiter.acquire().await.unwrap());
        }
    };
    let (left_alone, other) = (runtime(), runtime());
    left_alone.block_on(async {
        // It is the first to wait, so the limiter's timer starts here.
        tokio::select! {
            biased;
            () = take_turns() => panic!("it did not have to wait"),
            () = async {} => {}
        }
    });

    // It only matters when the test fails, and the turns would come after an hour.
    let patience = Duration::from_secs(60);
    other.block_on(async { tokio::time::timeout(patience, take_turns()).await.unwrap() });
}
