//! Connections kept for reuse. Owning the pool is what tells "not sent" from "unknown" exactly.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body::Body;
use paceline::{Attempt, Failure};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::{Connection, Http1, Http2};
use super::{Connector, Destination, Download, UpstreamError};
use crate::proxy::Replay;

/// Shorter than most servers keep a connection, so that a write seldom meets one that is closing.
const IDLE: Duration = Duration::from_secs(30);
const MOST_IDLE_FOR_A_HOST: usize = 1024;
/// Past this many hosts, connections to further ones are not kept.
const MOST_HOSTS: usize = 10_000;

pub(crate) struct Pool {
    connector: Connector,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    hosts: HashMap<Key, Host>,
    is_swept: bool,
}

type Key = (bool, Authority);

/// Each connection with the time at which it expires.
#[derive(Default)]
struct Host {
    idle: Vec<(Http1, Instant)>,
    shared: Vec<(Http2, Instant)>,
}

/// The way back into the pool for a connection whose response has ended.
pub(super) struct Return {
    pool: Arc<Pool>,
    key: Key,
    idle: Duration,
}

impl Pool {
    pub fn new(connector: Connector) -> Arc<Self> {
        Arc::new(Self { connector, kept: Mutex::default() })
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// Sends one request. `head` has its path in origin form, and its `Host`.
    pub async fn send(
        self: &Arc<Self>,
        destination: Destination<'_>,
        head: &Parts,
        body: impl Fn() -> Replay,
        attempt: Option<&mut Attempt>,
    ) -> Result<Response<Download>, Failure> {
        // The limiter logs what it decides. Only here is the cause known to hold no URL.
        let log =
            |failure: &Failure| tracing::info!(host = %destination.authority, "an attempt failed: {failure}");
        self.exchange(destination, head, body, attempt).await.inspect_err(log)
    }

    async fn exchange(
        self: &Arc<Self>,
        destination: Destination<'_>,
        head: &Parts,
        body: impl Fn() -> Replay,
        mut attempt: Option<&mut Attempt>,
    ) -> Result<Response<Download>, Failure> {
        let key = (destination.tls, destination.authority.clone());
        loop {
            let (mut connection, is_new) = match self.take(&key) {
                Some(connection) => (connection, false),
                None => (Box::pin(self.open(destination, &key, attempt.as_deref_mut())).await?, true),
            };
            let mut request = Request::new(body());
            (*request.method_mut(), *request.headers_mut()) = (head.method.clone(), head.headers.clone());
            // Google's and Microsoft's front ends answer 411 to a write of no stated length.
            if request.body().is_end_stream()
                && matches!(head.method, Method::POST | Method::PUT | Method::PATCH)
            {
                request.headers_mut().insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
            }
            let sent = match &mut connection {
                Connection::Http1(connection) => {
                    *request.uri_mut() = head.uri.clone();
                    if request.body().size_hint().exact().is_none()
                        && !head.headers.contains_key(CONTENT_LENGTH)
                    {
                        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
                    }
                    connection.send(request).await
                }
                Connection::Http2(connection) => {
                    let path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
                    *request.uri_mut() = destination.uri(path)?;
                    request.headers_mut().remove(HOST);
                    Box::pin(connection.send(request)).await
                }
            };
            match sent {
                Ok(response) => {
                    let back = Return { pool: Arc::clone(self), key, idle: idle_time(response.headers()) };
                    return Ok(response.map(|body| Download::new(body, connection, back)));
                }
                // The request came back untouched from a connection that had closed.
                Err(error) if error.message().is_some() && !is_new => {}
                Err(error) if error.message().is_some() => {
                    return Err(UpstreamError::connecting(
                        destination.authority.as_str(),
                        &error.into_error(),
                    ));
                }
                Err(error) => return Err(UpstreamError::exchanging(&error.into_error())),
            }
        }
    }

    async fn open(
        self: &Arc<Self>,
        destination: Destination<'_>,
        key: &Key,
        mut attempt: Option<&mut Attempt>,
    ) -> Result<Connection, Failure> {
        attempt.as_deref_mut().map(Attempt::hold);
        let connection = self.connector.connect(destination).await?;
        if let Connection::Http2(shared) = &connection {
            // Calls that started together each opened one, and one is enough to keep.
            self.keep(key, |host| {
                if host.shared.iter().all(|(kept, _)| !kept.has_room()) {
                    host.shared.push((shared.clone(), Instant::now() + IDLE));
                }
            });
        }
        if attempt.is_none_or(Attempt::proceed) {
            return Ok(connection);
        }
        if let Connection::Http1(connection) = connection {
            Return { pool: Arc::clone(self), key: key.clone(), idle: IDLE }.put(connection);
        }
        Err(Failure::not_sent("a pause began while the connection was opening"))
    }

    fn take(&self, key: &Key) -> Option<Connection> {
        let now = Instant::now();
        loop {
            let (mut connection, expiry) = {
                let mut kept = self.kept.lock();
                let host = kept.hosts.get_mut(key)?;
                if let Some((shared, expiry)) = host.shared.iter_mut().find(|(shared, _)| shared.has_room()) {
                    *expiry = now + IDLE;
                    return Some(Connection::Http2(shared.clone()));
                }
                // The one used last is the least likely to have been closed.
                host.idle.pop()?
            };
            if now < expiry && connection.is_usable() {
                return Some(Connection::Http1(connection));
            }
        }
    }

    fn keep(self: &Arc<Self>, key: &Key, add: impl FnOnce(&mut Host)) {
        let mut kept = self.kept.lock();
        let has_room = kept.hosts.len() < MOST_HOSTS;
        match kept.hosts.get_mut(key) {
            Some(host) => add(host),
            None if has_room => add(kept.hosts.entry(key.clone()).or_default()),
            None => {}
        }
        if !std::mem::replace(&mut kept.is_swept, true) {
            tokio::spawn(Self::sweep(Arc::downgrade(self)));
        }
    }

    /// Closes what has expired, and ends when nothing is kept, so an idle gateway has no timer.
    async fn sweep(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(IDLE / 6).await;
            let (Some(pool), now) = (pool.upgrade(), Instant::now()) else { return };
            let mut kept = pool.kept.lock();
            kept.hosts.retain(|_, host| {
                host.idle.retain_mut(|(connection, expiry)| now < *expiry && connection.is_usable());
                host.shared.retain(|(shared, expiry)| {
                    !shared.is_closed() && (now < *expiry || shared.open_streams() > 0)
                });
                !host.idle.is_empty() || !host.shared.is_empty()
            });
            kept.is_swept = !kept.hosts.is_empty();
            if !kept.is_swept {
                return;
            }
        }
    }
}

impl Return {
    pub fn put(self, connection: Http1) {
        self.pool.keep(&self.key, |host| {
            if host.idle.len() < MOST_IDLE_FOR_A_HOST {
                host.idle.push((connection, Instant::now() + self.idle));
            }
        });
    }
}

/// Stays a second inside the server's own `Keep-Alive: timeout=5`, where it states one.
fn idle_time(headers: &HeaderMap) -> Duration {
    let stated = || {
        let parameters = headers.get("keep-alive")?.to_str().ok()?;
        parameters.split(',').find_map(|it| it.trim().strip_prefix("timeout=")?.parse::<u64>().ok())
    };
    stated().map_or(IDLE, |seconds| Duration::from_secs(seconds.saturating_sub(1)).min(IDLE))
}
