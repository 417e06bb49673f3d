//! Answers other stores' calls.

use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use openraft::raft::{AppendEntriesRequest, AppendError};

use super::calls::{RaftCall, RaftReply, empty_append};
use super::codec::{Counter, encode};
use super::types::{AppliedState, Snapshot, Types, Vote};
use super::{Consensus, GroupHandle};
use crate::Pieces;

pub(super) fn answer(consensus: &Consensus, request: Bytes) -> BoxFuture<'static, Pieces> {
    let failed = |text: String| future::ready(encode(&RaftReply::Failed(text))).boxed();
    let Some((id, generation, call)) = RaftCall::decode(request) else {
        return failed("the call is malformed".into());
    };
    let Some(group) = consensus.group(id) else {
        return failed(format!("group {id} is not running here"));
    };
    let present = group.replica().generation;
    if generation != present {
        return future::ready(encode(&RaftReply::Emptied(Counter(present)))).boxed();
    }
    let mut answer = Box::pin(async move {
        let reply = group.stop.run_until_cancelled(serve(&group, call)).await;
        let stopped = || RaftReply::Failed(format!("group {id} has stopped"));
        encode(&reply.flatten().unwrap_or_else(stopped))
    });
    // The first poll puts the call in Raft's queue, which keeps the order without another task.
    // Should that queue be full, appends may pass each other, and the leader sends them again.
    let mut context = Context::from_waker(Waker::noop());
    match tokio::task::unconstrained(&mut answer).poll_unpin(&mut context) {
        Poll::Ready(reply) => future::ready(reply).boxed(),
        Poll::Pending => answer,
    }
}

/// `None` if Raft has stopped.
async fn serve(group: &GroupHandle, call: RaftCall) -> Option<RaftReply> {
    let raft = &group.raft;
    match call {
        RaftCall::Append(request) => match group.own_trouble() {
            // Entries that cannot be written would pile up in memory.
            Some(trouble) => Some(RaftReply::Disk(trouble)),
            None => {
                let reply = append(group, request).await;
                group.pace().await;
                reply.map(|reply| match reply {
                    RaftReply::Done(None) if group.has_readers() => RaftReply::Awaited,
                    other => other,
                })
            }
        },
        RaftCall::Heartbeat(request) => heartbeat(group, request).await,
        // Saving a vote would hold up the group until the disk is back.
        RaftCall::Vote(_) | RaftCall::PreVote(_) if group.wal.trouble().is_some() => {
            group.wal.trouble().map(RaftReply::Disk)
        }
        RaftCall::Vote(request) => raft.vote(request).await.ok().map(RaftReply::Voted),
        RaftCall::PreVote(request) => raft.pre_vote(request).await.ok().map(RaftReply::Voted),
        RaftCall::Transfer(request) => {
            Some(match raft.handle_transfer_leader(request).await.ok()? {
                Ok(()) => done(group),
                Err(error) => RaftReply::Failed(error.to_string()),
            })
        }
        RaftCall::Install(vote, position, manifest) => {
            // In a task, so that the machine is not cut short when the caller gives up.
            let group = group.clone();
            let task = tokio::spawn(async move {
                let work = install(&group, vote, position, manifest);
                group.stop.run_until_cancelled(work).await.flatten()
            });
            task.await.ok()?
        }
    }
}

fn done(group: &GroupHandle) -> RaftReply {
    RaftReply::Done(group.own_trouble())
}

async fn append(group: &GroupHandle, request: AppendEntriesRequest<Types>) -> Option<RaftReply> {
    Some(match group.raft.append_entries(request).await.ok()? {
        Ok(_) => done(group),
        Err(AppendError::Conflict { .. }) => RaftReply::Conflict,
        Err(AppendError::HigherVote(vote)) => RaftReply::HigherVote(vote),
    })
}

/// Raft answers only once earlier entries are synced, so a slow disk would cost the leader its
/// lease. A heartbeat acknowledges no entry: it only asks whether this store still follows.
async fn heartbeat(group: &GroupHandle, request: AppendEntriesRequest<Types>) -> Option<RaftReply> {
    let vote = request.vote;
    let follows = group
        .raft
        .with_raft_state(move |state| *state.vote_ref() == vote);
    tokio::select! {
        biased;
        reply = append(group, request) => reply,
        Ok(true) = follows => Some(done(group)),
    }
}

/// The machine goes first, because Raft takes a failed install as fatal. That is safe whoever
/// leads by then, since a snapshot holds only what was committed.
async fn install(
    group: &GroupHandle,
    vote: Vote,
    position: AppliedState,
    manifest: Bytes,
) -> Option<RaftReply> {
    match append(group, empty_append(vote)).await? {
        RaftReply::Done(_) => {}
        refusal => return Some(refusal),
    }
    let from = vote.leader_id.voted_for.store;
    if let Err(error) = group.applier.install(from, &position, manifest).await {
        tracing::warn!("cannot copy group {} from its leader: {error}", group.id());
        return Some(RaftReply::Failed(error.to_string()));
    }
    let snapshot = Snapshot {
        meta: position,
        snapshot: (),
    };
    let response = group.raft.install_full_snapshot(vote, snapshot);
    let response = response.await.ok()?;
    Some(if response.vote == vote {
        done(group)
    } else {
        RaftReply::HigherVote(response.vote)
    })
}
