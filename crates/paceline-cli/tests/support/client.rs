//! An HTTP/1.1 client that adds nothing, follows nothing and repeats nothing.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderMap, HeaderName, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use super::patiently;

/// A request. Await it for the whole answer, on a connection of its own.
#[must_use]
pub struct Call {
    address: SocketAddr,
    request: Request<BoxBody<Bytes, Infallible>>,
}

impl Call {
    pub fn new(address: SocketAddr, method: &str, target: &str) -> Self {
        let request = Request::builder().method(method).uri(target).header(HOST, address.to_string());
        Self { address, request: request.body(BoxBody::default()).unwrap() }
    }

    /// Sets a field, in place of any with that name.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.request.headers_mut().insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        self.stream(Full::new(body.into()))
    }

    pub fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// A body of unknown length is sent chunked.
    pub fn stream(
        mut self,
        body: impl Body<Data = Bytes, Error = Infallible> + Send + Sync + 'static,
    ) -> Self {
        *self.request.body_mut() = body.boxed();
        self
    }

    /// Sends it in the background. Aborting the task hangs up.
    pub fn spawn(self) -> JoinHandle<Answer> {
        tokio::spawn(self.into_future())
    }

    /// Sends all at once, and gives the answers in the same order.
    pub async fn all(calls: impl IntoIterator<Item = Self>) -> Vec<Answer> {
        let mut answers = Vec::new();
        for task in calls.into_iter().map(Self::spawn).collect::<Vec<_>>() {
            answers.push(task.await.unwrap());
        }
        answers
    }

    /// Waits only for the head. Dropping the body hangs up.
    pub async fn open(self) -> hyper::Result<Response<Incoming>> {
        Connection::to(self.address).await.open(self).await
    }
}

impl IntoFuture for Call {
    type Output = Answer;
    type IntoFuture = Pin<Box<dyn Future<Output = Answer> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Answer::of(self.open().await.unwrap()).await })
    }
}

/// One connection, for calls that must share it.
pub struct Connection(SendRequest<BoxBody<Bytes, Infallible>>);

impl Connection {
    pub async fn to(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self::over(stream).await
    }

    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let (sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub async fn send(&mut self, call: Call) -> Answer {
        Answer::of(self.open(call).await.unwrap()).await
    }

    async fn open(&mut self, call: Call) -> hyper::Result<Response<Incoming>> {
        self.0.ready().await?;
        patiently("an answer", self.0.send_request(call.request)).await
    }
}

/// A whole response.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub async fn of(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = patiently("the end of a body", body.collect()).await.unwrap().to_bytes();
        Self { status: head.status.as_u16(), headers: head.headers, body }
    }

    /// Empty if there is no such field.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// The status, `Paceline-Outcome` and `Paceline-Attempts`.
    pub fn summary(&self) -> (u16, &str, u32) {
        (self.status, self.header("paceline-outcome"), self.header("paceline-attempts").parse().unwrap())
    }

    pub fn waited(&self) -> Duration {
        Duration::from_millis(self.header("paceline-waited-ms").parse().unwrap())
    }
}

/// Writes these very bytes, and reads until the server closes: send `Connection: close`.
pub async fn raw(address: SocketAddr, request: impl AsRef<[u8]>) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let mut answer = Vec::new();
    // A server that refuses early may reset the connection; what it said before that is the result.
    let _ = stream.write_all(request.as_ref()).await;
    let _ = patiently("the connection to close", stream.read_to_end(&mut answer)).await;
    String::from_utf8_lossy(&answer).into_owned()
}
