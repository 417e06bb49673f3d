//! Recovery, recycling and damage of the write-ahead log.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::storage::IOFlushed;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use trefoil_log::SimDisk;

use super::Wal;
use super::format::{Header, SECTOR, VERSION, WalChange, WalRecord, encode_batch};
use super::recover::{parse_batch, read};
use crate::Error;
use crate::consensus::Runner;
use crate::consensus::codec::{Counter, decode, encode};
use crate::consensus::types::{LogEntry, Proposal, Vote, log_id};

async fn restart(disk: &SimDisk) -> Result<Wal, Error> {
    disk.lose_power();
    Wal::open(
        disk.handle(),
        Runner::inline(),
        "/wal".into(),
        CancellationToken::new(),
    )
    .await
}

fn entry(term: u64, index: u64, size: usize) -> LogEntry {
    let payload = EntryPayload::Normal(Proposal::from(vec![vec![index as u8; size].into()]));
    LogEntry {
        log_id: log_id(term, index),
        payload,
    }
}

fn append(wal: &Wal, group: u32, entry: LogEntry) {
    wal.append(group, [entry], IOFlushed::noop());
}

async fn entries(wal: &Wal, group: u32) -> Vec<LogEntry> {
    wal.read(group, 0..u64::MAX, usize::MAX).await.unwrap()
}

fn file(number: u64) -> PathBuf {
    format!("/wal/{number:020}.wal").into()
}

#[tokio::test(start_paused = true)]
async fn a_torn_tail_is_cut_and_all_before_it_is_kept() {
    for seed in 0..40 {
        let disk = SimDisk::new(seed);
        let wal = restart(&disk).await.unwrap();
        wal.save_vote(1, Vote::new(2, 9.into())).await.unwrap();
        (0..4).for_each(|index| append(&wal, 1, entry(1, index, 700)));
        wal.truncate(1, 2);
        wal.purge(1, log_id(1, 0));
        append(&wal, 1, entry(2, 2, 10));
        append(&wal, 2, entry(1, 0, 10));
        wal.erase(2);
        disk.fail_after(1);
        append(&wal, 1, entry(2, 3, 20_000));
        assert!(wal.flush().await.is_err());

        let wal = restart(&disk).await.unwrap();
        let kept = entries(&wal, 1).await;
        assert!(
            kept.len() >= 2
                && [entry(1, 1, 700), entry(2, 2, 10), entry(2, 3, 20_000)].starts_with(&kept)
        );
        wal.save_vote(2, Vote::new(1, 1.into())).await.unwrap();
        let wal = restart(&disk).await.unwrap();
        assert_eq!(entries(&wal, 1).await, kept);
        assert_eq!(entries(&wal, 2).await, []);
        assert_eq!(wal.head(1).vote, Some(Vote::new(2, 9.into())));
    }
}

/// Three files, with two entries in each.
async fn three_files() -> SimDisk {
    let disk = SimDisk::new(1);
    for first in [0, 2, 4] {
        let wal = restart(&disk).await.unwrap();
        (first..first + 2).for_each(|index| append(&wal, 1, entry(1, index, 700)));
        sleep(Duration::from_secs(1)).await;
    }
    disk
}

#[tokio::test(start_paused = true)]
async fn damage_to_what_was_synced_is_refused_wherever_it_lies() {
    for number in 1..=3 {
        let bytes = read(
            &*three_files().await.handle().open(&file(number)).unwrap(),
            0,
            1 << 20,
        )
        .unwrap();
        let sectors = (0..).zip(bytes.chunks(SECTOR as usize));
        let has_entry =
            |sector: &[u8]| (700..800).contains(&u16::from_le_bytes([sector[8], sector[9]]));
        let found = sectors.filter_map(|(number, it)| has_entry(it).then_some(number * SECTOR));
        let [first, second] = Vec::from_iter(found).try_into().unwrap();
        let in_first = [0, 11, 21, 476].map(|byte| first + byte);
        for byte in [[0, 13, 20, SECTOR + 3], in_first]
            .concat()
            .into_iter()
            .chain([second + 2, second + 452])
        {
            let disk = three_files().await;
            disk.flip_bit(file(number), byte * 8);
            let text = restart(&disk).await.err().map(|it| it.to_string());
            let text =
                text.unwrap_or_else(|| panic!("byte {byte} of file {number} goes unnoticed"));
            assert!(
                text.contains("damaged") && text.contains(&format!("{number}.wal")),
                "{text}"
            );
        }
    }
    let disk = three_files().await;
    disk.flip_bit(file(3), 8 * 8 + 2);
    assert!(
        restart(&disk)
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("format version 7")
    );

    let disk = three_files().await;
    disk.handle().remove(&file(2)).unwrap();
    disk.handle().sync_dir("/wal".as_ref()).unwrap();
    assert!(
        restart(&disk)
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("missing")
    );
    disk.handle().remove(&file(1)).unwrap();
    disk.handle().sync_dir("/wal".as_ref()).unwrap();
    assert!(
        restart(&disk)
            .await
            .unwrap()
            .resume(1.into(), 1, None)
            .unwrap_err()
            .contains("missing")
    );
}

#[tokio::test(start_paused = true)]
async fn a_recycled_file_shows_nothing_of_its_earlier_life() {
    let disk = SimDisk::new(1);
    let wal = restart(&disk).await.unwrap();
    for index in 0..17 {
        append(&wal, 1, entry(1, index, 1 << 20));
        if index == 8 {
            wal.purge(1, log_id(1, 8));
        }
    }
    let third = disk
        .files()
        .into_iter()
        .find(|(path, _)| *path == file(3))
        .unwrap();
    assert!(third.1 >= 8 << 20, "the first file was not used again");
    let wal = restart(&disk).await.unwrap();
    assert!(
        entries(&wal, 1)
            .await
            .into_iter()
            .eq((9..17).map(|index| entry(1, index, 1 << 20)))
    );
}

#[tokio::test(start_paused = true)]
async fn only_entries_that_are_on_the_disk_leave_memory() {
    let disk = SimDisk::new(1);
    let wal = restart(&disk).await.unwrap();
    (0..2).for_each(|index| append(&wal, 1, entry(1, index, 700)));
    disk.fail_after(0);
    append(&wal, 1, entry(1, 2, 700));
    let cached = || {
        wal.with_group(1, |log| {
            let slots = log.slots.values();
            slots.map(|slot| slot.cached.is_some()).collect::<Vec<_>>()
        })
    };
    wal.uncache(1, 0);
    assert_eq!(cached(), [false, true, true]);
    wal.uncache(1, 2);
    assert_eq!(cached(), [false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_log_keeps_neither_a_spare_nor_a_file_that_was_one() {
    // The load ends with a spare unused, or with the first bytes in it.
    for is_spare_begun in [false, true] {
        let disk = SimDisk::new(1);
        let wal = restart(&disk).await.unwrap();
        append(&wal, 1, entry(1, 0, 8 << 20));
        wal.purge(1, log_id(1, 0));
        if is_spare_begun {
            append(&wal, 1, entry(1, 1, 40 << 20));
            wal.purge(1, log_id(1, 1));
        }
        assert!(disk.used() >= 8 << 20);
        sleep(Duration::from_secs(20)).await;
        assert!(disk.used() < 256 << 10, "{:?}", disk.files());
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_cannot_purge_does_not_keep_the_files_of_others() {
    let disk = SimDisk::new(1);
    let wal = restart(&disk).await.unwrap();
    wal.save_vote(1, Vote::new(1, 1.into())).await.unwrap();
    append(&wal, 1, entry(1, 0, 100));
    append(&wal, 2, entry(1, 0, 4 << 20));
    wal.purge(2, log_id(1, 0));
    sleep(Duration::from_secs(45)).await;
    assert!(disk.used() < 256 << 10, "{:?}", disk.files());
    let wal = restart(&disk).await.unwrap();
    assert_eq!(entries(&wal, 1).await, [entry(1, 0, 100)]);
    assert_eq!(wal.head(1).vote, Some(Vote::new(1, 1.into())));
    assert_eq!(wal.head(2).purged, Some(log_id(1, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_gets_back_the_files_that_were_purged() {
    for last in [1, 2] {
        let disk = three_files().await;
        let wal = restart(&disk).await.unwrap();
        wal.save_vote(1, Vote::new(1, 1.into())).await.unwrap();
        disk.set_capacity(Some(0));
        append(&wal, 1, entry(1, 6, 1 << 20));
        wal.purge(1, log_id(1, last));
        sleep(Duration::from_secs(1)).await;
        assert!(wal.trouble().is_some());
        assert!(disk.files().iter().all(|(path, _)| *path != file(1)));

        disk.set_capacity(None);
        let wal = restart(&disk).await.unwrap();
        assert!(wal.resume(1.into(), 1, Some(log_id(1, 0))).is_err());
        wal.resume(1.into(), 1, Some(log_id(1, last))).unwrap();
        let expected: Vec<_> = (last + 1..6).map(|index| entry(1, index, 700)).collect();
        assert_eq!(entries(&wal, 1).await, expected);
        assert_eq!(wal.head(1).purged, Some(log_id(1, last)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_format_1_emptied_is_a_new_one_and_stays_that() {
    let vote = WalChange::Vote(Vote::new_committed(1, 9.into()));
    let logged = [vote.clone(), WalChange::Entry(entry(1, 0, 10))];
    let groups = [
        logged.to_vec(),
        [&logged[..], &[WalChange::Erase]].concat(),
        [&logged[..], &[WalChange::Purge(log_id(1, 0))]].concat(),
        // What is left of an emptied replica once the file with its end has gone.
        vec![vote],
    ];
    let records = (0..).zip(groups).flat_map(|(group, changes)| {
        (changes.into_iter()).map(move |change| WalRecord { group, change })
    });
    let header = Header {
        version: 1,
        salt: 5,
        number: 1,
        previous_end: 0,
    };
    let batch = encode_batch(5, 512, records.collect::<Vec<_>>().iter());
    let disk = SimDisk::new(1);
    trefoil_log::create_dir_synced(&*disk.handle(), "/wal".as_ref()).unwrap();
    let old = disk.handle().create(&file(1)).unwrap();
    old.write_at(&[&header.encode()[..512], &batch.pieces.concat()], 0)
        .unwrap();
    disk.handle().sync_dir("/wal".as_ref()).unwrap();
    old.sync_data().unwrap();

    for index in 0..3 {
        let wal = restart(&disk).await.unwrap();
        let generations = [0, 1, 2, 3].map(|group| wal.head(group).generation);
        assert_eq!(generations, [0, 1, 0, 1]);
        append(&wal, 1, entry(1, index, 10));
        wal.purge(0, log_id(1, 0));
        wal.purge(1, log_id(1, index));
        sleep(Duration::from_secs(1)).await;
    }
    assert!(disk.files().iter().all(|(path, _)| *path != file(1)));
}

#[test]
fn fuzz_write_ahead_log() {
    let changes = [
        WalChange::Entry(entry(1, 2, 30)),
        WalChange::Vote(Vote::new(1, 2.into())),
        WalChange::Purge(log_id(1, 2)),
        WalChange::Truncate(3),
        WalChange::Erase,
        WalChange::Generation(Counter(1)),
    ];
    let records = changes.map(|change| WalRecord { group: 1, change });
    let mut samples: Vec<_> = records
        .iter()
        .map(|record| encode(record).concat())
        .collect();
    samples.push(encode_batch(5, 0, records.iter()).pieces.concat());
    samples.push(
        Header {
            version: VERSION,
            salt: 5,
            number: 2,
            previous_end: 1024,
        }
        .encode(),
    );
    trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |input| {
        let input = Bytes::copy_from_slice(input);
        let batch =
            parse_batch(5, &input, 0).inspect(|(read, _)| assert_eq!(read.len(), records.len()));
        batch.is_some() || Header::decode(&input).is_ok() || decode::<WalRecord>(input).is_some()
    });
}
