//! The copies that bindings make of a batch. Each names its source in a header.

use std::collections::BTreeMap;

use bytes::BytesMut;
use trefoil_core::model::{Batch, Map, Message, StoredTopic, TOPIC_HEADER, headers};
use trefoil_core::router::{RunPart, Spans};
use trefoil_log::{Records, RecordsBuilder};

/// The most that the numbers in front of a message take.
pub const HEAD_BYTES: usize = 10;

/// Messages whose copies would take this much are stored apart from those around them.
const WORTH_SHARING_BYTES: usize = 64 << 10;

/// Messages of a batch, and the targets that get just these.
pub struct Copies<'a> {
    pub targets: Vec<&'a StoredTopic>,
    pub spans: Vec<RunPart>,
    pub records: Records,
}

/// A target that is in several of these gets them in their order.
pub fn encode<'a>(all: &'a Spans, batch: &Batch) -> Vec<Copies<'a>> {
    let mut encoded = Vec::new();
    for part in cuts(all, batch).windows(2) {
        let mut alike = Map::<_, Vec<_>>::default();
        for (topic, spans) in all.iter() {
            let from = spans.partition_point(|(_, at)| at.end <= part[0]);
            let within = spans[from..]
                .iter()
                .take_while(|(_, at)| at.start < part[1]);
            let within = within.map(|(run, at)| (*run, at.start.max(part[0])..at.end.min(part[1])));
            let key = (Vec::from_iter(within), topic.is_capturing);
            if !key.0.is_empty() {
                alike.entry(key).or_default().push(topic);
            }
        }
        encoded.extend(
            alike
                .into_iter()
                .map(|((spans, is_capture), targets)| Copies {
                    records: copy(batch, &spans, is_capture),
                    targets,
                    spans,
                }),
        );
    }
    encoded
}

/// Where to cut a batch, so that targets share what is large even if they differ in the rest.
fn cuts(all: &Spans, batch: &Batch) -> Vec<usize> {
    let mut cuts = vec![0];
    let first = all.iter().next().map(|(_, spans)| spans);
    if all.iter().any(|(_, spans)| Some(spans) != first) {
        let (mut changes, mut takers) = (BTreeMap::<usize, isize>::new(), 0);
        for (_, at) in all.iter().flat_map(|(_, spans)| spans) {
            *changes.entry(at.start).or_default() += 1;
            *changes.entry(at.end).or_default() -= 1;
        }
        for ((&start, change), &end) in changes.iter().zip(changes.keys().skip(1)) {
            takers += change;
            let bytes: usize = batch.messages[start..end].iter().map(Message::size).sum();
            if bytes * (takers - 1).max(0) as usize >= WORTH_SHARING_BYTES {
                cuts.extend([start, end]);
            }
        }
    }
    cuts.push(batch.messages.len());
    cuts.dedup();
    cuts
}

/// In a capture, a message that has no key gets its source as that.
fn copy(batch: &Batch, spans: &[RunPart], is_capture: bool) -> Records {
    let parts =
        (spans.iter()).map(|(run, at)| (batch.runs[*run].topic, &batch.messages[at.clone()]));
    let room = parts.clone().map(|(topic, messages)| {
        let extra =
            HEAD_BYTES + 8 + TOPIC_HEADER.len() + topic.len() * (1 + usize::from(is_capture));
        messages.iter().map(|it| it.size() + extra).sum::<usize>()
    });
    let (mut records, mut all) = (RecordsBuilder::with_capacity(room.sum()), BytesMut::new());
    for (topic, messages) in parts {
        all.clear();
        headers::put(TOPIC_HEADER, topic, &mut all);
        let own = all.len();
        for message in messages {
            all.truncate(own);
            headers::put_all_but(TOPIC_HEADER, message.headers, &mut all);
            let headers = &all;
            let key = if is_capture && !message.has_key() {
                topic
            } else {
                message.key
            };
            records.push(&Message {
                key,
                headers,
                ..*message
            });
        }
    }
    records.finish()
}
