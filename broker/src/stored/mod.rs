//! Stored topics behind one interface, whether their logs are in memory or on disk, here or elsewhere.
#![allow(dead_code, unused_variables)]

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use trefoil_log::{Append, Bounds, Limits, Page, Start};

use crate::hub::Hub;
use crate::model::{
    BrokerId, DurableSettings, Incarnation, Principal, Refusal, TopicId, TopicInfo,
};

/// An answer that is on its way. The work goes on whether or not this is polled.
pub type Pending<T> = BoxFuture<'static, Result<T, Refusal>>;

/// One holder of an id that stores its messages, as [`Stored::find`] found it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct StoredTopic {
    pub id: TopicId,
    pub incarnation: Incarnation,
    /// 1 for a memory topic.
    pub partitions: u32,
    pub is_durable: bool,
}

/// What a principal is about to do with a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Debug, Clone)]
pub struct Details {
    pub topic: TopicInfo,
    pub partitions: Vec<PartitionDetails>,
}

#[derive(Debug, Clone, Default)]
pub struct PartitionDetails {
    /// HOST:PORT. While there is none, the bounds are 0.
    pub leader: Option<Arc<str>>,
    pub replicas: Vec<Arc<str>>,
    pub bounds: Bounds,
}

/// One unbroken time in which this broker is a topic's home. Later ones are greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenure(pub u64);

/// Answers what other brokers ask of a topic's home, in the order in which they asked.
pub type HomeService = Box<dyn Fn(StoredTopic, Bytes) -> Pending<Vec<Bytes>> + Send + Sync>;

pub struct Stored {
    pub hub: Arc<Hub>,
}

fn absent<T: Send + 'static>() -> Pending<T> {
    Box::pin(async { Err(Refusal::Unavailable("nothing is stored here".into())) })
}

impl Stored {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        Arc::new(Self { hub })
    }

    /// The stored topic with this id, if the principal may use it so. A live one is `NotStored`.
    pub fn find(
        &self,
        principal: &Principal,
        id: &TopicId,
        access: Access,
    ) -> Result<StoredTopic, Refusal> {
        Err(Refusal::NoSuchTopic(id.clone()))
    }

    /// Creates a durable topic, and says whether it is new. An id that is held otherwise `Exists`.
    pub fn create(
        &self,
        principal: &Principal,
        id: &TopicId,
        settings: DurableSettings,
    ) -> Pending<bool> {
        absent()
    }

    /// Deletes a stored topic of either kind, with its groups.
    pub fn delete(&self, principal: &Principal, id: &TopicId) -> Pending<()> {
        absent()
    }

    pub fn details(&self, topic: &StoredTopic) -> Pending<Details> {
        absent()
    }

    /// A key's partition, or for no key the next in turn.
    pub fn partition_for(&self, topic: &StoredTopic, key: &[u8]) -> u32 {
        0
    }

    /// Appends, and answers with the first offset unless the level of acknowledgement gives none.
    ///
    /// It is queued before this returns, so appends to one partition keep their order. The caller
    /// bounds what it has unanswered; at `Acks::Arrival` the answer waits only while this broker
    /// holds too much that is not stored yet.
    pub fn append(
        &self,
        topic: &StoredTopic,
        partition: u32,
        append: Append,
    ) -> Pending<Option<u64>> {
        absent()
    }

    /// Reads one partition, waiting up to `wait` while there is nothing. Dropping the answer ends the wait.
    pub fn read(
        &self,
        topic: &StoredTopic,
        partition: u32,
        start: Start,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Page> {
        absent()
    }

    /// Reads several partitions, which share the limits fairly, waiting while all are empty.
    /// There is a page for each of `from`, in that order.
    pub fn fetch(
        &self,
        topic: &StoredTopic,
        from: Vec<(u32, Start)>,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Vec<Page>> {
        absent()
    }

    /// Removes the messages before `offset`.
    pub fn trim(&self, topic: &StoredTopic, partition: u32, offset: u64) -> Pending<()> {
        absent()
    }

    /// At a memory topic's home: its groups have not read from `offset` on, so that has to stay.
    pub fn keep_from(&self, topic: &StoredTopic, offset: Option<u64>) {}

    /// The broker that holds a memory topic, or that leads a durable one's partition 0.
    pub fn home(&self, topic: &StoredTopic) -> Option<BrokerId> {
        None
    }

    /// Passes `request` to the [`HomeService`] of another broker, once. Queued before this returns.
    pub fn call_home(&self, home: BrokerId, topic: &StoredTopic, request: Bytes) -> Pending<Bytes> {
        absent()
    }

    pub fn serve_as_home(&self, service: HomeService) {}

    /// The tenure in which this broker is the topic's home, if it is and the topic still exists.
    pub fn tenure(&self, topic: &StoredTopic) -> Option<Tenure> {
        None
    }

    /// At the topic's home: its table, sorted. A memory topic's is always empty.
    pub fn load_table(&self, topic: &StoredTopic) -> Pending<(Tenure, Vec<(Bytes, Bytes)>)> {
        absent()
    }

    /// Sets or removes rows, all or none, in the order of the calls. After the tenure it is `Deposed`.
    /// For a memory topic it does nothing, since its home is never replaced.
    pub fn edit_table(
        &self,
        topic: &StoredTopic,
        tenure: Tenure,
        edits: Vec<(Bytes, Option<Bytes>)>,
    ) -> Pending<()> {
        absent()
    }
}
