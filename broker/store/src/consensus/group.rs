//! The handle of one Raft group.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, InitializeError, LinearizableReadError, RaftError};
use openraft::impls::ProgressResponder;
use openraft::raft::ClientWriteResult;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::applier::Applier;
use super::codec::decode_mark;
use super::log_store::LogStore;
use super::network::{KnownGenerations, RaftPeers, Troubles};
use super::replica_id::ReplicaId;
use super::types::{AppliedState, DISK_RETRY, Proposal, Runtime, Types, config};
use super::wal::Wal;
use super::{Applied, GroupId, LargePiece, MAX_COMMAND, RaftRefusal, RaftStatus, StateMachine};
use crate::{Error, Pieces, StoreId};

/// An install can hold up a checkpoint for hours.
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);
/// Readers count as waiting for this long after a commit has woken one.
const READERS_TIME: Duration = Duration::from_secs(10);
const MAX_UNSAVED: u64 = 256 << 20;
pub(super) const PACE: Duration = Duration::from_millis(2);

type Raft = openraft::Raft<Types, Applier>;
pub(super) type Proposed = (Proposal, ProgressResponder<Types, ClientWriteResult<Types>>);

/// Nothing here has a deadline, and every future may be dropped.
#[derive(Clone)]
pub(crate) struct GroupHandle(Arc<RaftGroup>);

pub(crate) struct RaftGroup {
    id: GroupId,
    pub(super) me: StoreId,
    generation: u64,
    pub(super) raft: Raft,
    pub(super) wal: Wal,
    pub(super) applier: Applier,
    pub(super) troubles: Troubles,
    pub(super) generations: KnownGenerations,
    pub(super) status: watch::Sender<RaftStatus>,
    proposals: mpsc::UnboundedSender<Proposed>,
    pub(super) stop: CancellationToken,
    /// When a commit last ended a reader's wait here.
    last_awaited: Mutex<Option<Instant>>,
}

impl std::ops::Deref for GroupHandle {
    type Target = RaftGroup;

    fn deref(&self) -> &RaftGroup {
        &self.0
    }
}

impl GroupHandle {
    pub(super) async fn start(
        store: &super::ConsensusState,
        id: GroupId,
        machine: Box<dyn StateMachine>,
        mark: Option<Bytes>,
    ) -> Result<(Self, mpsc::UnboundedReceiver<Proposed>), Error> {
        let failed = |cause: String| Error::Disk(format!("cannot start group {id}: {cause}"));
        let position = mark
            .map_or(Some(AppliedState::default()), decode_mark)
            .ok_or_else(|| failed("its checkpoint has an unknown format".into()))?;
        let me = ReplicaId {
            store: store.me,
            generation: store.wal.head(id).generation,
        };
        (store.wal.resume(me, id, position.last_log_id)).map_err(failed)?;
        let alone = store.alone.lock().get(&(id, me.generation)).copied();
        if let Some(term) = alone {
            store
                .wal
                .make_only_voter(me, id, term)
                .await
                .map_err(failed)?;
        }
        let stop = store.stop.child_token();
        let log = LogStore {
            wal: store.wal.clone(),
            group: id,
            stop: stop.clone(),
        };
        let applier = Applier::new(machine, position, log.clone());
        let (troubles, generations) = (Troubles::default(), KnownGenerations::default());
        let network = RaftPeers {
            group: id,
            transport: store.transport.clone(),
            applier: applier.clone(),
            troubles: troubles.clone(),
            generations: generations.clone(),
        };
        let starting = Raft::new(me, Arc::new(config()), network, log, applier.clone());
        let raft = Runtime::scope(fastrand::u64(..) ^ store.me.0, starting)
            .await
            .map_err(|error| failed(error.to_string()))?;
        let (proposals, queue) = mpsc::unbounded_channel();
        let group = Self(Arc::new(RaftGroup {
            id,
            me: store.me,
            generation: me.generation,
            raft,
            wal: store.wal.clone(),
            applier,
            troubles,
            generations,
            status: watch::Sender::default(),
            proposals,
            stop,
            last_awaited: Mutex::default(),
        }));
        Ok((group, queue))
    }

    pub fn id(&self) -> GroupId {
        self.id
    }

    /// A reader has waited for a commit, so the leader should tell of the next ones at once.
    pub fn note_reader(&self) {
        *self.last_awaited.lock() = Some(Instant::now());
    }

    pub(super) fn has_readers(&self) -> bool {
        (self.last_awaited.lock()).is_some_and(|at| at.elapsed() < READERS_TIME)
    }

    pub(super) fn replica(&self) -> ReplicaId {
        ReplicaId {
            store: self.me,
            generation: self.generation,
        }
    }

    /// Founds the group and campaigns. It does nothing to a group that has been founded.
    pub async fn initialize(&self, voters: BTreeSet<StoreId>) -> Result<(), RaftRefusal> {
        if self.generation > 0 {
            return Ok(());
        }
        let founders: BTreeSet<_> = voters.into_iter().map(ReplicaId::first).collect();
        match self.unless_troubled(self.raft.initialize(founders)).await? {
            Ok(()) | Err(RaftError::APIError(InitializeError::NotAllowed(_))) => Ok(()),
            Err(RaftError::APIError(error)) => Err(RaftRefusal::Invalid(error.to_string())),
            Err(RaftError::Fatal(_)) => Err(RaftRefusal::Unknown),
        }
    }

    /// Queues a command before it returns, and answers once that has been applied here.
    /// The caller bounds what it has in flight.
    pub fn propose(&self, command: Pieces) -> BoxFuture<'static, Result<Applied, RaftRefusal>> {
        self.propose_large(command, Vec::new())
    }

    /// Likewise, with these pieces written where the machine can leave them.
    pub fn propose_large(
        &self,
        pieces: Pieces,
        large: Vec<LargePiece>,
    ) -> BoxFuture<'static, Result<Applied, RaftRefusal>> {
        let command = Proposal { pieces, large };
        if let Err(refusal) = self.admit(&command) {
            return future::ready(Err(refusal)).boxed();
        }
        let (responder, outcome) = ProgressResponder::complete_only();
        // If the group has stopped, the dropped responder says so.
        self.proposals.send((command, responder)).ok();
        let group = self.clone();
        Box::pin(async move {
            let outcome = group.unless_troubled(outcome).await?;
            let written = outcome
                .map_err(|_| RaftRefusal::Unknown)?
                .map_err(|error| group.refusal(error))?;
            Ok(Applied {
                index: written.log_id.index,
                answer: written.data,
            })
        })
    }

    fn admit(&self, command: &Proposal) -> Result<(), RaftRefusal> {
        let size: usize = command.pieces.iter().map(Bytes::len).sum();
        if size > MAX_COMMAND {
            return Err(RaftRefusal::Invalid(format!(
                "a write of {size} bytes exceeds the limit of {MAX_COMMAND}"
            )));
        }
        match self.trouble() {
            Some(trouble) if self.raft.is_leader() => Err(RaftRefusal::Disk(trouble)),
            _ => Ok(()),
        }
    }

    /// Waits, on the leader, until every voter has synced `index`.
    pub async fn synced_everywhere(&self, index: u64) -> Result<(), RaftRefusal> {
        let mut metrics = self.raft.metrics();
        let waiting = async {
            loop {
                {
                    let metrics = metrics.borrow_watched();
                    let matched = metrics.replication.as_ref().ok_or(RaftRefusal::Unknown)?;
                    let has =
                        |voter| matches!(matched.get(&voter), Some(Some(id)) if id.index >= index);
                    if metrics.membership_config.voter_ids().all(has) {
                        return Ok(());
                    }
                }
                metrics.changed().await.map_err(|_| RaftRefusal::Unknown)?;
            }
        };
        self.unless_troubled(waiting).await?
    }

    /// Confirms leadership. A read is linearizable on any replica that has applied the answer.
    pub async fn read_index(&self) -> Result<u64, RaftRefusal> {
        let confirmed = self.raft.get_read_linearizer(ReadPolicy::ReadIndex);
        match self.unless_stopped(confirmed).await? {
            Ok(linearizer) => Ok(linearizer.read_log_id().index()),
            Err(RaftError::APIError(LinearizableReadError::ForwardToLeader(forward))) => {
                Err(self.not_leader(forward.leader_id))
            }
            Err(_) => Err(RaftRefusal::NotLeader(None)),
        }
    }

    /// Waits until `index` has been applied here.
    pub async fn applied(&self, index: u64) -> Result<(), RaftRefusal> {
        let mut applied = self.applied_index();
        let waiting = async { applied.wait_for(|applied| *applied >= index).await.is_ok() };
        let has_come = self.unless_troubled(waiting).await?;
        has_come.then_some(()).ok_or(RaftRefusal::Unknown)
    }

    /// Waits, on the leader, until the machine holds everything acknowledged before the call.
    pub async fn read_barrier(&self) -> Result<u64, RaftRefusal> {
        let index = self.read_index().await?;
        self.applied(index).await.map(|()| index)
    }

    pub fn status(&self) -> watch::Receiver<RaftStatus> {
        self.status.subscribe()
    }

    pub fn applied_index(&self) -> watch::Receiver<u64> {
        self.applier.applied()
    }

    /// The last entry in the log here, whether or not it is committed.
    pub fn last_index(&self) -> Option<u64> {
        let wal = &self.wal;
        let last = wal.last_id(self.id()).or(wal.head(self.id()).purged);
        last.map(|id| id.index)
    }

    /// Does nothing unless `to` is another voter, whose disk works.
    pub async fn transfer_leadership(&self, to: StoreId) {
        let is_fit = to != self.me && !self.troubles.lock().contains_key(&to.0);
        if let Some(heir) = self.voter(to).filter(|_| is_fit) {
            self.raft.trigger().transfer_leader(heir).await.ok();
        }
    }

    /// Stands for election now. It does not unseat a leader that a majority still hears.
    pub async fn campaign(&self) {
        self.raft.trigger().elect(true).await.ok();
    }

    /// Makes the machine durable, and gives up the log that every follower has.
    pub async fn checkpoint(&self) -> Result<(), RaftRefusal> {
        let saved = self.applier.checkpoint().await;
        saved.map_err(|error| RaftRefusal::Disk(format!("cannot write a checkpoint: {error}")))?;
        self.unless_stopped(self.purge(self.applier.durable(), None))
            .await
    }

    /// Stops with a checkpoint, so that the next start has nothing to apply again.
    pub(super) async fn close(&self) {
        if tokio::time::timeout(CLOSING_PATIENCE, self.checkpoint()).await != Ok(Ok(())) {
            tracing::debug!("group {} stops without a checkpoint", self.id());
        }
        self.stop().await;
    }

    pub(super) async fn stop(&self) {
        self.stop.cancel();
        self.status().wait_for(|status| status.stopped).await.ok();
    }

    /// Waits while checkpoints are far behind, so that the log does not outgrow the disk or the
    /// patience of the next start. One that fails holds nobody up: deleting may be the cure.
    pub(super) async fn pace(&self) {
        while let Some(entries) = self.applier.unsaved()
            && self.wal.cost(self.id, entries) > MAX_UNSAVED
        {
            tokio::time::sleep(PACE).await;
        }
    }

    /// Why this store cannot take entries just now.
    pub(super) fn own_trouble(&self) -> Option<String> {
        self.wal.trouble().or_else(|| self.applier.trouble())
    }

    /// Why the group cannot: this store's disk, or those of so many that no majority is left.
    fn trouble(&self) -> Option<String> {
        self.own_trouble().or_else(|| {
            let troubles = self.troubles.lock();
            let status = self.status.borrow();
            let voters = &status.voters;
            let texts: Vec<_> = voters.iter().filter_map(|id| troubles.get(&id.0)).collect();
            let blocks = status.leader == Some(self.me) && texts.len() * 2 >= voters.len();
            texts
                .first()
                .filter(|_| blocks)
                .map(|text| format!("on another broker, {text}"))
        })
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, RaftRefusal> {
        (self.stop.run_until_cancelled(work).await).ok_or(RaftRefusal::Unknown)
    }

    /// Gives up on `work` when it is held up by a disk.
    pub(super) async fn unless_troubled<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, RaftRefusal> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(outcome) = tokio::time::timeout(DISK_RETRY * 2, &mut work).await {
                return Ok(outcome);
            }
            if self.stop.is_cancelled() {
                return Err(RaftRefusal::Unknown);
            }
            if let Some(trouble) = self.trouble() {
                return Err(RaftRefusal::Disk(trouble));
            }
        }
    }

    fn not_leader(&self, leader: Option<ReplicaId>) -> RaftRefusal {
        RaftRefusal::NotLeader(leader.map(|id| id.store).filter(|it| *it != self.me))
    }

    pub(super) fn refusal(&self, error: ClientWriteError<Types>) -> RaftRefusal {
        match error {
            ClientWriteError::ForwardToLeader(forward) => self.not_leader(forward.leader_id),
            ClientWriteError::LogEntryDiscarded(_) => RaftRefusal::Unknown,
            other => RaftRefusal::Invalid(other.to_string()),
        }
    }
}
