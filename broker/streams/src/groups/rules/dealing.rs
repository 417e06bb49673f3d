//! Reads a work queue's messages for all its waiting members at once, and deals them out.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use rangemap::RangeSet;
use trefoil_core::model::Refusal;
use trefoil_log::{Limits, Page, PageRoom, StoredBatch};

use super::backlog::{Backlog, Disposition, Unsettled, length};
use super::group::GroupState;
use super::member::Waiter;
use super::reads::PendingRead;
use super::{Cause, DeadBatch, Effects, LARGEST_READ, Work, Worker};
use crate::cursor::Cursor;
use crate::groups::{ConsumerId, Delivery, Reading};

/// How far apart the messages of one batch may be.
const DEAD_BATCH_SPAN: u64 = 1024;

/// Up to so many messages go round one by one, and more in equal runs.
const SMALL_BURST: usize = 64;
/// Messages that are no further apart than this are read together.
const NEAR: u64 = 32;

impl GroupState {
    /// Starts and stops a work queue's work, after anything has happened to it.
    pub fn stir(&mut self, now: Duration, out: &mut Effects) {
        self.stir_at = None;
        self.expire_if_unused(now);
        self.shed(now);
        self.order_messages(now, out);
        self.order_scan(now, out);
        if !self.is_dead_lettering
            && let Some(batch) = self.next_dead_batch()
        {
            self.is_dead_lettering = true;
            let worker = Worker::DeadLetters(self.name.clone());
            out.work.push((worker, Some(Work::DeadLetter(batch))));
        }
    }

    fn waiters<'a>(
        &'a self,
        ids: impl IntoIterator<Item = &'a ConsumerId>,
    ) -> impl Iterator<Item = &'a Waiter> {
        ids.into_iter()
            .filter_map(|id| self.members.get(id)?.waiter.as_ref())
    }

    fn order_messages(&mut self, now: Duration, out: &mut Effects) {
        let (takers, Some(queue)) = (self.takers(now), &self.queue) else {
            return;
        };
        let worker = Worker::Dealer(self.name.clone());
        let Some(until) = self.waiters(&self.line).map(|waiter| waiter.until).min() else {
            out.work.extend(self.order.take().map(|_| (worker, None)));
            return self.watch_head(now, out);
        };
        let until = if self.gaps.is_empty() || takers.is_empty() {
            until
        } else {
            now
        };
        let (mut records, mut bytes) = (0, 0);
        for waiter in self.waiters(&takers) {
            records = LARGEST_READ.records.min(records + waiter.limits.records);
            bytes = LARGEST_READ.bytes.min(bytes + waiter.limits.bytes);
        }
        self.expiry.stop_watching();
        let mut from = Vec::new();
        if queue.is_indexed() || queue.settings.weighs_all() {
            if self.order_scattered(Limits { records, bytes }, now, out) {
                return;
            }
        } else if !takers.is_empty() {
            from = queue.next_positions();
            // What lies behind the messages that can go out now would be read for nothing.
            let again = queue.backlogs.iter().filter_map(|it| it.first_waiting());
            let available = queue.room() + again.map(|range| length(&range)).sum::<u64>();
            records = records.min(available as usize);
        }
        if (self.order.as_ref()).is_some_and(|order| order.covers(&from, until)) {
            return;
        }
        self.orders_made += 1;
        let first = self.orders_made % from.len().max(1);
        from.rotate_left(first);
        let fetch = Work::Fetch {
            from: from.clone(),
            limits: self.expiry.widen(Limits { records, bytes }),
            wait: until.saturating_sub(now),
        };
        self.order = Some(PendingRead {
            from,
            wanted: Vec::new(),
            made: now,
            until,
        });
        out.work.push((worker, Some(fetch)));
    }

    /// Has an indexed queue's next messages read. Answers false if there is nothing to do but wait.
    fn order_scattered(&mut self, limits: Limits, now: Duration, out: &mut Effects) -> bool {
        if self
            .order
            .as_ref()
            .is_some_and(|order| !order.wanted.is_empty())
        {
            return true;
        }
        let limits = if limits.records > 0 {
            self.expiry.widen(limits)
        } else {
            limits
        };
        let (mut spans, mut wanted) =
            (Vec::<(u32, Range<u64>)>::new(), Vec::<RangeSet<u64>>::new());
        for (partition, span) in self.line_up(limits.records) {
            match spans.last_mut().zip(wanted.last_mut()) {
                Some(((at, last), offsets))
                    if *at == partition && (last.end..=last.end + NEAR).contains(&span.start) =>
                {
                    last.end = span.end;
                    offsets.insert(span);
                }
                _ => {
                    spans.push((partition, span.clone()));
                    wanted.push([span].into());
                }
            }
        }
        if spans.is_empty() {
            self.await_delayed(now);
            return !self.scan.is_at_end && !self.scan.is_full && self.gaps.is_empty();
        }
        self.orders_made += 1;
        let from = spans
            .iter()
            .map(|(partition, span)| (*partition, span.start))
            .collect();
        self.order = Some(PendingRead {
            from,
            wanted,
            made: now,
            until: now,
        });
        // Messages between those that are wanted count too.
        let gather = Work::Gather {
            spans,
            bytes: 2 * limits.bytes,
        };
        out.work
            .push((Worker::Dealer(self.name.clone()), Some(gather)));
        true
    }

    /// Shares what the order brought among those who wait.
    pub fn deal(
        &mut self,
        pages: Result<Vec<Page>, Refusal>,
        now: Duration,
        unix_time: Duration,
        out: &mut Effects,
    ) {
        if let (Some(order), Ok(pages)) = (&self.order, &pages) {
            self.note_times(pages, unix_time, now.saturating_sub(order.made));
        }
        let (Some(order), Some(queue)) = (self.order.take(), &mut self.queue) else {
            return;
        };
        let pages = match pages {
            Ok(pages) => pages,
            Err(why) => return self.fail_all(&why, now, out),
        };
        let (mut stock, mut wanted) = (VecDeque::new(), order.wanted.into_iter());
        for (position, mut page) in order.from.into_iter().zip(pages) {
            // What was settled since the order was made is not missed.
            let backlog = queue.backlogs.get(position.0 as usize);
            let needed = backlog.map_or(0, Backlog::first_due).max(position.1);
            if let Some(gap) = Cursor::at((position.0, needed)).advance(&mut page) {
                queue.skip_to(gap.partition, gap.earliest);
                self.gaps.push(gap);
                self.is_changed = true;
            }
            if let Some(backlog) = queue.backlogs.get_mut(position.0 as usize) {
                self.is_changed |= backlog.note_holes(page.from.max(needed), &page);
            }
            let batches = match wanted.next() {
                Some(offsets) => page
                    .batches
                    .iter()
                    .flat_map(|it| parts_of(it, &offsets))
                    .collect(),
                None => page.batches,
            };
            stock.extend(batches.into_iter().map(|batch| (position.0, batch)));
        }
        let mut left: usize = stock.iter().map(|(_, batch)| batch.records.count()).sum();
        let was_empty = left == 0;
        let line = self.takers(now);
        let mut hands = self.deal_singly(&line, &mut stock, now).into_iter();
        for (served, id) in line.iter().enumerate() {
            let share = left.div_ceil(line.len() - served);
            let reading = Reading {
                deliveries: hands
                    .next()
                    .unwrap_or_else(|| self.take(id, share, &mut stock, now)),
                gaps: std::mem::take(&mut self.gaps),
                next: Vec::new(),
            };
            let counts = reading.deliveries.iter().map(|it| it.batch.records.count());
            left -= counts.sum::<usize>();
            let is_telling = !(reading.deliveries.is_empty() && reading.gaps.is_empty());
            if is_telling {
                self.answer(id, reading, true, now, out);
            }
        }
        for id in self.line.clone().iter().filter(|_| was_empty) {
            if self.waiters([id]).any(|waiter| waiter.until <= now) {
                self.answer(id, Reading::default(), false, now, out);
            }
        }
    }

    /// What each in the line gets of a small burst. Empty if the burst is not small for all of them.
    fn deal_singly(
        &mut self,
        line: &[ConsumerId],
        stock: &mut VecDeque<(u32, StoredBatch)>,
        now: Duration,
    ) -> Vec<Vec<Delivery>> {
        let records = || stock.iter().map(|(_, batch)| &batch.records);
        let count: usize = records().map(|it| it.count()).sum();
        let bytes: usize = records().map(|it| it.bytes().len()).sum();
        let fitting = self.waiters(line).filter(|it| it.limits.bytes >= bytes);
        let rooms: Vec<_> = fitting.map(|it| it.limits.records).collect();
        if line.len() < 2 || count > SMALL_BURST || rooms.len() < line.len() {
            return Vec::new();
        }
        let mut hands = vec![Vec::new(); line.len()];
        for round in 0..count {
            for ((id, hand), room) in line.iter().zip(&mut hands).zip(&rooms) {
                if round < *room {
                    hand.extend(self.take(id, 1, stock, now));
                }
            }
            if stock.is_empty() {
                break;
            }
        }
        hands
    }

    /// Lends a waiting member up to `share` messages from the front of `stock`.
    fn take(
        &mut self,
        id: &ConsumerId,
        share: usize,
        stock: &mut VecDeque<(u32, StoredBatch)>,
        now: Duration,
    ) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        let waiter = self.members.get(id).and_then(|it| it.waiter.as_ref());
        let (Some(waiter), Some(queue), false) = (waiter, &mut self.queue, stock.is_empty()) else {
            return deliveries;
        };
        let (records, bytes) = (waiter.limits.records.min(share), waiter.limits.bytes);
        let (mut hand, mut room) = (PageRoom::new(Limits { records, bytes }), queue.room());
        while hand.left().records > 0
            && let Some((partition, batch)) = stock.front_mut()
        {
            let Some((range, state)) = queue.offer(*partition, batch.offset..batch.end(), room)
            else {
                stock.pop_front();
                continue;
            };
            let (range, is_expired) = self.expiry.first_run(range);
            if is_expired {
                queue.give_up(*partition, range, state, Cause::Expired);
                room = queue.room();
                self.is_changed = true;
                continue;
            }
            let start = (range.start - batch.offset) as usize;
            let count = hand.left().records.min(length(&range) as usize);
            let offered = StoredBatch {
                offset: range.start,
                records: batch.records.slice(start..start + count),
                ..batch.clone()
            };
            let Some(part) = hand.take_exactly(offered) else {
                break;
            };
            if state.tries == 0 {
                room = room.saturating_sub(part.records.count() as u64);
            }
            let (partition, tries) = (*partition, state.tries.saturating_add(1));
            let span = (partition, part.offset..part.end());
            queue.lend((id, waiter.poll), span, Unsettled { tries, ..state }, now);
            deliveries.push(Delivery {
                partition,
                batch: part,
                tries,
            });
        }
        deliveries
    }

    fn next_dead_batch(&self) -> Option<DeadBatch> {
        let queue = self
            .queue
            .as_ref()
            .filter(|it| it.settings.dead_letters_work())?;
        (0..).zip(&queue.backlogs).find_map(|(partition, backlog)| {
            let first = backlog.first_dying()?;
            let near = backlog.within(first..first + DEAD_BATCH_SPAN).into_iter();
            let dead = near.filter_map(|(range, state)| match state.fate {
                Disposition::Dying(cause) => Some((range, state.tries, cause)),
                _ => None,
            });
            Some(DeadBatch {
                target: queue.settings.dead_letter_topic.clone(),
                creator: self.creator.clone(),
                partition,
                dead: dead.collect(),
            })
        })
    }

    /// Settles the part of a batch that lies before `end`.
    pub fn dead_lettered(&mut self, batch: DeadBatch, end: u64) {
        self.is_dead_lettering = false;
        self.is_changed = true;
        if let Some(queue) = &mut self.queue {
            for (range, ..) in batch.dead {
                queue.dead_lettered(batch.partition, range.start..range.end.min(end));
            }
        }
    }
}

/// The parts of a batch at these offsets.
fn parts_of(batch: &StoredBatch, offsets: &RangeSet<u64>) -> impl Iterator<Item = StoredBatch> {
    let runs = batch
        .records
        .runs(|position, _| offsets.contains(&(batch.offset + position as u64)));
    runs.into_iter().map(|(position, records)| StoredBatch {
        offset: batch.offset + position as u64,
        records,
        ..batch.clone()
    })
}
