//! A shard's work in the background: knowing its leader, and freeing the disk.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};

use super::command::Operation;
use super::peers::ShardCall;
use super::replica::Replica;
use super::{LEADER_TIME, RETRY_TIME, RunningReplica, Shard};
use crate::StoreId;

/// How often a store without a replica asks who leads, and how long it waits for the answer.
const ASK_TIME: Duration = Duration::from_secs(1);
pub(super) const SWEEP_TIME: Duration = Duration::from_secs(5);

impl Shard {
    /// Keeps [`Shard::leader`] true, and counts changes of leader and of epoch.
    pub async fn follow_leader(self: Arc<Self>) {
        let mut locals = self.local.subscribe();
        let mut seen = (None, None);
        loop {
            let mut status = locals
                .borrow_and_update()
                .as_ref()
                .map(|local| local.group.status());
            // A new replica knows nothing until the leader has called it.
            let known = status.as_mut().and_then(|status| {
                let status = status.borrow_and_update();
                (!status.voters.is_empty()).then_some(status.leader.filter(|_| !status.stopped))
            });
            let leader = match known {
                Some(leader) => leader,
                None => self.ask_for_leader().await,
            };
            let now = (leader, self.epoch());
            if seen.0 != leader {
                self.leader.send_replace(leader);
            }
            if std::mem::replace(&mut seen, now) != now {
                self.context.leaders.send_modify(|count| *count += 1);
            }
            let status_changed = async { status.as_mut()?.changed().await.ok() };
            let time_to_ask = async {
                sleep(RETRY_TIME).await;
                let patience = if leader.is_some() {
                    ASK_TIME
                } else {
                    2 * RETRY_TIME
                };
                let _ = timeout(patience, self.doubt.notified()).await;
            };
            tokio::select! {
                biased;
                _ = locals.changed() => {}
                Some(()) = status_changed => {}
                () = time_to_ask, if known.is_none() => {}
            }
        }
    }

    /// Only a replica's word about itself counts, since that shows that it can be reached.
    async fn ask_for_leader(&self) -> Option<StoreId> {
        let ask = |store| async move {
            (self.peers.ask(store, ShardCall::Leader, ASK_TIME).await == Ok(Some(store)))
                .then_some(store)
        };
        let mut answers: FuturesUnordered<_> =
            self.peers.others(None).into_iter().map(ask).collect();
        while let Some(answer) = answers.next().await {
            if answer.is_some() {
                return answer;
            }
        }
        None
    }

    /// Removes deleted topics at once, and messages beyond their retention every few seconds.
    pub async fn sweep(self: Arc<Self>, RunningReplica { replica, group, .. }: RunningReplica) {
        let mut topics = self.context.topics.subscribe();
        let mut next_retention = Instant::now();
        loop {
            let deleted = topics.borrow_and_update().deleted.clone();
            replica.logs.add_tombstones(&deleted);
            if replica.logs.has_leftovers()
                && let Err(error) = replica.run(|replica| replica.logs.remove_leftovers()).await
            {
                tracing::warn!("cannot remove a deleted topic's files: {error}");
            }
            if self.epoch().is_some() && !replica.ledger.lock().topics.deleted.holds_all(&deleted) {
                // If it fails, the next round tries again.
                let _ = (self.commit(Operation::AddTombstones(deleted), Duration::ZERO)).await;
            }
            if self.epoch().is_some() {
                // Likewise.
                let _ = self.move_tables(&replica).await;
            }
            if Instant::now() >= next_retention {
                next_retention = Instant::now() + SWEEP_TIME;
                replica.offers.lock().expire();
                if replica.run(Replica::retain).await {
                    // The front of a segment is freed only behind a checkpoint.
                    let _ = timeout(LEADER_TIME, group.checkpoint()).await;
                }
            }
            let _ = tokio::time::timeout_at(next_retention, topics.changed()).await;
        }
    }
}

impl Replica {
    /// Applies each topic's retention, and says whether a checkpoint would free or save anything. Blocks.
    fn retain(&self) -> bool {
        let now = self.context.host.unix_ns();
        let (is_current, mut has_removed) = (self.context.is_current(), false);
        for (partition, log) in self.logs.all() {
            let earliest = log.segments.bounds().earliest;
            log.segments
                .set_retention(self.context.retention(partition));
            if let Err(error) =
                self.logs.change(
                    partition,
                    |log| if is_current { log.retain(now) } else { Ok(()) },
                )
            {
                tracing::warn!("cannot remove old messages: {error}");
            }
            has_removed |=
                log.segments.bounds().earliest > earliest || log.segments.awaits_checkpoint();
        }
        if let Err(error) = self.logs.collect_bulk() {
            tracing::warn!("cannot free the room of removed messages: {error}");
        }
        self.context.measure_room();
        has_removed
    }
}
