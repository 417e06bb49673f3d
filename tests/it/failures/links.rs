//! Links that break, for a moment or for long.

use std::time::Duration;

use trefoil_client::{Endpoint, Options};
use trefoil_proto::bus::CommandType;

use super::{RESUBSCRIBED, UNREACHABLE, assert_heard, owner, reader};
use crate::harness::{Console, Network, Proxy, eventually_eq, wire};

#[test]
fn a_link_that_returns_in_time_keeps_every_subscription_and_message() {
    let network = Network::proxied(2);
    let mut alice = owner("alice", &network[0]);
    let bob = reader(&network[1]);
    assert_heard(&mut alice, &[&bob]);
    // The first message is swallowed on its way, and the second finds no link.
    network.proxies.iter().for_each(Proxy::blackhole);
    assert_eq!(alice.ask("publish t1 one"), "success");
    network.proxies.iter().for_each(Proxy::refuse);
    assert_eq!(alice.ask("publish t1 two"), "success");
    network.proxies.iter().for_each(Proxy::heal);
    assert_eq!(bob.stamped(), "t1:News: one (from alice)");
    assert_eq!(bob.stamped(), "t1:News: two (from alice)");
    assert_heard(&mut alice, &[&bob]);
}

#[test]
fn each_side_of_a_split_carries_on_and_the_older_topic_keeps_its_id() {
    let network = Network::proxied(2);
    let mut alice = owner("alice", &network[0]);
    let (near, far) = (reader(&network[0]), reader(&network[1]));
    let mut open = network[0].client("open");
    open.on(CommandType::PubTopics, &["log"]).unwrap();
    let mut logged = Console::subscriber("logged", &network[1]);
    assert_eq!(logged.ask("sub log"), "success");

    network.proxies.iter().for_each(Proxy::blackhole);
    assert_eq!(far.stamped(), UNREACHABLE);
    assert_eq!(logged.stamped(), "log:log: missed some messages");
    assert_heard(&mut alice, &[&near]);
    let mut carol = owner("carol", &network[1]);
    let mut dave = reader(&network[1]);
    assert_eq!(carol.ask("create t2 Sport"), "success");
    assert_eq!(carol.ask("publish t1 mine"), "success");
    assert_eq!(dave.stamped(), "t1:News: mine (from carol)");
    // Each side gives the other up by its own clock.
    network[0].stderr.wait_for("lost broker");

    network.proxies.iter().for_each(Proxy::heal);
    assert_eq!(
        dave.stamped(),
        "t1:News: topic deleted, another has its id; unsubscribed"
    );
    assert_eq!(
        carol.stamped(),
        "t1:News: topic deleted, another has its id"
    );
    assert_eq!(carol.ask("show"), "t2 Sport 0");
    assert_eq!(far.stamped(), RESUBSCRIBED);
    assert_heard(&mut alice, &[&near, &far]);
    assert_eq!(dave.ask("current"), "success no topics");
    eventually_eq(|| wire::ids(&open.list()), ["log", "t1", "t2"]);
    assert_eq!(open.list(), network[1].client("lister").list());
    assert_eq!(logged.stamped(), "log:log: missed some messages");
    open.publish("log", "whole again").unwrap();
    assert_eq!(logged.stamped(), "log:log: whole again (from open)");
}

#[test]
fn an_owner_that_moved_during_a_split_keeps_its_topic_against_its_own_old_one() {
    let network = Network::proxied(2);
    let door = Proxy::to(network[0].port());
    let endpoint = |address: String| address.parse::<Endpoint>().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // With no heartbeats, only the end of the old connection tells the first broker that she left.
    let options = Options::new("alice")
        .timeout(Duration::ZERO)
        .endpoint(endpoint(door.address()))
        .endpoint(endpoint(network[1].address()));
    let (alice, _) = runtime.block_on(options.connect()).unwrap();
    runtime.block_on(alice.create("t1", "News")).unwrap();
    let (left_behind, bob) = (reader(&network[0]), reader(&network[1]));

    network.proxies.iter().for_each(Proxy::refuse);
    assert_eq!(bob.stamped(), UNREACHABLE);
    door.strand();
    assert_eq!(bob.stamped(), RESUBSCRIBED);
    network.proxies.iter().for_each(Proxy::heal);
    assert_eq!(left_behind.stamped(), UNREACHABLE);
    assert_eq!(left_behind.stamped(), RESUBSCRIBED);
    runtime
        .block_on(alice.publish_acked("t1", "hello"))
        .unwrap();
    for reader in [left_behind, bob] {
        assert_eq!(reader.stamped(), "t1:News: hello (from alice)");
    }
}
