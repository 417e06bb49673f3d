//! Writes a peer's batches over damaged frames. Frames are the same on every replica, so they fit.

use std::collections::BTreeSet;

use super::SegmentLog;
use super::append::{head_at, write_anchor};
use super::cursor::{Cursor, Goal};
use super::format::{self, Anchor, FRAMES, Head, Place};
use crate::disk::folder_of;
use crate::error::at;
use crate::{Batch, Error};

impl SegmentLog {
    /// Repairs and syncs frames from what a peer's [`Self::read_whole`] gave.
    ///
    /// The batches begin where the damage does, or before. Those that are intact here, or are not
    /// held here, are passed over.
    pub fn repair(&self, batches: &[Batch]) -> Result<(), Error> {
        let (_writer, files, mark) = (self.writer(), self.files(), self.mark());
        let held = mark.head.offset..mark.tail.offset;
        let mut cursor = Cursor::new(files, mark, mark.head);
        let mut written = BTreeSet::new();
        for batch in batches.iter().filter(|batch| held.contains(&batch.offset)) {
            let found = unless_damaged(cursor.seek(Goal::Offset(batch.offset)))?.flatten();
            let (place, head) = (cursor.place, head_at(files, batch, cursor.place.offset)?);
            let fits = match found {
                Some(found) => found == head,
                None => leads_to(place.after(&head), cursor.next_known()?),
            };
            if !fits {
                let (offset, expected) = (batch.offset, place.offset);
                return Err(Error::Misplaced { offset, expected });
            }
            if found.is_none() || unless_damaged(cursor.batch(&head))?.is_none() {
                self.overwrite(place, &head, batch)?;
                written.insert(place.segment);
                cursor.jump(place);
            }
            cursor.pass(&head);
        }
        if written.is_empty() {
            return Ok(());
        }
        let _syncing = crate::locked(&files.pool.file_system);
        (written.iter()).try_for_each(|segment| self.sync_segment(*segment))?;
        files.sync_names()?;
        let parent = folder_of(&files.dir);
        files.pool.disk.sync_dir(parent).map_err(at(parent))
    }

    fn overwrite(&self, place: Place, head: &Head, batch: &Batch) -> Result<(), Error> {
        let (files, segment) = (self.files(), place.segment);
        let anchors = files.anchors(segment)?;
        let is_indexed = (anchors.iter()).any(|anchor| anchor.place.slot() == place.slot());
        let file = files
            .open(segment)?
            .map_or_else(|| files.create(segment), Ok)?;
        let [publisher, records] = format::body(batch);
        let mut written = file.write_at(
            &[&head.encode(), publisher, records],
            FRAMES + place.position,
        );
        if !is_indexed || place.position == 0 {
            let timestamp = batch.timestamp;
            written = written.and_then(|()| write_anchor(&*file, &Anchor { place, timestamp }));
        }
        written.map_err(files.at(segment))
    }
}

/// Whether frames can go on from `place` and arrive at `known`.
fn leads_to(place: Place, known: Place) -> bool {
    let order = place.offset.cmp(&known.offset);
    order.is_le() && order == place.passed.cmp(&known.passed)
}

fn unless_damaged<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Damaged { .. }) => Ok(None),
        other => other.map(Some),
    }
}
