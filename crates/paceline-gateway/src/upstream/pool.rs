//! Connections kept for reuse. Owning the pool is what tells "not sent" from "unknown" exactly.

use std::io::ErrorKind;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use std::time::Duration;

use foldhash::HashMap;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Response};
use paceline::{Attempt, Failure};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connect::{Opened, Stream};
use super::http1::Http1;
use super::http2::Http2;
use super::{Connector, Destination, Download, Unanswered, UpstreamError};
use crate::proxy::Replay;

/// Shorter than most servers keep a connection, so that a write seldom meets one that is closing.
const IDLE: Duration = Duration::from_secs(30);
const MOST_IDLE_FOR_A_HOST: usize = 1024;
/// Past this many hosts, connections to further ones are not kept.
const MOST_HOSTS: usize = 10_000;

static KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

pub(crate) struct Pool {
    connector: Connector,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    /// By authority as it is spelled, since `Authority` is slow to hash. Those with TLS come second.
    hosts: [HashMap<Arc<str>, Host>; 2],
    is_swept: bool,
}

/// Each connection with the time at which it expires.
#[derive(Default)]
struct Host {
    idle: Vec<(Box<Lent>, Instant)>,
    shared: Vec<(Http2, Instant)>,
}

enum Connection {
    Http1(Box<Lent>),
    Http2(Http2),
}

/// An HTTP/1 connection, with its way back into the pool.
pub(super) struct Lent {
    pub connection: Http1<Stream>,
    pool: Weak<Pool>,
    tls: bool,
    authority: Arc<str>,
    /// The thread that opened it, whose runtime hears of its bytes.
    home: ThreadId,
    /// How long it may stay idle.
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
        mut attempt: Option<&mut Attempt>,
    ) -> Result<Response<Download>, Failure> {
        let failure = loop {
            let (connection, is_new) = match self.take(destination) {
                Some(connection) => (connection, false),
                None => match Box::pin(self.open(destination, attempt.as_deref_mut())).await {
                    Ok(connection) => (connection, true),
                    Err(failure) => break failure,
                },
            };
            let unanswered = match connection {
                Connection::Http1(mut lent) => match lent.connection.is_quiet() {
                    true => match lent.connection.send(head, body()).await {
                        Ok(response) => {
                            lent.idle = idle_time(response.headers());
                            return Ok(response.map(|()| Download::over_http1(lent)));
                        }
                        Err(error) => Unanswered::Failed(UpstreamError::over_http1(&error)),
                    },
                    false => Unanswered::FoundClosed,
                },
                Connection::Http2(shared) => match Box::pin(shared.send(destination, head, body())).await {
                    Ok(response) => return Ok(response),
                    Err(unanswered) => unanswered,
                },
            };
            match unanswered {
                Unanswered::FoundClosed if !is_new => {}
                Unanswered::FoundClosed => {
                    let cause = std::io::Error::new(ErrorKind::ConnectionAborted, "it closed at once");
                    break UpstreamError::connecting(destination.authority.as_str(), &cause);
                }
                Unanswered::Failed(failure) => break failure,
            }
        };
        // The limiter logs what it decides. Only here is the cause known to hold no URL.
        tracing::info!(host = %destination.authority, "an attempt failed: {failure}");
        Err(failure)
    }

    async fn open(
        self: &Arc<Self>,
        destination: Destination<'_>,
        mut attempt: Option<&mut Attempt>,
    ) -> Result<Connection, Failure> {
        attempt.as_deref_mut().map(Attempt::hold);
        let (tls, authority) = (destination.tls, destination.authority.as_str().into());
        let connection = match self.connector.connect(destination).await? {
            Opened::Http1(connection) => {
                let (pool, home) = (Arc::downgrade(self), thread::current().id());
                Connection::Http1(Box::new(Lent { connection, pool, tls, authority, home, idle: IDLE }))
            }
            Opened::Http2(shared) => {
                // Calls that started together each opened one, and one is enough to keep.
                self.keep(tls, authority, |host| {
                    if host.shared.iter().all(|(kept, _)| !kept.has_room()) {
                        host.shared.push((shared.clone(), Instant::now() + IDLE));
                    }
                });
                Connection::Http2(shared)
            }
        };
        if attempt.is_none_or(Attempt::proceed) {
            return Ok(connection);
        }
        if let Connection::Http1(lent) = connection {
            lent.give_back();
        }
        Err(Failure::not_sent("a pause began while the connection was opening"))
    }

    fn take(&self, destination: Destination<'_>) -> Option<Connection> {
        let (now, here) = (Instant::now(), thread::current().id());
        loop {
            let (lent, expiry) = {
                let mut kept = self.kept.lock();
                let host =
                    kept.hosts[usize::from(destination.tls)].get_mut(destination.authority.as_str())?;
                if let Some((shared, expiry)) = host.shared.iter_mut().find(|(shared, _)| shared.has_room()) {
                    *expiry = now + IDLE;
                    return Some(Connection::Http2(shared.clone()));
                }
                // The one used last is the least likely to have been closed. Another thread's is
                // slower than this one's own, but much quicker than a new one.
                let own = host.idle.iter().rposition(|(lent, _)| lent.home == here);
                host.idle.remove(own.or(host.idle.len().checked_sub(1))?)
            };
            if now < expiry {
                return Some(Connection::Http1(lent));
            }
        }
    }

    fn keep(self: &Arc<Self>, tls: bool, authority: Arc<str>, add: impl FnOnce(&mut Host)) {
        let mut kept = self.kept.lock();
        let hosts = &mut kept.hosts[usize::from(tls)];
        if hosts.len() < MOST_HOSTS || hosts.contains_key(&authority) {
            add(hosts.entry(authority).or_default());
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
            kept.hosts.iter_mut().for_each(|hosts| hosts.retain(|_, host| host.sweep(now)));
            kept.is_swept = kept.hosts.iter().any(|hosts| !hosts.is_empty());
            if !kept.is_swept {
                return;
            }
        }
    }
}

impl Host {
    /// Returns whether any connection is left.
    fn sweep(&mut self, now: Instant) -> bool {
        self.idle.retain_mut(|(lent, expiry)| now < *expiry && lent.connection.is_quiet());
        self.shared
            .retain(|(shared, expiry)| !shared.is_closed() && (now < *expiry || shared.open_streams() > 0));
        !self.idle.is_empty() || !self.shared.is_empty()
    }
}

impl Lent {
    /// Closes a connection that cannot take another request.
    pub fn give_back(self: Box<Self>) {
        let Some(pool) = self.pool.upgrade().filter(|_| self.connection.is_idle()) else { return };
        let expiry = Instant::now() + self.idle;
        pool.keep(self.tls, Arc::clone(&self.authority), |host| {
            if host.idle.len() < MOST_IDLE_FOR_A_HOST {
                host.idle.push((self, expiry));
            }
        });
    }
}

/// Stays a second inside the server's own `Keep-Alive: timeout=5`, where it states one.
fn idle_time(headers: &HeaderMap) -> Duration {
    let stated = || {
        let parameters = headers.get(&KEEP_ALIVE)?.to_str().ok()?;
        parameters.split(',').find_map(|it| it.trim().strip_prefix("timeout=")?.parse::<u64>().ok())
    };
    stated().map_or(IDLE, |seconds| Duration::from_secs(seconds.saturating_sub(1)).min(IDLE))
}
