//! What all the shards of one store share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use trefoil_log::{Disk, Retention};

use super::tombstones::Tombstones;
use super::{TopicShards, stopped};
use crate::config::Thresholds;
use crate::runner::{self, Runner};
use crate::schema::Room;
use crate::supervisor::Supervisor;
use crate::{Error, Host, Partition, Pending, TopicKey};

/// Messages leave an eighth of a disk free, or this if it is less. A deletion has to be written
/// before it frees anything, and so do votes and checkpoints.
const RESERVE_BYTES: u64 = 256 << 20;

/// The topics, as of the metadata that this store has applied.
#[derive(Default)]
pub(crate) struct TopicMap {
    pub routes: BTreeMap<TopicKey, TopicShards>,
    pub(super) deleted: Tombstones,
}

pub(crate) struct ShardContext {
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    pub runner: Runner,
    /// The data folder.
    pub folder: PathBuf,
    pub thresholds: Thresholds,
    /// Until then, no change of a topic's settings has been answered that `topics` lacks.
    pub current_until: Mutex<Option<Instant>>,
    /// Readers are woken only by deletions.
    pub topics: watch::Sender<TopicMap>,
    /// Counts changes of leader and of epoch.
    pub leaders: watch::Sender<u64>,
    /// The last measurement found the disk down to its reserve, and the log says so.
    pub has_warned: AtomicBool,
    /// The room above the reserve when it was last measured, less what has been stored since.
    pub spare_bytes: AtomicI64,
    /// As last measured.
    pub reserve_bytes: AtomicI64,
    /// Likewise the disk's free and total bytes.
    pub disk_bytes: Mutex<Option<(u64, u64)>>,
    /// Until then a backup is being read, and nothing is cleaned away from under it.
    pub cleaning_paused_until: Mutex<Option<Instant>>,
    pub supervisor: Supervisor,
    /// Ends every task.
    pub stop: CancellationToken,
}

impl ShardContext {
    pub fn new(
        host: Arc<dyn Host>,
        disk: Arc<dyn Disk>,
        runner: Runner,
        folder: PathBuf,
        thresholds: Thresholds,
    ) -> Self {
        Self {
            host,
            disk,
            runner,
            folder,
            thresholds,
            current_until: Mutex::default(),
            topics: watch::Sender::default(),
            leaders: watch::Sender::new(0),
            has_warned: false.into(),
            spare_bytes: i64::MAX.into(),
            reserve_bytes: 0.into(),
            disk_bytes: Mutex::default(),
            cleaning_paused_until: Mutex::default(),
            supervisor: Supervisor::current(),
            stop: CancellationToken::new(),
        }
    }

    pub fn route(&self, topic: TopicKey) -> Option<TopicShards> {
        self.topics.borrow().routes.get(&topic).copied()
    }

    /// Nothing is removed by settings that may have changed while this broker was away.
    pub fn is_current(&self) -> bool {
        *self.current_until.lock() > Some(Instant::now())
    }

    /// A table keeps everything, and so does a topic that is not known here yet.
    pub fn retention(&self, partition: Partition) -> Retention {
        let route = self
            .route(partition.topic)
            .filter(|_| !partition.is_table());
        let settings = route.map(|route| route.settings);
        Retention {
            age: settings.and_then(|settings| settings.retention),
            bytes: settings.and_then(|settings| settings.retention_bytes),
        }
    }

    /// Counts new messages, which could eat the reserve between two measurements.
    pub fn use_room(&self, bytes: usize) {
        // They are in the write-ahead log too.
        (self.spare_bytes).fetch_sub(2 * bytes as i64, Ordering::Relaxed);
    }

    pub fn room(&self) -> Room {
        match self.spare_bytes.load(Ordering::Relaxed) {
            ..0 => Room::Full,
            spare if spare < self.reserve_bytes.load(Ordering::Relaxed) => Room::Little,
            _ => Room::Plenty,
        }
    }

    /// Blocks.
    pub fn measure_room(&self) {
        let room = self.disk.room(&self.folder);
        *self.disk_bytes.lock() = room.map(|it| (it.free, it.total));
        let reserve = room.map_or(0, |room| RESERVE_BYTES.min(room.total / 8)) as i64;
        let spare = room.map_or(i64::MAX, |room| room.free.min(i64::MAX as u64) as i64) - reserve;
        self.reserve_bytes.store(reserve, Ordering::Relaxed);
        self.spare_bytes.store(spare, Ordering::Relaxed);
        let is_short = spare < 0;
        if !self.has_warned.swap(is_short, Ordering::Relaxed) && is_short {
            tracing::error!("the disk that holds {:?} is nearly full", self.folder);
        }
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn((self.supervisor).watch(self.stop.clone().run_until_cancelled_owned(work)));
    }

    /// Work that goes on whether or not its answer is polled.
    pub fn start<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Pending<T> {
        runner::detach(&self.stop, self.supervisor.watch(work), stopped)
    }
}
