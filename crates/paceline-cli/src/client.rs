//! How a command reaches a running gateway, with or without TLS.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Uri};
use http_body_util::Full;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use paceline_engine::read_secret;

use crate::variables;

pub type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// The URL of one of a gateway's ports. It is shown without a last slash.
#[derive(Clone, derive_more::Display)]
#[display("{}", _0.to_string().trim_end_matches('/'))]
pub struct BaseUrl(Uri);

impl BaseUrl {
    /// Also takes an address as the settings have it, with no scheme.
    pub fn parse(text: &str) -> Option<Self> {
        let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let uri: Uri = url.parse().ok().filter(|_| !url.contains(['@', '?']))?;
        matches!(uri.scheme_str(), Some("http" | "https")).then_some(Self(uri))
    }

    pub fn host(&self) -> &str {
        self.0.host().unwrap_or_default()
    }

    pub fn has_path(&self) -> bool {
        !self.0.path().trim_matches('/').is_empty()
    }

    pub fn client(&self, ca_file: Option<&Path>) -> Result<Client, String> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(Duration::from_secs(10)));
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        let ca_file = ca_file.map(Path::to_owned).or_else(|| variables::path(variables::CA_FILE));
        let tls = paceline_gateway::client_tls(self.0.scheme_str() == Some("https"), ca_file.as_deref())?;
        Ok(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build((tcp, tls).into()))
    }
}

/// For `Paceline-Token`. It is never a flag, which other users of the machine could read.
pub fn token_in(variable: &str) -> Result<Option<HeaderValue>, String> {
    let Some(secret) = variables::secret(variable) else { return Ok(None) };
    let token = HeaderValue::try_from(read_secret(&secret)?);
    token.map(Some).map_err(|_| format!("{variable} must hold the token alone, on one line"))
}

/// Why no answer came, and what to do: `remedy`, unless TLS is at fault.
pub fn explain(error: &(dyn Error + 'static), remedy: &str) -> String {
    let cause = root_cause(error).to_string();
    let remedy = if cause.contains("CaUsedAsEndEntity") {
        "its certificate is marked as a CA; make one with basicConstraints=CA:FALSE"
    } else if cause.contains("certificate") {
        "call it by a name in its certificate, and give a private CA with --ca-file"
    } else if cause.contains("corrupt message") {
        "if it has no `tls`, write http://"
    } else {
        remedy
    };
    format!("{cause}; {remedy}")
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    error.source().map_or(error, root_cause)
}
