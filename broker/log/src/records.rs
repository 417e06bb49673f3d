//! Messages in the form in which every log keeps them. Numbers are varints.
//!
//! ```text
//! message = (data-length * 2 + has-extras)  [key-length key  headers-length headers]  data
//! ```

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use trefoil_proto::data::attributes;
use trefoil_proto::data::wire::{Fields, put_small};

/// Data, a key and headers. Empty stands for none, unless a header says otherwise: see
/// [`trefoil_proto::data::attributes`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Message<'a> {
    /// The payload.
    pub data: &'a [u8],
    /// Picks the partition, and is what key filters compare.
    pub key: &'a [u8],
    /// An encoded `Headers` message, which is passed on unread.
    pub headers: &'a [u8],
}

impl<'a> Message<'a> {
    /// The bytes of its three parts.
    pub fn size(&self) -> usize {
        self.data.len() + self.key.len() + self.headers.len()
    }

    /// Whether its value is null, which in a compacted log deletes its key.
    pub fn is_null(&self) -> bool {
        self.data.is_empty() && attributes::has(self.headers, attributes::NULL)
    }

    /// Whether its topic is to keep it for later subscribers.
    #[inline]
    pub fn asks_retention(&self) -> bool {
        !self.headers.is_empty() && attributes::has(self.headers, attributes::RETAIN)
    }

    /// Whether it has a key, even an empty one.
    pub fn has_key(&self) -> bool {
        !self.key.is_empty() || attributes::has(self.headers, attributes::EMPTY_KEY)
    }

    /// Takes one encoded message from the front of `fields`.
    #[inline(always)]
    pub fn parse(fields: &mut Fields<'a>) -> Option<Self> {
        let head = fields.varint()?;
        let (key, headers) = if head & 1 == 1 {
            (fields.bytes()?, fields.bytes()?)
        } else {
            Default::default()
        };
        let data = fields.take(head / 2)?;
        Some(Self { data, key, headers })
    }

    /// Appends all of the encoding but the data, which follows it.
    #[inline(always)]
    pub fn put_head(&self, out: &mut BytesMut) {
        let number = |number: usize, out: &mut BytesMut| {
            put_small::<8>(out, |small| small.varint(number as u64))
        };
        let has_extras = !(self.key.is_empty() && self.headers.is_empty());
        number(self.data.len() * 2 + usize::from(has_extras), out);
        if has_extras {
            for part in [self.key, self.headers] {
                number(part.len(), out);
                out.extend_from_slice(part);
            }
        }
    }
}

/// Encoded messages, known to be well formed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Records {
    count: usize,
    bytes: Bytes,
}

impl Records {
    /// Encodes `messages` into a buffer that keeps nothing else alive.
    pub fn of(messages: &[Message]) -> Self {
        let room = messages.iter().map(|message| message.size() + 8).sum();
        let mut builder = RecordsBuilder::with_capacity(room);
        messages.iter().for_each(|message| builder.push(message));
        builder.finish()
    }

    /// Checks bytes that came from a file or a peer.
    pub fn parse(bytes: Bytes) -> Option<Self> {
        let (mut fields, mut count) = (Fields(&bytes), 0);
        while !fields.is_empty() {
            Message::parse(&mut fields)?;
            count += 1;
        }
        Some(Self { count, bytes })
    }

    /// How many messages there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The encoding.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The messages, as slices of [`Self::bytes`].
    pub fn iter(&self) -> Messages<'_> {
        Messages(Fields(&self.bytes))
    }

    /// Those for which `keep` says so, given their positions, as runs with their first positions.
    pub fn runs(&self, mut keep: impl FnMut(usize, &Message) -> bool) -> Vec<(usize, Self)> {
        let (mut messages, mut runs) = (self.iter(), Vec::<(Range<usize>, Range<usize>)>::new());
        let passed = |messages: &Messages| self.bytes.len() - messages.0.0.len();
        for position in 0..self.count {
            let start = passed(&messages);
            if messages.next().is_some_and(|it| keep(position, &it)) {
                let (at, bytes) = (runs.pop_if(|(at, _)| at.end == position))
                    .unwrap_or((position..position, start..start));
                runs.push((at.start..position + 1, bytes.start..passed(&messages)));
            }
        }
        let run = |(at, bytes): (Range<usize>, _)| {
            let (count, bytes) = (at.len(), self.bytes.slice(bytes));
            (at.start, Self { count, bytes })
        };
        runs.into_iter().map(run).collect()
    }

    /// Those at these positions, as far as there are any, without a copy.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let end = range.end.min(self.count);
        let count = end.saturating_sub(range.start);
        if count == self.count {
            return self.clone();
        }
        let mut messages = self.iter();
        let mut pass = |count: usize| {
            messages.by_ref().take(count).for_each(drop);
            self.bytes.len() - messages.0.0.len()
        };
        let bytes = self.bytes.slice(pass(range.start)..pass(count));
        Self { count, bytes }
    }
}

/// The messages of [`Records`].
pub struct Messages<'a>(Fields<'a>);

impl<'a> Iterator for Messages<'a> {
    type Item = Message<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Message<'a>> {
        Message::parse(&mut self.0)
    }
}

/// Makes [`Records`], one message at a time.
#[derive(Debug, Default)]
pub struct RecordsBuilder {
    count: usize,
    bytes: BytesMut,
}

impl RecordsBuilder {
    /// With room for this many bytes.
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            count: 0,
            bytes: BytesMut::with_capacity(bytes),
        }
    }

    /// Adds a message.
    #[inline]
    pub fn push(&mut self, message: &Message) {
        message.put_head(&mut self.bytes);
        self.bytes.extend_from_slice(message.data);
        self.count += 1;
    }

    /// How many messages have been added.
    pub fn count(&self) -> usize {
        self.count
    }

    /// All that was added.
    pub fn finish(self) -> Records {
        Records {
            count: self.count,
            bytes: self.bytes.freeze(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slice_holds_the_messages_at_its_positions() {
        let all = [
            Message::default(),
            Message {
                data: &[7; 300],
                key: b"k",
                headers: b"\x0a\x00",
            },
            Message {
                data: b"last",
                ..Message::default()
            },
        ];
        let records = Records::of(&all);
        for (start, end) in (0..5).flat_map(|start| (start..5).map(move |end| (start, end))) {
            let slice = records.slice(start..end);
            assert_eq!(slice, Records::of(&all[start.min(3)..end.min(3)]));
            assert_eq!(Records::parse(slice.bytes().clone()), Some(slice));
        }
        assert!(records.iter().eq(all));
        assert_eq!(Records::parse(records.bytes().slice(..9)), None);
    }
}
