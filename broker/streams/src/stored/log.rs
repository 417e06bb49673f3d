//! The logs of stored topics behind one trait, whether they are in memory or on disk, here or elsewhere.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use trefoil_core::model::{
    BrokerId, Capture, DurableSettings, Refusal, SettingsChange, Statement, StoredTopic, TopicId,
};
use trefoil_log::{
    Append, Bounds, Epoch, KeyQuery, LoadedTable, Lookup, Page, RowEdit, TableVersion, Wanted,
};

use crate::hub::Pending;

/// How long a description waits for a partition's leader.
pub const BOUNDS_TIMEOUT: Duration = Duration::from_secs(2);

pub type OnLoss = Box<dyn FnOnce(Refusal) + Send + Sync>;
/// Makes one for each write that may fail by itself, if anyone is to hear of that.
pub type OnEachLoss<'a> = &'a dyn Fn() -> Option<OnLoss>;
#[derive(Debug, Clone, Default)]
pub struct PartitionDetails {
    /// HOST:PORT. While there is none, the bounds are 0.
    pub leader: Option<Arc<str>>,
    pub replicas: Vec<Arc<str>>,
    pub bounds: Bounds,
}

/// Each request is queued before its call returns.
pub trait Log: Send + Sync {
    /// Answers with the first offset, unless the level of acknowledgement gives none. `on_loss`
    /// hears of a failure that comes after the answer.
    fn append(
        &self,
        to: (&StoredTopic, u32),
        append: Append,
        on_loss: Option<OnLoss>,
    ) -> Pending<Option<u64>>;

    /// Dropping the answer ends the wait.
    fn read(&self, topic: &StoredTopic, partition: u32, wanted: Wanted) -> Pending<Page>;

    /// Removes the messages before `offset`.
    fn trim(&self, topic: &StoredTopic, partition: u32, offset: u64) -> Pending<()>;

    /// Deletes the topic with its groups.
    fn delete(&self, topic: &StoredTopic) -> Pending<()>;

    fn partitions(&self, topic: &StoredTopic) -> Pending<Vec<PartitionDetails>>;

    /// The broker that holds a memory topic, or that leads a durable one's partition 0.
    fn home(&self, topic: &StoredTopic) -> Option<BrokerId>;

    /// The epoch in which this broker is the topic's home, if it is.
    fn epoch(&self, topic: &StoredTopic) -> Option<Epoch>;

    /// At the topic's home: its table, sorted.
    fn load_table(&self, topic: &StoredTopic) -> Pending<LoadedTable>;

    /// Makes all the edits or none. It is `Deposed` unless the table is still as `seen`.
    fn edit_table(
        &self,
        topic: &StoredTopic,
        seen: TableVersion,
        edits: Vec<RowEdit>,
    ) -> Pending<TableVersion>;
}

/// What only a data folder can do. A trait, so that a program that opens none does not link the store.
pub trait DataFolder: Log + std::any::Any {
    /// Fails while the cluster may have topics that the catalogue lacks, as a minority's may.
    fn check_current(&self, id: &TopicId) -> Result<(), Refusal>;
    fn create(&self, id: &TopicId, settings: DurableSettings, capture: Capture) -> Pending<bool>;
    fn alter(
        &self,
        topic: &StoredTopic,
        change: SettingsChange,
        capture: Option<Capture>,
    ) -> Pending<()>;
    /// Appends to several partitions, which share what is large. Those of deleted topics are passed over.
    fn copy(&self, to: &[(StoredTopic, u32)], append: &Append, on_loss: OnEachLoss) -> Pending<()>;
    /// Fails if an append of so many bytes is known to fail.
    fn check_writable(&self, to: &(StoredTopic, u32), bytes: usize) -> Result<(), Refusal>;
    /// Waits a few seconds for messages of partition 0. It is cheaper than a read, and may lack the newest.
    #[cfg(feature = "network")]
    fn follow(
        &self,
        topic: &StoredTopic,
        offset: u64,
        limits: trefoil_log::Limits,
    ) -> Pending<Page>;
    /// That of its storage cluster, if it belongs to one.
    fn cluster_id(&self) -> Option<u64>;

    fn is_founded(&self) -> bool;
    /// Where these keys were last written in a partition, counting all that was acknowledged.
    fn find(&self, topic: &StoredTopic, partition: u32, query: KeyQuery) -> Pending<Lookup>;
    fn define(&self, statements: &[Statement]) -> Pending<()>;
    fn enforce(&self) -> BoxFuture<'static, ()>;
    fn shutdown(&self) -> BoxFuture<'static, ()>;
}
