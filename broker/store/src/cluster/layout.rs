//! The members of a cluster and the places of its shards. These are stored, so their tags are forever.

use std::collections::BTreeSet;

use prost::Message;

use crate::StoreId;

pub const REPLICAS: usize = 3;

/// What a cluster is founded with. Every member keeps it, and the metadata starts from it.
#[derive(Clone, PartialEq, Message)]
pub struct Charter {
    #[prost(fixed64, tag = "1")]
    pub cluster: u64,
    /// Its members are the founders, who all vote at first.
    #[prost(message, required, tag = "2")]
    pub layout: Layout,
}

#[derive(Clone, PartialEq, Message)]
pub struct Layout {
    #[prost(message, repeated, tag = "1")]
    pub members: Vec<Seat>,
    #[prost(message, repeated, tag = "2")]
    pub shards: Vec<Shard>,
    #[prost(fixed64, repeated, tag = "3")]
    pub retired: Vec<u64>,
    /// Those of the retired that nobody asked to leave. Their brokers may join again.
    #[prost(fixed64, repeated, tag = "4")]
    pub replaced: Vec<u64>,
}

/// One member.
#[derive(Clone, PartialEq, Message)]
pub struct Seat {
    #[prost(fixed64, tag = "1")]
    pub store: u64,
    #[prost(string, tag = "2")]
    pub address: String,
    /// It is retired as soon as no group needs it.
    #[prost(bool, tag = "3")]
    pub is_leaving: bool,
    /// It is leaving only because another store has appeared in its place, and stays if it returns.
    #[prost(bool, tag = "4")]
    pub is_replaced: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shard {
    /// Those that should vote. The first should lead.
    #[prost(fixed64, repeated, tag = "1")]
    pub replicas: Vec<u64>,
    /// Those that must keep a replica: during a move, the former ones as well.
    #[prost(fixed64, repeated, tag = "2")]
    pub holders: Vec<u64>,
    /// Counts the moves that were ordered.
    #[prost(uint64, tag = "3")]
    pub moves: u64,
    /// The last one that was finished.
    #[prost(uint64, tag = "4")]
    pub settled: u64,
}

impl Seat {
    pub fn new(store: u64, address: &str) -> Self {
        Self {
            store,
            address: address.to_owned(),
            ..Self::default()
        }
    }
}

impl Shard {
    pub fn is_moving(&self) -> bool {
        self.moves != self.settled
    }
}

impl Charter {
    /// Deals the shards and their leaders out evenly.
    pub fn new(cluster: u64, founders: Vec<Seat>, shards: u32) -> Self {
        let shard = |number: usize| {
            let round = founders.iter().cycle().skip(number);
            let chosen = round.take(REPLICAS.min(founders.len()));
            let replicas: Vec<_> = chosen.map(|seat| seat.store).collect();
            Shard {
                holders: replicas.clone(),
                replicas,
                ..Shard::default()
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
        self.layout.members.iter().map(|seat| seat.store).collect()
    }
}

impl Layout {
    pub fn seat(&self, store: u64) -> Option<&Seat> {
        self.members.iter().find(|seat| seat.store == store)
    }

    /// The members that are not leaving, oldest first.
    pub fn staying(&self) -> Vec<u64> {
        let staying = self.members.iter().filter(|seat| !seat.is_leaving);
        staying.map(|seat| seat.store).collect()
    }

    pub fn holds_anything(&self, store: u64) -> bool {
        (self.shards.iter()).any(|shard| shard.holders.contains(&store))
    }
}

pub fn ids(stores: &[u64]) -> BTreeSet<StoreId> {
    stores.iter().copied().map(StoreId).collect()
}
