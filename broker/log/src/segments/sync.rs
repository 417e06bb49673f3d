//! Makes marks survive a loss of power.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::Ordering;

use super::{Mark, Segment, SegmentLog, Segments};
use crate::disk::folder_of;
use crate::error::at;
use crate::{Error, FileSystem};

/// For more logs than this, one sync of the file system costs less than one of each.
const FEW_LOGS: usize = 32;

/// What one log has written since its last sync.
struct Unsynced<'a> {
    log: &'a SegmentLog,
    files: BTreeSet<u64>,
    has_new_names: bool,
}

impl Segments {
    /// Makes these marks safe to store. Appends and reads go on meanwhile. Calls must come in the
    /// order of their marks.
    pub fn sync(&self, logs: &[(SegmentLog, Mark)]) -> Result<(), Error> {
        let mut file_system = self.pool.file_system.lock();
        let mut all = Vec::new();
        for (log, mark) in logs {
            all.extend(log.unsynced(mark)?);
        }
        let is_few = all.len() <= FEW_LOGS || file_system.is_none();
        if is_few {
            self.sync_each(&all)?;
        }
        if let (Some(file_system), Some(first)) = (&mut *file_system, all.first())
            && (self.pool.has_closed_files.swap(false, Ordering::Relaxed) || !is_few)
        {
            self.sync_file_system(&mut **file_system, first.log)?;
        }
        for (log, mark) in logs {
            log.state().synced = mark.clone();
        }
        Ok(())
    }

    fn sync_file_system(&self, whole: &mut dyn FileSystem, of: &SegmentLog) -> Result<(), Error> {
        let (pool, parent) = (&self.pool, folder_of(&of.files().dir));
        whole.sync().map_err(|source| {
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
            (unsynced.files.iter()).try_for_each(|file| log.sync_file(*file))?;
            if unsynced.has_new_names {
                log.files().sync_names()?;
                parents.insert(folder_of(&log.files().dir));
            }
        }
        (parents.iter()).try_for_each(|parent| self.pool.disk.sync_dir(parent).map_err(at(parent)))
    }
}

impl SegmentLog {
    fn unsynced(&self, mark: &Mark) -> Result<Option<Unsynced<'_>>, Error> {
        let (files, state) = (self.files(), self.state());
        let synced = &state.synced;
        if (&mark.closed, &mark.open) == (&synced.closed, &synced.open) {
            return Ok(None);
        }
        let ends: BTreeMap<_, _> = synced
            .segments()
            .map(|it| (it.file, it.end.position))
            .collect();
        let has_grown = |it: &Segment| ends.get(&it.file).is_none_or(|end| it.end.position > *end);
        let grown: BTreeSet<_> = mark
            .segments()
            .filter(has_grown)
            .map(|it| it.file)
            .collect();
        if grown.is_empty() {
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
            has_new_names: grown.iter().any(|file| !ends.contains_key(file)),
            files: grown,
        }))
    }

    /// Syncs a file, unless it has been trimmed away. The caller holds the pool's file system.
    fn sync_file(&self, number: u64) -> Result<(), Error> {
        let file = self.files().open(number)?;
        file.map_or(Ok(()), |file| file.sync_data())
            .map_err(|source| {
                self.state().has_failed_sync = true;
                let path = self.files().path(number);
                Error::SyncFailed { path, source }
            })
    }
}
