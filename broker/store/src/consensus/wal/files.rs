//! Writes batches to the write-ahead log's files, and starts, recycles and removes those.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use trefoil_log::{Disk, File};

use super::format::{
    EncodedBatch, Header, OLD_SECTOR, RecordSpan, SECTOR, VERSION, WalChange, WalRecord,
    encode_batch,
};
use super::index::{Head, Location};
use crate::consensus::GroupId;
use crate::consensus::codec::Counter;

/// Small, so that files come free and are overwritten soon after a load begins.
const FILE_BYTES: u64 = 8 << 20;
/// A file's last batch may take it well past its size.
const MAX_SPARE_BYTES: u64 = 4 * FILE_BYTES;
/// A file that holds no more than this is not worth replacing.
pub(super) const SMALL_FILE: u64 = 256 << 10;
const MAX_SPARES: usize = 16;
/// Syncing an overwrite costs half as much as syncing an append. So a small batch that makes the
/// file grow takes zeros along for those that follow it: as many as the file has bytes, roughly.
const SMALL_BATCH: u64 = 20 << 10;
const MAX_ZEROS: u64 = 256 << 10;
static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

pub(super) const LIVE: &str = ".wal";
pub(super) const SPARE: &str = ".spare";

pub(super) fn path_of(folder: &Path, number: u64, suffix: &str) -> PathBuf {
    folder.join(format!("{number:020}{suffix}"))
}

#[derive(Clone)]
pub(super) struct LogFile {
    pub file: Arc<dyn File>,
    pub salt: u32,
    /// Where its last synced batch ends.
    pub end: u64,
}

/// All of this blocks.
pub(super) struct WalFiles {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    pub open: BTreeMap<u64, LogFile>,
    /// What has been synced, which each new file restates.
    heads: BTreeMap<GroupId, Head>,
    /// The size of the newest file, or `None` if that must not be written to.
    size: Option<u64>,
    /// The last write failed, and may have left a part of its batch.
    is_torn: bool,
    /// Where the last batch of the run before begins, until the next write has restated it. Its
    /// sync may have failed or never begun, and writing over it could destroy what was promised.
    restated_from: Option<u64>,
    spares: Vec<u64>,
    has_unsynced_names: bool,
    random: fastrand::Rng,
}

impl WalFiles {
    pub fn new(
        disk: Arc<dyn Disk>,
        folder: PathBuf,
        open: BTreeMap<u64, LogFile>,
        heads: BTreeMap<GroupId, Head>,
        restated_from: Option<u64>,
    ) -> Self {
        Self {
            disk,
            folder,
            open,
            heads,
            // Whatever a crash tore lies behind the newest file's end, so that file is closed.
            size: None,
            is_torn: false,
            restated_from,
            spares: Vec::new(),
            has_unsynced_names: false,
            random: fastrand::Rng::new(),
        }
    }

    /// Writes and syncs one batch. After an error it must be called with the same records, which
    /// are then written again in full, since a failed sync may have dropped them.
    pub fn write<'a>(
        &mut self,
        records: impl Iterator<Item = &'a WalRecord> + Clone,
        wants_new_file: bool,
        may_add_zeros: bool,
    ) -> io::Result<Vec<Location>> {
        let end = self.end();
        let spans = if self.restated_from.is_some() {
            self.start_file(false, records.clone().collect())?
        } else {
            if self.size.is_none() || (!self.is_torn && (wants_new_file || end >= FILE_BYTES)) {
                // On a full disk the old file may still have room.
                if let (Err(error), None) =
                    (self.start_file(!wants_new_file, Vec::new()), self.size)
                {
                    return Err(error);
                }
            }
            self.add(records.clone(), may_add_zeros)?
        };
        for record in records {
            self.heads
                .entry(record.group)
                .or_default()
                .apply(&record.change);
        }
        let file = self.open.last_key_value().map_or(0, |(number, _)| *number);
        Ok(spans
            .into_iter()
            .map(|span| Location { file, span })
            .collect())
    }

    fn add<'a>(
        &mut self,
        records: impl Iterator<Item = &'a WalRecord>,
        may_add_zeros: bool,
    ) -> io::Result<Vec<RecordSpan>> {
        let (Some(newest), Some(size)) = (self.open.values_mut().next_back(), self.size) else {
            return Err(io::Error::other("no file is open"));
        };
        let batch = encode_batch(newest.salt, newest.end, records);
        let is_small = batch.end - newest.end < SMALL_BATCH;
        let zeros = if batch.end > size && is_small && may_add_zeros && !self.is_torn {
            vec![&ZEROS[..]; (size.min(MAX_ZEROS) as usize / ZEROS.len()).max(1)]
        } else {
            Vec::new()
        };
        self.is_torn = true;
        write_batch(&*newest.file, &[], &batch, &zeros, newest.end)?;
        self.is_torn = false;
        self.size = Some(size.max(batch.end + (zeros.len() * ZEROS.len()) as u64));
        newest.end = batch.end;
        Ok(batch.spans)
    }

    /// Rises with each batch that is synced.
    pub fn extent(&self) -> u64 {
        let newest = self.open.last_key_value();
        newest.map_or(0, |(number, file)| (number << 24) + file.end / OLD_SECTOR)
    }

    fn end(&self) -> u64 {
        self.open.last_key_value().map_or(0, |(_, file)| file.end)
    }

    /// A file gets its name only when its header and first batch are synced. A log that is
    /// not busy takes no spare, whose room it would hold for long.
    fn start_file(
        &mut self,
        is_busy: bool,
        records: Vec<&WalRecord>,
    ) -> io::Result<Vec<RecordSpan>> {
        let newest = self.open.last_key_value();
        let header = Header {
            version: VERSION,
            salt: self.random.u32(..),
            number: newest.map_or(1, |(number, _)| number + 1),
            previous_end: self.restated_from.unwrap_or(self.end()),
        };
        self.sync_names()?;
        let spare = self.spares.pop_if(|_| is_busy);
        let path = path_of(&self.folder, spare.unwrap_or(header.number), SPARE);
        let started = self.start_at(&path, spare.is_some(), header, records);
        if started.is_err() {
            self.disk.remove(&path).ok();
        }
        started
    }

    fn start_at(
        &mut self,
        path: &Path,
        exists: bool,
        header: Header,
        records: Vec<&WalRecord>,
    ) -> io::Result<Vec<RecordSpan>> {
        let file = if exists {
            self.disk.open(path)?
        } else {
            self.disk.create(path)?
        };
        let restated = self.heads.iter().flat_map(|(&group, head)| {
            let changes = [
                head.vote.map(WalChange::Vote),
                head.purged.map(WalChange::Purge),
                (head.generation > 0).then_some(WalChange::Generation(Counter(head.generation))),
            ];
            changes
                .into_iter()
                .flatten()
                .map(move |change| WalRecord { group, change })
        });
        let restated = Vec::from_iter(restated);
        let mut batch = encode_batch(header.salt, SECTOR, restated.iter().chain(records));
        write_batch(&*file, &header.encode(), &batch, &[], 0)?;
        let size = file.size()?;
        // From here on a header may say where the old file ends, so that one must not grow.
        self.size = None;
        self.disk
            .rename(path, &path_of(&self.folder, header.number, LIVE))?;
        self.disk.sync_dir(&self.folder)?;
        let (salt, end) = (header.salt, batch.end);
        self.open.insert(header.number, LogFile { file, salt, end });
        (self.size, self.restated_from) = (Some(size), None);
        Ok(batch.spans.split_off(restated.len()))
    }

    /// Gives up the files before `needed`, one by one, so that a crash leaves no gap.
    pub fn retire(&mut self, needed: u64) -> io::Result<()> {
        while self.open.len() > 1
            && let Some((&number, oldest)) = self.open.first_key_value()
            && number < needed
        {
            let is_worth_keeping = (FILE_BYTES..MAX_SPARE_BYTES).contains(&oldest.end);
            self.sync_names()?;
            let path = path_of(&self.folder, number, LIVE);
            if is_worth_keeping && self.spares.len() < MAX_SPARES {
                self.disk
                    .rename(&path, &path_of(&self.folder, number, SPARE))?;
                self.spares.push(number);
            } else {
                self.disk.remove(&path)?;
            }
            self.open.remove(&number);
            self.has_unsynced_names = true;
        }
        self.sync_names()
    }

    /// Whether there are spares, or the newest file was one and is far from full.
    pub fn has_spare_room(&self) -> bool {
        let is_roomy = |size| size > self.end() + MAX_ZEROS;
        !self.spares.is_empty() || self.size.is_some_and(is_roomy)
    }

    pub fn remove_spares(&mut self) -> io::Result<()> {
        while let Some(&number) = self.spares.last() {
            self.disk.remove(&path_of(&self.folder, number, SPARE))?;
            self.spares.pop();
        }
        Ok(())
    }

    fn sync_names(&mut self) -> io::Result<()> {
        if self.has_unsynced_names {
            self.disk.sync_dir(&self.folder)?;
            self.has_unsynced_names = false;
        }
        Ok(())
    }
}

fn write_batch(
    file: &dyn File,
    before: &[u8],
    batch: &EncodedBatch,
    after: &[&[u8]],
    position: u64,
) -> io::Result<()> {
    let mut pieces = vec![before];
    pieces.extend(batch.pieces.iter().map(|piece| &piece[..]));
    pieces.extend(after);
    pieces.retain(|piece| !piece.is_empty());
    file.write_uncached(&pieces, position)?;
    file.sync_data()
}
