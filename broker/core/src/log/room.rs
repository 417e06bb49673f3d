//! Cutting batches to the limits of a read.

use trefoil_log::{Batch, Limits};

/// What is left of a read's limits.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    left: Limits,
    /// The first message is taken whatever its size.
    is_untouched: bool,
}

impl Room {
    pub fn new(limits: Limits) -> Self {
        Self {
            left: limits,
            is_untouched: true,
        }
    }

    pub fn left(&self) -> Limits {
        self.left
    }

    pub fn is_used_up(&self) -> bool {
        self.left.records == 0
    }

    /// As much of the front of `batch` as fits. Nothing fits behind a batch that was cut.
    pub fn take(&mut self, mut batch: Batch) -> Option<Batch> {
        let (count, bytes) = (batch.records.count(), batch.records.bytes().len());
        let is_first = std::mem::take(&mut self.is_untouched);
        if count <= self.left.records && bytes <= self.left.bytes {
            self.left.records -= count;
            self.left.bytes -= bytes;
            return Some(batch);
        }
        let mut size = 0;
        let wanted = batch.records.iter().take(self.left.records).enumerate();
        let fitting = wanted.take_while(|(index, message)| {
            size += message.size();
            size <= self.left.bytes || (is_first && *index == 0)
        });
        batch.records = batch.records.slice(0..fitting.count());
        self.left.records = 0;
        (batch.records.count() > 0).then_some(batch)
    }
}
