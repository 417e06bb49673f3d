//! Retained messages, from any broker.

use std::thread;

use super::super::client::{Mqtt, Packet, QoS, Version, hello, message, will};
use super::{anonymous, join, kept, put, reader};
use crate::harness::{Network, Server, eventually_eq};

/// The topics of the retained messages that a new subscription gets.
#[track_caller]
fn retained_at(server: &Server, filter: &str) -> Vec<String> {
    let mut client = reader(server, filter);
    client.send(Packet::PingRequest);
    let topic = || match client.next() {
        Some(Packet::Publish(message)) if message.retain => Some(message.topic.to_string()),
        Some(Packet::PingResponse) => None,
        other => panic!("expected a retained message, got {other:?}"),
    };
    std::iter::from_fn(topic).collect()
}

#[test]
fn the_topic_of_retained_messages_takes_no_groups_and_no_changes() {
    let broker = Server::broker(&[]);
    put(&mut anonymous(&broker), kept("a", "on"));
    for line in [
        "POST /subscriptions/_mqtt%2Fretained",
        "PUT /topics/_mqtt%2Fretained/commit?offset=0",
        "DELETE /topics/_mqtt%2Fretained/groups/default",
        "DELETE /topics/_mqtt%2Fretained",
    ] {
        assert_eq!(broker.http(line, "").status, 403, "{line}");
    }
    assert_eq!(retained_at(&broker, "#"), ["a"]);
}

#[test]
fn retained_messages_are_set_found_and_cleared_anywhere_and_outlive_the_brokers() {
    let mut network = Network::start(3);
    let mut writer = anonymous(&network[0]);
    put(&mut writer, kept("never", ""));
    assert!(retained_at(&network[1], "#").is_empty());
    assert!(!network[0].data_dir().exists());

    for topic in ["a", "a-b", "a/b", "a/b/c", "a/c", "$own/a", "gone"] {
        put(&mut writer, kept(topic, "old"));
    }
    put(&mut writer, kept("gone", ""));
    let mut rich = kept("a/b", "new");
    let properties = rich.properties.as_mut().unwrap();
    properties.content_type = Some("text/plain".into());
    properties.user_properties = vec![("unit".into(), "°C".into())];
    put(&mut writer, rich.clone());
    let mut brief = kept("brief", "soon gone");
    brief.properties.as_mut().unwrap().message_expiry_interval = 1.try_into().ok();
    put(&mut writer, brief);
    eventually_eq(|| retained_at(&network[1], "brief").len(), 0);
    let cases: [(_, &[_]); 5] = [
        ("a", &["a"]),
        ("a/#", &["a", "a/b", "a/b/c", "a/c"]),
        ("+/b", &["a/b"]),
        ("#", &["a", "a-b", "a/b", "a/b/c", "a/c"]),
        ("$own/+", &["$own/a"]),
    ];
    for (filter, topics) in cases {
        assert_eq!(retained_at(&network[2], filter), topics, "{filter}");
    }

    let many: Vec<_> = (0..2000)
        .map(|number| format!("many/{number:04}"))
        .collect();
    many.iter().for_each(|it| writer.fire(kept(it, [7; 300])));
    for _ in &many {
        assert!(
            matches!(writer.next(), Some(Packet::PublishAck(it)) if u8::from(it.reason_code) < 0x80)
        );
    }
    network.brokers.iter_mut().for_each(|it| it.kill());
    network.brokers.iter_mut().for_each(Server::restart);
    network.wait_for_mesh();
    eventually_eq(|| retained_at(&network[1], "many/+"), many);
    let mut client = anonymous(&network[2]);
    client.subscribe("a/b", 2);
    let found = client.delivery();
    assert_eq!((found.qos, found.retain), (QoS::AtLeastOnce, true));
    assert_eq!(
        (found.payload, found.properties),
        (rich.payload, rich.properties)
    );

    network[0].kill();
    network[1].kill();
    let mut client = reader(&network[2], "live");
    let mut writer = anonymous(&network[2]);
    assert!(writer.publish_with(kept("live", "refused")) >= 0x80);
    assert!(writer.publish_with(message("live", "unpromised", 1)) >= 0x80);
    writer.fire(message("live", "works", 0));
    assert_eq!(client.text(), "works");
}

#[test]
fn a_new_subscriber_misses_nothing_between_the_retained_message_and_the_live_ones() {
    const LAST: u32 = 40;
    let network = Network::start(3);
    let mut writer = Mqtt::new(&network[0], Version::V3);
    put(&mut writer, kept("count", "0"));
    let mut readers = Vec::new();
    thread::scope(|scope| {
        let writing = scope.spawn(|| {
            (1..=LAST).for_each(|number| put(&mut writer, kept("count", number.to_string())));
        });
        while readers.is_empty() || (!writing.is_finished() && readers.len() < 30) {
            readers.push(reader(&network[readers.len() % 3], "count"));
        }
    });
    for mut reader in readers {
        let first = reader.delivery();
        assert!(first.retain);
        let mut seen: u32 = str::from_utf8(&first.payload).unwrap().parse().unwrap();
        while seen < LAST {
            let next = reader.delivery();
            let number = str::from_utf8(&next.payload).unwrap().parse().unwrap();
            assert!(!next.retain && number <= seen + 1, "{number} after {seen}");
            seen = number;
        }
    }
}

#[test]
fn retained_messages_are_bounded_until_some_are_cleared() {
    let broker = Server::broker(&["--max-retained", "128MiB"]);
    let (mut writer, large) = (anonymous(&broker), vec![7; 1 << 20]);
    (0..127).for_each(|number| put(&mut writer, kept(&format!("large/{number}"), &large)));
    assert_eq!(writer.publish_with(kept("one/more", &large)), 0x97);
    put(&mut writer, kept("large/0", &large));
    put(&mut writer, kept("large/1", ""));
    put(&mut writer, kept("one/more", &large));
}

#[test]
fn a_will_is_not_retained_on_a_topic_that_has_an_owner() {
    let broker = Server::broker(&[]);
    let mut owner = broker.client("owner");
    owner.create("owned", "Owned").unwrap();
    let mut hello = hello("meter");
    let will = hello.last_will.insert(will("owned", "gone"));
    will.retain = true;
    drop(join(&broker, hello, false));
    broker.stderr.wait_for("was not published");
    assert!(retained_at(&broker, "#").is_empty());
}

#[test]
fn without_a_majority_a_device_that_retains_keeps_its_connection_and_its_qos_0() {
    let mut network = Network::start(3);
    put(&mut anonymous(&network[0]), kept("status", "on"));
    let mut watcher = reader(&network[0], "data");
    (1..3).for_each(|at| network[at].kill());
    let mut device = Mqtt::new(&network[0], Version::V3);
    for number in 0..5 {
        device.fire(kept("status", "unanswered"));
        device.fire(message("data", number.to_string(), 0));
        assert_eq!(watcher.text(), number.to_string());
    }
    device.ping();
}
