//! `Limiter::send`, with a transport that the user has written.

use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::Empty;
use paceline::{Attempt, Failure, Limiter, Options, Report, Transport};
use tokio::time::{Instant, sleep};

use crate::builder;

/// Takes a second to connect, and notes when it writes.
#[derive(Default)]
struct SlowToConnect {
    written: Vec<Instant>,
}

impl Transport for SlowToConnect {
    type Body = Empty<Bytes>;

    async fn send(&mut self, _: &Parts, attempt: &mut Attempt) -> Result<Response<Self::Body>, Failure> {
        attempt.hold();
        sleep(Duration::from_secs(1)).await;
        if !attempt.proceed() {
            return Err(Failure::not_sent("called off"));
        }
        self.written.push(Instant::now());
        Ok(Response::new(Empty::new()))
    }

    fn body(&self) -> Option<&[u8]> {
        None
    }

    fn can_repeat(&self) -> bool {
        true
    }
}

async fn post(limiter: &Limiter, transport: &mut SlowToConnect) -> Report {
    let (head, ()) = Request::post("/items").body(()).unwrap().into_parts();
    limiter.send(head, &Options::new(), transport).await.unwrap().1
}

#[tokio::test(start_paused = true)]
async fn a_held_request_is_written_once_its_connection_is_open() {
    let (limiter, began) = (builder("").limit("10/s").build().unwrap(), Instant::now());
    let mut transport = SlowToConnect::default();
    assert_eq!(post(&limiter, &mut transport).await.attempts(), 1);
    assert_eq!(transport.written, [began + Duration::from_secs(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_begins_while_it_connects_holds_the_request_back() {
    let (limiter, began) = (builder("retry.jitter = 0").build().unwrap(), Instant::now());
    let permit = limiter.acquire().await.unwrap();
    let refusal = async {
        sleep(Duration::from_millis(500)).await;
        let headers = http::HeaderMap::from_iter([(http::header::RETRY_AFTER, 5.into())]);
        permit.complete(StatusCode::TOO_MANY_REQUESTS, &headers, b"");
    };
    let mut transport = SlowToConnect::default();
    let (report, ()) = tokio::join!(post(&limiter, &mut transport), refusal);
    assert_eq!(report.attempts(), 1);
    assert_eq!(transport.written, [began + Duration::from_millis(500 + 5000 + 1000)]);
}
