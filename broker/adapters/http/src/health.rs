//! `/healthz` and `/readyz`, and the wait of other requests for the broker to be ready.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use trefoil_adapter::Stage;
use trefoil_adapter::model::Refusal;

use super::Api;
use super::failure::{DONE, Done, Failure, HttpResult};
use crate::extract::Parameters;

/// Whether the broker runs
#[utoipa::path(get, path = "/healthz", tag = "monitoring", responses(
    (status = 200, description = "It does, even if it is still joining", body = Done),
))]
pub async fn health(State(api): State<Arc<Api>>) -> Json<Done> {
    // A broker whose core is stuck must not pass.
    api.hub.stage();
    DONE
}

#[derive(Deserialize)]
pub struct HealthQuery {
    storage: Option<String>,
}

/// Whether the broker serves clients
#[utoipa::path(get, path = "/readyz", tag = "monitoring",
    params(("storage" = Option<String>, Query, description = "If it is there, storage has to take writes too")),
    responses(
        (status = 200, description = "It does. If storage takes no writes, `storage` says why", body = Object),
        (status = 503, description = "It is joining its network, or stopping", body = Failure),
    ),
)]
pub async fn readiness(
    State(api): State<Arc<Api>>,
    Parameters(wanted): Parameters<HealthQuery>,
) -> HttpResult<Json<Value>> {
    let stage = api.hub.stage();
    let refusal = match stage {
        Stage::Serving => match api.operations.storage().trouble {
            None => return Ok(Json(json!({"ok": true}))),
            Some(why) if wanted.storage.is_none() => {
                return Ok(Json(json!({"ok": true, "storage": why})));
            }
            Some(why) => Refusal::Unavailable(why),
        },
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
