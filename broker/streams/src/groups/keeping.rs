//! What a queue needs of its group beyond what any client may ask, and what the group needs of it.

use std::sync::{Arc, Weak};

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use trefoil_core::model::{Group, Message};
use trefoil_proto::groups as pb;
use trefoil_proto::groups::request::Action;

use super::lanes::Errand;
use super::{Cause, ConsumerId, GroupStatus, Groups, about_group, offsets, statuses, wire};
use crate::stored::{Pending, StoredTopic};

#[derive(Debug, Clone, Copy)]
pub struct DeadLetter<'a> {
    pub offset: u64,
    pub publisher: &'a Arc<str>,
    pub message: Message<'a>,
    pub tries: u32,
    pub cause: Cause,
}

/// Acts at a topic's home for the groups whose settings ask for it.
pub trait Keeper: Send + Sync {
    /// The messages are settled once this succeeds, and else given again.
    fn take_dead(
        self: Arc<Self>,
        creator: &Arc<str>,
        topic: &StoredTopic,
        dead: &[DeadLetter],
    ) -> Pending<()>;

    /// The last consumer has gone.
    fn end_topic(self: Arc<Self>, topic: StoredTopic);
}

impl Groups {
    pub fn set_keeper(&self, keeper: Weak<dyn Keeper>) {
        self.home_client.homes.keeper.get_or_init(|| keeper);
    }

    /// The member no longer counts as a consumer, and keeps what it holds.
    pub fn stand_by(&self, topic: &StoredTopic, consumer: &ConsumerId) -> Pending<()> {
        let key = (topic.clone(), consumer.clone());
        Box::pin(self.enqueue(key, Errand::StandBy).map_ok(drop))
    }

    /// Drops a work queue's messages that nobody holds, and answers with its status before.
    pub fn purge(&self, topic: &StoredTopic, group: Group) -> Pending<GroupStatus> {
        self.detach(topic, |groups, topic| async move {
            let mut request = about_group(&group, Action::Purge(pb::Nothing {}))?;
            request.bounds = offsets::bounds(&groups.home_client.stored, &topic).await?;
            let answer = groups.home_client.ask(&topic, &request).await?;
            statuses(answer)?.pop().ok_or_else(wire::unreadable)
        })
    }

    /// Waits for what the topic's members have asked through this broker so far.
    pub async fn catch_up(&self, topic: &StoredTopic) {
        let busy: Vec<_> = {
            let members = self.members();
            let lanes = members.lanes.keys();
            lanes.filter(|key| key.0 == *topic).cloned().collect()
        };
        join_all(busy.into_iter().map(|key| self.enqueue(key, Errand::Mark))).await;
    }
}
