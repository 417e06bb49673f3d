//! What every transport must do, with messages small and few enough for any of them.

use std::collections::HashMap;
use std::time::Duration;

use tokio::task::JoinSet;
use trefoil::{Client, ErrorCode, Event, NoticeKind, Options, Publish, Subscription};

use super::Rig;
use crate::client_support::{code, event, ids, message, next_is, notice};
use crate::harness::DEADLINE;

pub async fn an_owned_topic_lives_and_ends(rig: Rig) {
    let (alice, _) = rig.connect(0, "alice").await;
    alice.create("t1", "World News").await.unwrap();
    let mut subscribers = Vec::new();
    for at in 0..3 {
        let (client, events) = rig.connect(at, "bob").await;
        assert_eq!(ids(client.list().await), ["t1"]);
        client.subscribe("t1").await.unwrap();
        subscribers.push(events);
    }
    assert_eq!(alice.publications().await.unwrap()[0].subscribers, 3);
    let data: Vec<u8> = (0..=255).collect();
    let sent = Publish::new("t1", &data).key("k").header("unit", "C");
    alice.send_acked(&sent).await.unwrap();
    alice.delete("t1").await.unwrap();
    for events in &mut subscribers {
        let got = message(events).await;
        assert_eq!((got.topic_name(), got.publisher()), ("World News", "alice"));
        assert_eq!((got.data(), got.key()), (&data[..], &b"k"[..]));
        assert_eq!(got.header("unit"), Some(&b"C"[..]));
        assert_eq!(notice(events).await.kind, NoticeKind::TopicDeleted);
    }
}

pub async fn refusals_name_their_cause_and_end_nothing(rig: Rig) {
    let (alice, _) = rig.connect(0, "alice").await;
    let (bob, _) = rig.connect(1, "bob").await;
    alice.create("t1", "News").await.unwrap();
    assert_eq!(code(bob.create("t1", "x").await), ErrorCode::TopicExists);
    assert_eq!(code(bob.declare("_x").await), ErrorCode::ReservedTopicName);
    assert_eq!(
        code(bob.subscribe("t2").await),
        ErrorCode::TopicDoesNotExist
    );
    assert_eq!(code(bob.unsubscribe("t1").await), ErrorCode::NotSubscribed);
    let foreign = bob.publish_acked("t1", "x").await;
    assert_eq!(code(foreign), ErrorCode::NotAPublisher);
    let too_large = alice.publish_acked("t1", vec![0; alice.max_data_bytes() + 1]);
    assert_eq!(code(too_large.await), ErrorCode::LimitExceeded);
    alice.publish_acked("t1", "x").await.unwrap();
    assert_eq!(ids(bob.list().await), ["t1"]);
}

pub async fn publishers_on_every_broker_each_keep_their_order(rig: Rig) {
    const EACH: u32 = 100;
    let (bob, mut events) = rig.connect(2, "bob").await;
    bob.subscribe(Subscription::new("log").wait())
        .await
        .unwrap();
    let mut publishers = JoinSet::new();
    for at in 0..3 {
        let (client, _) = rig.connect(at, &format!("p{at}")).await;
        publishers.spawn(async move {
            client.declare("log").await.unwrap();
            for number in 0..EACH {
                let sent = client.publish_acked("log", number.to_be_bytes()).await;
                sent.unwrap();
            }
        });
    }
    let mut next = HashMap::<String, u32>::new();
    for _ in 0..3 * EACH {
        let got = message(&mut events).await;
        let expected = next.entry(got.publisher().to_owned()).or_default();
        assert_eq!(got.data(), expected.to_be_bytes());
        *expected += 1;
    }
    assert!(next.values().eq([&EACH; 3]));
    publishers.join_all().await;
}

pub async fn patterns_keys_and_groups_choose_the_messages(rig: Rig) {
    let (alice, _) = rig.connect(0, "alice").await;
    alice.declare("oven/heat").await.unwrap();
    let (bob, mut filtered) = rig.connect(0, "bob").await;
    let by_key = Subscription::new("oven/+").key("odd");
    bob.subscribe(by_key).await.unwrap();
    let mut members = Vec::new();
    for at in [1, 2] {
        let (member, events) = rig.connect(at, "worker").await;
        let shared = Subscription::new("oven/heat").group("workers");
        member.subscribe(shared).await.unwrap();
        members.push(events);
    }
    for number in 0..10_u8 {
        let data = [number];
        let sent = Publish::new("oven/heat", &data).key(["even", "odd"][usize::from(number % 2)]);
        alice.send_acked(&sent).await.unwrap();
    }
    for number in [1, 3, 5, 7, 9] {
        assert_eq!(message(&mut filtered).await.data(), [number]);
    }
    let mut shared = Vec::new();
    for events in &mut members {
        for _ in 0..5 {
            shared.push(message(events).await.data()[0]);
        }
    }
    shared.sort_unstable();
    assert!(shared.into_iter().eq(0..10));
}

pub async fn a_request_gets_its_reply(rig: Rig) {
    let (client, _) = rig.connect(0, "client").await;
    let unheard = client.request("upper", "hello", DEADLINE).await;
    assert_eq!(code(unheard), ErrorCode::NoSubscribers);
    let (server, mut requests) = rig.connect(2, "server").await;
    let service = Subscription::new("upper").wait();
    server.subscribe(service).await.unwrap();
    let serve = async {
        let request = message(&mut requests).await;
        let upper = request.data().to_ascii_uppercase();
        server.reply(&request, upper).await.unwrap();
    };
    let (reply, ()) = tokio::join!(client.request("upper", "hello", DEADLINE), serve);
    assert_eq!(reply.unwrap().data(), b"HELLO");
}

pub async fn a_long_listing_is_whole(rig: Rig) {
    let (alice, _) = rig.connect(0, "alice").await;
    let expected: Vec<_> = (0..500).map(|number| format!("t{number:03}")).collect();
    let mut creates = JoinSet::new();
    for id in expected.clone() {
        let alice = alice.clone();
        creates.spawn(async move { alice.create(&id, &"name".repeat(50)).await.unwrap() });
    }
    creates.join_all().await;
    let (bob, _) = rig.connect(1, "bob").await;
    assert_eq!(ids(bob.list().await), expected);
}

pub async fn a_client_that_leaves_takes_its_topics_and_subscriptions(rig: Rig) {
    let (alice, _) = rig.connect(0, "alice").await;
    let (bob, mut events) = rig.connect(1, "bob").await;
    alice.create("hers", "Hers").await.unwrap();
    bob.create("his", "His").await.unwrap();
    alice.subscribe("his").await.unwrap();
    bob.subscribe("hers").await.unwrap();
    alice.publish("hers", "bye").await.unwrap();
    drop(alice);
    assert_eq!(message(&mut events).await.data(), b"bye");
    assert_eq!(notice(&mut events).await.kind, NoticeKind::PublisherGone);
    wait_for_subscribers(&bob, "his", 0).await;
    assert_eq!(ids(bob.list().await), ["his"]);
}

pub async fn a_stopping_broker_delivers_what_it_took_and_says_so(mut rig: Rig) {
    let (alice, _) = rig.connect(2, "alice").await;
    let (bob, mut events) = rig.connect(2, "bob").await;
    alice.declare("log").await.unwrap();
    bob.subscribe("log").await.unwrap();
    alice.publish_acked("log", "last").await.unwrap();
    rig.stop(2).await;
    assert_eq!(message(&mut events).await.data(), b"last");
    let reason = next_is!(&mut events, Event::ConnectionLost { reason, .. } => reason);
    assert!(reason.to_string().contains("shutting down"), "{reason}");
}

pub async fn a_client_of_a_killed_broker_carries_on_at_another(mut rig: Rig) {
    let (alice, _) = rig.connect(0, "alice").await;
    alice.create("t1", "News").await.unwrap();
    let both = Options::new("bob")
        .endpoint(rig.endpoint(2))
        .endpoint(rig.endpoint(1));
    let (bob, mut events) = both.connect().await.unwrap();
    bob.subscribe("t1").await.unwrap();
    rig.kill(2);
    next_is!(&mut events, Event::ConnectionLost { .. });
    while !matches!(event(&mut events).await, Event::ConnectionRestored { .. }) {}
    alice.publish_acked("t1", "again").await.unwrap();
    assert_eq!(message(&mut events).await.data(), b"again");
}

pub async fn wait_for_subscribers(client: &Client, id: &str, count: u32) {
    while client.get_topics(id).await.unwrap()[0].subscribers != count {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
