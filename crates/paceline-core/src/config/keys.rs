//! Where keys and tokens come from. The configuration names them and never holds them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use schemars::JsonSchema;
use serde::Deserialize;

use super::upstream::Upstream;
use super::values::{Header, Period};
use crate::written;
use crate::written::{Form, Written};

const NO_SECRETS_HERE: &str =
    "secrets are not written in the configuration; write { env = \"NAME\" } or { file = \"PATH\" }";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Secret {
    Env(String),
    File(PathBuf),
}

impl Secret {
    /// A variable's name appears in logs and status, so a key pasted in its place must stop here.
    fn variable(name: String) -> Result<Self, String> {
        let has = |kind: fn(&u8) -> bool| name.as_bytes().iter().any(kind);
        let looks_random = name.len() >= 24
            && has(u8::is_ascii_lowercase)
            && name.bytes().filter(u8::is_ascii_digit).count() > 2;
        if name.is_empty() || looks_random || has(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_') {
            return Err(
                "`env` takes the name of a variable, not its value; write one such as \"SHOP_KEY\"".into()
            );
        }
        Ok(Self::Env(name))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretTable {
    /// The name of an environment variable.
    env: Option<String>,
    /// A file that holds it, relative to this one.
    file: Option<PathBuf>,
}

written!(Secret);

impl Written for Secret {
    const EXPECTED: &str = "{ env = \"NAME\" } or { file = \"PATH\" }";
    const SHORT_FORM: Form = Form::None;
    type Table = SecretTable;

    fn from_text(_: &str) -> Result<Self, String> {
        Err(NO_SECRETS_HERE.into())
    }

    fn from_table(table: SecretTable) -> Result<Self, String> {
        match (table.env, table.file) {
            (Some(name), None) => Self::variable(name),
            (None, Some(path)) => Ok(Self::File(path)),
            _ => Err(format!("write either {}", Self::EXPECTED)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub source: KeySource,
    /// Keys that name one account share its limits. Otherwise each key is an account.
    pub account: Option<String>,
    /// It serves no customer but its account.
    pub is_bound: bool,
    /// Names the key in logs and status, and stays the same when its value changes.
    pub label: String,
    /// The deployment that it belongs to, where that is not the provider's upstream.
    pub upstream: Option<Arc<Upstream>>,
    pub standby: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    Fixed(Secret),
    Command { program: Vec<String>, ttl: Option<Duration> },
    OAuth(OAuth),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `token_url` and `client_id`")]
pub struct OAuth {
    /// The token endpoint.
    pub token_url: String,
    /// The client's id.
    pub client_id: String,
    /// The client's secret.
    pub client_secret: Option<Secret>,
    /// Without one, the client credentials grant is used.
    pub refresh_token: Option<Secret>,
    /// The scopes to ask for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// How the id and secret reach the endpoint. Default basic.
    #[serde(default)]
    pub client_auth: ClientAuth,
}

impl OAuth {
    fn checked(self) -> Result<Self, &'static str> {
        let url = self.token_url.parse::<Uri>().ok();
        if url.as_ref().and_then(Uri::authority).is_some_and(|host| host.as_str().contains('@')) {
            return Err("`token_url` cannot hold a user or password; give `client_id` and `client_secret`");
        }
        let is_http = url.is_some_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
        is_http
            .then_some(self)
            .ok_or("`token_url` is not a URL; write one such as \"https://example.com/oauth/token\"")
    }
}

/// How the client's id and secret reach the token endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    #[default]
    Basic,
    Body,
}

impl KeySource {
    fn label(&self) -> String {
        let secret = |secret: &Secret| match secret {
            Secret::Env(name) => format!("env:{name}"),
            Secret::File(path) => format!("file:{}", path.display()),
        };
        match self {
            KeySource::Fixed(source) => secret(source),
            KeySource::Command { program, .. } => {
                // Arguments may be secret, but they are what tells two such keys apart.
                let name = program.first().map_or("", String::as_str);
                format!("command:{name}{}", crate::model::AccountId::of(program.join("\0")))
            }
            KeySource::OAuth(OAuth { client_id, refresh_token: Some(token), .. }) => {
                format!("oauth:{client_id}:{}", secret(token))
            }
            KeySource::OAuth(oauth) => format!("oauth:{}", oauth.client_id),
        }
    }
}

impl From<Secret> for Key {
    fn from(secret: Secret) -> Self {
        let source = KeySource::Fixed(secret);
        Self { label: source.label(), source, account: None, is_bound: false, upstream: None, standby: false }
    }
}

impl Key {
    pub fn account_name(&self) -> String {
        self.account.clone().unwrap_or_else(|| self.label.clone())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyTable {
    /// The name of an environment variable.
    env: Option<String>,
    /// A file that holds it, relative to this one.
    file: Option<PathBuf>,
    /// A program that prints the key, and its arguments. It is run without a shell.
    command: Option<Vec<String>>,
    /// How long the command's key lasts.
    ttl: Option<Period>,
    /// An OAuth client, whose token is renewed before it expires.
    oauth: Option<OAuth>,
    /// Keys that name one account share its limits.
    account: Option<String>,
    /// The base URL of another deployment or region of the same API, to which this key's calls go.
    upstream: Option<Upstream>,
    /// It is used only while the other keys are spent, paused or down.
    standby: Option<bool>,
}

written!(Key);

impl Written for Key {
    const EXPECTED: &str = "a key, such as { env = \"NAME\" }";
    const SHORT_FORM: Form = Form::None;
    type Table = KeyTable;

    fn from_text(_: &str) -> Result<Self, String> {
        Err(NO_SECRETS_HERE.into())
    }

    fn from_table(table: KeyTable) -> Result<Self, String> {
        let source = match (table.env, table.file, table.command, table.oauth, table.ttl) {
            (Some(name), None, None, None, None) => KeySource::Fixed(Secret::variable(name)?),
            (None, Some(path), None, None, None) => KeySource::Fixed(Secret::File(path)),
            (None, None, Some(program), None, ttl) if !program.is_empty() => {
                KeySource::Command { program, ttl: ttl.map(|ttl| ttl.0) }
            }
            (None, None, None, Some(oauth), None) => KeySource::OAuth(oauth.checked()?),
            _ => {
                return Err(
                    "a key has exactly one of `env`, `file`, `command` (with any `ttl`) and `oauth`".into()
                );
            }
        };
        if table.upstream.as_ref().is_some_and(Upstream::has_label) {
            return Err("a key's `upstream` is one host; fill in its {label}".into());
        }
        // One secret may serve several deployments, and each has its own limits.
        let place = table.upstream.as_ref().map(|upstream| format!("@{}", upstream.host()));
        let label = source.label() + &place.unwrap_or_default();
        let (upstream, is_bound) = (table.upstream.map(Arc::new), table.account.is_some());
        let standby = table.standby.unwrap_or(false);
        Ok(Self { label, source, is_bound, account: table.account, upstream, standby })
    }
}

/// A header with a place for the key, such as `Authorization: Bearer {key}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyHeader {
    pub name: HeaderName,
    template: String,
}

impl KeyHeader {
    /// `None` where the key holds a byte that a header cannot.
    pub fn value(&self, key: &str) -> Option<HeaderValue> {
        let mut value = HeaderValue::try_from(self.template.replace("{key}", key)).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// What stands in the key's place, in a value of this form.
    pub fn key_in<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        let (before, after) = self.template.split_once("{key}")?;
        value.strip_prefix(before.as_bytes())?.strip_suffix(after.as_bytes())
    }
}

impl Default for KeyHeader {
    fn default() -> Self {
        Self { name: http::header::AUTHORIZATION, template: "Bearer {key}".into() }
    }
}

written!(
    KeyHeader,
    Form::Text,
    "a header with {key} in its value, such as \"Authorization: Bearer {key}\"",
    |text| {
        let parsed = text.split_once(':').and_then(|(name, template)| {
            let header = Self { name: name.trim().parse().ok()?, template: template.trim().into() };
            (template.contains("{key}") && header.value("").is_some()).then_some(header)
        });
        parsed.ok_or_else(Self::remedy)
    }
);

/// The part of a request that tells accounts apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccountFrom {
    Header(HeaderName),
    /// Of the path, from 0.
    Segment(usize),
    /// The caller's own key, wherever APIs usually take one.
    Credential,
}

impl AccountFrom {
    pub fn is_header(&self, header: &HeaderName) -> bool {
        matches!(self, Self::Header(name) if name == header) || *self == Self::Credential
    }
}

written!(
    AccountFrom,
    Form::Text,
    "\"header:\" and a header's name, such as \"header:Authorization\", \"path:1\" for the first segment, or \
     \"credential\"",
    |text| {
        let place = match text.split_once(':') {
            Some(("header", name)) => Header::from_text(name).ok().map(|header| Self::Header(header.0)),
            Some(("path", number)) => {
                number.trim().parse::<usize>().ok().and_then(|it| it.checked_sub(1)).map(Self::Segment)
            }
            None if text.trim().eq_ignore_ascii_case("credential") => Some(Self::Credential),
            _ => None,
        };
        place.ok_or_else(Self::remedy)
    }
);
