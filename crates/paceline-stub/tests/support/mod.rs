//! Calls to a stub in process.
#![allow(dead_code, reason = "each test file uses its own part")]

use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use paceline_stub::{HangUp, ReplyBody, Stub};
use serde_json::Value;
use tower_service::Service;

pub const SECOND: Duration = Duration::from_secs(1);

pub fn get(target: &str) -> Request<String> {
    Request::get(target).body(String::new()).unwrap()
}

pub fn post(target: &str, body: impl ToString) -> Request<String> {
    Request::post(target).body(body.to_string()).unwrap()
}

pub fn with(mut request: Request<String>, name: &'static str, value: &str) -> Request<String> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

/// The answer as far as its head.
pub async fn open(stub: &Stub, request: Request<String>) -> Result<Response<ReplyBody>, HangUp> {
    stub.clone().call(request).await
}

pub async fn send(stub: &Stub, request: Request<String>) -> Response<String> {
    let (head, body) = open(stub, request).await.unwrap().into_parts();
    Response::from_parts(head, String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

pub async fn status(stub: &Stub, request: Request<String>) -> u16 {
    send(stub, request).await.status().as_u16()
}

pub fn json(response: &Response<String>) -> Value {
    serde_json::from_str(response.body()).unwrap()
}
