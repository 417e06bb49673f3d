//! The reads of logs on behalf of this broker's subscriptions.
//!
//! Readers at the same spot share one read, which at the end of a log is all of them. One whose
//! outbox is full drops out, and reads on by itself when that has drained, so its backlog stays in
//! the log and holds nobody up.

use std::collections::VecDeque;

use trefoil_core::model::{ClientId, Map, Set, StoredTopic};
use trefoil_core::node::Node;

use super::jobs::{Job, Spot};

/// Each spot of each reader is either in `reads` or in `starved`.
#[derive(Debug, Default)]
pub struct Tails {
    /// The reads under way, and who waits for each.
    reads: Map<Spot, Set<ClientId>>,
    /// Where a reader has messages to take, once it has room. It resumes them one by one.
    starved: Map<ClientId, VecDeque<Spot>>,
    /// Those that wait for their outboxes to drain.
    draining: Set<ClientId>,
    pub jobs: Vec<Job>,
}

impl Tails {
    /// Whether a reader has left messages of a topic in its log for want of room.
    pub fn is_behind(&self, reader: &ClientId, topic: &StoredTopic) -> bool {
        (self.starved.get(reader).into_iter().flatten()).any(|spot| spot.topic == *topic)
    }

    pub fn join(&mut self, spot: Spot, reader: ClientId, may_wait: bool) {
        let readers = self.reads.entry(spot).or_insert_with_key(|spot| {
            let spot = spot.clone();
            self.jobs.push(Job::Read { spot, may_wait });
            Set::default()
        });
        readers.insert(reader);
    }

    /// Who has waited for a read that has ended.
    pub fn take_readers(&mut self, spot: &Spot) -> Set<ClientId> {
        self.reads.swap_remove(spot).unwrap_or_default()
    }

    /// A reader no longer reads a topic, in which it is at these spots.
    pub fn leave(
        &mut self,
        reader: &ClientId,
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

    /// A reader waits at a spot until it has drained. One that is closing has no room however little it holds.
    pub fn starve(&mut self, node: &mut Node, reader: ClientId, spot: Spot) {
        self.starved.entry(reader).or_default().push_back(spot);
        if node.sinks().is_open(reader) {
            node.sinks_mut().report_when_drained(reader);
            self.draining.insert(reader);
        }
    }

    /// Reads on in the partition that has waited longest. The end of that read resumes the next.
    pub fn resume(&mut self, reader: &ClientId) {
        let Some(starved) = self.starved.get_mut(reader) else {
            return;
        };
        let spot = starved.pop_front();
        if starved.is_empty() {
            self.starved.swap_remove(reader);
        }
        (spot.into_iter()).for_each(|spot| self.join(spot, *reader, false));
    }

    /// A client's outbox has drained, or the client has gone.
    pub fn resume_drained(&mut self, client: ClientId) {
        if self.draining.swap_remove(&client) {
            self.resume(&client);
        }
    }
}
