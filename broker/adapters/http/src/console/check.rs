//! What `trefoil cluster check` finds wrong, and what to do about it.

use axum::Json;
use serde_json::{Value, json};

use crate::extract::{Actor, Parameters};

/// Like that command, it takes only a login.
pub async fn show(Actor(api, _): Actor, _: Parameters) -> Json<Value> {
    let problems = api.operations.check().await.all.into_iter();
    let all =
        problems.map(|it| json!({"what": it.what, "remedy": it.remedy, "brokers": it.brokers}));
    Json(all.collect())
}
