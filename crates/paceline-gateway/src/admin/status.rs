//! What the gateway is doing now.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::server::Shared;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(status))
}

#[derive(Serialize, ToSchema)]
struct GatewayStatus {
    #[schema(value_type = Object)]
    providers: BTreeMap<String, paceline::host::Status>,
}

/// Who waits for what, and what each limit has left
#[utoipa::path(get, path = "/v1/status", responses((status = OK, description = "The state now.", body = GatewayStatus)))]
async fn status(State(shared): State<Arc<Shared>>) -> Json<GatewayStatus> {
    let site = shared.site();
    let providers = site.providers.iter().map(|it| (it.name.clone(), it.limiter.status())).collect();
    Json(GatewayStatus { providers })
}
