//! How brokers find each other, link, and what crosses a link.

use std::net::TcpListener;
use std::time::Duration;

use trefoil_proto::bus::notice::Kind;

use super::{assert_ended, assert_flows, listed, owner, subscriber};
use crate::harness::{
    Network, Proxy, Server, eventually, eventually_eq, free_port, local, network_name,
};

/// The ordered one, the control one, and the lane on which starting brokers ask about storage.
const CONNECTIONS_PER_LINK: usize = 3;

fn total(network: &Network, measure: fn(&Proxy) -> usize) -> usize {
    network.proxies.iter().map(measure).sum()
}

#[test]
fn brokers_that_start_at_once_keep_one_link_per_pair_and_deliver_once() {
    let network = Network::proxied(3);
    let ids = ["a", "b", "c"];
    let owners = [0, 1, 2].map(|at| owner(&network[at], ids[at]));
    for (mut alice, id) in owners.into_iter().zip(ids) {
        let subscribers = [0, 1, 2].map(|at| subscriber(&network[at], id));
        (0..100).for_each(|number| alice.fire(id, number.to_string()));
        alice.delete(id).unwrap();
        for mut bob in subscribers {
            (0..100).for_each(|number| assert_eq!(bob.text(), number.to_string()));
            assert_ended(&mut bob, id, Kind::TopicDeleted);
        }
    }
    eventually_eq(|| total(&network, Proxy::open), 3 * CONNECTIONS_PER_LINK);
    for broker in &network.brokers {
        assert_eq!(broker.stderr.count("lost broker"), 0);
    }
}

#[test]
fn a_broker_that_lists_itself_stops_dialling_itself_and_counts_once() {
    let port = free_port();
    let alias = Proxy::to(port);
    let by_name = format!("localhost:{port}");
    // A broker of another network is redialled for ever, which marks the passing of time.
    let foreign = Server::broker(&[]);
    let redials = Proxy::to(foreign.port());
    let two_more_redials = || {
        let before = redials.accepted();
        eventually("it redials twice", || redials.accepted() >= before + 2);
    };
    let named = [by_name, local(port), alias.address(), redials.address()].join(",");
    let broker = Server::broker_at(port, &["-b", &named]);
    let mut alice = owner(&broker, "t");
    let mut bob = subscriber(&broker, "t");
    assert_eq!(alice.subscribers("t"), 1);
    alice.publish("t", "one").unwrap();
    alice.publish("t", "two").unwrap();
    assert_eq!([bob.text(), bob.text()], ["one", "two"]);
    assert_eq!(broker.brokers(), [broker.address()]);
    two_more_redials();
    eventually_eq(|| alias.open(), 0);
    let dials = alias.accepted();
    assert!(dials > 0);
    two_more_redials();
    assert_eq!(alias.accepted(), dials, "it stops dialling itself");
    assert_eq!(broker.stderr.count("linked to broker"), 0);
}

#[test]
fn a_new_link_replaces_one_that_was_cut_or_is_half_open() {
    let network = Network::proxied(2);
    let mut alice = owner(&network[0], "t");
    // A later link has a lane for calls only if somebody calls. Two links would have four connections.
    let has_one_link = || (2..=CONNECTIONS_PER_LINK).contains(&total(&network, Proxy::open));
    for (id, fault) in [
        ("cut", Proxy::cut as fn(&Proxy)),
        ("half", Proxy::half_close),
    ] {
        eventually("there is one link", has_one_link);
        network.proxies.iter().for_each(fault);
        alice.create(id, "News").unwrap();
        eventually("the other broker learns of the new topic", || {
            listed(&network[1]).contains(&id.to_owned())
        });
        network.wait_for_mesh();
        assert_flows(&network[0], &network[1], "there");
        assert_flows(&network[1], &network[0], "back");
    }
    eventually("there is one link", has_one_link);
}

#[test]
fn over_a_slow_link_a_subscription_works_the_moment_it_is_answered() {
    let network = Network::proxied(2);
    let ids = ["a", "b", "c", "d"];
    let owners = ids.map(|id| owner(&network[1], id));
    for proxy in &network.proxies {
        proxy.delay(Duration::from_millis(200));
    }
    for (mut alice, id) in owners.into_iter().zip(ids) {
        let mut bob = subscriber(&network[0], id);
        alice.publish(id, "hello").unwrap();
        assert_eq!(bob.text(), "hello");
    }
}

#[test]
fn a_subscriber_at_a_broker_that_is_just_rejoining_is_served_and_counted_once() {
    let mut network = Network::start(3);
    let mut alice = owner(&network[0], "t");
    let mut witness = network[2].client("witness");
    let mut subscribers = Vec::new();
    for round in 0..20 {
        network[1].restart();
        let mut bob = subscriber(&network[1], "t");
        alice.publish("t", round.to_string()).unwrap();
        assert_eq!(bob.text(), round.to_string());
        let counts = [&mut alice, &mut bob, &mut witness].map(|at| at.subscribers("t"));
        assert_eq!(counts, [1, 1, 1]);
        subscribers.push(bob);
    }
}

#[test]
fn a_restarted_broker_that_names_nobody_is_dialled_by_those_who_knew_it() {
    let mut network = Network::start(1);
    network.join();
    let _alice = owner(&network[1], "t");
    network.restart(0);
    eventually_eq(|| listed(&network[0]), ["t"]);
}

#[test]
fn a_latecomer_that_names_one_broker_knows_everything_before_its_first_answer() {
    let mut network = Network::start(3);
    let mut owners = [owner(&network[1], "b"), owner(&network[2], "c")];
    let _early = subscriber(&network[1], "c");
    let late = network.join();
    let mut bob = network[late].client("bob");
    let counts: Vec<_> = (bob.list().into_iter())
        .map(|topic| format!("{} {}", topic.id, topic.subscribers))
        .collect();
    assert_eq!(counts, ["b 0", "c 1"]);
    bob.sub("c").unwrap();
    owners[1].publish("c", "hello").unwrap();
    assert_eq!(bob.text(), "hello");
    network.wait_for_mesh();
}

#[test]
fn a_broker_serves_alone_until_those_it_names_are_up() {
    let (name, ports) = (network_name(), [free_port(), free_port()]);
    let both = ports.map(local).join(",");
    let first = Server::broker(&["--network", &name, "-b", &both]);
    let _alice = owner(&first, "t");
    let later = ports.map(|port| Server::broker_at(port, &["--network", &name]));
    for broker in &later {
        eventually_eq(|| broker.brokers().len(), 3);
        eventually_eq(|| listed(broker), ["t"]);
    }
}

#[test]
fn a_message_crosses_a_link_once_and_only_toward_a_subscriber() {
    const MESSAGES: usize = 32;
    const MESSAGE_BYTES: usize = 64 * 1024;
    let network = Network::proxied(3);
    let mut alice = owner(&network[0], "t");
    let _near = subscriber(&network[0], "t");
    let mut crossings = |marker: &str| {
        let before = total(&network, Proxy::bytes);
        (0..MESSAGES).for_each(|_| alice.fire("t", [7; MESSAGE_BYTES]));
        // Its answer needs a round trip on every link, behind the messages.
        alice.create(marker, "Marker").unwrap();
        (total(&network, Proxy::bytes) - before).div_ceil(MESSAGE_BYTES) / MESSAGES
    };
    assert_eq!(crossings("nobody"), 0);
    let mut far = [(); 3].map(|()| subscriber(&network[1], "t"));
    assert_eq!(crossings("three at one broker"), 1);
    let mut third = subscriber(&network[2], "t");
    assert_eq!(crossings("at two brokers"), 2);
    for bob in far.iter_mut().chain([&mut third]) {
        bob.unsub("t").unwrap();
    }
    assert_eq!(crossings("nobody again"), 0);
}

#[test]
fn brokers_of_different_networks_do_not_link_and_say_why() {
    let name = network_name();
    let first = Server::broker(&["--network", &name]);
    let second = Server::broker(&["-b", &first.address()]);
    second.stderr.wait_for(&name);
    let _owners = [owner(&first, "t"), owner(&second, "t")];
    assert_eq!(first.brokers(), [first.address()]);
    assert_eq!(second.brokers(), [second.address()]);
}

#[test]
fn localhost_reaches_a_broker_that_has_only_one_of_its_addresses() {
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for bind in ["127.0.0.1"].into_iter().chain(has_ipv6.then_some("::1")) {
        let name = network_name();
        let first = Server::broker(&["--network", &name, "--bind", bind]);
        let by_name = format!("localhost:{}", first.port());
        let second = Server::broker(&["--network", &name, "-b", &by_name]);
        eventually_eq(|| second.brokers().len(), 2);
    }
}
