//! All that the replicas of a shard agree on, but for the messages themselves. It does no I/O.
//!
//! ```text
//! ledger   = list(session) singles streams list(first-key last-key) list(end) list(old-table)
//!            list(cleaning) watched
//! session  = id next last-index list(sequence answer)
//! singles  = began 2 * list(topic partition id-high id-low offset)
//! streams  = began 2 * list(topic partition id-high id-low next list(offset) epoch list(sequence))
//! end      = topic partition trimmed latest timestamp
//! cleaning = topic partition before nulls-before aging-before aging-since
//! watched  = list(topic partition list(key offset)) bytes time
//! ```
//!
//! Format 1 ends after the tables, and its streams after their offsets.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use trefoil_log::{Cleaning, Extents, Misfit, Page, Producer, Records, StoredBatch, wire_struct};

use super::command::{AppendCommand, Bundle, CopyCommand, Guard, Operation, Outcomes};
use super::old_tables::OldTable;
use super::sessions::Proposers;
use super::tombstones::Tombstones;
use super::watched::WatchedKeys;
use crate::consensus::Entry;
use crate::{Epoch, Error, Partition, TopicKey};
use trefoil_log::codec::{WireReader, WireWriter};

/// How far a partition has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct PartitionEnd {
    /// By request. Retention is each replica's own business.
    pub trimmed: u64,
    pub latest: u64,
    timestamp: i64,
}

/// What has been decided for a partition, and is yet to be done to its files.
#[derive(Debug, Default)]
pub(super) struct LogChanges {
    pub batches: Vec<StoredBatch>,
    pub extents: Extents,
    pub trim: u64,
    /// Set if the batches leave offsets out, up to this one at most.
    pub holes_before: Option<u64>,
}

pub(super) type Changes = BTreeMap<Partition, LogChanges>;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Ledger {
    sessions: Proposers,
    pub topics: Topics,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Topics {
    producers: trefoil_log::Producers<Partition, 32_768>,
    pub deleted: Tombstones,
    pub ends: BTreeMap<Partition, PartitionEnd>,
    pub old_tables: BTreeMap<TopicKey, OldTable>,
    cleanings: BTreeMap<Partition, Cleanings>,
    watched: WatchedKeys,
}

/// What has been decided about cleaning a partition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Cleanings {
    /// The latest, which includes all earlier ones.
    pub ordered: Cleaning,
    /// The nulls before this offset are the next to go. Their keys' values were ordered away then.
    pub aging_before: u64,
    pub aging_since: i64,
}

/// The entry that is being applied.
struct Applying<'a> {
    entry: &'a Entry,
    now: i64,
    changes: &'a mut Changes,
}

wire_struct!(PartitionEnd: trimmed, latest, timestamp);
wire_struct!(Ledger: sessions, topics);
wire_struct!(Topics: producers, deleted, ends, old_tables; cleanings, watched);
wire_struct!(Cleanings: ordered, aging_before, aging_since);

impl Ledger {
    /// Answers with encoded [`Outcomes`], or with no bytes if it is not the bundle's turn.
    /// `None` if the entry cannot be read.
    pub fn apply(&mut self, entry: &Entry, changes: &mut Changes) -> Option<Bytes> {
        let (now, bundle): (i64, Bundle) = WireReader::of_pieces(&entry.command).last()?;
        let answer = self.sessions.once(bundle.id, entry.index, || {
            let mut turn = Applying {
                entry,
                now,
                changes,
            };
            let apply = |operation| self.topics.apply(operation, &mut turn);
            let outcomes: Outcomes = bundle.operations.into_iter().map(apply).collect();
            WireWriter::default().put(&outcomes).join()
        });
        Some(answer.unwrap_or_default())
    }
}

impl Applying<'_> {
    fn check(&self, epoch: Epoch) -> Result<(), Error> {
        (epoch.0 == self.entry.term)
            .then_some(())
            .ok_or(Error::Deposed)
    }
}

impl Topics {
    fn apply(&mut self, operation: Operation, turn: &mut Applying) -> Result<u64, Error> {
        let plain = |partition, publisher, records, producer| AppendCommand {
            partition,
            publisher,
            records,
            producer,
            guard: Guard::None,
        };
        match operation {
            Operation::Skip => return Err(super::no_room()),
            Operation::Append(addition) => return self.append(addition, turn),
            Operation::Copy(copies) => self.copy(copies, turn),
            Operation::Trim { partition, before } => {
                self.check(partition.topic)?;
                if let Some(end) = self.ends.get_mut(&partition) {
                    end.trimmed = before.min(end.latest).max(end.trimmed);
                    turn.changes.entry(partition).or_default().trim = end.trimmed;
                }
            }
            Operation::AddTombstones(deleted) => {
                self.deleted.add(&deleted);
                self.ends.retain(|it, _| !deleted.holds(it.topic));
                self.cleanings.retain(|it, _| !deleted.holds(it.topic));
                self.old_tables.retain(|topic, _| !deleted.holds(*topic));
            }
            Operation::Clean {
                partition,
                epoch,
                nulls_before,
            } => {
                self.check(partition.topic)
                    .and_then(|()| turn.check(epoch))?;
                let it = self.cleanings.entry(partition).or_default();
                it.ordered.before = self.ends.get(&partition).map_or(0, |end| end.latest);
                it.ordered.nulls_before = nulls_before
                    .min(it.aging_before)
                    .max(it.ordered.nulls_before);
                if it.aging_before <= it.ordered.nulls_before {
                    (it.aging_before, it.aging_since) = (it.ordered.before, turn.now);
                }
            }
            Operation::Restore(partition, page) => self.restore(partition, page, turn)?,
            Operation::MoveTables => {
                for (topic, table) in std::mem::take(&mut self.old_tables) {
                    for records in table.into_batches() {
                        self.append(
                            plain(Partition::table(topic), "".into(), records, None),
                            turn,
                        )?;
                    }
                }
            }
            Operation::Format1Append(partition, publisher, records, producer) => {
                let producer = producer.map(|(id, sequence)| Producer {
                    id,
                    sequence,
                    ..Producer::default()
                });
                return self.append(plain(partition, publisher, records, producer), turn);
            }
            Operation::Format1Edit(topic, epoch, edits) => {
                self.check(topic).and_then(|()| turn.check(epoch))?;
                if !self.old_tables.entry(topic).or_default().edit(edits) {
                    return Err(super::no_room());
                }
            }
        }
        Ok(0)
    }

    fn copy(&mut self, copies: CopyCommand, turn: &mut Applying) {
        if let Some(producer) = copies.producer {
            if self.producers.find(Partition::NONE, producer) != Ok(None) {
                return;
            }
            self.producers
                .record(Partition::NONE, producer, 0..0, turn.now);
        }
        for partition in copies.partitions {
            if self.check(partition.topic).is_ok() {
                self.add(
                    partition,
                    copies.publisher.clone(),
                    copies.records.clone(),
                    turn,
                );
            }
        }
    }

    fn append(&mut self, addition: AppendCommand, turn: &mut Applying) -> Result<u64, Error> {
        let AppendCommand {
            partition,
            publisher,
            records,
            producer,
            guard,
        } = addition;
        self.check(partition.topic)?;
        let offset = self.ends.get(&partition).map_or(0, |end| end.latest);
        match producer.map(|it| self.producers.find(partition, it)) {
            Some(Ok(Some(first))) => return Ok(first),
            Some(Err(Misfit::Expected(expected))) => return Err(Error::OutOfSequence { expected }),
            Some(Err(Misfit::OldEpoch)) => return Err(Error::OldEpoch),
            Some(Ok(None)) | None => {}
        }
        match guard {
            Guard::None => {}
            Guard::EndsAt(_, end) if end != offset => return Err(Error::Deposed),
            Guard::Epoch(epoch) | Guard::EndsAt(epoch, _) => turn.check(epoch)?,
            Guard::UnchangedSince(since) => {
                let key = records.iter().next().map_or(&[][..], |it| it.key);
                if !self
                    .watched
                    .is_unchanged(partition, key, since..offset, turn.now)
                {
                    return Err(Error::Conflict);
                }
            }
        }
        if let Some(producer) = producer {
            let offsets = offset..offset + records.count() as u64;
            self.producers
                .record(partition, producer, offsets, turn.now);
        }
        self.add(partition, publisher, records, turn);
        Ok(offset)
    }

    fn add(
        &mut self,
        partition: Partition,
        publisher: Arc<str>,
        records: Records,
        turn: &mut Applying,
    ) {
        if records.count() == 0 {
            return;
        }
        let end = self.ends.entry(partition).or_default();
        let change = turn.changes.entry(partition).or_default();
        let (offset, timestamp) = (end.latest, end.timestamp.max(turn.now));
        (end.latest, end.timestamp) = (offset + records.count() as u64, timestamp);
        let extent = turn.entry.extent_of(records.bytes());
        change.extents.extend(extent.map(|it| (offset, it.clone())));
        let batch = StoredBatch {
            offset,
            timestamp,
            publisher,
            records,
        };
        self.watched.note(partition, &batch, turn.now);
        change.batches.push(batch);
    }

    fn restore(
        &mut self,
        partition: Partition,
        page: Page,
        turn: &mut Applying,
    ) -> Result<(), Error> {
        self.check(partition.topic)?;
        let end = self.ends.entry(partition).or_default();
        if page.from > end.latest.max(page.bounds.earliest) {
            return Err(Error::OutOfSequence {
                expected: end.latest,
            });
        }
        if page.next <= end.latest {
            return Ok(());
        }
        let change = turn.changes.entry(partition).or_default();
        for mut batch in page.batches {
            if batch.end() <= end.latest || batch.end() > page.next {
                continue;
            }
            batch.cut_to(end.latest);
            if batch.offset > end.latest {
                change.holes_before = Some(page.next);
            }
            batch.timestamp = batch.timestamp.max(end.timestamp);
            (end.latest, end.timestamp) = (batch.end(), batch.timestamp);
            let extent = turn.entry.extent_of(batch.records.bytes());
            change
                .extents
                .extend(extent.map(|it| (batch.offset, it.clone())));
            change.batches.push(batch);
        }
        if std::mem::replace(&mut end.latest, page.next) < page.next {
            change.holes_before = Some(page.next);
        }
        if page.bounds.earliest > end.trimmed {
            end.trimmed = page.bounds.earliest.min(end.latest);
            change.trim = end.trimmed;
        }
        Ok(())
    }

    pub fn last_write(&self) -> i64 {
        self.ends.values().map(|it| it.timestamp).max().unwrap_or(0)
    }

    pub fn cleaning(&self, partition: Partition) -> Cleanings {
        self.cleanings.get(&partition).copied().unwrap_or_default()
    }

    pub fn check(&self, topic: TopicKey) -> Result<(), Error> {
        match self.deleted.holds(topic) {
            true => Err(Error::NoSuchTopic),
            false => Ok(()),
        }
    }
}
