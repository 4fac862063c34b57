//! Jobs through outages, in virtual time.

mod rig;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use paceline_jobs::State;
use paceline_jobs::store::{Action, Filter};
use paceline_stub::{Arrival, Dialect, Limit, Reply, Stub};
use tokio::time::sleep;

use self::rig::Rig;
use crate::telemetry::findings::Code;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const LATENCY: Duration = Duration::from_millis(40);
const KEYS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outage {
    RefusedConnections,
    Unavailable,
}

/// A provider that answers 503 while the flag is set, and always 500 at `/broken`.
fn provider() -> (paceline_stub::Builder, Arc<AtomicBool>) {
    let is_down = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_down);
    let respond = move |arrival: &Arrival| match flag.load(Ordering::Relaxed) {
        true => Reply::status(503),
        false if arrival.target.starts_with("/broken") => Reply::status(500),
        false => Reply::status(200).after(LATENCY),
    };
    (Stub::builder().respond(respond), is_down)
}

fn puts(count: usize, keys: usize) -> impl Iterator<Item = (&'static str, String, Option<usize>)> {
    (0..count).map(move |number| {
        ("PUT", format!("/stock/{}/{}", number % keys, number / keys), Some(number % keys))
    })
}

fn posts(count: usize) -> impl Iterator<Item = (&'static str, String, Option<usize>)> {
    (0..count).map(|number| ("POST", format!("/orders/{number}"), None))
}

/// 5,000 ordered PUTs and 100 POSTs, and an outage of three minutes that begins `after` the first is sent.
async fn backlog_outlasts(outage: Outage, settings: &str, after: Duration) {
    let (stub, is_down) = provider();
    let mut rig = Rig::new(stub, "", settings).await;
    let mut orders = posts(100);
    let calls = puts(5000, KEYS).enumerate().flat_map(|(number, put)| {
        [Some(put), if number % 50 == 0 { orders.next() } else { None }].into_iter().flatten()
    });
    rig.submit(calls).await;
    if !after.is_zero() {
        rig.start();
        sleep(after).await;
    }
    match outage {
        Outage::RefusedConnections => rig.close_port(),
        Outage::Unavailable => is_down.store(true, Ordering::Relaxed),
    }
    if after.is_zero() {
        rig.start();
    }
    sleep(3 * MINUTE).await;
    let status = rig.provider().telemetry.status(Default::default(), false);
    let down = status.engine.down.unwrap();
    assert!(down.failures < 100 && status.findings[0].code == Code::ProviderDown, "{down:?}");

    let before = rig.stub.arrivals().len();
    is_down.store(false, Ordering::Relaxed);
    if outage == Outage::RefusedConnections {
        rig.open_port().await;
    }
    sleep(16 * SECOND).await;
    assert!(rig.stub.arrivals().len() > before + 20, "the backlog has not resumed");
    let took = 16 * SECOND + rig.settle().await;

    let (mut versions, mut orders) =
        (BTreeMap::<String, Vec<usize>>::new(), BTreeMap::<String, usize>::new());
    for arrival in rig.stub.arrivals() {
        let (path, number) = arrival.target.rsplit_once('/').unwrap();
        match (arrival.method.as_str(), arrival.status) {
            ("POST", _) => *orders.entry(arrival.target).or_default() += 1,
            (_, Some(503)) => {}
            _ => versions.entry(path.into()).or_default().push(number.parse().unwrap()),
        }
    }
    // A PUT whose answer was cut off by the outage is repeated.
    versions.values_mut().for_each(Vec::dedup);
    assert!(versions.len() == KEYS && versions.values().all(|it| it.iter().copied().eq(0..5000 / KEYS)));
    assert!(orders.len() == 100 && orders.values().all(|sent| *sent == 1));
    let (done, review) = (rig.count(State::Done).await, rig.count(State::Review).await);
    println!(
        "{outage:?} after {after:?}, {settings:?}: {} failed calls, {review} in review, done {took:?} later",
        down.failures
    );
    assert!(done + review == 5100 && review <= 15, "{done} done, {review} in review");
    assert!(rig.provider().engine.status().down.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_backlog_outlasts_three_minutes_of_refused_connections() {
    backlog_outlasts(Outage::RefusedConnections, "", Duration::ZERO).await;
}

#[tokio::test(start_paused = true)]
async fn a_backlog_outlasts_three_minutes_of_503() {
    backlog_outlasts(Outage::Unavailable, "", Duration::ZERO).await;
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_is_under_way_outlasts_them_too() {
    backlog_outlasts(Outage::Unavailable, "limits = ['200/s']", SECOND / 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_refused_goes_in_the_next_window() {
    let stub = Stub::builder().limit(Limit::anchored(100, MINUTE)).dialect(Dialect::Silent);
    let rig = Rig::new(stub, "", "").await;
    rig.submit(posts(101)).await;
    rig.start();

    assert!(rig.settle().await < 2 * MINUTE);
    assert_eq!((rig.count(State::Done).await, rig.stub.effects()), (101, 101));
}

#[tokio::test(start_paused = true)]
async fn jobs_stop_when_their_time_is_up_and_can_be_retried_in_order() {
    let mut rig = Rig::new(provider().0, "jobs.keep_trying = '100s'", "").await;
    rig.close_port();
    rig.submit(puts(60, 6).chain(posts(40))).await;
    rig.start();
    sleep(99 * SECOND).await;
    assert_eq!(rig.count(State::Stopped).await, 0);
    // The first five may have been tried before the breaker opened.
    assert_eq!(rig.job("/orders/5").await.reason.unwrap(), "the provider is down: no connection can be made");

    assert!(rig.settle().await < 20 * SECOND);
    assert_eq!(rig.count(State::Stopped).await, 100);
    assert!(rig.job("/orders/39").await.reason.unwrap().contains("`jobs.keep_trying`"));

    let stopped = Filter { state: Some(State::Stopped), ..Filter::default() };
    assert_eq!(rig.jobs.change_all(stopped, Action::Retry).await.unwrap().changed, 100);
    sleep(30 * SECOND).await;
    rig.open_port().await;
    rig.settle().await;
    assert_eq!(rig.count(State::Done).await, 100);
    let first_key = rig.stub.arrivals().into_iter().filter(|it| it.target.starts_with("/stock/0/"));
    assert!(first_key.map(|it| it.target).eq((0..10).map(|version| format!("/stock/0/{version}"))));
}

#[tokio::test(start_paused = true)]
async fn written_attempts_are_exact_in_an_outage_too() {
    let (stub, is_down) = provider();
    is_down.store(true, Ordering::Relaxed);
    let rig = Rig::new(stub, "", "retry.attempts = 2").await;
    rig.submit(puts(8, 8)).await;
    rig.start();
    rig.settle().await;

    assert_eq!((rig.count(State::Review).await, rig.stub.arrivals().len()), (8, 16));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_always_fails_holds_up_no_other() {
    let (stub, is_down) = provider();
    let rig = Rig::new(stub, "", "").await;
    rig.submit([("PUT", "/broken".into(), None)]).await;
    rig.start();
    sleep(2 * MINUTE).await;
    assert!(rig.stub.arrivals().len() > 5 && rig.provider().engine.down().is_none());

    // In a real outage it is the only safe probe.
    is_down.store(true, Ordering::Relaxed);
    rig.submit(posts(30)).await;
    sleep(MINUTE).await;
    assert!(rig.provider().engine.down().is_some());
    is_down.store(false, Ordering::Relaxed);
    sleep(31 * SECOND).await;
    let (done, review) = (rig.count(State::Done).await, rig.count(State::Review).await);
    assert!(done + review == 30 && review <= 7, "{done} done, {review} in review");
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_check_waits_for_the_outage_to_end() {
    let (stub, is_down) = provider();
    is_down.store(true, Ordering::Relaxed);
    let route =
        "[[providers.shop.routes]]\nmatch = 'POST /orders/{id}'\nduplicate_check = { get = '/orders/{id}' }";
    let rig = Rig::new(stub, "", route).await;
    rig.submit(posts(20)).await;
    rig.start();
    sleep(2 * MINUTE).await;
    is_down.store(false, Ordering::Relaxed);
    rig.settle().await;

    assert_eq!(rig.count(State::Done).await, 20);
    assert!(rig.stub.arrivals().len() < 60, "{}", rig.stub.arrivals().len());
}

#[tokio::test(start_paused = true)]
async fn jobs_outlast_a_key_that_cannot_be_had() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("key");
    let rig = Rig::new(provider().0, "", &format!("keys = [{{ command = ['cat', {file:?}] }}]")).await;
    rig.submit(posts(3)).await;
    rig.start();
    while rig.job("/orders/2").await.attempts <= 5 {
        assert_eq!(rig.count(State::Stopped).await, 0);
        sleep(SECOND).await;
    }
    std::fs::write(&file, "k").unwrap();
    rig.settle().await;

    assert_eq!(rig.count(State::Done).await, 3);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_always_fails_holds_up_no_other_and_is_not_flooded() {
    let rig = Rig::new(provider().0, "", "").await;
    let broken = |method| (0..40).map(move |number| (method, format!("/broken/{method}/{number}"), None));
    rig.submit(broken("PUT")).await;
    rig.start();
    for (done, order) in (1..).zip(posts(20)) {
        sleep(SECOND).await;
        rig.submit([order]).await;
        sleep(2 * SECOND).await;
        assert_eq!(rig.count(State::Done).await, done);
    }

    rig.submit(broken("POST")).await;
    for number in 0..30 {
        rig.submit([("PUT", format!("/stock/{number}"), None)]).await;
        sleep(2 * SECOND).await;
    }
    let (done, review) = (rig.count(State::Done).await, rig.count(State::Review).await);
    assert!(done == 50 && review < 25, "{done} done, {review} in review");
    assert_eq!(rig.provider().engine.status().down.unwrap().endpoints, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_hangs_is_given_few_unsafe_writes() {
    let respond =
        |arrival: &Arrival| if arrival.at < 3 * MINUTE { Reply::never() } else { Reply::status(200) };
    let rig = Rig::new(Stub::builder().respond(respond), "", "").await;
    rig.submit(posts(100)).await;
    rig.start();
    sleep(3 * MINUTE + 30 * SECOND).await;

    let (done, hanging) = (rig.count(State::Done).await, rig.count(State::Sending).await);
    assert!(done + hanging == 100 && hanging <= 15, "{done} done, {hanging} hanging");
}

#[tokio::test(start_paused = true)]
async fn safe_jobs_outlast_an_outage_that_a_cdn_reports() {
    let status =
        |arrival: &Arrival| if arrival.at < MINUTE { 520 + arrival.at.as_secs() as u16 % 5 } else { 200 };
    let rig = Rig::new(Stub::builder().respond(move |it| Reply::status(status(it))), "", "").await;
    rig.submit(puts(60, 6)).await;
    rig.start();
    rig.settle().await;

    assert_eq!(rig.count(State::Done).await, 60);
}

fn targets(rig: &Rig) -> Vec<String> {
    rig.stub.arrivals().into_iter().map(|arrival| arrival.target).collect()
}

#[tokio::test(start_paused = true)]
async fn a_replacement_keeps_its_place_whether_that_is_in_memory_or_on_disk() {
    let rig = Rig::new(provider().0, "", "limits = ['1/s']").await;
    rig.submit(puts(40, 40)).await;
    rig.start();
    sleep(SECOND / 2).await;
    for key in [30, 3, 1] {
        rig.replace(&format!("/stock/{key}/1"), key).await;
    }
    rig.settle().await;
    let expected = (0..40).map(|key| format!("/stock/{key}/{}", u8::from([1, 3, 30].contains(&key))));
    assert_eq!(targets(&rig), expected.collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_value_that_changes_faster_than_the_line_moves_is_still_sent() {
    let rig = Rig::new(provider().0, "", "limits = ['1/s']").await;
    rig.submit(puts(100, 100)).await;
    rig.start();
    for version in 1..=50 {
        rig.replace(&format!("/stock/20/{version}"), 20).await;
        sleep(SECOND / 2).await;
    }
    let sent = targets(&rig);
    assert!(sent[19..=21].iter().any(|target| target.starts_with("/stock/20/4")), "{sent:?}");
}

#[tokio::test(start_paused = true)]
async fn a_job_that_found_no_connection_is_replaced_and_one_that_was_answered_is_not() {
    for (outage, sent) in [(Outage::RefusedConnections, &[1][..]), (Outage::Unavailable, &[0, 1])] {
        let (stub, is_down) = provider();
        let mut rig = Rig::new(stub, "", "").await;
        is_down.store(true, Ordering::Relaxed);
        if outage == Outage::RefusedConnections {
            rig.close_port();
        }
        rig.start();
        rig.replace("/stock/0", 0).await;
        sleep(10 * SECOND).await;
        assert!(rig.job("/stock/0").await.attempts > 1);
        rig.replace("/stock/1", 0).await;
        is_down.store(false, Ordering::Relaxed);
        if outage == Outage::RefusedConnections {
            rig.open_port().await;
        }
        rig.settle().await;
        let mut arrived = targets(&rig);
        arrived.dedup();
        assert_eq!(arrived, sent.iter().map(|version| format!("/stock/{version}")).collect::<Vec<_>>());
    }
}
