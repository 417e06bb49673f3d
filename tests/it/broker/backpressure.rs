//! No silent loss: a slow reader holds its publisher back, and a stuck one is told what it missed.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use trefoil_proto::bus::notice::Kind;
use trefoil_proto::bus::response::Payload;
use trefoil_proto::bus::{Command, CommandType, SubData};

use super::{assert_ended, owner, subscriber};
use crate::harness::{Network, RawClient, wire};

/// 100 MiB in all: far more than a budget, a link's window and the system's buffers hold together.
const MESSAGES: u64 = 400;
const MESSAGE_BYTES: usize = 256 * 1024;

/// Publishes numbered messages on `flood` as fast as the broker takes them, and deletes it.
fn flood(alice: &mut RawClient, sent: &AtomicU64) {
    let mut data = vec![0; MESSAGE_BYTES];
    for number in 0..MESSAGES {
        data[..8].copy_from_slice(&number.to_be_bytes());
        alice.fire("flood", &data);
        sent.fetch_add(1, SeqCst);
    }
    alice.delete("flood").unwrap();
}

fn number(message: &SubData) -> u64 {
    assert_eq!(message.data.len(), MESSAGE_BYTES);
    u64::from_be_bytes(*message.data.first_chunk().unwrap())
}

/// Reads a whole flood, in which each gap must be announced in its place and by its exact size.
/// Returns how many messages were missed.
fn read_flood(bob: &mut RawClient) -> u64 {
    let (mut next, mut missed) = (0, 0);
    while next < MESSAGES {
        match bob.pushed() {
            Payload::Data(message) => {
                assert_eq!(number(&message), next);
                next += 1;
            }
            Payload::Notice(notice) => {
                assert_eq!(notice.kind(), Kind::Missed, "after {next} messages");
                assert_eq!(notice.topic.unwrap().id, "flood");
                assert!(notice.missed > 0 && !notice.ends_subscription);
                (next, missed) = (next + notice.missed, missed + notice.missed);
            }
            other => panic!("unexpected {other:?}"),
        }
    }
    assert_eq!(next, MESSAGES);
    assert_ended(bob, "flood", Kind::TopicDeleted);
    missed
}

fn a_slow_reader_loses_nothing_at(broker: usize) {
    const READ_SLOWLY: u64 = 60;
    const PACE: Duration = Duration::from_millis(25);
    let network = Network::start(2);
    let mut alice = owner(&network[0], "flood");
    let mut slow = subscriber(&network[broker], "flood");
    let mut carol = owner(&network[0], "calm");
    let mut dave = subscriber(&network[broker], "calm");
    let sent = AtomicU64::new(0);
    thread::scope(|scope| {
        scope.spawn(|| flood(&mut alice, &sent));
        for expected in 0..MESSAGES {
            assert_eq!(number(&slow.message()), expected);
            if expected < READ_SLOWLY {
                thread::sleep(PACE);
                carol.publish("calm", "flows on").unwrap();
                assert_eq!(dave.text(), "flows on");
                assert!(sent.load(SeqCst) < MESSAGES, "the publisher must wait");
            }
        }
    });
    assert_ended(&mut slow, "flood", Kind::TopicDeleted);
}

#[test]
fn a_slow_reader_holds_back_only_its_publisher_and_loses_nothing() {
    a_slow_reader_loses_nothing_at(0);
}

#[test]
fn a_slow_reader_at_another_broker_does_the_same() {
    a_slow_reader_loses_nothing_at(1);
}

#[test]
fn beside_stuck_readers_a_healthy_one_gets_everything_and_they_learn_what_they_missed() {
    let network = Network::start(2);
    let mut alice = owner(&network[0], "flood");
    let mut healthy = subscriber(&network[1], "flood");
    let stuck = [0, 1].map(|at| subscriber(&network[at], "flood"));
    thread::scope(|scope| {
        scope.spawn(|| flood(&mut alice, &AtomicU64::new(0)));
        assert_eq!(read_flood(&mut healthy), 0);
    });
    for mut bob in stuck {
        assert!(read_flood(&mut bob) > 0);
    }
}

#[test]
fn a_lossy_subscription_skips_what_does_not_fit_and_counts_it() {
    let network = Network::start(2);
    let mut alice = owner(&network[0], "flood");
    let mut bob = network[1].client("bob");
    let lossy = Command {
        lossy: true,
        ..wire::command(CommandType::SubTopics, [wire::topic("flood")])
    };
    bob.command(lossy).unwrap();
    flood(&mut alice, &AtomicU64::new(0));
    assert!(read_flood(&mut bob) > 0);
}

#[test]
fn a_publisher_goes_on_when_the_broker_that_held_it_back_is_killed() {
    let mut network = Network::start(2);
    let mut alice = owner(&network[0], "flood");
    let mut healthy = subscriber(&network[0], "flood");
    let _stuck = subscriber(&network[1], "flood");
    // The broker sends heartbeats to a publisher that it has stopped reading.
    let to_alice = alice.socket().try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| flood(&mut alice, &AtomicU64::new(0)));
        scope.spawn(|| assert_eq!(read_flood(&mut healthy), 0));
        to_alice.peek(&mut [0]).unwrap();
        network[1].kill();
    });
}
