//! The library's producer.

use std::time::Duration;

use tokio::time::timeout;
use trefoil::{Acks, Client, Error, ErrorCode, NewRecord, NewTopic, ProducerOptions};

use super::library::{create, number, read_all, until};
use crate::client_support::{code, connect, soon};
use crate::harness::{Network, Proxy, Server};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_thousand_messages_are_written_once_and_in_order_though_the_leader_dies_twice() {
    let mut network = Network::start(3);
    let (admin, _) = connect(&network[0], "admin").await;
    create(&admin, "t", 1).await;
    let leader = async |network: &Network| {
        let mut found = None;
        until(async || {
            let details = admin.details("t").await.ok();
            let leader = details.and_then(|details| details.partitions[0].leader.clone());
            found = (0..3).find(|at| Some(network[*at].address()) == leader);
            found.is_some()
        })
        .await;
        found.unwrap()
    };
    // So the first death takes the producer's own broker too.
    let (client, _) = connect(&network[leader(&network).await], "writer").await;
    let options = ProducerOptions::new("t")
        .batch_bytes(200)
        .buffer_bytes(8 << 10);
    let producer = soon(client.producer(options)).await.unwrap();
    let (mut receipts, mut victim, mut dead) = (Vec::new(), 0, None);
    for count in 1..=10_000 {
        receipts.push(soon(producer.send(&count.to_string())).await.unwrap());
        match count {
            1000 | 6000 => {
                if let Some(dead) = dead.take() {
                    network.restart(dead);
                }
                victim = leader(&network).await;
            }
            3000 | 8000 => {
                network[victim].kill();
                dead = Some(victim);
            }
            _ => {}
        }
    }
    soon(producer.close()).await.unwrap();
    for (offset, receipt) in (0..).zip(receipts) {
        assert_eq!(receipt.await.unwrap().offset, Some(offset));
    }
    let records = read_all(&admin, "t").await;
    assert!(records.iter().map(number).eq(1..=10_000));
    assert!(records.iter().map(|record| record.offset()).eq(0..10_000));
}

#[tokio::test]
async fn a_retry_whose_first_answer_was_lost_returns_the_first_offset() {
    let broker = Server::broker(&[]);
    let proxy = Proxy::to(broker.port());
    let (admin, _) = connect(&broker, "admin").await;
    create(&admin, "t", 1).await;
    let (client, _) = soon(Client::connect(&proxy.address(), "writer"))
        .await
        .unwrap();
    let producer = soon(client.producer("t")).await.unwrap();

    proxy.delay(Duration::from_secs(1));
    let receipt = producer.send("1").await.unwrap();
    until(async || admin.details("t").await.unwrap().partitions[0].latest == 1).await;
    proxy.cut();
    proxy.delay(Duration::ZERO);
    assert_eq!(soon(receipt).await.unwrap().offset, Some(0));
    let next = producer.send("2").await.unwrap();
    assert_eq!(soon(next).await.unwrap().offset, Some(1));
    assert!(read_all(&admin, "t").await.iter().map(number).eq([1, 2]));
}

#[tokio::test]
async fn keys_pick_partitions_and_every_level_and_way_of_ending_delivers() {
    let broker = Server::broker(&[]);
    let (client, _) = connect(&broker, "writer").await;
    assert_eq!(
        code(client.producer("t").await),
        ErrorCode::TopicDoesNotExist
    );
    create(&client, "t", 5).await;
    let producer = client.producer("t").await.unwrap();
    let written = async |record: NewRecord<'static>| {
        soon(producer.send(record).await.unwrap()).await.unwrap()
    };
    // The CRC-32 of these digits is the algorithm's check value.
    let keyed = NewRecord::new("x").key("123456789").header("unit", "kg");
    assert_eq!(written(keyed).await.partition, 0xcbf4_3926 % 5);
    let record = read_all(&client, "t").await.remove(0);
    assert_eq!(
        (record.key(), record.header("unit"), record.publisher()),
        (&b"123456789"[..], Some(&b"kg"[..]), "writer")
    );
    let mut turns = Vec::new();
    for _ in 0..5 {
        turns.push(written(NewRecord::new("")).await.partition);
    }
    turns.sort();
    assert_eq!(turns, [0, 1, 2, 3, 4]);
    let mut largest = vec![7; client.max_data_bytes()];
    soon(producer.send(&largest).await.unwrap()).await.unwrap();
    largest.push(7);
    assert_eq!(
        code(producer.send(&largest).await),
        ErrorCode::LimitExceeded
    );

    for (acks, has_offset) in [
        (Acks::Arrival, false),
        (Acks::Leader, false),
        (Acks::Quorum, true),
        (Acks::All, true),
    ] {
        let producer = client
            .producer(ProducerOptions::new("t").acks(acks))
            .await
            .unwrap();
        let written = soon(producer.send("x").await.unwrap()).await.unwrap();
        assert_eq!(written.offset.is_some(), has_offset, "{acks:?}");
    }

    let (other, _) = connect(&broker, "other").await;
    let lingering = ProducerOptions::new("t").linger(Duration::from_secs(3600));
    let dropped = other.producer(lingering.clone()).await.unwrap();
    let kept = other.producer(lingering).await.unwrap();
    dropped.send("x").await.unwrap();
    kept.send("x").await.unwrap();
    drop(dropped);
    soon(other.close()).await.unwrap();
    assert_eq!(kept.send("x").await.unwrap_err(), Error::Closed);
    until(async || read_all(&client, "t").await.len() == 13).await;

    client.delete("t").await.unwrap();
    let receipt = producer.send("x").await.unwrap();
    assert_eq!(code(soon(receipt).await), ErrorCode::TopicDoesNotExist);
    let closed = soon(client.close()).await;
    assert!(
        matches!(closed, Err(Error::Undelivered { messages: 1, .. })),
        "{closed:?}"
    );
}

#[tokio::test]
async fn a_producer_waits_when_full_names_what_it_gave_up_on_and_goes_on() {
    let mut broker = Server::broker(&[]);
    let (client, _) = connect(&broker, "writer").await;
    create(&client, "t", 1).await;
    let options = ProducerOptions::new("t")
        .buffer_bytes(1)
        .delivery_timeout(Duration::from_secs(3));
    let producer = client.producer(options).await.unwrap();
    soon(producer.send("1").await.unwrap()).await.unwrap();

    broker.kill();
    let lost = producer.send("2").await.unwrap();
    assert!(timeout(Duration::ZERO, producer.send("3")).await.is_err());
    assert!(matches!(
        soon(lost).await,
        Err(Error::DeliveryTimedOut { .. })
    ));
    assert!(matches!(
        producer.flush().await,
        Err(Error::Undelivered { messages: 1, .. })
    ));

    broker.restart();
    until(async || {
        client
            .details("t")
            .await
            .is_ok_and(|details| details.partitions[0].leader.is_some())
    })
    .await;
    assert_eq!(
        soon(producer.send("4").await.unwrap())
            .await
            .unwrap()
            .offset,
        Some(1)
    );
    producer.close().await.unwrap();
    assert!(read_all(&client, "t").await.iter().map(number).eq([1, 4]));
}

#[tokio::test]
async fn a_group_drains_the_memory_topic_that_holds_up_its_own_clients_publishes() {
    const COUNT: usize = 20_000;
    let broker = Server::broker(&[]);
    let (client, _unread) = connect(&broker, "both").await;
    client
        .add_topic(NewTopic::memory("m", Duration::ZERO, 64 << 10))
        .await
        .unwrap();
    let options = trefoil::ConsumerOptions::new("m")
        .group("g")
        .commit_interval(Duration::ZERO);
    let mut consumer = soon(client.consumer(options)).await.unwrap();
    let publish = async {
        for count in 0..COUNT {
            client.publish("m", format!("{count:0200}")).await.unwrap();
        }
    };
    let ((), numbers) = tokio::join!(publish, super::library::take(&mut consumer, COUNT));
    assert!(numbers.into_iter().eq(0..COUNT as u64));
}
