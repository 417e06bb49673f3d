//! The network as this broker sees it.

use trefoil_proto::address::Address;

use super::output::Stage;
use super::state::NodeState;
use crate::mesh::Failure;
use crate::mesh::frames::Messages;
use crate::mesh::status::{PeerStatus, State};

#[derive(Debug)]
pub struct Status {
    pub state: State,
    pub clients: u32,
    pub messages: Messages,
    pub table: TableSize,
    pub peers: Vec<(PeerStatus, TableSize)>,
    pub unreachable: Vec<(Address, Failure)>,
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
                Stage::Joining { .. } => State::Joining,
                Stage::Serving => State::Serving,
                Stage::Leaving { .. } | Stage::Left => State::Leaving,
            },
            clients: state.clients.count(),
            messages: state.messages(),
            table: size(state.me),
            peers: peers.map(|(size, peer)| (peer, size)).collect(),
            unreachable: state.mesh.unreachable(),
        }
    }
}
