//! The calls of a program under `paceline run`: who paces each, and what the report makes of it.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONNECTION;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use paceline_core::config::{HostPattern, Origin};
use paceline_core::retry::Outcome;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::heartbeat;
use super::pass::{self, Relay};
use crate::ingress::Shared;
use crate::ingress::held::{self, own};
use crate::net::authority::Authority;
use crate::net::{CallerBody, Destination, SharedStream, Splice};
use crate::pipeline::{Answer, Request};
use crate::problem::{OUTCOME, Problem, REFUSALS, Result, WAITED, wants_plain_json};
use crate::registry::{OnDemand, Provider, Registry};
use crate::telemetry::run_report::{RunReport, Warning};

/// A program that is held for longer than this seems to hang, so its user is told why.
const LONG_WAIT: Duration = Duration::from_secs(10);

/// A program that has called more hosts than this is taken for a crawler.
const CRAWL_HOSTS: usize = 100;

pub(crate) struct Program {
    pub authority: Authority,
    pub report: Arc<RunReport>,
    pub on_demand: Arc<OnDemand>,
    pub relay: Option<Relay>,
    /// The lane of calls that name none themselves.
    pub priority: Option<String>,
    pub skip: Vec<HostPattern>,
    /// It intercepts every host but those of `NO_PROXY`.
    pub outside_no_proxy: Matcher,
}

enum Route<'a> {
    Untouched,
    Gateway(&'a Relay),
    Configured(&'a Arc<Provider>, &'a str),
    OnDemand,
}

impl Program {
    fn route<'a>(&'a self, registry: &'a Registry, origin: &'a Origin, path: &str) -> Route<'a> {
        if self.skip.iter().any(|pattern| pattern.matches(origin)) || self.is_in_no_proxy(origin) {
            return Route::Untouched;
        }
        if let Some(relay) = self.relay.as_ref().filter(|relay| relay.takes(origin)) {
            return Route::Gateway(relay);
        }
        match registry.provider_at(None, origin, path) {
            Some((provider, label))
                if provider.upstream.base_of(path).is_some() || !provider.holds_keys() =>
            {
                Route::Configured(provider, label)
            }
            None if origin.is_loopback() || is_link_local(origin) => Route::Untouched,
            _ => Route::OnDemand,
        }
    }

    pub fn is_in_no_proxy(&self, origin: &Origin) -> bool {
        origin.to_string().parse().is_ok_and(|url: Uri| self.outside_no_proxy.intercept(&url).is_none())
    }

    /// Whether a tunnel to this host is opened up.
    pub(super) fn reads(&self, registry: &Registry, origin: &Origin) -> bool {
        !matches!(self.route(registry, origin, "/"), Route::Untouched)
    }

    /// For bytes that pass unread. They go where the host's calls would.
    pub(super) async fn connect(&self, registry: &Registry, origin: &Origin) -> Result<Splice> {
        let (mut pool, mut upstream) = (&self.on_demand.pool, None);
        if let Route::Configured(provider, label) = self.route(registry, origin, "/")
            && !provider.follows_host
        {
            (pool, upstream) =
                (&provider.pool, provider.upstream.authority(label).map(|it| (provider.upstream.tls, it)));
        }
        let (tls, authority) = upstream.unwrap_or_else(|| (origin.tls, origin.authority.clone()));
        let opened = pool.connector().tunnel(Destination { tls, authority: &authority }).await;
        opened.map_err(|failure| Problem::of_failure(&failure, false))
    }

    pub(super) fn warn_of_certificate(&self, host: &str) {
        self.report.note(host, |host| host.unpaced = Some("a client rejected Paceline's certificate"));
        self.report.warn(Warning::Certificate, host, || {
            format!(
                "a client rejected Paceline's certificate for {host}, so its call failed. Have it trust the file \
                 that SSL_CERT_FILE names during the run, or let it pass unpaced with --skip {host}"
            )
        });
    }

    pub(super) async fn answer(
        &self,
        shared: &Shared,
        registry: &Registry,
        origin: &Origin,
        (mut head, body): (Parts, CallerBody),
        stream: &SharedStream<'_>,
    ) -> Response<Answer> {
        let plain_json = wants_plain_json(&head.headers);
        let respond = |answered: Result<_>| answered.unwrap_or_else(|it| own(it.into_response(plain_json)));
        let interval = heartbeat::take_interval(&mut head);
        let route = self.route(registry, origin, head.uri.path());
        if matches!(route, Route::Untouched) {
            return respond(
                pass::send(&self.on_demand.pool, origin, (head, body), &shared.budget, Duration::ZERO).await,
            );
        }

        let (sending, is_sending) = watch::channel(false);
        let mut call = Counted {
            report: &self.report,
            host: origin.authority.as_str(),
            began: Some(Instant::now()),
            is_sending,
        };
        let answered = tokio::select! {
            biased;
            answered = self.pace(shared, registry, origin, route, (head, body), &sending) => answered,
            never = heartbeat::run(stream, interval, sending.subscribe()) => match never {},
        };
        let error = answered.as_ref().err().map(|problem| problem.detail().to_owned());
        let mut response = respond(answered);
        let is_first_call = call.end(&response, error);
        // A crawler seldom comes back, and may keep every connection. Closing one later could cross a request.
        if is_first_call && self.report.host_count() > CRAWL_HOSTS && !response.status().is_informational() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn pace(
        &self,
        shared: &Shared,
        registry: &Registry,
        origin: &Origin,
        route: Route<'_>,
        (mut head, body): (Parts, CallerBody),
        sending: &watch::Sender<bool>,
    ) -> Result<Response<Answer>> {
        let (provider, label) = match route {
            Route::Gateway(relay) => {
                if let Some(lane) = self.priority.as_deref().and_then(|lane| lane.parse().ok()) {
                    head.headers.entry("paceline-priority").or_insert(lane);
                }
                return relay.send(origin, (head, body), &shared.budget).await;
            }
            Route::Configured(provider, label) => (Arc::clone(provider), label),
            Route::OnDemand | Route::Untouched => {
                (self.on_demand.provider(origin).map_err(Problem::bad_request)?, "")
            }
        };
        let host = origin.authority.as_str();
        let is_first = self.report.note(host, |host| host.provider.replace(provider.name.clone()).is_none());
        if is_first && provider.engine.has_overlapped() {
            self.report.warn_of_overlap(&provider.engine, host);
        }
        let mut request = Request::proxied(registry, (&provider, label), None, origin, head)?;
        // A lane may be one provider's own.
        let has_lane = |lane: &String| provider.engine.setup().rules.lanes.find(lane).is_ok();
        if let Some(lane) = self.priority.clone().filter(has_lane) {
            request.options.priority.get_or_insert(lane.into());
        }
        request.is_sending = Some(sending.clone());
        tokio::select! {
            biased;
            answered = held::answer(shared, request, body) => answered,
            never = self.explain_long_wait(&provider, host, sending) => match never {},
        }
    }

    async fn explain_long_wait(
        &self,
        provider: &Provider,
        host: &str,
        sending: &watch::Sender<bool>,
    ) -> Infallible {
        sleep(LONG_WAIT).await;
        if !*sending.borrow() {
            self.report.warn(Warning::LongWait, host, || {
                let status = provider.engine.status();
                let what = status.waiting_for.first().map_or("their next attempt", |it| &it.what);
                let pause = status.scopes.iter().filter_map(|scope| scope.paused_s).reduce(f64::max);
                let end =
                    pause.map(|seconds| format!(", for {} more", paceline_core::model::Roughly(seconds)));
                format!("calls to {host} are waiting for {what}{}", end.unwrap_or_default())
            });
        }
        std::future::pending().await
    }
}

/// Clouds serve their credentials there, and SDKs expect a quick failure where they do not.
fn is_link_local(origin: &Origin) -> bool {
    match origin.host().parse() {
        Ok(IpAddr::V4(address)) => address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_unicast_link_local(),
        Err(_) => origin.host() == "metadata.google.internal",
    }
}

/// Puts a call in the report, even if the program hangs up on it.
struct Counted<'a> {
    report: &'a RunReport,
    host: &'a str,
    /// `None` once it has ended.
    began: Option<Instant>,
    is_sending: watch::Receiver<bool>,
}

impl Counted<'_> {
    /// The figures come from the answer's headers, which a gateway writes too. Returns whether it was its host's
    /// first call.
    fn end(&mut self, response: &Response<Answer>, error: Option<String>) -> bool {
        let text = |name: HeaderName| response.headers().get(name).and_then(|value| value.to_str().ok());
        let number = |name| text(name).and_then(|text| text.parse().ok()).unwrap_or(0u32);
        let status = response.status();
        let has_failed = status == StatusCode::TOO_MANY_REQUESTS
            || status.is_server_error()
            || text(OUTCOME) == Some(Outcome::Review.as_str())
            || error.is_some();
        self.began = None;
        self.report.note(self.host, |host| {
            host.calls += 1;
            host.absorbed += u64::from(number(REFUSALS));
            host.failed += u64::from(has_failed);
            host.waited += Duration::from_millis(number(WAITED).into());
            host.last_error = error.or(host.last_error.take());
            host.calls == 1
        })
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let Some(began) = self.began else { return };
        self.report.note(self.host, |host| {
            host.calls += 1;
            if !*self.is_sending.borrow() {
                host.abandoned += 1;
                host.waited += began.elapsed();
            }
        });
    }
}
