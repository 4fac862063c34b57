//! The way to the providers. It sends one attempt, never repeats one, and follows no redirect.

mod connect;
mod connection;
mod download;
mod error;
mod pool;

use http::HeaderValue;
use http::uri::Authority;
use paceline_core::config::Upstream;

pub(crate) use self::connect::Connector;
pub(crate) use self::download::Download;
pub(crate) use self::error::UpstreamError;
pub(crate) use self::pool::Pool;

#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub tls: bool,
    pub authority: &'a Authority,
}

/// Where to connect, and the `Host` to send. `None` where `label` does not complete the upstream.
pub(crate) fn origin(upstream: &Upstream, label: &str) -> Option<(Authority, HeaderValue)> {
    let authority = upstream.authority(label)?;
    let host = HeaderValue::from_str(authority.as_str()).ok()?;
    Some((authority, host))
}
