//! Founding, and what must never be taken for a reason to found.

use std::path::Path;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::*;

#[tokio::test(start_paused = true)]
async fn the_first_create_founds_storage_without_waiting_for_an_election() {
    for brokers in 1..=5 {
        let rig = Rig::new(2, brokers, SHARDS).await;
        rig.store(0).ready().await.unwrap();
        assert!(
            rig.brokers()
                .all(|broker| rig.disk(broker).files().is_empty())
        );
        if brokers == 1 {
            // One that has just started alone first gives its former peers time to call.
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        let start = Instant::now();
        assert_eq!(create(&rig, brokers - 1, "t").await, Ok(true));
        assert!(rig.brokers().all(|broker| listed(&rig, broker) == ["t"]));
        write(&rig, 0, 0).await;
        assert!(
            start.elapsed() < Duration::from_millis(700),
            "{:?}",
            start.elapsed()
        );
        settle(&rig, 0, brokers).await;
    }
}

#[tokio::test(start_paused = true)]
async fn first_creates_at_every_broker_found_one_cluster() {
    for seed in 0..6 {
        let rig = Rig::new(seed, 3, 1).await;
        // Brokers that are not linked can both have the claim.
        if seed % 2 == 1 {
            rig.cut(0, 2);
        }
        let creates = join_all(rig.brokers().map(|broker| create(&rig, broker, "t")));
        let heal = async {
            sleep(Duration::from_secs(1)).await;
            rig.heal();
        };
        let (outcomes, ()) = tokio::join!(creates, heal);
        let new = outcomes.iter().filter(|it| *it.as_ref().unwrap());
        assert_eq!(new.count(), 1, "seed {seed}");
        settle(&rig, 0, 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_founder_may_lose_power_at_any_step() {
    for step in (0..90).step_by(3) {
        let rig = Rig::new(step, 3, 1).await;
        rig.disk(0).fail_after(step);
        drop(rig.store(0).create("first", settings()));
        sleep(Duration::from_millis(100)).await;
        rig.lose_power(0);
        sleep(Duration::from_secs(6)).await;
        assert_eq!(create(&rig, 1, "t").await, Ok(true), "step {step}");
        rig.start(0).await.unwrap();
        settle(&rig, 1, 3).await;
        rig.store(0).ready().await.unwrap();
        assert_eq!(listed(&rig, 0), listed(&rig, 1), "step {step}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_minority_founds_only_when_told_to_and_the_rest_join_later() {
    let rig = Rig::new(3, 3, SHARDS).await;
    rig.isolate(0);
    let refusal = create(&rig, 0, "t").await.unwrap_err().to_string();
    assert!(
        refusal.contains("majority of the 3 known brokers, and only 1"),
        "{refusal}"
    );
    assert_eq!(rig.disk(0).files(), []);

    rig.store(0).init().await.unwrap();
    assert_eq!(create(&rig, 0, "t").await, Ok(true));
    write(&rig, 0, 0).await;
    rig.heal();
    settle(&rig, 0, 3).await;
    rig.kill(0);
    write(&rig, 1, 1).await;
    assert_holds(&rig, 2, 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_wiped_majority_neither_founds_beside_the_survivor_nor_outvotes_it() {
    let rig = filled(3).await;
    let before = cluster(&rig, 0);
    sleep(Duration::from_secs(1)).await;
    for broker in [1, 2] {
        rig.wipe(broker);
    }
    for broker in [1, 2] {
        rig.start(broker).await.unwrap();
    }
    for broker in rig.brokers() {
        let outcome = create(&rig, broker, "u").await;
        assert!(matches!(outcome, Err(Error::Unavailable(_))), "{outcome:?}");
        assert_eq!(cluster(&rig, broker).id, before.id);
    }
    assert_eq!(
        id_of(&rig, 0, 1),
        before
            .members
            .iter()
            .find(|it| it.address == Rig::address(1))
            .unwrap()
            .id
    );
    assert_eq!(listed(&rig, 0), ["t"]);
}

#[tokio::test(start_paused = true)]
async fn two_clusters_keep_apart() {
    let rig = Rig::new(4, 3, 1).await;
    rig.isolate(0);
    rig.store(0).init().await.unwrap();
    assert_eq!(create(&rig, 1, "theirs").await, Ok(true));
    rig.heal();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(create(&rig, 0, "ours").await, Ok(true));
    assert_eq!([listed(&rig, 0), listed(&rig, 2)], [["ours"], ["theirs"]]);
    assert_eq!(
        [0, 1].map(|broker| cluster(&rig, broker).members.len()),
        [1, 2]
    );
}

#[tokio::test(start_paused = true)]
async fn a_broker_on_a_copied_folder_stands_down() {
    let rig = filled(3).await;
    rig.cut(3, 0);
    (1..3).for_each(|other| rig.cut(3, other));
    let copy = rig.add().await;
    rig.swap_disk(copy, rig.copy_disk(1));
    sleep(Duration::from_secs(1)).await;
    rig.heal();
    rig.start(copy).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    let refusal = create(&rig, copy, "u").await.unwrap_err().to_string();
    assert!(
        refusal.contains("is a copy of that of the broker at broker-1:7000"),
        "{refusal}"
    );
    assert_eq!(rig.topics(copy), []);
    settle(&rig, 0, 3).await;
    write(&rig, 1, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_has_lost_a_part_is_refused() {
    for lost in ["identity", "wal"] {
        let rig = filled(1).await;
        rig.stop(0).await;
        let (disk, path) = (rig.disk(0).handle(), Path::new("/data").join(lost));
        match lost {
            "wal" => disk.remove_dir(&path).unwrap(),
            _ => disk.remove(&path).unwrap(),
        }
        let refusal = rig.start(0).await.unwrap_err().to_string();
        assert!(
            refusal.contains(&format!("has stored data but no {lost:?}")),
            "{refusal}"
        );
    }
}
