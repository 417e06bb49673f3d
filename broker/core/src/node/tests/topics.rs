//! Who gets an id, and when commands are answered.

use std::time::Duration;

use super::Rig;
use crate::model::*;
use crate::rig::*;

#[test]
fn a_create_is_answered_only_once_every_peer_has_it() {
    let mut rig = Rig::new();
    let owner = rig.connect(0);
    rig.cut.push([0, 2]);
    rig.start(owner, &create("t"));
    rig.flow();
    assert_eq!(rig.read(owner), []);
    assert_eq!(
        rig.offer(owner, "t", "", "early").count,
        0,
        "a publish waits for the command before it"
    );
    rig.cut.clear();
    rig.flow();
    assert!(matches!(
        rig.read(owner)[..],
        [Heard::Reply(Reply::Topics(_))]
    ));
}

#[test]
fn of_three_crossing_creates_exactly_one_succeeds() {
    let mut rig = Rig::new();
    let clients = [0, 1, 2].map(|node| rig.connect(node));
    clients
        .iter()
        .for_each(|&client| rig.start(client, &create("t")));
    rig.flow();
    let lost = vec![Heard::Reply(Reply::Refused(Refusal::Exists(id("t"))))];
    assert_eq!(
        clients
            .iter()
            .filter(|&&client| rig.read(client) == lost)
            .count(),
        2
    );
}

#[test]
fn a_third_broker_refuses_a_claim_to_an_id_that_the_claimant_cannot_see() {
    let mut rig = Rig::new();
    rig.cut.push([0, 1]);
    rig.pass(Duration::from_secs(6));
    rig.client(0, &create("t"));
    let second = rig.connect(1);
    assert_eq!(
        rig.ask(second, &create("t")),
        Reply::Refused(Refusal::Exists(id("t")))
    );
}

#[test]
fn after_a_split_the_older_topic_stays() {
    let mut rig = Rig::new();
    rig.cut = vec![[0, 1], [0, 2]];
    rig.pass(Duration::from_secs(6));
    let older = rig.client(2, &create("t"));
    rig.pass(Duration::from_secs(1));
    let younger = rig.client(0, &create("t"));
    let reader = rig.client(0, &subscribe("t"));
    rig.cut.clear();
    rig.pass(Duration::from_secs(2));
    let conflict = NoticeKind::Ended(Ending::IdConflict);
    assert_eq!(rig.read(older), []);
    assert_eq!(rig.read(younger), [Heard::Notice(conflict, false)]);
    assert_eq!(rig.read(reader), [Heard::Notice(conflict, true)]);
}

#[test]
fn a_subscription_whose_topic_ends_while_it_starts_is_refused() {
    let mut rig = Rig::new();
    let owner = rig.client(0, &create("t"));
    let reader = rig.connect(1);
    rig.start(owner, &Command::Delete(by_id("t")));
    assert_eq!(
        rig.ask(reader, &subscribe("t")),
        Reply::Refused(Refusal::NoSuchTopic(id("t")))
    );
}

#[test]
fn a_client_with_many_topics_leaves_none_behind() {
    let mut rig = Rig::new();
    let topics = (0..2000)
        .map(|n| NewTopic {
            id: id(&n.to_string()),
            name: String::new(),
        })
        .collect();
    let Client(node, owner) = rig.client(
        0,
        &Command::Create {
            topics,
            watch: false,
        },
    );
    rig.nodes[node].disconnect(owner);
    assert!(rig.nodes[node].do_chores(), "the clean-up is done in steps");
    rig.flow();
    let other = rig.connect(2);
    assert_eq!(
        rig.ask(other, &Command::ListTopics),
        Reply::Listing(Vec::new())
    );
}
