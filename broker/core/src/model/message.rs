//! Messages as they pass through the router: in batches, borrowed from the bytes that were read.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use trefoil_log::Records;

use super::{Incarnation, Message, TopicId};

/// What a publisher asks for, beyond delivery.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Wishes {
    /// Write to an open id without being one of its publishers.
    pub undeclared: bool,
    /// Refuse the message if no subscription or binding takes it.
    pub require_subscriber: bool,
    /// Its answer tells the publisher that every durable subscriber has the message.
    pub promises_storage: bool,
    pub via: Via,
}

/// How an AMQP client has reached a topic. Each way leads only to the queues that are bound that way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Via {
    /// Other protocols reach them all.
    #[default]
    Any,
    /// By the exchange that has the topic's name.
    Exchange,
    /// By `amq.topic`.
    AllTopics,
    /// None: its copies have been made already.
    Nothing,
}

/// How much more a queue takes before it refuses messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    pub messages: u64,
    pub bytes: u64,
}

/// When a publisher may take it that its message is accepted. A later one puts more at stake.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acked {
    /// As at MQTT's QoS 0.
    Never,
    /// Once the linked brokers of its subscribers have it.
    OnReceipt,
    AtOnce,
}

/// Consecutive messages of a batch that are routed alike.
#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    /// Not yet checked to be an id.
    pub topic: &'a [u8],
    /// From a peer: which holder of the id is meant.
    pub incarnation: Incarnation,
    /// From a peer: when their publisher was answered.
    pub acked: Acked,
    /// From a peer: the groups that it chose this broker for, each behind its length.
    pub groups: &'a [u8],
    pub wishes: Wishes,
    pub count: usize,
}

/// All the messages that one read brought from one publisher.
#[derive(Debug)]
pub struct Batch<'a> {
    /// The buffer that every slice here points into, so that large payloads can be shared.
    pub source: &'a Bytes,
    pub runs: Vec<Run<'a>>,
    pub messages: Vec<Message<'a>>,
    /// The rising positions of the messages that want an answer, each with an id that is not 0.
    pub asking: Vec<(usize, u64)>,
    /// Whether those answers also wait until the peers that the batch goes to have received it.
    pub awaits_peers: bool,
    /// Whether some message [asks to be retained](Message::asks_retention).
    pub retains: bool,
    /// Set if queues that refuse their overflow may do so, with the room of those that were asked.
    pub rooms: Option<&'a [(TopicId, Room)]>,
}

impl<'a> Batch<'a> {
    /// A batch of this many small messages, with its encodings, still fits the processor's cache.
    pub const MAX_MESSAGES: usize = 1024;

    pub fn new(source: &'a Bytes) -> Self {
        let messages = Vec::with_capacity((source.len() / 16 + 1).min(Self::MAX_MESSAGES));
        Self {
            source,
            runs: Vec::new(),
            messages,
            asking: Vec::new(),
            awaits_peers: false,
            retains: false,
            rooms: None,
        }
    }

    /// One run of stored messages.
    pub fn of_stored(id: &'a TopicId, incarnation: Incarnation, records: &'a Records) -> Self {
        let mut messages = Vec::with_capacity(records.count());
        messages.extend(records.iter());
        Self {
            source: records.bytes(),
            runs: vec![Run {
                topic: id.as_bytes(),
                incarnation,
                acked: Acked::AtOnce,
                groups: &[],
                wishes: Wishes::default(),
                count: records.count(),
            }],
            messages,
            asking: Vec::new(),
            awaits_peers: false,
            retains: false,
            rooms: None,
        }
    }

    /// Adds a client's message.
    #[inline(always)]
    pub fn push(&mut self, topic: &'a [u8], wishes: Wishes, message: Message<'a>) {
        self.messages.push(message);
        match self.runs.last_mut() {
            Some(run) if is_same(run.topic, topic) && run.wishes == wishes => run.count += 1,
            _ => self.runs.push(Run {
                topic,
                incarnation: Incarnation::OPEN,
                acked: Acked::AtOnce,
                groups: &[],
                wishes,
                count: 1,
            }),
        }
    }

    /// Makes each message a run, so that each can be refused by itself.
    pub fn split_runs(&mut self) {
        let singles = |run: &Run<'a>| std::iter::repeat_n(Run { count: 1, ..*run }, run.count);
        self.runs = self.runs.iter().flat_map(singles).collect();
    }

    /// Those of `asking` at these positions.
    pub fn asking_in(&self, positions: &Range<usize>) -> &[(usize, u64)] {
        let find = |position| self.asking.partition_point(|(at, _)| *at < position);
        &self.asking[find(positions.start)..find(positions.end)]
    }

    /// Each run with its messages.
    pub fn runs(&self) -> impl Iterator<Item = (&Run<'a>, &[Message<'a>])> {
        let mut rest = &self.messages[..];
        self.runs
            .iter()
            .map_while(move |run| Some((run, rest.split_off(..run.count)?)))
    }

    /// When the answers to a client of this broker come.
    pub fn acked(&self) -> Acked {
        match (self.awaits_peers, self.asking.is_empty()) {
            (true, true) => Acked::Never,
            (true, false) => Acked::OnReceipt,
            (false, _) => Acked::AtOnce,
        }
    }
}

/// `a == b`, without a call for the short ids that most topics have.
#[inline(always)]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(bytes: &[u8]) -> Option<([u8; N], [u8; N])> {
        Some((*bytes.first_chunk()?, *bytes.last_chunk()?))
    }
    a.len() == b.len()
        && match a.len() {
            4..=8 => ends::<4>(a) == ends::<4>(b),
            9..=16 => ends::<8>(a) == ends::<8>(b),
            17..=32 => ends::<16>(a) == ends::<16>(b),
            _ => a == b,
        }
}

/// Who published a batch, and when its first broker took it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    pub publisher: Arc<str>,
    pub unix_ns: i64,
}

#[cfg(test)]
mod tests {
    #[test]
    fn ids_that_differ_in_any_one_byte_are_not_the_same() {
        for length in 1..40 {
            let id = vec![b'a'; length];
            assert!(super::is_same(&id, &id.clone()) && !super::is_same(&id, &id[1..]));
            for position in 0..length {
                let mut other = id.clone();
                other[position] = b'b';
                assert!(!super::is_same(&id, &other), "{position} of {length}");
            }
        }
    }
}
