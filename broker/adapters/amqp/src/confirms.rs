//! Numbers a channel's publishes, and answers them in order as they are stored or fail.

use std::ops::Range;

use bytes::{BufMut, BytesMut};
use rangemap::RangeSet;

use super::frame::{ACK, NACK, put_arguments};

/// Publishes are counted in every mode, because other methods wait for those before them.
pub struct Confirms {
    /// The number of the next publish.
    next: u64,
    /// The number of the first that the client has not been told of.
    untold: u64,
    /// Set in confirm mode: the number of the publish before the one with tag 1.
    base: Option<u64>,
    waiting: RangeSet<u64>,
    failed: RangeSet<u64>,
}

impl Confirms {
    /// `first` is above the numbers of all earlier channels, whose answers may still come.
    pub fn new(first: u64) -> Self {
        Self {
            next: first,
            untold: first,
            base: None,
            waiting: RangeSet::new(),
            failed: RangeSet::new(),
        }
    }

    pub fn select(&mut self) {
        if self.base.is_none() {
            (self.base, self.untold) = (Some(self.next - 1), self.next);
        }
    }

    pub fn is_selected(&self) -> bool {
        self.base.is_some()
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    /// Counts publishes, which are done unless they are deferred or fail.
    pub fn advance(&mut self, count: usize) {
        self.next += count as u64;
    }

    pub fn defer(&mut self, numbers: Range<u64>) {
        self.waiting.insert(numbers);
    }

    pub fn finish(&mut self, numbers: Range<u64>) {
        self.waiting.remove(numbers);
    }

    pub fn is_waiting_for(&self, number: u64) -> bool {
        self.waiting.contains(&number)
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Answers whether a `basic.nack` will tell the client.
    pub fn fail(&mut self, numbers: Range<u64>) -> bool {
        let is_told = self.base.is_some_and(|base| numbers.start > base);
        if is_told {
            self.failed.insert(numbers);
        }
        is_told
    }

    /// Writes one answer for each run of publishes with the same outcome.
    pub fn tell(&mut self, channel: u16, out: &mut BytesMut) {
        let Some(base) = self.base else { return };
        let known = self.waiting.first().map_or(self.next, |first| first.start);
        while self.untold < known {
            let (method, end) = match self.failed.first() {
                Some(failed) if failed.start <= self.untold => (NACK, failed.end.min(known)),
                Some(failed) => (ACK, failed.start.min(known)),
                None => (ACK, known),
            };
            put_arguments(channel, method, out, |out| {
                out.put_u64(end - 1 - base);
                out.put_u8((end - self.untold > 1).into());
            });
            self.failed.remove(self.untold..end);
            self.untold = end;
        }
    }
}
