//! What clients are told about topics.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

pub use trefoil_proto::settings::{DurableSettings, Partitioner, SettingsChange};

use super::{Incarnation, TopicId};

/// A topic as a listing shows it.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct TopicInfo {
    pub id: TopicId,
    pub name: Arc<str>,
    /// The owner's name, unless the topic is open.
    pub publisher: Option<Arc<str>>,
    /// A hash of the owner's instance; 0 if the topic is open.
    pub owner: u64,
    /// Subscriptions in the whole network, those by pattern included.
    pub subscribers: u32,
    /// Set for a memory topic.
    pub memory: Option<MemoryLimits>,
    /// Set for a durable topic.
    pub durable: Option<DurableSettings>,
    /// The ids and patterns whose messages it keeps.
    pub capture: Vec<TopicId>,
}

/// One holder of an id that stores its messages. It equals itself whatever settings it had when
/// it was found.
#[derive(Debug, Clone, Eq)]
pub struct StoredTopic {
    pub id: TopicId,
    pub incarnation: Incarnation,
    /// 1 for a memory topic.
    pub partitions: u32,
    pub is_durable: bool,
    pub is_compacted: bool,
    pub is_capturing: bool,
    pub partitioner: Partitioner,
    /// How many partitions it had before each growth.
    pub former_partitions: Vec<u32>,
}

impl PartialEq for StoredTopic {
    fn eq(&self, other: &Self) -> bool {
        (self.incarnation, self.is_durable, &self.id)
            == (other.incarnation, other.is_durable, &other.id)
    }
}

impl Hash for StoredTopic {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.id, self.incarnation).hash(state);
    }
}

impl StoredTopic {
    pub fn in_memory(id: &TopicId, incarnation: Incarnation) -> Self {
        Self {
            id: id.clone(),
            incarnation,
            partitions: 1,
            is_durable: false,
            is_compacted: false,
            is_capturing: false,
            partitioner: Partitioner::default(),
            former_partitions: Vec::new(),
        }
    }

    pub fn durable(id: &TopicId, incarnation: Incarnation, settings: DurableSettings) -> Self {
        Self {
            partitions: settings.partitions,
            is_durable: true,
            is_compacted: settings.compact,
            partitioner: settings.partitioner,
            ..Self::in_memory(id, incarnation)
        }
    }

    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> u32 {
        self.partitioner.partition_of(key, self.partitions)
    }

    /// Each partition that a key has had. Some may repeat.
    pub fn partitions_of(&self, key: &[u8]) -> impl Iterator<Item = u32> {
        let counts = self.former_partitions.iter().chain([&self.partitions]);
        counts.map(|&count| self.partitioner.partition_of(key, count))
    }

    /// Whether these sorted partitions are all that it had before some growth.
    pub fn has_outgrown(&self, partitions: impl ExactSizeIterator<Item = u32>) -> bool {
        let count = partitions.len() as u32;
        self.former_partitions.contains(&count) && partitions.eq(0..count)
    }
}

/// How much a memory topic keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemoryLimits {
    /// A message is kept at least this long.
    pub retention: Duration,
    /// With this much kept, producers wait.
    pub max_bytes: usize,
}

impl MemoryLimits {
    pub const DEFAULT_BYTES: usize = 64 << 20;
}

impl TopicInfo {
    /// Describes an id or a pattern of which nothing else is known.
    pub fn bare(id: TopicId) -> Self {
        Self {
            name: id.to_name(),
            id,
            ..Self::default()
        }
    }

    /// About how much memory this takes on its way to a client.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.id.as_str().len() + self.name.len()
    }
}

/// Why a topic ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Deleted,
    PublisherGone,
    /// The owner connected again, and its old connection's topics went.
    PublisherReplaced,
    BrokerLost,
    IdConflict,
}

/// News of a topic, in order with its messages.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub topic: TopicInfo,
    pub ends_subscription: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoticeKind {
    Unsubscribed,
    Ended(Ending),
    /// So many messages were skipped; 0 if that cannot be known.
    Missed(u64),
    /// Messages may have been missed, but none that is known to have been acknowledged. It is not
    /// worth the connection of a subscriber that can be told in no other way.
    AtRisk,
    /// The topic's count of subscribers has changed.
    Subscribers,
}
