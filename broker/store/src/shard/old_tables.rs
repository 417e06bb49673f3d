//! The tables of format 1, which lay in the ledger. They stay there until one entry of Raft's log
//! turns them into logs, so that all replicas give their rows the same offsets.

use std::collections::BTreeMap;

use bytes::Bytes;
use trefoil_log::{Records, wire_as};

use super::command::OVERHEAD_BYTES;
use crate::RowEdit;

const MAX_BYTES: usize = 256 << 20;
const BATCH_BYTES: usize = 256 << 10;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct OldTable {
    rows: BTreeMap<Bytes, Bytes>,
    bytes: usize,
}

wire_as! {
    OldTable,
    BTreeMap<Bytes, Bytes>,
    |it| it.rows.clone(),
    |rows| Some(OldTable { bytes: rows.iter().map(row_bytes).sum(), rows })
}

fn row_bytes((key, value): (&Bytes, &Bytes)) -> usize {
    OVERHEAD_BYTES + key.len() + value.len()
}

impl OldTable {
    /// Replays an edit, and says whether there was room for it.
    pub fn edit(&mut self, edits: Vec<RowEdit>) -> bool {
        let last = BTreeMap::from_iter(edits);
        let mut after = self.bytes;
        for (key, value) in &last {
            after += value.as_ref().map_or(0, |value| row_bytes((key, value)));
            after -= self.rows.get_key_value(key).map_or(0, row_bytes);
        }
        for (key, value) in last.into_iter().filter(|_| after <= MAX_BYTES) {
            self.bytes = after;
            match value {
                Some(value) => self.rows.insert(key, value),
                None => self.rows.remove(&key),
            };
        }
        after <= MAX_BYTES
    }

    pub fn into_batches(self) -> Vec<Records> {
        let (mut rows, mut batches) = (self.rows.iter().peekable(), Vec::new());
        while rows.peek().is_some() {
            let mut bytes = 0;
            let next = || {
                rows.next_if(|_| bytes < BATCH_BYTES)
                    .inspect(|it| bytes += row_bytes(*it))
            };
            batches.push(super::rows::records(
                std::iter::from_fn(next).map(|(key, value)| (key, Some(value))),
            ));
        }
        batches
    }
}
