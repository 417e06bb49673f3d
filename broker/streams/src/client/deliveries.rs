//! Deliveries in a neutral form, for adapters that encode them anew for each connection.
//!
//! ```text
//! run = length(4) count(4) apart(4) first-number(8) topic label message*  data
//! ```
//!
//! The length counts up to the end of the messages, which are as in [`trefoil_log::Records`]. A
//! large message is a run of its own, whose `apart` bytes of data follow, perhaps as another piece.
//! The label is a group's name, or for a client that wants origins, `unix-ns(8) publisher`.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use trefoil_core::model::{Group, Message, Origin};
use trefoil_core::router::{Arena, Encoding, Route, SHARE_BYTES, SinkOutput};
use trefoil_proto::data::wire::{Fields, put_small};

const FIXED_BYTES: usize = 20;
/// Keeps a run's length far within its four bytes.
const MAX_RUN_MESSAGES: usize = 4096;

#[derive(Default)]
pub struct RunEncoding {
    group: Option<Group>,
    /// The label of the current batch, if runs are labelled with their origin.
    origin: Option<Vec<u8>>,
}

impl Encoding for RunEncoding {
    fn another(&self) -> Box<dyn Encoding> {
        Box::new(Self {
            group: None,
            origin: self.origin.clone(),
        })
    }

    fn begin(&mut self, origin: &Origin) {
        if let Some(label) = &mut self.origin {
            label.clear();
            label.extend_from_slice(&origin.unix_ns.to_le_bytes());
            label.extend_from_slice(origin.publisher.as_bytes());
        }
    }

    fn encode(&mut self, route: &Route, first_number: u64, messages: &[Message], out: &mut Arena) {
        self.put(route.id.as_bytes(), first_number, messages, out);
        self.group = None;
    }

    fn names_groups(&self) -> bool {
        self.origin.is_none()
    }

    fn name_group(&mut self, group: &Group) {
        self.group = Some(group.clone());
    }
}

impl RunEncoding {
    pub fn with_origins() -> Self {
        Self {
            group: None,
            origin: Some(Vec::new()),
        }
    }

    fn put(&self, topic: &[u8], mut number: u64, mut messages: &[Message], out: &mut Arena) {
        let group = self.group.as_deref().unwrap_or_default().as_bytes();
        let label = self.origin.as_deref().unwrap_or(group);
        while let [first, ..] = messages {
            let buffer = out.buffer();
            let start = buffer.len();
            put_small::<FIXED_BYTES>(buffer, |fixed| {
                fixed.array([0; 12]);
                fixed.array(number.to_le_bytes());
            });
            for name in [topic, label] {
                put_small::<8>(buffer, |small| small.varint(name.len() as u64));
                buffer.extend_from_slice(name);
            }
            let is_small = |message: &&Message| message.data.len() < SHARE_BYTES;
            let (mut count, mut apart) = (0, &[][..]);
            for message in messages.iter().take(MAX_RUN_MESSAGES).take_while(is_small) {
                message.put_head(buffer);
                buffer.extend_from_slice(message.data);
                count += 1;
            }
            if count == 0 {
                Message {
                    data: &[],
                    ..*first
                }
                .put_head(buffer);
                (count, apart) = (1, first.data);
            }
            let sizes = [buffer.len() - start, count, apart.len()];
            for (room, size) in buffer[start..].chunks_exact_mut(4).zip(sizes) {
                room.copy_from_slice(&(size as u32).to_le_bytes());
            }
            out.payload(apart);
            (number, messages) = (number + count as u64, &messages[count..]);
        }
    }
}

/// Consecutive messages of one topic and one publisher.
#[derive(Debug, Clone)]
pub struct Delivered {
    /// The update number of the first message.
    pub first_number: u64,
    count: usize,
    /// The topic, the label and the messages.
    bytes: Bytes,
    /// Where the first message starts.
    start: usize,
    /// The data of a large message, which is alone in its run.
    apart: Bytes,
}

impl Delivered {
    /// Takes the run at the front of a load, if that starts with deliveries.
    pub(super) fn take(load: &mut VecDeque<SinkOutput>) -> Option<Self> {
        let SinkOutput::Deliveries(piece) = load.front()? else {
            return None;
        };
        let mut fixed = piece.get(..FIXED_BYTES)?;
        let [length, count, apart] = [(); 3].map(|()| fixed.get_u32_le() as usize);
        let first_number = fixed.get_u64_le();
        let mut bytes = take_bytes(load, length)?;
        bytes.advance(FIXED_BYTES);
        let mut fields = Fields(&bytes);
        fields.bytes().and(fields.bytes())?;
        Some(Self {
            first_number,
            count,
            start: bytes.len() - fields.0.len(),
            bytes,
            apart: take_bytes(load, apart)?,
        })
    }

    pub fn topic(&self) -> &[u8] {
        Fields(&self.bytes).bytes().unwrap_or_default()
    }

    /// The group that these came to the client for, unless they are for its other subscriptions.
    pub fn group(&self) -> Option<&[u8]> {
        self.label()
    }

    /// The publisher and the Unix nanoseconds, for a client that wants origins.
    pub fn origin(&self) -> (&str, i64) {
        let parts = self.label().and_then(<[u8]>::split_first_chunk);
        let (unix_ns, publisher) = parts.unwrap_or((&[0; 8], &[]));
        let publisher = str::from_utf8(publisher).unwrap_or_default();
        (publisher, i64::from_le_bytes(*unix_ns))
    }

    fn label(&self) -> Option<&[u8]> {
        let mut fields = Fields(&self.bytes);
        (fields.bytes().and(fields.bytes())).filter(|name| !name.is_empty())
    }

    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        let (mut fields, apart) = (Fields(&self.bytes[self.start..]), &self.apart[..]);
        std::iter::from_fn(move || {
            let mut message = Message::parse(&mut fields)?;
            if !apart.is_empty() {
                message.data = apart;
            }
            Some(message)
        })
    }

    /// Drops the first messages.
    pub fn advance(&mut self, count: usize) {
        let mut fields = Fields(&self.bytes[self.start..]);
        let count = count.min(self.count);
        if count == self.count {
            fields.0 = &[];
        } else {
            for _ in 0..count {
                Message::parse(&mut fields);
            }
        }
        self.start = self.bytes.len() - fields.0.len();
        self.count -= count;
        self.first_number += count as u64;
    }

    /// A part of one of these messages, without a copy. Anything else is copied.
    pub fn share(&self, part: &[u8]) -> Bytes {
        let wanted = part.as_ptr_range();
        let holder = [&self.apart, &self.bytes].into_iter().find(|bytes| {
            let held = bytes.as_ptr_range();
            held.start <= wanted.start && wanted.end <= held.end
        });
        holder.map_or_else(|| Bytes::copy_from_slice(part), |it| it.slice_ref(part))
    }
}

fn take_bytes(load: &mut VecDeque<SinkOutput>, length: usize) -> Option<Bytes> {
    match load.front_mut() {
        _ if length == 0 => Some(Bytes::new()),
        Some(SinkOutput::Deliveries(piece)) if length <= piece.len() => {
            let taken = piece.split_to(length);
            if piece.is_empty() {
                load.pop_front();
            }
            Some(taken)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_read_back_whether_their_pieces_are_shared_or_copied() {
        let source = Bytes::from_iter((0..20_000).map(|n| n as u8));
        let messages = [0, 1, 4095, 4096, 20_000, 7].map(|length| Message {
            data: &source[..length],
            key: &source[..length % 3],
            headers: &source[..length % 2],
        });
        let mut arena = Arena::default();
        arena.open(&source, 0);
        RunEncoding::default().put(b"a/b", 10, &messages, &mut arena);
        arena.seal();
        let whole = 0..arena.position();
        let slices = arena.slices(std::slice::from_ref(&whole));
        let shared: Vec<_> = slices.map(|(piece, range)| piece.slice(range)).collect();

        for pieces in [vec![shared.concat().into()], shared] {
            let mut load = pieces.into_iter().map(SinkOutput::Deliveries).collect();
            let mut seen = 0;
            while let Some(mut run) = Delivered::take(&mut load) {
                assert_eq!(run.topic(), b"a/b");
                while run.count() > 0 {
                    assert_eq!(run.first_number, 10 + seen as u64);
                    let found: Vec<_> = run.messages().collect();
                    assert_eq!(found, messages[seen..][..run.count()]);
                    assert_eq!(run.share(found[0].data), found[0].data);
                    run.advance(1);
                    seen += 1;
                }
                assert_eq!(run.messages().count(), 0);
            }
            assert_eq!((seen, load.len()), (messages.len(), 0));
        }
    }
}
