//! Doing the engine's jobs with the logs: plain publishes, deletes, and reads for subscribers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, BoxFuture, abortable, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use futures_util::{FutureExt, TryFutureExt};
use tokio::time::{sleep, timeout};
use trefoil_core::model::{Map, Refusal, StoredTopic};
use trefoil_log::{Append, Limits};

use super::log::BOUNDS_TIMEOUT;
use super::{Pending, Stored, after};
use crate::engine::{AppendOrigin, Job, JobResult, Spot};
use crate::hub::PATIENCE;
use crate::mailbox_notes::Note;

/// Long, so that idle partitions cost next to nothing.
const READ_WAIT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const PAGE: Limits = Limits {
    records: 2048,
    bytes: 256 * 1024,
};
/// So many outcomes are given to the engine under one lock.
const MAX_OUTCOMES: usize = 64;

/// Some come to nothing, as a read that was cancelled does.
type RunningJob = BoxFuture<'static, Option<JobResult>>;

pub async fn run(stored: Arc<Stored>) {
    let (mut running, mut reads) = (FuturesUnordered::<RunningJob>::new(), Map::default());
    let hub = &stored.hub;
    loop {
        let mut outcomes = Vec::new();
        tokio::select! {
            () = hub.jobs.notified() => {}
            Some(done) = running.next() => outcomes.extend(done),
        }
        while outcomes.len() < MAX_OUTCOMES
            && let Some(Some(done)) = running.next().now_or_never()
        {
            outcomes.extend(done);
        }
        let jobs = hub.visit(|engine| {
            for done in outcomes {
                if let JobResult::Read(spot, _) = &done {
                    reads.swap_remove(spot);
                }
                engine.finish_job(done, hub.uptime());
            }
            engine.take_jobs()
        });
        // A store lists its topics before it can be asked about them.
        drop(stored.opening.lock().await);
        for job in jobs {
            start(&stored, job, &mut reads, &mut running);
        }
    }
}

fn start(
    stored: &Arc<Stored>,
    job: Job,
    reads: &mut Map<Spot, AbortHandle>,
    running: &mut FuturesUnordered<RunningJob>,
) {
    running.push(match job {
        Job::Append(publisher, all) => {
            let writes = all.iter().map(|it| (&it.targets[..], &it.records));
            let checked = stored.check_writable(writes);
            let start = |it: AppendOrigin| -> RunningJob {
                let offset = after(checked.clone(), |()| append(stored, &publisher, &it));
                Box::pin(offset.map(|offset| Some(JobResult::Appended(it, offset))))
            };
            return running.extend(all.into_iter().map(start));
        }
        Job::TellMailboxes(topic, untold) => {
            let notes = untold
                .iter()
                .map(|(filter, count)| Note::Missed(filter.to_name(), *count));
            let append = Append::new(Arc::default(), Note::records(notes), PATIENCE);
            let told = stored.log(&topic).append((&topic, 0), append, None);
            Box::pin(told.map(|told| told.err().map(|_| JobResult::Untold(untold))))
        }
        Job::Delete(mut ticket) => {
            let stored = stored.clone();
            Box::pin(async move {
                (delete(&stored, ticket.deletions()).await).unwrap_or_else(|why| ticket.fail(why));
                Some(JobResult::Deleted(ticket))
            })
        }
        Job::Locate(ticket, topics) => {
            let ends = join_all(topics.into_iter().map(|topic| locate(stored, topic)));
            Box::pin(ends.map(|ends| Some(JobResult::Located(ticket, ends.into_iter().collect()))))
        }
        Job::Read { spot, may_wait } => {
            let wait = if may_wait { READ_WAIT } else { Duration::ZERO };
            let page = stored.read(&spot.topic, spot.cursor, PAGE, wait);
            let (page, handle) = abortable(async {
                let page = page.await.ok();
                if page.is_none() {
                    sleep(RETRY_INTERVAL).await;
                }
                page
            });
            (reads.insert(spot.clone(), handle).iter()).for_each(AbortHandle::abort);
            Box::pin(page.map(|page| Some(JobResult::Read(spot, page.ok()?))))
        }
        Job::CancelRead(spot) => {
            return reads.swap_remove(&spot).iter().for_each(AbortHandle::abort);
        }
        // If this fails, so has the topic's home.
        Job::Hold(topic, from) => Box::pin(stored.memory.hold(&topic, from).map(|_| None)),
    });
}

/// Answers with the first offset, or for copies with 0.
fn append(stored: &Stored, publisher: &Arc<str>, it: &AppendOrigin) -> Pending<u64> {
    let append = Append::new(publisher.clone(), it.records.clone(), PATIENCE);
    if it.is_copy {
        return Box::pin(stored.copy(&it.targets, append).map_ok(|()| 0));
    }
    let (topic, partition) = &it.targets[0];
    let offset = stored.log(topic).append((topic, *partition), append, None);
    let unplaced = || Refusal::Unavailable("the store gave no offset".into());
    Box::pin(offset.map(move |offset| offset?.ok_or_else(unplaced)))
}

/// The durable ones go first, since deleting those can be refused.
async fn delete(stored: &Stored, topics: &[StoredTopic]) -> Result<(), Refusal> {
    for is_durable in [true, false] {
        let some = topics.iter().filter(|it| it.is_durable == is_durable);
        let outcomes = join_all(some.clone().map(|it| stored.log(it).delete(it))).await;
        for (topic, outcome) in some.zip(outcomes) {
            // A memory topic may have gone with its home, or by another delete.
            if is_durable || stored.exists(topic) {
                outcome?;
            }
        }
    }
    Ok(())
}

/// A replica may be behind, so without a leader a partition's end is not known.
fn locate(
    stored: &Stored,
    topic: StoredTopic,
) -> impl Future<Output = (StoredTopic, Vec<Option<u64>>)> + use<> {
    let partitions = timeout(2 * BOUNDS_TIMEOUT, stored.log(&topic).partitions(&topic));
    partitions.map(|partitions| {
        let partitions = partitions.ok().and_then(Result::ok).unwrap_or_default();
        let ends = (partitions.into_iter()).map(|it| it.leader.map(|_| it.bounds.latest));
        (topic, ends.collect())
    })
}
