//! The client library when real brokers die, stop and restart.

use std::time::Duration;

use trefoil_client::{Endpoint, Event, Events, NoticeKind, Options, Subscription};

use crate::client_support::{connect, event, ids, message, next_is, notice};
use crate::harness::{DEADLINE, Network, Proxy, Server};

/// Waits out one loss of the connection, and returns the new broker.
async fn moved(events: &mut Events) -> String {
    next_is!(events, Event::ConnectionLost { .. });
    next_is!(events, Event::ConnectionRestored { broker, .. } => broker)
}

#[tokio::test]
async fn a_publisher_moves_on_and_its_subscriber_elsewhere_picks_the_topic_up() {
    for orderly in [false, true] {
        let mut network = Network::start(3);
        let (alice, mut alices) = connect(&network[0], "alice").await;
        let (bob, mut bobs) = connect(&network[1], "bob").await;
        let id = alice.create("", "News").await.unwrap().id;
        bob.subscribe(&id).await.unwrap();
        alice.publish_acked(&id, "before").await.unwrap();
        if orderly {
            assert!(network[0].terminate().success());
        }
        assert_eq!(message(&mut bobs).await.data(), b"before");
        network[0].kill();

        assert_ne!(moved(&mut alices).await, network[0].address());
        let lost = notice(&mut bobs).await;
        assert!(lost.may_return && lost.ends_subscription, "{lost:?}");
        assert_eq!(
            next_is!(&mut bobs, Event::Resubscribed { topic, .. } => topic.id),
            id
        );
        alice.publish(&id, "after").await.unwrap();
        assert_eq!(message(&mut bobs).await.data(), b"after");
    }
}

#[tokio::test]
async fn a_subscriber_leaves_a_frozen_broker_and_keeps_its_filter() {
    let mut network = Network::start(2);
    let (alice, _) = connect(&network[0], "alice").await;
    let options = Options::new("bob").timeout(Duration::from_secs(2));
    let endpoint: Endpoint = network[1].address().parse().unwrap();
    let (bob, mut events) = options.endpoint(endpoint).connect().await.unwrap();
    alice.create("t1", "News").await.unwrap();
    bob.subscribe(Subscription::new("t1").key("k"))
        .await
        .unwrap();
    network[1].freeze();

    next_is!(&mut events, Event::ConnectionLost { .. });
    next_is!(&mut events, Event::Resubscribed { .. });
    next_is!(&mut events, Event::ConnectionRestored { .. });
    alice.publish("t1", "no key").await.unwrap();
    let keyed = trefoil_client::Publish::new("t1", "keyed").key("k");
    alice.send(&keyed).await.unwrap();
    assert_eq!(message(&mut events).await.data(), b"keyed");
}

#[tokio::test]
async fn everything_is_as_before_once_a_lone_broker_has_restarted() {
    let mut broker = Server::broker(&[]);
    let (alice, mut alices) = connect(&broker, "alice").await;
    let (bob, mut bobs) = connect(&broker, "bob").await;
    alice.create("owned", "News").await.unwrap();
    alice.create("deleted", "Old").await.unwrap();
    alice.delete("deleted").await.unwrap();
    alice.declare("open").await.unwrap();
    for id in ["owned", "open", "jobs/#"] {
        bob.subscribe(id).await.unwrap();
    }
    alice.request("nobody", "", DEADLINE).await.unwrap_err();
    broker.restart();

    moved(&mut alices).await;
    let mut again = Vec::new();
    while again.len() < 3 {
        if let Event::Resubscribed { topic, .. } = event(&mut bobs).await {
            again.push(topic.id);
        }
    }
    again.sort();
    assert_eq!(again, ["jobs/#", "open", "owned"]);
    assert_eq!(ids(alice.publications().await), ["open", "owned"]);
    let (reply, ()) = tokio::join!(alice.request("jobs/1", "", DEADLINE), async {
        loop {
            if let Event::Message(request) = event(&mut bobs).await {
                return bob.reply(&request, "done").await.unwrap();
            }
        }
    });
    assert_eq!(reply.unwrap().data(), b"done");
}

#[tokio::test]
async fn an_owner_whose_old_connection_lingers_has_its_topic_again() {
    let broker = Server::broker(&[]);
    let proxy = Proxy::to(broker.port());
    let connected = trefoil_client::Client::connect(&proxy.address(), "alice").await;
    let (alice, mut events) = connected.unwrap();
    alice.create("t1", "News").await.unwrap();
    proxy.half_close();
    moved(&mut events).await;
    alice.publish_acked("t1", "mine").await.unwrap();
}

#[tokio::test]
async fn a_strangers_topic_with_the_same_id_is_not_picked_up() {
    let mut network = Network::start(2);
    let endpoint: Endpoint = network[0].address().parse().unwrap();
    let options = Options::new("alice").reconnect(false).endpoint(endpoint);
    let (alice, _) = options.connect().await.unwrap();
    let (bob, mut events) = connect(&network[1], "bob").await;
    alice.create("t1", "News").await.unwrap();
    bob.subscribe("t1").await.unwrap();
    network[0].kill();
    assert_eq!(notice(&mut events).await.kind, NoticeKind::BrokerLost);

    let (stranger, _) = connect(&network[1], "alice").await;
    stranger.create("t1", "News").await.unwrap();
    // The metrics tick each second, and the subscriber tries several times in that time.
    bob.subscribe("_metrics").await.unwrap();
    for _ in 0..2 {
        assert_eq!(message(&mut events).await.topic_id(), "_metrics");
    }
    assert_eq!(stranger.publications().await.unwrap()[0].subscribers, 0);
}

#[tokio::test]
async fn a_directory_leads_to_a_broker_and_later_to_one_that_is_new() {
    let directory = Server::directory(&[]);
    let mut first = Network::through(&directory, 1);
    let (alice, mut events) = connect(&directory, "alice").await;
    alice.create("t1", "News").await.unwrap();
    assert_eq!(first[0].client("bob").list().len(), 1);

    first[0].kill();
    let second = Server::broker(&["-d", &directory.address(), "--network", first.name()]);
    assert_eq!(moved(&mut events).await, second.address());
    assert_eq!(second.client("bob").list().len(), 1);
}
