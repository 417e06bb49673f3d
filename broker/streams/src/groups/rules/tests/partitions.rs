//! Groups that share partitions, and what all groups have in common.

use std::time::Duration;

use trefoil_core::model::{BrokerId, Refusal};
use trefoil_proto::groups as pb;
use trefoil_proto::groups::request::Action;

use super::rig::{BROKER, Rig, SECOND, messages, offsets, queue};
use crate::groups::rules::topic::MAX_GROUPS;
use crate::groups::rules::{HAS_MEMBERS, OTHER_SETTINGS, TOO_MANY_GROUPS, TopicGroups};
use crate::groups::{Gap, wire};

#[test]
fn a_commit_is_fenced_partition_by_partition_and_a_new_holder_starts_at_it() {
    let mut rig = Rig::new(&[10, 10], None);
    rig.join("a", None);
    assert_eq!(rig.poll("a", 100).next, [(0, 10), (1, 10)]);
    assert_eq!(rig.commit("a", &[(0, 2), (1, 4)]), Ok(vec![]));
    rig.join("b", None);
    assert_eq!(offsets(&rig.poll("b", 100)), [4, 5, 6, 7, 8, 9]);
    assert_eq!(rig.commit("b", &[(1, 9)]), Ok(vec![]));

    assert_eq!(rig.commit("a", &[(0, 7), (1, 5)]), Ok(vec![1]));
    assert_eq!(rig.commit("", &[(0, 0), (1, 0)]), Ok(vec![0, 1]));
    assert_eq!(rig.committed(), [7, 9]);
    assert_eq!(rig.poll("a", 100).next, [(0, 10)]);
    rig.leave("a");
    assert_eq!(rig.commit("a", &[(0, 8)]), Err(Refusal::Fenced));
    assert_eq!(offsets(&rig.poll("b", 100)), [7, 8, 9]);
}

#[test]
fn a_change_of_partitions_ends_a_waiting_poll_and_leaves_the_others_waiting() {
    let mut rig = Rig::new(&[0, 0, 0], None);
    for id in ["a", "b"] {
        rig.join(id, None);
    }
    let [a, b] = ["a", "b"].map(|id| {
        rig.poll(id, 1);
        rig.start_poll(id, 0, 60 * SECOND)
    });
    rig.join("c", None);
    assert_eq!(rig.take("a", a).unwrap().next, [(0, 0)]);
    assert_eq!(rig.take("b", b), None);
    rig.leave("b");
    assert_eq!(rig.answer(b).unwrap().unwrap_err(), Refusal::Fenced);
}

#[test]
fn a_reading_that_was_lost_is_given_again() {
    let mut rig = Rig::new(&[10], None);
    rig.join("a", None);
    rig.start_poll("a", 2, Duration::ZERO);
    assert_eq!(offsets(&rig.poll("a", 2)), [0, 1]);
    assert_eq!(offsets(&rig.poll("a", 2)), [2, 3]);
    rig.leave("a");

    rig.join("web", Some(30 * SECOND));
    assert_eq!(offsets(&rig.poll("web", 2)), [0, 1]);
    let dropped = rig.start_poll("web", 2, Duration::ZERO);
    rig.receipt("web", dropped, false);
    // The broker that asks for this dies, and sends no receipt.
    rig.start_poll("web", 2, Duration::ZERO);
    let elsewhere = rig.start_poll("web", 2, Duration::ZERO);
    assert_eq!(rig.take("web", elsewhere), None);
    rig.pass(SECOND);
    assert_eq!(offsets(&rig.take("web", elsewhere).unwrap()), [2, 3]);
}

#[test]
fn a_poll_that_overtakes_a_receipt_repeats_nothing() {
    let mut rig = Rig::new(&[10], None);
    rig.join("web", Some(30 * SECOND));
    let [first, second] = [(); 2].map(|()| rig.start_poll("web", 2, Duration::ZERO));
    assert_eq!(offsets(&rig.take("web", first).unwrap()), [0, 1]);
    assert_eq!(offsets(&rig.take("web", second).unwrap()), [2, 3]);
}

#[test]
fn members_keep_their_partitions_at_a_new_home() {
    let mut rig = Rig::new(&[10, 10], None);
    rig.join("a", None);
    rig.join("web", Some(30 * SECOND));
    for (id, partition) in [("a", 0), ("web", 1)] {
        rig.poll(id, 6);
        rig.commit(id, &[(partition, 3)]).unwrap();
    }
    rig.change_home();
    assert_eq!(messages(&rig.poll("a", 1)), [((0, 6), 0)]);
    assert_eq!(messages(&rig.poll("web", 1)), [((1, 3), 0)]);
}

#[test]
fn a_member_lasts_while_its_broker_does_or_while_it_asks() {
    let mut rig = Rig::new(&[0, 0], None);
    rig.join("a", None);
    rig.join("web", Some(30 * SECOND));
    rig.poll("web", 1);
    let poll = rig.start_poll("web", 1, 60 * SECOND);
    rig.pass(59 * SECOND);
    rig.pass(SECOND);
    rig.take("web", poll).unwrap();
    rig.pass(29 * SECOND);
    rig.rules.keep_brokers(&[BrokerId(BROKER)], rig.now);
    assert_eq!(rig.holdings(), [[0], [1]]);
    rig.pass(SECOND);
    assert_eq!(rig.holdings(), [[0, 1]]);
    assert_eq!(rig.rules.next_due(), None, "an idle group needs no timer");
    rig.rules.keep_brokers(&[], rig.now);
    assert!(rig.holdings().is_empty());
}

#[test]
fn retention_that_passes_a_commit_gives_one_gap() {
    let mut rig = Rig::new(&[10], None);
    rig.commit("", &[(0, 2)]).unwrap();
    rig.kept[0].start = 8;
    assert_eq!(rig.status().progress[0].lag, 2);
    rig.join("a", None);
    let reading = rig.poll("a", 1);
    let gap = Gap {
        partition: 0,
        asked: 2,
        earliest: 8,
        latest: 10,
    };
    assert_eq!((offsets(&reading), reading.gaps), (vec![8], vec![gap]));
    assert_eq!(rig.poll("a", 1).gaps, []);
    rig.leave("a");
    rig.join("b", None);
    assert_eq!(rig.poll("b", 1).gaps, []);
}

#[test]
fn a_commit_is_answered_only_once_the_table_has_it() {
    let mut rig = Rig::new(&[10], None);
    rig.commit("", &[(0, 2)]).unwrap();
    rig.stores = false;
    let all = wire::positions(&[(0, 5)]);
    let ticket = rig.send(rig.about("g", Action::Commit(pb::Positions { all })));
    assert!(rig.answer(ticket).is_none());
    rig.stores = true;
    rig.change_home();
    assert_eq!(rig.committed(), [2]);
}

#[test]
fn a_group_changes_only_while_empty_and_leaves_no_row_behind() {
    let conflict = |why| Refusal::GroupConflict {
        group: "g".into(),
        why,
    };
    let mut rig = Rig::new(&[10], queue(None, None));
    rig.join("a", None);
    rig.join("a", None);
    assert_eq!(rig.holdings().len(), 1, "a repeated join is harmless");
    rig.poll("a", 5);
    rig.settle("a", [1..2, 0..0, 0..0]);

    let mut other = rig.joining("b", None);
    other.expected = Some(pb::Settings::default());
    assert_eq!(rig.ask(other).unwrap_err(), conflict(OTHER_SETTINGS));
    let all = wire::positions(&[(0, 7)]);
    let reset = rig.about("g", Action::Reset(pb::Positions { all }));
    let delete = rig.about("g", Action::Delete(pb::Nothing {}));
    for request in [&reset, &delete] {
        assert_eq!(rig.ask(request.clone()).unwrap_err(), conflict(HAS_MEMBERS));
    }
    rig.leave("a");
    rig.ask(reset).unwrap();
    rig.join("a", None);
    assert_eq!(messages(&rig.poll("a", 1)), [((0, 7), 1)]);
    rig.leave("a");
    rig.ask(delete).unwrap();
    assert!(rig.rules.is_empty() && rig.table.is_empty());
}

#[test]
fn the_leave_of_an_unknown_member_waits_for_an_edit_that_proves_the_home_up_to_date() {
    let mut rig = Rig::new(&[0], None);
    rig.join("a", None);
    rig.stores = false;
    rig.leave("b");
    assert_eq!(rig.rules.take_edits(), [(Default::default(), None)]);
}

#[test]
fn a_topic_has_a_limited_number_of_groups() {
    let mut rig = Rig::new(&[0], None);
    let create = Action::Create(pb::Settings::default());
    for number in 0..MAX_GROUPS {
        (rig.ask(rig.about(&number.to_string(), create.clone()))).unwrap();
    }
    let refusal = rig.ask(rig.about("g", create)).unwrap_err();
    assert_eq!(refusal, TOO_MANY_GROUPS);
}

#[test]
fn rows_of_others_are_left_alone_and_unreadable_ones_are_refused() {
    let topic = Rig::new(&[0], None).topic;
    let load = |key: &'static str| {
        let table = vec![(key.into(), "?".into())];
        TopicGroups::load(topic.clone(), table, Duration::ZERO)
    };
    assert!(load("session").unwrap().is_empty());
    assert!(matches!(load("g\x01g\x00"), Err(Refusal::Disk(_))));
}
