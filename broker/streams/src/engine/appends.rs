//! The one way from messages to appends: sorted into partitions, copied by bindings, and answered
//! once they are stored.

use std::hash::Hasher;
use std::mem::take;
use std::time::Duration;

use siphasher::sip::SipHasher13;
use slotmap::Key;
use trefoil_core::model::{
    Acked, Batch, BrokerId, ClientId, Map, Message, Origin, Refusal, StoredTopic, TopicId,
};
use trefoil_core::node::Node;
use trefoil_core::router::{Hold, Published, RunPart};
use trefoil_log::{Records, RecordsBuilder};

use super::answers::{Answers, AppendOrigin, no_room_to_store};
use super::copies::{self, Copies, HEAD_BYTES};
use super::held::HeldLogs;
use super::jobs::Job;
use super::lease::Doubt;
use super::missed::{self, Missed};

/// With this much unanswered, a client's publishes on durable topics wait.
const CLIENT_BYTES: usize = 16 << 20;
/// With this much from all clients together, everybody's do.
const TOTAL_BYTES: usize = 256 << 20;
/// A client that has gone cannot wait, so beyond this its messages are refused.
const REFUSING_BYTES: usize = 2 * TOTAL_BYTES;
/// What an append and a message cost besides their bytes.
const APPEND_BYTES: usize = 1024;
const MESSAGE_BYTES: usize = 64;

/// Messages for one partition, or copies for several.
#[derive(Debug)]
pub struct Write {
    pub targets: Vec<(StoredTopic, u32)>,
    pub records: Records,
    /// Tells the copies of one append apart, alike each time that it is repeated.
    pub part: u64,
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
    appended: Vec<AppendOrigin>,
    /// Decided once, so that a message reaches all of its logs or none.
    is_refused: bool,
    /// If it waits for peers: how many frames were queued before it.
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
            appended: Vec::new(),
            is_refused: self.unstored_bytes >= REFUSING_BYTES,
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
        Self::copies_of_batch(node, &Batch::of_stored(&topic.id, topic.incarnation, all))
    }

    pub fn copies_of_batch(node: &mut Node, batch: &Batch) -> Vec<Write> {
        let spans = node.copies_of(batch);
        let mut writes = Vec::new();
        for copies in copies::encode(&spans, batch) {
            let mut hasher = SipHasher13::new();
            for (_, at) in &copies.spans {
                hasher.write(&((at.start as u64) << 32 | at.end as u64).to_le_bytes());
            }
            let of_copies = split_copies(&copies.targets, &copies.records, &[]);
            writes.extend(of_copies.into_iter().map(|mut write| {
                let mut hasher = hasher;
                hasher.write(&write.part.to_le_bytes());
                write.part = hasher.finish();
                write
            }));
        }
        writes
    }

    /// These copies were not stored. Of those whose publisher is not told, their subscriber is.
    pub fn lose_copies(
        &mut self,
        node: &mut Node,
        target: &TopicId,
        records: &Records,
        requests: &[u64],
    ) {
        node.router().count_drops(records.count() as u64);
        let requests = requests.iter().chain(std::iter::repeat(&0));
        let untold = records
            .iter()
            .zip(requests)
            .filter(|(_, request)| **request == 0);
        self.missed
            .add_copies(node.catalogue(), target, untold.map(|(message, _)| message));
    }

    /// Has the mailboxes told of what they may have missed, ahead of their next messages.
    pub fn tell_mailboxes(&mut self, node: &Node) {
        if let Some(untold) = self.missed.take_filters()
            && let Some(topic) = node.catalogue().stored(&TopicId::mailboxes())
        {
            self.queued.push(Job::TellMailboxes(topic, untold));
        }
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

        if outcome.is_err() && receipt.is_copy {
            for (target, _) in &receipt.targets {
                self.lose_copies(node, &target.id, &receipt.records, &receipt.requests);
                self.missed.put_back(&target.id, receipt.missed);
            }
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
            } else if self.is_refused {
                (published.refused).extend(positions.map(|at| (at, no_room_to_store())));
            } else {
                published.deferred.extend(positions);
                let writes = split(topic, &runs, &self.requests(spans), lane);
                writes.into_iter().for_each(|write| self.queue(write, None));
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
        for Copies {
            targets,
            spans,
            records,
        } in copies::encode(&take(&mut it.copies), self.batch)
        {
            let (durable, in_memory): (Vec<_>, Vec<_>) =
                targets.into_iter().partition(|it| it.is_durable);
            for topic in in_memory {
                node.relay(topic, self.origin, &records, now);
                logs.append(topic, self.origin, records.clone(), now);
            }
            // Without a lease only live traffic is routed, which is not to wait for the store.
            let requests = match self.doubt {
                _ if durable.is_empty() => continue,
                None | Some(Doubt::Slight) => self.requests(&spans),
                Some(_) => vec![0; records.count()],
            };
            if self.is_refused || matches!(self.doubt, Some(Doubt::Lasting(_))) {
                for topic in durable {
                    self.appends
                        .lose_copies(node, &topic.id, &records, &requests);
                }
                self.lost.extend(requests.into_iter().filter(|&id| id != 0));
                continue;
            }
            self.appends.tell_mailboxes(node);
            let mut by_missed = Map::<_, Vec<_>>::default();
            for topic in durable {
                by_missed
                    .entry(self.appends.missed.take(&topic.id))
                    .or_default()
                    .push(topic);
            }
            for (missed, targets) in by_missed {
                let marked = (missed > 0).then(|| missed::mark(&records, missed));
                let writes = split_copies(&targets, marked.as_ref().unwrap_or(&records), &requests);
                writes
                    .into_iter()
                    .for_each(|write| self.queue(write, Some(missed)));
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

    /// Copies have a count of those that were `missed` before them.
    fn queue(
        &mut self,
        Write {
            targets,
            records,
            requests,
            ..
        }: Write,
        missed: Option<u64>,
    ) {
        let cost = APPEND_BYTES
            + (records.count() + targets.len()) * MESSAGE_BYTES
            + records.bytes().len();
        self.appends.unstored_bytes += cost;
        *self.appends.unstored.entry(self.client).or_default() += cost;
        self.appended.push(AppendOrigin {
            targets,
            records,
            client: self.client,
            requests,
            cost,
            is_copy: missed.is_some(),
            missed: missed.unwrap_or(0),
            answer: None,
        });
    }

    #[inline]
    pub fn end(mut self, node: &mut Node, published: &mut Published) {
        if self.doubt.is_some() {
            self.appends.missed.note_routed(self.batch, published);
        }
        if !self.batch.asking.is_empty() {
            self.take_answers(node, published);
        }
        if !self.appended.is_empty() {
            let publisher = self.origin.publisher.clone();
            self.appends
                .queued
                .push(Job::Append(publisher, self.appended));
        }
    }

    /// Takes over the batch's answers, if it has made durable copies or has to reach peers.
    fn take_answers(&mut self, node: &mut Node, published: &mut Published) {
        let now = node.mesh().queued().zip(take(&mut self.frames_before));
        let frames = now.filter(|(now, then)| now != then);
        let frames =
            Vec::from_iter(frames.map(|((peer, last), (_, then))| (peer, then + 1..=last)));
        let receipts = Vec::from_iter(self.appended.iter_mut().filter(|it| it.is_awaited()));
        if !frames.is_empty() || !self.lost.is_empty() || receipts.iter().any(|it| it.is_copy) {
            published.defer_all();
            let asking = (published.deferred.iter()).flat_map(|at| self.batch.asking_in(at));
            let requests = (self.client, asking.map(|(_, request)| *request).collect());
            (self.appends.answers).add(node, requests, &self.lost, receipts, frames);
        }
    }
}

/// One write for all the durable targets that have one partition, and others for each of the rest.
fn split_copies(targets: &[&StoredTopic], all: &Records, requests: &[u64]) -> Vec<Write> {
    let (together, apart): (Vec<&StoredTopic>, Vec<_>) = targets
        .iter()
        .partition(|it| it.is_durable && it.partitions == 1);
    let shared = together.first().map(|first| Write {
        part: first.is_capturing.into(),
        targets: together.iter().map(|&topic| (topic.clone(), 0)).collect(),
        records: all.clone(),
        requests: requests.to_vec(),
    });
    let apart = apart
        .into_iter()
        .flat_map(|topic| split(topic, &[&Vec::from_iter(all.iter())], requests, 0));
    shared.into_iter().chain(apart).collect()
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
        targets: vec![(topic.clone(), partition)],
        part: topic.incarnation.0.rotate_left(32) ^ u64::from(partition),
        records: records.finish(),
        requests,
    };
    sizes.into_keys().zip(shares).map(write).collect()
}
