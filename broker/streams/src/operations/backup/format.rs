//! The file of a backup. The terms are those of [`trefoil_log::codec`].
//!
//! ```text
//! file  = "TREF-BAK" version:4 frame*
//! frame = length:4 checksum:4 entry
//! entry = 0 id-high id-low unix-ns                 head, first
//!       | 1 list(blob(TopicRow))                   topics, before all that names them
//!       | 2 list(option(topic) name option(value)) definitions
//!       | 3 list(name value)                       users and revoked certificates
//!       | 4 topic partition page                   a part of a log; partition 2^32 - 1 is the topic's table
//!       | 5 topic                                  it was deleted during the backup
//!       | 6                                        end, last
//! ```
//!
//! Fixed numbers are little-endian. A checksum is the CRC-32 of all entries so far, so a frame that
//! is missing or out of place shows too. Every later release has to read each version.

use bytes::{Buf, Bytes, BytesMut};
use trefoil_core::model::Refusal;
use trefoil_log::codec::{WireReader, WireWriter};
use trefoil_log::{Page, wire_enum};
use trefoil_store::{Partition, StoredDefinition, Topic, TopicKey};

const MAGIC: &[u8; 8] = b"TREF-BAK";
const VERSION: u32 = 1;
const START_BYTES: usize = 12;
const FRAME_HEAD_BYTES: usize = 8;
/// Above the largest message, with its page.
const MAX_ENTRY_BYTES: usize = 80 << 20;

#[derive(Debug, Clone, PartialEq)]
pub enum BackupEntry {
    Head(u128, i64),
    Topics(Vec<Topic>),
    Definitions(Vec<StoredDefinition>),
    Accounts(Vec<(Bytes, Bytes)>),
    Page(Partition, Page),
    Deleted(TopicKey),
    End,
}

wire_enum!(BackupEntry:
    0 => Head { 0: id, 1: unix_ns },
    1 => Topics { 0: all },
    2 => Definitions { 0: all },
    3 => Accounts { 0: all },
    4 => Page { 0: partition, 1: page },
    5 => Deleted { 0: topic },
    6 => End {},
);

#[derive(Default)]
pub struct BackupEncoder {
    checksum: crc32fast::Hasher,
    pub bytes: u64,
}

impl BackupEncoder {
    /// The next bytes of the file. Large batches are not copied.
    pub fn encode(&mut self, entry: &BackupEntry) -> Vec<Bytes> {
        let mut pieces = WireWriter::default().put(entry).finish();
        pieces.iter().for_each(|it| self.checksum.update(it));
        let length = pieces.iter().map(Bytes::len).sum::<usize>();
        let mut head = if self.bytes == 0 {
            [&MAGIC[..], &VERSION.to_le_bytes()].concat()
        } else {
            Vec::new()
        };
        head.extend(
            [length as u32, self.checksum.clone().finalize()]
                .map(u32::to_le_bytes)
                .concat(),
        );
        self.bytes += (head.len() + length) as u64;
        pieces.insert(0, head.into());
        pieces
    }
}

#[derive(Default)]
pub struct BackupDecoder {
    checksum: crc32fast::Hasher,
    buffer: BytesMut,
    /// How many have been decoded.
    pub bytes: u64,
    has_ended: bool,
}

impl BackupDecoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// None until more has been fed.
    pub fn next(&mut self) -> Result<Option<BackupEntry>, Refusal> {
        if self.bytes == 0 && !self.take_start()? {
            return Ok(None);
        }
        if self.has_ended && !self.buffer.is_empty() {
            return Err(self.damage("something follows its end"));
        }
        let Some(mut head) = self.buffer.get(..FRAME_HEAD_BYTES) else {
            return Ok(None);
        };
        let (length, checksum) = (head.get_u32_le() as usize, head.get_u32_le());
        if length > MAX_ENTRY_BYTES {
            return Err(self.damage("a length is wrong"));
        }
        if let Some(missing @ 1..) = (FRAME_HEAD_BYTES + length).checked_sub(self.buffer.len()) {
            // With the chunk that ends it, so that the frame is not moved as it grows.
            self.buffer.reserve(missing + super::CHUNK_BYTES);
            return Ok(None);
        }
        let body = self
            .buffer
            .split_to(FRAME_HEAD_BYTES + length)
            .freeze()
            .slice(FRAME_HEAD_BYTES..);
        self.checksum.update(&body);
        if self.checksum.clone().finalize() != checksum {
            return Err(self.damage("a checksum is wrong"));
        }
        let entry = WireReader::new(body)
            .last()
            .ok_or_else(|| self.damage("an entry cannot be read"))?;
        self.bytes += (FRAME_HEAD_BYTES + length) as u64;
        self.has_ended = entry == BackupEntry::End;
        Ok(Some(entry))
    }

    fn take_start(&mut self) -> Result<bool, Refusal> {
        if !MAGIC.starts_with(&self.buffer[..self.buffer.len().min(MAGIC.len())]) {
            return Err(Refusal::Invalid(
                "this is no file of `trefoil backup`; if it is compressed, unpack it".into(),
            ));
        }
        match self
            .buffer
            .get(MAGIC.len()..START_BYTES)
            .map(|mut it| it.get_u32_le())
        {
            None => return Ok(false),
            Some(VERSION) => self.buffer.advance(START_BYTES),
            Some(other) => {
                return Err(Refusal::Invalid(format!(
                    "the backup is in format {other}, and this release reads format {VERSION}; upgrade the brokers"
                )));
            }
        }
        self.bytes = START_BYTES as u64;
        Ok(true)
    }

    /// There is nothing more to feed.
    pub fn finish(&self) -> Result<(), Refusal> {
        self.has_ended
            .then_some(())
            .ok_or_else(|| self.damage("it is cut short"))
    }

    pub fn damage(&self, what: &str) -> Refusal {
        Refusal::Invalid(format!(
            "the backup is damaged after byte {}: {what}",
            self.bytes
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(file: &[u8]) -> Result<Vec<BackupEntry>, Refusal> {
        let (mut decoder, mut all) = (BackupDecoder::default(), Vec::new());
        for chunk in file.chunks(5) {
            decoder.feed(chunk);
            while let Some(entry) = decoder.next()? {
                all.push(entry);
            }
        }
        decoder.finish().map(|()| all)
    }

    #[test]
    fn any_changed_byte_missing_frame_or_cut_is_refused() {
        let entries = [
            BackupEntry::Head(1, 2),
            BackupEntry::Accounts(vec![("a".into(), "b".into())]),
            BackupEntry::Deleted(TopicKey(3)),
            BackupEntry::End,
        ];
        let mut encoder = BackupEncoder::default();
        let frames = entries.each_ref().map(|it| encoder.encode(it).concat());
        let file = frames.concat();
        assert_eq!(decode(&file).unwrap(), entries);
        for position in 0..file.len() {
            let mut changed = file.clone();
            changed[position] ^= 1;
            assert!(
                decode(&changed).is_err() && decode(&file[..position]).is_err(),
                "{position}"
            );
        }
        assert!(decode(&[&frames[..1], &frames[2..]].concat().concat()).is_err());
        assert!(decode(&[&file[..], &[0]].concat()).is_err());
    }
}
