//! A run whose command only waits, a client for its proxy, and a proxy that stands in for the internet.

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use paceline_stub::Reply;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::support::{Answer, Call, Connection, Folder, Provider, patiently};

pub const SHOP: &str = "api.shop.test";

pub fn throttle(retry_after: &str) -> Reply {
    Reply::status(429).header("retry-after", retry_after)
}

#[track_caller]
pub fn expect_text(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

/// The words of a host's row in a report.
#[track_caller]
pub fn row(report: &str, host: &str) -> String {
    let row = report.lines().find(|line| line.trim_start().starts_with(host));
    row.unwrap_or_else(|| panic!("no {host} in:\n{report}"))
        .split_whitespace()
        .skip(1)
        .collect::<Vec<_>>()
        .join(" ")
}

/// A folder in which `run` sends the calls for [`SHOP`] to this provider.
pub fn folder_for(provider: &Provider, settings: &str) -> Folder {
    let folder = Folder::new();
    folder.write("paceline.toml", provider.config(&format!("hosts = ['{SHOP}']\n{settings}")));
    folder
}

pub struct Run {
    child: Child,
    pub client: Client,
}

impl Run {
    pub async fn start(folder: &Folder, flags: &[&str]) -> Self {
        Self::of(folder.paceline(), flags).await
    }

    pub async fn of(paceline: std::process::Command, flags: &[&str]) -> Self {
        let mut command = Command::from(paceline);
        let script = r#"echo "${HTTPS_PROXY#http://} $PACELINE_RUN/authority.pem"; read -r _; true"#;
        command.arg("run").args(flags).args(["--", "sh", "-c", script]).kill_on_drop(true);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
        let Some((address, file)) = line.as_deref().and_then(|line| line.split_once(' ')) else {
            panic!("the run did not start: {:?}", child.wait_with_output().await);
        };
        Self { child, client: Client::new(address.parse().unwrap(), &std::fs::read_to_string(file).unwrap()) }
    }

    /// Ends the command, and gives standard error.
    pub async fn report(self) -> String {
        let output = patiently("the run to end", self.child.wait_with_output()).await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[derive(Clone)]
pub struct Client {
    pub proxy: SocketAddr,
    pub tls: ClientConfig,
    /// For `Proxy-Authorization`.
    pub login: Option<String>,
}

impl Client {
    /// It trusts `certificate` alone.
    pub fn new(proxy: SocketAddr, certificate: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()).unwrap();
        let tls = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        Self { proxy, tls: tls.with_no_client_auth(), login: None }
    }

    /// A tunnel, or the head of the answer that refused one.
    pub async fn tunnel(&self, authority: &str) -> Result<TcpStream, String> {
        let mut stream = TcpStream::connect(self.proxy).await.unwrap();
        let login = self.login.iter().map(|it| format!("Proxy-Authorization: {it}\r\n")).collect::<String>();
        stream.write_all(format!("CONNECT {authority} HTTP/1.0\r\n{login}\r\n").as_bytes()).await.unwrap();
        let head = read_head(&mut stream).await;
        if head.contains(" 200 ") { Ok(stream) } else { Err(head) }
    }

    pub async fn secure(&self, authority: &str) -> std::io::Result<TlsStream<TcpStream>> {
        let (host, port) = authority.split_once(':').unwrap_or((authority, "443"));
        let stream = self.tunnel(&format!("{host}:{port}")).await.unwrap();
        TlsConnector::from(Arc::new(self.tls.clone()))
            .connect(host.to_owned().try_into().unwrap(), stream)
            .await
    }

    pub fn call(&self, method: &str, host: &str, target: &str) -> Call {
        Call::new(self.proxy, method, target).header("host", host)
    }

    /// Over HTTPS, through a tunnel of its own.
    pub async fn send(&self, host: &str, call: Call) -> Answer {
        Connection::over(self.secure(host).await.unwrap()).await.send(call).await
    }

    pub async fn get(&self, host: &str, target: &str) -> Answer {
        self.send(host, self.call("GET", host, target)).await
    }

    /// The statuses of so many calls, sent at once.
    pub async fn burst(&self, host: &str, calls: usize) -> Vec<u16> {
        let all = futures_util::future::join_all((0..calls).map(|_| self.get(host, "/items"))).await;
        all.iter().map(|answer| answer.status).collect()
    }
}

pub async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(patiently("a head", stream.read_u8()).await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

/// An upstream proxy behind which every host under `.web.test` is one provider, over HTTPS.
pub struct Internet {
    url: String,
    certificate: String,
    /// The head of each `CONNECT`.
    pub asked: Arc<Mutex<Vec<String>>>,
}

impl Internet {
    pub async fn start(provider: &Provider) -> Self {
        let identity = rcgen::generate_simple_self_signed(["*.web.test".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = TlsAcceptor::from(Arc::new(
            config.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap(),
        ));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://user:password@{}", listener.local_addr().unwrap());
        let (asked, address) = (Arc::<Mutex<Vec<String>>>::default(), provider.server.addr());
        let log = Arc::clone(&asked);
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (tls, log) = (tls.clone(), Arc::clone(&log));
                tokio::spawn(async move {
                    let head = read_head(&mut stream).await;
                    log.lock().unwrap().push(head.clone());
                    let status = if head.contains(".web.test:") { "200 OK" } else { "502 No Such Host" };
                    stream.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
                    copy_bidirectional(
                        &mut tls.accept(stream).await?,
                        &mut TcpStream::connect(address).await?,
                    )
                    .await
                });
            }
        });
        Self { url, certificate: identity.cert.pem(), asked }
    }

    /// `paceline` as a user behind this proxy would start it, who has told Node of its certificate.
    pub fn paceline(&self, folder: &Folder) -> std::process::Command {
        folder.write("web.pem", &self.certificate);
        let mut command = folder.paceline();
        command.env("HTTPS_PROXY", &self.url).env("NODE_EXTRA_CA_CERTS", folder.path("web.pem"));
        command
    }
}
