//! The groups that are the broker's own, which clients may not make, move or delete.

use trefoil_core::model::{QUEUE_PREFIX, Refusal, TopicId};

/// The group that knows which of a queue's messages are acknowledged.
pub const QUEUE_GROUP: &str = "queue";

/// Refuses any group on one of the broker's own topics, whose tables hold other things.
pub(super) fn check_topic(topic: &TopicId) -> Result<(), Refusal> {
    if !topic.is_reserved() {
        return Ok(());
    }
    Err(Refusal::Forbidden(format!(
        "topic {topic:?} is the broker's own, and has no groups; to end an MQTT session, connect \
         with a clean start, and to remove a retained message, publish an empty one"
    )))
}

/// Whether a client may make, reset or delete this group.
pub fn check_is_clients(topic: &TopicId, group: &str) -> Result<(), Refusal> {
    check_topic(topic)?;
    match topic.is_queue() || topic.delayed_for().is_some() {
        true if group == QUEUE_GROUP => Err(Refusal::Forbidden(format!(
            "group {group:?} is part of the queue {:?}, and cannot be made, reset or deleted \
             by itself; declare, purge or delete the queue instead",
            topic.as_str().trim_start_matches(QUEUE_PREFIX)
        ))),
        _ => Ok(()),
    }
}
