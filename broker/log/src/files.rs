//! Folders of numbered files, reached through a cache of open files that they share.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::disk::if_present;
use crate::error::at;
use crate::{Disk, Error, File, FileSystem, SECTOR};

/// What folders share.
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

/// A folder and one of its files.
type FileKey = (u64, u64);

#[derive(Debug, Default)]
struct Cache {
    files: BTreeMap<FileKey, Arc<dyn File>>,
    oldest_first: VecDeque<FileKey>,
    /// A file that was opened during a removal is not kept, since it would hold on to its room.
    removals: u64,
}

impl Pool {
    pub fn new(disk: Arc<dyn Disk>, capacity: usize) -> Self {
        Self {
            file_system: Mutex::default(),
            has_closed_files: AtomicBool::new(false),
            disk,
            opened: AtomicU64::new(0),
            trusted_from: AtomicU64::new(0),
            capacity,
            cache: Mutex::default(),
        }
    }

    fn keep(&self, key: FileKey, file: &Arc<dyn File>, removals: u64) {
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

    fn close(&self, folder: u64, numbers: std::ops::RangeInclusive<u64>) {
        let keys = (folder, *numbers.start())..=(folder, *numbers.end());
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

/// One folder.
#[derive(Debug)]
pub struct NumberedFiles {
    pub pool: Arc<Pool>,
    pub dir: PathBuf,
    pub id: u64,
    suffix: &'static str,
}

impl NumberedFiles {
    pub fn new(pool: Arc<Pool>, dir: PathBuf, suffix: &'static str) -> Self {
        let id = pool.opened.fetch_add(1, Ordering::Relaxed);
        Self {
            pool,
            dir,
            id,
            suffix,
        }
    }

    pub fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:012}{}", self.suffix))
    }

    /// Names a file in the system's error.
    pub fn at(&self, number: u64) -> impl FnOnce(std::io::Error) -> Error {
        move |source| at(&self.path(number))(source)
    }

    pub fn open(&self, number: u64) -> Result<Option<Arc<dyn File>>, Error> {
        let cache = self.pool.cache.lock();
        if let Some(file) = cache.files.get(&(self.id, number)) {
            return Ok(Some(file.clone()));
        }
        let removals = cache.removals;
        drop(cache);
        let file = if_present(self.pool.disk.open(&self.path(number)));
        let file = file.map_err(self.at(number))?;
        Ok(file.inspect(|file| self.pool.keep((self.id, number), file, removals)))
    }

    pub fn create(&self, number: u64) -> Result<Arc<dyn File>, Error> {
        let disk = &self.pool.disk;
        disk.create_dir(&self.dir).map_err(at(&self.dir))?;
        let removals = self.pool.cache.lock().removals;
        let file = disk.create(&self.path(number)).map_err(self.at(number))?;
        self.pool.keep((self.id, number), &file, removals);
        Ok(file)
    }

    /// Bytes of a file, as far as there are any.
    pub fn read(&self, number: u64, from: u64, length: u64) -> Result<Vec<u8>, Error> {
        let Some(file) = self.open(number)? else {
            return Ok(Vec::new());
        };
        let mut bytes = vec![0; length as usize];
        let count = file.read_at(&mut bytes, from).map_err(self.at(number))?;
        bytes.truncate(count);
        Ok(bytes)
    }

    /// A file's length, or 0.
    pub fn size(&self, number: u64) -> Result<u64, Error> {
        let size = self.open(number)?.map_or(Ok(0), |file| file.size());
        size.map_err(self.at(number))
    }

    /// It may be back after a loss of power, until the names are synced.
    pub fn remove(&self, number: u64) -> Result<(), Error> {
        let removed = self.pool.disk.remove(&self.path(number));
        self.pool.close(self.id, number..=number);
        removed.map_err(self.at(number))
    }

    /// The numbers of the files that there are, in order.
    pub fn list(&self) -> Result<Vec<u64>, Error> {
        let names = if_present(self.pool.disk.list(&self.dir)).map_err(at(&self.dir))?;
        let number = |name: String| name.strip_suffix(self.suffix)?.parse().ok();
        Ok(names.into_iter().flatten().filter_map(number).collect())
    }

    /// Gives back the room of the whole sectors before `position`, but for the first.
    pub fn discard_front(&self, number: u64, position: u64) -> Result<(), Error> {
        let range = SECTOR..position / SECTOR * SECTOR;
        match self.open(number)?.filter(|_| !range.is_empty()) {
            Some(file) => file.discard(range).map_err(self.at(number)),
            None => Ok(()),
        }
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

impl Drop for NumberedFiles {
    fn drop(&mut self) {
        self.pool.close(self.id, 0..=u64::MAX);
    }
}
