//! Protobuf's words for stored topics and groups as the core's, and back.

use std::ops::Range;
use std::time::Duration;

use prost::Message as _;
use trefoil_adapter::groups::{GroupSettings, GroupStatus, Position, WorkQueue};
use trefoil_adapter::model::{
    DurableSettings, Message, Partitioner, Refusal, TopicId, check_sizes,
};
use trefoil_adapter::reading::{self, ACK_TIMEOUT, LoneReader};
use trefoil_adapter::stored::{Details, StoredTopic};
use trefoil_log::{Acks, Records, RecordsBuilder, Start};
use trefoil_proto::bus::{self, start::At, stored_response::Answer};

use crate::responses;

fn unless_zero(ms: u64) -> Option<Duration> {
    (ms > 0).then(|| Duration::from_millis(ms))
}

pub fn acks(number: i32) -> Result<Acks, Refusal> {
    match bus::Acks::try_from(number) {
        Ok(bus::Acks::Quorum) => Ok(Acks::Quorum),
        Ok(bus::Acks::Arrival) => Ok(Acks::Arrival),
        Ok(bus::Acks::Leader) => Ok(Acks::Leader),
        Ok(bus::Acks::All) => Ok(Acks::All),
        Err(_) => Err(Refusal::Invalid(format!(
            "acknowledgement level {number} is not known to this broker"
        ))),
    }
}

pub fn start(given: Option<bus::Start>) -> Start {
    match given.and_then(|start| start.at) {
        None | Some(At::Latest(false)) => Start::Earliest,
        Some(At::Latest(true)) => Start::Latest,
        Some(At::Offset(offset)) => Start::Offset(offset),
        Some(At::Timestamp(unix_ns)) => Start::Time(unix_ns),
    }
}

/// Positions in the topic, at most one in each partition.
pub fn positions(topic: &StoredTopic, given: &[bus::Position]) -> Result<Vec<Position>, Refusal> {
    let all = given.iter().map(|at| (at.partition, at.offset)).collect();
    reading::check_positions(topic, all)
}

/// Runs of consecutive offsets.
pub fn ranges(
    topic: &StoredTopic,
    given: &[bus::Position],
) -> Result<Vec<(u32, Range<u64>)>, Refusal> {
    let all = given.iter().map(|at| (at.partition, at.offset)).collect();
    reading::ranges(topic, all)
}

/// A reader without a group, at its beginning.
pub fn reader(
    topic: &StoredTopic,
    (from, is_all): (&[bus::Position], bool),
    start: Start,
    partition: Option<u32>,
) -> Result<LoneReader, Refusal> {
    if from.is_empty() {
        return LoneReader::starting(topic, partition, start);
    }
    let from = reading::going_on(&positions(topic, from)?);
    Ok(LoneReader::new(topic, from, !is_all))
}

pub fn settings(given: bus::DurableSettings) -> Result<DurableSettings, Refusal> {
    let unknown = || {
        Refusal::Invalid(format!(
            "partitioner {} is not known to this broker",
            given.partitioner
        ))
    };
    Partitioner::numbered(given.partitioner).ok_or_else(unknown)?;
    Ok(given.into())
}

/// The messages of a frame of about so many `bytes`, if none is too large.
pub fn records(
    given: &[bus::NewRecord],
    bytes: usize,
    max_data: usize,
) -> Result<Records, Refusal> {
    let (mut records, mut headers) = (RecordsBuilder::with_capacity(bytes), Vec::new());
    for record in given {
        headers.clear();
        if let Some(given) = &record.headers {
            given.encode_raw(&mut headers);
        }
        let message = Message {
            data: &record.data,
            key: &record.key,
            headers: &headers,
        };
        check_sizes(&message, max_data)?;
        records.push(&message);
    }
    Ok(records.finish())
}

pub fn group_settings(given: bus::GroupSettings) -> Result<GroupSettings, Refusal> {
    let queue = given.queue.map(|queue| {
        let dead = queue.dead_letter_topic.as_bytes();
        Ok(WorkQueue {
            ack_timeout: (queue.ack_timeout_ms)
                .map_or(Some(ACK_TIMEOUT), |ms| unless_zero(ms.into())),
            max_tries: (queue.max_tries > 0).then_some(queue.max_tries),
            dead_letter_topic: (!dead.is_empty())
                .then(|| TopicId::plain(dead))
                .transpose()?,
            ..WorkQueue::default()
        })
    });
    Ok(GroupSettings {
        start: start(given.start),
        queue: queue.transpose()?,
        ..GroupSettings::default()
    })
}

pub fn wire_settings(settings: &GroupSettings) -> bus::GroupSettings {
    let at = match settings.start {
        Start::Earliest => At::Latest(false),
        Start::Latest => At::Latest(true),
        Start::Offset(offset) => At::Offset(offset),
        Start::Time(unix_ns) => At::Timestamp(unix_ns),
    };
    let ms = |time: Duration| time.as_millis().try_into().unwrap_or(u32::MAX);
    bus::GroupSettings {
        start: Some(bus::Start { at: Some(at) }),
        queue: settings.queue.as_ref().map(|queue| bus::WorkQueue {
            ack_timeout_ms: Some(queue.ack_timeout.map_or(0, ms)),
            max_tries: queue.max_tries.unwrap_or(0),
            dead_letter_topic: (queue.dead_letter_topic.as_ref())
                .map_or_else(String::new, |id| id.as_str().to_owned()),
        }),
    }
}

pub fn details(details: &Details, created: bool) -> Answer {
    let partitions = details.partitions.iter().zip(0..);
    let partitions = partitions.map(|(details, partition)| bus::PartitionDetails {
        partition,
        leader: details.leader.as_deref().unwrap_or_default().to_owned(),
        replicas: details.replicas.iter().map(|at| at.to_string()).collect(),
        earliest: details.bounds.earliest,
        latest: details.bounds.latest,
        bytes: details.bounds.bytes,
    });
    Answer::Details(bus::TopicDetails {
        topic: Some(responses::topic(&details.topic)),
        partitions: partitions.collect(),
        created,
    })
}

pub fn groups(all: impl IntoIterator<Item = GroupStatus>) -> Answer {
    Answer::Groups(bus::Groups {
        all: all.into_iter().map(group).collect(),
    })
}

fn group(status: GroupStatus) -> bus::Group {
    let members = status.members.into_iter().map(|member| bus::group::Member {
        consumer: member.consumer.to_string(),
        name: member.name.to_string(),
        partitions: member.partitions,
        unsettled: member.unsettled,
        client: member.client,
        oldest: member.oldest.map(|(partition, offset)| bus::group::Oldest {
            partition,
            offset,
            timestamp: member.oldest_timestamp,
        }),
    });
    let partitions = status.progress.iter().zip(0..);
    let partitions = partitions.map(|(progress, partition)| bus::GroupPartition {
        partition,
        committed: progress.committed,
        latest: progress.latest,
        lag: progress.lag,
    });
    bus::Group {
        name: status.name.to_string(),
        settings: Some(wire_settings(&status.settings)),
        members: members.collect(),
        partitions: partitions.collect(),
        dead: status.dead,
    }
}
