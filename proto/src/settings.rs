//! What a durable topic is created with, and how safely it is written.

use std::num::NonZero;
use std::str::FromStr;
use std::time::Duration;

use crate::bus;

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
    /// Whether only each key's last message has to be kept.
    pub compact: bool,
    /// How a key picks its partition. It never changes.
    pub partitioner: Partitioner,
}

/// How a key picks its partition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Partitioner {
    /// By the CRC-32 (IEEE) of its bytes.
    #[default]
    Crc32,
    /// As Kafka's Java client does.
    Murmur2,
}

impl Partitioner {
    /// The partition of a key. Clients compute this too, so it can never change.
    pub fn partition_of(self, key: &[u8], partitions: u32) -> u32 {
        let hash = match self {
            Self::Crc32 => crc32fast::hash(key),
            Self::Murmur2 => murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff,
        };
        hash % partitions.max(1)
    }

    /// `crc32` or `murmur2`.
    pub fn name(self) -> &'static str {
        ["crc32", "murmur2"][self as usize]
    }

    /// The one with this number in `bus.proto`.
    pub fn numbered(number: i32) -> Option<Self> {
        [Self::Crc32, Self::Murmur2]
            .into_iter()
            .find(|it| *it as i32 == number)
    }
}

impl FromStr for Partitioner {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = (0..).map_while(Self::numbered).find(|it| it.name() == name);
        found.ok_or_else(|| format!("{name:?} is no partitioner; there are crc32 and murmur2"))
    }
}

/// Changes to a durable topic's settings. What is not set stays as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct SettingsChange {
    /// No fewer than it has.
    pub partitions: Option<u32>,
    /// `Some(None)` keeps messages for ever.
    pub retention: Option<Option<Duration>>,
    /// `Some(None)` lifts the limit.
    pub retention_bytes: Option<Option<u64>>,
    /// Turning it on also lifts the default retention, unless one is given.
    pub compact: Option<bool>,
}

impl SettingsChange {
    /// Sets the number of partitions.
    pub fn partitions(mut self, partitions: u32) -> Self {
        self.partitions = Some(partitions);
        self
    }

    /// Sets how long a message is kept. `None` and zero mean for ever.
    pub fn retention(mut self, retention: impl Into<Option<Duration>>) -> Self {
        self.retention = Some(retention.into());
        self
    }

    /// Sets how many bytes each partition keeps. `None` and zero mean no limit.
    pub fn retention_bytes(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.retention_bytes = Some(bytes.into());
        self
    }

    /// Turns compaction on or off.
    pub fn compact(mut self, compact: bool) -> Self {
        self.compact = Some(compact);
        self
    }

    /// What it makes of these settings.
    pub fn apply(self, old: DurableSettings) -> DurableSettings {
        let old = self.compact.map_or(old, |compact| old.compact(compact));
        DurableSettings {
            partitions: self.partitions.unwrap_or(old.partitions),
            retention: (self.retention.unwrap_or(old.retention)).filter(|time| !time.is_zero()),
            retention_bytes: (self.retention_bytes.unwrap_or(old.retention_bytes))
                .filter(|it| *it > 0),
            ..old
        }
    }
}

impl From<bus::Alter> for SettingsChange {
    fn from(given: bus::Alter) -> Self {
        Self {
            partitions: given.partitions,
            retention: given.retention_ms.map(|ms| Some(Duration::from_millis(ms))),
            retention_bytes: given.retention_bytes.map(Some),
            compact: given.compact,
        }
    }
}

impl From<SettingsChange> for bus::Alter {
    fn from(change: SettingsChange) -> Self {
        Self {
            partitions: change.partitions,
            retention_ms: change.retention.map(|it| it.map_or(0, millis)),
            retention_bytes: change.retention_bytes.map(|it| it.unwrap_or(0)),
            compact: change.compact,
            capture: None,
        }
    }
}

impl Default for DurableSettings {
    fn default() -> Self {
        Self {
            partitions: 3,
            retention: Some(Duration::from_secs(30 * 24 * 3600)),
            retention_bytes: None,
            compact: false,
            partitioner: Partitioner::default(),
        }
    }
}

impl DurableSettings {
    /// A memory topic's limits, shown as those of one partition. A queue's retention is the longest
    /// that the wire can spell, which means no limit.
    #[doc(hidden)]
    pub fn of_memory(retention: Duration, max_bytes: u64) -> Self {
        let retention = Some(retention).filter(|it| it.as_millis() < u64::MAX.into());
        (Self::default().partitions(1).retention(retention)).retention_bytes(max_bytes)
    }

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

    /// Sets whether it is compacted. Turning that on lifts the default retention, so that no key
    /// goes unless a retention is given, after this.
    pub fn compact(mut self, compact: bool) -> Self {
        if compact && !self.compact && self.retention == Self::default().retention {
            self.retention = None;
        }
        self.compact = compact;
        self
    }

    /// Sets how a key picks its partition.
    pub fn partitioner(mut self, partitioner: Partitioner) -> Self {
        self.partitioner = partitioner;
        self
    }
}

impl From<bus::DurableSettings> for DurableSettings {
    fn from(given: bus::DurableSettings) -> Self {
        let (default, retention) = (
            Self::default().compact(given.compact),
            given.retention_ms.map(Duration::from_millis),
        );
        Self {
            partitions: NonZero::new(given.partitions).map_or(default.partitions, NonZero::get),
            retention: (retention.or(default.retention)).filter(|time| !time.is_zero()),
            retention_bytes: Some(given.retention_bytes).filter(|bytes| *bytes > 0),
            compact: given.compact,
            partitioner: Partitioner::numbered(given.partitioner).unwrap_or_default(),
        }
    }
}

impl From<DurableSettings> for bus::DurableSettings {
    fn from(settings: DurableSettings) -> Self {
        Self {
            partitions: settings.partitions,
            retention_ms: Some(settings.retention.map_or(0, millis)),
            retention_bytes: settings.retention_bytes.unwrap_or(0),
            compact: settings.compact,
            partitioner: settings.partitioner as i32,
            capture: Vec::new(),
        }
    }
}

/// When a message counts as written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// The producer's broker has it. There is no offset, and a failure may lose, repeat or reorder it.
    Arrival,
    /// The partition's leader has it, in memory. Otherwise as [`Acks::Arrival`].
    Leader,
    /// It is synced on a majority of the replicas.
    #[default]
    Quorum,
    /// It is synced on every replica.
    All,
}

impl Acks {
    /// Whether the answer says that the message is on disk.
    pub fn promises_storage(self) -> bool {
        matches!(self, Self::Quorum | Self::All)
    }
}

impl From<Acks> for bus::Acks {
    fn from(acks: Acks) -> Self {
        [Self::Arrival, Self::Leader, Self::Quorum, Self::All][acks as usize]
    }
}

/// Rounded up, since on the wire 0 means no limit.
pub fn millis(time: Duration) -> u64 {
    time.as_nanos()
        .div_ceil(1_000_000)
        .try_into()
        .unwrap_or(u64::MAX)
}
