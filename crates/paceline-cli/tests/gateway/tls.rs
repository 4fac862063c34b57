//! HTTPS to the provider, directly and through a proxy.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::Version;
use paceline_stub::{Reply, Stub, Tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::common::{QUICK_RETRIES, expect_problem, expect_text, next_chunk, statuses, throttle};
use crate::support::{Call, Gateway, Launch, Provider, ms};

fn trusting(provider: &Provider, config: &str) -> Launch {
    Launch::config(&format!("{config}\nca_file = 'ca.pem'")).file("ca.pem", provider.server.ca_pem().unwrap())
}

#[tokio::test]
async fn a_private_ca_is_trusted_over_both_versions_and_the_connection_is_reused() {
    for (tls, version) in [(Tls::new().http1_only(), Version::HTTP_11), (Tls::new(), Version::HTTP_2)] {
        let provider = Provider::start_tls(Stub::builder().script([throttle("0.01")]), tls).await;
        let gateway = trusting(&provider, &provider.config("")).start().await;
        let large = "a".repeat(300_000);

        for body in [&large, "b", ""] {
            let echo =
                gateway.post("/api//a%2Fb?c=+", body.to_owned()).header("connection", "close").await.json();
            assert!(echo["body"] == body && echo["target"] == "//a%2Fb?c=+");
        }

        let carried: Vec<_> = provider.arrivals().iter().map(|it| (it.version, it.connection)).collect();
        assert_eq!(carried, [(version, 1); 4]);
    }
}

#[tokio::test]
async fn http_2_calls_share_a_connection_and_fail_alone() {
    let cut = Reply::status(200).chunks(["a", "b"], ms(100)).then_cut();
    let provider = Provider::start_tls(Stub::builder().script([Reply::hang_up(), cut]), Tls::new()).await;
    let gateway = trusting(&provider, &provider.config(QUICK_RETRIES)).start().await;

    assert_eq!(gateway.post("/api/x", "order").await.summary(), (502, "review", 1));
    let mut body = gateway.get("/api/x").open().await.unwrap().into_body();
    while next_chunk(&mut body).await.expect("a cut, and not an end").is_ok() {}
    let answers = Call::all((0..20).map(|_| gateway.get("/api/x"))).await;

    assert_eq!(statuses(&answers), [200; 20]);
    assert!(provider.arrivals().iter().all(|arrival| arrival.connection == 1));
}

#[tokio::test]
async fn callers_that_do_not_read_hold_up_no_other_http_2_answer() {
    static MEBIBYTE: [u8; 1 << 20] = [b'x'; 1 << 20];
    let large = |_: &_| Reply::status(200).chunks(vec![Bytes::from_static(&MEBIBYTE); 32], ms(0));
    let provider = Provider::start_tls(Stub::builder().respond(large), Tls::new()).await;
    let gateway =
        trusting(&provider, &format!("caller_timeout = '1h'\n{}", provider.config(""))).start().await;

    let mut unread = Vec::new();
    for _ in 0..4 {
        unread.push(gateway.get("/api/x").open().await.unwrap());
    }

    assert_eq!(gateway.get("/api/x").await.body.len(), 32 << 20);
    assert!(provider.arrivals().iter().all(|arrival| arrival.connection == 1));
}

#[tokio::test]
async fn an_untrusted_certificate_gets_nothing_and_is_not_tried_again() {
    let provider = Provider::start_tls(Stub::builder(), Tls::new()).await;
    let other = Provider::start_tls(Stub::builder(), Tls::new()).await;

    for launch in [Launch::config(&provider.config("")), trusting(&other, &provider.config(""))] {
        let answer = launch.start().await.post("/api/x", "order").await;
        expect_text(&expect_problem(&answer, 502, "upstream_unreachable"), &["cannot trust", "ca_file"]);
        assert_eq!(answer.summary(), (502, "stop", 1));
        assert_eq!(answer.header("proxy-status"), "paceline; error=tls_certificate_error");
    }

    assert!(provider.arrivals().is_empty());
}

#[tokio::test]
async fn https_to_a_plain_port_says_what_to_write() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config(QUICK_RETRIES).replace("http://", "https://")).await;

    expect_text(
        &expect_problem(&gateway.get("/api/x").await, 502, "upstream_unreachable"),
        &["write http://"],
    );
}

/// A CONNECT proxy whose every tunnel leads to one address, whatever was asked for.
struct Proxy {
    address: SocketAddr,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    async fn start(status: u16, to: &Provider) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), heads: Arc::default() };
        let (heads, to) = (Arc::clone(&proxy.heads), to.server.addr());
        tokio::spawn(async move {
            while let Ok((mut caller, _)) = listener.accept().await {
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    head.push(caller.read_u8().await.unwrap().into());
                }
                heads.lock().unwrap().push(head);
                caller.write_all(format!("HTTP/1.1 {status} -\r\n\r\n").as_bytes()).await.unwrap();
                tokio::spawn(async move {
                    copy_bidirectional(&mut caller, &mut TcpStream::connect(to).await?).await
                });
            }
        });
        proxy
    }

    fn url(&self) -> String {
        format!("http://user:HUSH@{}", self.address)
    }

    fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn https_proxy_carries_the_connection_unless_no_proxy_names_the_host() {
    for (no_proxy, tunnels) in [("other.example", 1), ("127.0.0.1", 0)] {
        let provider = Provider::start_tls(Stub::builder(), Tls::new()).await;
        let proxy = Proxy::start(200, &provider).await;
        let launch = trusting(&provider, &provider.config("")).env("HTTPS_PROXY", &proxy.url());
        let gateway = launch.env("NO_PROXY", no_proxy).start().await;

        assert_eq!((gateway.get("/api/a").await.status, gateway.get("/api/b").await.status), (200, 200));

        assert_eq!(proxy.heads().len(), tunnels);
        for head in proxy.heads() {
            expect_text(&head, &[&format!("CONNECT {} ", provider.server.addr()), "Basic dXNlcjpIVVNI"]);
        }
    }
}

#[tokio::test]
async fn a_proxy_that_refuses_is_named_without_its_password() {
    let provider = Provider::start_tls(Stub::builder(), Tls::new()).await;
    let proxy = Proxy::start(407, &provider).await;
    let gateway =
        trusting(&provider, &provider.config(QUICK_RETRIES)).env("HTTPS_PROXY", &proxy.url()).start().await;

    let detail = expect_problem(&gateway.post("/api/x", "order").await, 502, "upstream_unreachable");

    expect_text(&detail, &["HTTPS_PROXY", "authorization required"]);
    assert!(!(detail + &gateway.log()).contains("HUSH"));
}

#[tokio::test]
async fn a_customer_is_one_dns_label_and_nothing_more() {
    let provider = Provider::start_tls(Stub::builder(), Tls::new()).await;
    // Through the proxy, whatever host a label made could only reach the stub.
    let proxy = Proxy::start(200, &provider).await;
    let config = "[providers.api]\nupstream = 'https://{shop}.0.0.1'";
    let gateway = trusting(&provider, config).env("HTTPS_PROXY", &proxy.url()).start().await;

    for label in ["a.b", "a%2Eb", "a:1", "a@b", "-a", "a_b", "", &"a".repeat(64)] {
        expect_problem(&gateway.get(&format!("/api/{label}/x")).await, 400, "bad_path");
    }
    assert_eq!(gateway.get("/api/127/x").await.json()["target"], "/x");

    assert_eq!(proxy.heads().len(), 1);
    expect_text(&proxy.heads()[0], &["CONNECT 127.0.0.1:443 "]);
}
