//! The network's clients, the furthest behind first, and ending one's connection.

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};
use trefoil_adapter::operations::admin::{Backlog, Client, ClientQuery};

use super::listing::{JsonAnswer, Listing};
use crate::extract::{Actor, Parameters, PathParts};
use crate::failure::{DONE, Done, Failure, HttpResult, in_time};

pub async fn list(Actor(api, principal): Actor, Listing(query, _): Listing) -> JsonAnswer {
    principal.may_administer("list the clients")?;
    let end = query.offset.saturating_add(query.limit);
    let asked = ClientQuery {
        search: query.search,
        limit: end.try_into().unwrap_or(u32::MAX),
        ..ClientQuery::default()
    };
    let clients = api.operations.clients(&asked).await;
    let silent = Some(clients.silent_brokers).filter(|it| !it.is_empty());
    Ok(Json(json!({
        "total": clients.total,
        "matched": clients.matched,
        "items": Value::from_iter(clients.all.iter().skip(query.offset).map(describe)),
        "missing": silent.map(|it| format!("there is no answer from {}", it.join(", "))),
    })))
}

/// With all of its subscriptions.
pub async fn show(
    Actor(api, principal): Actor,
    PathParts(id): PathParts<String>,
    _: Parameters,
) -> JsonAnswer {
    principal.may_administer("list the clients")?;
    let asked = ClientQuery {
        id,
        ..ClientQuery::default()
    };
    let clients = api.operations.clients(&asked).await;
    let (status, why) = match clients.silent_brokers.is_empty() {
        true => (StatusCode::NOT_FOUND, "this client has disconnected"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "a broker does not answer"),
    };
    let found = clients.all.first().map(|it| Json(describe(it)));
    found.ok_or_else(|| Failure::new(status, why))
}

pub async fn kick(
    Actor(api, principal): Actor,
    PathParts(id): PathParts<String>,
    _: Parameters,
) -> HttpResult<Json<Done>> {
    principal.may_administer("kick a client")?;
    in_time(api.operations.kick(&id)).await?;
    Ok(DONE)
}

fn describe(client: &Client) -> Value {
    let backlog =
        |it: Backlog| json!({"unacked": it.unacknowledged, "queued": it.queued, "lag": it.lag});
    let subscriptions = (client.subscriptions.iter()).map(
        |it| json!({"topic": it.topic, "group": it.group, "backlog": it.backlog.map(backlog)}),
    );
    json!({
        "id": client.id,
        "broker": client.broker,
        "protocol": client.protocol,
        "address": client.address,
        "user": client.user,
        "name": client.name,
        "certificate": client.certificate,
        "connectedMs": client.connected_ms,
        "publications": client.publications,
        "subscriptionCount": client.subscription_count,
        "subscriptions": Value::from_iter(subscriptions),
        "backlog": client.backlog.map(backlog),
        "unwrittenBytes": client.unwritten_bytes,
        "pace": client.pace,
    })
}
