//! What was read, as `Page` frames. Records go from the log's bytes to the output in one copy.

use bytes::{BufMut, BytesMut};
use prost::Message as _;
use prost::encoding::{encode_varint, encoded_len_varint};
use trefoil_adapter::groups::{Delivery, Reading};
use trefoil_adapter::model::{Map, Message};
use trefoil_proto::bus;
use trefoil_proto::frame::PREFIX_BYTES;

/// The most that a `Response` adds to a `StoredResponse`, or that both add to a `Page`.
pub const ENVELOPE_BYTES: usize = 24;
/// The most that one of `Page.next` takes.
const POSITION_BYTES: usize = 19;

const RESPONSE_STORED: u8 = 10;
const RESPONSE_ID: u8 = 15;
const STORED_PAGE: u8 = 3;
const PAGE_RECORDS: u8 = 1;

/// Writes one frame of at most `limit` bytes, unless its one record is larger, and takes what the
/// frame holds out of `reading`. Answers how many records that is.
pub fn put(
    id: u64,
    consumer: &str,
    reading: &mut Reading,
    limit: usize,
    out: &mut BytesMut,
) -> usize {
    let gaps = reading.gaps.drain(..).map(|gap| bus::Gap {
        partition: gap.partition,
        asked: gap.asked,
        earliest: gap.earliest,
        latest: gap.latest,
    });
    let mut rest = bus::Page {
        gaps: gaps.collect(),
        consumer: consumer.to_owned(),
        ..Default::default()
    };
    let reserved = ENVELOPE_BYTES + rest.encoded_len() + reading.next.len() * POSITION_BYTES;
    let (count, records_bytes) = fit(&reading.deliveries, limit.saturating_sub(reserved));
    let sent = take_front(&mut reading.deliveries, count);

    let unsent = reading.deliveries.iter().rev();
    let unsent: Map<_, _> = unsent
        .map(|delivery| (delivery.partition, delivery.batch.offset))
        .collect();
    let next = reading.next.iter().map(|&(partition, next)| bus::Position {
        partition,
        offset: unsent.get(&partition).copied().unwrap_or(next),
    });
    rest.next = next.collect();

    let page_bytes = records_bytes + rest.encoded_len();
    let frame_bytes = field_len(field_len(page_bytes)) + number_len(id);
    out.reserve(PREFIX_BYTES + frame_bytes);
    out.put_u32(frame_bytes as u32);
    put_head(RESPONSE_STORED, field_len(page_bytes), out);
    put_head(STORED_PAGE, page_bytes, out);
    records(&sent).for_each(|record| record.put(out));
    rest.encode_raw(out);
    put_number(RESPONSE_ID, id, out);
    count
}

/// How many records have room, though at least one, and what they take.
fn fit(deliveries: &[Delivery], room: usize) -> (usize, usize) {
    let (mut count, mut bytes) = (0, 0);
    for length in records(deliveries).map(|record| field_len(record.len())) {
        if count > 0 && bytes + length > room {
            break;
        }
        (count, bytes) = (count + 1, bytes + length);
    }
    (count, bytes)
}

fn take_front(deliveries: &mut Vec<Delivery>, mut count: usize) -> Vec<Delivery> {
    let mut front = Vec::new();
    deliveries.retain_mut(|delivery| {
        let held = delivery.batch.records.count();
        let taken = held.min(count);
        if taken > 0 {
            let mut part = delivery.clone();
            part.batch.records = delivery.batch.records.slice(0..taken);
            front.push(part);
            delivery.batch.records = delivery.batch.records.slice(taken..held);
            delivery.batch.offset += taken as u64;
            count -= taken;
        }
        taken < held
    });
    front
}

/// The fields of a `RecordFields`, by number.
struct RecordFields<'a> {
    numbers: [(u8, u64); 4],
    texts: [(u8, &'a [u8]); 4],
}

fn records(deliveries: &[Delivery]) -> impl Iterator<Item = RecordFields<'_>> {
    deliveries.iter().flat_map(|delivery| {
        let batch = &delivery.batch;
        let messages = batch.records.iter().zip(batch.offset..);
        messages.map(|(Message { data, key, headers }, offset)| RecordFields {
            numbers: [
                (1, delivery.partition.into()),
                (2, offset),
                (3, batch.timestamp as u64),
                (8, delivery.tries.into()),
            ],
            texts: [
                (4, data),
                (5, key),
                (6, headers),
                (7, batch.publisher.as_bytes()),
            ],
        })
    })
}

impl RecordFields<'_> {
    fn texts(&self) -> impl Iterator<Item = &(u8, &[u8])> {
        self.texts.iter().filter(|(_, text)| !text.is_empty())
    }

    fn len(&self) -> usize {
        let numbers = self.numbers.iter().map(|&(_, value)| number_len(value));
        let texts = self.texts().map(|(_, text)| field_len(text.len()));
        numbers.chain(texts).sum()
    }

    fn put(&self, out: &mut BytesMut) {
        put_head(PAGE_RECORDS, self.len(), out);
        for (field, value) in self.numbers {
            put_number(field, value, out);
        }
        for &(field, text) in self.texts() {
            put_head(field, text.len(), out);
            out.extend_from_slice(text);
        }
    }
}

fn number_len(value: u64) -> usize {
    usize::from(value != 0) * (1 + encoded_len_varint(value))
}

fn put_number(field: u8, value: u64, out: &mut BytesMut) {
    if value != 0 {
        out.put_u8(field << 3);
        encode_varint(value, out);
    }
}

fn field_len(bytes: usize) -> usize {
    1 + encoded_len_varint(bytes as u64) + bytes
}

fn put_head(field: u8, bytes: usize, out: &mut BytesMut) {
    out.put_u8(field << 3 | 2);
    encode_varint(bytes as u64, out);
}

#[cfg(test)]
mod tests {
    use trefoil_log::{Records, StoredBatch};
    use trefoil_proto::bus::{response::Payload, stored_response::Answer};

    use super::*;

    #[test]
    fn a_long_reading_becomes_frames_within_the_limit_that_each_say_where_to_go_on() {
        let message = Message {
            data: b"x",
            key: b"k",
            headers: b"\x0a\x03\x0a\x01h",
        };
        let delivery = |partition| Delivery {
            partition,
            tries: 2,
            batch: StoredBatch {
                offset: 5,
                timestamp: -1,
                publisher: "p".repeat(200).into(),
                records: Records::of(&[message; 30]),
            },
        };
        let mut reading = Reading {
            gaps: Vec::new(),
            deliveries: vec![delivery(0), delivery(1)],
            next: vec![(0, 35), (1, 35)],
        };
        let mut next = [5, 5];
        while !reading.deliveries.is_empty() {
            let mut out = BytesMut::new();
            put(u64::MAX, "c", &mut reading, 2000, &mut out);
            let body = trefoil_proto::frame::take(&mut out, 2000).unwrap().unwrap();
            let response = bus::Response::decode(body).unwrap();
            assert_eq!((response.id, out.len()), (u64::MAX, 0));
            let Some(Payload::Stored(bus::StoredResponse {
                answer: Some(Answer::Page(page)),
            })) = response.payload
            else {
                panic!("not a page");
            };
            for record in page.records {
                assert_eq!(record.offset, next[record.partition as usize]);
                assert_eq!((record.timestamp, record.tries), (-1, 2));
                assert_eq!((&record.data[..], &record.key[..]), (&b"x"[..], &b"k"[..]));
                assert_eq!(record.headers.unwrap().all[0].name, "h");
                next[record.partition as usize] += 1;
            }
            assert!(page.next.iter().map(|next| next.offset).eq(next));
        }
        assert_eq!(next, [35, 35]);
    }
}
