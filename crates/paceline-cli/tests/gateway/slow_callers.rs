//! Callers that are slow, silent or too many cannot keep others out.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use paceline_stub::Reply;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::common::{SECOND, expect_problem, expect_text, pause, resume, retry_after, wait_for_queue};
use crate::support::{Call, Connection, Gateway, Launch, Provider, ms, patiently, raw, until};

const TIMEOUT: Duration = SECOND;

async fn impatient(provider: &Provider, settings: &str) -> Gateway {
    Gateway::start(&format!("caller_timeout = '1s'\n{}", provider.config(settings))).await
}

/// What is answered to these bytes before the connection is closed, which must take the timeout.
async fn silent_after(address: SocketAddr, bytes: &str) -> String {
    let began = Instant::now();
    let answer = raw(address, bytes).await;
    assert!(began.elapsed() >= TIMEOUT, "{answer}");
    answer
}

#[tokio::test]
async fn a_head_that_never_comes_or_never_ends_is_cut() {
    let provider = Provider::echo().await;
    let gateway = impatient(&provider, "").await;
    let dripping = async {
        let mut stream = TcpStream::connect(gateway.listen).await.unwrap();
        stream.write_all(b"GET /api/x HTTP/1.1\r\nx-slow: ").await.unwrap();
        until("the drip to be cut", async || stream.write_all(b"a").await.is_err()).await;
    };

    let (silent, admin, half, idle, ()) = tokio::join!(
        silent_after(gateway.listen, ""),
        silent_after(gateway.admin, ""),
        silent_after(gateway.listen, "GET /api/x HTTP/1.1\r\n"),
        silent_after(gateway.listen, "GET /api/x HTTP/1.1\r\nhost: localhost\r\n\r\n"),
        dripping,
    );

    assert_eq!([silent, admin, half], ["", "", ""]);
    assert!(idle.starts_with("HTTP/1.1 200"), "{idle}");
}

#[tokio::test]
async fn a_body_that_stops_ends_its_call_and_frees_its_slot() {
    let provider = Provider::echo().await;
    let (gateway, paused) = tokio::join!(impatient(&provider, "concurrency = 1"), impatient(&provider, ""));
    pause(&paused).await;
    let begun = |target: &str, more: &str| {
        format!("POST {target} HTTP/1.1\r\nhost: localhost\r\n{more}content-length: 9\r\n\r\nhalf")
    };
    let (held, job) = (begun("/api/x", ""), begun("/api/x", "paceline-mode: job\r\n"));
    let permit = begun("/_paceline/v1/permits", "");

    let (sent, waiting, job, permit) = tokio::join!(
        silent_after(gateway.listen, &held),
        silent_after(paused.listen, &held),
        silent_after(gateway.listen, &job),
        silent_after(gateway.listen, &permit),
    );

    expect_text(&sent, &["caller_timeout"]);
    for answer in [waiting, job, permit] {
        expect_text(&answer, &["HTTP/1.1 400", "cut short"]);
    }
    assert_eq!(gateway.get("/api/x").await.status, 200);
}

#[tokio::test]
async fn a_caller_that_reads_nothing_loses_its_slot() {
    let more_than_sockets_hold = vec![Bytes::from(vec![b'x'; 1 << 20]); 200];
    let provider = Provider::scripted([Reply::status(200).chunks(more_than_sockets_hold, ms(0))]).await;
    let gateway = impatient(&provider, "concurrency = 1").await;
    let mut deaf = TcpStream::connect(gateway.listen).await.unwrap();
    let began = Instant::now();
    deaf.write_all(b"GET /api/x HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
    provider.wait_for_arrivals(1).await;

    assert_eq!(gateway.get("/api/x").await.status, 200);

    assert!(began.elapsed() >= TIMEOUT);
    let mut cut = Vec::new();
    let _ = patiently("the connection to close", deaf.read_to_end(&mut cut)).await;
    assert!(cut.len() < 200 << 20);
}

#[tokio::test]
async fn waiting_for_the_gateway_or_the_provider_is_not_the_callers_fault() {
    let slow_stream = Reply::status(200).chunks(["a", "b"], 2 * TIMEOUT);
    let provider = Provider::scripted([slow_stream, Reply::status(200).after(2 * TIMEOUT)]).await;
    let gateway = impatient(&provider, "limits = ['2/2s']\nconcurrency = 2").await;

    let answers = Call::all([(); 4].map(|()| gateway.post("/api/x", "body"))).await;

    assert!(answers.iter().all(|answer| answer.summary() == (200, "success", 1)), "{answers:?}");
    assert!(answers.iter().any(|answer| answer.text() == "ab"));
    assert!(answers.iter().any(|answer| answer.waited() >= 2 * TIMEOUT));
}

#[tokio::test]
async fn past_the_limit_on_open_files_calls_are_deferred_and_the_rest_go_on() {
    let provider = Provider::echo().await;
    let gateway = Launch::config(&provider.config("concurrency = 4")).ulimit("-n 128").start().await;
    pause(&gateway).await;
    let mut waiting = Vec::new();
    let reject = loop {
        let call = gateway.get("/api/x").spawn();
        let queued = async || gateway.status("api").await["queue"]["normal"] == waiting.len() + 1;
        until("the call to wait or end", async || call.is_finished() || queued().await).await;
        if call.is_finished() {
            break call.await.unwrap();
        }
        waiting.push(call);
    };

    expect_text(&expect_problem(&reject, 429, "queue_full"), &["open files"]);
    assert_eq!((reject.summary(), retry_after(&reject)), ((429, "defer", 0), 1));
    let flood = Call::all((0..200).map(|_| gateway.get("/api/x"))).await;
    assert!(flood.iter().all(|answer| answer.status == 429));
    assert!(waiting.len() > 50);
    wait_for_queue(&gateway, waiting.len() as u64).await;

    resume(&gateway).await;
    for call in waiting {
        assert_eq!(call.await.unwrap().summary(), (200, "success", 1));
    }
    until("a call to be taken", async || gateway.get("/api/x").await.status == 200).await;
    assert_eq!(gateway.log().matches("open files").count(), 1);
}

#[tokio::test]
async fn it_recovers_when_connections_to_providers_took_the_last_descriptors() {
    let provider = Provider::scripted(vec![Reply::never(); 60]).await;
    let gateway = Launch::config(&provider.config("retry.attempts = 1")).ulimit("-n 128").start().await;
    let mut callers = Vec::new();
    for _ in 0..63 {
        callers.push(Connection::to(gateway.listen).await);
    }
    let calls = callers.into_iter().map(|mut caller| {
        let call = gateway.get("/api/x");
        tokio::spawn(async move { caller.send(call).await })
    });
    let calls: Vec<_> = calls.collect();
    gateway.wait_for_log("Too many open files").await;
    let probe = gateway.admin("GET", "/healthz").spawn();

    calls.iter().for_each(|call| call.abort());

    assert_eq!(probe.await.unwrap().status, 200);
    drop(provider);
    let provider = Provider::echo().await;
    until("a reload", async || !gateway.reload(&provider.config("")).await.contains("not reloaded")).await;
    until("a call to succeed", async || gateway.get("/api/x").await.status == 200).await;
}
