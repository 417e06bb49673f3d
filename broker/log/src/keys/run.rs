//! A file of index entries, sorted by the hash of their key and then by offset. It is written once
//! and never synced, since the log can give it again. Numbers are little-endian.
//!
//! ```text
//! file   = header  block...                         each of 4,096 bytes
//! header = "TREF-KEY"  version:4  secret:16  from:8  to:8  count:8  crc:4  zeros
//! block  = entry x 170  zeros:12  crc:4             the checksum starts from the block's number
//! entry  = hash:12  offset:8  size:4                the size's highest bit says that the value is null
//! ```

use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::Error;
use crate::files::NumberedFiles;
use crate::small_file::{seal, unseal};

const MAGIC: &[u8; 8] = b"TREF-KEY";
const HEADER: u64 = 56;
const BLOCK: usize = 4096;
const ENTRY: usize = 24;
const PER_BLOCK: u64 = 170;
/// So many blocks are read or written at once.
const STRETCH: u64 = 32;
const NULL: u32 = 1 << 31;

/// 96 bits, keyed by a secret, so that two keys share one neither by chance nor by design.
pub type KeyHash = (u64, u32);

/// One record that has a key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexEntry {
    high: u64,
    low: u32,
    pub offset: u64,
    size: u32,
}

impl IndexEntry {
    pub fn new((high, low): KeyHash, offset: u64, size: usize, is_null: bool) -> Self {
        let size = size.min(NULL as usize - 1) as u32 | if is_null { NULL } else { 0 };
        Self {
            high,
            low,
            offset,
            size,
        }
    }

    pub fn hash(&self) -> KeyHash {
        (self.high, self.low)
    }

    pub fn size(&self) -> u64 {
        (self.size & !NULL).into()
    }

    pub fn is_null(&self) -> bool {
        self.size & NULL != 0
    }
}

pub type Entries<'a> = Box<dyn Iterator<Item = Result<IndexEntry, Error>> + 'a>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SortedRun {
    pub file: u64,
    pub secret: u128,
    /// The part of the log that it indexes.
    pub offsets: Range<u64>,
    pub count: u64,
}

fn checksum(block: u64, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(block as u32);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

impl SortedRun {
    /// `None` if the file is not whole.
    pub fn open(files: &NumberedFiles, file: u64) -> Result<Option<Self>, Error> {
        let header = files.read(file, 0, HEADER)?;
        let Ok((_, mut fields @ [_, ..])) = unseal(&files.path(file), MAGIC, &header) else {
            return Ok(None);
        };
        let mut read = || {
            Some(Self {
                file,
                secret: fields.try_get_u128_le().ok()?,
                offsets: fields.try_get_u64_le().ok()?..fields.try_get_u64_le().ok()?,
                count: fields.try_get_u64_le().ok()?,
            })
        };
        Ok(read())
    }

    /// Writes its file, and counts the entries.
    pub fn write(mut self, files: &NumberedFiles, entries: Entries) -> Result<Self, Error> {
        let written = self.fill(files, entries);
        written
            .inspect_err(|_| drop(files.remove(self.file)))
            .map(|()| self)
    }

    fn fill(&mut self, files: &NumberedFiles, entries: Entries) -> Result<(), Error> {
        let (file, mut entries) = (files.create(self.file)?, entries.peekable());
        let (mut out, mut block) = (Vec::new(), 1);
        while entries.peek().is_some() {
            let start = out.len();
            for entry in entries.by_ref().take(PER_BLOCK as usize) {
                let entry = entry?;
                out.put_u64_le(entry.high);
                out.put_u32_le(entry.low);
                out.put_u64_le(entry.offset);
                out.put_u32_le(entry.size);
                self.count += 1;
            }
            out.resize(start + BLOCK - 4, 0);
            out.extend(checksum(block, &out[start..]));
            block += 1;
            if out.len() >= STRETCH as usize * BLOCK || entries.peek().is_none() {
                let position = block * BLOCK as u64 - out.len() as u64;
                file.write_at(&[&out], position)
                    .map_err(files.at(self.file))?;
                out.clear();
            }
        }
        out.put_u128_le(self.secret);
        for number in [self.offsets.start, self.offsets.end, self.count] {
            out.put_u64_le(number);
        }
        file.write_at(&[&seal(MAGIC, &out)], 0)
            .map_err(files.at(self.file))
    }

    fn blocks(&self) -> u64 {
        self.count.div_ceil(PER_BLOCK)
    }

    /// The entries of these blocks, counted from 0.
    fn read(&self, files: &NumberedFiles, blocks: Range<u64>) -> Result<Vec<IndexEntry>, Error> {
        let length = (blocks.end - blocks.start) * BLOCK as u64;
        let bytes = files.read(self.file, (1 + blocks.start) * BLOCK as u64, length)?;
        let mut entries = Vec::with_capacity(bytes.len() / ENTRY);
        let mut read = bytes.chunks_exact(BLOCK).map(|it| it.split_at(BLOCK - 4));
        for block in blocks {
            let intact = read
                .next()
                .filter(|(body, sum)| checksum(1 + block, body) == *sum);
            let corrupt = || Error::Corrupt {
                path: files.path(self.file),
            };
            let (mut fields, _) = intact.ok_or_else(corrupt)?;
            let count = PER_BLOCK.min(self.count - block * PER_BLOCK);
            entries.extend((0..count).map(|_| IndexEntry {
                high: fields.get_u64_le(),
                low: fields.get_u32_le(),
                offset: fields.get_u64_le(),
                size: fields.get_u32_le(),
            }));
        }
        Ok(entries)
    }

    pub fn entries<'a>(&'a self, files: &'a NumberedFiles) -> Entries<'a> {
        let starts = (0..self.blocks()).step_by(STRETCH as usize);
        let read = starts.map(|start| self.read(files, start..self.blocks().min(start + STRETCH)));
        Box::new(itertools::Itertools::flatten_ok(read))
    }

    /// The last entry with this hash. Hashes are spread evenly, so the first guess is mostly right.
    pub fn find(&self, files: &NumberedFiles, hash: KeyHash) -> Result<Option<IndexEntry>, Error> {
        let (mut blocks, mut hashes, mut found) = (0..self.blocks(), 0..u64::MAX, None);
        for round in 0u32.. {
            let Some(count) = blocks.end.checked_sub(blocks.start).filter(|it| *it > 0) else {
                break;
            };
            let share = u128::from(hash.0.saturating_sub(hashes.start)) * u128::from(count);
            let guess = (share / (u128::from(hashes.end.saturating_sub(hashes.start)) + 1)) as u64;
            // Many records of one key are not spread at all.
            let block = blocks.start
                + if round < 3 {
                    guess.min(count - 1)
                } else {
                    count / 2
                };
            let entries = self.read(files, block..block + 1)?;
            let after = entries.partition_point(|it| it.hash() <= hash);
            let Some(last) = after.checked_sub(1).map(|it| entries[it]) else {
                (blocks.end, hashes.end) = (block, entries[0].high);
                continue;
            };
            found = Some(last);
            if after < entries.len() {
                break;
            }
            (blocks.start, hashes.start) = (block + 1, last.high);
        }
        Ok(found.filter(|it| it.hash() == hash))
    }
}
