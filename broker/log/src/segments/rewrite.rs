//! Replaces segments with new ones that take less room. Appends and reads go on meanwhile.

use std::ops::Range;

use super::cursor::FrameReader;
use super::mark::Segment;
use super::write::{Extents, GrowingMark};
use super::{Mark, SegmentLog};
use crate::{Cleaning, Error, StoredBatch, Superseded};

/// One rewrite reads about this much, and so needs no more room before the next checkpoint.
const STRETCH_BYTES: u64 = 128 << 20;
const WRITE_BYTES: u64 = 1 << 20;
/// A segment with less is rewritten along with its neighbour, so that small ones do not pile up.
const SMALL_SEGMENT: u64 = 1 << 20;
/// The open segment is packed once its padding outweighs both this and its frames.
const MAX_PADDING: u64 = 64 << 10;

impl SegmentLog {
    /// Removes superseded messages from the next stretch of segments at or after `from` that has
    /// any. Answers with where to go on, unless none was left.
    pub fn clean(&self, superseded: &Superseded, from: u64) -> Result<Option<u64>, Error> {
        let Some(first) = superseded.first_from(from.max(self.bounds().earliest)) else {
            return Ok(None);
        };
        let has_any = |it: &Segment| {
            superseded
                .first_from(it.start.offset)
                .is_some_and(|first| first < it.end.offset)
        };
        let mut writer = self.writer();
        if self.mark().open.is_some_and(|it| has_any(&it.segment)) {
            self.close_tail(&mut writer)?;
        }
        self.tidy(&mut writer)?;
        let mark = self.mark();
        drop(writer);
        let (before, rest) = mark.closed.split_at(mark.index_of(first));
        let is_small = |it: &&Segment| it.bytes() < SMALL_SEGMENT;
        let mut bytes = 0;
        let stretch = rest.iter().take_while(|it| {
            let has_room = bytes < STRETCH_BYTES;
            bytes += it.bytes();
            has_room && (has_any(it) || is_small(it))
        });
        let end = before.len() + stretch.count();
        let start = before.len() - before.iter().rev().take(32).take_while(is_small).count();
        // With none, it has been trimmed meanwhile.
        let next = mark.closed[before.len()..end]
            .last()
            .map_or(first + 1, |it| it.end.offset);
        self.rewrite(&mark, start..end, |offset| !superseded.contains(offset))?;
        Ok(Some(next))
    }

    /// Notes that all of this has been carried out.
    pub fn set_cleaned(&self, cleaning: Cleaning) {
        let _writer = self.writer();
        let mark = &mut self.state().mark;
        mark.cleaned = mark.cleaned.max(cleaning);
    }

    /// How far it is cleaned: now, and in the mark that was stored last.
    pub fn cleaned(&self) -> (Cleaning, Cleaning) {
        let state = self.state();
        (state.mark.cleaned, state.stored_cleaned)
    }

    /// Whether a trickle of messages has left it with more padding than frames.
    pub fn is_loose(&self) -> bool {
        let open = &self.state().mark.open;
        open.as_ref()
            .is_some_and(|it| it.padding >= MAX_PADDING.max(it.segment.bytes()))
    }

    /// Writes the last segment again without its padding, together with those before it that are
    /// no larger. So a message is written again only when its segment doubles.
    pub fn pack(&self) -> Result<(), Error> {
        let mut writer = self.writer();
        self.close_tail(&mut writer)?;
        let (mark, limit) = (self.mark(), self.state().retention.segment_bytes());
        drop(writer);
        let mut bytes = 0;
        let joined = mark.closed.iter().rev().take_while(|it| {
            let joins = bytes == 0 || it.bytes() <= bytes && bytes + it.bytes() <= limit;
            bytes += it.bytes();
            joins
        });
        let end = mark.closed.len();
        self.rewrite(&mark, end - joined.count()..end, |_| true)
    }

    /// Calls must not overlap.
    fn rewrite(
        &self,
        mark: &Mark,
        indexes: Range<usize>,
        keep: impl Fn(u64) -> bool,
    ) -> Result<(), Error> {
        let old = &mark.closed[indexes.clone()];
        let (Some(first), Some(last)) = (old.first(), old.last()) else {
            return Ok(());
        };
        let offsets = first.start.offset..last.end.offset;
        let mut cursor = FrameReader::new(self, mark, indexes.start);
        let mut draft = GrowingMark::new(self, Mark::at(offsets.start, last.timestamp));
        let (mut kept, mut bytes) = (Vec::<StoredBatch>::new(), 0);
        while cursor.place.offset < offsets.end
            && let Some(head) = cursor.head()?
        {
            for batch in cursor.batches(&head)? {
                let runs = batch
                    .records
                    .runs(|position, _| keep(batch.offset + position as u64));
                kept.extend(runs.into_iter().map(|(position, records)| StoredBatch {
                    offset: batch.offset + position as u64,
                    records,
                    ..batch.clone()
                }));
            }
            cursor.pass(&head);
            bytes += head.size();
            if let Some(end) = kept
                .last()
                .map(StoredBatch::end)
                .filter(|_| bytes >= WRITE_BYTES)
            {
                draft.add(&std::mem::take(&mut kept), &Extents::new(), end)?;
                bytes = 0;
            }
        }
        draft.add(&kept, &Extents::new(), offsets.end)?;
        draft.close();
        let mut writer = self.writer();
        // The folder of a log that has been emptied meanwhile has gone, with the new files.
        if self.bounds().earliest < offsets.end {
            self.replace(offsets, &draft.finish().closed);
            writer.oldest_timestamp = None;
        }
        Ok(())
    }

    /// Puts `new` in the place of the closed segments that cover these offsets.
    pub(super) fn replace(&self, offsets: Range<u64>, new: &[Segment]) {
        let state = &mut *self.state();
        let mark = &mut state.mark;
        let indexes = mark.index_of(offsets.start)..mark.index_of(offsets.end);
        let retired = &mut state.retired;
        mark.edit_closed(|all| retired.extend(all.splice(indexes, new.iter().copied())));
        retired.extend(mark.drop_before(0));
    }
}
