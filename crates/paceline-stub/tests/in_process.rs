//! The stub as a tower service, in virtual time.
#![allow(clippy::unwrap_used)]

mod support;

use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use paceline_stub::{Dialect, Limit, Reply, Stub};
use serde_json::json;
use support::*;
use tokio::time::{Instant, sleep, timeout};
use tower_service::Service;

fn keyed(key: &str, body: &str) -> Request<String> {
    with(post("/orders", body), "idempotency-key", key)
}

#[tokio::test(start_paused = true)]
async fn arrivals_are_recorded_with_their_time_and_fate() {
    let stub = Stub::builder().limit(Limit::sliding(1, 10 * SECOND)).latency(3 * SECOND).build();
    let began = Instant::now();
    let echo = send(&stub, post("/a%2Fb?x=%20&x=+", "hello")).await;
    let refusal = send(&stub, get("/")).await;

    assert_eq!(json(&echo), json!({ "method": "POST", "target": "/a%2Fb?x=%20&x=+", "body": "hello" }));
    assert_eq!(refusal.headers()["retry-after"], "7");
    assert_eq!(began.elapsed(), 3 * SECOND, "only the accepted call takes time");
    let seen: Vec<_> =
        stub.arrivals().into_iter().map(|a| (a.at.as_secs(), a.body, a.status, a.refused)).collect();
    assert_eq!(seen, [(0, "hello".into(), Some(200), false), (3, "".into(), Some(429), true)]);
}

#[tokio::test(start_paused = true)]
async fn noise_and_barred_paths_are_refused_and_spend_no_limit() {
    let stub =
        Stub::builder().limit(Limit::sliding(900, 10 * SECOND)).noise(0.2).always_refuse("/bad").build();
    for _ in 0..1000 {
        assert_eq!(status(&stub, get("/bad/1")).await, 429);
        let answer = send(&stub, get("/good")).await;
        assert!(!answer.headers().contains_key("retry-after"));
    }
    assert!((760..840).contains(&stub.accepted()), "{}", stub.accepted());

    let telling = Stub::builder().noise(1.0).noise_wait(2 * SECOND).build();
    assert_eq!(send(&telling, get("/")).await.headers()["retry-after"], "2");
}

#[tokio::test(start_paused = true)]
async fn a_limit_counts_the_head_however_slow_the_body() {
    let uploads = Stub::builder().script([Reply::status(200).chunks(["a", "b"], 5 * SECOND)]).build();
    let slow_body = open(&uploads, get("/")).await.unwrap().into_body();
    let mut stub = Stub::builder().limit(Limit::sliding(1, 2 * SECOND)).build();
    stub.call(Request::new(slow_body)).await.unwrap();

    assert_eq!(status(&stub, get("/")).await, 200);
    let first = &stub.arrivals()[0];
    assert_eq!((first.at, &first.body[..]), (Duration::ZERO, &b"ab"[..]));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_cut_has_no_effect_and_frees_its_place() {
    let uploads = Stub::builder().script([Reply::status(200).body("a").then_cut()]).build();
    let cut_body = open(&uploads, get("/")).await.unwrap().into_body();
    let mut stub = Stub::builder().limit(Limit::in_flight(1)).build();

    assert!(stub.call(Request::new(cut_body)).await.is_err());
    assert_eq!((stub.accepted(), stub.effects()), (1, 0));
    assert_eq!(status(&stub, get("/")).await, 200);
}

#[tokio::test(start_paused = true)]
async fn the_date_follows_paused_time() {
    let stub = Stub::builder().latency(60 * SECOND).build();
    let mut dates = Vec::new();
    for _ in 0..2 {
        let response = send(&stub, get("/")).await;
        dates.push(httpdate::parse_http_date(response.headers()["date"].to_str().unwrap()).unwrap());
    }
    assert_eq!(dates[1].duration_since(dates[0]).unwrap(), 60 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn each_header_value_and_each_path_has_its_own_count() {
    let stub = Stub::builder()
        .limit_per_header("Authorization", Limit::fixed(2, SECOND))
        .limit_on("/search", Limit::fixed(1, SECOND))
        .build();
    let calls =
        [("a", "/search?q", 200), ("b", "/search", 429), ("a", "/", 200), ("a", "/", 429), ("b", "/", 200)];
    for (key, target, expected) in calls {
        assert_eq!(status(&stub, with(get(target), "authorization", key)).await, expected, "{key} {target}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_record_and_the_counts_by_header_are_bounded() {
    let stub = Stub::builder()
        .dialect(Dialect::Silent)
        .limit_per_header("key", Limit::fixed(1, SECOND))
        .respond(|_| Reply::status(204))
        .build();
    for key in (0..100_002).chain([0]) {
        open(&stub, with(get("/"), "key", &key.to_string())).await.unwrap();
    }
    assert_eq!(
        (stub.accepted(), stub.refused()),
        (100_001, 2),
        "late keys share a count; early ones keep theirs"
    );
    let arrivals = stub.arrivals();
    assert_eq!((arrivals.len(), arrivals[0].headers["key"].as_bytes()), (100_000, &b"3"[..]));
}

#[tokio::test]
async fn a_body_past_the_bound_gets_413() {
    let stub = Stub::builder().build();
    assert_eq!(status(&stub, post("/", "x".repeat((64 << 20) + 1))).await, 413);
    assert_eq!(stub.effects(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_is_in_flight_until_its_body_ends_or_is_dropped() {
    let script = [Reply::status(200).then_stall(), Reply::never()];
    let stub = Stub::builder().limit(Limit::in_flight(1)).script(script).build();
    let mut stalled = open(&stub, get("/")).await.unwrap().into_body();
    assert!(timeout(60 * SECOND, stalled.frame()).await.is_err());
    assert_eq!(status(&stub, get("/")).await, 429);
    drop(stalled);
    assert!(timeout(60 * SECOND, open(&stub, get("/"))).await.is_err());

    let mut ended = open(&stub, get("/")).await.unwrap().into_body();
    ended.frame().await.unwrap().unwrap();
    assert_eq!(status(&stub, get("/")).await, 200);
    assert_eq!((stub.refused(), stub.most_in_flight()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_script_plays_in_order_and_then_the_responder_answers() {
    let stub = Stub::builder()
        .dialect(Dialect::Legacy)
        .limit(Limit::fixed(9, SECOND))
        .script([Reply::status(429).header("X-RateLimit-Remaining", "0"), Reply::hang_up()])
        .respond(|arrival| Reply::status(201).body(arrival.target.clone()))
        .build();
    let scripted = send(&stub, get("/1")).await;
    assert_eq!(scripted.headers().get_all("x-ratelimit-remaining").iter().collect::<Vec<_>>(), ["0"]);
    assert_eq!(scripted.headers()["x-ratelimit-limit"], "9");
    assert!(open(&stub, get("/2")).await.is_err());
    assert_eq!(send(&stub, get("/3")).await.body(), "/3");
    assert_eq!(stub.arrivals().iter().map(|a| a.status).collect::<Vec<_>>(), [Some(429), None, Some(201)]);
    assert_eq!(stub.refused(), 0);
}

#[tokio::test(start_paused = true)]
async fn chunks_come_a_gap_apart_and_a_cut_is_an_error() {
    let reply = Reply::status(200).after(5 * SECOND).chunks(["a", "b"], 2 * SECOND).then_cut();
    let stub = Stub::builder().script([reply]).build();
    let began = Instant::now();
    let mut body = open(&stub, get("/")).await.unwrap().into_body();
    for (second, expected) in [(5, Some("a")), (7, Some("b")), (7, None)] {
        let chunk = body.frame().await.unwrap().ok().map(|frame| frame.into_data().unwrap());
        assert_eq!((began.elapsed(), chunk), (second * SECOND, expected.map(Into::into)));
    }
}

#[tokio::test]
async fn a_reply_that_http_cannot_carry_names_the_mistake() {
    let stub = Stub::builder().script([Reply::status(42), Reply::status(200).header("a b", "c")]).build();
    for mistake in ["status 42", "\"a b\""] {
        let response = send(&stub, get("/")).await;
        assert_eq!(response.status(), 500);
        assert!(json(&response)["message"].as_str().unwrap().contains(mistake));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_answer_has_its_effect_and_a_key_prevents_a_second() {
    let stub = Stub::builder().drop_every(2).idempotency("Idempotency-Key").build();
    assert_eq!(status(&stub, keyed("a", "1")).await, 200);
    assert!(open(&stub, keyed("b", "2")).await.is_err());
    assert_eq!(stub.effects(), 2);

    let replay = send(&stub, keyed("b", "2")).await;
    assert_eq!(replay.headers()["idempotent-replayed"], "true");
    assert_eq!(json(&replay)["body"], "2");
    assert_eq!((stub.accepted(), stub.effects()), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn a_key_is_busy_until_its_work_ends_even_if_the_caller_left() {
    let slow = Reply::status(201).after(10 * SECOND);
    let stub = Stub::builder().idempotency("Idempotency-Key").script([slow]).build();
    assert!(timeout(SECOND, open(&stub, keyed("a", "1"))).await.is_err());
    assert_eq!(status(&stub, keyed("a", "1")).await, 409);
    sleep(9 * SECOND).await;
    assert_eq!(status(&stub, keyed("a", "1")).await, 201);
    assert_eq!(status(&stub, keyed("a", "2")).await, 422);
    assert_eq!(stub.effects(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_scripted_hang_up_stores_a_result_and_a_scripted_error_does_not() {
    let stub =
        Stub::builder().idempotency("Idempotency-Key").script([Reply::status(500), Reply::hang_up()]).build();
    assert_eq!(status(&stub, keyed("a", "1")).await, 500);
    assert!(open(&stub, keyed("a", "1")).await.is_err());
    let replay = send(&stub, keyed("a", "1")).await;
    assert_eq!(replay.status(), 200);
    assert_eq!(replay.headers()["idempotent-replayed"], "true");
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_says_come_back_is_not_replayed() {
    let stub = Stub::builder()
        .idempotency("Idempotency-Key")
        .respond(|arrival| Reply::status(if arrival.at < SECOND { 503 } else { 201 }))
        .build();
    assert_eq!(status(&stub, keyed("a", "1")).await, 503);
    sleep(SECOND).await;
    assert_eq!(status(&stub, keyed("a", "1")).await, 201);
}

#[tokio::test(start_paused = true)]
async fn the_record_is_served_as_json_and_reading_it_is_not_counted() {
    let stub = Stub::builder().limit(Limit::fixed(0, SECOND)).build();
    sleep(SECOND / 2).await;
    send(&stub, with(post("/x?y", "z"), "a", "b")).await;
    assert_eq!(
        json(&send(&stub, get("/_stub/arrivals")).await),
        json!([{
            "at_s": 0.5, "method": "POST", "target": "/x?y", "version": "HTTP/1.1", "headers": { "a": "b" },
            "body": "z", "status": 429, "refused": true, "connection": 0,
        }])
    );
    assert_eq!(
        json(&send(&stub, get("/_stub/summary")).await),
        json!({ "accepted": 0, "refused": 1, "effects": 0, "in_flight": 0, "most_in_flight": 0 })
    );
}
