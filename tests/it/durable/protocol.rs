//! `StoredRequest` on the wire, from a client that shares no code with the library.

use bytes::Bytes;
use prost::Message;
use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload;
use trefoil_proto::bus::stored_request::Action;
use trefoil_proto::bus::stored_response::Answer;
use trefoil_proto::bus::{self, CommandType, ErrorCode, Page, Position};

use crate::harness::{Network, RawClient, Server, eventually_eq, wire};

fn ask(action: Action) -> Ask {
    Ask::Stored(bus::StoredRequest {
        topic: "t".into(),
        action: Some(action),
    })
}

fn create() -> Ask {
    ask(Action::Create(bus::DurableSettings {
        partitions: 2,
        ..Default::default()
    }))
}

fn produce(count: usize, bytes: usize) -> bus::Produce {
    let record = bus::NewRecord {
        data: vec![7; bytes].into(),
        ..Default::default()
    };
    bus::Produce {
        partition: Some(0),
        records: vec![record; count],
        ..Default::default()
    }
}

fn credit(consumer: &str, records: u32, bytes: u32) -> Ask {
    ask(Action::Credit(bus::Credit {
        consumer: consumer.into(),
        records,
        bytes,
    }))
}

#[track_caller]
fn answer(payload: Payload) -> Answer {
    match payload {
        Payload::Stored(response) => response.answer.expect("an answer"),
        other => panic!("expected a StoredResponse, got {other:?}"),
    }
}

#[track_caller]
fn page(payload: Payload) -> Page {
    match answer(payload) {
        Answer::Page(page) => page,
        other => panic!("expected a Page, got {other:?}"),
    }
}

#[track_caller]
fn code(payload: Payload) -> ErrorCode {
    match payload {
        Payload::Err(error) => error.code(),
        other => panic!("expected an Error, got {other:?}"),
    }
}

/// Joins, and takes the page that names the consumer's partitions.
#[track_caller]
fn join(client: &mut RawClient, group: &str) -> String {
    let join = bus::Join {
        group: group.into(),
        ..Default::default()
    };
    let Answer::Joined(joined) = answer(client.call(ask(Action::Join(join)))) else {
        panic!("expected Joined");
    };
    assert_eq!(page(client.pushed()).consumer, joined.consumer);
    joined.consumer
}

fn offsets(page: &Page) -> Vec<u64> {
    page.records.iter().map(|record| record.offset).collect()
}

#[test]
fn requests_take_effect_in_order_and_a_ping_comes_after_the_writes() {
    let broker = Server::broker(&["--max-message", "10000"]);
    let mut client = broker.client(&"long name ".repeat(25));
    let batch = |sequence| bus::Produce {
        producer: Bytes::from_static(&[1; 16]),
        sequence,
        ..produce(500, 1)
    };
    let created = client.send(create());
    let produced = [0, 1, 0].map(|sequence| client.send(ask(Action::Produce(batch(sequence)))));
    let ping = client.send(Ask::Ping(bus::Ping {}));
    let frames = [(); 5].map(|()| client.frame().unwrap());
    assert_eq!((frames[0].id, frames[4].id), (created, ping));
    for (id, offset) in produced.into_iter().zip([0, 500, 0]) {
        let frame = frames.iter().find(|frame| frame.id == id).unwrap();
        let (partition, offset) = (0, Some(offset));
        let expected = Answer::Produced(bus::Produced {
            partition,
            offset,
            partitions: 2,
        });
        assert_eq!(answer(frame.payload.clone().unwrap()), expected);
    }

    // The publisher's name makes these records far longer than their data.
    let (mut from, mut read) = (Vec::new(), Vec::new());
    while read.len() < 1000 {
        let fetch = bus::Fetch {
            from,
            ..Default::default()
        };
        let page = page(client.call(ask(Action::Fetch(fetch))));
        assert!(!page.records.is_empty() && page.encoded_len() < 10_000 + 65_536);
        read.extend(offsets(&page));
        from = page.next;
    }
    assert!(read.into_iter().eq(0..1000));

    let mut elsewhere = produce(1, 1);
    elsewhere.partition = Some(2);
    for (wrong, expected) in [
        (produce(0, 1), ErrorCode::BadRequest),
        (elsewhere, ErrorCode::BadRequest),
        (produce(1, 10_001), ErrorCode::LimitExceeded),
        (batch(9), ErrorCode::OutOfSequence),
    ] {
        assert_eq!(code(client.call(ask(Action::Produce(wrong)))), expected);
    }
}

#[test]
fn consumers_get_what_their_credit_allows_and_end_with_their_connection_or_topic() {
    let broker = Server::broker(&[]);
    let mut client = broker.client("al");
    answer(client.call(create()));
    answer(client.call(ask(Action::Produce(produce(10, 100)))));
    for group in ["", "g"] {
        let consumer = join(&mut client, group);
        client.call(credit(&consumer, 1, 350));
        assert_eq!(offsets(&page(client.pushed())), [0]);
        client.call(credit(&consumer, 100, 0));
        let mut read = Vec::new();
        while read.len() < 3 {
            read.extend(offsets(&page(client.pushed())));
        }
        assert_eq!(read, [1, 2, 3]);
        client.assert_quiet();
    }

    let mut other = broker.client("bo");
    join(&mut other, "h");
    drop(other);
    let members = || broker.http("GET /topics/t/groups", "").json[1]["members"].to_string();
    eventually_eq(members, "[]");

    client.delete("t").unwrap();
    for _ in 0..2 {
        let ended = page(client.pushed()).ended.unwrap();
        assert_eq!(ended.code(), ErrorCode::TopicDoesNotExist);
    }

    answer(client.call(create()));
    let fetch = ask(Action::Fetch(bus::Fetch {
        wait_ms: 60_000,
        ..Default::default()
    }));
    (0..1024).for_each(|_| _ = client.send(fetch.clone()));
    assert_eq!(code(client.call(fetch)), ErrorCode::LimitExceeded);
}

#[test]
fn a_consumer_is_heard_while_its_connections_publishes_are_parked() {
    let broker = Server::broker(&[]);
    let mut client = broker.client("al");
    answer(client.call(create()));
    answer(client.call(ask(Action::Produce(produce(3, 1)))));
    let consumer = join(&mut client, "g");

    // Nothing leaves this topic, so it holds its publisher back until it is deleted.
    let mut declare = wire::command(CommandType::PubTopics, [wire::topic("full")]);
    declare.memory = Some(bus::MemoryLimits {
        retention_ms: 3_600_000,
        max_bytes: 100,
    });
    client.command(declare).unwrap();
    client.publish("full", [0; 1000]).unwrap();
    let parked = client.send(Ask::Data(wire::message("full", "parked")));
    let ping = client.send(Ask::Ping(bus::Ping {}));

    // These are more than the window, which they must therefore not take up.
    let idle = [
        wire::request(0, credit(&consumer, 0, 0)),
        wire::request(0, Ask::Heartbeat(bus::Heartbeat {})),
    ];
    client.write(&idle.concat().repeat(10_000));
    client.write(&wire::request(0, credit(&consumer, 10, 1000)));
    let first = client.frame().unwrap();
    assert_eq!(offsets(&page(first.payload.unwrap())), [0, 1, 2]);
    let (partition, offset) = (0, 3);
    let commit = client.send(ask(Action::Commit(bus::Commit {
        consumer,
        next: vec![Position { partition, offset }],
        ..Default::default()
    })));
    let second = client.frame().unwrap();
    assert_eq!(second.id, commit);
    let committed = Answer::Committed(bus::Committed::default());
    assert_eq!(answer(second.payload.unwrap()), committed);

    broker.client("bo").delete("full").unwrap();
    client.reply(parked);
    assert!(matches!(client.reply(ping), Payload::Ack(_)));
}

#[test]
fn a_write_that_fails_after_an_early_answer_is_reported_to_writer_and_subscribers() {
    let mut network = Network::start(3);
    let (mut writer, mut reader) = (network[0].client("ann"), network[0].client("bob"));
    answer(writer.call(create()));
    for index in [1, 2] {
        network[index].kill();
    }
    reader.sub("t").unwrap();
    let acks = bus::Acks::Arrival.into();
    answer(writer.call(ask(Action::Produce(bus::Produce {
        acks,
        ..produce(3, 1)
    }))));
    let notice = writer.notice();
    assert_eq!(
        (notice.kind(), notice.missed),
        (bus::notice::Kind::Missed, 3)
    );
    assert_eq!(reader.notice().kind(), bus::notice::Kind::Missed);
    network[0].stderr.wait_for("were acknowledged early");
}
