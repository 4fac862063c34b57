//! One caller's request, from its arrival to its answer.

mod answer;
mod embedded;
mod headers;
mod prepare;
mod target;
mod upload;

use std::pin::pin;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use paceline_core::retry::Outcome;
use paceline_engine::{CallError, Report};

pub(crate) use self::answer::{Answer, Passed};
pub use self::embedded::Embedded;
pub(crate) use self::headers::{strip_hop_by_hop, take_options};
pub(crate) use self::prepare::{Exchange, Prepared};
pub(crate) use self::target::Target;
#[cfg(test)]
pub(crate) use self::upload::tests;
pub(crate) use self::upload::{Budget, Replay, Upload};
use crate::jobs::Intake;
use crate::listener::CallerBody;
use crate::metrics::spans::Trace;
use crate::problem::{Problem, wants_plain_json};
use crate::server::Shared;

/// What the limiter made of a call.
pub(crate) type Sent = Result<(Response<Passed>, Report), Box<CallError>>;

/// What a listener serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ListenerKind {
    /// Every provider, each under its name.
    All,
    /// One provider, at the root path.
    Provider(String),
}

pub(crate) async fn handle(
    shared: &Shared,
    kind: &ListenerKind,
    request: Request<CallerBody>,
) -> Response<Answer> {
    let plain_json = wants_plain_json(request.headers());
    let answered = forward(shared, kind, request).await;
    answered
        .unwrap_or_else(|problem| problem.into_response(plain_json).map(|body| Answer::Own(Full::new(body))))
}

async fn forward(
    shared: &Shared,
    kind: &ListenerKind,
    request: Request<CallerBody>,
) -> Result<Response<Answer>, Problem> {
    let registry = shared.registry();
    let (mut head, body) = request.into_parts();
    let caller = registry.auth.admit(&mut head.headers)?;
    let context = crate::api::Context { shared, registry: &registry, kind, caller };
    if head.uri.path().starts_with(crate::api::PREFIX) {
        let response = Box::pin(crate::api::handle(context, head, body)).await?;
        return Ok(response.map(|body| Answer::Own(Full::new(body))));
    }
    let intake = Intake::of(context, &head)?;
    let uri = std::mem::take(&mut head.uri);
    let prepared = Prepared::new(&registry, kind, caller, &uri, &mut head)?;
    if let Some(intake) = intake {
        return Box::pin(intake.take(context, prepared, head, body)).await;
    }

    let (target, rules) = (&prepared.target, &prepared.setup.rules);
    let needed_whole = rules.needs_body(&head.method, target.path);
    let upload = Upload::receive(body, rules.max_replay_bytes, &shared.budget, needed_whole).await?;
    answer(&prepared, hold(&prepared, head, Exchange { target, upload, journal: None }).await?).await
}

/// Makes the call while its caller waits.
pub(crate) async fn hold(
    prepared: &Prepared<'_>,
    head: Parts,
    mut exchange: Exchange<'_>,
) -> Result<Sent, Problem> {
    let cut_short = exchange.upload.read_ahead();
    let provider = prepared.target.provider;
    let (recorder, trace) = (provider.telemetry.recorder(), Trace::of(&head.headers));
    recorder.mark_active();
    // Pinned where it is made, the call's large future is never copied.
    let call = pin!(prepared.send(head, &mut exchange));
    tokio::select! {
        biased;
        sent = trace.around(call) => {
            recorder.ended(&sent);
            Ok(sent)
        }
        problem = cut_short => Err(problem),
    }
}

pub(crate) async fn answer(prepared: &Prepared<'_>, sent: Sent) -> Result<Response<Answer>, Problem> {
    let review_status = prepared.setup.rules.review_status;
    let (response, report) = sent.map_err(|error| Problem::of_error(&error, review_status))?;
    if let Some(status) = review_status.filter(|_| report.outcome == Outcome::Review) {
        let (head, body) = response.into_parts();
        let is_plain = !head.headers.contains_key(http::header::CONTENT_ENCODING);
        let text = Box::pin(Limited::new(body, 64 << 10).collect()).await.ok().filter(|_| is_plain);
        let answer = Response::from_parts(head, text.map_or_else(Bytes::new, |text| text.to_bytes()));
        return Err(Problem::of_doubtful_answer(answer, report, status));
    }
    Ok(prepared.pass_on(response, &report))
}
