//! Calls that no engine here paces: those that pass untouched, and those that a gateway paces.

use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Response};
use paceline_core::config::{HostPattern, Origin};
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
/// Such a call is sent once, so its body needs no recording.
const READ_AHEAD: usize = 64 << 10;

/// The way to the gateway of `paceline run --gateway`.
pub(crate) struct Relay {
    pub gateway: Origin,
    /// Those that it has providers for.
    pub hosts: Vec<HostPattern>,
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
        let named = format!(
            "{}://{}",
            if origin.tls { "https" } else { "http" },
            written.as_ref().unwrap_or(&origin.authority)
        );
        headers.extend(HeaderValue::try_from(named).ok().map(|named| (RELAYED_ORIGIN.clone(), named)));
        headers.extend(self.token.clone().map(|token| (HeaderName::from_static("paceline-token"), token)));
        if let Ok(max_wait) = HeaderValue::try_from(format!("{}ms", self.max_wait.as_millis())) {
            headers.entry("paceline-max-wait").or_insert(max_wait);
        }
        send(&self.pool, &self.gateway, call, budget, GATEWAY_OUTAGE.min(self.max_wait)).await
    }
}

/// Sends a call once. While nothing can be sent, it keeps connecting for as long as `patience`.
pub(super) async fn send(
    pool: &Arc<Pool>,
    to: &Origin,
    (mut head, body): (Parts, CallerBody),
    budget: &Arc<Budget>,
    patience: Duration,
) -> Result<Response<Answer>> {
    strip_hop_by_hop(&mut head.headers);
    if let Ok(host) = HeaderValue::from_str(to.authority.as_str()) {
        head.headers.entry(HOST).or_insert(host);
    }
    let body = Upload::receive(body, READ_AHEAD, budget, false).await?;
    let (destination, began) = (Destination { tls: to.tls, authority: &to.authority }, Instant::now());
    let mut response = loop {
        match pool.send(destination, &head, || body.replay(), None).await {
            Ok(response) => break response,
            Err(failure) if is_unreachable(&failure) && body.can_repeat() && began.elapsed() < patience => {
                sleep(RECONNECT_AFTER).await;
            }
            Err(failure) => return Err(Problem::of_failure(&failure, !head.method.is_idempotent())),
        }
    };
    *response.version_mut() = http::Version::HTTP_11;
    strip_hop_by_hop(response.headers_mut());
    Ok(response.map(|body| Answer::Changed(Box::pin(body))))
}
