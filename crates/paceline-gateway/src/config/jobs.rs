//! The settings of durable jobs: the store's bounds, and webhooks.

use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use paceline_core::config::{Period, Secret, Size, Written};
use paceline_core::deserialize_as_written;
use serde::Deserialize;
use serde::de::IgnoredAny;

deserialize_as_written!(WebhookUrl);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as { retention = \"7d\" }")]
pub struct JobSettings {
    /// How long a job is kept after it has ended.
    pub retention: Period,
    pub max_bytes: Size,
    /// How long a job or a row that is safe to repeat is tried, from its first failure.
    pub keep_trying: Period,
}

impl Default for JobSettings {
    fn default() -> Self {
        Self {
            retention: Period(Duration::from_secs(7 * 86_400)),
            max_bytes: Size((1_usize << 30).saturating_mul(16)),
            keep_trying: Period(Duration::from_secs(86_400)),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `url` and `secret`")]
pub struct Webhook {
    pub url: WebhookUrl,
    pub secret: Secret,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct WebhookUrl(pub Uri);

impl Written for WebhookUrl {
    const EXPECTED: &'static str =
        "a URL with no user or password, such as \"https://example.com/hooks/paceline\"";
    type Table = IgnoredAny;

    // The text is never quoted back, since a webhook's path is often a secret.
    fn from_text(text: &str) -> Result<Self, String> {
        let is_usable = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|host| !host.as_str().contains('@') && !host.host().is_empty())
        };
        text.trim()
            .parse()
            .ok()
            .filter(is_usable)
            .map(Self)
            .ok_or_else(|| format!("write {}", Self::EXPECTED))
    }
}
