//! How messages cross a link: as runs inside one opaque field. Numbers are varints.
//!
//! ```text
//! run     = id-length id  incarnation(8 bytes, LE)  acked  groups-length groups  count  message*
//! groups  = (name-length name)*
//! ```
//!
//! `acked` counts the kinds of [`Acked`] from 0. A message is as in [`trefoil_log::Records`].

use bytes::{Bytes, BytesMut};
use trefoil_proto::data::wire::{Fields, put_small};

use super::arena::Arena;
use crate::model::{Acked, Batch, Incarnation, Message, Run, TopicId, Wishes};

/// Appends one run.
#[inline]
pub fn encode(
    id: &TopicId,
    incarnation: Incarnation,
    acked: Acked,
    groups: &[u8],
    messages: &[Message],
    out: &mut Arena,
) {
    let head = out.buffer();
    put_counted(id.as_bytes(), head);
    put_small::<9>(head, |small| {
        small.array(incarnation.0.to_le_bytes());
        small.array([acked as u8]);
    });
    put_counted(groups, head);
    put_number(messages.len(), head);
    for message in messages {
        message.put_head(out.buffer());
        out.payload(message.data);
    }
}

/// One run in a buffer of its own.
#[cfg(test)]
pub fn encode_alone(id: &TopicId, incarnation: Incarnation, messages: &[Message]) -> Bytes {
    let mut out = Arena::default();
    encode(id, incarnation, Acked::AtOnce, &[], messages, &mut out);
    out.buffer().split().freeze()
}

/// Parses what a peer sent, or answers `None` if it is malformed.
pub fn parse(source: &Bytes) -> Option<Batch<'_>> {
    let (mut batch, mut fields) = (Batch::new(source), Fields(source));
    while !fields.is_empty() {
        let topic = fields.bytes()?;
        let incarnation = Incarnation(u64::from_le_bytes(fields.take(8)?.try_into().ok()?));
        let acked = match fields.take(1)? {
            [0] => Acked::Never,
            [1] => Acked::OnReceipt,
            _ => Acked::AtOnce,
        };
        let groups = fields.bytes()?;
        let count = usize::try_from(fields.varint()?).ok()?;
        for _ in 0..count {
            batch.messages.push(Message::parse(&mut fields)?);
        }
        batch.runs.push(Run {
            topic,
            incarnation,
            acked,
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
        let grouped = b"\x01t\0\0\0\0\0\0\0\0\x01\x02\x01g\x01\x02x";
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
