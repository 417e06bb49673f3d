//! How a producer batches, and what it waits for.

use std::time::Duration;

use trefoil_proto::bus;

use crate::options::LONGEST;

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
    /// The lower levels answer before a sequence is checked, so one lost batch would silently
    /// doom all that follow.
    pub(super) fn is_idempotent(self) -> bool {
        matches!(self, Self::Quorum | Self::All)
    }

    pub(super) fn to_wire(self) -> bus::Acks {
        match self {
            Self::Arrival => bus::Acks::Arrival,
            Self::Leader => bus::Acks::Leader,
            Self::Quorum => bus::Acks::Quorum,
            Self::All => bus::Acks::All,
        }
    }
}

/// A topic to write, with options. Plain text converts to one with the defaults.
#[derive(Debug, Clone)]
#[must_use]
pub struct ProducerOptions {
    pub(super) topic: String,
    pub(super) acks: Acks,
    pub(super) linger: Duration,
    pub(super) batch_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) delivery_timeout: Duration,
}

impl ProducerOptions {
    /// The defaults, for the stored topic with this id.
    pub fn new(topic: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            acks: Acks::default(),
            linger: Duration::from_millis(2),
            batch_bytes: 256 << 10,
            buffer_bytes: 16 << 20,
            delivery_timeout: Duration::from_secs(30),
        }
    }

    /// When a message counts as written: [`Acks::Quorum`] by default.
    pub fn acks(mut self, acks: Acks) -> Self {
        self.acks = acks;
        self
    }

    /// How long a batch waits for more messages: 2 ms by default.
    pub fn linger(mut self, time: Duration) -> Self {
        self.linger = time.min(LONGEST);
        self
    }

    /// The size at which a batch goes out at once: 256 KiB by default.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.batch_bytes = bytes;
        self
    }

    /// How much may be unacknowledged before sending waits: 16 MiB by default.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes.max(1);
        self
    }

    /// How long a message is tried, after its linger: 30 s by default.
    pub fn delivery_timeout(mut self, time: Duration) -> Self {
        self.delivery_timeout = time.min(LONGEST);
        self
    }
}

impl<T: Into<String>> From<T> for ProducerOptions {
    fn from(topic: T) -> Self {
        Self::new(topic)
    }
}
