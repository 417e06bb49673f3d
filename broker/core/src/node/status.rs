//! The network as this broker sees it.

use trefoil_proto::address::Address;

use super::{Node, Stage};
use crate::mesh::Failure;
use crate::mesh::frames::Messages;
use crate::mesh::status::{PeerStatus, State};
use crate::model::BrokerId;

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

impl Node {
    pub fn status(&self) -> Status {
        let with_table = |peer: PeerStatus| {
            let table = self.table_size(peer.id);
            (peer, table)
        };
        Status {
            state: match self.stage {
                Stage::Joining { .. } => State::Joining,
                Stage::Serving => State::Serving,
                Stage::Leaving { .. } | Stage::Left => State::Leaving,
            },
            clients: self.client_count(),
            messages: self.messages(),
            table: self.table_size(self.me),
            peers: self.mesh.peer_statuses().map(with_table).collect(),
            unreachable: (self.mesh.unreachable())
                .map(|(address, failure)| (address.clone(), failure.clone()))
                .collect(),
        }
    }

    pub(super) fn messages(&self) -> Messages {
        let counters = self.router.counters();
        Messages {
            received: counters.received,
            sent: counters.sent,
        }
    }

    fn table_size(&self, broker: BrokerId) -> TableSize {
        self.catalogue
            .table(broker)
            .map_or_else(TableSize::default, |table| TableSize {
                topics: table.topics.len() as u64,
                subscriptions: table.interests.values().copied().map(u64::from).sum(),
            })
    }
}
