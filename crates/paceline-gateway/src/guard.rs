//! Who may call. The gateway holds keys, so a web page in the user's browser must not reach it.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::{HeaderMap, HeaderName};
use paceline_core::config::Caller;
use sha2::{Digest, Sha256};

use crate::problem::{Code, Problem};

const TOKEN: HeaderName = HeaderName::from_static("paceline-token");
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

pub(crate) struct Guard {
    allowed_hosts: Vec<String>,
    /// Tokens are compared by their hashes, so the time that takes tells nothing of them.
    callers: Vec<([u8; 32], Caller)>,
}

impl Guard {
    pub fn new(allowed_hosts: &[String], tokens: Vec<(String, Caller)>) -> Result<Self, String> {
        let mut callers: Vec<([u8; 32], Caller)> = Vec::new();
        for (token, caller) in tokens {
            let hash = Sha256::digest(token).into();
            if let Some((_, other)) = callers.iter().find(|(known, _)| *known == hash) {
                return Err(format!(
                    "the callers `{}` and `{}` have one token; give each its own",
                    other.name, caller.name
                ));
            }
            callers.push((hash, caller));
        }
        Ok(Self {
            allowed_hosts: allowed_hosts.iter().map(|host| without_port(host).to_owned()).collect(),
            callers,
        })
    }

    /// The caller's identity, where tokens are configured. A page cannot know a token, so one is proof enough.
    pub fn admit(&self, headers: &HeaderMap) -> Result<Option<&Caller>, Problem> {
        if self.callers.is_empty() {
            return self.check_browser(headers, false).map(|()| None);
        }
        let hash: Option<[u8; 32]> = headers.get(TOKEN).map(|token| Sha256::digest(token).into());
        let caller = self.callers.iter().find(|(known, _)| Some(*known) == hash).map(|(_, caller)| caller);
        caller.map(Some).ok_or_else(|| {
            Problem::new(
                Code::Unauthorized,
                "send the token of a configured caller in the Paceline-Token header",
            )
        })
    }

    pub fn caller(&self, name: &str) -> Option<&Caller> {
        self.callers.iter().map(|(_, caller)| caller).find(|caller| caller.name == name)
    }

    /// `own_pages` lets in requests from pages that this same port served.
    pub fn check_browser(&self, headers: &HeaderMap, own_pages: bool) -> Result<(), Problem> {
        // A page can point a name of its own at 127.0.0.1, but it cannot change the Host that is sent.
        let host = headers.get(HOST).map(|host| host.to_str().unwrap_or_default());
        if host.is_some_and(|host| !self.knows_host(without_port(host))) {
            let detail =
                "that Host is not loopback; call 127.0.0.1 or localhost, or add the name to `allowed_hosts`";
            return Err(Problem::new(Code::HostNotAllowed, detail));
        }
        let is_own = |origin: &[u8]| own_pages && origin.strip_prefix(b"http://") == host.map(str::as_bytes);
        let foreign_origin = headers.get(ORIGIN).is_some_and(|origin| !is_own(origin.as_bytes()));
        let foreign_site = headers
            .get(FETCH_SITE)
            .is_some_and(|site| site != "none" && !(own_pages && site == "same-origin"));
        if foreign_origin || foreign_site {
            let detail =
                "web pages may not use the gateway; call it from a server, without Origin or Sec-Fetch-Site";
            return Err(Problem::new(Code::BrowserNotAllowed, detail));
        }
        Ok(())
    }

    fn knows_host(&self, host: &str) -> bool {
        host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
            || host.eq_ignore_ascii_case("localhost")
            || self.allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host))
    }
}

fn without_port(host: &str) -> &str {
    let name = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    let name = name.map_or(host, |(name, _)| name);
    name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name)
}
