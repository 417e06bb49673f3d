//! Groups whose members share partitions.

use trefoil_proto::bus::stored_request::Action;
use trefoil_proto::bus::{self, ErrorCode};

use super::{User, restart_all};
use crate::harness::{Network, Server, eventually_eq};

#[test]
fn partitions_move_only_when_they_must_and_commits_are_fenced() {
    let network = Network::start(3);
    let [mut user, at_1, at_2] = [0, 1, 2].map(|at| User::at(&network[at], "t"));
    user.create(3, None);
    (0..3).for_each(|partition| user.produce(partition, &["x", "y"]));
    let mut a = at_1.join();
    assert_eq!(a.take(6).len(), 6);
    assert_eq!(a.commit(&[(2, 1)]), Ok(vec![]));

    let mut b = at_2.join();
    assert_eq!(user.holdings(), [vec![0, 1], vec![2]]);
    assert_eq!(b.take(1), [(2, 1, 0)]);
    assert_eq!(b.commit(&[(2, 2)]), Ok(vec![]));
    assert_eq!(a.commit(&[(0, 2), (2, 0)]), Ok(vec![2]));
    assert_eq!(user.commit("", &[(1, 1)]), Ok(vec![1]));
    for wrong in [(0, 3), (3, 0)] {
        assert_eq!(a.commit(&[wrong]), Err(ErrorCode::BadRequest));
    }
    assert_eq!(user.committed(), [2, 0, 2]);

    let mut c = User::at(&network[0], "t").join();
    assert_eq!(user.holdings(), [[0], [2], [1]]);
    assert_eq!(c.take(2), [(1, 0, 0), (1, 1, 0)]);
    drop(a);
    eventually_eq(|| user.holdings(), [vec![0, 2], vec![1]]);
    let delete = Action::DeleteGroup(bus::DeleteGroup { group: "g".into() });
    assert_eq!(user.ask(delete), Err(ErrorCode::GroupConflict));
    b.leave();
    assert_eq!(b.commit(&[(2, 0)]), Err(ErrorCode::Fenced));

    c.allow(1);
    user.client.delete("t").unwrap();
    assert_eq!(c.ending(), ErrorCode::TopicDoesNotExist);
}

#[test]
fn a_group_outlives_its_home_a_members_broker_and_a_restart_of_all() {
    let mut network = Network::start(3);
    let mut user = User::at(&network[0], "t");
    user.create(2, None);
    (0..2).for_each(|partition| user.produce(partition, &["x", "y"]));
    let home = user.home(&network);
    let [first, second] = [1, 2].map(|step| (home + step) % 3);
    let mut user = User::at(&network[first], "t");
    let [mut a, mut b] = [first, second].map(|at| User::at(&network[at], "t").join());
    assert_eq!(a.take(2), [(0, 0, 0), (0, 1, 0)]);
    assert_eq!(b.take(2), [(1, 0, 0), (1, 1, 0)]);
    assert_eq!(b.commit(&[(1, 1)]), Ok(vec![]));

    network[home].kill();
    user.produce(0, &["z"]);
    assert_eq!(a.take(1), [(0, 2, 0)], "it goes on from what it has read");
    assert_eq!(a.commit(&[(0, 3)]), Ok(vec![]));
    let members = user.group().members.into_iter();
    let mut held: Vec<_> = members.map(|it| (it.partitions, it.consumer)).collect();
    held.sort();
    assert_eq!(held, [(vec![0], a.id.clone()), (vec![1], b.id.clone())]);

    network.restart(home);
    network[second].kill();
    assert_eq!(a.take(1), [(1, 1, 0)], "it goes on from the commit");

    restart_all(&mut network);
    let mut user = User::at(&network[home], "t");
    eventually_eq(|| user.holdings().len(), 0);
    assert_eq!(user.committed(), [3, 1]);
    assert_eq!(user.join().take(1), [(1, 1, 0)]);
}

#[test]
fn retention_that_passes_a_commit_gives_one_gap() {
    let broker = Server::broker(&[]);
    let mut user = User::at(&broker, "t");
    user.create(1, Some(2000));
    user.produce(0, &["x", "y", "z"]);
    assert_eq!(user.commit("", &[(0, 1)]), Ok(vec![]));
    eventually_eq(|| user.partitions()[0].earliest, 3);

    let mut member = User::at(&broker, "t").join();
    member.allow(1);
    user.produce(0, &["new"]);
    assert_eq!(member.record().offset, 3);
    let gaps = member.gaps.iter().map(|gap| (gap.asked, gap.earliest));
    assert_eq!(gaps.collect::<Vec<_>>(), [(1, 3)]);
}

#[test]
fn a_memory_topic_keeps_what_its_group_has_not_committed() {
    let network = Network::start(2);
    let mut user = User::at(&network[0], "t");
    user.create_in_memory();
    let [mut a, mut b] = [1, 0].map(|at| User::at(&network[at], "t").join());
    user.produce(0, &["x"]);
    user.produce(0, &["y"]);
    assert_eq!(a.take(2), [(0, 0, 0), (0, 1, 0)]);
    assert_eq!(a.commit(&[(0, 1)]), Ok(vec![]));
    eventually_eq(|| user.partitions()[0].earliest, 1);

    drop(a);
    assert_eq!(b.take(1), [(0, 1, 0)]);
    assert_eq!(b.gaps, []);
}
