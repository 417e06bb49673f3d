//! The client library's commands and messages, on real brokers.

use std::time::Duration;

use tokio::task::JoinSet;
use trefoil_client::{
    Error, ErrorCode, Event, Metrics, NewTopic, NoticeKind, Publish, Select, Subscription,
};

use crate::client_support::{code, connect, ids, message, next_is, notice, soon};
use crate::harness::{DEADLINE, Network, Server};

#[tokio::test]
async fn an_owned_topic_lives_and_ends_across_brokers() {
    let network = Network::start(2);
    let (alice, _) = connect(&network[0], "alice").await;
    let (bob, mut events) = connect(&network[1], "bob").await;
    alice.create("t1", "World News").await.unwrap();
    assert_eq!(
        code(bob.create("t1", "Other").await),
        ErrorCode::TopicExists
    );
    assert_eq!(ids(bob.list().await), ["t1"]);
    assert_eq!(ids(bob.subscribe(Select::name("World News")).await), ["t1"]);
    assert_eq!(ids(bob.subscriptions().await), ["t1"]);
    assert_eq!(alice.publications().await.unwrap()[0].subscribers, 1);
    assert_eq!(bob.get_topics("t1").await.unwrap()[0].publisher, "alice");
    assert_eq!(
        code(bob.publish_acked("t1", "x").await),
        ErrorCode::NotAPublisher
    );

    let sent = Publish::new("t1", "hello")
        .key("k")
        .header("a", "1")
        .header("a", "2");
    alice.send_acked(&sent).await.unwrap();
    alice.delete("t1").await.unwrap();
    let got = message(&mut events).await;
    assert_eq!(
        (got.topic_id(), got.topic_name(), got.publisher()),
        ("t1", "World News", "alice")
    );
    assert_eq!((got.data(), got.key()), (&b"hello"[..], &b"k"[..]));
    assert!(got.headers().eq([("a", &b"1"[..]), ("a", &b"2"[..])]));
    assert!(got.timestamp() > 0 && got.update_num() > 0);
    let ended = notice(&mut events).await;
    assert_eq!(
        (ended.kind, ended.ends_subscription),
        (NoticeKind::TopicDeleted, true)
    );
}

#[tokio::test]
async fn a_stream_of_mixed_sizes_arrives_whole_and_in_order_before_the_close() {
    const COUNT: u32 = 100_000;
    let size = |number: u32| {
        if number % 20_000 == 7 {
            1 << 20
        } else {
            4 + number as usize % 200
        }
    };
    let network = Network::start(2);
    let (alice, _) = connect(&network[0], "alice").await;
    let (bob, mut events) = connect(&network[1], "bob").await;
    let id = alice.create("", "stream").await.unwrap().id;
    bob.subscribe(&id).await.unwrap();
    let publish = async {
        for number in 0..COUNT {
            let mut data = vec![0; size(number)];
            data[..4].copy_from_slice(&number.to_be_bytes());
            alice.publish(&id, data).await.unwrap();
        }
        alice.close().await.unwrap();
    };
    let receive = async {
        for number in 0..COUNT {
            let data = message(&mut events).await.into_data();
            assert_eq!(
                (&data[..4], data.len()),
                (&number.to_be_bytes()[..], size(number))
            );
        }
        assert_eq!(notice(&mut events).await.kind, NoticeKind::PublisherGone);
    };
    tokio::join!(publish, receive);
    assert_eq!(alice.list().await, Err(Error::Closed));
}

#[tokio::test]
async fn thousands_of_concurrent_creates_are_all_listed() {
    let broker = Server::broker(&[]);
    let (alice, _) = connect(&broker, "alice").await;
    let expected: Vec<_> = (0..5000).map(|number| format!("t{number:04}")).collect();
    let mut creates = JoinSet::new();
    for id in expected.clone() {
        let alice = alice.clone();
        creates.spawn(async move { alice.create(&id, &"name".repeat(30)).await.unwrap() });
    }
    soon(creates.join_all()).await;
    assert_eq!(ids(alice.list().await), expected);
}

#[tokio::test]
async fn patterns_key_filters_and_groups_choose_the_messages() {
    let broker = Server::broker(&[]);
    let (alice, _) = connect(&broker, "alice").await;
    let (bob, mut filtered) = connect(&broker, "bob").await;
    bob.subscribe(Subscription::new("oven/+").key("b"))
        .await
        .unwrap();
    let mut workers = [connect(&broker, "one").await, connect(&broker, "two").await];
    for (worker, _) in &workers {
        worker
            .subscribe(Subscription::new("oven/#").group("g"))
            .await
            .unwrap();
    }
    alice.declare("oven/heat").await.unwrap();
    for key in ["a", "b"] {
        alice
            .send_acked(&Publish::new("oven/heat", key).key(key))
            .await
            .unwrap();
    }
    assert_eq!(message(&mut filtered).await.data(), b"b");
    let mut shared = Vec::new();
    for (_, events) in &mut workers {
        shared.push(message(events).await.into_data());
    }
    shared.sort();
    assert_eq!(shared, ["a", "b"]);

    assert_eq!(ids(bob.unsubscribe("oven/+").await), ["oven/+"]);
    assert_eq!(notice(&mut filtered).await.kind, NoticeKind::Unsubscribed);
    assert_eq!(ids(alice.undeclare("oven/heat").await), ["oven/heat"]);
    assert_eq!(alice.publications().await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_refused_publish_is_an_event_or_else_fails_the_flush() {
    let broker = Server::broker(&[]);
    let (alice, mut events) = connect(&broker, "alice").await;
    alice.publish("missing", "x").await.unwrap();
    let refusal = next_is!(&mut events, Event::PublishRefused { reason, .. } => reason);
    alice.flush().await.unwrap();
    drop(events);
    alice.publish("missing", "x").await.unwrap();
    assert_eq!(alice.flush().await, Err(refusal));
}

#[tokio::test]
async fn a_watching_publisher_hears_the_count_change() {
    let broker = Server::broker(&[]);
    let (alice, mut events) = connect(&broker, "alice").await;
    let (bob, _) = connect(&broker, "bob").await;
    alice
        .add_topic(NewTopic::open("heat").watch_subscribers())
        .await
        .unwrap();
    bob.subscribe("heat").await.unwrap();
    assert_eq!(
        next_is!(&mut events, Event::Subscribers { topic, .. } => topic.subscribers),
        1
    );
    bob.close().await.unwrap();
    assert_eq!(
        next_is!(&mut events, Event::Subscribers { topic, .. } => topic.subscribers),
        0
    );
}

#[tokio::test]
async fn metrics_come_on_request_and_on_their_topic() {
    let broker = Server::broker(&[]);
    let (bob, mut events) = connect(&broker, "bob").await;
    assert_eq!(bob.metrics().await.unwrap().get("num_clients"), Some(1.0));
    bob.subscribe(Metrics::TOPIC).await.unwrap();
    let pushed = Metrics::decode(message(&mut events).await.data()).unwrap();
    assert_eq!(pushed.get("num_clients"), Some(1.0));
}

#[tokio::test]
async fn each_request_gets_its_own_reply_or_a_clear_error() {
    let network = Network::start(2);
    let (server, mut requests) = connect(&network[0], "server").await;
    let (client, mut events) = connect(&network[1], "client").await;
    assert_eq!(
        code(client.request("upper", "x", DEADLINE).await),
        ErrorCode::NoSubscribers
    );

    server
        .subscribe(Subscription::new("upper").wait())
        .await
        .unwrap();
    let serve = async {
        let (first, second) = (message(&mut requests).await, message(&mut requests).await);
        for request in [second, first] {
            server
                .reply(&request, request.data().to_ascii_uppercase())
                .await
                .unwrap();
        }
    };
    let ask = |text| client.request("upper", text, DEADLINE);
    let (a, b, ()) = tokio::join!(ask("a"), ask("b"), serve);
    assert_eq!([a.unwrap().into_data(), b.unwrap().into_data()], ["A", "B"]);

    let ignored = client
        .request("upper", "c", Duration::from_millis(50))
        .await;
    assert_eq!(ignored.unwrap_err(), Error::TimedOut);
    assert_eq!(client.subscriptions().await, Ok(Vec::new()));
    assert!(events.try_next().is_none());
}
