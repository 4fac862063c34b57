//! The settings of durable jobs: the store's bounds, and webhooks.

use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use paceline_core::config::{Period, Secret, Size};
use paceline_core::written;
use paceline_core::written::Form;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as { retention = \"7d\" }")]
pub struct JobSettings {
    /// How long a job is kept after it has ended.
    #[schemars(extend("default" = "7d"))]
    pub retention: Period,
    /// New jobs are refused past this.
    #[schemars(extend("default" = "16GiB"))]
    pub max_bytes: Size,
    /// How long a job or a row of `send` that is safe to repeat is tried, unless `retry.attempts` is set.
    #[schemars(extend("default" = "24h"))]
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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `url` and `secret`")]
pub struct Webhook {
    /// Where results are posted.
    pub url: WebhookUrl,
    /// What signs them: whsec_ and 24 or more random bytes in base64.
    pub secret: Secret,
    /// A private CA to trust besides the platform's, in PEM form.
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct WebhookUrl(pub Uri);

// The text is never quoted back, since a webhook's path is often a secret.
written!(
    WebhookUrl,
    Form::Text,
    "a URL with no user or password, such as \"https://example.com/hooks/paceline\"",
    |text| {
        let is_usable = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|host| !host.as_str().contains('@') && !host.host().is_empty())
        };
        text.trim().parse().ok().filter(is_usable).map(Self).ok_or_else(Self::remedy)
    }
);
