//! The hand-written codecs against the library, the counting against models, and fuzz targets.

use std::collections::BTreeMap;
use std::time::Duration;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame, parse_frame};
use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::protocol::{AMQPClass, basic};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use bytes::BytesMut;
use proptest::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use trefoil_adapter::queues::{ExchangeAddress, Verdict};
use trefoil_adapter::{Adapter, Arrival, Backend, Config, Hub, headers};
use trefoil_fuzz::Shape;
use trefoil_log::{Message, Records};

use super::confirms::Confirms;
use super::content::{DeliveryHead, FrameWriter, Occasion};
use super::frame::{self, Frame, Publish, Settle, method};
use super::unacked::Unacked;
use super::{Amqp, properties};

fn encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into()).unwrap().write
}

fn decode(mut bytes: &[u8]) -> Vec<AMQPFrame> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let (rest, frame) = parse_frame(bytes).unwrap();
        frames.push(frame);
        bytes = rest;
    }
    frames
}

fn header(channel: u16, size: usize, properties: AMQPProperties) -> AMQPFrame {
    let header = AMQPContentHeader {
        class_id: 60,
        body_size: size as u64,
        properties,
    };
    AMQPFrame::Header(channel, header)
}

fn list_of(properties: &AMQPProperties) -> Vec<u8> {
    let bytes = encode(&header(1, 0, properties.clone()));
    let frame = Frame::take(&mut &bytes[..]).unwrap();
    frame.content_header().unwrap().1.to_vec()
}

fn scalars() -> AMQPProperties {
    let mut table = FieldTable::default();
    let decimal = DecimalValue {
        scale: 3,
        value: -25_i32 as u32,
    };
    for (name, value) in [
        ("a", AMQPValue::ShortShortInt(-1)),
        ("b", AMQPValue::LongUInt(u32::MAX)),
        ("c", AMQPValue::LongLongInt(i64::MIN)),
        ("d", AMQPValue::Float(0.1)),
        ("e", AMQPValue::Double(-2.5)),
        ("f", AMQPValue::DecimalValue(decimal)),
        ("g", AMQPValue::FieldArray(vec![AMQPValue::Void].into())),
    ] {
        table.insert(name.into(), value);
    }
    AMQPProperties::default()
        .with_headers(table)
        .with_timestamp(7)
}

#[test]
fn scalars_become_text_for_other_protocols() {
    let mut encoded = BytesMut::new();
    properties::put_headers(&list_of(&scalars()), &mut encoded).unwrap();
    let texts = headers::plain(&encoded).map(|(_, text)| str::from_utf8(text).unwrap());
    let expected = [
        "-1",
        "4294967295",
        "-9223372036854775808",
        "0.1",
        "-2.5",
        "-0.025",
    ];
    assert_eq!(texts.collect::<Vec<_>>(), expected);
}

proptest! {
    #[test]
    fn publishes_and_acknowledgements_read_as_the_library_writes_them(
        exchange in r"[^\x00]{0,60}", key in r"[^\x00]{0,60}",
        first: bool, second: bool, tag: u64,
    ) {
        let publish = encode(&AMQPFrame::Method(1, method!(Basic.basic.Publish {
            exchange: exchange.as_str().into(),
            routing_key: key.as_str().into(),
            mandatory: first,
            immediate: second,
        })));
        let read = Publish::parse(&Frame::take(&mut &publish[..]).unwrap()).unwrap();
        prop_assert_eq!((read.exchange, read.routing_key), (exchange.as_bytes(), key.as_bytes()));
        prop_assert_eq!((read.mandatory, read.immediate), (first, second));

        let refusal = if second { Verdict::Requeue } else { Verdict::Reject };
        let (delivery_tag, multiple, requeue) = (tag, first, second);
        for (method, multiple, verdict) in [
            (method!(Basic.basic.Ack { delivery_tag, multiple }), multiple, Verdict::Ack),
            (method!(Basic.basic.Nack { delivery_tag, multiple, requeue }), multiple, refusal),
            (method!(Basic.basic.Reject { delivery_tag, requeue }), false, refusal),
        ] {
            let bytes = encode(&AMQPFrame::Method(1, method));
            let read = Settle::parse(&Frame::take(&mut &bytes[..]).unwrap()).unwrap();
            prop_assert_eq!((read.tag, read.multiple, read.verdict), (tag, multiple, verdict));
        }
    }

    #[test]
    fn deliveries_are_written_as_the_library_writes_them(
        all in prop::collection::vec(("a?b?", 0..3_usize, prop_oneof![0..3_usize, 4000..17_000_usize]), 1..8),
        channel in 1..u16::MAX,
        redelivered: bool,
    ) {
        let kinds = [AMQPProperties::default(), scalars(), scalars().with_reply_to("r".into())];
        let encoded = kinds.each_ref().map(|properties| {
            let mut encoded = BytesMut::new();
            properties::put_headers(&list_of(properties), &mut encoded).unwrap();
            encoded
        });
        let (data, mut messages, mut expected) = ([7; 17_000], Vec::new(), Vec::new());
        for (delivery_tag, (key, kind, size)) in (5..).zip(&all) {
            let data = &data[..*size];
            messages.push(Message { data, key: key.as_bytes(), headers: &encoded[*kind] });
            expected.push(AMQPFrame::Method(channel, method!(Basic.basic.Deliver {
                consumer_tag: "c".into(),
                delivery_tag,
                redelivered,
                exchange: "x".into(),
                routing_key: key.as_str().into(),
            })));
            expected.push(header(channel, *size, kinds[*kind].clone()));
            expected.extend(data.chunks(8184).map(|part| AMQPFrame::Body(channel, part.to_vec())));
        }
        let occasion = Occasion::Deliver { consumer_tag: "c" };
        let envelope = DeliveryHead { channel, occasion, first_tag: 5, redelivered, returns: 0 };
        let (mut out, mut written) = (FrameWriter::new(8192), Vec::new());
        out.put_deliveries(&envelope, &Records::of(&messages), |_, key| ExchangeAddress {
            exchange: "x".into(),
            routing_key: key.to_vec(),
        });
        let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
        prop_assert!(out.writer.poll_drain(cx, &mut written).is_ready());
        prop_assert!(written == expected.iter().flat_map(encode).collect::<Vec<_>>());
    }

    #[test]
    fn runs_of_tags_settle_as_single_tags_would(
        runs in prop::collection::vec(1..6_u64, 1..6),
        acks in prop::collection::vec((0..20_u64, prop::bool::weighted(0.2)), 0..30),
    ) {
        let (mut unacked, mut model, mut next) = (Unacked::default(), BTreeMap::new(), 1);
        for (holder, count) in (0..).zip(runs) {
            let offsets = 100 * holder..100 * holder + count;
            unacked.add(holder, next, offsets.clone());
            model.extend((next..).zip(offsets.map(|offset| (holder, offset))));
            next += count;
        }
        for (tag, multiple) in acks {
            let is_all = tag == 0 && multiple;
            let is_known = is_all || model.contains_key(&tag);
            let is_meant = |&it: &u64| is_all || is_known && (it == tag || multiple && it < tag);
            let expected: Vec<_> = model.extract_if(.., |it, _| is_meant(it)).map(|it| it.1).collect();
            let mut settled = Vec::new();
            let answer = unacked.remove(tag, multiple, |holder, _, offsets| {
                settled.extend(offsets.map(|offset| (holder, offset)));
            });
            prop_assert_eq!((answer, settled), (is_known, expected));
            prop_assert_eq!(unacked.is_empty(), model.is_empty());
        }
    }

    #[test]
    fn each_publish_is_confirmed_once_and_in_order(
        order in Just(Vec::from_iter(0..16_u64)).prop_shuffle(),
        fails: [bool; 16],
    ) {
        let (mut confirms, mut out) = (Confirms::new(40), BytesMut::new());
        confirms.advance(10);
        confirms.select();
        confirms.advance(16);
        confirms.defer(50..66);
        for index in order {
            if fails[index as usize] {
                prop_assert!(confirms.fail(50 + index..51 + index));
            }
            confirms.finish(50 + index..51 + index);
            confirms.tell(1, &mut out);
        }
        let mut told = Vec::new();
        for frame in decode(&out) {
            let (tag, multiple, has_failed) = match frame {
                AMQPFrame::Method(1, AMQPClass::Basic(basic::AMQPMethod::Ack(it))) => {
                    (it.delivery_tag as usize, it.multiple, false)
                }
                AMQPFrame::Method(1, AMQPClass::Basic(basic::AMQPMethod::Nack(it))) => {
                    (it.delivery_tag as usize, it.multiple, true)
                }
                other => panic!("{other:?}"),
            };
            prop_assert!(tag > told.len() && multiple == (tag > told.len() + 1));
            told.resize(tag, has_failed);
        }
        prop_assert_eq!(told, fails);
    }
}

#[test]
fn fuzz_properties() {
    let samples = [scalars(), scalars().with_content_type("text/plain".into())];
    trefoil_fuzz::run(Shape::Raw, &samples.each_ref().map(list_of), |input| {
        let (mut encoded, mut list) = (BytesMut::new(), BytesMut::new());
        // As headers that another client has made up.
        headers::put(":amqp", input, &mut encoded);
        headers::put(":deaths", input, &mut encoded);
        encoded.extend_from_slice(input);
        properties::put_list(&encoded.split(), 1, &mut list);
        assert!(properties::put_headers(&list.split(), &mut encoded).is_some());

        encoded.clear();
        properties::put_headers(input, &mut encoded).is_some() && {
            properties::put_list(&encoded, 0, &mut list);
            assert_eq!(list, input);
            true
        }
    });
}

/// Answers whether a message was delivered.
async fn converse(input: &[u8]) -> bool {
    let mut opening = b"AMQP\0\0\x09\x01".to_vec();
    for method in [
        method!(Connection.connection.StartOk {
            client_properties: FieldTable::default(),
            mechanism: "PLAIN".into(),
            response: "\0ada\0".into(),
            locale: "".into(),
        }),
        method!(Connection.connection.TuneOk { channel_max: 0, frame_max: 0, heartbeat: 0 }),
        method!(Connection.connection.Open { virtual_host: "/".into() }),
    ] {
        opening.extend(encode(&AMQPFrame::Method(0, method)));
    }
    let hub = Hub::start(Config::default());
    let amqp = Amqp::new(Backend::new(hub.clone()));
    let (near, far) = tokio::io::duplex(trefoil_fuzz::read_size(input).max(64));
    let ((mut reader, mut writer), mut output) = (tokio::io::split(near), Vec::new());
    let speak = async {
        // The broker may hang up first.
        let _ = writer.write_all(&[&opening, input].concat()).await;
        writer.shutdown().await.unwrap();
    };
    let serving = amqp.serve(Box::new(far), Arrival::default());
    let ((), (), read) = tokio::join!(serving, speak, reader.read_to_end(&mut output));
    read.unwrap();
    assert_eq!(hub.inbound.held_bytes(), 0);
    hub.stopped.cancel();

    let (mut rest, mut has_delivered) = (&output[..], false);
    while !rest.is_empty() {
        assert!(frame::measure(rest, 128 * 1024).is_ok());
        has_delivered |= Frame::take(&mut rest).unwrap().method_id() == frame::GET_OK;
    }
    has_delivered
}

#[test]
fn fuzz_connection() {
    let on_one = |method| AMQPFrame::Method(1, method);
    let get = || on_one(method!(Basic.basic.Get { queue: "".into(), no_ack: false }));
    let sample = [
        on_one(method!(Channel.channel.Open {})),
        on_one(method!(Confirm.confirm.Select { nowait: false })),
        on_one(method!(Queue.queue.Declare { queue: "q".into(), ..Default::default() })),
        on_one(method!(Queue.queue.Bind { exchange: "amq.topic".into(), ..Default::default() })),
        on_one(method!(Basic.basic.Publish {
            exchange: "amq.topic".into(),
            routing_key: "q".into(),
            mandatory: true,
            immediate: false,
        })),
        header(1, 2, scalars()),
        AMQPFrame::Body(1, vec![1]),
        AMQPFrame::Body(1, vec![2]),
        get(),
        on_one(method!(Basic.basic.Nack { delivery_tag: 1, multiple: true, requeue: true })),
        on_one(method!(Basic.basic.Consume { ..Default::default() })),
        on_one(method!(Queue.queue.Delete { ..Default::default() })),
        AMQPFrame::Heartbeat,
    ];
    let sample: Vec<_> = sample.iter().flat_map(encode).collect();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().build().unwrap();
    trefoil_fuzz::run(Shape::Raw, &[sample], |input| {
        let limited =
            async { tokio::time::timeout(Duration::from_secs(30), converse(input)).await };
        runtime.block_on(limited).expect("the connection hangs")
    });
}
