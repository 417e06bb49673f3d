//! Takes messages from the head, on request or by retention, and gives their room back.

use std::time::Duration;

use super::cursor::{FrameReader, Goal};
use super::format::{FRAMES, SEGMENT_BYTES};
use super::{Mark, SegmentLog, WriterState};
use crate::Error;

const MIN_SEGMENT_BYTES: u64 = 64 << 10;
/// File systems free no less than this.
const BLOCK: u64 = 4096;

/// What a log keeps. The default is everything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Retention {
    /// Older batches are removed.
    pub age: Option<Duration>,
    /// Beyond this the oldest batches are removed, but never the newest.
    pub bytes: Option<u64>,
}

impl Retention {
    /// Small enough for whole files to follow a limit on size closely.
    pub(super) fn segment_bytes(&self) -> u64 {
        (self.bytes.unwrap_or(u64::MAX) / 4).clamp(MIN_SEGMENT_BYTES, SEGMENT_BYTES)
    }
}

impl SegmentLog {
    /// Sets what [`Self::retain`] keeps, without any I/O.
    pub fn set_retention(&self, retention: Retention) {
        self.state().retention = retention;
    }

    /// Removes the messages before an offset, and at once the segments that hold no others.
    pub fn trim(&self, before: u64) -> Result<(), Error> {
        let mut writer = self.writer();
        if before > self.mark().earliest {
            self.advance(Goal::Offset(before))?;
        }
        self.remove_trimmed(&mut writer)
    }

    /// Removes what the retention no longer covers. There is no I/O while nothing is due.
    pub fn retain(&self, now_unix_ns: i64) -> Result<(), Error> {
        let mut writer = self.writer();
        let Retention { age, bytes } = self.state().retention;
        let age = age.and_then(|age| i64::try_from(age.as_nanos()).ok());
        if let Some(cutoff) = age.map(|age| now_unix_ns.saturating_sub(age))
            && writer.oldest_timestamp < cutoff
        {
            writer.oldest_timestamp = self.advance(Goal::Time(cutoff))?.unwrap_or(i64::MIN);
        }
        if let Some(bytes) = bytes.filter(|bytes| self.bounds().bytes > *bytes) {
            self.advance(Goal::Keeping(bytes))?;
        }
        self.remove_trimmed(&mut writer)
    }

    /// Frees the trimmed front of the oldest segment. No older mark may be opened after this.
    pub fn release(&self, stored: &Mark) -> Result<(), Error> {
        let (mut writer, files, head) = (self.writer(), self.files(), stored.head);
        if head.position >= BLOCK && head.passed >= writer.released + BLOCK {
            if let Some(file) = files.open(head.segment)? {
                let freed = file.discard(FRAMES..FRAMES + head.position);
                freed.map_err(files.at(head.segment))?;
            }
            writer.released = head.passed;
        }
        self.remove_trimmed(&mut writer)
    }

    /// Removes every message, and makes `start` the next offset.
    ///
    /// Opened at an earlier mark, the log then counts its old messages as trimmed.
    pub fn reset(&self, start: u64) -> Result<(), Error> {
        let mut writer = self.writer();
        let mut state = self.state();
        state.mark = state.mark.emptied(start);
        drop(state);
        (writer.is_tidy, writer.oldest_timestamp) = (false, i64::MIN);
        self.tidy(&mut writer)
    }

    /// Removes every message and the folder.
    pub fn destroy(&self) -> Result<(), Error> {
        self.reset(self.bounds().latest)
    }

    /// Moves the head to the goal, or to damage before it. Answers with the timestamp there.
    fn advance(&self, goal: Goal) -> Result<Option<i64>, Error> {
        let mut mark = self.mark();
        if mark.is_empty() {
            return Ok(None);
        }
        let mut cursor = FrameReader::new(self.files(), mark, mark.head);
        let head = match cursor.seek(goal) {
            Err(Error::Damaged { .. }) => None,
            other => other?,
        };
        mark.head = cursor.place;
        mark.earliest = mark.earliest.max(match goal {
            Goal::Offset(offset) => offset,
            _ => mark.head.offset,
        });
        if mark.earliest >= mark.tail.offset {
            mark = mark.emptied(mark.tail.offset);
        }
        self.state().mark = mark;
        Ok(head.map(|head| head.timestamp))
    }

    /// Removes the segments before the head, oldest first, and with the last of them the folder.
    pub(super) fn remove_trimmed(&self, writer: &mut WriterState) -> Result<(), Error> {
        let mark = self.mark();
        while writer.oldest_file < mark.head.segment {
            self.files().remove(writer.oldest_file)?;
            if mark.is_empty() && writer.oldest_file + 1 == mark.head.segment {
                self.files().remove_all()?;
            }
            writer.oldest_file += 1;
        }
        Ok(())
    }
}
