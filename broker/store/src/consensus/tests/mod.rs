//! Groups under failures, on a simulated clock.

mod contract;
mod rig;

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use self::rig::{Rig, ids, until};
use super::RaftRefusal;
use crate::StoreId;

#[tokio::test(start_paused = true)]
async fn proposals_keep_their_order_and_outlive_the_leader() {
    let mut rig = Rig::new(3, 1).await;
    let numbers: Vec<_> = (1..=2000).map(|number| number.to_string()).collect();
    let leader = rig.group(0);
    let answers = join_all(
        numbers
            .iter()
            .map(|number| leader.propose(vec![number.clone().into()])),
    )
    .await;
    let answers: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
    assert!(answers.iter().map(|applied| &applied.answer).eq(&numbers));
    let last = answers.last().unwrap().index;
    leader.synced_everywhere(last).await.unwrap();
    assert_eq!(leader.read_barrier().await, Ok(last));
    let refusal = rig.group(1).propose(vec!["no".into()]).await;
    assert_eq!(refusal, Err(RaftRefusal::NotLeader(Some(StoreId(0)))));

    rig.lose_power(0);
    assert!(until("a new leader", || rig.leading().is_some()).await < Duration::from_secs(5));
    let index = rig.write("after").await;
    let heir = rig.group(rig.leader().await);
    assert!(
        timeout(Duration::from_secs(2), heir.synced_everywhere(index))
            .await
            .is_err()
    );
    rig.start(0).await.unwrap();
    heir.synced_everywhere(index).await.unwrap();
    let expected: Vec<_> = numbers
        .iter()
        .map(String::as_str)
        .chain(["after"])
        .collect();
    rig.all_hold(&expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_restarted_leader_never_gives_an_entrys_id_to_other_data() {
    let mut rig = Rig::new(3, 2).await;
    let term = rig.group(0).status().borrow().term;
    // The followers get the entry, and the leader's disk does not.
    rig.disks[0].fail_after(0);
    drop(rig.group(0).propose(vec!["sent".into()]));
    sleep(Duration::from_millis(50)).await;
    rig.lose_power(0);
    rig.start(0).await.unwrap();
    let refusal = rig.group(0).propose(vec!["other".into()]).await;
    assert_eq!(refusal, Err(RaftRefusal::NotLeader(None)));
    rig.write("later").await;
    assert!(rig.group(rig.leader().await).status().borrow().term > term);
    rig.all_hold(&["sent", "later"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_neither_writes_nor_reads_nor_unseats_its_heir() {
    let rig = Rig::new(3, 3).await;
    rig.net.lock().cut_off.insert(0);
    let stranded = rig.group(0).propose(vec!["stranded".into()]);
    rig.write("kept").await;
    assert!(matches!(
        rig.group(0).read_index().await,
        Err(RaftRefusal::NotLeader(_))
    ));
    assert_eq!(
        rig.group(0).propose(vec!["late".into()]).await,
        Err(RaftRefusal::NotLeader(None))
    );
    let heir = rig.group(rig.leader().await);
    let before = heir.status().borrow().clone();
    sleep(Duration::from_secs(5)).await;
    rig.net.lock().cut_off.clear();
    assert_eq!(stranded.await, Err(RaftRefusal::Unknown));
    rig.all_hold(&["kept"]).await;
    assert_eq!(*heir.status().borrow(), before);
}

#[tokio::test(start_paused = true)]
async fn the_log_is_given_back_while_a_follower_is_down_which_then_gets_a_snapshot() {
    let mut rig = Rig::new(3, 4).await;
    rig.lose_power(2);
    let ballast = Bytes::from(vec![7; 3 << 20]);
    for _ in 0..3 {
        rig.group(0)
            .propose(vec!["big".into(), ballast.clone()])
            .await
            .unwrap();
    }
    assert!(rig.disks[0].used() > 9 << 20);
    until("the space is back", || {
        rig.disks[..2].iter().all(|disk| disk.used() < 512 << 10)
    })
    .await;

    rig.start(2).await.unwrap();
    rig.seen[2].lock().refuses_installs = true;
    until("an install fails", || rig.seen[2].lock().installs > 0).await;
    rig.seen[2].lock().refuses_installs = false;
    rig.write("small").await;
    rig.all_hold(&["big", "big", "big", "small"]).await;
    for store in 0..3 {
        rig.lose_power(store);
        rig.start(store).await.unwrap();
    }
    rig.write("end").await;
    rig.all_hold(&["big", "big", "big", "small", "end"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_burst_reuses_the_logs_files_without_waiting_for_the_clock() {
    let mut rig = Rig::new(1, 8).await;
    let (ballast, start) = (Bytes::from(vec![7; 2 << 20]), tokio::time::Instant::now());
    for _ in 0..40 {
        let command = vec!["big".into(), ballast.clone()];
        rig.group(0).propose(command).await.unwrap();
        assert!(rig.disks[0].used() < 48 << 20, "{:?}", rig.disks[0].files());
    }
    assert!(
        start.elapsed() < super::keeper::TICK,
        "the simulated clock ticked"
    );
    rig.lose_power(0);
    rig.start(0).await.unwrap();
    rig.all_hold(&["big"; 40]).await;
}

#[tokio::test(start_paused = true)]
async fn slow_checkpoints_come_seldom_and_still_bound_the_log() {
    let rig = Rig::new(1, 9).await;
    rig.seen[0].lock().checkpoint_time = Duration::from_millis(100);
    let ballast = Bytes::from(vec![7; 4 << 20]);
    for _ in 0..48 {
        let command = vec!["big".into(), ballast.clone()];
        rig.group(0).propose(command).await.unwrap();
        sleep(Duration::from_millis(20)).await;
        assert!(rig.disks[0].used() < 170 << 20);
    }
    // One after 24 MiB, and one when 128 MiB more have come.
    assert_eq!(rig.seen[0].lock().checkpoints, 2);
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_writes_and_serves_reads_until_there_is_room() {
    for (stores, full) in [(1, 0..1), (3, 0..3), (3, 1..3)] {
        let rig = Rig::new(stores, 5).await;
        let first = rig.write("first").await;
        rig.all_hold(&["first"]).await;
        rig.disks[full]
            .iter()
            .for_each(|disk| disk.set_capacity(Some(disk.used())));
        let refusal = rig
            .group(0)
            .propose(vec!["big".into(), vec![0; 1 << 20].into()])
            .await;
        assert!(
            matches!(&refusal, Err(RaftRefusal::Disk(text)) if text.contains("/data/wal")),
            "{refusal:?}"
        );
        sleep(Duration::from_secs(20)).await;
        assert_eq!(rig.group(0).read_barrier().await, Ok(first));
        assert!(matches!(
            rig.group(0).propose(vec!["no".into()]).await,
            Err(RaftRefusal::Disk(_))
        ));
        rig.disks.iter().for_each(|disk| disk.set_capacity(None));
        sleep(Duration::from_secs(1)).await;
        rig.write("last").await;
        rig.all_hold(&["first", "big", "last"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_machine_cannot_write_hands_over() {
    let rig = Rig::new(3, 6).await;
    rig.seen[0].lock().is_full = true;
    assert!(matches!(
        rig.group(0).propose(vec!["a".into()]).await,
        Err(RaftRefusal::Disk(_))
    ));
    until("another leads", || {
        rig.leading().is_some_and(|leader| leader != 0)
    })
    .await;
    rig.write("b").await;
    rig.seen[0].lock().is_full = false;
    rig.all_hold(&["a", "b"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_learner_catches_up_votes_and_leads() {
    let mut rig = Rig::new(4, 7).await;
    rig.write("a").await;
    let first = rig.group(0);
    first.checkpoint().await.unwrap();
    rig.conform(&[0, 1, 2], &[0, 1, 2, 3]).await;
    rig.all_hold(&["a"]).await;
    assert_eq!(first.status().borrow().voters, ids(0..3));
    rig.conform(&[0, 1, 3], &[0, 1, 2, 3]).await;
    assert_eq!(first.status().borrow().voters, ids([0, 1, 3]));
    first.transfer_leadership(StoreId(3)).await;
    assert!(until("it leads", || rig.leading() == Some(3)).await < Duration::from_secs(1));
    rig.write("b").await;
    rig.all_hold(&["a", "b"]).await;

    rig.conform(&[0, 1, 3], &[0, 1, 3]).await;
    assert!(
        rig.group(3)
            .progress()
            .unwrap()
            .followers
            .keys()
            .eq(&ids(0..2))
    );
    rig.store(2).erase(7).await.unwrap();
    assert!(rig.store(2).group(7).is_none());
    rig.store(1).shutdown().await;
    rig.start(1).await.unwrap();
    assert_eq!(rig.commands(1), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn an_emptied_replica_does_not_vote_for_one_that_missed_its_leaving() {
    let mut rig = Rig::new(4, 10).await;
    rig.write("a").await;
    rig.lose_power(1);
    rig.conform(&[0, 1, 3], &[0, 1, 3]).await;
    rig.store(2).erase(7).await.unwrap();
    rig.lose_power(2);
    rig.write("b").await;

    // Store 1 still takes store 2 for a voter, and only they are up.
    (0..4).for_each(|store| rig.lose_power(store));
    for store in [1, 2] {
        rig.start(store).await.unwrap();
    }
    sleep(Duration::from_secs(20)).await;
    assert_eq!(rig.leading(), None);

    for store in [0, 3] {
        rig.start(store).await.unwrap();
    }
    rig.conform(&[0, 2, 3], &[0, 1, 2, 3]).await;
    rig.all_hold(&["a", "b"]).await;
    rig.lose_power(0);
    rig.write("c").await;
}

#[tokio::test(start_paused = true)]
async fn nothing_acknowledged_is_lost_to_power_cuts_and_disk_errors() {
    for seed in 0..8 {
        let mut rig = Rig::new(3, seed).await;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut acknowledged = Vec::new();
        for round in 0..8 {
            let leader = rig.group(rig.leader().await);
            let victim = random.usize(..3);
            if random.bool() {
                rig.disks[victim].set_error_rate(0.3);
            } else {
                rig.disks[victim].fail_after(random.u64(..20));
            }
            for number in 0..6 {
                let command = Bytes::from(format!("{round}.{number}"));
                let answer =
                    leader.propose(vec![command.clone(), vec![1; random.usize(..9000)].into()]);
                if let Ok(Ok(_)) = timeout(Duration::from_millis(300), answer).await {
                    acknowledged.push(command);
                }
            }
            sleep(Duration::from_millis(random.u64(..12_000))).await;
            rig.disks[victim].set_error_rate(0.0);
            for store in (0..3).filter(|store| *store == victim || random.bool()) {
                rig.lose_power(store);
                rig.start(store).await.unwrap();
            }
        }
        rig.write("end").await;
        let mut kept = rig.commands(rig.leader().await);
        until("all agree", || {
            (0..3).all(|store| rig.commands(store) == kept)
        })
        .await;
        kept.retain(|command| acknowledged.contains(command));
        assert!(acknowledged.len() > 8);
        assert_eq!(kept, acknowledged, "seed {seed}");
    }
}
