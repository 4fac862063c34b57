//! From a request's path to a provider, and to the path at that provider.

use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::ListenerKind;
use crate::config::Caller;
use crate::problem::{Code, Problem};
use crate::registry::{Provider, Registry};

pub(crate) struct Target<'a> {
    pub provider: &'a Provider,
    /// The part of the caller's path that names the provider and any customer.
    pub prefix: &'a str,
    pub customer: Option<&'a str>,
    pub authority: Authority,
    pub host: HeaderValue,
    /// The gateway's own.
    pub scheme: &'static str,
    /// The rest of the path, as the caller spelled it.
    pub path: &'a str,
    query: Option<&'a str>,
}

impl<'a> Target<'a> {
    pub fn of(
        registry: &'a Registry,
        kind: &ListenerKind,
        caller: Option<&Caller>,
        uri: &'a Uri,
    ) -> Result<Self, Problem> {
        if uri.authority().is_some() || !uri.path().starts_with('/') {
            let detail = "Paceline is not a forward proxy; set the client's base URL to the gateway instead";
            return Err(Problem::new(Code::BadPath, detail));
        }
        let (name, mut path) = match kind {
            ListenerKind::All => first_segment(uri.path()),
            ListenerKind::Provider(name) => (name.as_str(), uri.path()),
        };
        let provider = registry.provider_for(caller, name)?.ok_or_else(|| {
            let names = registry
                .providers_of(caller)
                .map(|it| format!("/{}/", it.name))
                .collect::<Vec<_>>()
                .join(", ");
            Problem::new(
                Code::UnknownProvider,
                format!("the path must start with a provider's name: {names}"),
            )
        })?;

        let mut customer = None;
        let (authority, host) = match &provider.origin {
            Some(origin) => origin.clone(),
            None => {
                let label;
                (label, path) = first_segment(path);
                customer = Some(label);
                crate::upstream::origin(&provider.upstream, label).ok_or_else(|| {
                    let host = provider.upstream.host();
                    let detail = format!(
                        "the next segment of the path fills in {host}; use letters, digits and hyphens only"
                    );
                    Problem::new(Code::BadPath, detail)
                })?
            }
        };
        if climbs(path) {
            return Err(Problem::new(
                Code::BadPath,
                "the path has a `..` segment, which could leave the upstream's base; remove it",
            ));
        }
        let prefix = &uri.path()[..uri.path().len() - path.len()];
        Ok(Self {
            provider,
            prefix,
            customer,
            authority,
            host,
            scheme: registry.connection_settings.scheme(),
            path,
            query: uri.query(),
        })
    }

    /// The path and query to send, byte for byte as they came, below the upstream's base.
    pub fn upstream_uri(&self) -> Result<Uri, Problem> {
        let base = self.provider.upstream.base_path.as_str();
        let path = if base.is_empty() && self.path.is_empty() { "/" } else { self.path };
        let text = [base, path, if self.query.is_some() { "?" } else { "" }, self.query.unwrap_or_default()]
            .concat();
        let too_long = |_| Problem::new(Code::BadPath, "the URL is over 64 KiB; shorten it");
        PathAndQuery::try_from(text).map(Uri::from).map_err(too_long)
    }
}

fn first_segment(path: &str) -> (&str, &str) {
    let path = path.strip_prefix('/').unwrap_or(path);
    path.split_at(path.find('/').unwrap_or(path.len()))
}

/// Servers differ in what they take for `..`: some decode first, even twice, treat a backslash as
/// a slash, or drop what follows a semicolon.
fn climbs(path: &str) -> bool {
    if !path.contains("..") && !path.contains('%') {
        return false;
    }
    let once = percent_decode_str(path).decode_utf8_lossy();
    let twice = percent_decode_str(&once).decode_utf8_lossy();
    twice
        .split(['/', '\\'])
        .any(|segment| segment.split([';', '\0', '?', '#']).next().map(str::trim) == Some(".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_parent_segment_climbs() {
        for path in
            ["/..", "/a/../b", "/%2e%2E/b", "/.%2e", "/..%2fb", "/a%5c..%5cb", "/..;x/b", "/%252e%252e/b"]
        {
            assert!(climbs(path), "{path}");
        }
    }

    #[test]
    fn dots_within_a_name_do_not() {
        for path in ["/compare/main...topic", "/a..b", "/..a", "/a%2Fb", "/a%252Fb", "//x", "/./x"] {
            assert!(!climbs(path), "{path}");
        }
    }

    #[test]
    fn no_path_hides_a_parent_segment() {
        for path in crate::jumble::jumbles(&["/", ".", "%2e", "%2F", "%25", "%ff", "%5c", ";", "a"]) {
            let (first, rest) = first_segment(&path);
            assert!(!first.contains('/') && path.ends_with(rest), "{path}");
            for parent in ["/../", "/%2e%2e/", "/.%252e;/"] {
                assert!(climbs(&[&path, parent, &path].concat()), "{path}");
            }
        }
    }
}
