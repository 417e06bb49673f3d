//! One batch, encoded once in one format, from which each receiver takes its share.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use crate::blocks;
use crate::model::Batch;

/// Below this, copying bytes is cheaper than sharing them.
pub const SHARE_BYTES: usize = 4096;

/// A sequence of bytes in which large payloads stay in the buffer that they were read into.
#[derive(Debug, Default)]
pub struct Arena {
    buffer: BytesMut,
    /// What is kept of the batch's source, while the arena is open.
    source: Option<Bytes>,
    /// The finished part, each piece with the position at which it ends.
    pieces: Vec<(usize, Bytes)>,
    finished: usize,
}

impl Arena {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.source.is_some()
    }

    /// Starts on a batch that was parsed from `source`, and will copy about `expected` bytes.
    pub fn open(&mut self, source: &Bytes, expected: usize) {
        self.buffer = blocks::take(expected);
        self.source = Some(source.clone());
    }

    pub(super) fn open_for(&mut self, batch: &Batch) {
        let (count, bytes) = (batch.messages.len(), batch.source.len());
        let is_spliced = bytes / count.max(1) > 2 * SHARE_BYTES;
        self.open(
            batch.source,
            count * 64 + if is_spliced { 0 } else { bytes },
        );
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.finished + self.buffer.len()
    }

    /// Where everything but payloads is written.
    #[inline(always)]
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.buffer
    }

    /// Appends a slice of the batch's source.
    #[inline(always)]
    pub fn payload(&mut self, data: &[u8]) {
        match &self.source {
            Some(source) if data.len() >= SHARE_BYTES => self.splice(source.slice_ref(data)),
            _ => self.buffer.extend_from_slice(data),
        }
    }

    fn splice(&mut self, payload: Bytes) {
        self.seal();
        self.finished += payload.len();
        self.pieces.push((self.finished, payload));
    }

    /// Makes all that was written available to [`Self::slices`].
    pub fn seal(&mut self) {
        if !self.buffer.is_empty() {
            self.finished += self.buffer.len();
            self.pieces
                .push((self.finished, self.buffer.split().freeze()));
        }
    }

    /// The parts of pieces that make up these ranges.
    pub fn slices<'a>(
        &'a self,
        ranges: &'a [Range<usize>],
    ) -> impl Iterator<Item = (&'a Bytes, Range<usize>)> {
        ranges.iter().flat_map(|range| {
            let first = self.pieces.partition_point(|(end, _)| *end <= range.start);
            self.pieces[first..].iter().map_while(|(end, piece)| {
                let start = end - piece.len();
                (start < range.end).then(|| {
                    (
                        piece,
                        range.start.saturating_sub(start)..range.end.min(*end) - start,
                    )
                })
            })
        })
    }

    /// Appends a copy of these ranges to `out`.
    pub fn copy(&self, ranges: &[Range<usize>], out: &mut BytesMut) {
        for (piece, range) in self.slices(ranges) {
            out.extend_from_slice(&piece[range]);
        }
    }

    pub fn close(&mut self) {
        if self.source.take().is_some() {
            blocks::give(std::mem::take(&mut self.buffer));
            self.pieces.clear();
            self.finished = 0;
        }
    }
}

/// One receiver's part of an arena.
#[derive(Debug, Default)]
pub struct Share {
    pub ranges: Vec<Range<usize>>,
    pub bytes: usize,
    /// Counted only for sinks.
    pub messages: u64,
}

impl Share {
    #[inline]
    pub fn add(&mut self, range: Range<usize>) {
        self.bytes += range.len();
        match self.ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges.push(range),
        }
    }

    /// Whether to copy this behind `backlog` bytes. A slice keeps its whole block alive, so a
    /// receiver that lags gets copies of all but large parts.
    pub fn is_better_copied(&self, backlog: usize) -> bool {
        self.bytes < self.ranges.len() * SHARE_BYTES
            || (backlog > blocks::BLOCK_BYTES && self.bytes < blocks::BLOCK_BYTES / 8)
    }

    pub fn clear(&mut self) {
        self.messages = 0;
        self.ranges.clear();
        self.bytes = 0;
    }
}
