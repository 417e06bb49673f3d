//! A group as rows of its topic's table. The values are messages of `groups.proto`, and numbers in
//! keys are big-endian, so a group's own row sorts before its others.
//!
//! ```text
//! 'g' name-length:1 name 0                        GroupRow
//! 'g' name-length:1 name 1 consumer               MemberRow
//! 'g' name-length:1 name 2 partition:4 start:8    UnsettledRow
//! ```

use std::time::Duration;

use bytes::{Buf, Bytes};
use prost::Message;
use trefoil_core::model::{BrokerId, Group};
use trefoil_proto::groups as pb;
use trefoil_proto::groups::unsettled_row as row;

use super::backlog::{Disposition, Unsettled};
use super::group::GroupState;
use super::index::{QueueIndex, Weight};
use super::member::{Member, MemberPresence, Unconfirmed};
use super::queue::QueueState;
use super::{Cause, RowEdit, ring_by};
use crate::groups::wire;

pub const PREFIX: u8 = b'g';
const GROUP: u8 = 0;
const MEMBER: u8 = 1;
const UNSETTLED: u8 = 2;

fn key(group: &str, kind: u8, rest: &[u8]) -> Bytes {
    let head = [PREFIX, group.len() as u8];
    [&head, group.as_bytes(), &[kind], rest].concat().into()
}

/// The group that a key belongs to, and what follows its name.
pub fn split_key(key: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = key.strip_prefix(&[PREFIX])?.split_first()?;
    let (name, rest) = rest.split_at_checked(usize::from(*length))?;
    Some((str::from_utf8(name).ok()?, rest))
}

pub fn member_of(presence: pb::Presence, now: Duration) -> Member {
    let liveness = match presence.broker {
        Some(broker) => MemberPresence::Broker(BrokerId(broker)),
        None => MemberPresence::Requests(Duration::from_millis(presence.timeout_ms)),
    };
    let role = presence.role();
    Member {
        priority: presence.priority,
        ..Member::new(presence.name.into(), liveness, role, now)
    }
}

fn member_row(member: &Member) -> pb::MemberRow {
    let (broker, timeout_ms) = match member.liveness {
        MemberPresence::Broker(broker) => (Some(broker.0), 0),
        MemberPresence::Requests(time) => (None, wire::millis(time)),
    };
    pb::MemberRow {
        presence: Some(pb::Presence {
            name: member.name.to_string(),
            broker,
            timeout_ms,
            role: member.role.into(),
            priority: member.priority,
        }),
        partitions: member.partitions(),
        unconfirmed: member.unconfirmed.as_ref().map(|reading| reading.poll),
        settled: member.settled,
        seniority: member.seniority,
    }
}

fn unsettled_row(queue: &QueueState, end: u64, state: Unsettled) -> pb::UnsettledRow {
    let fate = match state.fate {
        Disposition::Waiting => None,
        Disposition::Held(poll) => queue.holder(poll).map(|holder| {
            let consumer = holder.to_string();
            row::Fate::Held(row::Lease { poll, consumer })
        }),
        Disposition::Dying(Cause::OutOfTries) => {
            Some(row::Fate::Dying(row::Cause::OutOfTries.into()))
        }
        Disposition::Dying(Cause::Rejected) => Some(row::Fate::Dying(row::Cause::Rejected.into())),
        Disposition::Dying(Cause::Expired) => Some(row::Fate::Dying(row::Cause::Expired.into())),
        Disposition::Dying(Cause::Overflow) => Some(row::Fate::Dying(row::Cause::Overflow.into())),
    };
    pb::UnsettledRow {
        end,
        tries: state.tries,
        fate,
        priority: state.weight.priority.into(),
        bytes: state.weight.bytes,
    }
}

impl GroupState {
    pub fn from_row(name: Group, row: pb::GroupRow) -> Option<Self> {
        let settings = wire::settings_from(row.settings?)?;
        let mut this = Self::new(name, settings, row.creator.into(), row.offsets, row.dead);
        (this.had_consumer, this.marks) = (row.had_consumer, row.marks);
        let backlogs = this.queue.iter_mut().flat_map(|it| &mut it.backlogs);
        for (backlog, row) in backlogs.zip(row.indexes) {
            backlog.index = Some(Box::new(QueueIndex::from_row(row)));
        }
        Some(this)
    }

    /// Takes in a row other than the group's own, given what follows the name in its key.
    pub fn restore(&mut self, mut key: &[u8], value: Bytes, now: Duration) -> Option<()> {
        match key.try_get_u8().ok()? {
            MEMBER => {
                let row = pb::MemberRow::decode(value).ok()?;
                let mut member = member_of(row.presence?, now);
                member.is_restored = true;
                (member.settled, member.seniority) = (row.settled, row.seniority);
                self.has_priorities |= member.priority != 0;
                if self.queue.is_some() {
                    member.unconfirmed = row.unconfirmed.map(|poll| Unconfirmed::new(poll, now));
                } else {
                    member.hold(&row.partitions, &self.commits);
                }
                ring_by(&mut self.alarm, member.next_due());
                self.members
                    .insert(str::from_utf8(key).ok()?.into(), member);
            }
            UNSETTLED => {
                let (partition, start) = (key.try_get_u32().ok()?, key.try_get_u64().ok()?);
                let pb::UnsettledRow {
                    end,
                    tries,
                    fate,
                    priority,
                    bytes,
                } = Message::decode(value).ok()?;
                let weight = Weight {
                    priority: priority.try_into().ok()?,
                    bytes,
                };
                let state = Unsettled {
                    tries,
                    weight,
                    ..Unsettled::default()
                };
                let queue = self.queue.as_mut()?;
                let fate = match fate {
                    None => Disposition::Waiting,
                    Some(row::Fate::Dying(cause)) => {
                        Disposition::Dying(match cause.try_into().ok()? {
                            row::Cause::OutOfTries => Cause::OutOfTries,
                            row::Cause::Rejected => Cause::Rejected,
                            row::Cause::Expired => Cause::Expired,
                            row::Cause::Overflow => Cause::Overflow,
                        })
                    }
                    Some(row::Fate::Held(lease)) => {
                        let (holder, _) = self.members.get_key_value(lease.consumer.as_str())?;
                        queue.lend((holder, lease.poll), (partition, start..end), state, now);
                        return Some(());
                    }
                };
                let backlog = queue.backlogs.get_mut(partition as usize)?;
                backlog.set(start..end, Some(Unsettled { fate, ..state }));
            }
            _ => return None,
        }
        Some(())
    }

    /// Adds the edits that bring the table up to date.
    pub fn save(&mut self, edits: &mut Vec<RowEdit>) {
        // What is lined up is about to be lent, and one edit does for both.
        if self.has_lined_up && !self.is_changed && self.changed_members.is_empty() {
            return;
        }
        self.is_changed |= std::mem::take(&mut self.has_lined_up) | self.advance_indexes();
        let encoded = |row: Vec<u8>| Bytes::from(row);
        if std::mem::take(&mut self.is_changed) {
            let fresh = |queue: &QueueState| queue.backlogs.iter().map(|it| it.fresh).collect();
            let queue = self.queue.as_ref();
            let row = pb::GroupRow {
                settings: Some(wire::settings(&self.settings)),
                creator: self.creator.to_string(),
                offsets: queue.map_or_else(|| self.commits.clone(), fresh),
                dead: queue.map_or(0, |queue| queue.dead),
                had_consumer: self.had_consumer,
                marks: self.marks.clone(),
                indexes: queue
                    .iter()
                    .flat_map(|it| &it.backlogs)
                    .flat_map(|it| &it.index)
                    .map(|it| it.row())
                    .collect(),
            };
            edits.push((self.own_key(), Some(encoded(row.encode_to_vec()))));
        }
        for id in std::mem::take(&mut self.changed_members) {
            let row = self.members.get(&id).map(member_row);
            let value = row.map(|row| encoded(row.encode_to_vec()));
            edits.push((key(&self.name, MEMBER, id.as_bytes()), value));
        }
        let Some(queue) = &mut self.queue else {
            return;
        };
        let changes = queue.backlogs.iter_mut().map(|it| it.take_changes());
        for (partition, changes) in (0u32..).zip(changes.collect::<Vec<_>>()) {
            for (start, change) in changes {
                let place = [&partition.to_be_bytes()[..], &start.to_be_bytes()].concat();
                let row = change.map(|(end, state)| unsettled_row(queue, end, state));
                let value = row.map(|row| encoded(row.encode_to_vec()));
                edits.push((key(&self.name, UNSETTLED, &place), value));
            }
        }
    }

    /// Adds the edits that remove a group that has no members.
    pub fn erase(mut self, edits: &mut Vec<RowEdit>) {
        for backlog in self.queue.iter_mut().flat_map(|queue| &mut queue.backlogs) {
            backlog.set(0..backlog.fresh, None);
            backlog.index = None;
        }
        (self.is_changed, self.has_lined_up) = (false, false);
        self.save(edits);
        edits.push((self.own_key(), None));
    }

    /// For a topic that has no table.
    pub fn forget_changes(&mut self) {
        self.advance_indexes();
        self.is_changed = false;
        self.changed_members.clear();
        for backlog in self.queue.iter_mut().flat_map(|queue| &mut queue.backlogs) {
            backlog.forget_changes();
        }
    }

    fn advance_indexes(&mut self) -> bool {
        let backlogs = self.queue.iter_mut().flat_map(|it| &mut it.backlogs);
        backlogs
            .flat_map(|it| &mut it.index)
            .map(|it| it.advance())
            .filter(|&moved| moved)
            .count()
            > 0
    }

    fn own_key(&self) -> Bytes {
        key(&self.name, GROUP, &[])
    }
}

/// Whether this is what follows the name in the key of a group's own row.
pub fn is_own_row(rest: &[u8]) -> bool {
    rest == [GROUP]
}

/// How far a group has come in each partition, if this is a group's own row.
pub fn offsets_in_row(key: &[u8], value: &[u8]) -> Option<Vec<u64>> {
    split_key(key).filter(|(_, rest)| is_own_row(rest))?;
    Some(pb::GroupRow::decode(value).ok()?.offsets)
}
