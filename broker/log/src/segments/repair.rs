//! Writes a peer's batches over damaged frames. Frames are the same on every replica, so they fit.

use std::collections::BTreeSet;

use super::SegmentLog;
use super::append::{head_at, write_anchor};
use super::cursor::{FrameReader, Goal};
use super::format::{self, Anchor, FRAMES, FramePosition, Head};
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
        let mut cursor = FrameReader::new(files, mark, mark.head);
        let mut written = BTreeSet::new();
        for batch in batches.iter().filter(|batch| held.contains(&batch.offset)) {
            let found = unless_damaged(cursor.seek(Goal::Offset(batch.offset)))?.flatten();
            // The damage begins in frames that are trimmed, so no peer can give them.
            if (cursor.place.offset + 1..=mark.earliest).contains(&batch.offset)
                && let Some(place) = self.count_back(batches, &cursor)?
            {
                self.state().mark.head = place;
                cursor.jump(place);
            }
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
        let _syncing = files.pool.file_system.lock();
        (written.iter()).try_for_each(|segment| self.sync_segment(*segment))?;
        files.sync_names()?;
        let parent = folder_of(&files.dir);
        files.pool.disk.sync_dir(parent).map_err(at(parent))
    }

    /// Where the first batch lies, going by the next known place, if the batches reach that.
    fn count_back(
        &self,
        batches: &[Batch],
        cursor: &FrameReader,
    ) -> Result<Option<FramePosition>, Error> {
        let (here, known) = (cursor.place, cursor.next_known()?);
        let before = &batches[..batches.partition_point(|it| it.offset < known.offset)];
        let (Some(first), Some(last)) = (before.first(), before.last()) else {
            return Ok(None);
        };
        let size = |it: &Batch| Ok(head_at(self.files(), it, it.offset)?.frame_size());
        let bytes = before.iter().map(size).sum::<Result<u64, Error>>()?;
        let passed = known.passed.saturating_sub(bytes);
        if last.end() != known.offset || passed <= here.passed {
            return Ok(None);
        }
        let (segment, position) = match known.position.checked_sub(bytes) {
            Some(position) => (known.segment, position),
            None if known.segment == here.segment + 1 => {
                (here.segment, here.position + passed - here.passed)
            }
            None => return Ok(None),
        };
        Ok(Some(FramePosition {
            segment,
            position,
            passed,
            offset: first.offset,
        }))
    }

    fn overwrite(&self, place: FramePosition, head: &Head, batch: &Batch) -> Result<(), Error> {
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
fn leads_to(place: FramePosition, known: FramePosition) -> bool {
    let order = place.offset.cmp(&known.offset);
    order.is_le() && order == place.passed.cmp(&known.passed)
}

fn unless_damaged<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Damaged { .. }) => Ok(None),
        other => other.map(Some),
    }
}
