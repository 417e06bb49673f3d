//! A binding copies only while its maker has the rights that making it took.

use super::mqtt::persistent;
use super::{ADMIN, Site};
use crate::amqp::client::{Amqp, method};
use crate::harness::{Server, eventually_eq};
use crate::mqtt::client::hello;

/// Publishes these keys to `amq.topic`, and takes all that the queue `q` then has.
fn copied(site: &Site, keys: &[&str]) -> Vec<String> {
    let mut root = site.amqp(ADMIN);
    root.select_confirms();
    for key in keys {
        root.publish("amq.topic", key, key);
    }
    root.await_confirms(keys.len() as u64);
    let take = || {
        let letter = root.get("q")?;
        root.ack(letter.tag, false);
        Some(letter.text().to_owned())
    };
    std::iter::from_fn(take).collect()
}

#[test]
fn a_queues_binding_follows_the_rights_of_those_who_made_it() {
    let (ada, bo) = (("ada", "", "a/# b $queue/q"), ("bo", "", "b $queue/q"));
    let mut site = Site::start(1, &[ada, bo]);
    site.amqp(ADMIN).durable_queue("q");
    for (user, key) in [("ada", "a.#"), ("ada", "b"), ("bo", "b")] {
        site.amqp(user).bind("q", "amq.topic", key);
    }
    let listed = site.http(ADMIN, "GET /console/api/bindings", "");
    assert_eq!(listed.expect(200)["total"], 2);
    let copied = |site: &Site| copied(site, &["a.1", "a.2", "b"]);
    assert_eq!(copied(&site), ["a.1", "a.2", "b"]);

    site.reload("ada", &[("ada", "", "a/1 $queue/q"), bo]);
    assert_eq!(copied(&site), ["a.1", "b"]);
    site.broker().stderr.wait_for("have stopped copying");
    site.reload("bo", &[("ada", "", "a/# b")]);
    assert_eq!(copied(&site), [""; 0]);
    site.network[0].restart();
    assert_eq!(copied(&site), [""; 0]);

    site.reload("ada", &[ada, bo]);
    let unbind = method!(Queue.queue.Unbind { queue: "q".into(), exchange: "amq.topic".into(), routing_key: "b".into() });
    site.amqp(ADMIN).call(unbind).unwrap();
    assert_eq!(copied(&site), ["a.1", "a.2"]);
}

#[test]
fn a_hop_subscription_to_a_queue_stops_at_every_broker_with_its_user() {
    let mut site = Site::start(2, &[("ada", "", "in/a $queue/q")]);
    let (mut root, mut amqp) = (site.hop(1, ADMIN, "root"), site.amqp(ADMIN));
    root.create("queue", "q");
    root.connect("in/b", r#""""#, "q", "k");
    (site.hop(0, "ada", "ada")).connect("in/a", r#""""#, "q", "k");
    let mut next = || {
        eventually_eq(|| amqp.counts("q").0, 1);
        amqp.get("q").unwrap().text().to_owned()
    };
    root.publish("in/a", r#""""#, "before");
    assert_eq!(next(), "before");
    site.reload("ada", &[]);
    root.publish("in/a", r#""""#, "after");
    root.publish("in/b", r#""""#, "root's");
    assert_eq!(next(), "root's");
}

#[test]
fn a_stored_session_gathers_nothing_while_its_user_may_not_read() {
    let ada = ("ada", "", "a");
    let mut site = Site::start(1, &[ada]);
    let (mut root, _) = site.mqtt(ADMIN, hello(""));
    let (mut device, _) = site.mqtt("ada", persistent());
    device.subscribe("a", 1);
    device.disconnect();
    site.reload("ada", &[("ada", "", "")]);
    root.publish("a", "secret", 1);
    site.reload("ada", &[ada]);
    root.publish("a", "open", 1);
    assert_eq!(site.mqtt("ada", persistent()).0.text(), "open");
}

#[test]
fn a_binding_without_a_maker_copies_until_a_user_makes_it_its_own() {
    let ada = ("ada", "", "a $queue/q");
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--data-dir", folder.path().to_str().unwrap()];
    let mut open = Server::broker(&flags);
    let mut before = Amqp::connect(&open);
    before.durable_queue("q");
    before.bind("q", "amq.topic", "a");
    drop(before);
    open.terminate();

    let mut site = Site::start_with(1, &[ada], &flags);
    let copied = |site: &Site| copied(site, &["a"]);
    assert_eq!(copied(&site), ["a"]);
    site.amqp("ada").bind("q", "amq.topic", "a");
    assert_eq!(copied(&site), ["a"]);
    site.reload("ada", &[]);
    assert_eq!(copied(&site), [""; 0]);
}

#[test]
fn a_capture_needs_the_right_to_read_its_sources_and_ends_with_that_right() {
    let ada = ("ada", "archive", "a/# archive");
    let mut site = Site::start(1, &[ada]);
    let capture = |site: &Site, method, source| {
        let body = format!(r#"{{"partitions":1,"capture":["{source}"]}}"#);
        (site.http("ada", &format!("{method} /topics/archive"), &body)).status
    };
    assert_eq!(capture(&site, "POST", "#"), 403);
    assert_eq!(capture(&site, "POST", "a/#"), 201);
    assert_eq!(capture(&site, "PATCH", "secret"), 403);
    let kept_after_one_more = |site: &Site| {
        site.http(ADMIN, "POST /topics/a%2F1", r#"{"message":"m"}"#);
        let page = site.http(ADMIN, "GET /topics/archive", "");
        page.expect(200)["messages"].as_array().unwrap().len()
    };
    assert_eq!(kept_after_one_more(&site), 1);
    site.reload("ada", &[("ada", "archive", "archive")]);
    assert_eq!(kept_after_one_more(&site), 1);
    site.reload("ada", &[ada]);
    assert_eq!(kept_after_one_more(&site), 2);
}
