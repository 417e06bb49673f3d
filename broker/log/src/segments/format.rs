//! The bytes of a segment file. Numbers are little-endian, and every checksum is a CRC-32.
//!
//! ```text
//! segment = header:64  anchor:32 x 126  frame...
//! header  = "TREF-SEG"  version:4  first-anchor:32  crc:4  zeros:16
//! anchor  = offset:8  timestamp:8  passed:8  position:4  crc:4
//! frame   = head  publisher  records
//! head    = offset:8  timestamp:8  count:4  publisher-length:4  records-length:4  body-crc:4  crc:4
//! ```
//!
//! A frame holds one batch, and is the same on every replica. Anchor `n` is the first frame that
//! begins in the `n`th 256 KiB of frames, or zeros. `position` counts from the segment's first
//! frame, and `passed` from the log's. Frames check themselves, so a damaged header or anchor only
//! makes a search longer.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes};

use crate::small_file::{checked, seal, unseal};
use crate::{Batch, Error, Records};

const MAGIC: &[u8; 8] = b"TREF-SEG";
const SEALED_HEADER: usize = 48;
const HEADER: usize = 64;
const ANCHOR: usize = 32;
const ANCHORS: u64 = 126;
pub const STRIDE: u64 = 256 << 10;
/// Where the first frame lies in the file.
pub const FRAMES: u64 = 4096;
/// No frame begins at or after this position.
pub const SEGMENT_BYTES: u64 = ANCHORS * STRIDE;
pub const HEAD: usize = 36;

/// Where a frame begins, or the next one will.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FramePosition {
    pub segment: u64,
    pub position: u64,
    pub passed: u64,
    pub offset: u64,
}

impl FramePosition {
    pub fn after(self, head: &Head) -> Self {
        Self {
            segment: self.segment,
            position: self.position + head.frame_size(),
            passed: self.passed + head.frame_size(),
            offset: head.end(),
        }
    }

    pub fn in_next_segment(self) -> Self {
        Self {
            segment: self.segment + 1,
            position: 0,
            ..self
        }
    }

    /// Where in the file the anchor of its stride lies.
    pub fn slot(&self) -> Option<u64> {
        (self.position < SEGMENT_BYTES)
            .then(|| HEADER as u64 + self.position / STRIDE * ANCHOR as u64)
    }
}

/// An entry of a segment's index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Anchor {
    pub place: FramePosition,
    pub timestamp: i64,
}

impl Anchor {
    pub const NONE: [u8; ANCHOR] = [0; ANCHOR];

    pub fn encode(&self) -> [u8; ANCHOR] {
        with_checksum(|out| {
            out.put_u64_le(self.place.offset);
            out.put_i64_le(self.timestamp);
            out.put_u64_le(self.place.passed);
            out.put_u32_le(self.place.position as u32);
        })
    }

    fn decode(segment: u64, bytes: &[u8]) -> Option<Self> {
        let mut fields = checked(bytes.get(..ANCHOR).filter(|bytes| **bytes != Self::NONE)?)?;
        let (offset, timestamp) = (fields.get_u64_le(), fields.get_i64_le());
        let place = FramePosition {
            segment,
            passed: fields.get_u64_le(),
            position: fields.get_u32_le().into(),
            offset,
        };
        Some(Self { place, timestamp })
    }

    /// The header of the segment that begins here.
    pub fn header(&self) -> Vec<u8> {
        seal(MAGIC, &self.encode())
    }
}

/// The intact anchors in the bytes before a segment's frames, in order.
pub fn anchors(path: &Path, segment: u64, front: &[u8]) -> Result<Vec<Anchor>, Error> {
    let first = match unseal(path, MAGIC, front.get(..SEALED_HEADER).unwrap_or_default()) {
        Ok(body) => Anchor::decode(segment, body),
        Err(Error::Corrupt { .. }) => {
            tracing::warn!(?path, "passing over a segment's damaged header");
            None
        }
        Err(error) => return Err(error),
    };
    let slots = front.get(HEADER..).unwrap_or_default().chunks(ANCHOR);
    let indexed = slots.filter_map(|slot| Anchor::decode(segment, slot));
    let mut anchors: Vec<_> = first.into_iter().chain(indexed).collect();
    anchors.dedup();
    Ok(anchors)
}

/// What a frame says of its batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub offset: u64,
    pub timestamp: i64,
    count: u32,
    publisher: u32,
    records: u32,
    checksum: u32,
}

impl Head {
    /// `None` for a batch that is empty, or too large for a frame.
    pub fn of(batch: &Batch) -> Option<Self> {
        let mut checksum = crc32fast::Hasher::new();
        body(batch).iter().for_each(|part| checksum.update(part));
        Self {
            offset: batch.offset,
            timestamp: batch.timestamp,
            count: batch.records.count().try_into().ok()?,
            publisher: batch.publisher.len().try_into().ok()?,
            records: batch.records.bytes().len().try_into().ok()?,
            checksum: checksum.finalize(),
        }
        .if_possible()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = checked(bytes.get(..HEAD)?)?;
        Self {
            offset: fields.get_u64_le(),
            timestamp: fields.get_i64_le(),
            count: fields.get_u32_le(),
            publisher: fields.get_u32_le(),
            records: fields.get_u32_le(),
            checksum: fields.get_u32_le(),
        }
        .if_possible()
    }

    fn if_possible(self) -> Option<Self> {
        (self.offset.checked_add(self.count.into())? > self.offset).then_some(self)
    }

    pub fn encode(&self) -> [u8; HEAD] {
        with_checksum(|out| {
            out.put_u64_le(self.offset);
            out.put_i64_le(self.timestamp);
            for number in [self.count, self.publisher, self.records, self.checksum] {
                out.put_u32_le(number);
            }
        })
    }

    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.count)
    }

    pub fn frame_size(&self) -> u64 {
        HEAD as u64 + u64::from(self.publisher) + u64::from(self.records)
    }

    /// The batch in the frame that begins with this head, if it is intact.
    pub fn batch(&self, frame: &Bytes) -> Option<Batch> {
        let body = frame.get(HEAD..usize::try_from(self.frame_size()).ok()?)?;
        let (publisher, records) = body.split_at_checked(self.publisher as usize)?;
        if crc32fast::hash(body) != self.checksum {
            return None;
        }
        let records = Records::parse(frame.slice_ref(records))?;
        (records.count() == self.count as usize).then_some(Batch {
            offset: self.offset,
            timestamp: self.timestamp,
            publisher: str::from_utf8(publisher).ok()?.into(),
            records,
        })
    }
}

/// What follows the head in a batch's frame.
pub fn body(batch: &Batch) -> [&[u8]; 2] {
    [batch.publisher.as_bytes(), batch.records.bytes()]
}

fn with_checksum<const N: usize>(write: impl FnOnce(&mut &mut [u8])) -> [u8; N] {
    let mut bytes = [0; N];
    let (fields, checksum) = bytes.split_at_mut(N - 4);
    write(&mut &mut *fields);
    checksum.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
    bytes
}
