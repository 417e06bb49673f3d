//! Memory topics across three real brokers, through the client library.

use std::time::Duration;

use trefoil_client::{ErrorCode, Event, NewTopic, NoticeKind, Subscription};

use crate::client_support::*;
use crate::harness::Network;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn every_consumer_gets_every_message_in_each_producers_order_through_a_small_cap() {
    const COUNT: u32 = 3000;
    let network = Network::start(3);
    let mut producers = Vec::new();
    for node in 0..3 {
        let (producer, _) = connect(&network[node], &node.to_string()).await;
        producer
            .add_topic(NewTopic::memory("m", Duration::ZERO, 200_000))
            .await
            .unwrap();
        producers.push(producer);
    }
    let mut tasks = tokio::task::JoinSet::new();
    for node in 0..3 {
        let (consumer, mut events) = connect(&network[node], "consumer").await;
        consumer.subscribe("m").await.unwrap();
        tasks.spawn(async move {
            let mut next = [0u32; 3];
            while next != [COUNT; 3] {
                let message = message(&mut events).await;
                let expected = &mut next[message.publisher().parse::<usize>().unwrap()];
                assert_eq!(message.data()[..4], expected.to_le_bytes());
                *expected += 1;
            }
        });
    }
    for producer in producers {
        tasks.spawn(async move {
            for number in 0..COUNT {
                producer
                    .publish("m", number.to_le_bytes().repeat(100))
                    .await
                    .unwrap();
            }
            producer.flush().await.unwrap();
        });
    }
    soon(tasks.join_all()).await;
}

#[tokio::test]
async fn a_latecomer_on_another_broker_reads_from_the_oldest_with_its_key_filter() {
    let network = Network::start(3);
    let (producer, _) = connect(&network[0], "producer").await;
    producer
        .add_topic(NewTopic::memory("m", MINUTE, 1 << 20))
        .await
        .unwrap();
    for (key, text) in [("a", "one"), ("b", "two"), ("a", "three")] {
        producer
            .send(&trefoil_client::Publish::new("m", text).key(key))
            .await
            .unwrap();
    }
    producer.close().await.unwrap();

    let (consumer, mut events) = connect(&network[1], "consumer").await;
    let topics = consumer
        .subscribe(Subscription::new("m").key("a").from_oldest())
        .await
        .unwrap();
    assert_eq!(topics[0].memory.unwrap().retention, MINUTE);
    assert_eq!(message(&mut events).await.data(), b"one");
    assert_eq!(message(&mut events).await.data(), b"three");

    let (other, _) = connect(&network[2], "other").await;
    other.delete("m").await.unwrap();
    assert_eq!(ids(consumer.list().await), [""; 0]);
    assert_eq!(notice(&mut events).await.kind, NoticeKind::TopicDeleted);
}

#[tokio::test]
async fn what_a_memory_topic_cannot_do_is_refused() {
    let network = Network::with_args(1, &["--max-memory-topics", "2MiB"]);
    let (client, _) = connect(&network[0], "client").await;
    let memory = |name| client.add_topic(NewTopic::memory(name, MINUTE, 1_500_000));
    client.declare("live").await.unwrap();
    memory("m").await.unwrap();
    assert_eq!(code(memory("live").await), ErrorCode::TopicExists);
    assert_eq!(code(memory("second").await), ErrorCode::LimitExceeded);
    assert_eq!(
        code(client.create("m", "owned").await),
        ErrorCode::TopicExists
    );
    for subscription in [
        Subscription::new("m").group("g").from_oldest(),
        Subscription::new("live").from_oldest(),
    ] {
        assert_eq!(
            code(client.subscribe(subscription).await),
            ErrorCode::BadRequest
        );
    }
}

#[tokio::test]
async fn when_the_home_dies_a_producer_makes_the_topic_again_and_consumers_follow() {
    let mut network = Network::start(3);
    let (founder, _) = connect(&network[0], "founder").await;
    founder
        .add_topic(NewTopic::memory("m", MINUTE, 1 << 20))
        .await
        .unwrap();
    founder.close().await.unwrap();
    let (producer, _) = connect(&network[1], "producer").await;
    producer.declare("m").await.unwrap();
    let (consumer, mut events) = connect(&network[2], "consumer").await;
    consumer.subscribe("m").await.unwrap();

    network[0].kill();
    assert_eq!(notice(&mut events).await.kind, NoticeKind::BrokerLost);
    let topic = next_is!(&mut events, Event::Resubscribed { topic, .. } => topic);
    assert!(topic.memory.is_some());
    producer.publish_acked("m", "again").await.unwrap();
    assert_eq!(message(&mut events).await.data(), b"again");
}
