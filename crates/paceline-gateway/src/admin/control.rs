//! Pausing and resuming a provider.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use paceline::Limiter;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{ProblemBody, Routes};
use crate::problem::{Code, Problem};
use crate::server::Shared;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(pause)).routes(routes!(resume))
}

#[derive(Serialize, ToSchema)]
struct PauseState {
    provider: String,
    paused: bool,
}

/// Hold every call to a provider
///
/// Calls in flight go on. The pause outlasts a restart.
#[utoipa::path(post, path = "/v1/providers/{name}/pause", params(("name" = String, Path)), responses(
    (status = OK, description = "It is paused.", body = PauseState),
    (status = NOT_FOUND, description = "No provider has that name.", body = ProblemBody, content_type = "application/problem+json"),
))]
async fn pause(
    State(shared): State<Arc<Shared>>,
    Path(name): Path<String>,
) -> Result<Json<PauseState>, Problem> {
    limiter(&shared, &name)?.pause();
    tracing::warn!(provider = name, "paused by an operator");
    Ok(Json(PauseState { provider: name, paused: true }))
}

/// End an operator's pause
///
/// A pause that the provider asked for stays.
#[utoipa::path(post, path = "/v1/providers/{name}/resume", params(("name" = String, Path)), responses(
    (status = OK, description = "Calls go again.", body = PauseState),
    (status = NOT_FOUND, description = "No provider has that name.", body = ProblemBody, content_type = "application/problem+json"),
))]
async fn resume(
    State(shared): State<Arc<Shared>>,
    Path(name): Path<String>,
) -> Result<Json<PauseState>, Problem> {
    limiter(&shared, &name)?.resume();
    tracing::info!(provider = name, "resumed by an operator");
    Ok(Json(PauseState { provider: name, paused: false }))
}

fn limiter(shared: &Shared, name: &str) -> Result<Limiter, Problem> {
    let found = shared.registry().provider(name).map(|provider| provider.limiter.clone());
    found.ok_or_else(|| {
        Problem::new(Code::UnknownProvider, "no provider has that name; /v1/status lists them")
    })
}
