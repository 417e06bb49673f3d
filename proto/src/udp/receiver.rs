//! The receiving half of a channel: it puts segments in order, each once, and writes receipts.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::WINDOW;
use crate::bus::Segment;

#[derive(Debug, Default)]
pub struct Receiver {
    /// Every number up to this has been popped.
    popped: u64,
    /// Every number up to this has arrived.
    arrived: u64,
    /// By number: the frames, and whether they are the last.
    held: BTreeMap<u64, (Bytes, bool)>,
    /// `popped`, as the sender was last told.
    told: u64,
    is_asked: bool,
    echo: u32,
    missed: u64,
    has_ended: bool,
}

impl Receiver {
    pub fn take(&mut self, segment: Segment) {
        let number = segment.number;
        if number != 0 || segment.stamp != 0 {
            (self.is_asked, self.echo) = (true, segment.stamp);
        }
        if number <= self.arrived
            || number > self.popped + WINDOW
            || self.held.contains_key(&number)
        {
            return;
        }
        self.missed = self.missed.saturating_add(segment.replaced.into());
        self.held.insert(number, (segment.frames, segment.last));
        while self.held.contains_key(&(self.arrived + 1)) {
            self.arrived += 1;
        }
    }

    pub fn pop(&mut self) -> Option<Bytes> {
        if self.has_ended {
            return None;
        }
        let (frames, is_last) = self.held.remove(&(self.popped + 1))?;
        (self.popped, self.has_ended) = (self.popped + 1, is_last);
        Some(frames)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn owes_receipt(&self) -> bool {
        self.is_asked || self.popped - self.told >= WINDOW / 4
    }

    pub fn write_receipt(&mut self, segment: &mut Segment) {
        let expected = self.arrived + 1;
        segment.expected = expected;
        segment.held = (self.held.range(expected..))
            .fold(0, |bits, (number, _)| bits | 1 << (number - expected));
        segment.room = (self.popped + WINDOW - self.arrived) as u32;
        segment.echo = std::mem::take(&mut self.echo);
        segment.missed = self.missed;
        (self.is_asked, self.told) = (false, self.popped);
    }
}
