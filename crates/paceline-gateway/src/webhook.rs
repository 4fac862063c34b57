//! Delivers results as Standard Webhooks (standardwebhooks.com).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::header::{CONTENT_TYPE, HOST, USER_AGENT};
use http::{Request, StatusCode, Uri, response};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use paceline_core::retry::AttemptResult;
use paceline_engine::{BoxError, read_secret};
use paceline_jobs::{Ending, Progress, Run, State, Verdict, later};
use sha2::Sha256;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::config;
use crate::config::Config;
use crate::job_service::stated_wait;
use crate::net::{Connectors, Destination, Fence, Pool};

const HOUR: u64 = 3600;
/// The seconds before each further attempt: quick for a receiver's restart, and three days in all.
const SCHEDULE: [u64; 11] =
    [1, 5, 30, 300, 1800, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR];
const LONGEST_WAIT: Duration = Duration::from_secs(24 * HOUR);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(25);
const WITHOUT_THE_STORE: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 16;
const MIN_SECRET_BYTES: usize = 24;

pub(crate) struct Webhook {
    url: Uri,
    signer: Hmac<Sha256>,
    pool: Arc<Pool>,
    slots: Semaphore,
}

impl Webhook {
    pub fn all(config: &Config, connectors: &mut Connectors) -> Result<BTreeMap<String, Self>, String> {
        let each = config.webhooks.iter().map(|(name, settings)| match Self::new(settings, connectors) {
            Ok(webhook) => Ok((name.clone(), webhook)),
            Err(cause) => Err(format!("the webhook `{name}`: {cause}")),
        });
        each.collect()
    }

    fn new(settings: &config::Webhook, connectors: &mut Connectors) -> Result<Self, String> {
        let url = settings.url.0.clone();
        let connector = connectors.get(is_https(&url), settings.ca_file.as_deref(), CONNECT_TIMEOUT)?;
        let signer = signer(&read_secret(&settings.secret)?)?;
        Ok(Self { url, signer, pool: Pool::new(connector), slots: Semaphore::new(AT_ONCE) })
    }

    /// One attempt. A repeat is always safe, since the receiver knows it by its `webhook-id`.
    pub async fn deliver(&self, run: &Run) -> Verdict {
        let _slot = self.slots.acquire().await;
        let progress = Progress { attempts: run.progress.attempts + 1, ..run.progress };
        if let Err(error) = run.checkpoint.sending(progress).await {
            return run.no_turn(WITHOUT_THE_STORE, error.to_string());
        }
        let posted = timeout(TIMEOUT, self.post(run)).await.unwrap_or_else(|late| Err(late.into()));
        let status = posted.as_ref().ok().map(|head| head.status.as_u16());
        run.checkpoint.ended(
            progress.attempts,
            status.map_or(AttemptResult::Unknown, AttemptResult::of_status),
            status,
        );
        let (reason, stated) = match posted {
            Ok(head) if head.status.is_success() => {
                return Verdict::End(Ending { state: State::Done, progress, reason: None, answer: None });
            }
            Ok(head) if head.status == StatusCode::GONE => {
                let reason = "the receiver answered 410, which asks for no more attempts";
                return Verdict::give_up(progress, reason.into());
            }
            Ok(head) => (
                format!("the receiver answered {}", head.status.as_u16()),
                stated_wait(head.status, &head.headers),
            ),
            Err(error) => (format!("the receiver gave no answer: {error}"), None),
        };
        let (provider, job) = (&run.job.provider, &run.job.id);
        tracing::warn!(provider, job, attempt = progress.attempts, "{reason}");
        let Some(backoff) = SCHEDULE.get(progress.attempts as usize - 1) else {
            return Verdict::give_up(progress, reason);
        };
        let wait = Duration::from_secs(*backoff).max(stated.unwrap_or_default().min(LONGEST_WAIT));
        Verdict::Wait { progress, until: later(run.checkpoint.now(), wait), reason }
    }

    async fn post(&self, run: &Run) -> Result<response::Parts, BoxError> {
        let (id, body, now) = (&run.job.id, &run.request.body, Timestamp::now().as_second());
        let authority = self.url.authority().ok_or("its URL has no host")?;
        let query = self.url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let request = Request::post(format!("{}{query}", self.url.path()))
            .header(HOST, authority.as_str())
            .header(USER_AGENT, concat!("paceline/", env!("CARGO_PKG_VERSION")))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", signature(&self.signer, id, now, body));
        let (head, ()) = request.body(())?.into_parts();
        let destination = Destination { tls: is_https(&self.url), authority };
        let fence = Fence::new(body.clone(), || run.checkpoint.is_held());
        let sent = fence.guard(self.pool.send(destination, &head, || fence.body(), None)).await;
        let (head, body) = sent?.into_parts();
        // Read only so that the connection can be used again.
        let _ = timeout(Duration::from_secs(1), Limited::new(body, 64 << 10).collect()).await;
        Ok(head)
    }
}

fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

fn signer(secret: &str) -> Result<Hmac<Sha256>, String> {
    let key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
    let signer =
        key.filter(|key| key.len() >= MIN_SECRET_BYTES).and_then(|key| Hmac::new_from_slice(&key).ok());
    let remedy = "make one with `echo whsec_$(openssl rand -base64 32)`";
    signer.ok_or_else(|| format!("its secret is not {MIN_SECRET_BYTES} bytes or more in base64; {remedy}"))
}

fn signature(signer: &Hmac<Sha256>, id: &str, timestamp: i64, body: &[u8]) -> String {
    let signed = signer.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body).finalize();
    format!("v1,{}", STANDARD.encode(signed.into_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_matches_the_standards_own_example() {
        let signer = signer("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        assert_eq!(
            signature(&signer, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, br#"{"test": 2432232314}"#),
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
        );
    }

    #[test]
    fn a_short_or_unreadable_secret_is_refused_without_being_quoted() {
        for secret in ["whsec_c2hvcnQ=", "correct horse battery staple, and more"] {
            assert!(!signer(secret).err().unwrap().contains(secret));
        }
    }
}
