//! How connections begin and end.

use std::time::{Duration, Instant};

use trefoil_proto::bus::{CommandType, notice};

use super::client::Version::{V3, V5};
use super::client::{Mqtt, Packet, hello, message, v5, will};
use crate::harness::{Network, Server, Signal};

fn with_will(id: &str) -> v5::Connect {
    let mut hello = hello(id);
    hello.last_will = Some(will("wills", id));
    hello
}

#[test]
fn a_connect_is_accepted_or_refused_with_the_right_code() {
    let broker = Server::broker(&[]);
    let code = |version, hello| u8::from(Mqtt::dial(&broker, version).shake(hello).reason_code);
    let unclean = || v5::Connect {
        clean_start: false,
        ..hello("")
    };
    assert_eq!(code(V3, unclean()), 0x85);
    let assigned = [hello(""), unclean()].map(|it| Mqtt::connect(&broker, V5, it).1);
    assert!(assigned.iter().all(|it| it.assigned_client_id.is_some()));
    assert_ne!(
        assigned[0].assigned_client_id,
        assigned[1].assigned_client_id
    );

    let mut extended = hello("a");
    extended.auth_method = Some("SCRAM-SHA-1".into());
    assert_eq!(code(V5, extended), 0x8c);
    for (topic, expected) in [("_metrics", 0x87), ("a/#", 0x90), ("", 0x90)] {
        let mut hello = hello("a");
        hello.last_will = Some(will(topic, "x"));
        assert_eq!(code(V5, hello), expected, "{topic}");
    }

    let mut future = Mqtt::dial(&broker, V3);
    future.write(b"\x10\x0d\0\x04MQTT\x06\x02\0\0\0\x01a");
    assert!(
        matches!(future.next(), Some(Packet::ConnectAck(it)) if u8::from(it.reason_code) == 0x84)
    );
    let mut old = Mqtt::dial(&broker, V3);
    old.write(b"\x10\x0f\0\x06MQIsdp\x03\x02\0\0\0\x01a");
    assert!(matches!(old.next(), Some(Packet::ConnectAck(it)) if u8::from(it.reason_code) == 0));
    old.subscribe("t", 0);
    old.publish("t", "3.1", 0);
    assert_eq!(old.text(), "3.1");
    assert!(!broker.data_dir().exists());
}

#[test]
fn a_full_broker_says_so_in_the_clients_version() {
    let broker = Server::broker(&["--max-connections", "1"]);
    let _seated = Mqtt::new(&broker, V3);
    for (version, expected) in [(V3, 0x88), (V5, 0x97)] {
        let answer = Mqtt::dial(&broker, version).shake(hello("late"));
        assert_eq!(u8::from(answer.reason_code), expected);
    }
}

#[test]
fn a_will_follows_every_ending_but_a_plain_disconnect() {
    let network = Network::start(2);
    let mut watcher = Mqtt::new(&network[1], V3);
    watcher.subscribe("wills", 0);
    let connect = |version, hello| Mqtt::connect(&network[0], version, hello).0;
    for version in [V3, V5] {
        connect(version, with_will("polite")).disconnect();

        let mut crashing = connect(version, with_will("crashed"));
        crashing.fire(message("wills", "last words", 0));
        drop(crashing);
        assert_eq!([watcher.text(), watcher.text()], ["last words", "crashed"]);

        let mut faulty = connect(version, with_will("faulty"));
        faulty.write(&[0, 0]);
        faulty.expect_end(0x82);
        assert_eq!(watcher.text(), "faulty");
    }
    let goodbye = v5::Disconnect::new(v5::DisconnectReasonCode::DisconnectWithWillMessage);
    connect(V5, with_will("wanted")).send(Packet::Disconnect(goodbye));
    assert_eq!(watcher.text(), "wanted");

    let mut silent = with_will("silent");
    silent.keep_alive = 1;
    let start = Instant::now();
    connect(V5, silent).expect_end(0x8d);
    assert!(start.elapsed() >= Duration::from_millis(1500));
    assert_eq!(watcher.text(), "silent");
    watcher.ping();
}

#[test]
fn a_subscriber_outlives_another_broker_unless_it_may_lack_an_acknowledged_message() {
    let mut network = Network::start(2);
    let [mut reader, mut casual, mut deprived] =
        [("t/#", 1), ("n", 0), ("n", 1)].map(|(filter, qos)| {
            let mut client = Mqtt::new(&network[0], V5);
            client.subscribe(filter, qos);
            client
        });
    let mut native = network[0].client("native");
    native.sub("t/#").unwrap();
    Mqtt::new(&network[1], V3).publish("t/a", "before", 1);
    assert_eq!([reader.text(), native.text()], ["before"; 2]);
    // Its broker answers it at once, unlike an MQTT client.
    let mut far = network[1].client("far");
    far.on(CommandType::PubTopics, &["n"]).unwrap();

    network[1].kill();
    assert_eq!(native.notice().kind(), notice::Kind::Missed);
    deprived.expect_end(0x80);
    casual.ping();
    Mqtt::new(&network[0], V3).publish("t/a", "after", 1);
    assert_eq!(reader.text(), "after");

    network[0].signal(Signal::TERM);
    reader.expect_end(0x8b);
}
