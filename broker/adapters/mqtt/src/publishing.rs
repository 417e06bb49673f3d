//! A client's PUBLISH packets: those of one read go to the core as one batch.

use std::ops::Range;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use trefoil_adapter::model::{Batch, Map, Message, Refusal, Set, TopicId, Wishes, check_sizes};
use trefoil_adapter::retained::RetainedMessage;
use trefoil_adapter::stored::Pending;
use trefoil_adapter::{Published, Step};

use super::common::Common;
use super::fault::{Fault, code};
use super::filter::{check_writable, has_wildcard, id_of, needs_escape};
use super::marks::{Marks, now_ms};
use super::properties::Properties;
use super::receipts::{PublishOutcome, Receipts};
use super::wire::{Packet, Publish, as_text, packets};
use super::{MAX_ALIASES, RECEIVE_MAXIMUM};

#[derive(Default)]
pub struct PublishHandler {
    pub receipts: Receipts,
    aliases: Map<u16, TopicId>,
    retaining: Option<Box<Retaining>>,
    /// Whether the log says that this client's messages are not retained.
    has_warned: bool,
}

/// The next `count` packets, whose retained messages are stored before any of them is published.
struct Retaining {
    count: usize,
    storing: Option<Pending<()>>,
    failure: Option<Refusal>,
}

/// Bytes of the packet or of a constant, or else of [`Gathered::made`].
enum Part<'a> {
    Found(&'a [u8]),
    Made(Range<usize>),
}

struct Batched<'a> {
    topic: Part<'a>,
    headers: Part<'a>,
    data: &'a [u8],
    packet_bytes: u32,
    packet_id: u16,
    qos: u8,
    retain: bool,
}

#[derive(Default)]
struct Gathered<'a> {
    items: Vec<Batched<'a>>,
    made: BytesMut,
    /// The last topic that was found good.
    checked: Option<&'a [u8]>,
    exactly_once: Set<u16>,
    now_ms: Option<u64>,
    /// How many items have been looked at for receipts, and how many of them get one.
    counted: (usize, u64),
}

impl Gathered<'_> {
    fn count_receipts(&mut self) -> u64 {
        let (looked_at, before) = self.counted;
        let more = self.items.iter().skip(looked_at).filter(|it| it.qos > 0);
        self.counted = (self.items.len(), before + more.count() as u64);
        self.counted.1
    }

    #[inline(always)]
    fn get<'a>(&'a self, part: &Part<'a>) -> &'a [u8] {
        match part {
            Part::Found(bytes) => bytes,
            Part::Made(range) => &self.made[range.clone()],
        }
    }
}

/// Why a packet does not join the batch. It is acted on only when the packet comes first.
enum NotBatched {
    Later,
    /// It gets no answer, and the client will send it again on its next connection.
    Skip,
    /// It is acknowledged or refused, without the core.
    Answer(PublishOutcome),
    Refused(Box<Refusal>),
    Fault(Box<Fault>),
}

impl From<Fault> for NotBatched {
    fn from(fault: Fault) -> Self {
        Self::Fault(Box::new(fault))
    }
}

impl From<Refusal> for NotBatched {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl PublishHandler {
    /// Serves the publishes at the front of `frames`.
    pub fn step(
        &mut self,
        cx: &mut Context,
        frames: &Bytes,
        patient: bool,
        common: &mut Common,
    ) -> Result<Step, Fault> {
        if self.receipts.is_full() || self.is_storing(cx) {
            return Ok(Step::Waiting(0));
        }
        let limit = (self.retaining.as_ref()).map_or(Batch::MAX_MESSAGES, |it| it.count);
        let mut gathered = Gathered::default();
        gathered.items.reserve(limit.min(frames.len() / 16 + 1));
        for packet in packets(frames).take(limit).take_while(Packet::is_publish) {
            let is_first = gathered.items.is_empty();
            let Some(publish) = Publish::parse(packet, common.dialect.is_v5) else {
                if is_first {
                    return Err(Fault::malformed("a PUBLISH cannot be read"));
                }
                break;
            };
            let outcome = match self.gather(&publish, packet.whole.len(), &mut gathered, common) {
                Ok(()) => continue,
                Err(_) if !is_first => break,
                Err(NotBatched::Later) => return Ok(Step::Waiting(0)),
                Err(NotBatched::Skip) => None,
                Err(NotBatched::Fault(fault)) => return Err(*fault),
                Err(NotBatched::Answer(outcome)) => Some(outcome),
                Err(NotBatched::Refused(why)) => {
                    common.mqtt.backend.hub.count_refusals(&why, 1);
                    Some((*why).into())
                }
            };
            if let Some(outcome) = outcome {
                (self.receipts).add(publish.qos, publish.packet_id, outcome, &mut common.session);
            }
            self.pass(1);
            return Ok(Step::Served(packet.whole.len()));
        }
        if self.retaining.is_none() && gathered.items.iter().any(|item| item.retain) {
            self.retaining = Some(Box::new(Retaining {
                count: gathered.items.len(),
                storing: Some(retain(&gathered, common)),
                failure: None,
            }));
            return Ok(Step::Served(0));
        }
        let count = self.publish(frames, &gathered, patient, common);
        self.pass(count);
        let served = gathered.items.iter().take(count);
        let bytes = served.map(|item| item.packet_bytes as usize).sum();
        Ok(match count == gathered.items.len() {
            true => Step::Served(bytes),
            false => Step::Waiting(bytes),
        })
    }

    fn is_storing(&mut self, cx: &mut Context) -> bool {
        if let Some(retaining) = &mut self.retaining
            && let Some(storing) = &mut retaining.storing
        {
            let Poll::Ready(stored) = storing.poll_unpin(cx) else {
                return true;
            };
            (retaining.storing, retaining.failure) = (None, stored.err());
        }
        false
    }

    fn pass(&mut self, count: usize) {
        self.retaining.take_if(|retaining| {
            retaining.count -= count;
            retaining.count == 0
        });
    }

    /// Adds a packet to the batch. It may be offered again, so this has no other lasting effect.
    #[inline(always)]
    fn gather<'a>(
        &mut self,
        publish: &Publish<'a>,
        packet_bytes: usize,
        gathered: &mut Gathered<'a>,
        common: &Common,
    ) -> Result<(), NotBatched> {
        let (qos, retain) = (publish.qos, publish.retain);
        if qos > 0 && self.receipts.is_closing() {
            return Err(NotBatched::Skip);
        }
        // A retained message and a bridge's may meet a No Local subscription that is made later.
        let is_marked = retain && common.dialect.is_v5
            || common.dialect.is_bridge
            || common.subscriptions.has_no_local();
        let origin = is_marked.then_some(common.origin);
        let (mut topic, mut headers) = (Part::Found(publish.topic), Part::Found(Marks::bare(qos)));
        let mut alias = None;
        let is_identified = qos == 2 && common.session.is_persistent();
        if retain || is_identified || origin.is_some() || !publish.properties.is_empty() {
            let properties = Properties::parse(publish.properties)?;
            if properties.will_delay_s.is_some() {
                return Err(Fault::malformed("only a will can have a delay").into());
            }
            let mut marks = Marks::at(qos);
            (marks.retain, marks.origin, alias) = (retain, origin, properties.alias);
            if is_identified {
                let number = self.receipts.next_request() + gathered.count_receipts();
                marks.identity = common.session.identify(publish, number);
            }
            let (start, now_ms) = (
                gathered.made.len(),
                *gathered.now_ms.get_or_insert_with(now_ms),
            );
            properties.put_headers(marks, now_ms, &mut gathered.made);
            headers = Part::Made(start..gathered.made.len());
        }
        if let Some(alias) = alias {
            topic = self.follow_alias(alias, publish.topic, gathered)?;
        } else if gathered.checked != Some(publish.topic) {
            check_topic(publish.topic)?;
            gathered.checked = Some(publish.topic);
        }
        if needs_escape(gathered.get(&topic)) {
            let (id, start) = (
                id_of(gathered.get(&topic)).into_owned(),
                gathered.made.len(),
            );
            gathered.made.extend_from_slice(&id);
            topic = Part::Made(start..gathered.made.len());
        }
        if qos == 2 {
            self.admit_exactly_once(publish.packet_id, &mut gathered.exactly_once, common)?;
        }
        let message = Message {
            data: publish.payload,
            key: &[],
            headers: gathered.get(&headers),
        };
        check_sizes(&message, common.mqtt.backend.hub.config.max_message_bytes)?;
        if retain && let Some(refusal) = self.retaining.as_ref().and_then(|it| it.failure.clone()) {
            // At QoS 0 only closing could refuse it, and the next connection would fare no better.
            if qos > 0 || !matches!(refusal, Refusal::Unavailable(_)) {
                return Err(refusal.into());
            }
            if !std::mem::replace(&mut self.has_warned, true) {
                let topic = Refusal::excerpt(gathered.get(&topic));
                tracing::warn!("a message on {topic:?} is delivered, but not retained: {refusal}");
            }
        }
        gathered.items.push(Batched {
            topic,
            headers,
            data: publish.payload,
            packet_bytes: packet_bytes as u32,
            packet_id: publish.packet_id,
            qos,
            retain,
        });
        Ok(())
    }

    fn follow_alias<'a>(
        &mut self,
        alias: u16,
        topic: &'a [u8],
        gathered: &mut Gathered<'a>,
    ) -> Result<Part<'a>, NotBatched> {
        if !(1..=MAX_ALIASES).contains(&alias) {
            let reason = format!("a topic alias is from 1 to {MAX_ALIASES}");
            return Err(Fault::new(code::BAD_ALIAS, reason).into());
        }
        let known = self.aliases.get(&alias).map(TopicId::as_bytes);
        if topic.is_empty() {
            let known = known.ok_or_else(|| Fault::protocol("a topic alias has not been set"))?;
            let start = gathered.made.len();
            gathered.made.extend_from_slice(known);
            return Ok(Part::Made(start..gathered.made.len()));
        }
        if known != Some(topic) {
            // The packets before it may be offered again, and need the alias as it was.
            if !gathered.items.is_empty() {
                return Err(NotBatched::Later);
            }
            self.aliases.swap_remove(&alias);
            check_topic(topic)?;
            self.aliases.insert(alias, TopicId::plain(topic)?);
        }
        Ok(Part::Found(topic))
    }

    fn admit_exactly_once(
        &self,
        id: u16,
        in_batch: &mut Set<u16>,
        common: &Common,
    ) -> Result<(), NotBatched> {
        if self.receipts.is_unsettled(id) || !in_batch.insert(id) {
            Err(NotBatched::Later)
        } else if common.session.has_received(id) {
            Err(NotBatched::Answer(PublishOutcome::Code(code::SUCCESS)))
        } else if common.dialect.is_v5
            && self.receipts.unfinished() + in_batch.len() > RECEIVE_MAXIMUM.into()
        {
            let reason = format!("over {RECEIVE_MAXIMUM} messages wait for their PUBREL");
            Err(Fault::new(code::RECEIVE_MAXIMUM_EXCEEDED, reason).into())
        } else {
            Ok(())
        }
    }

    /// Answers how many the core took.
    fn publish(
        &mut self,
        source: &Bytes,
        all: &Gathered,
        patient: bool,
        common: &mut Common,
    ) -> usize {
        let mut batch = Batch::new(source);
        batch.awaits_peers = true;
        let first_request = self.receipts.next_request();
        for (position, item) in all.items.iter().enumerate() {
            if item.qos > 0 {
                let request = first_request + batch.asking.len() as u64;
                batch.asking.push((position, request));
            }
            let wishes = Wishes {
                undeclared: true,
                // As in Mosquitto, only a PUBACK says that nobody listens.
                require_subscriber: common.dialect.is_v5 && item.qos == 1,
                promises_storage: item.qos > 0,
                ..Wishes::default()
            };
            let message = Message {
                data: item.data,
                key: &[],
                headers: all.get(&item.headers),
            };
            batch.push(all.get(&item.topic), wishes, message);
        }
        let published = common.client.publish(&batch, patient);
        if !batch.asking.is_empty() || !published.refused.is_empty() {
            self.add_receipts(&all.items, &published, common);
        }
        published.count
    }

    fn add_receipts(&mut self, items: &[Batched], published: &Published, common: &mut Common) {
        let mut refused = published.refused.iter().peekable();
        let mut deferred = published.deferred.iter().peekable();
        let mut fatal = None;
        for (position, item) in items.iter().enumerate().take(published.count) {
            while refused.next_if(|(it, _)| it.end <= position).is_some() {}
            while deferred.next_if(|it| it.end <= position).is_some() {}
            let outcome = match (refused.peek(), deferred.peek()) {
                (Some((range, why)), _) if range.start <= position => why.clone().into(),
                (_, Some(range)) if range.start <= position => PublishOutcome::Unknown,
                _ => PublishOutcome::Code(code::SUCCESS),
            };
            if item.qos > 0 {
                (self.receipts).add(item.qos, item.packet_id, outcome, &mut common.session);
            } else if matches!(outcome, PublishOutcome::Refused(_)) {
                fatal.get_or_insert(outcome);
            } else if matches!(outcome, PublishOutcome::Unavailable(_)) {
                common.mqtt.backend.hub.count_drops(1);
            }
        }
        // Last, since the others' places are the requests that the core has been given.
        if let Some(outcome) = fatal {
            self.receipts.add(0, 0, outcome, &mut common.session);
        }
    }
}

/// What MQTT asks of a topic name. The core has rules of its own.
fn check_topic(topic: &[u8]) -> Result<(), NotBatched> {
    let fault = match as_text(topic) {
        None => Fault::malformed("a topic name is not UTF-8, or has a control character"),
        Some("") => Fault::protocol("a PUBLISH has no topic name"),
        Some(text) if has_wildcard(text) => Fault::new(code::BAD_TOPIC, "a topic name has + or #"),
        Some(_) => return Ok(check_writable(topic)?),
    };
    Err(fault.into())
}

/// Stores the retained messages of a batch, but for those that the core is going to refuse.
fn retain(gathered: &Gathered, common: &Common) -> Pending<()> {
    let (retained, principal) = (&common.mqtt.backend.retained, common.client.principal());
    let all = gathered
        .items
        .iter()
        .filter(|item| item.retain)
        .filter_map(|item| {
            let topic = TopicId::plain(gathered.get(&item.topic)).ok()?;
            retained.check(principal.as_ref()?, &topic).ok()?;
            let message = Message {
                data: item.data,
                key: &[],
                headers: gathered.get(&item.headers),
            };
            Some(RetainedMessage::new(topic, &message))
        });
    retained.set(all.collect())
}
