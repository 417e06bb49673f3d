//! Makes pages out of frames.

use super::cursor::{FrameReader, Goal};
use super::mark::Place;
use super::{Mark, SegmentLog};
use crate::{Error, Limits, Page, PageRoom, Start};

impl SegmentLog {
    /// Reads checked messages. Those before any damage are given first, and the next read fails.
    ///
    /// An offset beyond the latest gives an empty page that goes on at the latest.
    pub fn read(&self, start: Start, limits: Limits) -> Result<Page, Error> {
        self.page(start, limits, false)
    }

    /// Reads about `bytes` from `offset` on, and cuts no batch at its end.
    pub fn read_whole(&self, offset: u64, bytes: usize) -> Result<Page, Error> {
        let records = usize::MAX;
        self.page(Start::Offset(offset), Limits { records, bytes }, true)
    }

    fn page(&self, start: Start, limits: Limits, is_whole: bool) -> Result<Page, Error> {
        loop {
            let mark = self.mark();
            match self.page_at(&mark, start, limits, is_whole) {
                // Its files may have been trimmed or replaced while it read.
                Err(_) if self.has_dropped_files_of(&mark) => {}
                outcome => return outcome,
            }
        }
    }

    fn has_dropped_files_of(&self, earlier: &Mark) -> bool {
        let now = self.mark();
        let front = |segment: super::Segment| (segment.file, segment.start);
        let count = earlier.segments().count();
        !(earlier.segments().map(front)).eq(now.segments().take(count).map(front))
    }

    fn page_at(
        &self,
        mark: &Mark,
        start: Start,
        limits: Limits,
        is_whole: bool,
    ) -> Result<Page, Error> {
        let bounds = mark.bounds();
        let first = match start {
            Start::Earliest => bounds.earliest,
            Start::Latest => bounds.latest,
            Start::Offset(offset) => offset.clamp(bounds.earliest, bounds.latest),
            Start::Time(time) => {
                let mut cursor = FrameReader::new(self, mark, 0);
                cursor.seek(Goal::Time(time))?;
                cursor.place.offset.max(bounds.earliest)
            }
        };
        let mut page = Page::empty(first, bounds);
        if limits.records == 0 || first == bounds.latest {
            return Ok(page);
        }
        let mut cursor = FrameReader::new(self, mark, mark.index_of(first));
        let outcome = self.fill(&mut page, &mut cursor, limits, is_whole);
        if let Err(Error::Damaged { .. }) = outcome
            && cursor.index == mark.closed.len()
        {
            self.state().damaged_file = Some(cursor.segment.file);
        }
        if page.batches.is_empty() {
            outcome?;
        }
        self.keep_bookmark(first, (page.next, cursor.segment.file, cursor.place));
        Ok(page)
    }

    fn fill(
        &self,
        page: &mut Page,
        cursor: &mut FrameReader,
        limits: Limits,
        is_whole: bool,
    ) -> Result<(), Error> {
        match self.bookmark(page.next, cursor) {
            Some(place) => cursor.jump(place),
            None => drop(cursor.seek(Goal::Offset(page.next))?),
        }
        let (mut room, mut bytes) = (PageRoom::new(limits), 0);
        while room.left().records > 0
            && let Some(head) = cursor.head()?
        {
            bytes += head.size();
            if is_whole && !page.batches.is_empty() && bytes > limits.bytes as u64 {
                break;
            }
            for mut batch in cursor.batches(&head)? {
                let end = batch.end();
                if end > page.next {
                    batch.cut_to(page.next);
                    page.next = batch.offset;
                    let taken = if is_whole {
                        Some(batch)
                    } else {
                        room.take(batch)
                    };
                    page.next = taken.as_ref().map_or(page.next, |it| it.end());
                    page.batches.extend(taken);
                }
                if page.next < end {
                    return Ok(());
                }
            }
            page.next = head.end;
            cursor.pass(&head);
        }
        Ok(())
    }

    /// The frame of `offset`, if a recent read ended there, in the segment that the cursor begins.
    fn bookmark(&self, offset: u64, cursor: &FrameReader) -> Option<Place> {
        let (segment, mut bookmarks) = (&cursor.segment, self.state().bookmarks.into_iter());
        let found = bookmarks.find(|(next, file, place)| {
            let is_within = segment.start.leads_to(place) && place.leads_to(&segment.end);
            (*next, *file) == (offset, segment.file) && is_within
        });
        found.map(|(.., place)| place)
    }

    fn keep_bookmark(&self, first: u64, bookmark: (u64, u64, Place)) {
        let bookmarks = &mut self.state().bookmarks;
        let used = bookmarks.iter().position(|(offset, ..)| *offset == first);
        let replaced = used.unwrap_or(bookmarks.len() - 1);
        bookmarks[..=replaced].rotate_right(1);
        bookmarks[0] = bookmark;
    }
}
