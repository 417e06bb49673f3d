//! What is said to a log and what it answers, whether it is in memory or on disk.

use std::sync::Arc;
use std::time::Duration;

use crate::Records;

/// The partition of a key. Clients compute this too, so it can never change.
pub fn partition_of(key: &[u8], partitions: u32) -> u32 {
    crc32fast::hash(key) % partitions.max(1)
}

/// Messages that one publisher stored together, at consecutive offsets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch {
    /// That of the first message.
    pub offset: u64,
    /// Unix nanoseconds. Within a partition it never falls.
    pub timestamp: i64,
    /// Who wrote them.
    pub publisher: Arc<str>,
    /// At least one.
    pub records: Records,
}

impl Batch {
    /// The offset after the last message.
    pub fn end(&self) -> u64 {
        self.offset + self.records.count() as u64
    }

    /// The messages from `offset` on that fit `left`, from which they are deducted. The first of
    /// a page fits whatever its size.
    pub fn part(self, offset: u64, left: &mut Limits, mut is_first: bool) -> Option<Self> {
        let skipped = offset.saturating_sub(self.offset) as usize;
        let fitting = self.records.iter().skip(skipped).take(left.records);
        let count = (fitting.take_while(|message| {
            let fits = std::mem::take(&mut is_first) || message.size() <= left.bytes;
            left.bytes = left.bytes.saturating_sub(message.size());
            fits
        }))
        .count();
        left.records -= count;
        (count > 0).then(|| Self {
            offset,
            records: self.records.slice(skipped..skipped + count),
            ..self
        })
    }
}

/// What a partition holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The oldest offset kept.
    pub earliest: u64,
    /// The offset that the next message gets.
    pub latest: u64,
    /// The room that it takes.
    pub bytes: u64,
}

/// Where reading begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Start {
    /// At the oldest message kept.
    #[default]
    Earliest,
    /// After the newest message.
    Latest,
    /// At this offset, or at the oldest one if this is no longer kept.
    Offset(u64),
    /// At the first message stored at or after these Unix nanoseconds.
    Time(i64),
}

/// How much one read may give.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// 0 only finds the offset of a [`Start`].
    pub records: usize,
    /// The first message is given whatever its size.
    pub bytes: usize,
}

/// What one read of a partition gave.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Page {
    /// Consecutive, and cut to begin at the start and to keep the limits.
    pub batches: Vec<Batch>,
    /// Where to read on.
    pub next: u64,
    /// An offset below `earliest` was asked for if messages have been missed.
    pub bounds: Bounds,
}

/// How safe messages are when their writer is answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Acks {
    /// The first broker has them.
    Arrival,
    /// The partition's leader has them, in memory.
    Leader,
    /// They are synced on a majority of the replicas.
    #[default]
    Quorum,
    /// They are synced on every replica.
    All,
}

/// What makes the repeat of an append harmless.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Producer {
    /// Random, or the hash of an idempotency key.
    pub id: u128,
    /// Counts its appends to one partition, from 0.
    pub sequence: u64,
}

/// Messages for one partition, to be stored all or none.
#[derive(Debug, Clone)]
pub struct Append {
    /// Who writes them.
    pub publisher: Arc<str>,
    /// At least one.
    pub records: Records,
    /// When to answer.
    pub acks: Acks,
    /// Set if the writer may repeat this.
    pub producer: Option<Producer>,
    /// How long to keep trying while the partition has no leader.
    pub patience: Duration,
}
