//! Windows and backpressure.

use std::io::Write;
use std::thread;

use super::client::Version::{V3, V5};
use super::client::{Mqtt, Packet, hello, message};
use crate::harness::Server;

fn with_window(broker: &Server, size: u16) -> Mqtt {
    Mqtt::connect(broker, V5, hello("").receive_max(size)).0
}

#[test]
fn receive_maximum_holds_in_both_directions() {
    let broker = Server::broker(&[]);
    let (mut reader, mut writer) = (with_window(&broker, 2), Mqtt::new(&broker, V3));
    reader.subscribe("t", 1);
    (0..5).for_each(|n| _ = writer.publish("t", n.to_string(), 1));
    let (mut oldest, _never_acknowledged) = (reader.delivery(), reader.delivery());
    for expected in ["2", "3", "4"] {
        // Its answer overtakes the messages that wait.
        reader.subscribe(expected, 0);
        reader.acknowledge(&oldest);
        oldest = reader.delivery();
        assert_eq!(oldest.payload, expected);
    }

    let (mut greedy, granted) = Mqtt::connect(&broker, V5, hello(""));
    let limit = granted.receive_max.get();
    (0..=limit).for_each(|_| greedy.fire(message("u", "x", 2)));
    (0..limit).for_each(|_| assert!(matches!(greedy.next(), Some(Packet::PublishReceived(_)))));
    greedy.expect_end(0x93);
}

#[test]
fn acknowledgements_overtake_the_publishes_that_wait_for_them() {
    let broker = Server::broker(&["--max-outbound", "64KiB"]);
    let mut client = with_window(&broker, 1);
    client.subscribe("loop", 1);
    let payload = |n: usize| format!("{n:08}").repeat(250);
    // One at a time they fill what the connection takes from the core, and then its outbox.
    let (mut sent, mut received, mut confirmed) = (0, 0, 0);
    let mut unacknowledged = None;
    while received < 400 {
        if sent < 400 && (sent == confirmed || sent > 150) && sent - confirmed < 60 {
            client.fire(message("loop", payload(sent), 1));
            sent += 1;
            continue;
        }
        if sent > 150
            && let Some(message) = unacknowledged.take()
        {
            client.acknowledge(&message);
        }
        match client.next() {
            Some(Packet::PublishAck(_)) => confirmed += 1,
            Some(Packet::Publish(got)) => {
                assert!(got.payload == payload(received));
                (unacknowledged, received) = (Some(*got), received + 1);
            }
            other => panic!("after {received}: {other:?}"),
        }
    }
}

#[test]
fn a_stalled_subscriber_is_disconnected_at_qos_1_and_only_loses_messages_at_qos_0() {
    let broker = Server::broker(&["--max-outbound", "256KiB"]);
    let (mut promised, mut casual) = (with_window(&broker, 1), Mqtt::new(&broker, V3));
    promised.subscribe("t", 1);
    casual.subscribe("t", 0);
    let mut writer = Mqtt::new(&broker, V3);
    const COUNT: usize = 1500;
    let payload = |n: usize| format!("{n:08}").repeat(4000);
    let packets: Vec<_> = (0..COUNT)
        .map(|n| writer.numbered(message("t", payload(n), 1)))
        .collect();
    let mut socket = writer.socket.try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| packets.iter().for_each(|it| socket.write_all(it).unwrap()));
        (0..COUNT).for_each(|_| assert!(matches!(writer.next(), Some(Packet::PublishAck(_)))));
    });

    let mut count = 0;
    let last = loop {
        match promised.next() {
            Some(Packet::Publish(got)) => {
                assert!(got.payload == payload(count));
                promised.acknowledge(&got);
                count += 1;
            }
            other => break other,
        }
    };
    assert!(
        matches!(&last, Some(Packet::Disconnect(it)) if u8::from(it.reason_code) == 0x97),
        "{last:?}"
    );

    // Until it has caught up, any message may be skipped.
    let mut count = 0;
    while casual.delivery().payload != "end" {
        writer.publish("t", "end", 1);
        count += 1;
    }
    assert!(count < COUNT);
}
