//! The error codes of open topics and of the broker's limits.

use trefoil_proto::bus::CommandType::*;
use trefoil_proto::bus::ErrorCode::*;
use trefoil_proto::bus::{Handshake, Header, Headers};

use super::*;
use crate::harness::{Network, eventually_eq};

#[test]
fn each_refused_command_has_its_code_and_names_its_topic() {
    let network = Network::start(3);
    let _owner = client(&network[0], command(CreateTopics, "owned"));
    let _other = publisher(&network[1], "open");
    let mut bob = network[2].client("bob");
    for (kind, id, expected) in [
        (PubTopics, "_mine", ReservedTopicName),
        (PubTopics, "_metrics", ReservedTopicName),
        (DeleteTopics, "_metrics", ReservedTopicName),
        (PubTopics, "a/+", BadRequest),
        (DeleteTopics, "#", BadRequest),
        (SubTopics, "a/#/b", BadRequest),
        (PubTopics, "owned", TopicExists),
        (CreateTopics, "open", TopicExists),
        (DeleteTopics, "open", NotAllowed),
        (DeleteTopics, "owned", NotAPublisher),
        (UnpubTopics, "open", NotAPublisher),
        (UnpubTopics, "missing", TopicDoesNotExist),
        (SubTopics, "_missing", TopicDoesNotExist),
        (UnsubTopics, "open", NotSubscribed),
        (UnsubTopics, "a/#", NotSubscribed),
    ] {
        let error = bob.on(kind, &[id]).unwrap_err();
        assert_eq!(error.code(), expected, "{kind:?} {id}");
        assert!(error.description.contains(id), "{}", error.description);
    }
    bob.assert_quiet();
}

#[test]
fn each_refused_publish_has_its_code_and_spares_its_neighbours() {
    let network = Network::start(3);
    let _other = publisher(&network[1], "open");
    let mut alice = publisher(&network[0], "t");
    let mut bob = client(&network[2], awaiting("t"));
    let needing_a_reader = PubData {
        require_subscriber: true,
        ..undeclared("open", "")
    };
    let all = vec![Header {
        name: "h".into(),
        value: vec![0; 31 << 10].into(),
    }];
    let overloaded = PubData {
        key: vec![0; 30 << 10].into(),
        headers: Some(Headers { all }),
        ..wire::message("t", "")
    };
    let cases = [
        (wire::message("open", ""), NotAPublisher),
        (wire::message("missing", ""), TopicDoesNotExist),
        (undeclared("_metrics", ""), ReservedTopicName),
        (undeclared("a/#", ""), BadRequest),
        (PubData::default(), BadRequest),
        (needing_a_reader, NoSubscribers),
        (overloaded, LimitExceeded),
    ];
    let mut frames = Vec::new();
    for (id, (message, _)) in (100..).zip(cases.clone()) {
        frames.extend(wire::request(id, Ask::Data(message)));
        frames.extend(wire::request(
            id + 100,
            Ask::Data(wire::message("t", "good")),
        ));
    }
    alice.write(&frames);
    for (id, (_, expected)) in (100..).zip(cases) {
        assert_eq!(code(alice.topics(id)), expected);
        assert!(matches!(alice.reply(id + 100), Answer::Ack(_)));
        assert_eq!(bob.text(), "good");
    }
    alice.assert_quiet();
}

#[test]
fn names_filters_and_groups_have_a_greatest_length() {
    let broker = Server::broker(&[]);
    let mut bob = broker.client("bob");
    for (extra, expected) in [(1, Err(LimitExceeded)), (0, Ok(1))] {
        let filtered = Command {
            key_filter: Some(vec![0; 1024 + extra].into()),
            ..awaiting("t")
        };
        let grouped = Command {
            group: "g".repeat(255 + extra),
            ..awaiting("t")
        };
        let named = wire::command(CreateTopics, [wire::named("t", &"n".repeat(1024 + extra))]);
        for command in [filtered, grouped, named] {
            let outcome = bob.command(command).map(|topics| topics.len());
            assert_eq!(outcome.map_err(|error| error.code()), expected);
        }
    }
    let answer = RawClient::dial(&broker.address()).shake(wire::handshake(&"n".repeat(256)));
    assert_eq!(answer.error.unwrap().code(), LimitExceeded);
}

#[track_caller]
fn assert_limit(error: &Error, flag: &str) {
    assert_eq!(error.code(), LimitExceeded);
    let named = error.description.contains(&format!("{flag} "));
    assert!(named, "{}", error.description);
}

#[test]
fn a_limit_names_the_flag_that_sets_it() {
    for (flag, kind) in [
        ("--max-topics", PubTopics),
        ("--max-topics-per-client", CreateTopics),
        ("--max-subscriptions", SubTopics),
        ("--max-subscriptions-per-client", SubTopics),
    ] {
        let broker = Server::broker(&[flag, "2"]);
        let mut bob = broker.client("bob");
        let mut ask = |ids: &[&str]| {
            let command = wire::command(kind, ids.iter().copied().map(wire::topic));
            bob.command(Command {
                wait: true,
                ..command
            })
        };
        assert_limit(&ask(&["a", "b", "c"]).unwrap_err(), flag);
        assert_eq!(ids(ask(&["d", "e"])), ["d", "e"]);
        assert_limit(&ask(&["f"]).unwrap_err(), flag);
    }
}

#[test]
fn a_connection_over_the_limit_is_told_so_and_a_freed_place_is_used() {
    let broker = Server::broker(&["--max-connections", "1"]);
    let knock = || {
        let mut client = RawClient::dial(&broker.address());
        client.send(Ask::Handshake(wire::handshake("late")));
        match client.frame().and_then(|frame| frame.payload) {
            Some(Answer::Shakehand(answer)) => answer.error,
            other => panic!("{other:?}"),
        }
    };
    let first = broker.client("first");
    assert_limit(&knock().unwrap(), "--max-connections");
    drop(first);
    eventually_eq(knock, None);
}

#[test]
fn an_unfinished_frame_over_the_inbound_limit_ends_its_connection() {
    let broker = Server::broker(&["--max-inbound-total", "16KiB"]);
    let mut bob = broker.client("bob");
    bob.write(&wire::frame(&[0; 40_000])[..30_000]);
    assert_limit(&bob.last_error(), "--max-inbound-total");
}

#[test]
fn a_replaced_connection_is_not_told_to_try_again() {
    let broker = Server::broker(&[]);
    let handshake = Handshake {
        instance: "the same".into(),
        ..wire::handshake("alice")
    };
    let mut old = RawClient::connect_with(&broker.address(), handshake.clone());
    let _new = RawClient::connect_with(&broker.address(), handshake);
    assert_eq!(old.last_error().code(), NotAllowed);
}
