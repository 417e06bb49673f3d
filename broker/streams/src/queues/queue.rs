//! A queue: its topic, its settings, and the group that they call for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use trefoil_core::catalogue::Catalogue;
use trefoil_core::model::{Principal, Refusal, Room, Subject, TopicId};
use trefoil_log::Start;
use trefoil_proto::queues as pb;
pub use trefoil_proto::queues::queue::Overflow;

use super::host::queue_name;
use super::{Error, Queues, VirtualHost};
pub use crate::groups::QUEUE_GROUP as GROUP;
use crate::groups::{GroupSettings, GroupStatus, NOT_SHARED, WorkQueue};

use crate::stored::StoredTopic;

/// A queue that looks full is asked again after pauses that double up to this.
const LONGEST_LOOK: Duration = Duration::from_millis(64);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct QueueSettings {
    pub durable: bool,
    /// Only its connection may use it, and it goes with that.
    pub exclusive: bool,
    /// It goes with its last consumer.
    pub auto_delete: bool,
    /// `classic` or `quorum`, which are kept alike.
    pub queue_type: Option<String>,
    pub dead_letter_exchange: Option<String>,
    /// Replaces the routing key of dead letters.
    pub dead_letter_key: Option<Vec<u8>>,
    /// How often a message may be requeued.
    pub delivery_limit: Option<u32>,
    /// How long a message may wait.
    pub message_ttl_ms: Option<u64>,
    /// It goes once it has been unused for so long.
    pub expires_ms: Option<u64>,
    /// How many messages may wait.
    pub max_messages: Option<u64>,
    /// How many bytes of their bodies may.
    pub max_bytes: Option<u64>,
    /// What happens beyond those.
    pub overflow: Overflow,
    /// Higher priorities go out first, up to this one.
    pub max_priority: u8,
    /// Only one consumer is served at a time.
    pub single_consumer: bool,
    /// A dead letter that no queue takes waits until one does.
    pub keeps_unroutable_dead: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueStatus {
    pub name: Arc<str>,
    /// Those that wait to be delivered.
    pub messages: u64,
    pub consumers: u32,
}

#[derive(Debug, Clone)]
pub struct Queue {
    pub name: Arc<str>,
    pub topic: StoredTopic,
    pub attributes: pb::Queue,
}

impl QueueSettings {
    /// Checks them, for a queue that `connection` declares.
    pub(super) fn attributes(
        self,
        principal: &Principal,
        connection: u64,
    ) -> Result<pb::Queue, Error> {
        let refuse = |why: &str| Err(Error::Precondition(why.into()));
        let quorum = match self.queue_type.as_deref() {
            None | Some("classic") => false,
            Some("quorum") => true,
            Some(other) => {
                let other = Refusal::excerpt(other.as_bytes());
                return refuse(&format!(
                    "queue type {other:?} is not supported: use classic or quorum"
                ));
            }
        };
        if quorum && (!self.durable || self.exclusive || self.auto_delete) {
            return refuse("a quorum queue is durable, and neither exclusive nor auto-delete");
        }
        if self.dead_letter_key.is_some() && self.dead_letter_exchange.is_none() {
            return refuse("a dead-letter routing key needs a dead-letter exchange");
        }
        let exchange_bytes = self.dead_letter_exchange.as_ref().map(String::len);
        if exchange_bytes.max(self.dead_letter_key.as_ref().map(Vec::len)) > Some(u8::MAX.into()) {
            return refuse("a dead-letter exchange and routing key have at most 255 bytes");
        }
        Ok(pb::Queue {
            declarer: principal.user_name().map(str::to_owned),
            durable: self.durable,
            owner: self.exclusive.then_some(connection),
            auto_delete: self.auto_delete,
            quorum,
            dead_letter_exchange: self.dead_letter_exchange,
            dead_letter_key: self.dead_letter_key.map(Bytes::from),
            delivery_limit: self.delivery_limit,
            message_ttl_ms: self.message_ttl_ms,
            expires_ms: self.expires_ms,
            max_messages: self.max_messages,
            max_bytes: self.max_bytes,
            overflow: self.overflow.into(),
            max_priority: self.max_priority.into(),
            single_consumer: self.single_consumer,
            keeps_unroutable_dead: self.keeps_unroutable_dead,
        })
    }
}

impl Queue {
    /// The queue whose topic this is. An exchange's delayed messages are one too.
    pub fn at(catalogue: &Catalogue, id: &TopicId) -> Option<Self> {
        let topic = catalogue.stored(id)?;
        let noted = catalogue.definition(&Subject::Attributes(id.clone()))?;
        Some(Self {
            name: queue_name(id).map_or_else(|| id.to_name(), Arc::from),
            topic,
            attributes: pb::Queue::decode(&noted.value[..]).ok()?,
        })
    }

    pub fn group_settings(&self) -> GroupSettings {
        let attributes = &self.attributes;
        GroupSettings {
            start: Start::Earliest,
            queue: Some(WorkQueue {
                ack_timeout: None,
                max_tries: attributes.delivery_limit.map(|most| most.saturating_add(1)),
                dead_letter_topic: None,
                hands_over_dead: attributes.dead_letter_exchange.is_some(),
                message_ttl: attributes.message_ttl_ms.map(Duration::from_millis),
                ignores_ttl: !self.topic.id.is_queue(),
                max_priority: attributes.max_priority.try_into().unwrap_or(u8::MAX),
                max_messages: attributes.max_messages,
                max_bytes: attributes.max_bytes,
                drops_head: attributes.overflow() == Overflow::DropHead
                    && attributes.max_messages.or(attributes.max_bytes).is_some(),
                single_consumer: attributes.single_consumer,
            }),
            trims: true,
            ends_topic: attributes.auto_delete,
            is_live: false,
            expires: attributes.expires_ms.map(Duration::from_millis),
        }
    }

    pub fn locked(&self) -> Error {
        let name = &self.name;
        Error::Locked(format!(
            "cannot obtain exclusive access to locked queue {name:?}"
        ))
    }

    pub fn check_is_like(&self, asked: &pb::Queue) -> Result<(), Error> {
        let current = &self.attributes;
        if current.owner != asked.owner {
            return Err(self.locked());
        }
        let [current, asked] = [current, asked].map(|it| {
            let kind = if it.quorum { "quorum" } else { "classic" };
            let (exchange, key) = (&it.dead_letter_exchange, &it.dead_letter_key);
            [
                ("durable", it.durable.to_string()),
                ("auto_delete", it.auto_delete.to_string()),
                ("x-queue-type", format!("{kind:?}")),
                ("x-dead-letter-exchange", format!("{exchange:?}")),
                ("x-dead-letter-routing-key", format!("{key:?}")),
                ("x-delivery-limit", format!("{:?}", it.delivery_limit)),
                ("x-message-ttl", format!("{:?}", it.message_ttl_ms)),
                ("x-expires", format!("{:?}", it.expires_ms)),
                ("x-max-length", format!("{:?}", it.max_messages)),
                ("x-max-length-bytes", format!("{:?}", it.max_bytes)),
                ("x-overflow", format!("{:?}", it.overflow())),
                ("x-max-priority", it.max_priority.to_string()),
                ("x-single-active-consumer", it.single_consumer.to_string()),
                (
                    "x-dead-letter-strategy",
                    if it.keeps_unroutable_dead {
                        "at-least-once"
                    } else {
                        "at-most-once"
                    }
                    .into(),
                ),
            ]
        });
        Error::compare("queue", &self.name, &current, &asked)
    }

    /// Puts what its topic or its group says into the words of queues.
    pub fn explain(&self, why: Refusal) -> Error {
        let name = &self.name;
        match why {
            Refusal::NoSuchTopic(_) | Refusal::NotStored(_) => Error::missing("queue", name),
            Refusal::Fenced => Error::NotFound(format!(
                "queue {name:?} has given this consumer up, having lost touch with its broker"
            )),
            Refusal::GroupConflict { why, .. } if why == NOT_SHARED => {
                Error::Denied(format!("queue {name:?} in exclusive use"))
            }
            other => Error::Core(other),
        }
    }

    pub fn status_from(&self, group: &GroupStatus) -> QueueStatus {
        QueueStatus {
            name: self.name.clone(),
            messages: group.ready,
            consumers: group.consumers,
        }
    }
}

impl Queues {
    pub fn has_queue(&self, host: &VirtualHost, name: &str) -> bool {
        host.queue_topic(name)
            .is_ok_and(|id| self.queue_at(&id).is_some())
    }

    pub(super) fn stored_topic(&self, id: &TopicId) -> Option<StoredTopic> {
        self.stored.hub.lock().node.catalogue().stored(id)
    }

    pub fn queue_at(&self, id: &TopicId) -> Option<Queue> {
        self.stored.hub.catalogue(|it| Queue::at(it, id))
    }

    /// How much more a queue takes. One that cannot say leaves the refusing to its topic.
    pub async fn room(&self, id: &TopicId) -> Room {
        let asking = async {
            let (queue, mut pause) = (self.queue_at(id)?, Duration::from_millis(1));
            let pb::Queue {
                max_messages,
                max_bytes,
                ..
            } = queue.attributes;
            loop {
                self.groups.catch_up(&queue.topic).await;
                let status = self
                    .groups
                    .describe(&queue.topic, Some(GROUP.into()))
                    .await
                    .ok()?
                    .pop()?;
                let left =
                    |most: Option<u64>, used| most.map_or(u64::MAX, |it| it.saturating_sub(used));
                let room = Room {
                    messages: left(max_messages, status.ready),
                    bytes: left(max_bytes, status.ready_bytes),
                };
                // What waits may only be on its way to a consumer that has credit.
                let is_crowded = room.messages == 0 || room.bytes < status.ready_bytes;
                if !is_crowded || status.ready == 0 || status.consumers == 0 || pause > LONGEST_LOOK
                {
                    return Some(room);
                }
                tokio::time::sleep(pause).await;
                pause *= 2;
            }
        };
        asking.await.unwrap_or(Room {
            messages: u64::MAX,
            bytes: u64::MAX,
        })
    }

    /// It counts what consumers here have settled so far, and makes the group if that is missing.
    pub(super) async fn status(
        &self,
        principal: &Principal,
        queue: &Queue,
    ) -> Result<QueueStatus, Error> {
        self.groups.catch_up(&queue.topic).await;
        let (principal, settings) = (
            principal.entrusted_with(&queue.topic.id),
            queue.group_settings(),
        );
        let group = (self.groups).create(&principal, &queue.topic, GROUP.into(), settings);
        Ok(queue.status_from(&group.await.map_err(|why| queue.explain(why))?))
    }
}
