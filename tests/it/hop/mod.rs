//! The Hop protocol.

pub mod client;

mod failures;
mod limits;
mod nodes;
mod others;

use crate::harness::{Network, Server};
use client::Hop;

/// The empty atom.
const NONE: &str = "\"\"";

fn broker() -> Server {
    Server::broker(&["--hop", "0"])
}

fn network() -> Network {
    Network::with_args(2, &["--hop", "0"])
}

#[test]
fn the_protocols_example_exchange_runs_byte_for_byte() {
    let broker = broker();
    let mut hop = Hop::dial(&broker);
    hop.write("(9:subscribe2:c10:0:2:c11:k)");
    assert_eq!(hop.form(), "(4:post1:k(12:subscribe-ok2:c1)0:)");
    hop.write("(4:post7:factory(6:create5:queue(2:q1)2:c11:k)0:)");
    assert_eq!(hop.form(), "(4:post1:k(9:create-ok2:q1)0:)");
    hop.write("(4:post2:q1(9:subscribe0:2:c12:in2:c11:k)0:)");
    let reply = hop.form();
    let token = &reply[29..63];
    assert_eq!(reply, format!("(4:post1:k(12:subscribe-ok34:{token})0:)"));
    hop.write("(4:post2:q1(4:post0:2:hi0:)0:)");
    assert_eq!(hop.form(), format!("(4:post2:in2:hi34:{token})"));
    hop.write(format!("(4:post2:q1(11:unsubscribe34:{token})0:)"));
    hop.write("(4:post2:q1(4:post0:4:kept0:)0:)(4:post2:c1(3:end)0:)");
    assert_eq!(hop.form(), "(3:end)");

    let mut heir = Hop::named(&broker, "c2");
    let token = heir.subscribe("q1", NONE);
    heir.delivery("kept", &token);
}

#[test]
fn a_relays_name_is_unique_in_the_network_and_ends_with_its_connection() {
    let network = network();
    let mut alice = Hop::named(&network[0], "alice");
    let mut bob = Hop::named(&network[1], "bob");
    for name in ["alice", "factory", "meta", "amq.direct"] {
        bob.send(&format!(r#"(subscribe {name} "" "" bob k)"#));
        bob.error("is taken");
    }
    let forms = ["(any [a/b] thing (at all))", "(post far (x) t)"];
    forms.iter().for_each(|form| bob.hand("alice", form));
    forms.iter().for_each(|form| alice.expect(form));

    // A subscription outlives who asked for it, and anyone with its token can end it.
    let token = Hop::named(&network[1], "carol").connect("amq.fanout", NONE, "alice", "in");
    bob.publish("amq.fanout", NONE, "first");
    bob.hand("amq.fanout", &format!("(unsubscribe {token})"));
    bob.publish("amq.fanout", NONE, "second");
    bob.hand("alice", "(end)");
    alice.delivery("first", &token);
    alice.expect("(end)");

    let watch = bob.subscribe("meta", "amq.direct");
    alice.subscribe("amq.direct", "red");
    bob.delivery("(subscribed amq.direct red alice in)", &watch);
    drop(alice);
    bob.delivery("(unsubscribed amq.direct red alice in)", &watch);
    bob.hand("alice", "(anyone)");
    bob.error("no node is named \"alice\"");

    let mut heir = Hop::named(&network[1], "alice");
    heir.send("(unsubscribe alice)");
    heir.hand("alice", "(anyone)");
    heir.error("no node is named");
    Hop::named(&network[0], "alice").sync();
}
