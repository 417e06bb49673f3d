//! Durable topics: partitioned logs, replicated on disk by Raft.
//!
//! This crate is a part of the broker. Programs use `trefoil`.

// The futures of the cluster's tasks nest Raft's, which are deep.
#![recursion_limit = "256"]

mod background;
mod cluster;
mod config;
mod consensus;
mod error;
mod host;
mod job_queue;
mod model;
mod runner;
mod schema;
mod shard;
#[cfg(test)]
mod simulation;
mod store;
mod supervisor;

pub use cluster::{MAX_PARTITIONS, MAX_TOPICS, RECOVERY_SEAL, shows_founding};
pub use config::Config;
pub use error::Error;
pub use host::{Host, Lease, Peers, Pieces, Unreachable};
pub use model::{
    Accounts, Capture, Cluster, Contents, Health, Partition, PeerId, Placement, RecoveryPlan,
    RunningStore, ShardLoss, ShardStatus, StoreId, StoreMember, StoredDefinition, Topic, TopicKey,
};
pub use store::Store;
use trefoil_log::{Epoch, LoadedTable, RowEdit, TableVersion};
use trefoil_proto::mesh::CallLane as Lane;
use trefoil_proto::settings::DurableSettings as Settings;

/// An answer that is on its way. The work goes on whether or not this is polled.
pub type Pending<T> = futures_util::future::BoxFuture<'static, Result<T, Error>>;

/// Hears that an append has failed after it was answered.
pub type OnLoss = Box<dyn FnOnce(Error) + Send + Sync>;
