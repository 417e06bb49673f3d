//! Reads a replica's files, and mends from its peers what fails its checksum.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::MutexGuard;
use tokio::time::sleep;
use trefoil_log::{Error as LogError, Limits, Page, SegmentLog, Start};

use super::disk_error;
use super::held::continue_page;
use super::logs::PartitionLog;
use super::peers::PIECE_BYTES;
use super::replica::Replica;
use crate::job_queue::JobQueue;
use crate::{Error, Partition};

/// One read gives up after mending this many ranges.
const MAX_REPAIRS: usize = 64;
const FIRST_SCRUB: Duration = Duration::from_secs(60);
const BETWEEN_SCRUBS: Duration = Duration::from_secs(6 * 3600);
const BETWEEN_PIECES: Duration = Duration::from_millis(500);

impl Replica {
    pub async fn read(
        self: &Arc<Self>,
        partition: Partition,
        start: Start,
        limits: Limits,
    ) -> Result<Page, Error> {
        let log = self.logs.get(partition)?;
        let latest = log.bounds().latest;
        // Taken first, since batches move from here to the segments and never back.
        let held = log.held.lock().wanted_by(start, limits);
        let is_held = |offset| {
            held.first().is_some_and(|first| first.offset <= offset)
                && offset >= log.segments.bounds().earliest
        };
        let mut page = match start {
            Start::Offset(next) if is_held(next) => Page::empty(next, log.bounds()),
            _ => {
                let read = move |log: &PartitionLog| read_past_damage(&log.segments, start, limits);
                self.mending(partition, Some(&log.reads), read).await?
            }
        };
        if let Start::Time(_) = start
            && page.batches.is_empty()
            && page.next == page.bounds.latest
        {
            // Nothing in the segments is that late.
            let first = held.first().map(|first| first.offset);
            page.next = page.next.max(first.unwrap_or(latest));
            page.from = page.next;
        }
        continue_page(&mut page, held, limits);
        page.bounds = log.bounds();
        Ok(page)
    }

    /// For a peer, which may be mending the same range. So it does not wait for a repair.
    pub async fn read_whole(
        self: &Arc<Self>,
        partition: Partition,
        (offset, cleaned): (u64, u64),
    ) -> Result<Page, Error> {
        let log = self.logs.get(partition)?;
        if offset < cleaned && log.segments.cleaned().0.before < cleaned {
            return Err(Error::Unavailable(
                "no other replica has been cleaned as far".into(),
            ));
        }
        let page = self
            .run(move |replica| {
                // If this fails, the peer gets less than it needs, and asks another.
                replica.logs.change(partition, |_| Ok(())).ok();
                log.segments.read_whole(offset, PIECE_BYTES)
            })
            .await;
        if matches!(page, Err(LogError::Damaged { .. })) && self.repairing.try_lock().is_ok() {
            let replica = self.clone();
            self.context
                .spawn(async move { drop(replica.check(partition, offset).await) });
        }
        page.map_err(disk_error)
    }

    async fn check(self: &Arc<Self>, partition: Partition, offset: u64) -> Result<Page, Error> {
        self.mending(partition, None, move |log| {
            log.segments.read_whole(offset, PIECE_BYTES)
        })
        .await
    }

    /// Does blocking work that reads a log, again after each repair that it needs. Without a
    /// `queue` it has a thread of its own.
    pub async fn mending<T: Send + 'static>(
        self: &Arc<Self>,
        partition: Partition,
        queue: Option<&JobQueue>,
        work: impl Fn(&PartitionLog) -> Result<T, LogError> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let (mut turn, mut repairs, work) = (None::<MutexGuard<u64>>, 0, Arc::new(work));
        loop {
            let (log, work) = (self.logs.get(partition)?, work.clone());
            let outcome = match queue {
                Some(queue) => queue.run(&self.context.runner, move || work(&log)).await,
                None => self.run(move |_| work(&log)).await,
            };
            let error = match outcome {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            // A topic's files may be removed under a read.
            self.logs.get(partition)?;
            let LogError::Damaged { offsets, .. } = &error else {
                return Err(disk_error(error));
            };
            let Some(count) = turn.as_deref_mut() else {
                // It may have been mended by the time that it is this reader's turn.
                turn = Some(self.repairing.lock().await);
                continue;
            };
            *count += 1;
            repairs += 1;
            if repairs > MAX_REPAIRS {
                return Err(disk_error(error));
            }
            if let Err(reason) = self.repair(partition, offsets.clone()).await {
                tracing::error!("{error}, and cannot be repaired: {reason}");
                return Err(disk_error(error));
            }
            tracing::warn!("{error}, and has been repaired from another broker");
        }
    }

    async fn repair(
        self: &Arc<Self>,
        partition: Partition,
        mut offsets: Range<u64>,
    ) -> Result<(), Error> {
        while !offsets.is_empty() {
            let start = offsets.start;
            let page = self.pull(None, partition, start).await?;
            offsets.start = page.next.max(start + 1);
            let write = move |replica: &Self| {
                replica
                    .logs
                    .change(partition, |log| log.repair(start, &page))
            };
            self.run(write).await.map_err(disk_error)?;
        }
        Ok(())
    }

    /// Slowly reads all that is stored, again and again, so that damage is found while the other
    /// copies are still good.
    pub async fn scrub(self: Arc<Self>) {
        sleep(FIRST_SCRUB).await;
        loop {
            for (partition, log) in self.logs.all() {
                let bounds = log.segments.bounds();
                let mut offset = bounds.earliest;
                while offset < bounds.latest {
                    sleep(BETWEEN_PIECES).await;
                    match self.check(partition, offset).await {
                        Ok(page) if page.next > offset => offset = page.next,
                        _ => break,
                    }
                }
            }
            sleep(BETWEEN_SCRUBS).await;
        }
    }
}

/// A log ends a page early at damage. A reader would take that for the end, so it is reported.
fn read_past_damage(log: &SegmentLog, start: Start, limits: Limits) -> Result<Page, LogError> {
    let page = log.read(start, limits)?;
    let records = page.batches.iter().map(|batch| &batch.records);
    let (count, bytes) = records.fold((0, 0), |(count, bytes), records| {
        (count + records.count(), bytes + records.bytes().len())
    });
    if page.next < page.bounds.latest && count < limits.records && bytes < limits.bytes / 2 {
        let (records, bytes) = (1, 1);
        log.read(Start::Offset(page.next), Limits { records, bytes })?;
    }
    Ok(page)
}
