//! What clients have been told, and the checks that all later answers agree with it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use trefoil_log::{Message, Page, Records};

use crate::{Tenure, TopicKey};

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

    fn data(self) -> Vec<u8> {
        let [high, low] = self.batch.to_be_bytes();
        let repeats = [1, 30, 2, 400, 5, 1, 3000][usize::from(self.batch % 7)];
        [self.writer, high, low, self.position].repeat(repeats)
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
        demand!(earliest <= self.trim_asked, "all before {earliest} is lost");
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
            if offset >= self.trim_asked && label.position == 0 {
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
    /// Edits that were acknowledged or loaded, with the tenure in which that was.
    known: BTreeMap<u16, Tenure>,
    newest: Option<Tenure>,
}

impl Table {
    pub fn keys(edit: u16) -> [Bytes; 2] {
        ["a", "b"].map(|half| format!("{half}{edit}").into())
    }

    /// No load runs beside an edit, so one in a tenure known to be over has passed the fence.
    pub fn edited(&mut self, edit: u16, tenure: Tenure) -> Verdict {
        demand!(self.newest <= Some(tenure), "edit {edit} passed the fence");
        self.known.insert(edit, tenure);
        Ok(())
    }

    pub fn loaded(&mut self, tenure: Tenure, rows: &[(Bytes, Bytes)], edits: u16) -> Verdict {
        let rows: BTreeSet<_> = rows.iter().map(|(key, _)| key).collect();
        for edit in 0..=edits {
            let [first, second] = Self::keys(edit).map(|key| rows.contains(&key));
            demand!(first == second, "half of edit {edit} is there");
            let is_due = self.known.get(&edit).is_some_and(|then| *then <= tenure);
            demand!(first || !is_due, "edit {edit} is lost");
            if first {
                self.known.entry(edit).or_insert(tenure);
            }
        }
        self.newest = self.newest.max(Some(tenure));
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Model {
    /// The partitions of the topic that lasts.
    pub logs: Vec<Log>,
    pub table: Table,
    pub edits: u16,
    /// Other topics, which were created and which nobody has tried to delete.
    pub present: BTreeSet<TopicKey>,
    pub deleted: BTreeSet<TopicKey>,
}
