//! Gets OAuth 2 access tokens for keys, and keeps refresh tokens that the provider rotates.

mod answer;

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Limited};
use oauth2::basic::{BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse};
use oauth2::{
    AsyncHttpClient, AuthType, ClientId, ClientSecret, HttpRequest, HttpResponse, RefreshToken,
    RequestTokenError, Scope, StandardRevocableToken, TokenResponse, TokenUrl,
};
use paceline_core::config::{ClientAuth, OAuth};
use paceline_core::model::AccountId;
use paceline_engine::{Issued, Issuer, read_secret};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::answer::TokenAnswer;
use crate::net::{Destination, Pool, Replay};

const MAX_ANSWER_BYTES: usize = 1 << 20;
const FORMAT: u32 = 1;
const SUSPECTS: &str = "`token_url`, the client's id, secret and refresh token, and `client_auth`";
const AGENT: HeaderValue = HeaderValue::from_static(concat!("paceline/", env!("CARGO_PKG_VERSION")));

type Client = oauth2::Client<
    BasicErrorResponse,
    TokenAnswer,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

#[derive(Clone)]
pub(crate) struct TokenClient {
    pool: Arc<Pool>,
    folder: Option<PathBuf>,
    /// Rotated tokens by file name, one for each key, so that a disk that fails loses none while we run.
    rotated: Arc<Mutex<std::collections::HashMap<String, String>>>,
}

/// A file in the data folder's `tokens/`.
#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    refresh_token: String,
}

impl TokenClient {
    pub fn new(pool: Arc<Pool>, folder: Option<PathBuf>) -> Self {
        Self { pool, folder, rotated: Arc::default() }
    }

    async fn fetch(&self, settings: &OAuth) -> Result<Issued, String> {
        let url = TokenUrl::new(settings.token_url.clone())
            .map_err(|error| format!("`token_url` is wrong: {error}"))?;
        let auth = if settings.client_auth == ClientAuth::Body {
            AuthType::RequestBody
        } else {
            AuthType::BasicAuth
        };
        let mut client =
            Client::new(ClientId::new(settings.client_id.clone())).set_auth_type(auth).set_token_uri(url);
        if let Some(secret) = &settings.client_secret {
            client = client.set_client_secret(ClientSecret::new(read_secret(secret)?));
        }
        let scopes = settings.scopes.iter().cloned().map(Scope::new);
        let Some(configured) = settings.refresh_token.as_ref().map(read_secret).transpose()? else {
            let answer = client.exchange_client_credentials().add_scopes(scopes).request_async(self).await;
            return answer.map(|answer| issued(&answer)).map_err(describe);
        };

        // Named after the configured token, so that configuring a new one leaves the old chain behind.
        let name =
            format!("{:016x}.json", u64::from(AccountId::of([&*settings.client_id, &configured].join("\0"))));
        let current = RefreshToken::new(self.latest(&name)?.unwrap_or(configured));
        let exchange = client.exchange_refresh_token(&current).add_scopes(scopes);
        let answer = exchange.request_async(self).await.map_err(describe)?;
        if let Some(next) = answer.refresh_token().filter(|next| next.secret() != current.secret()) {
            self.rotated.lock().insert(name.clone(), next.secret().clone());
            if let Some(folder) = &self.folder
                && let Err(error) = save(folder.join(name), next.secret().clone()).await
            {
                tracing::error!(%error, "cannot save a rotated refresh token; a restart will need a new one");
            }
        }
        Ok(issued(&answer))
    }

    fn latest(&self, name: &str) -> Result<Option<String>, String> {
        let in_memory = self.rotated.lock().get(name).cloned();
        let path = self.folder.as_ref().map(|folder| folder.join(name));
        let Some(path) = path.filter(|path| in_memory.is_none() && path.exists()) else {
            return Ok(in_memory);
        };
        let saved = std::fs::read(&path).ok().and_then(|text| serde_json::from_slice::<Saved>(&text).ok());
        let token = saved.filter(|saved| saved.format <= FORMAT).map(|saved| Some(saved.refresh_token));
        token.ok_or_else(|| {
            format!("cannot read {}; restore it, or configure a new refresh token", path.display())
        })
    }

    async fn exchange(&self, request: HttpRequest) -> io::Result<HttpResponse> {
        let (mut head, body) = request.into_parts();
        let uri = std::mem::take(&mut head.uri);
        let authority = uri.authority().ok_or(io::ErrorKind::InvalidInput)?;
        head.uri = uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
        head.headers.insert(HOST, HeaderValue::from_str(authority.as_str()).map_err(io::Error::other)?);
        head.headers.insert(USER_AGENT, AGENT);
        let (destination, body) =
            (Destination { tls: uri.scheme_str() == Some("https"), authority }, bytes::Bytes::from(body));
        let sent = self.pool.send(destination, &head, || Replay::Whole(body.clone()), None).await;
        let (mut head, body) = sent.map_err(|failure| io::Error::other(failure.to_string()))?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(io::Error::other)?;
        let body = body.to_bytes();
        // GitHub and Slack refuse under 200, and proxies in front of others with no OAuth error at all.
        head.status = match (head.status, serde_json::from_slice::<BasicErrorResponse>(&body)) {
            (_, Ok(_)) if serde_json::from_slice::<TokenAnswer>(&body).is_err() => StatusCode::BAD_REQUEST,
            (status, _) if status.is_success() => StatusCode::OK,
            (status, _) => return Err(io::Error::other(format!("it answered {status}; check {SUSPECTS}"))),
        };
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

fn issued(answer: &impl TokenResponse) -> Issued {
    Issued { token: answer.access_token().secret().clone(), life: answer.expires_in() }
}

/// The endpoint's own words are left out, apart from its error code: they may quote a secret.
fn describe(error: RequestTokenError<io::Error, BasicErrorResponse>) -> String {
    match error {
        RequestTokenError::ServerResponse(answer) => {
            let code: String =
                answer.error().as_ref().chars().take(40).filter(char::is_ascii_graphic).collect();
            format!("the token endpoint said `{code}`; check {SUSPECTS}")
        }
        RequestTokenError::Request(error) => format!("the token endpoint failed: {error}"),
        _ => "the token endpoint's answer is not an OAuth 2 token; check `token_url`".into(),
    }
}

/// The old token is dead already, so the new one is on the disk before anything relies on it.
async fn save(path: PathBuf, refresh_token: String) -> io::Result<()> {
    let text = serde_json::to_vec(&Saved { format: FORMAT, refresh_token })?;
    tokio::task::spawn_blocking(move || paceline_engine::atomic_file::replace(&path, &text)).await?
}

impl<'c> AsyncHttpClient<'c> for TokenClient {
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<HttpResponse>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(self.exchange(request))
    }
}

#[async_trait::async_trait]
impl Issuer for TokenClient {
    async fn issue(&self, client: &OAuth) -> Result<Issued, String> {
        self.fetch(client).await
    }
}
