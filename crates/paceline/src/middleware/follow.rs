//! The request that a redirect asks for (RFC 9110, section 15.4).

use http::header::{self, HeaderName};
use http::{Method, StatusCode};
use reqwest::{Request, Response};

use crate::Limiter;

/// As in reqwest. The next one is given to the caller.
pub(super) const MAX_REDIRECTS: u32 = 10;

const ABOUT_THE_BODY: [HeaderName; 4] =
    [header::CONTENT_TYPE, header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::TRANSFER_ENCODING];
const ABOUT_THE_ORIGIN: [HeaderName; 4] =
    [header::AUTHORIZATION, header::COOKIE, header::PROXY_AUTHORIZATION, header::HOST];

/// `None` unless `response` is a redirect that can be followed.
pub(super) fn next_request(request: &Request, response: &Response) -> Option<Request> {
    let becomes_a_read = match response.status() {
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => request.method() == Method::POST,
        StatusCode::SEE_OTHER => request.method() != Method::HEAD,
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => false,
        _ => return None,
    };
    let location = str::from_utf8(response.headers().get(header::LOCATION)?.as_bytes()).ok()?;
    let url = response.url().join(location).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let mut next = if becomes_a_read {
        as_a_read(request)
    } else {
        // A streamed body is gone.
        request.try_clone()?
    };
    *next.url_mut() = url;
    Some(next)
}

fn as_a_read(request: &Request) -> Request {
    let mut read = without_body(request);
    *read.method_mut() = Method::GET;
    for name in ABOUT_THE_BODY {
        read.headers_mut().remove(name);
    }
    read
}

pub(super) fn without_body(request: &Request) -> Request {
    let mut copy = Request::new(request.method().clone(), request.url().clone());
    copy.headers_mut().clone_from(request.headers());
    *copy.timeout_mut() = request.timeout().copied();
    *copy.version_mut() = request.version();
    copy
}

/// Sends it to a host that is not the provider's, without credentials. The user's client would add its
/// default headers, which may hold some, so a plain one sends it.
pub(super) async fn elsewhere(mut request: Request, limiter: &Limiter) -> reqwest::Result<Response> {
    let headers = request.headers_mut();
    let sensitive = headers.iter().filter(|(_, value)| value.is_sensitive()).map(|(name, _)| name.clone());
    let key_header = limiter.engine().setup().rules.key_header.name.clone();
    for name in sensitive.chain(ABOUT_THE_ORIGIN).chain([key_header]).collect::<Vec<_>>() {
        headers.remove(name);
    }
    reqwest::Client::builder().build()?.execute(request).await
}
