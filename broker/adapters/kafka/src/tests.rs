//! The batches against the library's, the bounds on decompression, and fuzz targets.

use std::io::Write;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::records::RecordBatchDecoder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use trefoil_adapter::{Adapter, Arrival, Backend, Config, Hub, headers};
use trefoil_fuzz::Shape;
use trefoil_log::{Message, Page, Records, StoredBatch};
use trefoil_proto::data::attributes::{CREATED, EMPTY_KEY, NULL, NULL_HEADER};

use super::batches::{self, BatchLimits};
use super::wire::put_length;
use super::{Kafka, codecs, producing};

const LIMITS: BatchLimits = BatchLimits {
    message_bytes: 1 << 10,
    batch_bytes: 1 << 16,
};
const RECORDS_AT: usize = 61;

fn encoded(all: &[(&str, &str)]) -> BytesMut {
    let mut out = BytesMut::new();
    all.iter()
        .for_each(|(name, value)| headers::put(name, value.as_bytes(), &mut out));
    out
}

fn sample() -> Records {
    let first = encoded(&[
        (CREATED, "7000000"),
        (NULL, ""),
        (EMPTY_KEY, ""),
        (":user::null", "x"),
    ]);
    let second = encoded(&[
        (CREATED, "2000000"),
        ("a", "1"),
        (NULL_HEADER, ""),
        ("a", ""),
    ]);
    Records::of(&[
        Message {
            data: b"",
            key: b"",
            headers: &first,
        },
        Message {
            data: b"data",
            key: b"key",
            headers: &second,
        },
    ])
}

fn written(offsets: &[u64], next: u64) -> BytesMut {
    let batch = |&offset: &u64| StoredBatch {
        offset,
        timestamp: 0,
        publisher: "".into(),
        records: sample(),
    };
    let mut out = BytesMut::new();
    batches::write(
        &Page {
            batches: offsets.iter().map(batch).collect(),
            next,
            ..Page::default()
        },
        &mut out,
    );
    out
}

/// Mends the length and the checksum.
fn seal(batch: &mut BytesMut) {
    put_length(8, batch);
    let crc = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
}

fn pack(codec: u8, plain: &[u8]) -> Vec<u8> {
    match codec {
        1 => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder
                .write_all(plain)
                .and_then(|()| encoder.finish())
                .unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        4 => zstd::encode_all(plain, 1).unwrap(),
        _ => plain.into(),
    }
}

fn packed(codec: u8) -> BytesMut {
    let mut batch = written(&[0], 2);
    let records = pack(codec, &batch.split_off(RECORDS_AT));
    batch.extend_from_slice(&records);
    batch[22] = codec;
    seal(&mut batch);
    batch
}

#[test]
fn the_library_reads_a_page_with_its_holes_nulls_and_times() {
    let all = RecordBatchDecoder::decode(&mut written(&[3, 9], 20).freeze())
        .unwrap()
        .records;
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| (it.offset, it.timestamp))),
        [(3, 7), (4, 2), (9, 7), (10, 2)]
    );
    assert_eq!((&all[0].key, &all[0].value), (&Some("".into()), &None));
    assert_eq!(all[1].value, Some("data".into()));
}

#[test]
fn a_batch_is_read_as_it_was_written_in_every_codec() {
    for codec in 0..=4 {
        assert_eq!(
            batches::read(&packed(codec), LIMITS).unwrap().records,
            sample(),
            "{codec}"
        );
    }
    let mut damaged = packed(0);
    *damaged.last_mut().unwrap() ^= 1;
    assert_eq!(
        batches::read(&damaged, LIMITS).unwrap_err().error,
        ResponseError::CorruptMessage
    );
}

#[test]
fn no_codec_gives_more_than_the_limit() {
    for codec in 1..=4 {
        let bomb = pack(codec, &[0; 100_000]);
        let outcome = |limit| codecs::decompress(codec.into(), &bomb, limit).map(|it| it.len());
        assert_eq!(
            (outcome(100_000), outcome(99_999)),
            (Ok(100_000), Err(codecs::too_large()))
        );
    }
}

#[test]
fn fuzz_batches() {
    trefoil_fuzz::run(
        Shape::Raw,
        &[0, 1, 2, 3, 4].map(|it| packed(it).to_vec()),
        |input| {
            let mut batch = BytesMut::from(input);
            if batch.len() > RECORDS_AT {
                seal(&mut batch);
            }
            batches::read(&batch, LIMITS).is_ok_and(|produced| {
                let (next, mut again) = (produced.records.count() as u64, BytesMut::new());
                let batches = vec![StoredBatch {
                    offset: 0,
                    timestamp: 0,
                    publisher: "".into(),
                    records: produced.records,
                }];
                assert_eq!(
                    batches::write(
                        &Page {
                            batches,
                            next,
                            ..Page::default()
                        },
                        &mut again
                    ) as u64,
                    next
                );
                true
            })
        },
    );
}

fn produce() -> Vec<u8> {
    let mut body = b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0".to_vec();
    body.put_u32(packed(0).len() as u32);
    [&body[..], &packed(0)].concat()
}

#[test]
fn fuzz_produce() {
    trefoil_fuzz::run(Shape::Raw, &[produce()], |input| {
        producing::parse(input).is_some()
    });
}

/// Gives all that came back.
async fn converse(input: &[u8]) -> Vec<u8> {
    let hub = Hub::start(Config::default());
    let kafka = Kafka::new(Backend::new(hub.clone()));
    let (near, far) = tokio::io::duplex(trefoil_fuzz::read_size(input).max(64));
    let ((mut reader, mut writer), mut output) = (tokio::io::split(near), Vec::new());
    let speak = async {
        // The broker may hang up first.
        let _ = writer.write_all(input).await;
        writer.shutdown().await.unwrap();
    };
    let ((), (), read) = tokio::join!(
        kafka.serve(Box::new(far), Arrival::default()),
        speak,
        reader.read_to_end(&mut output)
    );
    assert_eq!(hub.inbound.held_bytes(), 0);
    hub.stopped.cancel();
    read.unwrap();
    output
}

fn request(key: u8, version: u8, body: &[u8]) -> BytesMut {
    let mut frame = BytesMut::from(
        &[
            &[0, 0, 0, 0, 0, key, 0, version, 0, 0, 0, 1, 0, 1, b'c'],
            body,
        ]
        .concat()[..],
    );
    put_length(0, &mut frame);
    frame
}

#[tokio::test]
async fn nothing_is_taken_behind_a_producers_first_batch_that_has_to_be_sent_again() {
    let mut body = produce();
    let producer_at = body.len() - packed(0).len() + 43;
    let plain = converse(&request(0, 3, &body).repeat(2)).await;
    body[producer_at..][..14].fill(0);
    assert_eq!(
        converse(&request(0, 3, &body).repeat(2)).await,
        plain[..plain.len() / 2]
    );
}

#[tokio::test]
async fn what_is_named_many_times_is_answered_once() {
    for (key, version) in [(3, 1), (15, 0)] {
        let naming = |count: u8| {
            request(
                key,
                version,
                &[&[0, 0, 0, count][..], &b"\0\x01t".repeat(count.into())].concat(),
            )
        };
        assert_eq!(converse(&naming(200)).await, converse(&naming(1)).await);
    }
}

#[test]
fn fuzz_connection() {
    let fetch = [&[0; 17][..], b"\0\0\0\x01\0\x01t\0\0\0\x01", &[0; 16]].concat();
    let sample = [
        request(18, 9, b"\0"),
        request(17, 1, b"\0\x05PLAIN"),
        request(36, 0, b"\0\0\0\x04\0a\0b"),
        request(3, 1, b"\0\0\0\x01\0\x01t"),
        request(0, 3, &produce()),
        request(1, 4, &fetch),
        request(10, 0, b"\0\x01g"),
        request(15, 0, b"\0\0\0\x01\0\x01g"),
    ];
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    trefoil_fuzz::run(Shape::Raw, &[sample.concat()], |input| {
        let limited =
            async { tokio::time::timeout(Duration::from_secs(90), converse(input)).await };
        !runtime
            .block_on(limited)
            .expect("the connection hangs")
            .is_empty()
    });
}
