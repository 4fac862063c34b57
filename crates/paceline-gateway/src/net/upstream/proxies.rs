//! Opens a TCP connection to a host, through the user's own proxy where the environment names one.

use std::time::Duration;

use http::uri::PathAndQuery;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use paceline_core::config::{is_loopback, usual_port};
use paceline_engine::Failure;
use tokio::net::TcpStream;
use tower_service::Service;

use super::http1::ViaProxy;
use super::{Destination, UpstreamError};

pub(super) struct Proxies {
    matcher: Matcher,
    /// `HTTP_PROXY` is obeyed too, as the program that is being run would have done.
    takes_plain_http: bool,
}

impl Proxies {
    pub fn from_env(takes_plain_http: bool) -> Self {
        Self { matcher: Matcher::from_env(), takes_plain_http }
    }

    pub fn none() -> Self {
        Self { matcher: Matcher::builder().build(), takes_plain_http: false }
    }

    /// With the way to word requests, where the connection ends at a proxy.
    pub async fn dial(&self, destination: Destination<'_>) -> Result<(TcpStream, Option<ViaProxy>), Failure> {
        let may_use_proxy = destination.tls || self.takes_plain_http && !is_local(destination);
        let uri = destination.uri(PathAndQuery::from_static("/"))?;
        match self.matcher.intercept(&uri).filter(|_| may_use_proxy) {
            Some(proxy) if !destination.tls && proxy.uri().scheme_str() == Some("http") => {
                let stream =
                    tcp().call(proxy.uri().clone()).await.map_err(|it| unreachable(destination, &it))?;
                let origin = format!("http://{}", destination.authority);
                Ok((stream.into_inner(), Some(ViaProxy { origin, login: proxy.basic_auth().cloned() })))
            }
            proxy => Ok((connect(destination, proxy).await?, None)),
        }
    }

    /// For bytes that pass unread.
    pub async fn tunnel(&self, destination: Destination<'_>) -> Result<TcpStream, Failure> {
        let uri = destination.uri(PathAndQuery::from_static("/"))?;
        connect(destination, self.matcher.intercept(&uri).filter(|_| !is_local(destination))).await
    }
}

async fn connect(destination: Destination<'_>, proxy: Option<Intercept>) -> Result<TcpStream, Failure> {
    let uri = destination.uri(PathAndQuery::from_static("/"))?;
    let Some(proxy) = proxy else {
        let failed = |error| UpstreamError::connecting(destination.authority.as_str(), &error);
        return tcp().call(uri).await.map(TokioIo::into_inner).map_err(failed);
    };
    // These connectors take any port that is not written for 443.
    let port = destination.authority.port_u16().unwrap_or(usual_port(destination.tls));
    let uri = format!("https://{}:{port}", destination.authority.host()).parse().unwrap_or(uri);
    let stream = match proxy.uri().scheme_str() {
        Some("http") => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp());
            if let Some(login) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(login.clone());
            }
            tunnel.call(uri).await.map_err(|error| unreachable(destination, &error))
        }
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp());
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            socks.call(uri).await.map_err(|error| unreachable(destination, &error))
        }
        _ => {
            let message = "only an http:// or socks5:// proxy can be used; change HTTPS_PROXY, or add the provider to NO_PROXY";
            Err(Failure::not_sent(UpstreamError::new("proxy_configuration_error", message.into())).lasting())
        }
    };
    stream.map(TokioIo::into_inner)
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(60)));
    tcp
}

fn is_local(destination: Destination<'_>) -> bool {
    is_loopback(destination.host())
}

fn unreachable(destination: Destination<'_>, error: &(dyn std::error::Error + 'static)) -> Failure {
    let variable = if destination.tls { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let remedy = if is_local(destination) { " (to reach it directly, add it to NO_PROXY)" } else { "" };
    UpstreamError::connecting(&format!("{} through {variable}{remedy}", destination.authority), error)
}
