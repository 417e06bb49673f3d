//! Many sessions on one log: order, and what a message and an absent device cost.

use std::path::Path;

use super::super::client::{Packet, at, message, v5};
use super::{anonymous, join, put, returning};
use crate::amqp::client::Amqp;
use crate::harness::{Network, Server, eventually};

fn bytes_in(folder: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(it) if it.is_dir() => bytes_in(&entry.path()),
        it => it.map_or(0, |it| it.len()),
    };
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(size)
        .sum()
}

#[test]
fn a_session_gets_a_publishers_messages_in_order_across_subscriptions_and_qos() {
    let network = Network::start(3);
    network[0].http("POST /topics/plant%2Flog", "").expect(201);
    let mut host = join(&network[1], returning("host"), false);
    let filters = [
        ("plant/birth", at(1)),
        ("plant/data", at(0)),
        ("plant/log", at(1)),
    ];
    assert_eq!(host.subscribe_with(&filters, 0), [1, 0, 1]);
    let kinds = [
        ("plant/birth", 1),
        ("plant/data", 0),
        ("plant/log", 1),
        ("plant/birth", 0),
    ];
    let mut edge = anonymous(&network[2]);
    for (number, (topic, qos)) in (0..400).zip(kinds.into_iter().cycle()) {
        edge.fire(message(topic, number.to_string(), qos));
    }
    (0..400).for_each(|number| assert_eq!(host.text(), number.to_string()));
}

#[test]
fn a_large_message_for_many_sessions_and_queues_is_stored_once() {
    const MANY: usize = 100;
    let mut broker = Server::broker(&[]);
    let mut admin = Amqp::connect(&broker);
    for number in 0..MANY {
        let name = format!("reader{number}");
        join(&broker, returning(&name), false).subscribe("all", 1);
        admin.durable_queue(&name);
        admin.bind(&name, "amq.topic", "all");
    }
    let (before, large) = (bytes_in(&broker.data_dir()), vec![7; 1_000_000]);
    put(&mut anonymous(&broker), message("all", &large, 1));
    broker.terminate();
    assert!(bytes_in(&broker.data_dir()) < before + 30_000_000);
    broker.restart();
    let mut admin = Amqp::connect(&broker);
    for number in 0..MANY {
        let name = format!("reader{number}");
        let mut device = join(&broker, returning(&name), true);
        assert!(device.text().as_bytes() == large);
        device.ping();
        assert!(admin.get(&name).unwrap().text().as_bytes() == large);
        assert!(admin.get(&name).is_none());
    }
}

#[test]
fn an_absent_device_keeps_its_own_messages_and_nobody_elses() {
    let mut broker = Server::broker(&[]);
    let mut absent = join(&broker, returning("absent"), false);
    absent.subscribe("absent", 1);
    absent.disconnect();
    let mut busy = join(&broker, returning("busy"), false);
    busy.subscribe("busy", 1);
    let mut writer = anonymous(&broker);
    for number in 0..240 {
        if number % 40 == 0 {
            put(&mut writer, message("absent", number.to_string(), 1));
        }
        put(&mut writer, message("busy", vec![b'x'; 1 << 20], 1));
        busy.text();
    }
    eventually("the disk is freed", || {
        bytes_in(&broker.data_dir()) < 120 << 20
    });
    broker.kill();
    broker.restart();
    let mut absent = join(&broker, returning("absent"), true);
    for number in (0..240).step_by(40) {
        let kept = absent.delivery();
        assert_eq!(kept.payload, number.to_string());
        assert_eq!(kept.properties.unwrap().user_properties, []);
    }
    absent.ping();
}

#[test]
fn pipelined_subscriptions_are_answered_in_order_and_kept() {
    const MANY: u16 = 3000;
    let mut broker = Server::broker(&[]);
    let mut device = join(&broker, returning("device"), false);
    for number in 1..=MANY {
        device.send(Packet::Subscribe(v5::Subscribe {
            packet_id: number.try_into().unwrap(),
            id: None,
            user_properties: Vec::new(),
            topic_filters: vec![(format!("to/{number}").into(), at(1))],
        }));
    }
    for number in 1..=MANY {
        let Some(Packet::SubscribeAck(ack)) = device.next() else {
            panic!("no SUBACK")
        };
        assert_eq!((ack.packet_id.get(), u8::from(ack.status[0])), (number, 1));
    }
    broker.kill();
    broker.restart();
    let mut writer = anonymous(&broker);
    let topics = [MANY, 1, MANY / 2].map(|number| format!("to/{number}"));
    topics
        .iter()
        .for_each(|it| put(&mut writer, message(it, it, 1)));
    let mut device = join(&broker, returning("device"), true);
    assert_eq!([(); 3].map(|()| device.text()), topics);
}

#[test]
fn a_write_that_its_topic_refuses_is_copied_to_nobody() {
    let broker = Server::broker(&[]);
    let mut device = join(&broker, returning("device"), false);
    device.subscribe("orders", 1);
    broker
        .http("POST /topics/orders", r#"{"compact":true}"#)
        .expect(201);
    let write = |condition, text| {
        let body = format!(r#"{{"message":"{text}"}}"#);
        broker.http_with("PUT /topics/orders/keys/k", &[(condition, "*")], &body)
    };
    write("If-Match", "refused").expect(412);
    write("If-None-Match", "keyed").expect(200);
    assert_eq!(device.text(), "keyed");
}
