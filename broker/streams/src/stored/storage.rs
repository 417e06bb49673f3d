//! What the broker asks of the store of durable topics, and what stands in while it has none.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use trefoil_core::model::{BrokerId, DurableSettings, Refusal, Statement, TopicId};
use trefoil_log::{Append, Limits, Page, Start};

use super::{Epoch, PartitionDetails, Pending, StoredTopic, ready};

pub type OnLoss = Box<dyn FnOnce(Refusal) + Send + Sync>;

/// A trait, so that a program that opens no data folder does not link the store.
pub trait Storage: Send + Sync {
    /// What to say of an id that the catalogue lacks: a minority cannot know that it is unused.
    fn missing(&self, id: &TopicId) -> Refusal;
    fn create(&self, id: &TopicId, settings: DurableSettings) -> Pending<bool>;
    fn define(&self, statements: &[Statement]) -> Pending<()>;
    fn enforce(&self) -> BoxFuture<'static, ()>;
    fn delete(&self, topic: &StoredTopic) -> Pending<()>;
    fn partitions(&self, topic: &StoredTopic) -> Pending<Vec<PartitionDetails>>;
    /// `on_loss` hears of a failure that comes after the answer.
    fn append(
        &self,
        topic: &StoredTopic,
        partition: u32,
        append: Append,
        on_loss: Option<OnLoss>,
    ) -> Pending<Option<u64>>;
    fn read(
        &self,
        topic: &StoredTopic,
        partition: u32,
        start: Start,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Page>;
    fn trim(&self, topic: &StoredTopic, partition: u32, offset: u64) -> Pending<()>;
    fn home(&self, topic: &StoredTopic) -> Option<BrokerId>;
    fn epoch(&self, topic: &StoredTopic) -> Option<Epoch>;
    fn load_table(&self, topic: &StoredTopic) -> Pending<(Epoch, Vec<(Bytes, Bytes)>)>;
    fn edit_table(
        &self,
        topic: &StoredTopic,
        epoch: Epoch,
        edits: Vec<(Bytes, Option<Bytes>)>,
    ) -> Pending<()>;
    fn shutdown(&self) -> BoxFuture<'static, ()>;
}

pub struct Absent;

fn refused<T: Send + 'static>() -> Pending<T> {
    let why = if cfg!(feature = "network") {
        "this broker was given no data folder, so it has no durable topics"
    } else {
        "this broker was built without its network feature, so it has no durable topics"
    };
    ready(Err(Refusal::Invalid(why.into())))
}

impl Storage for Absent {
    fn missing(&self, id: &TopicId) -> Refusal {
        Refusal::NoSuchTopic(id.clone())
    }

    fn create(&self, _: &TopicId, _: DurableSettings) -> Pending<bool> {
        refused()
    }

    fn define(&self, _: &[Statement]) -> Pending<()> {
        refused()
    }

    fn enforce(&self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    fn delete(&self, _: &StoredTopic) -> Pending<()> {
        refused()
    }

    fn partitions(&self, _: &StoredTopic) -> Pending<Vec<PartitionDetails>> {
        refused()
    }

    fn append(
        &self,
        _: &StoredTopic,
        _: u32,
        _: Append,
        _: Option<OnLoss>,
    ) -> Pending<Option<u64>> {
        refused()
    }

    fn read(&self, _: &StoredTopic, _: u32, _: Start, _: Limits, _: Duration) -> Pending<Page> {
        refused()
    }

    fn trim(&self, _: &StoredTopic, _: u32, _: u64) -> Pending<()> {
        refused()
    }

    fn home(&self, _: &StoredTopic) -> Option<BrokerId> {
        None
    }

    fn epoch(&self, _: &StoredTopic) -> Option<Epoch> {
        None
    }

    fn load_table(&self, _: &StoredTopic) -> Pending<(Epoch, Vec<(Bytes, Bytes)>)> {
        refused()
    }

    fn edit_table(&self, _: &StoredTopic, _: Epoch, _: Vec<(Bytes, Option<Bytes>)>) -> Pending<()> {
        refused()
    }

    fn shutdown(&self) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}
