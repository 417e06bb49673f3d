//! Drives a group's machine: applies entries, and takes and installs checkpoints.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use openraft::storage::{ApplyResponder, EntryResponder, RaftStateMachine};
use openraft::type_config::alias;
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::codec::encode_mark;
use super::log_store::LogStore;
use super::types::{
    AppliedState, DISK_RETRY, LogEntry, LogId, RUN_BYTES, Snapshot, Types, log_id, stand_in, weight,
};
use super::{Entry, StateMachine};
use crate::StoreId;
use crate::supervisor::Supervisor;

#[derive(Clone)]
pub(super) struct Applier(Arc<ApplierShared>);

struct ApplierShared {
    /// `None` once the group has stopped.
    machine: tokio::sync::Mutex<Option<Box<dyn StateMachine>>>,
    /// Held through a checkpoint or an install, and taken before `machine`.
    saving: tokio::sync::Mutex<()>,
    state: Mutex<ApplierState>,
    applied: watch::Sender<u64>,
    log: LogStore,
    supervisor: Supervisor,
}

struct ApplierState {
    /// Where Raft believes the machine to be. An install puts `actual` ahead of it.
    told: AppliedState,
    actual: AppliedState,
    durable: Option<LogId>,
    has_failed_to_save: bool,
    trouble: Option<String>,
}

/// Commands that go to the machine together.
#[derive(Default)]
struct ApplyBatch {
    entries: Vec<Entry>,
    responders: Vec<Option<ApplyResponder<Types>>>,
    bytes: usize,
}

fn stopped() -> io::Error {
    io::Error::other("the group has stopped")
}

fn index_of(position: &AppliedState) -> u64 {
    position.last_log_id.map_or(0, |id| id.index)
}

impl Applier {
    pub fn new(machine: Box<dyn StateMachine>, position: AppliedState, log: LogStore) -> Self {
        Self(Arc::new(ApplierShared {
            machine: Some(machine).into(),
            saving: tokio::sync::Mutex::default(),
            supervisor: Supervisor::current(),
            applied: watch::Sender::new(index_of(&position)),
            state: Mutex::new(ApplierState {
                durable: position.last_log_id,
                told: position.clone(),
                actual: position,
                has_failed_to_save: false,
                trouble: None,
            }),
            log,
        }))
    }

    pub fn applied(&self) -> watch::Receiver<u64> {
        self.0.applied.subscribe()
    }

    /// The last entry in a checkpoint.
    pub fn durable(&self) -> Option<u64> {
        self.0.state.lock().durable.map(|id| id.index)
    }

    /// The entries that are applied and in no checkpoint, unless the last one failed.
    pub fn unsaved(&self) -> Option<Range<u64>> {
        let state = self.0.state.lock();
        let entries = state.durable.next_index()..state.actual.last_log_id.next_index();
        (!state.has_failed_to_save).then_some(entries)
    }

    /// Why entries cannot be applied just now.
    pub fn trouble(&self) -> Option<String> {
        self.0.state.lock().trouble.clone()
    }

    /// Runs in a task, so that a caller who gives up cannot make two checkpoints overlap.
    pub async fn checkpoint(&self) -> io::Result<()> {
        let applier = self.clone();
        tokio::spawn((self.0.supervisor).watch(async move { applier.save().await })).await?
    }

    async fn save(&self) -> io::Result<()> {
        let _saving = self.0.saving.lock().await;
        let mut machine = self.0.machine.lock().await;
        let position = self.0.state.lock().actual.clone();
        if position.last_log_id.is_none() {
            return Ok(());
        }
        let saved = machine
            .as_mut()
            .ok_or_else(stopped)?
            .checkpoint(encode_mark(&position));
        drop(machine);
        let saved = saved.await;
        let mut state = self.0.state.lock();
        state.has_failed_to_save = saved.is_err();
        saved.map(|()| state.durable = position.last_log_id)
    }

    pub async fn manifest(&self) -> Option<(AppliedState, Bytes)> {
        let mut machine = self.0.machine.lock().await;
        let manifest = machine.as_mut()?.manifest();
        Some((self.0.state.lock().actual.clone(), manifest))
    }

    /// Afterwards the machine is durably at `position` or beyond.
    pub async fn install(
        &self,
        from: StoreId,
        position: &AppliedState,
        manifest: Bytes,
    ) -> io::Result<()> {
        let saving = self.0.saving.lock().await;
        let mut guard = self.0.machine.lock().await;
        if position.last_log_id <= self.0.state.lock().actual.last_log_id {
            drop((saving, guard));
            return self.checkpoint().await;
        }
        let machine = guard.as_mut().ok_or_else(stopped)?;
        let installing = machine.install(from, manifest, encode_mark(position));
        self.0.supervisor.watch(installing).await?;
        let mut state = self.0.state.lock();
        state.actual = position.clone();
        state.durable = position.last_log_id;
        self.0.applied.send_replace(index_of(position));
        Ok(())
    }

    /// Drops the machine once it is at rest.
    pub async fn close(&self) {
        let _saving = self.0.saving.lock().await;
        self.0.machine.lock().await.take();
    }

    /// Notes that an entry has been applied, with the membership that it set.
    fn advance(&self, id: LogId, membership: Option<alias::StoredMembershipOf<Types>>) {
        let state = &mut *self.0.state.lock();
        for position in [&mut state.told, &mut state.actual] {
            if position.last_log_id < Some(id) {
                position.last_log_id = Some(id);
                if let Some(membership) = &membership {
                    position.last_membership = membership.clone();
                }
            }
        }
        self.0.applied.send_replace(index_of(&state.actual));
    }

    /// The entry that a stand-in is for. Those that follow it are read along, into `ahead`.
    async fn fetch(&self, id: LogId, ahead: &mut VecDeque<LogEntry>) -> io::Result<LogEntry> {
        let is_installed = || Some(id) <= self.0.state.lock().actual.last_log_id;
        while ahead
            .pop_front_if(|it| it.log_id.index < id.index)
            .is_some()
        {}
        if ahead.front().is_none_or(|it| it.log_id != id) && !is_installed() {
            let LogStore { wal, group, .. } = &self.0.log;
            *ahead = (wal.read(*group, id.index..u64::MAX, RUN_BYTES).await?).into();
        }
        match ahead.pop_front_if(|it| it.log_id == id) {
            Some(entry) => Ok(entry),
            // It will be skipped.
            None if is_installed() => Ok(stand_in(id)),
            None => Err(io::Error::other(format!("entry {id} has left the log"))),
        }
    }

    /// Outlasts a failing disk, because Raft would take an error as fatal.
    async fn apply_run(&self, run: ApplyBatch) -> io::Result<()> {
        let id_of = |entry: &Entry| log_id(entry.term, entry.index);
        let mut rest = run.entries.as_slice();
        let mut responders = run.responders.into_iter();
        while !rest.is_empty() {
            let mut guard = self.0.machine.lock().await;
            let machine = guard.as_mut().ok_or_else(stopped)?;
            let actual = self.0.state.lock().actual.last_log_id;
            let installed = rest.partition_point(|entry| Some(id_of(entry)) <= actual);
            responders.by_ref().take(installed).for_each(drop);
            let fresh = &rest[installed..];
            let mut answers = Vec::with_capacity(fresh.len());
            let mut outcome = Ok(());
            if !fresh.is_empty() {
                outcome = (self.0.supervisor)
                    .watch(machine.apply(fresh, &mut answers))
                    .await;
            }
            if answers.len() > fresh.len() || (outcome.is_ok() && answers.len() < fresh.len()) {
                return Err(io::Error::other("the machine must answer each entry once"));
            }
            let done;
            (done, rest) = rest.split_at(installed + answers.len());
            if let Some(last) = done.last() {
                self.advance(id_of(last), None);
            }
            drop(guard);
            self.set_trouble(outcome.as_ref().err());
            for (answer, responder) in answers.into_iter().zip(responders.by_ref()) {
                if let Some(responder) = responder {
                    responder.send(answer);
                }
            }
            if outcome.is_err() {
                let pause = tokio::time::sleep(DISK_RETRY);
                (self.0.log.stop.run_until_cancelled(pause).await).ok_or_else(stopped)?;
            }
        }
        Ok(())
    }

    fn set_trouble(&self, error: Option<&io::Error>) {
        let trouble = error.map(|error| format!("the disk cannot be written: {error}"));
        let mut state = self.0.state.lock();
        if let (None, Some(text)) = (&state.trouble, &trouble) {
            tracing::error!("{text}");
        }
        state.trouble = trouble;
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            meta: self.0.state.lock().told.clone(),
            snapshot: (),
        }
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = ();
    type SnapshotBuilder = Built;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogId>, alias::StoredMembershipOf<Types>)> {
        let position = self.snapshot().meta;
        Ok((position.last_log_id, position.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut run, mut ahead) = (ApplyBatch::default(), VecDeque::new());
        while let Some((mut entry, responder)) = entries.next().await.transpose()? {
            let id = entry.log_id;
            if entry == stand_in(id) {
                entry = self.fetch(id, &mut ahead).await?;
            }
            run.bytes += weight(&entry);
            let membership = match entry.payload {
                EntryPayload::Normal(command) => {
                    let (index, term) = (id.index, id.leader_id.term);
                    let LogStore { wal, group, .. } = &self.0.log;
                    let extents = match command.large.is_empty() {
                        true => Vec::new(),
                        false => match wal.extents(*group, id) {
                            Some(extents) => extents,
                            None => {
                                self.apply_run(std::mem::take(&mut run)).await?;
                                wal.until_written(*group, id).await
                            }
                        },
                    };
                    run.entries.push(Entry {
                        index,
                        term,
                        command: command.pieces,
                        extents,
                    });
                    run.responders.push(responder);
                    if run.bytes >= RUN_BYTES {
                        self.apply_run(std::mem::take(&mut run)).await?;
                    }
                    continue;
                }
                EntryPayload::Blank => None,
                EntryPayload::Membership(members) => Some(StoredMembership::new(Some(id), members)),
            };
            self.apply_run(std::mem::take(&mut run)).await?;
            self.advance(id, membership);
            if let Some(responder) = responder {
                responder.send(Bytes::new());
            }
        }
        self.apply_run(run).await
    }

    async fn get_snapshot_builder(&mut self) -> Built {
        Built(self.snapshot())
    }

    /// Raft hears of a snapshot only after [`Applier::install`] has brought the machine there.
    async fn install_snapshot(&mut self, position: &AppliedState, (): ()) -> io::Result<()> {
        self.0.state.lock().told = position.clone();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

/// Whatever has been applied can be sent, so there is nothing to build.
pub(super) struct Built(Snapshot);

impl RaftSnapshotBuilder<Types> for Built {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(self.0.clone())
    }
}
