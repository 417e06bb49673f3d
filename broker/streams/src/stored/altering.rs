//! Changing a stored topic that is in use, and following such changes.

use std::sync::Arc;

use futures_util::future::try_join_all;
use trefoil_core::model::{Principal, Refusal, SettingsChange, TopicId};
use trefoil_log::Start;

use super::{Details, Pending, Right, Stored, StoredTopic, chosen_partitions};
use crate::cursor::Cursor;

impl Stored {
    /// Changes a durable topic's settings and what it captures, and answers once every reachable
    /// broker has them.
    pub fn alter(
        self: &Arc<Self>,
        principal: &Principal,
        id: &TopicId,
        change: SettingsChange,
        capture: Option<&[String]>,
    ) -> Pending<Details> {
        let (this, found) = (self.clone(), self.find_to_change(principal, id, "alter"));
        let capture = capture
            .map(|it| self.capture(principal, id, it))
            .transpose();
        self.hub.detach(async move {
            let (mut topic, capture) = (found?, capture?);
            if !topic.is_durable {
                let why = format!(
                    "topic {:?} is in memory, and keeps the limits that it was declared with",
                    topic.id
                );
                return Err(Refusal::Invalid(why));
            }
            this.in_storage(|it| it.alter(&topic, change, capture))
                .await?;
            this.refresh(&mut topic);
            this.details(&topic).await
        })
    }

    /// Removes the messages before a place, in one partition or else in all.
    pub fn trim_before(
        self: &Arc<Self>,
        principal: &Principal,
        id: &TopicId,
        only: Option<u32>,
        start: Start,
    ) -> Pending<Details> {
        let (this, found) = (self.clone(), self.find_to_change(principal, id, "trim"));
        self.hub.detach(async move {
            let topic = found?;
            let partitions = chosen_partitions(&topic, only)?;
            let trim = async |partition| {
                let place = this.locate(&topic, Cursor { partition, start }).await?;
                this.trim(&topic, partition, place.next.min(place.bounds.latest))
                    .await
            };
            try_join_all(partitions.map(trim)).await?;
            this.details(&topic).await
        })
    }

    /// Either change can remove messages, and so takes what deleting does.
    fn find_to_change(
        &self,
        principal: &Principal,
        id: &TopicId,
        verb: &str,
    ) -> Result<StoredTopic, Refusal> {
        let topic = self.find(principal, id, Right::Write)?;
        if let Some(queue) = id
            .split_host()
            .1
            .strip_prefix(trefoil_core::model::QUEUE_PREFIX)
        {
            return Err(Refusal::Forbidden(format!(
                "cannot {verb} topic {id:?}, which is part of the queue {queue:?}; purge or delete the queue instead"
            )));
        }
        principal.may_remove(verb, id, topic.is_durable)?;
        Ok(topic)
    }

    /// Gives a topic its present settings, and says whether it has grown.
    pub fn refresh(&self, topic: &mut StoredTopic) -> bool {
        let now = self.hub.stored_topic(&topic.id).filter(|it| it == topic);
        now.is_some_and(|now| std::mem::replace(topic, now).partitions < topic.partitions)
    }

    /// Completes with the topic once it has more partitions than this.
    pub fn growth(
        self: &Arc<Self>,
        topic: &StoredTopic,
    ) -> impl Future<Output = StoredTopic> + use<> {
        let (this, mut topic) = (self.clone(), topic.clone());
        async move {
            loop {
                let altered = this.hub.alterations.notified();
                if this.refresh(&mut topic) {
                    return topic;
                }
                altered.await;
            }
        }
    }
}
