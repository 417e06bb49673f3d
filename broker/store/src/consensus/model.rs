//! What the rest of the store sees of a Raft group.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use trefoil_log::Extent;

use crate::{Error, Lane, Pieces, StoreId, Unreachable};

pub(crate) type GroupId = u32;

/// The first byte of Raft's calls between stores.
pub(crate) const CALL: u8 = 1;

/// The most bytes in one proposal.
pub(crate) const MAX_COMMAND: usize = 64 << 20;

/// How far a store's write-ahead log has been synced, as a number that never falls.
#[derive(Debug, Clone, Default)]
pub(crate) struct Synced(pub(super) Arc<AtomicU64>);

impl Synced {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }
}

/// Reaches the other stores.
pub(crate) trait Transport: Send + Sync + 'static {
    /// Queued before it returns, and in order on each lane. It has no deadline.
    fn call(
        &self,
        to: StoreId,
        lane: Lane,
        request: Pieces,
    ) -> BoxFuture<'static, Result<Bytes, Unreachable>>;
}

/// Why a group did not do what was asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum RaftRefusal {
    /// Nothing was stored, so the request may go to the leader, who is named if known.
    NotLeader(Option<StoreId>),
    /// Leadership was lost or the group stopped. The request may yet be committed.
    Unknown,
    /// A disk is full or failing. The request may yet be committed.
    Disk(String),
    Invalid(String),
}

impl From<RaftRefusal> for Error {
    fn from(refusal: RaftRefusal) -> Self {
        match refusal {
            RaftRefusal::NotLeader(_) => {
                Self::Unavailable("storage has no leader that a majority follows".into())
            }
            RaftRefusal::Unknown => Self::Unavailable(
                "storage changed its leader, so the request may or may not have been stored".into(),
            ),
            RaftRefusal::Disk(text) => Self::Disk(text),
            RaftRefusal::Invalid(text) => Self::Invalid(text),
        }
    }
}

/// A proposal that was committed, and what the machine made of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Applied {
    pub index: u64,
    pub answer: Bytes,
}

/// A group as this store knows it. It does not change with each entry.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RaftStatus {
    pub leader: Option<StoreId>,
    /// A term has at most one leader.
    pub term: u64,
    /// This store leads, and has applied everything from earlier terms.
    pub leading: bool,
    /// The latest in the log: of both sets during a change, and none before initialization.
    pub voters: BTreeSet<StoreId>,
    pub stopped: bool,
}

/// How far a leader's followers have come.
#[derive(Debug, Clone)]
pub(crate) struct Replication {
    pub last_index: u64,
    pub followers: BTreeMap<StoreId, FollowerProgress>,
}

#[derive(Debug, Clone)]
pub(crate) struct FollowerProgress {
    /// The last index that it has synced.
    pub matched: Option<u64>,
    /// `None` if this leader has never heard from it.
    pub silent_for: Option<Duration>,
}

/// A committed command, in the pieces in which it was proposed.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub index: u64,
    pub term: u64,
    pub command: Pieces,
    /// The large pieces that lie in a bulk file here, by their positions.
    pub extents: Vec<(u32, Extent)>,
}

impl Entry {
    /// Where these very bytes of the command are on the disk, unless that is in the write-ahead log.
    pub fn extent_of(&self, bytes: &Bytes) -> Option<&Extent> {
        let is_same = |piece: &Bytes| std::ptr::eq(&**piece, &**bytes);
        let mut all = self.extents.iter();
        let found = all.find(|(at, _)| self.command.get(*at as usize).is_some_and(is_same));
        found.map(|(_, extent)| extent)
    }
}

/// A piece of a command that is worth writing to a bulk file, where it can stay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LargePiece {
    pub position: u32,
    /// Pieces of one owner share a file.
    pub owner: (u64, u32),
}

/// What a group replicates. Calls come one at a time, on the runtime's thread.
pub(crate) trait StateMachine: Send + 'static {
    /// Pushes one answer for each entry applied, and need not sync. After an error it is called
    /// again with the entries that have no answer. Indexes have gaps, for Raft's own entries.
    fn apply<'a>(
        &'a mut self,
        entries: &'a [Entry],
        answers: &'a mut Vec<Bytes>,
    ) -> BoxFuture<'a, io::Result<()>>;

    /// Captures the present state. The future makes it durable, atomically with `mark`, while
    /// entries go on being applied. It never overlaps another checkpoint or an install.
    fn checkpoint(&mut self, mark: Bytes) -> BoxFuture<'static, io::Result<()>>;

    /// Describes the present state, for a follower that is behind the log.
    fn manifest(&mut self) -> Bytes;

    /// Becomes the state described, pulling its bulk from `from`, and makes it durable with
    /// `mark`. After an error the old state must still be valid.
    fn install(
        &mut self,
        from: StoreId,
        manifest: Bytes,
        mark: Bytes,
    ) -> BoxFuture<'_, io::Result<()>>;
}
