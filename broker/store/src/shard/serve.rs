//! Answers the calls of other stores.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::command::Bundle;
use super::peers::{CALL, ShardCall};
use super::read::{MAX_REMOTE_WAIT, Read};
use super::{LEADER_TIME, RunningReplica, Shard, no_majority};
use crate::consensus::RaftRefusal;
use crate::{Error, Pieces};
use trefoil_log::codec::{Wire, WireReader, WireWriter};

/// The shard, the call, and a proposal's bundle.
pub(super) fn parse(request: Bytes) -> Option<(usize, ShardCall, Option<Bundle>)> {
    let mut reader = WireReader::new(request);
    reader.number().filter(|first| *first == u64::from(CALL))?;
    let (shard, call) = reader.get()?;
    let bundle = match call {
        ShardCall::Propose => Some(reader.last()?),
        _ => reader.last().map(|()| None)?,
    };
    Some((shard, call, bundle))
}

pub(super) fn refuse(error: Error) -> BoxFuture<'static, Pieces> {
    reply(ready(Err::<(), _>(error)))
}

fn reply<T: Wire>(
    answer: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> BoxFuture<'static, Pieces> {
    Box::pin(async {
        let answer = answer.await;
        WireWriter::default().put(&answer).finish()
    })
}

/// Raft's waits have no deadline of their own.
async fn bounded<T>(wait: impl Future<Output = Result<T, RaftRefusal>>) -> Result<T, Error> {
    Ok(timeout(LEADER_TIME, wait)
        .await
        .map_err(|_| no_majority())??)
}

impl Shard {
    /// A proposal takes its place in order before this returns.
    pub fn serve(
        self: &Arc<Self>,
        call: ShardCall,
        bundle: Option<Bundle>,
    ) -> BoxFuture<'static, Pieces> {
        let RunningReplica { replica, group, .. } = match self.local() {
            Ok(local) => local,
            Err(error) => return refuse(error),
        };
        let shard = self.clone();
        match call {
            ShardCall::Propose => {
                bundle.map_or_else(|| refuse(no_majority()), |it| reply(self.propose(it)))
            }
            ShardCall::Leader => reply(ready(Ok(self.known_leader()))),
            ShardCall::Receipt => reply(ready(self.receipt())),
            ShardCall::ReadIndex => reply(async move { bounded(group.read_index()).await }),
            ShardCall::Synced(index) => {
                reply(async move { bounded(group.synced_everywhere(index)).await })
            }
            ShardCall::Read(partition, (start, (limits, wait))) => reply(async move {
                let mut read = Read::new(partition, (start, (limits, wait.min(MAX_REMOTE_WAIT))));
                let is_leader = shard.known_leader() == Some(shard.peers.me);
                shard.read_here(&mut read, is_leader).await
            }),
            ShardCall::Find(partition, query) => {
                reply(async move { shard.find_here(partition, query).await })
            }
            ShardCall::Cleaned(partition) => reply(ready(
                replica
                    .logs
                    .get(partition)
                    .map(|it| it.segments.cleaned().1.before),
            )),
            ShardCall::Pull {
                partition,
                offset,
                cleaned,
            } => reply(async move { replica.read_whole(partition, (offset, cleaned)).await }),
            ShardCall::Ledger { offer, position } => {
                reply(ready(replica.offers.lock().piece(offer, position)))
            }
        }
    }
}
