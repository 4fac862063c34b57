//! The stub on a socket.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};
use tokio::task::{JoinHandle, JoinSet};

use crate::call::{self, Connection};
use crate::{HangUp, ReplyBody, Stub};

/// Further connections wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 10_000;
/// Accepting fails at once, and again, while the process is out of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// A stub that is listening. Dropping it closes the port and every connection.
#[derive(Debug)]
#[must_use = "dropping a server stops it"]
pub struct Server {
    addr: SocketAddr,
    ca_pem: Option<String>,
    listener: SharedListener,
    accepting: JoinHandle<()>,
}

/// Shared so that `drop` can close the port itself: an aborted task would close it only a little later.
type SharedListener = Arc<Mutex<Option<TcpListener>>>;

impl Stub {
    /// Serves HTTP/1.1, and HTTP/2 with prior knowledge, on up to 10,000 connections. Port 0 takes a free one.
    ///
    /// `GET /_stub/arrivals` and `GET /_stub/summary` give the record as JSON, and are not counted.
    pub async fn listen(&self, addr: impl ToSocketAddrs) -> io::Result<Server> {
        let stub = self.clone();
        Server::start(addr, None, move |stream| {
            let connection = stub.connect("http");
            serve_connection(stub.clone(), stream, connection)
        })
        .await
    }

    pub(crate) fn connect(&self, scheme: &'static str) -> Connection {
        Connection { number: self.state().record.number_connection(), scheme }
    }
}

impl Server {
    pub(crate) async fn start<F: Future<Output = ()> + Send + 'static>(
        addr: impl ToSocketAddrs,
        ca_pem: Option<String>,
        serve: impl FnMut(TcpStream) -> F + Send + 'static,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind(addr).await?;
        let addr = listener.local_addr()?;
        let listener = Arc::new(Mutex::new(Some(listener)));
        let accepting = tokio::spawn(accept_all(Arc::clone(&listener), serve));
        Ok(Self { addr, ca_pem, listener, accepting })
    }

    /// The base URL, such as `http://127.0.0.1:8499`, with no trailing slash.
    pub fn url(&self) -> String {
        let scheme = if self.ca_pem.is_some() { "https" } else { "http" };
        let reachable = match self.addr.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        format!("{scheme}://{}", SocketAddr::new(reachable, self.addr.port()))
    }

    /// The address that it is bound to.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The certificate that a client must trust, where the server speaks TLS.
    pub fn ca_pem(&self) -> Option<&str> {
        self.ca_pem.as_deref()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        *self.listener.lock() = None;
        self.accepting.abort();
    }
}

async fn accept_all<F: Future<Output = ()> + Send + 'static>(
    listener: SharedListener,
    mut serve: impl FnMut(TcpStream) -> F,
) {
    let mut connections = JoinSet::new();
    loop {
        let next = poll_fn(|cx| match &*listener.lock() {
            Some(listener) => listener.poll_accept(cx),
            None => Poll::Pending,
        });
        tokio::select! {
            accepted = next, if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    // This fails only where the peer has already gone, which serving finds out too.
                    let _ = stream.set_nodelay(true);
                    connections.spawn(serve(stream));
                }
                Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

pub(crate) async fn serve_connection(
    stub: Stub,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    connection: Connection,
) {
    let service = service_fn(move |request| {
        let answer = call::serve(stub.clone(), request, connection);
        async move { Ok::<_, HangUp>(answer.await?.map(ReplyBody::flush_before_cut)) }
    });
    // Broken connections are part of the job: the stub causes many of them itself.
    let _ = auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
}
