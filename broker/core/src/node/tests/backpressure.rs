//! Who waits for a reader that is behind, and what it is told when nobody does.

use std::time::Duration;

use super::Rig;
use crate::NodeLimits;
use crate::model::*;
use crate::rig::*;

static KILOBYTE: [u8; 1000] = [0; 1000];

fn small_budget() -> Rig {
    Rig::with(&NodeLimits {
        outbound_bytes: 10_000,
        ..NodeLimits::default()
    })
}

/// Publishes until the publisher has to wait, and counts what was taken.
fn fill(rig: &mut Rig, writer: Client, topic: &str) -> usize {
    (0..100)
        .take_while(|_| rig.publish(writer, topic, "", &KILOBYTE[..]))
        .count()
}

#[test]
fn a_full_reader_holds_only_its_own_publishers_on_any_broker() {
    for node in [0, 1] {
        let mut rig = small_budget();
        let (writer, other_writer) = (rig.client(0, &create("t")), rig.client(0, &create("other")));
        let (reader, other_reader) = (
            rig.client(node, &subscribe("t")),
            rig.client(node, &subscribe("other")),
        );
        assert_eq!(fill(&mut rig, writer, "t"), 10);
        assert!(rig.publish(other_writer, "other", "", "flows"));
        assert_eq!(rig.read(other_reader), [data("flows")]);
        assert_eq!(rig.read(reader).len(), 10);
        rig.flow();
        assert_eq!(fill(&mut rig, writer, "t"), 10);
    }
}

#[test]
fn a_stalled_reader_is_told_exactly_what_it_missed_and_is_trusted_again_after_a_minute() {
    let mut rig = small_budget();
    let writer = rig.client(0, &create("t"));
    let reader = rig.client(1, &subscribe("t"));
    fill(&mut rig, writer, "t");
    rig.pass(Duration::from_millis(2200));
    assert_eq!(fill(&mut rig, writer, "t"), 100);
    assert_eq!(
        rig.read(reader)[10..],
        [Heard::Notice(NoticeKind::Missed(100), false)]
    );
    assert_eq!(rig.nodes[1].router().counters().drops, 100);
    rig.pass(Duration::from_secs(61));
    assert_eq!(fill(&mut rig, writer, "t"), 10);
}

fn subscribe_lossily(topic: &str) -> Command {
    let options = SubscribeOptions {
        lossy: true,
        ..Default::default()
    };
    Command::Subscribe(by_id(topic), options)
}

#[test]
fn one_large_message_does_not_make_a_lossy_subscription_skip_but_two_do() {
    static LARGE: [u8; 10_000] = [0; 10_000];
    let mut rig = small_budget();
    let writer = rig.client(0, &create("t"));
    let reader = rig.client(1, &subscribe_lossily("t"));
    for payload in [&LARGE[..], b"small", &LARGE, b"skipped"] {
        assert!(rig.publish(writer, "t", "", payload));
    }
    let heard = rig.read(reader);
    assert_eq!(heard[1], data("small"));
    assert_eq!(heard[3..], [Heard::Notice(NoticeKind::Missed(1), false)]);
}

#[test]
fn a_lossy_subscription_holds_nobody_back() {
    let mut rig = small_budget();
    let writer = rig.client(0, &create("t"));
    let reader = rig.client(1, &subscribe_lossily("t"));
    assert_eq!(fill(&mut rig, writer, "t"), 100);
    rig.ask(writer, &Command::Delete(by_id("t")));
    let notices = [
        Heard::Notice(NoticeKind::Missed(95), false),
        Heard::Notice(NoticeKind::Ended(Ending::Deleted), true),
    ];
    assert_eq!(rig.read(reader)[5..], notices);
}

#[test]
fn at_the_overall_budget_the_largest_backlog_stalls_at_once() {
    let mut rig = Rig::with(&NodeLimits {
        total_outbound_bytes: 40_000,
        ..NodeLimits::default()
    });
    let writer = rig.client(0, &create("t"));
    let (stuck, healthy) = (
        rig.client(0, &subscribe("t")),
        rig.client(0, &subscribe("t")),
    );
    for _ in 0..100 {
        assert!(rig.publish(writer, "t", "", &KILOBYTE[..]));
        assert!(matches!(rig.read(healthy)[..], [Heard::Data(_)]));
    }
    let heard = rig.read(stuck);
    assert!(heard.len() < 40);
    assert_eq!(
        heard.last(),
        Some(&Heard::Notice(
            NoticeKind::Missed(101 - heard.len() as u64),
            false
        ))
    );
}

#[test]
fn listings_that_are_never_read_count_against_the_overall_budget() {
    let mut rig = Rig::with(&NodeLimits {
        total_outbound_bytes: 5 << 20,
        ..NodeLimits::default()
    });
    let topics = (0..2000).map(|number| NewTopic {
        id: id(&number.to_string()),
        name: "n".repeat(1000),
    });
    let (topics, watch) = (topics.collect(), false);
    let healthy = rig.client(0, &Command::Create { topics, watch });
    let stuck = [(); 5].map(|()| {
        let client = rig.connect(0);
        rig.start(client, &Command::ListTopics);
        let sinks = rig.nodes[0].sinks_mut();
        let taken = sinks.take_load(client.1, Duration::ZERO, &mut Vec::new());
        assert_eq!(taken, Ok(()));
        client.1
    });
    let listing = rig.ask(healthy, &Command::ListTopics);
    assert!(matches!(listing, Reply::Listing(topics) if topics.len() == 2000));
    let sinks = rig.nodes[0].sinks();
    assert_eq!(stuck.iter().filter(|&&id| sinks.is_open(id)).count(), 1);
}
