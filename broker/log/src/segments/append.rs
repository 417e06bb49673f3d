//! Adds frames at the tail, and takes away whatever a failure left beyond it.

use std::collections::BTreeSet;

use super::format::{self, HEADER};
use super::write::{Extents, GrowingMark};
use super::{Mark, SegmentLog, WriterState};
use crate::{Error, Page, StoredBatch};

impl SegmentLog {
    /// Adds consecutive batches, all or none. After an error the call may be repeated.
    ///
    /// The records of a batch whose offset is among `extents` are there already, and stay there.
    pub fn append(&self, batches: &[StoredBatch], extents: &Extents) -> Result<(), Error> {
        if batches.is_empty() {
            return Ok(());
        }
        self.change_tail(&mut self.writer(), |draft| {
            let mut expected = self.bounds().latest;
            for batch @ &StoredBatch { offset, .. } in batches {
                if offset != expected {
                    return Err(Error::Misplaced { offset, expected });
                }
                expected = batch.end();
            }
            draft.add(batches, extents, expected)
        })
    }

    /// Adds what was read from another replica at this one's latest offset, holes and all.
    pub fn append_page(&self, page: &Page) -> Result<(), Error> {
        self.change_tail(&mut self.writer(), |draft| {
            let (offset, expected) = (page.from, self.bounds().latest);
            if offset != expected {
                return Err(Error::Misplaced { offset, expected });
            }
            draft.add(&page.batches, &Extents::new(), page.next)
        })
    }

    /// Its present extent, whose sectors no later write touches. Sync it before storing it.
    pub fn seal(&self) -> Result<Mark, Error> {
        let mut writer = self.writer();
        let open = self.mark().open;
        if open.is_some_and(|it| it.segment.end.position % crate::SECTOR != 0) {
            self.change_tail(&mut writer, |draft| draft.pad())?;
        }
        Ok(self.mark())
    }

    /// Has the next append begin a new segment.
    pub(super) fn close_tail(&self, writer: &mut WriterState) -> Result<(), Error> {
        self.change_tail(writer, |draft| {
            draft.close();
            Ok(())
        })
    }

    fn change_tail(
        &self,
        writer: &mut WriterState,
        change: impl FnOnce(&mut GrowingMark) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.tidy(writer)?;
        let mut draft = GrowingMark::new(self, self.mark());
        if let Err(error) = change(&mut draft) {
            drop(draft);
            writer.is_tidy = false;
            // A full disk needs the room back. If this fails too, the next append tries again.
            let _ = self.tidy(writer);
            return Err(error);
        }
        let mark = draft.finish();
        self.state().mark = mark;
        Ok(())
    }

    /// Removes the bytes beyond the tail, and at first the files that the mark does not name.
    pub(super) fn tidy(&self, writer: &mut WriterState) -> Result<(), Error> {
        if writer.is_tidy {
            return Ok(());
        }
        let (files, mark) = (self.files(), self.mark());
        if let Some(tail) = mark.open.as_ref().map(|it| it.segment) {
            format::check_header(&files.path(tail.file), &files.read(tail.file, 0, HEADER)?)?;
            let size = files.size(tail.file)?;
            if size < tail.end.position {
                tracing::warn!(path = ?files.path(tail.file), "a segment has lost its end");
                self.state().damaged_file = Some(tail.file);
            } else if let Some(file) = files.open(tail.file)?.filter(|_| size > tail.end.position) {
                file.set_len(tail.end.position)
                    .map_err(files.at(tail.file))?;
            }
        }
        if !writer.is_swept {
            let retired = self.state().retired.clone();
            let named: BTreeSet<_> = mark.segments().chain(retired).map(|it| it.file).collect();
            if named.is_empty() {
                files.remove_all()?;
            }
            let mut strays = files.list()?.into_iter().filter(|it| !named.contains(it));
            strays.try_for_each(|file| files.remove(file))?;
        }
        (writer.is_tidy, writer.is_swept) = (true, true);
        Ok(())
    }
}
