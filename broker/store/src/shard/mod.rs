//! The data shards: Raft groups that each hold many partitions, and the tables of their topics.
//!
//! A write waits in its shard's [`outbox`], goes to the leader in a bundle, is decided in every
//! replica's [`ledger`] and is then written to its [`logs`]. A [`read`] is served by any replica.
//!
//! # From a write to the disk
//!
//! 1. The leader adds the time to a bundle, and replicates it as one Raft entry.
//! 2. Each replica puts the entry in the write-ahead log. A large batch (256 KiB, or 32 KiB of
//!    messages that average 8 KiB) is first synced to a bulk file, to which the log and the segment
//!    only refer. Large data for many queues is written once for each shard.
//! 3. Once a majority has synced it, each replica drops repeats and assigns offsets. The messages
//!    go to their segments, without a sync, once 512 KiB have gathered or within 5 s. On Linux the
//!    log and large writes bypass the page cache, and a busy partition's segments are written at
//!    low priority, so that the log's syncs come first.
//! 4. A checkpoint syncs the segments and stores where they end, about 10 s after a write or after
//!    24 MiB of log. A shard that would then spend over a tenth of its time on them waits for up to
//!    128 MiB. Writers slow down at 256 MiB. Log files before it are reused, since syncing
//!    an overwrite costs half as much as syncing an append.
//!
//! Each sync ends on a sector of 4 KiB, so no later write can tear it. A segment that is mostly
//! padding is packed. With more than 32 partitions to sync, a shard syncs the whole file system,
//! and so starts again after a failed write to any file on it. Overlays, FUSE and Linux before 5.8
//! do not report those failures, so there it syncs each file.
//!
//! After a crash, a replica cuts its segments back to the checkpoint and applies the log from
//! there. A leader keeps its log for a lagging follower for up to 25 s or 512 MiB, and a new leader
//! has only the last 24 MiB or so. A follower that is further behind copies batches from another
//! replica's segments. A read that cannot fill its page first asks the leader how far the log is
//! committed, unless it is at the leader and waits for more.
//!
//! # Reasons
//!
//! | Choice | Instead of | Reason |
//! |---|---|---|
//! | A few shards | A Raft group for each partition | Thousands of partitions share heartbeats and syncs |
//! | One write-ahead log | One for each shard | One sync serves them all |
//! | Segments beside that log | The log alone | Disk is freed by topic, though small batches are written twice |
//! | Bulk files | Writing large batches twice | They are written once, for a second sync |
//! | A lagging replica pulls batches | A snapshot of whole files | It copies only what it lacks, and damage is mended the same way |
//! | Groups in the shard of partition 0 | Commits in each partition's shard | A commit and the check of its member are in one log |
//! | A minority refuses writes | Both sides of a split go on | An offset never names two messages |

mod barrier;
mod checkpoint;
mod command;
mod compaction;
mod context;
mod held;
mod ledger;
mod lifecycle;
mod logs;
mod lookup;
mod offers;
mod old_tables;
mod outbox;
mod peers;
mod queued;
mod read;
mod repair;
mod replica;
mod rows;
mod serve;
mod sessions;
mod snapshot;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod tombstones;
mod upkeep;
mod watched;
mod write;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::DropGuard;
use trefoil_log::{Append, KeyQuery, Limits, Lookup, Page, Wanted};

use self::command::{AppendCommand, CopyCommand, Guard, Operation};
pub(crate) use self::context::ShardContext;
pub(crate) use self::lifecycle::FOLDER_PREFIX;
use self::outbox::Proposer;
pub(crate) use self::peers::CALL;
use self::peers::ShardPeers;
use self::read::Read;
#[cfg(test)]
pub(crate) use self::rows::records as keyed_records;
use self::state::{RunningReplica, Shard};
use self::tombstones::Tombstones;
use crate::consensus::{Consensus, GroupHandle, Transport};
use crate::schema::Room;
use crate::{
    Epoch, Error, LoadedTable, OnLoss, Partition, Pending, Pieces, RowEdit, Settings, StoreId,
    TableVersion, TopicKey,
};

/// Spans an election. A leader that is silent for so long is taken for lost.
const LEADER_TIME: Duration = Duration::from_secs(5);
const RETRY_TIME: Duration = Duration::from_millis(50);
/// That of writes that bring none of their own.
const PATIENCE: Duration = Duration::from_secs(8);

/// Where a topic's partitions lie, and what they keep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TopicShards {
    /// Partition p lies in shard `(first_shard + p) % shards`.
    pub first_shard: u32,
    pub settings: Settings,
    pub has_grown: bool,
}

/// All the shards, as one store sees them. Its tasks end with its last clone.
#[derive(Clone)]
pub(crate) struct Shards(Arc<ShardsState>);

struct ShardsState {
    consensus: Consensus,
    context: Arc<ShardContext>,
    shards: Vec<Arc<Shard>>,
    _stop: DropGuard,
}

impl Shards {
    pub fn new(
        consensus: Consensus,
        transport: Arc<dyn Transport>,
        context: ShardContext,
        shards: u32,
    ) -> Self {
        let context = Arc::new(context);
        let shard = |number| {
            let (writes, queued_writes) = mpsc::unbounded_channel();
            let (readers, queued_readers) = mpsc::unbounded_channel();
            let shard = Arc::new(Shard {
                context: context.clone(),
                peers: Arc::new(ShardPeers {
                    me: consensus.me(),
                    shard: number,
                    transport: transport.clone(),
                    replicas: Default::default(),
                }),
                local: watch::Sender::new(None),
                lifecycle: Default::default(),
                leader: watch::Sender::new(None),
                doubt: Default::default(),
                writes,
                queued_bytes: Arc::default(),
                is_majority_full: false.into(),
                has_given_up: false.into(),
                readers,
            });
            context.spawn(Proposer::new(shard.clone()).run(queued_writes));
            context.spawn(shard.clone().serve_barriers(queued_readers));
            context.spawn(shard.clone().follow_leader());
            context.spawn(shard.clone().replay_after_failed_syncs(consensus.clone()));
            shard
        };
        Self(Arc::new(ShardsState {
            shards: (0..shards).map(shard).collect(),
            _stop: context.stop.clone().drop_guard(),
            consensus,
            context,
        }))
    }

    /// All topics. Every key up to `highest` that is not among them is deleted for ever.
    pub fn set_topics(
        &self,
        highest: TopicKey,
        topics: impl IntoIterator<Item = (TopicKey, TopicShards)>,
    ) {
        let routes: BTreeMap<_, _> = topics.into_iter().collect();
        let deleted = Tombstones::around(routes.keys().copied(), highest);
        self.0.context.topics.send_if_modified(|topics| {
            topics.routes = routes;
            topics.deleted.add(&deleted)
        });
    }

    /// Until then, the topics' settings are known to be current.
    pub fn note_current(&self, until: Instant) {
        *self.0.context.current_until.lock() = Some(until);
    }

    /// Whom to ask for what the local replica cannot give.
    pub fn set_replicas(&self, shard: u32, replicas: Vec<StoreId>) {
        if let Ok(shard) = self.shard(shard) {
            *shard.peers.replicas.lock() = replicas;
        }
    }

    pub fn room(&self) -> Room {
        self.0.context.room()
    }

    /// Says whether full disks leave no majority of a shard's replicas with room for messages.
    pub fn set_majority_full(&self, shard: u32, is_full: bool) {
        if let Ok(shard) = self.shard(shard) {
            (shard.is_majority_full).store(is_full, std::sync::atomic::Ordering::Relaxed);
        }
    }

    /// Opens or makes the local replica, unless it is running.
    pub async fn start(&self, shard: u32) -> Result<GroupHandle, Error> {
        self.shard(shard)?.start(&self.0.consensus).await
    }

    pub fn group(&self, shard: u32) -> Option<GroupHandle> {
        Some(self.shard(shard).ok()?.local().ok()?.group)
    }

    /// The shards that have a folder here.
    pub async fn on_disk(&self) -> Result<Vec<u32>, Error> {
        let context = self.0.context.clone();
        let list = move || context.disk.list(&context.folder);
        let names = self.0.context.runner.run(list).await.map_err(disk_error)?;
        let number = |name: &String| name.strip_prefix(FOLDER_PREFIX)?.parse().ok();
        Ok(names.iter().filter_map(number).collect())
    }

    /// Stops the local replica, and deletes its files.
    pub async fn remove(&self, shard: u32) -> Result<(), Error> {
        self.shard(shard)?.remove(&self.0.consensus).await
    }

    /// Checkpoints and stops every Raft group of the store, and ends all use of the shards' files.
    pub async fn shutdown(&self) {
        self.0.context.stop.cancel();
        self.0.consensus.shutdown().await;
        for shard in &self.0.shards {
            shard.close().await;
        }
    }

    pub fn leader(&self, shard: u32) -> Option<StoreId> {
        *self.shard(shard).ok()?.leader.borrow()
    }

    /// Changes whenever a leader or an epoch does.
    pub fn leaders(&self) -> watch::Receiver<u64> {
        self.0.context.leaders.subscribe()
    }

    pub fn shard_of(&self, partition: Partition) -> Option<u32> {
        Some(self.route(partition).ok()?.peers.shard)
    }

    /// Requests take effect in the order in which they are passed in.
    pub fn answer(&self, request: Bytes) -> BoxFuture<'static, Pieces> {
        match serve::parse(request)
            .and_then(|(shard, call, rest)| Some((self.0.shards.get(shard)?, call, rest)))
        {
            Some((shard, call, bundle)) => shard.serve(call, bundle),
            None => serve::refuse(Error::Invalid("a broker's request cannot be read".into())),
        }
    }

    pub fn append(
        &self,
        partition: Partition,
        append: Append,
        on_loss: Option<OnLoss>,
    ) -> Pending<Option<u64>> {
        if append.records.count() == 0 {
            let why = "there is no message to store";
            return Box::pin(ready(Err(Error::Invalid(why.into()))));
        }
        let operation = Operation::Append(AppendCommand {
            partition,
            publisher: append.publisher,
            records: append.records,
            producer: append.producer,
            guard: append
                .if_unchanged_since
                .map_or(Guard::None, Guard::UnchangedSince),
        });
        self.at(partition, |shard| {
            shard.write(operation, append.acks, append.patience, on_loss)
        })
    }

    pub fn copy(
        &self,
        partitions: &[Partition],
        append: &Append,
        on_loss: impl Fn() -> Option<OnLoss>,
    ) -> Pending<()> {
        let mut by_shard = BTreeMap::new();
        for &partition in partitions {
            if let Ok(shard) = self.route(partition) {
                let (_, some) = by_shard
                    .entry(shard.peers.shard)
                    .or_insert((shard, Vec::new()));
                some.push(partition);
            }
        }
        let writes = by_shard.into_values().map(|(shard, mut partitions)| {
            partitions.sort_unstable();
            let operation = Operation::Copy(CopyCommand {
                partitions,
                publisher: append.publisher.clone(),
                records: append.records.clone(),
                producer: append.producer,
            });
            shard.write(operation, append.acks, append.patience, on_loss())
        });
        let writes = join_all(writes);
        Box::pin(async { writes.await.into_iter().try_for_each(|it| it.map(drop)) })
    }

    pub fn check_writable(&self, partition: Partition, bytes: usize) -> Result<(), Error> {
        self.route(partition)?.check_writable(bytes)
    }

    pub fn read(&self, partition: Partition, wanted: Wanted) -> Pending<Page> {
        let read = Read::new(partition, wanted);
        self.until_stopped(partition, |shard| async move { shard.read(read).await })
    }

    pub fn follow(&self, partition: Partition, offset: u64, limits: Limits) -> Pending<Page> {
        self.until_stopped(partition, |shard| async move {
            shard.follow(partition, offset, limits).await
        })
    }

    pub fn find(&self, partition: Partition, query: KeyQuery) -> Pending<Lookup> {
        self.until_stopped(partition, |shard| async move {
            shard.find(partition, query).await
        })
    }

    pub fn trim(&self, partition: Partition, before: u64) -> Pending<()> {
        let operation = Operation::Trim { partition, before };
        self.at(partition, |shard| shard.commit(operation, PATIENCE))
    }

    pub fn restore(&self, partition: Partition, page: Page) -> Pending<()> {
        self.at(partition, |shard| {
            shard.commit(Operation::Restore(partition, page), PATIENCE)
        })
    }

    pub fn pause_cleaning(&self, time: Duration) {
        *self.0.context.cleaning_paused_until.lock() = Some(Instant::now() + time);
    }

    /// The disk's free and total bytes.
    pub fn disk(&self) -> Option<(u64, u64)> {
        *self.0.context.disk_bytes.lock()
    }

    /// Fails if full disks keep some shard from taking messages.
    pub fn check_room(&self) -> Result<(), Error> {
        let is_full = |shard: &Arc<Shard>| {
            shard
                .is_majority_full
                .load(std::sync::atomic::Ordering::Relaxed)
        };
        if self.0.shards.iter().any(is_full) {
            Err(no_room())
        } else {
            Ok(())
        }
    }

    /// The time of the local replica's last message, or 0.
    pub fn last_write(&self, shard: u32) -> i64 {
        let local = self.shard(shard).and_then(|it| it.local());
        local.map_or(0, |it| it.replica.ledger.lock().topics.last_write())
    }

    pub fn led_bytes(&self) -> BTreeMap<TopicKey, u64> {
        let led = self.0.shards.iter().filter(|it| it.epoch().is_some());
        let mut sums = BTreeMap::new();
        for (partition, log) in led
            .flat_map(|it| it.local())
            .flat_map(|it| it.replica.logs.all())
        {
            *sums.entry(partition.topic).or_default() += log.bounds().bytes;
        }
        sums
    }

    pub fn epoch(&self, topic: TopicKey) -> Option<Epoch> {
        self.route(home(topic)).ok()?.epoch()
    }

    pub fn load_table(&self, topic: TopicKey) -> Pending<LoadedTable> {
        self.at(home(topic), |shard| {
            Box::pin(shard.clone().load_table(topic))
        })
    }

    pub fn edit_table(
        &self,
        topic: TopicKey,
        seen: TableVersion,
        edits: Vec<RowEdit>,
    ) -> Pending<TableVersion> {
        self.at(home(topic), |shard| shard.edit_table(topic, seen, &edits))
    }

    fn shard(&self, number: u32) -> Result<&Arc<Shard>, Error> {
        let shard = self.0.shards.get(number as usize);
        shard.ok_or_else(|| Error::Invalid(format!("there is no shard {number}")))
    }

    fn route(&self, partition: Partition) -> Result<&Arc<Shard>, Error> {
        let Partition { topic, number } = if partition.is_table() {
            home(partition.topic)
        } else {
            partition
        };
        let route = self.0.context.route(topic).ok_or(Error::NoSuchTopic)?;
        if number >= route.settings.partitions {
            return Err(Error::Invalid(format!(
                "the topic has no partition {number}"
            )));
        }
        let shards = self.0.shards.len().max(1) as u64;
        self.shard(((u64::from(route.first_shard) + u64::from(number)) % shards) as u32)
    }

    fn until_stopped<T: Send + 'static, F>(
        &self,
        partition: Partition,
        ask: impl FnOnce(Arc<Shard>) -> F,
    ) -> Pending<T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.at(partition, |shard| {
            let answer = shard
                .context
                .stop
                .clone()
                .run_until_cancelled_owned(ask(shard.clone()));
            Box::pin(async { answer.await.unwrap_or_else(|| Err(stopped())) })
        })
    }

    fn at<T: Send + 'static>(
        &self,
        partition: Partition,
        ask: impl FnOnce(&Arc<Shard>) -> Pending<T>,
    ) -> Pending<T> {
        match self.route(partition) {
            Ok(shard) => ask(shard),
            Err(error) => Box::pin(ready(Err(error))),
        }
    }
}

fn home(topic: TopicKey) -> Partition {
    Partition { topic, number: 0 }
}

fn no_room() -> Error {
    Error::Disk("a disk that keeps the partition is full; delete a topic or make room".into())
}

fn no_majority() -> Error {
    Error::Unavailable(
        "the partition has no leader: a majority of its brokers cannot be reached".into(),
    )
}

fn stopped() -> Error {
    Error::Unavailable("this broker's storage has stopped".into())
}

fn disk_error(error: impl Display) -> Error {
    Error::Disk(error.to_string())
}
