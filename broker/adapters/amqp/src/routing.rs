//! Hands published messages to the core in batches, and turns its answers into confirms, returns
//! and exceptions.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use trefoil_adapter::Event;
use trefoil_adapter::model::{
    Batch, Message, Principal, Refusal, Reply, TopicId, Wishes, check_sizes,
};
use trefoil_adapter::queues::{Exchange, Queues, topic_of};

use super::channels::Channels;
use super::content::is_same;
use super::exception::{ACCESS_REFUSED, Exception, FRAME_ERROR, NOT_FOUND, NOT_IMPLEMENTED};
use super::frame::PUBLISH;
use super::partial::Incoming;
use super::properties;

/// A request id is a publish's number, above its channel's.
const CHANNEL_BITS: u32 = 16;

/// Consecutive messages with the same exchange, topic and properties.
struct Stretch {
    count: usize,
    topic: TopicId,
    /// In the plan's `headers`.
    headers: Range<usize>,
}

/// Where the first few of some messages go, all through one exchange.
struct Plan<'u> {
    exchange: Exchange,
    principal: &'u Principal,
    /// None: the first message has nowhere to go.
    stretches: Vec<Stretch>,
    headers: BytesMut,
}

impl<'u> Plan<'u> {
    /// It ends before the first message that is unroutable or bad, or fails if that is the first.
    fn new(
        queues: &Queues,
        principal: &'u Principal,
        max_body: usize,
        messages: &[Incoming],
    ) -> Result<Self, Exception> {
        let name = messages.first().map_or(&[][..], |it| it.publish.exchange);
        let text = str::from_utf8(name)
            .map_err(|_| NOT_FOUND.because("no exchange has a name that is not UTF-8"))?;
        let mut plan = Self {
            exchange: queues.exchange_to_write(principal, text)?,
            principal,
            stretches: Vec::new(),
            headers: BytesMut::new(),
        };
        let mut last = None;
        for it in (messages.iter()).take_while(|it| is_same(it.publish.exchange, name)) {
            match plan.add(queues, max_body, it, last) {
                Ok(true) => last = Some(it),
                Err(exception) if last.is_none() => return Err(exception),
                _ => break,
            }
        }
        Ok(plan)
    }

    /// Answers false if the message has nowhere to go.
    #[inline(always)]
    fn add(
        &mut self,
        queues: &Queues,
        max_body: usize,
        message: &Incoming,
        last: Option<&Incoming>,
    ) -> Result<bool, Exception> {
        if message.publish.immediate {
            return Err(NOT_IMPLEMENTED.because("immediate=true"));
        }
        let (key, earlier) = (
            message.publish.routing_key,
            last.zip(self.stretches.last_mut()),
        );
        let same_headers = (earlier.as_ref()).filter(|(last, _)| last.list == message.list);
        let headers = match same_headers {
            Some((_, stretch)) => stretch.headers.clone(),
            None => {
                let start = self.headers.len();
                properties::put_headers(message.list, &mut self.headers)
                    .ok_or_else(|| {
                        FRAME_ERROR
                            .because("a message's properties are malformed or nested too deep")
                    })?
                    .check(&self.principal.name)?;
                start..self.headers.len()
            }
        };
        let message = Message {
            data: message.body,
            key,
            headers: &self.headers[headers.clone()],
        };
        check_sizes(&message, max_body)?;
        let is_fixed = self.exchange.fixed_topic().is_some();
        let topic = match earlier {
            Some((last, stretch)) if is_fixed || is_same(last.publish.routing_key, key) => {
                if stretch.headers == headers {
                    stretch.count += 1;
                    return Ok(true);
                }
                Some(stretch.topic.clone())
            }
            _ => queues.route(self.principal, &self.exchange, key)?,
        };
        let Some(topic) = topic else { return Ok(false) };
        self.stretches.push(Stretch {
            count: 1,
            topic,
            headers,
        });
        Ok(true)
    }

    fn batch<'a>(
        &'a self,
        source: &'a Bytes,
        mut messages: &[Incoming<'a>],
        promises_storage: bool,
    ) -> Batch<'a> {
        let mut batch = Batch::new(source);
        for stretch in &self.stretches {
            let headers = &self.headers[stretch.headers.clone()];
            batch.retains |= Message {
                headers,
                ..Message::default()
            }
            .asks_retention();
            for Incoming { publish, body, .. } in messages.split_off(..stretch.count).unwrap_or(&[])
            {
                let wishes = Wishes {
                    undeclared: true,
                    // The default exchange's topic is the queue itself.
                    require_subscriber: publish.mandatory && !publish.exchange.is_empty(),
                    promises_storage,
                };
                let (data, key) = (*body, self.exchange.key(publish.routing_key));
                let message = Message { data, key, headers };
                batch.push(stretch.topic.as_bytes(), wishes, message);
            }
        }
        batch
    }
}

impl Channels<'_> {
    /// Answers how many of `messages` are dealt with. The task is woken when the others can be.
    pub fn publish(&mut self, number: u16, source: &Bytes, messages: &[Incoming]) -> usize {
        let mut rest = messages;
        while !rest.is_empty() && self.ending.is_none() && self.open.contains_key(&number) {
            match self.publish_some(number, source, rest) {
                Ok(0) => return messages.len() - rest.len(),
                Ok(count) => rest = &rest[count..],
                Err(exception) => self.fail(number, exception.during(PUBLISH)),
            }
        }
        messages.len()
    }

    fn publish_some(
        &mut self,
        number: u16,
        source: &Bytes,
        messages: &[Incoming],
    ) -> Result<usize, Exception> {
        let max_body = self.backend.hub.config.max_message_bytes;
        let (queues, principal) = (&self.backend.queues, &self.terms.principal);
        let plan = Plan::new(queues, principal, max_body, messages)?;
        let Some(channel) = self.open.get_mut(&number) else {
            return Ok(messages.len());
        };
        let (first, is_confirmed) = (channel.confirms.next(), channel.confirms.is_selected());
        if plan.stretches.is_empty() {
            let queue = str::from_utf8(messages[0].publish.routing_key).ok();
            let dropped = match queue.and_then(|name| topic_of(name).ok()) {
                Some(id) => self.client.drop_unroutable(&id, is_confirmed),
                None => Ok(true),
            };
            if dropped == Ok(false) {
                return Ok(0);
            }
            channel.confirms.advance(1);
            self.published += 1;
            match dropped {
                Ok(_) => self.give_back(number, source, &messages[..1]),
                Err(_) => _ = channel.confirms.fail(first..first + 1),
            }
            return Ok(1);
        }
        let mut batch = plan.batch(source, messages, is_confirmed);
        let requests = (first..).map(|it| it << CHANNEL_BITS | u64::from(number));
        batch.asking = (0..batch.messages.len()).zip(requests).collect();
        batch.awaits_peers = true;
        let published = self.client.publish(&batch, self.is_patient);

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
        Ok(published.count)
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
        if !is_unroutable(&refusal) {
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
