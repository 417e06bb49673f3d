//! The brokers, their links, and this broker's metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;
use trefoil_adapter::peers as status;
use trefoil_proto::address::Reachable;

use crate::extract::Actor;
use crate::extract::Parameters;
use crate::failure::{Answer, in_time};
use crate::{Api, Caller};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    uptime_ms: u128,
    version: &'static str,
    #[serde(rename = "self")]
    this: String,
    brokers: Vec<Broker>,
    /// Those of this broker only.
    links: Vec<Link>,
    unreachable: Vec<Unreachable>,
    metrics: BTreeMap<&'static str, f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Broker {
    id: String,
    address: String,
    state: &'static str,
    clients: u32,
    received: u64,
    sent: u64,
    topics: u64,
    subscriptions: u64,
    linked_to: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Link {
    peer: String,
    /// Of the messages that are pushed; not of what stores ask one another.
    sent_bytes: u64,
    received_bytes: u64,
    backlog_bytes: usize,
    silent_ms: u128,
}

#[derive(Serialize)]
struct Unreachable {
    address: String,
    why: String,
}

pub async fn show(
    State(api): State<Arc<Api>>,
    Actor(principal): Actor,
    Extension(caller): Extension<Arc<Caller>>,
    _: Parameters,
) -> Answer<Json<Overview>> {
    let metrics = in_time(api.inspector.metrics(&principal)).await?;
    let network = api.inspector.network();
    let local_ip = caller.local_ip.unwrap_or([127, 0, 0, 1].into());
    let whereabouts = api.hub.whereabouts.get();
    let peers = network.peers.iter().map(|(peer, _)| peer);
    let linked = (peers.clone()).filter(|peer| peer.state == status::State::Serving);
    let mut brokers = vec![Broker {
        id: api.hub.id.to_string(),
        address: whereabouts.map_or_else(|| "local".into(), |it| it.address(local_ip).to_string()),
        state: word_for(network.state),
        clients: network.clients,
        received: network.messages.received,
        sent: network.messages.sent,
        topics: network.table.topics,
        subscriptions: network.table.subscriptions,
        linked_to: linked.map(|peer| peer.id.to_string()).collect(),
    }];
    brokers.extend(network.peers.iter().map(|(peer, table)| Broker {
        id: peer.id.to_string(),
        address: peer.address.through(local_ip).to_string(),
        state: word_for(peer.state),
        clients: peer.clients,
        received: peer.messages.received,
        sent: peer.messages.sent,
        topics: table.topics,
        subscriptions: table.subscriptions,
        linked_to: peer.linked_to.iter().map(|id| id.to_string()).collect(),
    }));
    brokers.sort_by(|a, b| a.address.cmp(&b.address));
    let links = peers.map(|peer| Link {
        peer: peer.id.to_string(),
        sent_bytes: peer.carried.sent_bytes,
        received_bytes: peer.carried.received_bytes,
        backlog_bytes: peer.backlog_bytes,
        silent_ms: peer.silent_for.as_millis(),
    });
    let unreachable = (network.unreachable.iter()).map(|(address, failure)| Unreachable {
        address: address.through(local_ip).to_string(),
        why: failure.cause(),
    });
    Ok(Json(Overview {
        uptime_ms: api.hub.uptime().as_millis(),
        version: env!("CARGO_PKG_VERSION"),
        this: api.hub.id.to_string(),
        brokers,
        links: links.collect(),
        unreachable: unreachable.collect(),
        metrics: metrics.into_iter().collect(),
    }))
}

fn word_for(state: status::State) -> &'static str {
    match state {
        status::State::Serving => "serving",
        status::State::Joining => "joining",
        status::State::Relinking => "relinking",
        status::State::Leaving => "leaving",
    }
}
