//! The core's replies and notices as protobuf frames.

use bytes::{Bytes, BytesMut};
use prost::Message;
use trefoil_adapter::metrics;
use trefoil_adapter::model::{Ending, Notice, NoticeKind, Refusal, Reply, TopicInfo};
use trefoil_proto::PROTO_VERSION;
use trefoil_proto::bus::response::Payload;
use trefoil_proto::bus::{self, ErrorCode, notice::Kind};

/// A longer list of topics goes on in further frames.
const PAGE_BYTES: usize = 32 * 1024;

pub fn put(id: u64, payload: Payload, out: &mut BytesMut) {
    trefoil_proto::frame::put(&bus::Response::new(id, payload), out);
}

pub fn frame(id: u64, payload: Payload) -> Bytes {
    trefoil_proto::frame::of(&bus::Response::new(id, payload))
}

pub fn put_reply(id: u64, reply: Reply, out: &mut BytesMut) {
    match reply {
        Reply::Done => put(id, Payload::Ack(bus::Ack::default()), out),
        Reply::Stored {
            partition,
            offset,
            requests,
        } => {
            for (id, offset) in requests
                .into_iter()
                .zip(offset..)
                .filter(|(id, _)| *id != 0)
            {
                let position = Some(bus::Position { partition, offset });
                put(id, Payload::Ack(bus::Ack { position }), out);
            }
        }
        Reply::Confirmed(requests) => {
            (requests.into_iter()).for_each(|id| put_reply(id, Reply::Done, out))
        }
        Reply::Refused(refusal) => put(id, Payload::Err(error_of(&refusal)), out),
        Reply::Metrics(all) => put(id, Payload::Metrics(metrics::to_wire(all)), out),
        Reply::Topics(topics) => put_topics(id, &topics, out),
        Reply::Listing(mut topics) => {
            topics.sort_unstable_by(|a, b| a.id.cmp(&b.id));
            put_topics(id, &topics, out);
        }
    }
}

fn put_topics(id: u64, all: &[TopicInfo], out: &mut BytesMut) {
    let page = |topics, more| Payload::Topics(bus::Topics { topics, more });
    let (mut topics, mut size) = (Vec::new(), 0);
    for next in all.iter().map(topic) {
        if size >= PAGE_BYTES {
            put(id, page(std::mem::take(&mut topics), true), out);
            size = 0;
        }
        size += next.encoded_len();
        topics.push(next);
    }
    put(id, page(topics, false), out);
}

pub fn put_notice(notice: &Notice, out: &mut BytesMut) {
    let (kind, missed) = match notice.kind {
        NoticeKind::Unsubscribed => (Kind::Unsubscribed, 0),
        NoticeKind::Ended(Ending::Deleted) => (Kind::TopicDeleted, 0),
        NoticeKind::Ended(Ending::PublisherGone | Ending::PublisherReplaced) => {
            (Kind::PublisherGone, 0)
        }
        NoticeKind::Ended(Ending::BrokerLost) => (Kind::BrokerLost, 0),
        NoticeKind::Ended(Ending::IdConflict) => (Kind::IdConflict, 0),
        NoticeKind::Missed(count) => (Kind::Missed, count),
        NoticeKind::AtRisk => (Kind::Missed, 0),
        NoticeKind::Subscribers => (Kind::Subscribers, 0),
    };
    let notice = bus::Notice {
        kind: kind.into(),
        topic: Some(topic(&notice.topic)),
        missed,
        ends_subscription: notice.ends_subscription,
        may_return: matches!(
            notice.kind,
            NoticeKind::Ended(Ending::BrokerLost | Ending::PublisherReplaced)
        ),
    };
    put(0, Payload::Notice(notice), out);
}

pub fn topic(topic: &TopicInfo) -> bus::Topic {
    bus::Topic {
        id: topic.id.as_str().to_owned(),
        name: topic.name.to_string(),
        publisher: topic.publisher.as_deref().unwrap_or_default().to_owned(),
        subscribers: topic.subscribers,
        owner: topic.owner,
        memory: topic.memory.map(|limits| bus::MemoryLimits {
            retention_ms: limits.retention.as_millis() as u64,
            max_bytes: limits.max_bytes as u64,
        }),
        durable: topic.durable.map(|settings| bus::DurableSettings {
            capture: topic
                .capture
                .iter()
                .map(|it| it.as_str().to_owned())
                .collect(),
            ..settings.into()
        }),
    }
}

/// What every answer to a handshake has.
pub fn shakehand() -> bus::Shakehand {
    bus::Shakehand {
        proto_version: PROTO_VERSION,
        server_version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    }
}

pub fn refused_handshake(id: u64, error: bus::Error) -> Bytes {
    let mut shakehand = shakehand();
    shakehand.error = Some(error);
    frame(id, Payload::Shakehand(shakehand))
}

pub fn error_of(refusal: &Refusal) -> bus::Error {
    let code = match refusal {
        Refusal::BadId { .. } | Refusal::BadOptions { .. } => ErrorCode::BadRequest,
        Refusal::Forbidden(_) | Refusal::BadLogin(_) => ErrorCode::NotAllowed,
        Refusal::Reserved(_) => ErrorCode::ReservedTopicName,
        Refusal::NoSuchTopic(_) | Refusal::NoSuchName(_) => ErrorCode::TopicDoesNotExist,
        Refusal::Exists(_) | Refusal::ExistsLive(_) => ErrorCode::TopicExists,
        Refusal::NotOwner(_) | Refusal::NotDeclared(_) => ErrorCode::NotAPublisher,
        Refusal::OpenTopic(_) | Refusal::Replaced => ErrorCode::NotAllowed,
        Refusal::NotSubscribed(_) => ErrorCode::NotSubscribed,
        Refusal::NoSubscribers(_) => ErrorCode::NoSubscribers,
        Refusal::TooLong { .. }
        | Refusal::TooMany { .. }
        | Refusal::Full { .. }
        | Refusal::OutOfDescriptors(_)
        | Refusal::QueueFull
        | Refusal::OverQuota(_)
        | Refusal::Backlog => ErrorCode::LimitExceeded,
        Refusal::NotStored(_) | Refusal::NotCompacted(_) | Refusal::Invalid(_) => {
            ErrorCode::BadRequest
        }
        Refusal::NoSuchGroup(..) => ErrorCode::GroupDoesNotExist,
        Refusal::GroupConflict { .. } => ErrorCode::GroupConflict,
        Refusal::Fenced | Refusal::OldEpoch => ErrorCode::Fenced,
        Refusal::ConditionFailed(_) => ErrorCode::ConditionFailed,
        Refusal::OutOfSequence { .. } => ErrorCode::OutOfSequence,
        Refusal::Disk(_) => ErrorCode::StorageFailed,
        Refusal::Deposed
        | Refusal::Unavailable(_)
        | Refusal::Unconfirmed
        | Refusal::ShuttingDown
        | Refusal::Kicked
        | Refusal::Left => ErrorCode::Unavailable,
    };
    bus::Error::new(code, refusal.to_string())
}
