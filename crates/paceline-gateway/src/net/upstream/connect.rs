//! Opens connections: TCP, perhaps a tunnel through `HTTPS_PROXY`, TLS, and the HTTP handshake.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use paceline_core::model::Seconds;
use paceline_engine::Failure;
use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};

use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use super::http1::Http1;
use super::http2::{CONNECTION_WINDOW, Http2, STREAM_WINDOW};
use super::proxies::Proxies;
use super::{Destination, Stream, UpstreamError};
use crate::net::socket::Socket;
use crate::net::{Splice, tls};

pub(super) enum Opened {
    Http1(Http1<Stream>),
    Http2(Http2),
}

#[derive(Clone)]
pub(crate) struct Connector {
    tls: Option<Tls>,
    private_roots: Vec<CertificateDer<'static>>,
    proxies: Arc<Proxies>,
    timeout: Duration,
}

#[derive(Clone)]
struct Tls {
    any_version: TlsConnector,
    http1_only: TlsConnector,
}

impl Tls {
    fn new(config: &ClientConfig) -> Self {
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            Arc::new(config).into()
        };
        Self { any_version: offering(&[b"h2", b"http/1.1"]), http1_only: offering(&[b"http/1.1"]) }
    }
}

/// Makes the connectors of one configuration. Those that trust the same roots share one copy of them.
#[derive(Default)]
pub(crate) struct Connectors {
    by_ca_file: HashMap<Option<PathBuf>, Tls>,
    /// Under `paceline run`: the roots that the program would have trusted besides the platform's.
    programs_roots: Option<Vec<CertificateDer<'static>>>,
}

impl Connectors {
    /// These reach hosts as the program that is being run would have.
    pub fn for_program(roots: Vec<CertificateDer<'static>>) -> Self {
        Self { programs_roots: Some(roots), ..Self::default() }
    }

    pub fn get(
        &mut self,
        needs_tls: bool,
        ca_file: Option<&Path>,
        timeout: Duration,
    ) -> Result<Connector, String> {
        let private_roots = tls::private_roots(ca_file)?;
        let tls = match self.by_ca_file.entry(ca_file.map(Path::to_owned)) {
            _ if !needs_tls => None,
            Entry::Occupied(known) => Some(known.get().clone()),
            Entry::Vacant(new) => {
                let roots = private_roots.iter().chain(self.programs_roots.iter().flatten()).cloned();
                Some(new.insert(Tls::new(&tls::trusting(roots)?)).clone())
            }
        };
        let proxies = Arc::new(Proxies::from_env(self.programs_roots.is_some()));
        Ok(Connector { tls, private_roots, proxies, timeout })
    }
}

impl Connector {
    pub fn without_proxies(self) -> Self {
        Self { proxies: Arc::new(Proxies::none()), ..self }
    }

    /// Whether connections that one made would suit the other.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.tls.is_some(), &self.private_roots, self.timeout)
            == (other.tls.is_some(), &other.private_roots, other.timeout)
    }

    pub(super) async fn connect(
        &self,
        destination: Destination<'_>,
        offers_http2: bool,
    ) -> Result<Opened, Failure> {
        self.in_time(destination, self.open(destination, offers_http2)).await
    }

    /// A connection whose bytes pass unread.
    pub async fn tunnel(&self, destination: Destination<'_>) -> Result<Splice, Failure> {
        let stream = self.in_time(destination, self.proxies.tunnel(destination)).await?;
        Ok(Splice::new(stream, Bytes::new()))
    }

    async fn in_time<T>(
        &self,
        destination: Destination<'_>,
        opening: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::time::timeout(self.timeout, opening).await.unwrap_or_else(|_| {
            let (host, timeout) = (destination.authority, Seconds(self.timeout));
            let message = format!("cannot connect to {host} within {timeout} (`connect_timeout`)");
            Err(Failure::not_sent(UpstreamError::new("connection_timeout", message)))
        })
    }

    async fn open(&self, destination: Destination<'_>, offers_http2: bool) -> Result<Opened, Failure> {
        let host = destination.authority.as_str();
        let failed = |error: &(dyn std::error::Error + 'static)| UpstreamError::connecting(host, error);
        let (tcp, via_proxy) = self.proxies.dial(destination).await?;
        let tcp = Socket::new(tcp);
        let (stream, is_h2): (Stream, _) = match self.tls.as_ref().filter(|_| destination.tls) {
            Some(tls) => {
                let tls = if offers_http2 { &tls.any_version } else { &tls.http1_only };
                let name = destination.host().to_owned();
                let name = ServerName::try_from(name).map_err(|error| failed(&error).lasting())?;
                let stream =
                    tls.connect(name, tcp).await.map_err(|error| UpstreamError::securing(host, &error))?;
                let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                (Either::Right(Box::new(stream)), is_h2)
            }
            // A call from before a reload may get a key whose upstream is the first to need TLS.
            None if destination.tls => {
                let error = UpstreamError::new(
                    "proxy_configuration_error",
                    "a reload has changed the upstream; send the call again".into(),
                );
                return Err(paceline_engine::transport::local(Failure::not_sent(error).lasting()));
            }
            None => (Either::Left(tcp), false),
        };
        if !is_h2 {
            return Ok(Opened::Http1(Http1::new(stream).via(via_proxy)));
        }
        let mut h2 = http2::Builder::new(TokioExecutor::new());
        // One dead connection would hang every call on it, so it is pinged while calls wait.
        h2.timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(60))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(256 << 10);
        let (sender, driver) = h2.handshake(TokioIo::new(stream)).await.map_err(|error| failed(&error))?;
        Ok(Opened::Http2(Http2::new(sender, driver)))
    }
}

impl Destination<'_> {
    /// Without the brackets of an IPv6 address.
    pub(super) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub(super) fn uri(self, path: http::uri::PathAndQuery) -> Result<Uri, Failure> {
        let scheme = if self.tls { http::uri::Scheme::HTTPS } else { http::uri::Scheme::HTTP };
        let uri =
            Uri::builder().scheme(scheme).authority(self.authority.clone()).path_and_query(path).build();
        uri.map_err(|error| Failure::not_sent(error).lasting())
    }
}
