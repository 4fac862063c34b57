//! A reqwest middleware, and a client that is built around it.

mod follow;
mod transport;

use http::Extensions;
use reqwest::{Request, Response, ResponseBuilderExt};
use reqwest_middleware::{ClientWithMiddleware, Middleware, Next};

use self::transport::{Redirects, Rest};
use crate::{Limiter, Options, Report};

impl Limiter {
    /// Makes a reqwest client whose every request is paced by this limiter.
    ///
    /// It replaces the builder's policies for redirects and retries, which would send requests that no
    /// limit sees. A redirect within the same origin is followed as a call of its own. One to another
    /// origin is given to you as it came, so that no credential leaves with it.
    ///
    /// [`Options`] are read from a request's extensions, and a [`Report`] is put in the response's. An
    /// [`Error`](crate::Error) comes back as `reqwest_middleware::Error::Middleware`. A streamed body is
    /// sent once. To add other middleware, use `reqwest_middleware::ClientBuilder::from_client`.
    pub fn client(&self, builder: reqwest::ClientBuilder) -> reqwest::Result<ClientWithMiddleware> {
        let client =
            builder.redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never()).build()?;
        Ok(reqwest_middleware::ClientBuilder::new(client).with(InOwnClient(self.clone())).build())
    }
}

struct InOwnClient(Limiter);

#[async_trait::async_trait]
impl Middleware for InOwnClient {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        Chain { limiter: &self.0, extensions, next, redirects: Redirects::Off }.run(request).await
    }
}

/// For a client that you have built yourself. Prefer [`Limiter::client`], which this is otherwise like.
///
/// Such a client may follow redirects below any middleware, where no limit sees them. A write that it has
/// redirected is in doubt unless it ends in success. It is stopped where it could take a key of the
/// limiter's to another host: a read then goes on without that risk, and a write ends in review.
#[async_trait::async_trait]
impl Middleware for Limiter {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let is_plain_read = request.method().is_safe() && request.body().is_none();
        let redirects = match crate::redirects::safe_redirects(&self.engine().setup().rules) {
            u32::MAX if is_plain_read => Redirects::Harmless,
            // A write cannot be sent again to see where its redirect leads.
            0 if !is_plain_read => Redirects::Hindered { safe: 0 },
            safe => Redirects::Watched { safe },
        };
        Chain { limiter: self, extensions, next, redirects }.run(request).await
    }
}

/// A request, and those that its redirects lead to.
struct Chain<'a> {
    limiter: &'a Limiter,
    extensions: &'a mut Extensions,
    next: Next<'a>,
    redirects: Redirects,
}

impl Chain<'_> {
    async fn run(mut self, mut request: Request) -> reqwest_middleware::Result<Response> {
        // The redirect that answered a write, after which only its result is being read.
        let mut accepted: Option<Response> = None;
        let mut left = follow::MAX_REDIRECTS;
        loop {
            let response = match self.call(&mut request).await {
                Ok(response) => response,
                Err(error) => return accepted.ok_or(error),
            };
            let is_ours_to_follow =
                left > 0 && matches!(self.redirects, Redirects::Off | Redirects::Hindered { .. });
            let Some(hop) = follow::next_request(&request, &response).filter(|_| is_ours_to_follow) else {
                return Ok(with_report_of(accepted, response));
            };
            let leaves = hop.url().origin() != request.url().origin();
            if leaves && self.redirects == Redirects::Off {
                return Ok(with_report_of(accepted, response));
            }
            let redirect = without_body(response);
            let report = redirect.extensions().get::<Report>().cloned();
            if hop.method() != request.method() {
                accepted = Some(redirect);
            }
            if leaves {
                let mut response = match follow::elsewhere(hop, self.limiter).await {
                    Ok(response) => response,
                    Err(error) => return accepted.ok_or(error.into()),
                };
                if let Some(report) = report {
                    response.extensions_mut().insert(report);
                }
                return Ok(with_report_of(accepted, response));
            }
            request = hop;
            left -= 1;
        }
    }

    async fn call(&mut self, request: &mut Request) -> reqwest_middleware::Result<Response> {
        let options = self.extensions.get::<Options>().cloned().unwrap_or_default();
        loop {
            let mut head = http::Request::builder().method(request.method()).uri(request.url().as_str());
            if let Some(headers) = head.headers_mut() {
                headers.clone_from(request.headers());
            }
            let (head, ()) = head.body(()).map_err(reqwest_middleware::Error::middleware)?.into_parts();
            let mut transport = Rest::new(request, self.extensions, self.next.clone(), self.redirects);
            let sent = self.limiter.send(head, &options, &mut transport).await;
            let (url, was_stopped) = transport.finish();
            match (sent, self.redirects) {
                (Ok((response, report)), _) => {
                    let mut response = response.map(reqwest::Body::wrap);
                    response.extensions_mut().insert(report);
                    return Ok(located(response, url));
                }
                // The client has shown that it follows redirects. Asking again gets this one back to us.
                (Err(_), Redirects::Watched { safe }) if was_stopped && request.method().is_safe() => {
                    self.redirects = Redirects::Hindered { safe };
                }
                (Err(error), _) => return Err(reqwest_middleware::Error::middleware(error)),
            }
        }
    }
}

fn located(mut response: http::Response<reqwest::Body>, url: reqwest::Url) -> Response {
    let mut located = http::Response::builder().url(url);
    response.extensions_mut().extend(located.extensions_mut().map(std::mem::take).unwrap_or_default());
    response.into()
}

/// The body holds a concurrency slot, which the next request may need.
fn without_body(response: Response) -> Response {
    let url = response.url().clone();
    let (mut head, _) = http::Response::<reqwest::Body>::from(response).into_parts();
    head.headers.remove(http::header::CONTENT_LENGTH);
    located(http::Response::from_parts(head, reqwest::Body::default()), url)
}

/// A write has succeeded once it is redirected to its result, however the reading of that ends.
fn with_report_of(accepted: Option<Response>, mut response: Response) -> Response {
    if let Some(report) = accepted.and_then(|mut it| it.extensions_mut().remove::<Report>()) {
        response.extensions_mut().insert(report);
    }
    response
}
