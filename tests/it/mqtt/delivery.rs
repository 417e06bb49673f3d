//! Who gets a message, and at which QoS.

use super::client::Version::{V3, V5};
use super::client::{Mqtt, Packet, at, first, message, second};
use crate::harness::{Network, Server};

#[test]
fn messages_cross_brokers_once_and_in_order_at_the_lower_qos() {
    let network = Network::start(2);
    for (from, to) in [(V3, V5), (V5, V3)] {
        let mut writer = Mqtt::new(&network[0], from);
        for wanted in 0..3 {
            let mut reader = Mqtt::new(&network[1], to);
            reader.subscribe("t/+", wanted);
            for (sent, size) in [(0, 0), (1, 127), (2, 5000), (1, 1 << 20), (0, 20_000)] {
                let payload: Vec<_> = (0..size).map(|n| n as u8).collect();
                assert_eq!(writer.publish("t/a", &payload, sent), 0);
                let got = reader.delivery();
                assert_eq!((&*got.topic, got.qos.value()), ("t/a", sent.min(wanted)));
                assert!(got.payload == payload);
                reader.acknowledge(&got);
            }
            reader.unsubscribe("t/+");
            writer.publish("t/a", "late", 1);
            reader.ping();
        }
    }

    // More than there are packet ids.
    let (mut writer, mut reader) = (Mqtt::new(&network[0], V3), Mqtt::new(&network[1], V3));
    reader.subscribe("many", 1);
    for round in 0..14 {
        let numbers = round * 5000..(round + 1) * 5000;
        let numbered = |n: u32| writer.numbered(message("many", n.to_string(), 1));
        let burst: Vec<_> = numbers.clone().flat_map(numbered).collect();
        writer.write(&burst);
        let mut acks = Vec::new();
        for number in numbers {
            let id = ((number % 65_535) as u16 + 1).try_into().unwrap();
            assert_eq!(writer.next(), Some(Packet::PublishAck(first(id))));
            let got = reader.delivery();
            assert_eq!(got.payload, number.to_string());
            acks.extend(reader.encode(Packet::PublishAck(first(got.packet_id.unwrap()))));
        }
        reader.write(&acks);
    }
}

#[test]
fn a_repeated_publish_at_qos_2_is_delivered_once_until_it_is_released() {
    let broker = Server::broker(&[]);
    let (mut writer, mut reader) = (Mqtt::new(&broker, V5), Mqtt::new(&broker, V5));
    reader.subscribe("t", 0);
    let (id, mut once) = (7.try_into().unwrap(), message("t", "once", 2));
    once.packet_id = Some(id);
    let packet = writer.numbered(once.clone());
    writer.write(&packet.repeat(3));
    for _ in 0..3 {
        assert_eq!(writer.next(), Some(Packet::PublishReceived(first(id))));
    }
    for expected in [0, 0x92] {
        writer.send(Packet::PublishRelease(second(id)));
        assert!(
            matches!(writer.next(), Some(Packet::PublishComplete(it)) if u8::from(it.reason_code) == expected)
        );
    }
    once.payload = "anew".into();
    writer.publish_with(once);
    assert_eq!([reader.text(), reader.text()], ["once", "anew"]);
}

#[test]
fn overlapping_filters_bring_one_copy_at_the_highest_qos_with_every_identifier() {
    let broker = Server::broker(&[]);
    let (mut writer, mut reader) = (Mqtt::new(&broker, V5), Mqtt::new(&broker, V5));
    for (filter, qos, id) in [("#", 0, 1), ("a/+", 2, 2), ("a/b", 2, 3), ("a/b", 1, 4)] {
        assert_eq!(reader.subscribe_with(&[(filter, at(qos))], id), [qos]);
    }
    assert_eq!(writer.publish("$hidden/b", "x", 1), 0x10);
    let mut terms = |reader: &mut Mqtt| {
        writer.publish("a/b", "x", 2);
        let got = reader.delivery();
        reader.acknowledge(&got);
        let ids = got.properties.unwrap().subscription_ids;
        let mut ids: Vec<_> = ids.iter().map(|id| id.get()).collect();
        ids.sort();
        (got.qos.value(), ids)
    };
    assert_eq!(terms(&mut reader), (2, vec![1, 2, 4]));
    assert_eq!(
        [reader.unsubscribe("a/+"), reader.unsubscribe("a/+")],
        [[0], [0x11]]
    );
    assert_eq!(terms(&mut reader), (1, vec![1, 4]));
}

#[test]
fn a_share_is_one_name_and_one_filter_across_brokers() {
    let network = Network::start(2);
    let mut writer = Mqtt::new(&network[0], V3);
    let member = |at: usize, filter: &str| {
        let mut member = Mqtt::new(&network[at], V5);
        member.subscribe(filter, 0);
        member.subscribe("end", 0);
        member
    };
    let mut members = [
        member(0, "$share/g/jobs/+"),
        member(1, "$share/g/jobs/+"),
        member(1, "$share/g/jobs/#"),
    ];
    // Leaving the same filter unshared leaves the share alone.
    members[2].subscribe("jobs/#", 0);
    members[2].unsubscribe("jobs/#");
    let all: Vec<_> = (10..50).map(|n| n.to_string()).collect();
    all.iter()
        .for_each(|job| _ = writer.publish("jobs/a", job, 0));
    writer.publish("end", "end", 0);
    let [one, other, alone] = members.map(|mut member| {
        let texts = std::iter::repeat_with(|| member.text());
        texts.take_while(|text| text != "end").collect::<Vec<_>>()
    });
    assert!(!one.is_empty() && !other.is_empty());
    let mut both = [one, other].concat();
    both.sort();
    assert_eq!((&both, &alone), (&all, &all));
}

#[test]
fn a_durable_topic_is_acknowledged_in_order_with_live_ones_once_it_is_stored() {
    let broker = Server::broker(&[]);
    crate::durable::plain::create(&mut broker.client("admin"), "kept", 1).unwrap();
    let (mut writer, mut reader) = (Mqtt::new(&broker, V3), Mqtt::new(&broker, V3));
    reader.subscribe("kept", 1);
    let topic = |n: u16| if n % 2 == 1 { "kept" } else { "live" };
    let numbered = |n| writer.numbered(message(topic(n), n.to_string(), 1));
    let burst: Vec<_> = (1..=20).flat_map(numbered).collect();
    writer.write(&burst);
    for id in 1..=20 {
        assert_eq!(
            writer.next(),
            Some(Packet::PublishAck(first(id.try_into().unwrap())))
        );
    }
    let stored = crate::durable::plain::fetch(&mut broker.client("admin"), "kept");
    assert_eq!(stored.len(), 10);
    for number in (1..20).step_by(2) {
        assert_eq!(reader.text(), number.to_string());
    }
}
