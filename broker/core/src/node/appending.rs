//! What clients publish on durable topics: sorted into partitions, and answered once it is stored.

use trefoil_log::{Records, RecordsBuilder};

use super::Node;
use super::answering::AnswerId;
use super::durable::{Job, pick_partition};
use crate::model::{Batch, ClientId, Map, Origin, Refusal, Reply, StoredTopic};
use crate::router::{Hold, Published};

/// With this much unanswered, a client's publishes on durable topics wait.
const CLIENT_BYTES: usize = 16 << 20;
/// With this much from all clients together, everybody's do.
const TOTAL_BYTES: usize = 256 << 20;
/// A client that has gone cannot wait, so beyond this its messages are refused.
const REFUSING_BYTES: usize = 2 * TOTAL_BYTES;
/// What an append and a message cost besides their bytes.
const APPEND_BYTES: usize = 1024;
const MESSAGE_BYTES: usize = 64;
/// The most that the numbers in front of a message take.
const HEAD_BYTES: usize = 10;
/// Keyless messages that come together in at least this many bytes take one turn together, so
/// that they make one append rather than one for each partition.
const STINT_BYTES: usize = 32 * 1024;

/// Whom an append is answered to.
#[derive(Debug)]
pub struct Receipt {
    pub topic: StoredTopic,
    pub partition: u32,
    client: ClientId,
    /// One for each message; 0 if it wants to hear only of a failure.
    pub(super) requests: Vec<u64>,
    cost: usize,
    /// Whether a binding has made the messages.
    pub(super) is_copy: bool,
    /// How many the first of them says that the topic has missed.
    missed: u64,
    /// Set if the requests wait for more than this append.
    pub(super) answer: Option<AnswerId>,
}

impl Receipt {
    pub(super) fn is_awaited(&self) -> bool {
        self.requests.iter().any(|&request| request != 0)
    }
}

pub(super) fn no_room_to_store() -> Refusal {
    Refusal::Unavailable("the broker holds too many messages that are not stored yet".into())
}

/// One partition's share of a batch.
struct Share {
    topic: StoredTopic,
    count: usize,
    bytes: usize,
}

impl Node {
    pub(super) fn has_room_to_store(&self, client: ClientId) -> bool {
        self.unstored_bytes < TOTAL_BYTES && self.clients[client].unstored_bytes < CLIENT_BYTES
    }

    pub(super) fn is_refusing_to_store(&self) -> bool {
        self.unstored_bytes >= REFUSING_BYTES
    }

    /// Makes one append for each partition that the runs which the router took have messages for.
    pub(super) fn append_published(
        &mut self,
        client: ClientId,
        origin: &Origin,
        batch: &Batch,
        published: &mut Published,
    ) {
        // Sized first, so that each payload is copied once.
        let (mut shares, mut places) = (Map::<_, Share>::default(), Vec::new());
        for (first, run, messages) in batch.runs_at(&published.stored) {
            let Some(topic) = self.catalogue.durable(run.topic) else {
                continue;
            };
            let positions = first..first + messages.len();
            if self.is_refusing_to_store() {
                published.refused.push((positions, no_room_to_store()));
                continue;
            }
            let turn = self.turns.entry(topic.id.clone()).or_default();
            places.reserve(messages.len());
            let keyless = messages.iter().filter(|message| message.key.is_empty());
            let stint = (keyless.map(|message| message.size()).sum::<usize>() >= STINT_BYTES)
                .then(|| pick_partition(&[], topic.partitions, turn));
            for (position, message) in positions.zip(messages) {
                let partition = (stint.filter(|_| message.key.is_empty()))
                    .unwrap_or_else(|| pick_partition(message.key, topic.partitions, turn));
                let entry = shares.entry((topic.incarnation, partition));
                places.push((position, entry.index(), message));
                let share = entry.or_insert_with(|| Share {
                    topic: topic.clone(),
                    count: 0,
                    bytes: 0,
                });
                share.count += 1;
                share.bytes += HEAD_BYTES + message.size();
            }
            published.deferred.push(first..first + messages.len());
        }

        let start = |((_, partition), share): ((_, u32), Share)| {
            let receipt = Receipt {
                topic: share.topic,
                partition,
                client,
                requests: Vec::with_capacity(share.count),
                cost: APPEND_BYTES + share.count * MESSAGE_BYTES + share.bytes,
                is_copy: false,
                missed: 0,
                answer: None,
            };
            (RecordsBuilder::with_capacity(share.bytes), receipt)
        };
        let mut appends: Vec<_> = shares.into_iter().map(start).collect();
        let mut asking = batch.asking.iter().peekable();
        for (position, index, message) in places {
            while asking.next_if(|(at, _)| *at < position).is_some() {}
            let asked = asking.next_if(|(at, _)| *at == position);
            let (records, receipt) = &mut appends[index];
            records.push(message);
            receipt.requests.push(asked.map_or(0, |(_, id)| *id));
        }
        for (records, receipt) in appends {
            self.start_append(origin, records.finish(), receipt);
        }
    }

    pub(super) fn append_copies(
        &mut self,
        client: ClientId,
        origin: &Origin,
        topic: &StoredTopic,
        (partition, mut records, requests): (u32, Records, Vec<u64>),
    ) {
        let receipt = Receipt {
            topic: topic.clone(),
            partition,
            client,
            requests,
            cost: APPEND_BYTES + records.count() * MESSAGE_BYTES + records.bytes().len(),
            is_copy: true,
            missed: self.missed.mark(&topic.id, &mut records),
            answer: None,
        };
        self.start_append(origin, records, receipt);
    }

    fn start_append(&mut self, origin: &Origin, records: Records, receipt: Receipt) {
        self.unstored_bytes += receipt.cost;
        self.clients[receipt.client].unstored_bytes += receipt.cost;
        self.jobs.push(Job::Append {
            publisher: origin.publisher.clone(),
            records,
            receipt,
        });
    }

    pub(super) fn finish_append(&mut self, receipt: Receipt, outcome: Result<u64, Refusal>) {
        let (id, is_copy) = (receipt.client, receipt.is_copy);
        self.unstored_bytes -= receipt.cost;
        self.router.sinks.release(Hold::Peer(self.me));
        let outcome = match outcome {
            // The binding has ended with its target, a moment after it made the copies.
            Err(Refusal::NoSuchTopic(_)) if is_copy => Ok(0),
            outcome => outcome,
        };
        if outcome.is_err() && is_copy {
            self.lose_copies(&receipt.topic.id, &receipt.requests);
            self.missed.put_back(&receipt.topic.id, receipt.missed);
        } else if outcome.is_err() {
            self.router.count_drops(receipt.requests.len() as u64);
        }
        let sinks = &mut self.router.sinks;
        if let Some(client) = self.clients.get_mut(id) {
            client.unstored_bytes -= receipt.cost;
            if client.unstored_bytes == 0 {
                sinks.woken.push(id);
            }
        }
        if let (Err(refusal), false) = (&outcome, is_copy) {
            let requests = receipt.requests.iter();
            for &request in requests.filter(|&&it| it == 0 || receipt.answer.is_none()) {
                sinks.reply(id, request, Reply::Refused(refusal.clone()));
            }
        }
        match (receipt.answer, outcome) {
            (Some(answer), outcome) => self.note_append(answer, receipt, outcome),
            (None, Ok(offset)) if receipt.is_awaited() => {
                let reply = Reply::Stored {
                    partition: receipt.partition,
                    offset,
                    requests: receipt.requests,
                };
                sinks.reply(id, 0, reply);
            }
            (None, _) => {}
        }
    }
}
