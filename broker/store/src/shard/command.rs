//! What a shard's Raft log holds. The terms are those of [`trefoil_log::codec`].
//!
//! ```text
//! entry     = unix-ns bundle
//! bundle    = session sequence floor list(operation)
//! operation = 0                                                          skip
//!           | 2 topic partition offset                                   trim
//!           | 4 list(first-key last-key)                                 tombstones
//!           | 5 topic partition publisher records option(producer) guard append
//!           | 6 topic partition epoch nulls-before                       clean
//!           | 7                                                          move tables
//!           | 8 list(topic partition) publisher records option(producer)  copies
//!           | 9 topic partition page                                     restore
//!           | 1 topic partition publisher records option(id-high id-low sequence)   format 1: append
//!           | 3 topic epoch list(key option(value))                                 format 1: edit
//! producer  = id-high id-low sequence epoch counts-messages
//! guard     = 0 | 1 epoch | 2 unchanged-since
//! ```

use std::sync::Arc;

use trefoil_log::{Producer, Records, wire_enum, wire_struct};

use super::tombstones::Tombstones;
use crate::{Epoch, Error, Partition, RowEdit, TopicKey};

/// About what an operation or a row takes beside its data.
pub(super) const OVERHEAD_BYTES: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Operation {
    /// Keeps the place of an append for which there was no room, which is then its outcome, or of
    /// an operation that was given up, whose outcome nobody reads.
    Skip,
    Append(AppendCommand),
    Copy(CopyCommand),
    Trim {
        partition: Partition,
        before: u64,
    },
    AddTombstones(Tombstones),
    /// Has every replica clean all that the partition has at this point.
    Clean {
        partition: Partition,
        epoch: Epoch,
        nulls_before: u64,
    },
    /// Turns the tables of format 1 into logs.
    MoveTables,
    /// See [`crate::Store::restore_page`].
    Restore(Partition, trefoil_log::Page),
    Format1Append(Partition, Arc<str>, Records, Option<(u128, u64)>),
    Format1Edit(TopicKey, Epoch, Vec<RowEdit>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct AppendCommand {
    pub partition: Partition,
    pub publisher: Arc<str>,
    pub records: Records,
    pub producer: Option<Producer>,
    pub guard: Guard,
}

/// The same records for several partitions. Those of deleted topics are passed over.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct CopyCommand {
    pub partitions: Vec<Partition>,
    pub publisher: Arc<str>,
    pub records: Records,
    /// It is remembered once for all of them.
    pub producer: Option<Producer>,
}

/// What must hold for an append to be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Guard {
    None,
    /// The shard's leader is still that of this epoch.
    Epoch(Epoch),
    /// The first record's key has not been written at or after this offset.
    UnchangedSince(u64),
    /// As `Epoch`, and the partition still ends at this offset.
    EndsAt(Epoch, u64),
}

wire_struct!(AppendCommand: partition, publisher, records, producer, guard);
wire_struct!(CopyCommand: partitions, publisher, records, producer);
wire_enum!(Guard: 0 => None {}, 1 => Epoch { 0: epoch }, 2 => UnchangedSince { 0: offset }, 3 => EndsAt { 0: epoch, 1: end });
wire_enum!(Operation:
    0 => Skip {},
    1 => Format1Append { 0: partition, 1: publisher, 2: records, 3: producer },
    2 => Trim { partition: partition, before: before },
    3 => Format1Edit { 0: topic, 1: epoch, 2: edits },
    4 => AddTombstones { 0: tombstones },
    5 => Append { 0: addition },
    6 => Clean { partition: partition, epoch: epoch, nulls_before: nulls_before },
    7 => MoveTables {},
    8 => Copy { 0: copies },
    9 => Restore { 0: partition, 1: page },
);

impl Operation {
    /// Whether it adds messages. A table may use a disk's reserve, since commits free room.
    pub fn is_append(&self) -> bool {
        match self {
            Self::Append(it) => !it.partition.is_table(),
            Self::Restore(_, page) => !page.batches.is_empty(),
            other => matches!(other, Self::Copy(_)),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Append(it) => OVERHEAD_BYTES + it.publisher.len() + it.records.bytes().len(),
            Self::Copy(it) => {
                OVERHEAD_BYTES * it.partitions.len() + it.publisher.len() + it.records.bytes().len()
            }
            Self::Restore(_, page) => {
                let sizes = page
                    .batches
                    .iter()
                    .map(|it| OVERHEAD_BYTES + it.publisher.len() + it.records.bytes().len());
                OVERHEAD_BYTES + sizes.sum::<usize>()
            }
            _ => OVERHEAD_BYTES,
        }
    }
}

/// A bundle's place among those that one run of one store sends to a shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BundleId {
    pub session: u64,
    pub sequence: u64,
    /// The sender has finished with every earlier sequence, answered or not.
    pub floor: u64,
}

wire_struct!(BundleId: session, sequence, floor);

/// The operations that one store proposes together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Bundle {
    pub id: BundleId,
    pub operations: Vec<Operation>,
}

wire_struct!(Bundle: id, operations);

/// What became of each operation of a bundle: an append's first offset, and otherwise 0.
pub(super) type Outcomes = Vec<Result<u64, Error>>;
