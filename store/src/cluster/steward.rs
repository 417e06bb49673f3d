//! Brings each group's replicas, voters and leader to where the layout wants them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::error;

use super::layout::{Shard, ids};
use super::member::Member;
use super::metadata::{Change, Settle};
use super::{CALL_TIMEOUT, PATIENCE, ROUND_INTERVAL, is_majority};
use crate::consensus::Group;
use crate::{Error, StoreId};

/// A follower keeps up if it gets within this long what the leader has now.
const LAG: Duration = Duration::from_millis(200);
const LAG_STEP: Duration = Duration::from_millis(10);
const SILENCE: Duration = Duration::from_secs(1);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);

type Stores = BTreeSet<StoreId>;

impl Member {
    /// Gives a new group its founding voters. Every founder does so before it takes a call: one that
    /// had voted first could not, and the group would be lost with the founder that it voted for.
    pub(super) async fn initialize(&self, group: &Group, founders: &[u64]) -> Result<(), Error> {
        if founders.contains(&self.id.0) && group.status().borrow().voters.is_empty() {
            Box::pin(group.initialize(ids(founders))).await?;
        }
        Ok(())
    }

    /// The first of `voters` stands as soon as it can win, which spares the wait for an election.
    pub(super) async fn open_election(&self, group: &Group, voters: &[u64]) {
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

    fn shard(&self, number: u32) -> Option<Shard> {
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
            if let Some(group) = self.shards.group(number).filter(is_leading) {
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
            (false, Some(_)) => {
                // Data is never removed on the word of an outdated layout.
                self.catch_up().await?;
                if !is_wanted() {
                    self.shards.remove(number).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn steer(&self, number: u32, group: &Group) -> Option<()> {
        if self.shard(number)?.is_moving() {
            self.catch_up().await.ok()?;
            let Shard {
                replicas, moves, ..
            } = self.shard(number)?;
            conform(group, self.id, &ids(&replicas), &ids(&replicas)).await?;
            // The former replicas go only once the change is known to be committed.
            group.read_barrier().await.ok()?;
            let settle = Settle {
                shard: number,
                moves,
            };
            self.change(Change::Settle(settle)).await.ok()?;
        }
        let preferred = StoreId(*self.shard(number)?.replicas.first()?);
        if self.roster.view().can_lead(preferred) {
            let wanted = Stores::from([preferred]);
            if keeping_up(group, &wanted).await == wanted {
                return hand_to(group, preferred).await;
            }
        }
        if !self.roster.view().me.can_lead {
            self.abdicate(group).await;
        }
        Some(())
    }

    /// Keeps the card's `can_lead` true to the facts.
    pub(super) async fn watch_fitness(self: Arc<Self>) {
        while self.catch_up().await.is_err() {
            sleep(ROUND_INTERVAL).await;
        }
        loop {
            let is_fit = self.consensus.disk_trouble().is_none();
            let is_stopping = || self.is_stopping.load(Ordering::Relaxed);
            (self.roster).edit_card(|card| card.can_lead = is_fit && !is_stopping());
            sleep(ROUND_INTERVAL).await;
        }
    }

    /// Hands a group to a voter that can lead, if this store is stopping or its disk fails.
    pub(super) async fn abdicate(&self, group: &Group) -> Option<()> {
        let must =
            self.is_stopping.load(Ordering::Relaxed) || self.consensus.disk_trouble().is_some();
        must.then_some(())?;
        let mut voters = group.status().borrow().voters.clone();
        voters.retain(|&store| self.roster.view().can_lead(store));
        let heirs = keeping_up(group, &voters).await;
        // Different groups go to different heirs.
        let heir = heirs.iter().cycle().nth(group.id() as usize)?;
        hand_to(group, *heir).await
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

fn is_leading(group: &Group) -> bool {
    group.status().borrow().leading
}

async fn hand_to(group: &Group, heir: StoreId) -> Option<()> {
    let handing = async {
        group.transfer_leadership(heir).await;
        let mut status = group.status();
        status
            .wait_for(|now| now.leader == Some(heir))
            .await
            .ok()
            .map(drop)
    };
    timeout(HANDOVER_TIMEOUT, handing).await.ok()?
}

/// Those of `stores` that follow this leader closely.
async fn keeping_up(group: &Group, stores: &Stores) -> Stores {
    let goal = group.progress().map(|progress| progress.last_index);
    let look = || -> Stores {
        let followers = group.progress().into_iter().flat_map(|it| it.followers);
        let close = followers.filter(|(store, follower)| {
            let is_heard = follower.silent_for.is_some_and(|silence| silence < SILENCE);
            stores.contains(store) && is_heard && follower.matched >= goal
        });
        close.map(|(store, _)| store).collect()
    };
    let all = async {
        while look() != *stores {
            sleep(LAG_STEP).await;
        }
    };
    timeout(LAG, all).await.ok();
    look()
}

/// As a group's leader, works toward these voters among these replicas. `Some` once it is there.
pub async fn conform(group: &Group, me: StoreId, voters: &Stores, replicas: &Stores) -> Option<()> {
    let status = || group.status().borrow().clone();
    let before = status();
    for &store in replicas.difference(&(&before.voters | &before.learners)) {
        group.add_learner(store).await.ok()?;
    }
    if before.joint || before.voters != *voters {
        let mut others = voters.clone();
        let stays = others.remove(&me);
        let close = keeping_up(group, &others).await;
        let are_ready = voters
            .difference(&before.voters)
            .all(|new| close.contains(new));
        (are_ready && is_majority(close.len() + usize::from(stays), voters.len())).then_some(())?;
        if !stays {
            // The next leader finishes the change.
            match close.intersection(&before.voters).next() {
                Some(&heir) => hand_to(group, heir).await?,
                None => group.set_voters(voters | &Stores::from([me])).await.ok()?,
            }
            return None;
        }
        group.set_voters(voters.clone()).await.ok()?;
    }
    for &store in (&before.voters | &before.learners).difference(replicas) {
        group.remove_learner(store).await.ok()?;
    }
    Some(())
}
