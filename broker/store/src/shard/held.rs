//! A partition's newest batches, held in memory until they are worth a write of their own.
//!
//! The write-ahead log has them until a checkpoint, which writes them out first.

use trefoil_log::{Extents, Limits, Page, PageRoom, Start, StoredBatch};

/// Counted for each batch, since a small one may keep a larger buffer alive.
const BATCH_BYTES: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Unwritten {
    /// Consecutive.
    batches: Vec<StoredBatch>,
    pub extents: Extents,
    bytes: usize,
}

fn weight(batch: &StoredBatch) -> usize {
    BATCH_BYTES + batch.records.bytes().len()
}

impl Unwritten {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn batches(&self) -> &[StoredBatch] {
        &self.batches
    }

    pub fn end(&self) -> Option<u64> {
        self.batches.last().map(StoredBatch::end)
    }

    pub fn push(&mut self, batch: StoredBatch) {
        self.bytes += weight(&batch);
        self.batches.push(batch);
    }

    /// Lets go of the batches that end by `offset`.
    pub fn release(&mut self, offset: u64) {
        let count = self.batches.partition_point(|batch| batch.end() <= offset);
        let released = self.batches.drain(..count);
        self.bytes -= released.map(|batch| weight(&batch)).sum::<usize>();
        self.extents = self.extents.split_off(&offset);
        if self.batches.is_empty() {
            self.batches = Vec::new();
        }
    }

    /// All that a read could need, whole.
    pub fn wanted_by(&self, start: Start, limits: Limits) -> Vec<StoredBatch> {
        let skipped = self.batches.partition_point(|batch| match start {
            Start::Earliest => false,
            Start::Latest => true,
            Start::Offset(offset) => batch.end() <= offset,
            Start::Time(time) => batch.timestamp < time,
        });
        let rest = &self.batches[skipped..];
        rest[..rest.len().min(limits.records.max(1))].to_vec()
    }
}

/// Continues `page` with those of `batches` that follow it directly, as far as `limits` allow.
pub(super) fn continue_page(page: &mut Page, batches: Vec<StoredBatch>, limits: Limits) {
    let mut room = PageRoom::new(limits);
    for read in &page.batches {
        room.take(read.clone());
    }
    for mut batch in batches {
        if (batch.offset..batch.end()).contains(&page.next) {
            batch.cut_to(page.next);
            let part = room.take(batch);
            page.next = part.as_ref().map_or(page.next, StoredBatch::end);
            page.batches.extend(part);
        }
    }
}
