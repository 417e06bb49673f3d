//! Large batches, written once: to files where they stay, before it is known at which offsets.
//!
//! ```text
//! file = "TREF-BLK"  version:4  crc:4  (records... zeros-to-a-sector)...
//! ```
//!
//! The write-ahead log refers to them first, and then the frames of a segment. Whatever refers to
//! them has their checksum. A file holds those of one partition, or those that one set of partitions
//! shares, so that its room goes with them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::error::at;
use crate::files::{NumberedFiles, Pool};
use crate::small_file::seal;
use crate::{Disk, Error, SECTOR, create_dir_synced};

const MAGIC: &[u8; 8] = b"TREF-BLK";
const FILE_BYTES: u64 = 32 << 20;
const OPEN_FILES: usize = 64;
static ZEROS: [u8; SECTOR as usize] = [0; SECTOR as usize];

/// Tells one partition, or set of them, from another.
type ExtentOwner = (u64, u32);

/// Where a batch's records lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExtentId {
    /// Never 0.
    pub file: u64,
    /// In that file.
    pub position: u64,
    /// In bytes.
    pub length: u32,
    /// A CRC-32.
    pub checksum: u32,
}

/// Keeps its records on the disk for as long as it has a clone.
#[derive(Debug, Clone)]
pub struct Extent(Arc<Pin>);

#[derive(Debug)]
struct Pin(Bulk, ExtentId);

impl Extent {
    /// Where it lies.
    pub fn id(&self) -> ExtentId {
        self.0.1
    }

    /// Its records, if they are intact.
    pub fn read(&self) -> Result<Option<Bytes>, Error> {
        let id = self.id();
        let bytes = self.0.0.read(id.file, id.position, id.length.into())?;
        let is_intact = bytes.len() == id.length as usize && crc32fast::hash(&bytes) == id.checksum;
        Ok(is_intact.then_some(bytes))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Some(file) = self.0.0.state.lock().files.get_mut(&self.1.file)
            && let Some(count) = file.pins.get_mut(&self.1.position)
        {
            *count -= 1;
            if *count == 0 {
                file.pins.remove(&self.1.position);
            }
        }
    }
}

/// One shard's folder of such files.
#[derive(Debug, Clone)]
pub struct Bulk(Arc<BulkShared>);

#[derive(Debug)]
struct BulkShared {
    files: NumberedFiles,
    /// Never held during I/O.
    state: Mutex<BulkState>,
}

#[derive(Debug, Default)]
struct BulkState {
    files: BTreeMap<u64, BulkFile>,
    /// The file that each owner adds to, and its length.
    growing: BTreeMap<ExtentOwner, (u64, u64)>,
    last_number: u64,
    has_folder: bool,
}

#[derive(Debug, Default)]
struct BulkFile {
    /// How many extents begin at each position.
    pins: BTreeMap<u64, usize>,
    /// The room before this has been given back.
    discarded: u64,
}

/// What one owner adds to its file in one write.
struct Addition<'a> {
    file: u64,
    position: u64,
    records: Vec<&'a [u8]>,
}

impl Bulk {
    /// The folder is made when it is first needed.
    pub fn open(disk: Arc<dyn Disk>, dir: PathBuf) -> Result<Self, Error> {
        let files = NumberedFiles::new(Arc::new(Pool::new(disk, OPEN_FILES)), dir, ".bulk");
        let numbers = files.list()?;
        let state = Mutex::new(BulkState {
            files: numbers
                .iter()
                .map(|&it| (it, BulkFile::default()))
                .collect(),
            last_number: numbers.last().copied().unwrap_or(0),
            ..BulkState::default()
        });
        Ok(Self(Arc::new(BulkShared { files, state })))
    }

    /// Takes hold of records that were written in an earlier run.
    pub fn pin(&self, id: ExtentId) -> Extent {
        self.pin_in(&mut self.0.state.lock(), id)
    }

    fn pin_in(&self, state: &mut BulkState, id: ExtentId) -> Extent {
        state.last_number = state.last_number.max(id.file);
        let file = state.files.entry(id.file).or_default();
        *file.pins.entry(id.position).or_default() += 1;
        Extent(Arc::new(Pin(self.clone(), id)))
    }

    /// Writes and syncs records, each of less than 4 GiB. Calls must not overlap.
    pub fn write(&self, all: &[(ExtentOwner, &[u8])]) -> Result<Vec<Extent>, Error> {
        let header = seal(MAGIC, &[]);
        let checksums = Vec::from_iter(all.iter().map(|(_, it)| crc32fast::hash(it)));
        let (mut additions, mut extents) = (BTreeMap::<ExtentOwner, Addition>::new(), Vec::new());
        let mut state = self.0.state.lock();
        for (&(owner, records), checksum) in all.iter().zip(checksums) {
            let addition = additions.entry(owner).or_insert_with(|| {
                let last = state.growing.remove(&owner).filter(|it| it.1 < FILE_BYTES);
                state.last_number += u64::from(last.is_none());
                let (file, position) = last.unwrap_or((state.last_number, 0));
                let records = Vec::from_iter((position == 0).then_some(&header[..]));
                Addition {
                    file,
                    position,
                    records,
                }
            });
            let id = ExtentId {
                file: addition.file,
                position: addition.end(),
                length: records.len() as u32,
                checksum,
            };
            addition.records.push(records);
            extents.push(self.pin_in(&mut state, id));
        }
        let has_folder = state.has_folder;
        drop(state);
        let files = &self.0.files;
        if !has_folder {
            create_dir_synced(&*files.pool.disk, &files.dir).map_err(at(&files.dir))?;
        }
        // After a failure these files take no more, since what they hold at their ends is unknown.
        self.add(&mut additions)?;
        let mut state = self.0.state.lock();
        state.has_folder = true;
        let ends = additions
            .iter()
            .map(|(owner, it)| (*owner, (it.file, it.end())));
        state.growing.extend(ends);
        drop(state);
        Ok(extents)
    }

    /// All are written before any is synced, so that they share the file system's commit.
    fn add(&self, additions: &mut BTreeMap<ExtentOwner, Addition>) -> Result<(), Error> {
        let (files, mut written) = (&self.0.files, Vec::new());
        for addition in additions.values_mut() {
            let (number, end) = (addition.file, addition.end());
            let missing = || files.at(number)(io::ErrorKind::NotFound.into());
            let file = match addition.position {
                0 => files.create(number)?,
                _ => files.open(number)?.ok_or_else(missing)?,
            };
            let padding = end.next_multiple_of(SECTOR) - end;
            addition.records.push(&ZEROS[..padding as usize]);
            (file.write_uncached(&addition.records, addition.position))
                .map_err(files.at(number))?;
            written.push((number, file));
        }
        for (number, file) in written {
            file.sync_data().map_err(files.at(number))?;
        }
        match additions.values().any(|it| it.position == 0) {
            true => files.sync_names(),
            false => Ok(()),
        }
    }

    /// As many of these bytes as there are.
    pub(crate) fn read(&self, file: u64, position: u64, length: u64) -> Result<Bytes, Error> {
        Ok(self.0.files.read(file, position, length)?.into())
    }

    pub(crate) fn path(&self, file: u64) -> PathBuf {
        self.0.files.path(file)
    }

    /// A number that a log refers to is not given out again, even if its file is lost.
    pub(crate) fn reserve(&self, file: u64) {
        let last = &mut self.0.state.lock().last_number;
        *last = file.max(*last);
    }

    /// Frees what no extent holds and no log needs. `needed` gives the files that logs refer to,
    /// each with the position from which they do.
    pub fn collect(&self, needed: impl FnOnce() -> BTreeMap<u64, u64>) -> Result<(), Error> {
        // Pins come first, since records pass from an extent to a log and never back.
        let state = self.0.state.lock();
        let first_pin = |file: &BulkFile| file.pins.keys().next().copied();
        let pinned = Vec::from_iter(
            state
                .files
                .iter()
                .map(|(number, it)| (*number, first_pin(it))),
        );
        let lengths = BTreeMap::from_iter(state.growing.values().copied());
        drop(state);
        if pinned.is_empty() {
            return Ok(());
        }
        let (needed, mut removed) = (needed(), BTreeSet::new());
        for (number, pin) in pinned {
            let mut state = self.0.state.lock();
            let Some(file) = state.files.get(&number) else {
                continue;
            };
            let (discarded, is_pinned) = (file.discarded, !file.pins.is_empty());
            match pin.into_iter().chain(needed.get(&number).copied()).min() {
                Some(first) if first >= discarded + SECTOR => {
                    state.files.entry(number).or_default().discarded = first;
                    drop(state);
                    self.0.files.discard_front(number, first)?;
                }
                Some(_) => {}
                None => {
                    let length = state.growing.values().find(|it| it.0 == number);
                    // It may have been added to meanwhile.
                    if !is_pinned && length.map(|it| it.1) == lengths.get(&number).copied() {
                        state.growing.retain(|_, it| it.0 != number);
                        removed.insert(number);
                    }
                }
            }
        }
        removed.into_iter().try_for_each(|number| {
            self.0.files.remove(number)?;
            self.0.state.lock().files.remove(&number);
            Ok(())
        })
    }
}

impl Addition<'_> {
    fn end(&self) -> u64 {
        self.position + self.records.iter().map(|it| it.len() as u64).sum::<u64>()
    }
}
