//! Which of this broker's subscriptions follow which logs, and where each has got to.
//!
//! Every subscription that covers a durable topic follows it, by itself or in its live group. Of a
//! memory topic only the direct ones in no group do, since the others get its messages live.

use std::sync::Arc;
use std::time::Duration;

use trefoil_core::model::{ClientId, Map, NoticeKind, Patterns, Scope, Set, StoredTopic};
use trefoil_core::node::Node;
use trefoil_core::router::SubscriptionId;
use trefoil_log::{Page, Start};

use super::handout::Handout;
use super::jobs::{Ends, Job, Spot};
use super::live_groups::{LiveGroup, LiveGroups};
use super::tails::Tails;
use super::unread::Unread;
use crate::cursor::Cursor;

/// How far the clock of a new topic's leader may be behind ours without a pattern missing a message.
const SKEW_NS: i64 = 250_000_000;

/// One client's subscriptions to one topic.
#[derive(Debug, Default)]
struct Follower {
    subscriptions: Vec<SubscriptionId>,
    /// By partition.
    cursors: Vec<Cursor>,
}

/// Where a subscription that has not been granted yet is to begin.
#[derive(Debug, Default)]
struct Beginning {
    from_oldest: bool,
    ends: Arc<Ends>,
    /// The memory topic that it is for.
    memory: Option<StoredTopic>,
}

#[derive(Debug, Default)]
pub struct Following {
    beginnings: Map<SubscriptionId, Beginning>,
    followed: Map<SubscriptionId, Map<StoredTopic, ClientId>>,
    followers: Map<StoredTopic, Map<ClientId, Follower>>,
    /// What the home of each memory topic was last asked to keep.
    holds: Map<StoredTopic, u64>,
    unread: Unread,
    tails: Tails,
    pub live_groups: LiveGroups,
}

impl Following {
    /// Where each subscriber is in the logs that it follows.
    #[cfg(feature = "network")]
    pub fn places(&self) -> impl Iterator<Item = (ClientId, (StoredTopic, u32, u64))> {
        self.followers.iter().flat_map(|(topic, all)| {
            let cursors = all
                .iter()
                .flat_map(|(client, it)| it.cursors.iter().map(move |it| (*client, it)));
            cursors.filter_map(|(client, it)| {
                Some((client, (topic.clone(), it.partition, it.offset()?)))
            })
        })
    }

    pub fn has_jobs(&self) -> bool {
        !self.tails.jobs.is_empty()
    }

    pub fn take_jobs(&mut self, jobs: &mut Vec<Job>) {
        jobs.append(&mut self.tails.jobs);
    }

    /// Takes a command's new subscriptions, and answers with what to wait for before it is granted:
    /// the topics to locate, and the groups to join.
    pub fn prepare(
        &mut self,
        node: &Node,
        ids: &[SubscriptionId],
        from_oldest: bool,
    ) -> (Vec<StoredTopic>, Vec<LiveGroup>) {
        let (mut topics, mut groups) = (Set::default(), Set::default());
        for (id, topic) in covered(node, ids) {
            let start = if from_oldest {
                Start::Earliest
            } else {
                Start::Latest
            };
            if let Some(group) = self.live_groups.add(node, id, &topic, start) {
                groups.insert(group);
                continue;
            }
            let beginning = self.beginnings.entry(id).or_default();
            beginning.from_oldest = from_oldest;
            if !topic.is_durable {
                beginning.memory = Some(topic.clone());
                self.hold(&topic, Some(0));
            }
            // A home has taken the hold once it has answered a later request.
            topics.extend((!from_oldest || !topic.is_durable).then_some(topic));
        }
        (topics.into_iter().collect(), groups.into_iter().collect())
    }

    pub fn note_ends(&mut self, ids: &[SubscriptionId], ends: Ends) {
        let ends = Arc::new(ends);
        for id in ids {
            (self.beginnings.get_mut(id).into_iter()).for_each(|it| it.ends = ends.clone());
        }
    }

    /// A command's subscriptions have been granted.
    pub fn start(&mut self, node: &Node, ids: &[SubscriptionId]) {
        for (id, topic) in covered(node, ids) {
            let asked_ns = node
                .subscriptions()
                .get(id)
                .map_or(0, |it| it.asked_at.unix_ns);
            if self
                .live_groups
                .add(node, id, &topic, Start::Time(asked_ns - SKEW_NS))
                .is_some()
            {
                continue;
            }
            let beginning = self.beginnings.get(&id);
            let rewinds = beginning.is_some_and(|it| it.from_oldest);
            let ends = beginning.and_then(|it| it.ends.get(&topic));
            let cursors = cursors(&topic, |partition| {
                match ends.and_then(|it| it.get(partition)) {
                    _ if rewinds => Start::Earliest,
                    Some(end) => end.map_or(Start::Time(asked_ns), Start::Offset),
                    None => Start::Time(asked_ns - SKEW_NS),
                }
            });
            self.follow(node, id, &topic, cursors, rewinds);
        }
        ids.iter()
            .for_each(|id| drop(self.beginnings.swap_remove(id)));
    }

    /// A durable topic may be old, and new only to a broker that is catching up, so patterns take
    /// it up at the time at which they began.
    pub fn add_topic(&mut self, node: &Node, topic: &StoredTopic) {
        let covering = node.subscriptions().covering(&topic.id, topic.incarnation);
        let started = covering.into_iter().filter(|(_, it)| it.has_started());
        let mut started = Vec::from_iter(started.map(|(id, it)| (it.asked_at.unix_ns, id)));
        started.sort_unstable();
        for (asked_ns, id) in started {
            let start = Start::Time(asked_ns.min(node.clock().unix_ns - SKEW_NS));
            if self.live_groups.add(node, id, topic, start).is_none() {
                self.follow(node, id, topic, cursors(topic, |_| start), false);
            }
        }
    }

    /// A topic's followers read what it has gained from the start.
    pub fn add_partitions(&mut self, topic: &StoredTopic) {
        for (reader, follower) in self.followers.get_mut(topic).into_iter().flatten() {
            let known = follower.cursors.len();
            follower
                .cursors
                .extend(cursors(topic, |_| Start::Earliest).into_iter().skip(known));
            let added = spots(topic, follower).skip(known);
            added.for_each(|spot| self.tails.join(spot, *reader, true));
        }
    }

    /// A reader that follows the topic already goes on from where it is, unless it `rewinds`.
    fn follow(
        &mut self,
        node: &Node,
        id: SubscriptionId,
        topic: &StoredTopic,
        cursors: Vec<Cursor>,
        rewinds: bool,
    ) {
        let subscription = node
            .subscriptions()
            .get(id)
            .filter(|it| !(it.skips_durable && topic.is_durable));
        let Some(reader) = subscription.map(|it| it.sink) else {
            return;
        };
        let followed = self.followed.entry(id).or_default();
        if followed.insert(topic.clone(), reader).is_some() {
            return;
        }
        let followers = self.followers.entry(topic.clone()).or_default();
        let follower = followers.entry(reader).or_default();
        follower.subscriptions.push(id);
        if follower.subscriptions.len() > 1 && !rewinds {
            return;
        }
        self.tails.leave(&reader, topic, spots(topic, follower));
        (self.unread).shift(topic, 1, follower.cursors.first(), cursors.first());
        follower.cursors = cursors;
        spots(topic, follower).for_each(|spot| self.tails.join(spot, reader, true));
    }

    /// A subscription has been removed.
    pub fn stop(&mut self, id: SubscriptionId) {
        self.beginnings.swap_remove(&id);
        self.live_groups.remove(id);
        for (topic, reader) in self.followed.swap_remove(&id).unwrap_or_default() {
            let Some(followers) = self.followers.get_mut(&topic) else {
                continue;
            };
            if let Some(follower) = followers.get_mut(&reader) {
                follower.subscriptions.retain(|other| *other != id);
                if follower.subscriptions.is_empty() {
                    self.tails.leave(&reader, &topic, spots(&topic, follower));
                    self.unread.shift(&topic, 1, follower.cursors.first(), None);
                    followers.swap_remove(&reader);
                }
            }
            if followers.is_empty() {
                self.followers.swap_remove(&topic);
            }
        }
    }

    /// A durable topic is about to end. A pattern outlasts it, and some protocols have no word for
    /// a topic's end, so one that may not have read it all is told.
    pub fn warn_of_end(&self, node: &mut Node, topic: &StoredTopic, is_cut_off: bool) {
        let all = self.followers.get(topic).into_iter().flatten();
        let behind = all.filter(|(reader, _)| is_cut_off || self.tails.is_behind(reader, topic));
        let ids = behind.flat_map(|(_, follower)| &follower.subscriptions);
        let patterns = (ids.filter_map(|&id| node.subscriptions().get(id)))
            .filter(|it| !it.is_direct())
            .map(|it| (it.sink, it.interest.selector.text.clone()));
        for (client, pattern) in Set::from_iter(patterns) {
            node.tell(client, &pattern, NoticeKind::Missed(0));
        }
    }

    pub fn end_topic(&mut self, topic: &StoredTopic) {
        self.live_groups.end_topic(topic);
        self.holds.swap_remove(topic);
        self.unread.forget(topic);
        for (reader, follower) in self.followers.swap_remove(topic).unwrap_or_default() {
            self.tails.leave(&reader, topic, spots(topic, &follower));
            for id in &follower.subscriptions {
                (self.followed.get_mut(id)).and_then(|topics| topics.swap_remove(topic));
            }
        }
    }

    /// A client's outbox has drained.
    pub fn resume(&mut self, client: ClientId) {
        self.tails.resume_drained(client);
    }

    /// Tells the homes of memory topics how far their subscribers here have read.
    pub fn tick(&mut self) {
        let beginning = Set::from_iter(self.beginnings.values().filter_map(|it| it.memory.clone()));
        for topic in Vec::from_iter(
            self.holds
                .keys()
                .filter(|it| !beginning.contains(*it))
                .cloned(),
        ) {
            self.hold(&topic, self.unread.first(&topic));
        }
    }

    fn hold(&mut self, topic: &StoredTopic, from: Option<u64>) {
        let before = match from {
            Some(offset) => self.holds.insert(topic.clone(), offset),
            None => self.holds.swap_remove(topic),
        };
        (self.tails.jobs).extend((before != from).then(|| Job::Hold(topic.clone(), from)));
    }

    pub fn finish_read(&mut self, node: &mut Node, spot: &Spot, page: Option<Page>, now: Duration) {
        let (readers, topic) = (self.tails.take_readers(spot), &spot.topic);
        let (Some(mut page), Some(followers)) = (page, self.followers.get_mut(topic)) else {
            for reader in readers {
                self.tails.resume(&reader);
                self.tails.join(spot.clone(), reader, false);
            }
            return;
        };
        let mut next = spot.clone();
        let missed = next
            .cursor
            .advance(&mut page)
            .map_or(0, |gap| gap.earliest - gap.asked);
        let (batches, mut served, mut alone) = (&page.batches[..], Vec::new(), Vec::new());
        for reader in readers {
            let Some(follower) = followers.get_mut(&reader) else {
                continue;
            };
            if !node.sinks().has_room_for_stored(reader, topic) && !batches.is_empty() {
                self.tails.starve(node, reader, spot.clone());
                continue;
            }
            report_missed(node, reader, topic, missed);
            follower.cursors[spot.cursor.partition as usize] = next.cursor;
            alone.extend(&follower.subscriptions);
            served.push(reader);
        }
        (self.unread).shift(topic, served.len(), Some(&spot.cursor), Some(&next.cursor));
        let to = &alone;
        Handout { topic, batches, to }.deliver(node, now);

        let has_more = page.next < page.bounds.latest && !batches.is_empty();
        for reader in served {
            if has_more && !node.sinks().has_room_for_stored(reader, topic) {
                self.tails.starve(node, reader, next.clone());
            } else {
                self.tails.resume(&reader);
                self.tails.join(next.clone(), reader, !has_more);
            }
        }
        // Producers soon wait for room in a log that is half full, so its home is told at once.
        let claim = node.catalogue().claim(&topic.id, topic.incarnation);
        if let Some(limits) = claim.and_then(|it| it.memory)
            && page.bounds.bytes >= limits.max_bytes as u64 / 2
            && (self.beginnings.values()).all(|it| it.memory.as_ref() != Some(topic))
        {
            self.hold(topic, self.unread.first(topic));
        }
    }

    /// A memory topic is about to end. Its followers get a part of the rest, with or without
    /// room, and read no more.
    pub fn feed_rest(&mut self, node: &mut Node, topic: &StoredTopic, page: &Page, now: Duration) {
        for (reader, follower) in self.followers.get_mut(topic).into_iter().flatten() {
            self.tails.leave(reader, topic, spots(topic, follower));
            let mut page = page.clone();
            let before = follower.cursors[0];
            let gap = follower.cursors[0].advance(&mut page);
            (self.unread).shift(topic, 1, Some(&before), follower.cursors.first());
            report_missed(
                node,
                *reader,
                topic,
                gap.map_or(0, |it| it.earliest - it.asked),
            );
            let (batches, to) = (&page.batches[..], &follower.subscriptions);
            Handout { topic, batches, to }.deliver(node, now);
        }
    }
}

/// Retention has removed so many messages before they were read.
fn report_missed(node: &mut Node, client: ClientId, topic: &StoredTopic, count: u64) {
    if count > 0 {
        node.router().count_drops(count);
        node.tell(client, &topic.id, NoticeKind::Missed(count));
    }
}

fn cursors(topic: &StoredTopic, start: impl Fn(usize) -> Start) -> Vec<Cursor> {
    let cursor = |partition| Cursor {
        partition,
        start: start(partition as usize),
    };
    (0..topic.partitions).map(cursor).collect()
}

fn spots(topic: &StoredTopic, follower: &Follower) -> impl Iterator<Item = Spot> {
    let topic = || topic.clone();
    (follower.cursors.iter()).map(move |&cursor| Spot {
        topic: topic(),
        cursor,
    })
}

/// Each of these subscriptions, with each topic that it is to follow.
fn covered(node: &Node, ids: &[SubscriptionId]) -> Vec<(SubscriptionId, StoredTopic)> {
    let (catalogue, mut found, mut patterns) = (node.catalogue(), Vec::new(), Vec::new());
    let has_durable = catalogue.durable_topics().next().is_some();
    for (id, it) in ids
        .iter()
        .filter_map(|&id| Some((id, node.subscriptions().get(id)?)))
    {
        let selector = &it.interest.selector;
        if !selector.text.is_pattern() {
            let is_followed = |topic: &StoredTopic| match selector.scope {
                Scope::Pattern => topic.is_durable,
                Scope::Topic(holder) => {
                    holder == topic.incarnation && (topic.is_durable || it.interest.group.is_none())
                }
            };
            let topic = catalogue.stored(&selector.text).filter(is_followed);
            found.extend(topic.map(|topic| (id, topic)));
        } else if has_durable {
            patterns.push((id, &selector.text));
        }
    }
    if let [(id, only)] = patterns[..] {
        found.extend(catalogue.durable_matching(only).map(|it| (id, it.clone())));
    } else if !patterns.is_empty() {
        // Each search could look at every topic, so many patterns share one pass.
        let mut index = Patterns::default();
        for (id, pattern) in patterns {
            index.edit(pattern.as_str(), |list| list.push(id));
        }
        for topic in catalogue.durable_topics() {
            index.matching(topic.id.as_str(), |&id| found.push((id, topic.clone())));
        }
    }
    found
}
