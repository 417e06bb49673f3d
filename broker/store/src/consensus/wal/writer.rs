//! Takes what is queued to the disk, one sync for each batch, and gives space back.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::storage::IOFlushed;
use tokio::sync::oneshot;

use super::bulk::{EntryExtents, referring, weights};
use super::files::{SMALL_FILE, WalFiles};
use super::format::{WalChange, WalRecord};
use super::index::{Location, Slot};
use super::{Wal, WalState};
use crate::consensus::GroupId;
use crate::consensus::types::{DISK_RETRY, RUN_BYTES, Types, weight};

const BATCH_BYTES: usize = 16 << 20;
const GROWTH: usize = 8 << 20;
const AMPLE_BULK: usize = 96 << 10;
/// A file that fills more slowly than this is closed, so that it can go, and the spares go too.
const FILE_LIFE: Duration = Duration::from_secs(8);
/// Entries that have held the oldest file for this long are written again.
const PINNED_FOR: Duration = Duration::from_secs(35);

pub(super) enum WalJob {
    Write {
        record: WalRecord,
        serial: u64,
        extents: EntryExtents,
    },
    /// Lets go of these once all before it has been synced.
    Release(#[expect(dead_code, reason = "it is only held")] EntryExtents),
    /// These two are told when all before them has been synced.
    Flushed(IOFlushed<Types>),
    Wake(oneshot::Sender<()>),
}

impl WalJob {
    fn record(&self) -> Option<&WalRecord> {
        match self {
            Self::Write { record, .. } => Some(record),
            _ => None,
        }
    }

    fn change(&self) -> Option<&WalChange> {
        self.record().map(|record| &record.change)
    }

    fn weight(&self) -> usize {
        match self.change() {
            Some(WalChange::Entry(entry)) => weight(entry),
            _ => 0,
        }
    }
}

#[derive(Default)]
pub(super) struct JobQueue {
    jobs: VecDeque<WalJob>,
    /// Of the entries that have not been synced.
    pub bytes: usize,
    /// Whether a batch is wanted even if it is empty.
    is_nudged: bool,
    wants_new_file: bool,
    /// The last batch held records, and nothing behind it shows yet that it was synced.
    is_unsealed: bool,
    pub batches: u64,
    pub sync_time: Duration,
    /// What has gone to bulk files since [`Wal::grown`] was last told.
    bulk_bytes: usize,
}

impl JobQueue {
    pub fn push(&mut self, job: WalJob) {
        self.bytes += job.weight();
        self.jobs.push_back(job);
    }
}

/// Whoever takes this out of the state is the one writer.
pub(super) struct WalWriter {
    files: WalFiles,
    /// Stays the same until it has been synced.
    batch: Option<JobGroup>,
}

struct JobGroup {
    jobs: Vec<WalJob>,
    bytes: usize,
    wants_new_file: bool,
    /// Once this batch is synced, nothing in files before this one matters.
    needed: u64,
}

impl WalWriter {
    /// Its first batch is `restated`, unless that is empty.
    pub fn new(files: WalFiles, restated: Vec<WalJob>) -> Self {
        let batch = (!restated.is_empty()).then_some(JobGroup {
            jobs: restated,
            bytes: 0,
            wants_new_file: false,
            needed: 0,
        });
        Self { files, batch }
    }
}

impl WalState {
    fn next_batch(&mut self) -> Option<JobGroup> {
        let queue = &mut self.queue;
        if !std::mem::take(&mut queue.is_nudged) && queue.jobs.is_empty() {
            return None;
        }
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        while let Some(job) = queue
            .jobs
            .pop_front_if(|job| bytes < BATCH_BYTES || job.weight() == 0)
        {
            bytes += job.weight();
            jobs.push(job);
        }
        let wants_new_file = std::mem::take(&mut queue.wants_new_file);
        // The index runs ahead of the disk by whatever stays queued.
        let mut queued = queue.jobs.iter().filter_map(WalJob::change);
        let only_adds = queued.all(|it| it.entry().is_some() || matches!(it, WalChange::Vote(_)));
        let needed = if only_adds { self.oldest_needed() } else { 0 };
        Some(JobGroup {
            jobs,
            bytes,
            wants_new_file,
            needed,
        })
    }

    /// Shows readers and the janitor what the writer has.
    fn see(&mut self, files: &WalFiles) {
        self.files
            .retain(|number, _| files.open.contains_key(number));
        if let Some((number, newest)) = files.open.last_key_value() {
            self.files.insert(*number, newest.clone());
        }
        self.has_spare_room = files.has_spare_room();
    }

    fn oldest_needed(&self) -> u64 {
        self.index.live.keys().next().copied().unwrap_or(u64::MAX)
    }
}

impl Wal {
    /// Starts the writer unless it is at work. After a failure only the janitor does.
    pub(super) fn kick(&self, is_retry: bool) {
        let mut state = self.0.state.lock();
        let writer = state
            .writer
            .take_if(|_| is_retry || self.trouble().is_none());
        drop(state);
        if let Some(writer) = writer {
            let wal = self.clone();
            drop(self.0.runner.run(move || wal.drain(writer)));
        }
    }

    fn drain(&self, mut writer: WalWriter) {
        loop {
            let mut state = self.0.state.lock();
            let batch = writer.batch.take().or_else(|| state.next_batch());
            let Some(batch) = batch.filter(|_| !self.0.stop.is_cancelled()) else {
                state.writer = Some(writer);
                return;
            };
            drop(state);
            if let Err(batch) = self.write(&mut writer.files, batch) {
                self.make_room(&mut writer.files, &batch);
                writer.batch = Some(batch);
                self.0.state.lock().writer = Some(writer);
                return;
            }
        }
    }

    fn write(&self, files: &mut WalFiles, mut batch: JobGroup) -> Result<(), JobGroup> {
        let began = std::time::Instant::now();
        let (written, bulk_bytes) = self.write_records(files, &mut batch);
        self.set_trouble(written.as_ref().err());
        let Ok(places) = written else {
            return Err(batch);
        };
        self.0.synced_to.0.store(files.extent(), Ordering::Release);
        let newest = files.open.keys().next_back().copied().unwrap_or(0);
        let mut state = self.0.state.lock();
        state.queue.bytes -= batch.bytes;
        state.queue.is_unsealed = !places.is_empty();
        state.queue.batches += 1;
        state.queue.sync_time += began.elapsed();
        state.queue.bulk_bytes += bulk_bytes;
        let has_grown = !state.files.contains_key(&newest) || state.queue.bulk_bytes >= GROWTH;
        if has_grown {
            state.queue.bulk_bytes = 0;
        }
        state.see(files);
        let mut places = places.into_iter();
        for job in &mut batch.jobs {
            if let WalJob::Write {
                record,
                serial,
                extents,
            } = job
                && let Some(place) = places.next()
            {
                state
                    .index
                    .place(record, *serial, place, std::mem::take(extents));
            }
        }
        state.release_later();
        drop(state);
        self.0.written.notify_waiters();
        if has_grown {
            self.0.grown.notify_waiters();
        }
        for job in batch.jobs {
            match job {
                WalJob::Write { .. } | WalJob::Release(_) => {}
                WalJob::Flushed(flushed) => flushed.io_completed(Ok(())),
                WalJob::Wake(waiter) => drop(waiter.send(())),
            }
        }
        let count = files.open.len();
        let mut tidied = files.retire(batch.needed.min(newest));
        if batch.wants_new_file {
            tidied = tidied.and_then(|()| files.remove_spares());
        }
        if let Err(error) = tidied {
            tracing::debug!("cannot remove a file of the write-ahead log yet: {error}");
        }
        if files.open.len() != count || batch.wants_new_file {
            self.0.state.lock().see(files);
        }
        Ok(())
    }

    /// The large pieces are synced first, so that no record refers to what a crash has torn.
    /// Also answers with their size.
    fn write_records(
        &self,
        files: &mut WalFiles,
        batch: &mut JobGroup,
    ) -> (std::io::Result<Vec<Location>>, usize) {
        let records = batch.jobs.iter_mut().filter_map(|job| match job {
            // What is restated has been applied without extents, perhaps.
            WalJob::Write {
                record, extents, ..
            } if batch.bytes > 0 => Some((record, extents)),
            _ => None,
        });
        let written = self.0.bulk.write(records.collect());
        let records = batch.jobs.iter().filter_map(WalJob::record);
        let referring = records
            .clone()
            .filter(|it| matches!(it.change, WalChange::Referring(..)));
        let bytes = referring.map(|it| weights(&it.change).1).sum();
        // Zeros ahead would be a tenth of all that is written for a lone large message.
        let may_add_zeros = bytes == 0 || bytes >= AMPLE_BULK;
        (
            written.and_then(|()| files.write(records, batch.wants_new_file, may_add_zeros)),
            bytes,
        )
    }

    /// Gives up purged files although the purge could not be written. A purge lies behind a
    /// checkpoint, from which the next start makes up for it.
    fn make_room(&self, files: &mut WalFiles, failed: &JobGroup) {
        let cuts = |job: &WalJob| {
            matches!(
                job.change(),
                Some(WalChange::Truncate(_) | WalChange::Erase)
            )
        };
        let state = self.0.state.lock();
        let has_cuts = failed.jobs.iter().chain(&state.queue.jobs).any(cuts);
        let needed = if has_cuts { 0 } else { state.oldest_needed() };
        drop(state);
        files.retire(needed).ok();
        files.remove_spares().ok();
        self.0.state.lock().see(files);
    }

    fn set_trouble(&self, error: Option<&std::io::Error>) {
        let folder = &self.0.folder;
        let trouble = error.map(|error| format!("the disk cannot be written: {folder:?}: {error}"));
        let before = std::mem::replace(&mut *self.0.trouble.lock(), trouble.clone());
        match (before, trouble) {
            (None, Some(text)) => tracing::error!("{text}"),
            (Some(_), None) => tracing::info!("the disk can be written again: {folder:?}"),
            _ => {}
        }
    }

    /// Retries, seals and tidies, so that none of these waits for the next write.
    pub(super) async fn janitor(self) {
        let now = tokio::time::Instant::now;
        let (mut oldest, mut newest) = ((0, now()), (0, now()));
        let mut batches = 0;
        loop {
            tokio::time::sleep(DISK_RETRY).await;
            let (is_wanted, pinned) = {
                let state = &mut *self.0.state.lock();
                let first = state.files.keys().next().copied().unwrap_or(0);
                let last = state.files.last_key_value();
                let last = last.map_or((0, 0), |(number, file)| (*number, file.end));
                for (seen, number) in [(&mut oldest, first), (&mut newest, last.0)] {
                    if seen.0 != number {
                        *seen = (number, now());
                    }
                }
                let is_quiet = std::mem::replace(&mut batches, state.queue.batches) == batches;
                let is_stale = newest.1.elapsed() >= FILE_LIFE
                    && (last.1 > SMALL_FILE || state.has_spare_room);
                if is_stale {
                    newest.1 = now();
                }
                let has_dead_file = first < state.oldest_needed().min(last.0);
                let queue = &mut state.queue;
                queue.wants_new_file |= is_stale;
                queue.is_nudged |= is_stale || has_dead_file || (is_quiet && queue.is_unsealed);
                let live: u64 = state.index.live.values().sum();
                let total: u64 = state.files.values().map(|file| file.end).sum();
                let is_pinned =
                    oldest.1.elapsed() >= PINNED_FOR && total > 2 * live + 4 * SMALL_FILE;
                (queue.is_nudged, is_pinned.then_some(last.0))
            };
            if let Some(newest) = pinned.filter(|_| self.trouble().is_none()) {
                self.rewrite_before(newest).await;
            }
            if is_wanted || self.trouble().is_some() {
                self.kick(true);
            }
        }
    }

    /// Moves entries to the newest file. A group without a majority cannot purge, and would
    /// otherwise keep every file that the others fill.
    async fn rewrite_before(&self, newest: u64) {
        let mut wanted: Vec<(GroupId, Slot)> = Vec::new();
        let mut bytes = 0;
        for (group, log) in &self.0.state.lock().index.groups {
            for slot in log.slots.values() {
                if bytes < 4 * RUN_BYTES && slot.place.is_some_and(|place| place.file < newest) {
                    bytes += slot.weight;
                    wanted.push((*group, slot.clone()));
                }
            }
        }
        let slots = wanted.iter().map(|(_, slot)| slot.clone()).collect();
        let Ok(entries) = self.load(slots).await else {
            return;
        };
        let mut state = self.0.state.lock();
        for (
            (
                group,
                Slot {
                    id,
                    serial,
                    extents,
                    ..
                },
            ),
            entry,
        ) in wanted.into_iter().zip(entries)
        {
            if (state.index.slot(group, id.index)).is_some_and(|now| now.serial == serial) {
                let change = referring(entry, &extents);
                let record = WalRecord { group, change };
                state.queue.push(WalJob::Write {
                    record,
                    serial,
                    extents,
                });
            }
        }
        drop(state);
        self.kick(false);
    }
}
