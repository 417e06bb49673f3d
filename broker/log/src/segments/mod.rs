//! A partition's messages, in a folder of segment files.
//!
//! Appends are not synced. The owner keeps its own write-ahead log, and at a checkpoint syncs a
//! [`Mark`] and stores it. Opening cuts back to that mark, so nothing is ever scanned or guessed.
//! A file is only added to: whatever else changes is written to a new one, and counts from the
//! next mark on.

mod append;
mod cursor;
mod format;
mod format_1;
mod mark;
mod read;
mod repair;
mod rewrite;
mod sync;
#[cfg(test)]
pub(crate) mod tests;
mod trim;
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

pub use self::mark::Mark;
use self::mark::{Place, Segment};
pub use self::trim::Retention;
pub use self::write::Extents;
use crate::files::{NumberedFiles, Pool};
use crate::{Bounds, Bulk, Cleaning, Disk, Error};

/// What the logs of one shard share: the disk, a bounded cache of open files, and the bulk files.
#[derive(Debug, Clone)]
pub struct Segments {
    pool: Arc<Pool>,
    bulk: Bulk,
}

/// A handle to one partition. Changes take turns, and reads wait for none of them.
#[derive(Debug, Clone)]
pub struct SegmentLog(Arc<LogShared>);

#[derive(Debug)]
struct LogShared {
    files: NumberedFiles,
    bulk: Bulk,
    next_file: AtomicU64,
    /// Never held during I/O.
    state: Mutex<LogState>,
    /// Held for the whole of a change.
    writer: Mutex<WriterState>,
}

#[derive(Debug, Default)]
struct LogState {
    mark: Mark,
    synced: Mark,
    /// Segments that have left the log, whose files a stored mark may still need.
    retired: Vec<Segment>,
    /// The first segment of the mark that was stored last, and how far that mark was cleaned.
    stored_head: Option<Segment>,
    stored_cleaned: Cleaning,
    has_failed_sync: bool,
    retention: Retention,
    /// Damage hides the frames behind it, so appends leave this file.
    damaged_file: Option<u64>,
    /// Where the latest reads will go on, newest first, with the files and frames of those offsets.
    bookmarks: [(u64, u64, Place); 4],
}

#[derive(Debug, Default)]
struct WriterState {
    /// The files that the mark does not name have been removed since the log was opened.
    is_swept: bool,
    /// Nothing lies beyond the tail.
    is_tidy: bool,
    /// No batch is older.
    oldest_timestamp: Option<i64>,
}

impl Segments {
    /// For logs below `dir`. Keeps at most `open_files` open, beside those that calls are using.
    pub fn new(disk: Arc<dyn Disk>, dir: &Path, bulk: Bulk, open_files: usize) -> Self {
        let pool = Arc::new(Pool::new(disk, open_files));
        *pool.file_system.lock() = pool.disk.file_system(dir);
        Self { pool, bulk }
    }

    /// A new log, without any I/O. Its first append replaces whatever is in `dir`.
    ///
    /// The parent of `dir` must already be safe from a loss of power.
    pub fn empty(&self, dir: PathBuf) -> SegmentLog {
        SegmentLog(Arc::new(LogShared {
            files: NumberedFiles::new(self.pool.clone(), dir, ".seg"),
            bulk: self.bulk.clone(),
            next_file: AtomicU64::new(0),
            state: Mutex::default(),
            writer: Mutex::default(),
        }))
    }

    /// Opens a log as it was at a mark that was synced and stored in this `format`. If it
    /// `is_trimmed` at times, missing files at its front are taken for trimmed since.
    pub fn open(
        &self,
        dir: PathBuf,
        (format, mark): (u32, Bytes),
        is_trimmed: bool,
    ) -> Result<SegmentLog, Error> {
        let log = self.empty(dir);
        let files = log.files();
        let synced = match format {
            1 => format_1::convert(files, &mark)?,
            _ => Mark::decode(mark),
        };
        let path = files.dir.clone();
        let synced = synced.ok_or(Error::Corrupt { path })?;
        let mut mark = synced.clone();
        while let Some(first) = mark.segment(0).filter(|_| is_trimmed)
            && files.open(first.file)?.is_none()
        {
            mark.drop_before(first.end.offset);
        }
        mark.segments().for_each(|it| self.bulk.reserve(it.bulk));
        let next_file = &log.0.next_file;
        next_file.store(mark.next_file, Relaxed);
        *log.state() = LogState {
            stored_cleaned: mark.cleaned,
            mark,
            synced,
            ..LogState::default()
        };
        match log.tidy(&mut log.writer()) {
            // Reads work regardless, and the next append tries again.
            Err(error @ Error::Io { .. }) => tracing::warn!(%error, "cannot cut a log back yet"),
            other => other?,
        }
        Ok(log)
    }

    /// Frees what none of these logs, which must be all of the shard's, needs of the bulk files.
    pub fn collect_bulk(&self, logs: impl FnOnce() -> Vec<SegmentLog>) -> Result<(), Error> {
        self.bulk.collect(|| {
            let mut needed = BTreeMap::new();
            for log in logs() {
                let state = log.state();
                for segment in state.mark.segments().chain(state.retired.iter().copied()) {
                    let head = state.stored_head.filter(|it| it.bulk == segment.bulk);
                    let first = needed.entry(segment.bulk).or_insert(u64::MAX);
                    *first = head.map_or(0, |it| it.start.bulk).min(*first);
                }
            }
            needed
        })
    }
}

impl SegmentLog {
    /// What it holds, without any I/O.
    pub fn bounds(&self) -> Bounds {
        self.state().mark.bounds()
    }

    /// Whether it has been cleaned, repaired or packed since a mark was stored.
    pub fn awaits_checkpoint(&self) -> bool {
        let state = self.state();
        !state.retired.is_empty() || state.stored_cleaned < state.mark.cleaned
    }

    fn mark(&self) -> Mark {
        let mut mark = self.state().mark.clone();
        mark.next_file = self.0.next_file.load(Relaxed);
        mark
    }

    pub(crate) fn files(&self) -> &NumberedFiles {
        &self.0.files
    }

    fn state(&self) -> MutexGuard<'_, LogState> {
        self.0.state.lock()
    }

    fn writer(&self) -> MutexGuard<'_, WriterState> {
        self.0.writer.lock()
    }
}
