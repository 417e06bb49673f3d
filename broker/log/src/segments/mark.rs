//! All that must be known to open a log. Its owner stores it, under its own version and checksum.
//!
//! ```text
//! mark  = earliest  timestamp  place-of-head  place-of-tail      (little-endian, 8 bytes each)
//! place = segment  position  passed  offset
//! ```

use bytes::Buf;

use super::format::FramePosition;
use crate::Bounds;

const SIZE: usize = 80;

/// The extent of a log at one moment. The default is an empty log at offset 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    pub(super) earliest: u64,
    pub(super) timestamp: i64,
    /// The frame that holds `earliest`. In an empty log it is the tail, in a segment yet to be made.
    pub(super) head: FramePosition,
    pub(super) tail: FramePosition,
}

impl Mark {
    /// Its 80 bytes.
    pub fn encode(&self) -> Vec<u8> {
        let places = [self.head, self.tail]
            .map(|place| [place.segment, place.position, place.passed, place.offset]);
        let numbers = [self.earliest, self.timestamp.cast_unsigned()].into_iter();
        let numbers = numbers.chain(places.into_iter().flatten());
        numbers.flat_map(u64::to_le_bytes).collect()
    }

    /// Refuses bytes that no log could have given.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        if bytes.len() != SIZE {
            return None;
        }
        let (earliest, timestamp) = (bytes.get_u64_le(), bytes.get_i64_le());
        let [head, tail] = [(); 2].map(|()| FramePosition {
            segment: bytes.get_u64_le(),
            position: bytes.get_u64_le(),
            passed: bytes.get_u64_le(),
            offset: bytes.get_u64_le(),
        });
        let is_possible = (head.offset..=tail.offset).contains(&earliest)
            && head.segment <= tail.segment
            && head.passed <= tail.passed
            && head.position <= head.passed
            && tail.position <= tail.passed
            && tail.segment.max(tail.passed) < 1 << 62
            && (tail.position == 0) == (head == tail);
        is_possible.then_some(Self {
            earliest,
            timestamp,
            head,
            tail,
        })
    }

    /// What the log held.
    pub fn bounds(&self) -> Bounds {
        Bounds {
            earliest: self.earliest,
            latest: self.tail.offset,
            bytes: self.tail.passed - self.head.passed,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    /// With nothing in it, and `offset` next. Segments' numbers only rise, so no file is mistaken.
    pub(super) fn emptied(&self, offset: u64) -> Self {
        let place = FramePosition {
            offset,
            ..self.tail.in_next_segment()
        };
        Self {
            earliest: offset,
            timestamp: self.timestamp,
            head: place,
            tail: place,
        }
    }
}
