//! Who is in the network, for those who call peers and count majorities.

use std::collections::BTreeSet;

use trefoil_proto::address::Address;

use super::{Failure, LinkId, Mesh};
use crate::model::BrokerId;

impl Mesh {
    /// The open link to a peer.
    pub fn link_to(&self, peer: BrokerId) -> Option<LinkId> {
        let id = self.peers.get(&peer)?.link?;
        self.links.get(id)?.is_open.then_some(id)
    }

    /// The peers with which there is a session, even if they are stopping.
    pub fn linked_peers(&self) -> impl Iterator<Item = (BrokerId, &Address)> {
        let linked = self.peers.iter().filter(|(_, peer)| peer.session.is_some());
        linked.map(|(&id, peer)| (id, &peer.address))
    }

    /// Whether a lost peer is known to have ended, and so is not just cut off or frozen.
    pub fn has_ended(&self, peer: BrokerId) -> bool {
        self.book.is_gone(peer)
    }

    /// How many brokers this one knows of, itself included. An address that never answered is one.
    pub fn known_count(&self) -> usize {
        let entries = self.book.entries().map(|(_, entry)| entry);
        let ours = entries.filter(|entry| !matches!(entry.failure, Some(Failure::Foreign(_))));
        let (mut known, mut silent) = (BTreeSet::from([self.me]), 0);
        known.extend(self.peers.keys());
        for entry in ours {
            match entry.broker {
                Some(id) => _ = known.insert(id),
                None => silent += 1,
            }
        }
        known.len() + silent
    }
}
