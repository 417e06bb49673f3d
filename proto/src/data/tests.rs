//! The hand-written codec and the framing, checked against prost on seeded random input.

use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use trefoil_fuzz::{Shape, samples};

use super::*;
use crate::{bus, frame};

fn blob(max: usize) -> impl Strategy<Value = Bytes> {
    vec(any::<u8>(), 0..max).prop_map(Bytes::from)
}

fn header_list() -> impl Strategy<Value = Option<bus::Headers>> {
    vec((".{0,8}", blob(20)), 0..3).prop_map(|all| {
        let all: Vec<_> = all
            .into_iter()
            .map(|(name, value)| bus::Header { name, value })
            .collect();
        (!all.is_empty()).then_some(bus::Headers { all })
    })
}

prop_compose! {
    fn request()(id in prop_oneof![Just(0), any::<u64>()], topic in ".{1,70}", data in blob(300), key in blob(4),
                 headers in header_list(), undeclared: bool, require_subscriber: bool) -> bus::Request {
        let topic = Some(bus::Topic { id: topic, ..Default::default() });
        let data = bus::PubData { topic, data, key, headers, undeclared, require_subscriber };
        bus::Request { id, payload: Some(bus::request::Payload::Data(data)) }
    }
}

prop_compose! {
    fn sub_data()(id in ".{1,70}", name in ".{0,9}", update_num in 1..i64::MAX, timestamp: i64, data in blob(300),
                  key in blob(4), publisher in ".{0,9}", headers in header_list()) -> bus::SubData {
        let topic = Some(bus::Topic { id, name, ..Default::default() });
        bus::SubData { topic, update_num, timestamp, data, key, publisher, headers }
    }
}

fn assert_agrees(publish: Publish, request: &bus::Request) {
    let Some(bus::request::Payload::Data(data)) = &request.payload else {
        panic!("prost found no PubData");
    };
    assert_eq!(publish.request, request.id);
    assert_eq!(publish.topic, data.topic.as_ref().unwrap().id.as_bytes());
    assert_eq!((publish.data, publish.key), (&data.data[..], &data.key[..]));
    assert_eq!(
        (publish.undeclared, publish.require_subscriber),
        (data.undeclared, data.require_subscriber)
    );
    let expected = data.headers.iter().flat_map(|headers| &headers.all);
    assert!(headers(publish.headers).eq(expected.map(|header| (&*header.name, &*header.value))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_publish_reads_and_writes_as_with_prost(request in request()) {
        let body = request.encode_to_vec();
        let publish = Publish::parse(&body).unwrap();
        assert_agrees(publish, &request);
        let (mut ours, mut theirs) = (BytesMut::new(), BytesMut::new());
        publish.put(&mut ours);
        frame::put(&request, &mut theirs);
        prop_assert_eq!(ours, theirs);
    }

    #[test]
    fn a_damaged_publish_is_declined_or_read_as_with_prost(request in request(), at: prop::sample::Index, byte: u8) {
        let mut body = request.encode_to_vec();
        *at.get_mut(&mut body) = byte;
        if let Some(publish) = Publish::parse(&body).filter(|publish| str::from_utf8(publish.topic).is_ok()) {
            assert_agrees(publish, &bus::Request::decode(&body[..]).unwrap());
        }
    }

    #[test]
    fn a_delivery_reads_and_writes_as_with_prost(sent in sub_data()) {
        let topic = sent.topic.clone().unwrap();
        let headers = sent.headers.clone().unwrap_or_default().encode_to_vec();
        let (mut encoder, mut out) = (DeliveryEncoder::default(), BytesMut::new());
        encoder.origin(&sent.publisher, sent.timestamp);
        let encoder = encoder.topic(topic.id.as_bytes(), topic.name.as_bytes());
        encoder.head(sent.update_num as u64, &sent.key, &headers, sent.data.len(), &mut out);
        out.extend_from_slice(&sent.data);
        let ours = frame::take(&mut out, usize::MAX).unwrap().unwrap();
        prop_assert!(out.is_empty());

        let response = bus::Response { payload: Some(bus::response::Payload::Data(sent.clone())), ..Default::default() };
        prop_assert_eq!(&bus::Response::decode(ours.clone()).unwrap(), &response);
        let theirs = response.encode_to_vec();
        let read = Delivery::parse(&theirs).unwrap();
        prop_assert_eq!(Delivery::parse(&ours), Some(read));
        prop_assert_eq!((read.topic, read.data, read.headers), (topic.id.as_bytes(), &sent.data[..], &headers[..]));
        prop_assert_eq!((read.update_num, read.timestamp), (sent.update_num, sent.timestamp));
    }

    #[test]
    fn a_template_writes_the_same_head_or_declines(shift in 0..63u32, step in 0..4u64, data_len in 0..20_000usize, id in ".{1,30}") {
        let (mut encoder, first) = (DeliveryEncoder::default(), (1u64 << shift).saturating_sub(2).max(1));
        encoder.origin("alice", 1 << 60);
        let (topic, mut ours, mut expected) = (encoder.topic(id.as_bytes(), &[]), BytesMut::new(), BytesMut::new());
        let template = topic.head_as_template(first, data_len, &mut ours);
        topic.head(first, &[], &[], data_len, &mut expected);
        if let Some(template) = template {
            prop_assert!(!template.head(first, data_len + 1, &mut ours));
            let is_written = template.head(first + step, data_len, &mut ours);
            prop_assert!(is_written || step > 0);
            if is_written {
                topic.head(first + step, &[], &[], data_len, &mut expected);
            }
        }
        prop_assert_eq!(ours, expected);
    }

    #[test]
    fn frames_survive_any_division_into_reads(requests in vec(request(), 0..6), read_size in 1..200usize) {
        let mut stream = BytesMut::new();
        requests.iter().for_each(|request| frame::put(request, &mut stream));
        let (mut input, mut seen) = (BytesMut::new(), Vec::new());
        for read in stream.chunks(read_size) {
            input.extend_from_slice(read);
            while let Some(body) = frame::take(&mut input, 4096).unwrap() {
                seen.push(bus::Request::decode(body).unwrap());
            }
        }
        prop_assert_eq!(seen, requests);
    }

    #[test]
    fn an_oversized_frame_is_refused_by_its_prefix_alone(limit in 0..1_000_000u32, excess in 1..1_000_000u32) {
        let expected = frame::TooLarge { length: (limit + excess) as usize, limit: limit as usize };
        let prefix = (limit + excess).to_be_bytes();
        prop_assert_eq!(frame::peek(&prefix, limit as usize), Err(expected));
    }
}

#[test]
fn fuzz_publish() {
    trefoil_fuzz::run(
        Shape::Message,
        &[samples::publish("t1"), samples::publish("a/b")],
        |body| {
            let Some(publish) = Publish::parse(body) else {
                return false;
            };
            match bus::Request::decode(body) {
                Ok(request) => assert_agrees(publish, &request),
                Err(_) => assert!(str::from_utf8(publish.topic).is_err()),
            }
            let mut again = BytesMut::new();
            publish.put(&mut again);
            assert_eq!(
                Publish::parse(frame::peek(&again, usize::MAX).unwrap().unwrap()),
                Some(publish)
            );
            true
        },
    );
}

#[test]
fn fuzz_delivery() {
    trefoil_fuzz::run(Shape::Message, &[samples::delivery()], |body| {
        let Some(ours) = Delivery::parse(body) else {
            return false;
        };
        let theirs = match bus::Response::decode(body).map(|response| response.payload) {
            Ok(Some(bus::response::Payload::Data(theirs))) => theirs,
            Ok(other) => panic!("prost found {other:?}"),
            // Text is checked only when it is read.
            Err(fault) => {
                let fault = fault.to_string();
                assert!(fault.contains("not UTF-8"), "{fault}");
                return false;
            }
        };
        let topic = theirs.topic.unwrap();
        assert_eq!(
            [
                ours.topic,
                ours.topic_name,
                ours.publisher,
                ours.data,
                ours.key
            ],
            [
                topic.id.as_bytes(),
                topic.name.as_bytes(),
                theirs.publisher.as_bytes(),
                &theirs.data,
                &theirs.key
            ]
        );
        assert_eq!(
            (ours.update_num, ours.timestamp),
            (theirs.update_num, theirs.timestamp)
        );
        let expected = theirs.headers.iter().flat_map(|headers| &headers.all);
        assert!(headers(ours.headers).eq(expected.map(|header| (&*header.name, &*header.value))));
        true
    });
}

#[test]
fn fuzz_framing() {
    const LIMIT: usize = 300;
    trefoil_fuzz::run(
        Shape::Raw,
        &samples::conversations().map(samples::framed),
        |stream| {
            let (mut input, mut bodies) = (BytesMut::new(), Vec::new());
            for read in stream.chunks(trefoil_fuzz::read_size(stream)) {
                input.extend_from_slice(read);
                while let Ok(Some(body)) = frame::take(&mut input, LIMIT) {
                    assert!(body.len() <= LIMIT);
                    bodies.push(body.to_vec());
                }
            }
            assert_eq!([&samples::framed(bodies)[..], &input].concat(), stream);
            let announced = input
                .first_chunk()
                .map_or(0, |prefix| u32::from_be_bytes(*prefix) as usize);
            assert_eq!(frame::peek(&input, LIMIT).is_err(), announced > LIMIT);
            assert!(announced > LIMIT || input.len() < frame::PREFIX_BYTES + announced);
            input.is_empty()
        },
    );
}

#[test]
fn a_delivery_whose_header_is_oddly_encoded_is_left_to_prost() {
    // The header's value comes before its name.
    let body = b"\x12\x0f\x0a\x03\x0a\x01t\x3a\x08\x0a\x06\x12\x01v\x0a\x01n";
    assert!(bus::Response::decode(&body[..]).is_ok());
    assert_eq!(Delivery::parse(body), None);
}
