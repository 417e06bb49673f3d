//! The bindings of one topic, as its route keeps them, and the copies that they make of a batch.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use foldhash::fast::RandomState;
use trefoil_log::{Records, RecordsBuilder};
use trefoil_proto::data::wire::Fields;

use crate::catalogue::Catalogue;
use crate::model::{
    Batch, BrokerId, Filter, Map, Message, Set, StoredTopic, Subject, TOPIC_HEADER, TopicId,
    matches_words,
};

/// The tags of a `Headers`' entries and a `Header`'s name, and of its value.
const FIRST_FIELD: u8 = 0x0a;
const SECOND_FIELD: u8 = 0x12;
/// The most that the numbers in front of a message take.
const HEAD_BYTES: usize = 10;

#[derive(Debug)]
pub struct Bound {
    /// Each with the broker that has its log, which for a durable topic is this one.
    pub targets: Vec<(StoredTopic, BrokerId)>,
    /// These and the next two hold indices of `targets`.
    everything: Set<usize>,
    by_key: HashMap<Bytes, Vec<usize>, RandomState>,
    by_words: Vec<(Bytes, usize)>,
}

/// A target, by its index, and the positions of messages that go to it.
pub type Pick = (usize, Range<usize>);

impl Bound {
    pub fn build(id: &TopicId, me: BrokerId, catalogue: &Catalogue) -> Option<Box<Self>> {
        if !catalogue.has_bindings() {
            return None;
        }
        let mut targets = Map::default();
        let (mut everything, mut by_words) = (Set::default(), Vec::new());
        let mut by_key = HashMap::<_, Vec<_>, _>::default();
        let dotted = id.as_str().replace('/', ".");
        catalogue.bindings_covering(id, |binding| {
            if !binding.filter.admits_topic(&dotted)
                || binding.target == *id
                || (catalogue.definition(&Subject::Binding(binding.clone()))).is_none()
                || !catalogue.may_copy(binding, id)
            {
                return;
            }
            let Some(topic) = catalogue.stored(&binding.target) else {
                return;
            };
            let claim = catalogue.claim(&topic.id, topic.incarnation);
            let (index, _) = targets.insert_full(topic, claim.map_or(me, |it| it.stamp.broker));
            match &binding.filter {
                Filter::All | Filter::TopicWords(_) => _ = everything.insert(index),
                Filter::KeyWords(words) if *words == "#" => _ = everything.insert(index),
                Filter::KeyWords(words) if words.iter().any(|byte| b"*#".contains(byte)) => {
                    by_words.push((words.clone(), index))
                }
                Filter::Key(key) | Filter::KeyWords(key) => {
                    by_key.entry(key.clone()).or_default().push(index)
                }
            }
        });
        (!targets.is_empty()).then(|| {
            Box::new(Self {
                targets: targets.into_iter().collect(),
                everything,
                by_key,
                by_words,
            })
        })
    }

    /// Where a run goes, whose first message is at `first`. No message goes to a target twice.
    pub fn pick(&self, first: usize, messages: &[Message], picks: &mut Vec<Pick>) {
        let all = first..first + messages.len();
        picks.extend(self.everything.iter().map(|&target| (target, all.clone())));
        if self.everything.len() == self.targets.len() {
            return;
        }
        let (mut start, mut found) = (first, Vec::new());
        for alike in messages.chunk_by(|a, b| a.key == b.key) {
            let (key, end) = (alike[0].key, start + alike.len());
            let by_words = self.by_words.iter();
            let by_words = by_words.filter(|(words, _)| matches_words(words, key));
            found.extend(by_words.map(|(_, target)| *target));
            found.extend(self.by_key.get(key).into_iter().flatten());
            found.retain(|target| !self.everything.contains(target));
            found.sort_unstable();
            found.dedup();
            picks.extend(found.drain(..).map(|target| (target, start..end)));
            start = end;
        }
    }
}

/// Messages of one run: its index, and their positions in the batch.
pub type Span = (usize, Range<usize>);

/// What each target gets of a batch, in the publisher's order.
#[derive(Debug, Default)]
pub struct Copies(Map<TopicId, (StoredTopic, Vec<Span>)>);

impl Copies {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn go_to(&self, id: &TopicId) -> bool {
        !self.is_empty() && self.0.contains_key(id)
    }

    pub fn add(&mut self, bound: &Bound, run: usize, picks: &[Pick]) {
        for (target, positions) in picks {
            let (topic, _) = &bound.targets[*target];
            let entry = self.0.entry(topic.id.clone());
            let (_, spans) = entry.or_insert_with(|| (topic.clone(), Vec::new()));
            match spans.last_mut() {
                Some((last, earlier)) if *last == run && earlier.end == positions.start => {
                    earlier.end = positions.end
                }
                _ => spans.push((run, positions.clone())),
            }
        }
    }

    /// Each target's copies. Those that get the same messages share one buffer.
    pub fn encode<'a>(
        &'a self,
        batch: &'a Batch,
    ) -> impl Iterator<Item = (&'a StoredTopic, &'a [Span], Records)> {
        let mut encoded = Map::<&[Span], Records>::default();
        self.0.values().map(move |(topic, spans)| {
            let records = encoded.entry(spans).or_insert_with(|| copy(batch, spans));
            (topic, &spans[..], records.clone())
        })
    }
}

fn copy(batch: &Batch, spans: &[Span]) -> Records {
    let parts = || {
        let spans = spans.iter();
        spans.map(|(run, at)| (batch.runs[*run].topic, &batch.messages[at.clone()]))
    };
    let room = parts().map(|(topic, messages)| {
        let extra = HEAD_BYTES + 8 + TOPIC_HEADER.len() + topic.len();
        messages.iter().map(|it| it.size() + extra).sum::<usize>()
    });
    let (mut records, mut headers) = (RecordsBuilder::with_capacity(room.sum()), Vec::new());
    for (topic, messages) in parts() {
        headers.clear();
        put_topic_header(topic, &mut headers);
        let own = headers.len();
        for message in messages {
            headers.truncate(own);
            put_other_headers(message.headers, &mut headers);
            records.push(&Message {
                headers: &headers,
                ..*message
            });
        }
    }
    records.finish()
}

fn put_topic_header(topic: &[u8], out: &mut Vec<u8>) {
    use prost::encoding::{encode_varint, encoded_len_varint};
    let (name, length) = (TOPIC_HEADER.as_bytes(), topic.len() as u64);
    out.push(FIRST_FIELD);
    encode_varint(
        (3 + name.len() + encoded_len_varint(length)) as u64 + length,
        out,
    );
    out.extend([FIRST_FIELD, name.len() as u8]);
    out.extend_from_slice(name);
    out.push(SECOND_FIELD);
    encode_varint(length, out);
    out.extend_from_slice(topic);
}

/// Leaves out any `:topic` that the message came with.
#[inline]
fn put_other_headers(mut headers: &[u8], out: &mut Vec<u8>) {
    while let [FIRST_FIELD, rest @ ..] = headers
        && let mut fields = Fields(rest)
        && let Some(header) = fields.bytes()
    {
        let name = header.strip_prefix(&[FIRST_FIELD]);
        if name.and_then(|name| Fields(name).bytes()) != Some(TOPIC_HEADER.as_bytes()) {
            out.extend_from_slice(&headers[..headers.len() - fields.0.len()]);
        }
        headers = fields.0;
    }
    out.extend_from_slice(headers);
}
