//! Plain PubData on durable topics.

use std::net::Shutdown;

use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{CommandType, ErrorCode};

use super::plain::{create, describe, fetch, message, position, store};
use crate::harness::{Network, RawClient, eventually_eq, wire};

fn count(client: &mut RawClient, id: &str) -> u64 {
    let partitions = describe(client, id).partitions;
    partitions.iter().map(|partition| partition.latest).sum()
}

#[test]
fn a_publish_is_answered_with_its_position_once_stored_or_else_with_an_error() {
    let mut network = Network::start(3);
    let (mut client, mut reader) = (network[1].client("c"), network[2].client("reader"));
    for id in ["keyless", "keys", "fired"] {
        create(&mut client, id, 3).unwrap();
    }
    let refused = client.publish("keyless", "undeclared").unwrap_err();
    assert_eq!(refused.code(), ErrorCode::NotAPublisher);

    // In one write, with live messages in between.
    let topic = |number: u64| if number % 2 == 1 { "keyless" } else { "live" };
    let frame = |n: u64| wire::request(100 + n, message(topic(n), "", n.to_string()));
    client.write(&(0..18).flat_map(frame).collect::<Vec<_>>());
    let mut partition = None;
    for offset in 0..9 {
        assert_eq!(
            client.reply(100 + 2 * offset),
            Answer::Ack(Default::default())
        );
        let stored = position(&mut client, 101 + 2 * offset);
        assert_eq!(stored, (*partition.get_or_insert(stored.0), offset));
    }
    let records = fetch(&mut reader, "keyless");
    assert_eq!(records.len(), 9);
    for record in records {
        assert_eq!(Some(record.partition), partition);
        assert_eq!(record.data, (2 * record.offset + 1).to_string());
    }

    // The CRC-32 of this key is 0xcbf43926.
    for (offset, writer) in (0..).zip([&mut client, &mut reader]) {
        assert_eq!(
            store(writer, "keys", "123456789", "x"),
            (0xcbf4_3926 % 3, offset)
        );
    }

    // More than one client may have unanswered.
    client.on(CommandType::PubTopics, &["fired"]).unwrap();
    (0..400).for_each(|_| client.fire("fired", [7; 50_000]));
    client.assert_quiet();
    assert_eq!(count(&mut reader, "fired"), 400);

    let mut leaver = network[0].client("leaver");
    let requests: Vec<_> = (0..100)
        .map(|_| leaver.send(message("fired", "", "bye")))
        .collect();
    leaver.socket().shutdown(Shutdown::Write).unwrap();
    requests
        .into_iter()
        .for_each(|request| _ = position(&mut leaver, request));
    let last_words = wire::request(0, message("fired", "", "gone"));
    network[0].client("gone").write(&last_words.repeat(100));
    eventually_eq(|| count(&mut reader, "fired"), 600);

    network[0].kill();
    network[2].kill();
    client.fire("fired", "no majority");
    let refused = client.publish("fired", "no majority").unwrap_err();
    assert_eq!(refused.code(), ErrorCode::Unavailable);
    assert!(
        matches!(client.pushed(), Answer::Err(error) if error.code() == ErrorCode::Unavailable)
    );
}
