//! Sends a job through its provider's limiter, as any call is sent, with each attempt on record first.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, Response, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::Timestamp;
use paceline_core::fleet::Mode;
use paceline_core::model::Span;
use paceline_core::retry;
use paceline_core::retry::Outcome;
use paceline_engine::{CallError, Journal, Report, Stored};
use paceline_jobs::{
    Answer, Checkpoint, Ending, Progress, Run, State, StoreError, Verdict, WEBHOOK_PREFIX, later,
};
use tower_service::Service;

use super::duplicate;
use crate::metrics::spans::Trace;
use crate::problem::PROGRESS;
use crate::proxy::{Exchange, ListenerKind, Passed, Prepared, Upload};
use crate::registry::Registry;
use crate::server::Shared;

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
    let mut prepared = prepare(registry, run, &uri, &mut head)?;
    let engine = &prepared.target.provider.engine;
    // In the limiter's queue it would be kept from gateways that can send it.
    if engine.fleet().is_some_and(|fleet| fleet.mode == Mode::Holding) {
        return Ok(no_turn(run, WITHOUT_REDIS, "it waits for a connection to Redis".into()));
    }
    // The deadlines of presets and SDKs are about callers that hang up, which a job has not.
    let time_left = run.deadline.map_or(Span::LONGEST.into(), |end| end.duration_since(now).unsigned_abs());
    let ready_since =
        run.job.not_before.filter(|time| *time <= now).unwrap_or_default().max(run.job.updated_at);
    let progress = run.progress.for_call(ready_since, now);
    let journal: Option<Arc<dyn Journal>> = Some(Arc::new(JobJournal {
        checkpoint: run.checkpoint.clone(),
        is_in_doubt: progress.doubt.is_some(),
    }));
    prepared.options.deadline = Some(time_left);
    prepared.stored = Some(Stored { progress, keep_trying: registry.keep_trying, journal: journal.clone() });
    let mut exchange =
        Exchange { target: &prepared.target, upload: Upload::stored(request.body.clone()), journal };
    prepared.target.provider.telemetry.recorder().mark_active();
    let error = match Trace::of(&head.headers).around(prepared.send(head, &mut exchange)).await {
        Ok((response, report)) => return Ok(Verdict::End(keep(run, &prepared, response, &report).await)),
        Err(error) => error,
    };
    let now = run.checkpoint.now();
    let progress = Progress::from_call(error.report.progress, now);
    let (wait, reason) = match error.report.retry_after {
        Some(wait) => (wait, why_it_waits(*error)),
        // It was refused before it was resumed, so the report lacks the earlier doubt.
        None if !error.report.is_stored => return Err(error.message),
        None => return Ok(give_up(progress, error.message)),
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

fn why_it_waits(error: CallError) -> String {
    match (&error.response, error.report.reason()) {
        (Some(answer), Some(basis)) => {
            format!("the provider answered {}; the wait is set by {basis}", answer.status().as_u16())
        }
        _ => error.waiting_for.map_or(error.message, |what| format!("it waits for {what}")),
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
        prepared.options.priority = Some(lane.into());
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
    let state = match report.outcome {
        Outcome::Success => State::Done,
        Outcome::Review => State::Review,
        _ => State::Stopped,
    };
    let is_rejected_repeat =
        state == State::Review && head.status.is_client_error() && report.progress.attempts > 1;
    let doubt = is_rejected_repeat.then(|| "an earlier attempt may have had its effect".to_owned());
    Ending {
        state,
        progress: Progress::from_call(report.progress, run.checkpoint.now()),
        reason: report
            .reason()
            .into_iter()
            .chain(doubt)
            .chain(lost)
            .reduce(|all, more| format!("{all}; {more}")),
        answer: Some(Answer { status: head.status, headers: head.headers, body: body.ok() }),
    }
}

struct JobJournal {
    checkpoint: Checkpoint,
    is_in_doubt: bool,
}

#[async_trait::async_trait]
impl Journal for JobJournal {
    async fn write_ahead(&self, progress: retry::Progress) -> Result<(), String> {
        let progress = Progress::from_call(progress, self.checkpoint.now());
        self.checkpoint.sending(progress).await.map_err(|error| error.to_string())
    }

    async fn take_back(&self, progress: retry::Progress) {
        let _ = self.checkpoint.unsent(Progress::from_call(progress, self.checkpoint.now())).await;
    }

    /// A job's key is among its stored headers.
    fn restore_key(&self, name: &HeaderName, headers: &mut HeaderMap) -> Result<(), String> {
        if self.is_in_doubt && !headers.contains_key(name) {
            return Err("the write may have happened, and it was stored before `idempotency` was set".into());
        }
        Ok(())
    }

    fn is_held(&self) -> bool {
        self.checkpoint.is_held()
    }
}
