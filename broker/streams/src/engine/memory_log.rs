//! A log in memory.

use std::collections::VecDeque;
use std::time::Duration;

use trefoil_core::model::Origin;
use trefoil_log::{Bounds, Limits, Page, PageRoom, Records, Start, StoredBatch};

/// What the allocator and the queue add to an entry.
const ENTRY_BYTES: usize = size_of::<TimedBatch>() + 32;

#[derive(Debug)]
struct TimedBatch {
    batch: StoredBatch,
    stored_at: Duration,
}

impl TimedBatch {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.batch.records.bytes().len()
    }
}

/// Its offsets count messages.
#[derive(Debug, Default)]
pub struct MemoryLog {
    /// The first may begin before `start`.
    entries: VecDeque<TimedBatch>,
    start: u64,
    end: u64,
    timestamp: i64,
    bytes: usize,
}

impl MemoryLog {
    /// The offset that the next message gets.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The memory that the entries take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Answers with the first offset. `records` must keep no larger buffer alive.
    pub fn append(&mut self, origin: &Origin, records: Records, now: Duration) -> u64 {
        let offset = self.end;
        if records.count() > 0 {
            self.timestamp = self.timestamp.max(origin.unix_ns);
            let entry = TimedBatch {
                batch: StoredBatch {
                    offset,
                    timestamp: self.timestamp,
                    publisher: origin.publisher.clone(),
                    records,
                },
                stored_at: now,
            };
            self.end = entry.batch.end();
            self.bytes += entry.bytes();
            self.entries.push_back(entry);
        }
        offset
    }

    /// The batches from `offset` on, the first cut to begin there.
    fn batches(&self, offset: u64) -> impl Iterator<Item = StoredBatch> {
        let offset = offset.max(self.start);
        let first = (self.entries).partition_point(|entry| entry.batch.end() <= offset);
        self.entries
            .range(first..)
            .map(move |TimedBatch { batch, .. }| {
                let mut batch = batch.clone();
                batch.cut_to(offset);
                batch
            })
    }

    pub fn read(&self, start: Start, limits: Limits) -> Page {
        let offset = match start {
            Start::Earliest => self.start,
            Start::Latest => self.end,
            Start::Offset(offset) => offset,
            Start::Time(time) => {
                let first = (self.entries).partition_point(|entry| entry.batch.timestamp < time);
                let entry = self.entries.get(first);
                entry.map_or(self.end, |entry| entry.batch.offset)
            }
        };
        let mut room = PageRoom::new(limits);
        let batches: Vec<_> = (self.batches(offset))
            .map_while(|batch| room.take(batch))
            .collect();
        Page {
            from: offset.max(self.start),
            next: batches
                .last()
                .map_or(offset.max(self.start), StoredBatch::end),
            batches,
            bounds: Bounds {
                earliest: self.start,
                latest: self.end,
                bytes: self.bytes as u64,
            },
        }
    }

    /// Removes the messages before `offset` that were stored by `stored_by`.
    pub fn trim(&mut self, offset: u64, stored_by: Duration) {
        while let Some(entry) = self.entries.front()
            && self.start < offset
            && entry.stored_at <= stored_by
        {
            self.start = offset.min(entry.batch.end());
            if self.start == entry.batch.end() {
                self.bytes -= entry.bytes();
                self.entries.pop_front();
            }
        }
        if self.entries.is_empty() {
            self.entries.shrink_to(64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use trefoil_log::Message;

    #[test]
    fn a_read_begins_at_its_start_and_keeps_its_limits_within_and_across_batches() {
        let mut log = MemoryLog::default();
        for (unix_ns, texts) in [(10, ["a", "b", "c"]), (20, ["d", "eeee", "f"])] {
            let messages = texts.map(|text| Message {
                data: text.as_bytes(),
                ..Message::default()
            });
            let publisher = "p".into();
            let origin = Origin { publisher, unix_ns };
            log.append(&origin, Records::of(&messages), Duration::ZERO);
        }
        log.trim(1, Duration::ZERO);
        for (start, records, bytes, expected, next) in [
            (Start::Earliest, 9, 99, "bcdeeeef", 6),
            (Start::Offset(0), 3, 99, "bcd", 4),
            (Start::Offset(3), 9, 2, "d", 4),
            (Start::Offset(4), 9, 0, "eeee", 5),
            (Start::Time(0), 0, 99, "", 1),
            (Start::Time(11), 1, 99, "d", 4),
            (Start::Time(21), 9, 99, "", 6),
            (Start::Latest, 9, 99, "", 6),
        ] {
            let page = log.read(start, Limits { records, bytes });
            let messages = page.batches.iter().flat_map(|batch| batch.records.iter());
            let text: Vec<_> = messages.flat_map(|it| it.data.to_vec()).collect();
            assert_eq!((&text[..], page.next), (expected.as_bytes(), next));
        }
        log.trim(u64::MAX, Duration::ZERO);
        assert_eq!((log.start, log.bytes()), (6, 0));
    }
}
