//! The way in for every change of a shard, and the levels of acknowledgement.

use std::future::ready;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::slice::from_ref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use trefoil_log::{Acks, Records};

use super::command::{Bundle, Operation};
use super::peers::ShardCall;
use super::queued::{QueueCharge, QueuedWrite};
use super::{LEADER_TIME, RETRY_TIME, Room, Shard, no_majority, no_room, stopped};
use crate::consensus::{LargePiece, MAX_COMMAND};
use crate::{Error, OnLoss, Partition, Pending};
use trefoil_log::codec::WireWriter;

/// Leaves room for the rest of a bundle.
const MAX_WRITE_BYTES: usize = MAX_COMMAND - (2 << 20);
/// Writers that wait for nothing cannot bound their writes. Beyond this they wait for the leader.
const ARRIVAL_BYTES: usize = 8 << 20;
const MAX_QUEUED_BYTES: usize = 256 << 20;

impl Shard {
    /// A write that waits for a majority, and has no offset.
    pub fn commit(self: &Arc<Self>, operation: Operation, patience: Duration) -> Pending<()> {
        Box::pin((self.write(operation, Acks::Quorum, patience, None)).map_ok(drop))
    }

    /// Queued before this returns. `on_loss` gets the error if the write fails after an answer that
    /// did not wait for the commit.
    pub fn write(
        self: &Arc<Self>,
        operation: Operation,
        acks: Acks,
        patience: Duration,
        on_loss: Option<OnLoss>,
    ) -> Pending<Option<u64>> {
        let (bytes, queued_bytes) = (operation.size(), self.queued_bytes.load(Ordering::Relaxed));
        if let Err(error) = self.check_size(bytes) {
            return Box::pin(ready(Err(error)));
        }
        let is_answered =
            acks == Acks::Arrival && queued_bytes < ARRIVAL_BYTES && self.has_leader();
        let (answer, answered) = oneshot::channel();
        let write = QueuedWrite {
            operation,
            charge: QueueCharge::new(bytes, &self.queued_bytes),
            queued: Instant::now(),
            patience,
            is_hasty: !acks.promises_storage(),
            answer: (!is_answered).then_some(answer),
            on_loss,
        };
        if self.writes.send(write).is_err() {
            return Box::pin(ready(Err(stopped())));
        }
        if is_answered {
            return Box::pin(ready(Ok(None)));
        }
        let committed = async { answered.await.unwrap_or_else(|_| Err(stopped())) };
        if acks != Acks::All {
            return Box::pin(async { Ok(committed.await?.map(|committed| committed.offset)) });
        }
        let shard = self.clone();
        self.context.start(async move {
            let committed = committed.await?.ok_or_else(stopped)?;
            let synced = timeout(
                patience.max(LEADER_TIME),
                shard.synced_everywhere(committed.index),
            );
            let text = "the write is stored on a majority, but not every replica has confirmed it";
            synced.await.map_err(|_| Error::Unavailable(text.into()))?;
            Ok(Some(committed.offset))
        })
    }

    fn check_size(&self, bytes: usize) -> Result<(), Error> {
        if bytes > MAX_WRITE_BYTES {
            let text = format!("one write may take at most {} MiB", MAX_WRITE_BYTES >> 20);
            return Err(Error::Invalid(text));
        }
        if self.queued_bytes.load(Ordering::Relaxed) + bytes > MAX_QUEUED_BYTES {
            let text = "too many writes are waiting for the partition's leader";
            return Err(Error::Unavailable(text.into()));
        }
        Ok(())
    }

    /// Fails if an append of this size is bound to.
    pub fn check_writable(&self, bytes: usize) -> Result<(), Error> {
        if self.is_majority_full.load(Ordering::Relaxed) {
            return Err(no_room());
        }
        if self.has_given_up.load(Ordering::Relaxed) && self.leader.borrow().is_none() {
            return Err(no_majority());
        }
        self.check_size(bytes)
    }

    fn has_leader(&self) -> bool {
        let leader = *self.leader.borrow();
        leader.is_some_and(|leader| leader != self.peers.me || self.receipt().is_ok())
    }

    /// Succeeds if a bundle that comes now gets into the log of a leader that a majority follows.
    pub fn receipt(&self) -> Result<(), Error> {
        (self.has_room() && self.has_majority())
            .then_some(())
            .ok_or_else(no_majority)
    }

    fn has_room(&self) -> bool {
        self.context.room() != Room::Full && !self.is_majority_full.load(Ordering::Relaxed)
    }

    async fn synced_everywhere(&self, index: u64) {
        loop {
            let leader = *self.leader.borrow();
            let synced = match (leader, self.local()) {
                (Some(leader), _) if leader != self.peers.me => self
                    .peers
                    .ask::<()>(leader, ShardCall::Synced(index), LEADER_TIME)
                    .await
                    .is_ok(),
                (_, Ok(local)) => local.group.synced_everywhere(index).await.is_ok(),
                _ => false,
            };
            if synced {
                return;
            }
            sleep(RETRY_TIME).await;
        }
    }

    /// At the leader: stamps a bundle with the time, and queues it in Raft's log.
    pub fn propose(&self, mut bundle: Bundle) -> Pending<(u64, Bytes)> {
        let Ok(local) = self.local() else {
            return Box::pin(ready(Err(no_majority())));
        };
        if !self.has_room() {
            // The bundle still goes into the log: it keeps its turn, its other operations take
            // effect, and if it is a repeat it gets its first answer.
            let appends = bundle.operations.iter_mut().filter(|it| it.is_append());
            appends.for_each(|it| *it = Operation::Skip);
        }
        let pieces = WireWriter::default()
            .put(&self.context.host.unix_ns())
            .put(&bundle)
            .finish();
        let large = large_pieces(&bundle, &pieces, self.context.thresholds.bulk_bytes);
        let applied = local.group.propose_large(pieces, large);
        Box::pin(async {
            let applied = applied.await?;
            Ok((applied.index, applied.answer))
        })
    }
}

/// Writing once costs a second sync. A writer of small messages, which has few bytes in flight,
/// loses more by that wait than by the second write, unless its batch is several times as large.
fn is_bulky(records: &Records, least_bytes: usize) -> bool {
    let bytes = records.bytes().len();
    bytes >= least_bytes
        && (bytes / records.count().max(1) >= least_bytes / 4 || bytes >= 8 * least_bytes)
}

/// The records that an operation stores, each with its partitions.
fn records_of(operation: &Operation) -> impl Iterator<Item = (&[Partition], &Records)> {
    let (whole, restored) = match operation {
        Operation::Append(it) => (Some((from_ref(&it.partition), &it.records)), None),
        Operation::Copy(it) => (Some((&it.partitions[..], &it.records)), None),
        Operation::Restore(partition, page) => (
            None,
            Some(
                page.batches
                    .iter()
                    .map(|it| (from_ref(partition), &it.records)),
            ),
        ),
        _ => (None, None),
    };
    whole.into_iter().chain(restored.into_iter().flatten())
}

/// The bulk file for these records, if they are worth one.
fn bulk_owner(
    partitions: &[Partition],
    records: &Records,
    least_bytes: usize,
) -> Option<(u64, u32)> {
    if let [only] = partitions {
        return is_bulky(records, least_bytes).then_some((only.topic.0, only.number));
    }
    let bytes = records.bytes().len();
    let saves_much = bytes >= least_bytes / 8 && bytes * partitions.len() >= 8 * least_bytes;
    // A file for each set of partitions, so that one which is not read keeps no others' messages.
    let set = || BuildHasherDefault::<DefaultHasher>::default().hash_one(partitions);
    (saves_much || is_bulky(records, least_bytes)).then(|| (set(), u32::MAX - 1))
}

/// The pieces of an encoded bundle that are the records of a large append.
fn large_pieces(bundle: &Bundle, pieces: &[Bytes], least_bytes: usize) -> Vec<LargePiece> {
    let mut pieces = (0..).zip(pieces);
    let large =
        bundle
            .operations
            .iter()
            .flat_map(records_of)
            .filter_map(|(partitions, records)| {
                let owner = bulk_owner(partitions, records, least_bytes)?;
                let mut rest = pieces.clone();
                let (position, _) =
                    rest.find(|(_, piece)| std::ptr::eq(&***piece, &**records.bytes()))?;
                pieces = rest;
                Some(LargePiece { position, owner })
            });
    large.collect()
}
