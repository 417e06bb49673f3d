//! The brokers, their links, and this broker's metrics.

use std::sync::Arc;

use axum::{Extension, Json};
use serde_json::{Map, Value, json};
use trefoil_adapter::peers::PeerStage;
use trefoil_proto::address::Reachable;

use crate::HttpConnection;
use crate::extract::{Actor, Parameters};
use crate::failure::{HttpResult, in_time};

pub async fn show(
    Actor(api, principal): Actor,
    Extension(caller): Extension<Arc<HttpConnection>>,
    _: Parameters,
) -> HttpResult<Json<Value>> {
    let metrics = in_time(api.inspector.metrics(&principal)).await?;
    let (network, local_ip) = (api.inspector.network(), caller.arrival.local_ip);
    let local_ip = local_ip.unwrap_or([127, 0, 0, 1].into());
    let address = api.hub.whereabouts.get().map(|it| it.address(local_ip));
    let peers = network.peers.iter().map(|(peer, _)| peer);
    let linked = peers
        .clone()
        .filter(|peer| peer.state == PeerStage::Serving);
    let mut brokers = vec![json!({
        "id": api.hub.id.to_string(),
        "address": address.map_or("local".into(), |it| it.to_string()),
        "state": network.state.name(),
        "clients": network.clients,
        "received": network.messages.received,
        "sent": network.messages.sent,
        "topics": network.table.topics,
        "subscriptions": network.table.subscriptions,
        "linkedTo": Value::from_iter(linked.map(|peer| peer.id.to_string())),
    })];
    for (peer, table) in &network.peers {
        brokers.push(json!({
            "id": peer.id.to_string(),
            "address": peer.address.through(local_ip).to_string(),
            "state": peer.state.name(),
            "clients": peer.clients,
            "received": peer.messages.received,
            "sent": peer.messages.sent,
            "topics": table.topics,
            "subscriptions": table.subscriptions,
            "linkedTo": Value::from_iter(peer.linked_to.iter().map(|id| id.to_string())),
        }));
    }
    brokers.sort_by(|a, b| a["address"].as_str().cmp(&b["address"].as_str()));
    // Those of this broker only. The bytes are of pushed messages, not of calls between stores.
    let links = peers.map(|peer| {
        json!({
            "peer": peer.id.to_string(),
            "sentBytes": peer.carried.sent_bytes,
            "receivedBytes": peer.carried.received_bytes,
            "backlogBytes": peer.backlog_bytes,
            "silentMs": peer.silent_for.as_millis(),
        })
    });
    let unreachable = network.unreachable.iter().map(|(address, failure)| {
        json!({"address": address.through(local_ip).to_string(), "why": failure.cause()})
    });
    Ok(Json(json!({
        "uptimeMs": api.hub.uptime().as_millis(),
        "unixMs": api.hub.now().unix_ns / 1_000_000,
        "longestWaitSeconds": api.inspector.longest_wait().as_secs_f64(),
        "version": env!("CARGO_PKG_VERSION"),
        "self": api.hub.id.to_string(),
        "brokers": brokers,
        "links": Value::from_iter(links),
        "unreachable": Value::from_iter(unreachable),
        "metrics": Map::from_iter(metrics.iter().map(|&(name, it)| (name.into(), it.into()))),
    })))
}
