//! Liveness and readiness, for orchestrators.

use std::sync::Arc;

use axum::extract::State;
use http::StatusCode;
use utoipa_axum::routes;

use super::{Gateway, Routes};
use crate::registry::Provider;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(liveness)).routes(routes!(readiness))
}

/// Whether the process is running
#[utoipa::path(get, path = "/healthz", responses((status = OK, description = "It is.", body = String)))]
async fn liveness() -> &'static str {
    "ok\n"
}

/// Whether the gateway takes calls
#[utoipa::path(get, path = "/readyz", responses(
    (status = OK, description = "It does.", body = String),
    (status = SERVICE_UNAVAILABLE, description = "It is stopping, or has yet to join the others in Redis.", body = String),
))]
async fn readiness(State(shared): Gateway) -> (StatusCode, &'static str) {
    // A later loss of Redis may hit every gateway at once, and they answer better than none would.
    let is_outside = |provider: &Arc<Provider>| provider.engine.fleet().is_some_and(|fleet| !fleet.joined);
    if shared.stopping.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if shared.registry().providers().any(is_outside) {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for Redis\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
