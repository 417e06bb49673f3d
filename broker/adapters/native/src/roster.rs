//! Telling a client where the network's brokers are, so that it can move when this one goes.

use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;
use trefoil_proto::address::Reachable;
use trefoil_proto::bus::{self, response::Payload};

use super::{Arrival, Native, responses};

/// Keeps one client's list of brokers up to date.
pub struct BrokerNews {
    arrival: Arrival,
    /// The hub's `peer_changes` when the client was last told.
    told_at: usize,
}

impl BrokerNews {
    pub fn new(native: &Native, arrival: Arrival) -> Self {
        let told_at = native.hub.peer_changes.load(Relaxed);
        Self { arrival, told_at }
    }

    /// The network's brokers as this client can reach them, least loaded first.
    pub fn brokers(&self, native: &Native) -> Vec<String> {
        let local_ip = self.arrival.local_ip.unwrap_or([127, 0, 0, 1].into());
        let (clients, peers) = native.hub.loads();
        let others = clients.saturating_sub(1);
        let own = native.hub.whereabouts.get();
        let own = own.map(|whereabouts| (others, whereabouts.address(local_ip)));
        let peers = peers
            .into_iter()
            .map(|(address, clients)| (clients, address.through(local_ip)));
        let mut brokers: Vec<_> = own.into_iter().chain(peers).collect();
        brokers.sort_by_key(|(clients, _)| *clients);
        brokers
            .iter()
            .map(|(_, address)| address.to_string())
            .collect()
    }

    /// Appends a `Brokers` frame if the client's list is out of date.
    pub fn refresh(&mut self, native: &Native, out: &mut BytesMut) {
        let changes = native.hub.peer_changes.load(Relaxed);
        if std::mem::replace(&mut self.told_at, changes) != changes {
            let brokers = self.brokers(native);
            responses::put(0, Payload::Brokers(bus::Brokers { brokers }), out);
        }
    }
}
