//! Promise 5 with real processes under load: what was acknowledged is there, once and in order.

use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{Describe, StoredRequest, stored_request::Action, stored_response};

use super::load::Load;
use crate::harness::{Network, Proxy, Signal, eventually, eventually_eq};

const TOPIC: &str = "ledger";

fn loaded(network: &Network) -> Load {
    network[0].http("POST /topics/ledger", "").expect(201);
    let load = Load::start(network, TOPIC);
    load.goes_on_at(0..3);
    load
}

/// The broker that leads partition 0.
fn leader(network: &Network) -> usize {
    let mut found = None;
    eventually("partition 0 has a leader", || {
        let answer = network[0].client("asker").call(Ask::Stored(StoredRequest {
            topic: TOPIC.into(),
            action: Some(Action::Describe(Describe {})),
        }));
        if let Answer::Stored(stored) = answer
            && let Some(stored_response::Answer::Details(details)) = stored.answer
        {
            let leader = &details.partitions[0].leader;
            found = (0..3).find(|&at| network[at].address() == *leader);
        }
        found.is_some()
    });
    found.unwrap()
}

fn others(broker: usize) -> impl Iterator<Item = usize> {
    (0..3).filter(move |&other| other != broker)
}

#[test]
fn acknowledged_messages_outlive_a_leader_a_follower_and_all_three_at_once() {
    let mut network = Network::start(3);
    let load = loaded(&network);
    for distance_from_leader in [0, 1, 0] {
        let victim = (leader(&network) + distance_from_leader) % 3;
        network[victim].kill();
        load.goes_on_at(others(victim));
        network.restart(victim);
        load.goes_on_at(0..3);
    }
    for _ in 0..2 {
        (0..3).for_each(|at| network[at].signal(Signal::KILL));
        (0..3).for_each(|at| network[at].restart());
        load.goes_on_at(0..3);
    }
    load.audit(&network);
}

#[test]
fn a_leader_that_was_frozen_acknowledges_nothing_that_the_others_lack() {
    let mut network = Network::start(3);
    let load = loaded(&network);
    let victim = leader(&network);
    network[victim].freeze();
    load.goes_on_at(others(victim));
    network[victim].thaw();
    load.goes_on_at(0..3);
    load.audit(&network);
}

#[test]
fn a_split_refuses_writes_without_a_majority_and_loses_nothing() {
    let network = Network::proxied(3);
    let load = loaded(&network);
    network.proxies.iter().for_each(Proxy::blackhole);
    let refused = network[0].http("POST /topics/ledger", r#"{"message":"split 0"}"#);
    assert_eq!(refused.expect(503)["ok"], false);
    network.proxies.iter().for_each(Proxy::cut);
    network.proxies.iter().for_each(Proxy::heal);
    load.goes_on_at(0..3);

    // Broker 0 can dial the others, but they cannot dial it.
    network.proxies[0].refuse();
    load.goes_on_at(others(0));
    network.proxies[0].heal();
    load.goes_on_at(0..3);
    load.audit(&network);
}

#[test]
fn a_broker_that_returns_alone_does_not_deny_a_topic_that_was_created_without_it() {
    let mut network = Network::start(3);
    network[0].http("POST /topics/early", "").expect(201);
    network[2].kill();
    network[0].http("POST /topics/late", "").expect(201);
    (0..2).for_each(|at| network[at].kill());
    network[2].restart();
    network[2].http("GET /topics/late", "").expect(503);
    network[0].restart();
    for (line, status) in [("GET /topics/late", 200), ("GET /topics/never", 404)] {
        eventually_eq(|| network[2].http(line, "").status, status);
    }
}
