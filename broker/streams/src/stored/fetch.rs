//! Reading several partitions under one set of limits.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use futures_util::{FutureExt, TryFutureExt};
use tokio::time::Instant;
use trefoil_core::model::Refusal;
use trefoil_log::{Limits, Page, PageRoom, Start, StoredBatch};

use super::{Stored, StoredTopic};
use crate::cursor::Cursor;
use crate::hub::Pending;

/// So many reads of scattered spans are under way at once.
const GATHERING_READS: usize = 16;

struct Fetch {
    stored: Arc<Stored>,
    topic: StoredTopic,
    partitions: Vec<u32>,
    pages: Vec<Page>,
    room: PageRoom,
}

impl Stored {
    /// Reads scattered spans, each a partition and offsets in it. There is a page for each of the
    /// first few: up to about `bytes` in all, and up to the first that is not read whole.
    pub fn gather(
        self: &Arc<Self>,
        topic: &StoredTopic,
        spans: Vec<(u32, Range<u64>)>,
        bytes: usize,
    ) -> Pending<Vec<Page>> {
        let (this, topic) = (self.clone(), topic.clone());
        let read = move |(partition, span): (u32, Range<u64>)| {
            let limits = Limits {
                records: (span.end - span.start) as usize,
                bytes,
            };
            let page = this.read(
                &topic,
                Cursor::at((partition, span.start)),
                limits,
                Duration::ZERO,
            );
            page.map_ok(move |page| (page.next >= span.end, page))
        };
        let mut reads = stream::iter(spans).map(read).buffered(GATHERING_READS);
        Box::pin(async move {
            let (mut pages, mut total) = (Vec::new(), 0);
            while let Some((is_whole, page)) = reads.next().await.transpose()? {
                total += page
                    .batches
                    .iter()
                    .map(|it| it.records.bytes().len())
                    .sum::<usize>();
                pages.push(page);
                if !is_whole || total >= bytes {
                    break;
                }
            }
            Ok(pages)
        })
    }

    /// Reads several partitions, which share the limits fairly, waiting while all are empty.
    /// There is a page for each of `from`, in that order.
    pub fn fetch(
        self: &Arc<Self>,
        topic: &StoredTopic,
        from: &[Cursor],
        limits: Limits,
        wait: Duration,
    ) -> Pending<Vec<Page>> {
        if let [only] = *from {
            let page = self.read(topic, only, limits, wait);
            return page.map_ok(|page| vec![page]).boxed();
        }
        let each = share(limits, from.len());
        let read = |&from: &_| self.read(topic, from, each, Duration::ZERO);
        let first = try_join_all(from.iter().map(read).collect::<Vec<_>>());
        let mut fetch = Fetch {
            stored: self.clone(),
            topic: topic.clone(),
            partitions: from.iter().map(|it| it.partition).collect(),
            pages: vec![Page::default(); from.len()],
            room: PageRoom::new(limits),
        };
        Box::pin(async move {
            if fetch.take(first.await?.into_iter().enumerate().collect()) {
                // What the first round gave is worth having even if a later one fails.
                while fetch.read_on().await.unwrap_or(false) {}
            } else if !wait.is_zero() && limits.records > 0 {
                fetch.wait(wait).await?;
            }
            Ok(fetch.pages)
        })
    }

    /// Likewise, but a reader that has all partitions also gets those that were added since, or
    /// are while it waits. Answers with the cursors that were read at, too.
    pub fn fetch_growing(
        self: &Arc<Self>,
        topic: &StoredTopic,
        mut from: Vec<Cursor>,
        limits: Limits,
        wait: Duration,
    ) -> Pending<(Vec<Cursor>, Vec<Page>)> {
        if topic.has_outgrown(from.iter().map(|it| it.partition)) {
            let start = Start::Earliest;
            from.extend(
                (from.len() as u32..topic.partitions).map(|partition| Cursor { partition, start }),
            );
        }
        let pages = self.fetch(topic, &from, limits, wait);
        // A second read from the latest would begin later than this one.
        let may_restart =
            topic.is_durable && !wait.is_zero() && from.iter().all(|it| it.start != Start::Latest);
        let (this, growth, began) = (self.clone(), self.growth(topic), Instant::now());
        Box::pin(async move {
            tokio::select! {
                biased;
                pages = pages => Ok((from, pages?)),
                topic = growth, if may_restart => {
                    this.fetch_growing(&topic, from, limits, wait.saturating_sub(began.elapsed())).await
                }
            }
        })
    }
}

impl Fetch {
    fn read(&self, index: usize, limits: Limits, wait: Duration) -> Pending<(usize, Page)> {
        let from = Cursor::at((self.partitions[index], self.pages[index].next));
        let page = (self.stored).read(&self.topic, from, limits, wait);
        page.map_ok(move |page| (index, page)).boxed()
    }

    /// Adds what fits, the oldest first so that no partition starves. Answers whether anything did.
    fn take(&mut self, mut read: Vec<(usize, Page)>) -> bool {
        read.sort_by_key(|(_, page)| page.batches.first().map(|batch| batch.timestamp));
        let mut has_taken = false;
        for (index, more) in read {
            let page = &mut self.pages[index];
            if more.from != page.next {
                // Retention has struck between two rounds, which the next fetch finds out.
                if !page.batches.is_empty() {
                    continue;
                }
                page.from = more.from;
            }
            let (first, end) = (
                more.batches.first().map(|it| it.offset),
                more.batches.last().map(StoredBatch::end),
            );
            let before = page.batches.len();
            let fitting = (more.batches.into_iter()).map_while(|batch| self.room.take(batch));
            page.batches.extend(fitting);
            let taken = page.batches[before..].last().map(StoredBatch::end);
            has_taken |= taken.is_some();
            page.next = taken
                .or(first)
                .filter(|_| taken != end)
                .unwrap_or(more.next);
            page.bounds = more.bounds;
        }
        has_taken
    }

    /// Gives the room that is left to the partitions that have more.
    async fn read_on(&mut self) -> Result<bool, Refusal> {
        if self.room.left().records == 0 {
            return Ok(false);
        }
        let pages = self.pages.iter().enumerate();
        let longer = pages.filter(|(_, page)| page.next < page.bounds.latest);
        let longer: Vec<_> = longer.map(|(index, _)| index).collect();
        let each = share(self.room.left(), longer.len());
        let reads = (longer.into_iter()).map(|index| self.read(index, each, Duration::ZERO));
        let read = try_join_all(reads.collect::<Vec<_>>()).await?;
        Ok(self.take(read))
    }

    async fn wait(&mut self, wait: Duration) -> Result<(), Refusal> {
        let each = share(self.room.left(), self.pages.len());
        let reads = (0..self.pages.len()).map(|index| self.read(index, each, wait));
        let mut reads = reads.collect::<FuturesUnordered<_>>().ready_chunks(1024);
        while let Some(read) = reads.next().await {
            if self.take(read.into_iter().collect::<Result<_, _>>()?) {
                break;
            }
        }
        Ok(())
    }
}

pub(super) fn share(limits: Limits, partitions: usize) -> Limits {
    Limits {
        records: limits.records.div_ceil(partitions.max(1)),
        bytes: limits.bytes.div_ceil(partitions.max(1)),
    }
}
