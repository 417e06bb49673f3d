//! Brings each group's replicas, voters and leader to where the layout wants them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::error;

use super::layout::ids;
use super::member::ClusterNode;
use super::{CALL_TIMEOUT, PATIENCE, ROUND_INTERVAL, is_majority};
use crate::consensus::GroupHandle;
use crate::schema::{Change, Settle, ShardLayout};
use crate::{Error, StoreId};

type KnownStores = BTreeSet<StoreId>;

impl ClusterNode {
    /// Gives a new group its founding voters. Every founder does so before it takes a call: one that
    /// had voted first could not, and the group would be lost with the founder that it voted for.
    pub(super) async fn initialize(
        &self,
        group: &GroupHandle,
        founders: &[u64],
    ) -> Result<(), Error> {
        if founders.contains(&self.id.0) && group.status().borrow().voters.is_empty() {
            Box::pin(group.initialize(ids(founders))).await?;
        }
        Ok(())
    }

    /// The first of `voters` stands as soon as it can win, which spares the wait for an election.
    pub(super) async fn open_election(&self, group: &GroupHandle, voters: &[u64]) {
        let has_leader = || group.status().borrow().leader.is_some();
        if voters.first() != Some(&self.id.0) || has_leader() {
            return;
        }
        let (mut view, voters) = (self.roster.view.subscribe(), ids(voters));
        let can_win = view.wait_for(|view| is_majority((&view.up() & &voters).len(), voters.len()));
        let can_win = timeout(CALL_TIMEOUT, can_win).await.is_ok();
        if can_win && !has_leader() {
            group.campaign().await;
        }
    }

    pub(super) async fn start_replica(&self, number: u32) -> Result<(), Error> {
        let group = self.shards.start(number).await?;
        let has_moved = self.shard(number).is_some_and(|shard| shard.settled > 0);
        match self.charter.layout.shards.get(number as usize) {
            Some(shard) if !has_moved => self.initialize(&group, &shard.replicas).await,
            _ => Ok(()),
        }
    }

    fn shard(&self, number: u32) -> Option<ShardLayout> {
        self.layout.borrow().shards.get(number as usize).cloned()
    }

    pub(super) async fn tend(self: Arc<Self>, number: u32) {
        if let Some((group, shard)) = self.shards.group(number).zip(self.shard(number)) {
            self.open_election(&group, &shard.replicas).await;
        }
        let (mut layout, mut last_fault) = (self.layout.subscribe(), None);
        loop {
            let fault = self.keep_replica(number).await.err();
            if let Some(Error::Disk(fault)) = fault.as_ref().filter(|_| fault != last_fault) {
                error!("shard {number} cannot be kept here: {fault}");
            }
            last_fault = fault;
            let group = self.shards.group(number);
            group.iter().for_each(|it| self.note_room(number, it));
            if let Some(group) = group.filter(is_leading) {
                timeout(PATIENCE, self.steer(number, &group)).await.ok();
            }
            timeout(ROUND_INTERVAL, layout.changed()).await.ok();
        }
    }

    /// Starts or removes the local replica.
    async fn keep_replica(&self, number: u32) -> Result<(), Error> {
        let is_wanted = || {
            self.shard(number)
                .is_some_and(|it| it.holders.contains(&self.id.0))
        };
        match (is_wanted(), self.shards.group(number)) {
            (true, None) => self.start_replica(number).await?,
            (false, Some(group)) => {
                // Data is never removed on the word of an outdated layout. Nor while it is being
                // added to, as it is if the shard has come back since the layout was confirmed.
                let last_index = group.last_index();
                self.catch_up().await?;
                if !is_wanted() && group.last_index() == last_index {
                    self.shards.remove(number).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn steer(&self, number: u32, group: &GroupHandle) -> Option<()> {
        let shard = self.shard(number)?;
        if shard.is_moving() || !group.consists_of(&ids(&shard.replicas)) {
            self.move_replicas(number, group).await?;
        }
        let preferred = StoreId(*self.shard(number)?.replicas.first()?);
        if self.has_plenty_of_room(preferred) && self.roster.view().can_lead(preferred) {
            let wanted = KnownStores::from([preferred]);
            if group.keeping_up(&wanted).await == wanted {
                return group.hand_to(preferred).await;
            }
        }
        if !self.roster.view().me.can_lead {
            self.abdicate(group).await;
        }
        self.hand_over_if_full(group).await
    }

    async fn move_replicas(&self, number: u32, group: &GroupHandle) -> Option<()> {
        self.catch_up().await.ok()?;
        let shard = self.shard(number)?;
        let replicas = ids(&shard.replicas);
        group.conform(&replicas, &replicas).await?;
        if shard.is_moving() {
            // The former replicas go only once the change is known to be committed.
            group.read_barrier().await.ok()?;
            let settle = Settle {
                shard: number,
                moves: shard.moves,
            };
            self.change(Change::Settle(settle)).await.ok()?;
        }
        Some(())
    }

    /// Keeps the card's `can_lead` and `room` true to the facts.
    pub(super) async fn watch_fitness(self: Arc<Self>) {
        while self.catch_up().await.is_err() {
            sleep(ROUND_INTERVAL).await;
        }
        loop {
            let is_fit = self.consensus.disk_trouble().is_none();
            let is_stopping = || self.is_stopping.load(Ordering::Relaxed);
            self.roster.edit_card(|card| {
                card.can_lead = is_fit && !is_stopping();
                card.set_room(self.shards.room());
            });
            sleep(ROUND_INTERVAL).await;
        }
    }

    /// Hands a group to a voter that can lead, if this store is stopping or its disk fails.
    pub(super) async fn abdicate(&self, group: &GroupHandle) -> Option<()> {
        let must =
            self.is_stopping.load(Ordering::Relaxed) || self.consensus.disk_trouble().is_some();
        must.then_some(())?;
        let voters = group.status().borrow().voters.clone();
        self.hand_to_one_of(group, voters).await
    }

    pub(super) async fn hand_to_one_of(
        &self,
        group: &GroupHandle,
        mut voters: KnownStores,
    ) -> Option<()> {
        voters.retain(|&store| self.roster.view().can_lead(store));
        let heirs = group.keeping_up(&voters).await;
        // Different groups go to different heirs.
        let heir = heirs.iter().cycle().nth(group.id() as usize)?;
        group.hand_to(*heir).await
    }

    /// Spares the others an election for each group that is led here.
    pub(super) async fn hand_over(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.roster.edit_card(|card| card.can_lead = false);
        let shards =
            (0..self.charter.layout.shards.len() as u32).filter_map(|it| self.shards.group(it));
        let led: Vec<_> = shards
            .chain([self.group.clone()])
            .filter(is_leading)
            .collect();
        join_all(led.iter().map(|group| self.abdicate(group))).await;
    }
}

fn is_leading(group: &GroupHandle) -> bool {
    group.status().borrow().leading
}
