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

/// Publishes on `t` until that is acknowledged, and checks that the session has all such messages.
fn acknowledges_only_what_is_kept(source: &Server, home: &Server) {
    let mut source = Mqtt::new(source, Version::V5);
    eventually("it is acknowledged", || {
        source.publish("t", "first", 1) < UNSPECIFIED_ERROR
    });
    Mqtt::new(home, Version::V5).publish("t", "last", 1);
    assert_eq!(session(home).text(), "first");
}

#[test]
fn a_wiped_broker_that_names_no_others_waits_for_their_call() {
    let mut network = Network::start(1);
    network.join();
    network.join();
    network.wait_for_mesh();
    subscribe(&network[1]);
    network[0].kill();
    eventually_eq(|| network[1].brokers().len(), 2);
    // This waits its lease out, after which the others dial only once a second.
    network[1].http("POST /topics/slow", "").expect(201);
    std::fs::remove_dir_all(network[0].data_dir()).unwrap();
    network[0].restart();
    acknowledges_only_what_is_kept(&network[0], &network[1]);
}

#[test]
fn a_broker_in_the_folder_of_another_cluster_promises_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--data-dir", folder.path().to_str().unwrap()];
    let mut alone = Server::broker(&flags);
    alone.http("POST /topics/own", "").expect(201);
    alone.terminate();

    let network = founded();
    let (name, peer) = (network.name(), network[0].address());
    let stray = Server::broker(&[&flags[..], &["--network", name, "-b", &peer]].concat());
    stray.stderr.wait_for("do not merge");
    assert_eq!(
        Mqtt::new(&stray, Version::V5).publish("t", "refused", 1),
        UNSPECIFIED_ERROR
    );
    assert!(Mqtt::new(&network[0], Version::V5).publish("t", "taken", 1) < UNSPECIFIED_ERROR);
}

/// The first broker is left alone, and there the queue `q` misses one message.
fn after_a_missed_copy() -> Network {
    let mut network = founded();
    subscribe(&network[1]);
    (1..3).for_each(|at| network[at].kill());
    let mut source = Mqtt::new(&network[0], Version::V5);
    eventually("its lease is over", || {
        source.publish("other", "probe", 1) == UNSPECIFIED_ERROR
    });
    source.publish("t", "unpromised", 0);
    source.ping();
    network
}

#[test]
fn any_brokers_next_copy_says_what_was_missed() {
    let mut network = after_a_missed_copy();
    (1..3).for_each(|at| network[at].restart());
    the_second_broker_tells_of_it(&network);
}

#[test]
fn a_broker_that_returns_after_the_majority_also_says_what_was_missed() {
    let mut network = after_a_missed_copy();
    network[0].stderr.wait_for("may have missed messages");
    network[2].restart();
    let mut source = Mqtt::new(&network[0], Version::V5);
    eventually("its lease is back", || {
        source.publish("other", "probe", 1) < UNSPECIFIED_ERROR
    });
    network[0].http("POST /topics/meanwhile", "").expect(201);
    network[1].restart();
    the_second_broker_tells_of_it(&network);
}

fn the_second_broker_tells_of_it(network: &Network) {
    network.wait_for_mesh();
    let mut worker = Amqp::connect(&network[2]);
    eventually("a copy tells of it", || {
        Mqtt::new(&network[1], Version::V5).publish("t", "later", 1);
        let headers = worker
            .get("q")
            .and_then(|it| it.properties.headers().clone());
        headers.is_some_and(|it| it.inner().get("trefoil-missed") == Some(&text("1")))
    });
}
