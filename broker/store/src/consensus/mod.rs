//! Raft groups that share one write-ahead log. Only this module names openraft.

mod applier;
mod calls;
mod codec;
mod group;
mod keeper;
mod log_store;
mod membership;
mod model;
mod network;
mod replica_id;
mod serve;
#[cfg(test)]
mod tests;
mod types;
mod wal;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use trefoil_log::{Bulk, Disk};

use self::codec::decode_mark;
pub(crate) use self::group::GroupHandle;
pub(crate) use self::model::*;
use self::types::AppliedState;
pub(crate) use self::wal::BULK;
use self::wal::Wal;
pub(crate) use crate::runner::Runner;
use crate::{Error, Pieces, StoreId};

/// A store's Raft groups. Dropping the last handle stops them as a crash would.
#[derive(Clone)]
pub(crate) struct Consensus(Arc<ConsensusState>);

struct ConsensusState {
    me: StoreId,
    wal: Wal,
    transport: Arc<dyn Transport>,
    groups: Mutex<BTreeMap<GroupId, GroupHandle>>,
    /// By group and generation, the replicas that go on alone from a term on.
    alone: Mutex<BTreeMap<(GroupId, u64), u64>>,
    /// The groups that have run before. Held while one starts or stops.
    changing: tokio::sync::Mutex<BTreeSet<GroupId>>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Consensus {
    /// Recovers the write-ahead log in `folder`, and refuses one that has lost synced data.
    pub async fn open(
        me: StoreId,
        disk: Arc<dyn Disk>,
        runner: Runner,
        folder: PathBuf,
        transport: Arc<dyn Transport>,
    ) -> Result<Self, Error> {
        let stop = CancellationToken::new();
        let wal = Wal::open(disk, runner, folder, stop.clone()).await?;
        Ok(Self(Arc::new(ConsensusState {
            me,
            wal,
            transport,
            groups: Mutex::default(),
            alone: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
        })))
    }

    pub fn me(&self) -> StoreId {
        self.0.me
    }

    pub fn synced(&self) -> Synced {
        self.0.wal.synced_to()
    }

    /// What [`Self::synced`] was at first.
    pub fn opened_at(&self) -> u64 {
        self.0.wal.opened_at()
    }

    /// Has these generations of groups start as their only voters, unless they have before.
    pub fn go_on_alone(&self, recovery: u32, replicas: impl Iterator<Item = (GroupId, u64)>) {
        // No election reaches such a term, so it also shows whether this has been done.
        let term = u64::from(recovery) << 32;
        *self.0.alone.lock() = replicas.map(|it| (it, term)).collect();
    }

    /// Whether a recovery has chosen the replica that would replace this one.
    pub fn is_given_up(&self, id: GroupId) -> bool {
        let next = self.0.wal.head(id).generation + 1;
        let term = self.0.alone.lock().get(&(id, next)).copied();
        term.is_some_and(|term| self.log_end(id).1 < term)
    }

    /// A group's generation here, and the term and index of its last entry.
    pub fn log_end(&self, id: GroupId) -> (u64, u64, u64) {
        let head = self.0.wal.head(id);
        let last = self.0.wal.last_id(id).or(head.purged);
        last.map_or((head.generation, 0, 0), |it| {
            (head.generation, it.leader_id.term, it.index)
        })
    }

    /// How often the log has been synced, and how long that took in all.
    pub fn syncs(&self) -> (u64, std::time::Duration) {
        self.0.wal.syncs()
    }

    /// Starts a group whose machine was restored from the checkpoint that holds `mark`.
    pub async fn start(
        &self,
        id: GroupId,
        machine: Box<dyn StateMachine>,
        mark: Option<Bytes>,
    ) -> Result<GroupHandle, Error> {
        let mut have_run = self.0.changing.lock().await;
        if self.group(id).is_some() {
            return Err(Error::Invalid(format!("group {id} is already running")));
        }
        // Raft takes whatever it finds in the log as synced.
        if !have_run.insert(id) {
            self.0.wal.flush().await.map_err(Error::Disk)?;
        }
        let (group, proposals) = GroupHandle::start(&self.0, id, machine, mark).await?;
        keeper::start(group.clone(), proposals).await;
        self.0.groups.lock().insert(id, group.clone());
        Ok(group)
    }

    pub fn group(&self, id: GroupId) -> Option<GroupHandle> {
        self.0.groups.lock().get(&id).cloned()
    }

    /// Stops a group without a checkpoint and drops its machine. It can be started again.
    pub async fn stop(&self, id: GroupId) {
        let _changing = self.0.changing.lock().await;
        let group = self.0.groups.lock().remove(&id);
        if let Some(group) = group {
            group.stop().await;
        }
    }

    /// Whether a group's log has let go of entries that the checkpoint with `mark` lacks.
    pub fn has_passed(&self, id: GroupId, mark: Option<Bytes>) -> bool {
        let position = mark.map_or(Some(AppliedState::default()), decode_mark);
        position.is_some_and(|position| self.0.wal.head(id).purged > position.last_log_id)
    }

    /// The files that hold the large pieces of a group's commands.
    pub async fn bulk(&self, id: GroupId) -> Result<Bulk, Error> {
        self.0.wal.bulk(id).await
    }

    /// Whether the large pieces are intact of all entries that follow the checkpoint with `mark`.
    pub async fn can_replay(&self, id: GroupId, mark: Option<Bytes>) -> Result<bool, Error> {
        let checkpoint = mark.and_then(decode_mark).and_then(|it| it.last_log_id);
        self.0.wal.check_extents(id, checkpoint).await
    }

    /// Stops a group and forgets its log. If it is started again, it is as a new replica.
    pub async fn erase(&self, id: GroupId) -> Result<(), Error> {
        let mut have_run = self.0.changing.lock().await;
        // So that the new id is not used before it is synced.
        have_run.insert(id);
        let group = self.0.groups.lock().remove(&id);
        if let Some(group) = group {
            group.stop().await;
        }
        self.0.wal.erase(id);
        self.0.wal.flush().await.map_err(Error::Disk)
    }

    /// Answers a peer's call, which takes its place in order before this returns.
    pub fn answer(&self, request: Bytes) -> BoxFuture<'static, Pieces> {
        serve::answer(self, request)
    }

    /// Why the write-ahead log cannot be written just now.
    pub fn disk_trouble(&self) -> Option<String> {
        self.0.wal.trouble()
    }

    /// Checkpoints and stops every group.
    pub async fn shutdown(&self) {
        let _changing = self.0.changing.lock().await;
        let groups = std::mem::take(&mut *self.0.groups.lock());
        join_all(groups.values().map(GroupHandle::close)).await;
        // The second, empty batch proves to the next start that the first was synced.
        if self.0.wal.flush().await.is_ok() {
            self.0.wal.flush().await.ok();
        }
        self.0.stop.cancel();
        self.0.wal.come_to_rest().await;
    }
}
