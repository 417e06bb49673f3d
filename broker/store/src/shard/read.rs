//! Reads a partition: from the local replica if it can answer, and otherwise from another.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use trefoil_log::{Bounds, Limits, Page, Start, Wanted};

use super::peers::{FETCH_TIME, ShardCall, unreachable};
use super::state::Freshness;
use super::{LEADER_TIME, RETRY_TIME, Shard};
use crate::{Error, Partition};

/// A peer cannot tell that its reader has gone, so it never waits longer than this at a time.
pub(super) const MAX_REMOTE_WAIT: Duration = Duration::from_secs(5);
/// Keeps a peer's page well within what one call carries.
const MAX_REMOTE_BYTES: usize = 8 << 20;
/// A replica that has had nothing new for so long may be behind.
const FOLLOWING_TIME: Duration = Duration::from_secs(1);
const IDLE_WAIT: Duration = Duration::from_secs(5);
const MAX_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) struct Read {
    pub partition: Partition,
    /// `Latest` becomes an offset once that is known, so that a second attempt misses nothing.
    start: Start,
    limits: Limits,
    until: Instant,
}

impl Read {
    pub fn new(partition: Partition, (start, (limits, wait)): Wanted) -> Self {
        Self {
            partition,
            start,
            limits,
            until: Instant::now() + wait.min(MAX_WAIT),
        }
    }

    /// Whether `page` is the answer. If it is not, the read goes on from there.
    fn ends_with(&mut self, page: &Page) -> bool {
        if self.start == Start::Latest {
            self.start = Start::Offset(page.next);
        }
        !page.batches.is_empty() || self.limits.records == 0 || Instant::now() >= self.until
    }

    /// Where it begins, if that is known without the disk.
    fn offset(&self, bounds: Bounds) -> Option<u64> {
        match self.start {
            Start::Earliest => Some(bounds.earliest),
            Start::Latest => Some(bounds.latest),
            Start::Offset(offset) => Some(offset.max(bounds.earliest)),
            Start::Time(_) => None,
        }
    }

    /// Whether it goes on from an offset that this log has reached, and would wait there.
    fn waits_within(&self, bounds: Bounds) -> bool {
        matches!(self.start, Start::Offset(offset) if offset <= bounds.latest)
            && self.limits.records > 0
            && self.until > Instant::now()
    }

    fn available(&self, bounds: Bounds) -> u64 {
        (self.offset(bounds)).map_or(0, |offset| bounds.latest.saturating_sub(offset))
    }

    /// Whether later messages could not change the page.
    fn is_filled_by(&self, bounds: Bounds) -> bool {
        self.limits.records > 0 && self.available(bounds) >= self.limits.records as u64
    }

    /// Whether messages of the log's average size would be too many bytes for the page.
    fn may_overflow(&self, bounds: Bounds) -> bool {
        let average = bounds.bytes / bounds.latest.saturating_sub(bounds.earliest).max(1);
        let available = self.available(bounds);
        self.limits.records > 0
            && available > 1
            && available.saturating_mul(average) > self.limits.bytes as u64
    }
}

impl Shard {
    pub async fn read(&self, mut read: Read) -> Result<Page, Error> {
        let mut failing_since = None;
        loop {
            let here = match self.read_here(&mut read, false).await {
                Err(error @ (Error::Unavailable(_) | Error::Disk(_))) => error,
                answer => return answer,
            };
            match self.read_elsewhere(&mut read).await {
                Ok(page) if read.ends_with(&page) => return Ok(page),
                Ok(_) => failing_since = None,
                Err(Error::NoSuchTopic) => return Err(Error::NoSuchTopic),
                Err(_) if matches!(here, Error::Disk(_)) => return Err(here),
                Err(error) => {
                    // A leader whose disk is full stays behind, and still has the most to give.
                    if self.local().is_ok() && self.known_leader() == Some(self.peers.me) {
                        return self.read_here(&mut read, true).await;
                    }
                    if failing_since.get_or_insert_with(Instant::now).elapsed() >= LEADER_TIME {
                        return self.read_here(&mut read, true).await.map_err(|_| error);
                    }
                    sleep(RETRY_TIME).await;
                }
            }
        }
    }

    /// While messages keep coming, it takes what the local replica has without asking the leader.
    pub async fn follow(
        &self,
        partition: Partition,
        offset: u64,
        limits: Limits,
    ) -> Result<Page, Error> {
        let start = Start::Offset(offset);
        if let Ok(local) = self.local()
            && let Ok(log) = local.replica.logs.get(partition)
        {
            let changed = pin!(log.changed.notified());
            if log.bounds().latest <= offset {
                let waited = timeout_at(Instant::now() + FOLLOWING_TIME, changed).await;
                waited.iter().for_each(|()| local.group.note_reader());
            }
            if log.bounds().latest > offset
                && let Ok(page) = local.replica.read(partition, start, limits).await
            {
                return Ok(page);
            }
        }
        self.read(Read::new(partition, (start, (limits, IDLE_WAIT))))
            .await
    }

    pub async fn read_here(&self, read: &mut Read, may_be_behind: bool) -> Result<Page, Error> {
        let local = self.local()?;
        let replica = &local.replica;
        let log = replica.logs.get(read.partition)?;
        let mut is_current = true;
        // A leader that is still followed has applied all that was acknowledged. Should it have
        // been replaced just now, a reader that waits only gets its messages later.
        let is_led_here =
            || read.waits_within(log.bounds()) && self.epoch().is_some() && self.has_majority();
        if !read.is_filled_by(log.bounds()) && !is_led_here() {
            // A page that leaves messages over is full, so the leader need not be asked for more.
            let known = log.bounds();
            if read.may_overflow(known) {
                let page = replica.read(read.partition, read.start, read.limits);
                let page = page.await?;
                if !page.batches.is_empty() && page.next < known.latest {
                    return Ok(page);
                }
            }
            match self.barrier().await {
                Freshness::Current => {}
                Freshness::Behind if !may_be_behind => return Err(unreachable()),
                Freshness::Behind | Freshness::Unknown => is_current = false,
            }
        }
        loop {
            let changed = pin!(log.changed.notified());
            replica.logs.get(read.partition)?;
            let bounds = log.bounds();
            let page = match read
                .offset(bounds)
                .filter(|offset| *offset >= bounds.latest)
            {
                // A reader that is ahead of a stale replica must not be sent back.
                Some(offset) => {
                    let next = if is_current { bounds.latest } else { offset };
                    Page::empty(next, bounds)
                }
                None => {
                    replica
                        .read(read.partition, read.start, read.limits)
                        .await?
                }
            };
            if read.ends_with(&page) || timeout_at(read.until, changed).await.is_err() {
                return Ok(page);
            }
            local.group.note_reader();
        }
    }

    async fn read_elsewhere(&self, read: &mut Read) -> Result<Page, Error> {
        let leader = *self.leader.borrow();
        let mut failure = unreachable();
        for store in self.peers.others(leader) {
            let wait = match read.start {
                Start::Latest => Duration::ZERO,
                _ => read
                    .until
                    .saturating_duration_since(Instant::now())
                    .min(MAX_REMOTE_WAIT),
            };
            let mut limits = read.limits;
            limits.bytes = limits.bytes.min(MAX_REMOTE_BYTES);
            let call = ShardCall::Read(read.partition, (read.start, (limits, wait)));
            match self.peers.ask(store, call, wait + FETCH_TIME).await {
                Err(error @ (Error::Unavailable(_) | Error::Disk(_))) => failure = error,
                answer => return answer,
            }
        }
        Err(failure)
    }
}
