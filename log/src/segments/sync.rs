//! Makes marks survive a loss of power.

use std::collections::BTreeSet;
use std::io;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use super::{Mark, SegmentLog, Segments};
use crate::Error;
use crate::disk::folder_of;
use crate::error::at;

/// For more logs than this, one sync of the file system costs less than one of each.
const FEW_LOGS: usize = 32;

/// What one log has written since its last sync.
struct Unsynced<'a> {
    log: &'a SegmentLog,
    segments: RangeInclusive<u64>,
    has_new_names: bool,
}

impl Segments {
    /// Makes these marks safe to store. Appends and reads go on meanwhile.
    pub fn sync(&self, logs: &[(SegmentLog, Mark)]) -> Result<(), Error> {
        let mut all = Vec::new();
        for (log, mark) in logs {
            all.extend(log.unsynced(mark)?);
        }
        if all.len() <= FEW_LOGS || !self.sync_file_system(all[0].log)? {
            self.sync_each(&all)?;
        }
        for (log, mark) in logs {
            // A sync beside this one may have been given the error that concerns both.
            log.unsynced(mark)?;
            let mut state = log.state();
            if mark.tail.passed >= state.synced.tail.passed {
                state.synced = *mark;
            }
        }
        Ok(())
    }

    fn sync_file_system(&self, of: &SegmentLog) -> Result<bool, Error> {
        let (pool, parent) = (&self.0, folder_of(&of.files().dir));
        pool.disk.sync_everything(parent).map_err(|source| {
            let opened = pool.opened.load(Ordering::Relaxed);
            pool.trusted_from.fetch_max(opened, Ordering::Relaxed);
            let path = parent.to_owned();
            Error::SyncFailed { path, source }
        })
    }

    fn sync_each(&self, all: &[Unsynced]) -> Result<(), Error> {
        let mut parents = BTreeSet::new();
        for unsynced in all {
            let log = unsynced.log;
            (unsynced.segments.clone()).try_for_each(|segment| log.sync_segment(segment))?;
            if unsynced.has_new_names {
                log.files().sync_names()?;
                parents.insert(folder_of(&log.files().dir));
            }
        }
        (parents.iter()).try_for_each(|parent| self.0.disk.sync_dir(parent).map_err(at(parent)))
    }
}

impl SegmentLog {
    /// Syncs this log alone, and answers with the mark to store.
    #[cfg(test)]
    pub fn sync(&self) -> Result<Mark, Error> {
        let mark = self.mark();
        Segments(self.files().pool.clone()).sync(&[(self.clone(), mark)])?;
        Ok(mark)
    }

    fn unsynced(&self, mark: &Mark) -> Result<Option<Unsynced<'_>>, Error> {
        let (files, state) = (self.files(), self.state());
        let synced = &state.synced;
        if mark.is_empty() || mark.tail.passed <= synced.tail.passed {
            return Ok(None);
        }
        if state.has_failed_sync || files.id < files.pool.trusted_from.load(Ordering::Relaxed) {
            return Err(Error::SyncFailed {
                path: files.dir.clone(),
                source: io::Error::other("an earlier sync failed"),
            });
        }
        Ok(Some(Unsynced {
            log: self,
            segments: synced.tail.segment.max(mark.head.segment)..=mark.tail.segment,
            has_new_names: synced.is_empty() || synced.tail.segment != mark.tail.segment,
        }))
    }

    /// Syncs a segment, unless it has been trimmed away.
    pub(super) fn sync_segment(&self, segment: u64) -> Result<(), Error> {
        let file = self.files().open(segment)?;
        file.map_or(Ok(()), |file| file.sync_data())
            .map_err(|source| {
                self.state().has_failed_sync = true;
                let path = self.files().path(segment);
                Error::SyncFailed { path, source }
            })
    }
}
