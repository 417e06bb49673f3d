//! All that the replicas of a shard agree on, but for the messages themselves. It does no I/O.
//!
//! ```text
//! ledger    = list(session) singles streams list(first-key last-key) list(end) list(table)
//! session   = id next last-index list(sequence answer)
//! singles   = began 2 * list(topic partition id-high id-low offset)
//! streams   = began 2 * list(topic partition id-high id-low next list(offset))
//! end       = topic partition trimmed latest timestamp
//! table     = topic list(key value)
//! ```

use std::collections::BTreeMap;

use bytes::Bytes;
use trefoil_log::{Batch, wire_struct};

use super::command::{Bundle, Operation, Outcomes};
use super::sessions::Proposers;
use super::table::TableRows;
use super::tombstones::Tombstones;
use crate::consensus::Entry;
use crate::{Error, Partition, TopicKey};
use trefoil_log::codec::{Reader, Writer};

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
    pub batches: Vec<Batch>,
    pub trim: u64,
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
    pub tables: BTreeMap<TopicKey, TableRows>,
}

wire_struct!(PartitionEnd: trimmed, latest, timestamp);
wire_struct!(Ledger: sessions, topics);
wire_struct!(Topics: producers, deleted, ends, tables);

impl Ledger {
    /// Answers with encoded [`Outcomes`], or with no bytes if it is not the bundle's turn.
    /// `None` if the entry cannot be read.
    pub fn apply(&mut self, entry: &Entry, changes: &mut Changes) -> Option<Bytes> {
        let (now, bundle): (i64, Bundle) = Reader::of_pieces(&entry.command).last()?;
        let answer = self.sessions.once(bundle.id, entry.index, || {
            let apply = |operation| self.topics.apply(operation, now, entry.term, changes);
            let outcomes: Outcomes = bundle.operations.into_iter().map(apply).collect();
            Writer::default().put(&outcomes).join()
        });
        Some(answer.unwrap_or_default())
    }
}

impl Topics {
    fn apply(
        &mut self,
        operation: Operation,
        now: i64,
        term: u64,
        changes: &mut Changes,
    ) -> Result<u64, Error> {
        match operation {
            Operation::Skip => return Err(super::no_room()),
            Operation::Append {
                partition,
                publisher,
                records,
                producer,
            } => {
                self.check(partition.topic)?;
                let end = self.ends.entry(partition).or_default();
                let offset = end.latest;
                if let Some(producer) = producer {
                    match self.producers.find(partition, producer) {
                        Ok(Some(first)) => return Ok(first),
                        Ok(None) => self.producers.record(partition, producer, offset, now),
                        Err(expected) => return Err(Error::OutOfSequence { expected }),
                    }
                }
                if records.count() > 0 {
                    let timestamp = end.timestamp.max(now);
                    let batch = Batch {
                        offset,
                        timestamp,
                        publisher,
                        records,
                    };
                    (end.latest, end.timestamp) = (batch.end(), timestamp);
                    changes.entry(partition).or_default().batches.push(batch);
                }
                return Ok(offset);
            }
            Operation::Trim { partition, before } => {
                self.check(partition.topic)?;
                if let Some(end) = self.ends.get_mut(&partition) {
                    end.trimmed = before.min(end.latest).max(end.trimmed);
                    changes.entry(partition).or_default().trim = end.trimmed;
                }
            }
            Operation::Edit {
                topic,
                epoch,
                edits,
            } => {
                self.check(topic)?;
                if epoch.0 != term {
                    return Err(Error::Deposed);
                }
                self.tables.entry(topic).or_default().edit(&edits)?;
            }
            Operation::AddTombstones(deleted) => {
                self.deleted.add(&deleted);
                self.ends
                    .retain(|partition, _| !deleted.holds(partition.topic));
                self.tables.retain(|topic, _| !deleted.holds(*topic));
            }
        }
        Ok(0)
    }

    pub fn check(&self, topic: TopicKey) -> Result<(), Error> {
        match self.deleted.holds(topic) {
            true => Err(Error::NoSuchTopic),
            false => Ok(()),
        }
    }
}
