//! Decides conditional appends without a look at the disk, which replicas could not do alike.
//!
//! A writer looks its key up, and appends if the key is unchanged since. If anything has been
//! written meanwhile, the first try fails and has the key watched, so that the second fails only
//! if that very key was written.

use std::collections::BTreeMap;

use bytes::Bytes;
use trefoil_log::{StoredBatch, wire_struct};

use crate::Partition;

/// In one shard, counting each key's bytes and so many more.
const MAX_BYTES: usize = 1 << 20;
const KEY_BYTES: usize = 64;
/// All keys are forgotten this long after the last was asked about.
const WATCH_NS: i64 = 10_000_000_000;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct WatchedKeys {
    /// For each key, the offset from which it is known not to have been written.
    quiet_since: BTreeMap<Partition, BTreeMap<Bytes, u64>>,
    bytes: usize,
    asked_at: i64,
}

wire_struct!(WatchedKeys: quiet_since, bytes, asked_at);

impl WatchedKeys {
    /// Whether a key is known not to have been written at any of these offsets, which end the log.
    pub fn is_unchanged(
        &mut self,
        partition: Partition,
        key: &[u8],
        offsets: std::ops::Range<u64>,
        now: i64,
    ) -> bool {
        if offsets.is_empty() {
            return true;
        }
        self.asked_at = now;
        if let Some(since) = self.quiet_since.get(&partition).and_then(|it| it.get(key)) {
            return *since <= offsets.start;
        }
        if self.bytes >= MAX_BYTES {
            (self.quiet_since, self.bytes) = Default::default();
        }
        self.bytes += KEY_BYTES + key.len();
        let keys = self.quiet_since.entry(partition).or_default();
        keys.insert(Bytes::copy_from_slice(key), offsets.end);
        false
    }

    #[inline]
    pub fn note(&mut self, partition: Partition, batch: &StoredBatch, now: i64) {
        if self.bytes > 0 && now.saturating_sub(self.asked_at) > WATCH_NS {
            *self = Self::default();
        }
        if let Some(keys) = self.quiet_since.get_mut(&partition) {
            for (offset, message) in batch.messages() {
                keys.get_mut(message.key)
                    .into_iter()
                    .for_each(|since| *since = offset + 1);
            }
        }
    }
}
