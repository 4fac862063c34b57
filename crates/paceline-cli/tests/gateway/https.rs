//! TLS between callers and the gateway.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use paceline_stub::Reply;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::common::{expect_problem, expect_text};
use crate::support::{Connection, Folder, Gateway, Launch, Output, Provider, patiently};

const TLS: &str = "tls = { cert = 'cert.pem', key = 'key.pem' }\n";

/// Writes a new certificate for 127.0.0.1 and its key, and returns a client that trusts it.
fn certify(folder: &Folder) -> TlsConnector {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    folder.write("cert.pem", made.cert.pem());
    folder.write("key.pem", made.signing_key.serialize_pem());
    Arc::new(paceline_gateway::client_tls(true, Some(&folder.path("cert.pem"))).unwrap()).into()
}

async fn start(config: &str) -> (Gateway, TlsConnector) {
    let launch = Launch::config(&format!("{TLS}{config}"));
    let client = certify(&launch.folder);
    (launch.start().await, client)
}

async fn connect(client: &TlsConnector, address: SocketAddr) -> io::Result<Connection> {
    let stream = TcpStream::connect(address).await?;
    Ok(Connection::over(client.connect(ServerName::from(address.ip()), stream).await?).await)
}

#[tokio::test]
async fn both_ports_speak_tls_and_links_stay_on_it() {
    let provider = Provider::echo().await;
    let linked = Provider::start(paceline_stub::Stub::builder().respond(|arrival| {
        let host = arrival.headers["host"].to_str().unwrap();
        Reply::status(201).header("location", &format!("http://{host}/next")).body(vec![b'x'; 1 << 20])
    }))
    .await;
    let config = format!("{}[providers.linked]\nupstream = '{}'", provider.config(""), linked.url());
    let (gateway, client) = start(&config).await;
    let mut caller = connect(&client, gateway.listen).await.unwrap();
    let mut operator = connect(&client, gateway.admin).await.unwrap();

    assert_eq!(caller.send(gateway.post("/api/x", "a")).await.summary(), (200, "success", 1));
    let created = caller.send(gateway.get("/linked/x")).await;
    assert_eq!(created.header("location"), format!("https://{}/linked/next", gateway.listen));
    assert_eq!(created.body.len(), 1 << 20);
    for (scheme, status) in [("https", 200), ("http", 403)] {
        let origin = format!("{scheme}://{}", gateway.admin);
        let from_page = gateway.admin("POST", "/v1/providers/api/pause").header("origin", &origin);
        assert_eq!(operator.send(from_page).await.status, status);
    }
    for plain in [gateway.get("/api/x"), gateway.admin("GET", "/healthz")] {
        expect_text(&expect_problem(&plain.await, 400, "bad_request"), &["https://"]);
    }
    assert_eq!(provider.arrivals().len(), 1);
}

#[tokio::test]
async fn a_reload_renews_the_certificate_and_keeps_connections() {
    let provider = Provider::echo().await;
    let config = format!("{TLS}{}", provider.config(""));
    let (gateway, old) = start(&provider.config("")).await;
    let mut kept = connect(&old, gateway.listen).await.unwrap();
    let old_key = gateway.folder().read("key.pem");

    let new = certify(gateway.folder());
    gateway.reload(&config).await;
    gateway.folder().write("key.pem", &old_key);
    expect_text(&gateway.reload(&config).await, &["not reloaded", "the key of the first certificate"]);

    assert!(connect(&old, gateway.listen).await.is_err());
    assert_eq!(connect(&new, gateway.listen).await.unwrap().send(gateway.get("/api/x")).await.status, 200);
    assert_eq!(kept.send(gateway.get("/api/x")).await.status, 200);
}

#[tokio::test]
async fn a_handshake_that_stalls_is_cut() {
    let provider = Provider::echo().await;
    let (gateway, _) = start(&format!("caller_timeout = '200ms'\n{}", provider.config(""))).await;

    for (address, begun) in [(gateway.listen, &[][..]), (gateway.listen, &[22, 3, 1]), (gateway.admin, &[22])]
    {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(begun).await.unwrap();
        assert!(patiently("the connection to close", stream.read_u8()).await.is_err());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_reach_it_once_they_trust_it() {
    let provider = Provider::echo().await;
    let launch = Launch::config(&provider.config("")).file("rows.csv", "id\n1\n");
    certify(&launch.folder);
    let launch = launch.env("PACELINE_TLS_CERT", "cert.pem").env("PACELINE_TLS_KEY", "key.pem");
    let gateway = launch.env("PACELINE_TOKEN", "t-1").start().await;
    let (admin, listen) = (format!("https://{}", gateway.admin), format!("https://{}", gateway.listen));
    let commands = [
        &["status", "--admin", &admin][..],
        &["jobs", "list", "--admin", &admin],
        &["send", "rows.csv", "--url", "/api/{{id}}", "--gateway", &listen],
    ];

    for command in commands {
        let run = |flags: &[&str], ca_file| {
            let mut paceline = gateway.folder().paceline();
            paceline.env("PACELINE_TOKEN", "t-1").env("PACELINE_CA_FILE", ca_file);
            Output::of(paceline.args(command).args(flags))
        };
        expect_text(&run(&[], "").stderr, &["certificate", "--ca-file"]);
        for trusting in [run(&["--ca-file", "cert.pem"], ""), run(&[], "cert.pem")] {
            assert_eq!(trusting.status, Some(0), "{trusting:?}");
        }
    }
    assert_eq!(provider.targets(), ["/1", "/1"]);
}

#[test]
fn a_certificate_that_cannot_be_used_is_named() {
    let folder = Folder::new();
    certify(&folder);
    let cases = [
        ("absent", "key.pem", "cannot read `tls.cert`"),
        ("key.pem", "key.pem", "holds no certificate"),
        ("cert.pem", "absent", "cannot read `tls.key`"),
        ("cert.pem", "cert.pem", "holds no private key"),
    ];
    for (cert, key, remedy) in cases {
        let tls = format!("tls = {{ cert = '{cert}', key = '{key}' }}");
        folder.write("paceline.toml", format!("{tls}\nproviders.api.upstream = 'http://127.0.0.1:1'"));
        let output = folder.run(&["check"]);
        assert_eq!(output.status, Some(2));
        expect_text(&output.stderr, &[remedy]);
    }
}
