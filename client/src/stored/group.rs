//! A group's settings, members and progress.

use std::time::Duration;

use trefoil_proto::bus;

use super::{Start, saturated};
use trefoil_proto::settings::millis;

/// What a group is made with.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct GroupSettings {
    /// Where a new group begins.
    pub start: Start,
    /// Set if the members share messages, rather than partitions.
    pub queue: Option<WorkQueue>,
}

impl GroupSettings {
    /// Sets where a new group begins.
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// Makes the group a work queue.
    pub fn queue(mut self, queue: WorkQueue) -> Self {
        self.queue = Some(queue);
        self
    }

    pub(super) fn from_wire(settings: bus::GroupSettings) -> Self {
        Self {
            start: Start::from_wire(settings.start),
            queue: settings.queue.map(WorkQueue::from_wire),
        }
    }

    pub(super) fn to_wire(&self) -> bus::GroupSettings {
        bus::GroupSettings {
            start: Some(self.start.to_wire()),
            queue: self.queue.as_ref().map(WorkQueue::to_wire),
        }
    }
}

/// How a work queue treats messages that are not done.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct WorkQueue {
    /// After this a message that is not settled goes out again: 30 s by default.
    pub ack_timeout: Option<Duration>,
    /// After so many deliveries a message is dead: by default, never.
    pub max_tries: Option<u32>,
    /// Where dead messages go. By default they are only counted.
    pub dead_letter_topic: Option<String>,
}

impl Default for WorkQueue {
    fn default() -> Self {
        Self {
            ack_timeout: Some(Duration::from_secs(30)),
            max_tries: None,
            dead_letter_topic: None,
        }
    }
}

impl WorkQueue {
    /// Sets how long a member may hold a message. `None` and zero mean for as long as it lives.
    pub fn ack_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.ack_timeout = timeout.into();
        self
    }

    /// Sets after how many deliveries a message is dead.
    pub fn max_tries(mut self, tries: u32) -> Self {
        self.max_tries = Some(tries);
        self
    }

    /// Sets the stored topic to which dead messages go.
    pub fn dead_letter_topic(mut self, topic: impl Into<String>) -> Self {
        self.dead_letter_topic = Some(topic.into());
        self
    }

    fn from_wire(queue: bus::WorkQueue) -> Self {
        let timeout = queue
            .ack_timeout_ms
            .map(|ms| Duration::from_millis(ms.into()));
        Self {
            ack_timeout: timeout
                .or(Self::default().ack_timeout)
                .filter(|time| !time.is_zero()),
            max_tries: Some(queue.max_tries).filter(|tries| *tries > 0),
            dead_letter_topic: Some(queue.dead_letter_topic).filter(|id| !id.is_empty()),
        }
    }

    fn to_wire(&self) -> bus::WorkQueue {
        bus::WorkQueue {
            ack_timeout_ms: Some(saturated(self.ack_timeout.map_or(0, millis))),
            max_tries: self.max_tries.unwrap_or(0),
            dead_letter_topic: self.dead_letter_topic.clone().unwrap_or_default(),
        }
    }
}

/// A group on a stored topic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Unique within its topic.
    pub name: String,
    /// What it was made with.
    pub settings: GroupSettings,
    /// Who is reading now.
    pub members: Vec<GroupMember>,
    /// How far it has come in each partition.
    pub partitions: Vec<GroupPartition>,
    /// How many messages of a work queue have died.
    pub dead: u64,
}

/// A consumer in a group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupMember {
    /// The id that the group gave it.
    pub consumer: String,
    /// Its client's name.
    pub name: String,
    /// The partitions that it has.
    pub partitions: Vec<u32>,
    /// How many messages of a work queue it holds.
    pub unsettled: u64,
    /// Its client's protocol, name and address, if it is connected.
    pub client: Option<String>,
    /// The message that it has held longest, or the first that it has not committed.
    pub oldest: Option<super::Position>,
    /// When that was stored, in Unix nanoseconds.
    pub oldest_timestamp: Option<i64>,
}

/// A group's progress in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupPartition {
    /// The partition's number.
    pub partition: u32,
    /// The next offset to read. In a work queue, the oldest that is not settled.
    pub committed: u64,
    /// The offset that the next message gets.
    pub latest: u64,
    /// Messages that are kept, and neither committed nor settled.
    pub lag: u64,
}

impl Group {
    /// The lag of all partitions together.
    pub fn lag(&self) -> u64 {
        let lags = self.partitions.iter().map(|partition| partition.lag);
        lags.fold(0, u64::saturating_add)
    }

    pub(super) fn from_wire(group: bus::Group) -> Self {
        let member = |wire: bus::group::Member| GroupMember {
            consumer: wire.consumer,
            name: wire.name,
            partitions: wire.partitions,
            unsettled: wire.unsettled,
            client: wire.client,
            oldest: wire.oldest.map(|it| super::Position {
                partition: it.partition,
                offset: it.offset,
            }),
            oldest_timestamp: wire.oldest.and_then(|it| it.timestamp),
        };
        let partition = |wire: bus::GroupPartition| GroupPartition {
            partition: wire.partition,
            committed: wire.committed,
            latest: wire.latest,
            lag: wire.lag,
        };
        Self {
            name: group.name,
            settings: GroupSettings::from_wire(group.settings.unwrap_or_default()),
            members: group.members.into_iter().map(member).collect(),
            partitions: group.partitions.into_iter().map(partition).collect(),
            dead: group.dead,
        }
    }
}
