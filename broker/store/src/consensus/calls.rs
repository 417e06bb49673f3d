//! Raft's calls between stores, and their replies.
//!
//! A call is the byte 1, the group as a u32, the generation of the replica that is meant as a u64,
//! a byte for its kind, and its fields in order. A reply is a byte for its kind, and its fields.

use bytes::Bytes;
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest, VoteResponse};

use super::codec::{Encoder, Wire, decode, take, take_counter};
use super::types::{LogId, Position, Types, Vote};
use super::{CALL, GroupId};
use crate::Pieces;

pub(super) enum Call {
    Append(AppendEntriesRequest<Types>),
    /// An empty append whose answer does not wait for the disk.
    Heartbeat(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    Install {
        vote: Vote,
        position: Position,
        manifest: Bytes,
    },
}

pub(super) enum Reply {
    /// `trouble` says why the store cannot take entries just now.
    Done {
        trouble: Option<String>,
    },
    Conflict,
    HigherVote(Vote),
    Voted(VoteResponse<Types>),
    /// The entries were turned down because of the disk.
    Disk(String),
    Failed(String),
    /// The replica that was meant has been emptied. This is the generation of the present one.
    Emptied(u64),
}

impl Call {
    pub fn encode(&self, group: GroupId, generation: u64) -> Pieces {
        let mut out = Encoder::default();
        out.put(&CALL).put(&group).put(&generation);
        out.put(self).finish()
    }

    pub fn decode(mut request: Bytes) -> Option<(GroupId, u64, Self)> {
        take::<u8>(&mut request).filter(|first| *first == CALL)?;
        Some((take(&mut request)?, take(&mut request)?, decode(request)?))
    }
}

/// Whether the holder of `vote` can have an entry with this id.
pub(super) fn can_hold(vote: &Vote, id: Option<LogId>) -> bool {
    id.is_none_or(|id| id.leader_id.term <= vote.leader_id.term)
}

impl Wire for Call {
    fn put(&self, out: &mut Encoder) {
        match self {
            Self::Append(request) => out.put(&0u8).put(request),
            Self::Heartbeat(request) => out.put(&1u8).put(request),
            Self::Vote(request) => out.put(&2u8).put(request),
            Self::PreVote(request) => out.put(&3u8).put(request),
            Self::Transfer(request) => out
                .put(&4u8)
                .put(request.from_leader())
                .put(request.to_node_id())
                .put(&request.last_log_id().copied()),
            Self::Install {
                vote,
                position,
                manifest,
            } => out.put(&5u8).put(vote).put(position).put(manifest),
        };
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Some(match u8::take(input)? {
            0 => Self::Append(take(input)?),
            1 => Self::Heartbeat(take(input)?),
            2 => Self::Vote(take(input)?),
            3 => Self::PreVote(take(input)?),
            4 => Self::Transfer(TransferLeaderRequest::new(
                take(input)?,
                take(input)?,
                take(input)?,
            )),
            5 => {
                let (vote, position): (Vote, Position) = (take(input)?, take(input)?);
                if !vote.committed || !can_hold(&vote, position.last_log_id) {
                    return None;
                }
                Self::Install {
                    vote,
                    position,
                    manifest: take(input)?,
                }
            }
            _ => return None,
        })
    }
}

impl Wire for AppendEntriesRequest<Types> {
    fn put(&self, out: &mut Encoder) {
        out.put(&self.vote)
            .put(&self.prev_log_id)
            .put(&self.leader_commit)
            .put(&self.entries);
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        let request = Self {
            vote: take(input)?,
            prev_log_id: take(input)?,
            leader_commit: take(input)?,
            entries: take(input)?,
        };
        // openraft asserts these rather than checking them.
        let mut last = request.prev_log_id;
        for entry in &request.entries {
            if entry.log_id.index != last.next_index() || Some(entry.log_id) < last {
                return None;
            }
            last = Some(entry.log_id);
        }
        (request.vote.committed && can_hold(&request.vote, last)).then_some(request)
    }
}

impl Wire for VoteRequest<Types> {
    fn put(&self, out: &mut Encoder) {
        out.put(&self.vote)
            .put(&self.last_log_id)
            .put(&self.leadership_transfer_from);
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Some(Self {
            vote: take(input)?,
            last_log_id: take(input)?,
            leadership_transfer_from: take(input)?,
        })
    }
}

impl Wire for Reply {
    fn put(&self, out: &mut Encoder) {
        match self {
            Self::Done { trouble } => out.put(&0u8).put(trouble),
            Self::Conflict => out.put(&1u8),
            Self::HigherVote(vote) => out.put(&2u8).put(vote),
            Self::Voted(response) => out
                .put(&3u8)
                .put(&response.vote)
                .put(&response.last_log_id)
                .put(&response.vote_granted),
            Self::Disk(text) => out.put(&4u8).put(text),
            Self::Failed(text) => out.put(&5u8).put(text),
            Self::Emptied(generation) => out.put(&6u8).put(generation),
        };
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Some(match u8::take(input)? {
            0 => Self::Done {
                trouble: take(input)?,
            },
            1 => Self::Conflict,
            2 => Self::HigherVote(take(input)?),
            3 => Self::Voted(VoteResponse::new(
                Vote::take(input)?,
                take(input)?,
                take(input)?,
            )),
            4 => Self::Disk(take(input)?),
            5 => Self::Failed(take(input)?),
            6 => Self::Emptied(take_counter(input)?),
            _ => return None,
        })
    }
}
