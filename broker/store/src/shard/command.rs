//! What a shard's Raft log holds. The terms are those of [`trefoil_log::codec`].
//!
//! ```text
//! entry     = unix-ns bundle
//! bundle    = session sequence floor list(operation)
//! operation = 0                                                         skip
//!           | 1 topic partition publisher records option(producer)      append
//!           | 2 topic partition offset                                  trim
//!           | 3 topic epoch list(key option(value))                    edit
//!           | 4 list(first-key last-key)                                tombstones
//! producer  = id-high id-low sequence
//! ```

use std::sync::Arc;

use trefoil_log::{Producer, Records, wire_enum, wire_struct};

use super::tombstones::Tombstones;
use crate::{Edit, Epoch, Error, Partition, TopicKey};

/// About what an operation or a row takes beside its data.
pub(super) const OVERHEAD_BYTES: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Operation {
    /// Keeps the place of an append for which there was no room, which is then its outcome, or of
    /// an operation that was given up, whose outcome nobody reads.
    Skip,
    Append {
        partition: Partition,
        publisher: Arc<str>,
        records: Records,
        producer: Option<Producer>,
    },
    Trim {
        partition: Partition,
        before: u64,
    },
    Edit {
        topic: TopicKey,
        epoch: Epoch,
        edits: Vec<Edit>,
    },
    AddTombstones(Tombstones),
}

wire_enum!(Operation:
    0 => Skip {},
    1 => Append { partition: partition, publisher: publisher, records: records, producer: producer },
    2 => Trim { partition: partition, before: before },
    3 => Edit { topic: topic, epoch: epoch, edits: edits },
    4 => AddTombstones { 0: tombstones },
);

impl Operation {
    pub fn is_append(&self) -> bool {
        matches!(self, Self::Append { .. })
    }

    pub fn size(&self) -> usize {
        let row = |(key, value): &Edit| {
            OVERHEAD_BYTES + key.len() + value.as_ref().map_or(0, |value| value.len())
        };
        let data = match self {
            Self::Append {
                publisher, records, ..
            } => publisher.len() + records.bytes().len(),
            Self::Edit { edits, .. } => edits.iter().map(row).sum(),
            Self::Skip | Self::Trim { .. } | Self::AddTombstones(_) => 0,
        };
        OVERHEAD_BYTES + data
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
