//! The batches whose deliveries are still being written: the memory they hold and how long they take.

use std::time::Duration;

use slotmap::SlotMap;

use super::spread::Spread;

slotmap::new_key_type! {
    pub struct BatchId;
}

#[derive(Debug)]
struct OpenBatch {
    arrived: Duration,
    messages: u64,
    sinks: u32,
    /// The sinks that hold slices of the batch rather than copies, and the size of what they share.
    sharers: u32,
    shared_bytes: usize,
}

/// One sink's part in a batch.
#[derive(Debug)]
pub struct BatchPart {
    /// The part is written once the sink's count of written bytes reaches this.
    pub end: u64,
    pub messages: u64,
    batch: BatchId,
    /// 0 if the sink shares.
    copied_bytes: usize,
}

/// What it costs to keep track of a part.
const MARK_BYTES: usize = size_of::<BatchPart>() + size_of::<OpenBatch>();

#[derive(Debug, Default)]
pub struct OpenBatches {
    batches: SlotMap<BatchId, OpenBatch>,
    /// Shared bytes count once, however many sinks wait for them.
    held_bytes: usize,
    /// Seconds from arrival to the last write, for each message.
    pub times: Spread,
}

impl OpenBatches {
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// When a part's messages arrived, unless it has none that count.
    pub fn arrival(&self, part: &BatchPart) -> Option<Duration> {
        let batch = self.batches.get(part.batch);
        batch.filter(|it| it.messages > 0).map(|it| it.arrived)
    }

    /// Starts a batch, of which at least one [`Self::mark`] must follow.
    pub fn open(&mut self, arrived: Duration, messages: u64, shared_bytes: usize) -> BatchId {
        self.batches.insert(OpenBatch {
            arrived,
            messages,
            sinks: 0,
            sharers: 0,
            shared_bytes,
        })
    }

    pub fn mark(
        &mut self,
        batch: BatchId,
        end: u64,
        messages: u64,
        copied_bytes: usize,
    ) -> BatchPart {
        let flight = &mut self.batches[batch];
        flight.sinks += 1;
        self.held_bytes += MARK_BYTES + copied_bytes;
        if copied_bytes == 0 {
            flight.sharers += 1;
            if flight.sharers == 1 {
                self.held_bytes += flight.shared_bytes;
            }
        }
        BatchPart {
            end,
            messages,
            batch,
            copied_bytes,
        }
    }

    /// Ends a part, which was written at `written_at` or else never.
    pub fn settle(&mut self, mark: BatchPart, written_at: Option<Duration>) {
        let flight = &mut self.batches[mark.batch];
        flight.sinks -= 1;
        self.held_bytes -= MARK_BYTES + mark.copied_bytes;
        if mark.copied_bytes == 0 {
            flight.sharers -= 1;
            if flight.sharers == 0 {
                self.held_bytes -= flight.shared_bytes;
            }
        }
        if flight.sinks == 0 {
            if let Some(now) = written_at.filter(|_| flight.messages > 0) {
                self.times.add(
                    now.saturating_sub(flight.arrived).as_secs_f64(),
                    flight.messages,
                );
            }
            self.batches.remove(mark.batch);
        }
    }
}
