//! Raft's calls between stores, and their replies.
//!
//! A call is the byte 1, the group as a u32, the generation of the replica that is meant as a u64,
//! a byte for its kind, and its fields in order. A reply is a byte for its kind, and its fields.

use bytes::Bytes;
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest, VoteResponse};

use super::codec::{Counter, Encoder, RaftWire, decode, fields, take, variants};
use super::types::{AppliedState, LogId, Types, Vote};
use super::{CALL, GroupId};
use crate::Pieces;

pub(super) enum RaftCall {
    Append(AppendEntriesRequest<Types>),
    /// An empty append whose answer does not wait for the disk.
    Heartbeat(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// With the manifest of a snapshot.
    Install(Vote, AppliedState, Bytes),
}

pub(super) enum RaftReply {
    /// With the reason, if the store cannot take entries just now.
    Done(Option<String>),
    Conflict,
    HigherVote(Vote),
    Voted(VoteResponse<Types>),
    /// The entries were turned down because of the disk.
    Disk(String),
    Failed(String),
    /// The replica that was meant has been emptied. This is the generation of the present one.
    Emptied(Counter),
    /// As `Done(None)`, from a replica whose readers wait to hear of commits.
    Awaited,
}

impl RaftCall {
    pub fn encode(&self, group: GroupId, generation: u64) -> Pieces {
        let mut out = Encoder::default();
        out.put(&CALL).put(&group).put(&generation);
        out.put(self).finish()
    }

    pub fn decode(mut request: Bytes) -> Option<(GroupId, u64, Self)> {
        take::<u8>(&mut request).filter(|first| *first == CALL)?;
        let (first, second) = (take(&mut request)?, take(&mut request)?);
        Some((first, second, decode(request).filter(Self::is_sound)?))
    }

    /// openraft asserts these rather than checking them.
    fn is_sound(&self) -> bool {
        let (vote, mut last, entries) = match self {
            Self::Append(it) | Self::Heartbeat(it) => (&it.vote, it.prev_log_id, &it.entries[..]),
            Self::Install(vote, position, _) => (vote, position.last_log_id, &[][..]),
            _ => return true,
        };
        let are_in_order = entries.iter().all(|entry| {
            let before = last.replace(entry.log_id);
            entry.log_id.index == before.next_index() && before <= last
        });
        are_in_order && vote.committed && can_hold(vote, last)
    }
}

/// Whether the holder of `vote` can have an entry with this id.
pub(super) fn can_hold(vote: &Vote, id: Option<LogId>) -> bool {
    id.is_none_or(|id| id.leader_id.term <= vote.leader_id.term)
}

/// Asks only whether the other store follows the holder of `vote`.
pub(super) fn empty_append(vote: Vote) -> AppendEntriesRequest<Types> {
    AppendEntriesRequest {
        vote,
        prev_log_id: None,
        entries: Vec::new(),
        leader_commit: None,
    }
}

variants!(RaftCall:
    0 => Append(request), 1 => Heartbeat(request), 2 => Vote(request), 3 => PreVote(request),
    4 => Transfer(request), 5 => Install(vote, position, manifest)
);
variants!(RaftReply:
    0 => Done(trouble), 1 => Conflict, 2 => HigherVote(vote), 3 => Voted(response),
    4 => Disk(text), 5 => Failed(text), 6 => Emptied(generation), 7 => Awaited
);
fields!(AppendEntriesRequest<Types>: vote, prev_log_id, leader_commit, entries);
fields!(VoteRequest<Types>: vote, last_log_id, leadership_transfer_from);
fields!(VoteResponse<Types>: vote, last_log_id, vote_granted);

impl RaftWire for TransferLeaderRequest<Types> {
    fn put(&self, out: &mut Encoder) {
        let last = self.last_log_id().copied();
        (out.put(self.from_leader()).put(self.to_node_id())).put(&last);
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Some(Self::new(take(input)?, take(input)?, take(input)?))
    }
}
