//! What is said to a log and what it answers, whether it is in memory or on disk.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;
pub use trefoil_proto::settings::Acks;

use crate::{Message, Records};

/// Messages that one publisher stored together, at consecutive offsets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredBatch {
    /// That of the first message.
    pub offset: u64,
    /// Unix nanoseconds. Within a partition it never falls.
    pub timestamp: i64,
    /// Who wrote them.
    pub publisher: Arc<str>,
    /// At least one.
    pub records: Records,
}

impl StoredBatch {
    /// The offset after the last message.
    pub fn end(&self) -> u64 {
        self.offset + self.records.count() as u64
    }

    /// Its messages, each with its offset.
    pub fn messages(&self) -> impl Iterator<Item = (u64, Message<'_>)> {
        (self.offset..).zip(self.records.iter())
    }

    /// Those of its messages that have these offsets, if there are any.
    pub fn part(&self, offsets: std::ops::Range<u64>) -> Option<Self> {
        let (start, end) = (offsets.start.max(self.offset), offsets.end.min(self.end()));
        let position = |offset| (offset - self.offset) as usize;
        (start < end).then(|| Self {
            offset: start,
            timestamp: self.timestamp,
            publisher: self.publisher.clone(),
            records: self.records.slice(position(start)..position(end)),
        })
    }

    /// Its messages at these rising offsets, as runs.
    pub fn parts(&self, offsets: impl Iterator<Item = u64>) -> Vec<Self> {
        let single = offsets.map(|offset| offset..offset + 1);
        let runs = single.coalesce(|a, b| {
            if a.end == b.start {
                Ok(a.start..b.end)
            } else {
                Err((a, b))
            }
        });
        let mut rest = self.clone();
        let take = |run: std::ops::Range<u64>| {
            rest.cut_to(run.start);
            rest.part(run)
        };
        runs.filter_map(take).collect()
    }

    /// Drops the messages before `offset`.
    pub fn cut_to(&mut self, offset: u64) {
        if offset > self.offset {
            let skipped = (offset - self.offset) as usize;
            (self.offset, self.records) = (offset, self.records.slice(skipped..usize::MAX));
        }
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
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

impl Limits {
    /// These only find an offset and the bounds.
    pub const NOTHING: Self = Self {
        records: 0,
        bytes: 0,
    };
    /// One message, whatever its size.
    pub const ONE: Self = Self {
        records: 1,
        bytes: 0,
    };
}

/// What is left of a read's limits.
#[derive(Debug, Clone, Copy)]
pub struct PageRoom {
    left: Limits,
    /// The first message is taken whatever its size.
    is_untouched: bool,
}

impl PageRoom {
    /// For an empty page.
    pub fn new(left: Limits) -> Self {
        let is_untouched = true;
        Self { left, is_untouched }
    }

    /// No messages, once a batch has been cut.
    pub fn left(&self) -> Limits {
        self.left
    }

    /// As much of the front of `batch` as fits. Nothing fits behind a batch that was cut.
    /// One that fits whole is charged its encoded size, which spares a look at each message.
    pub fn take(&mut self, batch: StoredBatch) -> Option<StoredBatch> {
        let (count, bytes) = (batch.records.count(), batch.records.bytes().len());
        if count > self.left.records || bytes > self.left.bytes {
            return self.take_exactly(batch);
        }
        self.is_untouched = false;
        self.left.records -= count;
        self.left.bytes -= bytes;
        Some(batch)
    }

    /// Likewise, with each message charged its own size.
    pub fn take_exactly(&mut self, mut batch: StoredBatch) -> Option<StoredBatch> {
        let (count, offered) = (batch.records.count(), batch.records.iter());
        let fitting = offered.take(self.left.records).take_while(|message| {
            let fits = std::mem::take(&mut self.is_untouched) || message.size() <= self.left.bytes;
            self.left.bytes = self.left.bytes.saturating_sub(message.size());
            fits
        });
        let fitting = fitting.count();
        self.left.records = if fitting < count {
            0
        } else {
            self.left.records - count
        };
        batch.records = batch.records.slice(0..fitting);
        (fitting > 0).then_some(batch)
    }
}

/// What one read of a partition gave.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Page {
    /// Where reading began. If that is after the offset asked for, messages have been missed.
    pub from: u64,
    /// In order, and cut to keep the limits. An offset that they pass over was compacted away.
    pub batches: Vec<StoredBatch>,
    /// Where to read on.
    pub next: u64,
    /// They may be newer than the batches.
    pub bounds: Bounds,
}

impl Page {
    /// With no messages, at `offset`.
    pub fn empty(offset: u64, bounds: Bounds) -> Self {
        Self {
            from: offset,
            batches: Vec::new(),
            next: offset,
            bounds,
        }
    }

    /// Its messages, each with its offset.
    pub fn messages(&self) -> impl Iterator<Item = (u64, Message<'_>)> {
        self.batches.iter().flat_map(StoredBatch::messages)
    }
}

/// What makes the repeat of an append harmless.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Producer {
    /// Random, or the hash of an idempotency key.
    pub id: u128,
    /// Counts its appends to one partition, from 0.
    pub sequence: u64,
    /// A higher one starts the sequence afresh, and shuts the lower ones out.
    pub epoch: u32,
    /// The sequence is Kafka's: it counts messages, wraps at 2^31, and may begin anywhere.
    pub counts_messages: bool,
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
    /// It is stored only if its first message's key has not been written at or after this offset.
    pub if_unchanged_since: Option<u64>,
}

impl Append {
    /// Unconditional, and answered once it is synced on a majority.
    pub fn new(publisher: Arc<str>, records: Records, patience: Duration) -> Self {
        Self {
            publisher,
            records,
            acks: Acks::Quorum,
            producer: None,
            patience,
            if_unchanged_since: None,
        }
    }
}

/// One unbroken time in which this broker is a topic's home. Later ones are greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub u64);

/// What a home knows of its topic's table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TableVersion {
    /// That of the home.
    pub epoch: Epoch,
    /// Where the table's log ended. Without it, an edit holds whatever others have come before.
    pub end: Option<u64>,
}

impl From<Epoch> for TableVersion {
    fn from(epoch: Epoch) -> Self {
        Self { epoch, end: None }
    }
}

/// Sets a row of a table, or without a value removes it.
pub type RowEdit = (Bytes, Option<Bytes>);

/// A table's rows, sorted by key.
pub type LoadedTable = (TableVersion, Vec<(Bytes, Bytes)>);

/// From where to read, how much, and how long to wait while there is nothing.
pub type Wanted = (Start, (Limits, Duration));

/// A key's last record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Found {
    /// Where it is.
    pub offset: u64,
    /// Whether it deletes the key.
    pub is_null: bool,
}

/// What to look up in a partition.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KeyQuery {
    /// Without any, it only asks where the partition ends.
    pub keys: Vec<Bytes>,
    /// Whether to read their records too, which spares a second turn of a thread.
    pub reads: bool,
}

/// Where some keys of a partition were last written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lookup {
    /// For each key.
    pub found: Vec<Option<Found>>,
    /// If they were asked for: each value's record, unless it has been removed meanwhile.
    pub records: Vec<StoredBatch>,
    /// All before this offset has been looked at.
    pub latest: u64,
}
