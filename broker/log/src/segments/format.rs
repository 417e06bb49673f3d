//! The bytes of a segment file. Checksums are CRC-32s, little-endian, and other numbers are varints.
//!
//! ```text
//! file   = "TREF-SEG"  version:4  zeros:32  crc:4  (frame | zeros-to-a-sector)...  [index]
//! frame  = head  publisher  runs  [records]
//! head   = 1  offset  span  timestamp  publisher-length  runs-length  records-length
//!          bulk-position  body-crc:4  crc:4
//! runs   = (offsets-passed-over  records-length)...
//! index  = length  list(anchor)  crc:4
//! ```
//!
//! Frames cover the offsets without a gap, so none can go missing unnoticed. A frame without runs
//! has a record for each of its offsets. Its records lie in the segment's bulk file unless that
//! position is 0. The body's checksum is of the records, the publisher and the runs, in that order.
//! The index has a frame of each 256 KiB. Damage to it only makes a search longer.

use std::path::Path;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use trefoil_proto::data::wire::{Fields, put_small};

use super::mark::{Anchor, Place};
use crate::codec::{WireReader, WireWriter};
use crate::small_file::{checked, seal, unseal};
use crate::{Error, Records, StoredBatch};

pub const MAGIC: &[u8; 8] = b"TREF-SEG";
/// Where the first frame lies in the file.
pub const HEADER: u64 = 48;
pub const STRIDE: u64 = 256 << 10;
pub const MAX_HEAD: u64 = 80;
pub const MAX_INDEX: u64 = 16 << 10;
/// Padding is told from a frame by its first byte.
const FRAME: u8 = 1;

pub fn header() -> Vec<u8> {
    seal(MAGIC, &[0; 32])
}

/// Refuses a file of a later format. Frames check themselves, so other damage here is harmless.
pub fn check_header(path: &Path, header: &[u8]) -> Result<(), Error> {
    match unseal(path, MAGIC, header) {
        Err(error @ Error::Version { .. }) => Err(error),
        _ => Ok(()),
    }
}

pub fn encode_index(anchors: &Vec<Anchor>) -> Bytes {
    let mut list = WireWriter::default().put(anchors).join().to_vec();
    list.extend(crc32fast::hash(&list).to_le_bytes());
    WireWriter::default().blob(&list).join()
}

pub fn decode_index(bytes: Bytes) -> Option<Vec<Anchor>> {
    let list: Bytes = WireReader::new(bytes).get()?;
    WireReader::new(list.slice_ref(checked(&list)?)).last()
}

pub fn put_number(number: u64, out: &mut BytesMut) {
    put_small::<10>(out, |small| small.varint(number));
}

/// What a frame says of itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Head {
    pub offset: u64,
    pub end: u64,
    pub timestamp: i64,
    /// The lengths of this head and of the parts that follow it.
    pub own: u32,
    pub publisher: u32,
    pub runs: u32,
    pub records: u32,
    pub bulk: u64,
    pub checksum: u32,
    /// Format 1 has the publisher in its checksum before the records.
    pub is_format_1: bool,
}

impl Head {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes.strip_prefix(&[FRAME])?);
        let offset = fields.varint()?;
        let end = offset.checked_add(fields.varint().filter(|span| *span > 0)?)?;
        let timestamp = fields.varint()?.cast_signed();
        let mut length = || u32::try_from(fields.varint()?).ok();
        let (publisher, runs, records) = (length()?, length()?, length()?);
        let bulk = fields.varint().filter(|it| *it < 1 << 62)?;
        let checksum = u32::from_le_bytes(*fields.take(8)?.first_chunk()?);
        let own = bytes.len() - fields.0.len();
        checked(&bytes[..own])?;
        Some(Self {
            offset,
            end,
            timestamp,
            own: own as u32,
            publisher,
            runs,
            records,
            bulk,
            checksum,
            is_format_1: false,
        })
    }

    /// Appends it, and notes its length.
    pub fn put(&mut self, out: &mut BytesMut) {
        let start = out.len();
        out.put_u8(FRAME);
        let place = [
            self.offset,
            self.end - self.offset,
            self.timestamp.cast_unsigned(),
        ];
        let lengths = [self.publisher, self.runs, self.records].map(u64::from);
        for number in place.into_iter().chain(lengths).chain([self.bulk]) {
            put_number(number, out);
        }
        out.put_u32_le(self.checksum);
        out.put_u32_le(crc32fast::hash(&out[start..]));
        self.own = (out.len() - start) as u32;
    }

    /// With its records, wherever they lie.
    pub fn size(&self) -> u64 {
        [self.own, self.publisher, self.runs, self.records]
            .map(u64::from)
            .iter()
            .sum()
    }

    /// What it takes in the segment's own file.
    pub fn frame_size(&self) -> u64 {
        self.size()
            - if self.bulk == 0 {
                0
            } else {
                self.records.into()
            }
    }

    /// Where the next frame begins, if this one does at `place`.
    pub fn after(&self, place: Place) -> Place {
        Place {
            position: place.position + self.frame_size(),
            offset: self.end,
            passed: place.passed + self.size(),
            bulk: if self.bulk == 0 {
                place.bulk
            } else {
                self.bulk + u64::from(self.records)
            },
        }
    }

    /// The batches of the frame that begins with this head, if it is intact.
    pub fn batches(&self, frame: &Bytes, from_bulk: Option<Bytes>) -> Option<Vec<StoredBatch>> {
        let body = frame.get(self.own as usize..usize::try_from(self.frame_size()).ok()?)?;
        let (prefix, rest) = body.split_at(self.publisher as usize + self.runs as usize);
        let mut records = from_bulk.unwrap_or_else(|| frame.slice_ref(rest));
        let checksum = match self.is_format_1 {
            true => crc32fast::hash(body),
            false => body_checksum(crc32fast::hash(&records), prefix),
        };
        (checksum == self.checksum).then_some(())?;
        let (publisher, runs) = prefix.split_at(self.publisher as usize);
        let publisher = Arc::<str>::from(str::from_utf8(publisher).ok()?);
        let (mut runs, mut batches, mut next) = (Fields(runs), Vec::new(), self.offset);
        while !records.is_empty() {
            let (passed_over, length) = match self.runs {
                0 => (0, records.len()),
                _ => (runs.varint()?, usize::try_from(runs.varint()?).ok()?),
            };
            let run = (1..=records.len())
                .contains(&length)
                .then(|| records.split_to(length))?;
            let batch = StoredBatch {
                offset: next.checked_add(passed_over).filter(|it| *it < self.end)?,
                timestamp: self.timestamp,
                publisher: publisher.clone(),
                records: Records::parse(run)?,
            };
            next = batch.offset.checked_add(batch.records.count() as u64)?;
            batches.push(batch);
        }
        (next == self.end || self.runs > 0 && next < self.end).then_some(batches)
    }
}

/// Goes on from the checksum of the records, which for those in a bulk file is known already.
pub fn body_checksum(of_records: u32, prefix: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(of_records);
    hasher.update(prefix);
    hasher.finalize()
}
