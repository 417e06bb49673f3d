//! A `Response` that holds `SubData`.

use bytes::BytesMut;

use super::pair;
use super::wire::{Field, Fields, Small, field_len, optional_len, put_optional, varint_len};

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
                Field::Bytes(7, headers) if delivery.headers.is_empty() => {
                    delivery.headers = headers
                }
                _ => return None,
            }
        }
        Some(delivery)
    }
}

/// Writes deliveries, encoding what several of them share only once.
///
/// The payload is each frame's last field, so a large one need not be copied.
#[derive(Debug, Default)]
pub struct DeliveryEncoder {
    origin: BytesMut,
    /// The topic field and then `origin`.
    shared: BytesMut,
}

impl DeliveryEncoder {
    /// Sets who published the next deliveries, and when. [`Self::topic`] must follow.
    pub fn origin(&mut self, publisher: &str, timestamp: i64) {
        self.origin.clear();
        let mut time = Small::<16>::default();
        time.number(3, timestamp as u64);
        time.put(&mut self.origin);
        put_optional(6, publisher.as_bytes(), &mut self.origin);
    }

    /// Sets the topic of the next deliveries. An empty `name` is left out.
    #[inline]
    pub fn topic(&mut self, id: &[u8], name: &[u8]) {
        self.shared.clear();
        let mut head = Small::<16>::default();
        head.open(1, field_len(id.len()) + optional_len(name));
        head.open(1, id.len());
        head.put(&mut self.shared);
        self.shared.extend_from_slice(id);
        put_optional(2, name, &mut self.shared);
        self.shared.extend_from_slice(&self.origin);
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
        let content = self.shared.len()
            + optional_len(key)
            + optional_len(headers)
            + 1
            + varint_len(update_num)
            + field_len(data_len);
        let mut front = Small::<16>::default();
        front.prefix(field_len(content));
        front.open(2, content);
        front.put(out);
        out.extend_from_slice(&self.shared);
        put_optional(5, key, out);
        put_optional(7, headers, out);
        let mut back = Small::<24>::default();
        back.number(2, update_num);
        back.open(4, data_len);
        back.put(out);
    }
}
