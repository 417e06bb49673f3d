//! The copies that bindings make of a batch. Each names its source in a header.

use bytes::BytesMut;
use trefoil_core::model::{Batch, Map, Message, StoredTopic, TOPIC_HEADER, headers};
use trefoil_core::router::{RunPart, Spans};
use trefoil_log::{Records, RecordsBuilder};

/// The most that the numbers in front of a message take.
pub const HEAD_BYTES: usize = 10;

/// Each target's copies. Those that get the same messages share one buffer.
pub fn encode<'a>(
    all: &'a Spans,
    batch: &'a Batch,
) -> impl Iterator<Item = (&'a StoredTopic, &'a [RunPart], Records)> {
    let mut encoded = Map::<(&[RunPart], bool), Records>::default();
    all.iter().map(move |(topic, spans)| {
        let records = encoded.entry((spans, topic.is_capturing));
        let records = records.or_insert_with(|| copy(batch, spans, topic.is_capturing));
        (topic, spans, records.clone())
    })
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
