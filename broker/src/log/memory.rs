//! A log in memory.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use crate::model::Origin;

/// What the allocator and the queue add to an entry.
const ENTRY_BYTES: usize = size_of::<Entry>() + 32;

/// Messages that one publisher sent together. A log's offsets count entries.
#[derive(Debug, Clone)]
pub struct Entry {
    pub origin: Origin,
    /// One run, in the form in which it crosses links.
    pub run: Bytes,
    pub stored_at: Duration,
}

#[derive(Debug, Default)]
pub struct MemoryLog {
    entries: VecDeque<Entry>,
    start: u64,
    bytes: usize,
}

impl MemoryLog {
    /// The offset of the oldest entry kept.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The offset that the next entry gets.
    pub fn end(&self) -> u64 {
        self.start + self.entries.len() as u64
    }

    /// The memory that the entries take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn append(&mut self, entry: Entry) {
        self.bytes += ENTRY_BYTES + entry.run.len();
        self.entries.push_back(entry);
    }

    pub fn read(&self, offset: u64) -> Option<&Entry> {
        self.entries
            .get(usize::try_from(offset.checked_sub(self.start)?).ok()?)
    }

    /// Removes the entries before `offset` that were stored by `stored_by`.
    pub fn trim(&mut self, offset: u64, stored_by: Duration) {
        while self.start < offset
            && let Some(entry) = self
                .entries
                .pop_front_if(|entry| entry.stored_at <= stored_by)
        {
            self.start += 1;
            self.bytes -= ENTRY_BYTES + entry.run.len();
        }
        if self.entries.is_empty() {
            self.entries.shrink_to(64);
        }
    }
}
