//! One group: its members, and its commits or its work queue.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use trefoil_core::model::{BrokerId, Group, Map, Refusal};

use super::backlog::{Backlog, length};
use super::index::QueueIndex;
use super::member::{Member, MemberPresence};
use super::queue::QueueState;
use super::reads::{Expiry, PendingRead, Scan};
use super::{Effects, HAS_MEMBERS, Worker, assignment, ring_by};
use crate::groups::{
    ConsumerId, Gap, GroupSettings, GroupStatus, MemberStatus, Position, Progress, Settlement,
};

#[derive(Debug, Default)]
pub struct GroupState {
    pub name: Group,
    pub settings: GroupSettings,
    pub creator: Arc<str>,
    pub members: Map<ConsumerId, Member>,
    /// By partition. A work queue has none.
    pub commits: Vec<u64>,
    /// Set once members that are coordinated elsewhere have committed.
    pub marks: Option<trefoil_proto::groups::Marks>,
    pub queue: Option<QueueState>,
    /// The members that wait for the work queue's messages, longest first.
    pub line: VecDeque<ConsumerId>,
    /// The work queue's read that is under way.
    pub order: Option<PendingRead>,
    /// Counts those reads, so that partitions take turns at coming first.
    pub orders_made: usize,
    /// What the work queue has still to tell some member.
    pub gaps: Vec<Gap>,
    pub is_dead_lettering: bool,
    pub expiry: Expiry,
    pub scan: Scan,
    /// Whether messages have left the indexes since the table was written, which is in no hurry.
    pub has_lined_up: bool,
    /// The time of day, as of the last stir.
    pub unix_time: Duration,
    /// When the work queue has to be stirred though nothing has happened.
    pub stir_at: Option<Duration>,
    /// When the queue's surplus ends, unless a consumer asks for it.
    pub shed_at: Option<Duration>,
    pub unused_since: Option<Duration>,
    /// Whether any member has had a priority.
    pub has_priorities: bool,
    /// Noted only if the topic ends with the last consumer, or has expired.
    pub had_consumer: bool,
    /// No member's time runs out before this.
    pub alarm: Option<Duration>,
    /// What the table lacks: the group's own row, and those of these members.
    pub is_changed: bool,
    pub changed_members: BTreeSet<ConsumerId>,
    /// Members that the topic has still to forget.
    pub departed: Vec<ConsumerId>,
}

impl GroupState {
    pub fn new(
        name: Group,
        settings: GroupSettings,
        creator: Arc<str>,
        offsets: Vec<u64>,
        dead: u64,
    ) -> Self {
        let queue = settings.queue.clone();
        let queue = queue.map(|settings| QueueState::new(settings, &offsets, dead));
        Self {
            name,
            settings,
            creator,
            commits: if queue.is_some() { Vec::new() } else { offsets },
            queue,
            is_changed: true,
            ..Self::default()
        }
    }

    pub fn join(&mut self, id: ConsumerId, mut member: Member, now: Duration, out: &mut Effects) {
        if self.queue.is_some() {
            member.seniority = self
                .members
                .values()
                .map(|it| it.seniority + 1)
                .max()
                .unwrap_or(0);
        }
        self.has_priorities |= member.priority != 0;
        ring_by(&mut self.alarm, member.next_due());
        self.changed_members.insert(id.clone());
        self.note_consumer(member.role);
        self.members.insert(id, member);
        self.rebalance(now, out);
    }

    pub fn remove(&mut self, ids: &[ConsumerId], now: Duration, out: &mut Effects) {
        let loses_first = self
            .members
            .first()
            .is_some_and(|(first, _)| ids.contains(first));
        for id in ids {
            if let Some(waiter) = self.end_wait(id, now, out) {
                out.answers.push((waiter.ticket, Err(Refusal::Fenced)));
            }
            let member = self.members.shift_remove(id);
            if let Some(queue) = &mut self.queue {
                let unconfirmed = member.and_then(|member| member.unconfirmed);
                self.gaps
                    .extend(unconfirmed.into_iter().flat_map(|reading| reading.gaps));
                queue.release(id);
                self.is_changed = true;
            }
            self.changed_members.insert(id.clone());
            self.departed.push(id.clone());
        }
        if !ids.is_empty() {
            self.rebalance(now, out);
        }
        if let Some((next, _)) = self
            .members
            .first()
            .filter(|_| self.settings.is_live && loses_first)
        {
            self.serve(&next.clone(), now, out);
        }
    }

    pub fn grow(&mut self, partitions: u32, now: Duration, out: &mut Effects) {
        let count = partitions as usize;
        if self.floor(count - 1).is_some() {
            return;
        }
        match &mut self.queue {
            Some(queue) => queue.backlogs.resize_with(count, Backlog::default),
            None => self.commits.resize(count, 0),
        }
        self.scan.from.clear();
        self.is_changed = true;
        self.rebalance(now, out);
    }

    fn rebalance(&mut self, now: Duration, out: &mut Effects) {
        if self.queue.is_some() {
            return;
        }
        let mut holdings: Vec<_> = self.members.values().map(Member::partitions).collect();
        assignment::rebalance(&mut holdings, self.commits.len() as u32);
        let mut moved = Vec::new();
        for ((id, member), held) in self.members.iter_mut().zip(holdings) {
            if !member.cursors.keys().eq(&held) {
                member.hold(&held, &self.commits);
                moved.push(id.clone());
            }
        }
        for id in moved {
            self.serve(&id, now, out);
            self.changed_members.insert(id);
        }
    }

    /// Commits the partitions that `committer` holds, or without one those that nobody holds, and
    /// answers with the others.
    pub fn commit(
        &mut self,
        committer: Option<&ConsumerId>,
        next: Vec<Position>,
    ) -> Result<Vec<u32>, Refusal> {
        if self.queue.is_some() {
            return Err(self.misuse("is a work queue, whose messages are settled, not committed"));
        }
        let member = committer.and_then(|id| self.members.get(id));
        let mut refused = Vec::new();
        for (partition, offset) in next {
            let may_commit = member.map_or(self.members.is_empty(), |member| {
                member.cursors.contains_key(&partition)
            });
            match self.commits.get_mut(partition as usize) {
                Some(commit) if may_commit => {
                    *commit = offset;
                    self.marks
                        .iter_mut()
                        .for_each(|it| _ = it.notes.entry(partition).or_default());
                }
                _ => refused.push(partition),
            }
        }
        // Even if nothing differs: only the table can tell that this is still the home.
        self.is_changed = true;
        Ok(refused)
    }

    pub fn commit_marked(
        &mut self,
        next: Vec<Position>,
        new: trefoil_proto::groups::Marks,
    ) -> Result<(), Refusal> {
        self.check_is_empty()?;
        if self
            .marks
            .as_ref()
            .is_some_and(|old| old.generation > new.generation)
        {
            return Err(Refusal::Fenced);
        }
        self.commit(None, next)?;
        // A group that other protocols have made has a commit in every partition.
        let notes = || {
            (0..self.commits.len() as u32)
                .map(|it| (it, String::new()))
                .collect()
        };
        let marks = self
            .marks
            .get_or_insert_with(|| trefoil_proto::groups::Marks {
                generation: 0,
                notes: notes(),
            });
        marks.generation = new.generation;
        marks.notes.extend(new.notes);
        Ok(())
    }

    pub fn settle(
        &mut self,
        id: &ConsumerId,
        serial: u64,
        settlement: Settlement,
    ) -> Result<(), Refusal> {
        let Some(queue) = &mut self.queue else {
            return Err(self.misuse("is not a work queue, so it commits and does not settle"));
        };
        let member = self.members.get_mut(id).ok_or(Refusal::Fenced)?;
        if std::mem::replace(&mut member.settled, serial) != serial {
            queue.settle(id, settlement);
            self.changed_members.insert(id.clone());
            self.is_changed = true;
        }
        Ok(())
    }

    fn misuse(&self, why: &str) -> Refusal {
        Refusal::Invalid(format!("group {:?} {why}", self.name))
    }

    pub fn check_is_empty(&self) -> Result<(), Refusal> {
        if self.members.is_empty() {
            return Ok(());
        }
        Err(Refusal::GroupConflict {
            group: self.name.to_string(),
            why: HAS_MEMBERS,
        })
    }

    /// Starts partitions afresh at these offsets.
    pub fn reset(&mut self, to: Vec<Position>, out: &mut Effects) -> Result<(), Refusal> {
        self.check_is_empty()?;
        for (partition, offset) in to {
            if let Some(commit) = self.commits.get_mut(partition as usize) {
                *commit = offset;
                self.marks
                    .iter_mut()
                    .for_each(|it| drop(it.notes.insert(partition, String::new())));
            } else if let Some(queue) = &mut self.queue
                && let Some(backlog) = queue.backlogs.get_mut(partition as usize)
            {
                backlog.set(0..backlog.fresh, None);
                backlog.fresh = offset;
                backlog
                    .index
                    .iter_mut()
                    .for_each(|it| **it = QueueIndex::starting_at(offset));
                self.scan = Scan::default();
            }
            self.gaps.retain(|gap| gap.partition != partition);
        }
        if std::mem::take(&mut self.is_dead_lettering) {
            out.work
                .push((Worker::DeadLetters(self.name.clone()), None));
        }
        self.is_changed = true;
        Ok(())
    }

    /// Drops the messages of a work queue that wait to go out.
    pub fn purge(&mut self, kept: &[Range<u64>]) -> Result<(), Refusal> {
        let Some(queue) = &mut self.queue else {
            return Err(self.misuse("is not a work queue, so it cannot be purged"));
        };
        for (partition, kept) in (0..).zip(kept) {
            queue.skip_to(partition, kept.end);
        }
        self.is_changed = true;
        Ok(())
    }

    pub fn next_due(&self) -> Option<Duration> {
        let mut due = self.alarm;
        ring_by(&mut due, self.expiry.due);
        ring_by(&mut due, self.stir_at);
        ring_by(&mut due, self.queue.as_ref().and_then(QueueState::next_due));
        due
    }

    /// Ends whatever has run out of time.
    pub fn tick(&mut self, now: Duration, out: &mut Effects) {
        let is_past = |due: Option<Duration>| due.is_some_and(|due| due <= now);
        if is_past(self.alarm) {
            for id in self.members_that(|member| is_past(member.doubt_ends_at())) {
                self.conclude(&id, false);
                self.serve(&id, now, out);
            }
            let silent = self.members_that(|member| is_past(member.expires_at()));
            self.remove(&silent, now, out);
            self.alarm = self.members.values().filter_map(Member::next_due).min();
        }
        if let Some(queue) = &mut self.queue
            && is_past(queue.next_due())
        {
            queue.expire(now);
            self.is_changed = true;
        }
    }

    /// Removes the members of all brokers but these.
    pub fn keep_brokers(&mut self, alive: &[BrokerId], now: Duration, out: &mut Effects) {
        let orphans = self.members_that(
            |member| matches!(member.liveness, MemberPresence::Broker(broker) if !alive.contains(&broker)),
        );
        self.remove(&orphans, now, out);
    }

    fn members_that(&self, test: impl Fn(&Member) -> bool) -> Vec<ConsumerId> {
        let found = self.members.iter().filter(|(_, member)| test(member));
        found.map(|(id, _)| id.clone()).collect()
    }

    /// The oldest offset of a partition that the group still needs.
    pub fn floor(&self, partition: usize) -> Option<u64> {
        match &self.queue {
            Some(queue) => queue.backlogs.get(partition).map(Backlog::floor),
            None => self.commits.get(partition).copied(),
        }
    }

    /// `kept` is what each partition holds.
    pub fn status(&self, kept: &[Range<u64>]) -> GroupStatus {
        let queue = self.queue.as_ref();
        let progress = |(partition, kept): (u32, &Range<u64>)| {
            if let Some(queue) = queue {
                return queue.progress(partition, kept.clone());
            }
            let committed = self.floor(partition as usize).unwrap_or(0);
            Progress {
                committed,
                latest: kept.end.max(committed),
                lag: length(&(committed.max(kept.start)..kept.end)),
            }
        };
        let member = |(id, member): (&ConsumerId, &Member)| MemberStatus {
            consumer: id.clone(),
            name: member.name.clone(),
            partitions: member.partitions(),
            unsettled: queue.map_or(0, |queue| queue.held_by(id)),
            broker: match member.liveness {
                MemberPresence::Broker(broker) => Some(broker),
                MemberPresence::Requests(_) => None,
            },
            oldest: queue.and_then(|queue| queue.longest_held_by(id)),
            oldest_timestamp: None,
            client: None,
        };
        GroupStatus {
            name: self.name.clone(),
            settings: self.settings.clone(),
            members: self.members.iter().map(member).collect(),
            progress: (0..).zip(kept).map(progress).collect(),
            notes: self.marks.as_ref().map(|it| {
                it.notes
                    .iter()
                    .map(|(at, note)| (*at, note.as_str().into()))
                    .collect()
            }),
            dead: queue.map_or(0, |queue| queue.dead),
            ready: queue.map_or(0, |queue| queue.ready(kept)),
            ready_bytes: queue
                .iter()
                .flat_map(|it| &it.backlogs)
                .map(|it| it.known_ready().1)
                .sum(),
            consumers: self.consumers().count() as u32,
        }
    }
}
