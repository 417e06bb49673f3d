//! How a producer batches, and what it waits for.

use std::time::Duration;

pub use trefoil_proto::settings::Acks;

use crate::options::LONGEST;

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
