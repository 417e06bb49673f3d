//! What is acknowledged as stored reaches the sessions and queues that its broker had not heard of.

use crate::amqp::client::{Amqp, Properties, text};
use crate::amqp::verbs::publish;
use crate::harness::{Network, Server, eventually, eventually_eq};
use crate::mqtt::client::{Mqtt, Version, hello, message, v5};

const UNSPECIFIED_ERROR: u8 = 0x80;
const CONNECTION_FORCED: u16 = 320;

fn founded() -> Network {
    let network = Network::start(3);
    network[0].http("POST /topics/founding", "").expect(201);
    network
}

fn session(broker: &Server) -> Mqtt {
    let hello = v5::Connect {
        clean_start: false,
        session_expiry_interval_secs: 3600,
        ..hello("kept")
    };
    Mqtt::connect(broker, Version::V5, hello).0
}

/// Has a session and the queue `q` take the topic `t`.
fn subscribe(broker: &Server) {
    let mut kept = session(broker);
    kept.subscribe("t", 1);
    kept.disconnect();
    let mut admin = Amqp::connect(broker);
    admin.durable_queue("q");
    admin.bind("q", "amq.topic", "t");
}

#[test]
fn a_broker_that_returns_alone_promises_nothing_and_reports_what_it_let_through() {
    let mut network = founded();
    network[0].kill();
    subscribe(&network[1]);
    (1..3).for_each(|at| network[at].kill());
    network[0].restart();

    let (mut reader, mut source) = (
        Mqtt::new(&network[0], Version::V5),
        Mqtt::new(&network[0], Version::V5),
    );
    reader.subscribe("t", 0);
    for qos in [1, 2] {
        assert_eq!(source.publish("t", "refused", qos), UNSPECIFIED_ERROR);
    }
    let mut confirmed = Amqp::connect(&network[0]);
    confirmed.select_confirms();
    confirmed.publish("amq.topic", "t", "refused");
    assert_eq!(confirmed.confirm(), (1, false));
    confirmed.publish("", "q", "refused");
    assert_eq!(confirmed.confirm(), (2, false));
    confirmed.exchange("live", "fanout");
    let refused = network[0].http("POST /topics/live", r#"{"message":"refused"}"#);
    let refused = refused.expect(503)["error"].to_string();
    assert!(refused.contains("every durable subscription"), "{refused}");

    // Version 3 gets no answer, and keeps its connection for now.
    let mut device = Mqtt::new(&network[0], Version::V3);
    device.fire(message("t", "refused", 1));
    device.publish("t", "live 1", 0);
    assert_eq!(reader.text(), "live 1");
    device.ping();
    Amqp::connect(&network[0]).publish("amq.topic", "t", "live 2");
    assert_eq!(reader.text(), "live 2");

    (1..3).for_each(|at| network[at].restart());
    network.wait_for_mesh();
    let persistent = Properties::default().with_delivery_mode(2);
    confirmed.publish_with(publish("amq.topic", "t"), &persistent, "stored");
    assert_eq!(confirmed.confirm(), (3, true));
    assert_eq!(device.next(), None);

    let first = session(&network[1]).delivery();
    let missed = first.properties.unwrap().user_properties;
    assert_eq!(&first.payload[..], b"stored");
    assert_eq!(missed, [("trefoil-missed".into(), "2".into())]);
    let first = Amqp::connect(&network[2]).get("q").unwrap();
    let headers = first.properties.headers().clone().unwrap();
    assert_eq!(first.text(), "stored");
    assert_eq!(headers.inner().get("trefoil-missed"), Some(&text("2")));
}

#[test]
fn a_broker_that_thaws_learns_the_bindings_before_it_acknowledges() {
    for mut network in [founded(), Network::start(3)] {
        let mut source = Mqtt::new(&network[0], Version::V5);
        network[0].freeze();
        eventually_eq(|| network[1].brokers().len(), 2);
        subscribe(&network[1]);
        source.fire(message("t", "waited", 1));
        network[0].thaw();
        match source.next() {
            Some(v5::Packet::PublishAck(ack)) => assert_eq!(u8::from(ack.reason_code), 0),
            other => panic!("expected PUBACK, got {other:?}"),
        }
        assert_eq!(session(&network[2]).text(), "waited");
        let letter = Amqp::connect(&network[2]).get("q").unwrap();
        assert_eq!(letter.text(), "waited");
    }
}

#[test]
fn a_worker_that_was_cut_off_goes_on_or_is_disconnected_but_never_cancelled() {
    let mut network = founded();
    let (mut admin, mut worker) = (Amqp::connect(&network[1]), Amqp::connect(&network[0]));
    admin.durable_queue("jobs");
    worker.consume("jobs", true);
    worker.queue("transient");
    let mut stranded = Amqp::connect(&network[2]);
    stranded.consume("transient", true);

    network[0].freeze();
    let closed = stranded.reply().unwrap_err();
    assert_eq!((closed.channel, closed.code), (0, CONNECTION_FORCED));
    eventually("the worker is given up", || admin.counts("jobs") == (0, 0));
    admin.publish("", "jobs", "later");
    network[0].thaw();
    let letter = worker.letter();
    assert_eq!(letter.text(), "later");
    worker.ack(letter.tag, false);
    assert_eq!(worker.counts("jobs"), (0, 1));
}
