//! Appending, reading and trimming on a disk that works.

use std::time::Duration;

use super::*;
use crate::RealDisk;

fn limits(records: usize, bytes: usize) -> Limits {
    Limits { records, bytes }
}

#[test]
fn every_offset_and_time_is_found_in_small_segments_and_in_indexed_ones() {
    for retention in [SMALL, Retention::default()] {
        let (_, log) = new_log();
        log.set_retention(retention);
        let all = fill(&log, 150, 2000);
        for offset in (0..=600).rev() {
            let page = log.read(Start::Offset(offset), limits(6, 1 << 20)).unwrap();
            assert_eq!(page.batches, between(&all, offset, offset + 6));
            assert_eq!(page.next, (offset + 6).min(600));
            let page = log.read(Start::Time(offset as i64 * 10), limits(0, 0));
            assert_eq!(page.unwrap().next, offset.next_multiple_of(4));
        }
        for start in [
            Start::Latest,
            Start::Offset(u64::MAX),
            Start::Time(i64::MAX),
        ] {
            assert_eq!(log.read(start, ALL).unwrap().next, 600);
        }
    }
}

#[test]
fn a_page_keeps_its_byte_limit_but_always_gives_one_message() {
    let (_, log) = new_log();
    fill(&log, 3, 1000);
    for (bytes, count) in [(0, 1), (1999, 1), (2000, 2), (3000, 3), (5500, 5)] {
        let page = log.read(Start::Offset(1), limits(100, bytes)).unwrap();
        assert_eq!(page.next, 1 + count, "with {bytes} bytes");
    }
}

#[test]
fn batches_that_do_not_follow_on_are_refused_together() {
    let (_, log) = new_log();
    let all = fill(&log, 1, 8);
    let refused = log.add(&[batch(4, 1, 8), batch(6, 1, 8)]).unwrap_err();
    let expected = "a batch at offset 6 does not fit the log at offset 5";
    assert_eq!(refused.to_string(), expected);
    assert!(log.add(&[batch(4, 0, 8)]).is_err());
    assert_eq!(read_all(&log), all);
}

#[test]
fn a_trim_is_exact_and_a_reader_below_it_is_told_the_bounds() {
    let (disk, log) = new_log();
    let all = fill(&log, 100, 1000);
    log.trim(301).unwrap();
    log.trim(5).unwrap();
    assert!(disk.used() < 200_000);
    let mark = log.sync().unwrap();
    log.release(&mark).unwrap();
    let page = open(&disk, &mark).read(Start::Offset(7), ALL).unwrap();
    assert_eq!((page.bounds.earliest, page.bounds.latest), (301, 400));
    assert_eq!(page.batches, between(&all, 301, 400));
}

#[test]
fn old_messages_go_even_from_the_newest_segment_and_leave_no_folder() {
    let (disk, log) = new_log();
    let age = Some(Duration::from_nanos(1000));
    log.set_retention(Retention { age, bytes: None });
    let all = fill(&log, 10, 1000);
    log.retain(1200).unwrap();
    assert_eq!(read_all(&log), all[5..]);
    let before = disk.operations();
    log.retain(1200).unwrap();
    assert_eq!(disk.operations(), before, "nothing is due");
    log.retain(2000).unwrap();
    assert_eq!(disk.handle().list("/data".as_ref()).unwrap(), [""; 0]);
    let bounds = log.bounds();
    assert_eq!((bounds.earliest, bounds.latest, bounds.bytes), (40, 40, 0));
    assert_eq!(fill(&log, 2, 8), read_all(&log));
}

#[test]
fn a_limit_on_size_bounds_the_files_and_spares_the_newest_batch() {
    let (disk, log) = new_log();
    let all = fill(&log, 500, 1000);
    log.retain(0).unwrap();
    let bounds = log.bounds();
    assert!((252 << 10..=256 << 10).contains(&bounds.bytes));
    assert!(disk.used() < 350 << 10);
    assert_eq!(read_all(&log), between(&all, bounds.earliest, 2000));
    let huge = fill(&log, 1, 100_000);
    log.retain(0).unwrap();
    assert_eq!(read_all(&log), huge);
}

#[test]
fn opening_costs_the_same_whatever_is_stored_and_a_search_little_more() {
    let costs = [20, 5000].map(|batches| {
        let (disk, log) = new_log();
        fill(&log, batches, 1000);
        let (mark, before) = (log.sync().unwrap(), disk.operations());
        let log = open(&disk, &mark);
        let opened = disk.operations();
        log.read(Start::Offset(batches), limits(1, 1)).unwrap();
        assert!(disk.operations() - opened < 30);
        opened - before
    });
    assert_eq!(costs[0], costs[1]);
}

#[test]
fn thousands_of_logs_are_synced_in_one_call_and_empty_ones_have_no_file() {
    let disk = SimDisk::new(1);
    let shared = segments(&disk);
    let dir = |number| PathBuf::from(format!("/data/{number}"));
    let logs: Vec<_> = (0..3000).map(|number| shared.empty(dir(number))).collect();
    assert_eq!(disk.files(), []);
    let marks: Vec<_> = (logs.iter().inspect(|log| drop(fill(log, 1, 8))))
        .map(|log| (log.clone(), log.seal().unwrap()))
        .collect();
    let before = disk.operations();
    shared.sync(&marks).unwrap();
    assert_eq!(disk.operations() - before, 1);
    assert!(!logs.iter().any(SegmentLog::is_dirty));
    disk.lose_power();
    let shared = segments(&disk);
    for (number, (_, mark)) in marks.iter().enumerate() {
        let log = reopen(&shared, dir(number), mark).unwrap();
        assert_eq!(read_all(&log), [batch(0, 4, 8)]);
    }
}

#[test]
fn a_log_is_copied_in_pieces_from_the_middle_of_a_batch() {
    let ((_, source), (disk, copy)) = (new_log(), new_log());
    fill(&source, 60, 1000);
    source.trim(50).unwrap();
    fill(&copy, 3, 1000);
    copy.reset(50).unwrap();
    while copy.bounds().latest < 240 {
        let piece = source.read_whole(copy.bounds().latest, 10_000).unwrap();
        assert!(piece.batches.len() <= 2);
        copy.append_page(&piece).unwrap();
    }
    let copy = open(&disk, &copy.sync().unwrap());
    assert_has_no_more(&copy, &source);
    assert_eq!(read_all(&copy), read_all(&source));
    copy.destroy().unwrap();
    assert_eq!(disk.files(), []);
}

#[test]
fn a_reader_beside_appends_and_trims_sees_only_whole_messages() {
    let folder = tempfile::tempdir().unwrap();
    let log = segments_in(Arc::new(RealDisk), folder.path(), 2).empty(folder.path().join("log"));
    log.set_retention(SMALL);
    let all: Vec<_> = (0..1500).map(|n| batch(n * 4, 4, 400)).collect();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for some in all.chunks(3) {
                log.add(some).unwrap();
                log.retain(0).unwrap();
            }
        });
        while !writer.is_finished() {
            let page = log.read(Start::Earliest, limits(200, 1 << 20)).unwrap();
            assert_eq!(page.batches, between(&all, page.bounds.earliest, page.next));
        }
    });
    assert_eq!(read_all(&log), between(&all, log.bounds().earliest, 6000));
}

#[cfg(target_os = "linux")]
#[test]
fn real_files_are_private_few_are_open_and_a_trimmed_front_is_given_back() {
    use std::os::unix::fs::MetadataExt;
    let folder = tempfile::tempdir().unwrap();
    let shared = segments_in(Arc::new(RealDisk), folder.path(), 8);
    let logs: Vec<_> = (0..30)
        .map(|n| shared.empty(folder.path().join(n.to_string())))
        .collect();
    for log in &logs {
        assert_eq!(fill(log, 1, 8), read_all(log));
    }
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = descriptors.filter_map(|entry| entry.path().read_link().ok());
    let is_inside = |path: &PathBuf| path.starts_with(&folder) && path != folder.path();
    assert_eq!(targets.filter(is_inside).count(), 8);

    // More pieces than one system call takes.
    let all: Vec<_> = (1..1000).map(|n| batch(n * 4, 4, 250)).collect();
    logs[0].add(&all).unwrap();
    logs[0].trim(3900).unwrap();
    logs[0].release(&logs[0].sync().unwrap()).unwrap();
    assert_eq!(read_all(&logs[0]), between(&all, 3900, 4000));
    let [dir, file] =
        ["0", "0/000000000000.seg"].map(|name| folder.path().join(name).metadata().unwrap());
    assert_eq!((dir.mode() & 0o777, file.mode() & 0o777), (0o700, 0o600));
    assert!(file.blocks() * 512 < file.len() / 4);
}
