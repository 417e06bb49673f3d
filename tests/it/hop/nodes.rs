//! The factory, and what its nodes do.

use super::*;

#[test]
fn the_factory_names_each_way_to_fail() {
    let broker = broker();
    let mut hop = Hop::named(&broker, "c");
    for _ in 0..2 {
        hop.create("queue", "q");
        hop.create("fanout", "f");
        hop.create("direct", "amq.direct");
    }
    let mut owner = broker.client("owner");
    owner.create("owned", "owned").unwrap();
    for (asked, why) in [
        ("stack (s)", "factory class-not-found"),
        ("queue ()", "constructor bad-arg"),
        ("queue (a b)", "constructor bad-arg"),
        ("direct ((a))", "constructor bad-arg"),
        ("fanout (q)", "constructor class-mismatch"),
        ("queue (f)", "constructor class-mismatch"),
        ("direct (f)", "constructor class-mismatch"),
        ("fanout (owned)", "constructor bind-failed"),
    ] {
        hop.hand("factory", &format!("(create {asked} c k)"));
        hop.expect(&format!(r#"(post k (create-failed ({why})) "")"#));
    }
    hop.hand("factory", r#"(create queue (quiet) "" "")"#);
    hop.hand("factory", "(create direct (d) quiet k)");
    let token = hop.subscribe("quiet", NONE);
    hop.delivery("(create-ok d)", &token);
}

#[test]
fn a_queue_keeps_a_backlog_and_serves_its_subscribers_in_turn() {
    let network = network();
    let mut sender = Hop::named(&network[0], "sender");
    sender.create("queue", "jobs");
    let bodies = ["plain", "[text/plain] hinted", "(a [h] (b \"\") ())", NONE];
    bodies.iter().for_each(|it| sender.publish("jobs", "k", it));
    let mut far = Hop::named(&network[1], "far");
    let token = far.subscribe("jobs", NONE);
    bodies.iter().for_each(|body| far.delivery(body, &token));

    let watch = sender.subscribe("meta", "jobs");
    drop(far);
    sender.delivery(r#"(unsubscribed jobs "" far in)"#, &watch);
    sender.hand("meta", &format!("(unsubscribe {watch})"));
    sender.sync();

    // At the queue's own broker: one elsewhere can miss a turn while its request is on its way.
    let mut near = ["one", "two"].map(|name| {
        let mut hop = Hop::named(&network[0], name);
        (hop.subscribe("jobs", NONE), hop)
    });
    for round in 0..5 {
        let body = round.to_string();
        (0..2).for_each(|_| sender.publish("jobs", NONE, &body));
        (near.iter_mut()).for_each(|(token, hop)| hop.delivery(&body, token));
    }
    for (token, hop) in &mut near {
        hop.hand("jobs", &format!("(unsubscribe {token})"));
        hop.sync();
    }

    let mut other = Hop::named(&network[1], "other");
    let other_token = other.subscribe("jobs", NONE);
    (0..2000).for_each(|number| sender.publish("jobs", NONE, &number.to_string()));
    (0..2000).for_each(|number| other.delivery(&number.to_string(), &other_token));
}

#[test]
fn any_node_can_be_a_sink_and_a_loop_ends() {
    let network = network();
    let mut hop = Hop::named(&network[0], "c");
    let mut far = Hop::named(&network[1], "far");
    for (class, name) in [("direct", "d"), ("fanout", "f"), ("fanout", "g")] {
        hop.create(class, name);
    }
    ["q", "r"].iter().for_each(|it| hop.create("queue", it));
    let binding = hop.connect("d", "red", "q", NONE);
    hop.connect("q", NONE, "r", NONE);
    far.connect("r", NONE, "f", NONE);
    hop.connect("f", NONE, "g", NONE);
    far.connect("g", NONE, "f", NONE);
    hop.connect("g", NONE, "amq.direct", "renamed");
    let token = far.subscribe("amq.direct", "renamed");
    for body in ["(one)", "two", "three"] {
        hop.publish("d", "blue", "unwanted");
        hop.publish("d", "red", body);
        far.delivery(body, &token);
    }
    far.hand("d", &format!("(unsubscribe {binding})"));
    far.publish("d", "red", "unbound");
    far.publish("q", NONE, "last");
    far.delivery("last", &token);

    // The empty key is a key like any other.
    let token = hop.subscribe("d", NONE);
    far.publish("d", "red", "unwanted");
    far.publish("d", NONE, "keyless");
    hop.delivery("keyless", &token);
}
