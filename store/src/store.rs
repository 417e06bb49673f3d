//! One broker's part of the storage cluster. Any store takes any request, and routes it.
#![expect(unused_variables)]

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use trefoil_log::{Append, Limits, Page, Start};

use crate::{
    Cluster, Edit, Error, Host, Partition, PeerId, Pending, Pieces, Placement, Settings, StoreId,
    Tenure, Topic, TopicKey,
};

/// How a store behaves.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// Made at first use, and locked.
    pub data_dir: PathBuf,
    /// How many shards a cluster that is founded here has.
    pub shards: u32,
}

impl Config {
    /// The defaults, in this folder.
    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            shards: 6,
        }
    }
}

/// A handle, cheap to clone. Until storage is founded or joined it has no file and no thread.
#[derive(Clone)]
pub struct Store {}

fn unfounded<T: Send + 'static>() -> Pending<T> {
    Box::pin(async { Err(Error::Unavailable("storage has not been founded".into())) })
}

impl Store {
    /// Opens the data folder if there is one, and tells the host of its topics before answering.
    pub fn open(config: Config, host: Arc<dyn Host>) -> Pending<Self> {
        Box::pin(async { Ok(Self {}) })
    }

    /// Completes once this broker knows the cluster's topics, or has found that it cannot for now.
    pub fn ready(&self) -> Pending<()> {
        Box::pin(async { Ok(()) })
    }

    /// Answers a peer's [`Host::call`]. Requests take effect in the order in which they are passed in.
    pub fn answer(&self, from: PeerId, request: Bytes) -> BoxFuture<'static, Pieces> {
        Box::pin(async { Vec::new() })
    }

    /// Creates a topic, founding storage if need be, and says whether it is new. It answers once
    /// every reachable broker's host has been told.
    pub fn create(&self, id: &str, settings: Settings) -> Pending<(Arc<Topic>, bool)> {
        unfounded()
    }

    /// Deletes a topic with its table. It answers once every reachable broker's host has been told.
    pub fn delete(&self, topic: TopicKey) -> Pending<()> {
        unfounded()
    }

    /// Appends, and answers with the first offset unless the level of acknowledgement gives none.
    ///
    /// It is queued before this returns. Appends to one partition are stored in that order, and once
    /// each, even if the store has to try again with a new leader. The caller bounds what is queued.
    pub fn append(&self, partition: Partition, append: Append) -> Pending<Option<u64>> {
        unfounded()
    }

    /// Reads committed messages, waiting up to `wait` while there are none. A read that gives
    /// fewer than its limits allow, or finds `Latest`, has seen all that was acknowledged before it
    /// began, as long as a leader can be reached. Dropping the answer ends the wait.
    pub fn read(
        &self,
        partition: Partition,
        start: Start,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Page> {
        unfounded()
    }

    /// Removes the messages before `offset`.
    pub fn trim(&self, partition: Partition, offset: u64) -> Pending<()> {
        unfounded()
    }

    /// Where a partition is, as far as is known here. The leader of partition 0 is its topic's home.
    pub fn placement(&self, partition: Partition) -> Placement {
        Placement::default()
    }

    /// Changes whenever a leader does.
    pub fn leaders(&self) -> watch::Receiver<u64> {
        watch::channel(0).1
    }

    /// The tenure in which this broker is the topic's home, if it is.
    pub fn tenure(&self, topic: TopicKey) -> Option<Tenure> {
        None
    }

    /// At the topic's home: its table, sorted, with every edit of earlier tenures. A table is small
    /// state that is as safe as the messages, and is held in memory.
    pub fn load_table(&self, topic: TopicKey) -> Pending<(Tenure, Vec<(Bytes, Bytes)>)> {
        unfounded()
    }

    /// Edits the table, all or nothing, unless the tenure has ended. Queued before this returns.
    pub fn edit_table(&self, topic: TopicKey, tenure: Tenure, edits: Vec<Edit>) -> Pending<()> {
        unfounded()
    }

    /// The cluster, once this broker belongs to one.
    pub fn cluster(&self) -> Option<Cluster> {
        None
    }

    /// Founds storage with the brokers that are linked, even if they are no majority of those known.
    pub fn init(&self) -> Pending<()> {
        unfounded()
    }

    /// Moves a broker's replicas to others, and takes it out of the cluster.
    pub fn retire(&self, member: StoreId) -> Pending<()> {
        unfounded()
    }

    /// Hands leadership on, writes a checkpoint and unlocks the folder.
    pub fn shutdown(&self) -> Pending<()> {
        Box::pin(async { Ok(()) })
    }
}
