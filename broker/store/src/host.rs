//! What a store needs of the broker that it runs in.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{Lane, PeerId, RunningStore, StoredDefinition, Topic};

/// The network as the mesh sees it. It says where to call, and never who votes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peers {
    /// This broker.
    pub me: RunningStore,
    /// The others that it is linked to.
    pub linked: Vec<RunningStore>,
    /// How many distinct brokers it was told of or has learned of, itself included.
    pub known: usize,
}

/// The parts of one message, which are sent without being copied together.
pub type Pieces = Vec<Bytes>;

/// A call got no answer. It may or may not have been acted on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unreachable;

/// Whether the host has been told of every topic and definition whose making has been answered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lease {
    /// It has, at any moment before this one.
    Held(Instant),
    /// Storage is not known to be founded, but brokers that are out of reach could found it.
    Presumed(Instant),
    /// The store is finding out.
    Awaited,
    /// The store cannot find out, for this reason.
    Denied(String),
}

/// The broker around a store.
pub trait Host: Send + Sync + 'static {
    /// Who can be called.
    fn peers(&self) -> watch::Receiver<Peers>;

    /// Passes `request` to the peer's [`Store::answer`](crate::Store::answer).
    ///
    /// It is queued before this returns. Calls on one lane arrive in that order, though a broken
    /// connection loses some. There is no deadline: a caller that gives up drops the future.
    fn call(
        &self,
        peer: PeerId,
        lane: Lane,
        request: Pieces,
    ) -> BoxFuture<'static, Result<Bytes, Unreachable>>;

    /// A task has panicked with this, and the store does nothing more.
    fn panicked(&self, _: &(dyn std::any::Any + Send)) {}

    /// Claims the right to found storage, which lasts until the answer is dropped. `None` if
    /// another linked broker has it.
    fn claim_founding(&self) -> BoxFuture<'static, Option<Box<dyn Send>>>;

    /// Durable topics have gone, and then come or changed. The store holds no lock during this.
    fn topics_changed(&self, deleted: &[Arc<Topic>], created: &[Arc<Topic>]);

    /// Definitions have been set or removed. The topics of new ones have been told of already.
    fn definitions_changed(&self, _: &[StoredDefinition]) {}

    /// Whether a cluster may have accounts that this store has yet to learn. `accounts_changed` ends that.
    fn accounts_awaited(&self, _: bool) {}

    /// Replaces the accounts. They outlast the store's part in its cluster.
    fn accounts_changed(&self, _: crate::Accounts) {}

    /// Replaces the last lease.
    fn lease_changed(&self, _: Lease) {}

    /// The wall clock, in Unix nanoseconds.
    fn unix_ns(&self) -> i64;
}
