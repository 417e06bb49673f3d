//! `/healthz` and `/readyz`, and the wait of other requests for the broker to be ready.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use trefoil_adapter::Stage;
use trefoil_adapter::model::Refusal;

use super::Api;
use super::failure::{Answer, DONE, Done, Failure};

/// Whether the broker runs
#[utoipa::path(get, path = "/healthz", tag = "monitoring", responses(
    (status = 200, description = "It does, even if it is still joining", body = Done),
))]
pub async fn health(State(api): State<Arc<Api>>) -> Json<Done> {
    // A broker whose core is stuck must not pass.
    api.hub.stage();
    DONE
}

/// Whether the broker serves clients
#[utoipa::path(get, path = "/readyz", tag = "monitoring", responses(
    (status = 200, description = "It does", body = Done),
    (status = 503, description = "It is joining its network, or stopping", body = Failure),
))]
pub async fn readiness(State(api): State<Arc<Api>>) -> Answer<Json<Done>> {
    let stage = api.hub.stage();
    let refusal = match stage {
        Stage::Serving => return Ok(DONE),
        Stage::Joining { .. } => Refusal::Unavailable("the broker is joining its network".into()),
        Stage::Leaving { .. } | Stage::Left => Refusal::ShuttingDown,
    };
    Err(refusal.into())
}

/// Stands before every route but those for monitoring: a joining broker knows too little.
pub async fn await_joined(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let has_joined = |stage: &Stage| !matches!(stage, Stage::Joining { .. });
    api.hub.reach(has_joined).await;
    next.run(request).await
}
