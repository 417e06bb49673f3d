//! Server-sent events of live topics and patterns.

use serde_json::{Value, json};

use super::stream::EventStream;
use crate::harness::{Network, Server, eventually_eq};

fn timeless(mut message: Value) -> Value {
    let timestamp = message.as_object_mut().unwrap().remove("timestamp");
    assert!(timestamp.unwrap().as_i64().unwrap() > 1 << 60);
    message
}

#[test]
fn a_pattern_gives_every_kind_of_topic_from_any_broker() {
    let network = Network::start(2);
    let mut stream = EventStream::open(&network[0], "/topics/a%2F%23/events");
    assert!(stream.head.contains("content-type: text/event-stream"));
    let mut ann = network[1].client("ann");
    ann.create("a/owned", "Owned").unwrap();
    ann.publish("a/owned", [255, 0]).unwrap();
    assert_eq!(
        timeless(stream.message()),
        json!({"topic": "a/owned", "key": null, "message": [255, 0], "publisher": "ann"})
    );

    network[1].http("POST /topics/a%2Fkept", "").expect(201);
    let mut sent = json!({"message": "1\r\n\nid: 2\ndata: 3", "key": "k", "headers": {"x": "y"}});
    (network[1].http("POST /topics/a%2Fkept", &sent.to_string())).expect(200);
    (sent["topic"], sent["publisher"]) = ("a/kept".into(), "http".into());
    assert_eq!(timeless(stream.message()), sent);
}

#[test]
fn a_client_that_reconnects_by_itself_is_told_of_the_gap() {
    let (broker, path) = (Server::broker(&[]), "/topics/a%2F%23/events");
    let mut last_id = None;
    for is_first in [true, false] {
        let mut stream = EventStream::resume(&broker, path, last_id);
        if !is_first {
            let notice = stream.notice();
            assert_eq!(
                [&notice["kind"], &notice["missed"]],
                [&json!("missed"), &Value::Null]
            );
        }
        let (mut ann, id) = (broker.client("ann"), format!("a/{is_first}"));
        ann.create(&id, "A").unwrap();
        ann.publish(&id, "hello").unwrap();
        assert_eq!(stream.message()["message"], "hello");
        drop(ann.delete(&id).unwrap());
        last_id = stream.last_id;
    }
}

#[test]
fn a_stream_outlasts_the_topics_that_have_its_id() {
    let mut network = Network::start(2);
    let mut stream = EventStream::open(&network[0], "/topics/t/events/");
    for kind in ["topicDeleted", "publisherGone", "brokerLost"] {
        let mut owner = network[1].client("owner");
        owner.create("t", "t").unwrap();
        owner.publish("t", kind).unwrap();
        assert_eq!(stream.message()["message"], kind);
        match kind {
            "topicDeleted" => drop(owner.delete("t").unwrap()),
            "publisherGone" => drop(owner),
            _ => network[1].kill(),
        }
        let notice = stream.notice();
        assert_eq!([&notice["kind"], &notice["topic"]], [kind, "t"]);
    }
}

#[test]
fn a_burst_comes_whole_and_in_order_with_each_publisher() {
    let broker = Server::broker(&[]);
    let mut stream = EventStream::open(&broker, "/topics/+/events");
    let data = |n: usize| format!("{n:>0$}", if n % 500 == 7 { 60_000 } else { 100 });
    for name in ["ann", "bob"] {
        let mut publisher = broker.client(name);
        publisher.create(name, name).unwrap();
        (0..3000).for_each(|n| publisher.fire(name, data(n)));
        for n in 0..3000 {
            let message = stream.message();
            assert_eq!(message["message"], data(n));
            assert_eq!([&message["topic"], &message["publisher"]], [name, name]);
        }
        drop(publisher);
        assert_eq!(stream.notice()["kind"], "publisherGone");
    }
}

#[test]
fn a_stalled_reader_is_told_exactly_what_it_missed_and_where() {
    const COUNT: u64 = 1000;
    let network = Network::with_args(2, &["--max-outbound", "256KiB"]);
    let mut streams = [0, 1].map(|at| EventStream::open(&network[at], "/topics/t/events"));
    let mut publisher = network[0].client("publisher");
    publisher.create("t", "t").unwrap();
    for n in 0..COUNT {
        publisher.publish("t", format!("{n:<30000}")).unwrap();
    }
    for (stream, broker) in streams.iter_mut().zip(&network.brokers) {
        let (mut next, mut missed) = (0, 0);
        while next < COUNT {
            let (name, data) = stream.event().unwrap();
            if name == "notice" {
                assert_eq!([&data["kind"], &data["topic"]], ["missed", "t"]);
                let count = data["missed"].as_u64().unwrap();
                (next, missed) = (next + count, missed + count);
            } else {
                assert_eq!(data["message"].as_str().unwrap().trim(), next.to_string());
                next += 1;
            }
        }
        assert!(next == COUNT && missed > 0, "{next}, {missed}");
        let drops = super::monitoring::figure(broker, "trefoil_drops_total");
        assert_eq!(drops, missed as f64);
    }
}

#[test]
fn a_subscription_ends_with_its_connection_and_a_stream_with_its_broker() {
    let mut broker = Server::broker(&[]);
    let mut owner = broker.client("owner");
    owner.create("t", "t").unwrap();
    let stream = EventStream::open(&broker, "/topics/t/events");
    assert_eq!(owner.subscribers("t"), 1);
    drop(stream);
    assert_eq!(broker.http("HEAD /topics/t/events", "").status, 200);
    eventually_eq(|| owner.subscribers("t"), 0);

    let mut stream = EventStream::open(&broker, "/topics/other/events");
    assert!(broker.terminate().success());
    assert_eq!(stream.notice()["kind"], "closing");
    assert_eq!(stream.event(), None);
}
