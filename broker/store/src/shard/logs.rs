//! A replica's segment logs, one for each partition, in folders named `TOPIC-PARTITION` by number,
//! or `TOPIC-table`.
//!
//! A log holds only committed batches. It may be ahead of the ledger, after a snapshot was pulled.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use trefoil_log::{
    Bounds, Bulk, Error as LogError, KeyIndex, Page, SegmentLog, Segments, StoredBatch,
};

use super::ShardContext;
use super::held::Unwritten;
use super::ledger::{Changes, LogChanges};
use super::tombstones::Tombstones;
use crate::job_queue::JobQueue;
use crate::{Error, Partition, TopicKey};

const OPEN_FILES: usize = 512;
/// For one partition.
const READING_THREADS: usize = 4;
/// A partition's held batches are written once they come to this, or all partitions' to that.
const WRITE_BYTES: usize = 512 << 10;
const MAX_HELD_BYTES: usize = 8 << 20;

/// Whether files have to be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    No,
    /// Later entries need not wait for it.
    Soon,
    Now,
}

pub(super) struct PartitionLog {
    pub segments: SegmentLog,
    /// Wakes readers when it has grown, or is gone.
    pub changed: Notify,
    /// What follows the segments. A batch leaves only after it has been written.
    pub held: Mutex<Unwritten>,
    pub keys: KeyIndex,
    pub reads: JobQueue,
    /// Apart from reads, since the first lookup may have to build the index.
    pub lookups: JobQueue,
    /// Shared by work that is too long to hold appends up, and taken to end it for good.
    is_closed: RwLock<bool>,
}

impl PartitionLog {
    /// Does work on its files beside the appends, unless they are removed or another run's. Blocks.
    pub fn beside<T>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        match *self.is_closed.read() {
            false => work(self),
            true => Err(LogError::Io {
                path: PathBuf::new(),
                source: io::Error::other(super::stopped()),
            }),
        }
    }

    /// Held batches included.
    pub fn bounds(&self) -> Bounds {
        let held = self.held.lock();
        let mut bounds = self.segments.bounds();
        bounds.latest = bounds.latest.max(held.end().unwrap_or(0));
        bounds.bytes += held.bytes() as u64;
        bounds
    }
}

pub(super) struct Logs {
    context: Arc<ShardContext>,
    folder: PathBuf,
    pub segments: Segments,
    index: Mutex<LogsState>,
    held_bytes: AtomicUsize,
    /// Held around every change of files, so that none follows their removal. Never taken on the
    /// runtime's thread.
    writing: Mutex<()>,
    /// The same for checkpoints, which must not hold appends up.
    storing: Mutex<()>,
}

#[derive(Default)]
struct LogsState {
    logs: BTreeMap<Partition, Arc<PartitionLog>>,
    /// From every source, so that a full disk is freed without waiting for the shard's own log.
    deleted: Tombstones,
    has_leftovers: bool,
    is_closed: bool,
}

impl Logs {
    /// Blocks.
    pub fn open(
        context: Arc<ShardContext>,
        folder: PathBuf,
        bulk: Bulk,
        (format, marks): (u32, BTreeMap<Partition, Bytes>),
        mut deleted: Tombstones,
    ) -> io::Result<Self> {
        trefoil_log::create_dir_synced(&*context.disk, &folder)?;
        deleted.add(&context.topics.borrow().deleted);
        let logs = Self {
            segments: Segments::new(context.disk.clone(), &folder, bulk, OPEN_FILES),
            context,
            folder,
            index: Mutex::default(),
            held_bytes: AtomicUsize::new(0),
            writing: Mutex::default(),
            storing: Mutex::default(),
        };
        let mut index = LogsState {
            deleted,
            has_leftovers: true,
            ..LogsState::default()
        };
        for (partition, mark) in marks {
            if !index.deleted.holds(partition.topic) {
                let segments = logs.segments.open(
                    logs.folder_of(partition),
                    (format, mark),
                    !partition.is_table(),
                )?;
                index.logs.insert(partition, logs.wrap(partition, segments));
            }
        }
        *logs.index.lock() = index;
        Ok(logs)
    }

    fn folder_of(&self, partition: Partition) -> PathBuf {
        self.folder.join(match partition.is_table() {
            true => format!("{}-table", partition.topic.0),
            false => format!("{}-{}", partition.topic.0, partition.number),
        })
    }

    fn wrap(&self, partition: Partition, segments: SegmentLog) -> Arc<PartitionLog> {
        segments.set_retention(self.context.retention(partition));
        Arc::new(PartitionLog {
            keys: KeyIndex::new(segments.clone()),
            reads: JobQueue::new(READING_THREADS),
            lookups: JobQueue::new(1),
            is_closed: false.into(),
            segments,
            changed: Notify::new(),
            held: Mutex::default(),
        })
    }

    /// A partition that has not been written has an empty log, and no file.
    pub fn get(&self, partition: Partition) -> Result<Arc<PartitionLog>, Error> {
        let mut index = self.index.lock();
        if index.is_closed {
            return Err(super::stopped());
        }
        if index.deleted.holds(partition.topic) {
            return Err(Error::NoSuchTopic);
        }
        let empty = || self.wrap(partition, self.segments.empty(self.folder_of(partition)));
        Ok(index.logs.entry(partition).or_insert_with(empty).clone())
    }

    pub fn all(&self) -> Vec<(Partition, Arc<PartitionLog>)> {
        let index = self.index.lock();
        index.logs.clone().into_iter().collect()
    }

    pub fn count(&self) -> usize {
        self.index.lock().logs.len()
    }

    pub fn deleted(&self) -> Tombstones {
        self.index.lock().deleted.clone()
    }

    /// Writes a partition's held batches and changes its files, unless its topic is deleted. Blocks.
    pub fn change(
        &self,
        partition: Partition,
        change: impl FnOnce(&SegmentLog) -> Result<(), LogError>,
    ) -> io::Result<()> {
        let _writing = self.writing.lock();
        match self.get(partition) {
            Ok(log) => {
                let held = log.held.lock();
                let (batches, extents) = (held.batches().to_vec(), held.extents.clone());
                drop(held);
                // Without room for them, the change may be the very one that makes some.
                let written = log.segments.append(&batches, &extents);
                self.release(&log, log.segments.bounds().latest);
                change(&log.segments)?;
                Ok(written?)
            }
            Err(Error::NoSuchTopic) => Ok(()),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    /// Uses the checkpoint's files, unless another run of the replica may have taken over. Blocks.
    pub fn while_open<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _storing = self.storing.lock();
        if self.index.lock().is_closed {
            return Err(io::Error::other(super::stopped()));
        }
        work()
    }

    /// Makes new batches readable, and says how soon [`Self::write`] is needed for them.
    /// Both can be repeated after a failure.
    pub fn hold(&self, changes: &Changes) -> Urgency {
        let (mut due, mut counted) = (Urgency::No, BTreeSet::new());
        for (partition, change) in changes {
            let Some(log) = self
                .get(*partition)
                .ok()
                .filter(|_| change.holes_before.is_none())
            else {
                // `write` knows which of the causes is a failure, and writes what has holes.
                due = Urgency::Now;
                continue;
            };
            let latest = log.bounds().latest;
            let mut held = log.held.lock();
            let before = held.bytes();
            let new = change.batches.iter().filter(|batch| batch.end() > latest);
            new.filter_map(|it| it.part(latest..u64::MAX))
                .for_each(|it| held.push(it));
            let extents = change.extents.range(latest..);
            held.extents
                .extend(extents.map(|(offset, it)| (*offset, it.clone())));
            self.held_bytes.fetch_add(held.bytes() - before, Relaxed);
            // Partitions can share an extent.
            let ids = change.extents.range(latest..).map(|(_, it)| it.id());
            let shared = ids.filter(|it| !counted.insert((it.file, it.position)));
            let shared: usize = shared.map(|it| it.length as usize).sum();
            self.context
                .use_room((held.bytes() - before).saturating_sub(shared));
            if change.trim > 0 || self.held_bytes.load(Relaxed) >= MAX_HELD_BYTES {
                due = Urgency::Now;
            } else if held.bytes() >= WRITE_BYTES {
                due = due.max(Urgency::Soon);
            }
        }
        due
    }

    fn release(&self, log: &PartitionLog, offset: u64) {
        let mut held = log.held.lock();
        let before = held.bytes();
        held.release(offset);
        self.held_bytes.fetch_sub(before - held.bytes(), Relaxed);
    }

    /// Writes what is due, and trims. Blocks.
    pub fn write(&self, changes: &Changes) -> io::Result<()> {
        if self.held_bytes.load(Relaxed) >= MAX_HELD_BYTES {
            self.write_held()?;
        }
        for (partition, change) in changes {
            if let Some(end) = change.holes_before {
                self.change(*partition, |log| write_with_holes(log, change, end))?;
                self.wake([*partition].into_iter());
            }
            let can_wait = |log: Arc<PartitionLog>| log.held.lock().bytes() < WRITE_BYTES;
            if change.trim > 0 || !self.get(*partition).is_ok_and(can_wait) {
                self.change(*partition, |log| {
                    match change.trim > log.bounds().earliest {
                        true => log.trim(change.trim),
                        false => Ok(()),
                    }
                })?;
            }
        }
        self.context.measure_room();
        Ok(())
    }

    /// Writes every held batch. Blocks.
    pub fn write_held(&self) -> io::Result<()> {
        let mut all = self.all();
        all.retain(|(_, log)| log.held.lock().end().is_some());
        (all.iter()).try_for_each(|(partition, _)| self.change(*partition, |_| Ok(())))
    }

    pub fn wake(&self, partitions: impl Iterator<Item = Partition>) {
        let index = self.index.lock();
        for log in partitions.filter_map(|partition| index.logs.get(&partition)) {
            log.changed.notify_waiters();
        }
    }

    /// Ends all use of these topics' logs. [`Self::remove_leftovers`] frees their room.
    pub fn add_tombstones(&self, deleted: &Tombstones) {
        let mut index = self.index.lock();
        if index.deleted.add(deleted) {
            index.has_leftovers = true;
        }
        for (partition, log) in &index.logs {
            if deleted.holds(partition.topic) {
                log.changed.notify_waiters();
            }
        }
    }

    pub fn has_leftovers(&self) -> bool {
        self.index.lock().has_leftovers
    }

    /// Removes the files of deleted topics. Blocks.
    pub fn remove_leftovers(&self) -> io::Result<()> {
        self.index.lock().has_leftovers = false;
        let removed = self.remove_files_of(&self.deleted());
        self.index.lock().has_leftovers |= removed.is_err();
        self.context.measure_room();
        removed
    }

    fn remove_files_of(&self, deleted: &Tombstones) -> io::Result<()> {
        for (partition, log) in self.all() {
            if deleted.holds(partition.topic) {
                *log.is_closed.write() = true;
                let _writing = self.writing.lock();
                log.segments.destroy()?;
                self.release(&log, u64::MAX);
                self.index.lock().logs.remove(&partition);
            }
        }
        // Those that were deleted while this broker was down were never opened.
        for name in self.context.disk.list(&self.folder)? {
            let key = name.split_once('-').and_then(|(key, _)| key.parse().ok());
            if key.is_some_and(|key| deleted.holds(TopicKey(key))) {
                self.context.disk.remove_dir(&self.folder.join(name))?;
            }
        }
        self.collect_bulk()
    }

    /// Frees the large batches that neither a log nor Raft needs any more. Blocks.
    pub fn collect_bulk(&self) -> io::Result<()> {
        let logs = || Vec::from_iter(self.all().into_iter().map(|(_, it)| it.segments.clone()));
        self.while_open(|| Ok(self.segments.collect_bulk(logs)?))
    }

    /// Sends readers away, and waits for the change that is under way, which is the last. Blocks.
    pub fn close(&self) {
        let _storing = self.storing.lock();
        let _writing = self.writing.lock();
        let mut index = self.index.lock();
        index.is_closed = true;
        let logs = std::mem::take(&mut index.logs);
        drop(index);
        for log in logs.values() {
            log.changed.notify_waiters();
            *log.is_closed.write() = true;
        }
    }
}

/// It can be repeated, and passes over what the log has.
fn write_with_holes(log: &SegmentLog, change: &LogChanges, end: u64) -> Result<(), LogError> {
    if change.trim > log.bounds().latest {
        log.reset(change.trim)?;
    }
    let from = log.bounds().latest;
    let batches = Vec::from_iter(
        change
            .batches
            .iter()
            .filter_map(|it| it.part(from..u64::MAX)),
    );
    let next = batches.last().map_or(from, StoredBatch::end).max(end);
    log.append_page(&Page {
        from,
        batches,
        next,
        ..Page::default()
    })
}
