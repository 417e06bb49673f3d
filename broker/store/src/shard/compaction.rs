//! Keeps a replica's logs small. The leader orders a cleaning through Raft, and each replica carries
//! it out by itself, so all come to hold the same records and can mend each other.
//!
//! A null goes only in a later cleaning than its key's values, and only once every replica has
//! stored that. So no value can outlive its deletion on one replica, or come back from another.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use trefoil_log::Cleaning;

use super::command::Operation;
use super::ledger::Cleanings;
use super::logs::PartitionLog;
use super::peers::ShardCall;
use super::replica::Replica;
use super::upkeep::SWEEP_TIME;
use super::{LEADER_TIME, RunningReplica, Shard, disk_error};
use crate::{Error, Partition};

/// A table is read whole by each new home, so it is cleaned this much sooner.
const TABLE_SHARE: u64 = 64;

/// How a compacted partition is cleaned.
#[derive(Debug, Clone, Copy)]
struct Policy {
    least_bytes: u64,
    /// Nulls never go without one.
    null_time: Option<Duration>,
}

impl Replica {
    fn policy(&self, partition: Partition) -> Option<Policy> {
        let (route, thresholds) = (
            self.context.route(partition.topic)?,
            self.context.thresholds,
        );
        if partition.is_table() {
            let (least_bytes, null_time) =
                (thresholds.cleaned_bytes / TABLE_SHARE, Some(Duration::ZERO));
            return Some(Policy {
                least_bytes,
                null_time,
            });
        }
        route.settings.compact.then_some(Policy {
            least_bytes: thresholds.cleaned_bytes,
            // After a growth, a null may be all that hides its key's value in another partition.
            null_time: (!route.has_grown).then_some(thresholds.null_time),
        })
    }

    fn cleanings(&self, partition: Partition) -> Cleanings {
        self.ledger.lock().topics.cleaning(partition)
    }

    /// The partitions that may need work. Blocks.
    fn untidy(&self) -> Vec<Partition> {
        let all = self.logs.all().into_iter().filter(|(partition, log)| {
            let is_compacted = self.policy(*partition).is_some();
            log.segments.is_loose()
                || log.segments.cleaned().0 < self.cleanings(*partition).ordered
                || log.keys.needs_upkeep(
                    is_compacted,
                    self.context.thresholds.cleaned_bytes / TABLE_SHARE,
                )
        });
        all.map(|(partition, _)| partition).collect()
    }

    /// Does long work on a partition's files, beside its appends.
    async fn work_on<T: Send + 'static>(
        self: &Arc<Self>,
        partition: Partition,
        work: impl Fn(&PartitionLog) -> Result<T, trefoil_log::Error> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        self.mending(partition, None, move |log| log.beside(&work))
            .await
    }
}

impl Shard {
    pub async fn keep_compact(self: Arc<Self>, local: RunningReplica) {
        let mut has_failed = false;
        loop {
            sleep(SWEEP_TIME).await;
            let mut failure = None;
            for partition in local.replica.run(Replica::untidy).await {
                // After any failure the next round tries again.
                if let Err(Error::Disk(cause)) = self.tidy(&local, partition).await {
                    failure = Some(cause);
                }
            }
            if let (false, Some(cause)) = (
                std::mem::replace(&mut has_failed, failure.is_some()),
                failure,
            ) {
                tracing::warn!(
                    "cannot compact a partition of shard {}: {cause}",
                    self.peers.shard
                );
            }
        }
    }

    async fn tidy(
        self: &Arc<Self>,
        local: &RunningReplica,
        partition: Partition,
    ) -> Result<(), Error> {
        let replica = &local.replica;
        let (log, policy) = (replica.logs.get(partition)?, replica.policy(partition));
        if log.segments.is_loose() {
            replica.work_on(partition, |it| it.segments.pack()).await?;
        }
        let is_done = || log.segments.cleaned().0 >= replica.cleanings(partition).ordered;
        if let Some(policy) = policy {
            replica.work_on(partition, |it| it.keys.upkeep()).await?;
            if is_done() {
                self.order_cleaning(replica, partition, policy).await?;
            }
        }
        if !is_done() {
            clean(local, partition, replica.cleanings(partition).ordered).await?;
        }
        match policy {
            None => replica.work_on(partition, |it| it.keys.remove()).await,
            Some(_) => Ok(()),
        }
    }

    /// As the leader, if that is worth while.
    async fn order_cleaning(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        partition: Partition,
        policy: Policy,
    ) -> Result<(), Error> {
        let is_paused =
            *self.context.cleaning_paused_until.lock() > Some(tokio::time::Instant::now());
        let Some(epoch) = self
            .epoch()
            .filter(|_| self.context.is_current() && !is_paused)
        else {
            return Ok(());
        };
        let known = replica.cleanings(partition);
        let age = self
            .context
            .host
            .unix_ns()
            .saturating_sub(known.aging_since);
        let is_ripe = policy
            .null_time
            .is_some_and(|time| age >= time.as_nanos() as i64);
        let is_worth_it = |nulls_before| {
            replica.work_on(partition, move |it| {
                it.keys.is_worth_cleaning(nulls_before, policy.least_bytes)
            })
        };
        let mut nulls_before = if is_ripe {
            known.aging_before
        } else {
            known.ordered.nulls_before
        };
        if !is_worth_it(nulls_before).await? {
            return Ok(());
        }
        if nulls_before > known.ordered.nulls_before
            && !self
                .is_cleaned_everywhere(replica, partition, nulls_before)
                .await
        {
            nulls_before = known.ordered.nulls_before;
            if !is_worth_it(nulls_before).await? {
                return Ok(());
            }
        }
        self.commit(
            Operation::Clean {
                partition,
                epoch,
                nulls_before,
            },
            LEADER_TIME,
        )
        .await
    }

    /// A replica that joins after this can be filled only from those that were asked.
    async fn is_cleaned_everywhere(
        &self,
        replica: &Replica,
        partition: Partition,
        before: u64,
    ) -> bool {
        let others = self.peers.others(None);
        let ask = |&store| {
            self.peers
                .ask::<u64>(store, ShardCall::Cleaned(partition), LEADER_TIME)
        };
        let mut all = futures_util::future::join_all(others.iter().map(ask)).await;
        all.push(
            replica
                .logs
                .get(partition)
                .map(|it| it.segments.cleaned().1.before),
        );
        all.iter()
            .all(|it| it.as_ref().is_ok_and(|it| *it >= before))
            && others == self.peers.others(None)
    }
}

/// Carries a cleaning out, with a checkpoint after each stretch, which frees the old files.
async fn clean(
    local: &RunningReplica,
    partition: Partition,
    cleaning: Cleaning,
) -> Result<(), Error> {
    let RunningReplica { replica, group, .. } = local;
    let log = replica.logs.get(partition)?;
    let written = replica.run(move |it| it.logs.change(partition, |_| Ok(())));
    written.await.map_err(disk_error)?;
    if log.segments.bounds().latest < cleaning.before {
        return Ok(());
    }
    let (repairs, mut from) = (*replica.repairing.lock().await, 0);
    while from < cleaning.before {
        let superseded = replica.work_on(partition, move |it| it.keys.superseded(cleaning, from));
        let superseded = Arc::new(superseded.await?);
        let step = |from| {
            let superseded = superseded.clone();
            replica.work_on(partition, move |it| it.segments.clean(&superseded, from))
        };
        while let Some(next) = step(from).await? {
            from = next;
            if superseded.first_from(from).is_some() {
                group.checkpoint().await?;
            }
        }
        from = superseded.end;
    }
    // A repair may have brought records back behind this pass, and then the next round has another.
    let turn = replica.repairing.lock().await;
    if *turn != repairs {
        return Ok(());
    }
    replica
        .run(move |_| log.segments.set_cleaned(cleaning))
        .await;
    drop(turn);
    group.checkpoint().await?;
    replica
        .work_on(partition, move |it| it.keys.forget(cleaning))
        .await
}
