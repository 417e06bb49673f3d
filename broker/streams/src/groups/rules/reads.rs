//! What a work queue notes of its reads.

use std::ops::Range;
use std::time::Duration;

use rangemap::RangeSet;
use trefoil_log::Limits;

use crate::groups::Position;

const LONGEST_REACH: Limits = Limits {
    records: 4096,
    bytes: 1 << 20,
};

/// A read that is under way.
#[derive(Debug)]
pub struct PendingRead {
    pub from: Vec<Position>,
    /// In an indexed queue, for each of those: the offsets that it is for.
    pub wanted: Vec<RangeSet<u64>>,
    pub made: Duration,
    pub until: Duration,
}

impl PendingRead {
    /// Whether it will bring what these sorted positions would, by `until`.
    pub fn covers(&self, positions: &[Position], until: Duration) -> bool {
        let is_asked = |&(partition, offset): &Position| {
            let found = positions.binary_search_by_key(&partition, |position| position.0);
            found.is_ok_and(|index| offset <= positions[index].1)
        };
        let asked = self.from.iter().filter(|position| is_asked(position));
        self.until <= until && asked.count() == positions.len()
    }
}

/// How the scanner stands.
#[derive(Debug, Default)]
pub struct Scan {
    /// Of the read that is under way.
    pub from: Vec<Position>,
    /// Whether the last read has reached the log's end, and whether any has.
    pub is_at_end: bool,
    pub has_reached_end: bool,
    /// Whether the indexes hold as much as they may.
    pub is_full: bool,
    /// Set after a failure.
    pub paused_until: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Expiry {
    /// The head that is watched, and when to read it.
    pub head: Vec<Position>,
    pub due: Option<Duration>,
    /// Whether the dealer is reading it.
    pub is_watching: bool,
    /// What is over in the read that is being dealt.
    pub offsets: RangeSet<u64>,
}

impl Expiry {
    /// `limits`, or more after a read that found messages expired, since more may follow.
    pub fn widen(&self, limits: Limits) -> Limits {
        let found: u64 = self.offsets.iter().map(|it| it.end - it.start).sum();
        match LONGEST_REACH.records.min(2 * found as usize) {
            0 => limits,
            records => Limits {
                records: limits.records.max(records),
                bytes: limits.bytes.max(LONGEST_REACH.bytes),
            },
        }
    }

    /// The first run of `range` that is all expired or all alive, and whether it is expired.
    pub fn first_run(&self, range: Range<u64>) -> (Range<u64>, bool) {
        match self.offsets.overlapping(&range).next() {
            None => (range, false),
            Some(over) if over.start > range.start => (range.start..over.start, false),
            Some(over) => (range.start..over.end.min(range.end), true),
        }
    }

    /// Someone waits, and their reads find what is expired.
    pub fn stop_watching(&mut self) {
        self.head.clear();
        (self.due, self.is_watching) = (None, false);
    }
}
