//! A store while it belongs to a cluster: its groups, and its way to the metadata's leader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::definitions::{StoredDefinitions, Touched};
use super::folder::Folder;
use super::grants::LeaseGrants;
use super::layout::ids;
use super::machine::MetadataMachine;
use super::metadata::{ACCOUNTS_CHANGED, Metadata, why_sealed};
use super::roster::Roster;
use super::{PATIENCE, RETRY_INTERVAL, ROUND_INTERVAL, is_majority, spawn_until, stopping};
use crate::config::Thresholds;
use crate::consensus::{Consensus, GroupHandle, GroupId, RaftRefusal};
use crate::schema::{
    Capture, Change, Charter, Command, Layout, Outcome, Reply, Request, ShardLayout, TopicRow,
};
use crate::shard::{ShardContext, Shards, TopicShards};
use crate::{
    Cluster, Error, Lease, Partition, Placement, ShardStatus, StoreId, StoreMember, Topic, TopicKey,
};

const METADATA_GROUP: GroupId = 0;

pub struct ClusterNode {
    pub(super) id: StoreId,
    pub(super) charter: Charter,
    pub(super) roster: Arc<Roster>,
    pub(super) consensus: Consensus,
    /// The metadata's.
    pub(super) group: GroupHandle,
    pub shards: Shards,
    /// As last announced.
    pub(super) layout: watch::Sender<Layout>,
    pub(super) is_stopping: AtomicBool,
    /// Why brokers with empty folders are kept waiting.
    pub(super) hindrance: watch::Sender<Option<String>>,
    pub(super) leases: LeaseGrants,
    has_caught_up: AtomicBool,
    pub(super) metadata: watch::Receiver<Metadata>,
    /// Why the host is not told of the topics, while that is so.
    pub(super) sealed: Mutex<Option<&'static str>>,
    /// The version of the accounts that it has.
    told_accounts: Mutex<Option<u64>>,
    /// The version of the metadata that the shards and the host have been told of.
    announced: watch::Sender<u64>,
    topics: Mutex<BTreeMap<u64, Arc<Topic>>>,
    definitions: Mutex<StoredDefinitions>,
    touched: Arc<Mutex<Touched>>,
    end: CancellationToken,
}

impl ClusterNode {
    pub(super) async fn start(
        (folder, thresholds): (&Folder, Thresholds),
        roster: &Arc<Roster>,
        (store, charter): (u64, Charter),
        (end, leaders): (CancellationToken, watch::Sender<u64>),
    ) -> Result<Arc<Self>, Error> {
        let runner = &folder.runner;
        let (mark, metadata) = match folder.run(Folder::read_checkpoint).await? {
            Some(saved) => (Some(saved.mark), Metadata::restore(saved.snapshot)),
            None => (None, Metadata::new(charter.layout.clone())),
        };
        let (id, disk) = (StoreId(store), folder.disk.clone());
        let consensus =
            Consensus::open(id, disk, runner.clone(), folder.wal(), roster.clone()).await?;
        roster.stamp_with(consensus.synced());
        if let Some(recovery) = &charter.recovery {
            let own = recovery.kept.iter().filter(|it| it.store == store);
            let replicas = own.flat_map(|it| {
                // One that was not running may be damaged, and then starts afresh.
                let last = it.generation + u64::from(it.voters.is_empty());
                (it.generation..=last).map(|generation| (it.group, generation))
            });
            consensus.go_on_alone(recovery.number, replicas);
        }
        let high_water = roster.view().high_water.clone();
        high_water.load(folder).await;
        let has_checkpoint = mark.is_some();
        let (state, metadata) = watch::channel(metadata);
        let touched = Arc::<Mutex<_>>::default();
        let machine = Box::new(MetadataMachine::new(state, touched.clone(), folder.clone()));
        let group = consensus.start(METADATA_GROUP, machine, mark).await?;
        let count = charter.layout.shards.len() as u32;
        let (host, disk) = (roster.host.clone(), folder.disk.clone());
        let context =
            ShardContext::new(host, disk, runner.clone(), folder.path.clone(), thresholds);
        let member = Arc::new(Self {
            shards: Shards::new(consensus.clone(), roster.clone(), context, count),
            roster: roster.clone(),
            layout: watch::Sender::default(),
            is_stopping: false.into(),
            hindrance: watch::Sender::default(),
            leases: LeaseGrants::default(),
            has_caught_up: false.into(),
            announced: watch::Sender::new(0),
            topics: Mutex::default(),
            definitions: Mutex::default(),
            touched,
            end,
            sealed: Mutex::default(),
            told_accounts: Mutex::new(has_checkpoint.then_some(u64::MAX)),
            id,
            charter,
            consensus,
            group,
            metadata,
        });
        member.announce();
        if let Err(error) = member.start_groups().await {
            member.stop().await;
            member.withdraw_topics();
            return Err(error);
        }
        let end = &member.end;
        spawn_until(end, member.clone().keep_announcing());
        spawn_until(end, member.clone().catch_up_once());
        spawn_until(end, member.clone().keep_checkpoint_fresh());
        spawn_until(end, member.clone().relay_leaders(leaders));
        spawn_until(end, member.clone().control());
        spawn_until(end, member.clone().report_waiting());
        spawn_until(end, high_water.keep_saved(folder.clone()));
        spawn_until(end, member.clone().watch_fitness());
        (0..count).for_each(|number| spawn_until(end, member.clone().tend(number)));
        Ok(member)
    }

    /// The checkpoint of the metadata may be older than a replica, so all on disk start too.
    async fn start_groups(&self) -> Result<(), Error> {
        self.initialize(&self.group, &self.charter.founders())
            .await?;
        let on_disk = self.shards.on_disk().await?;
        for (number, shard) in (0..).zip(self.layout().shards) {
            if shard.holders.contains(&self.id.0) || on_disk.contains(&number) {
                // `tend` tries again, and reports the cause.
                self.start_replica(number).await.ok();
            }
        }
        Ok(())
    }

    pub(super) async fn stop(&self) {
        self.end.cancel();
        // This stops the metadata's group too.
        self.shards.shutdown().await;
    }

    pub(super) fn layout(&self) -> Layout {
        self.layout.borrow().clone()
    }

    pub(super) fn version(&self) -> u64 {
        self.metadata.borrow().version
    }

    pub fn accounts(&self) -> crate::Accounts {
        self.metadata.borrow().accounts()
    }

    pub(super) fn has_topic(&self, topic: TopicKey) -> bool {
        self.metadata.borrow().topics.contains_key(&topic.0)
    }

    async fn keep_announcing(self: Arc<Self>) {
        let mut metadata = self.metadata.clone();
        while metadata.changed().await.is_ok() {
            self.announce();
        }
    }

    fn announce(&self) {
        let metadata = self.metadata.borrow();
        let (version, layout) = (metadata.version, metadata.layout.clone());
        let routes = metadata.topics.values().map(|row| {
            let route = TopicShards {
                first_shard: row.first_shard,
                settings: row.settings(),
                has_grown: !row.former_partitions.is_empty(),
            };
            (TopicKey(row.key), route)
        });
        self.shards
            .set_topics(TopicKey(metadata.highest_key), routes);
        let is_recovering = layout.recoveries < self.charter.revision().0;
        let sealed =
            (is_recovering || metadata.seal.is_some()).then(|| why_sealed(metadata.seal.as_ref()));
        let hidden = Metadata::default();
        let shown = if sealed.is_some() {
            &hidden
        } else {
            &*metadata
        };

        let mut told = self.topics.lock();
        let is_told = |row: &&TopicRow| {
            let none = Capture::default();
            let now = (row.settings(), row.capture.as_ref().unwrap_or(&none));
            (told.get(&row.key)).is_some_and(|it| (it.settings, &it.capture) == now)
        };
        let created: Vec<_> = (shown
            .topics
            .values()
            .filter(|it| !is_told(it))
            .map(TopicRow::topic))
        .collect();
        let gone = told.extract_if(.., |key, _| !shown.topics.contains_key(key));
        let deleted: Vec<_> = gone.map(|(_, topic)| topic).collect();
        told.extend(created.iter().map(|topic| (topic.key.0, topic.clone())));
        let was_sealed = std::mem::replace(&mut *self.sealed.lock(), sealed);
        let touched = self
            .touched
            .lock()
            .replace(Default::default())
            .filter(|_| was_sealed == sealed);
        let defined = self.definitions.lock().follow(&shown.definitions, touched);
        drop((told, metadata));
        if was_sealed != sealed {
            // Ahead of the topics, so that the host does not take them for deleted.
            self.tell_host(Lease::Awaited);
        }
        self.announce_accounts();

        if *self.layout.borrow() != layout {
            for (number, shard) in (0..).zip(&layout.shards) {
                (self.shards).set_replicas(number, ids(&shard.holders).into_iter().collect());
            }
            if self.layout.borrow().retired != layout.retired {
                self.leases.note_retirement();
            }
            self.roster.set_layout(&layout);
            self.layout.send_replace(layout);
        }
        if !(deleted.is_empty() && created.is_empty()) {
            self.roster.host.topics_changed(&deleted, &created);
        }
        if !defined.is_empty() {
            self.roster.host.definitions_changed(&defined);
        }
        self.announced.send_replace(version);
    }

    /// A store that replays the log from its start would bring back users that have been removed.
    fn announce_accounts(&self) {
        let (mut told, metadata) = (self.told_accounts.lock(), self.metadata.borrow());
        let version = Some(metadata.accounts_version);
        let is_known = told.is_some() || self.has_caught_up.load(Relaxed);
        if !is_known {
            self.roster.host.accounts_awaited(true);
        } else if *told != version {
            *told = version;
            let accounts = metadata.accounts();
            drop(metadata);
            self.roster.host.accounts_changed(accounts);
        }
    }

    pub(super) fn withdraw_topics(&self) {
        let told = std::mem::take(&mut *self.topics.lock());
        let deleted: Vec<_> = told.into_values().collect();
        self.roster.host.topics_changed(&deleted, &[]);
        let removed = self
            .definitions
            .lock()
            .follow(&StoredDefinitions::default(), None);
        self.roster.host.definitions_changed(&removed);
    }

    /// A broker that restarts without a majority knows only the topics in its checkpoint.
    async fn keep_checkpoint_fresh(self: Arc<Self>) {
        let mut metadata = self.metadata.clone();
        while metadata.changed().await.is_ok() {
            self.group.checkpoint().await.ok();
            // It is written whole, so a large one is written less often.
            let mebibytes = {
                let now = metadata.borrow();
                (now.definitions.bytes() + now.accounts.bytes()) >> 20
            };
            sleep(ROUND_INTERVAL + Duration::from_secs(mebibytes as u64)).await;
        }
    }

    /// A leader also comes and goes with the link to it.
    async fn relay_leaders(self: Arc<Self>, relay: watch::Sender<u64>) {
        let (mut leaders, mut view) = (self.shards.leaders(), self.roster.view.subscribe());
        loop {
            relay.send_modify(|count| *count += 1);
            tokio::select! {
                biased;
                Ok(()) = leaders.changed() => {}
                Ok(()) = view.changed() => {}
                else => return,
            }
        }
    }

    /// Waits until the host has been told of everything up to `index`.
    pub(super) async fn reach(&self, index: u64) -> Result<(), Error> {
        self.group.applied(index).await?;
        let version = self.version();
        let mut announced = self.announced.subscribe();
        let reached = async { announced.wait_for(|told| *told >= version).await.is_ok() };
        let reached = self.end.run_until_cancelled(reached).await;
        reached.map(drop).ok_or_else(stopping)
    }

    /// Waits for all that was committed before now, and gives its index.
    pub async fn catch_up(&self) -> Result<u64, Error> {
        let index = self.consult(Request::ReadIndex(())).await?.index;
        if !self.has_caught_up.swap(true, Relaxed) {
            self.announce_accounts();
        }
        Ok(index)
    }

    async fn catch_up_once(self: Arc<Self>) {
        while self.catch_up().await.is_err() {
            sleep(ROUND_INTERVAL).await;
        }
    }

    pub fn sync_count(&self) -> u64 {
        self.consensus.syncs().0
    }

    /// Fails while topics may have been created that this store has not heard of.
    pub fn check_current(&self) -> Result<(), Error> {
        if let Some(why) = *self.sealed.lock() {
            return Err(Error::Unavailable(why.into()));
        }
        let up = self.roster.view().up();
        let status = self.group.status().borrow().clone();
        // A leader that is cut off takes itself for the leader still.
        let is_led = status.leader.is_some_and(|leader| up.contains(&leader))
            && is_majority(status.voters.intersection(&up).count(), status.voters.len());
        match self.has_caught_up.load(Relaxed) && is_led {
            true => Ok(()),
            false => Err(self.no_majority()),
        }
    }

    /// The change may be applied more than once.
    pub(super) async fn change(&self, change: Change) -> Result<Reply, Error> {
        let change = Some(change);
        let reply = self.consult(Request::Propose(Command { change })).await?;
        match reply.outcome.refusal {
            Some(refusal) if refusal == ACCOUNTS_CHANGED => Err(Error::Conflict),
            Some(refusal) if Some(&*refusal) == *self.sealed.lock() => {
                Err(Error::Unavailable(refusal))
            }
            Some(refusal) => Err(Error::Invalid(refusal)),
            None => Ok(reply),
        }
    }

    /// Asks the metadata's leader, whoever that is or becomes, and catches up with its answer.
    pub(super) async fn consult(&self, request: Request) -> Result<Reply, Error> {
        let mut status = self.group.status();
        let asking = async {
            loop {
                let leader = status.borrow_and_update().leader;
                let deposed = async { status.wait_for(|now| now.leader != leader).await.is_ok() };
                let reply = tokio::select! {
                    biased;
                    reply = self.ask(leader, request.clone()) => reply,
                    true = deposed => continue,
                };
                let Some(mut reply) = reply else {
                    let changed = timeout(RETRY_INTERVAL, status.changed()).await;
                    changed.ok().transpose().map_err(|_| stopping())?;
                    continue;
                };
                if let Some(fault) = reply.disk_fault.take() {
                    return Err(Error::Disk(fault));
                }
                return self.reach(reply.index).await.map(|()| reply);
            }
        };
        let answer = timeout(PATIENCE, self.end.run_until_cancelled(asking)).await;
        answer
            .map_err(|_| self.no_majority())?
            .ok_or_else(stopping)?
    }

    async fn ask(&self, leader: Option<StoreId>, request: Request) -> Option<Reply> {
        if leader? == self.id {
            return self.lead(request).await;
        }
        let peer = self.roster.peer_of(leader?)?;
        self.roster.ask(peer.id, request).await
    }

    /// Answers as the metadata's leader; `None` if this store is not, or no longer.
    pub(super) async fn lead(&self, request: Request) -> Option<Reply> {
        let mut reply = Reply::default();
        match request {
            Request::ReadIndex(()) => reply.index = self.group.read_index().await.ok()?,
            Request::Lease(store) => {
                self.grant_lease(store)?;
                reply.index = self.group.read_index().await.ok()?;
            }
            Request::Release(store) => {
                self.group.read_index().await.ok()?;
                self.forget_lease(store);
            }
            Request::Holders(()) => {
                self.reach(self.group.read_index().await.ok()?).await.ok()?;
                reply.holders = self.lease_holders();
            }
            Request::Propose(command) => {
                let command = vec![command.encode_to_vec().into()];
                match self.group.propose(command).await {
                    Ok(applied) => {
                        reply.index = applied.index;
                        reply.outcome = Outcome::decode(applied.answer).ok()?;
                    }
                    Err(RaftRefusal::Disk(fault)) => reply.disk_fault = Some(fault),
                    Err(RaftRefusal::Invalid(refusal)) => reply.outcome.refusal = Some(refusal),
                    Err(RaftRefusal::NotLeader(_) | RaftRefusal::Unknown) => return None,
                }
            }
            Request::Survey(()) => reply.logs = self.log_ends(),
            Request::Greet(_) | Request::Reach(_) => return None,
        }
        Some(reply)
    }

    pub(super) fn no_majority(&self) -> Error {
        if let Some(fault) = self.consensus.disk_trouble() {
            return Error::Disk(fault);
        }
        if let Some(hindrance) = self.hindrance.borrow().clone() {
            return Error::Unavailable(format!("the storage cluster does not answer: {hindrance}"));
        }
        let members = self.status().members;
        let up = members.iter().filter(|member| member.is_up).count();
        if is_majority(up, members.len()) {
            let why = "the storage cluster is slow, or is electing a leader; try again";
            return Error::Unavailable(why.into());
        }
        Error::Unavailable(format!(
            "no majority of the storage cluster answers: {up} of its {} brokers can be reached",
            members.len()
        ))
    }

    pub fn placement(&self, partition: Partition) -> Option<Placement> {
        let number = self.shards.shard_of(partition)?;
        let leader = (self.shards.leader(number)).and_then(|leader| self.roster.peer_of(leader));
        let layout = self.layout.borrow();
        let holders = layout.shards.get(number as usize)?.holders.iter();
        let members = holders.filter_map(|&store| layout.member(store));
        Some(Placement {
            leader,
            stores: members
                .clone()
                .map(|member| StoreId(member.store))
                .collect(),
            replicas: members
                .map(|member| member.address.as_str().into())
                .collect(),
        })
    }

    pub fn status(&self) -> Cluster {
        let (layout, up) = (self.layout(), self.roster.view().up());
        let members = layout.members.iter().map(|member| StoreMember {
            id: StoreId(member.store),
            address: member.address.as_str().into(),
            is_up: up.contains(&StoreId(member.store)),
            is_leaving: member.is_leaving,
        });
        let shard = |(number, shard): (_, &ShardLayout)| ShardStatus {
            leader: self.shards.leader(number).filter(|it| up.contains(it)),
            replicas: ids(&shard.holders).into_iter().collect(),
            is_moving: shard.is_moving(),
        };
        Cluster {
            id: self.charter.cluster,
            members: members.collect(),
            shards: (0..).zip(&layout.shards).map(shard).collect(),
        }
    }
}
