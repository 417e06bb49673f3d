//! Memory topics: cursors, the cap, and the collector.

use std::time::Duration;

use super::Rig;
use trefoil_core::model::*;
use trefoil_core::rig::*;

static KILOBYTE: [u8; 1000] = [0; 1000];

fn store(topic: &str, retention_s: u64, max_bytes: usize) -> Command {
    let memory = Some(MemoryLimits {
        retention: Duration::from_secs(retention_s),
        max_bytes,
    });
    Command::Declare {
        ids: vec![id(topic)],
        watch: false,
        memory,
    }
}

fn from_oldest(topic: &str) -> Command {
    Command::Subscribe(
        by_id(topic),
        SubscribeOptions {
            from_oldest: true,
            ..Default::default()
        },
    )
}

/// All that a client hears, as it reads and gives credit again.
fn drain(rig: &mut Rig, client: Client) -> Vec<Heard> {
    let mut heard = Vec::new();
    loop {
        rig.flow();
        match rig.read(client) {
            more if more.is_empty() => return heard,
            more => heard.extend(more),
        }
    }
}

fn kept(rig: &mut Rig, topic: &str) -> usize {
    let late = rig.connect(2);
    rig.start(late, &from_oldest(topic));
    let count = drain(rig, late).len() - 1;
    rig.nodes[2].node.disconnect(late.1);
    rig.flow();
    count
}

#[test]
fn a_consumer_starts_at_the_end_or_at_the_oldest_kept_on_any_broker() {
    let mut rig = Rig::new();
    let producers = [
        rig.client(0, &store("m", 60, 1 << 20)),
        rig.client(1, &declare("m")),
    ];
    rig.publish(producers[1], "m", "", "old");
    for node in 0..3 {
        let (new_only, all) = (rig.client(node, &subscribe("m")), rig.connect(node));
        rig.start(all, &from_oldest("m"));
        assert_eq!(drain(&mut rig, all)[1], data("old"));
        rig.publish(producers[node % 2], "m", "", "new");
        assert_eq!(drain(&mut rig, new_only), [data("new")]);
        assert_eq!(drain(&mut rig, all), [data("new")]);
    }
}

#[test]
fn a_message_goes_only_when_it_is_old_and_read_by_every_consumer() {
    let mut rig = Rig::new();
    let producer = rig.client(0, &store("m", 5, 1 << 20));
    let slow = rig.client(1, &subscribe("m"));
    (0..500).for_each(|_| assert!(rig.publish(producer, "m", "", &KILOBYTE[..])));
    rig.pass(Duration::from_secs(4));
    assert_eq!(kept(&mut rig, "m"), 500, "nothing is old yet");
    rig.pass(Duration::from_secs(2));
    assert!(
        kept(&mut rig, "m") > 250,
        "the slow consumer has had room for only a few"
    );
    assert_eq!(
        drain(&mut rig, slow),
        vec![Heard::Data(KILOBYTE[..].into()); 500]
    );
    rig.pass(Duration::from_secs(1));
    assert_eq!(kept(&mut rig, "m"), 0);
}

#[test]
fn at_the_cap_producers_wait_on_any_broker_and_nothing_is_dropped() {
    for node in [0, 1] {
        let mut rig = Rig::new();
        rig.client(0, &store("m", 0, 50_000));
        let (producer, consumer) = (
            rig.client(node, &declare("m")),
            rig.client(2, &subscribe("m")),
        );
        let mut sent = 0;
        for _ in 0..100 {
            sent += (0..100)
                .take_while(|_| rig.publish(producer, "m", "", &KILOBYTE[..]))
                .count();
            rig.pass(Duration::from_millis(100));
        }
        assert!((100..250).contains(&sent), "{sent}");
        assert_eq!(
            drain(&mut rig, consumer),
            vec![Heard::Data(KILOBYTE[..].into()); sent]
        );
        rig.pass(Duration::from_millis(100));
        assert!(rig.publish(producer, "m", "", "again"));
    }
}

#[test]
fn a_topic_whose_home_is_lost_does_not_linger_as_an_open_one_for_its_producers() {
    let mut rig = Rig::new();
    rig.client(0, &store("m", 60, 1 << 20));
    rig.client(1, &declare("m"));
    let (home, now) = (rig.nodes[0].node.id(), rig.now.uptime);
    let first_to_notice = &mut rig.nodes[2];
    assert_eq!(first_to_notice.node.catalogue().publishers(&id("m")), 2);
    first_to_notice.node.mesh_mut().lose(home, "it has died");
    first_to_notice.settle(now);
    assert_eq!(first_to_notice.node.catalogue().holder(&id("m")), None);
}

#[test]
fn crossing_declarations_of_one_memory_topic_all_succeed_and_share_it() {
    let mut rig = Rig::new();
    let producers = [0, 1, 2].map(|node| rig.connect(node));
    producers
        .iter()
        .for_each(|&producer| rig.start(producer, &store("m", 60, 1 << 20)));
    rig.flow();
    for producer in producers {
        assert!(matches!(
            rig.read(producer)[..],
            [Heard::Reply(Reply::Topics(_))]
        ));
        rig.publish(producer, "m", "", "one");
    }
    assert_eq!(kept(&mut rig, "m"), 3);
}

#[test]
fn a_delete_at_any_broker_comes_after_all_that_was_stored() {
    for node in [0, 1] {
        let mut rig = Rig::new();
        let producer = rig.client(0, &store("m", 60, 1 << 20));
        let consumer = rig.client(2, &subscribe("m"));
        (0..500).for_each(|_| assert!(rig.publish(producer, "m", "", &KILOBYTE[..])));
        let deleter = rig.client(node, &Command::Delete(by_id("m")));
        assert_eq!(
            rig.ask(deleter, &Command::ListTopics),
            Reply::Listing(Vec::new())
        );
        let deleted = NoticeKind::Ended(Ending::Deleted);
        assert_eq!(rig.read(consumer)[500..], [Heard::Notice(deleted, true)]);
        assert_eq!(rig.read(producer), [Heard::Notice(deleted, false)]);
    }
}

#[test]
fn a_consumer_that_also_has_a_pattern_gets_one_copy() {
    let mut rig = Rig::new();
    let producer = rig.client(0, &store("m", 60, 1 << 20));
    let (both, pattern_only) = (
        rig.client(1, &subscribe("m")),
        rig.client(1, &subscribe("#")),
    );
    rig.ask(both, &subscribe("#"));
    rig.publish(producer, "m", "", "once");
    assert_eq!(drain(&mut rig, both), [data("once")]);
    assert_eq!(drain(&mut rig, pattern_only), [data("once")]);
}

#[test]
fn an_empty_topic_that_nobody_uses_ends() {
    let mut rig = Rig::new();
    let producer = rig.client(0, &store("m", 100, 1 << 20));
    rig.publish(producer, "m", "", "left behind");
    rig.nodes[0].node.disconnect(producer.1);
    rig.pass(Duration::from_secs(90));
    assert_eq!(kept(&mut rig, "m"), 1);
    rig.pass(Duration::from_secs(80));
    let other = rig.connect(1);
    assert_eq!(
        rig.ask(other, &Command::ListTopics),
        Reply::Listing(Vec::new())
    );
}

#[test]
fn a_group_member_that_catches_up_does_not_lift_the_cap() {
    let mut rig = Rig::with(&trefoil_core::NodeLimits {
        outbound_bytes: 10_000,
        ..trefoil_core::NodeLimits::default()
    });
    rig.client(0, &store("m", 60, 25_000));
    let options = SubscribeOptions {
        group: Some("g".into()),
        ..Default::default()
    };
    let member = rig.client(0, &Command::Subscribe(by_id("m"), options));
    let producer = rig.client(1, &declare("m"));
    let mut sent = 0;
    for _ in 0..20 {
        // Several at a time, so that one burst fills both the member and the log.
        sent += (0..30)
            .map(|_| rig.offer(producer, "m", "", &KILOBYTE[..]).count)
            .sum::<usize>();
        drain(&mut rig, member);
    }
    assert_eq!(sent, 30);
}
