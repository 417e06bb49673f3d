//! The reads of logs on behalf of this broker's subscriptions.
//!
//! Readers at the same spot share one read, which at the end of a log is all of them. One whose
//! outbox is full drops out, and reads on by itself when that has drained, so its backlog stays in
//! the log and holds nobody up.

use std::collections::VecDeque;

use bytes::Bytes;
use trefoil_core::model::{ClientId, Group, Map, Set, StoredTopic, TopicId};

use super::jobs::{Job, Spot};

/// Who gets each message once.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Recipient {
    /// With all its subscriptions that are in no group.
    Client(ClientId),
    /// A group's members here that read this topic with this key filter.
    Group(TopicId, Group, Option<Bytes>),
}

/// Each spot of each reader is either in `reads` or in `starved`.
#[derive(Debug, Default)]
pub struct Tails {
    /// The reads under way, and who waits for each.
    reads: Map<Spot, Set<Recipient>>,
    /// Where a reader has messages to take, once it has room. It resumes them one by one.
    starved: Map<Recipient, VecDeque<Spot>>,
    /// The readers that wait for a client's outbox to drain.
    draining: Map<ClientId, Set<Recipient>>,
    pub jobs: Vec<Job>,
}

impl Tails {
    /// Whether a reader has left messages of a topic in its log for want of room.
    pub fn is_behind(&self, reader: &Recipient, topic: &StoredTopic) -> bool {
        (self.starved.get(reader).into_iter().flatten()).any(|spot| spot.topic == *topic)
    }

    /// Likewise for any of a group's members here.
    pub fn is_lagging(&self, id: &TopicId, group: &Group) -> bool {
        (self.starved.keys()).any(
            |it| matches!(it, Recipient::Group(topic, name, _) if topic == id && name == group),
        )
    }

    pub fn join(&mut self, spot: Spot, reader: Recipient, may_wait: bool) {
        let readers = self.reads.entry(spot).or_insert_with_key(|spot| {
            let spot = spot.clone();
            self.jobs.push(Job::Read { spot, may_wait });
            Set::default()
        });
        readers.insert(reader);
    }

    /// Who has waited for a read that has ended.
    pub fn take_readers(&mut self, spot: &Spot) -> Set<Recipient> {
        self.reads.swap_remove(spot).unwrap_or_default()
    }

    /// A reader no longer reads a topic, in which it is at these spots.
    pub fn leave(
        &mut self,
        reader: &Recipient,
        topic: &StoredTopic,
        spots: impl Iterator<Item = Spot>,
    ) {
        for spot in spots {
            if let Some(readers) = self.reads.get_mut(&spot)
                && readers.swap_remove(reader)
                && readers.is_empty()
            {
                self.reads.swap_remove(&spot);
                self.jobs.push(Job::CancelRead(spot));
            }
        }
        if let Some(starved) = self.starved.get_mut(reader) {
            starved.retain(|spot| spot.topic != *topic);
            // The read that was cancelled may have been the one to resume the next.
            self.resume(reader);
        }
    }

    /// A reader waits at a spot until one of these clients has drained.
    pub fn starve(&mut self, reader: &Recipient, spot: Spot, clients: &[ClientId]) {
        (self.starved.entry(reader.clone()).or_default()).push_back(spot);
        for &client in clients {
            (self.draining.entry(client).or_default()).insert(reader.clone());
        }
    }

    /// Reads on in the partition that has waited longest. The end of that read resumes the next.
    pub fn resume(&mut self, reader: &Recipient) {
        let Some(starved) = self.starved.get_mut(reader) else {
            return;
        };
        let spot = starved.pop_front();
        if starved.is_empty() {
            self.starved.swap_remove(reader);
        }
        (spot.into_iter()).for_each(|spot| self.join(spot, reader.clone(), false));
    }

    /// A client's outbox has drained, or the client has gone.
    pub fn resume_readers_of(&mut self, client: ClientId) {
        let readers = self.draining.swap_remove(&client).unwrap_or_default();
        readers.iter().for_each(|reader| self.resume(reader));
    }
}
