//! A delivered message, as a view of the buffer that it was read into.

use std::{fmt, ops::Range};

use bytes::Bytes;
use prost::Message as _;
use trefoil_proto::bus;
use trefoil_proto::data::{self, Delivery};

/// A message on a subscribed topic.
///
/// It shares a buffer of up to a few hundred kilobytes with its neighbours, so cloning is cheap.
/// To keep a few messages out of many for long, copy their data.
#[derive(Clone)]
pub struct Message {
    buffer: Bytes,
    topic_id: Span,
    topic_name: Span,
    publisher: Span,
    data: Span,
    key: Span,
    headers: Span,
    timestamp: i64,
    update_num: i64,
}

#[derive(Clone, Copy, Default)]
struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// Where `part`, which is empty or a slice of `whole`, lies in it.
    #[inline]
    fn of(part: &[u8], whole: &[u8]) -> Self {
        if part.is_empty() {
            return Self::default();
        }
        let start = (part.as_ptr().addr() - whole.as_ptr().addr()) as u32;
        let end = start + part.len() as u32;
        Self { start, end }
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Message {
    /// The topic's id.
    #[inline]
    pub fn topic_id(&self) -> &str {
        self.text(self.topic_id)
    }

    /// The topic's name.
    #[inline]
    pub fn topic_name(&self) -> &str {
        match self.text(self.topic_name) {
            "" => self.topic_id(),
            name => name,
        }
    }

    /// The publisher's name.
    #[inline]
    pub fn publisher(&self) -> &str {
        self.text(self.publisher)
    }

    /// The payload.
    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.buffer[self.data.range()]
    }

    /// The payload, without a copy.
    pub fn into_data(self) -> Bytes {
        self.buffer.slice(self.data.range())
    }

    /// The key; empty for none.
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.buffer[self.key.range()]
    }

    /// The headers as (name, value), in order. A name may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        data::headers(&self.buffer[self.headers.range()])
    }

    /// The value of the first header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers()
            .find_map(|(found, value)| (found == name).then_some(value))
    }

    /// Whether it is not new, but what its topic had retained. Then it has no time, number or publisher.
    pub fn is_retained(&self) -> bool {
        self.header(data::attributes::RETAINED).is_some()
    }

    /// Unix nanoseconds at which the publisher's broker took the message.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// Rises with each message on one connection. Gaps mean nothing: loss comes as a notice.
    #[inline]
    pub fn update_num(&self) -> i64 {
        self.update_num
    }

    #[inline]
    fn text(&self, span: Span) -> &str {
        str::from_utf8(&self.buffer[span.range()]).unwrap_or("\u{fffd}")
    }

    /// `delivery` was parsed from `buffer`.
    #[inline]
    pub(crate) fn view(buffer: &Bytes, delivery: &Delivery) -> Self {
        Self {
            topic_id: Span::of(delivery.topic, buffer),
            topic_name: Span::of(delivery.topic_name, buffer),
            publisher: Span::of(delivery.publisher, buffer),
            data: Span::of(delivery.data, buffer),
            key: Span::of(delivery.key, buffer),
            headers: Span::of(delivery.headers, buffer),
            timestamp: delivery.timestamp,
            update_num: delivery.update_num,
            buffer: buffer.clone(),
        }
    }

    /// The slow way, for a frame with fields that the in-place parser does not know.
    pub(crate) fn from_wire(message: bus::SubData) -> Self {
        let topic = message.topic.unwrap_or_default();
        let mut buffer = Vec::new();
        let mut add = |part: &[u8]| {
            let start = buffer.len() as u32;
            buffer.extend_from_slice(part);
            let end = buffer.len() as u32;
            Span { start, end }
        };
        Self {
            topic_id: add(topic.id.as_bytes()),
            topic_name: add(topic.name.as_bytes()),
            publisher: add(message.publisher.as_bytes()),
            data: add(&message.data),
            key: add(&message.key),
            headers: add(&message.headers.unwrap_or_default().encode_to_vec()),
            timestamp: message.timestamp,
            update_num: message.update_num,
            buffer: buffer.into(),
        }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic_id", &self.topic_id())
            .field("publisher", &self.publisher())
            .field("key", &self.buffer.slice(self.key.range()))
            .field("data", &self.buffer.slice(self.data.range()))
            .finish_non_exhaustive()
    }
}
