//! Messages to write. Each is encoded straight into its batch, with no allocation of its own.

use bytes::{BufMut, BytesMut};
use prost::{Message, length_delimiter_len};
use trefoil_proto::bus;
use trefoil_proto::data::attributes;

use crate::publish::put_header;
use crate::stored::MESSAGE_ID;

/// A message for a [`Producer`](crate::Producer). A reference to bytes or text converts to one.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewRecord<'a> {
    pub(in crate::stored) data: &'a [u8],
    pub(super) key: &'a [u8],
    /// An encoded `Headers` message.
    pub(in crate::stored) headers: Vec<u8>,
}

impl<'a> NewRecord<'a> {
    /// A message with this payload.
    pub fn new(data: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            data: data.as_ref(),
            key: &[],
            headers: Vec::new(),
        }
    }

    /// A message whose payload is null. In a compacted topic it deletes its key.
    pub fn null() -> Self {
        Self::new("").header(attributes::NULL, "")
    }

    /// Sets its writer's own timestamp, in Unix nanoseconds.
    pub fn created(self, unix_ns: i64) -> Self {
        self.header(attributes::CREATED, unix_ns.to_string())
    }

    /// Has work queues hold it back for so long from when it is stored, up to ten years.
    pub fn delay(self, time: std::time::Duration) -> Self {
        self.header(attributes::DELAY, attributes::delay_text(time))
    }

    /// Sets the key. Messages with one key share a partition, and so keep their order.
    pub fn key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.key = key.as_ref();
        self
    }

    /// Adds a header. They keep their order, and a name may repeat.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        put_header(name, value.as_ref(), &mut self.headers);
        self
    }

    /// Sets the `message-id` header, by which consumers can tell a repeat.
    pub fn id(self, id: impl AsRef<[u8]>) -> Self {
        self.header(MESSAGE_ID, id)
    }

    /// Its size as one of `Produce.records`.
    pub(super) fn encoded_len(&self) -> usize {
        field_len(self.body_len())
    }

    pub(super) fn put(&self, out: &mut BytesMut) {
        out.reserve(self.encoded_len());
        put_field_head(RECORDS, self.body_len(), out);
        for (number, value) in self.fields() {
            put_field_head(number, value.len(), out);
            out.extend_from_slice(value);
        }
    }

    fn body_len(&self) -> usize {
        self.fields().map(|(_, value)| field_len(value.len())).sum()
    }

    fn fields(&self) -> impl Iterator<Item = (u8, &[u8])> {
        let fields = [(1, self.data), (2, self.key), (3, &self.headers[..])];
        fields.into_iter().filter(|(_, value)| !value.is_empty())
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for NewRecord<'a> {
    fn from(data: &'a T) -> Self {
        Self::new(data)
    }
}

/// The numbers of `Request.stored`, `StoredRequest.produce` and `Produce.records`.
const STORED: u8 = 7;
const PRODUCE: u8 = 4;
const RECORDS: u8 = 2;

/// Appends the frame of a `produce` whose `records` are encoded already.
pub(super) fn put_produce(
    id: u64,
    topic: &str,
    produce: &bus::Produce,
    records: &[u8],
    out: &mut BytesMut,
) {
    let request = bus::Request { id, payload: None };
    let stored = bus::StoredRequest {
        topic: topic.to_owned(),
        action: None,
    };
    let produce_len = produce.encoded_len() + records.len();
    let stored_len = stored.encoded_len() + field_len(produce_len);
    out.put_u32((request.encoded_len() + field_len(stored_len)) as u32);
    request.encode_raw(out);
    put_field_head(STORED, stored_len, out);
    stored.encode_raw(out);
    put_field_head(PRODUCE, produce_len, out);
    produce.encode_raw(out);
    out.extend_from_slice(records);
}

fn field_len(length: usize) -> usize {
    1 + length_delimiter_len(length) + length
}

fn put_field_head(number: u8, length: usize, out: &mut BytesMut) {
    const LENGTH_DELIMITED: u8 = 2;
    out.put_u8(number << 3 | LENGTH_DELIMITED);
    // It fails only on a buffer that cannot grow.
    let _ = prost::encode_length_delimiter(length, out);
}
