//! The write-ahead log that all of a store's groups share, so that they share its syncs.
//!
//! A change shows in the index at once and reaches the disk in order. A write that fails is
//! repeated until it works, and is never reported to Raft, which would stop for good.

mod bulk;
mod files;
mod format;
mod index;
mod recover;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use trefoil_log::{Bulk, Disk};

pub(crate) use self::bulk::BULK;
use self::bulk::{BulkFolders, EntryExtents};
use self::files::LogFile;
use self::format::{WalChange, WalRecord, take_record};
use self::index::{GroupLog, Head, Slot, WalIndex};
use self::recover::{CURE, Recovered};
use self::writer::{JobQueue, WalJob, WalWriter};
use super::replica_id::ReplicaId;
use super::types::{DISK_RETRY, LogEntry, LogId, Types, Vote};
use super::{GroupId, Runner, Synced};
use crate::Error;
use crate::consensus::codec::Counter;

/// Proposals wait while this much has yet to be synced.
const MAX_BACKLOG: usize = 128 << 20;
/// A read that fails this often stops its group.
const READ_ATTEMPTS: u32 = 8;

#[derive(Clone)]
pub(super) struct Wal(Arc<WalShared>);

struct WalShared {
    folder: PathBuf,
    runner: Runner,
    state: Mutex<WalState>,
    trouble: Mutex<Option<String>>,
    bulk: Arc<BulkFolders>,
    /// Tells of each batch, and of every few megabytes.
    written: Notify,
    grown: Notify,
    synced_to: Synced,
    opened_at: u64,
    stop: CancellationToken,
}

struct WalState {
    index: WalIndex,
    queue: JobQueue,
    files: BTreeMap<u64, LogFile>,
    has_spare_room: bool,
    /// `None` while it is at work.
    writer: Option<WalWriter>,
}

impl WalState {
    fn push(&mut self, group: GroupId, change: WalChange) {
        let record = WalRecord { group, change };
        let serial = self.index.apply(&record);
        let extents = Vec::new();
        self.queue.push(WalJob::Write {
            record,
            serial,
            extents,
        });
        self.release_later();
    }

    /// A crash could bring back the entries that have gone, until all that is queued is synced.
    fn release_later(&mut self) {
        if !self.index.released.is_empty() {
            self.queue
                .push(WalJob::Release(std::mem::take(&mut self.index.released)));
        }
    }

    fn last_file_behind(&self, bytes: u64) -> Option<u64> {
        let mut later = 0;
        for (number, file) in self.files.iter().rev() {
            if later >= bytes {
                return Some(*number);
            }
            later += file.end;
        }
        None
    }
}

impl Wal {
    pub async fn open(
        disk: Arc<dyn Disk>,
        runner: Runner,
        folder: PathBuf,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let bulk = Arc::new(BulkFolders::new(disk.clone(), folder.with_file_name(BULK)));
        let (path, folders) = (folder.clone(), bulk.clone());
        let recovered = runner
            .run(move || recover::recover(disk, &path, &folders))
            .await;
        let Recovered {
            index,
            files,
            last_batch,
        } = recovered.map_err(Error::Disk)?;
        let has_last_batch = !last_batch.is_empty();
        let opened_at = files.extent();
        let synced_to = Synced(Arc::new(opened_at.into()));
        let state = WalState {
            index,
            queue: JobQueue::default(),
            files: files.open.clone(),
            has_spare_room: false,
            writer: Some(WalWriter::new(files, last_batch)),
        };
        let wal = Self(Arc::new(WalShared {
            folder,
            runner,
            state: Mutex::new(state),
            trouble: Mutex::default(),
            bulk,
            written: Notify::new(),
            grown: Notify::new(),
            synced_to,
            opened_at,
            stop: stop.clone(),
        }));
        crate::supervisor::spawn(stop.run_until_cancelled_owned(wal.clone().janitor()));
        if has_last_batch {
            // Raft takes what it finds as synced. While this fails, the store confirms nothing.
            wal.flush().await.ok();
        }
        Ok(wal)
    }

    /// Checks that a group's log carries on from its checkpoint.
    pub fn resume(
        &self,
        me: ReplicaId,
        group: GroupId,
        checkpoint: Option<LogId>,
    ) -> Result<(), String> {
        let (head, is_whole, has_gap, holds_checkpoint) = self.with_group(group, |log| {
            let start = log.head.purged.next_index();
            let first = log.slots.keys().next().copied().unwrap_or(start);
            let is_whole = first <= start.max(checkpoint.next_index())
                && log
                    .slots
                    .keys()
                    .zip(first..)
                    .all(|(index, expected)| *index == expected);
            let held = checkpoint
                .and_then(|id| log.slots.get(&id.index))
                .map(|slot| slot.id);
            let holds = held == checkpoint || (first > start && first == checkpoint.next_index());
            (log.head, is_whole, first > start, holds)
        });
        let folder = self.0.folder.display();
        if !is_whole || (checkpoint.is_some() && head.vote.is_none()) {
            return Err(format!(
                "a part of the write-ahead log {folder} is missing; {CURE}"
            ));
        }
        if head.purged > checkpoint {
            return Err(format!("its latest checkpoint is missing; {CURE}"));
        }
        // A checkpoint that was copied from a peer may be from a term that this store never saw.
        if let (Some(last), Some(vote)) = (checkpoint, head.vote)
            && vote.leader_id.term < last.leader_id.term
        {
            self.change(group, WalChange::Vote(Vote::new(last.leader_id.term, me)));
        }
        if let Some(last) = checkpoint.filter(|_| head.purged < checkpoint) {
            // A crash just after an install leaves the log that the snapshot replaced.
            if !holds_checkpoint {
                self.truncate(group, last.index);
            }
            // A full disk leaves a gap, where files went before their purge could be written.
            if !holds_checkpoint || has_gap {
                self.purge(group, last);
            }
        }
        Ok(())
    }

    /// Appends a membership of `me` alone, which no majority has agreed to, unless the log has reached `term`.
    pub async fn make_only_voter(
        &self,
        me: ReplicaId,
        group: GroupId,
        term: u64,
    ) -> Result<(), String> {
        let last = self.last_id(group).or(self.head(group).purged);
        if last.is_some_and(|it| it.leader_id.term >= term) {
            return Ok(());
        }
        let membership = super::types::RaftMembership::new_with_defaults(vec![[me].into()], []);
        self.change(group, WalChange::Vote(Vote::new(term, me)));
        self.change(
            group,
            WalChange::Entry(LogEntry {
                log_id: super::types::log_id(term, last.next_index()),
                payload: openraft::EntryPayload::Membership(membership),
            }),
        );
        self.flush().await
    }

    pub fn syncs(&self) -> (u64, Duration) {
        let queue = &self.0.state.lock().queue;
        (queue.batches, queue.sync_time)
    }

    pub fn synced_to(&self) -> Synced {
        self.0.synced_to.clone()
    }

    /// How far it went before this run wrote anything.
    pub fn opened_at(&self) -> u64 {
        self.0.opened_at
    }

    /// After the stop, waits for the last write, so that the folder can be given to another log.
    pub async fn come_to_rest(&self) {
        while self.0.state.lock().writer.is_none() {
            sleep(Duration::from_millis(1)).await;
        }
    }

    pub fn trouble(&self) -> Option<String> {
        self.0.trouble.lock().clone()
    }

    pub fn is_backed_up(&self) -> bool {
        self.0.state.lock().queue.bytes > MAX_BACKLOG
    }

    /// Waits until a file's worth has been written.
    pub async fn grown(&self) {
        self.0.grown.notified().await;
    }

    /// How much these entries press for a checkpoint, in bytes.
    pub fn cost(&self, group: GroupId, entries: Range<u64>) -> u64 {
        self.with_group(group, |log| {
            let passed = |end| {
                log.slots
                    .range(..end)
                    .next_back()
                    .or(log.slots.first_key_value())
                    .map_or(0, |it| it.1.passed)
            };
            passed(entries.end).saturating_sub(passed(entries.start))
        })
    }

    pub async fn bulk(&self, group: GroupId) -> Result<Bulk, Error> {
        let folders = self.0.bulk.clone();
        let bulk = self.0.runner.run(move || folders.of(group)).await;
        bulk.map_err(|error| Error::Disk(error.to_string()))
    }

    /// Where an entry's large pieces are. `None` while it is yet to be written.
    pub fn extents(&self, group: GroupId, id: LogId) -> Option<EntryExtents> {
        self.with_group(group, |log| match log.slots.get(&id.index) {
            Some(slot) if slot.id == id => slot.place.map(|_| slot.extents.clone()),
            _ => Some(Vec::new()),
        })
    }

    /// Waits for those, unless the disk fails.
    pub async fn until_written(&self, group: GroupId, id: LogId) -> EntryExtents {
        loop {
            let written = self.0.written.notified();
            match self.extents(group, id) {
                None if self.trouble().is_none() && !self.0.stop.is_cancelled() => {}
                extents => return extents.unwrap_or_default(),
            }
            timeout(DISK_RETRY, written).await.ok();
        }
    }

    /// Whether the large pieces of the entries after a checkpoint are intact. If one before it is
    /// not, those entries are purged, and a follower that lacks them gets a snapshot.
    pub async fn check_extents(
        &self,
        group: GroupId,
        checkpoint: Option<LogId>,
    ) -> Result<bool, Error> {
        let all: Vec<_> = self.with_group(group, |log| {
            let slots = log.slots.values().rev();
            slots
                .flat_map(|it| it.extents.iter().map(|(_, extent)| (it.id, extent.clone())))
                .collect()
        });
        let last_damaged = self.0.runner.run(move || {
            let mut read = all
                .iter()
                .map(|(id, it)| it.read().map(|read| read.is_none().then_some(*id)));
            read.find_map(Result::transpose).transpose()
        });
        match last_damaged
            .await
            .map_err(|error| Error::Disk(error.to_string()))?
        {
            Some(id) if Some(id.index) > checkpoint.map(|it| it.index) => return Ok(false),
            Some(id) if Some(id) <= checkpoint => self.purge(group, id),
            _ => {}
        }
        Ok(true)
    }

    pub fn head(&self, group: GroupId) -> Head {
        self.with_group(group, |log| log.head)
    }

    pub fn last_id(&self, group: GroupId) -> Option<LogId> {
        self.with_group(group, |log| {
            log.slots.values().next_back().map(|slot| slot.id)
        })
    }

    /// The last of the group's entries that has `bytes` or more behind it: in later files, or in the
    /// [`Self::cost`] of the group's own.
    pub fn last_behind(&self, group: GroupId, bytes: u64) -> Option<u64> {
        let last = self.0.state.lock().last_file_behind(bytes);
        self.with_group(group, |log| {
            let end = log.slots.values().next_back()?.passed;
            let is_behind = |slot: &&Slot| {
                let has_enough = end.saturating_sub(slot.passed) >= bytes;
                slot.place
                    .is_some_and(|place| Some(place.file) <= last || has_enough)
            };
            let last = log.slots.values().take_while(is_behind).last();
            last.map(|slot| slot.id.index)
        })
    }

    /// The entries that there are in `range`, without reading them.
    pub fn weights(&self, group: GroupId, range: Range<u64>) -> Vec<(LogId, usize)> {
        self.with_group(group, |log| {
            let slots = log.slots.range(range.start.min(range.end)..range.end);
            slots.map(|(_, slot)| (slot.id, slot.weight)).collect()
        })
    }

    /// Leaves the entries up to `last` to be read from the disk, as far as they are there.
    pub fn uncache(&self, group: GroupId, last: u64) {
        if let Some(log) = self.0.state.lock().index.groups.get_mut(&group) {
            log.uncache(last);
        }
    }

    fn with_group<T>(&self, group: GroupId, look: impl FnOnce(&GroupLog) -> T) -> T {
        look(self.0.state.lock().index.groups.entry(group).or_default())
    }

    pub fn append(
        &self,
        group: GroupId,
        entries: impl IntoIterator<Item = LogEntry>,
        flushed: IOFlushed<Types>,
    ) {
        let mut state = self.0.state.lock();
        entries
            .into_iter()
            .for_each(|entry| state.push(group, WalChange::Entry(entry)));
        state.queue.push(WalJob::Flushed(flushed));
        drop(state);
        self.kick(false);
    }

    pub fn truncate(&self, group: GroupId, first: u64) {
        self.change(group, WalChange::Truncate(first));
    }

    pub fn purge(&self, group: GroupId, last: LogId) {
        self.change(group, WalChange::Purge(last));
    }

    /// Empties a replica. The new generation goes first, so that no crash leaves the old one empty.
    pub fn erase(&self, group: GroupId) {
        self.change(
            group,
            WalChange::Generation(Counter(self.head(group).generation + 1)),
        );
        self.change(group, WalChange::Erase);
    }

    fn change(&self, group: GroupId, change: WalChange) {
        self.0.state.lock().push(group, change);
        self.kick(false);
    }

    /// Waits for as long as the disk takes.
    pub async fn save_vote(&self, group: GroupId, vote: Vote) -> io::Result<()> {
        self.0.state.lock().push(group, WalChange::Vote(vote));
        self.synced().await.map_err(io::Error::other)
    }

    /// Waits until all earlier changes are synced, or the disk has failed.
    pub async fn flush(&self) -> Result<(), String> {
        let mut synced = self.synced();
        loop {
            if let Ok(Ok(())) = timeout(DISK_RETRY, &mut synced).await {
                return Ok(());
            }
            if self.0.stop.is_cancelled() {
                return Err("the store has stopped".into());
            }
            if let Some(trouble) = self.trouble() {
                return Err(trouble);
            }
        }
    }

    fn synced(&self) -> oneshot::Receiver<()> {
        let (waiter, synced) = oneshot::channel();
        self.0.state.lock().queue.push(WalJob::Wake(waiter));
        self.kick(false);
        synced
    }

    /// The entries that there are in `range`: at least one, and then no more than `budget` bytes.
    pub async fn read(
        &self,
        group: GroupId,
        range: Range<u64>,
        budget: usize,
    ) -> io::Result<Vec<LogEntry>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let mut attempts = 0;
        loop {
            let slots = self.with_group(group, |log| {
                let mut bytes = 0;
                let slots = log.slots.range(range.clone()).map(|(_, slot)| slot);
                let fits = |slot: &&Slot| {
                    let is_first = bytes == 0;
                    bytes += slot.weight;
                    is_first || bytes <= budget
                };
                slots.take_while(fits).cloned().collect()
            });
            attempts += 1;
            match self.load(slots).await {
                // Perhaps the entry moved, and its file was recycled.
                Err(_) if attempts < READ_ATTEMPTS => sleep(DISK_RETRY).await,
                outcome => return outcome,
            }
        }
    }

    async fn load(&self, slots: Vec<Slot>) -> io::Result<Vec<LogEntry>> {
        if slots.iter().all(|slot| slot.cached.is_some()) {
            return Ok(slots.into_iter().filter_map(|slot| slot.cached).collect());
        }
        let (files, folder) = (self.0.state.lock().files.clone(), self.0.folder.clone());
        let load = move |slot: Slot| {
            let damaged = || {
                let (index, folder) = (slot.id.index, folder.display());
                io::Error::other(format!(
                    "entry {index} of the write-ahead log {folder} is damaged; {CURE}"
                ))
            };
            if let Some(entry) = slot.cached {
                return Ok(entry);
            }
            let place = slot.place.ok_or_else(damaged)?;
            let file = files.get(&place.file).ok_or_else(damaged)?;
            let mut bytes =
                recover::read(&*file.file, place.span.position, place.span.length as usize)?;
            let entry =
                take_record(file.salt, &mut bytes).and_then(|it| it.change.entry().cloned());
            let entry = entry
                .filter(|it| it.log_id == slot.id)
                .ok_or_else(damaged)?;
            bulk::whole(entry, &slot.extents)?.ok_or_else(damaged)
        };
        self.0
            .runner
            .run(move || slots.into_iter().map(load).collect())
            .await
    }
}
