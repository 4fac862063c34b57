//! Calls the admin port of a running gateway.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use http_body_util::{BodyExt, Full, Limited};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::client::{BaseUrl, explain, token_in};
use crate::{Failure, variables};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 256 << 20;

/// The `--admin` flag, for a command to flatten into its own.
#[derive(clap::Args)]
pub struct Admin {
    /// The gateway's admin port; its token, if it has one, is read from PACELINE_ADMIN_TOKEN
    #[arg(
        long = "admin",
        value_name = "URL",
        env = "PACELINE_ADMIN",
        default_value = "http://127.0.0.1:8430",
        value_parser = base_url,
        global = true
    )]
    url: BaseUrl,
    /// A private CA to trust besides the platform's, in PEM form [default: $PACELINE_CA_FILE]
    #[arg(long, value_name = "FILE", global = true)]
    ca_file: Option<PathBuf>,
}

fn base_url(text: &str) -> Result<BaseUrl, &'static str> {
    BaseUrl::parse(text).ok_or("write an http or https URL, such as http://127.0.0.1:8430")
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
        let client = url.client(self.ca_file.as_deref()).map_err(Failure::Usage)?;
        let token = token_in(variables::ADMIN_TOKEN).map_err(Failure::Usage)?;
        let request = token
            .into_iter()
            .fold(Request::builder(), |it, token| it.header("paceline-token", token))
            .method(method)
            .uri(format!("{url}{path}"))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(body.map(Value::to_string).unwrap_or_default()))
            .map_err(|error| Failure::Usage(format!("cannot ask for {path}: {error}")))?;
        let exchange = async {
            let (head, body) = client.request(request).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes();
            Ok::<_, paceline_engine::BoxError>((head.status, body))
        };
        let answer = tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(|late| Err(late.into()));
        let (status, body) = answer.map_err(|error| {
            let remedy = "start `paceline serve`, or give its admin port with --admin";
            Failure::Work(format!("no answer from {url}: {}", explain(&*error, remedy)))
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
