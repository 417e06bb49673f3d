//! A stored topic's settings, and the state of its partitions.

use std::time::Duration;

use trefoil_proto::bus;

use super::millis;
use crate::Topic;

/// How a durable topic is divided, and how much it keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct DurableSettings {
    /// How many partitions it has: 3 by default.
    pub partitions: u32,
    /// How long a message is kept: 30 days by default, and `None` for ever.
    pub retention: Option<Duration>,
    /// How many bytes each partition keeps: by default, no limit.
    pub retention_bytes: Option<u64>,
}

impl Default for DurableSettings {
    fn default() -> Self {
        Self {
            partitions: 3,
            retention: Some(Duration::from_secs(30 * 24 * 3600)),
            retention_bytes: None,
        }
    }
}

impl DurableSettings {
    /// Sets the number of partitions.
    pub fn partitions(mut self, partitions: u32) -> Self {
        self.partitions = partitions;
        self
    }

    /// Sets how long a message is kept. `None` and zero mean for ever.
    pub fn retention(mut self, retention: impl Into<Option<Duration>>) -> Self {
        self.retention = retention.into();
        self
    }

    /// Sets how many bytes each partition keeps. `None` and zero mean no limit.
    pub fn retention_bytes(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.retention_bytes = bytes.into();
        self
    }

    pub(crate) fn from_wire(settings: bus::DurableSettings) -> Self {
        let retention = settings.retention_ms.map(Duration::from_millis);
        Self {
            partitions: settings.partitions,
            retention: retention
                .or(Self::default().retention)
                .filter(|time| !time.is_zero()),
            retention_bytes: Some(settings.retention_bytes).filter(|bytes| *bytes > 0),
        }
    }

    pub(super) fn to_wire(self) -> bus::DurableSettings {
        bus::DurableSettings {
            partitions: self.partitions,
            retention_ms: Some(self.retention.map_or(0, millis)),
            retention_bytes: self.retention_bytes.unwrap_or(0),
        }
    }
}

/// A stored topic and its partitions.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDetails {
    /// The topic, with its settings.
    pub topic: Topic,
    /// In order. A memory topic has one.
    pub partitions: Vec<PartitionDetails>,
    /// Whether the call that gave this has created the topic.
    pub created: bool,
}

/// Where a partition is, and what it holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionDetails {
    /// Its number, from 0.
    pub partition: u32,
    /// `HOST:PORT` of its leader. While there is none, the figures are 0.
    pub leader: Option<String>,
    /// The brokers that have a copy.
    pub replicas: Vec<String>,
    /// The oldest offset kept.
    pub earliest: u64,
    /// The offset that the next message gets.
    pub latest: u64,
    /// The size of what is kept.
    pub bytes: u64,
}

impl TopicDetails {
    pub(super) fn from_wire(details: bus::TopicDetails) -> Self {
        let partition = |wire: bus::PartitionDetails| PartitionDetails {
            partition: wire.partition,
            leader: Some(wire.leader).filter(|leader| !leader.is_empty()),
            replicas: wire.replicas,
            earliest: wire.earliest,
            latest: wire.latest,
            bytes: wire.bytes,
        };
        Self {
            topic: Topic::from_wire(details.topic.unwrap_or_default()),
            partitions: details.partitions.into_iter().map(partition).collect(),
            created: details.created,
        }
    }
}
