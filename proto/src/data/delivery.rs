//! A `Response` that holds `SubData`.

use std::ops::Range;

use bytes::BytesMut;

use super::wire::{
    Field, Fields, field_len, optional_len, put_optional, put_small, put_varint, varint_len,
};
use super::{headers_are_valid, pair};

/// One delivered message, borrowed from its frame. Parsing does not check that text is UTF-8.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Delivery<'a> {
    /// The topic's id.
    pub topic: &'a [u8],
    /// The topic's name; empty where it is the id.
    pub topic_name: &'a [u8],
    /// Rises with each delivery on a connection.
    pub update_num: i64,
    /// Unix nanoseconds at which the publisher's broker took the message.
    pub timestamp: i64,
    /// The payload.
    pub data: &'a [u8],
    /// The key; empty for none.
    pub key: &'a [u8],
    /// The publisher's name.
    pub publisher: &'a [u8],
    /// An encoded `Headers` message; empty for none.
    pub headers: &'a [u8],
}

impl<'a> Delivery<'a> {
    /// Parses a frame's body.
    #[inline(always)]
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let mut response = Fields(body);
        let Field::Bytes(2, content) = response.next()? else {
            return None;
        };
        while !response.is_empty() {
            let Field::Number(14, _) = response.next()? else {
                return None;
            };
        }
        let mut fields = Fields(content);
        let Field::Bytes(1, topic) = fields.next()? else {
            return None;
        };
        let (topic, topic_name) = pair(topic)?;
        let mut delivery = Self {
            topic,
            topic_name,
            ..Self::default()
        };
        while !fields.is_empty() {
            match fields.next()? {
                Field::Number(2, number) => delivery.update_num = number as i64,
                Field::Number(3, number) => delivery.timestamp = number as i64,
                Field::Bytes(4, data) => delivery.data = data,
                Field::Bytes(5, key) => delivery.key = key,
                Field::Bytes(6, publisher) => delivery.publisher = publisher,
                Field::Bytes(7, headers)
                    if delivery.headers.is_empty() && headers_are_valid(headers) =>
                {
                    delivery.headers = headers
                }
                _ => return None,
            }
        }
        Some(delivery)
    }
}

/// Writes the deliveries of one publisher's batch.
///
/// The payload is each frame's last field, so a large one need not be copied.
#[derive(Debug, Default)]
pub struct DeliveryEncoder {
    /// The timestamp and the publisher, encoded.
    origin: BytesMut,
}

/// A [`DeliveryEncoder`] for one topic.
#[derive(Debug)]
pub struct TopicEncoder<'a> {
    id: &'a [u8],
    name: &'a [u8],
    origin: &'a [u8],
    topic_len: usize,
    /// The size of the fields that all its deliveries share, and of the update number's tag.
    shared_len: usize,
}

impl DeliveryEncoder {
    /// Sets who published the next deliveries, and when.
    pub fn origin(&mut self, publisher: &str, timestamp: i64) {
        self.origin.clear();
        put_small::<16>(&mut self.origin, |time| time.number(3, timestamp as u64));
        put_optional(6, publisher.as_bytes(), &mut self.origin);
    }

    /// For deliveries on this topic. An empty `name` is left out.
    #[inline(always)]
    pub fn topic<'a>(&'a self, id: &'a [u8], name: &'a [u8]) -> TopicEncoder<'a> {
        let topic_len = field_len(id.len()) + optional_len(name);
        TopicEncoder {
            id,
            name,
            origin: &self.origin,
            topic_len,
            shared_len: field_len(topic_len) + self.origin.len() + 1,
        }
    }
}

/// The head of deliveries that differ only in their update number and in their payload's content.
#[derive(Debug)]
pub struct Template {
    bytes: [u8; TEMPLATE_BYTES],
    length: usize,
    data_len: usize,
    /// Where the update number is, and the numbers that are as long as it.
    number_at: usize,
    numbers: Range<u64>,
}

const TEMPLATE_BYTES: usize = 96;

impl Template {
    /// Appends the head of a delivery with no key and no headers, if this is the template for it.
    #[inline(always)]
    pub fn head(&self, update_num: u64, data_len: usize, out: &mut BytesMut) -> bool {
        if data_len != self.data_len || !self.numbers.contains(&update_num) {
            return false;
        }
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        put_varint(update_num, &mut out[start + self.number_at..]);
        out.truncate(start + self.length);
        true
    }
}

impl TopicEncoder<'_> {
    /// As [`Self::head`] with no key and no headers. Gives a template for more, unless the head is long.
    pub fn head_as_template(
        &self,
        update_num: u64,
        data_len: usize,
        out: &mut BytesMut,
    ) -> Option<Template> {
        let start = out.len();
        self.head(update_num, &[], &[], data_len, out);
        let (mut bytes, length) = ([0; TEMPLATE_BYTES], out.len() - start);
        bytes.get_mut(..length)?.copy_from_slice(&out[start..]);
        let number_len = varint_len(update_num);
        let number_at = length - (field_len(data_len) - data_len) - number_len;
        let numbers = update_num..1u64.checked_shl(7 * number_len as u32)?;
        Some(Template {
            bytes,
            length,
            data_len,
            number_at,
            numbers,
        })
    }

    /// Appends a frame up to its payload, which the caller adds: `data_len` bytes.
    #[inline(always)]
    pub fn head(
        &self,
        update_num: u64,
        key: &[u8],
        headers: &[u8],
        data_len: usize,
        out: &mut BytesMut,
    ) {
        let content = self.shared_len
            + optional_len(key)
            + optional_len(headers)
            + varint_len(update_num)
            + field_len(data_len);
        put_small::<16>(out, |front| {
            front.prefix(field_len(content));
            front.open(2, content);
            front.open(1, self.topic_len);
            front.open(1, self.id.len());
        });
        out.extend_from_slice(self.id);
        put_optional(2, self.name, out);
        out.extend_from_slice(self.origin);
        put_optional(5, key, out);
        put_optional(7, headers, out);
        put_small::<16>(out, |back| {
            back.number(2, update_num);
            back.open(4, data_len);
        });
    }
}
