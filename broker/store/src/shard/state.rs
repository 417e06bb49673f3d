//! One shard as one store sees it, with or without a replica.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::ShardContext;
use super::peers::{ShardPeers, unreachable};
use super::queued::QueuedWrite;
use super::replica::Replica;
use crate::consensus::GroupHandle;
use crate::{Epoch, Error, StoreId};

/// A follower that has not been heard for so long is not counted on.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Freshness {
    Current,
    Behind,
    /// No leader can be reached.
    Unknown,
}

/// A replica that is running.
#[derive(Clone)]
pub(super) struct RunningReplica {
    pub replica: Arc<Replica>,
    pub group: GroupHandle,
    /// Ends its tasks.
    pub stop: CancellationToken,
}

pub(super) struct Shard {
    pub context: Arc<ShardContext>,
    pub peers: Arc<ShardPeers>,
    pub local: watch::Sender<Option<RunningReplica>>,
    /// Held while the replica starts or stops.
    pub lifecycle: tokio::sync::Mutex<()>,
    pub leader: watch::Sender<Option<StoreId>>,
    /// Says that `leader` may be wrong.
    pub doubt: Notify,
    pub writes: mpsc::UnboundedSender<QueuedWrite>,
    /// Bounds `writes`.
    pub queued_bytes: Arc<AtomicUsize>,
    /// Full disks leave no majority with room for messages.
    pub is_majority_full: AtomicBool,
    /// A write has waited for a leader in vain, and none has been committed since.
    pub has_given_up: AtomicBool,
    /// Those who wait for a barrier, each with one read.
    pub readers: mpsc::UnboundedSender<oneshot::Sender<Freshness>>,
}

impl Shard {
    pub fn local(&self) -> Result<RunningReplica, Error> {
        self.local.borrow().clone().ok_or_else(unreachable)
    }

    /// What the local replica's Raft says this moment.
    pub fn known_leader(&self) -> Option<StoreId> {
        self.local.borrow().as_ref()?.group.status().borrow().leader
    }

    /// Whether this store leads, and has lately heard from a majority.
    pub fn has_majority(&self) -> bool {
        let group = self.local().ok().map(|local| local.group);
        let Some((progress, group)) = group.and_then(|it| Some((it.progress()?, it))) else {
            return false;
        };
        let is_heard = |voter: &&StoreId| {
            let silence = progress.followers.get(*voter).and_then(|it| it.silent_for);
            **voter == self.peers.me || silence.is_some_and(|silence| silence < SILENCE)
        };
        let voters = group.status().borrow().voters.clone();
        2 * voters.iter().filter(is_heard).count() > voters.len()
    }

    pub fn epoch(&self) -> Option<Epoch> {
        let status = self.local.borrow().as_ref()?.group.status();
        let status = status.borrow();
        (status.leading && !status.stopped).then_some(Epoch(status.term))
    }
}
