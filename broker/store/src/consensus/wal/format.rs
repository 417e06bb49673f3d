//! The bytes of the write-ahead log's files.
//!
//! ```text
//! file    header, batches; each starts at a multiple of 4,096 and is padded with zeros
//! header  "TREFWAL\n" | version u32 = 3 | salt u32 | number u64 | previous end u64 | crc u32
//! batch   position u64 | length of its records u64 | crc u32 | records
//! record  length u32 | crc u32 | group u32 | kind u8 | fields
//!
//! kind 0  an entry              2  purge: log id of the last to go     4  erase
//!      1  a vote                3  truncate: first index to go u64  5  generation u64
//!      6  an entry whose large pieces are empty, and a list of where they are in the group's bulk
//!         files: position u32, file u64, position in it u64, length u32, crc u32
//! ```
//!
//! A file is named after its number, and its header says where the one before it ends. Its first
//! batch restates each group's vote, purge and generation, so that older files can go, and
//! after a start also the last batch of the file before, which then ends ahead of that. Files are
//! recycled: the checksums of batches and records start from the salt, which is new each time, so neither
//! a stale batch nor a user's payload passes for a batch. A batch is written only after the one
//! before it was synced, so a bad batch with a good one behind it is damage, not a torn write.
//!
//! Versions 1 and 2 align to 512 bytes and lack kind 6, and version 1 has no generations.

use bytes::{Buf, Bytes};
use trefoil_log::ExtentId;
pub(super) use trefoil_log::SECTOR;

use crate::Pieces;
use crate::consensus::GroupId;
use crate::consensus::codec::{Counter, Encoder, RaftWire, decode, fields, take, variants};
use crate::consensus::types::{LogEntry, LogId, Vote};

const MAGIC: &[u8; 8] = b"TREFWAL\n";
pub(super) const VERSION: u32 = 3;
pub(super) const OLD_SECTOR: u64 = 512;
pub(super) const BATCH_HEADER: usize = 20;
const RECORD_HEADER: usize = 8;

#[derive(Debug, Clone)]
pub(super) struct WalRecord {
    pub group: GroupId,
    pub change: WalChange,
}

#[derive(Debug, Clone)]
pub(super) enum WalChange {
    Entry(LogEntry),
    Vote(Vote),
    Purge(LogId),
    Truncate(u64),
    Erase,
    /// The replica is of this generation from here on.
    Generation(Counter),
    Referring(LogEntry, Vec<(u32, ExtentId)>),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub version: u32,
    pub salt: u32,
    pub number: u64,
    pub previous_end: u64,
}

/// Where a record lies in its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RecordSpan {
    pub position: u64,
    pub length: u32,
}

fn checksum(salt: u32, pieces: &[impl AsRef<[u8]>]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    pieces
        .iter()
        .for_each(|piece| hasher.update(piece.as_ref()));
    hasher.finalize()
}

fn with_checksum(salt: u32, fields: &[&[u8]]) -> Vec<u8> {
    [&fields.concat()[..], &checksum(salt, fields).to_le_bytes()].concat()
}

impl WalChange {
    pub fn entry(&self) -> Option<&LogEntry> {
        match self {
            Self::Entry(entry) | Self::Referring(entry, _) => Some(entry),
            _ => None,
        }
    }
}

impl Header {
    pub fn sector(&self) -> u64 {
        if self.version < 3 { OLD_SECTOR } else { SECTOR }
    }

    pub fn encode(&self) -> Vec<u8> {
        let (version, salt) = (self.version.to_le_bytes(), self.salt.to_le_bytes());
        let (number, end) = (self.number.to_le_bytes(), self.previous_end.to_le_bytes());
        let mut bytes = with_checksum(0, &[MAGIC, &version, &salt, &number, &end]);
        bytes.resize(self.sector() as usize, 0);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let damaged = || "its header is damaged".to_owned();
        let mut fields = bytes
            .get(..36)
            .and_then(|all| all.strip_prefix(MAGIC))
            .ok_or_else(damaged)?;
        let version = fields.get_u32_le();
        if !(1..=VERSION).contains(&version) {
            return Err(format!(
                "it has format version {version}, and this broker reads up to {VERSION}"
            ));
        }
        let header = Self {
            version,
            salt: fields.get_u32_le(),
            number: fields.get_u64_le(),
            previous_end: fields.get_u64_le(),
        };
        (fields.get_u32_le() == checksum(0, &[&bytes[..32]]))
            .then_some(header)
            .ok_or_else(damaged)
    }
}

/// A batch that is ready to be written at the position it was made for.
pub(super) struct EncodedBatch {
    pub pieces: Pieces,
    pub spans: Vec<RecordSpan>,
    /// Where the next one starts.
    pub end: u64,
}

pub(super) fn encode_batch<'a>(
    salt: u32,
    start: u64,
    records: impl Iterator<Item = &'a WalRecord>,
) -> EncodedBatch {
    static PADDING: [u8; SECTOR as usize] = [0; SECTOR as usize];
    let (mut pieces, mut spans) = (vec![Bytes::new()], Vec::new());
    let first = start + BATCH_HEADER as u64;
    let mut position = first;
    let mut out = Encoder::default();
    for record in records {
        let body = out.put(record).finish();
        let length = body.iter().map(Bytes::len).sum::<usize>() as u32;
        pieces.extend(out.put(&length).put(&checksum(salt, &body)).finish());
        pieces.extend(body);
        let length = length + RECORD_HEADER as u32;
        spans.push(RecordSpan { position, length });
        position += u64::from(length);
    }
    let [start, length] = [start, position - first].map(u64::to_le_bytes);
    pieces[0] = with_checksum(salt, &[&start, &length]).into();
    let end = position.next_multiple_of(SECTOR);
    pieces.push(Bytes::from_static(&PADDING[..(end - position) as usize]));
    EncodedBatch { pieces, spans, end }
}

/// The length of the records of a batch that was written at `position`.
pub(super) fn batch_length(salt: u32, position: u64, bytes: &[u8]) -> Option<u64> {
    let mut fields = bytes.get(..BATCH_HEADER)?;
    let (written_at, length) = (fields.get_u64_le(), fields.get_u64_le());
    let crc = fields.get_u32_le();
    (written_at == position && crc == checksum(salt, &[&bytes[..16]])).then_some(length)
}

pub(super) fn take_record(salt: u32, input: &mut Bytes) -> Option<WalRecord> {
    let (length, crc) = (take::<u32>(input)? as usize, take::<u32>(input)?);
    let body = (length <= input.len()).then(|| input.split_to(length))?;
    (checksum(salt, &[&body]) == crc).then(|| decode(body))?
}

fields!(WalRecord: group, change);
variants!(WalChange:
    0 => Entry(entry), 1 => Vote(vote), 2 => Purge(last), 3 => Truncate(first), 4 => Erase,
    5 => Generation(generation), 6 => Referring(entry, extents)
);
