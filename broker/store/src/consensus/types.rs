//! The one instantiation of openraft, and its settings.

use std::time::Duration;

use bytes::Bytes;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{EmptyNode, EntryPayload, SnapshotPolicy};
use openraft_rt::deterministic_rng::DeterministicRng;

use super::model::LargePiece;
use super::replica_id::ReplicaId;
use crate::Pieces;

openraft::declare_raft_types!(
    pub(super) Types:
        D = Proposal,
        R = Bytes,
        NodeId = ReplicaId,
        Node = EmptyNode,
        LeaderId = LeaderId<u64, ReplicaId>,
        AsyncRuntime = Runtime,
);

/// Draws its timeouts from a seed, so that a simulation can be replayed.
pub(super) type Runtime = DeterministicRng<openraft::TokioRuntime>;
type Term = CommittedLeaderId<u64>;
pub(super) type LogId = openraft::LogId<Term>;
pub(super) type Vote = openraft::Vote<LeaderId<u64, ReplicaId>>;
pub(super) type LogEntry = openraft::Entry<Term, EntryPayload<Proposal, RaftMembership>>;
pub(super) type RaftMembership = openraft::Membership<ReplicaId, EmptyNode>;
/// The last entry applied, and the membership at that point.
pub(super) type AppliedState = openraft::SnapshotMeta<Term, RaftMembership>;
/// It holds no data: the machine is asked for a manifest only when one is sent.
pub(super) type Snapshot = alias::SnapshotOf<Types, ()>;

/// The pause before disk work that failed is tried again.
pub(super) const DISK_RETRY: Duration = Duration::from_millis(250);

/// Entries are read, sent and applied in runs of about this many bytes.
pub(super) const RUN_BYTES: usize = 4 << 20;

// Users' payloads stay out of the broker's log.
#[derive(Clone, PartialEq, Eq, derive_more::Display, derive_more::Debug)]
#[display("{} bytes", self.size())]
#[debug("{self}")]
pub(super) struct Proposal {
    pub pieces: Pieces,
    pub large: Vec<LargePiece>,
}

impl From<Pieces> for Proposal {
    fn from(pieces: Pieces) -> Self {
        let large = Vec::new();
        Self { pieces, large }
    }
}

impl Proposal {
    pub fn size(&self) -> usize {
        self.pieces.iter().map(|piece| 4 + piece.len()).sum()
    }
}

pub(super) fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(CommittedLeaderId::new(term), index)
}

/// Stands for an entry whose command has been left in the log.
pub(super) fn stand_in(log_id: LogId) -> LogEntry {
    let payload = EntryPayload::Normal(Vec::new().into());
    LogEntry { log_id, payload }
}

/// The [`weight`] of an entry without a command.
pub(super) const BARE_WEIGHT: usize = 128;

/// About the memory that an entry takes.
pub(super) fn weight(entry: &LogEntry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(command) => BARE_WEIGHT + command.size(),
        _ => BARE_WEIGHT,
    }
}

pub(super) fn config() -> openraft::Config {
    openraft::Config {
        heartbeat_interval: 250,
        // A follower first waits out the leader's lease, which equals the maximum. So it
        // campaigns after 1.7 to 2.2 s of silence.
        election_timeout_min: 600,
        election_timeout_max: 1100,
        enable_pre_vote: Some(true),
        // A restored leader could give the id of an entry that it sent but lost to other data.
        enable_leader_restore: Some(false),
        max_payload_entries: 4096,
        // The keeper purges, because it alone knows what the machine has made durable.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..openraft::Config::default()
    }
}
