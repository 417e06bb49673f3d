//! Revives storage whose majority is lost, from the stores that are left.
//!
//! The store that is asked finds the longest surviving log of each group that has no majority, and
//! writes that into a new revision of the charter. The other survivors take it from its card. Each
//! starts again, and the replicas that were chosen go on as their groups' only voters, from which
//! the usual repairs grow them back. A store that was not there joins afresh.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::local::{Local, LocalState, LockedFolder};
use super::member::ClusterNode;
use super::metadata::why_sealed;
use super::{CALL_TIMEOUT, RETRY_INTERVAL, is_majority};
use crate::schema::{Charter, LogEnd, Recovery, Request};
use crate::{Error, Partition, RecoveryPlan, ShardLoss, StoreId, TopicKey};

/// The survivors have to start again, and to apply their logs.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);

impl ClusterNode {
    pub(super) fn log_ends(&self) -> Vec<LogEnd> {
        let end = |group: u32| {
            let (generation, term, index) = self.consensus.log_end(group);
            let voters = self
                .consensus
                .group(group)
                .map(|it| it.status().borrow().voters.clone());
            LogEnd {
                group,
                store: self.id.0,
                generation,
                term,
                index,
                voters: voters.into_iter().flatten().map(|it| it.0).collect(),
                last_write_ns: group
                    .checked_sub(1)
                    .map_or(0, |shard| self.shards.last_write(shard)),
            }
        };
        (0..=self.charter.layout.shards.len() as u32)
            .map(end)
            .collect()
    }

    async fn survey(&self) -> Result<Vec<LogEnd>, Error> {
        let peers = self.roster.view().members_up.clone().into_values();
        let ask = |peer: crate::RunningStore| async move {
            let reply = timeout(CALL_TIMEOUT, self.roster.ask(peer.id, Request::Survey(()))).await;
            let silent = || {
                Error::Unavailable(format!(
                    "the broker at {} does not answer; try again",
                    peer.address
                ))
            };
            reply.ok().flatten().map(|it| it.logs).ok_or_else(silent)
        };
        let mut all = try_join_all(peers.map(ask)).await?.concat();
        all.extend(self.log_ends());
        Ok(all)
    }

    /// For each group without a majority: its longest log, or else this store's empty one.
    fn choose(&self, all: &[LogEnd]) -> Vec<LogEnd> {
        let choose = |own: &LogEnd| {
            let replicas = all
                .iter()
                .filter(|it| it.group == own.group && !it.voters.is_empty());
            let longest = replicas
                .clone()
                .max_by_key(|it| (it.term, it.index, it.store))
                .unwrap_or(own);
            let present = replicas
                .filter(|it| longest.voters.contains(&it.store))
                .count();
            (!is_majority(present, longest.voters.len())).then(|| longest.clone())
        };
        all.iter()
            .filter(|it| it.store == self.id.0)
            .filter_map(choose)
            .collect()
    }

    fn describe(&self, recovery: &Recovery) -> RecoveryPlan {
        let mut members = self.status().members;
        let (survivors, lost) = members
            .drain(..)
            .partition(|it| recovery.survivors.contains(&it.id.0));
        let topics = Vec::from_iter(
            self.metadata
                .borrow()
                .topics
                .values()
                .map(|it| (it.key, it.partitions, it.id.clone())),
        );
        let loss = |kept: &LogEnd| {
            let shard = kept.group.checked_sub(1)?;
            let is_there = |key, number| {
                self.shards.shard_of(Partition {
                    topic: TopicKey(key),
                    number,
                }) == Some(shard)
            };
            let topics = topics
                .iter()
                .filter(|(key, partitions, _)| (0..*partitions).any(|it| is_there(*key, it)));
            Some(ShardLoss {
                shard,
                survivor: (!kept.voters.is_empty()).then_some(StoreId(kept.store)),
                last_write_ns: kept.last_write_ns,
                topics: topics.map(|(.., id)| id.clone()).collect(),
            })
        };
        RecoveryPlan {
            survivors,
            lost,
            shards: recovery.kept.iter().filter_map(loss).collect(),
        }
    }

    fn has_recovered(&self) -> bool {
        self.layout().recoveries >= self.charter.revision().0 && self.leaderless().is_empty()
    }
}

impl Local {
    /// Says what a recovery gives up, and if it `is_confirmed`, goes on until every shard has a
    /// leader. The topics then stay sealed.
    pub async fn recover(&self, is_confirmed: bool) -> Result<RecoveryPlan, Error> {
        let member = self.member()?;
        let all = member.survey().await?;
        let has_metadata = |it: &&LogEnd| it.group == 0 && !it.voters.is_empty();
        if !all
            .iter()
            .filter(has_metadata)
            .any(|it| it.store == member.id.0)
        {
            let survivor = all
                .iter()
                .find(has_metadata)
                .and_then(|it| self.roster.peer_of(StoreId(it.store)));
            return Err(Error::Invalid(match survivor {
                Some(peer) => format!(
                    "this broker's data folder is new; ask a survivor, such as {}",
                    peer.address
                ),
                None => "no broker that is up has the cluster's data; start one that has".into(),
            }));
        }
        let recovery = Recovery {
            number: member.charter.revision().0 + 1,
            id: self.random_id(),
            survivors: BTreeSet::from_iter(all.iter().map(|it| it.store))
                .into_iter()
                .collect(),
            kept: member.choose(&all),
        };
        let plan = member.describe(&recovery);
        let is_unfinished = *member.sealed.lock() == Some(why_sealed(None));
        if recovery.kept.is_empty() && !is_unfinished {
            let why = "storage has a majority, so there is nothing to recover; `trefoil cluster remove` takes a lost broker out";
            return Err(Error::Invalid(why.into()));
        }
        if !is_confirmed {
            return Ok(plan);
        }
        if !recovery.kept.is_empty() {
            let charter = Charter {
                recovery: Some(recovery),
                ..member.charter.clone()
            };
            self.adopt(&mut *self.locked.lock().await, charter).await?;
        }
        let recovered = async {
            while !self.member().is_ok_and(|it| it.has_recovered()) {
                sleep(RETRY_INTERVAL).await;
            }
        };
        let late = |_| Error::Unavailable(why_sealed(None).into());
        timeout(RECOVERY_TIMEOUT, recovered).await.map_err(late)?;
        Ok(plan)
    }

    /// Starts again under a later revision of the charter.
    pub(super) async fn adopt(
        &self,
        locked: &mut LockedFolder,
        charter: Charter,
    ) -> Result<(), Error> {
        let (store, known) = {
            let me = &self.roster.view().me;
            (me.store, me.charter.as_ref().map(Charter::revision))
        };
        if known >= Some(charter.revision()) {
            return Ok(());
        }
        warn!("storage is being recovered without the brokers that are missing");
        self.leave(LocalState::Out(why_sealed(None).into())).await;
        self.record(locked, |it| it.charter = Some(charter.clone()))
            .await?;
        self.take_part(store, charter).await
    }
}
