//! The client library against a scripted broker: what it sends, and what it makes of each fault.

use std::time::Duration;

use bytes::Bytes;
use tokio::join;
use trefoil_client::{Client, Error, Event, NoticeKind, Subscription};
use trefoil_proto::bus::{self, CommandType::*, ErrorCode};

use crate::client_script::{Answer, Ask, Peer, options, start};
use crate::client_support::{event, ids, message, next_is, notice, soon};
use crate::harness::wire::{frame, topic};
use crate::harness::{free_port, local};

async fn lose_publisher(peer: &mut Peer, id: &str) {
    let notice = bus::Notice {
        kind: bus::notice::Kind::BrokerLost.into(),
        topic: Some(topic(id)),
        ends_subscription: true,
        may_return: true,
        missed: 0,
    };
    peer.send(0, Answer::Notice(notice)).await;
}

#[tokio::test]
async fn calls_are_pipelined_and_pages_joined_in_any_order() {
    let (client, _events, mut peer, _listener) = start(options()).await;
    let (all, one, ()) = join!(client.list(), client.get_topics("x"), async {
        let (list, _) = peer.command(GetAllTopics).await;
        let (get, _) = peer.command(GetTopics).await;
        peer.topics(list, vec![topic("a")], true).await;
        peer.topics(get, vec![topic("x")], false).await;
        peer.topics(list, vec![topic("b")], false).await;
    });
    assert_eq!(ids(all), ["a", "b"]);
    assert_eq!(ids(one), ["x"]);
}

#[tokio::test]
async fn unknown_frames_and_fields_are_passed_over_and_garbage_ends_the_connection() {
    let (_client, mut events, mut peer, _listener) = start(options().reconnect(false)).await;
    peer.deliver(topic("t"), "first".into()).await;
    peer.write(&frame(&[12 << 3 | 2, 1, 0])).await;
    let mut described = topic("t");
    described.subscribers = 3;
    peer.deliver(described, "second".into()).await;
    peer.write(&frame(&[2 << 3 | 2, 9, 1])).await;

    assert_eq!(message(&mut events).await.data(), b"first");
    let second = message(&mut events).await;
    assert_eq!((second.topic_name(), second.data()), ("t", &b"second"[..]));
    next_is!(&mut events, Event::ConnectionLost { .. });
    next_is!(&mut events, Event::Closed(Error::Protocol(_)));
    assert!(soon(events.next()).await.is_none());
}

#[tokio::test]
async fn what_the_broker_cannot_take_is_refused_before_it_is_sent() {
    let (client, _events, mut peer, _listener) = start(options()).await;
    let error = client.publish("t", [0; 1001]).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "1001 bytes is over the broker's limit of 1000"
    );
    let long = client.create("t", &"n".repeat(100_000)).await;
    assert!(matches!(long, Err(Error::TooLarge { .. })));
    let grouped = client.subscribe(Subscription::new("t").group("g")).await;
    assert_eq!(grouped, Err(Error::Unsupported("groups")));

    client.publish("t", [0; 1000]).await.unwrap();
    assert_eq!(peer.published().await.1.len(), 1000);
}

#[tokio::test]
async fn an_unreachable_broker_is_named() {
    let address = local(free_port());
    let error = Client::connect(&address, "alice").await.unwrap_err();
    assert!(matches!(&error, Error::Unreachable(text) if text.contains(&address)));
}

#[tokio::test]
async fn a_silent_broker_is_sent_heartbeats_and_then_left() {
    let options = options().timeout(Duration::from_millis(600));
    let (_client, mut events, mut peer, mut listener) = start(options).await;
    assert_eq!(peer.handshake.timeout_ms, 600);
    assert!(matches!(peer.next().await, (_, Ask::Heartbeat(_))));
    let reason = next_is!(&mut events, Event::ConnectionLost { reason, .. } => reason);
    assert!(reason.to_string().contains("silent"), "{reason}");
    let again = listener.accept().await;
    assert_eq!(again.handshake.instance, peer.handshake.instance);
}

#[tokio::test]
async fn a_pause_of_its_own_is_not_taken_for_silence() {
    let options = options().timeout(Duration::from_millis(900));
    let (_client, mut events, mut peer, _listener) = start(options.event_buffer_bytes(1)).await;
    peer.deliver(topic("t"), "unread".into()).await;
    // Six heartbeats span two timeouts.
    for _ in 0..6 {
        assert!(matches!(peer.next().await, (_, Ask::Heartbeat(_))));
    }
    peer.deliver(topic("t"), "later".into()).await;
    assert_eq!(message(&mut events).await.data(), b"unread");
    assert_eq!(message(&mut events).await.data(), b"later");
}

#[tokio::test]
async fn an_answer_behind_a_flood_arrives_and_what_was_skipped_is_counted() {
    const SENT: u64 = 400;
    let (client, mut events, mut peer, _listener) = start(options()).await;
    let data = Bytes::from(vec![0; 100_000]);
    let (pinged, ()) = join!(client.ping(), async {
        let id = peer.ping().await;
        for _ in 0..SENT {
            peer.deliver(topic("t"), data.clone()).await;
        }
        peer.ack(id).await;
    });
    pinged.unwrap();
    let mut received = 0;
    let missed = loop {
        match event(&mut events).await {
            Event::Message(_) => received += 1,
            Event::Notice(notice) if notice.kind == NoticeKind::Missed => break notice.missed,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(received + missed, SENT);
    assert!((330..360).contains(&received), "{received} were kept");
}

#[tokio::test]
async fn after_a_crash_commands_are_repeated_and_publishes_are_not() {
    let (client, mut events, mut peer, mut listener) = start(options()).await;
    client.publish("t", "unacknowledged").await.unwrap();
    let (acked, listed, mut peer) =
        join!(client.publish_acked("t", "acked"), client.list(), async {
            peer.published().await;
            peer.published().await;
            peer.command(GetAllTopics).await;
            drop(peer);
            let mut peer = listener.accept().await;
            peer.grant(GetAllTopics).await;
            peer
        });
    assert_eq!(acked, Err(Error::Interrupted));
    assert_eq!(listed.unwrap().len(), 1);
    assert!(next_is!(&mut events, Event::ConnectionLost { publishes_lost, .. } => publishes_lost));
    for expected in [Err(Error::PublishesLost), Ok(())] {
        let (flushed, ()) = join!(client.flush(), async {
            let id = peer.ping().await;
            peer.ack(id).await;
        });
        assert_eq!(flushed, expected);
    }
}

#[tokio::test]
async fn after_an_orderly_stop_an_unanswered_publish_is_sent_again() {
    let (client, mut events, mut peer, mut listener) = start(options()).await;
    client.publish("t", "confirmed").await.unwrap();
    peer.published().await;
    let id = peer.ping().await;
    peer.ack(id).await;
    let (acked, _peer) = join!(client.publish_acked("t", "again"), async {
        peer.published().await;
        peer.error(0, ErrorCode::Unavailable).await;
        let mut peer = listener.accept().await;
        let (id, data) = peer.published().await;
        assert_eq!(data, "again");
        peer.ack(id).await;
        peer
    });
    assert_eq!(acked, Ok(()));
    assert!(!next_is!(&mut events, Event::ConnectionLost { publishes_lost, .. } => publishes_lost));
}

#[tokio::test]
async fn buffered_publishes_wait_until_the_topic_is_had_back() {
    let (client, mut events, mut peer, mut listener) = start(options()).await;
    for id in ["kept", "taken"] {
        join!(client.create(id, "News"), peer.grant(CreateTopics))
            .0
            .unwrap();
    }
    drop(peer);
    next_is!(&mut events, Event::ConnectionLost { .. });
    client.publish("kept", "meanwhile").await.unwrap();

    let mut peer = listener.accept().await;
    peer.deny(CreateTopics, ErrorCode::TopicExists).await;
    peer.deny(CreateTopics, ErrorCode::NotAllowed).await;
    let asked = peer.grant(CreateTopics).await;
    assert_eq!((&*asked.id, &*asked.name), ("kept", "News"));
    assert_eq!(peer.published().await.1, "meanwhile");
    assert_eq!(
        next_is!(&mut events, Event::TopicLost { topic, .. } => topic.id),
        "taken"
    );
    next_is!(&mut events, Event::ConnectionRestored { .. });
}

#[tokio::test]
async fn a_topic_that_may_return_is_awaited_by_its_owner_until_unsubscribed() {
    let (client, mut events, mut peer, mut listener) = start(options()).await;
    join!(client.subscribe("t"), peer.grant(SubTopics))
        .0
        .unwrap();
    lose_publisher(&mut peer, "t").await;
    assert!(notice(&mut events).await.may_return);
    peer.deny(SubTopics, ErrorCode::TopicDoesNotExist).await;
    assert_eq!(peer.grant(SubTopics).await.owner, 7);
    next_is!(&mut events, Event::Resubscribed { .. });

    lose_publisher(&mut peer, "t").await;
    notice(&mut events).await;
    let (retry, _) = peer.command(SubTopics).await;
    let (ended, ()) = join!(client.unsubscribe("t"), async {
        let (id, _) = peer.command(UnsubTopics).await;
        peer.error(retry, ErrorCode::TopicDoesNotExist).await;
        peer.error(id, ErrorCode::NotSubscribed).await;
    });
    assert_eq!(ids(ended), ["t"]);
    assert_eq!(notice(&mut events).await.kind, NoticeKind::Unsubscribed);

    // Whatever it still wanted, it would ask a new broker for first.
    drop(peer);
    let mut peer = listener.accept().await;
    join!(client.list(), peer.grant(GetAllTopics)).0.unwrap();
}

#[tokio::test]
async fn with_no_broker_calls_fail_as_unavailable_and_then_the_client_gives_up() {
    let options = options().give_up_after(Duration::from_secs(9));
    let (client, mut events, peer, listener) = start(options).await;
    drop((peer, listener));
    next_is!(&mut events, Event::ConnectionLost { .. });
    let flood = async {
        loop {
            if let Err(error) = client.publish("t", [0; 1000]).await {
                return error;
            }
        }
    };
    let (listed, flooded) = soon(async { join!(client.list(), flood) }).await;
    assert_eq!(
        (listed, flooded),
        (Err(Error::Unavailable), Error::Unavailable)
    );
    next_is!(&mut events, Event::Closed(Error::Unreachable(_)));
    assert!(matches!(client.list().await, Err(Error::Unreachable(_))));
    assert_eq!(client.close().await, Err(Error::PublishesLost));
}

#[tokio::test]
async fn dropping_every_handle_sends_what_is_buffered_and_says_goodbye() {
    let (client, events, mut peer, _listener) = start(options()).await;
    client.publish("t", "last").await.unwrap();
    drop((client, events));
    assert_eq!(peer.published().await.1, "last");
    assert!(matches!(peer.next().await, (_, Ask::Goodbye(_))));
    assert!(peer.any().await.is_none());
}
