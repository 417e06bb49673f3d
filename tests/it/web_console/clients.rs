//! The list of the network's clients.

use serde_json::json;

use super::{each, only};
use crate::amqp::client::Amqp;
use crate::harness::{Server, eventually, eventually_eq};
use crate::hop::client::Hop;
use crate::mqtt::client::{Mqtt, Version, hello};

#[test]
fn clients_of_every_protocol_are_listed_while_they_are_connected() {
    let broker = Server::broker(&["--hop", "0"]);
    let mut alice = broker.client("Alice");
    alice.create("t", "t").unwrap();
    alice.sub("t").unwrap();
    let (mut mqtt, _) = Mqtt::connect(&broker, Version::V5, hello("sensor"));
    mqtt.subscribe("a/#", 0);
    let amqp = Amqp::connect(&broker);
    let _hop = Hop::named(&broker, "relay");
    let protocols = || {
        let mut all = each(&broker, "clients", "protocol");
        all.sort_by_key(ToString::to_string);
        all
    };
    assert_eq!(protocols(), ["amqp", "hop", "mqtt", "native"]);
    let last = each(&broker, "clients?offset=3&limit=2", "id");
    assert_eq!(last.len(), 1);
    assert_eq!(only(&broker, "clients?search=a%2F%23")["name"], "sensor");

    let listed = only(&broker, "clients?search=aLiCe");
    assert_eq!(
        listed["subscriptions"],
        json!([{"topic": "t", "group": null, "backlog": null}])
    );
    assert_eq!(
        [&listed["subscriptionCount"], &listed["publications"]],
        [1, 1]
    );
    for (socket, protocol) in [
        (alice.socket(), "native"),
        (&mqtt.socket, "mqtt"),
        (amqp.socket(), "amqp"),
    ] {
        let address = socket.local_addr().unwrap().to_string();
        let found = |field| each(&broker, &format!("clients?search={address}"), field);
        // The system may give the same address to the connection to Hop's port.
        let protocols = found("protocol").into_iter().filter(|it| it != "hop");
        assert_eq!(Vec::from_iter(protocols), [protocol]);
        assert!(found("address").iter().all(|it| *it == address));
    }

    drop((alice, amqp));
    eventually_eq(protocols, ["hop", "mqtt"]);
}

#[test]
fn a_client_that_does_not_read_has_a_backlog() {
    let broker = Server::broker(&["--lossy"]);
    let (mut alice, mut bob) = (broker.client("alice"), broker.client("bob"));
    alice.create("t", "t").unwrap();
    bob.sub("t").unwrap();
    eventually("bob is a megabyte behind", || {
        (0..16).for_each(|_| alice.fire("t", [0; 65_536]));
        only(&broker, "clients?search=bob")["unwrittenBytes"].as_u64() > Some(1 << 20)
    });
    assert_eq!(only(&broker, "clients?search=bob")["pace"], "lossy");
}
