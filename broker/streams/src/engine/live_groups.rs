//! This broker's members of live groups that read durable topics. Their messages come from a dealer,
//! which [`crate::groups`] runs at one of each group's brokers.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use trefoil_core::model::{BrokerId, Group, Map, NoticeKind, Set, StoredTopic};
use trefoil_core::node::{Node, Ticket};
use trefoil_core::router::{SubscriptionId, records};
use trefoil_log::{Start, StoredBatch};

use super::handout::Handout;

/// A live group on one topic.
pub type LiveGroup = (StoredTopic, Group);

/// A broker's members that have one key filter.
pub type Taker = (BrokerId, Option<Bytes>);

#[derive(Debug)]
pub enum LiveGroupChange {
    /// It has its first member here. If it has none elsewhere, it begins there, or failing that at this time.
    Begin(LiveGroup, Start, i64),
    End(LiveGroup),
    /// The command goes on once these have begun.
    Await(Ticket, Vec<LiveGroup>),
}

#[derive(Debug, Default)]
pub struct LiveGroups {
    members: Map<LiveGroup, Set<SubscriptionId>>,
    groups: Map<SubscriptionId, Set<LiveGroup>>,
    pub changes: Vec<LiveGroupChange>,
}

impl LiveGroups {
    /// Adds a subscription that covers a topic, if it is in a group.
    pub(super) fn add(
        &mut self,
        node: &Node,
        id: SubscriptionId,
        topic: &StoredTopic,
        start: Start,
    ) -> Option<LiveGroup> {
        let it = node.subscriptions().get(id)?;
        let group = (topic.clone(), it.interest.group.clone()?);
        let members = self.members.entry(group.clone()).or_default();
        if members.is_empty() {
            let time = if let Start::Time(time) = start {
                time
            } else {
                it.asked_at.unix_ns
            };
            self.changes
                .push(LiveGroupChange::Begin(group.clone(), start, time));
        }
        members.insert(id);
        self.groups.entry(id).or_default().insert(group.clone());
        Some(group)
    }

    pub(super) fn remove(&mut self, id: SubscriptionId) {
        for group in self.groups.swap_remove(&id).unwrap_or_default() {
            self.members[&group].swap_remove(&id);
            if self.members[&group].is_empty() {
                self.members.swap_remove(&group);
                self.changes.push(LiveGroupChange::End(group));
            }
        }
    }

    pub(super) fn end_topic(&mut self, topic: &StoredTopic) {
        for (group, members) in self.members.extract_if(.., |(other, _), _| other == topic) {
            members
                .iter()
                .for_each(|id| _ = self.groups[id].swap_remove(&group));
            self.changes.push(LiveGroupChange::End(group));
        }
    }

    /// The members in the whole network, with their counts.
    pub fn takers(node: &Node, (topic, name): &LiveGroup) -> Vec<(Taker, u64)> {
        let mut takers = Map::<_, u64>::default();
        node.catalogue()
            .demands(&topic.id, topic.incarnation, |it| {
                if it.interest.group.as_ref() == Some(name) {
                    *takers
                        .entry((it.broker, it.interest.filter.clone()))
                        .or_default() += u64::from(it.count);
                }
            });
        takers.sorted_unstable_by(|a, _, b, _| a.cmp(b)).collect()
    }

    /// Gives the members here with a filter those messages whose byte in `picks` is not 0. Says whether there is such
    /// a member, and whether one has room for more.
    pub fn deliver(
        &self,
        node: &mut Node,
        (group, filter): (&LiveGroup, &Option<Bytes>),
        (batches, picks): (&[StoredBatch], &[u8]),
        now: Duration,
    ) -> (bool, bool) {
        let (topic, name) = group;
        let members = self
            .members
            .get(group)
            .into_iter()
            .flatten()
            .filter_map(|&id| {
                let it = node.subscriptions().get(id)?;
                (it.has_started() && it.interest.filter == *filter && node.sinks().is_open(it.sink))
                    .then_some((id, it.sink))
            });
        let members = Vec::from_iter(members);
        let with_room = |node: &Node| {
            Vec::from_iter(
                members
                    .iter()
                    .filter(|(_, sink)| node.sinks().has_room_for_stored(*sink, topic))
                    .map(|(id, _)| *id),
            )
        };
        let to = &Some(with_room(node))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| members.iter().map(|(id, _)| *id).collect());
        let (mut names, mut picks) = (BytesMut::new(), picks.iter());
        records::put_counted(name.as_bytes(), &mut names);
        Handout { topic, batches, to }.deliver_some(
            node,
            &names,
            || picks.next().is_some_and(|it| *it != 0),
            now,
        );
        (!members.is_empty(), !with_room(node).is_empty())
    }

    /// Retention has removed so many messages before they were dealt. Says whether a member here is told.
    pub fn report_missed(&self, node: &mut Node, group: &LiveGroup, count: u64) -> bool {
        node.router().count_drops(count);
        let members = self
            .members
            .get(group)
            .into_iter()
            .flatten()
            .filter_map(|id| node.subscriptions().get(*id));
        let client = members
            .filter(|it| it.has_started())
            .map(|it| it.sink)
            .next();
        client
            .inspect(|client| node.tell(*client, &group.0.id, NoticeKind::Missed(count)))
            .is_some()
    }
}
