//! One log's segment files, reached through a cache of open files that all logs share.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::format::{self, Anchor, FRAMES};
use crate::disk::if_present;
use crate::error::at;
use crate::{Disk, Error, File, FileSystem};

/// What logs share.
#[derive(Debug)]
pub struct Pool {
    pub disk: Arc<dyn Disk>,
    /// How many logs have been opened. Each is known by the count before it.
    pub opened: AtomicU64,
    /// Logs below this may have lost unsynced writes.
    pub trusted_from: AtomicU64,
    /// Held for every sync, so that none succeeds while another has yet to note their failure.
    pub file_system: Mutex<Option<Box<dyn FileSystem>>>,
    /// A file has left the cache since the file system was synced. The system need not remember that
    /// a closed file has lost a write.
    pub has_closed_files: AtomicBool,
    capacity: usize,
    cache: Mutex<Cache>,
}

/// A log and one of its segments.
type SegmentKey = (u64, u64);

#[derive(Debug, Default)]
struct Cache {
    files: BTreeMap<SegmentKey, Arc<dyn File>>,
    oldest_first: VecDeque<SegmentKey>,
    /// A file that was opened during a removal is not kept, since it would hold on to its room.
    removals: u64,
}

impl Pool {
    pub fn new(disk: Arc<dyn Disk>, dir: &Path, capacity: usize) -> Self {
        Self {
            file_system: Mutex::new(disk.file_system(dir)),
            has_closed_files: AtomicBool::new(false),
            disk,
            opened: AtomicU64::new(0),
            trusted_from: AtomicU64::new(0),
            capacity,
            cache: Mutex::default(),
        }
    }

    fn keep(&self, key: SegmentKey, file: &Arc<dyn File>, removals: u64) {
        let mut cache = self.cache.lock();
        if cache.removals != removals {
            self.has_closed_files.store(true, Ordering::Relaxed);
        } else if let Entry::Vacant(place) = cache.files.entry(key) {
            place.insert(file.clone());
            cache.oldest_first.push_back(key);
        }
        if cache.files.len() > self.capacity
            && let Some(oldest) = cache.oldest_first.pop_front()
        {
            self.has_closed_files.store(true, Ordering::Relaxed);
            let closing = cache.files.remove(&oldest);
            drop((cache, closing));
        }
    }

    fn close(&self, log: u64, segments: std::ops::RangeInclusive<u64>) {
        let keys = (log, *segments.start())..=(log, *segments.end());
        let mut cache = self.cache.lock();
        cache.removals += 1;
        let closing: Vec<_> = cache.files.extract_if(keys.clone(), |_, _| true).collect();
        if !closing.is_empty() {
            cache.oldest_first.retain(|key| !keys.contains(key));
        }
        // Closing a removed file frees its blocks, which is too slow to do under the lock.
        drop((cache, closing));
    }
}

/// The folder of one log.
#[derive(Debug)]
pub struct SegmentFiles {
    pub pool: Arc<Pool>,
    pub dir: PathBuf,
    pub id: u64,
}

impl SegmentFiles {
    pub fn new(pool: Arc<Pool>, dir: PathBuf) -> Self {
        let id = pool.opened.fetch_add(1, Ordering::Relaxed);
        Self { pool, dir, id }
    }

    pub fn path(&self, segment: u64) -> PathBuf {
        self.dir.join(format!("{segment:012}.seg"))
    }

    /// Names a segment in the system's error.
    pub fn at(&self, segment: u64) -> impl FnOnce(std::io::Error) -> Error {
        move |source| at(&self.path(segment))(source)
    }

    pub fn open(&self, segment: u64) -> Result<Option<Arc<dyn File>>, Error> {
        let cache = self.pool.cache.lock();
        if let Some(file) = cache.files.get(&(self.id, segment)) {
            return Ok(Some(file.clone()));
        }
        let removals = cache.removals;
        drop(cache);
        let file = if_present(self.pool.disk.open(&self.path(segment)));
        let file = file.map_err(self.at(segment))?;
        Ok(file.inspect(|file| self.pool.keep((self.id, segment), file, removals)))
    }

    pub fn create(&self, segment: u64) -> Result<Arc<dyn File>, Error> {
        let disk = &self.pool.disk;
        disk.create_dir(&self.dir).map_err(at(&self.dir))?;
        let removals = self.pool.cache.lock().removals;
        let file = disk.create(&self.path(segment)).map_err(self.at(segment))?;
        self.pool.keep((self.id, segment), &file, removals);
        Ok(file)
    }

    /// Bytes of a segment, as far as there are any.
    pub fn read(&self, segment: u64, from: u64, length: u64) -> Result<Vec<u8>, Error> {
        let Some(file) = self.open(segment)? else {
            return Ok(Vec::new());
        };
        let mut bytes = vec![0; length as usize];
        let count = file.read_at(&mut bytes, from).map_err(self.at(segment))?;
        bytes.truncate(count);
        Ok(bytes)
    }

    /// The length of a segment's file, or 0.
    pub fn size(&self, segment: u64) -> Result<u64, Error> {
        let size = self.open(segment)?.map_or(Ok(0), |file| file.size());
        size.map_err(self.at(segment))
    }

    pub fn anchors(&self, segment: u64) -> Result<Vec<Anchor>, Error> {
        match self.read(segment, 0, FRAMES)? {
            front if front.is_empty() => Ok(Vec::new()),
            front => format::anchors(&self.path(segment), segment, &front),
        }
    }

    /// Removes a segment for good, so that no loss of power leaves a gap between two others.
    pub fn remove(&self, segment: u64) -> Result<(), Error> {
        let removed = self.pool.disk.remove(&self.path(segment));
        self.pool.close(self.id, segment..=segment);
        removed.map_err(self.at(segment))?;
        self.sync_names()
    }

    pub fn remove_after(&self, segment: u64) -> Result<(), Error> {
        let names = self.pool.disk.list(&self.dir).map_err(at(&self.dir))?;
        let numbers = names.iter().rev();
        let numbers = numbers.filter_map(|name| name.strip_suffix(".seg")?.parse().ok());
        let mut later = numbers.filter(|number| *number > segment);
        later.try_for_each(|number| self.remove(number))
    }

    pub fn remove_all(&self) -> Result<(), Error> {
        let removed = self.pool.disk.remove_dir(&self.dir);
        self.pool.close(self.id, 0..=u64::MAX);
        removed.map_err(at(&self.dir))
    }

    pub fn sync_names(&self) -> Result<(), Error> {
        let synced = if_present(self.pool.disk.sync_dir(&self.dir));
        synced.map(drop).map_err(at(&self.dir))
    }
}

impl Drop for SegmentFiles {
    fn drop(&mut self) {
        self.pool.close(self.id, 0..=u64::MAX);
    }
}
