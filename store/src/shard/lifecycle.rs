//! Starts and stops the local replica of a shard.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;
use trefoil_log::Error as LogError;

use super::checkpoint::Checkpoint;
use super::peers::{Call, FETCH_TIME};
use super::replica::{Applier, Replica};
use super::{Local, Shard, disk_error};
use crate::Error;
use crate::consensus::{Consensus, Group, GroupId};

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

    pub async fn start(self: &Arc<Self>, consensus: &Consensus) -> Result<Group, Error> {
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
                    "shard {shard} could not be synced, and starts again from its checkpoint"
                );
                consensus.stop(self.group_id()).await;
                self.close().await;
                if let Err(error) = self.resume(&consensus).await {
                    tracing::error!("shard {shard} cannot start yet: {error}");
                }
            }
        }
    }

    async fn resume(self: &Arc<Self>, consensus: &Consensus) -> Result<Group, Error> {
        let (disk, folder) = (self.context.disk.clone(), self.folder());
        let (replica, mark) = match self
            .context
            .runner
            .run(move || Checkpoint::load(&*disk, &folder))
            .await
        {
            Ok(checkpoint) => {
                let mark = checkpoint
                    .as_ref()
                    .map(|checkpoint| checkpoint.mark.clone());
                (self.open(checkpoint).await?, mark)
            }
            Err(damage @ LogError::Corrupt { .. }) => {
                let replica = self.open(None).await?;
                let mark = self.copy_from_peer(&replica).await.ok_or_else(|| {
                    Error::Disk(format!("{damage}, and no other broker can replace it yet"))
                })?;
                tracing::warn!("{damage}, and has been replaced from another broker");
                (replica, Some(mark))
            }
            Err(error) => return Err(disk_error(error)),
        };
        let machine = Box::new(Applier::new(replica.clone()));
        let group = consensus.start(self.group_id(), machine, mark).await?;
        let local = Local {
            replica,
            group: group.clone(),
            stop: self.context.stop.child_token(),
        };
        tokio::spawn(
            local
                .stop
                .clone()
                .run_until_cancelled_owned(self.clone().sweep(local.clone())),
        );
        tokio::spawn(
            local
                .stop
                .clone()
                .run_until_cancelled_owned(local.replica.clone().scrub()),
        );
        self.local.send_replace(Some(local));
        Ok(group)
    }

    async fn open(&self, checkpoint: Option<Checkpoint>) -> Result<Arc<Replica>, Error> {
        let (context, peers, folder) = (self.context.clone(), self.peers.clone(), self.folder());
        let open = move || Replica::open(context, peers, folder, checkpoint);
        self.context.runner.run(open).await.map_err(disk_error)
    }

    /// Gives the mark of the copy. Raft's log is kept, since it holds what this store has promised.
    async fn copy_from_peer(&self, replica: &Arc<Replica>) -> Option<Bytes> {
        for store in self.peers.others(None) {
            if let Ok((mark, manifest)) = self.peers.ask(store, Call::Checkpoint, FETCH_TIME).await
                && replica
                    .install(store, manifest, Bytes::clone(&mark))
                    .await
                    .is_ok()
            {
                return Some(mark);
            }
        }
        None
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
        consensus.erase(self.group_id()).await?;
        self.close().await;
        let (context, folder) = (self.context.clone(), self.folder());
        let remove = move || {
            Checkpoint::remove(&*context.disk, &folder)?;
            context.disk.remove_dir(&folder)?;
            context.disk.sync_dir(&context.folder)
        };
        self.context.runner.run(remove).await.map_err(disk_error)
    }
}
