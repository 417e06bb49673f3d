//! One broker's part of the storage cluster. Any store takes any request, and routes it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;
use trefoil_log::{Append, KeyQuery, Limits, Lookup, Page, Start};
use trefoil_proto::settings::SettingsChange;

use crate::cluster::Local;
use crate::shard::Shards;
use crate::supervisor::Supervisor;
use crate::{
    Capture, Cluster, Config, Contents, Epoch, Error, Health, Host, LoadedTable, OnLoss, Partition,
    PeerId, Pending, Pieces, Placement, RecoveryPlan, RowEdit, Settings, StoreId, StoredDefinition,
    TableVersion, Topic, TopicKey,
};

/// A handle, cheap to clone. Until storage is founded or joined it has no file and no thread.
#[derive(Clone)]
pub struct Store {
    local: Arc<Local>,
    /// Ends the store's tasks with its last handle.
    _running: Arc<DropGuard>,
}

impl Store {
    /// Opens the data folder if there is one, and tells the host of its topics before answering.
    pub fn open(config: Config, host: Arc<dyn Host>) -> Pending<Self> {
        Box::pin(async move {
            let local = Supervisor::new(host.clone())
                .watch(Local::open(config, host))
                .await?;
            let _running = Arc::new(local.end.clone().drop_guard());
            Ok(Self { local, _running })
        })
    }

    /// Completes once this broker knows the cluster's topics, or has found that it cannot for now.
    pub fn ready(&self) -> Pending<()> {
        self.detach(|local| local.ready().map(Ok))
    }

    /// Answers a peer's [`Host::call`]. Requests take effect in the order in which they are passed in.
    pub fn answer(&self, from: PeerId, request: Bytes) -> BoxFuture<'static, Pieces> {
        self.local.answer(from, request)
    }

    /// Creates a topic, founding storage if need be, and says whether it is new. It answers once
    /// every reachable broker's host has been told.
    pub fn create_capturing(
        &self,
        id: &str,
        settings: Settings,
        capture: Capture,
    ) -> Pending<(Arc<Topic>, bool)> {
        let id = id.to_owned();
        self.detach(|local| async move { local.create(&id, settings, capture).await })
    }

    #[cfg(test)]
    pub(crate) fn create(&self, id: &str, settings: Settings) -> Pending<(Arc<Topic>, bool)> {
        self.create_capturing(id, settings, Capture::default())
    }

    /// Changes a topic's settings. It answers once every reachable broker's host has been told.
    pub fn alter(
        &self,
        topic: TopicKey,
        change: SettingsChange,
        capture: Option<Capture>,
    ) -> Pending<()> {
        self.detach(|local| async move { local.alter(topic, change, capture).await })
    }

    /// Deletes a topic with its table. It answers once every reachable broker's host has been told.
    pub fn delete(&self, topic: TopicKey) -> Pending<()> {
        self.detach(|local| async move { local.delete(topic).await })
    }

    /// Sets and removes definitions, all or none, founding storage if need be. It answers once
    /// every reachable broker's host has been told.
    pub fn define(&self, definitions: Vec<StoredDefinition>) -> Pending<()> {
        self.detach(|local| async move { local.define(definitions).await })
    }

    /// Completes once all that the host has been told of holds at every broker with a [`Lease`](crate::Lease).
    /// A create or a define waits for that itself; this is for one who finds it made already.
    pub fn enforce(&self) -> BoxFuture<'static, ()> {
        let member = self.local.member();
        Box::pin(async move {
            if let Ok(member) = member {
                member.enforce_known().await;
            }
        })
    }

    /// How often the write-ahead log has been synced.
    pub fn sync_count(&self) -> u64 {
        self.local.member().map_or(0, |it| it.sync_count())
    }

    /// Appends, and answers with the first offset unless the level of acknowledgement gives none.
    ///
    /// It is queued before this returns. Appends to one partition are stored in that order, and once
    /// each, even if the store has to try again with a new leader. The caller bounds what is queued.
    /// `on_loss` gets the error if the append fails after it has been answered.
    pub fn append(
        &self,
        to: Partition,
        append: Append,
        on_loss: Option<OnLoss>,
    ) -> Pending<Option<u64>> {
        self.in_shards(|shards| shards.append(to, append, on_loss))
    }

    /// Likewise for several partitions, of which those in one shard share one copy of large records.
    /// Each shard stores them in all of its partitions or none, and knows a repeat by its producer alone.
    pub fn copy(
        &self,
        to: &[Partition],
        append: &Append,
        on_loss: impl Fn() -> Option<OnLoss>,
    ) -> Pending<()> {
        self.in_shards(|shards| shards.copy(to, append, on_loss))
    }

    /// Fails if an append of so many bytes is known to fail.
    pub fn check_writable(&self, partition: Partition, bytes: usize) -> Result<(), Error> {
        self.local.member()?.shards.check_writable(partition, bytes)
    }

    /// Reads committed messages, waiting up to `wait` while there are none. A read that gives
    /// fewer than its limits allow, or finds `Latest`, has seen all that was acknowledged before it
    /// began, as long as a leader can be reached. Dropping the answer ends the wait.
    pub fn read(
        &self,
        partition: Partition,
        start: Start,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Page> {
        self.in_shards(|shards| shards.read(partition, (start, (limits, wait))))
    }

    /// Waits a few seconds for messages. It is cheaper than a read, and may lack the newest.
    pub fn follow(&self, partition: Partition, offset: u64, limits: Limits) -> Pending<Page> {
        self.in_shards(|shards| shards.follow(partition, offset, limits))
    }

    /// Where these keys were last written in a partition, counting all that was acknowledged before.
    pub fn find(&self, partition: Partition, query: KeyQuery) -> Pending<Lookup> {
        self.in_shards(|shards| shards.find(partition, query))
    }

    /// Removes the messages before `offset`.
    pub fn trim(&self, partition: Partition, offset: u64) -> Pending<()> {
        self.in_shards(|shards| shards.trim(partition, offset))
    }

    /// Where a partition is, as far as is known here. The leader of partition 0 is its topic's home.
    pub fn placement(&self, partition: Partition) -> Placement {
        let member = self.local.member().ok();
        member
            .and_then(|member| member.placement(partition))
            .unwrap_or_default()
    }

    /// This broker, and then the members of its cluster that it can reach.
    pub fn reachable(&self) -> Vec<(StoreId, crate::RunningStore)> {
        self.local.reachable()
    }

    /// Changes whenever a leader does.
    pub fn leaders(&self) -> watch::Receiver<u64> {
        self.local.leaders.subscribe()
    }

    /// The epoch in which this broker is the topic's home, if it is.
    pub fn epoch(&self, topic: TopicKey) -> Option<Epoch> {
        self.local.member().ok()?.shards.epoch(topic)
    }

    /// At the topic's home: its table, sorted, with every edit of earlier epochs. A table is a
    /// compacted log of its own, and so as safe as the messages.
    pub fn load_table(&self, topic: TopicKey) -> Pending<LoadedTable> {
        self.in_shards(|shards| shards.load_table(topic))
    }

    /// Edits the table, all or nothing. Queued before this returns.
    ///
    /// It is `Deposed` unless the table is still as `seen`. An edit that has failed may yet be
    /// committed, even after the next load, and the home must then load again.
    pub fn edit_table(
        &self,
        topic: TopicKey,
        seen: TableVersion,
        edits: Vec<RowEdit>,
    ) -> Pending<TableVersion> {
        self.in_shards(|shards| shards.edit_table(topic, seen, edits))
    }

    /// Fails while the cluster may have topics that the host has not been told of.
    pub fn check_current(&self) -> Result<(), Error> {
        if self.local.is_dormant() {
            return Ok(());
        }
        self.local.member()?.check_current()
    }

    /// Whether this broker belongs to a cluster.
    pub fn is_member(&self) -> bool {
        self.local.member().is_ok()
    }

    /// The cluster, once this broker belongs to one.
    pub fn cluster(&self) -> Option<Cluster> {
        Some(self.local.member().ok()?.status())
    }

    /// Founds storage with the brokers that are linked, even if they are no majority of those known.
    pub fn init(&self) -> Pending<()> {
        self.detach(|local| async move { local.init().await })
    }

    /// Moves a broker's replicas to others, and takes it out of the cluster.
    pub fn retire(&self, member: StoreId) -> Pending<()> {
        self.detach(|local| async move { local.retire(member).await })
    }

    /// How storage stands, as far as is known here.
    pub fn health(&self) -> Health {
        self.local.health()
    }

    /// The room that each topic takes in the shards that this broker leads.
    pub fn led_topics(&self) -> Vec<(String, u64)> {
        self.local
            .member()
            .map(|it| it.led_topics())
            .unwrap_or_default()
    }

    /// The metadata, with every change that was answered before. A seal hides nothing from this.
    pub fn contents(&self) -> Pending<Contents> {
        self.detach(|local| async move { local.contents().await })
    }

    /// Likewise, only the accounts.
    pub fn accounts(&self) -> Pending<crate::Accounts> {
        self.detach(|local| async move {
            let member = local.member()?;
            member.catch_up().await?;
            Ok(member.accounts())
        })
    }

    /// Sets and removes accounts, founding storage if need be, and answers once every reachable
    /// broker's host has been told. It is a `Conflict` if they are no longer of the given `version`.
    pub fn edit_accounts(&self, edits: Vec<RowEdit>, version: Option<u64>) -> Pending<()> {
        self.detach(|local| async move { local.edit_accounts(edits, version).await })
    }

    /// For so long, this broker orders no cleaning of a compacted log.
    pub fn pause_cleaning(&self, time: Duration) {
        self.local
            .member()
            .iter()
            .for_each(|it| it.shards.pause_cleaning(time));
    }

    /// Begins the restore that `seal` names, or goes on with it. The cluster must have no other data.
    pub fn seal(&self, seal: Bytes) -> Pending<()> {
        self.detach(|local| async move { local.seal(seal).await })
    }

    /// Adds to a sealed cluster. The topics get new keys, which the definitions have to name.
    pub fn restore(
        &self,
        seal: Bytes,
        topics: Vec<Topic>,
        definitions: Vec<StoredDefinition>,
    ) -> Pending<()> {
        self.detach(|local| async move { local.restore(seal, topics, definitions).await })
    }

    /// Makes a log end at `page.next`, with the batches at their own offsets and times. What it has
    /// already stays, but for all before `page.bounds.earliest`. Queued before this returns.
    pub fn restore_page(&self, partition: Partition, page: Page) -> Pending<()> {
        self.in_shards(|shards| shards.restore(partition, page))
    }

    /// Shows what is sealed to every broker's host, or `discards` it.
    pub fn unseal(&self, seal: Bytes, discards: bool) -> Pending<()> {
        self.detach(|local| async move { local.unseal(seal, discards).await })
    }

    /// Says what going on without the brokers that are down gives up, and does so if it `is_confirmed`.
    /// The cluster then has the [`RECOVERY_SEAL`](crate::RECOVERY_SEAL).
    pub fn recover(&self, is_confirmed: bool) -> Pending<RecoveryPlan> {
        self.detach(|local| async move { local.recover(is_confirmed).await })
    }

    /// Hands leadership on, writes a checkpoint and unlocks the folder.
    pub fn shutdown(&self) -> Pending<()> {
        let local = self.local.clone();
        let task = tokio::spawn(async move { local.shutdown().await });
        Box::pin(async move {
            task.await
                .map_err(|cause| Error::Unavailable(cause.to_string()))
        })
    }

    /// Orders a move that the cluster has no reason for.
    #[cfg(test)]
    pub(crate) fn place(&self, shard: u32, replicas: Vec<StoreId>) -> Pending<()> {
        self.detach(|local| async move { local.place(shard, replicas).await })
    }

    fn detach<T: Send + 'static, F>(&self, work: impl FnOnce(Arc<Local>) -> F) -> Pending<T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.local.detach(work(self.local.clone()))
    }

    fn in_shards<T: Send + 'static>(&self, act: impl FnOnce(&Shards) -> Pending<T>) -> Pending<T> {
        match self.local.member() {
            Ok(member) => act(&member.shards),
            Err(error) => Box::pin(async { Err(error) }),
        }
    }
}
