//! Batches whose records are written once, to a bulk file.

use super::*;

fn append_once(shared: &Segments, log: &SegmentLog, owner: u64, batches: u64) -> Vec<StoredBatch> {
    let first = log.bounds().latest;
    let all = Vec::from_iter((0..batches).map(|n| batch(first + n * 4, 4, 10_000)));
    let records = Vec::from_iter(all.iter().map(|it| ((owner, 0), &it.records.bytes()[..])));
    let extents = shared.bulk.write(&records).unwrap();
    let extents = all.iter().map(|it| it.offset).zip(extents).collect();
    log.append(&all, &extents).unwrap();
    all
}

#[test]
fn records_lie_on_the_disk_once_and_their_room_goes_with_their_log() {
    let disk = SimDisk::new(1);
    let shared = segments(&disk);
    let logs = [DIR, "/data/2-0"].map(|dir| shared.empty(dir.into()));
    let all = append_once(&shared, &logs[0], 1, 25);
    append_once(&shared, &logs[1], 2, 25);
    let mark = logs[0].sync().unwrap();
    assert!(
        (2_000_000..2_050_000).contains(&disk.used()),
        "{}",
        disk.used()
    );

    logs[1].destroy().unwrap();
    shared.collect_bulk(|| logs.to_vec()).unwrap();
    assert!(
        (1_000_000..1_025_000).contains(&disk.used()),
        "{}",
        disk.used()
    );
    disk.lose_power();
    assert_eq!(read_all(&open(&disk, &mark)), all);
}

#[test]
fn a_bulk_file_that_is_damaged_or_lost_is_mended_from_a_peer() {
    for is_lost in [false, true] {
        let (disk, (_, peer)) = (SimDisk::new(1), new_log());
        let shared = segments(&disk);
        let log = shared.empty(DIR.into());
        peer.add(&append_once(&shared, &log, 1, 5)).unwrap();
        let (mark, path) = (log.sync().unwrap(), shared.bulk.path(1));
        match is_lost {
            true => disk.handle().remove(&path).unwrap(),
            false => disk.flip_bit(path, 100_000 * 8),
        }
        assert!(super::damage::heal(&open(&disk, &mark), &peer) > 0);
    }
}
