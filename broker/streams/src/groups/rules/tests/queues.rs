//! Work queues.

use std::time::Duration;

use trefoil_proto::groups::request::Action;

use super::rig::{Rig, SECOND, messages, offsets, queue};
use crate::groups::rules::Cause;
use crate::groups::rules::queue::MAX_UNSETTLED;
use crate::groups::{Settlement, about_member};

fn with_members(ends: &[u64], timeout: Option<Duration>, max_tries: Option<u32>) -> Rig {
    let mut rig = Rig::new(ends, queue(timeout, max_tries));
    for id in ["a", "b", "c"] {
        rig.join(id, None);
    }
    rig
}

#[test]
fn waiting_members_get_even_shares_and_take_turns_at_single_messages() {
    let mut rig = with_members(&[0], None, None);
    let mut polls = ["a", "b", "c"].map(|id| (id, rig.start_poll(id, 100, SECOND)));
    for (count, shares) in [
        (80, [Some(0..27), Some(27..54), Some(54..80)]),
        (1, [Some(80..81), None, None]),
        (1, [None, Some(81..82), None]),
        (2, [Some(83..84), None, Some(82..83)]),
    ] {
        rig.append(0, count);
        for ((id, poll), share) in polls.iter_mut().zip(shares) {
            let got = rig.take(id, *poll).map(|reading| offsets(&reading));
            assert_eq!(got, share.map(Vec::from_iter));
            if got.is_some() {
                *poll = rig.start_poll(id, 100, SECOND);
            }
        }
    }
}

#[test]
fn a_poll_keeps_to_its_bytes_but_gets_one_message_of_any_size() {
    let mut rig = with_members(&[20], None, None);
    for (bytes, expected) in [(1, 0..1), (55, 1..7), (56, 7..14)] {
        let mut poll = rig.polling("a", 100, Duration::ZERO);
        poll.bytes = bytes;
        let ticket = rig.send(about_member("a", Action::Poll(poll)));
        let reading = rig.take("a", ticket).unwrap();
        assert_eq!(offsets(&reading), Vec::from_iter(expected));
    }
}

#[test]
fn a_retry_a_leave_and_a_timeout_each_count_a_try_until_the_message_is_dead() {
    let mut rig = with_members(&[1], Some(5 * SECOND), Some(3));
    assert_eq!(messages(&rig.poll("a", 9)), [((0, 0), 1)]);
    let waiting = rig.start_poll("b", 9, 60 * SECOND);
    rig.settle("a", [0..0, 0..1, 0..0]);
    assert_eq!(messages(&rig.take("b", waiting).unwrap()), [((0, 0), 2)]);
    rig.leave("b");
    rig.change_home();
    assert_eq!(messages(&rig.poll("c", 9)), [((0, 0), 3)]);
    rig.pass(4 * SECOND);
    assert_eq!(rig.dead_letters, []);
    rig.pass(SECOND);
    assert_eq!(rig.dead_letters, [((0, 0), 3, Cause::OutOfTries)]);
    assert_eq!((rig.status().dead, rig.committed()), (1, vec![1]));
}

#[test]
fn a_dead_message_is_settled_only_once_it_is_written() {
    let mut rig = with_members(&[3], None, None);
    rig.dead_letters_work = false;
    rig.poll("a", 9);
    rig.settle("a", [0..1, 0..0, 1..3]);
    rig.change_home();
    assert_eq!(messages(&rig.poll("a", 9)), []);
    assert_eq!((rig.status().dead, rig.rules.floor(0)), (0, Some(1)));
    rig.dead_letters_work = true;
    rig.run();
    let rejected = [1, 2].map(|offset| ((0, offset), 1, Cause::Rejected));
    assert_eq!(rig.dead_letters, rejected);
    assert_eq!((rig.status().dead, rig.rules.floor(0)), (2, Some(3)));
}

#[test]
fn a_member_settles_only_its_own_or_what_nobody_holds_yet() {
    let mut rig = with_members(&[2], Some(SECOND), None);
    rig.poll("a", 9);
    rig.settle("b", [0..u64::MAX, 0..0, 0..0]);
    assert_eq!(rig.status().members[0].unsettled, 2);
    rig.pass(SECOND);
    assert_eq!(messages(&rig.poll("b", 1)), [((0, 0), 2)]);
    rig.settle("a", [0..2, 0..0, 0..0]);
    assert_eq!(rig.status().members[1].unsettled, 1);
    assert_eq!(messages(&rig.poll("c", 9)), []);
}

#[test]
fn a_repeated_settlement_does_nothing_even_at_a_new_home() {
    let mut rig = with_members(&[1], None, None);
    rig.poll("a", 1);
    let settlement = Settlement {
        retry: vec![(0, 0..1)],
        ..Settlement::default()
    };
    let retry = rig.settling("a", settlement);
    rig.ask(retry.clone()).unwrap();
    assert_eq!(messages(&rig.poll("a", 1)), [((0, 0), 2)]);
    rig.change_home();
    rig.ask(retry).unwrap();
    assert_eq!(messages(&rig.poll("b", 1)), []);
}

#[test]
fn a_lost_reading_costs_no_try_even_at_a_new_home() {
    let mut rig = with_members(&[4], None, Some(1));
    rig.poll("a", 2);
    rig.start_poll("b", 2, Duration::ZERO);
    rig.change_home();
    assert_eq!(messages(&rig.poll("a", 9)), []);
    assert_eq!(messages(&rig.poll("b", 9)), [((0, 2), 1), ((0, 3), 1)]);
}

#[test]
fn a_poll_that_only_waits_writes_nothing_and_a_new_home_repeats_nothing() {
    let mut rig = with_members(&[2], None, None);
    rig.poll("a", 9);
    let table = rig.table.clone();
    rig.start_poll("a", 9, SECOND);
    assert_eq!(rig.table, table);
    rig.change_home();
    assert_eq!(messages(&rig.poll("a", 9)), []);

    // After an empty reading its broker no longer vouches for the one before.
    rig.append(0, 1);
    assert_eq!(messages(&rig.poll("a", 9)), [((0, 2), 1)]);
    assert_eq!(messages(&rig.poll("a", 9)), []);
    rig.change_home();
    assert_eq!(messages(&rig.poll("a", 9)), []);
    assert_eq!(rig.status().members[0].unsettled, 3);
}

#[test]
fn retention_gives_one_gap_which_is_not_lost_with_its_reading() {
    let mut rig = with_members(&[10], None, None);
    rig.poll("a", 2);
    rig.leave("a");
    rig.kept[0].start = 9;
    let dropped = rig.start_poll("b", 9, Duration::ZERO);
    rig.receipt("b", dropped, false);
    let reading = rig.poll("c", 9);
    let gaps = reading.gaps.iter().map(|gap| gap.asked..gap.earliest);
    assert!(gaps.eq(std::iter::once(0..9)));
    assert_eq!(offsets(&reading), [9]);
    assert_eq!(rig.poll("b", 9).gaps, []);
}

#[test]
fn unsettled_messages_are_bounded_and_kept_as_ranges() {
    let mut rig = with_members(&[2 * MAX_UNSETTLED], None, None);
    assert_eq!(
        offsets(&rig.poll("a", u64::MAX)).len() as u64,
        MAX_UNSETTLED
    );
    assert_eq!(rig.table.len(), 5, "a group, three members and one range");
    assert_eq!(messages(&rig.poll("b", 9)), []);
    let waiting = rig.start_poll("b", 9, SECOND);
    rig.settle("a", [0..1, 0..0, 0..0]);
    assert_eq!(offsets(&rig.take("b", waiting).unwrap()), [MAX_UNSETTLED]);
}

#[test]
fn a_small_burst_goes_round_one_by_one_as_far_as_each_has_room() {
    let mut rig = with_members(&[0], None, None);
    let polls =
        [("a", 100), ("b", 1), ("c", 100)].map(|(id, room)| (id, rig.start_poll(id, room, SECOND)));
    rig.append(0, 8);
    let hands = polls.map(|(id, poll)| offsets(&rig.take(id, poll).unwrap()));
    assert_eq!(hands, [vec![0, 3, 5, 7], vec![1], vec![2, 4, 6]]);
}
