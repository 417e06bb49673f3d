//! The state of a stored topic's partitions.

use trefoil_proto::bus;

use crate::Topic;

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
