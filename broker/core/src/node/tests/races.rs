//! Events that fall into the short time that another takes.

use bytes::Bytes;

use super::Rig;
use crate::NodeLimits;
use crate::mesh::frames::Hello;
use crate::model::*;
use crate::rig::*;

#[test]
fn a_subscription_is_answered_with_its_own_topic_though_that_has_ended() {
    let mut rig = Rig::new();
    let owner = rig.client(0, &create("t"));
    let reader = rig.connect(1);
    rig.cut.push([1, 2]);
    rig.start(reader, &subscribe("t"));
    rig.flow();
    rig.publish(owner, "t", "", "last");
    rig.ask(owner, &Command::Delete(by_id("t")));
    rig.cut.clear();
    rig.flow();
    let heard = rig.read(reader);
    let [Heard::Reply(Reply::Topics(topics)), rest @ ..] = &heard[..] else {
        panic!("{heard:?}");
    };
    assert_eq!(topics[0].publisher.as_deref(), Some("tester"));
    assert_eq!(
        rest,
        [
            data("last"),
            Heard::Notice(NoticeKind::Ended(Ending::Deleted), true)
        ]
    );
}

#[test]
fn joining_a_quiet_group_beside_a_silent_peer_holds_nothing_back() {
    let mut rig = Rig::new();
    let writer = rig.client(0, &declare("busy"));
    let reader = rig.client(1, &subscribe("busy"));
    rig.cut.push([1, 2]);
    let options = SubscribeOptions {
        group: Some("g".into()),
        ..Default::default()
    };
    rig.start(reader, &Command::Subscribe(by_id("jobs/#"), options));
    rig.publish(writer, "busy", "", "now");
    assert_eq!(rig.read(reader), [data("now")]);
}

#[test]
fn a_skipped_message_is_reported_ahead_of_the_rest_of_its_batch() {
    let mut rig = Rig::with(&NodeLimits {
        outbound_bytes: 1024,
        ..NodeLimits::default()
    });
    let Client(_, writer) = rig.client(0, &declare("t"));
    let reader = rig.connect(0);
    for (key, lossy) in [("kept", false), ("spare", true)] {
        let options = SubscribeOptions {
            filter: Some(key.into()),
            lossy,
            ..Default::default()
        };
        rig.ask(reader, &Command::Subscribe(by_id("t"), options));
    }
    let source = Bytes::from(vec![b'x'; 200]);
    let mut batch = Batch::new(&source);
    for (key, length) in [
        ("kept", 200),
        ("kept", 200),
        ("kept", 200),
        ("spare", 2),
        ("kept", 1),
    ] {
        let message = Message {
            data: &source[..length],
            key: key.as_bytes(),
            headers: &[],
        };
        batch.push(b"t", Wishes::default(), message);
    }
    assert_eq!(rig.nodes[0].publish(writer, &batch, rig.now).count, 5);
    let missed = Heard::Notice(NoticeKind::Missed(1), false);
    let long = || Heard::Data(source.clone());
    assert_eq!(
        rig.read(reader),
        [long(), long(), long(), missed, data("x")]
    );
}

#[test]
fn a_broker_whose_successor_answers_before_its_link_ends_is_lost_with_that_link() {
    let mut rig = Rig::new();
    rig.client(1, &create("t"));
    let reader = rig.client(0, &subscribe("t"));
    let successor = Hello {
        id: BrokerId(7),
        ..hello(1, 0)
    };
    let node = &mut rig.nodes[0];
    node.mesh_mut()
        .answered(&address(1), 99, successor, rig.now.uptime);
    for ends in &rig.links {
        if let [(0, link), (1, _)] | [(1, _), (0, link)] = *ends {
            node.mesh_mut().closed(link);
        }
    }
    node.conclude(rig.now.uptime);
    assert_eq!(
        rig.read(reader),
        [Heard::Notice(NoticeKind::Ended(Ending::BrokerLost), true)]
    );
}
