//! openraft's own tests of a log store, and the fuzzing of what peers send.

use bytes::Bytes;
use futures_util::TryStreamExt;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest, VoteResponse};
use openraft::storage::IOFlushed;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use tokio_util::sync::{CancellationToken, DropGuard};
use trefoil_fuzz::Shape;
use trefoil_log::SimDisk;

use super::rig::List;
use crate::consensus::Runner;
use crate::consensus::applier::Applier;
use crate::consensus::calls::{RaftCall, RaftReply};
use crate::consensus::codec::{decode, decode_mark, encode, encode_mark};
use crate::consensus::log_store::LogStore;
use crate::consensus::replica_id::ReplicaId;
use crate::consensus::types::{
    AppliedState, LogEntry, Proposal, RUN_BYTES, RaftMembership, Runtime, Types, Vote, log_id,
    weight,
};
use crate::consensus::wal::Wal;

struct Builder;

impl StoreBuilder<Types, LogStore, Applier, DropGuard> for Builder {
    async fn build(&self) -> Result<(DropGuard, LogStore, Applier), StorageError<Types>> {
        let (disk, stop) = (SimDisk::new(1).handle(), CancellationToken::new());
        let wal = Wal::open(disk.clone(), Runner::inline(), "/wal".into(), stop.clone())
            .await
            .unwrap();
        let machine = Box::new(List {
            disk,
            seen: Default::default(),
        });
        let guard = stop.clone().drop_guard();
        let log = LogStore {
            wal,
            group: 1,
            stop,
        };
        let applier = Applier::new(machine, AppliedState::default(), log.clone());
        Ok((guard, log, applier))
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_store_passes_openrafts_suite() {
    Runtime::scope(1, Suite::test_all(Builder)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_a_run_of_a_long_backlog_is_in_memory_before_it_is_applied() {
    let (_guard, mut log, _) = Builder.build().await.unwrap();
    let entries = (0..20).map(|index| LogEntry {
        log_id: log_id(1, index),
        payload: match index {
            10 => EntryPayload::Membership(membership()),
            _ => EntryPayload::Normal(Proposal::from(vec![vec![1; 1 << 20].into()])),
        },
    });
    log.wal.append(1, entries, IOFlushed::noop());
    let batch: Vec<_> = log.entries_stream(..).await.try_collect().await.unwrap();
    assert!(batch.iter().map(|entry| entry.log_id.index).eq(0..20));
    assert_eq!(batch[10].payload, EntryPayload::Membership(membership()));
    assert!(batch.iter().map(weight).sum::<usize>() <= RUN_BYTES);
}

fn membership() -> RaftMembership {
    let renewed = ReplicaId {
        generation: 5,
        ..1.into()
    };
    let voters = vec![[1.into(), 2.into()].into(), [2.into(), renewed].into()];
    RaftMembership::new_with_defaults(voters, [4.into()])
}

fn position() -> AppliedState {
    AppliedState {
        last_log_id: Some(log_id(2, 9)),
        last_membership: openraft::StoredMembership::new(Some(log_id(1, 3)), membership()),
    }
}

#[test]
fn fuzz_raft_calls() {
    let vote = Vote::new_committed(3, 1.into());
    let payloads = [
        EntryPayload::Blank,
        EntryPayload::Normal(Proposal::from(vec![
            "head".into(),
            Bytes::new(),
            vec![1; 3000].into(),
        ])),
        EntryPayload::Membership(membership()),
    ];
    let entries = (5..).zip(payloads).map(|(index, payload)| LogEntry {
        log_id: log_id(3, index),
        payload,
    });
    let last = Some(log_id(2, 4));
    let append = |entries| AppendEntriesRequest {
        vote,
        prev_log_id: last,
        leader_commit: last,
        entries,
    };
    let calls = [
        RaftCall::Append(append(entries.collect())),
        RaftCall::Heartbeat(append(Vec::new())),
        RaftCall::Vote(VoteRequest::new(Vote::new(4, 2.into()), last)),
        RaftCall::PreVote(VoteRequest::new(Vote::new(4, 2.into()), None)),
        RaftCall::Transfer(TransferLeaderRequest::new(vote, 2.into(), last)),
        RaftCall::Install(vote, position(), "manifest".into()),
    ];
    let samples = calls.map(|call| call.encode(7, 1).concat());
    let again = |input: &[u8]| {
        RaftCall::decode(Bytes::copy_from_slice(input))
            .map(|(group, generation, call)| call.encode(group, generation).concat())
    };
    assert!(
        samples
            .iter()
            .all(|sample| again(sample).as_ref() == Some(sample))
    );
    trefoil_fuzz::run(Shape::Raw, &samples, |input| {
        again(input)
            .inspect(|bytes| assert_eq!(again(bytes).as_ref(), Some(bytes)))
            .is_some()
    });
}

#[test]
fn fuzz_raft_replies() {
    let replies = [
        RaftReply::Done(Some("full".into())),
        RaftReply::Awaited,
        RaftReply::Conflict,
        RaftReply::Emptied(super::super::codec::Counter(2)),
        RaftReply::HigherVote(Vote::new(4, 2.into())),
        RaftReply::Voted(VoteResponse::new(
            Vote::new(4, 2.into()),
            Some(log_id(2, 4)),
            true,
        )),
        RaftReply::Disk("full".into()),
        RaftReply::Failed("stopped".into()),
    ];
    trefoil_fuzz::run(
        Shape::Raw,
        &replies.map(|reply| encode(&reply).concat()),
        |input| {
            let reply = decode::<RaftReply>(Bytes::copy_from_slice(input));
            reply
                .inspect(|reply| assert_eq!(encode(reply).concat(), input))
                .is_some()
        },
    );
}

#[test]
fn fuzz_checkpoint_marks() {
    assert_eq!(decode_mark(encode_mark(&position())), Some(position()));
    trefoil_fuzz::run(Shape::Raw, &[encode_mark(&position())], |input| {
        let position = decode_mark(Bytes::copy_from_slice(input));
        position
            .inspect(|read| assert_eq!(decode_mark(encode_mark(read)).as_ref(), Some(read)))
            .is_some()
    });
}
