//! Subscriptions that share a topic's messages.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use trefoil_proto::bus::notice::Kind;

use super::*;
use crate::harness::{DEADLINE, Network, eventually_eq};

fn join(id: &str, group: &str) -> Command {
    Command {
        group: group.into(),
        ..awaiting(id)
    }
}

/// Unsubscribes, and returns the messages that were still to be read.
fn leave(member: &mut RawClient, id: &str) -> Vec<String> {
    member.unsub(id).unwrap();
    std::iter::from_fn(|| match member.pushed() {
        Answer::Data(message) => Some(String::from_utf8(message.data.into()).unwrap()),
        Answer::Notice(notice) if notice.kind() == Kind::Unsubscribed => None,
        other => panic!("{other:?}"),
    })
    .collect()
}

/// Checks that `got` is the numbers below each publisher's count, once each.
#[track_caller]
fn assert_once_each(mut got: Vec<String>, counts: [usize; 3]) {
    let of = |at| (0..counts[at]).map(move |number| format!("{at}:{number}"));
    let mut expected: Vec<_> = (0..3).flat_map(of).collect();
    expected.sort();
    got.sort();
    assert_eq!(got.len(), expected.len());
    assert!(got == expected, "some are lost and others doubled");
}

#[test]
fn members_get_equal_shares_however_they_are_spread_over_the_brokers() {
    let network = Network::start(3);
    let members = [0, 1, 1, 2, 2, 2].map(|at| client(&network[at], join("jobs/+", "g")));
    for at in 0..3 {
        let id = format!("jobs/{at}");
        let mut publisher = publisher(&network[at], &id);
        (0..600).for_each(|number| publisher.fire(&id, format!("{at}:{number}")));
        publisher.ping();
    }
    let shares = members.map(|mut member| leave(&mut member, "jobs/+"));
    assert_eq!(shares.each_ref().map(Vec::len), [300; 6]);
    assert_once_each(shares.concat(), [600; 3]);
}

#[test]
fn each_group_and_each_plain_subscriber_gets_every_message() {
    let network = Network::start(3);
    let mut alice = publisher(&network[0], "t");
    let readers = [(1, "g"), (2, "g"), (0, "h"), (1, "h"), (1, "")];
    let readers = readers.map(|(at, group)| client(&network[at], join("t", group)));
    assert_eq!(alice.subscribers("t"), 5);
    (0..10).for_each(|number| alice.publish("t", format!("0:{number}")).unwrap());
    let shares = readers.map(|mut reader| leave(&mut reader, "t"));
    for group in shares.chunks(2) {
        assert_once_each(group.concat(), [10, 0, 0]);
    }
}

#[test]
fn a_message_goes_to_a_member_whose_filter_takes_it() {
    let network = Network::start(3);
    let mut alice = publisher(&network[0], "t");
    let members = [(1, "a"), (1, "b"), (2, "b")].map(|(at, key)| {
        let filtered = Command {
            key_filter: Some(key.into()),
            ..join("t", "g")
        };
        client(&network[at], filtered)
    });
    for key in ["a", "b", "c"].repeat(4) {
        let message = PubData {
            key: key.into(),
            ..wire::message("t", key)
        };
        send(&mut alice, message).unwrap();
    }
    let shares = members.map(|mut member| leave(&mut member, "t").concat());
    assert_eq!(shares, ["aaaa", "bb", "bb"]);
}

#[test]
fn members_with_a_filter_and_without_take_turns_at_the_same_messages() {
    let network = Network::start(2);
    let mut alice = publisher(&network[0], "t");
    let members = [(0, None), (0, Some("a")), (1, None), (1, Some("a"))].map(|(at, key)| {
        let filtered = Command {
            key_filter: key.map(Into::into),
            ..join("t", "g")
        };
        client(&network[at], filtered)
    });
    for key in ["a", "a", "b"].repeat(4) {
        let message = PubData {
            key: key.into(),
            ..wire::message("t", key)
        };
        send(&mut alice, message).unwrap();
    }
    let shares = members.map(|mut member| {
        let mut share = leave(&mut member, "t");
        share.sort();
        share.concat()
    });
    assert_eq!(shares, ["aabb", "aa", "aabb", "aa"]);
}

#[test]
fn members_that_join_and_leave_under_traffic_lose_and_double_nothing() {
    let network = Network::start(3);
    let mut steady = client(&network[0], join("t", "g"));
    let (is_over, start) = (&AtomicBool::new(false), Instant::now());
    let (mut got, counts) = thread::scope(|scope| {
        let publishers = [0, 1, 2].map(|at| {
            let mut publisher = publisher(&network[at], "t");
            scope.spawn(move || {
                let mut count = 0;
                while !is_over.load(Relaxed) && start.elapsed() < 2 * DEADLINE {
                    (count..count + 5).for_each(|n| publisher.fire("t", format!("{at}:{n}")));
                    count += 5;
                    publisher.ping();
                }
                count
            })
        });
        let restless = [0, 1, 2, 2].map(|at| {
            let mut member = network[at].client("restless");
            scope.spawn(move || {
                let mut got = Vec::new();
                for _ in 0..30 {
                    member.command(join("t", "g")).unwrap();
                    got.push(member.text());
                    got.extend(leave(&mut member, "t"));
                }
                got
            })
        });
        let got = restless.map(|member| member.join());
        is_over.store(true, Relaxed);
        let counts = publishers.map(|publisher| publisher.join().unwrap());
        (got.map(Result::unwrap).concat(), counts)
    });
    got.extend(leave(&mut steady, "t"));
    assert_once_each(got, counts);
    for broker in &network.brokers {
        assert_eq!(measure(&mut broker.client("meter"), ["drops"]), [0.0]);
    }
}

#[test]
fn the_others_take_over_from_a_member_that_died_alone_or_with_its_broker() {
    let mut network = Network::start(3);
    let mut alice = publisher(&network[0], "t");
    let [mut survivor, dead, _cut_off] = [1, 1, 2].map(|at| client(&network[at], join("t", "g")));
    drop(dead);
    network[2].kill();
    eventually_eq(|| alice.subscribers("t"), 1);
    assert_eq!(survivor.notice().kind(), Kind::Missed);
    (0..9).for_each(|number| alice.publish("t", format!("0:{number}")).unwrap());
    assert_once_each(leave(&mut survivor, "t"), [9, 0, 0]);
}
