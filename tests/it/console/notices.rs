//! Notices, their order among answers and messages, and what a console does when its broker goes.

use std::thread;

use super::{STAMP_BYTES, alice_and_bob, followed, follower, script};
use crate::harness::{Console, Network, eventually_eq};

#[test]
fn messages_come_before_the_notice_that_their_publisher_left() {
    let (_network, mut alice, mut bob) = alice_and_bob();
    alice.send("publish t1 last words");
    assert_eq!(alice.finish().code, Some(0));
    assert_eq!(bob.stamped(), "t1:World News: last words (from alice)");
    assert_eq!(
        bob.stamped(),
        "t1:World News: topic deleted, its publisher is gone; unsubscribed"
    );
    assert_eq!(bob.ask("current"), "success no topics");
}

#[test]
fn the_notice_of_unsub_is_printed_even_when_the_input_ends_there() {
    let (network, _alice, _bob) = alice_and_bob();
    let lines = script(
        "subscriber",
        &network[1],
        &[],
        "sub t1\nunsub t1\n".repeat(50),
    );
    assert_eq!(lines.len(), 1 + 3 * 50);
    for round in lines[1..].chunks(3) {
        assert_eq!(round[..2], ["success", "success"]);
        assert_eq!(&round[2][STAMP_BYTES..], "t1:World News: unsubscribed");
    }
}

#[test]
fn under_traffic_messages_stay_between_the_success_of_sub_and_the_notice_of_unsub() {
    let network = Network::start(3);
    let mut alice = network[0].client("alice");
    alice.create("t1", "News").unwrap();
    let mut bob = Console::subscriber("bob", &network[2]);
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            for _ in 0..30 {
                assert_eq!(bob.ask("sub t1"), "success");
                assert_eq!(bob.stamped(), "t1:News: tick (from alice)");
                bob.send("unsub t1");
                let mut others = std::iter::repeat_with(|| bob.line())
                    .filter(|line| !line.ends_with("(from alice)"));
                assert_eq!(others.next().unwrap(), "success");
                assert!(others.next().unwrap().ends_with("t1:News: unsubscribed"));
            }
        });
        while !reader.is_finished() {
            alice.publish("t1", "tick").unwrap();
        }
    });
}

#[test]
fn a_follower_waits_for_its_topic_and_outlives_it() {
    let network = Network::start(3);
    let bob = follower(&network[2], &[], &["t1"]);
    for name in ["First", "Second"] {
        script(
            "publisher",
            &network[0],
            &[],
            format!("create t1 {name}\npublish t1 hi\ndelete t1\n"),
        );
        assert_eq!(
            followed(&bob)[STAMP_BYTES..],
            format!("t1:{name}: hi (from script)")
        );
        assert_eq!(
            followed(&bob)[STAMP_BYTES..],
            format!("t1:{name}: topic deleted by its publisher")
        );
    }
}

#[test]
fn the_death_of_the_publishers_broker_is_told_and_so_is_its_return() {
    let (mut network, mut alice, bob) = alice_and_bob();
    let carol = follower(&network[1], &[], &["t1"]);
    // Held still, alice cannot bring her topic back before its loss is noticed.
    alice.freeze();
    network[0].kill();
    assert_eq!(
        bob.stamped(),
        "t1:World News: publisher unreachable; unsubscribed"
    );
    assert_eq!(
        &followed(&carol)[STAMP_BYTES..],
        "t1:World News: publisher unreachable; messages may have been missed"
    );
    alice.thaw();
    assert_eq!(
        bob.stamped(),
        "t1:World News: resubscribed; messages may have been missed"
    );
    assert_eq!(alice.ask("publish t1 back"), "success");
    assert_eq!(bob.stamped(), "t1:World News: back (from alice)");
}

#[test]
fn a_subscriber_whose_broker_dies_moves_to_another() {
    let (mut network, mut alice, bob) = alice_and_bob();
    network[2].kill();
    bob.stdout
        .wait_for("t1:World News: resubscribed; messages may have been missed");
    bob.stderr.wait_for("reconnecting");
    eventually_eq(|| alice.ask("show t1"), "t1 World News 1");
    assert_eq!(alice.ask("publish t1 still here"), "success");
    bob.stdout
        .wait_for("t1:World News: still here (from alice)");
}
