//! Changes who belongs to a group, who votes in it and who leads it.
//!
//! Callers name stores. Of a store's replicas only the newest is wanted, so one that was emptied is
//! replaced like any other: its successor catches up as a learner, and then takes the vote over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::RaftError;
use openraft::{ChangeMembers, EmptyNode, Instant, ServerState};
use tokio::time::{sleep, timeout};

use super::replica_id::ReplicaId;
use super::{FollowerProgress, GroupHandle, RaftRefusal, Replication};
use crate::StoreId;

/// A follower keeps up if it gets within this long what the leader has now.
const LAG: Duration = Duration::from_millis(200);
const LAG_STEP: Duration = Duration::from_millis(10);
const SILENCE: Duration = Duration::from_secs(1);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);

type Stores = BTreeSet<StoreId>;
type Replicas = BTreeSet<ReplicaId>;

/// The latest membership in the log.
struct LatestMembership {
    /// Of both sets during a change.
    voters: Replicas,
    all: Replicas,
    is_joint: bool,
}

impl GroupHandle {
    fn members(&self) -> LatestMembership {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let membership = metrics.membership_config.membership();
        LatestMembership {
            voters: membership.voter_ids().collect(),
            all: membership.nodes().map(|(id, _)| *id).collect(),
            is_joint: membership.get_joint_config().len() > 1,
        }
    }

    /// The newest replica that is known of each store. A wrong guess is put right by its answer.
    fn newest(&self, members: &LatestMembership, stores: &Stores) -> Replicas {
        let heard = self.generations.lock();
        let newest = |&store: &StoreId| {
            let listed = members.all.iter().filter(|id| id.store == store);
            let generations = listed.map(|id| id.generation);
            let generation = generations.chain(heard.get(&store).copied()).max();
            ReplicaId {
                store,
                generation: generation.unwrap_or(0),
            }
        };
        stores.iter().map(newest).collect()
    }

    /// The replica by which a store votes.
    pub(super) fn voter(&self, store: StoreId) -> Option<ReplicaId> {
        let mut voters = self.members().voters.into_iter();
        voters.rfind(|id| id.store == store)
    }

    /// `None` unless this store leads.
    pub fn progress(&self) -> Option<Replication> {
        let (last_index, replicas) = self.followers()?;
        let mut followers = BTreeMap::new();
        for (id, follower) in replicas {
            // A successor that is still a learner must not be counted as its store's vote.
            if !followers.contains_key(&id.store) || self.voter(id.store) == Some(id) {
                followers.insert(id.store, follower);
            }
        }
        Some(Replication {
            last_index,
            followers,
        })
    }

    /// The leader's last index, and how far the others have come.
    fn followers(&self) -> Option<(u64, Vec<(ReplicaId, FollowerProgress)>)> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let heard =
            (metrics.heartbeat.as_ref()).filter(|_| metrics.state == ServerState::Leader)?;
        let all = metrics.replication.iter().flatten();
        let others = all.filter(|(id, _)| id.store != self.me);
        let followers = others.map(|(id, matched)| {
            let heard = heard.get(id).and_then(Option::as_ref);
            let follower = FollowerProgress {
                matched: matched.map(|id| id.index),
                silent_for: heard.map(|at| at.elapsed()),
            };
            (*id, follower)
        });
        Some((metrics.last_log_index.unwrap_or(0), followers.collect()))
    }

    /// Those of `stores` that vote, and follow this leader closely.
    pub async fn keeping_up(&self, stores: &Stores) -> Stores {
        let voters = stores.iter().filter_map(|store| self.voter(*store));
        let close = self.close_followers(&voters.collect()).await;
        close.iter().map(|id| id.store).collect()
    }

    async fn close_followers(&self, among: &Replicas) -> Replicas {
        let goal = self.followers().map(|(last_index, _)| last_index);
        let look = || -> Replicas {
            let followers = self.followers().into_iter().flat_map(|(_, all)| all);
            let close = followers.filter(|(id, follower)| {
                let is_heard = follower.silent_for.is_some_and(|silence| silence < SILENCE);
                among.contains(id) && is_heard && follower.matched >= goal
            });
            close.map(|(id, _)| id).collect()
        };
        let all = async {
            while look() != *among {
                sleep(LAG_STEP).await;
            }
        };
        timeout(LAG, all).await.ok();
        look()
    }

    /// `Some` once `heir` leads.
    pub async fn hand_to(&self, heir: StoreId) -> Option<()> {
        let handing = async {
            self.transfer_leadership(heir).await;
            let mut status = self.status();
            let led = status.wait_for(|now| now.leader == Some(heir)).await;
            led.ok().map(drop)
        };
        timeout(HANDOVER_TIMEOUT, handing).await.ok()?
    }

    /// Whether just these stores belong to the group, and each votes with its newest replica.
    pub fn consists_of(&self, stores: &Stores) -> bool {
        let members = self.members();
        let wanted = self.newest(&members, stores);
        !members.is_joint && members.voters == wanted && members.all == wanted
    }

    /// As the leader, works toward these voters among these replicas. `Some` once it is there.
    pub async fn conform(&self, voters: &Stores, replicas: &Stores) -> Option<()> {
        let before = self.members();
        let replicas = self.newest(&before, replicas);
        let mut voters: Replicas = (replicas.iter().copied())
            .filter(|id| voters.contains(&id.store))
            .collect();
        for &id in replicas.difference(&before.all) {
            let learner = BTreeMap::from([(id, EmptyNode {})]);
            self.change(ChangeMembers::AddNodes(learner)).await.ok()?;
        }
        if before.is_joint || before.voters != voters {
            let mut others = voters.clone();
            let stays = others.remove(&self.replica());
            let close = self.close_followers(&others).await;
            let mut new = voters.difference(&before.voters);
            let has_majority = (close.len() + usize::from(stays)) * 2 > voters.len();
            (new.all(|id| close.contains(id)) && has_majority).then_some(())?;
            // The next leader finishes a change that this one has no part in.
            if let Some(heir) = close.intersection(&before.voters).next().filter(|_| !stays) {
                self.hand_to(heir.store).await;
                return None;
            }
            voters.insert(self.replica());
            let change = ChangeMembers::ReplaceAllVoters(voters);
            self.change(change).await.ok().filter(|()| stays)?;
        }
        let gone = &before.all - &replicas;
        if !gone.is_empty() {
            self.change(ChangeMembers::RemoveNodes(gone)).await.ok()?;
        }
        Some(())
    }

    /// Returns when the change is committed. Former voters become learners.
    async fn change(&self, change: ChangeMembers<ReplicaId, EmptyNode>) -> Result<(), RaftRefusal> {
        let changing = self.raft.change_membership(change, true);
        match self.unless_troubled(changing).await? {
            Ok(_) => Ok(()),
            Err(RaftError::APIError(error)) => Err(self.refusal(error)),
            Err(RaftError::Fatal(_)) => Err(RaftRefusal::Unknown),
        }
    }
}
