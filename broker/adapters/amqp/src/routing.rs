//! Hands published messages to the core in batches, and turns its answers into confirms, returns
//! and exceptions.

use std::ops::Range;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use trefoil_adapter::model::{Batch, Message, Refusal, Reply, Room, Set, TopicId};
use trefoil_adapter::queues::Outcome;
use trefoil_adapter::{Backend, Event};

use super::call::{Completion, InProgress, then};
use super::channels::Channels;
use super::exception::{ACCESS_REFUSED, Exception};
use super::frame::PUBLISH;
use super::handshake::Negotiated;
use super::partial::Incoming;
use super::plan::{PublishSource, RoutingPlan};

/// A request id is a publish's number, above its channel's.
const CHANNEL_BITS: u32 = 16;

/// With each queue whose room a channel needs, it asks so many of those that it needed before.
const REMEMBERED_QUEUES: usize = 16;

/// What a channel has found out for its next publish.
#[derive(Default)]
pub struct Prepared {
    pub rooms: Vec<(TopicId, Room)>,
    /// The queues whose room it has asked for, the latest first.
    asked: Set<TopicId>,
    pub copied: Option<bool>,
}

/// How many messages may be offered with these rooms. A queue refuses only what does not fit
/// right after it was asked, since its consumers may take the others meanwhile.
fn count_within(rooms: &[(TopicId, Room)], messages: &[Incoming]) -> usize {
    let fitting = |(_, room): &(TopicId, Room)| {
        let mut left = Some(room.bytes);
        let fits = |it: &&Incoming| {
            left = left.and_then(|left| left.checked_sub(it.body.len() as u64));
            left.is_some()
        };
        messages
            .iter()
            .take(room.messages.try_into().unwrap_or(usize::MAX))
            .take_while(fits)
            .count()
    };
    rooms
        .iter()
        .map(fitting)
        .filter(|&count| count > 0)
        .min()
        .unwrap_or(messages.len())
}

impl Channels<'_> {
    /// Answers how many of `messages` are dealt with. The task is woken when the others can be.
    pub fn publish(&mut self, number: u16, source: &Bytes, messages: &[Incoming]) -> usize {
        let mut rest = messages;
        while !rest.is_empty() && self.ending.is_none() && self.open.contains_key(&number) {
            let outcome = match self.commit.is_none() && self.is_transactional(number) {
                _ if self.call.is_some() => Ok(0),
                true => self.hold_back(number, rest),
                false => self.publish_some(number, source, rest),
            };
            match outcome {
                Ok(0) => return messages.len() - rest.len(),
                Ok(count) => rest = &rest[count..],
                Err(exception) => self.fail(number, exception.during(PUBLISH)),
            }
        }
        messages.len()
    }

    pub fn plan(&self, number: u16, messages: &[Incoming]) -> Result<RoutingPlan, Exception> {
        let (backend, terms, consumers) =
            (self.backend, &self.terms, &self.open[&number].consumers);
        RoutingPlan::new(
            PublishSource {
                backend,
                terms,
                consumers,
            },
            messages,
        )
    }

    /// Has all later frames wait for this, and the publish that is not dealt with too.
    fn wait_for(&mut self, channel: u16, outcome: Outcome<Completion>) {
        (self.call, self.has_new_call) = (
            Some(InProgress {
                channel,
                method: PUBLISH,
                outcome,
            }),
            true,
        );
    }

    fn publish_some(
        &mut self,
        number: u16,
        source: &Bytes,
        messages: &[Incoming],
    ) -> Result<usize, Exception> {
        let plan = self.plan(number, messages)?;
        let channel = &mut self.open[&number];
        if plan.needs_copies && channel.prepared.copied.is_none() {
            // The copies must not overtake earlier messages.
            if channel.confirms.is_idle() {
                let Incoming { publish, body, .. } = &messages[0];
                let message = Message {
                    data: body,
                    key: publish.routing_key,
                    headers: plan.only_headers(),
                };
                let copying =
                    (self.backend.queues).copy(&self.terms.principal, &plan.exchange, &message)?;
                self.wait_for(number, then(copying, Completion::Copied));
            }
            return Ok(0);
        }
        let first = channel.confirms.next();
        let promises_storage = channel.confirms.is_selected() || channel.transaction.is_some();
        if plan.count() == 0 {
            return self.drop_unroutable(number, source, &messages[..1], promises_storage);
        }
        let rooms = &channel.prepared.rooms;
        let mut batch = plan.batch(
            source,
            &messages[..count_within(rooms, messages)],
            promises_storage,
        );
        let requests = (first..).map(|it| it << CHANNEL_BITS | u64::from(number));
        batch.asking = (0..batch.messages.len()).zip(requests).collect();
        (batch.awaits_peers, batch.rooms) = (true, Some(&rooms[..]));
        if !rooms.is_empty() {
            batch.split_runs();
        }
        let published = self.client.publish(&batch, self.is_patient);
        let dying = dead_letters(
            self.backend,
            &self.terms,
            &batch,
            &published.overflow.refused,
        );
        if published.count == 0 {
            self.ask_rooms(number, published.overflow.unknown);
            return Ok(0);
        }
        channel.prepared.rooms.clear();
        channel.prepared.copied = None;
        let numbers = |range: &Range<usize>| first + range.start as u64..first + range.end as u64;
        channel.confirms.advance(published.count);
        self.published += published.count as u64;
        let refused = published.refused.iter().map(|(range, _)| range);
        for range in published.deferred.iter().chain(refused) {
            channel.confirms.defer(numbers(range));
        }
        for (range, refusal) in published.refused {
            if is_unroutable(&refusal) && self.open.contains_key(&number) {
                self.give_back(number, source, &messages[range.clone()]);
            }
            self.refuse(number, numbers(&range), refusal);
        }
        if !dying.is_empty() {
            self.wait_for(
                number,
                then(try_join_all(dying).boxed(), |_| Completion::Reply(None)),
            );
        }
        Ok(published.count)
    }

    /// A queue counts only what it has stored, so this waits for the channel's earlier messages.
    fn ask_rooms(&mut self, number: u16, unknown: Vec<TopicId>) {
        let channel = &mut self.open[&number];
        if unknown.is_empty() || !channel.confirms.is_idle() {
            return;
        }
        let Prepared { rooms, asked, .. } = &mut channel.prepared;
        let needed = unknown.into_iter().chain(rooms.drain(..).map(|(id, _)| id));
        *asked = needed
            .chain(std::mem::take(asked).into_iter().take(REMEMBERED_QUEUES))
            .collect();
        let (queues, ids) = (self.backend.queues.clone(), asked.clone());
        let asking = async move {
            let rooms = join_all(ids.iter().map(|id| queues.room(id))).await;
            Ok(Completion::Rooms(ids.into_iter().zip(rooms).collect()))
        };
        self.wait_for(number, asking.boxed());
    }

    /// For a message whose key names no queue.
    fn drop_unroutable(
        &mut self,
        number: u16,
        source: &Bytes,
        one: &[Incoming],
        promises_storage: bool,
    ) -> Result<usize, Exception> {
        let queue = str::from_utf8(one[0].publish.routing_key).ok();
        let dropped = match queue.and_then(|name| self.terms.host.queue_topic(name).ok()) {
            Some(id) => self.client.drop_unroutable(&id, promises_storage),
            None => Ok(true),
        };
        if dropped == Ok(false) {
            return Ok(0);
        }
        let channel = &mut self.open[&number];
        let (first, has_copies) = (
            channel.confirms.next(),
            channel.prepared.copied.take() == Some(true),
        );
        channel.confirms.advance(1);
        self.published += 1;
        match dropped {
            Ok(_) if has_copies => {}
            Ok(_) => self.give_back(number, source, one),
            Err(_) if channel.confirms.fail(first..first + 1) => {}
            Err(why) => return Err(why.into()),
        }
        Ok(1)
    }

    fn give_back(&mut self, number: u16, source: &Bytes, messages: &[Incoming]) {
        for it in messages.iter().filter(|it| it.publish.mandatory) {
            (self.out).put_return(number, &it.publish, it.list, source, it.body);
        }
    }

    /// Without confirms, only an exception can tell the client of a loss.
    fn refuse(&mut self, number: u16, publishes: Range<u64>, refusal: Refusal) {
        let channel = self.open.get_mut(&number);
        let Some(channel) = channel.filter(|it| it.confirms.is_waiting_for(publishes.start)) else {
            return;
        };
        if refusal == Refusal::QueueFull
            && !channel.confirms.is_selected()
            && channel.transaction.is_none()
        {
            // The queue's declarer has asked for this, and RabbitMQ's publishers go on.
            self.backend
                .hub
                .count_drops(publishes.end - publishes.start);
            self.backend.hub.log_closing(
                "dropped an AMQP message",
                Some(&self.terms.name),
                self.arrival.remote,
                &refusal,
            );
        } else if !is_unroutable(&refusal) {
            let exception = Exception::from(refusal).during(PUBLISH);
            if exception.code == ACCESS_REFUSED || !channel.confirms.fail(publishes.clone()) {
                return self.fail(number, exception);
            }
        }
        channel.confirms.finish(publishes);
    }

    /// Takes the core's answers to deferred publishes, or its word that the connection must end.
    pub fn take_answers(&mut self) {
        loop {
            match self.client.take_load() {
                Ok(true) => {}
                Ok(false) => return,
                Err(refusal) => return self.fail(0, refusal.into()),
            }
            while let Some(event) = self.client.next_event() {
                if let Event::Reply(request, reply) = event {
                    self.take_answer(request, *reply);
                }
            }
        }
    }

    fn take_answer(&mut self, request: u64, reply: Reply) {
        let split = |request: u64| (request as u16, request >> CHANNEL_BITS);
        match reply {
            Reply::Stored { requests, .. } | Reply::Confirmed(requests) => {
                for run in requests.chunk_by(|a, b| *b == a + (1 << CHANNEL_BITS)) {
                    let (number, first) = split(run[0]);
                    if let Some(channel) = self.open.get_mut(&number) {
                        channel.confirms.finish(first..first + run.len() as u64);
                    }
                }
            }
            Reply::Refused(refusal) => {
                let (number, publish) = split(request);
                self.refuse(number, publish..publish + 1, refusal);
            }
            _ => {}
        }
    }
}

/// Whether no queue is there for the message, which is no failure.
fn is_unroutable(refusal: &Refusal) -> bool {
    matches!(refusal, Refusal::NoSubscribers(_) | Refusal::NoSuchTopic(_))
}

/// Starts dead letters for the messages of a batch that full queues have refused.
fn dead_letters(
    backend: &Backend,
    terms: &Negotiated,
    batch: &Batch,
    refused: &[(usize, TopicId)],
) -> Vec<Outcome<()>> {
    if refused.is_empty() {
        return Vec::new();
    }
    let topics = batch
        .runs()
        .flat_map(|(run, all)| all.iter().map(move |it| (run.topic, *it)));
    let (all, full) = (
        Vec::from_iter(topics),
        Set::from_iter(refused.iter().map(|(_, id)| id)),
    );
    let pass_on = |id: &TopicId| {
        let own = refused
            .iter()
            .filter(|(_, other)| other == id)
            .map(|(position, _)| all[*position]);
        backend
            .queues
            .pass_on_refused(id, terms.principal.name.clone(), own)
    };
    full.into_iter().filter_map(pass_on).collect()
}
