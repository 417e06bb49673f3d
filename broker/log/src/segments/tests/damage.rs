//! Files that have changed behind the log's back.

use super::*;
use crate::Page;
use crate::segments::format::HEADER;

/// Repairs from `peer` until all can be read, and counts the pieces that this takes.
pub fn heal(log: &SegmentLog, peer: &SegmentLog) -> usize {
    for pieces in 0..1000 {
        match try_read_all(log) {
            Ok(batches) => {
                assert_eq!(batches, read_all(peer));
                return pieces;
            }
            Err(Error::Damaged { offsets, .. }) => {
                let piece = peer.read_whole(offsets.start, 20_000).unwrap();
                log.repair(offsets.start, &piece).unwrap();
            }
            Err(error) => panic!("{error}"),
        }
    }
    panic!("the repairs never end");
}

fn with_peer(batches: u64, size: usize) -> (SimDisk, SegmentLog, SegmentLog) {
    let ((disk, log), (_, peer)) = (new_log(), new_log());
    peer.set_retention(Retention::default());
    peer.add(&fill(&log, batches, size)).unwrap();
    log.sync().unwrap();
    (disk, log, peer)
}

#[test]
fn no_flipped_bit_is_served_and_each_in_a_frame_is_reported_and_repaired() {
    let (disk, log, peer) = with_peer(3, 8);
    let (mark, frame) = (log.mark(), log.bounds().bytes / 3);
    let head = frame - batch(0, 4, 8).records.bytes().len() as u64 - "writer".len() as u64;
    for bit in 0..(HEADER + 3 * frame) * 8 {
        disk.flip_bit(segment(0), bit);
        let log = open(&disk, &mark);
        let Some(position) = (bit / 8).checked_sub(HEADER) else {
            assert_eq!(heal(&log, &peer), 0, "the header is not needed");
            disk.flip_bit(segment(0), bit);
            continue;
        };
        let Err(Error::Damaged { offsets, .. }) = try_read_all(&log) else {
            panic!("bit {bit} goes unnoticed");
        };
        let first = position / frame * 4;
        let is_in_head = position % frame < head;
        assert_eq!(offsets, first..if is_in_head { 12 } else { first + 4 });
        assert_eq!(heal(&log, &peer), 1);
        disk.flip_bit(segment(0), bit);
    }
}

#[test]
fn reading_can_go_on_at_the_end_of_the_damage() {
    let (disk, log) = new_log();
    log.set_retention(Retention::default());
    let all = fill(&log, 150, 1000);
    disk.flip_bit(segment(0), HEADER * 8);
    let Err(Error::Damaged { offsets, path }) = log.read(Start::Earliest, ALL) else {
        panic!("it goes unnoticed");
    };
    assert_eq!((path, offsets.clone()), (segment(0), 0..260));
    let page = log.read(Start::Offset(offsets.end), ALL).unwrap();
    assert_eq!(page.batches, between(&all, 260, 600));
    log.trim(300).unwrap();
    assert_eq!(read_all(&log), between(&all, 300, 600));
}

#[test]
fn a_newest_segment_that_is_empty_or_torn_opens_and_later_writes_survive() {
    for case in 0..4 {
        let (disk, log, peer) = with_peer(20, 1000);
        let (mark, newest) = (log.mark(), disk.handle().open(&segment(1)).unwrap());
        let size = newest.size().unwrap();
        match case {
            0 => disk.handle().create(&segment(2)).map(drop),
            1 => newest.write_at(&[b"half a record"], size),
            2 => newest.set_len(size - crate::SECTOR),
            _ => newest.set_len(0),
        }
        .unwrap();
        let log = open(&disk, &mark);
        let later = fill(&log, 20, 1000);
        peer.add(&later).unwrap();
        let mark = log.sync().unwrap();
        disk.lose_power();
        let log = open(&disk, &mark);
        assert_eq!(log.read(Start::Offset(80), ALL).unwrap().batches, later);
        assert_eq!(heal(&log, &peer) > 0, case >= 2, "synced data was lost");
    }
}

#[test]
fn segments_that_are_missing_or_cut_between_frames_are_reported_and_rebuilt() {
    for missing in [&[][..], &[1], &[1, 2], &[3, 4], &[4]] {
        let (disk, log, peer) = with_peer(80, 1000);
        let (mark, handle) = (log.mark(), disk.handle());
        missing
            .iter()
            .for_each(|n| handle.remove(&segment(*n)).unwrap());
        if missing.is_empty() {
            let length = HEADER + log.bounds().bytes / 80 * 5;
            handle.open(&segment(2)).unwrap().set_len(length).unwrap();
        }
        let log = open(&disk, &mark);
        assert!(heal(&log, &peer) > 0);
        let mark = log.sync().unwrap();
        disk.lose_power();
        let log = open(&disk, &mark);
        peer.add(&fill(&log, 1, 8)).unwrap();
        assert_eq!(heal(&log, &peer), 0);
    }
}

#[test]
fn damage_in_trimmed_frames_does_not_hide_those_behind_it() {
    let (disk, log, peer) = with_peer(6, 8);
    disk.flip_bit(segment(0), HEADER * 8);
    for log in [&log, &peer] {
        log.trim(13).unwrap();
    }
    assert!(try_read_all(&log).is_err());
    log.repair(13, &peer.read_whole(13, 20_000).unwrap())
        .unwrap();
    assert_eq!(read_all(&log), read_all(&peer));
    assert_has_no_more(&log, &peer);
}

#[test]
fn a_repair_touches_only_what_is_damaged_and_takes_no_page_from_elsewhere() {
    let (disk, log, peer) = with_peer(3, 8);
    let other = Page {
        batches: vec![batch(4, 4, 16)],
        next: 8,
        ..Page::empty(4, peer.bounds())
    };
    log.repair(4, &other).unwrap();
    assert_eq!(read_all(&log), read_all(&peer));
    disk.flip_bit(segment(0), HEADER * 8);
    assert!(matches!(
        log.repair(0, &other),
        Err(Error::Misplaced { .. })
    ));
    assert_eq!(heal(&log, &peer), 1);
}

#[test]
fn a_segment_of_a_later_format_is_refused_and_left_alone() {
    let (disk, log, _) = with_peer(3, 8);
    let mut header = [&b"TREF-SEG\x03\0\0\0"[..], &[7; 32]].concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    let file = disk.handle().open(&segment(0)).unwrap();
    file.write_at(&[&header, &[7; 9000]], 0).unwrap();
    let refused = reopen(&segments(&disk), DIR.into(), &log.mark()).unwrap_err();
    assert!(refused.to_string().contains("has format 3"), "{refused}");
    assert_eq!(disk.used(), 9048);
}
