//! What stands in for durable topics in a build without the `network` feature, which has none.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use trefoil_log::{Append, Limits, Page, Start};

use super::{PartitionDetails, Pending, StoredTopic, Tenure, ready};
use crate::model::{BrokerId, DurableSettings, Refusal, Statement, TopicId};

#[derive(Default)]
pub struct Durable {}

fn refused<T: Send + 'static>() -> Pending<T> {
    let why = "this broker was built without its network feature, so it has no durable topics";
    ready(Err(Refusal::Invalid(why.into())))
}

impl Durable {
    pub fn missing(&self, id: &TopicId) -> Refusal {
        Refusal::NoSuchTopic(id.clone())
    }

    pub fn create(&self, _: &TopicId, _: DurableSettings) -> Pending<bool> {
        refused()
    }

    pub fn define(&self, _: &[Statement]) -> Pending<()> {
        refused()
    }

    pub fn delete(&self, _: &StoredTopic) -> Pending<()> {
        refused()
    }

    pub fn partitions(&self, _: &StoredTopic) -> Pending<Vec<PartitionDetails>> {
        refused()
    }

    pub fn append(&self, _: &StoredTopic, _: u32, _: Append) -> Pending<Option<u64>> {
        refused()
    }

    pub fn read(&self, _: &StoredTopic, _: u32, _: Start, _: Limits, _: Duration) -> Pending<Page> {
        refused()
    }

    pub fn trim(&self, _: &StoredTopic, _: u32, _: u64) -> Pending<()> {
        refused()
    }

    pub fn home(&self, _: &StoredTopic) -> Option<BrokerId> {
        None
    }

    pub fn tenure(&self, _: &StoredTopic) -> Option<Tenure> {
        None
    }

    pub fn load_table(&self, _: &StoredTopic) -> Pending<(Tenure, Vec<(Bytes, Bytes)>)> {
        refused()
    }

    pub fn edit_table(
        &self,
        _: &StoredTopic,
        _: Tenure,
        _: Vec<(Bytes, Option<Bytes>)>,
    ) -> Pending<()> {
        refused()
    }

    pub fn answer(&self, _: BrokerId, _: Bytes) -> Option<BoxFuture<'static, Vec<Bytes>>> {
        None
    }

    pub async fn shutdown(&self) {}
}
