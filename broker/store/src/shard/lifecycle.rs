//! Starts and stops the local replica of a shard.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;
use trefoil_log::{Bulk, Error as LogError};

use super::checkpoint::Checkpoint;
use super::peers::ShardCall;
use super::replica::{Replica, ShardMachine};
use super::{LEADER_TIME, RunningReplica, Shard, disk_error};
use crate::Error;
use crate::consensus::{Consensus, GroupHandle, GroupId};
use crate::supervisor::spawn_until;

pub(crate) const FOLDER_PREFIX: &str = "shard-";

impl Shard {
    /// Group 0 holds the metadata.
    fn group_id(&self) -> GroupId {
        self.peers.shard + 1
    }

    fn folder(&self) -> PathBuf {
        self.context
            .folder
            .join(format!("{FOLDER_PREFIX}{}", self.peers.shard))
    }

    pub async fn start(self: &Arc<Self>, consensus: &Consensus) -> Result<GroupHandle, Error> {
        let _turn = self.lifecycle.lock().await;
        if let Ok(local) = self.local() {
            return Ok(local.group);
        }
        self.resume(consensus).await
    }

    /// A failed sync may have dropped what it was to save, and a second would not say so. So the
    /// replica starts again from its checkpoint, and Raft's log supplies the rest.
    pub async fn replay_after_failed_syncs(self: Arc<Self>, consensus: Consensus) {
        let mut locals = self.local.subscribe();
        loop {
            let trust = locals
                .borrow_and_update()
                .as_ref()
                .map(|local| local.replica.trust.clone());
            let lost = OptionFuture::from(trust.map(CancellationToken::cancelled_owned));
            tokio::select! {
                biased;
                _ = locals.changed() => continue,
                Some(()) = lost => {}
            }
            let _turn = self.lifecycle.lock().await;
            if self
                .local()
                .is_ok_and(|local| local.replica.trust.is_cancelled())
            {
                let shard = self.peers.shard;
                tracing::warn!(
                    "shard {shard} could not be synced or read, and starts again from its checkpoint"
                );
                consensus.stop(self.group_id()).await;
                self.close().await;
                if let Err(error) = self.resume(&consensus).await {
                    tracing::error!("shard {shard} cannot start yet: {error}");
                }
            }
        }
    }

    async fn resume(self: &Arc<Self>, consensus: &Consensus) -> Result<GroupHandle, Error> {
        let (disk, folder) = (self.context.disk.clone(), self.folder());
        let load = move || Checkpoint::load(&*disk, &folder);
        let mark_of =
            |checkpoint: &Option<(_, Checkpoint)>| Some(checkpoint.as_ref()?.1.mark.clone());
        let mut checkpoint = match self.context.runner.run(load).await {
            Ok(found) if !consensus.has_passed(self.group_id(), mark_of(&found)) => found,
            Ok(_) => {
                let damage = format!("the latest checkpoint in {:?} is missing", self.folder());
                self.start_over(consensus, damage).await.map(|()| None)?
            }
            Err(damage @ LogError::Corrupt { .. }) => {
                let damage = damage.to_string();
                self.start_over(consensus, damage).await.map(|()| None)?
            }
            Err(error) => return Err(disk_error(error)),
        };
        if !consensus
            .can_replay(self.group_id(), mark_of(&checkpoint))
            .await?
        {
            let damage = format!(
                "a batch that shard {} has yet to apply is damaged",
                self.peers.shard
            );
            checkpoint = self.start_over(consensus, damage).await.map(|()| None)?;
        }
        let (mark, bulk) = (mark_of(&checkpoint), consensus.bulk(self.group_id()).await?);
        let replica = self.open(bulk, checkpoint).await?;
        let machine = Box::new(ShardMachine::new(replica.clone()));
        let group = consensus.start(self.group_id(), machine, mark).await?;
        let local = RunningReplica {
            replica,
            group: group.clone(),
            stop: self.context.stop.child_token(),
        };
        let (sweeping, scrubbing) = (
            self.clone().sweep(local.clone()),
            local.replica.clone().scrub(),
        );
        spawn_until(&local.stop, sweeping);
        spawn_until(&local.stop, scrubbing);
        spawn_until(&local.stop, self.clone().keep_compact(local.clone()));
        spawn_until(&local.stop, distrust_once_stopped(local.clone()));
        self.local.send_replace(Some(local));
        Ok(group)
    }

    async fn open(
        &self,
        bulk: Bulk,
        checkpoint: Option<(u32, Checkpoint)>,
    ) -> Result<Arc<Replica>, Error> {
        let (context, peers, folder) = (self.context.clone(), self.peers.clone(), self.folder());
        let open = move || Replica::open(context, peers, folder, bulk, checkpoint);
        self.context.runner.run(open).await.map_err(disk_error)
    }

    /// Empties a replica that cannot be opened, but only once a leader has shown that it has a
    /// majority without it, or a recovery has given it up. A leader then fills the new one.
    async fn start_over(&self, consensus: &Consensus, damage: String) -> Result<(), Error> {
        if consensus.is_given_up(self.group_id()) {
            tracing::warn!("{damage}, so the recovery empties the replica");
            return self.erase(consensus).await;
        }
        for store in self.peers.others(None) {
            let confirmed = self
                .peers
                .ask::<u64>(store, ShardCall::ReadIndex, LEADER_TIME);
            if confirmed.await.is_ok() {
                tracing::warn!("{damage}, so the replica is replaced from another broker");
                return self.erase(consensus).await;
            }
        }
        Err(Error::Disk(format!(
            "{damage}, and no other broker can replace it yet"
        )))
    }

    /// Ends all use of the replica's files, once its group has stopped.
    pub async fn close(&self) {
        if let Some(local) = self.local.send_replace(None) {
            local.stop.cancel();
            local.replica.run(|replica| replica.logs.close()).await;
        }
    }

    pub async fn remove(&self, consensus: &Consensus) -> Result<(), Error> {
        let _turn = self.lifecycle.lock().await;
        self.erase(consensus).await
    }

    async fn erase(&self, consensus: &Consensus) -> Result<(), Error> {
        consensus.erase(self.group_id()).await?;
        self.close().await;
        let (context, folder) = (self.context.clone(), self.folder());
        let bulk = consensus.bulk(self.group_id()).await?;
        let remove = move || {
            Checkpoint::remove(&*context.disk, &folder)?;
            bulk.collect(BTreeMap::new)?;
            context.disk.remove_dir(&folder)?;
            context.disk.sync_dir(&context.folder)
        };
        self.context.runner.run(remove).await.map_err(disk_error)
    }
}

/// Raft stops at an entry that it cannot read. A start finds the damage, and has it mended.
async fn distrust_once_stopped(local: RunningReplica) {
    local.group.status().wait_for(|it| it.stopped).await.ok();
    tokio::time::sleep(LEADER_TIME).await;
    local.replica.trust.cancel();
}
