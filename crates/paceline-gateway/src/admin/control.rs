//! Pausing and resuming a provider.

use axum::Json;
use axum::extract::{Path, State};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Gateway, ProblemBody, Routes};
use crate::ingress::Shared;
use crate::problem::{Code, Problem, Result};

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
async fn pause(State(shared): Gateway, Path(name): Path<String>) -> Result<Json<PauseState>> {
    set_halted(&shared, &name, true).await?;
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
async fn resume(State(shared): Gateway, Path(name): Path<String>) -> Result<Json<PauseState>> {
    set_halted(&shared, &name, false).await?;
    tracing::info!(provider = name, "resumed by an operator");
    Ok(Json(PauseState { provider: name, paused: false }))
}

async fn set_halted(shared: &Shared, name: &str, halted: bool) -> Result<()> {
    let registry = shared.registry();
    let unknown = || Problem::new(Code::UnknownProvider, "no provider has that name; /v1/status lists them");
    let engine = &registry.provider(name).ok_or_else(unknown)?.engine;
    engine.set_halted(halted);
    engine.saved().await;
    Ok(())
}
