//! The network as this broker sees it.

use trefoil_proto::address::Address;

use super::output::Stage;
use super::state::NodeState;
use crate::mesh::DialFailure;
use crate::mesh::frames::MessageCounts;
use crate::mesh::status::{PeerStage, PeerStatus};

#[derive(Debug)]
pub struct Status {
    pub state: PeerStage,
    pub clients: u32,
    pub messages: MessageCounts,
    pub table: TableSize,
    pub peers: Vec<(PeerStatus, TableSize)>,
    pub unreachable: Vec<(Address, DialFailure)>,
}

#[derive(Debug, Default)]
pub struct TableSize {
    pub topics: u64,
    pub subscriptions: u64,
}

impl Status {
    pub(super) fn of(state: &NodeState) -> Self {
        let size = |broker| {
            let table = state.catalogue.table(broker);
            table.map_or_else(TableSize::default, |table| TableSize {
                topics: table.topics.len() as u64,
                subscriptions: table.interests.values().copied().map(u64::from).sum(),
            })
        };
        let peers = PeerStatus::all(&state.mesh).map(|peer| (size(peer.id), peer));
        Self {
            state: match state.stage {
                Stage::Joining { .. } => PeerStage::Joining,
                Stage::Serving => PeerStage::Serving,
                Stage::Leaving { .. } | Stage::Left => PeerStage::Leaving,
            },
            clients: state.clients.count(),
            messages: state.messages(),
            table: size(state.me),
            peers: peers.map(|(size, peer)| (peer, size)).collect(),
            unreachable: state.mesh.unreachable(),
        }
    }
}
