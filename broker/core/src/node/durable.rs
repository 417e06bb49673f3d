//! Durable topics as the core knows them: in the catalogue, and as jobs that the edge does for it.

use std::sync::Arc;
use std::time::Duration;

use trefoil_log::{Page, Records, partition_of};

use super::Node;
use super::appending::Receipt;
use super::pending::Awaited;
use super::tails::{Cursor, Spot};
use crate::catalogue::{Change, Claim, Durable, Holder, Mention};
use crate::model::{ClientId, Ending, Map, Refusal, Reply, Stamp, StoredTopic, TopicId};

/// What the core asks of the store. The edge starts these in order.
#[derive(Debug)]
pub enum Job {
    Append {
        publisher: Arc<str>,
        records: Records,
        receipt: Receipt,
    },
    Delete(Ticket, Vec<StoredTopic>),
    /// Find where each partition ends.
    Locate(Ticket, Vec<StoredTopic>),
    /// Unless messages are known to be there, this waits for some.
    Read {
        spot: Spot,
        may_wait: bool,
    },
    CancelRead(Spot),
}

/// What became of a [`Job`].
#[derive(Debug)]
pub enum Done {
    Appended(Receipt, Result<u64, Refusal>),
    Deleted(Ticket, Result<(), Refusal>),
    /// By topic and partition; none for a partition whose leader did not answer.
    Located(Ticket, Map<StoredTopic, Vec<Option<u64>>>),
    /// None if the partition cannot be read for now.
    Read(Spot, Option<Page>),
}

/// A command that waits for the store before it waits for the peers.
#[derive(Debug)]
pub struct Ticket {
    client: ClientId,
    request: u64,
    awaited: Awaited,
}

impl Node {
    /// The store has made a durable topic known, which takes the id from any other holder.
    pub fn add_durable(&mut self, id: &TopicId, durable: Durable) {
        self.set_durable(id, Some(durable));
        self.missed.learn_topic(id);
        if let Some(topic) = self.catalogue.stored(id) {
            self.follow_new_topic(&topic);
        }
    }

    pub fn remove_durable(&mut self, topic: &StoredTopic) {
        if self.catalogue.stored(&topic.id).as_ref() == Some(topic) {
            self.set_durable(&topic.id, None);
            self.missed.forget_topic(&topic.id);
        }
    }

    fn set_durable(&mut self, id: &TopicId, durable: Option<Durable>) {
        self.tell_outsiders(id, durable.is_some());
        self.router.forget_route(id);
        self.outdate_bindings_to(id);
        self.has_definition_news = true;
        if let Some(mut ended) = self.catalogue.set_durable(id, durable) {
            if self.why_without_storage().is_some() {
                ended.ending = Ending::BrokerLost;
            }
            self.turns.swap_remove(id);
            self.end_topic(&ended);
        }
    }

    /// A key's partition, or for no key the next in turn.
    pub fn partition_for(&mut self, topic: &StoredTopic, key: &[u8]) -> u32 {
        if topic.partitions == 1 || self.catalogue.durable(topic.id.as_bytes()).is_none() {
            return partition_of(key, topic.partitions);
        }
        let turn = self.turns.entry(topic.id.clone()).or_default();
        pick_partition(key, topic.partitions, turn)
    }

    /// Has the store do its part of a command, if it has one, and then waits for the peers.
    pub(super) fn await_store(
        &mut self,
        client: ClientId,
        request: u64,
        mut awaited: Awaited,
        now: Duration,
    ) {
        let (topics, job): (_, fn(_, _) -> _) = match &mut awaited {
            Awaited::Delete { durable, .. } => (std::mem::take(durable), Job::Delete),
            Awaited::Subscribe(subscribed) => (self.unlocated(subscribed), Job::Locate),
            _ => (Vec::new(), Job::Delete),
        };
        if topics.is_empty() {
            return self.await_peers(client, request, awaited, now);
        }
        let ticket = Ticket {
            client,
            request,
            awaited,
        };
        self.jobs.push(job(ticket, topics));
    }

    pub fn finish_job(&mut self, done: Done, now: Duration) {
        let ticket = match done {
            Done::Appended(receipt, outcome) => return self.finish_append(receipt, outcome),
            Done::Read(spot, page) => return self.finish_read(&spot, page, now),
            Done::Deleted(mut ticket, Err(refusal)) => {
                ticket.awaited = Awaited::Answer(Reply::Refused(refusal));
                ticket
            }
            Done::Deleted(mut ticket, Ok(())) => {
                if let Awaited::Delete {
                    ticket,
                    memory,
                    homes,
                    ..
                } = &mut ticket.awaited
                {
                    *homes = self.delete_memory_topics(*ticket, std::mem::take(memory), now);
                }
                ticket
            }
            Done::Located(mut ticket, ends) => {
                if let Awaited::Subscribe(subscribed) = &mut ticket.awaited {
                    let since = Cursor::Time(subscribed.since_ns);
                    let cursors = |ends: Vec<Option<u64>>| {
                        let ends = ends.into_iter();
                        ends.map(|end| end.map_or(since, Cursor::Offset)).collect()
                    };
                    let starts = ends.into_iter().map(|(topic, ends)| (topic, cursors(ends)));
                    subscribed.starts = starts.collect();
                }
                ticket
            }
        };
        self.await_peers(ticket.client, ticket.request, ticket.awaited, now);
    }

    /// Claims the right to found storage, unless a broker is known to have it. The claim holds if
    /// [`Self::holds_founding`] once the peers have confirmed it.
    pub fn claim_founding(&mut self, now: Duration) -> Option<Stamp> {
        let id = TopicId::storage();
        if matches!(self.catalogue.holder(&id), Some(Holder::Claimed(_))) {
            return None;
        }
        let stamp = self.mesh.stamp(now);
        let claim = Claim {
            stamp,
            name: id.to_name(),
            publisher: "broker".into(),
            owner: stamp.incarnation().0,
            memory: None,
        };
        self.change(&Change::Topic(id, Mention::Claim(Arc::new(claim), 0)));
        Some(stamp)
    }

    pub fn holds_founding(&self, stamp: Stamp) -> bool {
        let holder = self.catalogue.holder(&TopicId::storage());
        matches!(holder, Some(Holder::Claimed(claim)) if claim.stamp == stamp)
    }

    pub fn release_founding(&mut self) {
        self.change(&Change::TopicEnded(TopicId::storage(), Ending::Deleted));
    }
}

#[inline]
pub(super) fn pick_partition(key: &[u8], partitions: u32, turn: &mut u32) -> u32 {
    if !key.is_empty() {
        return partition_of(key, partitions);
    }
    let partition = *turn % partitions.max(1);
    *turn = partition + 1;
    partition
}
