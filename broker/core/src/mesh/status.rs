//! What the mesh can tell an operator about its peers and addresses.

use std::time::Duration;

use trefoil_proto::address::Address;

use super::frames::{MessageCounts, Neighbour};
use super::session::Carried;
use super::{DialFailure, Mesh};
use crate::model::BrokerId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PeerStage {
    Serving,
    Joining,
    /// The link is broken or silent, and the peer is not lost yet.
    Relinking,
    Leaving,
}

impl PeerStage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::Joining => "joining",
            Self::Relinking => "relinking",
            Self::Leaving => "leaving",
        }
    }
}

#[derive(Debug)]
pub struct PeerStatus {
    pub id: BrokerId,
    pub address: Address,
    pub state: PeerStage,
    pub clients: u32,
    pub messages: MessageCounts,
    pub linked_to: Vec<BrokerId>,
    /// The broker that our link to it passes through.
    pub via: Option<BrokerId>,
    /// Its own links.
    pub neighbours: Vec<Neighbour>,
    pub backlog_bytes: usize,
    pub carried: Carried,
    pub silent_for: Duration,
}

impl DialFailure {
    pub fn cause(&self) -> String {
        match self {
            Self::Refused => "nothing listens there".to_owned(),
            Self::Foreign(network) => format!("its network is {network:?}"),
            Self::Untrusted(cause) | Self::Other(cause) => cause.clone(),
        }
    }
}

impl PeerStatus {
    pub fn all(mesh: &Mesh) -> impl Iterator<Item = Self> {
        mesh.peers.iter().map(|(&id, peer)| {
            let (link, session) = (mesh.sound_link(peer), peer.session.as_ref());
            Self {
                id,
                address: peer.address.clone(),
                state: match session {
                    Some(session) if session.leaving => PeerStage::Leaving,
                    Some(_) if link.is_none() => PeerStage::Relinking,
                    Some(session) if session.is_synced() => PeerStage::Serving,
                    _ => PeerStage::Joining,
                },
                clients: peer.clients,
                messages: peer.messages,
                linked_to: peer.linked_to.clone(),
                via: link.and_then(|link| link.via),
                neighbours: (link.and_then(|link| link.neighbours.clone())).unwrap_or_default(),
                backlog_bytes: session.map_or(0, |session| session.backlog_bytes()),
                carried: session.map_or_else(Carried::default, |session| session.carried),
                silent_for: mesh.awake.saturating_sub(peer.heard_at),
            }
        })
    }
}
