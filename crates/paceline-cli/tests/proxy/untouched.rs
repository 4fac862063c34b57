//! What passes a run's proxy as it came.

use paceline_stub::{Stub, Tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::rig::{Client, Run, SHOP, expect_text, throttle};
use crate::support::{Folder, Provider};

/// A client that trusts the provider's own certificate, and not the run's.
fn direct(run: &Run, provider: &Provider) -> Client {
    Client::new(run.client.proxy, provider.server.ca_pem().unwrap())
}

#[tokio::test]
async fn other_loopback_hosts_no_proxy_and_skip_keep_their_certificate_and_their_refusals() {
    let provider =
        Provider::start_tls(Stub::builder().respond(|_| throttle("1")), Tls::new().http1_only()).await;
    let (folder, url, host) = (Folder::new(), provider.url(), provider.server.addr().to_string());
    let cases: [(&[&str], _); 3] = [
        (&[], ""),
        (&["--upstream", &url], "a.test, 127.0.0.0/8"),
        (&["--upstream", &url, "--skip", &host], ""),
    ];
    for (flags, no_proxy) in cases {
        let mut paceline = folder.paceline();
        paceline.env("no_proxy", no_proxy);
        let run = Run::of(paceline, flags).await;

        let answer = direct(&run, &provider).get(&host, "/").await;

        assert_eq!((answer.status, answer.header("paceline-outcome")), (429, ""));
        let report = run.report().await;
        expect_text(&report, &["no call came through"]);
        assert_eq!(report.contains("NO_PROXY covers"), !no_proxy.is_empty(), "{report}");
    }
}

#[tokio::test]
async fn so_does_plain_http() {
    let provider = Provider::scripted([throttle("1")]).await;
    let run = Run::start(&Folder::new(), &[]).await;
    let post =
        || run.client.call("POST", "own.test", &format!("{}/a?b", provider.url())).body("x".repeat(200_000));

    let (refused, echoed) = (post().await, post().await);

    assert_eq!((refused.status, refused.header("paceline-outcome")), (429, ""));
    assert_eq!(
        (echoed.json()["target"].as_str(), provider.arrivals()[1].body.len()),
        (Some("/a?b"), 200_000)
    );
}

#[tokio::test]
async fn a_client_that_speaks_only_http_2_reaches_the_provider_itself_and_is_reported() {
    let provider = Provider::start_tls(Stub::builder(), Tls::new()).await;
    let (folder, host) = (Folder::new(), provider.server.addr().to_string());
    let run = Run::start(&folder, &["--upstream", &provider.url()]).await;
    let mut client = direct(&run, &provider);
    client.tls.alpn_protocols = vec![b"h2".to_vec()];

    let (mut sender, connection) = h2::client::handshake(client.secure(&host).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let (answer, _) =
        sender.send_request(http::Request::get(provider.url()).body(()).unwrap(), true).unwrap();

    assert_eq!(answer.await.unwrap().status(), 200);
    expect_text(&run.report().await, &[&host, "only HTTP/2"]);
}

#[tokio::test]
async fn another_protocol_passes_and_may_answer_after_its_client_has_finished() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let folder = Folder::new();
    let upstream = format!("http://{}", listener.local_addr().unwrap());
    folder.write("paceline.toml", format!("[providers.api]\nupstream = '{upstream}'\nhosts = ['{SHOP}']"));
    let run = Run::start(&folder, &[]).await;

    let mut client = run.client.tunnel(&format!("{SHOP}:22")).await.unwrap();
    client.write_all(b"SSH-2.0\r\n").await.unwrap();
    client.shutdown().await.unwrap();
    let ((mut server, _), mut text) = (listener.accept().await.unwrap(), String::new());
    server.read_to_string(&mut text).await.unwrap();
    server.write_all(b"bye").await.unwrap();
    drop(server);
    client.read_to_string(&mut text).await.unwrap();

    assert_eq!(text, "SSH-2.0\r\nbye");
}

#[tokio::test]
async fn a_closed_port_is_told_of_before_the_tunnel_opens() {
    let run = Run::start(&Folder::new(), &[]).await;
    expect_text(&run.client.tunnel("127.0.0.1:1").await.unwrap_err(), &[" 502 "]);
}

#[tokio::test]
async fn a_client_that_rejects_the_certificate_gets_the_remedy() {
    let provider = Provider::start_tls(Stub::builder(), Tls::new()).await;
    let run = Run::start(&Folder::new(), &[]).await;

    assert!(direct(&run, &provider).secure(SHOP).await.is_err());
    drop(run.client.secure("quiet.test").await.unwrap());

    let remedies =
        ["rejected Paceline's certificate for api.shop.test", "--skip api.shop.test", "--skip quiet.test"];
    expect_text(&run.report().await, &remedies);
}
