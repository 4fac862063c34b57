//! Calls the admin port of a running gateway.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Failure;

const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_ANSWER_BYTES: usize = 256 << 20;

/// The `--admin` flag, for a command to flatten into its own.
#[derive(clap::Args)]
pub struct Admin {
    /// The gateway's admin port
    #[arg(
        long = "admin",
        value_name = "URL",
        env = "PACELINE_ADMIN",
        default_value = "http://127.0.0.1:8430",
        value_parser = base_url,
        global = true
    )]
    url: String,
}

/// Also takes an address as the `admin` setting has it, with no scheme.
fn base_url(text: &str) -> Result<String, String> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    match url.parse::<Uri>() {
        Ok(uri) if uri.scheme_str() == Some("http") && uri.query().is_none() && !url.contains('@') => {
            Ok(url.trim_end_matches('/').to_owned())
        }
        _ => Err("write a plain http URL, such as http://127.0.0.1:8430".into()),
    }
}

impl Admin {
    /// `path` starts with a slash, and is already percent-encoded.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        self.call(Method::GET, path, None).await
    }

    /// Sends JSON and reads JSON.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Failure> {
        serde_json::from_slice(&self.bytes(method, path, body).await?).map_err(|error| {
            Failure::Work(format!(
                "cannot read the answer of {}: {error}; is it the admin port of this version of Paceline?",
                self.url
            ))
        })
    }

    /// The body of a successful answer. Any other becomes a failure in the gateway's own words.
    pub async fn bytes(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Bytes, Failure> {
        let url = &self.url;
        let request = Request::builder()
            .method(method)
            .uri(format!("{url}{path}"))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(body.map(Value::to_string).unwrap_or_default()))
            .map_err(|error| Failure::Usage(format!("cannot ask for {path}: {error}")))?;
        let exchange = async {
            let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
            let (head, body) = client.request(request).await?.into_parts();
            let body = Limited::new(body, MOST_ANSWER_BYTES).collect().await?.to_bytes();
            Ok::<_, paceline::BoxError>((head.status, body))
        };
        let answer = tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(|late| Err(late.into()));
        let (status, body) = answer.map_err(|error| {
            Failure::Work(format!(
                "no answer from {url}: {}; start `paceline serve`, or give its admin port with --admin",
                root_cause(&*error)
            ))
        })?;
        if status.is_success() {
            return Ok(body);
        }
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(Failure::Work(match problem["detail"].as_str() {
            Some(detail) => format!("{url} answered {status}: {detail}"),
            None => format!("{url} answered {status}; check that it is Paceline's admin port"),
        }))
    }
}

pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    error.source().map_or(error, root_cause)
}
