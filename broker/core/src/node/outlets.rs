//! Where the router puts messages that are not for a local sink.

use bytes::Bytes;

use super::homes::{Home, Homes};
use crate::mesh::Mesh;
use crate::model::{BrokerId, Origin, TopicId};
use crate::router::Links;

/// The mesh and the logs here, which are all that a publisher's messages leave the router for.
pub(super) struct Outlets<'a> {
    pub me: BrokerId,
    pub mesh: &'a mut Mesh,
    pub homes: &'a Homes,
    /// Whether the publisher has to wait before it writes to a durable topic.
    pub is_store_full: bool,
}

impl Links for Outlets<'_> {
    fn any_holds(&self) -> bool {
        self.is_store_full || !self.homes.is_empty() || self.mesh.any_holds()
    }

    fn holds(&self, broker: BrokerId, id: &TopicId) -> bool {
        if broker == self.me {
            self.homes.get(id).map_or(self.is_store_full, Home::is_full)
        } else {
            self.mesh.holds(broker, id)
        }
    }

    fn forward(&mut self, peer: BrokerId, origin: &Origin, pieces: Vec<Bytes>) {
        self.mesh.forward(peer, origin, pieces);
    }
}
