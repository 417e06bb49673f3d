//! Segment logs on real and simulated disks.

mod bulk;
mod damage;
mod faults;
mod fuzz;
mod usual;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{
    Bulk, Disk, Error, Extents, FORMAT, Limits, Mark, Message, Records, Retention, SegmentLog,
    Segments, SimDisk, Start, StoredBatch, create_dir_synced,
};

const DIR: &str = "/data/1-0";
const ALL: Limits = Limits {
    records: usize::MAX,
    bytes: usize::MAX,
};
/// Gives segments of 64 KiB. Nothing is removed unless `retain` is called.
const SMALL: Retention = Retention {
    age: None,
    bytes: Some(256 << 10),
};

/// A batch whose messages tell their offsets, stored at ten times its offset.
fn batch(offset: u64, count: u64, size: usize) -> StoredBatch {
    let data: Vec<_> = (offset..offset + count)
        .map(|offset| offset.to_le_bytes().repeat(size / 8))
        .collect();
    let messages = data.iter().map(|data| Message {
        data,
        ..Message::default()
    });
    StoredBatch {
        offset,
        timestamp: offset as i64 * 10,
        publisher: "writer".into(),
        records: Records::of(&messages.collect::<Vec<_>>()),
    }
}

/// Appends batches of four messages.
fn fill(log: &SegmentLog, batches: u64, size: usize) -> Vec<StoredBatch> {
    let first = log.bounds().latest;
    let batches: Vec<_> = (0..batches)
        .map(|n| batch(first + n * 4, 4, size))
        .collect();
    batches.chunks(7).for_each(|some| log.add(some).unwrap());
    batches
}

fn segments(disk: &SimDisk) -> Segments {
    create_dir_synced(&*disk.handle(), "/data".as_ref()).unwrap();
    segments_in(disk.handle(), "/data".as_ref(), 4)
}

fn segments_in(disk: Arc<dyn Disk>, dir: &Path, open_files: usize) -> Segments {
    let bulk = Bulk::open(disk.clone(), dir.join("bulk")).unwrap();
    Segments::new(disk, dir, bulk, open_files)
}

fn reopen(shared: &Segments, dir: PathBuf, mark: &Mark) -> Result<SegmentLog, Error> {
    shared.open(dir, (FORMAT, mark.encode()), true)
}

pub fn open(disk: &SimDisk, mark: &Mark) -> SegmentLog {
    let log = reopen(&segments(disk), DIR.into(), mark).unwrap();
    log.set_retention(SMALL);
    log
}

pub fn new_log() -> (SimDisk, SegmentLog) {
    let disk = SimDisk::new(1);
    let log = open(&disk, &Mark::default());
    (disk, log)
}

fn segment(number: u64) -> PathBuf {
    format!("{DIR}/{number:012}.seg").into()
}

pub fn try_read_all(log: &SegmentLog) -> Result<Vec<StoredBatch>, Error> {
    let (mut batches, mut next) = (Vec::new(), 0);
    loop {
        let page = log.read(Start::Offset(next), ALL)?;
        batches.extend(page.batches);
        next = page.next;
        if next == page.bounds.latest {
            return Ok(batches);
        }
    }
}

fn read_all(log: &SegmentLog) -> Vec<StoredBatch> {
    try_read_all(log).unwrap()
}

/// A copy lacks only the trimmed part of its source's first batch.
fn assert_has_no_more(copy: &SegmentLog, source: &SegmentLog) {
    let (copy, source) = (copy.bounds(), source.bounds());
    assert_eq!(copy.earliest..copy.latest, source.earliest..source.latest);
    assert!(source.bytes - copy.bytes < source.bytes / (source.latest - source.earliest) * 4);
}

/// The messages of `batches` at these offsets.
fn between(batches: &[StoredBatch], start: u64, end: u64) -> Vec<StoredBatch> {
    let overlapping = batches
        .iter()
        .filter(|batch| batch.offset.max(start) < batch.end().min(end));
    let cut = overlapping.map(|batch| {
        let offset = batch.offset.max(start);
        let kept = (offset - batch.offset) as usize..(end - batch.offset) as usize;
        StoredBatch {
            offset,
            records: batch.records.slice(kept),
            ..batch.clone()
        }
    });
    cut.collect()
}

impl SegmentLog {
    /// Whether its mark has changed since the last sync.
    fn is_dirty(&self) -> bool {
        let state = self.state();
        state.mark.open != state.synced.open
    }

    /// Syncs this log alone, and answers with the mark to store.
    pub(crate) fn sync(&self) -> Result<Mark, Error> {
        let (mark, pool, bulk) = (self.seal()?, self.files().pool.clone(), self.0.bulk.clone());
        Segments { pool, bulk }.sync(&[(self.clone(), mark.clone())])?;
        Ok(mark)
    }

    fn add(&self, batches: &[StoredBatch]) -> Result<(), Error> {
        self.append(batches, &Extents::new())
    }
}

impl crate::Error {
    /// Whether the disk or the quota is full.
    fn is_full(&self) -> bool {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self.kind(), StorageFull | QuotaExceeded)
    }
}
