//! Folders of format 1, opened by this release while disks fail.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;
use trefoil_log::{
    Append, Limits, Message, Records, SimDisk, Start, StoredBatch, create_dir_synced,
};

use super::Rig;
use crate::{Error, Partition};

const SECOND: Duration = Duration::from_secs(1);
const ALL: Limits = Limits {
    records: usize::MAX,
    bytes: usize::MAX,
};

/// By topic: each partition's batches, and the table.
type Contents = BTreeMap<String, (Vec<Vec<StoredBatch>>, Vec<(Bytes, Bytes)>)>;

fn copy_in(disk: &SimDisk, from: &Path, to: &Path) {
    let handle = disk.handle();
    create_dir_synced(&*handle, to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_in(disk, &from, &to);
        } else {
            let file = handle.create(&to).unwrap();
            file.write_at(&[&std::fs::read(from).unwrap()], 0).unwrap();
            file.sync_data().unwrap();
        }
    }
    handle.sync_dir(to).unwrap();
}

/// Brokers that are not running, with these folders of the fixtures.
async fn stopped(seed: u64, folders: &[&str]) -> Rig {
    let rig = Rig::new(seed, folders.len(), 6).await;
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    for (broker, folder) in folders.iter().enumerate() {
        rig.wipe(broker);
        copy_in(&rig.disk(broker), &fixtures.join(folder), "/data".as_ref());
    }
    rig
}

async fn try_contents(rig: &Rig) -> Result<Contents, Error> {
    let mut contents = Contents::new();
    for topic in rig.topics(0) {
        let mut partitions = Vec::new();
        for number in 0..topic.settings.partitions {
            let partition = Partition {
                topic: topic.key,
                number,
            };
            let (mut batches, mut next, mut latest) = (Vec::new(), 0, 1);
            while next < latest {
                let page = rig
                    .store(0)
                    .read(partition, Start::Offset(next), ALL, Duration::ZERO)
                    .await?;
                (next, latest) = (page.next, page.bounds.latest);
                batches.extend(page.batches);
            }
            partitions.push(batches);
        }
        let mut stores = rig.brokers().map(|it| rig.store(it));
        let home = stores
            .find(|it| it.epoch(topic.key).is_some())
            .ok_or(Error::Deposed)?;
        contents.insert(
            topic.id.to_string(),
            (partitions, home.load_table(topic.key).await?.1),
        );
    }
    Ok(contents)
}

async fn contents(rig: &Rig) -> Contents {
    for broker in rig.brokers() {
        rig.start(broker).await.unwrap();
    }
    for _ in 0..30 {
        sleep(2 * SECOND).await;
        if let Ok(contents) = try_contents(rig).await {
            return contents;
        }
    }
    try_contents(rig).await.unwrap()
}

/// Has `strike` spoil a first run, and then demands all the contents, and that writes work.
async fn survives(folders: &[&str], runs: u64, strike: impl Fn(&SimDisk, u64)) {
    let expected = contents(&stopped(0, folders).await).await;
    assert!(expected.values().any(|(_, rows)| !rows.is_empty()));
    assert!(expected.values().any(|(logs, _)| !logs.concat().is_empty()));
    for run in 0..runs {
        let rig = stopped(run, folders).await;
        for broker in rig.brokers() {
            strike(&rig.disk(broker), run);
            rig.start(broker).await.ok();
        }
        sleep(5 * SECOND).await;
        if rig.brokers().all(|it| rig.try_store(it).is_some()) {
            try_contents(&rig).await.ok();
        }
        sleep(15 * SECOND).await;
        for broker in rig.brokers() {
            if run % 2 == 0 {
                rig.lose_power(broker)
            } else {
                rig.kill(broker)
            }
            rig.disk(broker).set_capacity(None);
        }
        assert!(contents(&rig).await == expected, "run {run}");
        for topic in rig.topics(0) {
            let partition = Partition {
                topic: topic.key,
                number: 0,
            };
            let append = Append::new("p".into(), Records::of(&[Message::default()]), 8 * SECOND);
            rig.store(0).append(partition, append, None).await.unwrap();
        }
        rig.brokers().for_each(|broker| rig.kill(broker));
    }
}

#[tokio::test(start_paused = true)]
async fn a_migration_that_is_cut_short_at_any_step_is_whole_the_next_time() {
    let rig = stopped(0, &["format-1/data"]).await;
    let before = rig.disk(0).operations();
    contents(&rig).await;
    sleep(20 * SECOND).await;
    let steps = rig.disk(0).operations() - before;
    rig.kill(0);
    survives(&["format-1/data"], steps, SimDisk::fail_after).await;
}

#[tokio::test(start_paused = true)]
async fn a_migration_that_fills_the_disk_goes_on_once_there_is_room() {
    let fill = |disk: &SimDisk, run| disk.set_capacity(Some(disk.used() + run * run * 500));
    survives(&["format-1/data"], 40, fill).await;
}

#[tokio::test(start_paused = true)]
async fn replicas_whose_migrations_are_cut_short_at_other_steps_agree() {
    let folders = [
        "format-1-cluster/a",
        "format-1-cluster/b",
        "format-1-cluster/c",
    ];
    survives(&folders, 20, |disk, _| {
        disk.fail_after(fastrand::u64(..400))
    })
    .await;
}
