//! How messages cross a link: as runs inside one opaque field. Numbers are varints.
//!
//! ```text
//! run     = id-length id  incarnation(8 bytes, LE)  groups-length groups  count  message*
//! groups  = (name-length name)*
//! message = (data-length * 2 + has-extras)  [key-length key  headers-length headers]  data
//! ```

use bytes::{Bytes, BytesMut};
use trefoil_proto::data::wire::{Fields, put_small};

use super::arena::Arena;

use crate::model::{Batch, Incarnation, Message, Run, TopicId, Wishes};

/// Appends one run.
#[inline]
pub fn encode(
    id: &TopicId,
    incarnation: Incarnation,
    groups: &[u8],
    messages: &[Message],
    out: &mut Arena,
) {
    put_counted(id.as_bytes(), out.buffer());
    out.buffer().extend_from_slice(&incarnation.0.to_le_bytes());
    put_counted(groups, out.buffer());
    put_number(messages.len(), out.buffer());
    for message in messages {
        let has_extras = !(message.key.is_empty() && message.headers.is_empty());
        put_number(
            message.data.len() * 2 + usize::from(has_extras),
            out.buffer(),
        );
        if has_extras {
            put_counted(message.key, out.buffer());
            put_counted(message.headers, out.buffer());
        }
        out.payload(message.data);
    }
}

/// One run in a buffer of its own, which keeps nothing else alive.
pub fn encode_alone(id: &TopicId, incarnation: Incarnation, messages: &[Message]) -> Bytes {
    let mut arena = Arena::default();
    let size =
        |message: &Message| message.data.len() + message.key.len() + message.headers.len() + 8;
    arena
        .buffer()
        .reserve(id.as_str().len() + 24 + messages.iter().map(size).sum::<usize>());
    encode(id, incarnation, &[], messages, &mut arena);
    Vec::from(std::mem::take(arena.buffer()))
        .into_boxed_slice()
        .into()
}

/// Parses what a peer sent, or answers `None` if it is malformed.
pub fn parse(source: &Bytes) -> Option<Batch<'_>> {
    let (mut batch, mut fields) = (Batch::new(source), Fields(source));
    while !fields.is_empty() {
        let topic = fields.bytes()?;
        let incarnation = Incarnation(u64::from_le_bytes(fields.take(8)?.try_into().ok()?));
        let groups = fields.bytes()?;
        let count = usize::try_from(fields.varint()?).ok()?;
        for _ in 0..count {
            let head = fields.varint()?;
            let (key, headers) = if head & 1 == 1 {
                (fields.bytes()?, fields.bytes()?)
            } else {
                Default::default()
            };
            batch.messages.push(Message {
                key,
                headers,
                data: fields.take(head / 2)?,
            });
        }
        batch.runs.push(Run {
            topic,
            incarnation,
            groups,
            wishes: Wishes::default(),
            count,
        });
    }
    Some(batch)
}

/// The names in a run's `groups`.
pub fn groups(encoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut fields = Fields(encoded);
    std::iter::from_fn(move || fields.bytes())
}

#[inline(always)]
pub fn put_counted(bytes: &[u8], out: &mut BytesMut) {
    put_number(bytes.len(), out);
    if !bytes.is_empty() {
        out.extend_from_slice(bytes);
    }
}

#[inline(always)]
fn put_number(number: usize, out: &mut BytesMut) {
    put_small::<8>(out, |small| small.varint(number as u64));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_runs() {
        let id = TopicId::plain(b"a/b").unwrap();
        let full = Message {
            key: b"k",
            headers: b"\x0a\x00",
            data: b"hello",
        };
        let alone = encode_alone(&id, Incarnation(9), &[full, Message::default()]);
        let grouped = b"\x01t\0\0\0\0\0\0\0\0\x02\x01g\x01\x02x";
        trefoil_fuzz::run(
            trefoil_fuzz::Shape::Raw,
            &[[&alone[..], grouped].concat()],
            |input| {
                let source = Bytes::copy_from_slice(input);
                let Some(batch) = parse(&source) else {
                    return false;
                };
                assert!(batch.messages.len() <= input.len());
                assert_eq!(
                    batch.runs.iter().map(|run| run.count).sum::<usize>(),
                    batch.messages.len()
                );
                assert!(
                    batch
                        .runs
                        .iter()
                        .all(|run| groups(run.groups).count() <= run.groups.len())
                );
                let encoded = encode_alone(&id, Incarnation::OPEN, &batch.messages);
                let again = parse(&encoded).unwrap();
                let parts = |batch: &Batch| -> Vec<_> {
                    batch
                        .messages
                        .iter()
                        .map(|it| [it.key, it.headers, it.data].map(<[u8]>::to_vec))
                        .collect()
                };
                assert_eq!(parts(&again), parts(&batch));
                true
            },
        );
    }
}
