//! Makes pages out of frames.

use super::cursor::{FrameReader, Goal};
use super::format::FramePosition;
use super::{Mark, SegmentLog};
use crate::{Batch, Error, Limits, Page, PageRoom, Start};

/// Takes what a page has room for from a batch, from an offset on. `None` ends the page.
type Take<'a> = &'a mut dyn FnMut(Batch, u64) -> Option<Batch>;

impl SegmentLog {
    /// Reads checked messages. Those before any damage are given first, and the next read fails.
    ///
    /// An offset beyond the latest gives an empty page that goes on at the latest.
    pub fn read(&self, start: Start, limits: Limits) -> Result<Page, Error> {
        let mut room = PageRoom::new(limits);
        self.page(start, limits.records, &mut |mut batch, from| {
            batch.cut_to(from);
            room.take(batch)
        })
    }

    /// Reads uncut batches, from the one that holds `offset`, until there are about `bytes`.
    ///
    /// A replica that is filled or repaired from these has the same frames as this one.
    pub fn read_whole(&self, offset: u64, bytes: usize) -> Result<Page, Error> {
        let mut taken = 0;
        self.page(Start::Offset(offset), usize::MAX, &mut |batch, _| {
            let is_first = taken == 0;
            taken += batch.records.bytes().len() + batch.publisher.len();
            (is_first || taken <= bytes).then_some(batch)
        })
    }

    fn page(&self, start: Start, records: usize, take: Take) -> Result<Page, Error> {
        loop {
            let mark = self.mark();
            match self.page_at(mark, start, records as u64, take) {
                // Its files may have been trimmed away while it read.
                Err(_) if self.mark().head != mark.head => {}
                outcome => return outcome,
            }
        }
    }

    fn page_at(&self, mark: Mark, start: Start, records: u64, take: Take) -> Result<Page, Error> {
        let bounds = mark.bounds();
        let mut cursor = FrameReader::new(self.files(), mark, mark.head);
        let first = match start {
            Start::Earliest => bounds.earliest,
            Start::Latest => bounds.latest,
            Start::Offset(offset) => offset.clamp(bounds.earliest, bounds.latest),
            Start::Time(time) => {
                cursor.seek(Goal::Time(time))?;
                cursor.place.offset.max(bounds.earliest)
            }
        };
        let mut page = Page {
            batches: Vec::new(),
            next: first,
            bounds,
        };
        let end = first.saturating_add(records).min(bounds.latest);
        if first == end {
            return Ok(page);
        }
        let outcome = self.fill(&mut page, end, &mut cursor, take);
        if let Err(Error::Damaged { .. }) = outcome
            && cursor.place.segment == mark.tail.segment
        {
            self.leave_damaged(mark.tail.segment);
        }
        if page.batches.is_empty() {
            outcome?;
        }
        self.keep_bookmark(first, page.next, cursor.place);
        Ok(page)
    }

    fn fill(
        &self,
        page: &mut Page,
        end: u64,
        cursor: &mut FrameReader,
        take: Take,
    ) -> Result<(), Error> {
        match self.bookmark(page.next, &cursor.place) {
            Some(place) => cursor.jump(place),
            None => drop(cursor.seek(Goal::Offset(page.next))?),
        }
        while page.next < end
            && let Some(head) = cursor.head()?
            && let Some(batch) = take(cursor.batch(&head)?, page.next)
        {
            page.next = batch.end();
            page.batches.push(batch);
            if page.next < head.end() {
                break;
            }
            cursor.pass(&head);
        }
        Ok(())
    }

    fn leave_damaged(&self, segment: u64) {
        let mut state = self.state();
        if state.mark.tail.segment == segment && !state.mark.is_empty() {
            state.damaged_segment = Some(segment);
        }
    }

    /// The frame of `offset`, if a recent read ended there and it is not before `earliest`.
    fn bookmark(&self, offset: u64, earliest: &FramePosition) -> Option<FramePosition> {
        let mut bookmarks = self.state().bookmarks.into_iter();
        let found = bookmarks.find(|(next, place)| {
            *next == offset && place.segment >= earliest.segment && place.passed >= earliest.passed
        });
        found.map(|(_, place)| place)
    }

    fn keep_bookmark(&self, first: u64, next: u64, place: FramePosition) {
        let bookmarks = &mut self.state().bookmarks;
        let used = bookmarks.iter().position(|(offset, _)| *offset == first);
        let replaced = used.unwrap_or(bookmarks.len() - 1);
        bookmarks[..=replaced].rotate_right(1);
        bookmarks[0] = (next, place);
    }
}
