//! All the groups of one topic: which one a request is for, and what the table still lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use trefoil_core::model::{BrokerId, Group, Map, Refusal};
use trefoil_log::{Limits, Page};
use trefoil_proto::groups::request::Action;
use trefoil_proto::groups::{self as pb, Request};

use super::group::GroupState;
use super::member::Waiter;
use super::polling::Resume;
use super::{
    DeadBatch, Effects, GroupAnswer, LARGEST_READ, OTHER_SETTINGS, RequestId, RowEdit, Worker,
    ring_by, rows,
};
use crate::groups::{ConsumerId, Settlement, group_name, wire};
use crate::stored::StoredTopic;

pub const MAX_GROUPS: usize = 1000;
pub const MAX_MEMBERS: usize = 10_000;
pub const TOO_MANY_GROUPS: Refusal = Refusal::Full {
    what: "groups on one topic",
    limit: MAX_GROUPS,
};
pub const TOO_MANY_MEMBERS: Refusal = Refusal::Full {
    what: "members in the groups of one topic",
    limit: MAX_MEMBERS,
};

#[derive(Debug)]
pub struct TopicGroups {
    topic: StoredTopic,
    groups: BTreeMap<Group, GroupState>,
    group_of: Map<ConsumerId, Group>,
    /// Those that something has happened to since the last [`Self::take_effects`].
    stirred: BTreeSet<Group>,
    /// Likewise, since the last [`Self::take_edits`].
    unsaved: BTreeSet<Group>,
    erasures: Vec<RowEdit>,
    /// Requests for a status that wait for their group's scanner.
    parked: Vec<(RequestId, Request)>,
    alarm: Option<Duration>,
    effects: Effects,
    /// The time of day, by which messages are found expired or due.
    pub unix_time: Duration,
}

impl TopicGroups {
    /// Goes on from a sorted table, in which rows that are not about groups are left alone.
    pub fn load(
        topic: StoredTopic,
        table: Vec<(Bytes, Bytes)>,
        now: Duration,
    ) -> Result<Self, Refusal> {
        let (mut groups, mut is_behind) = (BTreeMap::<Group, GroupState>::new(), false);
        let mut restore = |key: &[u8], value: Bytes| {
            let (name, rest) = rows::split_key(key)?;
            if !rows::is_own_row(rest) {
                return groups.get_mut(name)?.restore(rest, value, now);
            }
            let row = pb::GroupRow::decode(value).ok()?;
            is_behind |= row.offsets.len() > topic.partitions as usize;
            let group = GroupState::from_row(name.into(), row)?;
            groups.insert(group.name.clone(), group);
            Some(())
        };
        for (key, value) in table {
            if key.starts_with(&[rows::PREFIX]) && restore(&key, value).is_none() {
                let id = &topic.id;
                return Err(Refusal::Disk(format!(
                    "the groups of topic {id:?} are stored in a form that this broker cannot read"
                )));
            }
        }
        if is_behind {
            // The last home knew of partitions that this broker has yet to hear of.
            return Err(Refusal::Deposed);
        }
        let mut group_of = Map::default();
        for (name, group) in &mut groups {
            // The table has these rows already.
            group.save(&mut Vec::new());
            group_of.extend(group.members.keys().map(|id| (id.clone(), name.clone())));
        }
        let mut this = Self {
            topic: topic.clone(),
            stirred: groups.keys().cloned().collect(),
            groups,
            group_of,
            unsaved: BTreeSet::new(),
            erasures: Vec::new(),
            parked: Vec::new(),
            alarm: None,
            effects: Effects::default(),
            unix_time: Duration::ZERO,
        };
        this.grow(&topic, now);
        Ok(this)
    }

    /// Every group begins the partitions that the topic has gained at their first message.
    pub fn grow(&mut self, topic: &StoredTopic, now: Duration) {
        self.topic = topic.clone();
        for (name, group) in &mut self.groups {
            group.grow(topic.partitions, now, &mut self.effects);
            self.stirred.insert(name.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn request(&mut self, ticket: RequestId, request: Request, now: Duration) {
        if let Some(group) = self.groups.get(request.group.as_str())
            && group.is_behind(&kept_in(&request))
        {
            return self.parked.push((ticket, request));
        }
        if let Some(answer) = self.act(ticket, request, now).transpose() {
            self.effects.answers.push((ticket, answer));
        }
    }

    /// A poll's answer comes later.
    fn act(
        &mut self,
        ticket: RequestId,
        mut request: Request,
        now: Duration,
    ) -> Result<Option<GroupAnswer>, Refusal> {
        let action = request.action.take().ok_or_else(wire::unreadable)?;
        let kept = kept_in(&request);
        let member = self.group_of.get_key_value(request.consumer.as_str());
        let member = member.map(|(id, name)| (id.clone(), name.clone()));
        let name = match (&action, &member) {
            (_, Some((_, name))) => name.clone(),
            (Action::Describe(_), _) if request.group.is_empty() => {
                let listed = self.groups.values().filter(|it| !it.settings.is_live);
                let all = listed.map(|group| group.status(&kept));
                return Ok(Some(GroupAnswer::Statuses(all.collect())));
            }
            // Its join may be in the table all the same, through a later home or an edit that failed.
            // Nobody would ask again, so an edit of no row has to prove this home up to date.
            (Action::Leave(_), None) if self.topic.is_durable => {
                self.erasures.push(RowEdit::default());
                return Err(Refusal::Fenced);
            }
            _ if request.group.is_empty() => return Err(Refusal::Fenced),
            (Action::Join(_), _) if request.consumer.is_empty() => return Err(wire::unreadable()),
            (Action::Join(_), _) if self.group_of.len() >= MAX_MEMBERS => {
                return Err(TOO_MANY_MEMBERS);
            }
            _ => self.find_or_found(&request.group, request.founding)?,
        };
        self.stirred.insert(name.clone());
        let out = &mut self.effects;
        let group = self.groups.get_mut(&name).ok_or(Refusal::Fenced)?;
        let id = member.map(|(id, _)| id);
        if let Some(member) = id.as_ref().and_then(|id| group.members.get_mut(id)) {
            member.seen_at = now;
        }
        if matches!(action, Action::Create(_)) {
            group.unused_since = None;
        }
        let conflict = || Refusal::GroupConflict {
            group: name.to_string(),
            why: OTHER_SETTINGS,
        };
        Ok(Some(match (action, id) {
            (Action::Join(_) | Action::Create(_) | Action::Purge(_), None)
                if group.is_deserted() =>
            {
                return Err(Refusal::NoSuchTopic(self.topic.id.clone()));
            }
            (Action::Join(_), Some(_)) => GroupAnswer::Joined(group.settings.clone()),
            (Action::Join(presence), None) => {
                let queue = wire::settings(&group.settings).queue;
                if request.expected.is_some_and(|it| it.queue != queue) {
                    return Err(conflict());
                }
                group.check_room_for(presence.role())?;
                let id = ConsumerId::from(request.consumer);
                self.group_of.insert(id.clone(), name.clone());
                group.join(id, rows::member_of(presence, now), now, out);
                GroupAnswer::Joined(group.settings.clone())
            }
            (Action::Poll(poll), Some(id)) => {
                let (waiter, resume) = read_poll(ticket, poll, now);
                group.poll(&id, waiter, resume, now, out);
                return Ok(None);
            }
            (Action::Receipt(receipt), Some(id)) => {
                group.receipt(&id, receipt.poll, receipt.is_taken, now, out);
                GroupAnswer::Done
            }
            (Action::Commit(next), id) => {
                GroupAnswer::Refused(group.commit(id.as_ref(), wire::positions_from(next.all))?)
            }
            (Action::CommitMarked(it), _) => {
                group.commit_marked(
                    wire::positions_from(it.positions),
                    it.marks.unwrap_or_default(),
                )?;
                GroupAnswer::Done
            }
            (Action::Settle(settle), Some(id)) => {
                let settlement = Settlement {
                    done: wire::spans_from(settle.done),
                    retry: wire::spans_from(settle.retry),
                    reject: wire::spans_from(settle.reject),
                };
                group.settle(&id, settle.id, settlement)?;
                GroupAnswer::Done
            }
            (Action::Leave(_), Some(id)) => {
                group.remove(std::slice::from_ref(&id), now, out);
                self.group_of.swap_remove(&id);
                self.end_live_groups();
                GroupAnswer::Done
            }
            (Action::StandBy(_), Some(id)) => {
                group.stand_by(&id);
                GroupAnswer::Done
            }
            (Action::Purge(_), _) => {
                let before = group.status(&kept);
                group.purge(&kept)?;
                GroupAnswer::Statuses(vec![before])
            }
            (Action::Create(settings), _) if settings != wire::settings(&group.settings) => {
                return Err(conflict());
            }
            (Action::Create(_) | Action::Describe(_), _) => {
                GroupAnswer::Statuses(vec![group.status(&kept)])
            }
            (Action::Reset(to), _) => {
                group.reset(wire::positions_from(to.all), out)?;
                GroupAnswer::Statuses(vec![group.status(&kept)])
            }
            (Action::Delete(_), _) => {
                group.check_is_empty()?;
                self.delete(&name);
                GroupAnswer::Done
            }
            (_, None) => return Err(Refusal::Fenced),
        }))
    }

    fn find_or_found(&mut self, name: &str, row: Option<pb::GroupRow>) -> Result<Group, Refusal> {
        if let Some(group) = self.groups.get(name) {
            return Ok(group.name.clone());
        }
        let mut row =
            row.ok_or_else(|| Refusal::NoSuchGroup(self.topic.id.clone(), name.into()))?;
        row.offsets.resize(self.topic.partitions as usize, 0);
        if self.groups.len() >= MAX_GROUPS {
            return Err(TOO_MANY_GROUPS);
        }
        let name = group_name(name)?;
        let group = GroupState::from_row(name.clone(), row);
        self.groups
            .insert(name.clone(), group.ok_or_else(wire::unreadable)?);
        Ok(name)
    }

    fn end_live_groups(&mut self) {
        let ended = self
            .groups
            .values()
            .filter(|it| it.settings.is_live && it.members.is_empty());
        for name in Vec::from_iter(ended.map(|it| it.name.clone())) {
            self.delete(&name);
        }
    }

    fn delete(&mut self, name: &Group) {
        let Some(group) = self.groups.remove(name) else {
            return;
        };
        for id in &group.departed {
            self.group_of.swap_remove(id);
        }
        for worker in [Worker::Dealer, Worker::Scanner, Worker::DeadLetters] {
            self.effects.work.push((worker(name.clone()), None));
        }
        if self.topic.is_durable {
            group.erase(&mut self.erasures);
        }
    }

    /// Takes the result of a [`super::Work::Fetch`].
    pub fn fetched(&mut self, worker: &Worker, pages: Result<Vec<Page>, Refusal>, now: Duration) {
        let name = match worker {
            Worker::Member(id) => self.group_of.get(id),
            Worker::Dealer(name) | Worker::Scanner(name) | Worker::DeadLetters(name) => Some(name),
        };
        let Some(group) = name.and_then(|name| self.groups.get_mut(name)) else {
            return;
        };
        self.stirred.insert(group.name.clone());
        match (worker, pages) {
            (Worker::Member(id), Ok(pages)) => group.fetched(id, pages, now, &mut self.effects),
            (Worker::Member(id), Err(why)) => group.fail(id, why, now, &mut self.effects),
            (Worker::Scanner(_), pages) => {
                group.take_scan(pages, now, &mut self.effects);
                for (ticket, request) in std::mem::take(&mut self.parked) {
                    self.request(ticket, request, now);
                }
            }
            (_, pages) if group.expiry.is_watching => {
                group.take_head(pages.ok(), now, self.unix_time)
            }
            (_, pages) => group.deal(pages, now, self.unix_time, &mut self.effects),
        }
    }

    /// Takes word that a batch's messages before `end` are in the dead-letter topic.
    pub fn dead_lettered(&mut self, name: &Group, batch: DeadBatch, end: u64) {
        if let Some(group) = self.groups.get_mut(name) {
            group.dead_lettered(batch, end);
            self.stirred.insert(name.clone());
        }
    }

    /// When [`Self::tick`] may have something to do.
    pub fn next_due(&self) -> Option<Duration> {
        self.alarm
    }

    pub fn tick(&mut self, now: Duration) {
        self.alarm = None;
        for (name, group) in &mut self.groups {
            if group.next_due().is_some_and(|due| due <= now) {
                group.tick(now, &mut self.effects);
                self.stirred.insert(name.clone());
            }
            ring_by(&mut self.alarm, group.next_due());
        }
    }

    /// Removes the members that were connected to any broker but these.
    pub fn keep_brokers(&mut self, alive: &[BrokerId], now: Duration) {
        for (name, group) in &mut self.groups {
            group.keep_brokers(alive, now, &mut self.effects);
            self.stirred.insert(name.clone());
        }
        self.end_live_groups();
    }

    /// To be called after any input, and carried out before the next result of work is reported.
    pub fn take_effects(&mut self, now: Duration) -> Effects {
        while let Some(name) = self.stirred.pop_first() {
            let Some(group) = self.groups.get_mut(&name) else {
                continue;
            };
            group.unix_time = self.unix_time;
            group.stir(now, &mut self.effects);
            ring_by(&mut self.alarm, group.next_due());
            for id in group.departed.drain(..) {
                if !group.members.contains_key(&id) {
                    self.group_of.swap_remove(&id);
                }
            }
            if self.topic.is_durable {
                self.unsaved.insert(name);
            } else {
                group.forget_changes();
            }
        }
        std::mem::take(&mut self.effects)
    }

    /// All that the table lacks as of the last [`Self::take_effects`], to be applied in order.
    pub fn take_edits(&mut self) -> Vec<RowEdit> {
        let mut edits = std::mem::take(&mut self.erasures);
        while let Some(name) = self.unsaved.pop_first() {
            if let Some(group) = self.groups.get_mut(&name) {
                group.save(&mut edits);
            }
        }
        edits
    }

    /// The oldest offset of a partition that any group still needs.
    pub fn floor(&self, partition: u32) -> Option<u64> {
        let floors = self.groups.values().map(|it| it.floor(partition as usize));
        floors.flatten().min()
    }

    /// Whether the topic is to be deleted, which waits for its dead messages to be written.
    pub fn is_deserted(&self) -> bool {
        (self.groups.values()).any(|group| group.is_deserted() && !group.is_dead_lettering)
    }

    /// Whether the topic is to lose what all its groups have finished.
    pub fn trims(&self) -> bool {
        self.groups.values().any(|group| group.settings.trims)
    }
}

fn kept_in(request: &Request) -> Vec<std::ops::Range<u64>> {
    request.bounds.iter().map(|it| it.start..it.end).collect()
}

fn read_poll(ticket: RequestId, poll: pb::Poll, now: Duration) -> (Waiter, Option<Resume>) {
    let waiter = Waiter {
        ticket,
        poll: poll.id,
        limits: Limits {
            records: poll.records.min(LARGEST_READ.records as u64) as usize,
            bytes: poll.bytes.min(LARGEST_READ.bytes as u64) as usize,
        },
        until: now + Duration::from_millis(poll.wait_ms),
    };
    let next = wire::positions_from(poll.resume);
    let resume = poll.received.map(|received| Resume { received, next });
    (waiter, resume)
}
