//! The members of a cluster and the places of its shards.

use std::collections::BTreeSet;

use crate::StoreId;
use crate::schema::{Charter, Layout, MemberRow, ShardLayout};

pub const REPLICAS: usize = 3;

impl MemberRow {
    pub fn new(store: u64, address: &str) -> Self {
        Self {
            store,
            address: address.to_owned(),
            ..Self::default()
        }
    }
}

impl ShardLayout {
    pub fn is_moving(&self) -> bool {
        self.moves != self.settled
    }
}

impl Charter {
    /// Deals the shards and their leaders out evenly.
    pub fn new(cluster: u64, founders: Vec<MemberRow>, shards: u32) -> Self {
        let shard = |number: usize| {
            let round = founders.iter().cycle().skip(number);
            let chosen = round.take(REPLICAS.min(founders.len()));
            let replicas: Vec<_> = chosen.map(|member| member.store).collect();
            ShardLayout {
                holders: replicas.clone(),
                replicas,
                ..ShardLayout::default()
            }
        };
        let layout = Layout {
            shards: (0..shards.max(1) as usize).map(shard).collect(),
            members: founders,
            ..Layout::default()
        };
        Self { cluster, layout }
    }

    pub fn founders(&self) -> Vec<u64> {
        self.layout
            .members
            .iter()
            .map(|member| member.store)
            .collect()
    }
}

impl Layout {
    pub fn member(&self, store: u64) -> Option<&MemberRow> {
        self.members.iter().find(|member| member.store == store)
    }

    /// The members that are not leaving, oldest first.
    pub fn staying(&self) -> Vec<u64> {
        let staying = self.members.iter().filter(|member| !member.is_leaving);
        staying.map(|member| member.store).collect()
    }

    pub fn holds_anything(&self, store: u64) -> bool {
        (self.shards.iter()).any(|shard| shard.holders.contains(&store))
    }
}

pub fn ids(stores: &[u64]) -> BTreeSet<StoreId> {
    stores.iter().copied().map(StoreId).collect()
}
