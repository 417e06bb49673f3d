//! Writes messages: a method, a content header and the body's frames.

use bytes::{BufMut, Bytes, BytesMut};
use trefoil_adapter::model::TOPIC_HEADER;
use trefoil_adapter::queues::ExchangeAddress;
use trefoil_adapter::{SHARE_BYTES, Writer, headers};
use trefoil_log::{Message, Records};

use super::fields::put_short_string;
use super::frame::{self, BODY, END, HEAD_BYTES, HEADER, OVERHEAD_BYTES, Publish};
use super::properties;

/// About what the frames around a small body take.
pub const FRAMING_BYTES: usize = 64;
/// Where the body's size is in a content header's frame.
const SIZE_AT: usize = HEAD_BYTES + 4;

/// All that goes to the client.
pub struct FrameWriter {
    pub writer: Writer,
    /// The largest payload of a frame.
    max_payload: usize,
}

/// How a client comes by a message.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Deliver { consumer_tag: &'a str },
    Get { left: u64 },
}

/// What consecutive deliveries have in common.
pub struct DeliveryHead<'a> {
    pub channel: u16,
    pub occasion: Occasion<'a>,
    pub first_tag: u64,
    pub redelivered: bool,
    /// How often they have come back to their queue, if that is to be said.
    pub returns: u32,
}

impl FrameWriter {
    pub fn new(frame_max: usize) -> Self {
        Self {
            writer: Writer::default(),
            max_payload: frame_max - OVERHEAD_BYTES,
        }
    }

    pub fn tail(&mut self) -> &mut BytesMut {
        self.writer.tail()
    }

    /// `address` gets a message's source topic and its key.
    pub fn put_deliveries(
        &mut self,
        envelope: &DeliveryHead,
        records: &Records,
        mut address: impl FnMut(Option<&[u8]>, &[u8]) -> ExchangeAddress,
    ) {
        let (source, count) = (records.bytes(), records.count());
        (self.tail()).reserve(source.len().min(count * SHARE_BYTES / 8) + count * FRAMING_BYTES);
        // The frames ahead of the body are made once for a run of messages that look alike.
        let (mut template, mut tag_at, mut size_at) = (BytesMut::new(), 0, 0);
        let (mut last, mut last_topic) = (None::<Message>, None);
        for (tag, message) in (envelope.first_tag..).zip(records.iter()) {
            let has_same_key = last.is_some_and(|last| is_same(last.key, message.key));
            if !(has_same_key && last.is_some_and(|last| is_same(last.headers, message.headers))) {
                let topic = headers::find(message.headers, TOPIC_HEADER);
                if !has_same_key || topic != last_topic {
                    template.clear();
                    tag_at = envelope.put_method(&address(topic, message.key), &mut template);
                    size_at = template.len() + SIZE_AT;
                }
                template.truncate(size_at - SIZE_AT);
                put_header(envelope.channel, 0, &mut template, |out| {
                    properties::put_list(message.headers, envelope.returns, out);
                });
                (last, last_topic) = (Some(message), topic);
            }
            let out = self.tail();
            let start = out.len();
            out.extend_from_slice(&template);
            out[start + tag_at..][..8].copy_from_slice(&tag.to_be_bytes());
            out[start + size_at..][..8].copy_from_slice(&(message.data.len() as u64).to_be_bytes());
            self.put_body(envelope.channel, source, message.data);
        }
    }

    /// Gives an unroutable message back to its publisher.
    pub fn put_return(
        &mut self,
        channel: u16,
        publish: &Publish,
        list: &[u8],
        source: &Bytes,
        body: &[u8],
    ) {
        frame::put_arguments(channel, frame::RETURN, self.tail(), |out| {
            out.put_u16(312);
            for text in [b"NO_ROUTE", publish.exchange, publish.routing_key] {
                put_short_string(text, out);
            }
        });
        put_header(channel, body.len(), self.tail(), |out| {
            out.extend_from_slice(list);
        });
        self.put_body(channel, source, body);
    }

    #[inline(always)]
    fn put_body(&mut self, channel: u16, source: &Bytes, body: &[u8]) {
        for part in body.chunks(self.max_payload) {
            (self.tail()).extend_from_slice(&frame::head(BODY, channel, part.len()));
            if part.len() >= SHARE_BYTES {
                self.writer.push(source.slice_ref(part));
            } else {
                self.tail().extend_from_slice(part);
            }
            self.tail().extend_from_slice(&[END]);
        }
    }
}

impl DeliveryHead<'_> {
    /// Answers where in `out` the delivery tag goes.
    fn put_method(&self, address: &ExchangeAddress, out: &mut BytesMut) -> usize {
        let method = match self.occasion {
            Occasion::Deliver { .. } => frame::DELIVER,
            Occasion::Get { .. } => frame::GET_OK,
        };
        let mut tag_at = 0;
        frame::put_arguments(self.channel, method, out, |out| {
            if let Occasion::Deliver { consumer_tag } = self.occasion {
                put_short_string(consumer_tag.as_bytes(), out);
            }
            tag_at = out.len();
            out.put_u64(0);
            out.put_u8(self.redelivered.into());
            put_short_string(address.exchange.as_bytes(), out);
            // Another protocol's key can be any bytes, on which some clients give up.
            let key = String::from_utf8_lossy(&address.routing_key);
            put_short_string(key.as_bytes(), out);
            if let Occasion::Get { left } = self.occasion {
                out.put_u32(count(left));
            }
        });
        tag_at
    }
}

pub fn put_header(channel: u16, size: usize, out: &mut BytesMut, list: impl FnOnce(&mut BytesMut)) {
    frame::put_frame(HEADER, channel, out, |out| {
        out.extend_from_slice(&[0, 60, 0, 0]);
        out.put_u64(size as u64);
        list(out);
    });
}

/// A number of messages, as far as AMQP counts.
pub fn count(messages: u64) -> u32 {
    messages.try_into().unwrap_or(u32::MAX)
}

/// `a == b`. Comparing empty slices can take the C library's slowest path.
#[inline(always)]
pub fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}
