//! A reqwest middleware.

use http::Extensions;
use http::request::Parts;
use reqwest::{Request, Response, ResponseBuilderExt};
use reqwest_middleware::{Middleware, Next};

use crate::{Attempt, Failure, Limiter, Options, Transport};

/// [`Options`] are read from the request's extensions, and a [`Report`](crate::Report) is put in the
/// response's. An [`Error`](crate::Error) comes back as `reqwest_middleware::Error::Middleware`.
///
/// reqwest follows redirects and repeats some HTTP/2 requests below any middleware, where no limit
/// sees them. Build the client with `redirect::Policy::none()` and `retry::never()` to count every one.
/// A streamed body is sent once.
#[async_trait::async_trait]
impl Middleware for Limiter {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let mut head = http::Request::builder().method(request.method()).uri(request.url().as_str());
        head.headers_mut().into_iter().for_each(|headers| headers.clone_from(request.headers()));
        let (head, ()) = head.body(()).map_err(reqwest_middleware::Error::middleware)?.into_parts();
        let (options, url) =
            (extensions.get::<Options>().cloned().unwrap_or_default(), request.url().clone());

        let mut transport = Rest { request: Some(request), extensions, next, url };
        let sent = self.send(head, &options, &mut transport).await;
        let (response, report) = sent.map_err(reqwest_middleware::Error::middleware)?;
        let (mut head, body) = response.into_parts();
        let mut located = http::Response::builder().url(transport.url).extension(report);
        head.extensions.extend(located.extensions_mut().map(std::mem::take).unwrap_or_default());
        Ok(http::Response::from_parts(head, reqwest::Body::wrap(body)).into())
    }
}

/// The rest of the middleware chain.
struct Rest<'a> {
    /// `None` once a request that cannot be cloned has been sent.
    request: Option<Request>,
    extensions: &'a mut Extensions,
    next: Next<'a>,
    /// Of the latest response, after any redirects.
    url: reqwest::Url,
}

impl Transport for Rest<'_> {
    type Body = reqwest::Body;

    async fn send(
        &mut self,
        head: &Parts,
        attempt: &mut Attempt,
    ) -> Result<http::Response<reqwest::Body>, Failure> {
        if !attempt.ready().await {
            return Err(Failure::called_off());
        }
        let request = self.request.as_ref().and_then(Request::try_clone).or_else(|| self.request.take());
        let mut request =
            request.ok_or_else(|| Failure::not_sent("the request's body has been used").lasting())?;
        request.headers_mut().clone_from(&head.headers);
        let response = self.next.clone().run(request, self.extensions).await.map_err(|error| {
            // A connection that fails after a redirect has had a request sent before it.
            let unsent = error.is_connect() && error.url().is_none_or(|url| head.uri == url.as_str());
            // The URL may hold a secret, and the error's text reaches logs.
            match error.without_url() {
                error if error.is_builder() => Failure::not_sent(error).lasting(),
                error if unsent => Failure::not_sent(error),
                error => Failure::unknown(error),
            }
        })?;
        self.url = response.url().clone();
        Ok(response.into())
    }

    fn body(&self) -> Option<&[u8]> {
        self.request.as_ref()?.body()?.as_bytes()
    }

    fn can_repeat(&self) -> bool {
        self.request.is_some()
    }
}
