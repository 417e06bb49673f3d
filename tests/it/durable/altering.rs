//! Changing a topic's settings while it is in use, and trimming it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use trefoil::{
    ConsumerOptions, DurableSettings, Event, NewRecord, Partitioner, SettingsChange, WorkQueue,
};

use super::format_1::{columns, get, read};
use super::library::{create, number, read_all};
use crate::client_support::{connect, soon};
use crate::harness::{Network, Server, eventually_eq};
use crate::web_api::stream::EventStream;

fn post(broker: &Server, numbers: std::ops::Range<u32>) {
    let all = Value::from_iter(numbers.map(|it| json!({"message": it.to_string()})));
    broker.http("POST /topics/t", &all.to_string()).expect(200);
}

#[test]
fn settings_change_everywhere_at_once_and_outlast_a_restart() {
    let mut network = Network::start(3);
    network[0]
        .http("POST /topics/t", r#"{"partitions":2}"#)
        .expect(201);
    let patch = |body: &str| network[1].http("PATCH /topics/t", body);
    let fields = ["partitions", "retention", "retentionBytes", "compact"];
    let settings = |broker: &Server| columns(&get(broker, "?detail=true"), &fields)[0].clone();
    for (body, expected) in [
        (r#"{"partitions":5}"#, json!([5, "30d", null, null])),
        (r#"{"compact":true}"#, json!([5, "forever", null, true])),
        (
            r#"{"retention":"1h","retentionBytes":9000}"#,
            json!([5, "1h", 9000, true]),
        ),
        (
            r#"{"compact":false,"retentionBytes":0}"#,
            json!([5, "1h", null, null]),
        ),
    ] {
        assert_eq!(
            patch(body).expect(200)["partitions"]
                .as_array()
                .unwrap()
                .len(),
            5
        );
        network
            .brokers
            .iter()
            .for_each(|it| assert_eq!(settings(it), expected));
    }
    for (body, cause) in [
        (r#"{"partitions":4,"retention":"2h"}"#, "fewer"),
        (r#"{"partitions":100000}"#, "partitions"),
        (r#"{"partitioner":"murmur2"}"#, "created with"),
        (r#"{"compacted":true}"#, "unknown field"),
    ] {
        let error = patch(body).expect(400)["error"].to_string();
        assert!(error.contains(cause), "{body}: {error}");
    }
    network[0].http("PATCH /topics/none", "{}").expect(404);
    network.restart(2);
    eventually_eq(|| settings(&network[2]), json!([5, "1h", null, null]));
}

#[test]
fn a_shorter_retention_and_a_trim_remove_messages_and_readers_are_told() {
    let broker = Server::broker(&[]);
    broker
        .http("POST /topics/t", r#"{"partitions":1}"#)
        .expect(201);
    post(&broker, 0..4);
    post(&broker, 4..6);
    let trim = |body: Value| broker.http("POST /topics/t/trim", &body.to_string());
    assert_eq!(
        trim(json!({"offset": 2})).expect(200)["partitions"][0]["earliest"],
        2
    );
    let page = get(&broker, "/t?offset=0");
    assert_eq!(
        columns(&page["gaps"], &["asked", "earliest"]),
        json!([[0, 2]])
    );
    trim(json!({"before": page["messages"][2]["timestamp"].to_string()})).expect(200);
    assert_eq!(read(&broker, "/t", &["message"]), json!([["4"], ["5"]]));
    for wrong in [
        json!({}),
        json!({"offset": 5, "partition": 1}),
        json!({"before": "soon"}),
    ] {
        trim(wrong).expect(400);
    }
    broker
        .http("PATCH /topics/t", r#"{"retention":"1ms"}"#)
        .expect(200);
    eventually_eq(|| read(&broker, "/t", &[]), json!([]));
    broker
        .http("PATCH /topics/t", r#"{"retention":"forever"}"#)
        .expect(200);
    trim(json!({"offset": 1000})).expect(200);
    post(&broker, 6..7);
    assert_eq!(read(&broker, "/t", &["offset"]), json!([[6]]));
}

#[test]
fn a_cursor_and_a_stream_take_in_new_partitions_unless_they_were_narrowed() {
    let broker = Server::broker(&[]);
    broker
        .http("POST /topics/t", r#"{"partitions":1}"#)
        .expect(201);
    let next = |query: &str| get(&broker, query)["next"].as_str().unwrap().to_owned();
    let (whole, mut stream) = (next("/t"), EventStream::open(&broker, "/topics/t/events"));
    broker
        .http("PATCH /topics/t", r#"{"partitions":3}"#)
        .expect(200);
    let narrowed = next("/t?partition=0");
    post(&broker, 0..6);
    let count = |cursor| {
        get(&broker, &format!("/t?offset={cursor}"))["messages"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([count(whole), count(narrowed)], [6, 2]);
    let partitions = BTreeSet::from_iter((0..6).map(|_| stream.message()["partition"].as_u64()));
    assert_eq!((partitions.len(), count(stream.last_id.unwrap())), (3, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn producers_and_every_kind_of_reader_follow_a_growth_under_load() {
    const COUNT: u64 = 3000;
    let network = Network::start(3);
    let ((writer, _), (reader, mut events)) = (
        connect(&network[0], "writer").await,
        connect(&network[1], "reader").await,
    );
    create(&writer, "t", 1).await;
    reader.subscribe("t").await.unwrap();
    let alone = ConsumerOptions::new("t");
    let queue = alone
        .clone()
        .group("q")
        .queue(WorkQueue::default())
        .prefetch(COUNT as u32);
    let mut consumers = Vec::new();
    for options in [alone.clone(), alone.group("g"), queue] {
        consumers.push(reader.consumer(options).await.unwrap());
    }
    reader
        .create_group("t", "idle", Default::default())
        .await
        .unwrap();
    let producer = writer.producer("t").await.unwrap();
    for number in 0..COUNT {
        let (text, key) = (number.to_string(), (number % 40).to_string());
        let receipt = producer
            .send(NewRecord::new(&text).key(&key))
            .await
            .unwrap();
        if number % 1000 == 500 {
            let growth = SettingsChange::default().partitions(number as u32 / 500 + 1);
            reader.alter("t", growth).await.unwrap();
        } else if number % 100 == 0 {
            receipt.await.unwrap();
        }
    }
    producer.close().await.unwrap();

    let (mut stored, mut last) = (read_all(&reader, "t").await, BTreeMap::new());
    assert_eq!(
        BTreeSet::from_iter(stored.iter().map(|it| it.partition())).len(),
        6
    );
    stored.sort_by_key(|it| (it.timestamp(), it.offset()));
    for record in &stored {
        assert!(last.insert(record.key(), number(record)) < Some(number(record)));
    }
    consumers.push(
        reader
            .consumer(ConsumerOptions::new("t").group("idle"))
            .await
            .unwrap(),
    );
    for mut consumer in consumers {
        let mut numbers = BTreeSet::new();
        while numbers.len() < COUNT as usize {
            assert!(numbers.insert(number(&soon(consumer.next()).await.unwrap())));
        }
        consumer.close().await.unwrap();
    }
    assert_eq!(reader.group("t", "g").await.unwrap().lag(), 0);
    for _ in 0..COUNT {
        assert!(matches!(soon(events.next()).await, Some(Event::Message(_))));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_keyed_as_in_kafka_is_so_for_the_broker_and_the_library() {
    let broker = Server::broker(&[]);
    let (client, _) = connect(&broker, "c").await;
    let settings = DurableSettings::default()
        .partitions(100)
        .partitioner(Partitioner::Murmur2);
    client.create_durable("t", settings).await.unwrap();
    let producer = client.producer("t").await.unwrap();
    // What Kafka's Java client gives these keys.
    for (key, partition) in [("21", 40), ("foobar", 66), ("abc", 7)] {
        let sent = producer.send(NewRecord::new("m").key(key)).await.unwrap();
        assert_eq!(sent.await.unwrap().partition, partition, "{key}");
        let body = json!({"message": "m", "key": key}).to_string();
        assert_eq!(
            broker.http("POST /topics/t", &body).expect(200)["partition"],
            partition
        );
    }
}
