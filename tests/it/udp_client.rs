//! The client library and the consoles over UDP, mostly through a lossy proxy.

use std::time::Duration;

use trefoil_client::{
    Client, Endpoint, Error, ErrorCode, Event, Events, NoticeKind, Options, Publish,
};

use crate::client_support::{code, connect, event, ids, message, next_is, notice, soon};
use crate::harness::{Console, DEADLINE, Network, Server, eventually_eq, free_port, local};
use crate::udp_proxy::LossyProxy;

fn udp(address: &str) -> Endpoint {
    Endpoint::udp(address.parse().unwrap())
}

async fn join(endpoint: Endpoint, name: &str) -> (Client, Events) {
    soon(Options::new(name).endpoint(endpoint).connect())
        .await
        .unwrap()
}

async fn drops(client: &Client) -> u32 {
    client.metrics().await.unwrap().get("drops").unwrap() as u32
}

async fn until_restored(events: &mut Events) {
    while !matches!(event(events).await, Event::ConnectionRestored { .. }) {}
}

#[tokio::test]
async fn commands_act_once_and_notices_arrive_once_at_a_fifth_lost() {
    let network = Network::start(3);
    let first = LossyProxy::start(&network[0], 1).await;
    let second = LossyProxy::start(&network[2], 2).await;
    let (alice, _) = join(first.endpoint(), "alice").await;
    let (bob, mut events) = join(second.endpoint(), "bob").await;
    for round in 0..15 {
        let id = format!("t{round}");
        alice.create(&id, "news").await.unwrap();
        assert_eq!(ids(bob.subscribe(&id).await), [id.as_str()]);
        alice.delete(&id).await.unwrap();
        let ended = notice(&mut events).await;
        assert_eq!((ended.kind, ended.topic.id), (NoticeKind::TopicDeleted, id));
    }
    let (id, name) = ("i".repeat(255), "n".repeat(1024));
    alice.create(&id, &name).await.unwrap();
    assert_eq!(bob.subscribe(&id).await.unwrap()[0].name, name);
    soon(alice.close()).await.unwrap();
    assert_eq!(notice(&mut events).await.kind, NoticeKind::PublisherGone);
    assert!(first.longest().max(second.longest()) < 1200);
}

#[tokio::test]
async fn every_message_arrives_in_order_or_is_missed_in_its_place_and_counted() {
    const COUNT: u32 = 3000;
    let broker = Server::broker(&[]);
    let proxy = LossyProxy::start(&broker, 3).await;
    let (alice, _) = join(proxy.endpoint(), "alice").await;
    let (bob, mut events) = join(proxy.endpoint(), "bob").await;
    let (carol, mut all) = connect(&broker, "carol").await;
    for id in ["a", "b"] {
        alice.declare(id).await.unwrap();
    }
    bob.subscribe("+").await.unwrap();
    carol.subscribe("+").await.unwrap();
    for number in 0..COUNT {
        alice.publish("a", number.to_string()).await.unwrap();
        alice.publish("b", number.to_string()).await.unwrap();
    }
    soon(alice.flush()).await.unwrap();
    for twice in 0..2 * COUNT {
        assert_eq!(
            message(&mut all).await.data(),
            (twice / 2).to_string().as_bytes()
        );
    }
    let (mut next, mut missed) = ([0, 0], 0);
    while next != [COUNT; 2] {
        match event(&mut events).await {
            Event::Message(message) => {
                let next = &mut next[usize::from(message.topic_id() == "b")];
                assert_eq!(message.data(), next.to_string().as_bytes());
                *next += 1;
            }
            Event::Notice(notice) if notice.kind == NoticeKind::Missed => {
                next[usize::from(notice.topic.id == "b")] += notice.missed as u32;
                missed += notice.missed as u32;
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(missed > 0 && missed < 2 * COUNT);
    assert_eq!(drops(&bob).await, missed);
    assert!(proxy.longest() < 1200);
}

#[tokio::test]
async fn a_lost_last_message_is_missed() {
    let broker = Server::broker(&[]);
    let proxy = LossyProxy::start(&broker, 4).await;
    let (alice, _) = connect(&broker, "alice").await;
    let (bob, mut events) = join(proxy.endpoint(), "bob").await;
    alice.declare("a").await.unwrap();
    bob.subscribe("a").await.unwrap();
    proxy.lose(100);
    alice.publish_acked("a", [0; 1000]).await.unwrap();
    soon(async {
        while proxy.longest() < 1000 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
    proxy.lose(0);
    let lost = notice(&mut events).await;
    assert_eq!((lost.kind, lost.missed), (NoticeKind::Missed, 1));
}

#[tokio::test]
async fn a_long_listing_arrives_whole() {
    let broker = Server::broker(&[]);
    let proxy = LossyProxy::start(&broker, 5).await;
    let expected: Vec<_> = (0..3000)
        .map(|number| format!("topic-{number:04}"))
        .collect();
    let mut owner = broker.client("owner");
    let all: Vec<_> = expected.iter().map(String::as_str).collect();
    owner
        .on(trefoil_proto::bus::CommandType::CreateTopics, &all)
        .unwrap();
    let (bob, _) = join(proxy.endpoint(), "bob").await;
    assert_eq!(ids(soon(bob.list()).await), expected);
    assert!(proxy.longest() < 1200);
}

#[tokio::test]
async fn what_cannot_fit_is_refused_on_the_way_in_and_missed_on_the_way_out() {
    let broker = Server::broker(&[]);
    let (alice, _) = connect(&broker, "alice").await;
    let (bob, mut events) = join(udp(&broker.address()), "bob").await;
    alice.declare("a").await.unwrap();
    bob.declare("a").await.unwrap();
    bob.subscribe("a").await.unwrap();
    let refused = bob.publish("a", [0; 1025]).await;
    assert!(matches!(refused, Err(Error::TooLarge { limit: 1024, .. })));
    let long_key = Publish::new("a", "x").key(&[0; 5000]);
    assert_eq!(
        code(bob.send_acked(&long_key).await),
        ErrorCode::LimitExceeded
    );
    for size in [1200, 1 << 20] {
        alice.publish("a", vec![0; size]).await.unwrap();
        alice.publish_acked("a", [1; 1024]).await.unwrap();
        let lost = notice(&mut events).await;
        assert_eq!((lost.kind, lost.missed), (NoticeKind::Missed, 1));
        assert_eq!(message(&mut events).await.data(), [1; 1024]);
    }
    assert_eq!(drops(&bob).await, 2);
}

#[tokio::test]
async fn a_client_subscribes_again_after_a_restart_that_is_faster_than_its_timeout() {
    let mut broker = Server::broker(&[]);
    // Behind the proxy no closed port shows, so only UNKNOWN_CLIENT can tell.
    let proxy = LossyProxy::start(&broker, 6).await;
    let options = Options::new("bob").timeout(10 * DEADLINE);
    let (bob, mut events) = options.endpoint(proxy.endpoint()).connect().await.unwrap();
    bob.subscribe("a/#").await.unwrap();
    broker.restart();
    let reason = next_is!(&mut events, Event::ConnectionLost { reason, .. } => reason);
    assert!(reason.to_string().contains("no longer knows"), "{reason}");
    until_restored(&mut events).await;
    assert_eq!(ids(bob.subscriptions().await), ["a/#"]);
}

#[tokio::test]
async fn a_client_moves_on_when_its_broker_stops() {
    let mut network = Network::start(2);
    let (alice, mut events) = join(udp(&network[0].address()), "alice").await;
    alice.create("t1", "news").await.unwrap();
    network[0].signal(crate::harness::Signal::TERM);
    let reason = next_is!(&mut events, Event::ConnectionLost { reason, .. } => reason);
    assert!(reason.to_string().contains("shutting down"), "{reason}");
    let broker = next_is!(&mut events, Event::ConnectionRestored { broker, .. } => broker);
    assert_eq!(broker, udp(&network[1].address()).to_string());
    assert_eq!(ids(alice.publications().await), ["t1"]);
}

#[tokio::test]
async fn a_publisher_that_is_cut_off_is_told_and_leaves_nothing_behind() {
    let broker = Server::broker(&[]);
    let proxy = LossyProxy::start(&broker, 7).await;
    proxy.lose(0);
    let options = Options::new("alice")
        .timeout(Duration::from_secs(2))
        .reconnect(false);
    let (alice, mut events) = options.endpoint(proxy.endpoint()).connect().await.unwrap();
    alice.create("t1", "news").await.unwrap();
    proxy.lose(100);
    alice.publish("t1", "x").await.unwrap();
    next_is!(
        &mut events,
        Event::ConnectionLost {
            publishes_lost: true,
            ..
        }
    );
    let mut watcher = broker.client("watcher");
    eventually_eq(|| watcher.list().len(), 0);
}

#[tokio::test]
async fn a_directory_refers_a_udp_client_and_a_closed_port_is_named() {
    let directory = Server::directory(&[]);
    let _network = Network::through(&directory, 1);
    let (alice, _) = join(udp(&directory.address()), "alice").await;
    assert_eq!(alice.max_data_bytes(), 1024);
    let nobody = Options::new("bob").endpoint(udp(&local(free_port())));
    let error = nobody.connect().await.err().unwrap().to_string();
    assert!(
        error.contains("(UDP)") && error.contains("refused"),
        "{error}"
    );
}

#[test]
fn both_consoles_speak_udp() {
    let broker = Server::broker(&[]);
    let mut alice = Console::start("publisher", &["alice", &broker.address(), "--udp"]);
    let mut bob = Console::start("subscriber", &["bob", &broker.address(), "--udp"]);
    alice.ask("create t1 news");
    bob.ask("sub t1");
    alice.ask("publish t1 hello");
    assert!(bob.line().contains("hello"));
    // Only a UDP subscriber misses this one.
    let mut carol = broker.client("carol");
    carol.create("t2", "large").unwrap();
    bob.ask("sub t2");
    carol.publish("t2", [b'x'; 2000]).unwrap();
    assert!(bob.line().contains("missed"));
}
