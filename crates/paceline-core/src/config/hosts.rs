//! The hosts whose calls a provider takes when Paceline is a program's proxy.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;

use super::upstream::Upstream;
use crate::written;
use crate::written::{Form, Written};

/// The scheme, host and port that a program has called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub tls: bool,
    /// In lower case, and without the scheme's usual port.
    pub authority: Authority,
}

impl Origin {
    /// `None` for a port that is no number, or a user before the host.
    pub fn new(tls: bool, authority: &Authority) -> Option<Self> {
        let (host, port) = (authority.host().to_ascii_lowercase(), authority.port_u16());
        let has_other_text = port.is_none() && authority.as_str().len() != host.len();
        if host.is_empty() || has_other_text || authority.as_str().contains('@') {
            return None;
        }
        let text = match port {
            Some(port) if port != usual_port(tls) => format!("{host}:{port}"),
            _ => host,
        };
        Some(Self { tls, authority: text.parse().ok()? })
    }

    /// Of an absolute URL.
    pub fn of(url: &Uri) -> Option<Self> {
        let tls = match url.scheme_str()? {
            "https" | "wss" => true,
            "http" | "ws" => false,
            _ => return None,
        };
        Self::new(tls, url.authority()?)
    }

    /// The same host and port, under another scheme.
    pub fn with_tls(&self, tls: bool) -> Self {
        let authority = format!("{}:{}", self.authority.host(), self.port()).parse();
        authority.ok().and_then(|it| Self::new(tls, &it)).unwrap_or_else(|| self.clone())
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// Without brackets, and without the dot that may end a full name.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']']).trim_end_matches('.')
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(usual_port(self.tls))
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(self.host())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.authority)
    }
}

pub fn usual_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

/// Whether a name or an address, without brackets, means this machine.
pub fn is_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// A host with an optional port. A `*` at its start stands for any subdomain, and `{label}` for one DNS label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    /// In lower case, and without brackets.
    name: String,
    /// `None` takes any.
    port: Option<u16>,
}

impl HostPattern {
    pub fn of_upstream(upstream: &Upstream) -> Self {
        let pattern = Self::split(upstream.host());
        Self { port: pattern.port.or(Some(usual_port(upstream.tls))), ..pattern }
    }

    fn split(text: &str) -> Self {
        let with_port = text.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
        let (name, port) = with_port.map_or((text, None), |(name, port)| (name, Some(port)));
        Self { name: name.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase(), port }
    }

    /// If it matches: the text in the place of its `{label}`, or else the host's first label.
    pub fn label_of<'a>(&self, origin: &'a Origin) -> Option<&'a str> {
        let host = origin.host();
        if self.port.is_some_and(|port| port != origin.port()) {
            return None;
        }
        if let Some((before, rest)) = self.name.split_once('{') {
            let label = host.strip_prefix(before)?.strip_suffix(rest.split_once('}')?.1)?;
            return (!label.is_empty() && !label.contains('.')).then_some(label);
        }
        let is_match = match self.name.strip_prefix('*') {
            Some(domain) => host.ends_with(domain),
            None => host == self.name,
        };
        host.split('.').next().filter(|_| is_match)
    }

    pub fn matches(&self, origin: &Origin) -> bool {
        self.label_of(origin).is_some()
    }

    pub fn is_exact(&self) -> bool {
        !self.name.contains(['*', '{'])
    }

    /// Its name or address; or else the domain that holds all of its hosts.
    pub fn domain(&self) -> &str {
        let Some((_, after)) = self.name.rsplit_once(['*', '}']) else { return &self.name };
        after.split_once('.').map_or(after, |(_, domain)| domain)
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The host over HTTPS, with a label for its wildcard.
    pub fn to_upstream(&self) -> Result<Upstream, String> {
        format!("https://{self}").replacen('*', "{host}", 1).parse()
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = if self.name.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{}{close}", self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::from_text(text)
    }
}

written!(
    HostPattern,
    Form::Text,
    "a host with no scheme or path, such as \"api.example.com\", \"*.example.com\" or \"localhost:8080\"",
    |text| {
        // As NO_PROXY writes it.
        let text =
            &if text.trim().starts_with('.') { format!("*{}", text.trim()) } else { text.trim().to_owned() };
        let named =
            text.strip_prefix("*.").map_or_else(|| text.to_owned(), |rest| format!("{{host}}.{rest}"));
        let is_host = !named.contains(['/', '*']) && format!("https://{named}").parse::<Upstream>().is_ok();
        let pattern = Self::split(text);
        if is_host && !pattern.domain().is_empty() { Ok(pattern) } else { Err(Self::remedy()) }
    }
);

#[cfg(test)]
mod tests {
    use super::*;

    fn label(pattern: &str, url: &str) -> Option<String> {
        let origin = Origin::of(&url.parse().unwrap()).unwrap();
        pattern.parse::<HostPattern>().unwrap().label_of(&origin).map(str::to_owned)
    }

    #[test]
    fn a_pattern_takes_its_own_hosts() {
        let cases = [
            ("API.shop.test", "https://api.SHOP.test.:8443", "api"),
            ("shop.test:80", "http://shop.test", "shop"),
            ("*.shop.test", "https://a.b.shop.test", "a"),
            (".shop.test", "https://a.shop.test", "a"),
            ("api-{region}.shop.test", "https://api-eu.shop.test", "eu"),
            ("[::1]:81", "http://[::1]:81", "::1"),
            ("[::1]", "http://[::1]:81", "::1"),
        ];
        for (pattern, url, expected) in cases {
            assert_eq!(label(pattern, url).as_deref(), Some(expected), "{pattern}");
        }
    }

    #[test]
    fn and_no_others() {
        let cases = [
            ("shop.test", "https://api.shop.test"),
            ("shop.test:443", "http://shop.test"),
            ("*.shop.test", "https://shop.test"),
            ("*.shop.test", "https://workshop.test"),
            ("*.shop.test", "https://a.shop.test.other.test"),
            ("{shop}.shop.test", "https://a.b.shop.test"),
        ];
        for (pattern, url) in cases {
            assert_eq!(label(pattern, url), None, "{pattern} took {url}");
        }
    }

    #[test]
    fn a_pattern_cannot_take_every_host() {
        for text in
            ["*", "*.", "*:443", "{any}", "{any}.", "a.*.test", "https://a.test", "a.test/v1", "", "a:b"]
        {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_origin_has_one_spelling() {
        let origin = |url: &str| Origin::of(&url.parse().unwrap()).map(|origin| origin.to_string());
        assert_eq!(origin("https://Shop.test:443/a").as_deref(), Some("https://shop.test"));
        assert_eq!(origin("ws://shop.test:443").as_deref(), Some("http://shop.test:443"));
        for url in ["https://user@shop.test", "https://shop.test:99999", "ftp://shop.test", "/a"] {
            assert_eq!(origin(url), None, "{url}");
        }
    }
}
