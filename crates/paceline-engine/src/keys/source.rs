//! Gets a key's value from where the configuration says it is. No error repeats a value.

use std::process::Stdio;
use std::time::Duration;

use paceline_core::config::{OAuth, Secret, StoreUrl};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// A token, and how long it lasts if that is known.
pub struct Issued {
    /// The token.
    pub token: String,
    /// Its life from now.
    pub life: Option<Duration>,
}

/// Gets OAuth 2 tokens. The library has no HTTP client of its own, so the gateway brings this.
#[async_trait::async_trait]
pub trait Issuer: Send + Sync {
    /// Asks the client's token endpoint for a token.
    async fn issue(&self, client: &OAuth) -> Result<Issued, String>;
}

/// The URL of a shared store, which must not be logged.
pub fn read_url(url: &StoreUrl) -> Result<String, String> {
    match url {
        StoreUrl::Written(url) => Ok(url.clone()),
        StoreUrl::Kept(secret) => read_secret(secret),
    }
}

/// Reads a secret, without the line ending or byte-order mark that an editor may have added.
pub fn read_secret(secret: &Secret) -> Result<String, String> {
    let (text, place) = match secret {
        Secret::Env(name) => {
            (std::env::var(name).map_err(|_| "is not set; set it".to_owned()), format!("the variable {name}"))
        }
        Secret::File(path) => {
            let text = std::fs::read_to_string(path).map_err(|error| format!("cannot be read: {error}"));
            (text, format!("the file {}", path.display()))
        }
    };
    let text = text.map_err(|cause| format!("{place} {cause}"))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(format!("{place} is empty; put the secret in it")),
        secret => Ok(secret.to_owned()),
    }
}

pub(super) async fn run_command(program: &[String], life: Option<Duration>) -> Result<Issued, String> {
    let [name, arguments @ ..] = program else { return Err("the command is empty".into()) };
    let mut command = tokio::process::Command::new(name);
    // Its standard error could hold a secret, so it reaches no log.
    command.args(arguments).stdin(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let output = command.output().await.map_err(|error| format!("`{name}` cannot be run: {error}"))?;
    match String::from_utf8_lossy(&output.stdout).trim() {
        _ if !output.status.success() => {
            Err(format!("`{name}` failed ({}); run it by hand to see why", output.status))
        }
        "" => Err(format!("`{name}` printed nothing; it must print the key")),
        token => Ok(Issued { token: token.to_owned(), life }),
    }
}

pub(super) async fn in_time(fetch: impl Future<Output = Result<Issued, String>>) -> Result<Issued, String> {
    let late = |_| Err(format!("it took over {} s", FETCH_TIMEOUT.as_secs()));
    tokio::time::timeout(FETCH_TIMEOUT, fetch).await.unwrap_or_else(late)
}
