//! The status as one line of JSON.

use serde_json::{Value, json};
use trefoil_proto::mesh::{BrokerStatus, NetworkStatus, StorageStatus};

use super::{id, is_asked, state};
use crate::output::json_line;

pub fn render(status: &NetworkStatus) -> String {
    let unreachable = status.unreachable.iter();
    let mut object = json!({
        "network": status.network,
        "brokers": status.brokers.iter().map(broker).collect::<Value>(),
        "unreachable": unreachable.map(|place| json!({"address": place.address, "cause": place.cause})).collect::<Value>(),
    });
    if let Some(status) = &status.storage {
        object["storage"] = storage(status);
    }
    json_line(&object)
}

fn storage(storage: &StorageStatus) -> Value {
    let members = storage.members.iter().map(|member| {
        json!({
            "store": id(member.store),
            "address": member.address,
            "up": member.is_up,
            "leaving": member.is_leaving,
        })
    });
    let shards = storage.shards.iter().map(|shard| {
        json!({
            "leader": shard.leader.map(id),
            "replicas": shard.replicas.iter().copied().map(id).collect::<Value>(),
            "moving": shard.is_moving,
        })
    });
    json!({
        "cluster": id(storage.cluster),
        "members": members.collect::<Value>(),
        "shards": shards.collect::<Value>(),
    })
}

fn broker(broker: &BrokerStatus) -> Value {
    let detours = broker.detours.iter();
    json!({
        "id": id(broker.id),
        "address": broker.address,
        "asked": is_asked(broker),
        "state": state(broker),
        "clients": broker.clients,
        "topics": broker.topics,
        "subscriptions": broker.subscriptions,
        "messages_in": broker.messages_in,
        "messages_out": broker.messages_out,
        "linked_to": broker.linked_to.iter().copied().map(id).collect::<Value>(),
        "detours": detours.map(|it| json!({"to": id(it.to), "via": id(it.via)})).collect::<Value>(),
        "backlog_bytes": broker.link.map(|link| link.backlog_bytes),
        "silent_ms": broker.link.map(|link| link.silent_ms),
    })
}
