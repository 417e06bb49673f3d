//! Brokers that are started with the wrong folder, and replicas that are emptied.

use tokio::time::sleep;
use trefoil_log::SimDisk;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn members(rig: &Rig, asked: usize) -> Vec<StoreId> {
    let members = cluster(rig, asked).members.into_iter();
    members.map(|member| member.id).collect()
}

/// Gives the disk that the broker had.
async fn restart_on(rig: &Rig, broker: usize, disk: SimDisk) -> SimDisk {
    let former = rig.swap_disk(broker, disk);
    rig.start(broker).await.unwrap();
    former
}

async fn until_gone(rig: &Rig, store: StoreId) {
    let is_gone = || (!members(rig, 0).contains(&store)).then_some(());
    rig.until(30, is_gone).await.expect("it is retired");
}

/// The names of the files that a broker has set aside.
fn set_aside(rig: &Rig, broker: usize) -> Vec<String> {
    let paths = rig.disk(broker).files().into_iter();
    let aside = paths.filter(|(path, _)| path.to_string_lossy().starts_with("/data/set-aside-"));
    let name = |path: std::path::PathBuf| path.iter().skip(3).collect::<std::path::PathBuf>();
    aside
        .map(|(path, _)| name(path).display().to_string())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn several_empty_folders_wait_and_say_what_to_do() {
    for brokers in [3, 5] {
        let rig = filled(brokers).await;
        let before = members(&rig, 0);
        let names = [1, 2].map(|it| format!("{} (store {})", Rig::address(it), id_of(&rig, 0, it)));
        let folders = [1, 2].map(|broker| (broker, rig.swap_disk(broker, rig.new_disk())));
        for broker in [1, 2] {
            rig.start(broker).await.unwrap();
            sleep(5 * SECOND).await;
        }
        let refusal = create(&rig, 2, "u").await.unwrap_err().to_string();
        assert!(refusal.contains(&names.join(", ")), "{refusal}");
        assert!(refusal.contains("with the data folder that it had"));

        for (broker, disk) in folders {
            rig.swap_disk(broker, disk);
        }
        for broker in [1, 2] {
            rig.start(broker).await.unwrap();
        }
        settle(&rig, 0, brokers).await;
        write(&rig, 1, 1).await;
        assert_eq!(members(&rig, 0), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_is_kept_while_its_replacement_lacks_data_and_stays_if_it_returns() {
    let rig = filled(3).await;
    let before = members(&rig, 0);
    let right = restart_on(&rig, 2, rig.new_disk()).await;
    while members(&rig, 0).len() < 4 {
        sleep(Duration::from_millis(1)).await;
    }
    rig.kill(2);
    sleep(20 * SECOND).await;
    let holds = |shard: &crate::ShardStatus| before.iter().all(|it| shard.replicas.contains(it));
    assert!(cluster(&rig, 0).shards.iter().all(holds));

    restart_on(&rig, 2, right).await;
    settle(&rig, 0, 3).await;
    assert_eq!(members(&rig, 0), before);
    assert_eq!(set_aside(&rig, 2), [""; 0]);
    rig.kill(0);
    write(&rig, 2, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_replaced_folder_is_set_aside_and_rejoins_whenever_power_fails() {
    let rig = filled(3).await;
    let old = id_of(&rig, 0, 2);
    rig.stop(2).await;
    let right = restart_on(&rig, 2, rig.new_disk()).await;
    until_gone(&rig, old).await;
    let stand_in = id_of(&rig, 0, 2);

    rig.swap_disk(2, right);
    for operations in (0..150).step_by(3) {
        rig.disk(2).fail_after(operations);
        if rig.start(2).await.is_ok() {
            sleep(SECOND / 10).await;
        }
        rig.lose_power(2);
    }
    rig.start(2).await.unwrap();
    until_gone(&rig, stand_in).await;
    settle(&rig, 0, 3).await;
    let aside = set_aside(&rig, 2);
    for name in ["identity", "metadata", "shard-0/checkpoint"] {
        assert_eq!(
            aside.iter().filter(|it| *it == name).count(),
            1,
            "{aside:?}"
        );
    }
    rig.kill(0);
    write(&rig, 2, 1).await;
    assert_holds(&rig, 2, 2).await;
}

#[tokio::test(start_paused = true)]
async fn an_older_copy_of_a_folder_does_not_vote_and_is_set_aside() {
    let rig = filled(3).await;
    let (old, copy) = (id_of(&rig, 0, 2), rig.copy_disk(2));
    // Broker 0 learns that broker 2 has gone on, and then misses a write.
    write(&rig, 0, 1).await;
    sleep(SECOND).await;
    rig.stop(0).await;
    write(&rig, 1, 2).await;
    rig.kill(1);

    rig.kill(2);
    rig.start(0).await.unwrap();
    restart_on(&rig, 2, copy).await;
    sleep(10 * SECOND).await;
    let status = cluster(&rig, 0);
    assert!(
        status.shards.iter().all(|it| it.leader.is_none()),
        "{status:?}"
    );
    assert!(set_aside(&rig, 2).contains(&"identity".to_owned()));

    rig.start(1).await.unwrap();
    until_gone(&rig, old).await;
    settle(&rig, 0, 3).await;
    assert_holds(&rig, 2, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_has_lost_its_checkpoints_is_filled_again_and_votes() {
    let rig = filled(3).await;
    sleep(15 * SECOND).await;
    rig.stop(2).await;
    let disk = rig.disk(2);
    for name in ["checkpoint", "checkpoint-copy"] {
        disk.flip_bit(format!("/data/shard-0/{name}"), 200);
    }
    disk.handle().remove_dir("/data/shard-1".as_ref()).unwrap();

    // Nothing is emptied while no leader can do without it.
    rig.kill(1);
    rig.start(2).await.unwrap();
    sleep(10 * SECOND).await;
    let files = disk.files();
    assert!(
        files
            .iter()
            .any(|(path, _)| path.ends_with("shard-0/checkpoint"))
    );

    rig.start(1).await.unwrap();
    sleep(10 * SECOND).await;
    rig.kill(0);
    write(&rig, 2, 1).await;
    sleep(SECOND).await;
    rig.kill(1);
    assert_holds(&rig, 2, 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_removed_keeps_its_replicas_until_another_can_take_them() {
    let rig = filled(4).await;
    rig.kill(3);
    let refusal = rig.store(0).retire(id_of(&rig, 0, 2)).await.unwrap_err();
    assert!(matches!(refusal, Error::Invalid(_)), "{refusal}");

    rig.start(3).await.unwrap();
    settle(&rig, 0, 4).await;
    let leaving = id_of(&rig, 0, 2);
    drop(rig.store(0).retire(leaving));
    while !cluster(&rig, 0).members.iter().any(|it| it.is_leaving) {
        sleep(Duration::from_millis(1)).await;
    }
    rig.kill(3);
    sleep(20 * SECOND).await;
    assert!(
        cluster(&rig, 0)
            .shards
            .iter()
            .all(|it| it.replicas.len() >= 3)
    );
    rig.start(3).await.unwrap();
    until_gone(&rig, leaving).await;
}
