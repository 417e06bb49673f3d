//! Converts between the words of groups and the messages of `groups.proto`.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, Bytes};
use prost::Message;
use trefoil_core::model::{Refusal, TopicId};
use trefoil_log::{Batch, Records, Start};
use trefoil_proto::groups as pb;
use trefoil_proto::groups::answer::Outcome;

use super::rules::Answer;
use super::{
    Delivery, Gap, GroupSettings, GroupStatus, MemberStatus, Position, Progress, Reading, WorkQueue,
};

pub fn unreadable() -> Refusal {
    Refusal::Invalid("the brokers do not understand each other about this group".into())
}

pub fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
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
        }),
        trims: settings.trims,
        ends_topic: settings.ends_topic,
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
    })
}

/// The pieces of an answer. The records of a reading are shared, not copied.
pub fn encode_answer(answer: Answer) -> Vec<Bytes> {
    let mut pieces = vec![Bytes::new()];
    let outcome = match answer {
        Answer::Done => None,
        Answer::Joined(joined) => Some(Outcome::Joined(settings(&joined))),
        Answer::Reading(given) => Some(Outcome::Reading(reading(given, &mut pieces))),
        Answer::Refused(all) => Some(Outcome::Refused(pb::Partitions { all })),
        Answer::Statuses(all) => Some(Outcome::Statuses(pb::Statuses {
            all: all.into_iter().map(status).collect(),
        })),
    };
    let head = pb::Answer { outcome }.encode_to_vec();
    pieces[0] = [&(head.len() as u32).to_be_bytes()[..], &head]
        .concat()
        .into();
    pieces
}

pub fn decode_answer(mut bytes: Bytes) -> Result<Answer, Refusal> {
    let length = bytes.try_get_u32().ok();
    let head = length.and_then(|length| split(&mut bytes, length.into()));
    let head = head.and_then(|head| pb::Answer::decode(head).ok());
    let answer = match head.ok_or_else(unreadable)?.outcome {
        None => Some(Answer::Done),
        Some(Outcome::Joined(joined)) => settings_from(joined).map(Answer::Joined),
        Some(Outcome::Reading(given)) => reading_from(given, bytes).map(Answer::Reading),
        Some(Outcome::Refused(refused)) => Some(Answer::Refused(refused.all)),
        Some(Outcome::Statuses(statuses)) => {
            let all: Option<_> = statuses.all.into_iter().map(status_from).collect();
            all.map(Answer::Statuses)
        }
    };
    answer.ok_or_else(unreadable)
}

fn split(bytes: &mut Bytes, length: u64) -> Option<Bytes> {
    (length <= bytes.len() as u64).then(|| bytes.split_to(length as usize))
}

fn reading(reading: Reading, pieces: &mut Vec<Bytes>) -> pb::Reading {
    let gap = |gap: &Gap| pb::Gap {
        partition: gap.partition,
        asked: gap.asked,
        earliest: gap.earliest,
        latest: gap.latest,
    };
    let delivery = |delivery: &Delivery| {
        let batch = &delivery.batch;
        pieces.push(batch.records.bytes().clone());
        pb::Delivery {
            partition: delivery.partition,
            offset: batch.offset,
            timestamp: batch.timestamp,
            publisher: batch.publisher.to_string(),
            tries: delivery.tries,
            length: batch.records.bytes().len() as u64,
        }
    };
    pb::Reading {
        gaps: reading.gaps.iter().map(gap).collect(),
        deliveries: reading.deliveries.iter().map(delivery).collect(),
        next: positions(&reading.next),
    }
}

fn reading_from(reading: pb::Reading, mut records: Bytes) -> Option<Reading> {
    let gap = |gap: &pb::Gap| Gap {
        partition: gap.partition,
        asked: gap.asked,
        earliest: gap.earliest,
        latest: gap.latest,
    };
    let delivery = |delivery: pb::Delivery| {
        let records = Records::parse(split(&mut records, delivery.length)?)?;
        delivery.offset.checked_add(records.count() as u64)?;
        Some(Delivery {
            partition: delivery.partition,
            tries: delivery.tries,
            batch: Batch {
                offset: delivery.offset,
                timestamp: delivery.timestamp,
                publisher: delivery.publisher.into(),
                records,
            },
        })
    };
    Some(Reading {
        gaps: reading.gaps.iter().map(gap).collect(),
        deliveries: (reading.deliveries.into_iter().map(delivery)).collect::<Option<_>>()?,
        next: positions_from(reading.next),
    })
}

fn status(status: GroupStatus) -> pb::Status {
    let member = |member: MemberStatus| pb::status::Member {
        consumer: member.consumer.to_string(),
        name: member.name.to_string(),
        partitions: member.partitions,
        unsettled: member.unsettled,
    };
    let progress = |progress: &Progress| pb::status::Progress {
        committed: progress.committed,
        latest: progress.latest,
        lag: progress.lag,
    };
    pb::Status {
        name: status.name.to_string(),
        settings: Some(settings(&status.settings)),
        members: status.members.into_iter().map(member).collect(),
        progress: status.progress.iter().map(progress).collect(),
        dead: status.dead,
        ready: status.ready,
        consumers: status.consumers,
    }
}

fn status_from(status: pb::Status) -> Option<GroupStatus> {
    let member = |member: pb::status::Member| MemberStatus {
        consumer: member.consumer.into(),
        name: member.name.into(),
        partitions: member.partitions,
        unsettled: member.unsettled,
    };
    let progress = |progress: &pb::status::Progress| Progress {
        committed: progress.committed,
        latest: progress.latest,
        lag: progress.lag,
    };
    Some(GroupStatus {
        name: status.name.into(),
        settings: settings_from(status.settings?)?,
        members: status.members.into_iter().map(member).collect(),
        progress: status.progress.iter().map(progress).collect(),
        dead: status.dead,
        ready: status.ready,
        consumers: status.consumers,
    })
}
