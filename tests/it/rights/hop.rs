//! Hop's names and subscriptions, across brokers.

use super::{ADMIN, PASSWORD, Site};
use crate::harness::eventually_eq;
use crate::hop::client::Hop;
use crate::mqtt::client::hello;

const NONE: &str = "\"\"";

impl Site {
    pub(super) fn hop(&self, broker: usize, user: &str, name: &str) -> Hop {
        let mut hop = Hop::dial(&self.network[broker]);
        hop.send(&format!("(login {user} {PASSWORD})"));
        hop.expect(&format!("(login-ok {user})"));
        hop.take_name(name)
    }
}

#[test]
fn a_name_catches_nothing_of_other_users_unless_it_is_granted() {
    let users = [
        ("ada", "", ""),
        ("bo", "$hop/desk", ""),
        ("clerk", "$hop/desk", "$hop/desk"),
    ];
    let site = Site::start(2, &users);
    let (mut root, mut watcher) = (site.hop(1, ADMIN, "root"), site.native(ADMIN));
    let mut squatter = site.hop(0, "ada", "pay/roll");
    watcher.sub("pay/+").unwrap();
    root.publish("pay/roll", NONE, "secret");
    assert_eq!(watcher.text(), "secret");
    let mut ada = site.hop(1, "ada", "root");
    ada.hand("pay/roll", "(own)");
    squatter.expect("(own)");

    let mut clerk = site.hop(0, "clerk", "desk");
    ada.publish("desk", NONE, "refused");
    ada.error("may not publish");
    site.hop(1, "bo", "bo").hand("desk", "(granted)");
    clerk.expect("(granted)");
}

#[test]
fn a_subscription_needs_rights_at_both_ends_and_ends_with_its_user() {
    let mut site = Site::start(
        2,
        &[("ada", "out/#", "in/# $queue/own"), ("bo", "", "in/#")],
    );
    let (mut root, mut ada) = (site.hop(0, ADMIN, "root"), site.hop(0, "ada", "ada"));
    root.create("queue", "there");
    ada.create("queue", "own");
    let forbidden = [
        ("hid/a", "ada"),
        ("hid/a", "own"),
        ("in/a", "hid/a"),
        ("meta", "ada"),
    ];
    let probes = [
        ("there", "ada"),
        ("missing", "ada"),
        ("in/a", "there"),
        ("in/a", "missing"),
    ];
    for (source, sink) in forbidden.into_iter().chain(probes) {
        ada.hand(source, &format!(r#"(subscribe "" {sink} in ada k)"#));
        ada.error("may not");
    }
    for name in ["there", "missing"] {
        ada.hand("factory", &format!("(create queue ({name}) ada k)"));
        ada.expect(r#"(post k (create-failed (constructor not-allowed)) "")"#);
    }

    let token = ada.connect("in/a", NONE, "out/a", "k");
    let mut bo = site.hop(1, "bo", "bo");
    bo.hand("in/a", &format!("(unsubscribe {token})"));
    bo.error("another user's");

    ada.connect("own", NONE, "out/a", "k");
    let watch = root.subscribe("meta", "own");
    site.reload("ada", &[]);
    root.delivery(r#"(unsubscribed own "" out/a k)"#, &watch);
}

#[test]
fn a_public_name_catches_nothing_that_is_meant_for_a_queue_an_exchange_or_a_topic() {
    let site = Site::start(1, &[("ada", "$hop/#", "$hop/#")]);
    let (mut root, mut watcher) = (site.hop(0, ADMIN, "root"), site.mqtt(ADMIN, hello("")).0);
    root.create("queue", "jobs");
    root.create("fanout", "news");
    let topics = ["news", "secret/cmd", "alarm"];
    for topic in topics {
        watcher.subscribe(topic, 0);
    }
    for name in topics {
        let mut squatter = site.hop(0, "ada", name);
        root.publish(name, NONE, "secret");
        assert_eq!(watcher.text(), "secret");
        squatter.sync();
    }
    let (mut squatter, mut amqp) = (site.hop(0, "ada", "jobs"), site.amqp(ADMIN));
    root.publish("jobs", NONE, "secret");
    eventually_eq(|| amqp.counts("jobs").0, 1);
    squatter.sync();

    let mut desk = site.hop(0, "ada", "desk");
    root.hand("desk", "(public)");
    desk.expect("(public)");
}

#[test]
fn a_new_exchange_leaves_the_subscriptions_to_its_topic() {
    let site = Site::start(1, &[("ada", "in/a", "")]);
    let (mut root, mut amqp) = (site.hop(0, ADMIN, "root"), site.amqp(ADMIN));
    root.create("queue", "kept");
    root.connect("in/a", NONE, "kept", "k");
    site.amqp("ada").exchange("in/a", "fanout");
    root.publish("in/a", NONE, "m");
    eventually_eq(|| amqp.counts("kept").0, 1);
}
