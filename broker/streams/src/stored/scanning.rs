//! Reading only one key's messages, or only those before a time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::time::Instant;
use trefoil_core::model::Refusal;
use trefoil_log::{Limits, Page, PageRoom, Records, StoredBatch};

use super::fetch::share;
use super::{Pending, Stored, StoredTopic};
use crate::cursor::Cursor;

/// What is looked through at a time.
const STRETCH: Limits = Limits {
    records: 16 * 1024,
    bytes: 1 << 20,
};

/// Enough to wait for.
const ANY: Limits = Limits {
    records: 1,
    bytes: 1,
};

/// Which messages a reader wants. By default, all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RecordSelection {
    pub key: Option<Bytes>,
    /// Those that were stored before these Unix nanoseconds.
    pub until: Option<i64>,
}

impl Stored {
    /// As [`Stored::fetch`], but it reads on past what is not selected. So its pages are all empty
    /// only if the partitions have nothing more to give.
    pub fn scan(
        self: &Arc<Self>,
        topic: &StoredTopic,
        from: Vec<Cursor>,
        selection: RecordSelection,
        (limits, wait): (Limits, Duration),
    ) -> Pending<Vec<Page>> {
        let (this, topic, deadline) = (self.clone(), topic.clone(), Instant::now() + wait);
        Box::pin(async move {
            let each = share(limits, from.len());
            let scan = async |from: &[Cursor]| {
                let scans = (from.iter()).map(|&it| this.scan_one(&topic, it, &selection, each));
                try_join_all(Vec::from_iter(scans)).await
            };
            let mut pages = scan(&from).await?;
            loop {
                let has_news = |(cursor, page): (&Cursor, &Page)| {
                    !page.batches.is_empty() || cursor.offset().is_some_and(|it| it < page.from)
                };
                let is_past = (selection.until).is_some_and(|it| it <= this.hub.now().unix_ns);
                let left = deadline.saturating_duration_since(Instant::now());
                let is_over = is_past || left.is_zero() || limits.records == 0;
                if is_over || from.iter().zip(&pages).any(has_news) {
                    return Ok(pages);
                }
                let ends = from.iter().zip(&pages);
                let ends = Vec::from_iter(ends.map(|(it, to)| Cursor::at((it.partition, to.next))));
                this.fetch(&topic, &ends, ANY, left).await?;
                for (page, mut later) in pages.iter_mut().zip(scan(&ends).await?) {
                    // What was passed over is no gap.
                    if later.from == page.next {
                        later.from = page.from;
                    }
                    *page = later;
                }
            }
        })
    }

    async fn scan_one(
        &self,
        topic: &StoredTopic,
        mut cursor: Cursor,
        selection: &RecordSelection,
        limits: Limits,
    ) -> Result<Page, Refusal> {
        let stretch = if selection.key.is_some() && limits.records > 0 {
            STRETCH
        } else {
            limits
        };
        let mut read = self.read(topic, cursor, stretch, Duration::ZERO).await?;
        // It stops at the present end, however fast the partition grows.
        let (mut page, mut room) = (Page::empty(read.from, read.bounds), PageRoom::new(limits));
        loop {
            for batch in &read.batches {
                if selection.until.is_some_and(|it| batch.timestamp >= it) {
                    (page.next, page.bounds.latest) = (batch.offset, batch.offset);
                    return Ok(page);
                }
                for part in selection.parts_of(batch) {
                    let (offset, end) = (part.offset, part.end());
                    let taken = room.take(part);
                    page.next = taken.as_ref().map_or(offset, StoredBatch::end);
                    page.batches.extend(taken);
                    if page.next < end {
                        return Ok(page);
                    }
                }
            }
            page.next = read.next;
            if read.batches.is_empty()
                || page.next >= page.bounds.latest
                || room.left().records == 0
            {
                return Ok(page);
            }
            cursor = Cursor::at((cursor.partition, page.next));
            read = self.read(topic, cursor, stretch, Duration::ZERO).await?;
            // Retention has struck meanwhile, which the next read finds out if it is not told now.
            if read.from != page.next {
                if !page.batches.is_empty() {
                    return Ok(page);
                }
                page.from = read.from;
            }
        }
    }
}

impl RecordSelection {
    fn parts_of(&self, batch: &StoredBatch) -> Vec<StoredBatch> {
        let Some(key) = &self.key else {
            return vec![batch.clone()];
        };
        let wanted = batch
            .messages()
            .filter(|(_, it)| it.key == key && it.has_key());
        let mut parts = batch.parts(wanted.map(|(offset, _)| offset));
        // Copies, so that a few messages do not keep all that was looked through alive.
        for part in &mut parts {
            part.records = Records::of(&Vec::from_iter(part.records.iter()));
        }
        parts
    }
}
