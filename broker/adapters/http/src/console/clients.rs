//! The network's clients.

use axum::Json;
use serde_json::json;
use trefoil_adapter::operations::admin::ClientQuery;

use super::listing::{JsonAnswer, Paging};
use crate::extract::{Actor, Parameters};

pub async fn list(
    Actor(api, principal): Actor,
    Parameters(paging): Parameters<Paging>,
) -> JsonAnswer {
    principal.may_administer("list the clients")?;
    paging.query()?;
    let clients = api.operations.clients(&ClientQuery::default()).await;
    Ok(Json(
        json!({"total": clients.total, "matched": clients.matched, "items": clients.all}),
    ))
}
