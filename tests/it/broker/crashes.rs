//! The dead leave nothing behind, whether they are clients or brokers.

use std::time::Duration;

use socket2::SockRef;
use trefoil_proto::bus::notice::Kind;
use trefoil_proto::bus::request::Payload;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{Handshake, Heartbeat};

use super::{assert_ended, assert_flows, listed, owner, subscriber};
use crate::harness::{
    Console, Network, Process, RawClient, Server, eventually, eventually_eq, wire,
};

/// The system ends a killed process's connection with a FIN, or with a reset if input was unread.
fn die(client: RawClient, reset: bool) {
    let linger = reset.then_some(Duration::ZERO);
    SockRef::from(client.socket()).set_linger(linger).unwrap();
}

fn promising_heartbeats(broker: &Server) -> RawClient {
    let handshake = Handshake {
        timeout_ms: 3000,
        ..wire::handshake("carol")
    };
    RawClient::connect_with(&broker.address(), handshake)
}

#[test]
fn a_dead_publishers_topics_vanish_and_each_subscriber_is_told_once() {
    let network = Network::start(3);
    for reset in [false, true] {
        let mut alice = owner(&network[0], "t");
        alice.create("unread", "Sport").unwrap();
        let subscribers = [0, 1, 2].map(|at| subscriber(&network[at], "t"));
        die(alice, reset);
        for mut bob in subscribers {
            assert_ended(&mut bob, "t", Kind::PublisherGone);
            eventually_eq(|| bob.list(), []);
            bob.assert_quiet();
        }
    }
}

#[test]
fn a_dead_subscriber_leaves_every_count() {
    let network = Network::start(3);
    let _alice = owner(&network[0], "t");
    let mut survivors = [0, 1, 2].map(|at| subscriber(&network[at], "t"));
    for reset in [false, true] {
        die(subscriber(&network[1], "t"), reset);
        for bob in &mut survivors {
            eventually_eq(|| bob.subscribers("t"), 3);
        }
    }
}

#[test]
fn a_client_that_falls_silent_is_cleaned_up_and_idle_ones_stay() {
    let network = Network::start(2);
    let mut promised_nothing = owner(&network[0], "idle");
    let mut witness = network[1].client("witness");
    let mut beating = promising_heartbeats(&network[0]);
    beating.create("beating", "News").unwrap();
    let mut silent = promising_heartbeats(&network[0]);
    silent.create("silent", "News").unwrap();
    silent.sub("idle").unwrap();
    witness.sub("silent").unwrap();
    eventually("the silent client's topic is gone", || {
        beating.write(&wire::request(0, Payload::Heartbeat(Heartbeat {})));
        witness.list().len() < 3
    });
    beating.assert_quiet();
    assert_eq!(wire::ids(&witness.list()), ["beating", "idle"]);
    assert_ended(&mut witness, "silent", Kind::PublisherGone);
    eventually_eq(|| witness.subscribers("idle"), 0);
    promised_nothing.assert_quiet();
}

/// Makes a real publisher and a real subscriber fail, and checks that nothing of them remains.
fn lose_consoles(fail: fn(&mut Process)) {
    let network = Network::start(3);
    let mut alice = Console::publisher("alice", &network[0]);
    let mut bob = Console::subscriber("bob", &network[1]);
    let mut idle = Console::publisher("carol", &network[2]);
    assert_eq!(alice.ask("create lost News"), "success");
    assert_eq!(idle.ask("create kept Sport"), "success");
    assert_eq!(bob.ask("sub kept"), "success");
    let witnesses = [0, 1, 2].map(|at| subscriber(&network[at], "lost"));
    fail(&mut alice);
    fail(&mut bob);
    for mut witness in witnesses {
        assert_ended(&mut witness, "lost", Kind::PublisherGone);
        assert_eq!(wire::ids(&witness.list()), ["kept"]);
        eventually_eq(|| witness.subscribers("kept"), 0);
    }
    assert_eq!(idle.ask("show kept"), "kept Sport 0");
}

#[test]
fn killed_consoles_leave_nothing_behind() {
    lose_consoles(Process::kill);
}

#[test]
fn frozen_consoles_leave_nothing_behind() {
    lose_consoles(Process::freeze);
}

#[test]
fn the_broker_keeps_its_own_side_of_the_heartbeat_promise() {
    let broker = Server::broker(&[]);
    let frame = promising_heartbeats(&broker).read_any().unwrap();
    assert!(
        matches!(frame.payload, Some(Answer::Heartbeat(_))),
        "{frame:?}"
    );
}

#[test]
fn a_client_that_reconnects_replaces_its_old_connection() {
    let broker = Server::broker(&[]);
    let handshake = Handshake {
        instance: "one and the same".into(),
        ..wire::handshake("alice")
    };
    let connect = || RawClient::connect_with(&broker.address(), handshake.clone());
    let mut old = connect();
    let before = old.create("t", "News").unwrap();
    assert_eq!(connect().create("t", "News").unwrap(), before);
    eventually("the old connection closes", || old.frame().is_none());
}

/// Makes the first of three brokers fail, and checks that the others drop its topics and counts.
fn lose_a_broker(fail: impl FnOnce(&mut Server)) -> Network {
    let mut network = Network::start(3);
    let _lost_owner = owner(&network[0], "lost");
    let mut kept = owner(&network[1], "kept");
    let _lost_subscriber = subscriber(&network[0], "kept");
    let subscribers = [1, 2].map(|at| subscriber(&network[at], "lost"));
    fail(&mut network[0]);
    for (at, mut bob) in (1..).zip(subscribers) {
        assert_ended(&mut bob, "lost", Kind::BrokerLost);
        assert_eq!(wire::ids(&bob.list()), ["kept"]);
        eventually_eq(|| bob.subscribers("kept"), 0);
        bob.assert_quiet();
        eventually_eq(|| network[at].brokers().len(), 2);
    }
    kept.delete("kept").unwrap();
    assert_flows(&network[1], &network[2], "lost");
    network
}

#[test]
fn a_killed_broker_is_dropped_and_rejoins_after_a_restart() {
    let mut network = lose_a_broker(|broker| broker.kill());
    let line = network[1].stderr.wait_for("lost broker");
    assert!(line.contains(&network[0].address()), "{line}");
    network.restart(0);
    assert_flows(&network[0], &network[2], "again");
}

#[test]
fn a_broker_that_is_stopped_is_dropped() {
    lose_a_broker(|broker| assert!(broker.terminate().success()));
}

#[test]
fn a_frozen_broker_is_dropped_and_rejoins_when_it_thaws() {
    let mut network = lose_a_broker(|broker| broker.freeze());
    let _meanwhile = owner(&network[1], "meanwhile");
    network[0].thaw();
    network.wait_for_mesh();
    for broker in &network.brokers {
        eventually_eq(|| listed(broker), ["meanwhile"]);
    }
    assert_flows(&network[0], &network[2], "again");
}

#[test]
fn a_create_that_waits_for_a_frozen_broker_succeeds_without_it() {
    let mut network = Network::start(3);
    network[2].freeze();
    assert_flows(&network[0], &network[1], "t");
}
