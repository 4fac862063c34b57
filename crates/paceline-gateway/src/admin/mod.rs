//! The admin port: health, status, and pausing a provider.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use paceline::Limiter;
use serde_json::{Value, json};

use crate::problem::{Code, Problem};
use crate::server::Shared;

pub(crate) fn router(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/providers/{name}/pause", post(pause))
        .route("/v1/providers/{name}/resume", post(resume))
        .fallback(async || Problem::new(Code::NotFound, "the admin port has no such route; try /v1/status"))
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), keep_pages_out))
        // Probes say nothing that needs guarding, and come with any Host.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(shared)
}

async fn keep_pages_out(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    shared.site().guard.check_browser(request.headers(), true)?;
    Ok(next.run(request).await)
}

async fn readiness(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    if shared.stopping.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn status(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let site = shared.site();
    let providers: BTreeMap<_, _> = site.providers.iter().map(|it| (&it.name, it.limiter.status())).collect();
    Json(json!({ "providers": providers }))
}

async fn pause(State(shared): State<Arc<Shared>>, Path(name): Path<String>) -> Result<Json<Value>, Problem> {
    limiter(&shared, &name)?.pause();
    tracing::warn!(provider = name, "paused by an operator");
    Ok(Json(json!({ "provider": name, "paused": true })))
}

async fn resume(State(shared): State<Arc<Shared>>, Path(name): Path<String>) -> Result<Json<Value>, Problem> {
    limiter(&shared, &name)?.resume();
    tracing::info!(provider = name, "resumed by an operator");
    Ok(Json(json!({ "provider": name, "paused": false })))
}

fn limiter(shared: &Shared, name: &str) -> Result<Limiter, Problem> {
    let found = shared.site().provider(name).map(|provider| provider.limiter.clone());
    found.ok_or_else(|| {
        Problem::new(Code::UnknownProvider, "no provider has that name; /v1/status lists them")
    })
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        Problem::into_response(self, false).map(axum::body::Body::from)
    }
}
