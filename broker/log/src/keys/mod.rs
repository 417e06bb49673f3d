//! Where each key's records are in a log: an index on disk, whose memory does not grow with the keys.
//!
//! It follows from the log alone, so it is made when it is first asked, and again if it is damaged.

mod cleaning;
mod run;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};
use siphasher::sip128::SipHasher13;

use self::cleaning::Survey;
use self::run::{Entries, IndexEntry, KeyHash, SortedRun};
use crate::files::NumberedFiles;
use crate::{Error, Found, SegmentLog, StoredBatch};

/// The entries in memory go to a file when they are so many, or at the next upkeep when so many.
const MAX_RECENT: usize = 1 << 18;
const IDLE_RECENT: usize = 1 << 10;
/// A lookup reads a block or two of each run.
const MAX_RUNS: usize = 6;
const READ_BYTES: usize = 1 << 20;
/// About what a frame takes besides its publisher and records.
const FRAME_BYTES: usize = 28;

/// The index of one log. Only [`KeyIndex::find`] may be called beside another of its methods.
#[derive(Debug)]
pub struct KeyIndex {
    log: SegmentLog,
    files: NumberedFiles,
    next_file: AtomicU64,
    /// Absent until it is loaded.
    state: Mutex<Option<KeysState>>,
}

#[derive(Debug, Default)]
struct KeysState {
    secret: u128,
    /// Oldest first. Each begins where the one before it ends, and `recent` where the last does.
    runs: Vec<SortedRun>,
    recent: BTreeSet<IndexEntry>,
    /// The offset up to which the log is indexed.
    end: u64,
    survey: Option<Survey>,
}

impl KeysState {
    fn hash(&self, key: &[u8]) -> KeyHash {
        let hash = SipHasher13::new_with_key(&self.secret.to_le_bytes()).hash(key);
        (hash.h1, hash.h2 as u32)
    }

    fn add(&mut self, batch: &StoredBatch) {
        let share = (FRAME_BYTES + batch.publisher.len()) / batch.records.count().max(1);
        for (offset, message) in batch.messages() {
            if offset >= self.end && message.has_key() {
                let (hash, size) = (self.hash(message.key), share + 3 + message.size());
                let entry = IndexEntry::new(hash, offset, size, message.is_null());
                self.survey.iter_mut().for_each(|it| it.add(&entry));
                self.recent.insert(entry);
            }
        }
        self.end = self.end.max(batch.end());
    }
}

impl KeyIndex {
    /// Without any I/O. Its folder lies beside the log's.
    pub fn new(log: SegmentLog) -> Self {
        let (pool, dir) = (log.files().pool.clone(), &log.files().dir);
        Self {
            files: NumberedFiles::new(pool, dir.with_added_extension("keys"), ".keys"),
            log,
            next_file: AtomicU64::new(0),
            state: Mutex::default(),
        }
    }

    /// The last record of each key, in the log and in the batches that are to follow it.
    pub fn find(
        &self,
        keys: &[impl AsRef<[u8]>],
        later: &[StoredBatch],
    ) -> Result<Vec<Option<Found>>, Error> {
        self.mending(|| {
            let mut state = self.current()?;
            for batch in later {
                if batch.offset <= state.end && batch.end() > state.end {
                    state.add(batch);
                }
            }
            let earliest = self.log.bounds().earliest;
            let find = |key: &[u8]| {
                let hash = state.hash(key);
                let bound = IndexEntry::new(hash, u64::MAX, 0, false);
                let recent = state.recent.range(..bound).next_back();
                let mut last = recent.filter(|it| it.hash() == hash).copied();
                let mut runs = state.runs.iter().rev();
                while let (None, Some(run)) = (last, runs.next()) {
                    last = run.find(&self.files, hash)?;
                }
                let found = |it: IndexEntry| Found {
                    offset: it.offset,
                    is_null: it.is_null(),
                };
                Ok(last.filter(|it| it.offset >= earliest).map(found))
            };
            keys.iter().map(|key| find(key.as_ref())).collect()
        })
    }

    /// Whether it is worth a look. A small log is not indexed until a key is asked for, and the
    /// index of one that is no longer compacted has to be removed.
    pub fn needs_upkeep(&self, is_compacted: bool, least_bytes: u64) -> bool {
        self.state.lock().is_some() || is_compacted && self.log.bounds().bytes >= least_bytes
    }

    /// Indexes what is new, and keeps both the memory and the number of runs small.
    pub fn upkeep(&self) -> Result<(), Error> {
        self.mending(|| {
            let mut state = self.current()?;
            if state.recent.len() >= IDLE_RECENT {
                self.flush(&mut state)?;
            }
            let (runs, earliest) = (state.runs.clone(), self.log.bounds().earliest);
            drop(state);
            // An older run joins once the newer ones have caught up with it, so each entry is
            // written only a few times. One that is all trimmed joins at once.
            let mut newer = 0;
            let joining = runs.iter().rev().enumerate().take_while(|(rank, run)| {
                let joins = *rank < 2 || run.count <= 2 * newer;
                newer += run.count;
                joins
            });
            let count = match runs.first() {
                Some(first) if runs.len() > 1 && first.offsets.end <= earliest => runs.len(),
                _ if runs.len() > MAX_RUNS => joining.count(),
                _ => return Ok(()),
            };
            let runs = &runs[runs.len() - count..];
            let kept = self
                .merged(runs, Vec::new())
                .filter_ok(|it| it.offset >= earliest);
            self.replace(runs, Box::new(kept))
        })
    }

    /// Removes the index from memory and from the disk.
    pub fn remove(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        *state = None;
        self.files.remove_all()
    }

    fn mending<T>(&self, work: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
        match work() {
            Err(error @ Error::Corrupt { .. }) => {
                tracing::warn!("{error}; the index is made again");
                self.remove().and_then(|()| work())
            }
            outcome => outcome,
        }
    }

    /// Loaded, and with all that the log has.
    fn current(&self) -> Result<parking_lot::MappedMutexGuard<'_, KeysState>, Error> {
        let mut state = self.state.lock();
        if state.is_none() {
            *state = Some(self.load()?);
        }
        let mut state = MutexGuard::map(state, Option::get_or_insert_default);
        let latest = self.log.bounds().latest;
        while state.end < latest {
            let page = self.log.read_whole(state.end, READ_BYTES)?;
            page.batches.iter().for_each(|batch| state.add(batch));
            state.end = page.next;
            if state.recent.len() >= MAX_RECENT {
                self.flush(&mut state)?;
            }
        }
        Ok(state)
    }

    /// Takes the runs that follow each other from offset 0, and removes the rest.
    fn load(&self) -> Result<KeysState, Error> {
        let (files, random) = (self.files.list()?, RandomState::new());
        self.next_file
            .fetch_max(files.last().map_or(0, |last| last + 1), Relaxed);
        let mut state = KeysState {
            secret: u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1)),
            ..KeysState::default()
        };
        let all = files.iter().map(|&file| SortedRun::open(&self.files, file));
        let mut all: Vec<_> = all.flatten_ok().try_collect()?;
        all.sort_by_key(|run| {
            (
                run.offsets.start,
                std::cmp::Reverse((run.offsets.end, run.file)),
            )
        });
        for run in all {
            if run.offsets.start == state.end
                && (state.runs.is_empty() || run.secret == state.secret)
            {
                (state.end, state.secret) = (run.offsets.end, run.secret);
                state.runs.push(run);
            }
        }
        let mut unused = files
            .into_iter()
            .filter(|file| state.runs.iter().all(|it| it.file != *file));
        unused.try_for_each(|file| self.files.remove(file))?;
        Ok(state)
    }

    fn new_run(
        &self,
        secret: u128,
        offsets: std::ops::Range<u64>,
        entries: Entries,
    ) -> Result<SortedRun, Error> {
        let (file, count) = (self.next_file.fetch_add(1, Relaxed), 0);
        SortedRun {
            file,
            secret,
            offsets,
            count,
        }
        .write(&self.files, entries)
    }

    fn flush(&self, state: &mut KeysState) -> Result<(), Error> {
        let offsets = state.runs.last().map_or(0, |it| it.offsets.end)..state.end;
        if !state.recent.is_empty() {
            let entries = Box::new(state.recent.iter().copied().map(Ok));
            let run = self.new_run(state.secret, offsets, entries)?;
            state.runs.push(run);
            state.recent.clear();
        }
        Ok(())
    }

    /// In order, but for an error, which comes as soon as it is met.
    fn merged<'a>(&'a self, runs: &'a [SortedRun], recent: Vec<IndexEntry>) -> Entries<'a> {
        let recent: Entries = Box::new(recent.into_iter().map(Ok));
        let all = runs
            .iter()
            .map(|run| run.entries(&self.files))
            .chain([recent]);
        Box::new(all.kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok()))
    }

    /// Puts one run with these entries in the place of neighbouring ones.
    fn replace(&self, old: &[SortedRun], entries: Entries) -> Result<(), Error> {
        let (Some(first), Some(last)) = (old.first(), old.last()) else {
            return Ok(());
        };
        let new = self.new_run(first.secret, first.offsets.start..last.offsets.end, entries)?;
        let mut state = self.state.lock();
        let runs = state.as_mut().map(|it| &mut it.runs);
        let start = runs
            .as_ref()
            .and_then(|runs| runs.iter().position(|it| it == first));
        // The index may have been made again meanwhile.
        let unused = match runs.zip(start) {
            Some((runs, start)) => runs.splice(start..start + old.len(), [new]).collect(),
            None => vec![new],
        };
        drop(state);
        unused
            .iter()
            .try_for_each(|run| self.files.remove(run.file))
    }
}
