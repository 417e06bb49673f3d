//! Adds frames at the tail, and takes away whatever a failure left beyond it.

use std::io;

use super::files::SegmentFiles;
use super::format::{self, Anchor, FRAMES, FramePosition, HEAD, Head, STRIDE};
use super::{Mark, SegmentLog, WriterState};
use crate::error::at;
use crate::{Batch, Error};

/// A segment with this much trimmed takes no more, so that it can be removed before long.
const MAX_TRIMMED: u64 = 1 << 20;

/// A write of this much is worth waiting for the device.
const UNCACHED_BYTES: usize = 256 << 10;
const PAGE_BYTES: u64 = 4096;

/// Frames that follow each other in one segment.
struct FrameGroup<'a> {
    start: FramePosition,
    frames: Vec<([u8; HEAD], &'a Batch)>,
    anchors: Vec<Anchor>,
}

impl SegmentLog {
    /// Adds consecutive batches, all or none. After an error the call may be repeated.
    ///
    /// An empty log also takes a first batch that begins before its next offset and ends after it.
    pub fn append(&self, batches: &[Batch]) -> Result<(), Error> {
        let mut writer = self.writer();
        let Some(first) = batches.first() else {
            return Ok(());
        };
        self.tidy(&mut writer)?;
        let state = self.state();
        let (mut mark, damaged) = (state.mark, state.damaged_segment);
        let segment_bytes = state.retention.segment_bytes();
        drop(state);
        if mark.is_empty() && (first.offset..first.end()).contains(&mark.earliest) {
            (mark.head.offset, mark.tail.offset) = (first.offset, first.offset);
        }
        let (mut runs, mut last_position) = (Vec::<FrameGroup>::new(), writer.last_position);
        for batch in batches {
            let head = head_at(self.files(), batch, mark.tail.offset)?;
            if is_closed(&mark, segment_bytes) || damaged == Some(mark.tail.segment) {
                mark.tail = mark.tail.in_next_segment();
            }
            let place = mark.tail;
            let mut run = (runs.pop_if(|run| run.start.segment == place.segment))
                .unwrap_or_else(|| FrameGroup::at(place, batches.len()));
            if place.position == 0
                || last_position.is_none_or(|last| last / STRIDE != place.position / STRIDE)
            {
                let timestamp = batch.timestamp;
                run.anchors.push(Anchor { place, timestamp });
            }
            run.frames.push((head.encode(), batch));
            runs.push(run);
            last_position = Some(place.position);
            (mark.tail, mark.timestamp) = (place.after(&head), batch.timestamp);
        }
        if let Err(error) = runs.iter().try_for_each(|run| run.write(self.files())) {
            writer.is_tidy = false;
            // A full disk needs the room back. If this fails too, the next append tries again.
            let _ = self.tidy(&mut writer);
            return Err(error);
        }
        writer.last_position = last_position;
        self.state().mark = mark;
        Ok(())
    }

    /// Removes the frames, anchors and files beyond the tail.
    pub(super) fn tidy(&self, writer: &mut WriterState) -> Result<(), Error> {
        if writer.is_tidy {
            return Ok(());
        }
        let (files, mark) = (self.files(), self.mark());
        if mark.is_empty() {
            self.remove_trimmed(writer)?;
            files.remove_all()?;
        } else {
            writer.last_position = self.cut(mark.tail)?;
            if files.open(mark.tail.segment + 1)?.is_some() {
                files.remove_after(mark.tail.segment)?;
            }
        }
        writer.is_tidy = true;
        Ok(())
    }

    /// Cuts the tail's segment, and answers with the position of its last anchor.
    fn cut(&self, tail: FramePosition) -> Result<Option<u64>, Error> {
        let (files, length) = (self.files(), FRAMES + tail.position);
        // This comes first, because it refuses a file of another format.
        let anchors = files.anchors(tail.segment)?;
        let size = files.size(tail.segment)?;
        if size < length {
            tracing::warn!(path = ?files.path(tail.segment), "a segment has lost its end");
            self.state().damaged_segment = Some(tail.segment);
        }
        let places = anchors.iter().map(|anchor| anchor.place);
        let (kept, beyond): (Vec<_>, Vec<_>) =
            places.partition(|place| place.position < tail.position);
        if let Some(file) = files.open(tail.segment)? {
            for slot in beyond.iter().filter_map(FramePosition::slot) {
                let cleared = file.write_at(&[&Anchor::NONE], slot);
                cleared.map_err(files.at(tail.segment))?;
            }
            if size > length {
                file.set_len(length).map_err(files.at(tail.segment))?;
            }
        }
        Ok(kept.last().map(|place| place.position))
    }
}

fn is_closed(mark: &Mark, segment_bytes: u64) -> bool {
    mark.tail.position >= segment_bytes
        || mark.head.segment == mark.tail.segment && mark.head.position >= MAX_TRIMMED
}

/// The head of a batch that has to begin at `expected`.
pub fn head_at(files: &SegmentFiles, batch: &Batch, expected: u64) -> Result<Head, Error> {
    let offset = batch.offset;
    if offset != expected {
        return Err(Error::Misplaced { offset, expected });
    }
    Head::of(batch).ok_or_else(|| {
        let cause = "a batch must hold a message, and less than 4 GiB";
        at(&files.dir)(io::Error::new(io::ErrorKind::InvalidInput, cause))
    })
}

impl FrameGroup<'_> {
    fn at(start: FramePosition, frames: usize) -> Self {
        Self {
            start,
            frames: Vec::with_capacity(frames),
            anchors: Vec::new(),
        }
    }

    fn write(&self, files: &SegmentFiles) -> Result<(), Error> {
        let (segment, position) = (self.start.segment, self.start.position);
        let file = match position {
            0 => files.create(segment)?,
            _ => (files.open(segment)?)
                .ok_or_else(|| files.at(segment)(io::ErrorKind::NotFound.into()))?,
        };
        let mut pieces = Vec::with_capacity(self.frames.len() * 3);
        for (head, batch) in &self.frames {
            pieces.push(&head[..]);
            pieces.extend(format::body(batch));
        }
        let written = match pieces.iter().map(|piece| piece.len()).sum() {
            UNCACHED_BYTES.. => file.write_uncached(&pieces, FRAMES + position, PAGE_BYTES),
            _ => file.write_at(&pieces, FRAMES + position),
        };
        let written = written.and_then(|()| {
            (self.anchors.iter()).try_for_each(|anchor| write_anchor(&*file, anchor))
        });
        written.map_err(files.at(segment))
    }
}

/// Enters a frame in the index and, if it is the first, in the header.
pub fn write_anchor(file: &dyn crate::File, anchor: &Anchor) -> io::Result<()> {
    if anchor.place.position == 0 {
        file.write_at(&[&anchor.header()], 0)?;
    }
    match anchor.place.slot() {
        Some(slot) => file.write_at(&[&anchor.encode()], slot),
        None => Ok(()),
    }
}
