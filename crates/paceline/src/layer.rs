//! A tower layer.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use paceline_engine::{CallError, transport};
use tower_service::Service;

use crate::redirects::Watch;
use crate::{Attempt, Body, BoxError, Error, ErrorKind, Failure, Limiter, Options, Transport, redirects};

impl<S> tower_layer::Layer<S> for Limiter {
    type Service = Paced<S>;

    fn layer(&self, inner: S) -> Paced<S> {
        Paced { limiter: self.clone(), inner }
    }
}

/// An HTTP client behind a [`Limiter`], which is the layer that makes it.
///
/// [`Options`] are read from the request's extensions, and a [`Report`](crate::Report) is put in the
/// response's. A request's body is read whole, up to `max_replay_bytes`, so that it can be repeated.
///
/// An error of the inner service counts as an unknown result, unless it is a refused connection
/// or a [`Failure`] that says otherwise.
///
/// Put a layer that follows redirects outside this one, so that each request is paced. If tower-http's is
/// inside, a write that it has redirected is in doubt unless it ends in success, and it is stopped
/// where it could take a key of the limiter's to another host.
///
/// ```
/// use bytes::Bytes;
/// use http_body_util::Full;
/// use paceline::{Limiter, Options, Report};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), paceline::BoxError> {
/// # let client = paceline_stub::Stub::builder().build();
/// let service = ServiceBuilder::new().layer(Limiter::builder().limit("10/s").build()?).service(client);
/// let request = http::Request::get("https://api.example.com/items")
///     .extension(Options::new().priority("urgent"))
///     .body(Full::<Bytes>::default())?;
/// let response = service.oneshot(request).await?;
/// assert_eq!(response.extensions().get::<Report>().map(Report::attempts), Some(1));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Paced<S> {
    limiter: Limiter,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for Paced<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    In: http_body::Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
{
    type Response = Response<Body<Out>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>> + Send>>;

    /// Always ready: how long a call waits depends on its priority and cost, which are not known yet.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let Self { limiter, inner } = self.clone();
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let options = head.extensions.remove::<Options>().unwrap_or_default();
            let most = limiter.engine().setup().rules.max_replay_bytes;
            let body = Limited::new(body, most).collect().await.map_err(|error| {
                let message =
                    format!("cannot hold the request's body in {most} bytes (`max_replay_bytes`): {error}");
                Error::new(CallError::before_queue(ErrorKind::RequestBody, message))
            })?;
            let safe_redirects = redirects::safe_redirects(&limiter.engine().setup().rules);
            let mut transport = Inner { inner, body: body.to_bytes(), make_body: In::from, safe_redirects };
            let (mut response, report) = limiter.send(head, &options, &mut transport).await?;
            response.extensions_mut().insert(report);
            Ok(response)
        })
    }
}

struct Inner<S, In> {
    inner: S,
    body: Bytes,
    make_body: fn(Bytes) -> In,
    safe_redirects: u32,
}

impl<S, In, Out> Transport for Inner<S, In>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Into<BoxError>, Future: Send> + Send,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Body = Out;

    async fn send(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<Response<Out>, Failure> {
        let ready = poll_fn(|cx| {
            let ready = self.inner.poll_ready(cx).map_err(Failure::not_sent);
            if ready.is_pending() {
                attempt.hold();
            }
            ready
        });
        ready.await?;
        if !attempt.ready().await {
            return Err(transport::called_off());
        }
        let (mut head, (mut watch, tag)) = (head.clone(), Watch::new());
        let body = if self.body.is_empty() {
            // A body type may drop empty bytes at once.

            head.extensions.insert(tag);
            Bytes::new()
        } else {
            tag.attach(self.body.clone())
        };
        let sending = self.inner.call(Request::from_parts(head, (self.make_body)(body)));
        let sent = watch.run(sending, self.safe_redirects).await;
        if watch.was_redirected {
            transport::mark_redirected(attempt);
        }
        let sent =
            sent.ok_or_else(|| redirects::stopped("put the layer that follows outside the limiter's"))?;
        sent.map_err(|error| classify(error.into(), watch.has_let_go))
    }

    fn body(&self) -> Option<&[u8]> {
        Some(&self.body)
    }

    fn can_repeat(&self) -> bool {
        true
    }
}

/// A connection that is refused after the request `has_left` belongs to a later request.
fn classify(error: BoxError, has_left: bool) -> Failure {
    let error = match error.downcast::<Failure>() {
        Ok(failure) => return *failure,
        Err(error) => error,
    };
    let first: &(dyn std::error::Error + 'static) = &*error;
    let refused = std::iter::successors(Some(first), |cause| (*cause).source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused);
    if refused && !has_left { Failure::not_sent(error) } else { Failure::unknown(error) }
}
