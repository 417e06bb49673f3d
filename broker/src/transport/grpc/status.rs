//! The answer to the `Status` call.

use std::net::IpAddr;

use trefoil_core::mesh::status::PeerStage;
use trefoil_core::model::BrokerId;
use trefoil_proto::address::Reachable;
use trefoil_proto::mesh::{
    BrokerStatus, Detour, LinkStatus, NetworkStatus, Unreachable, broker_status,
};
use trefoil_streams::hub::NodeLock;

use super::LocalBroker;

/// For a caller that has reached this machine at `local_ip`.
pub fn report(member: &LocalBroker, local_ip: IpAddr) -> NetworkStatus {
    let status = member.hub.lock().node.status();
    let peers = status.peers.iter().map(|(peer, _)| peer);
    let linked = peers.filter(|peer| peer.state == PeerStage::Serving);
    let this = BrokerStatus {
        id: member.hub.id.0,
        address: member.whereabouts.address(local_ip).to_string(),
        state: state_to_wire(status.state).into(),
        clients: status.clients,
        topics: status.table.topics,
        subscriptions: status.table.subscriptions,
        messages_in: status.messages.received,
        messages_out: status.messages.sent,
        linked_to: linked.map(|peer| peer.id.0).collect(),
        link: None,
        detours: detours(status.peers.iter().map(|(peer, _)| (peer.id, peer.via))),
    };
    let peers = status.peers.iter().map(|(peer, table)| BrokerStatus {
        id: peer.id.0,
        address: peer.address.through(local_ip).to_string(),
        state: state_to_wire(peer.state).into(),
        clients: peer.clients,
        topics: table.topics,
        subscriptions: table.subscriptions,
        messages_in: peer.messages.received,
        messages_out: peer.messages.sent,
        linked_to: peer.linked_to.iter().map(|id| id.0).collect(),
        detours: detours(peer.neighbours.iter().map(|far| (far.id, far.via))),
        link: Some(LinkStatus {
            backlog_bytes: peer.backlog_bytes as u64,
            silent_ms: peer.silent_for.as_millis() as u64,
        }),
    });
    let unreachable = status
        .unreachable
        .iter()
        .map(|(address, failure)| Unreachable {
            address: address.through(local_ip).to_string(),
            cause: failure.cause(),
        });
    NetworkStatus {
        network: member.hub.config.network.clone(),
        brokers: std::iter::once(this).chain(peers).collect(),
        unreachable: unreachable.collect(),
        storage: super::storage::report(member),
    }
}

/// Those of a broker's links, each given by its far end, that pass through another.
fn detours(links: impl Iterator<Item = (BrokerId, Option<BrokerId>)>) -> Vec<Detour> {
    let detour = |(to, via): (BrokerId, Option<BrokerId>)| {
        Some(Detour {
            to: to.0,
            via: via?.0,
        })
    };
    links.filter_map(detour).collect()
}

fn state_to_wire(state: PeerStage) -> broker_status::State {
    match state {
        PeerStage::Serving => broker_status::State::Serving,
        PeerStage::Joining => broker_status::State::Joining,
        PeerStage::Relinking => broker_status::State::Relinking,
        PeerStage::Leaving => broker_status::State::Leaving,
    }
}
