//! Takes messages from the head, on request or by retention, and gives their room back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::cursor::{FrameReader, Goal};
use super::mark::Segment;
use super::{Mark, SegmentLog, WriterState};
use crate::{Error, SECTOR};

const MIN_SEGMENT_BYTES: u64 = 64 << 10;
const SEGMENT_BYTES: u64 = 32 << 20;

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

    /// Removes the messages before an offset, and at once the files that hold no others.
    pub fn trim(&self, before: u64) -> Result<(), Error> {
        self.trim_to(&mut self.writer(), Goal::Offset(before))
    }

    /// Removes what the retention no longer covers. There is no I/O while nothing is due.
    pub fn retain(&self, now_unix_ns: i64) -> Result<(), Error> {
        let mut writer = self.writer();
        let Retention { age, bytes } = self.state().retention;
        let age = age.and_then(|age| i64::try_from(age.as_nanos()).ok());
        if let Some(cutoff) = age.map(|age| now_unix_ns.saturating_sub(age))
            && writer.oldest_timestamp < Some(cutoff)
        {
            self.trim_to(&mut writer, Goal::Time(cutoff))?;
        }
        match bytes.filter(|bytes| self.bounds().bytes > *bytes) {
            Some(bytes) => self.trim_to(&mut writer, Goal::Keeping(bytes)),
            None => self.remove_trimmed(),
        }
    }

    /// Frees what only older marks need. None of those may be opened after this.
    pub fn release(&self, stored: &Mark) -> Result<(), Error> {
        let (_writer, mut state) = (self.writer(), self.state());
        let head = stored.segment(0);
        let before = std::mem::replace(&mut state.stored_head, head);
        state.stored_cleaned = stored.cleaned;
        let has_retired = !state.retired.is_empty();
        drop(state);
        if has_retired {
            let files = |mark: &Mark| BTreeSet::from_iter(mark.segments().map(|it| it.file));
            let waiting = &files(stored) - &files(&self.mark());
            self.remove_retired(|it| !waiting.contains(&it.file))?;
        }
        let front = |it: Segment| (it.file, it.start.position / SECTOR);
        match head.filter(|_| head.map(front) != before.map(front)) {
            Some(head) => self.files().discard_front(head.file, head.start.position),
            None => Ok(()),
        }
    }

    /// Removes every message, and makes `start` the next offset, unless that would lower it.
    ///
    /// Opened at an earlier mark, the log then counts its old messages as trimmed.
    pub fn reset(&self, start: u64) -> Result<(), Error> {
        let (mut writer, mut state) = (self.writer(), self.state());
        let start = start.max(state.mark.latest);
        let dropped = state.mark.drop_before(start);
        state.retired.extend(dropped);
        drop(state);
        self.remove_trimmed()?;
        *writer = WriterState::default();
        self.tidy(&mut writer)
    }

    /// Removes every message and the folder.
    pub fn destroy(&self) -> Result<(), Error> {
        self.reset(0)
    }

    /// Moves the head to the goal, or to damage before it.
    pub(super) fn trim_to(&self, writer: &mut WriterState, goal: Goal) -> Result<(), Error> {
        let mut mark = self.mark();
        if mark.is_empty() || matches!(goal, Goal::Offset(offset) if offset <= mark.earliest) {
            return self.remove_trimmed();
        }
        let mut cursor = FrameReader::new(self, &mark, 0);
        let head = match cursor.seek(goal) {
            Err(Error::Damaged { .. }) => None,
            other => other?,
        };
        let start = cursor.place;
        let dropped = mark.drop_before(match goal {
            Goal::Offset(offset) => offset.min(mark.latest),
            _ => start.offset,
        });
        if !mark.closed.is_empty() {
            mark.edit_closed(|all| all[0].start = start);
        } else if let Some(open) = &mut mark.open {
            Arc::make_mut(open).segment.start = start;
        }
        writer.oldest_timestamp = head.map(|head| head.timestamp);
        let mut state = self.state();
        state.mark = mark;
        state.retired.extend(dropped);
        drop(state);
        self.remove_trimmed()
    }

    /// An earlier mark that needs these files takes their messages for trimmed.
    fn remove_trimmed(&self) -> Result<(), Error> {
        let earliest = self.bounds().earliest;
        self.remove_retired(|it| it.end.offset <= earliest)
    }

    /// Forgets the retired segments that are `due`, and removes their files unless others are in
    /// them: oldest first and for good, so that no loss of power leaves a gap between two others.
    fn remove_retired(&self, is_due: impl Fn(&Segment) -> bool) -> Result<(), Error> {
        let state = self.state();
        let (mut due, others): (Vec<_>, Vec<_>) = state.retired.iter().copied().partition(is_due);
        let mark = state.mark.clone();
        drop(state);
        if due.is_empty() {
            return Ok(());
        }
        let in_use = mark.segments().chain(others);
        let in_use: BTreeSet<_> = in_use.map(|it| it.file).collect();
        due.sort_by_key(|it| it.end.offset);
        for segment in due {
            if !in_use.contains(&segment.file) {
                self.files().remove(segment.file)?;
                self.files().sync_names()?;
            }
            self.state().retired.retain(|it| *it != segment);
        }
        match in_use.is_empty() {
            true => self.files().remove_all(),
            false => Ok(()),
        }
    }
}
