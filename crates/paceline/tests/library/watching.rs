//! Status, the observer, and a graceful stop.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use paceline::{Event, Limiter, Outcome};
use tokio::time::{Instant, sleep};

use crate::builder;

const SECOND: Duration = Duration::from_secs(1);

fn spawn_calls(limiter: &Limiter, count: usize) -> tokio::task::JoinSet<Outcome> {
    let call = |limiter: Limiter| async move {
        match limiter.acquire().await {
            Ok(permit) => permit.complete(StatusCode::OK, &HeaderMap::new(), b"").outcome(),
            Err(error) => error.report().outcome(),
        }
    };
    (0..count).map(|_| call(limiter.clone())).collect()
}

#[tokio::test(start_paused = true)]
async fn status_and_the_observer_tell_of_a_refusal() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let observer = move |event: Event<'_>| {
        log.lock().unwrap().push(match event {
            Event::Waited { lane, waited, admitted, .. } => format!("{lane} {waited:?} {admitted}"),
            Event::Attempted { status, refused, outcome, .. } => format!("{status:?} {refused} {outcome}"),
            Event::Paused { scope, length, .. } => format!("{scope} {length:?}"),
            other => format!("{other:?}"),
        });
    };
    let limiter = builder("limits = ['50/day']").observer(observer).build().unwrap();
    let permit = limiter.acquire().await.unwrap();
    assert_eq!(limiter.status().in_flight(), 1);
    let wait = HeaderMap::from_iter([(http::header::RETRY_AFTER, HeaderValue::from_static("30"))]);
    drop(permit.complete(StatusCode::TOO_MANY_REQUESTS, &wait, b""));
    assert_eq!(*seen.lock().unwrap(), ["normal 0ns true", "the account 30s", "Some(429) true retry"]);

    let _calls = spawn_calls(&limiter, 3);
    sleep(10 * SECOND).await;
    let status = limiter.status();
    assert_eq!((status.waiting(), status.in_flight(), status.paused_for()), (3, 0, Some(20 * SECOND)));
    assert_eq!(status.waiting_for(), Some("the pause of the account after a refusal"));
    let allowances: Vec<_> = status.allowances().map(|it| (it.name, it.remaining)).collect();
    assert_eq!(allowances, [("50/day".to_owned(), Some(49.0))]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_serves_the_calls_under_way_and_no_new_one() {
    let limiter = builder("limits = ['1/s']").build().unwrap();
    let (calls, began) = (spawn_calls(&limiter, 5), Instant::now());
    sleep(SECOND / 2).await;
    let late_call = async {
        sleep(SECOND).await;
        limiter.acquire().await.unwrap_err()
    };
    let (is_in_time, late) = tokio::join!(limiter.shutdown(60 * SECOND), late_call);
    assert!(is_in_time && began.elapsed() < 5 * SECOND);
    assert_eq!(calls.join_all().await, [Outcome::Success; 5]);
    assert_eq!((late.report().outcome(), late.may_have_been_sent()), (Outcome::Defer, false));
}

#[tokio::test(start_paused = true)]
async fn a_stop_defers_what_outlasts_its_grace_and_saves_the_exact_count() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.jsonl");
    let limiter = builder("limits = ['1/10s', '1000/day']").state_file(&file).build().unwrap();
    let calls = spawn_calls(&limiter, 3);
    sleep(SECOND).await;
    assert!(!limiter.shutdown(15 * SECOND).await);
    assert_eq!(calls.join_all().await, [Outcome::Success, Outcome::Success, Outcome::Defer]);
    assert!(std::fs::read_to_string(&file).unwrap().ends_with("\"closed\"\n"));
}
