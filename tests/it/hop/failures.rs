//! The death of a broker.

use super::*;
use crate::harness::eventually_eq;

/// Kills the last broker, and waits until the first knows.
fn kill_last(network: &mut Network) {
    let left = network.brokers.len() - 1;
    network[left].kill();
    eventually_eq(|| network[0].brokers().len(), left);
}

#[test]
fn a_dead_brokers_names_are_free_and_its_exchanges_and_others_queues_go_on() {
    let mut network = network();
    let mut near = Hop::named(&network[0], "near");
    let mut far = Hop::named(&network[1], "far");
    near.create("queue", "jobs");
    far.create("fanout", "news");
    far.connect("news", NONE, "jobs", "in");
    far.subscribe("jobs", NONE);

    kill_last(&mut network);
    assert_eq!(far.next_form(), None);
    // The name outlasts the link, until the redial is refused.
    let is_free = || {
        near.hand("far", "(anyone)");
        let error = near.form();
        let is_free = error.contains("no node is named \"far\"");
        assert!(is_free || error.contains("did not answer"), "{error}");
        is_free
    };
    eventually_eq(is_free, true);
    // In one write, or the first alone could be lent to the dead subscriber and come back last.
    let post = |node, body| format!(r#"(post {node} (post {NONE} {body} "") "")"#);
    near.send(&(post("jobs", "posted") + &post("news", "bound")));
    near.sync();

    let mut heir = Hop::named(&network[0], "far");
    let token = heir.subscribe("jobs", NONE);
    heir.delivery("posted", &token);
    heir.delivery("bound", &token);
}

#[test]
fn a_subscriber_is_told_that_a_dead_broker_may_have_had_messages_for_it() {
    let mut network = network();
    let mut near = Hop::named(&network[0], "near");
    let token = near.subscribe("plant/+", NONE);
    kill_last(&mut network);
    near.error("may have been missed");
    near.publish("plant/a", NONE, "after");
    near.delivery("after", &token);
}

#[test]
fn a_subscriber_is_told_of_a_queue_that_died_with_its_broker_and_can_make_it_again() {
    let mut network = network();
    let mut near = Hop::named(&network[0], "near");
    let mut far = Hop::named(&network[1], "far");
    far.create("queue", "jobs");
    let token = near.subscribe("jobs", NONE);
    far.publish("jobs", NONE, "before");
    near.delivery("before", &token);

    kill_last(&mut network);
    near.error("has ended");
    near.publish("jobs", NONE, "nowhere");
    near.error("no node is named \"jobs\"");
    near.create("queue", "jobs");
    let token = near.subscribe("jobs", NONE);
    near.publish("jobs", NONE, "after");
    near.delivery("after", &token);
}
