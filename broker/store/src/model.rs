//! The words of the store's interface.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use trefoil_log::{wire_as, wire_struct};
use trefoil_proto::settings::DurableSettings as Settings;

pub use crate::schema::Capture;

/// One run of a broker. It is new at each start, unlike a [`StoreId`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u64);

/// A broker that is running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunningStore {
    /// Which run.
    pub id: PeerId,
    /// HOST:PORT, to show to people.
    pub address: Arc<str>,
}

/// How Raft knows a broker. It is kept in the data folder, so a wiped broker has a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{_0:016x}")]
pub struct StoreId(pub u64);

/// One durable topic. A later topic with the same id has another key. Never 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicKey(pub u64);

/// A durable topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topic {
    /// Its id in the network.
    pub id: Arc<str>,
    /// Its name in the store.
    pub key: TopicKey,
    /// As they are now.
    pub settings: Settings,
    /// How many partitions it had before each growth.
    pub former_partitions: Vec<u32>,
    /// What brokers copy to it.
    pub capture: Capture,
}

/// A small record that every broker has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredDefinition {
    /// The topic that it ends with, if any.
    pub topic: Option<TopicKey>,
    /// Tells it from the others of that topic.
    pub name: Bytes,
    /// `None` removes it.
    pub value: Option<Bytes>,
}

/// One log of a durable topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    /// Whose it is.
    pub topic: TopicKey,
    /// From 0.
    pub number: u32,
}

impl Partition {
    /// Of no topic.
    pub(crate) const NONE: Self = Self {
        topic: TopicKey(0),
        number: 0,
    };

    /// The compacted log that holds a topic's table. It lies with partition 0.
    pub fn table(topic: TopicKey) -> Self {
        let number = u32::MAX;
        Self { topic, number }
    }

    /// Whether it is that log.
    pub fn is_table(self) -> bool {
        self == Self::table(self.topic)
    }
}

/// Where a partition is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Placement {
    /// Absent while there is none that this broker can reach.
    pub leader: Option<RunningStore>,
    /// The last known addresses of the brokers that keep it.
    pub replicas: Vec<Arc<str>>,
    /// Their lasting ids.
    pub stores: Vec<StoreId>,
}

/// The storage cluster as one broker sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cluster {
    /// Chosen at its founding.
    pub id: u64,
    /// Every broker that has joined and has not been retired.
    pub members: Vec<StoreMember>,
    /// The groups that hold partitions.
    pub shards: Vec<ShardStatus>,
}

/// One broker of the storage cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreMember {
    /// Its lasting id.
    pub id: StoreId,
    /// Where it was last seen.
    pub address: Arc<str>,
    /// Whether this broker can call it.
    pub is_up: bool,
    /// It is retired as soon as its replicas have moved.
    pub is_leaving: bool,
}

/// One Raft group that holds partitions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShardStatus {
    /// As far as is known here.
    pub leader: Option<StoreId>,
    /// Those that keep it: during a move, both the old and the new.
    pub replicas: Vec<StoreId>,
    /// Whether a replica is being added or taken away.
    pub is_moving: bool,
}

/// Rows about who may log in, which every broker has. They mean nothing to the store.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Accounts {
    /// Changes with them.
    pub version: u64,
    /// By name.
    pub rows: Vec<(Bytes, Bytes)>,
}

/// All of the metadata that clients have made.
#[derive(Debug, Clone, Default)]
pub struct Contents {
    /// The cluster's id.
    pub cluster: u64,
    /// Set while the topics and definitions are hidden.
    pub seal: Option<Bytes>,
    /// By key.
    pub topics: Vec<Arc<Topic>>,
    /// By topic and name.
    pub definitions: Vec<StoredDefinition>,
    /// The users.
    pub accounts: Accounts,
}

/// How storage stands at one broker.
#[derive(Debug, Clone, Default)]
pub struct Health {
    /// Why some or all writes fail.
    pub trouble: Option<String>,
    /// Why this broker's disk cannot be written.
    pub disk_trouble: Option<String>,
    /// Whether that disk has less than twice its reserve free.
    pub is_short_of_room: bool,
    /// The shards that no majority follows a leader of.
    pub leaderless: Vec<u32>,
    /// Those with a replica that is down, or is still being filled.
    pub under_replicated: Vec<u32>,
    /// The disk's free and total bytes, once they have been measured.
    pub disk: Option<(u64, u64)>,
    /// How often the write-ahead log has been synced, and how long that took in all.
    pub syncs: (u64, Duration),
    /// Each limit of the cluster, with its use and its value.
    pub limits: Vec<(&'static str, u64, u64)>,
}

/// What going on without a majority gives up.
#[derive(Debug, Clone)]
pub struct RecoveryPlan {
    /// The members that are up.
    pub survivors: Vec<StoreMember>,
    /// The others.
    pub lost: Vec<StoreMember>,
    /// The shards that have no majority.
    pub shards: Vec<ShardLoss>,
}

/// What is left of one shard.
#[derive(Debug, Clone)]
pub struct ShardLoss {
    /// From 0.
    pub shard: u32,
    /// Who has the most of it, if anybody has any.
    pub survivor: Option<StoreId>,
    /// The time of the last message there, or 0.
    pub last_write_ns: i64,
    /// The topics that have a partition in it.
    pub topics: Vec<String>,
}

wire_as!(StoreId, u64, |id| id.0, |id| Some(StoreId(id)));
wire_as!(TopicKey, u64, |key| key.0, |key| Some(TopicKey(key)));
wire_struct!(Partition: topic, number);
wire_struct!(StoredDefinition: topic, name, value);
