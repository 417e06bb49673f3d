//! One shard as one store sees it, with or without a replica.

use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::Context;
use super::barrier::Freshness;
use super::outbox::{Outbox, Write};
use super::peers::{Peers, unreachable};
use super::replica::Replica;
use crate::consensus::{Group, Transport};
use crate::{Epoch, Error, StoreId};

/// A follower that has not been heard for so long is not counted on.
const SILENCE: Duration = Duration::from_secs(1);

/// A replica that is running.
#[derive(Clone)]
pub(super) struct Local {
    pub replica: Arc<Replica>,
    pub group: Group,
    /// Ends its tasks.
    pub stop: CancellationToken,
}

pub(super) struct Shard {
    pub context: Arc<Context>,
    pub peers: Arc<Peers>,
    pub local: watch::Sender<Option<Local>>,
    /// Held while the replica starts or stops.
    pub lifecycle: tokio::sync::Mutex<()>,
    pub leader: watch::Sender<Option<StoreId>>,
    /// Says that `leader` may be wrong.
    pub doubt: Notify,
    pub writes: mpsc::UnboundedSender<Write>,
    /// Bounds `writes`.
    pub queued_bytes: Arc<AtomicUsize>,
    /// Full disks leave no majority with room for messages.
    pub is_majority_full: AtomicBool,
    /// Those who wait for a barrier, each with one read.
    pub readers: mpsc::UnboundedSender<oneshot::Sender<Freshness>>,
}

impl Shard {
    /// Starts its tasks too.
    pub fn new(
        context: &Arc<Context>,
        transport: Arc<dyn Transport>,
        me: StoreId,
        number: u32,
    ) -> Arc<Self> {
        let (writes, queued_writes) = mpsc::unbounded_channel();
        let (readers, queued_readers) = mpsc::unbounded_channel();
        let shard = Arc::new(Self {
            context: context.clone(),
            peers: Arc::new(Peers {
                me,
                shard: number,
                transport,
                replicas: Mutex::default(),
            }),
            local: watch::Sender::new(None),
            lifecycle: tokio::sync::Mutex::default(),
            leader: watch::Sender::new(None),
            doubt: Notify::new(),
            writes,
            queued_bytes: Arc::default(),
            is_majority_full: false.into(),
            readers,
        });
        context.spawn(Outbox::new(shard.clone()).run(queued_writes));
        context.spawn(shard.clone().serve_barriers(queued_readers));
        context.spawn(shard.clone().follow_leader());
        shard
    }

    pub fn local(&self) -> Result<Local, Error> {
        self.local.borrow().clone().ok_or_else(unreachable)
    }

    /// What the local replica's Raft says this moment.
    pub fn known_leader(&self) -> Option<StoreId> {
        self.local.borrow().as_ref()?.group.status().borrow().leader
    }

    /// Whether this store leads, and has lately heard from a majority.
    pub fn has_majority(&self) -> bool {
        let lead = self
            .local()
            .ok()
            .and_then(|local| Some((local.group.progress()?, local.group.status())));
        let Some((progress, status)) = lead else {
            return false;
        };
        let is_heard = |voter: &&StoreId| {
            let silence = progress
                .followers
                .get(*voter)
                .and_then(|follower| follower.silent_for);
            **voter == self.peers.me || silence.is_some_and(|silence| silence < SILENCE)
        };
        let status = status.borrow();
        2 * status.voters.iter().filter(is_heard).count() > status.voters.len()
    }

    pub fn epoch(&self) -> Option<Epoch> {
        let status = self.local.borrow().as_ref()?.group.status();
        let status = status.borrow();
        (status.leading && !status.stopped).then_some(Epoch(status.term))
    }
}
