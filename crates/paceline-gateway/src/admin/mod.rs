//! The admin port. Each file holds the routes of one subject, and describes them for OpenAPI.

mod control;
mod dashboard;
mod jobs;
mod probes;
mod status;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::header::HOST;
use utoipa::{OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use crate::problem::{Code, Problem};
use crate::server::Shared;

type Routes = OpenApiRouter<Arc<Shared>>;

#[derive(OpenApi)]
#[openapi(info(title = "Paceline admin API", description = "Watch and control a running Paceline gateway."))]
struct Description;

/// An error, as problem+json (RFC 9457).
#[derive(ToSchema)]
#[schema(as = Problem)]
#[expect(dead_code, reason = "it only describes what `Problem` writes")]
struct ProblemBody {
    r#type: String,
    title: String,
    status: u16,
    /// Stable, for programs.
    code: String,
    /// The cause and the remedy.
    detail: String,
}

pub(crate) fn router(shared: Arc<Shared>) -> Router {
    let (guarded, mut description) = Routes::with_openapi(Description::openapi())
        .merge(status::routes())
        .merge(control::routes())
        .merge(jobs::routes())
        .merge(dashboard::routes())
        .split_for_parts();
    let (probes, probes_description) = probes::routes().split_for_parts();
    description.merge(probes_description);
    guarded
        .route("/openapi.json", get(async move || Json(description)))
        .fallback(async || {
            Problem::new(Code::NotFound, "the admin port has no such route; /openapi.json lists them")
        })
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), keep_pages_out))
        // Probes say nothing that needs guarding, and come with any Host.
        .merge(probes)
        .with_state(shared)
}

async fn keep_pages_out(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let guard = &shared.site().guard;
    if request.uri().path() == "/" {
        // A link in an alert may open the dashboard. The page holds no data, and cannot be framed.
        let host = request.headers().get(HOST).map(|host| (HOST, host.clone()));
        guard.check_browser(&host.into_iter().collect(), true)?;
    } else {
        guard.check_browser(request.headers(), true)?;
    }
    Ok(next.run(request).await)
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        Problem::into_response(self, false).map(axum::body::Body::from)
    }
}
