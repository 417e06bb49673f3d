//! Which brokers store, and where a durable topic's partitions are, for clients that go there themselves.

use std::sync::Arc;

use trefoil_core::model::{BrokerId, StoredTopic};

use super::partition;
use crate::stored::Stored;

/// A broker that stores.
#[derive(Debug, Clone)]
pub struct Site {
    /// It lasts as long as the broker's data folder.
    pub id: u64,
    pub broker: BrokerId,
    /// HOST:PORT.
    pub address: Arc<str>,
}

impl Stored {
    /// This broker, and then those of its storage cluster that it can reach. Without a folder there are none.
    pub fn sites(&self) -> Vec<Site> {
        let all = self.store().into_iter().flat_map(|it| it.reachable());
        all.map(|(store, peer)| Site {
            id: store.0,
            broker: BrokerId(peer.id.0),
            address: peer.address,
        })
        .collect()
    }

    /// A partition's leader, if one can be reached, and the sites that keep it.
    pub fn placement(&self, topic: &StoredTopic, number: u32) -> (Option<BrokerId>, Vec<u64>) {
        let found = self
            .durable()
            .map(|it| it.store.placement(partition(topic, number)))
            .unwrap_or_default();
        (
            found.leader.map(|it| BrokerId(it.id.0)),
            found.stores.iter().map(|it| it.0).collect(),
        )
    }
}
