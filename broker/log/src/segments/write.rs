//! Turns batches into frames at the end of a mark, for appends and for files that replace others.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;

use super::format::{self, HEADER, Head, STRIDE};
use super::mark::{Anchor, OpenSegment, Place, Segment};
use super::{Mark, SegmentLog};
use crate::error::at;
use crate::{Error, Extent, File, StoredBatch};

/// A segment with this much trimmed takes no more, so that it can be removed before long.
const MAX_TRIMMED: u64 = 1 << 20;
/// A write of this much is worth waiting for the device.
const UNCACHED_BYTES: usize = 256 << 10;
/// What is left of a batch between its holes shares a frame, up to this size.
const MAX_JOINED_BYTES: usize = 1 << 20;

/// By a batch's offset: where its records are already.
pub type Extents = BTreeMap<u64, Extent>;

/// A mark that is being added to. Unless it is finished, the files that it has made are removed.
pub struct GrowingMark<'a> {
    log: &'a SegmentLog,
    mark: Mark,
    segment_bytes: u64,
    made: Vec<u64>,
}

/// Frames for the open segment that are yet to be written.
#[derive(Default)]
struct Frames<'a> {
    position: u64,
    /// All but the records, each of which comes after so many of these bytes.
    heads: BytesMut,
    records: Vec<(usize, &'a [u8])>,
}

impl<'a> GrowingMark<'a> {
    pub fn new(log: &'a SegmentLog, mark: Mark) -> Self {
        let segment_bytes = log.state().retention.segment_bytes();
        Self {
            log,
            mark,
            segment_bytes,
            made: Vec::new(),
        }
    }

    pub fn finish(mut self) -> Mark {
        self.made.clear();
        std::mem::take(&mut self.mark)
    }

    /// Adds batches in order, with holes between them and up to `end`.
    pub fn add(
        &mut self,
        batches: &[StoredBatch],
        extents: &Extents,
        end: u64,
    ) -> Result<(), Error> {
        let (mut frames, mut rest) = (Frames::default(), batches);
        while self.mark.latest < end || !rest.is_empty() {
            let joined;
            (joined, rest) = rest.split_at(joinable(rest));
            let extent = joined.first().and_then(|it| extents.get(&it.offset));
            let extent = extent.filter(|_| joined.len() == 1);
            if !self.has_room_for(extent) {
                self.write(std::mem::take(&mut frames))?;
                self.close();
                self.start_file()?;
            }
            let last = joined.last().filter(|_| !rest.is_empty());
            self.add_frame(
                joined,
                extent,
                last.map_or(end, StoredBatch::end),
                &mut frames,
            )?;
        }
        self.write(frames)
    }

    fn has_room_for(&self, extent: Option<&Extent>) -> bool {
        self.mark
            .open
            .as_deref()
            .is_some_and(|OpenSegment { segment, .. }| {
                segment.end.passed < self.segment_bytes
                    && segment.start.passed < MAX_TRIMMED
                    && extent.is_none_or(|it| [0, it.id().file].contains(&segment.bulk))
                    && self.log.state().damaged_file != Some(segment.file)
            })
    }

    fn start_file(&mut self) -> Result<(), Error> {
        let file = self.log.0.next_file.fetch_add(1, Relaxed);
        self.made.push(file);
        self.log.files().create(file)?;
        let start = Place {
            position: HEADER,
            offset: self.mark.latest,
            ..Place::default()
        };
        let segment = Segment {
            file,
            start,
            end: start,
            ..Segment::default()
        };
        self.mark.open = Some(Arc::new(OpenSegment {
            segment,
            ..OpenSegment::default()
        }));
        Ok(())
    }

    fn add_frame<'b>(
        &mut self,
        batches: &'b [StoredBatch],
        extent: Option<&Extent>,
        end: u64,
        frames: &mut Frames<'b>,
    ) -> Result<(), Error> {
        let offsets = self.mark.latest..end;
        let mut prefix = BytesMut::from(
            batches
                .first()
                .map_or(&[][..], |it| it.publisher.as_bytes()),
        );
        let publisher = prefix.len();
        put_runs(batches, offsets.clone(), &mut prefix)?;
        let records = || batches.iter().map(|it| &it.records.bytes()[..]);
        let checksum = extent.map(|it| it.id().checksum);
        let checksum = checksum.unwrap_or_else(|| records().fold(0, format::body_checksum));
        let length = records().map(<[u8]>::len).sum::<usize>();
        if u32::try_from(length + prefix.len()).is_err() || records().any(<[u8]>::is_empty) {
            let cause = "a batch must hold a message, and less than 4 GiB";
            return Err(at(&self.log.files().dir)(io::Error::new(
                io::ErrorKind::InvalidInput,
                cause,
            )));
        }
        let mut head = Head {
            offset: offsets.start,
            end,
            timestamp: batches
                .first()
                .map_or(self.mark.timestamp, |it| it.timestamp),
            publisher: publisher as u32,
            runs: (prefix.len() - publisher) as u32,
            records: length as u32,
            bulk: extent.map_or(0, |it| it.id().position),
            checksum: format::body_checksum(checksum, &prefix),
            ..Head::default()
        };
        let OpenSegment {
            segment, anchors, ..
        } = Arc::make_mut(self.mark.open.get_or_insert_default());
        let (place, timestamp) = (segment.end, head.timestamp);
        if frames.heads.is_empty() {
            frames.position = if place.position == HEADER {
                0
            } else {
                place.position
            };
            frames.heads.extend(
                (frames.position == 0)
                    .then(format::header)
                    .into_iter()
                    .flatten(),
            );
        }
        head.put(&mut frames.heads);
        frames.heads.extend_from_slice(&prefix);
        match extent {
            Some(extent) => segment.bulk = extent.id().file,
            None => frames
                .records
                .extend(records().map(|it| (frames.heads.len(), it))),
        }
        if place.position / STRIDE > anchors.last().map_or(0, |it| it.place.position / STRIDE) {
            anchors.push(Anchor { timestamp, place });
        }
        (segment.end, segment.timestamp) = (head.after(place), timestamp);
        (self.mark.latest, self.mark.timestamp) = (end, timestamp);
        Ok(())
    }

    fn write(&self, frames: Frames) -> Result<(), Error> {
        let (mut pieces, mut taken) = (Vec::with_capacity(2 * frames.records.len() + 1), 0);
        for (after, records) in frames.records {
            pieces.extend([
                &frames.heads[std::mem::replace(&mut taken, after)..after],
                records,
            ]);
        }
        pieces.push(&frames.heads[taken..]);
        match pieces.iter().map(|piece| piece.len()).sum() {
            0 => Ok(()),
            UNCACHED_BYTES.. => self.in_open_file(|it| it.write_uncached(&pieces, frames.position)),
            _ => self.in_open_file(|it| it.write_at(&pieces, frames.position)),
        }
    }

    fn in_open_file(&self, write: impl FnOnce(&dyn File) -> io::Result<()>) -> Result<(), Error> {
        let (files, open) = (self.log.files(), self.mark.open.as_ref());
        let number = open.map_or(0, |it| it.segment.file);
        let file = files.open(number)?.ok_or(io::ErrorKind::NotFound.into());
        file.and_then(|file| write(&*file))
            .map_err(files.at(number))
    }

    /// Fills the open segment's last sector with zeros, so that no later write touches it.
    pub fn pad(&mut self) -> Result<(), Error> {
        let end = self
            .mark
            .open
            .as_ref()
            .map_or(0, |it| it.segment.end.position);
        let padding = end.next_multiple_of(crate::SECTOR) - end;
        if padding > 0 {
            self.in_open_file(|it| it.write_at(&[&vec![0; padding as usize]], end))?;
            let open = Arc::make_mut(self.mark.open.get_or_insert_default());
            open.segment.end.position += padding;
            open.padding += padding;
        }
        Ok(())
    }

    /// Ends the open segment, with its index if that can be written.
    pub fn close(&mut self) {
        let Some(open) = self.mark.open.clone() else {
            return;
        };
        let (mut segment, index) = (open.segment, format::encode_index(&open.anchors));
        let end = segment.end.position;
        if !open.anchors.is_empty() && self.in_open_file(|it| it.write_at(&[&index], end)).is_ok() {
            segment.index = end;
        }
        self.mark.open = None;
        self.mark.edit_closed(|all| all.push(segment));
    }
}

impl Drop for GrowingMark<'_> {
    fn drop(&mut self) {
        // One that stays is removed when the log is next opened.
        self.made
            .iter()
            .for_each(|&file| drop(self.log.files().remove(file)));
    }
}

/// How many batches at the front are what compaction has left of one.
fn joinable(batches: &[StoredBatch]) -> usize {
    let mut bytes = 0;
    let joins = batches.windows(2).take_while(|pair| {
        let (a, b) = (&pair[0], &pair[1]);
        bytes += a.records.bytes().len();
        a.end() < b.offset
            && (a.timestamp, &a.publisher) == (b.timestamp, &b.publisher)
            && bytes < MAX_JOINED_BYTES
    });
    batches.len().min(1 + joins.count())
}

/// Says where the batches lie among a frame's offsets, unless one has them all.
fn put_runs(batches: &[StoredBatch], offsets: Range<u64>, out: &mut BytesMut) -> Result<(), Error> {
    let mut expected = offsets.start;
    if !matches!(batches, [only] if (only.offset..only.end()) == offsets) {
        for batch in batches {
            let offset = batch.offset;
            if offset < expected || batch.end() > offsets.end {
                return Err(Error::Misplaced { offset, expected });
            }
            format::put_number(offset - expected, out);
            format::put_number(batch.records.bytes().len() as u64, out);
            expected = batch.end();
        }
        if batches.is_empty() {
            format::put_number(offsets.end - offsets.start, out);
            format::put_number(0, out);
        }
    }
    Ok(())
}
