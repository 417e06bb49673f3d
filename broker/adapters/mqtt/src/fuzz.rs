//! Whole connections that say anything, and the hand-written PUBLISH against the library's.

use std::time::Duration;

use bytes::BytesMut;
use rmqtt_codec::{v3, v5};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use trefoil_adapter::model::Message;
use trefoil_adapter::{Adapter, Config, Hub};
use trefoil_fuzz::Shape;

use super::dialect::{Dialect, Envelope};
use super::marks::{Marks, now_ms};
use super::properties::Properties;
use super::requests::{decode_v3, decode_v5};
use super::wire::{Packet, Publish, as_text, kind, packets};
use super::{Arrival, Backend, Mqtt, handshake};

const CONVERSATIONS: [&[u8]; 2] = [
    b"\x10\x13\0\x04MQTT\x04\x06\0\x3c\0\x01a\0\x01w\0\x01x\x82\x0c\0\x01\0\x03t/#\x02\0\x01u\0\
      \x30\x06\0\x03t/ax\x32\x06\0\x01t\0\x02x\x34\x06\0\x01t\0\x03x\x62\x02\0\x03\x40\x02\0\x01\
      \x50\x02\0\x02\x70\x02\0\x02\xa2\x05\0\x04\0\x01u\xc0\0\xe0\0",
    b"\x10\x11\0\x04MQTT\x05\x02\0\0\x03\x21\0\x01\0\x01a\x82\x09\0\x01\x02\x0b\x07\0\x01t\x01\
      \x82\x10\0\x02\0\0\x0a$share/g/t\x02\x32\x0a\0\x01t\0\x03\x03\x23\0\x01x\
      \x30\x0e\0\0\x0a\x23\0\x01\x26\0\x01k\0\x01vx\x40\x03\0\x01\x10\xa2\x06\0\x04\0\0\x01t\xe0\x01\x04",
];

/// Answers whether the broker accepted the CONNECT.
async fn converse(input: &[u8]) -> bool {
    let hub = Hub::start(Config::default());
    let mqtt = Mqtt::new(Backend::new(hub.clone()));
    let (near, far) = tokio::io::duplex(trefoil_fuzz::read_size(input).max(64));
    let (mut reader, mut writer) = tokio::io::split(near);
    let mut output = Vec::new();
    let speak = async {
        // The broker may hang up first.
        let _ = writer.write_all(input).await;
        writer.shutdown().await.unwrap();
    };
    let serving = mqtt.serve(Box::new(far), Arrival::default());
    let (_, (), read) = tokio::join!(serving, speak, reader.read_to_end(&mut output));
    read.unwrap();
    assert_eq!(hub.status_at_rest().table.subscriptions, 0);
    hub.stopped.cancel();

    let (is_v5, mut length) = (handshake::dialect_of(input).is_v5, 0);
    for packet in packets(&output) {
        assert_eq!(packet.first == kind::CONNACK, length == 0);
        match is_v5 {
            true => drop(decode_v5(packet).unwrap()),
            false => drop(decode_v3(packet).unwrap()),
        }
        length += packet.whole.len();
    }
    assert_eq!(length, output.len());
    output.get(3) == Some(&0)
}

#[test]
fn fuzz_connection() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().build().unwrap();
    trefoil_fuzz::run(Shape::Raw, &CONVERSATIONS, |input| {
        let conversing = async { timeout(Duration::from_secs(30), converse(input)).await };
        runtime.block_on(conversing).expect("the connection hangs")
    });
}

/// What the library reads, without what the broker does not pass on as it is.
fn by_library(packet: Packet, is_v5: bool) -> Option<rmqtt_codec::types::Publish> {
    let mut publish = match (is_v5, decode_v5(packet), decode_v3(packet)) {
        (true, Ok(v5::Packet::Publish(it)), _) | (false, _, Ok(v3::Packet::Publish(it))) => *it,
        _ => return None,
    };
    if let Some(properties) = &mut publish.properties {
        properties.topic_alias = None;
        // A second may pass on the way.
        properties.message_expiry_interval =
            (properties.message_expiry_interval).and(1.try_into().ok());
    }
    Some(publish)
}

/// Takes a PUBLISH to a message and back.
fn round_trip(packet: Packet, is_v5: bool) -> Option<()> {
    let publish = Publish::parse(packet, is_v5)?;
    as_text(publish.topic)?;
    let properties = Properties::parse(publish.properties).ok()?;
    let expected = by_library(packet, is_v5)?;
    let (mut headers, mut out) = (BytesMut::new(), BytesMut::new());
    properties.put_headers(Marks::at(publish.qos), now_ms(), &mut headers);
    let message = Message {
        data: publish.payload,
        key: &[],
        headers: &headers,
    };
    let envelope = Envelope {
        topic: publish.topic,
        qos: publish.qos,
        packet_id: publish.packet_id,
        retain: publish.retain,
        dup: expected.dup,
        subscription_ids: &[],
    };
    let (marks, scratch) = (Marks::of(&message), &mut BytesMut::new());
    assert!(
        Dialect::new(is_v5).put_publish_head(&envelope, None, &message, &marks, scratch, &mut out)
    );
    out.extend_from_slice(message.data);
    assert_eq!(
        by_library(packets(&out).next().unwrap(), is_v5),
        Some(expected)
    );
    Some(())
}

#[test]
fn fuzz_publish() {
    let samples: [&[u8]; 3] = [
        b"\x30\x07\0\x03t/a\0x",
        b"\x3b\x08\0\x01t\0\x07\0xy",
        b"\x34\x28\0\x01t\0\x09\x21\x01\x01\x02\0\0\0\x3c\x03\0\x01c\x08\0\x01r\x09\0\x01\xff\
          \x26\0\x01k\0\x01v\x26\0\x01:\0\x01vx",
    ];
    trefoil_fuzz::run(Shape::Raw, &samples, |input| {
        let packet = packets(input).next().filter(Packet::is_publish);
        packet.is_some_and(|it| round_trip(it, false).and(round_trip(it, true)).is_some())
    });
}
