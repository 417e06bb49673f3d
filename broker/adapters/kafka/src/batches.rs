//! Record batches, to and from the messages of a log. The library's own reader bounds no
//! decompression and loses repeated headers.
//!
//! ```text
//! batch  = offset:i64 length:i32 leader-epoch:i32 magic:i8 crc:u32 attributes:i16 last-delta:i32
//!          first-time:i64 max-time:i64 producer:i64 epoch:i16 sequence:i32 count:i32 record...
//! record = length attributes:i8 time-delta offset-delta key value header-count (name value)...
//! ```

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use trefoil_adapter::headers;
use trefoil_adapter::model::{Message, check_sizes};
use trefoil_log::{Page, Records, RecordsBuilder};
use trefoil_proto::data::attributes::{self, CREATED, EMPTY_KEY, NULL, NULL_HEADER, SOURCE};

use super::codecs::{decompress, too_large};
use super::errors::Fault;
use super::wire::{SliceReader, put_length, put_part, put_varint, varint_bytes};

const MAGIC: u8 = 2;
const CODEC: i16 = 0x07;
const TRANSACTIONAL_OR_CONTROL: i16 = 0x30;
const LENGTH_AT: usize = 8;
const CRC_AT: usize = 17;
const MAX_TIME_AT: usize = 35;
const PRODUCER_AT: usize = 43;
const COUNT_AT: usize = 57;
/// In front of a header's name that would be taken for one of the broker's.
const ESCAPE: &str = ":user:";
const NANOS_PER_MILLI: i64 = 1_000_000;
/// About what a message's timestamp takes in its headers.
const STAMP_BYTES: usize = 40;

/// One partition's part of a request to produce.
#[derive(Debug)]
pub struct Produced {
    pub records: Records,
    /// Its id, epoch and first sequence number, if it is idempotent.
    pub producer: Option<(i64, i16, i32)>,
}

#[derive(Clone, Copy)]
pub struct BatchLimits {
    pub message_bytes: usize,
    pub batch_bytes: usize,
}

struct BatchHeader<'a> {
    attributes: i16,
    first_time: i64,
    producer: (i64, i16, i32),
    count: i32,
    records: &'a [u8],
}

fn invalid(cause: &str) -> Fault {
    Fault::new(ResponseError::InvalidRecord, cause)
}

fn malformed() -> Fault {
    invalid("a record batch is malformed")
}

fn read_head<'a>(rest: &mut SliceReader<'a>) -> Result<BatchHeader<'a>, Fault> {
    let batch = rest
        .i64()
        .and(rest.i32())
        .and_then(|length| rest.take(length.into()));
    let mut batch = SliceReader::new(batch.ok_or_else(malformed)?);
    if batch.take(5).ok_or_else(malformed)?[4] != MAGIC {
        return Err(Fault::new(
            ResponseError::UnsupportedForMessageFormat,
            "only the record format of Kafka 0.11 and later is taken",
        ));
    }
    if batch.i32().ok_or_else(malformed)? as u32 != crc_fast::crc32_iscsi(batch.rest()) {
        return Err(Fault::new(
            ResponseError::CorruptMessage,
            "a record batch has a wrong checksum",
        ));
    }
    let mut read = || {
        let (attributes, _last_delta, first_time, _max_time) =
            (batch.i16()?, batch.i32()?, batch.i64()?, batch.i64()?);
        let (producer, count) = ((batch.i64()?, batch.i16()?, batch.i32()?), batch.i32()?);
        Some(BatchHeader {
            attributes,
            first_time,
            producer,
            count,
            records: batch.rest(),
        })
    };
    read().ok_or_else(malformed)
}

/// Whether a batch says that it is an idempotent producer's first.
pub fn begins_sequence(bytes: &[u8]) -> bool {
    let mut rest = SliceReader::new(bytes.get(PRODUCER_AT..).unwrap_or_default());
    matches!(
        (rest.i64(), rest.i16(), rest.i32()),
        (Some(0..), _, Some(0))
    )
}

/// Reads the one batch that a request has for a partition.
pub fn read(bytes: &[u8], limits: BatchLimits) -> Result<Produced, Fault> {
    let mut rest = SliceReader::new(bytes);
    let head = read_head(&mut rest)?;
    if !rest.rest().is_empty() || head.count < 1 {
        return Err(invalid(
            "a partition takes one batch in a request, with at least one record",
        ));
    }
    if head.attributes & TRANSACTIONAL_OR_CONTROL != 0 {
        return Err(invalid("transactions are not supported"));
    }
    let unpacked = match head.attributes & CODEC {
        0 => None,
        codec => Some(decompress(codec, head.records, limits.batch_bytes)?),
    };
    let mut rest = SliceReader::new(unpacked.as_deref().unwrap_or(head.records));
    let room = rest.rest().len() + STAMP_BYTES * rest.rest().len().min(head.count as usize);
    let mut records = RecordsBuilder::with_capacity(room.min(limits.batch_bytes));
    let (mut stamp, mut size) = (BatchTrailer::default(), 0);
    for _ in 0..head.count {
        let record = rest.part().flatten().ok_or_else(malformed)?;
        let message = read_record(record, head.first_time, &mut stamp).ok_or_else(malformed)?;
        check_sizes(&message, limits.message_bytes)?;
        size += message.size();
        if size > limits.batch_bytes {
            return Err(too_large());
        }
        records.push(&message);
    }
    if !rest.rest().is_empty() {
        return Err(malformed());
    }
    Ok(Produced {
        records: records.finish(),
        producer: Some(head.producer).filter(|(id, ..)| *id >= 0),
    })
}

/// The last record's headers, which start with its time. Many records in a row have the same.
#[derive(Default)]
struct BatchTrailer {
    headers: BytesMut,
    millis: Option<i64>,
    bytes: usize,
}

impl BatchTrailer {
    #[inline(always)]
    fn begin(&mut self, millis: i64) -> &mut BytesMut {
        if self.millis.replace(millis) != Some(millis) {
            self.headers.clear();
            // -1 is none. Nanoseconds end in 2262, and so a later time is kept as digits.
            if millis != -1 {
                let nanos = i128::from(millis) * i128::from(NANOS_PER_MILLI);
                headers::put(CREATED, nanos.to_string().as_bytes(), &mut self.headers);
            }
            self.bytes = self.headers.len();
        }
        self.headers.truncate(self.bytes);
        &mut self.headers
    }
}

#[inline(always)]
fn read_record<'a>(
    record: &'a [u8],
    first_time: i64,
    stamp: &'a mut BatchTrailer,
) -> Option<Message<'a>> {
    let mut rest = SliceReader::new(record);
    let (_attributes, time_delta, _offset_delta) = (rest.take(1)?, rest.varint()?, rest.varint()?);
    let (key, value, out) = (
        rest.part()?,
        rest.part()?,
        stamp.begin(first_time.checked_add(time_delta)?),
    );
    if value.is_none() {
        headers::put(NULL, b"", out);
    }
    if key.is_some_and(<[u8]>::is_empty) {
        headers::put(EMPTY_KEY, b"", out);
    }
    for _ in 0..u32::try_from(rest.varint()?).ok()? {
        let (name, value) = (str::from_utf8(rest.part()??).ok()?, rest.part()?);
        if value.is_none() {
            headers::put(NULL_HEADER, b"", out);
        }
        match name.starts_with(':') {
            true => headers::put(&format!("{ESCAPE}{name}"), value.unwrap_or_default(), out),
            false => headers::put(name, value.unwrap_or_default(), out),
        }
        // It is refused for its size, and need not grow further.
        if out.len() > 2 * trefoil_adapter::model::MAX_EXTRAS_BYTES {
            rest = SliceReader::new(&[]);
            break;
        }
    }
    rest.rest().is_empty().then(|| Message {
        data: value.unwrap_or_default(),
        key: key.unwrap_or_default(),
        headers: out,
    })
}

/// A message's time in Unix milliseconds: its writer's, or else when it was stored.
pub fn millis(encoded: &[u8], stored_ns: i64) -> i64 {
    let created = headers::find(encoded, CREATED)
        .and_then(|it| str::from_utf8(it).ok()?.parse::<i128>().ok());
    let created = created.and_then(|it| it.div_euclid(NANOS_PER_MILLI.into()).try_into().ok());
    created.unwrap_or(stored_ns / NANOS_PER_MILLI)
}

/// Appends a record's headers, with their count. Of the broker's own, only the source is shown.
fn put_headers(encoded: &[u8], out: &mut BytesMut) {
    let shown = || {
        attributes::others(encoded).filter_map(|(name, value)| match name.strip_prefix(ESCAPE) {
            None if name.starts_with(':') && name != SOURCE => None,
            escaped => Some((escaped.unwrap_or(name), value)),
        })
    };
    put_varint(shown().count() as i64, out);
    for (name, value) in shown() {
        put_part(Some(name.as_bytes()), out);
        put_part(value, out);
    }
}

/// Appends a page as one batch, and answers how many messages that has. The batch reaches as far as
/// the page does, so that a client passes offsets which were compacted away.
pub fn write(page: &Page, out: &mut BytesMut) -> usize {
    if page.next <= page.from {
        return 0;
    }
    let first = page.batches.first();
    let base = first.map_or(page.next - 1, |it| it.offset);
    let end = page.next.min(base + i32::MAX as u64);
    let first_time = first
        .and_then(|it| Some(millis(it.records.iter().next()?.headers, it.timestamp)))
        .unwrap_or(-1);
    out.reserve(
        COUNT_AT
            + page
                .batches
                .iter()
                .map(|it| it.records.bytes().len() + 16 * it.records.count())
                .sum::<usize>(),
    );
    let start = out.len();
    out.put_u64(base);
    out.put_i32(0);
    out.put_i32(-1);
    out.put_u8(MAGIC);
    out.put_bytes(0, 6);
    out.put_i32((end - 1 - base) as i32);
    out.put_i64(first_time);
    // The latest time, no producer, and the count.
    out.put_bytes(0xff, 26);
    let (mut count, mut max_time, mut shown) = (0, first_time, BytesMut::new());
    for batch in &page.batches {
        let mut last = None;
        for (offset, message) in batch.messages().take_while(|(offset, _)| *offset < end) {
            let time = match last {
                Some((headers, time)) if headers == message.headers => time,
                _ => {
                    shown.clear();
                    put_headers(message.headers, &mut shown);
                    last.insert((message.headers, millis(message.headers, batch.timestamp)))
                        .1
                }
            };
            put_record(
                &message,
                [time.wrapping_sub(first_time), (offset - base) as i64],
                &shown,
                out,
            );
            (count, max_time) = (count + 1, max_time.max(time));
        }
    }
    out[start + MAX_TIME_AT..][..8].copy_from_slice(&max_time.to_be_bytes());
    out[start + COUNT_AT..][..4].copy_from_slice(&(count as u32).to_be_bytes());
    let crc = crc_fast::crc32_iscsi(&out[start + CRC_AT + 4..]);
    out[start + CRC_AT..][..4].copy_from_slice(&crc.to_be_bytes());
    put_length(start + LENGTH_AT, out);
    count
}

#[inline(always)]
fn put_record(message: &Message, deltas: [i64; 2], headers: &[u8], out: &mut BytesMut) {
    let parts = [
        message.has_key().then_some(message.key),
        (!message.is_null()).then_some(message.data),
    ];
    let part_bytes =
        |part: Option<&[u8]>| part.map_or(1, |it| varint_bytes(it.len() as i64) + it.len());
    let length = 1
        + deltas
            .map(varint_bytes)
            .iter()
            .chain(&parts.map(part_bytes))
            .sum::<usize>()
        + headers.len();
    put_varint(length as i64, out);
    out.put_u8(0);
    deltas.into_iter().for_each(|it| put_varint(it, out));
    parts.into_iter().for_each(|it| put_part(it, out));
    out.put_slice(headers);
}
