//! The one way from messages to appends: sorted into partitions, copied by bindings, and answered
//! once they are stored.

use std::mem::take;
use std::time::Duration;

use slotmap::Key;
use trefoil_core::model::{
    Acked, Batch, BrokerId, ClientId, Map, Message, Origin, Refusal, StoredTopic, TopicId,
};
use trefoil_core::node::Node;
use trefoil_core::router::{Hold, Published, RunPart};
use trefoil_log::{Records, RecordsBuilder};

use super::answers::{Answers, AppendOrigin, no_room_to_store};
use super::copies::{self, HEAD_BYTES};
use super::held::HeldLogs;
use super::jobs::Job;
use super::lease::Doubt;
use super::missed::Missed;

/// With this much unanswered, a client's publishes on durable topics wait.
const CLIENT_BYTES: usize = 16 << 20;
/// With this much from all clients together, everybody's do.
const TOTAL_BYTES: usize = 256 << 20;
/// A client that has gone cannot wait, so beyond this its messages are refused.
const REFUSING_BYTES: usize = 2 * TOTAL_BYTES;
/// What an append and a message cost besides their bytes.
const APPEND_BYTES: usize = 1024;
const MESSAGE_BYTES: usize = 64;

/// Messages for one partition.
#[derive(Debug)]
pub struct Write {
    pub topic: StoredTopic,
    pub partition: u32,
    pub records: Records,
    /// For each, the request that it answers, or 0.
    requests: Vec<u64>,
}

#[derive(Debug, Default)]
pub struct Appends {
    /// The partition that each durable topic's next keyless append goes to.
    turns: Map<TopicId, u32>,
    /// What clients have published on durable topics and is not stored yet, in all and by client.
    unstored_bytes: usize,
    unstored: Map<ClientId, usize>,
    queued: Vec<Job>,
    pub answers: Answers,
    pub missed: Missed,
}

/// One client's batch, while it is routed.
pub struct Routing<'a> {
    appends: &'a mut Appends,
    client: ClientId,
    origin: &'a Origin,
    batch: &'a Batch<'a>,
    doubt: Option<&'a Doubt>,
    /// How many appends were queued before it, and if it waits for peers, how many frames.
    queued_before: usize,
    frames_before: Vec<(BrokerId, u64)>,
    /// The requests of messages whose copies found no room.
    lost: Vec<u64>,
}

impl Appends {
    pub fn is_empty(&self) -> bool {
        self.unstored_bytes == 0 && self.answers.is_empty()
    }

    pub fn has_unstored(&self, client: ClientId) -> bool {
        self.unstored.contains_key(&client)
    }

    pub fn is_idle(&self, client: ClientId) -> bool {
        !self.has_unstored(client) && !self.answers.is_awaited_by(client)
    }

    pub fn has_jobs(&self) -> bool {
        !self.queued.is_empty()
    }

    pub fn take_jobs(&mut self) -> Vec<Job> {
        take(&mut self.queued)
    }

    /// A durable topic has ended.
    pub fn forget(&mut self, id: &TopicId) {
        self.turns.swap_remove(id);
        self.missed.forget_topic(id);
    }

    pub fn next_partition(&mut self, topic: &StoredTopic) -> u32 {
        let turn = self.turns.entry(topic.id.clone()).or_default();
        let partition = *turn % topic.partitions.max(1);
        *turn = partition + 1;
        partition
    }

    #[inline]
    pub fn begin<'a>(
        &'a mut self,
        node: &Node,
        client: ClientId,
        origin: &'a Origin,
        batch: &'a Batch,
        doubt: Option<&'a Doubt>,
    ) -> Routing<'a> {
        Routing {
            queued_before: self.queued.len(),
            frames_before: match batch.acked() {
                Acked::OnReceipt => node.mesh().queued().collect(),
                _ => Vec::new(),
            },
            appends: self,
            client,
            origin,
            batch,
            doubt,
            lost: Vec::new(),
        }
    }

    /// What bindings add to an append by offset.
    pub fn copies_of(node: &mut Node, topic: &StoredTopic, all: &Records) -> Vec<Write> {
        // A queue that is out of reach may be bound to it.
        node.router().written(Acked::AtOnce).note(&topic.id);
        let catalogue = node.catalogue();
        if !catalogue.has_bindings() || catalogue.stored(&topic.id).as_ref() != Some(topic) {
            return Vec::new();
        }
        let batch = Batch::of_stored(&topic.id, topic.incarnation, all);
        let spans = node.copies_of(topic, &batch);
        let copies = copies::encode(&spans, &batch);
        (copies.flat_map(|(target, _, records)| split_copies(target, records, Vec::new())))
            .collect()
    }

    /// These copies were not stored. Of those whose publisher is not told, their subscriber is.
    fn lose_copies(&mut self, node: &mut Node, target: &TopicId, requests: &[u64]) {
        node.router().count_drops(requests.len() as u64);
        let untold = requests.iter().filter(|&&request| request == 0);
        self.missed.add(target, untold.count() as u64);
    }

    pub fn finish(
        &mut self,
        node: &mut Node,
        receipt: AppendOrigin,
        outcome: Result<u64, Refusal>,
    ) {
        self.unstored_bytes -= receipt.cost;
        self.unstored[&receipt.client] -= receipt.cost;
        if self.unstored[&receipt.client] == 0 {
            self.unstored.swap_remove(&receipt.client);
            node.sinks_mut().rouse(receipt.client);
        }
        node.sinks_mut().release(Hold::Storage);
        let outcome = match outcome {
            // The binding has ended with its target, a moment after it made the copies.
            Err(Refusal::NoSuchTopic(_)) if receipt.is_copy => Ok(0),
            outcome => outcome,
        };
        if outcome.is_err() && receipt.is_copy {
            self.lose_copies(node, &receipt.topic.id, &receipt.requests);
            self.missed.put_back(&receipt.topic.id, receipt.missed);
        } else if outcome.is_err() {
            node.router().count_drops(receipt.requests.len() as u64);
        }
        self.answers.note_append(node, receipt, outcome);
    }
}

impl Routing<'_> {
    /// Whether the client may write to a durable topic now.
    #[inline]
    pub fn has_room(&self) -> bool {
        let Appends { unstored, .. } = &*self.appends;
        self.appends.unstored_bytes < TOTAL_BYTES
            && unstored
                .get(&self.client)
                .is_none_or(|&it| it < CLIENT_BYTES)
    }

    /// Stores what the router has taken for logs so far.
    #[inline]
    pub fn store(
        &mut self,
        node: &mut Node,
        logs: &mut HeldLogs,
        it: &mut Published,
        now: Duration,
    ) {
        if !it.stored.is_empty() {
            self.store_own(node.id(), logs, it, now);
        }
        if !it.copies.is_empty() {
            self.store_copies(node, logs, it, now);
        }
    }

    fn store_own(
        &mut self,
        broker: BrokerId,
        logs: &mut HeldLogs,
        published: &mut Published,
        now: Duration,
    ) {
        // A broker's connections take the partitions in turn.
        let lane = (broker.0 as u32).wrapping_add(self.client.data().as_ffi() as u32);
        for (topic, spans) in take(&mut published.stored).iter() {
            let positions = spans.iter().map(|(_, at)| at.clone());
            let runs = Vec::from_iter(positions.clone().map(|at| &self.batch.messages[at]));
            if !topic.is_durable {
                logs.append(topic, self.origin, Records::of(&runs.concat()), now);
            } else if self.appends.unstored_bytes >= REFUSING_BYTES {
                (published.refused).extend(positions.map(|at| (at, no_room_to_store())));
            } else {
                published.deferred.extend(positions);
                let writes = split(topic, &runs, &self.requests(spans), lane);
                writes
                    .into_iter()
                    .for_each(|write| self.queue(write, false));
            }
        }
        published.deferred.sort_by_key(|positions| positions.start);
        published.refused.sort_by_key(|(at, _)| at.start);
    }

    fn store_copies(
        &mut self,
        node: &mut Node,
        logs: &mut HeldLogs,
        it: &mut Published,
        now: Duration,
    ) {
        for (topic, spans, records) in copies::encode(&take(&mut it.copies), self.batch) {
            if !topic.is_durable {
                node.relay(topic, self.origin, &records, now);
                logs.append(topic, self.origin, records, now);
                continue;
            }
            // Without a lease only live traffic is routed, which is not to wait for the store.
            let requests = match self.doubt {
                None | Some(Doubt::Slight) => self.requests(spans),
                Some(_) => vec![0; records.count()],
            };
            if self.appends.unstored_bytes >= REFUSING_BYTES
                || matches!(self.doubt, Some(Doubt::Lasting(_)))
            {
                self.appends.lose_copies(node, &topic.id, &requests);
                self.lost.extend(requests.into_iter().filter(|&id| id != 0));
            } else {
                let writes = split_copies(topic, records, requests);
                writes.into_iter().for_each(|write| self.queue(write, true));
            }
        }
    }

    /// For each of these messages, the request that it answers, or 0.
    fn requests(&self, spans: &[RunPart]) -> Vec<u64> {
        let mut requests = Vec::new();
        for (_, positions) in spans {
            let start = requests.len();
            requests.resize(start + positions.len(), 0);
            for (at, request) in self.batch.asking_in(positions) {
                requests[start + at - positions.start] = *request;
            }
        }
        requests
    }

    fn queue(&mut self, mut write: Write, is_copy: bool) {
        let (appends, records) = (&mut *self.appends, &mut write.records);
        let receipt = AppendOrigin {
            client: self.client,
            cost: APPEND_BYTES + records.count() * MESSAGE_BYTES + records.bytes().len(),
            is_copy,
            missed: match is_copy {
                true => appends.missed.mark(&write.topic.id, records),
                false => 0,
            },
            topic: write.topic,
            partition: write.partition,
            requests: write.requests,
            answer: None,
        };
        appends.unstored_bytes += receipt.cost;
        *appends.unstored.entry(self.client).or_default() += receipt.cost;
        let publisher = self.origin.publisher.clone();
        (appends.queued).push(Job::Append(publisher, write.records, receipt));
    }

    /// Takes over the batch's answers, if it has made durable copies or has to reach peers.
    #[inline]
    pub fn end(self, node: &mut Node, published: &mut Published) {
        if self.doubt.is_some() {
            self.appends.missed.note_routed(self.batch, published);
        }
        if self.batch.asking.is_empty() {
            return;
        }
        let now = node.mesh().queued().zip(self.frames_before);
        let frames = now.filter(|(now, then)| now != then);
        let frames =
            Vec::from_iter(frames.map(|((peer, last), (_, then))| (peer, then + 1..=last)));
        let jobs = self.appends.queued[self.queued_before..].iter_mut();
        let receipts = Vec::from_iter(jobs.filter_map(|job| match job {
            Job::Append(.., receipt) if receipt.is_awaited() => Some(receipt),
            _ => None,
        }));
        if !frames.is_empty() || !self.lost.is_empty() || receipts.iter().any(|it| it.is_copy) {
            published.defer_all();
            let asking = (published.deferred.iter()).flat_map(|at| self.batch.asking_in(at));
            let requests = (self.client, asking.map(|(_, request)| *request).collect());
            (self.appends.answers).add(node, requests, &self.lost, receipts, frames);
        }
    }
}

fn split_copies(topic: &StoredTopic, all: Records, requests: Vec<u64>) -> Vec<Write> {
    if topic.partitions > 1 {
        return split(topic, &[&Vec::from_iter(all.iter())], &requests, 0);
    }
    vec![Write {
        topic: topic.clone(),
        partition: 0,
        records: all,
        requests,
    }]
}

/// One write for each partition that gets any of these runs of messages. Those without a key all
/// go to the one that `lane` picks, and so keep their order.
fn split(topic: &StoredTopic, runs: &[&[Message]], requests: &[u64], lane: u32) -> Vec<Write> {
    // Sized first, so that each payload is copied once.
    let mut sizes = Map::<u32, usize>::default();
    let places = Vec::from_iter(runs.iter().copied().flatten().map(|message| {
        let entry = sizes.entry(match message.key {
            [] => lane % topic.partitions.max(1),
            key => topic.partition_of(key),
        });
        let place = entry.index();
        *entry.or_default() += HEAD_BYTES + message.size();
        (message, place)
    }));
    let start = |&bytes| (RecordsBuilder::with_capacity(bytes), Vec::new());
    let mut shares: Vec<_> = sizes.values().map(start).collect();
    for (index, (message, place)) in places.into_iter().enumerate() {
        shares[place].0.push(message);
        shares[place].1.extend(requests.get(index));
    }
    let write = |(partition, (records, requests)): (_, (RecordsBuilder, _))| Write {
        topic: topic.clone(),
        partition,
        records: records.finish(),
        requests,
    };
    sizes.into_keys().zip(shares).map(write).collect()
}
