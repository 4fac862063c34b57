//! `coalesce`.

use std::sync::atomic::{AtomicU32, Ordering};

use http::Method;
use paceline_stub::{Arrival, Reply};
use tokio::time::sleep;

use super::SECOND;
use super::rig::{Rig, all};

const PACED: &str = "coalesce = true\nlimits = ['1/2s']";

/// Each answer is the number of its call.
fn counting() -> impl Fn(&Arrival) -> Reply {
    let calls = AtomicU32::new(0);
    move |_| {
        Reply::status(200).body((calls.fetch_add(1, Ordering::Relaxed) + 1).to_string()).after(SECOND / 10)
    }
}

/// With its one call spent, so that the next waits for two seconds.
async fn busy(settings: &str, respond: impl Fn(&Arrival) -> Reply + Send + Sync + 'static) -> Rig {
    let rig = Rig::new(settings, respond).await;
    drop(rig.read("/first", &[]));
    sleep(SECOND / 5).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn waiting_reads_share_a_call_though_the_queue_would_turn_so_many_away() {
    let rig = busy(&format!("{PACED}\nmax_wait = '5s'"), counting()).await;
    let answers = all((0..200).map(|number| rig.read(["/a", "/b"][number % 2], &[]))).await;
    assert!(answers.iter().enumerate().all(|(number, got)| got.text == ["2", "3"][number % 2]));
    assert_eq!(
        (answers[0].header("cache-status"), answers[2].header("cache-status")),
        ("", "Paceline; fwd=miss; collapsed")
    );
    assert_eq!((rig.targets().len(), rig.saved("shared")), (3, 198));
}

#[tokio::test(start_paused = true)]
async fn reads_gather_behind_two_in_flight_and_never_get_their_answer() {
    let rig = Rig::new("coalesce = true\nlimits = ['1000/s']", counting()).await;
    let mut earlier = Vec::new();
    for _ in 0..2 {
        earlier.push(rig.read("/a", &[]));
        sleep(SECOND / 50).await;
    }
    let mut later = Vec::new();
    for _ in 0..20 {
        later.push(rig.read("/a", &[]));
        sleep(SECOND / 500).await;
    }
    assert!(all(later).await.iter().all(|got| got.text == "3"));
    assert_eq!((&*all(earlier).await[1].text, rig.targets().len()), ("2", 3));
}

#[tokio::test(start_paused = true)]
async fn two_pollers_that_could_share_nothing_do_not_wait_for_each_other() {
    let rig =
        Rig::new("coalesce = true\nlimits = ['1000/s']", |_| Reply::status(200).after(SECOND / 2)).await;
    let poll = async |start| {
        sleep(start).await;
        for _ in 0..10 {
            assert!(rig.get("/a", &[]).await.took < SECOND * 11 / 20);
        }
    };
    tokio::join!(poll(SECOND / 10), poll(SECOND / 4));
}

#[tokio::test(start_paused = true)]
async fn calls_that_hang_hold_the_next_for_a_second_and_an_urgent_one_not_at_all() {
    for (lane, least, most) in [("normal", SECOND / 2, SECOND), ("urgent", SECOND / 100, SECOND / 2)] {
        let calls = AtomicU32::new(0);
        let respond = move |_: &Arrival| match calls.fetch_add(1, Ordering::Relaxed) {
            0 | 1 => Reply::never(),
            _ => Reply::status(200).after(SECOND / 100),
        };
        let rig = Rig::new("coalesce = true\nlimits = ['100/s']", respond).await;
        for _ in 0..2 {
            drop(rig.read("/a", &[]));
            sleep(SECOND / 10).await;
        }
        let got = rig.get("/a", &[("paceline-priority", lane)]).await;
        assert!(got.status == 200 && (least..most).contains(&got.took), "{lane}: {got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_call_takes_the_highest_lane() {
    let rig = busy(PACED, counting()).await;
    let bulk = [("paceline-priority", "bulk")];
    let mut calls: Vec<_> = ["/1", "/2", "/3", "/a"].map(|path| rig.read(path, &bulk)).into();
    sleep(SECOND / 10).await;
    calls.push(rig.read("/a", &[("paceline-priority", "urgent")]));
    all(calls).await;
    assert_eq!(rig.targets(), ["/first", "/a", "/1", "/2", "/3"]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_get_their_turns_together_send_one_and_refund_the_rest() {
    let rig = Rig::new("coalesce = true\nlimits = [{ rate = '8/10s', pace = 'free' }]", counting()).await;
    all((0..8).map(|number| rig.start(Method::PUT, &format!("/{number}"), &[], ""))).await;
    all(["a", "b", "c", "d"].map(|tenant| rig.read("/a", &[("paceline-tenant", tenant)]))).await;
    let others = all((0..7).map(|number| rig.start(Method::PUT, &format!("/{number}"), &[], ""))).await;
    assert_eq!(rig.targets().len(), 16);
    assert!(others.iter().all(|got| got.took < SECOND), "{others:?}");
}

#[tokio::test(start_paused = true)]
async fn the_call_outlives_whoever_began_it_and_ends_with_the_last() {
    for hang_up_after in [SECOND, SECOND * 19 / 10] {
        let rig = busy(PACED, |_| Reply::status(200).after(SECOND)).await;
        let (first, _other, second) = (rig.read("/a", &[]), rig.read("/b", &[]), rig.read("/a", &[]));
        sleep(hang_up_after).await;
        first.abort();
        assert_eq!(second.await.unwrap().status, 200);
        assert_eq!(rig.targets(), ["/first", "/a"]);

        let deserted = [rig.read("/c", &[]), rig.read("/c", &[])];
        sleep(SECOND).await;
        deserted.iter().for_each(|read| read.abort());
        sleep(10 * SECOND).await;
        assert_eq!(rig.targets(), ["/first", "/a", "/b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_read_keeps_its_own_patience_and_budget() {
    let callers = "callers.poor = { token.file = 'KEYS/token', limits.api = ['1/day'] }\n[api]\n";
    let rig = busy(&format!("{callers}{PACED}"), counting()).await;
    rig.get("/spends-it", &[("caller", "poor")]).await;
    let impatient = [("paceline-max-wait", "500ms")];
    let reads = [&[("caller", "poor")][..], &impatient, &[], &impatient, &[("paceline-deadline", "1s")], &[]];
    let answers = all(reads.map(|headers| rig.read("/a", headers))).await;
    assert_eq!(
        answers.iter().map(|got| got.status).collect::<Vec<_>>(),
        [0, 0, 200, 0, 0, 200],
        "{answers:?}"
    );
    assert!(answers.iter().all(|got| got.status == 200 || got.took < SECOND * 11 / 10), "{answers:?}");
    assert_eq!(rig.targets().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_defers_only_those_who_cannot_wait_for_it() {
    for first_is_patient in [true, false] {
        let calls = AtomicU32::new(0);
        let respond = move |_: &Arrival| match calls.fetch_add(1, Ordering::Relaxed) {
            1 => Reply::status(429).header("retry-after", "20"),
            _ => Reply::status(200),
        };
        let rig = busy(PACED, respond).await;
        let mut waits = ["5s", "60s"];
        waits.rotate_left(usize::from(first_is_patient));
        let mut answers = all(waits.map(|wait| rig.read("/a", &[("paceline-max-wait", wait)]))).await;
        answers.rotate_left(usize::from(first_is_patient));
        assert!(answers[0].status == 0 && answers[0].took < 8 * SECOND, "{answers:?}");
        assert!(answers[1].status == 200 && answers[1].took > 20 * SECOND, "{answers:?}");
        assert_eq!(rig.targets().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shared_and_not_multiplied() {
    for reply in [Reply::status(503), Reply::hang_up()] {
        let respond =
            move |arrival: &Arrival| if arrival.target == "/a" { reply.clone() } else { Reply::status(200) };
        let rig = busy(&format!("{PACED}\nretry.attempts = 2"), respond).await;
        let answers = all((0..10).map(|_| rig.read("/a", &[]))).await;
        assert!(answers.iter().all(|got| got.status != 200 && got.text == answers[0].text), "{answers:?}");
        assert_eq!(rig.targets().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_or_a_body_that_breaks_off_is_fetched_by_each() {
    let replies = [
        (Reply::status(200).header("content-type", "text/event-stream").chunks(["a", "b"], SECOND), 200),
        (Reply::status(200).chunks(["a", "b"], 6 * SECOND), 200),
        (Reply::status(200).chunks(["a", "b"], SECOND).then_cut(), 0),
    ];
    for (reply, status) in replies {
        let rig = busy(PACED, move |_| reply.clone()).await;
        let answers = all((0..3).map(|_| rig.read("/a", &[]))).await;
        assert!(
            answers.iter().all(|got| got.status == status && (status == 0 || got.text == "ab")),
            "{answers:?}"
        );
        assert_eq!(rig.targets().len(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn only_reads_are_shared_and_a_cookie_is_not() {
    let routes = "[[providers.api.routes]]\nmatch = '/chat'\ninference = true\n\
                  [[providers.api.routes]]\nmatch = '/alone'\ncoalesce = false\n\
                  [[providers.api.routes]]\nmatch = '/nonce'\nidempotent = false";
    let (query, other) = (r#"{"query": "{a}"}"#, r#"{"query": "{b}"}"#);
    let cases = [
        (Method::POST, "/graphql", [query, query], 1),
        (Method::POST, "/graphql", [query, other], 2),
        (Method::POST, "/graphql", [r#"{"query": "mutation {a}"}"#; 2], 2),
        (Method::POST, "/chat", ["{}"; 2], 2),
        (Method::PUT, "/a", [""; 2], 2),
        (Method::GET, "/alone", [""; 2], 2),
        (Method::GET, "/nonce", [""; 2], 2),
    ];
    for (method, path, bodies, calls) in cases {
        let rig =
            busy(&format!("{PACED}\n{routes}"), |_| Reply::status(200).header("set-cookie", "id=1")).await;
        let answers = all(bodies.map(|body| rig.start(method.clone(), path, &[], body))).await;
        let cookies = answers.iter().filter(|got| got.headers.contains_key("set-cookie")).count();
        assert_eq!((rig.targets().len() - 1, cookies), (calls, calls), "{method} {path} {bodies:?}");
    }
}
