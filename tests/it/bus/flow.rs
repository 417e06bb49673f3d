//! What becomes of requests when a client is fast, slow or leaving, or its broker stops.

use std::io::Write;
use std::net::Shutdown;

use trefoil_client::{Event, NoticeKind, Options, Subscription};
use trefoil_proto::bus::CommandType::*;
use trefoil_proto::bus::notice::Kind;
use trefoil_proto::bus::{Handshake, Heartbeat};

use super::*;
use crate::client_support::event;
use crate::harness::{DEADLINE, Network, Signal, eventually_eq};

/// A client may send again what a stopping broker left unanswered only because of this.
#[test]
fn a_stopping_broker_has_acknowledged_exactly_what_it_delivers() {
    const BURST: u64 = 200;
    let mut network = Network::start(3);
    let mut alice = client(&network[0], command(CreateTopics, "t"));
    let mut bob = client(&network[2], command(SubTopics, "t"));
    let (mut sent, mut acknowledged) = (0, 0);
    let farewell = loop {
        if sent < acknowledged + 2 * BURST {
            let publish =
                |id: u64| wire::request(id, Ask::Data(wire::message("t", id.to_string())));
            let burst: Vec<_> = (sent + 1..=sent + BURST).flat_map(publish).collect();
            // It fails once the broker has closed, and the reason is then waiting to be read.
            let _ = alice.socket().write_all(&burst);
            sent += BURST;
            if sent == 5 * BURST {
                network[0].signal(Signal::TERM);
            }
        }
        let frame = alice.frame().expect("an Error precedes the close");
        match frame.payload {
            Some(Answer::Ack(_)) if frame.id == acknowledged + 1 => acknowledged += 1,
            Some(Answer::Err(error)) if frame.id == 0 => break error,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(farewell.code(), ErrorCode::Unavailable);
    assert_eq!(alice.frame(), None);
    (1..=acknowledged).for_each(|id| assert_eq!(bob.text(), id.to_string()));
    assert_eq!(bob.notice().kind(), Kind::BrokerLost);
}

#[test]
fn a_client_that_writes_faster_than_it_is_served_is_slowed_and_not_closed() {
    let broker = Server::broker(&["--max-inbound-total", "512KiB"]);
    let mut bob = broker.client("bob");
    bob.write(&wire::request(0, Ask::Heartbeat(Heartbeat {})).repeat(400_000));
    bob.assert_quiet();
}

#[test]
fn a_client_that_has_ended_its_input_is_not_taken_for_silent() {
    let mut network = Network::start(2);
    let mut alice = RawClient::dial(&network[0].address());
    network[1].freeze();
    alice.send(Ask::Handshake(Handshake {
        timeout_ms: 1000,
        ..wire::handshake("alice")
    }));
    alice.send(Ask::Command(command(CreateTopics, "t")));
    alice.send(Ask::Data(wire::message("t", "last words")));
    alice.socket().shutdown(Shutdown::Write).unwrap();
    let (mut beats, mut answered) = (0, Vec::new());
    while let Some(frame) = alice.read_any() {
        match frame.payload {
            Some(Answer::Err(error)) => panic!("{error:?}"),
            Some(Answer::Heartbeat(_)) => beats += 1,
            _ => answered.push(frame.id),
        }
        // The broker sends three within the timeout.
        if beats == 4 {
            network[1].thaw();
        }
    }
    answered.sort_unstable();
    assert_eq!(answered, [1, 2, 3]);
}

#[tokio::test]
async fn a_lossy_subscription_counts_what_it_skips_and_spares_the_clients_others() {
    const FLOOD: u64 = 400;
    let network = Network::with_args(3, &["--max-outbound", "1MiB"]);
    let options = Options::new("bob").timeout(2 * DEADLINE);
    let options = options.endpoint(
        network[2]
            .address()
            .parse::<trefoil_client::Endpoint>()
            .unwrap(),
    );
    let (bob, mut events) = options.connect().await.unwrap();
    let mut alice = network[0].client("alice");
    alice.on(PubTopics, &["flood", "vital"]).unwrap();
    bob.subscribe(Subscription::new("flood").lossy())
        .await
        .unwrap();
    bob.subscribe("vital").await.unwrap();

    // These calls block the runtime, so bob reads nothing meanwhile.
    (0..FLOOD).for_each(|_| alice.publish("flood", [0; 64 << 10]).unwrap());
    alice.publish("vital", "kept").unwrap();
    let mut meter = network[2].client("meter");
    let routed = || {
        measure(&mut meter, ["num_msgs.sent", "drops"])
            .iter()
            .sum::<f64>()
    };
    eventually_eq(routed, FLOOD as f64 + 1.0);

    let (mut got, mut missed) = (0, 0);
    loop {
        match event(&mut events).await {
            Event::Message(message) if message.topic_id() == "vital" => break,
            Event::Message(_) => got += 1,
            Event::Notice(notice) => {
                assert_eq!(
                    (notice.kind, &*notice.topic.id),
                    (NoticeKind::Missed, "flood")
                );
                missed += notice.missed;
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(missed > 0);
    assert_eq!(got + missed, FLOOD);
    assert_eq!(measure(&mut meter, ["drops"]), [missed as f64]);
}
