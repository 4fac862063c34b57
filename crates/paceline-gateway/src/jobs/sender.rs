//! Sends a job through its provider's limiter, as any call is sent, with each attempt on record first.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, Method, Response, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::Timestamp;
use paceline::{Attempt, Failure, Outcome, Report, Transport};
use paceline_core::fleet::Mode;
use paceline_core::model::Span;
use paceline_core::retry::Safety;
use paceline_jobs::{Answer, Ending, Progress, Run, State, StoreError, Verdict, WEBHOOK_PREFIX, later};
use tower_service::Service;

use super::duplicate;
use super::fence::{Fence, Lapsed};
use crate::metrics::spans::Trace;
use crate::problem::PROGRESS;
use crate::proxy::{Exchange, ListenerKind, Passed, Prepared, Upload};
use crate::registry::Registry;
use crate::server::Shared;
use crate::upstream::{Destination, Download};

/// A reload asks again at once, so this only bounds a wait for one that never comes.
const WITHOUT_ITS_TARGET: Duration = Duration::from_secs(60);
const WITHOUT_THE_STORE: Duration = Duration::from_secs(2);
const WITHOUT_REDIS: Duration = Duration::from_secs(1);
const LATE: &str = "it could not be sent before its deadline (Paceline-Deadline)";

#[derive(Clone)]
pub(crate) struct JobSender(pub Arc<Shared>);

impl Service<Run> for JobSender {
    type Response = Verdict;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Verdict, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, run: Run) -> Self::Future {
        let registry = self.0.registry();
        Box::pin(async move { Ok(carry(&registry, &run).await) })
    }
}

pub(super) async fn carry(registry: &Registry, run: &Run) -> Verdict {
    let (job, upstream) = (&run.job, &run.request.upstream);
    if let Some(name) = job.provider.strip_prefix(WEBHOOK_PREFIX) {
        return match registry.webhooks.get(name) {
            Some(webhook) => Box::pin(webhook.deliver(run)).await,
            None => no_turn(run, WITHOUT_ITS_TARGET, format!("the webhook `{name}` is not configured")),
        };
    }
    // A job for a sandbox, with its credentials, must not go to whatever host now has the same name.
    if registry.provider(&job.provider).is_none_or(|provider| provider.upstream.host() != upstream) {
        let reason = format!(
            "no provider `{}` is configured for {upstream}; restore it, or cancel the job",
            job.provider
        );
        return no_turn(run, WITHOUT_ITS_TARGET, reason);
    }
    let verdict = send(registry, run).await.unwrap_or_else(|reason| give_up(run.progress, reason));
    let verdict = match verdict {
        Verdict::Wait { progress, until, .. } if is_late(run, until) => give_up(progress, LATE.into()),
        Verdict::NoTurn { progress, until, .. } if is_late(run, until) => give_up(progress, LATE.into()),
        verdict => verdict,
    };
    let verdict = match verdict {
        Verdict::End(ending) if ending.state == State::Review => {
            Box::pin(duplicate::settle(registry, run, ending)).await
        }
        verdict => verdict,
    };
    match &verdict {
        Verdict::End(Ending { state: State::Review, reason, .. }) => {
            tracing::warn!(provider = job.provider, job = job.id, reason, "a job needs review");
        }
        Verdict::End(Ending { state: State::Stopped, reason, .. }) => {
            tracing::warn!(provider = job.provider, job = job.id, reason, "a job has stopped");
        }
        _ => {}
    }
    verdict
}

fn is_late(run: &Run, time: Timestamp) -> bool {
    run.deadline.is_some_and(|deadline| time > deadline)
}

/// The error says why the job can never be sent.
async fn send(registry: &Registry, run: &Run) -> Result<Verdict, String> {
    let (now, request) = (run.checkpoint.now(), &run.request);
    if is_late(run, now) {
        return Err(LATE.into());
    }
    let (uri, mut head) = stored_head(run)?;
    let prepared = prepare(registry, run, &uri, &mut head)?;
    let (limiter, rules) = (&prepared.target.provider.limiter, &prepared.setup.rules);
    // In the limiter's queue it would be kept from gateways that can send it.
    if limiter.fleet().is_some_and(|fleet| fleet.mode == Mode::Holding) {
        return Ok(no_turn(run, WITHOUT_REDIS, "it waits for a connection to Redis".into()));
    }
    let exchange = Exchange { target: &prepared.target, upload: Upload::stored(request.body.clone()) };
    let has_key = rules.idempotency.as_ref().is_some_and(|it| head.headers.contains_key(&it.header));
    let safety =
        limiter.classify(&mut head, &prepared.options, &exchange).map_err(|it| it.to_string())?.safety;
    if matches!(safety, Safety::Keyed(_)) && !has_key && run.progress.doubt.is_some() {
        return Err("the write may have happened, and it was stored before `idempotency` was set".into());
    }

    // The deadlines of presets and SDKs are about callers that hang up, which a job has not.
    let time_left = run.deadline.map_or(Span::LONGEST.into(), |end| end.duration_since(now).unsigned_abs());
    let ready_since =
        run.job.not_before.filter(|time| *time <= now).unwrap_or_default().max(run.job.updated_at);
    let progress = run.progress.for_call(ready_since, now);
    let options = prepared.options.clone().deadline(time_left).durable(progress, registry.keep_trying);
    let mut recorded =
        Recorded { exchange, run, is_write: safety != Safety::Read, progress: run.progress, refusal: None };
    prepared.target.provider.telemetry.recorder().mark_active();
    let error = match Trace::of(&head.headers).around(limiter.send(head, &options, &mut recorded)).await {
        Ok((response, report)) => return Ok(Verdict::End(keep(run, &prepared, response, &report).await)),
        Err(error) => error,
    };
    let now = run.checkpoint.now();
    let mut progress = Progress::from_call(error.report().progress(), now);
    let (wait, reason) = match (recorded.refusal, error.report().retry_after()) {
        // The limiter counts the attempt that the store refused, though it was never made.
        (Some(refusal), _) => {
            progress.attempts = recorded.progress.attempts;
            (WITHOUT_THE_STORE, refusal.to_string())
        }
        (None, Some(wait)) => (wait, why_it_waits(&error)),
        // Refused before its first step, as after a reload just now: the report lacks the earlier doubt.
        (None, None) if progress.attempts < run.progress.attempts => return Err(error.to_string()),
        (None, None) => return Ok(give_up(progress, error.to_string())),
    };
    Ok(if progress.attempts == run.progress.attempts {
        Verdict::NoTurn {
            progress: Progress { doubt: run.progress.doubt, ..progress },
            until: later(now, wait),
            reason,
        }
    } else {
        Verdict::Wait { progress, until: later(now, wait), reason }
    })
}

fn why_it_waits(error: &paceline::Error) -> String {
    match (error.response(), error.report().reason()) {
        (Some(answer), Some(basis)) => {
            format!("the provider answered {}; the wait is set by {basis}", answer.status().as_u16())
        }
        _ => error.waiting_for().map_or_else(|| error.to_string(), |what| format!("it waits for {what}")),
    }
}

pub(super) fn stored_head(run: &Run) -> Result<(Uri, Parts), String> {
    let damaged = || "its stored request is damaged".to_owned();
    let method: Method = run.job.method.parse().map_err(|_| damaged())?;
    Ok((run.request.target.parse().map_err(|_| damaged())?, new_head(method, run.request.headers.clone())))
}

pub(super) fn new_head(method: Method, headers: HeaderMap) -> Parts {
    let (mut head, ()) = http::Request::new(()).into_parts();
    head.method = method;
    head.headers = headers;
    head
}

pub(super) fn prepare<'a>(
    registry: &'a Registry,
    run: &Run,
    uri: &'a Uri,
    head: &mut Parts,
) -> Result<Prepared<'a>, String> {
    let kind = if run.request.at_root {
        ListenerKind::Provider(run.job.provider.clone())
    } else {
        ListenerKind::All
    };
    let prepared = Prepared::new(registry, &kind, registry.auth.caller(&run.job.caller), uri, head);
    let mut prepared = prepared.map_err(|it| it.into_detail())?;
    if let Some(lane) =
        run.inherited_lane.clone().filter(|lane| prepared.setup.rules.lanes.find(lane).is_ok())
    {
        prepared.options = prepared.options.priority(lane);
    }
    Ok(prepared)
}

fn no_turn(run: &Run, wait: Duration, reason: String) -> Verdict {
    Verdict::NoTurn { progress: run.progress, until: later(run.checkpoint.now(), wait), reason }
}

pub(super) fn without_the_store(run: &Run, error: &StoreError) -> Verdict {
    no_turn(run, WITHOUT_THE_STORE, error.to_string())
}

pub(super) fn give_up(progress: Progress, reason: String) -> Verdict {
    let state = if progress.doubt.is_some() { State::Review } else { State::Stopped };
    Verdict::End(Ending { state, progress, reason: Some(reason), answer: None })
}

/// Reads the provider's last answer. Its status settles the job even if its body is lost.
async fn keep(run: &Run, prepared: &Prepared<'_>, response: Response<Passed>, report: &Report) -> Ending {
    let (mut head, body) = prepared.pass_on(response, report).into_parts();
    head.headers.remove(PROGRESS);
    let max_bytes = prepared.setup.rules.max_replay_bytes;
    let body = Limited::new(body, max_bytes).collect().await.map(|body| body.to_bytes());
    let lost = body.as_ref().err().map(|error| {
        if error.is::<LengthLimitError>() {
            format!("the answer's body was not kept, being over {max_bytes} bytes (`max_replay_bytes`)")
        } else {
            format!("the answer's body was cut short: {error}")
        }
    });
    let state = match report.outcome() {
        Outcome::Success => State::Done,
        Outcome::Review => State::Review,
        _ => State::Stopped,
    };
    let is_rejected_repeat = state == State::Review && head.status.is_client_error() && report.attempts() > 1;
    let doubt = is_rejected_repeat.then(|| "an earlier attempt may have had its effect".to_owned());
    Ending {
        state,
        progress: Progress::from_call(report.progress(), run.checkpoint.now()),
        reason: report
            .reason()
            .into_iter()
            .chain(doubt)
            .chain(lost)
            .reduce(|all, more| format!("{all}; {more}")),
        answer: Some(Answer { status: head.status, headers: head.headers, body: body.ok() }),
    }
}

/// An exchange that writes nothing which the store does not know of.
struct Recorded<'a> {
    exchange: Exchange<'a>,
    run: &'a Run,
    is_write: bool,
    /// As the store has it.
    progress: Progress,
    /// Why the store did not take an attempt.
    refusal: Option<StoreError>,
}

impl Recorded<'_> {
    async fn write(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<Response<Download>, Failure> {
        let (target, fence) =
            (self.exchange.target, Fence::new(&self.run.checkpoint, &self.run.request.body));
        let destination = Destination { tls: target.provider.upstream.tls, authority: &target.authority };
        match fence.guard(target.provider.pool.send(destination, head, || fence.body(), Some(attempt))).await
        {
            Ok(sent) => sent,
            Err(lapsed @ Lapsed { may_have_left: true }) => Err(Failure::unknown(lapsed).local()),
            Err(lapsed) => {
                self.refusal = Some(StoreError::Failed(lapsed.to_string()));
                Err(Failure::not_sent(lapsed).lasting().local())
            }
        }
    }
}

impl Transport for Recorded<'_> {
    type Body = Download;

    async fn send(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<Response<Download>, Failure> {
        attempt.hold();
        let before = self.progress;
        // Only a write is doubted, so that a read that a crash cut short is never taken for one.
        let account = self.is_write.then(|| attempt.account());
        self.progress = self.run.checkpoint.sending(before, account).await.map_err(|error| {
            self.refusal = Some(error.clone());
            Failure::not_sent(error).lasting().local()
        })?;
        let sent = self.write(head, attempt).await;
        if attempt.is_called_off() || self.refusal.is_some() {
            // If the store fails here it only doubts too much, until the next step corrects it.
            let _ = self.run.checkpoint.unsent(before).await;
            self.progress = before;
        }
        sent
    }

    fn body(&self) -> Option<&[u8]> {
        self.exchange.body()
    }

    fn can_repeat(&self) -> bool {
        true
    }
}
