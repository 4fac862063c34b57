//! Looking into jobs, and retrying, resolving or cancelling them.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query, State};
use http::request::Parts;
use paceline_jobs::store::{Action, Count, Filter};
use paceline_jobs::{Job, State as JobState, Tally, WEBHOOK_PREFIX};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, IntoResponses, ToSchema};
use utoipa_axum::routes;

use super::{Gateway, ProblemBody, Routes};
use crate::ingress::Shared;
use crate::ingress::api::jobs::{act, no_such_job};
use crate::problem::{Code, Problem, Result};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_jobs))
        .routes(routes!(show_job))
        .routes(routes!(retry_job))
        .routes(routes!(resolve_job))
        .routes(routes!(cancel_job))
        .routes(routes!(retry_jobs))
        .routes(routes!(resolve_jobs))
        .routes(routes!(cancel_jobs))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Selection {
    #[param(inline)]
    state: Option<JobState>,
    provider: Option<String>,
    caller: Option<String>,
    /// The `next` of an earlier answer, to go on from there.
    before: Option<i64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// From 1 to 1000; 100 unless given.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// Needed only where several callers have a job with this id.
    caller: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Finding {
    /// `done` if the write happened, which is the default, or `stopped` if it did not.
    #[serde(rename = "as")]
    #[param(inline)]
    state: Option<Resolution>,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Resolution {
    Done,
    Stopped,
}

#[derive(Serialize, ToSchema)]
struct JobPage {
    /// The newest first.
    jobs: Vec<Job>,
    /// Give it as `before` for the next page. Null on the last.
    next: Option<i64>,
    /// All jobs by provider and state, whatever the filter.
    counts: Vec<Count>,
}

#[derive(IntoResponses)]
#[expect(dead_code, reason = "it only describes the answers")]
enum Refusal {
    /// A parameter is wrong.
    #[response(status = BAD_REQUEST, content_type = "application/problem+json")]
    Wrong(ProblemBody),
    /// The job store cannot be used.
    #[response(status = SERVICE_UNAVAILABLE, content_type = "application/problem+json")]
    Unavailable(ProblemBody),
}

#[derive(IntoResponses)]
#[expect(dead_code, reason = "it only describes the answers")]
enum OneJob {
    /// The job, as it now is.
    #[response(status = OK)]
    Found(Job),
    /// No job has that id.
    #[response(status = NOT_FOUND, content_type = "application/problem+json")]
    Missing(ProblemBody),
    /// Several callers have a job with that id, or its state does not allow the action.
    #[response(status = CONFLICT, content_type = "application/problem+json")]
    Conflict(ProblemBody),
}

/// List jobs
#[utoipa::path(get, path = "/v1/jobs", params(Selection, Paging), responses(
    (status = OK, description = "A page of jobs.", body = JobPage), Refusal,
))]
async fn list_jobs(
    State(shared): Gateway,
    selection: Parameters<Selection>,
    paging: Parameters<Paging>,
) -> Result<Json<JobPage>> {
    let (store, limit) = (shared.jobs.get()?, paging.0.limit.unwrap_or(DEFAULT_PAGE).clamp(1, LARGEST_PAGE));
    let mut jobs = store.list(selection.0.checked(&shared).await?, limit + 1).await?;
    let next = (jobs.len() > limit).then(|| jobs[limit - 1].seq);
    jobs.truncate(limit);
    Ok(Json(JobPage { jobs, next, counts: store.summary().await? }))
}

/// Show a job
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = String, Path), Whose), responses(OneJob, Refusal))]
async fn show_job(Named(job): Named) -> Json<Job> {
    Json(job)
}

/// Send a job again
///
/// For a job in `review` or `stopped`. It gets fresh attempts, and keeps its idempotency key.
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", params(("id" = String, Path), Whose), responses(OneJob, Refusal))]
async fn retry_job(State(shared): Gateway, Named(job): Named) -> Result<Json<Job>> {
    change_one(&shared, job, Action::Retry).await
}

/// End a job's review without sending it
#[utoipa::path(post, path = "/v1/jobs/{id}/resolve", params(("id" = String, Path), Whose, Finding), responses(OneJob, Refusal))]
async fn resolve_job(
    State(shared): Gateway,
    finding: Parameters<Finding>,
    Named(job): Named,
) -> Result<Json<Job>> {
    change_one(&shared, job, finding.0.into()).await
}

/// Cancel a job
///
/// For a job in `waiting` or `review`.
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", params(("id" = String, Path), Whose), responses(OneJob, Refusal))]
async fn cancel_job(State(shared): Gateway, Named(job): Named) -> Result<Json<Job>> {
    change_one(&shared, job, Action::Cancel).await
}

/// Send the jobs that match again
///
/// `state` must be given.
#[utoipa::path(post, path = "/v1/jobs/retry", params(Selection), responses(
    (status = OK, description = "How many jobs were changed.", body = Tally), Refusal,
))]
async fn retry_jobs(State(shared): Gateway, selection: Parameters<Selection>) -> Result<Json<Tally>> {
    change_all(&shared, selection.0, Action::Retry).await
}

/// End the review of the jobs that match
///
/// `state` must be given.
#[utoipa::path(post, path = "/v1/jobs/resolve", params(Selection, Finding), responses(
    (status = OK, description = "How many jobs were changed.", body = Tally), Refusal,
))]
async fn resolve_jobs(
    State(shared): Gateway,
    selection: Parameters<Selection>,
    finding: Parameters<Finding>,
) -> Result<Json<Tally>> {
    change_all(&shared, selection.0, finding.0.into()).await
}

/// Cancel the jobs that match
///
/// `state` must be given.
#[utoipa::path(post, path = "/v1/jobs/cancel", params(Selection), responses(
    (status = OK, description = "How many jobs were changed.", body = Tally), Refusal,
))]
async fn cancel_jobs(State(shared): Gateway, selection: Parameters<Selection>) -> Result<Json<Tally>> {
    change_all(&shared, selection.0, Action::Cancel).await
}

async fn change_one(shared: &Shared, job: Job, action: Action) -> Result<Json<Job>> {
    let job = act(shared.jobs.get()?, job, action).await?;
    tracing::info!(provider = job.provider, job = job.id, state = %job.state, "a job was changed by an operator");
    Ok(Json(job))
}

async fn change_all(shared: &Shared, selection: Selection, action: Action) -> Result<Json<Tally>> {
    // Jobs in review may have had their effect, so none is swept up by a filter that does not name them.
    let unnamed = || Problem::bad_request("say which jobs are meant with `state`, as in ?state=review");
    let state = selection.state.ok_or_else(unnamed)?;
    let tally = shared.jobs.get()?.change_all(selection.checked(shared).await?, action).await?;
    tracing::info!(jobs = tally.changed, from = %state, ?action, "jobs were changed by an operator");
    Ok(Json(tally))
}

impl Selection {
    /// A misspelt provider would match no job, and pass for one with nothing to do.
    async fn checked(self, shared: &Shared) -> Result<Filter> {
        let Self { state, provider, caller, before } = self;
        if let Some(name) = &provider {
            let (stored, registry) = (shared.jobs.get()?.summary().await?, shared.registry());
            let mut known: BTreeSet<_> = stored.into_iter().map(|count| count.provider).collect();
            known.extend(registry.providers().map(|provider| provider.name.clone()));
            known.extend(registry.webhooks.keys().map(|webhook| format!("{WEBHOOK_PREFIX}{webhook}")));
            if !known.contains(name) {
                let known = Vec::from_iter(known).join(", ");
                let detail = format!("that provider is not configured and has no jobs; name one of: {known}");
                return Err(Problem::bad_request(detail));
            }
        }
        Ok(Filter { id: None, state, provider, caller, before })
    }
}

impl From<Finding> for Action {
    fn from(finding: Finding) -> Self {
        Self::Resolve { happened: finding.state != Some(Resolution::Stopped) }
    }
}

/// A query. A misspelt filter would widen an action to every job, so an unknown name is refused.
struct Parameters<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self> {
        const KNOWN: [&str; 6] = ["state", "provider", "caller", "before", "limit", "as"];
        let wrong = |cause: String| Problem::bad_request(format!("the query is wrong: {cause}"));
        let mut names =
            head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next());
        if names.any(|name| !name.is_empty() && !KNOWN.contains(&name)) {
            return Err(wrong(format!("use only {}", KNOWN.join(", "))));
        }
        let Query(query) = Query::try_from_uri(&head.uri).map_err(|error| wrong(error.body_text()))?;
        Ok(Self(query))
    }
}

/// The job that the path names.
struct Named(Job);

impl FromRequestParts<Arc<Shared>> for Named {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, shared: &Arc<Shared>) -> Result<Self> {
        let Path(id) = Path::<String>::from_request_parts(head, shared).await.map_err(|_| no_such_job())?;
        let Parameters(Whose { caller }) = Parameters::from_request_parts(head, shared).await?;
        let mut jobs =
            shared.jobs.get()?.list(Filter { id: Some(id), caller, ..Filter::default() }, 2).await?;
        if jobs.len() > 1 {
            let detail = "several callers have a job with that id; name the `caller`";
            return Err(Problem::new(Code::JobConflict, detail));
        }
        jobs.pop().map(Self).ok_or_else(no_such_job)
    }
}
