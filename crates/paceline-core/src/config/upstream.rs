//! Where a provider's calls go. The host comes from here alone, apart from one optional DNS label.

use std::str::FromStr;

use http::Uri;
use http::uri::Authority;

use crate::written;
use crate::written::Form;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub tls: bool,
    /// With any port, and with `{label}` where each customer has a host.
    host: String,
    /// Empty, or starting with a slash and not ending in one.
    pub base_path: String,
}

impl Upstream {
    /// Whether each customer has a host, as in `https://{shop}.myshopify.com`.
    pub fn has_label(&self) -> bool {
        self.host.contains('{')
    }

    /// The host and port to call. `None` where a label is needed and `label` is not one DNS label.
    pub fn authority(&self, label: &str) -> Option<Authority> {
        let Some((before, rest)) = self.host.split_once('{') else { return self.host.parse().ok() };
        let (_, after) = rest.split_once('}')?;
        let is_label = (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-');
        is_label.then(|| format!("{before}{}{after}", label.to_ascii_lowercase()).parse().ok())?
    }

    /// Its base, if a whole path lies below that.
    pub fn base_of(&self, path: &str) -> Option<&str> {
        let rest = path.strip_prefix(&self.base_path)?;
        (self.base_path.is_empty() || rest.is_empty() || rest.starts_with('/')).then_some(&self.base_path)
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

impl FromStr for Upstream {
    type Err = String;

    // The text is never quoted back, since people put keys in URLs.
    fn from_str(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str = "such as \"https://api.example.com/v2\"";
        let (tls, rest) = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err(format!("the upstream must start with https:// or http://, {EXAMPLE}")),
        };
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if host.contains('@') {
            return Err("the upstream cannot hold a user or password; give credentials under `keys`".into());
        }
        if rest.contains(['?', '#']) {
            return Err(format!(
                "the upstream cannot have a query or fragment; write only its base, {EXAMPLE}"
            ));
        }
        if path.contains('{') || host.split_once('}').is_some_and(|(_, after)| !after.contains('.')) {
            return Err(
                "a {label} belongs in the host, before its domain: \"https://{shop}.myshopify.com\"".into()
            );
        }
        let upstream =
            Self { tls, host: host.to_ascii_lowercase(), base_path: path.trim_end_matches('/').into() };
        let valid = upstream.authority("label").is_some_and(|authority| {
            let port_is_valid = authority.port_u16().is_some() || authority.as_str() == authority.host();
            port_is_valid
                && !authority.host().is_empty()
                && format!("http://{authority}{path}").parse::<Uri>().is_ok()
        });
        if valid { Ok(upstream) } else { Err(format!("the upstream is not a URL; write one {EXAMPLE}")) }
    }
}

/// For people to read. A long segment is left out, since Telegram's and Slack's keys are part of the path.
impl std::fmt::Display for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const LONGEST_SHOWN: usize = 15;
        write!(f, "{}://{}", self.scheme(), self.host)?;
        let mut segments = self.base_path.split('/').skip(1);
        segments.try_for_each(|segment| {
            write!(f, "/{}", if segment.len() > LONGEST_SHOWN { "…" } else { segment })
        })
    }
}

written!(Upstream, Form::Text, "a URL, such as \"https://api.example.com/v2\"", |text| text.parse());
