//! What the gateway is doing now, as JSON and as metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use paceline_jobs::State as JobState;
use paceline_jobs::store::Count;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Gateway, ProblemBody, Routes};
use crate::ingress::Shared;
use crate::problem::{Problem, Result};
use crate::registry::Provider;
use crate::telemetry::{JobsLeft, ProviderStatus, Telemetry};

/// A stalled disk must not hide everything else.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(status)).routes(routes!(metrics))
}

#[derive(Serialize, ToSchema)]
struct GatewayStatus {
    providers: BTreeMap<String, ProviderStatus>,
    /// By provider and state. Null where the job store cannot be read.
    jobs: Option<Vec<Count>>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// Adds the last five minutes, second by second.
    samples: Option<bool>,
}

/// Who waits for what, what each limit has left, and what to change
#[utoipa::path(get, path = "/v1/status", params(Wanted), responses(
    (status = OK, description = "The state now.", body = GatewayStatus),
    (status = BAD_REQUEST, description = "The query is wrong.", body = ProblemBody, content_type = "application/problem+json"),
))]
async fn status(
    State(shared): Gateway,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<GatewayStatus>> {
    let Query(wanted) = wanted.map_err(|_| Problem::bad_request("write `samples=true`, or leave it out"))?;
    let (providers, jobs) = (shared.registry().all_providers(), job_counts(&shared).await);
    let all = survey(&providers, jobs.as_deref(), wanted.samples == Some(true)).into_iter();
    let providers = all.map(|(provider, status)| (provider.engine.name.clone(), status)).collect();
    Ok(Json(GatewayStatus { providers, jobs }))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = OK, description = "Text format 0.0.4.", body = String)))]
async fn metrics(State(shared): Gateway) -> impl IntoResponse {
    let (providers, jobs) = (shared.registry().all_providers(), job_counts(&shared).await);
    let page =
        crate::telemetry::metrics::render(&survey(&providers, jobs.as_deref(), false), jobs.as_deref());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page)
}

async fn job_counts(shared: &Shared) -> Option<Vec<Count>> {
    // A run has no store, which is no fault.
    if shared.registry().on_demand.is_some() {
        return Some(Vec::new());
    }
    tokio::time::timeout(STORE_TIMEOUT, shared.jobs.get().ok()?.summary()).await.ok()?.ok()
}

fn survey<'a>(
    providers: &'a [Arc<Provider>],
    jobs: Option<&[Count]>,
    with_samples: bool,
) -> Vec<(&'a Telemetry, ProviderStatus)> {
    let status = |provider: &'a Arc<Provider>| {
        let count = |state| {
            let mut counts = jobs.into_iter().flatten();
            counts.find(|it| it.provider == provider.name && it.state == state).map_or(0, |count| count.jobs)
        };
        let left = JobsLeft { in_review: count(JobState::Review), stopped: count(JobState::Stopped) };
        (&*provider.telemetry, provider.telemetry.status(left, with_samples))
    };
    providers.iter().map(status).collect()
}
