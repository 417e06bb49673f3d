//! What a durable topic is created with, and how safely it is written.

use std::num::NonZero;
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
}

impl From<bus::DurableSettings> for DurableSettings {
    fn from(given: bus::DurableSettings) -> Self {
        let (default, retention) = (
            Self::default(),
            given.retention_ms.map(Duration::from_millis),
        );
        Self {
            partitions: NonZero::new(given.partitions).map_or(default.partitions, NonZero::get),
            retention: (retention.or(default.retention)).filter(|time| !time.is_zero()),
            retention_bytes: Some(given.retention_bytes).filter(|bytes| *bytes > 0),
        }
    }
}

impl From<DurableSettings> for bus::DurableSettings {
    fn from(settings: DurableSettings) -> Self {
        Self {
            partitions: settings.partitions,
            retention_ms: Some(settings.retention.map_or(0, millis)),
            retention_bytes: settings.retention_bytes.unwrap_or(0),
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
