//! Bodies on their way up and down.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use paceline_stub::{Reply, Stub};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::common::{
    HOUR, expect_problem, expect_text, field, gzip, next_chunk, pause, resume, throttle, wait_for_queue,
};
use crate::support::{Call, Connection, Gateway, Provider, ms, patiently};

/// No stretch of it repeats, so a chunk that is lost, doubled or moved shows.
fn payload(size: usize) -> Bytes {
    (0..size as u32 / 4).flat_map(u32::to_le_bytes).collect()
}

/// A body of unknown length, which ends when its sender is dropped.
struct Fed(mpsc::Receiver<Bytes>);

impl Body for Fed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(cx).map(|chunk| chunk.map(Frame::data).map(Ok))
    }
}

fn chunked(call: Call, body: &Bytes) -> Call {
    let (sender, chunks) = mpsc::channel(1);
    let mut rest = body.clone();
    tokio::spawn(async move {
        while !rest.is_empty() && sender.send(rest.split_to(rest.len().min(30_000))).await.is_ok() {}
    });
    call.stream(Fed(chunks))
}

async fn accepting(replies: impl IntoIterator<Item = Reply>) -> Provider {
    Provider::start(Stub::builder().script(replies).respond(|_| Reply::status(200))).await
}

#[tokio::test]
async fn a_chunked_post_is_repeated_with_the_same_bytes() {
    for size in [100, 3_000_000] {
        let provider = accepting([throttle("0.01")]).await;
        let gateway = Gateway::start(&provider.config("")).await;
        let body = payload(size);

        assert_eq!(chunked(gateway.call("POST", "/api/x"), &body).await.summary(), (200, "success", 2));

        assert!(provider.arrivals().iter().all(|arrival| arrival.body == body), "of {size} bytes");
    }
}

#[tokio::test]
async fn a_body_over_the_replay_limit_streams_once_and_its_refusal_is_returned() {
    let provider = accepting([throttle("0.01").body("slow down"), throttle("0.01").body("slow down")]).await;
    let gateway = Gateway::start(&provider.config("max_replay_bytes = '100KB'")).await;
    let body = payload(1_000_000);

    for call in [chunked(gateway.call("POST", "/api/x"), &body), gateway.post("/api/x", body.clone())] {
        let answer = call.await;
        assert_eq!((answer.summary(), answer.text()), ((429, "stop", 1), "slow down"));
    }

    assert_eq!(provider.arrivals().iter().map(|arrival| arrival.body == body).collect::<Vec<_>>(), [true; 2]);
}

#[tokio::test]
async fn an_upload_is_passed_on_before_it_ends() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
    let (sender, chunks) = mpsc::channel(1);
    let call = gateway.call("POST", "/api/x").stream(Fed(chunks)).spawn();

    // A trickle with no gap, as of live audio, must not be held back either.
    let mut sent = 0;
    while provider.arrivals().is_empty() {
        assert!(sent < 5000, "the upload is being held back");
        sender.send("a".into()).await.unwrap();
        sent += 1;
        tokio::time::sleep(ms(2)).await;
    }
    sender.send("z".into()).await.unwrap();
    drop(sender);

    assert_eq!(call.await.unwrap().json()["body"], "a".repeat(sent) + "z");
}

#[tokio::test]
async fn each_event_is_passed_on_at_once() {
    let events = ["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"];
    let stream = |gap| Reply::status(200).header("content-type", "text/event-stream").chunks(events, gap);
    let provider = Provider::scripted([stream(HOUR), stream(ms(200)).then_stall()]).await;
    let gateway = Gateway::start(&provider.config("preset = 'openai'")).await;

    for expected in [events[0].to_owned(), events.concat()] {
        let mut body = gateway.post("/api/v1/chat/completions", "{}").open().await.unwrap().into_body();
        let mut received = Vec::new();
        while received.len() < expected.len() {
            received.extend(next_chunk(&mut body).await.unwrap().unwrap());
        }
        assert_eq!(received, expected.as_bytes());
    }
}

#[tokio::test]
async fn a_cut_body_reaches_the_caller_as_cut() {
    let start =
        |status| Reply::status(status).header("content-type", "application/json").chunks(["[1,"], ms(0));
    let replies = [start(200).then_cut(), start(404).then_cut(), start(200).then_stall()];
    for settings in ["", "rewrite_bodies = true"] {
        let provider = Provider::scripted(replies.clone()).await;
        let gateway = Gateway::start(&provider.config(&format!("idle_timeout = '500ms'\n{settings}"))).await;

        for _ in &replies {
            let mut body = gateway.get("/api/x").open().await.unwrap().into_body();
            assert_eq!(next_chunk(&mut body).await.unwrap().unwrap(), "[1,");
            assert!(next_chunk(&mut body).await.unwrap().is_err());
        }
    }
}

#[tokio::test]
async fn a_large_compressed_answer_comes_down_unchanged() {
    let body = gzip(payload(2_000_000));
    let reply = |status| Reply::status(status).header("content-encoding", "gzip").body(body.clone());
    let provider = Provider::scripted([reply(200), reply(403)]).await;
    let gateway = Gateway::start(&provider.config("")).await;

    for status in [200, 403] {
        let answer = gateway.get("/api/x").await;
        assert_eq!((answer.status, answer.header("content-length")), (status, &*body.len().to_string()));
        assert!(answer.body == body && answer.header("content-encoding") == "gzip");
    }
}

#[tokio::test]
async fn answers_without_a_body_keep_their_fields_connections_and_slot() {
    let json =
        |status| Reply::status(status).header("content-type", "application/json").header("etag", "\"1\"");
    let provider = Provider::scripted([json(200).body("[1,2]"), json(204), json(304), json(200)]).await;
    let gateway = Gateway::start(&provider.config("concurrency = 1\nrewrite_bodies = true")).await;
    let mut connection = Connection::to(gateway.listen).await;

    let head = connection.send(gateway.call("HEAD", "/api/x")).await;
    assert_eq!((head.status, head.header("content-length"), head.text()), (200, "5", ""));
    for status in [204, 304, 200] {
        let answer = connection.send(gateway.get("/api/x")).await;
        assert_eq!(
            (answer.summary(), answer.header("etag"), answer.text()),
            ((status, "success", 1), "\"1\"", "")
        );
    }

    assert!(provider.arrivals().iter().all(|arrival| arrival.connection == 1));
}

#[tokio::test]
async fn an_empty_chunked_post_still_states_its_length() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;

    assert_eq!(chunked(gateway.call("POST", "/api/x"), &Bytes::new()).await.status, 200);

    let arrival = &provider.arrivals()[0];
    assert!(field(arrival, "content-length") == "0" || field(arrival, "transfer-encoding") == "chunked");
}

async fn begin_post(gateway: &Gateway, target: &str, length: usize, fields: &str) -> TcpStream {
    let mut stream = TcpStream::connect(gateway.listen).await.unwrap();
    let head =
        format!("POST {target} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n{fields}\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn read_head(stream: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(patiently("a head", stream.read_u8()).await.unwrap().into());
    }
    head
}

#[tokio::test]
async fn a_caller_that_expects_100_is_told_to_continue() {
    let provider = accepting([]).await;
    let gateway = Gateway::start(&provider.config("max_replay_bytes = '1KB'")).await;

    for size in [100, 10_000] {
        let mut stream = begin_post(&gateway, "/api/x", size, "expect: 100-continue\r\n").await;
        expect_text(&read_head(&mut stream).await, &["HTTP/1.1 100"]);
        stream.write_all(&payload(size)).await.unwrap();
        expect_text(&read_head(&mut stream).await, &["HTTP/1.1 200"]);

        let arrival = provider.arrivals().pop().unwrap();
        assert!(arrival.body == payload(size) && field(&arrival, "expect").is_empty());
    }
}

#[tokio::test]
async fn a_caller_that_writes_a_large_body_before_it_reads_still_gets_its_refusal() {
    let provider = accepting([]).await;
    let gateway = Gateway::start(&provider.config("limits = ['1/day']")).await;
    gateway.get("/api/x").await;
    let body = vec![0; 30_000_000];

    for (target, status) in [("/api/x", "HTTP/1.1 429"), ("/other/x", "HTTP/1.1 404")] {
        let mut stream = begin_post(&gateway, target, body.len(), "").await;
        patiently("the upload", stream.write_all(&body)).await.unwrap();
        expect_text(&read_head(&mut stream).await, &[status]);
    }
}

#[tokio::test]
async fn a_waiting_upload_whose_caller_hangs_up_is_never_sent() {
    let provider = accepting([]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    pause(&gateway).await;

    for written in [500_000, 1_000_000] {
        let mut stream = begin_post(&gateway, "/api/left", 1_000_000, "").await;
        stream.write_all(&payload(written)).await.unwrap();
        wait_for_queue(&gateway, 1).await;
        drop(stream);
        wait_for_queue(&gateway, 0).await;
    }
    resume(&gateway).await;

    assert_eq!(gateway.get("/api/live").await.status, 200);
    assert_eq!(provider.targets(), ["/live"]);
}

#[tokio::test]
async fn the_queue_is_bounded_in_bytes_and_in_calls() {
    let provider = accepting([]).await;
    let gateway = Gateway::start(&provider.config("max_queue = 4\nmax_queue_bytes = '1MB'")).await;
    let large = || gateway.post("/api/x", payload(300_000));
    pause(&gateway).await;

    let mut waiting: Vec<_> = (0..3).map(|_| large().spawn()).collect();
    wait_for_queue(&gateway, 3).await;
    expect_text(&expect_problem(&large().await, 429, "queue_full"), &["max_queue_bytes"]);
    waiting.push(gateway.get("/api/x").spawn());
    wait_for_queue(&gateway, 4).await;
    expect_problem(&gateway.get("/api/x").await, 429, "queue_full");
    resume(&gateway).await;

    for call in waiting {
        assert_eq!(call.await.unwrap().status, 200);
    }
    assert_eq!(provider.arrivals().len(), 4);
}
