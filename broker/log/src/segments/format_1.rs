//! Reads the segments and marks of format 1, whose files stay as they are. Numbers are little-endian.
//!
//! ```text
//! file   = "TREF-SEG"  version:4  anchor  crc:4  zeros:16  anchor x 126  frame...
//! anchor = offset:8  timestamp:8  passed:8  position:4  crc:4
//! frame  = offset:8  timestamp:8  count:4  publisher-length:4  records-length:4  body-crc:4  crc:4
//!          publisher  records
//! mark   = earliest:8  timestamp:8  head  tail        each: file:8  position:8  passed:8  offset:8
//! ```
//!
//! Positions count from the first frame.

use bytes::Buf;

use super::format::Head;
use super::mark::{Anchor, Mark, Place, Segment};
use crate::Error;
use crate::files::NumberedFiles;
use crate::small_file::checked;

/// Where the first frame lies in the file.
pub const FRAMES: u64 = 4096;
const ANCHORS: usize = 64;
const ANCHOR: usize = 32;
const HEAD: u32 = 36;
const MARK: usize = 80;

fn place(position: u64, offset: u64) -> Place {
    let position = FRAMES.saturating_add(position);
    Place {
        position,
        offset,
        passed: position,
        bulk: 0,
    }
}

pub fn head(bytes: &[u8]) -> Option<Head> {
    let mut fields = checked(bytes.get(..HEAD as usize)?)?;
    let (offset, timestamp) = (fields.get_u64_le(), fields.get_i64_le());
    Some(Head {
        offset,
        end: (offset.checked_add(fields.get_u32_le().into())).filter(|end| *end > offset)?,
        timestamp,
        own: HEAD,
        publisher: fields.get_u32_le(),
        records: fields.get_u32_le(),
        checksum: fields.get_u32_le(),
        is_format_1: true,
        ..Head::default()
    })
}

/// The intact anchors in the bytes before a file's frames, in order.
pub fn anchors(front: &[u8]) -> Vec<Anchor> {
    let slots = front
        .get(ANCHORS..)
        .unwrap_or_default()
        .chunks_exact(ANCHOR);
    let anchor = |mut fields: &[u8]| {
        let (offset, timestamp, _) = (
            fields.get_u64_le(),
            fields.get_i64_le(),
            fields.get_u64_le(),
        );
        let place = place(fields.get_u32_le().into(), offset);
        Anchor { timestamp, place }
    };
    slots.filter_map(checked).map(anchor).collect()
}

/// The first frame that can be found in a file.
fn first_frame(files: &NumberedFiles, file: u64) -> Result<Option<Anchor>, Error> {
    let front = files.read(file, 0, FRAMES + u64::from(HEAD))?;
    let (front, frame) = front.split_at(front.len().min(FRAMES as usize));
    let first = head(frame).map(|head| Anchor {
        timestamp: head.timestamp,
        place: place(0, head.offset),
    });
    Ok(first.or_else(|| anchors(front).first().copied()))
}

/// Lists the segments that a mark of format 1 only spans. It reads one sector of each, and writes
/// nothing. The offsets of a file that cannot be read count as damage at the end of the one before.
pub fn convert(files: &NumberedFiles, mut mark: &[u8]) -> Result<Option<Mark>, Error> {
    if mark.len() != MARK {
        return Ok(None);
    }
    let (earliest, timestamp) = (mark.get_u64_le(), mark.get_i64_le());
    let [(first, head), (last, tail)] = [(); 2].map(|()| {
        let [file, position, _, offset] = [(); 4].map(|()| mark.get_u64_le());
        (file, place(position, offset))
    });
    let mut starts =
        Vec::from_iter((head.offset < tail.offset).then_some((first, head, timestamp)));
    for file in files
        .list()?
        .into_iter()
        .filter(|it| (first..=last).contains(it))
    {
        if let Some(Anchor { timestamp, place }) = first_frame(files, file)?
            && starts
                .last()
                .is_some_and(|it| it.0 < file && it.1.offset < place.offset)
            && place.offset < tail.offset
        {
            starts.push((file, place, timestamp));
        }
    }
    let mut segments = Vec::new();
    for (index, &(file, start, _)) in starts.iter().enumerate() {
        let next = starts.get(index + 1);
        let length = if file == last {
            tail.position
        } else {
            files.size(file)?
        };
        let end = next.map_or(tail.offset, |it| it.1.offset);
        segments.push(Segment {
            file,
            is_format_1: true,
            timestamp: next.map_or(timestamp, |it| it.2),
            start,
            end: place(length.max(start.position) - FRAMES, end),
            ..Segment::default()
        });
    }
    let mut mark = Mark::at(earliest, timestamp);
    (mark.latest, mark.next_file) = (tail.offset, last.saturating_add(1));
    Ok(mark.with_closed(segments))
}
