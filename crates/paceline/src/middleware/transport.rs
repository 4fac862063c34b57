//! Sends one call's attempts through the rest of the middleware chain.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Extensions;
use http::request::Parts;
use http_body::{Frame, SizeHint};
use paceline_engine::transport;
use reqwest::{Body, Request, Url};
use reqwest_middleware::Next;

use super::follow;
use crate::redirects::{self, Tag, Watch};
use crate::{Attempt, Failure, Transport};

/// What the client does with redirects. It is stopped before it follows more than are `safe`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Redirects {
    /// It follows none.
    Off,
    /// It may follow any, and the request is a read without a key.
    Harmless,
    /// It may follow any.
    Watched { safe: u32 },
    /// It gets a body that it cannot clone, so it can follow only those that lead to a GET without one.
    Hindered { safe: u32 },
}

pub(super) struct Rest<'a> {
    request: &'a mut Request,
    extensions: &'a mut Extensions,
    next: Next<'a>,
    redirects: Redirects,
    /// A streamed body has been sent.
    is_used: bool,
    was_stopped: bool,
    /// Of the latest response, after any redirects.
    url: Url,
}

impl<'a> Rest<'a> {
    pub fn new(
        request: &'a mut Request,
        extensions: &'a mut Extensions,
        next: Next<'a>,
        redirects: Redirects,
    ) -> Self {
        let url = request.url().clone();
        Self { request, extensions, next, redirects, is_used: false, was_stopped: false, url }
    }

    /// The URL of the last response, and whether the client was stopped at a redirect.
    pub fn finish(self) -> (Url, bool) {
        (self.url, self.was_stopped)
    }

    /// The request for one attempt.
    fn copy(&mut self, head: &Parts, tag: Tag) -> Request {
        let mut request = self.request.try_clone().unwrap_or_else(|| {
            // An empty stream stays behind, so that the request still cannot be cloned.
            let stream = self.request.body_mut().replace(Body::wrap(http_body_util::Empty::<Bytes>::new()));
            let mut request = follow::without_body(self.request);
            *request.body_mut() = stream;
            self.is_used = true;
            request
        });
        request.headers_mut().clone_from(&head.headers);
        let body = request.body_mut().take();
        *request.body_mut() = match (self.redirects, body) {
            (Redirects::Off | Redirects::Harmless, body) => body,
            (Redirects::Watched { .. }, body) if !self.is_used => Some(tag.attach(Whole(body)).into()),
            (_, body) => Some(Body::wrap(Once { body: body.unwrap_or_default(), tag: Some(tag) })),
        };
        request
    }
}

impl Transport for Rest<'_> {
    type Body = Body;

    async fn send(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<http::Response<Body>, Failure> {
        if !attempt.ready().await {
            return Err(transport::called_off());
        }
        let (mut watch, tag) = Watch::new();
        let request = self.copy(head, tag);
        let sending = self.next.clone().run(request, self.extensions);
        let sent = match self.redirects {
            Redirects::Off | Redirects::Harmless => Some(sending.await),
            Redirects::Watched { safe } | Redirects::Hindered { safe } => watch.run(sending, safe).await,
        };
        if watch.was_redirected {
            transport::mark_redirected(attempt);
        }
        self.was_stopped = sent.is_none();
        let sent = sent.ok_or_else(|| redirects::stopped("make the client with `Limiter::client`"))?;
        // A URL that the client cannot use may also be that of a redirect.
        let is_at_once = !watch.has_waited;
        // The URL may hold a secret, and the error's text reaches logs.
        let response = sent.map_err(|error| match error.without_url() {
            error if watch.was_redirected => Failure::unknown(error),
            error if error.is_builder() && is_at_once => transport::local(Failure::not_sent(error).lasting()),
            error if error.is_connect() => Failure::not_sent(error),
            error => Failure::unknown(error),
        })?;
        self.url = response.url().clone();
        let place = |url: &Url| (url.origin(), url.path().to_owned(), url.query().map(str::to_owned));
        if self.url != *self.request.url() && place(&self.url) != place(self.request.url()) {
            transport::mark_redirected(attempt);
        }
        Ok(response.into())
    }

    fn body(&self) -> Option<&[u8]> {
        self.request.body()?.as_bytes()
    }

    fn can_repeat(&self) -> bool {
        !self.is_used
    }
}

/// A body that is at hand whole.
struct Whole(Option<Body>);

impl AsRef<[u8]> for Whole {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref().and_then(Body::as_bytes).unwrap_or_default()
    }
}

/// A body that cannot be cloned. It lets go of its tag when the client starts to send it.
struct Once {
    body: Body,
    tag: Option<Tag>,
}

impl http_body::Body for Once {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        self.tag = None;
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    /// The client would make another body in place of one that is known to be empty.
    fn size_hint(&self) -> SizeHint {
        if self.body.is_end_stream() { SizeHint::new() } else { self.body.size_hint() }
    }
}
