//! What HTTP says of keeping an answer and of giving it again (RFC 9111).

use std::time::Duration;

use http::header::{
    CACHE_CONTROL, CONTENT_LENGTH, CONTENT_LOCATION, ETAG, PRAGMA, RANGE, TRANSFER_ENCODING, VARY,
};
use http::{HeaderMap, HeaderName, Method, StatusCode, Version};

fn directives(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let lists = headers.get_all(name).into_iter().map(|list| String::from_utf8_lossy(list.as_bytes()));
    lists.flat_map(|list| list.split(',').map(|it| it.trim().to_ascii_lowercase()).collect::<Vec<_>>())
}

fn forbids_keeping(headers: &HeaderMap) -> bool {
    directives(headers, CACHE_CONTROL).any(|it| it == "no-store")
}

/// A caller's own conditional or partial request gets the provider's own answer.
pub fn uses_cache(method: &Method, request: &HeaderMap) -> bool {
    method == Method::GET
        && !request.keys().any(|name| name == RANGE || name.as_str().starts_with("if-"))
        && !forbids_keeping(request)
}

/// How old an answer the caller takes without asking, where the settings allow `configured`.
pub fn max_age(configured: Duration, request: &HeaderMap) -> Duration {
    let bound = |directive: String| match directive.strip_prefix("max-age=") {
        Some(seconds) => Some(Duration::from_secs(seconds.trim_matches('"').parse().unwrap_or(0))),
        None => (directive == "no-cache").then_some(Duration::ZERO),
    };
    let stated = directives(request, CACHE_CONTROL).chain(directives(request, PRAGMA));
    stated.filter_map(bound).fold(configured, Duration::min)
}

/// Whether it would show if the body were cut short. One that ends with its connection looks whole either way.
pub fn is_framed(version: Version, answer: &HeaderMap) -> bool {
    version >= Version::HTTP_2
        || answer.contains_key(CONTENT_LENGTH)
        || answer.contains_key(TRANSFER_ENCODING)
}

/// An answer with no ETag is of use only where it is given without asking.
pub fn may_keep(status: StatusCode, answer: &HeaderMap, is_timed: bool) -> bool {
    status == StatusCode::OK
        && (is_timed || answer.contains_key(ETAG))
        && !forbids_keeping(answer)
        && !directives(answer, VARY).any(|name| name == "*")
}

/// The headers of a kept answer, brought up to date by those of a 304. What describes the kept bytes stays.
pub fn refresh(kept: &HeaderMap, not_modified: &HeaderMap) -> HeaderMap {
    let describes_bytes = |name: &HeaderName| {
        name == TRANSFER_ENCODING || name.as_str().starts_with("content-") && name != CONTENT_LOCATION
    };
    let is_renewed = |name| not_modified.contains_key(name) && !describes_bytes(name);
    let old = kept.iter().filter(|(name, _)| !is_renewed(*name));
    let new = not_modified.iter().filter(|(name, _)| !describes_bytes(name));
    old.chain(new).map(|(name, value)| (name.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(fields: &[(&str, &str)]) -> HeaderMap {
        fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn a_caller_can_only_shorten_the_time() {
        let cases = [
            ("No-Cache", 0),
            ("max-age=5", 5),
            ("max-age=99", 30),
            ("a, max-age=\"0\"", 0),
            ("max-age=x", 0),
        ];
        for (asked, seconds) in cases {
            let age = max_age(Duration::from_secs(30), &headers(&[("cache-control", asked)]));
            assert_eq!(age.as_secs(), seconds, "{asked}");
        }
        assert!(max_age(Duration::MAX, &headers(&[("pragma", "no-cache")])).is_zero());
    }

    #[test]
    fn only_a_plain_200_that_allows_it_is_kept() {
        let etag = ("etag", "\"1\"");
        assert!(may_keep(StatusCode::OK, &headers(&[etag, ("cache-control", "private, no-cache")]), false));
        assert!(
            may_keep(StatusCode::OK, &headers(&[]), true) && !may_keep(StatusCode::OK, &headers(&[]), false)
        );
        assert!(!may_keep(StatusCode::ACCEPTED, &headers(&[etag]), true));
        for field in [("cache-control", "private, no-store"), ("vary", "accept, *")] {
            assert!(!may_keep(StatusCode::OK, &headers(&[etag, field]), true));
        }
    }

    #[test]
    fn a_body_that_ends_with_its_connection_is_not_known_to_be_whole() {
        assert!(!is_framed(Version::HTTP_11, &headers(&[])) && is_framed(Version::HTTP_2, &headers(&[])));
    }

    #[test]
    fn a_304_renews_all_but_what_describes_the_body() {
        let kept = headers(&[("content-length", "9"), ("link", "<a>"), ("link", "<b>"), ("x-kept", "1")]);
        let new = headers(&[("content-length", "0"), ("content-encoding", "gzip"), ("link", "<c>")]);
        assert_eq!(
            refresh(&kept, &new),
            headers(&[("content-length", "9"), ("x-kept", "1"), ("link", "<c>")])
        );
    }
}
