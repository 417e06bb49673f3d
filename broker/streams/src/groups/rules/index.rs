//! The messages of one partition that a work queue has read past without dealing them: a lane for
//! each priority, and the delayed ones by their time.
//!
//! Each of these is emptied in a fixed order, so a few numbers say what has left it. Only those are
//! stored, and a new home reads the log again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;

use trefoil_proto::groups::IndexRow;

/// Delayed messages are counted in blocks of so many offsets, which tells about where the first is.
const BLOCK: u64 = 1024;

/// What a queue has to know of a message besides its offset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    pub priority: u8,
    /// 0 unless the queue limits its bytes.
    pub bytes: u32,
}

#[derive(Debug, Default)]
struct PriorityLevel {
    /// Those before this have left it.
    next: u64,
    /// Each with the bytes of one message.
    runs: VecDeque<(Range<u64>, u32)>,
}

#[derive(Debug, Default)]
pub struct QueueIndex {
    /// It holds nothing before this, as far as the table knows.
    pub from: u64,
    /// The first offset that it has not been given.
    pub scanned: u64,
    lanes: BTreeMap<u8, PriorityLevel>,
    /// How many messages and bytes the lanes hold.
    pub count: u64,
    pub bytes: u64,
    /// Each with its Unix time in milliseconds, and its offset.
    delayed: BinaryHeap<Reverse<(u64, u64, Weight)>>,
    blocks: BTreeMap<u64, u32>,
    /// The time and the offset of the last that has left.
    released: (u64, u64),
}

impl QueueIndex {
    pub fn from_row(row: IndexRow) -> Self {
        let lane = |(priority, next)| {
            (
                priority as u8,
                PriorityLevel {
                    next,
                    ..PriorityLevel::default()
                },
            )
        };
        Self {
            from: row.from,
            scanned: row.from,
            lanes: row.next.into_iter().map(lane).collect(),
            released: (row.due_ms, row.due_offset),
            ..Self::default()
        }
    }

    pub fn starting_at(from: u64) -> Self {
        Self::from_row(IndexRow {
            from,
            ..IndexRow::default()
        })
    }

    pub fn row(&self) -> IndexRow {
        IndexRow {
            from: self.from,
            next: self
                .lanes
                .iter()
                .map(|(&priority, lane)| (priority.into(), lane.next))
                .collect(),
            due_ms: self.released.0,
            due_offset: self.released.1,
        }
    }

    /// Raises `from` as far as it goes, and says whether it has moved.
    pub fn advance(&mut self) -> bool {
        let runs = self
            .lanes
            .values()
            .filter_map(|lane| Some(lane.runs.front()?.0.start));
        let first = runs
            .chain(self.blocks.keys().next().map(|block| block * BLOCK))
            .min();
        let from = first.unwrap_or(self.scanned).max(self.from);
        std::mem::replace(&mut self.from, from) < from
    }

    /// Takes a message that has no delay, unless it has left its lane before.
    pub fn add(&mut self, offset: u64, weight: Weight) {
        let lane = self.lanes.entry(weight.priority).or_default();
        match lane.runs.back_mut() {
            _ if offset < lane.next => return,
            Some((run, bytes)) if run.end == offset && *bytes == weight.bytes => run.end += 1,
            _ => lane.runs.push_back((offset..offset + 1, weight.bytes)),
        }
        self.count += 1;
        self.bytes += u64::from(weight.bytes);
    }

    /// Takes a delayed message, unless a later one has left already.
    pub fn add_delayed(&mut self, due_ms: u64, offset: u64, weight: Weight) -> bool {
        let is_ahead = (due_ms, offset) > self.released;
        if is_ahead {
            self.delayed.push(Reverse((due_ms, offset, weight)));
            *self.blocks.entry(offset / BLOCK).or_default() += 1;
        }
        is_ahead
    }

    pub fn delayed_count(&self) -> u64 {
        self.delayed.len() as u64
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.delayed.peek().map(|Reverse((due_ms, ..))| *due_ms)
    }

    pub fn priorities(&self) -> impl Iterator<Item = u8> {
        self.lanes.keys().copied()
    }

    /// Takes out a run of at most so many from the front of a lane.
    pub fn pop(&mut self, priority: u8, most: u64) -> Option<(Range<u64>, Weight)> {
        let lane = self.lanes.get_mut(&priority).filter(|_| most > 0)?;
        let &mut (ref mut run, bytes) = lane.runs.front_mut()?;
        let count = most.min(run.end - run.start);
        run.start += count;
        lane.next = run.start;
        lane.runs.pop_front_if(|(run, _)| run.is_empty());
        self.count -= count;
        self.bytes -= count * u64::from(bytes);
        Some((lane.next - count..lane.next, Weight { priority, bytes }))
    }

    /// Takes out the first delayed message, if its time has come.
    pub fn pop_due(&mut self, now_ms: u64) -> Option<(u64, Weight)> {
        self.next_due_ms().filter(|&due_ms| due_ms <= now_ms)?;
        let Reverse((due_ms, offset, weight)) = self.delayed.pop()?;
        self.released = (due_ms, offset);
        self.uncount(offset);
        if self.delayed.len() < self.delayed.capacity() / 4 {
            self.delayed.shrink_to(2 * self.delayed.len());
        }
        Some((offset, weight))
    }

    /// Forgets all before an offset.
    pub fn skip_to(&mut self, end: u64) {
        for priority in Vec::from_iter(self.priorities()) {
            while let Some((run, _)) = self.lanes[&priority].runs.front()
                && self.pop(priority, end.saturating_sub(run.start)).is_some()
            {}
        }
        let (gone, kept): (Vec<_>, _) = self
            .delayed
            .drain()
            .partition(|Reverse((_, offset, _))| *offset < end);
        gone.into_iter()
            .for_each(|Reverse((_, offset, _))| self.uncount(offset));
        self.delayed = kept.into();
        (self.from, self.scanned) = (self.from.max(end), self.scanned.max(end));
    }

    fn uncount(&mut self, offset: u64) {
        let block = offset / BLOCK;
        match self.blocks.get_mut(&block) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.blocks.remove(&block)),
        }
    }
}
