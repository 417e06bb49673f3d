//! What the mesh can tell an operator about its peers and addresses.

use std::time::Duration;

use trefoil_proto::address::Address;

use super::frames::{Messages, Neighbour};
use super::session::Carried;
use super::{Failure, Mesh, Peer};
use crate::model::BrokerId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Serving,
    Joining,
    /// The link is broken or silent, and the peer is not lost yet.
    Relinking,
    Leaving,
}

#[derive(Debug)]
pub struct PeerStatus {
    pub id: BrokerId,
    pub address: Address,
    pub state: State,
    pub clients: u32,
    pub messages: Messages,
    pub linked_to: Vec<BrokerId>,
    /// The broker that our link to it passes through.
    pub via: Option<BrokerId>,
    /// Its own links.
    pub neighbours: Vec<Neighbour>,
    pub backlog_bytes: usize,
    pub carried: Carried,
    pub silent_for: Duration,
}

impl Failure {
    pub fn cause(&self) -> String {
        match self {
            Self::Refused => "nothing listens there".to_owned(),
            Self::Foreign(network) => format!("its network is {network:?}"),
            Self::Untrusted(cause) | Self::Other(cause) => cause.clone(),
        }
    }
}

impl Mesh {
    pub fn peer_statuses(&self) -> impl Iterator<Item = PeerStatus> {
        self.peers.iter().map(|(&id, peer)| PeerStatus {
            id,
            address: peer.address.clone(),
            state: self.state_of(peer),
            clients: peer.clients,
            messages: peer.messages,
            linked_to: peer.linked_to.clone(),
            via: self.sound_link(peer).and_then(|link| link.via),
            neighbours: (self.sound_link(peer))
                .and_then(|link| link.neighbours.clone())
                .unwrap_or_default(),
            backlog_bytes: peer
                .session
                .as_ref()
                .map_or(0, |session| session.backlog_bytes()),
            carried: (peer.session.as_ref()).map_or_else(Carried::default, |it| it.carried),
            silent_for: self.awake.saturating_sub(peer.heard_at),
        })
    }

    /// The known addresses that have no peer, with why the last dial of each failed.
    pub fn unreachable(&self) -> impl Iterator<Item = (&Address, &Failure)> {
        let is_here = |id| id == self.me || self.peers.contains_key(&id);
        self.book
            .entries()
            .filter(move |(_, entry)| !entry.broker.is_some_and(is_here))
            .filter_map(|(address, entry)| Some((address, entry.failure.as_ref()?)))
    }

    fn state_of(&self, peer: &Peer) -> State {
        let is_sound = self.sound_link(peer).is_some();
        match &peer.session {
            Some(session) if session.leaving => State::Leaving,
            Some(_) if !is_sound => State::Relinking,
            Some(session) if session.is_synced() => State::Serving,
            _ => State::Joining,
        }
    }
}
