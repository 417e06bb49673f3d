//! The library's consumer: on its own, in a group with each guarantee, and in a work queue.

use std::time::{Duration, SystemTime};

use tokio::time::timeout;
use trefoil::{
    Client, ConsumerOptions, Error, ErrorCode, Guarantee, NewRecord, NewTopic, Position, Repeats,
    Start, WorkQueue,
};

use super::library::{create, mortal, number, take, until, write};
use crate::client_support::{code, connect, soon};
use crate::harness::{Proxy, Server};

async fn committed(client: &Client, group: &str) -> u64 {
    client.group("t", group).await.unwrap().partitions[0].committed
}

#[tokio::test]
async fn each_guarantee_holds_across_a_consumers_crash() {
    let broker = Server::broker(&[]);
    let proxy = Proxy::to(broker.port());
    let (client, _) = connect(&broker, "heir").await;
    create(&client, "t", 1).await;
    write(&client, "t", 0..200).await;
    // The member commits 10 messages, takes 10 more and crashes.
    let after_crash = async |group: &str, guarantee| {
        let options = ConsumerOptions::new("t").group(group).guarantee(guarantee);
        let rarely = options.clone().commit_interval(Duration::from_secs(3600));
        let mut first = soon(mortal(&proxy).await.consumer(rarely)).await.unwrap();
        assert!(take(&mut first, 10).await.into_iter().eq(0..10));
        soon(first.commit()).await.unwrap();
        assert!(take(&mut first, 10).await.into_iter().eq(10..20));
        proxy.cut();
        until(async || client.group("t", group).await.unwrap().members.is_empty()).await;
        soon(client.consumer(options)).await.unwrap()
    };

    let mut heir = after_crash("least", Guarantee::AtLeastOnce).await;
    assert!(take(&mut heir, 190).await.into_iter().eq(10..200));
    // The last one is still in hand, and dropping does not count it as handled.
    until(async || committed(&client, "least").await == 199).await;
    drop(heir);
    until(async || client.group("t", "least").await.unwrap().members.is_empty()).await;
    assert_eq!(committed(&client, "least").await, 199);

    let mut heir = after_crash("most", Guarantee::AtMostOnce).await;
    let resumed = take(&mut heir, 1).await[0];
    assert!((20..=20 + 64).contains(&resumed), "{resumed}");
    soon(heir.close()).await.unwrap();
    assert_eq!(committed(&client, "most").await, resumed + 1);

    let mut heir = after_crash("once", Guarantee::EffectivelyOnce(Repeats::ById)).await;
    heir.remember((0..20).map(|offset| format!("0:{offset}")))
        .unwrap();
    assert!(take(&mut heir, 180).await.into_iter().eq(20..200));
    soon(heir.close()).await.unwrap();
    assert_eq!(committed(&client, "once").await, 200);
}

#[tokio::test]
async fn consumers_resume_after_a_lost_connection_and_drop_repeats() {
    let broker = Server::broker(&[]);
    let proxy = Proxy::to(broker.port());
    let (direct, _) = connect(&broker, "direct").await;
    create(&direct, "t", 1).await;
    write(&direct, "t", 0..50).await;
    let between = SystemTime::now();
    write(&direct, "t", 50..100).await;

    let (client, _) = soon(Client::connect(&proxy.address(), "reader"))
        .await
        .unwrap();
    let open =
        async |options: ConsumerOptions| soon(client.consumer(options.prefetch(8))).await.unwrap();
    let all = || ConsumerOptions::new("t");
    let mut by_time = open(all().start(Start::Time(between))).await;
    let mut by_offset = open(all().start(Start::Offset(90))).await;
    let mut latest = open(all().start(Start::Latest)).await;
    let once = Guarantee::EffectivelyOnce(Repeats::ById);
    let mut member = open(all().group("g").manual_commits().guarantee(once)).await;
    assert!(take(&mut by_time, 5).await.into_iter().eq(50..55));
    assert!(take(&mut member, 30).await.into_iter().eq(0..30));
    let next = Position {
        partition: 0,
        offset: 12,
    };
    soon(member.commit_positions(&[next])).await.unwrap();
    assert_eq!(committed(&direct, "g").await, 12);

    proxy.cut();
    write(&direct, "t", 100..110).await;
    assert!(take(&mut by_time, 55).await.into_iter().eq(55..110));
    assert!(take(&mut by_offset, 20).await.into_iter().eq(90..110));
    assert!(take(&mut latest, 10).await.into_iter().eq(100..110));
    assert!(take(&mut member, 80).await.into_iter().eq(30..110));
    assert_eq!(code(soon(member.commit()).await), ErrorCode::Fenced);
    assert_eq!(committed(&direct, "g").await, 110);
    assert!(matches!(latest.commit().await, Err(Error::Misuse(_))));

    create(&direct, "keys", 1).await;
    let producer = direct.producer("keys").await.unwrap();
    for (number, key) in ["a", "a", "b", "", "", "a"].into_iter().enumerate() {
        producer
            .send(NewRecord::new(&number.to_string()).key(key))
            .await
            .unwrap();
    }
    let by_key = ConsumerOptions::new("keys").guarantee(Guarantee::EffectivelyOnce(Repeats::ByKey));
    // By the last message, a memory of three has let go of "a".
    assert_eq!(
        take(&mut open(by_key.remembered(3)).await, 5).await,
        [0, 2, 3, 4, 5]
    );

    direct.delete("t").await.unwrap();
    assert_eq!(
        code(soon(latest.next()).await),
        ErrorCode::TopicDoesNotExist
    );
}

#[tokio::test]
async fn a_member_drops_what_it_had_buffered_of_a_partition_that_moved() {
    let broker = Server::broker(&[]);
    let (client, _) = connect(&broker, "reader").await;
    create(&client, "t", 2).await;
    write(&client, "t", 0..100).await;
    let options = ConsumerOptions::new("t").group("g");
    let mut first = soon(client.consumer(options.clone())).await.unwrap();
    until(async || first.partitions().len() == 2).await;
    let mut second = soon(client.consumer(options)).await.unwrap();
    until(async || first.partitions().len() == 1).await;
    let mut numbers = take(&mut first, 50).await;
    assert!(timeout(Duration::ZERO, first.next()).await.is_err());
    numbers.extend(take(&mut second, 50).await);
    numbers.sort();
    assert!(numbers.into_iter().eq(0..100));
    soon(second.close()).await.unwrap();
    until(async || first.partitions().len() == 2).await;
    until(async || client.group("t", "g").await.unwrap().lag() == 0).await;
}

#[tokio::test]
async fn a_consumer_is_told_of_a_gap_and_reads_on() {
    let broker = Server::broker(&[]);
    let (client, _) = connect(&broker, "reader").await;
    client
        .add_topic(NewTopic::memory("m", Duration::from_secs(2), 0))
        .await
        .unwrap();
    write(&client, "m", 0..5).await;
    until(async || client.details("m").await.unwrap().partitions[0].earliest == 5).await;
    let options = ConsumerOptions::new("m").start(Start::Offset(2));
    let mut consumer = soon(client.consumer(options)).await.unwrap();
    let Err(Error::Gap(gap)) = soon(consumer.next()).await else {
        panic!("the gap comes first");
    };
    assert_eq!((gap.asked, gap.earliest), (2, 5));
    write(&client, "m", [5]).await;
    assert_eq!(take(&mut consumer, 1).await, [5]);
}

#[tokio::test]
async fn a_work_queue_redelivers_after_a_crash_or_a_retry_and_buries_the_rest() {
    let broker = Server::broker(&[]);
    let proxy = Proxy::to(broker.port());
    let (client, _) = connect(&broker, "worker").await;
    create(&client, "t", 1).await;
    create(&client, "dead", 1).await;
    write(&client, "t", 0..100).await;
    let queue = WorkQueue::default().max_tries(3).dead_letter_topic("dead");
    let options = ConsumerOptions::new("t").group("g");
    let first = options.clone().queue(queue).prefetch(1);
    let mut first = soon(mortal(&proxy).await.consumer(first)).await.unwrap();
    assert_eq!(take(&mut first, 1).await, [0]);
    proxy.cut();

    let mut worker = soon(client.consumer(options.clone())).await.unwrap();
    let mut deliveries = Vec::new();
    for _ in 0..102 {
        let job = soon(worker.next()).await.unwrap();
        deliveries.push((number(&job), job.tries()));
        match number(&job) {
            7 => worker.retry(&job).unwrap(),
            8 => worker.reject(&job).unwrap(),
            _ => worker.done(&job).unwrap(),
        }
    }
    soon(worker.commit()).await.unwrap();
    deliveries.retain(|(_, tries)| *tries > 1);
    deliveries.sort();
    assert_eq!(deliveries, [(0, 2), (7, 2), (7, 3)]);
    let mut dead = take(&mut client.consumer("dead").await.unwrap(), 2).await;
    dead.sort();
    assert_eq!(dead, [7, 8]);
    until(async || {
        client
            .group("t", "g")
            .await
            .is_ok_and(|group| (group.lag(), group.dead) == (0, 2))
    })
    .await;
    let at_most_once = client
        .consumer(options.guarantee(Guarantee::AtMostOnce))
        .await;
    assert!(matches!(at_most_once, Err(Error::Misuse(_))));
}

#[tokio::test]
async fn another_consumers_record_settles_nothing() {
    let broker = Server::broker(&[]);
    let (client, _) = connect(&broker, "worker").await;
    let mut held = Vec::new();
    for topic in ["a", "b"] {
        create(&client, topic, 1).await;
        write(&client, topic, 0..1).await;
        let options = ConsumerOptions::new(topic).group("g");
        let joining = client.consumer(options.queue(WorkQueue::default()));
        let mut worker = soon(joining).await.unwrap();
        held.push((soon(worker.next()).await.unwrap(), worker));
    }
    let (stranger, _other) = held.pop().unwrap();
    let (_, mut worker) = held.pop().unwrap();
    worker.done(&stranger).unwrap();
    assert!(soon(worker.commit()).await.is_err());
    assert_eq!(client.group("a", "g").await.unwrap().lag(), 1);
}

#[tokio::test]
async fn no_positions_do_not_mean_the_whole_topic() {
    let broker = Server::broker(&[]);
    let (client, _) = connect(&broker, "reader").await;
    create(&client, "t", 1).await;
    let fetched = client.fetch("t", trefoil::Fetch::positions([])).await;
    assert!(matches!(fetched, Err(Error::Misuse(_))));
}
