//! Fills the indexes of a work queue that does not deal in the log's order, and finds in them what
//! goes out next. A queue is so if it weighs its messages, and from the first delayed one that it meets.

use std::ops::Range;
use std::time::Duration;

use trefoil_core::model::{Refusal, headers};
use trefoil_log::{Message, Page};
use trefoil_proto::data::attributes::{DELAY, PRIORITY};

use super::backlog::Backlog;
use super::group::GroupState;
use super::index::Weight;
use super::{Effects, LARGEST_READ, Work, Worker, ring_by};
use crate::cursor::Cursor;
use crate::groups::{WorkQueue, parse_ttl};

/// With so many delayed messages, which take 24 bytes each, a queue reads no further.
const MAX_DELAYED: u64 = 1 << 24;
/// Likewise with so many that are ready, unless it has to know them all.
const READ_AHEAD: u64 = 1 << 17;
const SCAN_WAIT: Duration = Duration::from_secs(3600);
const ERROR_PAUSE: Duration = Duration::from_millis(250);

pub fn delay_of(message: &Message) -> Option<Duration> {
    parse_ttl(headers::find(message.headers, DELAY)?).filter(|delay| !delay.is_zero())
}

fn weigh(message: &Message, settings: &WorkQueue) -> Weight {
    let text = (settings.max_priority > 0).then(|| headers::find(message.headers, PRIORITY));
    let priority = text
        .flatten()
        .and_then(|it| str::from_utf8(it).ok()?.parse().ok());
    Weight {
        priority: priority.unwrap_or(0).min(settings.max_priority),
        bytes: settings.max_bytes.map_or(0, |_| message.data.len() as u32),
    }
}

impl GroupState {
    /// Has the scanner read on, if that is due.
    pub fn order_scan(&mut self, now: Duration, out: &mut Effects) {
        let Some(queue) = self
            .queue
            .as_mut()
            .filter(|it| it.is_indexed() || it.settings.weighs_all())
        else {
            return;
        };
        queue.start_index();
        self.scan.paused_until.take_if(|until| *until <= now);
        ring_by(&mut self.stir_at, self.scan.paused_until);
        let indexes = || queue.backlogs.iter().flat_map(|it| &it.index);
        // What an earlier home had read holds up all delayed messages until it is read again.
        let is_restored = queue.backlogs.iter().all(|it| it.unread() >= it.fresh);
        self.scan.is_full = is_restored
            && (indexes().map(|it| it.delayed_count()).sum::<u64>() >= MAX_DELAYED
                || (!queue.settings.weighs_all()
                    && indexes().map(|it| it.count).sum::<u64>() >= READ_AHEAD));
        if self.scan.from.is_empty() && self.scan.paused_until.is_none() && !self.scan.is_full {
            self.scan.from = (0..)
                .zip(queue.backlogs.iter().map(Backlog::unread))
                .collect();
            let fetch = Work::Fetch {
                from: self.scan.from.clone(),
                limits: LARGEST_READ,
                wait: if self.scan.is_at_end {
                    SCAN_WAIT
                } else {
                    Duration::ZERO
                },
            };
            out.work
                .push((Worker::Scanner(self.name.clone()), Some(fetch)));
        }
    }

    /// Takes what the scanner has read.
    pub fn take_scan(
        &mut self,
        pages: Result<Vec<Page>, Refusal>,
        now: Duration,
        out: &mut Effects,
    ) {
        let (from, Some(queue)) = (std::mem::take(&mut self.scan.from), &mut self.queue) else {
            return;
        };
        let pages = match pages {
            Ok(pages) => pages,
            Err(why) => {
                self.scan.paused_until = Some(now + ERROR_PAUSE);
                return self.fail_all(&why, now, out);
            }
        };
        self.scan.is_at_end = pages.iter().all(|page| page.next >= page.bounds.latest);
        self.scan.has_reached_end |= self.scan.is_at_end;
        for ((partition, _), mut page) in from.into_iter().zip(pages) {
            let unread = queue.backlogs[partition as usize].unread();
            if let Some(gap) = Cursor::at((partition, unread)).advance(&mut page) {
                queue.skip_to(partition, gap.earliest);
                self.gaps.push(gap);
                self.is_changed = true;
            }
            let backlog = &mut queue.backlogs[partition as usize];
            let Some(mut index) = backlog.index.take() else {
                continue;
            };
            for batch in &page.batches {
                let stored_at = Duration::from_nanos(batch.timestamp.try_into().unwrap_or(0));
                let messages = (batch.offset..).zip(batch.records.iter());
                for (offset, message) in messages.filter(|(offset, _)| *offset >= unread) {
                    let weight = weigh(&message, &queue.settings);
                    let Some(delay) = delay_of(&message) else {
                        index.add(offset, weight);
                        continue;
                    };
                    let due_ms = (stored_at + delay).as_nanos().div_ceil(1_000_000) as u64;
                    if !index.add_delayed(due_ms, offset, weight) && offset >= backlog.fresh {
                        backlog.admit(offset..offset + 1, weight);
                        self.is_changed = true;
                    }
                }
            }
            index.scanned = index.scanned.max(page.next);
            backlog.fresh = backlog.fresh.max(index.scanned);
            backlog.index = Some(index);
        }
        self.shed(now);
    }

    /// Whether an answer about partitions that hold `kept` has to wait for the scanner.
    pub fn is_behind(&self, kept: &[Range<u64>]) -> bool {
        let queue = self.queue.as_ref().filter(|it| it.settings.weighs_all());
        self.scan.paused_until.is_none()
            && !self.scan.is_full
            && queue.is_some_and(|it| {
                it.backlogs
                    .iter()
                    .zip(kept)
                    .any(|(it, kept)| it.unread() < kept.end)
            })
    }

    /// The next `wanted` messages of an indexed queue, in the order in which they go out.
    pub fn line_up(&mut self, wanted: usize) -> Vec<(u32, Range<u64>)> {
        let (mut spans, mut left) = (Vec::new(), wanted as u64);
        let knows_enough = self.scan.has_reached_end || self.scan.is_full;
        let queue = self
            .queue
            .as_mut()
            .filter(|it| knows_enough || !it.settings.weighs_all());
        let Some(queue) = queue.filter(|it| it.is_indexed()) else {
            return spans;
        };
        let (count, now_ms) = (queue.backlogs.len(), self.unix_time.as_millis() as u64);
        for partition in (0..count).map(|it| (it + self.orders_made) % count) {
            let (room, backlog) = (queue.room(), &mut queue.backlogs[partition]);
            let before = backlog.count();
            for span in backlog.line_up(left, room, now_ms) {
                left -= span.end - span.start;
                spans.push((partition as u32, span));
            }
            self.has_lined_up |= backlog.count() > before;
        }
        spans
    }

    /// Has the queue stirred when its next delayed message is due.
    pub fn await_delayed(&mut self, now: Duration) {
        let indexes = self
            .queue
            .iter()
            .flat_map(|it| &it.backlogs)
            .flat_map(|it| &it.index);
        let due = indexes
            .filter_map(|it| it.next_due_ms())
            .map(Duration::from_millis);
        let wait = due.filter_map(|it| it.checked_sub(self.unix_time)).min();
        ring_by(&mut self.stir_at, wait.map(|it| now + it));
    }
}
