//! What a work queue knows of one partition, as ranges of offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use trefoil_log::{Page, StoredBatch};

use super::index::{QueueIndex, Weight};
use super::{Cause, PollId};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Disposition {
    /// To go out again, or next.
    #[default]
    Waiting,
    Held(PollId),
    /// To be written to the dead-letter topic.
    Dying(Cause),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unsettled {
    pub tries: u32,
    pub fate: Disposition,
    pub weight: Weight,
}

pub fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Below `fresh`, whatever is in no range and not in the index is settled.
#[derive(Debug, Default)]
pub struct Backlog {
    /// The first offset that has never gone out.
    pub fresh: u64,
    /// Set if messages do not go out in the log's order. Then they all go by way of this.
    pub index: Option<Box<QueueIndex>>,
    unsettled: RangeMap<u64, Unsettled>,
    count: u64,
    /// Indexes of `unsettled`, so that finding these passes over nothing that is held.
    waiting: BTreeMap<u8, RangeSet<u64>>,
    dying: RangeSet<u64>,
    /// How many messages and bytes are in `waiting`, which is by priority.
    waiting_count: u64,
    waiting_bytes: u64,
    /// The ranges as the table has them, and where that may be out of date.
    saved: RangeMap<u64, Unsettled>,
    changed: RangeSet<u64>,
    /// The offsets that the last read has found compacted away.
    holes: RangeSet<u64>,
}

impl Backlog {
    /// How many messages have gone out and are not settled.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The oldest offset that is not settled.
    pub fn floor(&self) -> u64 {
        let first = self.unsettled.first_range_value();
        let floor = first.map_or(self.fresh, |(range, _)| range.start);
        self.index
            .as_ref()
            .map_or(floor, |index| floor.min(index.from))
    }

    pub fn first_waiting(&self) -> Option<Range<u64>> {
        let firsts = self.waiting.values().filter_map(RangeSet::first);
        firsts.min_by_key(|range| range.start).cloned()
    }

    /// The oldest offset that has yet to go out, for the first time or again.
    pub fn first_due(&self) -> u64 {
        self.first_waiting().map_or(self.fresh, |range| range.start)
    }

    /// How many messages from `start` on wait to go out again.
    pub fn waiting_from(&self, start: u64) -> u64 {
        let kept = |range: &Range<u64>| length(&(range.start.max(start)..range.end));
        self.waiting
            .values()
            .flat_map(RangeSet::iter)
            .map(kept)
            .sum()
    }

    pub fn first_dying(&self) -> Option<u64> {
        self.dying.first().map(|range| range.start)
    }

    /// The unsettled parts of `span`, in order.
    pub fn within(&self, span: Range<u64>) -> Vec<(Range<u64>, Unsettled)> {
        if span.is_empty() {
            return Vec::new();
        }
        let parts = self.unsettled.overlapping(&span);
        parts
            .map(|(range, state)| (overlap(range, &span), *state))
            .collect()
    }

    /// The first part of `span` that waits to go out again.
    pub fn waiting_in(&self, span: &Range<u64>) -> Option<(Range<u64>, Unsettled)> {
        let firsts = self
            .waiting
            .values()
            .filter_map(|it| it.overlapping(span).next());
        let start = firsts.map(|range| range.start).min()?.max(span.start);
        let (range, state) = self.unsettled.get_key_value(&start)?;
        Some((overlap(range, span), *state))
    }

    /// How many messages and bytes are known to be ready to go out.
    pub fn known_ready(&self) -> (u64, u64) {
        let (count, bytes) = self
            .index
            .as_ref()
            .map_or((0, 0), |it| (it.count, it.bytes));
        (count + self.waiting_count, bytes + self.waiting_bytes)
    }

    /// The first offset that it knows nothing of.
    pub fn unread(&self) -> u64 {
        self.index
            .as_ref()
            .map_or(self.fresh, |index| index.scanned)
    }

    /// Has messages wait that have not gone out before.
    pub fn admit(&mut self, range: Range<u64>, weight: Weight) {
        self.set(
            range,
            Some(Unsettled {
                weight,
                ..Unsettled::default()
            }),
        );
    }

    /// The next `wanted` messages in the order in which they go out. Up to `room` of them move here
    /// from the index.
    pub fn line_up(&mut self, wanted: u64, mut room: u64, now_ms: u64) -> Vec<Range<u64>> {
        let (mut spans, mut left) = (Vec::new(), wanted);
        let Some(mut index) = self.index.take() else {
            return spans;
        };
        // Until all that an earlier home had read is known again, an earlier time may be among it.
        while index.scanned >= self.fresh
            && self.waiting_count < wanted
            && room > 0
            && let Some((offset, weight)) = index.pop_due(now_ms)
        {
            self.admit(offset..offset + 1, weight);
            room -= 1;
        }
        let priorities =
            BTreeSet::from_iter(index.priorities().chain(self.waiting.keys().copied()));
        for priority in priorities.into_iter().rev() {
            for range in self
                .waiting
                .get(&priority)
                .into_iter()
                .flat_map(RangeSet::iter)
            {
                match length(range).min(left) {
                    0 => break,
                    count => {
                        spans.push(range.start..range.start + count);
                        left -= count;
                    }
                }
            }
            while let Some((range, weight)) = index.pop(priority, left.min(room)) {
                (left, room) = (left - length(&range), room - length(&range));
                self.admit(range.clone(), weight);
                spans.push(range);
            }
        }
        self.index = Some(index);
        spans
    }

    /// Nothing before `offset` is fresh any longer.
    pub fn pass(&mut self, offset: u64) {
        self.fresh = self.fresh.max(offset);
        self.fresh = self
            .holes
            .get(&self.fresh)
            .map_or(self.fresh, |hole| hole.end);
    }

    /// Stops waiting for the messages that a page lacks, and says whether there are any.
    pub fn note_holes(&mut self, from: u64, page: &Page) -> bool {
        let starts = [from]
            .into_iter()
            .chain(page.batches.iter().map(StoredBatch::end));
        let ends = page.batches.iter().map(|it| it.offset).chain([page.next]);
        self.holes = starts
            .zip(ends)
            .filter(|(start, end)| start < end)
            .map(|(start, end)| start..end)
            .collect();
        for gone in Vec::from_iter(
            self.waiting
                .values()
                .flat_map(|it| it.intersection(&self.holes)),
        ) {
            self.set(gone, None);
        }
        self.pass(0);
        !self.holes.is_empty()
    }

    /// Gives a range a state, or settles it.
    pub fn set(&mut self, range: Range<u64>, state: Option<Unsettled>) {
        if range.is_empty() {
            return;
        }
        for (old, state) in self.unsettled.overlapping(&range) {
            let old = overlap(old, &range);
            self.count -= length(&old);
            if state.fate == Disposition::Waiting {
                self.waiting_count -= length(&old);
                self.waiting_bytes -= length(&old) * u64::from(state.weight.bytes);
                self.waiting
                    .entry(state.weight.priority)
                    .or_default()
                    .remove(old);
            }
        }
        self.dying.remove(range.clone());
        // Its neighbours may be split from it or merged with it.
        self.changed
            .insert(range.start.saturating_sub(1)..range.end.saturating_add(1));
        let Some(state) = state else {
            return self.unsettled.remove(range);
        };
        match state.fate {
            Disposition::Waiting => {
                self.waiting_count += length(&range);
                self.waiting_bytes += length(&range) * u64::from(state.weight.bytes);
                self.waiting
                    .entry(state.weight.priority)
                    .or_default()
                    .insert(range.clone());
            }
            Disposition::Dying(_) => self.dying.insert(range.clone()),
            Disposition::Held(_) => {}
        }
        self.count += length(&range);
        self.unsettled.insert(range, state);
    }

    /// The rows that differ from the table's, by their first offset, each with its end and state.
    pub fn take_changes(&mut self) -> BTreeMap<u64, Option<(u64, Unsettled)>> {
        let changed = std::mem::take(&mut self.changed);
        let rows = |map: &RangeMap<u64, Unsettled>| -> BTreeMap<_, _> {
            let ranges = changed.iter().flat_map(|span| map.overlapping(span));
            ranges
                .map(|(range, state)| (range.start, (range.end, *state)))
                .collect()
        };
        let (old, new) = (rows(&self.saved), rows(&self.unsettled));
        let mut changes = BTreeMap::new();
        for (&start, row) in &old {
            if new.get(&start) != Some(row) {
                self.saved.remove(start..row.0);
                changes.insert(start, None);
            }
        }
        for (&start, row) in &new {
            if old.get(&start) != Some(row) {
                self.saved.insert(start..row.0, row.1);
                changes.insert(start, Some(*row));
            }
        }
        changes
    }

    /// For a topic that has no table.
    pub fn forget_changes(&mut self) {
        self.changed.clear();
    }
}
