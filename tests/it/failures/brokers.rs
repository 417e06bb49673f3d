//! Brokers that are killed, stopped or frozen under traffic.

use std::thread;

use trefoil_proto::bus::notice::Kind;
use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{ErrorCode, Handshake};

use super::feed::Feed;
use super::{RESUBSCRIBED, UNREACHABLE, assert_heard, owner, reader};
use crate::harness::{Console, Network, RawClient, Server, eventually_eq, wire};

/// Takes the first of three brokers away with `fail`, and brings it back with `mend`.
fn everyone_recovers(fail: fn(&mut Server), mend: fn(&mut Server)) {
    let mut network = Network::start(3);
    let feed = Feed::start(&network);
    let mut alice = owner("alice", &network[0]);
    let bob = reader(&network[1]);
    let mut carol = Console::publisher("carol", &network[2]);
    assert_eq!(carol.ask("create t2 Sport"), "success");
    let mut dave = Console::subscriber("dave", &network[0]);
    assert_eq!(dave.ask("sub t2"), "success");

    fail(&mut network[0]);
    assert_eq!(bob.stamped(), UNREACHABLE);
    assert_eq!(bob.stamped(), RESUBSCRIBED);
    assert_eq!(
        dave.stamped(),
        "t2:Sport: resubscribed; messages may have been missed"
    );
    alice.stderr.wait_for("topic t1 is restored");
    assert_heard(&mut alice, &[&bob]);
    assert_eq!(carol.ask("publish t2 goal"), "success");
    assert_eq!(dave.stamped(), "t2:Sport: goal (from carol)");
    feed.assert_flows();

    mend(&mut network[0]);
    network.wait_for_mesh();
    assert_counts(&network, &[("feed", 3), ("t1", 1), ("t2", 1)]);
    assert_heard(&mut alice, &[&bob, &reader(&network[0])]);
    feed.assert_flows();
}

#[track_caller]
fn assert_counts(network: &Network, expected: &[(&str, u32)]) {
    let expected: Vec<_> = expected
        .iter()
        .map(|&(id, count)| (id.to_owned(), count))
        .collect();
    for broker in &network.brokers {
        let mut lister = broker.client("lister");
        let counts = || -> Vec<_> {
            lister
                .list()
                .into_iter()
                .map(|topic| (topic.id, topic.subscribers))
                .collect()
        };
        eventually_eq(counts, expected.clone());
    }
}

#[test]
fn consoles_and_libraries_recover_from_a_killed_broker() {
    everyone_recovers(|broker| broker.kill(), Server::restart);
}

#[test]
fn consoles_and_libraries_recover_from_a_frozen_broker_and_keep_their_topics_when_it_thaws() {
    everyone_recovers(|broker| broker.freeze(), |broker| broker.thaw());
}

/// Publishes numbers until the broker stops, and returns how many it accepted.
fn publish_to_the_end(mut alice: RawClient) -> u64 {
    let mut accepted = 0;
    loop {
        alice.send(Ask::Data(wire::message("last", accepted.to_string())));
        match alice.frame().and_then(|frame| frame.payload) {
            Some(Answer::Ack(_)) => accepted += 1,
            Some(Answer::Err(error)) if error.code() == ErrorCode::Unavailable => return accepted,
            other => panic!("unexpected {other:?}"),
        }
    }
}

#[test]
fn a_rolling_restart_delivers_what_was_accepted_and_leaves_everyone_subscribed() {
    let mut network = Network::start(3);
    let feed = Feed::start(&network);
    let mut alice = owner("alice", &network[0]);
    let readers = [0, 1, 2].map(|at| reader(&network[at]));
    for at in 0..3 {
        let mut last = network[at].client("last");
        last.create("last", "Words").unwrap();
        let mut witness = network[(at + 1) % 3].client("witness");
        witness.sub("last").unwrap();
        let publishing = thread::spawn(|| publish_to_the_end(last));
        assert_eq!(witness.text(), "0");
        assert!(network[at].terminate().success());
        for number in 1..publishing.join().unwrap() {
            assert_eq!(witness.text(), number.to_string());
        }
        assert_eq!(witness.notice().kind(), Kind::BrokerLost);
        network.restart(at);
        feed.assert_flows();
        assert_counts(&network, &[("feed", 3), ("t1", 3)]);
    }
    assert_eq!(alice.ask("publish t1 hello"), "success");
    for bob in readers {
        bob.stdout.wait_for("t1:News: hello (from alice)");
        let lines = bob.stdout.lines();
        assert!(lines[lines.len() - 2].ends_with(RESUBSCRIBED), "{lines:?}");
    }
}

#[test]
fn a_client_moves_to_a_broker_that_joined_after_it_connected() {
    let mut network = Network::start(1);
    let mut alice = owner("alice", &network[0]);
    let handshake = Handshake {
        instance: "probe".into(),
        ..wire::handshake("probe")
    };
    let mut probe = RawClient::connect_with(&network[0].address(), handshake);
    let late = network.join();
    let Answer::Brokers(named) = probe.pushed() else {
        panic!("the new list of brokers must be pushed");
    };
    assert_eq!(named.brokers.len(), 2);
    assert!(named.brokers.contains(&network[late].address()));
    // The answer comes behind her copy of that list.
    assert_eq!(alice.ask("show t1"), "t1 News 0");

    network[0].kill();
    alice.stderr.wait_for("topic t1 is restored");
    assert_heard(&mut alice, &[&reader(&network[late])]);
}

#[test]
fn a_command_that_a_frozen_broker_never_answers_fails_with_its_fate_unknown() {
    let mut broker = Server::broker(&[]);
    let mut alice = owner("alice", &broker);
    broker.freeze();
    assert_eq!(
        alice.ask("delete t1"),
        "error lost the broker before it answered, so this may or may not have taken effect"
    );
}
