//! Groups on stored topics. Each is run at its topic's home, to which any broker passes requests.
#![allow(dead_code, unused_variables, unused_imports)]

mod model;

use std::sync::Arc;
use std::time::Duration;

use trefoil_log::{Limits, Start};

pub use model::{
    Committer, ConsumerId, Delivery, Gap, GroupSettings, GroupStatus, Joined, MemberStatus,
    Position, Presence, Progress, Reading, Settlement, WorkQueue,
};

use crate::model::{Group, Principal, Refusal};
use crate::stored::{Pending, Stored, StoredTopic};

/// Every request is queued before its method returns, and one member's take effect in that order.
pub struct Groups {
    stored: Arc<Stored>,
}

fn absent<T: Send + 'static>() -> Pending<T> {
    Box::pin(async { Err(Refusal::Unavailable("there are no groups here".into())) })
}

impl Groups {
    pub fn new(stored: Arc<Stored>) -> Arc<Self> {
        Arc::new(Self { stored })
    }

    /// Joins a group, which is created if it is missing. Given `settings` must fit an existing one.
    pub fn join(
        &self,
        principal: &Principal,
        topic: &StoredTopic,
        group: Group,
        settings: Option<GroupSettings>,
        presence: Presence,
    ) -> Pending<Joined> {
        absent()
    }

    /// A member's next messages, going on from its last poll. It waits up to `wait` while there are
    /// none and the member's partitions stay the same. What a dropped poll took is given again.
    pub fn poll(
        &self,
        topic: &StoredTopic,
        consumer: &ConsumerId,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Reading> {
        absent()
    }

    /// Stores the next offsets to read, and answers with the partitions that are not the committer's.
    pub fn commit(
        &self,
        topic: &StoredTopic,
        committer: Committer,
        next: Vec<Position>,
    ) -> Pending<Vec<u32>> {
        absent()
    }

    pub fn settle(
        &self,
        topic: &StoredTopic,
        consumer: &ConsumerId,
        settlement: Settlement,
    ) -> Pending<()> {
        absent()
    }

    pub fn leave(&self, topic: &StoredTopic, consumer: &ConsumerId) -> Pending<()> {
        absent()
    }

    /// One group, or all of the topic's, by name.
    pub fn describe(&self, topic: &StoredTopic, group: Option<Group>) -> Pending<Vec<GroupStatus>> {
        absent()
    }

    /// Succeeds if the group exists with these settings already.
    pub fn create(
        &self,
        principal: &Principal,
        topic: &StoredTopic,
        group: Group,
        settings: GroupSettings,
    ) -> Pending<GroupStatus> {
        absent()
    }

    /// Moves the commits of a group that has no members.
    pub fn reset(
        &self,
        topic: &StoredTopic,
        group: Group,
        partition: Option<u32>,
        to: Start,
    ) -> Pending<GroupStatus> {
        absent()
    }

    /// Deletes a group that has no members.
    pub fn delete(&self, topic: &StoredTopic, group: Group) -> Pending<()> {
        absent()
    }
}
