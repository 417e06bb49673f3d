//! Three brokers' folders in format 1 open with all that they held. The fixture's README lists that.

use std::num::NonZeroU16;
use std::path::Path;

use serde_json::json;

use super::format_1::{columns, copy, finish_jobs, get, read};
use crate::amqp::client::{AMQPValue, Amqp, method};
use crate::harness::{Server, eventually_eq, free_port, local, network_name};
use crate::mqtt::client::{Mqtt, Packet, Publish, Version, hello, message, second, v5};

const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/format-1-cluster"
);
/// What is behind a checkpoint, and what is only in the write-ahead log.
const AGES: [&str; 2] = ["early", "late"];

fn start(folder: &Path) -> [Server; 3] {
    let network = network_name();
    let brokers = ["a", "b", "c"].map(|name| (folder.join(name), free_port()));
    let addresses = brokers.each_ref().map(|(_, port)| local(*port));
    let spawned = brokers.map(|(data, port)| {
        let data = data.to_str().unwrap();
        let mut args = vec!["--network", &network, "--data-dir", data, "-b"];
        args.extend(addresses.iter().map(String::as_str));
        Server::spawn("broker", port, &args)
    });
    let brokers = spawned.map(Server::listening);
    for broker in &brokers {
        eventually_eq(|| broker.brokers().len(), 3);
        // This waits until storage has a majority, and adds nothing.
        let settings = r#"{"partitions":6,"retention":"forever"}"#;
        eventually_eq(
            || broker.http("POST /topics/early-orders", settings).status,
            200,
        );
    }
    brokers
}

fn check_retained(broker: &Server) {
    let mut reader = Mqtt::new(broker, Version::V5);
    reader.subscribe("kept/#", 2);
    let mut kept = [(); 3].map(|()| reader.delivery());
    reader.ping();
    kept.sort_by_key(|it| it.topic.to_string());
    let seen = (kept.each_ref()).map(|it| (&*it.topic, &it.payload[..], it.qos.value(), it.retain));
    let expected = [
        ("kept/early", &b"early"[..], 1, true),
        ("kept/late", b"late", 1, true),
        ("kept/replaced", b"late", 2, true),
    ];
    assert_eq!(seen, expected);
    for properties in kept[..2].iter().map(|it| it.properties.as_ref().unwrap()) {
        assert_eq!(properties.content_type.as_deref(), Some("text/plain"));
        assert_eq!(properties.user_properties, [("unit".into(), "µm".into())]);
    }
}

fn check_orders(broker: &Server, age: &str) {
    let stored = read(
        broker,
        &format!("/{age}-orders"),
        &["partition", "offset", "key", "message"],
    );
    let places = [5, 5, 1, 1, 4, 4, 4, 0, 5, 3, 3, 3];
    assert_eq!(stored.as_array().unwrap().len(), places.len());
    for (number, partition) in places.iter().enumerate() {
        let offset = places[..number]
            .iter()
            .filter(|it| *it == partition)
            .count();
        let (key, text) = (number.to_string(), format!("order {number}"));
        let row = json!([partition, offset, key, text]);
        assert!(stored.as_array().unwrap().contains(&row), "{row}: {stored}");
    }
    let groups = get(broker, &format!("/{age}-orders/groups"));
    assert_eq!(columns(&groups, &["name"]), json!([["billing"]]));
    let commits = columns(&groups[0]["partitions"], &["committed"]);
    assert_eq!(commits, json!([[0], [1], [0], [1], [0], [0]]));
}

fn finish_work_queue(broker: &Server, age: &str) {
    let topic = format!("{age}-jobs");
    let settings = &get(broker, &format!("/{topic}/groups"))[0]["queue"];
    assert_eq!(settings["ackTimeout"], "45s");
    assert_eq!(settings["maxTries"], 5);
    let left = json!([["job 1", 2], ["job 3", 1], ["job 4", 1]]);
    assert_eq!(finish_jobs(broker, &topic), left);
}

fn resume(broker: &Server, version: Version, client_id: &str) -> Mqtt {
    let returning = v5::Connect {
        clean_start: false,
        session_expiry_interval_secs: u32::MAX,
        ..hello(client_id)
    };
    let (client, answer) = Mqtt::connect(broker, version, returning);
    assert!(answer.session_present, "{client_id}");
    client
}

/// Takes the message that was in flight with this packet id, the queued one and a new one.
fn finish_session(client: &mut Mqtt, qos: u8, packet_id: u16) -> [Publish; 3] {
    let all = [(); 3].map(|()| client.delivery());
    let seen = (all.each_ref()).map(|it| (&it.payload[..], it.qos.value(), it.dup));
    let expected = [
        (&b"unacknowledged"[..], qos, true),
        (b"queued", qos, false),
        (b"new", qos, false),
    ];
    assert_eq!(seen, expected);
    assert_eq!(all[0].packet_id, NonZeroU16::new(packet_id));
    all.iter().for_each(|it| client.acknowledge(it));
    client.ping();
    all
}

fn finish_sessions([first, other, last]: &[Server; 3], age: &str) {
    // The stored subscriptions take these before their clients are back.
    let mut writer = Mqtt::new(other, Version::V5);
    assert_eq!(writer.publish(&format!("to/{age}/1/more"), "new", 1), 0);
    assert_eq!(writer.publish(&format!("to/{age}/2"), "new", 2), 0);
    finish_session(&mut resume(last, Version::V3, &format!("{age}-1")), 1, 2);

    let mut device = resume(first, Version::V5, &format!("{age}-2"));
    let received = second(2.try_into().unwrap());
    assert_eq!(
        device.next(),
        Some(Packet::PublishRelease(received.clone()))
    );
    device.send(Packet::PublishComplete(received));
    for delivery in finish_session(&mut device, 2, 3) {
        let identifiers = delivery.properties.unwrap().subscription_ids;
        assert_eq!(identifiers, [7.try_into().unwrap()]);
    }

    let own = format!("from/{age}");
    writer.subscribe(&own, 0);
    let repeat = Publish {
        dup: true,
        packet_id: NonZeroU16::new(9),
        ..message(&own, "unreleased", 2)
    };
    assert_eq!(device.publish_with(repeat), 0);
    device.publish(&own, "the next", 2);
    assert_eq!(writer.text(), "the next");
}

fn finish_queues([first, other, last]: &[Server; 3], age: &str) {
    let mut writer = Amqp::connect(first);
    writer.select_confirms();
    for (kind, key) in [("direct", "k"), ("fanout", "any"), ("topic", "a.b")] {
        let exchange = format!("{age}-{kind}");
        writer.publish(&exchange, key, kind);
        if kind != "fanout" {
            writer.publish(&exchange, "unbound", "for nobody");
        }
    }
    writer.await_confirms(5);
    let sensor = format!("plant/{age}/heat");
    assert_eq!(Mqtt::new(other, Version::V5).publish(&sensor, "mqtt", 1), 0);
    for kind in ["direct", "fanout", "topic"] {
        let exchange = format!("{age}-{kind}");
        for passive in [true, false] {
            let declare = method!(Exchange.exchange.Declare {
                exchange: exchange.as_str().into(),
                kind: kind.into(),
                durable: true,
                passive: passive,
            });
            writer.call(declare).unwrap();
        }
    }

    let mut worker = Amqp::connect(last);
    let (work, dead) = (format!("{age}-work"), format!("{age}-dead"));
    let left = [
        "task 1", "task 4", "task 5", "direct", "fanout", "topic", "mqtt",
    ];
    // A task that a killed broker's client held returns once that client is found gone.
    eventually_eq(|| worker.counts(&work), (left.len() as u32, 0));
    let letters = left.map(|_| worker.get(&work).unwrap());
    assert_eq!(letters.each_ref().map(|it| it.text()), left);
    assert!(letters[0].redelivered && letters[1..].iter().all(|it| !it.redelivered));
    let task = &letters[1];
    assert_eq!(task.exchange, format!("{age}-direct"));
    assert_eq!(task.key, "k");
    assert_eq!(task.properties.content_type(), &Some("text/plain".into()));
    let headers = task.properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers["n"], AMQPValue::LongInt(4));

    worker.reject(task.tag, false);
    eventually_eq(|| worker.counts(&dead), (2, 0));
    for text in ["task 3", "task 4"] {
        let letter = worker.get(&dead).unwrap();
        assert_eq!(letter.text(), text);
        let headers = letter.properties.headers().as_ref().unwrap();
        assert!(headers.contains_key("x-death"));
    }
}

#[test]
fn three_folders_in_format_1_open_with_all_that_they_held_and_go_on_routing() {
    let folder = tempfile::tempdir().unwrap();
    copy(Path::new(FIXTURE), folder.path());
    // The first start is killed, so whatever it has converted has to open too.
    for is_last in [false, true] {
        let brokers = start(folder.path());
        for broker in &brokers {
            AGES.iter().for_each(|age| check_orders(broker, age));
            check_retained(broker);
        }
        for age in AGES.iter().filter(|_| is_last) {
            finish_work_queue(&brokers[2], age);
            finish_sessions(&brokers, age);
            finish_queues(&brokers, age);
        }
    }
}
