//! Where a run of published messages goes, and the batch that takes them there.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use trefoil_adapter::model::{Batch, MORE_KEYS_HEADER, Message, TopicId, Wishes, check_sizes};
use trefoil_adapter::queues::Exchange;
use trefoil_adapter::{Backend, headers};

use super::consumers::Consumers;
use super::content::is_same;
use super::exception::{Exception, NOT_FOUND, NOT_IMPLEMENTED};
use super::handshake::Negotiated;
use super::partial::Incoming;
use super::properties;

/// Consecutive messages with the same exchange, topic and properties.
struct Stretch {
    count: usize,
    topic: TopicId,
    /// In the plan's `headers`.
    headers: Range<usize>,
}

/// Who publishes, and where.
#[derive(Clone, Copy)]
pub struct PublishSource<'a> {
    pub backend: &'a Backend,
    pub terms: &'a Negotiated,
    pub consumers: &'a Consumers,
}

/// Where the first few of some messages go, all through one exchange.
pub struct RoutingPlan {
    pub exchange: Exchange,
    /// None: the first message has nowhere to go.
    stretches: Vec<Stretch>,
    headers: BytesMut,
    /// Whether the first names further queues, in which case it is the only one.
    pub needs_copies: bool,
}

impl RoutingPlan {
    /// It ends before the first message that is unroutable or bad, or fails if that is the first.
    pub fn new(origin: PublishSource, messages: &[Incoming]) -> Result<Self, Exception> {
        let name = messages.first().map_or(&[][..], |it| it.publish.exchange);
        let text = str::from_utf8(name)
            .map_err(|_| NOT_FOUND.because("no exchange has a name that is not UTF-8"))?;
        let Negotiated {
            host, principal, ..
        } = origin.terms;
        let mut plan = Self {
            exchange: origin
                .backend
                .queues
                .exchange_to_write(host, principal, text)?,
            stretches: Vec::new(),
            headers: BytesMut::new(),
            needs_copies: false,
        };
        let mut last = None;
        for it in (messages.iter()).take_while(|it| is_same(it.publish.exchange, name)) {
            match plan.add(origin, it, last) {
                Ok(true) if !plan.needs_copies => last = Some(it),
                Err(exception) if last.is_none() => return Err(exception),
                _ => break,
            }
        }
        Ok(plan)
    }

    /// How many messages it is for.
    pub fn count(&self) -> usize {
        self.stretches.iter().map(|it| it.count).sum()
    }

    /// The headers of a message that needs copies.
    pub fn only_headers(&self) -> &[u8] {
        &self.headers
    }

    /// Answers false if the message is not for this plan.
    #[inline(always)]
    fn add(
        &mut self,
        origin: PublishSource,
        message: &Incoming,
        last: Option<&Incoming>,
    ) -> Result<bool, Exception> {
        if message.publish.immediate {
            return Err(NOT_IMPLEMENTED.because("immediate=true"));
        }
        let (principal, exchange) = (&origin.terms.principal, &self.exchange);
        let (key, earlier) = (
            message.publish.routing_key,
            last.zip(self.stretches.last_mut()),
        );
        let same_headers = (earlier.as_ref()).filter(|(last, _)| last.list == message.list);
        let range = match same_headers {
            Some((_, stretch)) => stretch.headers.clone(),
            None => {
                let (start, reply_address) =
                    (self.headers.len(), || origin.consumers.reply_address());
                properties::put_published(
                    message.list,
                    &principal.name,
                    reply_address,
                    &mut self.headers,
                )?;
                exchange.put_delay(&mut self.headers, start);
                if exchange.is_default()
                    && headers::find(&self.headers[start..], MORE_KEYS_HEADER).is_some()
                {
                    if last.is_some() {
                        return Ok(false);
                    }
                    self.needs_copies = true;
                }
                start..self.headers.len()
            }
        };
        let headers = &self.headers[range.clone()];
        check_sizes(
            &Message {
                data: message.body,
                key,
                headers,
            },
            origin.backend.hub.config.max_message_bytes,
        )?;
        let is_fixed = exchange.fixed_topic().is_some();
        let earlier =
            earlier.filter(|(last, _)| is_fixed || is_same(last.publish.routing_key, key));
        let topic = match earlier {
            Some((_, stretch)) if stretch.headers == range => {
                stretch.count += 1;
                return Ok(true);
            }
            // Other exchanges may pick a topic by the headers.
            Some((_, stretch))
                if exchange.is_default() || is_fixed && !exchange.settings.delayed =>
            {
                Some(stretch.topic.clone())
            }
            _ => (origin.backend.queues).route(principal, exchange, key, headers)?,
        };
        let Some(topic) = topic else { return Ok(false) };
        self.stretches.push(Stretch {
            count: 1,
            topic,
            headers: range,
        });
        Ok(true)
    }

    /// The batch for these, which are the first of its messages.
    pub fn batch<'a>(
        &'a self,
        source: &'a Bytes,
        mut messages: &[Incoming<'a>],
        promises_storage: bool,
    ) -> Batch<'a> {
        let mut batch = Batch::new(source);
        for stretch in &self.stretches {
            let (headers, via) = (
                &self.headers[stretch.headers.clone()],
                self.exchange.via(&stretch.topic),
            );
            batch.retains |= Message {
                headers,
                ..Message::default()
            }
            .asks_retention();
            // These topics are queues themselves.
            let is_taken = self.exchange.is_default()
                || self.exchange.settings.delayed
                    && Some(&stretch.topic) != self.exchange.fixed_topic();
            for Incoming { publish, body, .. } in messages
                .split_off(..stretch.count.min(messages.len()))
                .unwrap_or(&[])
            {
                let wishes = Wishes {
                    undeclared: true,
                    require_subscriber: publish.mandatory && !is_taken,
                    promises_storage,
                    via,
                };
                let (data, key) = (*body, self.exchange.key(publish.routing_key));
                batch.push(
                    stretch.topic.as_bytes(),
                    wishes,
                    Message { data, key, headers },
                );
            }
        }
        batch
    }
}
