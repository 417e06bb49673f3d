//! Makes Raft's calls to other stores.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{self, BoxFuture};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::applier::Applier;
use super::calls::{RaftCall, RaftReply, can_hold, empty_append};
use super::codec::decode;
use super::replica_id::ReplicaId;
use super::types::{Snapshot, Types, Vote};
use super::{GroupId, Transport};
use crate::{Lane, StoreId};

/// Appends in flight to one follower. What comes meanwhile is gathered into the next.
const WINDOW: usize = 4;
const APPEND_PATIENCE: Duration = Duration::from_secs(10);
/// Raft sends no heartbeat while the last one is unanswered.
const CONTROL_PATIENCE: Duration = Duration::from_secs(2);
/// How long news of a commit waits for entries to travel with, unless readers wait for it.
const COMMIT_LINGER: Duration = Duration::from_millis(1);
const VOTE_RETRY: Duration = Duration::from_millis(40);

type AppendEntries = AppendEntriesRequest<Types>;
type RpcResult<T> = Result<T, RPCError<Types>>;

/// What followers last said was wrong with their disks.
pub(super) type Troubles = Arc<Mutex<BTreeMap<u64, String>>>;

/// The generations that stores have named, when a replica was called that they had emptied.
pub(super) type KnownGenerations = Arc<Mutex<BTreeMap<StoreId, u64>>>;

/// One group's way to its peers.
#[derive(Clone)]
pub(super) struct RaftPeers {
    pub group: GroupId,
    pub transport: Arc<dyn Transport>,
    pub applier: Applier,
    pub troubles: Troubles,
    pub generations: KnownGenerations,
}

/// One group's way to one peer.
pub(super) struct ReplicaClient {
    network: RaftPeers,
    to: ReplicaId,
    /// Heartbeats have a link of their own.
    lane: Lane,
    /// Whether the peer last said that it has waiting readers.
    has_readers: Arc<AtomicBool>,
}

impl RaftPeers {
    fn client(&self, to: ReplicaId, lane: Lane) -> ReplicaClient {
        ReplicaClient {
            network: self.clone(),
            to,
            lane,
            has_readers: Arc::default(),
        }
    }
}

impl RaftNetworkFactory<Types> for RaftPeers {
    type Network = ReplicaClient;

    async fn new_client(&mut self, to: ReplicaId, _: &EmptyNode) -> ReplicaClient {
        self.client(to, Lane::Data)
    }

    async fn new_heartbeat_client(&mut self, to: ReplicaId, _: &EmptyNode) -> ReplicaClient {
        self.client(to, Lane::Urgent)
    }
}

fn failure(text: impl Into<String>) -> Unreachable<Types> {
    Unreachable::new(&io::Error::other(text.into()))
}

fn silence() -> RPCError<Types> {
    failure("the store did not answer in time").into()
}

fn unwanted(reply: RaftReply) -> Unreachable<Types> {
    match reply {
        RaftReply::Disk(text) | RaftReply::Failed(text) => failure(text),
        RaftReply::Emptied(_) => failure("the replica has been emptied"),
        _ => failure("the reply does not fit the call"),
    }
}

impl ReplicaClient {
    /// Queued before it returns.
    fn call(&self, lane: Lane, call: &RaftCall) -> impl Future<Output = RaftReply> + use<> {
        let (network, to) = (&self.network, self.to.store);
        let (troubles, generations) = (network.troubles.clone(), network.generations.clone());
        let request = call.encode(network.group, self.to.generation);
        network
            .transport
            .call(to, lane, request)
            .map(move |answer| {
                let reply = match answer.map(decode) {
                    Ok(Some(reply)) => reply,
                    Ok(None) => RaftReply::Failed("the reply is malformed".into()),
                    Err(_) => RaftReply::Failed("the store cannot be reached".into()),
                };
                match &reply {
                    RaftReply::Done(Some(why)) | RaftReply::Disk(why) => {
                        _ = troubles.lock().insert(to.0, why.clone())
                    }
                    RaftReply::Emptied(generation) => {
                        _ = generations.lock().insert(to, generation.0)
                    }
                    _ => _ = troubles.lock().remove(&to.0),
                }
                reply
            })
    }

    fn append(
        &self,
        request: AppendEntries,
    ) -> impl Future<Output = RpcResult<AppendResult<Types>>> + use<> {
        let previous = request.prev_log_id;
        let last = (request.entries.last()).map_or(previous, |entry| Some(entry.log_id));
        let (call, patience) = match self.lane {
            Lane::Urgent => (RaftCall::Heartbeat(request), CONTROL_PATIENCE),
            Lane::Data => (RaftCall::Append(request), APPEND_PATIENCE),
        };
        let has_readers = self.has_readers.clone();
        let reply = (self.call(self.lane, &call))
            .inspect(move |reply| has_readers.store(matches!(reply, RaftReply::Awaited), Relaxed));
        timeout(patience, reply).map(move |reply| match (reply, previous) {
            (Ok(RaftReply::Done(_) | RaftReply::Awaited), _) => Ok(Ok(last)),
            (Ok(RaftReply::Conflict), Some(log_id)) => {
                Ok(Err(AppendError::Conflict { log_id, hint: None }))
            }
            (Ok(RaftReply::HigherVote(vote)), _) => Ok(Err(AppendError::HigherVote(vote))),
            (Ok(other), _) => Err(unwanted(other).into()),
            (Err(_), _) => Err(silence()),
        })
    }

    /// Keeps asking until Raft gives up, since a new group starts on each store at its own time.
    async fn ask_for_vote(
        &self,
        call: RaftCall,
        option: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        let asking = async {
            loop {
                match self.call(Lane::Urgent, &call).await {
                    RaftReply::Voted(response) => return response,
                    _ => sleep(VOTE_RETRY).await,
                }
            }
        };
        let response = timeout(option.hard_ttl(), asking).await;
        response.map_err(|_| failure("the store did not vote in time").into())
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
    ) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        // A manifest takes work, which is wasted on a store that is down or full.
        let greeted = self.call(Lane::Urgent, &RaftCall::Heartbeat(empty_append(vote)));
        let mut reply = timeout(APPEND_PATIENCE, greeted)
            .await
            .map_err(|_| failure("the store is silent"))?;
        if matches!(reply, RaftReply::Done(None)) {
            let manifest = self.network.applier.manifest().await;
            let (position, manifest) = manifest
                .filter(|(position, _)| can_hold(&vote, position.last_log_id))
                .ok_or_else(|| failure("this store no longer leads"))?;
            let install = RaftCall::Install(vote, position, manifest);
            reply = self.call(Lane::Data, &install).await;
            if matches!(reply, RaftReply::Done(_)) {
                return Ok(SnapshotResponse::new(vote));
            }
        }
        match reply {
            RaftReply::HigherVote(higher) => Ok(SnapshotResponse::new(higher)),
            other => Err(unwanted(other)),
        }
    }
}

/// Drops an append that only tells of a commit if another follows at once, which tells it too.
fn without_needless<S>(
    requests: S,
    is_urgent: &AtomicBool,
) -> impl Stream<Item = AppendEntries> + Send
where
    S: Stream<Item = AppendEntries> + Send + Unpin,
{
    stream::unfold(requests.fuse(), move |mut requests| async move {
        let mut request = requests.next().await?;
        let mut linger = None;
        while request.entries.is_empty() {
            let lingering = async {
                if !is_urgent.load(Relaxed) {
                    linger
                        .get_or_insert_with(|| Box::pin(sleep(COMMIT_LINGER)))
                        .await;
                }
            };
            request = tokio::select! {
                biased;
                next = requests.next() => match next {
                    Some(next) => next,
                    None => break,
                },
                () = lingering => break,
            };
        }
        Some((request, requests))
    })
}

impl RaftNetworkV2<Types> for ReplicaClient {
    type SnapshotData = ();

    async fn append_entries(
        &mut self,
        request: AppendEntries,
        _: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        self.append(request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntries> + Send + Unpin + 'static,
    {
        let this = &*self;
        let results =
            without_needless(requests, &this.has_readers).map(|request| this.append(request));
        future::ready(Ok(results.buffered(WINDOW).boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.ask_for_vote(RaftCall::Vote(request), option).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.ask_for_vote(RaftCall::PreVote(request), option).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            response = self.send_snapshot(vote) => Ok(response?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let reply = self.call(Lane::Urgent, &RaftCall::Transfer(request));
        match (timeout(CONTROL_PATIENCE, reply).await).map_err(|_| silence())? {
            RaftReply::Done(_) => Ok(Ok(())),
            other => Err(unwanted(other).into()),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        let pauses = [10, 20, 50, 100].into_iter().chain(std::iter::repeat(200));
        Some(Backoff::new(pauses.map(Duration::from_millis)))
    }
}
