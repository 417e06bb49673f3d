//! A partition's messages, in a folder of consecutively numbered segment files.
//!
//! Appends are not synced. The owner keeps its own write-ahead log, and at a checkpoint syncs a
//! [`Mark`] and stores it. Opening cuts back to that mark, so nothing is ever scanned or guessed,
//! and a log's memory is its mark whatever it holds.

mod append;
mod cursor;
mod files;
mod format;
mod mark;
mod read;
mod repair;
mod sync;
#[cfg(test)]
mod tests;
mod trim;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::files::{Pool, SegmentFiles};
use self::format::FramePosition;
pub use self::mark::Mark;
pub use self::trim::Retention;
use crate::{Bounds, Disk, Error};

/// What the logs on one file system share: the disk, and a bounded cache of open files.
#[derive(Debug, Clone)]
pub struct Segments(Arc<Pool>);

/// A handle to one partition. Changes take turns, and reads wait for none of them.
#[derive(Debug, Clone)]
pub struct SegmentLog(Arc<LogShared>);

#[derive(Debug)]
struct LogShared {
    files: SegmentFiles,
    /// Never held during I/O.
    state: Mutex<LogState>,
    /// Held for the whole of a change.
    writer: Mutex<WriterState>,
}

#[derive(Debug, Default)]
struct LogState {
    mark: Mark,
    synced: Mark,
    has_failed_sync: bool,
    retention: Retention,
    /// Damage hides the frames behind it, so appends leave this segment.
    damaged_segment: Option<u64>,
    /// Where the latest reads will go on, newest first, with the frames of those offsets.
    bookmarks: [(u64, FramePosition); 4],
}

#[derive(Debug, Default)]
struct WriterState {
    /// Nothing lies beyond the tail.
    is_tidy: bool,
    /// Segments from here to the head are still to be removed.
    oldest_file: u64,
    /// No batch is older.
    oldest_timestamp: i64,
    /// The `passed` up to which room has been given back.
    released: u64,
    /// Where the last frame began, if that is known.
    last_position: Option<u64>,
}

impl Segments {
    /// For logs below `dir`. Keeps at most `open_files` open, beside those that calls are using.
    pub fn new(disk: Arc<dyn Disk>, dir: &Path, open_files: usize) -> Self {
        Self(Arc::new(Pool::new(disk, dir, open_files)))
    }

    /// A new log, without any I/O. Its first append replaces whatever is in `dir`.
    ///
    /// The parent of `dir` must already be safe from a loss of power.
    pub fn empty(&self, dir: PathBuf) -> SegmentLog {
        let writer = WriterState {
            oldest_timestamp: i64::MIN,
            ..WriterState::default()
        };
        SegmentLog(Arc::new(LogShared {
            files: SegmentFiles::new(self.0.clone(), dir),
            state: Mutex::default(),
            writer: Mutex::new(writer),
        }))
    }

    /// Opens a log as it was at a mark that was synced, less the segments trimmed since.
    pub fn open(&self, dir: PathBuf, mark: Mark) -> Result<SegmentLog, Error> {
        let log = self.empty(dir);
        let (files, mut writer) = (log.files(), log.writer());
        let present = without_trimmed(files, mark)?;
        *log.state() = LogState {
            mark: present,
            synced: mark,
            ..LogState::default()
        };
        writer.oldest_file = present.head.segment;
        while writer.oldest_file > 0 && files.open(writer.oldest_file - 1)?.is_some() {
            writer.oldest_file -= 1;
        }
        match log.tidy(&mut writer) {
            // Reads work regardless, and the next append tries again.
            Err(error @ Error::Io { .. }) => tracing::warn!(%error, "cannot cut a log back yet"),
            other => other?,
        }
        drop(writer);
        Ok(log)
    }
}

fn without_trimmed(files: &SegmentFiles, mark: Mark) -> Result<Mark, Error> {
    if mark.is_empty() || files.open(mark.head.segment)?.is_some() {
        return Ok(mark);
    }
    for segment in mark.head.segment + 1..=mark.tail.segment {
        if let Some(first) = files.anchors(segment)?.first()
            && first.place.passed < mark.tail.passed
            && first.place.offset < mark.tail.offset
        {
            return Ok(Mark {
                earliest: mark.earliest.max(first.place.offset),
                head: first.place,
                ..mark
            });
        }
    }
    Ok(mark.emptied(mark.tail.offset))
}

impl SegmentLog {
    /// What it holds, without any I/O.
    pub fn bounds(&self) -> Bounds {
        self.mark().bounds()
    }

    /// Its present extent, without any I/O. Sync it before storing it.
    pub fn mark(&self) -> Mark {
        self.state().mark
    }

    fn files(&self) -> &SegmentFiles {
        &self.0.files
    }

    fn state(&self) -> MutexGuard<'_, LogState> {
        self.0.state.lock()
    }

    fn writer(&self) -> MutexGuard<'_, WriterState> {
        self.0.writer.lock()
    }
}
