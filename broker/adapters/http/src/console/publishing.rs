//! Publishing through an exchange as an AMQP client would, and saying whether any queue took it.

use axum::Json;
use axum::http::HeaderMap;
use serde_json::json;
use trefoil_adapter::model::check_sizes;

use super::changes::{InHost, failure_of};
use super::listing::JsonAnswer;
use crate::body::Body;
use crate::extract::{Actor, Parameters, PathParts, Target};
use crate::message::NewMessage;
use crate::{live, post};

pub async fn publish(
    Actor(api, principal): Actor,
    PathParts(name): PathParts<String>,
    Parameters(place): Parameters<InHost>,
    headers: HeaderMap,
    body: Body,
) -> JsonAnswer {
    let exchange = (api.queues).exchange_to_write(&place.host(), &principal, &name);
    let exchange = exchange.map_err(failure_of)?;
    let message = body.object::<NewMessage>()?.through(&exchange);
    let _charge = body.into_charge();
    let parts = message.parts();
    check_sizes(&parts, api.hub.config.max_message_bytes)?;
    let routed = (api.queues).route(&principal, &exchange, parts.key, parts.headers);
    let Some(id) = routed.map_err(failure_of)? else {
        return Ok(Json(json!({"queues": 0, "delayed": false})));
    };
    let (via, is_delayed) = (exchange.via(&id), id.delayed_for().is_some());
    let queues = api.inspector.queues_taking(&id, via, parts);
    let target = Target { api, principal, id };
    let key = post::idempotency_key(&target, &headers)?;
    for placed in live::publish_via(&target, via, &[message], key).await? {
        placed?;
    }
    Ok(Json(json!({"queues": queues, "delayed": is_delayed})))
}
