//! Owned topics, as the comments of `bus.proto` describe them.

use std::time::{SystemTime, UNIX_EPOCH};

use trefoil_proto::bus::notice::Kind;
use trefoil_proto::bus::request::Payload;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{CommandType, ErrorCode, Goodbye, PubData, Topic};

use super::{assert_ended, listed, owner, refusal, subscriber};
use crate::harness::{Network, Server, eventually, wire};

#[test]
fn a_message_carries_its_topic_key_publisher_and_time_to_every_broker() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let network = Network::start(2);
    let mut alice = owner(&network[0], "t");
    let subscribers = [0, 1].map(|at| subscriber(&network[at], "t"));
    let sent = PubData {
        key: "north".into(),
        ..wire::message("t", b"\x00\xff\x1b[2J")
    };
    let before = now().as_nanos() as i64;
    alice.call(Payload::Data(sent.clone()));
    alice.publish("t", "").unwrap();
    for mut bob in subscribers {
        let message = bob.message();
        assert_eq!(message.topic, Some(wire::named("t", "News")));
        assert_eq!((&message.data, &message.key), (&sent.data, &sent.key));
        assert_eq!(message.publisher, "alice");
        assert!((before..=now().as_nanos() as i64).contains(&message.timestamp));
        assert_eq!(bob.text(), "");
    }
}

#[test]
fn replies_describe_a_topic_fully() {
    let network = Network::start(2);
    let (mut alice, mut bob) = (network[0].client("alice"), network[1].client("bob"));
    let created = alice.create("t", "World News").unwrap();
    let with_subscribers = |subscribers| Topic {
        publisher: "alice".into(),
        owner: created[0].owner,
        subscribers,
        ..wire::named("t", "World News")
    };
    assert_eq!(created, [with_subscribers(0)]);
    assert_eq!(bob.sub("t").unwrap(), [with_subscribers(1)]);
    let current = bob.on(CommandType::GetSubscriptions, &[]).unwrap();
    assert_eq!(current, [with_subscribers(1)]);
    let owned = alice.on(CommandType::GetPublications, &[]).unwrap();
    assert_eq!(owned, [with_subscribers(1)]);
    assert_eq!(alice.on(CommandType::GetSubscriptions, &[]).unwrap(), []);
    assert_eq!(bob.on(CommandType::GetPublications, &[]).unwrap(), []);
}

#[test]
fn with_no_id_the_broker_makes_a_uuid() {
    let broker = Server::broker(&[]);
    let mut alice = broker.client("alice");
    let [first, second] = [(); 2].map(|()| alice.create("", "News").unwrap().remove(0).id);
    assert_ne!(first, second);
    let groups: Vec<_> = first.split('-').map(str::len).collect();
    assert_eq!(groups, [8, 4, 4, 4, 12]);
}

#[test]
fn a_long_listing_is_whole_and_sorted_by_id() {
    let network = Network::start(2);
    let ids: Vec<_> = (0..3000).map(|number| format!("{number:0>200}")).collect();
    let mut owners = [0, 1].map(|at| network[at].client("alice"));
    for (at, ids) in ids.chunks(500).enumerate().rev() {
        let topics = ids.iter().rev().map(|id| wire::named(id, "News"));
        let create = wire::command(CommandType::CreateTopics, topics);
        assert_eq!(owners[at % 2].command(create).unwrap().len(), 500);
    }
    assert!(listed(&network[1]) == ids);
}

#[test]
fn an_id_that_breaks_the_rules_is_refused() {
    let broker = Server::broker(&[]);
    let mut alice = broker.client("alice");
    for id in [
        "a\nb",
        "a\x1b",
        "a\u{85}",
        "+",
        "a/+/b",
        "a/#",
        &"x".repeat(8193),
        &"/".repeat(256),
    ] {
        let code = refusal(alice.create(id, "News"));
        assert_eq!(code, ErrorCode::BadRequest, "{id:?}");
    }
    let code = refusal(alice.create("_mine", "News"));
    assert_eq!(code, ErrorCode::ReservedTopicName);
    assert_eq!(alice.list(), []);
    for id in ["a b", "c++/a#", "température", &"x".repeat(255)] {
        assert_eq!(wire::ids(&alice.create(id, "News").unwrap()), [id]);
    }
}

#[test]
fn ownership_belongs_to_the_connection_and_not_to_its_name() {
    let network = Network::start(2);
    let mut alice = owner(&network[0], "t");
    assert_eq!(refusal(alice.create("t", "Again")), ErrorCode::TopicExists);
    for broker in &network.brokers {
        let mut other = broker.client("alice");
        assert_eq!(refusal(other.create("t", "Mine")), ErrorCode::TopicExists);
        assert_eq!(refusal(other.publish("t", "x")), ErrorCode::NotAPublisher);
        assert_eq!(refusal(other.delete("t")), ErrorCode::NotAPublisher);
        assert_eq!(refusal(other.unsub("t")), ErrorCode::NotSubscribed);
    }
    assert_eq!(alice.list()[0].name, "News");
}

#[test]
fn a_missing_topic_is_named_in_the_error() {
    let broker = Server::broker(&[]);
    let mut client = broker.client("alice");
    for error in [
        client.sub("nowhere").unwrap_err(),
        client.delete("nowhere").unwrap_err(),
        client.publish("nowhere", "x").unwrap_err(),
        client.on(CommandType::GetTopics, &["nowhere"]).unwrap_err(),
    ] {
        assert_eq!(error.code(), ErrorCode::TopicDoesNotExist);
        assert!(error.description.contains("nowhere"), "{error:?}");
    }
}

#[test]
fn a_command_is_checked_whole_before_it_changes_anything() {
    let network = Network::start(2);
    let _other = owner(&network[1], "theirs");
    let mut alice = owner(&network[0], "mine");
    let topics = ["new", "theirs"].map(|id| wire::named(id, "News"));
    let create = alice.command(wire::command(CommandType::CreateTopics, topics));
    assert_eq!(refusal(create), ErrorCode::TopicExists);
    let delete = alice.on(CommandType::DeleteTopics, &["mine", "theirs"]);
    assert_eq!(refusal(delete), ErrorCode::NotAPublisher);
    let sub = alice.on(CommandType::SubTopics, &["theirs", "nowhere"]);
    assert_eq!(refusal(sub), ErrorCode::TopicDoesNotExist);
    assert_eq!(alice.subscribers("theirs"), 0);
    assert_eq!(listed(&network[1]), ["mine", "theirs"]);
}

#[test]
fn a_name_selects_every_topic_of_that_name_and_an_empty_topic_nothing() {
    let network = Network::start(2);
    let mut owners = [owner(&network[0], "a"), owner(&network[1], "b")];
    owners[0].create("c", "Sport").unwrap();
    let by_name = [wire::named("", "News"), Topic::default()];
    let sub = wire::command(CommandType::SubTopics, by_name);
    let selected = network[0].client("bob").command(sub).unwrap();
    assert_eq!(wire::ids(&selected), ["a", "b"]);
}

#[test]
fn subscribing_again_changes_nothing() {
    let network = Network::start(2);
    let mut alice = owner(&network[0], "t");
    let mut bob = subscriber(&network[1], "t");
    bob.on(CommandType::SubTopics, &["t", "t"]).unwrap();
    assert_eq!(alice.subscribers("t"), 1);
    alice.publish("t", "one").unwrap();
    alice.publish("t", "two").unwrap();
    assert_eq!([bob.text(), bob.text()], ["one", "two"]);
    bob.unsub("t").unwrap();
    assert_ended(&mut bob, "t", Kind::Unsubscribed);
    assert_eq!(alice.subscribers("t"), 0);
}

#[test]
fn a_subscription_for_one_owner_does_not_match_a_strangers_topic() {
    let broker = Server::broker(&[]);
    let _alice = owner(&broker, "t");
    let mut bob = broker.client("bob");
    let real = bob.list().remove(0);
    let other = Topic {
        owner: real.owner ^ 1,
        ..real.clone()
    };
    let sub = |topic| wire::command(CommandType::SubTopics, [topic]);
    assert_eq!(
        refusal(bob.command(sub(other))),
        ErrorCode::TopicDoesNotExist
    );
    assert_eq!(wire::ids(&bob.command(sub(real)).unwrap()), ["t"]);
}

#[test]
fn a_publish_with_id_zero_is_answered_only_by_an_error() {
    let broker = Server::broker(&[]);
    let mut alice = owner(&broker, "t");
    alice.fire("t", "fine");
    alice.assert_quiet();
    alice.fire("nowhere", "lost");
    let answer = alice.pushed();
    assert!(matches!(answer, Answer::Err(error) if error.code() == ErrorCode::TopicDoesNotExist));
}

#[test]
fn requests_sent_without_waiting_take_effect_in_order() {
    let network = Network::start(3);
    let mut client = network[0].client("alice");
    let command = |kind| Payload::Command(wire::command(kind, [wire::named("t", "News")]));
    let requests = [
        command(CommandType::CreateTopics),
        command(CommandType::SubTopics),
        Payload::Data(wire::message("t", "hello")),
        command(CommandType::DeleteTopics),
        command(CommandType::CreateTopics),
    ];
    let frames = (101..)
        .zip(requests)
        .flat_map(|(id, at)| wire::request(id, at));
    client.write(&frames.collect::<Vec<_>>());
    client.ping();
    assert_eq!(listed(&network[2]), ["t"]);
    for id in 101..=105 {
        let answer = client.reply(id);
        assert!(!matches!(answer, Answer::Err(_)), "{id}: {answer:?}");
    }
    assert_eq!(client.text(), "hello");
    assert_ended(&mut client, "t", Kind::TopicDeleted);
}

#[test]
fn goodbye_ends_the_connection_after_the_earlier_requests() {
    let network = Network::start(2);
    let mut alice = owner(&network[0], "t");
    let mut bob = subscriber(&network[1], "t");
    alice.fire("t", "last");
    alice.send(Payload::Goodbye(Goodbye {}));
    eventually("the connection closes", || alice.frame().is_none());
    assert_eq!(bob.text(), "last");
    assert_ended(&mut bob, "t", Kind::PublisherGone);
}
