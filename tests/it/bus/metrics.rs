//! Every metric's name and value, on request and on `_metrics`.

use prost::Message;
use trefoil_proto::bus::CommandType::*;
use trefoil_proto::bus::Metrics;

use super::*;
use crate::harness::{Console, DEADLINE, Network, eventually, eventually_eq};

const NAMES: [&str; 13] = [
    "num_clients",
    "num_msgs.received",
    "num_msgs.sent",
    "e2e_time.min",
    "e2e_time.max",
    "e2e_time.mean",
    "fanout.min",
    "fanout.max",
    "fanout.mean",
    "fanin.min",
    "fanin.max",
    "fanin.mean",
    "drops",
];
const COUNTS: [&str; 2] = ["num_msgs.received", "num_msgs.sent"];
const TIMES: [&str; 3] = ["e2e_time.min", "e2e_time.max", "e2e_time.mean"];
const FANOUT: [&str; 3] = ["fanout.min", "fanout.max", "fanout.mean"];
const FANIN: [&str; 3] = ["fanin.min", "fanin.max", "fanin.mean"];

#[test]
fn an_idle_broker_has_exactly_these_metrics_and_its_own_topic_counts_in_none() {
    let network = Network::start(3);
    let mut meter = client(&network[0], command(SubTopics, "_metrics"));
    for _ in 0..2 {
        meter.message();
    }
    let value = |name| f64::from(name == "num_clients");
    let expected = NAMES.map(|name| (name.to_owned(), value(name)));
    eventually_eq(|| get_metrics(&mut meter), expected);
    assert_eq!(meter.list(), []);
}

#[test]
fn a_broker_counts_its_own_clients_and_their_messages() {
    let network = Network::start(3);
    let mut alice = publisher(&network[0], "t");
    let mut readers = [0, 1, 1, 1].map(|at| client(&network[at], awaiting("t")));
    readers[1].sub("#").unwrap();
    (0..7).for_each(|_| alice.publish("t", "x").unwrap());
    send(&mut alice, undeclared("$unheard", "x")).unwrap();
    alice.publish("missing", "x").unwrap_err();
    for reader in &mut readers {
        texts(reader, 7);
    }
    let mut idle = network[2].client("idle");
    assert_eq!(measure(&mut alice, COUNTS), [8.0, 7.0]);
    assert_eq!(measure(&mut readers[1], COUNTS), [0.0, 21.0]);
    assert_eq!(measure(&mut idle, COUNTS), [0.0, 0.0]);
    let [_, mut reader, _staying, leaving] = readers;
    eventually_eq(|| measure(&mut reader, ["num_clients"]), [3.0]);
    drop(leaving);
    eventually_eq(|| measure(&mut reader, ["num_clients"]), [2.0]);
    eventually_eq(|| measure(&mut idle, ["num_clients"]), [1.0]);
}

#[test]
fn fanout_and_fanin_are_those_of_the_whole_network() {
    let network = Network::start(3);
    let clients = [
        client(&network[0], command(CreateTopics, "owned")),
        publisher(&network[0], "busy"),
        publisher(&network[1], "busy"),
        publisher(&network[1], "busy"),
        publisher(&network[2], "busy"),
        client(&network[1], command(SubTopics, "busy")),
        client(&network[2], command(SubTopics, "busy")),
        client(&network[2], command(SubTopics, "#")),
    ];
    let mut meters = [0, 1, 2].map(|at| network[at].client("meter"));
    for meter in &mut meters {
        assert_eq!(measure(meter, FANOUT), [1.0, 3.0, 2.0]);
        assert_eq!(measure(meter, FANIN), [1.0, 4.0, 2.5]);
    }
    drop(clients);
    for meter in &mut meters {
        eventually_eq(
            || [FANOUT, FANIN].map(|names| measure(meter, names)),
            [[0.0; 3]; 2],
        );
    }
}

#[test]
fn times_are_seconds_at_the_delivering_broker_and_return_to_zero() {
    let network = Network::start(3);
    let mut alice = publisher(&network[0], "t");
    let mut bob = client(&network[1], awaiting("t"));
    let mut times = [0.0; 3];
    eventually("a second with messages has passed", || {
        alice.publish("t", "x").unwrap();
        bob.message();
        times = measure(&mut bob, TIMES);
        times != [0.0; 3]
    });
    let [min, max, mean] = times;
    assert!(0.0 < min && min <= mean && mean <= max, "{times:?}");
    assert!(max < DEADLINE.as_secs_f64(), "{times:?}");
    assert_eq!(measure(&mut alice, TIMES), [0.0; 3]);
    eventually_eq(|| measure(&mut bob, TIMES), [0.0; 3]);
}

#[test]
fn each_broker_reports_every_second_to_its_own_subscribers_only() {
    let network = Network::start(3);
    let mut everything = client(
        &network[0],
        wire::command(SubTopics, ["#", "+"].map(wire::topic)),
    );
    let mut alice = network[1].client("alice");
    send(&mut alice, undeclared("$unheard", "x")).unwrap();
    let meters = [0, 1].map(|at| client(&network[at], command(SubTopics, "_metrics")));
    for (mut meter, received) in meters.into_iter().zip([0.0, 1.0]) {
        let mut next_stamp = || {
            let message = meter.message();
            assert_eq!(message.topic.unwrap().id, "_metrics");
            let all = Metrics::decode(message.data).unwrap().all;
            assert!(all.iter().map(|metric| &metric.name).eq(NAMES));
            assert_eq!(all[1].value, received);
            message.timestamp
        };
        let mut last = next_stamp();
        eventually("two reports are a second apart", || {
            let before = std::mem::replace(&mut last, next_stamp());
            (800_000_000..1_200_000_000).contains(&(last - before))
        });
    }
    everything.assert_quiet();
}

#[test]
fn the_console_prints_every_metric_as_a_name_and_a_number() {
    let network = Network::start(3);
    let _alice = publisher(&network[0], "t");
    let mut bob = Console::subscriber("bob", &network[2]);
    assert_eq!(bob.ask("sub _metrics"), "success");
    let line = bob.stamped();
    let pairs = line.split(' ').filter_map(|word| word.split_once('='));
    let (names, values): (Vec<_>, Vec<_>) = pairs.unzip();
    assert_eq!(names, NAMES);
    assert!(
        values.iter().all(|value| value.parse::<f64>().is_ok()),
        "{line}"
    );
    assert!(line.contains(" fanin.mean=1 "), "{line}");
}
