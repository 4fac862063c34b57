//! What several topics need.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use paceline_stub::{Arrival, Reply};
use serde_json::Value;

use crate::support::{Answer, Gateway, Provider, patiently, until};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

pub const QUICK_RETRIES: &str = "retry = { base = '5ms' }";
/// On a loaded machine a request can take any time to arrive. With this, only its answer proves that it
/// has. It is for limits whose pace is free: an even pace would be stretched by as much.
pub const SLOW_NETWORK: &str = "arrival_margin = '30s'";

pub fn throttle(retry_after: &str) -> Reply {
    Reply::status(429).header("retry-after", retry_after)
}

pub fn json_reply(status: u16, body: &Value) -> Reply {
    Reply::status(status).header("content-type", "application/json").body(body.to_string())
}

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn gzip_reply(status: u16, body: &Value) -> Reply {
    json_reply(status, body).header("content-encoding", "gzip").body(gzip(body.to_string()))
}

/// Empty if there is no such field.
pub fn field<'a>(arrival: &'a Arrival, name: &str) -> &'a str {
    arrival.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

/// One field of every call, in the order of arrival.
pub fn fields(provider: &Provider, name: &str) -> Vec<String> {
    provider.arrivals().iter().map(|arrival| field(arrival, name).to_owned()).collect()
}

/// The time from each arrival to the next.
pub fn gaps(provider: &Provider) -> Vec<Duration> {
    provider.arrivals().windows(2).map(|pair| pair[1].at - pair[0].at).collect()
}

pub fn statuses(answers: &[Answer]) -> Vec<u16> {
    answers.iter().map(|answer| answer.status).collect()
}

/// The status of each of `count` calls, made one after another.
pub async fn in_turn(gateway: &Gateway, target: &str, count: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..count {
        statuses.push(gateway.get(target).await.status);
    }
    statuses
}

/// Checks one of the gateway's own answers, and gives its `detail`.
#[track_caller]
pub fn expect_problem(answer: &Answer, status: u16, code: &str) -> String {
    let problem = answer.json();
    assert_eq!((answer.status, problem["code"].as_str()), (status, Some(code)), "{answer:?}");
    problem["detail"].as_str().unwrap().to_owned()
}

#[track_caller]
pub fn expect_text(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in: {text}");
    }
}

pub fn retry_after(answer: &Answer) -> u64 {
    answer.header("retry-after").parse().unwrap()
}

/// The next piece of a body, or why there is none.
pub async fn next_chunk(body: &mut Incoming) -> Option<hyper::Result<Bytes>> {
    let frame = patiently("more of a body", body.frame()).await?;
    Some(frame.map(|frame| frame.into_data().unwrap()))
}

pub async fn wait_for_queue(gateway: &Gateway, calls: u64) {
    until(&format!("{calls} waiting calls"), async || {
        let status = gateway.status("api").await;
        status["queue"].as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>() == calls
    })
    .await;
}

pub async fn pause(gateway: &Gateway) {
    assert_eq!(gateway.admin("POST", "/v1/providers/api/pause").await.status, 200);
}

pub async fn resume(gateway: &Gateway) {
    assert_eq!(gateway.admin("POST", "/v1/providers/api/resume").await.status, 200);
}

/// What has been spent of the first limit that status shows.
pub async fn used(gateway: &Gateway) -> u64 {
    let status = gateway.status("api").await;
    let mut scopes = status["scopes"].as_array().unwrap().iter();
    scopes.find_map(|scope| scope["limits"][0]["used"].as_u64()).unwrap()
}
