//! Converts between the words of groups and the messages of `groups.proto`.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use trefoil_core::model::{Refusal, StoredTopic, TopicId};
use trefoil_log::{Start, wire_as, wire_enum, wire_struct};
use trefoil_proto::groups as pb;
pub use trefoil_proto::settings::millis;

use super::model::{
    Delivery, GroupAnswer, GroupSettings, GroupStatus, MemberStatus, Position, Progress, Reading,
    WorkQueue,
};

pub fn unreadable() -> Refusal {
    Refusal::Invalid("the brokers do not understand each other about this group".into())
}

pub fn positions(all: &[Position]) -> Vec<pb::Position> {
    let position = |&(partition, offset): &Position| pb::Position { partition, offset };
    all.iter().map(position).collect()
}

pub fn positions_from(all: Vec<pb::Position>) -> Vec<Position> {
    all.iter().map(|it| (it.partition, it.offset)).collect()
}

pub fn span((partition, Range { start, end }): (u32, Range<u64>)) -> pb::Span {
    pb::Span {
        partition,
        start,
        end,
    }
}

pub fn spans_from(all: Vec<pb::Span>) -> Vec<(u32, Range<u64>)> {
    let span = |it: &pb::Span| (it.partition, it.start..it.end);
    all.iter().map(span).collect()
}

pub fn settings(settings: &GroupSettings) -> pb::Settings {
    pb::Settings {
        start: match settings.start {
            Start::Earliest => None,
            Start::Latest => Some(pb::settings::Start::Latest(pb::Nothing {})),
            Start::Offset(offset) => Some(pb::settings::Start::Offset(offset)),
            Start::Time(time) => Some(pb::settings::Start::Time(time)),
        },
        queue: settings.queue.as_ref().map(|queue| pb::WorkQueue {
            ack_timeout_ms: queue.ack_timeout.map(millis),
            max_tries: queue.max_tries,
            dead_letter_topic: (queue.dead_letter_topic.as_ref()).map(|id| id.as_str().into()),
            hands_over_dead: queue.hands_over_dead,
            message_ttl_ms: queue.message_ttl.map(millis),
            ignores_ttl: queue.ignores_ttl,
            max_priority: queue.max_priority.into(),
            max_messages: queue.max_messages,
            max_bytes: queue.max_bytes,
            drops_head: queue.drops_head,
            single_consumer: queue.single_consumer,
        }),
        trims: settings.trims,
        ends_topic: settings.ends_topic,
        is_live: settings.is_live,
        expires_ms: settings.expires.map(millis),
    }
}

pub fn settings_from(settings: pb::Settings) -> Option<GroupSettings> {
    let queue = |queue: pb::WorkQueue| {
        let target = (queue.dead_letter_topic).map(|id| TopicId::plain(id.as_bytes()));
        target.transpose().map(|dead_letter_topic| WorkQueue {
            ack_timeout: queue.ack_timeout_ms.map(Duration::from_millis),
            max_tries: queue.max_tries,
            dead_letter_topic,
            hands_over_dead: queue.hands_over_dead,
            message_ttl: queue.message_ttl_ms.map(Duration::from_millis),
            ignores_ttl: queue.ignores_ttl,
            max_priority: queue.max_priority.try_into().unwrap_or(u8::MAX),
            max_messages: queue.max_messages,
            max_bytes: queue.max_bytes,
            drops_head: queue.drops_head,
            single_consumer: queue.single_consumer,
        })
    };
    Some(GroupSettings {
        start: match settings.start {
            None => Start::Earliest,
            Some(pb::settings::Start::Latest(_)) => Start::Latest,
            Some(pb::settings::Start::Offset(offset)) => Start::Offset(offset),
            Some(pb::settings::Start::Time(time)) => Start::Time(time),
        },
        queue: settings.queue.map(queue).transpose().ok()?,
        trims: settings.trims,
        ends_topic: settings.ends_topic,
        is_live: settings.is_live,
        expires: settings.expires_ms.map(Duration::from_millis),
    })
}

wire_as! {
    GroupSettings,
    Bytes,
    |it| settings(it).encode_to_vec().into(),
    |bytes| settings_from(Message::decode(bytes).ok()?)
}
wire_struct!(Delivery: partition, batch, tries);
wire_struct!(Reading: gaps, deliveries, next);
wire_struct!(MemberStatus: consumer, name, partitions, unsettled, broker, oldest, oldest_timestamp, client);
wire_struct!(Progress: committed, latest, lag);
wire_struct!(GroupStatus: name, settings, members, progress, notes, dead, ready, ready_bytes, consumers);
wire_enum!(GroupAnswer:
    0 => Done {},
    1 => Joined { 0: settings },
    2 => Reading { 0: reading },
    3 => Refused { 0: partitions },
    4 => Statuses { 0: all },
);

/// A request about one topic's groups.
#[derive(Clone)]
pub struct GroupCall(pub StoredTopic, pub pb::Request);

wire_as! {
    GroupCall,
    (StoredTopic, Bytes),
    |it| (it.0.clone(), it.1.encode_to_vec().into()),
    |(topic, bytes)| Some(GroupCall(topic, Message::decode(bytes).ok()?))
}
