//! A work queue's messages: who holds which, until when, and what becomes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::backlog::{Backlog, Disposition, Unsettled, length};
use super::index::QueueIndex;
use super::{Cause, PollId};
use crate::groups::{ConsumerId, Position, Progress, Settlement, WorkQueue};

/// With this many messages unsettled, no new one goes out.
pub const MAX_UNSETTLED: u64 = 65_536;

/// What one poll took.
#[derive(Debug)]
struct PollLease {
    holder: ConsumerId,
    due: Option<Duration>,
    /// As they were lent. Parts may have been settled since.
    spans: Vec<(u32, Range<u64>)>,
    held: u64,
}

#[derive(Debug, Clone, Copy)]
enum LeaseEnd {
    Done,
    Retry,
    Dead(Cause),
    /// The holder never got it, so the try does not count.
    Undelivered,
}

#[derive(Debug)]
pub struct QueueState {
    pub settings: WorkQueue,
    /// By partition.
    pub backlogs: Vec<Backlog>,
    pub dead: u64,
    leases: BTreeMap<PollId, PollLease>,
    by_due: BTreeSet<(Duration, PollId)>,
    by_holder: BTreeSet<(ConsumerId, PollId)>,
}

impl QueueState {
    pub fn new(settings: WorkQueue, offsets: &[u64], dead: u64) -> Self {
        let backlog = |&fresh: &u64| {
            let mut backlog = Backlog::default();
            backlog.fresh = fresh;
            backlog
        };
        Self {
            settings,
            backlogs: offsets.iter().map(backlog).collect(),
            dead,
            leases: BTreeMap::new(),
            by_due: BTreeSet::new(),
            by_holder: BTreeSet::new(),
        }
    }

    /// How many more new messages may go out.
    pub fn room(&self) -> u64 {
        MAX_UNSETTLED.saturating_sub(self.backlogs.iter().map(Backlog::count).sum())
    }

    /// For each partition from which something may go out, the first such offset.
    pub fn next_positions(&self) -> Vec<Position> {
        let has_room = self.room() > 0;
        let next = |(partition, backlog): (u32, &Backlog)| {
            let waiting = backlog.first_waiting().map(|range| range.start);
            Some((
                partition,
                waiting.or((has_room && backlog.index.is_none()).then_some(backlog.fresh))?,
            ))
        };
        (0..).zip(&self.backlogs).filter_map(next).collect()
    }

    /// The first part of `span` that may go out while there is this much `room`, as it stands.
    pub fn offer(
        &self,
        partition: u32,
        span: Range<u64>,
        room: u64,
    ) -> Option<(Range<u64>, Unsettled)> {
        let backlog = self.backlogs.get(partition as usize)?;
        if span.is_empty() {
            return None;
        }
        let fresh = backlog.fresh..span.end.min(backlog.fresh.saturating_add(room));
        let is_next = span.contains(&fresh.start) && !fresh.is_empty() && backlog.index.is_none();
        backlog
            .waiting_in(&span)
            .or(is_next.then_some((fresh, Unsettled::default())))
    }

    /// Lets `holder` hold a range that was offered, with the tries that `state` has.
    pub fn lend(
        &mut self,
        (holder, poll): (&ConsumerId, PollId),
        (partition, range): (u32, Range<u64>),
        state: Unsettled,
        now: Duration,
    ) {
        let Some(backlog) = self.backlogs.get_mut(partition as usize) else {
            return;
        };
        let fate = Disposition::Held(poll);
        backlog.set(range.clone(), Some(Unsettled { fate, ..state }));
        backlog.pass(range.end);
        let lease = self.leases.entry(poll).or_insert_with(|| {
            let due = self.settings.ack_timeout.map(|time| now + time);
            self.by_due.extend(due.map(|due| (due, poll)));
            self.by_holder.insert((holder.clone(), poll));
            PollLease {
                holder: holder.clone(),
                due,
                spans: Vec::new(),
                held: 0,
            }
        });
        lease.held += length(&range);
        match lease.spans.last_mut() {
            Some((at, last)) if *at == partition && last.end == range.start => last.end = range.end,
            _ => lease.spans.push((partition, range)),
        }
    }

    /// Ends a range that was offered.
    pub fn give_up(&mut self, partition: u32, range: Range<u64>, state: Unsettled, cause: Cause) {
        if let Some(backlog) = self.backlogs.get_mut(partition as usize) {
            backlog.pass(range.end);
        }
        self.judge(partition, range, state, LeaseEnd::Dead(cause));
    }

    /// Whether messages go out in another order than the log's.
    pub fn is_indexed(&self) -> bool {
        self.backlogs.first().is_some_and(|it| it.index.is_some())
    }

    /// From now on they do.
    pub fn start_index(&mut self) {
        for backlog in &mut self.backlogs {
            let from = backlog.fresh;
            backlog
                .index
                .get_or_insert_with(|| Box::new(QueueIndex::starting_at(from)));
        }
    }

    pub fn holder(&self, poll: PollId) -> Option<&ConsumerId> {
        self.leases.get(&poll).map(|lease| &lease.holder)
    }

    fn leases_of(&self, holder: &ConsumerId) -> impl Iterator<Item = PollId> {
        let all = (holder.clone(), 0)..=(holder.clone(), PollId::MAX);
        self.by_holder.range(all).map(|(_, poll)| *poll)
    }

    pub fn held_by(&self, holder: &ConsumerId) -> u64 {
        let leases = self
            .leases_of(holder)
            .filter_map(|poll| self.leases.get(&poll));
        leases.map(|lease| lease.held).sum()
    }

    /// The first message that is left of the earliest poll.
    pub fn longest_held_by(&self, holder: &ConsumerId) -> Option<(u32, u64)> {
        self.leases_of(holder).find_map(|poll| {
            self.leases
                .get(&poll)?
                .spans
                .iter()
                .find_map(|(partition, span)| {
                    let mut parts = self
                        .backlogs
                        .get(*partition as usize)?
                        .within(span.clone())
                        .into_iter();
                    parts
                        .find(|(_, it)| it.fate == Disposition::Held(poll))
                        .map(|(part, _)| (*partition, part.start))
                })
        })
    }

    /// Acts on what `holder` holds. Work that is done late counts too, unless another has it by now.
    pub fn settle(&mut self, holder: &ConsumerId, settlement: Settlement) {
        for (spans, verdict) in [
            (settlement.done, LeaseEnd::Done),
            (settlement.reject, LeaseEnd::Dead(Cause::Rejected)),
            (settlement.retry, LeaseEnd::Retry),
        ] {
            for (partition, span) in spans {
                for (range, state) in self.within(partition, span) {
                    let applies = match state.fate {
                        Disposition::Held(poll) => self.holder(poll) == Some(holder),
                        Disposition::Waiting => matches!(verdict, LeaseEnd::Done),
                        Disposition::Dying(_) => false,
                    };
                    if applies {
                        self.judge(partition, range, state, verdict);
                    }
                }
            }
        }
    }

    /// Takes back a reading that never reached its member.
    pub fn take_back(&mut self, poll: PollId) {
        self.end_lease(poll, LeaseEnd::Undelivered);
    }

    /// Frees what a member that has gone held.
    pub fn release(&mut self, holder: &ConsumerId) {
        for poll in self.leases_of(holder).collect::<Vec<_>>() {
            self.end_lease(poll, LeaseEnd::Retry);
        }
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.by_due.first().map(|(due, _)| *due)
    }

    /// Frees what has been held past the ack timeout.
    pub fn expire(&mut self, now: Duration) {
        let overdue = self.by_due.range(..=(now, PollId::MAX));
        for poll in overdue.map(|(_, poll)| *poll).collect::<Vec<_>>() {
            self.end_lease(poll, LeaseEnd::Retry);
        }
    }

    /// Gives up what waits to go out but is no longer kept.
    pub fn skip_to(&mut self, partition: u32, earliest: u64) {
        let Some(backlog) = self.backlogs.get_mut(partition as usize) else {
            return;
        };
        backlog.fresh = backlog.fresh.max(earliest);
        backlog
            .index
            .iter_mut()
            .for_each(|index| index.skip_to(earliest));
        while let Some(range) = backlog
            .first_waiting()
            .filter(|range| range.start < earliest)
        {
            backlog.set(range.start..range.end.min(earliest), None);
        }
    }

    /// Settles dead messages that have been written to the dead-letter topic.
    pub fn dead_lettered(&mut self, partition: u32, range: Range<u64>) {
        if let Some(backlog) = self.backlogs.get_mut(partition as usize) {
            self.dead += length(&range);
            backlog.set(range, None);
        }
    }

    pub fn progress(&self, partition: u32, kept: Range<u64>) -> Progress {
        let Some(backlog) = self.backlogs.get(partition as usize) else {
            return Progress::default();
        };
        let latest = kept.end.max(backlog.fresh);
        let unsettled = backlog.within(kept.start..latest);
        let out: u64 = unsettled.iter().map(|(range, _)| length(range)).sum();
        let indexed = backlog
            .index
            .as_ref()
            .map_or(0, |it| it.count + it.delayed_count());
        Progress {
            committed: backlog.floor(),
            latest,
            lag: out + indexed + length(&(backlog.unread().max(kept.start)..latest)),
        }
    }

    /// How many messages wait to go out, if the partitions hold `kept`.
    pub fn ready(&self, kept: &[Range<u64>]) -> u64 {
        let ready = |(backlog, kept): (&Backlog, &Range<u64>)| {
            let unread = length(&(backlog.unread().max(kept.start)..kept.end));
            let indexed = backlog.index.as_ref().map_or(0, |it| it.count);
            unread.saturating_add(indexed + backlog.waiting_from(kept.start))
        };
        let counts = self.backlogs.iter().zip(kept).map(ready);
        counts.fold(0, u64::saturating_add)
    }

    fn within(&self, partition: u32, span: Range<u64>) -> Vec<(Range<u64>, Unsettled)> {
        let backlog = self.backlogs.get(partition as usize);
        backlog.map_or_else(Vec::new, |backlog| backlog.within(span))
    }

    fn end_lease(&mut self, poll: PollId, verdict: LeaseEnd) {
        let Some(lease) = self.leases.get_mut(&poll) else {
            return;
        };
        for (partition, span) in std::mem::take(&mut lease.spans) {
            for (range, state) in self.within(partition, span) {
                if state.fate == Disposition::Held(poll) {
                    self.judge(partition, range, state, verdict);
                }
            }
        }
    }

    fn judge(&mut self, partition: u32, range: Range<u64>, state: Unsettled, verdict: LeaseEnd) {
        if let Disposition::Held(poll) = state.fate {
            self.shrink_lease(poll, length(&range));
        }
        let mut tries = state.tries;
        let is_spent = self.settings.max_tries.is_some_and(|most| tries >= most);
        let mut fate = match verdict {
            LeaseEnd::Done => None,
            LeaseEnd::Dead(cause) => Some(Disposition::Dying(cause)),
            LeaseEnd::Retry if is_spent => Some(Disposition::Dying(Cause::OutOfTries)),
            LeaseEnd::Retry => Some(Disposition::Waiting),
            LeaseEnd::Undelivered => {
                tries = tries.saturating_sub(1);
                Some(Disposition::Waiting)
            }
        };
        if matches!(fate, Some(Disposition::Dying(_))) && !self.settings.dead_letters_work() {
            self.dead += length(&range);
            fate = None;
        }
        if let Some(backlog) = self.backlogs.get_mut(partition as usize) {
            backlog.set(
                range,
                fate.map(|fate| Unsettled {
                    tries,
                    fate,
                    ..state
                }),
            );
        }
    }

    fn shrink_lease(&mut self, poll: PollId, by: u64) {
        let Some(lease) = self.leases.get_mut(&poll) else {
            return;
        };
        lease.held -= by;
        if lease.held == 0 {
            self.by_holder.remove(&(lease.holder.clone(), poll));
            if let Some(due) = lease.due {
                self.by_due.remove(&(due, poll));
            }
            self.leases.remove(&poll);
        }
    }
}
