//! All that must be known to open a log. Its owner stores it, under its own version and checksum.
//! The terms are those of [`crate::codec`].
//!
//! ```text
//! mark    = earliest latest timestamp next-file cleaned-before nulls-before
//!           list(segment) option(open)
//! open    = segment padding list(anchor)
//! segment = file is-format-1 bulk-file index-position timestamp place place
//! anchor  = timestamp place
//! place   = position offset passed bulk-position
//! ```

use std::sync::Arc;

use bytes::Bytes;

use crate::codec::{WireReader, WireWriter};
use crate::{Bounds, Cleaning, wire_struct};

/// Far enough from the end that sums cannot overflow.
const MAX_NUMBER: u64 = 1 << 62;

/// Where a frame begins, or the next one will.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    pub position: u64,
    pub offset: u64,
    /// The bytes of the file's frames before it, with their records in a bulk file.
    pub passed: u64,
    /// Those records lie before this position of the bulk file.
    pub bulk: u64,
}

/// An entry of a file's index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Anchor {
    pub timestamp: i64,
    pub place: Place,
}

/// The frames between two places of a file. A repair can leave two segments in one file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Segment {
    pub file: u64,
    pub is_format_1: bool,
    /// The one bulk file that its frames refer to, or 0.
    pub bulk: u64,
    /// Where the file's index lies, or 0.
    pub index: u64,
    /// No frame of it is later.
    pub timestamp: i64,
    pub start: Place,
    pub end: Place,
}

/// The last segment, while frames are added to it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OpenSegment {
    pub segment: Segment,
    /// The zeros that checkpoints have added to it.
    pub padding: u64,
    pub anchors: Vec<Anchor>,
}

wire_struct!(Place: position, offset, passed, bulk);
wire_struct!(Anchor: timestamp, place);
wire_struct!(Segment: file, is_format_1, bulk, index, timestamp, start, end);
wire_struct!(OpenSegment: segment, padding, anchors);

impl Place {
    /// Whether frames can go on from here and arrive at `later`.
    pub fn leads_to(&self, later: &Self) -> bool {
        self.position <= later.position
            && self.offset <= later.offset
            && self.passed <= later.passed
    }
}

impl Segment {
    pub fn bytes(&self) -> u64 {
        self.end.passed - self.start.passed
    }
}

/// The extent of a log at one moment. The default is an empty log at offset 0.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mark {
    pub(super) earliest: u64,
    pub(super) latest: u64,
    pub(super) timestamp: i64,
    pub(super) next_file: u64,
    /// The last cleaning that was carried out in full.
    pub(super) cleaned: Cleaning,
    /// Each begins where the one before it ends. The first holds `earliest`.
    pub(super) closed: Arc<Vec<Segment>>,
    pub(super) open: Option<Arc<OpenSegment>>,
    closed_bytes: u64,
}

impl Mark {
    /// Of an empty log whose next offset is this.
    pub(super) fn at(offset: u64, timestamp: i64) -> Self {
        Self {
            earliest: offset,
            latest: offset,
            timestamp,
            ..Self::default()
        }
    }

    /// What [`Segments::open`](crate::Segments::open) takes.
    pub fn encode(&self) -> Bytes {
        let mut out = WireWriter::default();
        out.put(&(self.earliest, self.latest)).put(&self.timestamp);
        out.put(&(self.next_file, self.cleaned)).put(&*self.closed);
        out.put(&self.open.as_deref().cloned()).join()
    }

    /// Refuses bytes that no log could have given.
    pub(super) fn decode(bytes: Bytes) -> Option<Self> {
        let mut from = WireReader::new(bytes);
        let mut mark = Self::default();
        ((mark.earliest, mark.latest), mark.timestamp) = from.get()?;
        (mark.next_file, mark.cleaned) = from.get()?;
        let (closed, open): (_, Option<OpenSegment>) = from.last()?;
        mark.open = open.map(Arc::new);
        mark.with_closed(closed)
    }

    /// Unless the segments do not fit the rest of it.
    pub(super) fn with_closed(mut self, closed: Vec<Segment>) -> Option<Self> {
        self.closed = Arc::new(closed);
        let mut next = self.segment(0).map_or(self.earliest, |it| it.start.offset);
        let mut bytes = 0;
        (next..=self.latest)
            .contains(&self.earliest)
            .then_some(())?;
        for Segment {
            start, end, file, ..
        } in self.segments()
        {
            let fits = start.offset == next && start.offset < end.offset && start.leads_to(&end);
            (fits && file < self.next_file && end.position.max(end.passed) < MAX_NUMBER)
                .then_some(())?;
            (next, bytes) = (
                end.offset,
                MAX_NUMBER.min(bytes + end.passed - start.passed),
            );
        }
        (next == self.latest && next.max(bytes).max(self.next_file) < MAX_NUMBER).then_some(())?;
        self.edit_closed(|_| ());
        Some(self)
    }

    /// What the log held.
    pub fn bounds(&self) -> Bounds {
        Bounds {
            earliest: self.earliest,
            latest: self.latest,
            bytes: self.closed_bytes + self.open.as_ref().map_or(0, |it| it.segment.bytes()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.segment(0).is_none()
    }

    pub(super) fn segment(&self, index: usize) -> Option<Segment> {
        let open = self.open.as_ref().filter(|_| index == self.closed.len());
        (self.closed.get(index).copied()).or(open.map(|it| it.segment))
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = Segment> {
        (0..).map_while(|index| self.segment(index))
    }

    /// The index of the segment that holds `offset`, or else of the last.
    pub(super) fn index_of(&self, offset: u64) -> usize {
        self.closed.partition_point(|it| it.end.offset <= offset)
    }

    pub(super) fn edit_closed<T>(&mut self, edit: impl FnOnce(&mut Vec<Segment>) -> T) -> T {
        let outcome = edit(Arc::make_mut(&mut self.closed));
        self.closed_bytes = self.closed.iter().map(Segment::bytes).sum();
        outcome
    }

    /// Makes `offset` the earliest, unless that is later, and answers with the segments before it.
    pub(super) fn drop_before(&mut self, offset: u64) -> Vec<Segment> {
        self.earliest = self.earliest.max(offset);
        let (count, mut dropped) = (self.index_of(self.earliest), Vec::new());
        if count > 0 {
            dropped = self.edit_closed(|all| all.drain(..count).collect());
        }
        if self.earliest >= self.latest {
            dropped.extend(self.open.take().map(|it| it.segment));
            self.latest = self.earliest;
        }
        dropped
    }
}
