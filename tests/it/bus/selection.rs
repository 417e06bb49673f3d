//! Choosing topics by id, name and pattern, and messages by key.

use trefoil_proto::bus::CommandType::*;
use trefoil_proto::bus::notice::Kind;

use super::*;
use crate::harness::Network;

fn with_key(kind: CommandType, key: &'static str) -> Command {
    Command {
        key_filter: Some(key.into()),
        ..command(kind, "t")
    }
}

/// Publishes each key on `t`, with the data `=` and the key.
fn publish_keys(client: &mut RawClient, keys: &[&'static str]) {
    for &key in keys {
        let message = PubData {
            key: key.into(),
            ..wire::message("t", format!("={key}"))
        };
        send(client, message).unwrap();
    }
}

#[test]
fn get_topics_describes_what_ids_names_and_patterns_select() {
    let network = Network::start(3);
    let mut alice = network[0].client("alice");
    alice.create("a/2", "News").unwrap();
    alice.create("a/1", "Sport").unwrap();
    let _open = publisher(&network[1], "News");
    let _reader = client(&network[1], command(SubTopics, "a/#"));
    let mut bob = network[2].client("bob");

    let found = bob.on(GetTopics, &["a/2"]).unwrap().remove(0);
    assert_eq!((&*found.name, &*found.publisher), ("News", "alice"));
    assert_eq!(found.subscribers, 1);
    let named = bob.command(by_name(GetTopics, "News"));
    assert_eq!(ids(named), ["News", "a/2"]);
    let id_wins = wire::command(GetTopics, [wire::named("a/1", "News")]);
    assert_eq!(ids(bob.command(id_wins)), ["a/1"]);
    assert_eq!(ids(bob.on(GetTopics, &["a/+", "a/#"])), ["a/1", "a/2"]);
    assert_eq!(bob.on(GetTopics, &["b/#"]), Ok(vec![]));
    for missing in [by_name(GetTopics, "a/1"), command(GetTopics, "Sport")] {
        assert_eq!(code(bob.command(missing)), ErrorCode::TopicDoesNotExist);
    }
}

#[test]
fn a_name_subscribes_unsubscribes_and_deletes() {
    let network = Network::start(3);
    let mut alice = network[0].client("alice");
    for id in ["a", "b"] {
        alice.create(id, "News").unwrap();
    }
    let mut bob = client(&network[2], by_name(SubTopics, "News"));
    alice.create("later", "News").unwrap();
    for id in ["later", "a", "b"] {
        alice.publish(id, id).unwrap();
    }
    assert_eq!(texts(&mut bob, 2), ["a", "b"]);
    assert_eq!(ids(bob.command(by_name(UnsubTopics, "News"))), ["a", "b"]);
    assert_eq!(
        [(); 2].map(|()| bob.notice().kind()),
        [Kind::Unsubscribed; 2]
    );
    let deleted = alice.command(by_name(DeleteTopics, "News"));
    assert_eq!(ids(deleted), ["a", "b", "later"]);
}

#[test]
fn a_pattern_takes_exactly_its_topics_here_and_at_another_broker() {
    const TOPICS: [&str; 8] = ["a", "a/b", "a/b/c", "a/", "ab", "x/b", "$s/b", "x/_b"];
    let cases: [(&str, &[&str]); 8] = [
        ("a/+", &["a/b", "a/"]),
        ("a/#", &["a", "a/b", "a/b/c", "a/"]),
        ("+", &["a", "ab"]),
        ("+/b", &["a/b", "x/b"]),
        ("+/b/#", &["a/b", "a/b/c", "x/b"]),
        ("#", &["a", "a/b", "a/b/c", "a/", "ab", "x/b", "x/_b"]),
        ("$s/+", &["$s/b"]),
        ("A/#", &[]),
    ];
    let network = Network::start(3);
    let mut readers = Vec::new();
    for (pattern, expected) in cases {
        for at in [0, 2] {
            let mut reader = client(&network[at], awaiting("$end"));
            assert_eq!(ids(reader.sub(pattern)), [pattern]);
            readers.push((reader, pattern, [expected, &["$end"]].concat()));
        }
    }
    let mut alice = network[0].client("alice");
    for id in TOPICS.into_iter().chain(["$end"]) {
        alice.command(by_name(PubTopics, id)).unwrap();
        alice.publish(id, id).unwrap();
    }
    for (mut reader, pattern, expected) in readers {
        assert_eq!(texts(&mut reader, expected.len()), expected, "{pattern}");
    }
}

#[test]
fn overlapping_subscriptions_each_count_and_give_one_copy() {
    let network = Network::start(3);
    let mut alice = publisher(&network[0], "a/b");
    let mut bob = network[2].client("bob");
    bob.on(SubTopics, &["a/b", "a/+", "#"]).unwrap();
    assert_eq!(ids(bob.on(GetSubscriptions, &[])), ["#", "a/+", "a/b"]);
    for (count, selector) in [(3, "a/b"), (2, "#"), (1, "a/+")] {
        assert_eq!(alice.subscribers("a/b"), count);
        alice.publish("a/b", selector).unwrap();
        bob.unsub(selector).unwrap();
        assert_eq!(bob.text(), selector);
        assert_eq!(bob.notice().topic.unwrap().id, selector);
    }
    assert_eq!(alice.subscribers("a/b"), 0);
    bob.assert_quiet();
}

#[test]
fn a_pattern_hears_that_a_topic_ended_and_covers_the_next() {
    let network = Network::start(3);
    let mut bob = client(&network[2], command(SubTopics, "a/+"));
    for at in [0, 1] {
        let mut owner = client(&network[at], command(CreateTopics, "a/b"));
        owner.publish("a/b", "hello").unwrap();
        drop(owner);
        assert_eq!(bob.text(), "hello");
        let notice = bob.notice();
        assert_eq!(notice.kind(), Kind::PublisherGone);
        assert!(!notice.ends_subscription);
        let mut next = network[1].client("lister");
        crate::harness::eventually_eq(|| next.list().len(), 0);
    }
}

#[test]
fn a_key_filter_passes_exactly_its_key() {
    let network = Network::start(3);
    let mut alice = publisher(&network[0], "t");
    let mut near = client(&network[0], with_key(SubTopics, "a"));
    let mut far = client(&network[1], with_key(SubTopics, "a"));
    let mut keyless = client(&network[1], with_key(SubTopics, ""));
    let mut all = client(&network[2], with_key(SubTopics, "a"));
    all.sub("t").unwrap();
    publish_keys(&mut alice, &["ab", "a", "A", "", "a", ""]);
    assert_eq!(texts(&mut near, 2), ["=a"; 2]);
    assert_eq!(texts(&mut far, 2), ["=a"; 2]);
    assert_eq!(texts(&mut keyless, 2), ["="; 2]);
    assert_eq!(texts(&mut all, 6), ["=ab", "=a", "=A", "=", "=a", "="]);
}

#[test]
fn unsubscribing_ends_the_filter_that_it_names_or_else_all() {
    let network = Network::start(3);
    let mut alice = publisher(&network[0], "t");
    let mut bob = network[1].client("bob");
    for key in ["a", "b", "c"] {
        bob.command(with_key(SubTopics, key)).unwrap();
    }
    let other = bob.command(with_key(UnsubTopics, "d"));
    assert_eq!(code(other), ErrorCode::NotSubscribed);
    bob.command(with_key(UnsubTopics, "b")).unwrap();
    assert_eq!(bob.notice().kind(), Kind::Unsubscribed);
    publish_keys(&mut alice, &["a", "b", "c"]);
    assert_eq!(texts(&mut bob, 2), ["=a", "=c"]);
    bob.unsub("t").unwrap();
    assert_eq!(alice.subscribers("t"), 0);
}

#[test]
fn a_command_with_a_great_many_patterns_and_repeats_is_answered() {
    let broker = Server::broker(&[]);
    let topics = (0..5000).map(|number| wire::named(&format!("t{number}"), "N"));
    let mut alice = client(&broker, wire::command(CreateTopics, topics));
    let patterns = (0..30_000).map(|number| wire::topic(&format!("t{number}/#")));
    let repeats = std::iter::repeat_n(wire::named("", "N"), 30_000);
    let found = alice.command(wire::command(GetTopics, patterns.chain(repeats)));
    assert_eq!(found.unwrap().len(), 5000);
}
