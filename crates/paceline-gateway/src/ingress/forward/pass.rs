//! Calls that no engine here paces: those that pass untouched, and those that a gateway paces.

use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Response};
use paceline_core::config::{HostPattern, Origin};
use paceline_engine::Failure;
use paceline_engine::transport::is_unreachable;
use tokio::time::{Instant, sleep};

use crate::net::{Budget, CallerBody, Destination, Pool, Upload, strip_hop_by_hop};
use crate::pipeline::Answer;
use crate::problem::{Problem, Result};

/// Marks a call that a run hands to a gateway, and names the host that the program called.
pub(crate) static RELAYED_ORIGIN: HeaderName = HeaderName::from_static("paceline-origin");

/// Enough for a gateway to drain and start again.
const GATEWAY_OUTAGE: Duration = Duration::from_secs(60);
const RECONNECT_AFTER: Duration = Duration::from_millis(250);
/// Of a body, this much is kept, so that its call can go again.
const READ_AHEAD: usize = 64 << 10;

/// The way to the gateway of `paceline run --gateway`.
pub(crate) struct Relay {
    pub gateway: Origin,
    /// Those that it has providers for.
    pub hosts: Vec<HostPattern>,
    /// None of its providers has a GET that is a write.
    pub repeats_reads: bool,
    pub token: Option<HeaderValue>,
    pub max_wait: Duration,
    pub pool: Arc<Pool>,
}

impl Relay {
    pub fn takes(&self, origin: &Origin) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(origin))
    }

    pub(super) async fn send(
        &self,
        origin: &Origin,
        mut call: (Parts, CallerBody),
        budget: &Arc<Budget>,
    ) -> Result<Response<Answer>> {
        let headers = &mut call.0.headers;
        // As the program spelled it, since a signature may cover that.
        let written = headers.remove(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let written = written.filter(|host| Origin::new(origin.tls, host).as_ref() == Some(origin));
        let named = format!("{}://{}", origin.scheme(), written.as_ref().unwrap_or(&origin.authority));
        headers.extend(HeaderValue::try_from(named).ok().map(|named| (RELAYED_ORIGIN.clone(), named)));
        headers.extend(self.token.clone().map(|token| (HeaderName::from_static("paceline-token"), token)));
        if let Ok(max_wait) = HeaderValue::try_from(format!("{}ms", self.max_wait.as_millis())) {
            headers.entry("paceline-max-wait").or_insert(max_wait);
        }
        let (head, body) = prepare(&self.gateway, call, budget).await?;
        let is_read = self.repeats_reads && head.method.is_safe();
        // Counted from the first failure, since the gateway may have held the call for minutes before.
        let mut gives_up = None;
        loop {
            let failure = match send_once(&self.pool, &self.gateway, &head, &body).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let gives_up = *gives_up.get_or_insert(Instant::now() + GATEWAY_OUTAGE.min(self.max_wait));
            if !(is_read || is_unreachable(&failure)) || !body.can_repeat() || Instant::now() >= gives_up {
                let cause = failure.to_string().replace("the provider ", "it ");
                let detail =
                    format!("the gateway at {} has failed: {cause}; check that it runs", self.gateway);
                return Err(Problem::of_failure(&failure, !is_read, detail));
            }
            sleep(RECONNECT_AFTER).await;
        }
    }
}

/// Sends a call to its host, once.
pub(super) async fn untouched(
    pool: &Arc<Pool>,
    to: &Origin,
    call: (Parts, CallerBody),
    budget: &Arc<Budget>,
) -> Result<Response<Answer>> {
    let (head, body) = prepare(to, call, budget).await?;
    send_once(pool, to, &head, &body)
        .await
        .map_err(|failure| Problem::of_failure(&failure, false, failure.to_string()))
}

async fn prepare(
    to: &Origin,
    (mut head, body): (Parts, CallerBody),
    budget: &Arc<Budget>,
) -> Result<(Parts, Upload)> {
    strip_hop_by_hop(&mut head.headers);
    if let Ok(host) = HeaderValue::from_str(to.authority.as_str()) {
        head.headers.entry(HOST).or_insert(host);
    }
    Ok((head, Upload::receive(body, READ_AHEAD, budget, false).await?))
}

async fn send_once(
    pool: &Arc<Pool>,
    to: &Origin,
    head: &Parts,
    body: &Upload,
) -> Result<Response<Answer>, Failure> {
    let destination = Destination { tls: to.tls, authority: &to.authority };
    let mut response = pool.send(destination, head, || body.replay(), None).await?;
    *response.version_mut() = http::Version::HTTP_11;
    strip_hop_by_hop(response.headers_mut());
    Ok(response.map(|body| Answer::Changed(Box::pin(body))))
}
