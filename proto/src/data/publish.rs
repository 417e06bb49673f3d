//! A `Request` that holds `PubData`.

use bytes::BytesMut;

use super::wire::{Field, Fields, field_len, optional_len, put_optional, put_small, varint_len};
use super::{headers_are_valid, pair};

/// One published message, borrowed from its frame.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Publish<'a> {
    /// The request's id; 0 asks for no `Ack`.
    pub request: u64,
    /// The topic's id. Parsing does not check that it is UTF-8.
    pub topic: &'a [u8],
    /// The payload.
    pub data: &'a [u8],
    /// The key; empty for none.
    pub key: &'a [u8],
    /// An encoded `Headers` message; empty for none.
    pub headers: &'a [u8],
    /// Writes to an open id without declaring it.
    pub undeclared: bool,
    /// Asks for an error if no subscription takes the message.
    pub require_subscriber: bool,
}

impl<'a> Publish<'a> {
    /// Parses a frame's body.
    #[inline(always)]
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let mut publish = Self::default();
        let mut request = Fields(body);
        let Field::Bytes(3, content) = request.next()? else {
            return None;
        };
        while !request.is_empty() {
            let Field::Number(15, id) = request.next()? else {
                return None;
            };
            publish.request = id;
        }
        let mut fields = Fields(content);
        let Field::Bytes(1, topic) = fields.next()? else {
            return None;
        };
        let (id, name) = pair(topic)?;
        if !name.is_empty() {
            return None;
        }
        publish.topic = id;
        while !fields.is_empty() {
            match fields.next()? {
                Field::Bytes(2, data) => publish.data = data,
                Field::Bytes(3, key) => publish.key = key,
                Field::Bytes(4, headers)
                    if publish.headers.is_empty() && headers_are_valid(headers) =>
                {
                    publish.headers = headers;
                }
                Field::Number(5, flag) => publish.undeclared = flag != 0,
                Field::Number(6, flag) => publish.require_subscriber = flag != 0,
                _ => return None,
            }
        }
        Some(publish)
    }

    /// Appends this as a whole frame.
    #[inline]
    pub fn put(&self, out: &mut BytesMut) {
        let topic = field_len(self.topic.len());
        let flags = 2 * (usize::from(self.undeclared) + usize::from(self.require_subscriber));
        let content = field_len(topic)
            + optional_len(self.data)
            + optional_len(self.key)
            + optional_len(self.headers)
            + flags;
        let id = if self.request == 0 {
            0
        } else {
            1 + varint_len(self.request)
        };

        put_small::<24>(out, |head| {
            head.prefix(field_len(content) + id);
            head.open(3, content);
            head.open(1, topic);
            head.open(1, self.topic.len());
        });
        out.extend_from_slice(self.topic);
        put_optional(2, self.data, out);
        put_optional(3, self.key, out);
        put_optional(4, self.headers, out);
        if flags + id > 0 {
            let numbers = [
                (5, self.undeclared.into()),
                (6, self.require_subscriber.into()),
                (15, self.request),
            ];
            put_small::<16>(out, |tail| {
                for (field, value) in numbers.into_iter().filter(|&(_, value)| value != 0) {
                    tail.number(field, value);
                }
            });
        }
    }
}
