//! Making a queue, or finding it, while other brokers may be making or deleting it too.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::time::{Instant, sleep};
use trefoil_core::model::{
    Definition, DurableSettings, Edit, MemoryLimits, Principal, Refusal, Subject, TopicId,
};
use trefoil_proto::queues as pb;

use super::dead_letters::may_pass_on_dead;
use super::{Error, QueueStatus, Queues};

/// How long a topic without attributes is taken for a queue that another broker is making.
const MAKING_TIME: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(10);
/// How often a queue may go away under one declaration.
const ATTEMPTS: usize = 4;
/// One memory queue may take the broker's budget for memory topics divided by this.
const BUDGET_SHARES: usize = 4;

fn kept_until_settled() -> DurableSettings {
    DurableSettings::default().partitions(1).retention(None)
}

impl Queues {
    pub(super) async fn declare_queue(
        &self,
        principal: &Principal,
        id: &TopicId,
        asked: &pb::Queue,
    ) -> Result<QueueStatus, Error> {
        principal.may_describe(id)?;
        for _ in 0..ATTEMPTS {
            if self.queue_at(id).is_none() {
                may_pass_on_dead(principal, id, asked)?;
                self.make(&principal.entrusted_with(id), id, asked).await?;
            }
            let Some(queue) = self.queue_at(id) else {
                continue;
            };
            let fit = queue.check_is_like(asked);
            // One that does not fit may yet be on its way out, by itself or with its broker.
            if queue.topic.is_durable && !queue.attributes.auto_delete {
                fit.clone()?;
            }
            if queue.topic.is_durable {
                self.stored.enforce().await;
            }
            match self.status(principal, &queue).await {
                Err(Error::NotFound(_)) => self.remove(&queue.topic).await?,
                // Its broker does not answer, so it cannot be said to be in use.
                Err(silent @ Error::Core(Refusal::Unavailable(_))) => return Err(silent),
                status => return fit.and(status),
            }
        }
        let why = format!("queue {id:?} is deleted as fast as it is declared; try again");
        Err(Refusal::Unavailable(why).into())
    }

    async fn make(
        &self,
        principal: &Principal,
        id: &TopicId,
        asked: &pb::Queue,
    ) -> Result<(), Error> {
        let value = Bytes::from(asked.encode_to_vec());
        let is_durable = asked.durable && asked.owner.is_none();
        let made = if is_durable {
            self.stored.create(principal, id, kept_until_settled())
        } else {
            let limits = MemoryLimits {
                retention: Duration::MAX,
                max_bytes: self.stored.hub.config.total_memory_topic_bytes / BUDGET_SHARES,
            };
            (self.stored).create_memory(principal, id, limits, value.clone())
        };
        match made.await {
            Ok(true) if is_durable => {}
            Ok(true) | Err(Refusal::NoSuchTopic(_)) => return Ok(()),
            Ok(false) | Err(Refusal::Exists(_)) => {
                if self.await_other_maker(id).await {
                    return Ok(());
                }
                let topic = self.stored.hub.lock().node.catalogue().describe(id);
                match topic.map(|topic| topic.durable) {
                    None => return Ok(()),
                    // Its maker may have been killed between the two steps.
                    Some(found) if is_durable && found == Some(kept_until_settled()) => {}
                    Some(_) => {
                        let why = format!("topic {id:?} exists already, and is no queue");
                        return Err(Error::Precondition(why));
                    }
                }
            }
            Err(why) => return Err(why.into()),
        }
        let attributes = Definition {
            subject: Subject::Attributes(id.clone()),
            value,
            is_durable,
        };
        match self
            .stored
            .define(principal, vec![Edit::Set(attributes)])
            .await
        {
            Ok(()) | Err(Refusal::NoSuchTopic(_)) => Ok(()),
            Err(why) => Err(why.into()),
        }
    }

    /// Answers whether the topic has become a queue.
    async fn await_other_maker(&self, id: &TopicId) -> bool {
        let deadline = Instant::now() + MAKING_TIME;
        while self.queue_at(id).is_none() {
            if self.stored_topic(id).is_none() || Instant::now() >= deadline {
                return false;
            }
            sleep(LOOK_INTERVAL).await;
        }
        true
    }
}
