//! What clients have been told, and the checks that all later answers agree with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use trefoil_log::{Message, Page, Records, Retention};

use super::groups::Group;
use super::keyed::KeyedModel;
use crate::{Epoch, Settings, TopicKey};

/// Between any two brokers.
const CLOCK_ERROR: Duration = Duration::from_millis(100);
/// Retention is applied this soon.
const RETENTION_LAG: Duration = Duration::from_secs(15);
/// More than a batch takes besides its messages.
const FRAMING_BYTES: u64 = 200;
/// More than any batch takes.
const BATCH_BYTES: u64 = 40_000;

/// What is wrong.
pub type Verdict = Result<(), String>;

macro_rules! demand {
    ($condition:expr, $($why:tt)+) => {
        if !$condition {
            return Err(format!($($why)+));
        }
    };
}
pub(super) use demand;

/// Which message this is. It decides all of the message's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub writer: u8,
    pub batch: u16,
    pub position: u8,
}

impl Label {
    pub fn batch(writer: u8, batch: u16) -> impl Iterator<Item = Self> {
        (0..=(batch % 3) as u8).map(move |position| Self {
            writer,
            batch,
            position,
        })
    }

    fn size(self) -> usize {
        4 * [1, 30, 2, 400, 5, 1, 3000][usize::from(self.batch % 7)]
    }

    fn data(self) -> Vec<u8> {
        let [high, low] = self.batch.to_be_bytes();
        [self.writer, high, low, self.position].repeat(self.size() / 4)
    }

    fn of(data: &[u8]) -> Option<Self> {
        let &[writer, high, low, position] = data.first_chunk()?;
        let label = Self {
            writer,
            batch: u16::from_be_bytes([high, low]),
            position,
        };
        (label.data() == data).then_some(label)
    }
}

pub fn records(writer: u8, batch: u16) -> Records {
    let data: Vec<_> = Label::batch(writer, batch).map(Label::data).collect();
    let messages = data.iter().map(|data| Message {
        data,
        ..Message::default()
    });
    Records::of(&messages.collect::<Vec<_>>())
}

/// One partition.
#[derive(Debug, Default)]
pub struct Log {
    retention: Retention,
    /// When each batch was first sent.
    sent: BTreeMap<(u8, u16), Instant>,
    /// When each offset was first known to be taken.
    learned: BTreeMap<u64, Instant>,
    /// Retention has rightly removed all before this, at some replica.
    expired: u64,
    /// Every message that was acknowledged or read.
    known: BTreeMap<u64, Label>,
    offsets: BTreeMap<Label, u64>,
    timestamps: BTreeMap<u64, i64>,
    /// Batches that their writer gave up on, which may arrive after later ones.
    pub abandoned: BTreeSet<(u8, u16)>,
    pub trim_asked: u64,
    pub trim_done: u64,
}

impl Log {
    pub fn new(settings: Settings) -> Self {
        let (age, bytes) = (settings.retention, settings.retention_bytes);
        Self {
            retention: Retention { age, bytes },
            ..Self::default()
        }
    }

    pub fn sending(&mut self, writer: u8, batch: u16) {
        self.sent.entry((writer, batch)).or_insert(Instant::now());
    }

    /// Whether retention can have removed all before `earliest`, going by the last that is known.
    fn may_have_expired(&self, earliest: u64) -> bool {
        let Some((&offset, label)) = self.known.range(..earliest).next_back() else {
            return self.retention != Retention::default();
        };
        if offset < self.trim_asked.max(self.expired) {
            return self.retention != Retention::default();
        }
        let age = self.sent[&(label.writer, label.batch)].elapsed() + CLOCK_ERROR;
        let first = offset - u64::from(label.position);
        let labels = (self.sent.keys()).flat_map(|&(writer, batch)| Label::batch(writer, batch));
        let later = labels.filter(|label| self.offsets.get(label).is_none_or(|it| *it >= first));
        let bytes: u64 = later.map(|it| it.size() as u64 + FRAMING_BYTES).sum();
        self.retention.age.is_some_and(|limit| age >= limit)
            || self.retention.bytes.is_some_and(|limit| bytes > limit)
    }

    /// Whether a replica has yet to remove what was trimmed, or is beyond the retention.
    pub fn keeps_too_much(&self, page: &Page) -> bool {
        let (Retention { age, bytes }, bounds) = (self.retention, page.bounds);
        let oldest = self.learned.get(&bounds.earliest).map(Instant::elapsed);
        bounds.earliest < self.trim_done
            || age.is_some_and(|limit| oldest > Some(limit + RETENTION_LAG))
            || bytes.is_some_and(|limit| bounds.bytes > limit + BATCH_BYTES)
    }

    /// The offset after the last message known.
    pub fn end(&self) -> u64 {
        self.known
            .last_key_value()
            .map_or(0, |(offset, _)| offset + 1)
    }

    pub fn acknowledged(&mut self, writer: u8, batch: u16, first: u64) -> Verdict {
        (Label::batch(writer, batch).zip(first..))
            .try_for_each(|(label, offset)| self.learn(offset, label))
    }

    /// Checks the answer to a read from `start`.
    pub fn read(&mut self, start: u64, page: &Page) -> Verdict {
        let earliest = page.bounds.earliest;
        if earliest > self.trim_asked.max(self.expired) {
            demand!(
                self.may_have_expired(earliest),
                "all before {earliest} is lost"
            );
            self.expired = earliest;
        }
        let mut next = start.max(earliest);
        for batch in &page.batches {
            demand!(batch.offset == next, "{} came for {next}", batch.offset);
            let first = *self.timestamps.entry(next).or_insert(batch.timestamp);
            demand!(first == batch.timestamp, "the time of {next} has changed");
            for message in batch.records.iter() {
                let label = Label::of(message.data).ok_or(format!("{next} is garbled"))?;
                self.learn(next, label)?;
                next += 1;
            }
        }
        demand!(
            page.next == next,
            "a reader at {next} is sent to {}",
            page.next
        );
        Ok(())
    }

    fn learn(&mut self, offset: u64, label: Label) -> Verdict {
        self.learned.entry(offset).or_insert(Instant::now());
        let first = *self.known.entry(offset).or_insert(label);
        demand!(first == label, "{offset} held {first:?}, and now {label:?}");
        let first = *self.offsets.entry(label).or_insert(offset);
        demand!(first == offset, "{label:?} is at {first} and at {offset}");
        Ok(())
    }

    /// Checks the order of all that is known, once the whole log has been read.
    pub fn is_orderly(&self) -> Verdict {
        demand!(self.timestamps.values().is_sorted(), "time runs backwards");
        let mut last = BTreeMap::new();
        for (&offset, label) in &self.known {
            if !self.abandoned.contains(&(label.writer, label.batch)) {
                let before = last.insert(label.writer, label);
                demand!(before < Some(label), "{label:?} follows {before:?}");
            }
            if offset >= self.trim_asked.max(self.expired) && label.position == 0 {
                let is_whole = (Label::batch(label.writer, label.batch).zip(offset..))
                    .all(|(label, offset)| self.known.get(&offset) == Some(&label));
                demand!(is_whole, "the batch at {offset} is not whole");
            }
        }
        Ok(())
    }
}

/// A table to which each edit adds two rows.
#[derive(Debug, Default)]
pub struct Table {
    /// Edits that were acknowledged or loaded, with the epoch in which that was.
    known: BTreeMap<u16, Epoch>,
    newest: Option<Epoch>,
}

impl Table {
    pub fn keys(edit: u16) -> [Bytes; 2] {
        ["a", "b"].map(|half| format!("{half}{edit}").into())
    }

    /// No load runs beside an edit, so one in an epoch known to be over has passed the fence.
    pub fn edited(&mut self, edit: u16, epoch: Epoch) -> Verdict {
        demand!(self.newest <= Some(epoch), "edit {edit} passed the fence");
        self.known.insert(edit, epoch);
        Ok(())
    }

    pub fn loaded(&mut self, epoch: Epoch, rows: &[(Bytes, Bytes)], edits: u16) -> Verdict {
        let rows: BTreeSet<_> = rows.iter().map(|(key, _)| key).collect();
        for edit in 0..=edits {
            let [first, second] = Self::keys(edit).map(|key| rows.contains(&key));
            demand!(first == second, "half of edit {edit} is there");
            let is_due = self.known.get(&edit).is_some_and(|then| *then <= epoch);
            demand!(first || !is_due, "edit {edit} is lost");
            if first {
                self.known.entry(edit).or_insert(epoch);
            }
        }
        self.newest = self.newest.max(Some(epoch));
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Model {
    /// The partitions of the topic that lasts.
    pub logs: Vec<Log>,
    pub table: Table,
    pub edits: u16,
    pub group: Group,
    pub keyed: KeyedModel,
    /// Other topics, which were created and which nobody has tried to delete.
    pub present: BTreeSet<TopicKey>,
    pub deleted: BTreeSet<TopicKey>,
}
