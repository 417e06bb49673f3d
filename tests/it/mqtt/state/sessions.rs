//! Persistent sessions, resumed at any broker.

use trefoil_proto::bus::CommandType;

use super::super::client::{Mqtt, Packet, Publish, Version, at, first, hello, message, second, v5};
use super::{TAKEN_OVER, anonymous, join, put, reader, returning};
use crate::harness::{Network, Server, eventually, eventually_eq};

fn removed_queues(server: &Server) -> u32 {
    let count = |line: &String| {
        let (_, count) = line.split_once("queues of ended MQTT sessions removed: ")?;
        count.parse::<u32>().ok()
    };
    server.stderr.lines().iter().filter_map(count).sum()
}

#[test]
fn a_session_outlives_its_broker_and_then_all_of_them() {
    let mut network = Network::start(3);
    let mut device = join(&network[0], returning("device"), false);
    assert_eq!(device.subscribe_with(&[("to/+", at(1))], 7), [1]);
    assert_eq!(device.subscribe_with(&[("to/#", at(0))], 8), [0]);
    device.subscribe("$share/all/jobs", 1);
    device.subscribe("left", 1);
    device.unsubscribe("left");
    let mut writer = anonymous(&network[2]);
    put(&mut writer, message("to/a", "done", 1));
    assert_eq!(device.text(), "done");
    put(&mut writer, message("to/a", "pending", 1));
    let pending = device.delivery();
    assert_eq!(
        pending.properties.as_ref().unwrap().subscription_ids.len(),
        2
    );
    // This stores the row, and with it the acknowledgement.
    device.subscribe("more", 1);

    network[0].kill();
    put(&mut writer, message("to/b", "away", 2));
    put(&mut writer, message("to/b", "skipped", 0));
    put(&mut writer, message("left", "unwanted", 1));
    let mut native = network[1].client("native");
    native.on(CommandType::PubTopics, &["more"]).unwrap();
    native.publish("more", "native").unwrap();
    let mut device = join(&network[1], returning("device"), true);
    let repeat = Publish {
        dup: true,
        ..pending
    };
    assert_eq!(device.delivery(), repeat);
    let away = [device.delivery(), device.delivery()];
    assert_eq!(away.each_ref().map(|it| &it.payload), ["away", "native"]);
    assert!(away.iter().all(|it| !it.dup && it.qos.value() == 1));

    network.brokers.iter_mut().for_each(|it| it.kill());
    network.brokers.iter_mut().for_each(Server::restart);
    network.wait_for_mesh();
    let mut device = join(&network[0], returning("device"), true);
    for before in [repeat].into_iter().chain(away) {
        let again = device.delivery();
        assert_eq!(
            again,
            Publish {
                dup: true,
                ..before
            }
        );
        device.acknowledge(&again);
    }
    let mut writer = anonymous(&network[2]);
    for topic in ["to/a", "to/a/b", "jobs", "more"] {
        put(&mut writer, message(topic, topic, 1));
        assert_eq!(device.text(), topic);
    }

    network[1].kill();
    network[2].kill();
    join(&network[0], hello("clean"), false).ping();
    let refused = Mqtt::dial(&network[0], Version::V5).shake(returning("other"));
    assert_eq!(u8::from(refused.reason_code), 0x88);
}

#[test]
fn a_dense_stream_is_repeated_under_its_packet_ids_when_its_broker_dies() {
    const BURST: usize = 200;
    let mut network = Network::start(3);
    let mut device = join(&network[0], returning("device"), false);
    device.subscribe("to", 1);
    let mut writer = anonymous(&network[2]);
    let (mut seen, mut last_burst) = (Vec::new(), Vec::new());
    for _ in 0..30 {
        last_burst.iter().for_each(|it| device.acknowledge(it));
        seen.append(&mut last_burst);
        for number in seen.len()..seen.len() + BURST {
            writer.fire(message("to", number.to_string(), 1));
        }
        last_burst.extend((0..BURST).map(|_| device.delivery()));
    }
    network[0].kill();
    seen.extend(last_burst);

    let mut device = join(&network[1], returning("device"), true);
    let mut again = device.delivery();
    let first = seen.iter().position(|it| it.payload == again.payload);
    let repeats = &seen[first.unwrap()..];
    assert!(repeats.len() >= BURST);
    put(&mut anonymous(&network[1]), message("to", "new", 1));
    for before in repeats {
        assert_eq!(
            again,
            Publish {
                dup: true,
                ..before.clone()
            }
        );
        device.acknowledge(&again);
        again = device.delivery();
    }
    assert_eq!((&again.payload[..], again.dup), (&b"new"[..], false));
}

#[test]
fn qos_2_stays_exactly_once_across_moves() {
    let mut network = Network::start(3);
    let mut watcher = reader(&network[2], "from");
    let mut device = join(&network[0], returning("device"), false);
    device.subscribe("to", 2);
    let mut writer = anonymous(&network[2]);
    put(&mut writer, message("to", "received", 2));
    put(&mut writer, message("to", "unreceived", 2));
    let (received, unreceived) = (device.delivery(), device.delivery());
    let id = received.packet_id.unwrap();
    device.send(Packet::PublishReceived(first(id)));
    assert_eq!(device.next(), Some(Packet::PublishRelease(second(id))));
    let own_id = 9.try_into().unwrap();
    let own = |text, dup| Publish {
        packet_id: Some(own_id),
        dup,
        ..message("from", text, 2)
    };
    device.fire(own("once", false));
    assert_eq!(device.next(), Some(Packet::PublishReceived(first(own_id))));
    assert_eq!(watcher.text(), "once");

    network[0].kill();
    let mut device = join(&network[1], returning("device"), true);
    assert_eq!(device.next(), Some(Packet::PublishRelease(second(id))));
    device.send(Packet::PublishComplete(second(id)));
    let again = device.delivery();
    assert_eq!(
        again,
        Publish {
            dup: true,
            ..unreceived
        }
    );
    device.acknowledge(&again);
    put(&mut device, own("once", true));

    let mut moved = join(&network[2], returning("device"), true);
    device.expect_end(TAKEN_OVER);
    put(&mut moved, own("the id is free again", false));
    assert_eq!(watcher.text(), "the id is free again");
    put(&mut writer, message("to", "end", 2));
    assert_eq!(moved.text(), "end");
}

#[test]
fn a_backlog_comes_in_order_within_the_receive_maximum() {
    let broker = Server::broker(&[]);
    let (mut device, _) = Mqtt::connect(&broker, Version::V3, returning("device"));
    device.subscribe("to", 1);
    device.disconnect();
    let mut writer = anonymous(&broker);
    (0..3000).for_each(|number| writer.fire(message("to", number.to_string(), 1)));
    (0..3000).for_each(|_| assert!(matches!(writer.next(), Some(Packet::PublishAck(_)))));
    let narrow = v5::Connect {
        receive_max: 2.try_into().ok(),
        ..returning("device")
    };
    let mut device = join(&broker, narrow, true);
    let two = [device.delivery(), device.delivery()];
    device.ping();
    two.iter().for_each(|it| device.acknowledge(it));
    (2..20).for_each(|number| assert_eq!(device.text(), number.to_string()));
    device.disconnect();
    let (mut device, _) = Mqtt::connect(&broker, Version::V3, returning("device"));
    (20..3000).for_each(|number| assert_eq!(device.text(), number.to_string()));
}

#[test]
fn a_queue_goes_with_its_session_and_is_out_of_clients_reach() {
    let broker = Server::broker(&[]);
    let lasting = |client_id, seconds| v5::Connect {
        session_expiry_interval_secs: seconds,
        ..returning(client_id)
    };
    join(&broker, returning("idle"), false).subscribe("to", 0);
    join(&broker, hello("idle"), false).disconnect();
    let all = [
        ("reset", 3600),
        ("brief", 1),
        ("cut", 3600),
        ("stays", 3600),
    ];
    let [reset, brief, mut cut, stays] = all.map(|(client_id, seconds)| {
        let mut client = join(&broker, lasting(client_id, seconds), false);
        client.subscribe("to", 1);
        client
    });
    let listed = broker.client("lister").list();
    assert!(listed.iter().all(|it| !it.id.contains("mqtt")));
    let mut watcher = broker.client("watcher");
    watcher.create("+_mqtt/sessions", "Escaped").unwrap();
    assert_eq!(
        anonymous(&broker).publish("_mqtt/sessions", "forged", 1),
        0x87,
        "it goes to the escaped id, which has an owner"
    );

    drop((reset, brief, stays));
    join(&broker, hello("reset"), false).disconnect();
    cut.send(Packet::Disconnect(v5::Disconnect {
        session_expiry_interval_secs: Some(0),
        ..Default::default()
    }));
    eventually_eq(|| removed_queues(&broker), 3);
    put(&mut anonymous(&broker), message("to", "kept", 1));
    for client_id in ["reset", "brief", "cut"] {
        join(&broker, returning(client_id), false).ping();
    }
    assert_eq!(join(&broker, lasting("stays", 0), true).text(), "kept");
    eventually_eq(|| removed_queues(&broker), 4);
}

#[test]
fn a_full_queue_drops_its_oldest_messages_and_says_how_many() {
    const SENT: usize = 80;
    let broker = Server::broker(&[]);
    let mut device = join(&broker, returning("device"), false);
    device.subscribe("to", 1);
    device.disconnect();
    let old = || Mqtt::connect(&broker, Version::V3, returning("old")).0;
    old().subscribe("to", 1);
    let mut writer = anonymous(&broker);
    (0..SENT).for_each(|number| put(&mut writer, message("to", vec![number as u8; 1 << 20], 1)));
    // The bound is applied every few seconds. Until then the first message comes again.
    let narrow = v5::Connect {
        receive_max: 1.try_into().ok(),
        ..returning("device")
    };
    let mut found = None;
    eventually("the oldest messages are dropped", || {
        let mut device = join(&broker, narrow.clone(), true);
        let oldest = device.delivery();
        found = (oldest.payload[0] > 0).then_some((device, oldest));
        found.is_some()
    });
    let (mut device, oldest) = found.unwrap();
    device.acknowledge(&oldest);
    let missed = oldest.payload[0];
    let told = [("trefoil-missed".into(), missed.to_string().into())];
    assert_eq!(oldest.properties.unwrap().user_properties, told);
    for number in usize::from(missed) + 1..SENT {
        let next = device.delivery();
        assert_eq!(next.payload[0], number as u8);
        device.acknowledge(&next);
    }
    broker.stderr.wait_for("has dropped");

    // Version 3 can be told only by the end of a connection, and then goes on behind the gap.
    eventually("the old client is closed", || old().next().is_none());
    let oldest = old().delivery();
    assert!(oldest.dup && oldest.payload[0] > 0);
}
