//! A WebSocket's handshake is a call, and its connection holds a concurrency slot.

use std::net::SocketAddr;

use paceline_stub::{Stub, Tls};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{Run, SHOP, expect_text, read_head};
use crate::support::{Folder, Gateway, Launch, Provider, ms, patiently};

/// Refuses the first handshake. It greets each later one in the same packet as its head, and then echoes.
async fn echo_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let mut answer =
            "429 Too Many Requests\r\nRetry-After: 0.01\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
        while let Ok((mut stream, _)) = listener.accept().await {
            expect_text(
                &read_head(&mut stream).await,
                &["upgrade: websocket", "connection: Upgrade", "sec-websocket-key: k"],
            );
            stream.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await.unwrap();
            answer = "101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nhi";
            tokio::spawn(async move {
                let (mut from, mut to) = stream.split();
                tokio::io::copy(&mut from, &mut to).await
            });
        }
    });
    address
}

async fn shake_hands(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    host: &str,
    path: &str,
    max_wait: &str,
) -> String {
    let fields = "Upgrade: websocket\r\nConnection: keep-alive, Upgrade\r\nSec-WebSocket-Key: k";
    let head =
        format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n{fields}\r\nPaceline-Max-Wait: {max_wait}\r\n\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    read_head(stream).await
}

async fn check<S: AsyncRead + AsyncWrite + Unpin>(host: &str, path: &str, connect: impl AsyncFn() -> S) {
    let mut first = connect().await;
    expect_text(
        &shake_hands(&mut first, host, path, "1min").await,
        &[" 101 ", "upgrade: websocket", "attempts: 2"],
    );
    // Longer than `idle_timeout` and `caller_timeout`, which are not for WebSockets.
    tokio::time::sleep(ms(2700)).await;
    let (sent, mut echoed) = (vec![b'x'; 1 << 20], vec![0; 2 + (1 << 20)]);
    let (mut from, mut to) = tokio::io::split(&mut first);
    let write = async { to.write_all(&sent).await.and(to.flush().await) };
    patiently("the echo", async { tokio::try_join!(write, from.read_exact(&mut echoed)) }).await.unwrap();
    assert!(echoed[..2] == *b"hi" && echoed[2..] == sent);

    expect_text(&shake_hands(&mut connect().await, host, path, "50ms").await, &[" 429 "]);
    drop(first);
    expect_text(&shake_hands(&mut connect().await, host, path, "1min").await, &[" 101 "]);
}

async fn config() -> String {
    let provider = format!("upstream = 'http://{}'\nhosts = ['{SHOP}']", echo_server().await);
    format!(
        "proxy = '127.0.0.1:0'\ncaller_timeout = '2s'\n[providers.api]\n{provider}\nconcurrency = 1\nidle_timeout = '1s'"
    )
}

#[tokio::test]
async fn on_the_gateways_own_port() {
    let gateway = Gateway::start(&config().await).await;
    check("localhost", "/api/ws", async || TcpStream::connect(gateway.listen).await.unwrap()).await;
}

#[tokio::test]
async fn on_its_proxy_port() {
    let gateway = Gateway::start(&config().await).await;
    let client = crate::port::client(&gateway).await;
    check(SHOP, "/ws", async || client.secure(SHOP).await.unwrap()).await;
}

#[tokio::test]
async fn under_run() {
    let folder = Folder::new();
    folder.write("paceline.toml", config().await);
    let run = Run::start(&folder, &[]).await;
    check(SHOP, "/ws", async || run.client.tunnel(&format!("{SHOP}:80")).await.unwrap()).await;
}

#[tokio::test]
async fn under_a_run_with_a_gateway() {
    let gateway = Gateway::start(&config().await).await;
    let run = Run::start(&Folder::new(), &["--gateway", &gateway.url("")]).await;
    check(SHOP, "/ws", async || run.client.secure(SHOP).await.unwrap()).await;
}

#[tokio::test]
async fn a_handshake_does_not_take_the_http_2_connection_of_other_calls() {
    let provider = Provider::start_tls(Stub::builder(), Tls::new()).await;
    let launch = Launch::config(&provider.config("ca_file = 'ca.pem'"));
    let gateway = launch.file("ca.pem", provider.server.ca_pem().unwrap()).start().await;
    gateway.get("/api/a").await;
    gateway.get("/api/ws").header("upgrade", "websocket").header("connection", "upgrade").await;
    let versions: Vec<_> = provider.arrivals().iter().map(|arrival| arrival.version).collect();
    assert_eq!(versions, [http::Version::HTTP_2, http::Version::HTTP_11]);
}
