//! What is refused, and how.

use super::client::Version::{V3, V5};
use super::client::{Mqtt, Packet, at, message};
use crate::harness::Server;

#[test]
fn a_packet_that_breaks_the_rules_ends_its_connection_with_the_reason() {
    let broker = Server::broker(&[]);
    let both: [(&[u8], u8); 13] = [
        (b"\x30\xff\xff\xff\xff\x01", 0x81),
        (b"\x30\xff\xff\xff\x7f", 0x95),
        (b"\x36\x06\0\x01a\0\x01\0", 0x81),
        (b"\x38\x04\0\x01a\0", 0x81),
        (b"\x32\x06\0\x01a\0\0\0", 0x81),
        (b"\x30\x04\0\x09a\0", 0x81),
        (b"\x30\x04\0\x01\xff\0", 0x81),
        (b"\x30\x04\0\x01\0\0", 0x81),
        (b"\x30\x04\0\x01#\0", 0x90),
        (b"\x30\x03\0\0\0", 0x82),
        (b"\x60\x02\0\x01", 0x82),
        (b"\x82\x02\0\x01", 0x81),
        (b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01a", 0x82),
    ];
    let newer: [(&[u8], u8); 7] = [
        (b"\x30\x07\0\x01a\x03\x23\0\0", 0x94),
        (b"\x30\x06\0\0\x03\x23\0\x01", 0x82),
        (b"\x30\x08\0\x01a\x04\x01\x01\x01\x01", 0x82),
        (b"\x30\x06\0\x01a\x02\x0b\x01", 0x81),
        (b"\x82\x10\0\x01\0\0\x0a$share/g/a\x04", 0x82),
        (b"\xe0\x07\0\x05\x11\0\0\0\x01", 0x82),
        (b"\xf0\0", 0x82),
    ];
    let older = [(&b"\x82\x06\0\x01\0\x01a\x04"[..], 0)];
    for (version, cases) in [(V3, &both[..]), (V5, &both), (V5, &newer), (V3, &older)] {
        for (bytes, code) in cases {
            println!("{version:?} {}", bytes.escape_ascii());
            let mut client = Mqtt::new(&broker, version);
            client.write(bytes);
            client.expect_end(*code);
        }
    }
    for connect in [
        &b"\x10\x0d\0\x04MQTX\x04\x02\0\0\0\x01a"[..],
        b"\x10\x0d\0\x04MQTT\x04\x03\0\0\0\x01a",
        b"\x10\x0d\0\x04MQTT\x04\x22\0\0\0\x01a",
        b"\x10\x0f\0\x04MQTT\x04\x42\0\0\0\x01a\0\0",
        b"\x10\x0e\0\x04MQTT\x04\x02\0\0\0\x01ab",
        b"\x10\xff\xff\xff\x7f",
    ] {
        let mut client = Mqtt::dial(&broker, V3);
        client.write(connect);
        assert_eq!(client.next(), None, "{}", connect.escape_ascii());
    }
    Mqtt::new(&broker, V3).ping();
}

#[test]
fn what_the_broker_cannot_do_is_refused_and_version_3_is_closed_instead() {
    let limits = [
        "--max-message",
        "1KiB",
        "--max-subscriptions-per-client",
        "2",
    ];
    let broker = Server::broker(&limits);
    let mut owner = broker.client("owner");
    owner.create("owned", "Owned").unwrap();
    let (mut client, long) = (Mqtt::new(&broker, V5), "x".repeat(8193));
    let cases = [
        ("owned", 1, 0x87),
        ("_metrics", 1, 0x87),
        ("$share/a", 1, 0x90),
        (&long, 1, 0x90),
        ("t", 1025, 0x97),
    ];
    for (topic, size, code) in cases {
        for qos in [1, 2] {
            assert_eq!(client.publish(topic, vec![0; size], qos), code, "{topic}");
        }
        for (version, qos) in [(V3, 0), (V3, 1), (V5, 0)] {
            let mut other = Mqtt::new(&broker, version);
            other.fire(message(topic, vec![0; size], qos));
            other.expect_end(if size > 1 { 0x95 } else { code });
        }
    }
    broker.stderr.wait_for("closed the MQTT connection of \"");
    let mut retained = message("owned", "forged", 1);
    retained.retain = true;
    client.fire(retained);
    let Some(Packet::PublishAck(ack)) = client.next() else {
        panic!("expected PUBACK");
    };
    assert!(ack.reason_string.unwrap().contains("belongs to another"));

    let filters = [
        "owned",
        "a/#/b",
        "a+",
        &long,
        "$share/g",
        "$share/+/a",
        "b",
        "c",
    ]
    .map(|it| (it, at(1)));
    assert_eq!(
        client.subscribe_with(&filters, 0),
        [1, 0x8f, 0x8f, 0x8f, 0x8f, 0x8f, 1, 0x97]
    );
    let old = Mqtt::new(&broker, V3).subscribe_with(&filters, 0);
    assert_eq!(old, [1, 0x80, 0x80, 0x80, 0x80, 0x80, 1, 0x80]);
    owner.publish("owned", "real").unwrap();
    assert_eq!(client.text(), "real");
}
