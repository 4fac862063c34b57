//! What only a real connection can show.
#![allow(clippy::unwrap_used)]

mod support;

use std::io::ErrorKind;

use http::{Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use paceline_stub::{Reply, Server, Stub};
use support::*;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

async fn serve(script: impl IntoIterator<Item = Reply>) -> (Stub, Server) {
    let stub = Stub::builder().script(script).build();
    let server = stub.listen("127.0.0.1:0").await.unwrap();
    (stub, server)
}

async fn connect(server: &Server) -> TcpStream {
    TcpStream::connect(server.addr()).await.unwrap()
}

async fn fetch(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    version: Version,
) -> hyper::Result<Response<Incoming>> {
    let request = post("http://stub.test//a%2Fb?c=%20", "sent");
    if version == Version::HTTP_2 {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    } else {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    }
}

#[tokio::test]
async fn one_port_speaks_both_versions_and_numbers_its_connections() {
    let (stub, server) = serve([]).await;
    assert_eq!((server.url(), server.ca_pem()), (format!("http://{}", server.addr()), None));
    for (index, version) in VERSIONS.into_iter().enumerate() {
        assert_eq!(fetch(connect(&server).await, version).await.unwrap().status(), 200);
        let seen = &stub.arrivals()[index];
        assert_eq!(
            (seen.version, seen.connection, &*seen.target),
            (version, index as u64 + 1, "//a%2Fb?c=%20")
        );
    }
}

#[tokio::test]
async fn a_hang_up_reads_the_whole_request_and_writes_nothing() {
    let (stub, server) = serve([Reply::hang_up()]).await;
    let mut stream = connect(&server).await;
    stream.write_all(b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 4\r\n\r\nsent").await.unwrap();
    assert_eq!(stream.read_to_end(&mut Vec::new()).await.unwrap(), 0);
    assert_eq!((&stub.arrivals()[0].body[..], stub.effects()), (&b"sent"[..], 1));
}

#[tokio::test]
async fn a_cut_comes_after_every_byte_before_it() {
    for (version, size) in
        VERSIONS.into_iter().flat_map(|version| [0, 5, 8 << 20].map(|size| (version, size)))
    {
        let (_, server) = serve([Reply::status(200).body(vec![b'x'; size]).then_cut()]).await;
        let mut body = fetch(connect(&server).await, version).await.unwrap().into_body();
        // A slow reader, so that the large body cannot all be written at once.
        sleep(SECOND / 20).await;
        let mut received = 0;
        while let Ok(frame) = body.frame().await.expect("the body ended as if it were whole") {
            received += frame.into_data().unwrap().len();
        }
        assert_eq!(received, size, "{version:?}");
    }
}

#[tokio::test]
async fn a_caller_that_leaves_is_no_longer_in_flight() {
    for version in VERSIONS {
        let (stub, server) = serve([Reply::status(200).body("a").then_stall()]).await;
        let in_flight = async || json(&send(&stub, get("/_stub/summary")).await)["in_flight"].clone();
        let response = fetch(connect(&server).await, version).await.unwrap();
        assert_eq!(in_flight().await, 1);
        drop(response);
        let freed = async {
            while in_flight().await != 0 {
                sleep(SECOND / 100).await;
            }
        };
        timeout(10 * SECOND, freed).await.unwrap();
    }
}

#[tokio::test]
async fn dropping_the_server_closes_its_port_at_once_and_its_connections() {
    for version in VERSIONS {
        let (_, server) = serve([Reply::status(200).then_stall()]).await;
        let addr = server.addr();
        let body = fetch(connect(&server).await, version).await.unwrap().into_body();
        drop(server);
        assert_eq!(std::net::TcpStream::connect(addr).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        assert!(timeout(10 * SECOND, body.collect()).await.unwrap().is_err());
    }
}

#[cfg(feature = "tls")]
mod tls {
    use std::sync::Arc;

    use paceline_stub::Tls;
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use rustls::{ClientConfig, RootCertStore};
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;

    use super::*;

    async fn handshake(server: &Server, stream: TcpStream, name: &'static str) -> TlsStream<TcpStream> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(server.ca_pem().unwrap().as_bytes()).unwrap()).unwrap();
        let mut config =
            ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots)
                .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        TlsConnector::from(Arc::new(config)).connect(name.try_into().unwrap(), stream).await.unwrap()
    }

    #[tokio::test]
    async fn a_client_that_trusts_the_authority_gets_the_protocol_on_offer() {
        let cases = [
            (Tls::new(), "localhost", "h2", Version::HTTP_2),
            (Tls::new().http1_only(), "127.0.0.1", "http/1.1", Version::HTTP_11),
        ];
        for (tls, name, protocol, version) in cases {
            let server = Stub::builder().build().listen_tls("127.0.0.1:0", tls).await.unwrap();
            assert!(server.url().starts_with("https://127.0.0.1:"));
            let stream = handshake(&server, connect(&server).await, name).await;
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(protocol.as_bytes()));
            assert_eq!(fetch(stream, version).await.unwrap().status(), 200);
        }
    }

    #[tokio::test]
    async fn only_the_first_handshake_is_delayed() {
        let tls = Tls::new().handshake_delay(3600 * SECOND);
        let server = Stub::builder().build().listen_tls("127.0.0.1:0", tls).await.unwrap();
        let (first, second) = (connect(&server).await, connect(&server).await);
        assert!(timeout(10 * SECOND, handshake(&server, second, "localhost")).await.is_ok());
        assert!(timeout(SECOND / 10, handshake(&server, first, "localhost")).await.is_err());
    }
}
