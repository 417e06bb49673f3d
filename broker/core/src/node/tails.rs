//! Reading durable topics on behalf of this broker's subscriptions.
//!
//! Each reader has a cursor in each partition. Readers at the same spot share one read and one
//! encoding, which at the end of a log is all of them. One whose outbox is full drops out, and
//! reads on by itself when that has drained, so its backlog stays in the log and holds nobody up.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use trefoil_log::{Batch, Page, Start};

use super::Node;
use super::durable::Job;
use crate::model::{ClientId, Group, Map, Notice, NoticeKind, Set, StoredTopic, TopicId};
use crate::router::SubscriptionId;

/// Where a reader goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cursor {
    Earliest,
    /// At the first message stored at or after these Unix nanoseconds.
    Time(i64),
    Offset(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Spot {
    pub topic: StoredTopic,
    pub partition: u32,
    cursor: Cursor,
}

impl Spot {
    pub fn start(&self) -> Start {
        match self.cursor {
            Cursor::Earliest => Start::Earliest,
            Cursor::Time(time) => Start::Time(time),
            Cursor::Offset(offset) => Start::Offset(offset),
        }
    }
}

/// Who gets each message once.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Reader {
    /// With all its subscriptions that are in no group.
    Client(ClientId),
    /// A group's members here that read this topic with this key filter.
    Group(TopicId, Group, Option<Bytes>),
}

/// One reader of one topic.
#[derive(Debug)]
pub(super) struct Follower {
    pub subscriptions: Vec<SubscriptionId>,
    /// By partition.
    pub cursors: Vec<Cursor>,
}

/// Each cursor is either in `reads` or in `starved`.
#[derive(Debug, Default)]
pub(super) struct Tails {
    pub followed: Map<SubscriptionId, Set<StoredTopic>>,
    pub followers: Map<(StoredTopic, Reader), Follower>,
    /// The reads under way, and who waits for each.
    reads: Map<Spot, Set<Reader>>,
    /// Where a reader has messages to take, once it has room. It resumes them one by one.
    starved: Map<Reader, VecDeque<Spot>>,
    /// The readers that wait for a client's outbox to drain.
    draining: Map<ClientId, Set<Reader>>,
}

impl Tails {
    /// Whether a reader has left messages of a topic in its log for want of room.
    pub fn is_behind(&self, reader: &Reader, topic: &StoredTopic) -> bool {
        let mut spots = self.starved.get(reader).into_iter().flatten();
        spots.any(|spot| spot.topic == *topic)
    }

    /// Whether a group's members here have left messages of a topic in its log for want of room.
    pub fn is_lagging(&self, id: &TopicId, group: &Group) -> bool {
        (self.starved.keys())
            .any(|it| matches!(it, Reader::Group(topic, name, _) if topic == id && name == group))
    }
}

impl Node {
    pub(super) fn add_follower(&mut self, key: (StoredTopic, Reader), follower: Follower) {
        for spot in spots(&key.0, &follower) {
            self.join_read(spot, key.1.clone(), true);
        }
        self.tails.followers.insert(key, follower);
    }

    pub(super) fn remove_follower(&mut self, key: &(StoredTopic, Reader)) {
        let (tails, (topic, reader)) = (&mut self.tails, key);
        let Some(follower) = tails.followers.swap_remove(key) else {
            return;
        };
        for spot in spots(topic, &follower) {
            if let Some(readers) = tails.reads.get_mut(&spot)
                && readers.swap_remove(reader)
                && readers.is_empty()
            {
                tails.reads.swap_remove(&spot);
                self.jobs.push(Job::CancelRead(spot));
            }
        }
        if let Some(starved) = tails.starved.get_mut(reader) {
            starved.retain(|spot| spot.topic != *topic);
            // The read that was cancelled may have been the one to resume the next.
            self.resume_reader(reader);
        }
    }

    fn join_read(&mut self, spot: Spot, reader: Reader, may_wait: bool) {
        let readers = self.tails.reads.entry(spot).or_insert_with_key(|spot| {
            let spot = spot.clone();
            self.jobs.push(Job::Read { spot, may_wait });
            Set::default()
        });
        readers.insert(reader);
    }

    /// Reads on in the partition that has waited longest. The end of that read resumes the next.
    pub(super) fn resume_reader(&mut self, reader: &Reader) {
        let Some(starved) = self.tails.starved.get_mut(reader) else {
            return;
        };
        let spot = starved.pop_front();
        if starved.is_empty() {
            self.tails.starved.swap_remove(reader);
        }
        if let Some(spot) = spot {
            self.join_read(spot, reader.clone(), false);
        }
    }

    /// A client's outbox has drained, or the client has gone.
    pub(super) fn resume_readers_of(&mut self, client: ClientId) {
        for reader in self.tails.draining.swap_remove(&client).unwrap_or_default() {
            self.resume_reader(&reader);
        }
    }

    pub(super) fn finish_read(&mut self, spot: &Spot, page: Option<Page>, now: Duration) {
        let readers = self.tails.reads.swap_remove(spot).unwrap_or_default();
        let Some(mut page) = page else {
            for reader in readers {
                self.resume_reader(&reader);
                self.join_read(spot.clone(), reader, false);
            }
            return;
        };
        let mut next = spot.clone();
        if let Cursor::Time(time) = spot.cursor {
            page.batches.retain(|batch| batch.timestamp >= time);
        }
        // Until there is a message, a replica that is catching up would turn a time into too low an offset.
        if !(page.batches.is_empty() && matches!(spot.cursor, Cursor::Time(_))) {
            next.cursor = Cursor::Offset(page.next);
        }
        let missed = match spot.cursor {
            Cursor::Offset(offset) => {
                (page.batches.first().map_or(page.next, |it| it.offset)).saturating_sub(offset)
            }
            _ => 0,
        };

        let (mut served, mut alone) = (Vec::new(), Vec::new());
        for reader in readers {
            let key = (spot.topic.clone(), reader);
            let ready = self.with_room(&key);
            if ready.is_empty() && !page.batches.is_empty() {
                self.starve(&key, spot.clone());
                continue;
            }
            if missed > 0 {
                self.report_overtaken(&key, missed);
            }
            match &key.1 {
                Reader::Client(_) => alone.extend(ready),
                Reader::Group(_, name, filter) => {
                    self.feed_group(spot, (name, filter), &ready, &page.batches, now)
                }
            }
            served.push(key);
        }
        self.feed_subscriptions(&spot.topic, &alone, &page.batches, now);

        let has_more = page.next < page.bounds.latest;
        for key in served {
            let follower = self.tails.followers.get_mut(&key);
            if let Some(cursor) =
                follower.and_then(|it| it.cursors.get_mut(spot.partition as usize))
            {
                *cursor = next.cursor;
            }
            if has_more && !page.batches.is_empty() && self.with_room(&key).is_empty() {
                self.starve(&key, next.clone());
            } else {
                self.resume_reader(&key.1);
                self.join_read(next.clone(), key.1, !has_more || page.batches.is_empty());
            }
        }
    }

    /// A follower's subscriptions, each with its client.
    fn members(
        &self,
        key: &(StoredTopic, Reader),
    ) -> impl Iterator<Item = (SubscriptionId, ClientId)> {
        let follower = self.tails.followers.get(key).into_iter();
        (follower.flat_map(|follower| &follower.subscriptions))
            .filter_map(|&id| Some((id, self.router.subscriptions().get(id)?.sink)))
    }

    fn with_room(&self, key: &(StoredTopic, Reader)) -> Vec<SubscriptionId> {
        let members = self.members(key);
        let ready = members.filter(|&(_, client)| self.router.sinks.has_room_for_stored(client));
        ready.map(|(id, _)| id).collect()
    }

    fn starve(&mut self, key: &(StoredTopic, Reader), spot: Spot) {
        let starved = self.tails.starved.entry(key.1.clone()).or_default();
        starved.push_back(spot);
        for (_, client) in self.members(key).collect::<Vec<_>>() {
            // One that is closing has no room however little it holds.
            if self.router.sinks.is_open(client) {
                let readers = self.tails.draining.entry(client).or_default();
                readers.insert(key.1.clone());
                self.router.sinks.report_when_drained(client);
            }
        }
    }

    /// Retention has removed messages before they were read.
    fn report_overtaken(&mut self, key: &(StoredTopic, Reader), missed: u64) {
        let Some((_, client)) = self.members(key).next() else {
            return;
        };
        self.router.count_drops(missed);
        let notice = Notice {
            kind: NoticeKind::Missed(missed),
            topic: self.catalogue.describe_or_bare(&key.0.id),
            ends_subscription: false,
        };
        self.router.sinks.notice(client, notice);
    }

    fn feed_subscriptions(
        &mut self,
        topic: &StoredTopic,
        ids: &[SubscriptionId],
        batches: &[Batch],
        now: Duration,
    ) {
        if !ids.is_empty() && !batches.is_empty() {
            let route = self.router.route_from_log(topic, ids);
            for stored in batches {
                self.feed_stored(&route, stored, None, |_, _| true, now);
            }
        }
    }
}

fn spots(topic: &StoredTopic, follower: &Follower) -> Vec<Spot> {
    let cursors = follower.cursors.iter().zip(0..);
    let spot = |(&cursor, partition)| Spot {
        topic: topic.clone(),
        partition,
        cursor,
    };
    cursors.map(spot).collect()
}
