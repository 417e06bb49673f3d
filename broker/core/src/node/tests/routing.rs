//! Selectors, filters and groups.

use super::Rig;
use crate::model::*;
use crate::node::NodeOutput;
use crate::rig::*;

fn join(topic: &str, group: &str) -> Command {
    Command::Subscribe(
        by_id(topic),
        SubscribeOptions {
            group: Some(group.into()),
            ..Default::default()
        },
    )
}

#[test]
fn a_client_gets_one_copy_however_many_selectors_match() {
    let mut rig = Rig::new();
    let owner = rig.client(0, &create("a/b"));
    let reader = rig.client(1, &subscribe("a/b"));
    rig.ask(reader, &subscribe("a/+"));
    rig.ask(reader, &subscribe("#"));
    rig.publish(owner, "a/b", "", "once");
    assert_eq!(rig.read(reader), [data("once")]);
}

#[test]
fn a_pattern_outlives_its_topics() {
    let mut rig = Rig::new();
    let reader = rig.client(1, &subscribe("a/#"));
    for _ in 0..2 {
        let owner = rig.client(0, &create("a/b"));
        rig.offer(owner, "a/b", "", "last");
        rig.ask(owner, &Command::Delete(by_id("a/b")));
        assert_eq!(
            rig.read(reader),
            [
                data("last"),
                Heard::Notice(NoticeKind::Ended(Ending::Deleted), false)
            ]
        );
    }
}

#[test]
fn a_key_filter_passes_only_its_key() {
    let mut rig = Rig::new();
    let writer = rig.client(0, &declare("t"));
    let filtered = Command::Subscribe(
        by_id("t"),
        SubscribeOptions {
            filter: Some("k".into()),
            ..Default::default()
        },
    );
    let readers = [0, 1].map(|node| rig.client(node, &filtered));
    for (key, text) in [("", "none"), ("k", "wanted"), ("kk", "other")] {
        rig.publish(writer, "t", key, text);
    }
    readers
        .into_iter()
        .for_each(|reader| assert_eq!(rig.read(reader), [data("wanted")]));
}

#[test]
fn a_group_shares_evenly_across_brokers() {
    let mut rig = Rig::new();
    let writer = rig.client(0, &declare("t"));
    let members = [0, 1, 1, 2].map(|node| rig.client(node, &join("t", "g")));
    let outsider = rig.client(1, &subscribe("t"));
    (0..100).for_each(|_| assert!(rig.publish(writer, "t", "", "job")));
    assert_eq!(members.map(|member| rig.read(member).len()), [25; 4]);
    assert_eq!(rig.read(outsider).len(), 100);
}

#[test]
fn many_members_of_a_long_batch_are_woken_together_and_those_of_a_short_one_at_once() {
    for (count, is_prompt) in [(40, true), (400, false)] {
        let mut rig = Rig::new();
        let writer = rig.client(0, &declare("t"));
        let members = [(); 40].map(|()| rig.client(0, &join("t", "g")));
        members.iter().for_each(|&member| drop(rig.read(member)));
        rig.nodes[0].node().drain_outputs(drop);
        rig.send(writer, Wishes::default(), false, &vec![("t", "job"); count]);
        let node = rig.nodes[0].node();
        let (mut woken, mut is_gathering) = (Set::<ClientId>::default(), false);
        node.drain_outputs(|output| match output {
            NodeOutput::Wake(client) => drop(woken.insert(client)),
            NodeOutput::Gathering => is_gathering = true,
            _ => {}
        });
        assert!(members.iter().all(|it| woken.contains(&it.1) == is_prompt));
        assert_eq!(is_gathering, !is_prompt);
        rig.send(writer, Wishes::default(), false, &vec![("t", "job"); 40]);
        let node = rig.nodes[0].node();
        assert_eq!(
            node.sinks_mut().woken,
            [],
            "woken already, or still gathering"
        );
        assert_eq!(node.sinks_mut().end_gathering().is_zero(), is_prompt);
        woken.extend(node.sinks_mut().woken.drain(..));
        assert!(members.iter().all(|it| woken.contains(&it.1)));
    }
}

#[test]
fn groups_of_one_name_on_alternating_topics_each_share_evenly() {
    let mut rig = Rig::new();
    let writers = ["a", "b"].map(|topic| (rig.client(0, &declare(topic)), topic));
    let members = [(1, "a"), (2, "a"), (1, "b"), (2, "b")]
        .map(|(node, topic)| rig.client(node, &join(topic, "g")));
    writers
        .iter()
        .cycle()
        .take(40)
        .for_each(|&(writer, topic)| assert!(rig.publish(writer, topic, "", "job")));
    assert_eq!(members.map(|member| rig.read(member).len()), [10; 4]);
}

#[test]
fn a_member_that_is_chosen_before_its_reply_gets_the_message_after_it() {
    let mut rig = Rig::new();
    let writer = rig.client(0, &declare("t"));
    let member = rig.connect(1);
    rig.cut.push([1, 2]);
    rig.start(member, &join("t", "g"));
    rig.flow();
    rig.publish(writer, "t", "", "job");
    assert_eq!(rig.read(member), []);
    rig.cut.clear();
    rig.flow();
    assert!(matches!(
        rig.read(member)[..],
        [Heard::Reply(Reply::Topics(_)), Heard::Data(_)]
    ));
}

#[test]
fn what_was_sent_before_an_unsubscribe_reached_its_broker_is_delivered() {
    let mut rig = Rig::new();
    let writer = rig.client(0, &declare("t"));
    let reader = rig.client(1, &subscribe("t"));
    rig.offer(writer, "t", "", "on its way");
    rig.start(
        reader,
        &Command::Unsubscribe(by_id("t"), SubscribeOptions::default()),
    );
    rig.flow();
    let heard = rig.read(reader);
    assert!(
        matches!(
            heard[..],
            [
                Heard::Data(_),
                Heard::Reply(_),
                Heard::Notice(NoticeKind::Unsubscribed, true)
            ]
        ),
        "{heard:?}"
    );
}

#[test]
fn a_publisher_that_counts_a_subscription_reaches_it_before_every_broker_does() {
    for home in [0, 1] {
        let mut rig = Rig::new();
        let writer = rig.client(home, &create("t"));
        let reader = rig.connect(1);
        rig.cut.push([1, 2]);
        rig.start(reader, &subscribe("t"));
        rig.flow();
        rig.publish(writer, "t", "", "first reading");
        rig.start(writer, &Command::Delete(by_id("t")));
        rig.flow();
        assert_eq!(rig.read(reader), []);
        rig.cut.clear();
        rig.flow();
        let heard = rig.read(reader);
        assert!(matches!(heard[0], Heard::Reply(Reply::Topics(_))));
        let ended = Heard::Notice(NoticeKind::Ended(Ending::Deleted), true);
        assert_eq!(heard[1..], [data("first reading"), ended]);
    }
}

#[test]
fn a_starting_subscription_gets_nothing_that_was_sent_for_another() {
    let mut rig = Rig::new();
    let writer = rig.client(0, &declare("t"));
    let _other = rig.client(1, &subscribe("t"));
    let reader = rig.connect(1);
    rig.offer(writer, "t", "", "too soon");
    assert!(matches!(rig.ask(reader, &subscribe("t")), Reply::Topics(_)));
}
