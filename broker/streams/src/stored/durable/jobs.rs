//! Doing the node's jobs with the store: plain publishes, deletes, and reads for subscribers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, BoxFuture, abortable, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{sleep, timeout};
use trefoil_core::model::{Map, StoredTopic};
use trefoil_core::node::{Done, Job, Spot};
use trefoil_log::{Acks, Append, Limits, Page, Start};
use trefoil_store::{Error, Partition, Store};

use super::{key_of, partition, refusal_of};
use crate::hub::Hub;
use crate::stored::NO_MESSAGES;

/// How long a publish waits for a leader, which spans an election.
const PATIENCE: Duration = Duration::from_secs(8);
/// A subscribe is answered after this even if a partition has no leader.
const LOCATE_TIMEOUT: Duration = Duration::from_secs(2);
/// Long, so that idle partitions cost next to nothing.
const READ_WAIT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const PAGE: Limits = Limits {
    records: 2048,
    bytes: 256 * 1024,
};
/// So many outcomes are given to the node under one lock.
const MAX_OUTCOMES: usize = 64;

struct Jobs {
    store: Store,
    /// A read that was cancelled comes to nothing.
    running: FuturesUnordered<BoxFuture<'static, Option<Done>>>,
    reads: Map<Spot, AbortHandle>,
}

pub async fn run(hub: Arc<Hub>, store: Store) {
    let mut jobs = Jobs {
        store,
        running: FuturesUnordered::new(),
        reads: Map::default(),
    };
    loop {
        let mut outcomes = Vec::new();
        tokio::select! {
            () = hub.jobs.notified() => {}
            Some(done) = jobs.running.next() => outcomes.extend(done),
        }
        while outcomes.len() < MAX_OUTCOMES
            && let Some(Some(done)) = jobs.running.next().now_or_never()
        {
            outcomes.extend(done);
        }
        let new = hub.visit(|node| {
            for done in outcomes {
                if let Done::Read(spot, _) = &done {
                    jobs.reads.swap_remove(spot);
                }
                node.finish_job(done, hub.uptime());
            }
            node.take_jobs()
        });
        new.into_iter().for_each(|job| jobs.start(job));
        tokio::task::coop::consume_budget().await;
    }
}

impl Jobs {
    fn start(&mut self, job: Job) {
        let store = &self.store;
        self.running.push(match job {
            Job::Append {
                publisher,
                records,
                receipt,
            } => {
                let append = Append {
                    publisher,
                    records,
                    acks: Acks::Quorum,
                    producer: None,
                    patience: PATIENCE,
                };
                let stored = store.append(partition(&receipt.topic, receipt.partition), append);
                Box::pin(async move {
                    let unplaced = || Error::Unavailable("the store gave no offset".into());
                    let offset = stored.await.and_then(|offset| offset.ok_or_else(unplaced));
                    let offset = offset.map_err(|error| refusal_of(&receipt.topic.id, error));
                    Some(Done::Appended(receipt, offset))
                })
            }
            Job::Delete(ticket, topics) => {
                let deletes = join_all(topics.iter().map(|topic| store.delete(key_of(topic))));
                Box::pin(async move {
                    let mut outcomes = topics.iter().zip(deletes.await);
                    let outcome = outcomes.try_for_each(|(topic, outcome)| {
                        outcome.map_err(|error| refusal_of(&topic.id, error))
                    });
                    Some(Done::Deleted(ticket, outcome))
                })
            }
            Job::Locate(ticket, topics) => {
                let ends = join_all(topics.into_iter().map(|topic| locate(store.clone(), topic)));
                Box::pin(async { Some(Done::Located(ticket, ends.await.into_iter().collect())) })
            }
            Job::Read { spot, may_wait } => {
                let wait = if may_wait { READ_WAIT } else { Duration::ZERO };
                let page = store.read(
                    partition(&spot.topic, spot.partition),
                    spot.start(),
                    PAGE,
                    wait,
                );
                let (page, handle) = abortable(page.then(pause_on_failure));
                if let Some(earlier) = self.reads.insert(spot.clone(), handle) {
                    earlier.abort();
                }
                Box::pin(async { Some(Done::Read(spot, page.await.ok()?)) })
            }
            Job::CancelRead(spot) => {
                return (self.reads.swap_remove(&spot).iter()).for_each(AbortHandle::abort);
            }
        });
    }
}

async fn pause_on_failure(page: Result<Page, Error>) -> Option<Page> {
    if page.is_err() {
        sleep(RETRY_INTERVAL).await;
    }
    page.ok()
}

async fn locate(store: Store, topic: StoredTopic) -> (StoredTopic, Vec<Option<u64>>) {
    let ends = (0..topic.partitions).map(|number| end_of(&store, partition(&topic, number)));
    let ends = join_all(ends.collect::<Vec<_>>()).await;
    (topic, ends)
}

/// A replica may be behind, so without a leader the end is not known.
async fn end_of(store: &Store, partition: Partition) -> Option<u64> {
    store.placement(partition).leader?;
    let page = store.read(partition, Start::Latest, NO_MESSAGES, Duration::ZERO);
    let page = timeout(LOCATE_TIMEOUT, page).await.ok()?.ok()?;
    store.placement(partition).leader.map(|_| page.next)
}
