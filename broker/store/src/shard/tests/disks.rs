//! Snapshots, retention and deletion, and disks that are damaged, failing or full.

use std::path::PathBuf;

use tokio::time::sleep;

use super::*;
use crate::Error;

const LARGE: usize = 50_000;

fn files(rig: &Rig, broker: usize, part: &str) -> Vec<(PathBuf, u64)> {
    let mut files = rig.disk(broker).files();
    files.retain(|(path, _)| path.to_string_lossy().contains(part));
    files
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_was_long_away_pulls_what_it_lacks_through_losses_of_power() {
    let (rig, partition) = founded(3).await;
    let trimmed = create(&rig, "trimmed", for_ever()).await;
    for partition in [partition, trimmed] {
        fill(&rig.store(0), partition, 0..5, LARGE).await;
    }
    rig.stop(2).await;
    fill(&rig.store(0), partition, 5..100, LARGE).await;
    fill(&rig.store(0), trimmed, 5..20, LARGE).await;
    rig.store(0).trim(trimmed, 17).await.unwrap();
    sleep(60 * SECOND).await;
    for operations in (5..80).step_by(4) {
        rig.disk(2).fail_after(operations);
        if rig.start(2).await.is_ok() {
            sleep(3 * SECOND).await;
        }
        rig.lose_power(2);
    }
    rig.start(2).await.unwrap();
    sleep(10 * SECOND).await;
    assert!(
        numbers_alone(&rig, 2, partition)
            .await
            .into_iter()
            .eq(0..100)
    );
    assert_eq!(numbers_alone(&rig, 2, trimmed).await, [17, 18, 19]);
}

#[tokio::test(start_paused = true)]
async fn damage_is_repaired_by_a_read_by_the_scrub_and_at_the_start() {
    let (rig, partition) = founded(3).await;
    fill(&rig.store(0), partition, 0..20, 1000).await;
    // Until the next sweep they are held in memory.
    sleep(6 * SECOND).await;
    let flip = |broker, part, bit| {
        for (path, _) in files(&rig, broker, part) {
            rig.disk(broker).flip_bit(&path, bit);
        }
    };
    flip(1, ".seg", 8 * 10_000);
    rig.isolate(1);
    let alone = rig
        .store(1)
        .read(partition, Start::Earliest, ALL, Duration::ZERO);
    assert!(matches!(alone.await, Err(Error::Disk(_))));
    rig.heal();
    sleep(3 * SECOND).await;
    assert!(
        numbers(&rig.store(1), partition)
            .await
            .into_iter()
            .eq(0..20)
    );
    assert!(
        numbers_alone(&rig, 1, partition)
            .await
            .into_iter()
            .eq(0..20)
    );

    flip(2, ".seg", 8 * 15_000);
    sleep(90 * SECOND).await;
    assert!(
        numbers_alone(&rig, 2, partition)
            .await
            .into_iter()
            .eq(0..20)
    );

    for (copies, end) in [("shard-0/checkpoint-copy", 21), ("shard-0/checkpoint", 22)] {
        rig.stop(2).await;
        flip(2, copies, 8 * 30);
        rig.start(2).await.unwrap();
        sleep(10 * SECOND).await;
        fill(&rig.store(2), partition, end - 1..end, 8).await;
        sleep(SECOND).await;
        assert!(
            numbers_alone(&rig, 2, partition)
                .await
                .into_iter()
                .eq(0..end)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retention_and_deletion_free_every_disk_within_a_minute() {
    let (rig, doomed) = founded(3).await;
    let brief = create(&rig, "brief", for_ever().retention(10 * SECOND)).await;
    let small = create(&rig, "small", for_ever().retention_bytes(200_000)).await;
    for partition in [doomed, brief, small] {
        fill(&rig.store(0), partition, 0..40, LARGE).await;
    }
    rig.stop(2).await;
    rig.store(0).delete(doomed.topic).await.unwrap();
    assert_eq!(
        rig.store(1).append(doomed, numbered(40, 8), None).await,
        Err(Error::NoSuchTopic)
    );
    rig.start(2).await.unwrap();
    sleep(30 * SECOND).await;
    for broker in rig.brokers() {
        let kept = files(&rig, broker, ".seg");
        assert_eq!(
            kept,
            files(&rig, broker, &format!("logs/{}-0/", small.topic.0))
        );
        assert!(kept.iter().map(|(_, bytes)| bytes).sum::<u64>() < 300_000);
        assert_eq!(numbers(&rig.store(broker), small).await, [37, 38, 39]);
        assert_eq!(numbers(&rig.store(broker), brief).await, [0; 0]);
    }
    fill(&rig.store(2), brief, 40..41, 8).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_writes_serves_reads_and_takes_writes_again_when_it_has_room() {
    // Another program takes all the room at once, or else messages take it by and by.
    for (brokers, is_sudden) in [(1, false), (1, true), (3, false), (3, true)] {
        let (rig, partition) = founded(brokers).await;
        let ballast = create(&rig, "ballast", for_ever()).await;
        let store = rig.store(0);
        fill(&store, ballast, 0..100, LARGE).await;
        fill(&store, partition, 0..1, LARGE).await;
        sleep(30 * SECOND).await;
        let disks = || rig.brokers().map(|broker| rig.disk(broker));
        let room = if is_sudden { 0 } else { 2_000_000 };
        disks().for_each(|disk| disk.set_capacity(Some(disk.used() + room)));
        let mut stored = 1;
        let refusal = loop {
            match store.append(partition, numbered(stored, LARGE), None).await {
                Ok(offset) => assert_eq!(offset, Some(stored)),
                Err(refusal) => break refusal,
            }
            stored += 1;
        };
        let case = format!("{brokers} brokers, sudden: {is_sudden}");
        assert!(matches!(refusal, Error::Disk(_)), "{case}: {refusal:?}");
        sleep(15 * SECOND).await;
        let read = numbers(&store, partition).await;
        assert!(read.starts_with(&Vec::from_iter(0..stored)), "{case}");

        match is_sudden {
            true => disks().for_each(|disk| disk.set_capacity(None)),
            false => store.delete(ballast.topic).await.expect(&case),
        }
        sleep(10 * SECOND).await;
        let offset = store
            .append(partition, numbered(999, 8), None)
            .await
            .expect(&case)
            .unwrap();
        let all = (0..offset).chain([999]);
        assert!(
            numbers(&store, partition).await.into_iter().eq(all),
            "{case}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_failed_and_lands_after_the_next_load_makes_the_home_load_again() {
    let (rig, partition) = founded(3).await;
    let (topic, home) = (partition.topic, rig.store(leader(&rig, partition).await));
    let set = |key: &'static str| vec![(key.into(), Some(vec![7; LARGE].into()))];
    let (seen, _) = home.load_table(topic).await.unwrap();
    let disks = || rig.brokers().map(|broker| rig.disk(broker));
    disks().for_each(|disk| disk.set_capacity(Some(disk.used())));
    let failed = home.edit_table(topic, seen, set("late")).await;
    assert!(matches!(failed, Err(Error::Disk(_))), "{failed:?}");
    let (stale, rows) = home.load_table(topic).await.unwrap();
    assert_eq!(rows, []);

    disks().for_each(|disk| disk.set_capacity(None));
    sleep(10 * SECOND).await;
    for edits in [Vec::new(), set("next")] {
        assert_eq!(
            home.edit_table(topic, stale, edits).await,
            Err(Error::Deposed)
        );
    }
    let (seen, rows) = home.load_table(topic).await.unwrap();
    assert_eq!((seen.epoch, rows.len()), (stale.epoch, 1));
    let seen = home.edit_table(topic, seen, set("next")).await.unwrap();
    assert_eq!(home.load_table(topic).await.unwrap().0, seen);
}

/// Has another program take all but `free` of a disk of 80 MB, whose reserve is an eighth.
fn leave_free(rig: &Rig, broker: usize, free: u64) {
    const TOTAL: u64 = 80 << 20;
    let (disk, filler) = (rig.disk(broker), "/filler".as_ref());
    disk.set_capacity(Some(TOTAL));
    let filler = disk.handle().create(filler).unwrap();
    filler.set_len(TOTAL - free - disk.used()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn on_a_nearly_full_disk_only_the_appends_of_a_bundle_are_refused() {
    let (rig, partition) = founded(1).await;
    let store = rig.store(0);
    fill(&store, partition, 0..4, 8).await;
    leave_free(&rig, 0, 8 << 20);
    sleep(6 * SECOND).await;
    let (seen, _) = store.load_table(partition.topic).await.unwrap();
    let (key, value) = ("commit".into(), Some("2".into()));
    let (before, edited, trimmed, after) = tokio::join!(
        store.append(partition, numbered(4, 8), None),
        store.edit_table(partition.topic, seen, vec![(key, value)]),
        store.trim(partition, 2),
        store.append(partition, numbered(5, 8), None),
    );
    assert!(matches!(
        (before, after),
        (Err(Error::Disk(_)), Err(Error::Disk(_)))
    ));
    assert_eq!((edited.map(drop), trimmed), (Ok(()), Ok(())));
    assert_eq!(numbers(&store, partition).await, [2, 3]);
    assert_eq!(store.load_table(partition.topic).await.unwrap().1.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_full_leader_hands_over_while_a_majority_has_room_and_returns_with_plenty() {
    let (rig, partition) = founded(3).await;
    let leads = |broker: &usize| rig.store(*broker).epoch(partition.topic).is_some();
    let leader = || rig.brokers().find(leads).unwrap();
    let (first, store) = (leader(), rig.store(0));
    leave_free(&rig, first, 8 << 20);
    sleep(8 * SECOND).await;
    let second = leader();
    let epoch = rig.store(second).epoch(partition.topic);
    assert_ne!(second, first);
    fill(&store, partition, 0..3, 8).await;

    // Further messages would eat the reserve of a replica that every write needs.
    let third = 3 - first - second;
    leave_free(&rig, third, 8 << 20);
    sleep(8 * SECOND).await;
    let refused = store.append(partition, numbered(3, 8), None).await;
    assert!(matches!(refused, Err(Error::Disk(_))), "{refused:?}");
    store.trim(partition, 1).await.unwrap();

    leave_free(&rig, first, 15 << 20);
    sleep(8 * SECOND).await;
    fill(&store, partition, 3..4, 8).await;
    assert_eq!(rig.store(second).epoch(partition.topic), epoch);
    leave_free(&rig, first, 40 << 20);
    sleep(8 * SECOND).await;
    assert_eq!(leader(), first);
}

#[tokio::test(start_paused = true)]
async fn what_was_acknowledged_outlasts_failed_writes_and_syncs_without_a_peer() {
    let (rig, partition) = founded(1).await;
    for round in 0..8 {
        fill(&rig.store(0), partition, round * 3..round * 3 + 3, 5000).await;
        // The checkpoint of these falls into the time of errors.
        sleep(5 * SECOND).await;
        rig.disk(0).set_error_rate(0.5);
        sleep(10 * SECOND).await;
        rig.disk(0).set_error_rate(0.0);
        sleep(15 * SECOND).await;
    }
    rig.lose_power(0);
    rig.start(0).await.unwrap();
    assert!(
        numbers(&rig.store(0), partition)
            .await
            .into_iter()
            .eq(0..24)
    );
}

#[tokio::test(start_paused = true)]
async fn a_read_goes_on_from_the_segments_into_what_is_still_held() {
    let (rig, partition) = founded(1).await;
    let store = rig.store(0);
    for number in 0..6 {
        fill(&store, partition, number..number + 1, 8).await;
        sleep(if number == 2 {
            6 * SECOND
        } else {
            SECOND / 100
        })
        .await;
    }
    let read = async |start, records| {
        let limits = Limits { records, ..ALL };
        let page = store.read(partition, start, limits, Duration::ZERO);
        page.await.unwrap()
    };
    let all = read(Start::Earliest, 100).await.batches;
    assert_eq!(all.len(), 6);
    for (first, records) in (0..6).flat_map(|first| (0..7).map(move |records| (first, records))) {
        let expected = &all[first..(first + records).min(6)];
        for start in [
            Start::Offset(first as u64),
            Start::Time(all[first].timestamp),
        ] {
            let page = read(start, records).await;
            assert_eq!(page.batches, expected, "{records} from {start:?}");
            assert_eq!(page.next as usize, first + expected.len());
        }
    }
    assert_eq!(read(Start::Time(i64::MAX), 100).await.next, 6);
}

#[tokio::test(start_paused = true)]
async fn copies_share_their_bytes_through_losses_of_power_until_the_last_reader_is_done() {
    let (rig, first) = founded(3).await;
    let mut all = vec![first];
    for number in 1..20 {
        all.push(create(&rig, &format!("t{number}"), for_ever()).await);
    }
    let used = |broker| files(&rig, broker, "").iter().map(|it| it.1).sum::<u64>();
    for number in 0..40 {
        let mut append = numbered(number, 4 * LARGE);
        append.producer = Some(trefoil_log::Producer {
            id: (number + 1).into(),
            ..Default::default()
        });
        for broker in [0, 1] {
            rig.store(broker)
                .copy(&all, &append, || None)
                .await
                .unwrap();
        }
        if number % 10 == 5 {
            let broker = number as usize % 3;
            rig.lose_power(broker);
            rig.start(broker).await.unwrap();
            sleep(5 * SECOND).await;
        }
    }
    let once = 40 * 4 * LARGE as u64;
    let last = all.pop().unwrap();
    rig.store(0).delete(first.topic).await.unwrap();
    for &partition in &all[1..] {
        assert!(
            numbers(&rig.store(1), partition)
                .await
                .into_iter()
                .eq(0..40)
        );
        rig.store(0).trim(partition, 40).await.unwrap();
    }
    sleep(60 * SECOND).await;
    rig.brokers().for_each(|broker| rig.lose_power(broker));
    for broker in rig.brokers() {
        rig.start(broker).await.unwrap();
    }
    sleep(10 * SECOND).await;
    for broker in rig.brokers() {
        assert!(
            numbers_alone(&rig, broker, last)
                .await
                .into_iter()
                .eq(0..40)
        );
        // The repeats are in the log too, but the twenty topics share one copy.
        assert!((once..3 * once).contains(&used(broker)), "{}", used(broker));
    }
    sleep(10 * SECOND).await;
    rig.store(0).trim(last, 40).await.unwrap();
    sleep(120 * SECOND).await;
    assert!(rig.brokers().all(|broker| used(broker) < once / 4));
}
