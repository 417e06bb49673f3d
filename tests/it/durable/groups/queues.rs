//! Work queues.

use bytes::Bytes;
use trefoil_proto::bus::stored_request::Action;
use trefoil_proto::bus::{self, ErrorCode};

use super::{User, restart_all};
use crate::harness::{Network, Server, eventually_eq};

fn queue(ack_timeout_ms: u32, max_tries: u32, dead_letter_topic: &str) -> Action {
    let queue = bus::WorkQueue {
        ack_timeout_ms: Some(ack_timeout_ms),
        max_tries,
        dead_letter_topic: dead_letter_topic.into(),
    };
    Action::CreateGroup(bus::CreateGroup {
        group: "g".into(),
        settings: Some(bus::GroupSettings {
            start: None,
            queue: Some(queue),
        }),
    })
}

/// A dead letter's data, and its headers as `name=value`.
fn letter(record: bus::Record) -> String {
    let text = |bytes: Bytes| String::from_utf8(bytes.into()).unwrap();
    let headers = record.headers.unwrap().all.into_iter();
    headers.fold(text(record.data), |all, header| {
        let name = header.name.strip_prefix("trefoil-dead-").unwrap();
        format!("{all} {name}={}", text(header.value))
    })
}

#[test]
fn a_message_goes_out_again_until_it_is_done_or_dead() {
    let broker = Server::broker(&[]);
    let [mut user, mut dead] = ["t", "dead"].map(|topic| User::at(&broker, topic));
    user.create(1, None);
    assert_eq!(user.ask(queue(0, 3, "t")), Err(ErrorCode::BadRequest));
    let create = queue(0, 3, "dead");
    assert_eq!(user.ask(create.clone()), Err(ErrorCode::TopicDoesNotExist));
    dead.create(1, None);
    user.ask(create).unwrap();
    assert_eq!(user.ask(queue(0, 4, "dead")), Err(ErrorCode::GroupConflict));

    user.produce(0, &["good", "bad", "poison"]);
    let [mut a, mut b] = [(); 2].map(|()| User::at(&broker, "t").join());
    assert_eq!(a.take(2), [(0, 0, 1), (0, 1, 1)]);
    assert_eq!(b.take(1), [(0, 2, 1)]);
    drop(b);
    assert_eq!(a.take(1), [(0, 2, 2)]);
    a.settle(&[0], &[2], &[]);
    assert_eq!(a.take(1), [(0, 2, 3)]);

    dead.client.delete("dead").unwrap();
    a.settle(&[], &[2], &[1]);
    broker.stderr.wait_for("keeps its dead messages");
    assert_eq!((user.group().dead, user.committed()), (0, vec![1]));
    dead.create(1, None);
    let mut reader = dead.join();
    reader.allow(2);
    for expected in [
        "bad topic=t group=g partition=0 offset=1 tries=1 reason=rejected",
        "poison topic=t group=g partition=0 offset=2 tries=3 reason=max-tries",
    ] {
        assert_eq!(letter(reader.record()), expected);
    }
    eventually_eq(|| (user.group().dead, user.committed()), (2, vec![3]));
}

#[test]
fn what_is_held_and_settled_outlives_the_home_and_a_restart_of_all() {
    let mut network = Network::start(3);
    let mut user = User::at(&network[0], "t");
    user.create(1, None);
    user.ask(queue(0, 0, "")).unwrap();
    user.produce(0, &["a", "b", "c", "d", "e", "f"]);
    let home = user.home(&network);
    let mut stays = User::at(&network[(home + 1) % 3], "t").join();
    let mut dies = User::at(&network[home], "t").join();
    assert_eq!(stays.take(3), [(0, 0, 1), (0, 1, 1), (0, 2, 1)]);
    assert_eq!(dies.take(2), [(0, 3, 1), (0, 4, 1)]);
    dies.settle(&[3], &[], &[]);

    network[home].kill();
    stays.settle(&[1], &[], &[]);
    eventually_eq(|| stays.user.holdings().len(), 1);
    assert_eq!(stays.take(1), [(0, 4, 2)]);

    restart_all(&mut network);
    let mut user = User::at(&network[home], "t");
    eventually_eq(|| user.holdings().len(), 0);
    assert_eq!(user.group().partitions[0].lag, 4);
    let left = [(0, 0, 2), (0, 2, 2), (0, 4, 3), (0, 5, 1)];
    assert_eq!(user.join().take(4), left);
}

#[test]
fn on_a_memory_topic_a_message_that_is_held_too_long_goes_to_another() {
    let network = Network::start(2);
    let mut user = User::at(&network[0], "t");
    user.create_in_memory();
    user.ask(queue(500, 0, "")).unwrap();
    let [mut slow, mut quick] = [0, 1].map(|at| User::at(&network[at], "t").join());
    user.produce(0, &["x"]);
    assert_eq!(slow.take(1), [(0, 0, 1)]);
    assert_eq!(quick.take(1), [(0, 0, 2)]);
    quick.settle(&[0], &[], &[]);
    assert_eq!(user.committed(), [1]);
    eventually_eq(|| user.partitions()[0].earliest, 1);
}
