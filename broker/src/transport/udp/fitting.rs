//! What fits a datagram, and what takes the place of a message that does not or is lost.

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use prost::encoding::decode_varint;
use trefoil_proto::bus::{self, ErrorCode, request, response::Payload};
use trefoil_proto::data::Publish;
use trefoil_proto::frame::{self, PREFIX_BYTES};
use trefoil_proto::udp::{FEATURE, ROOM_BYTES};

/// The largest payload on the way in. The rest of a datagram is for its topic and publisher.
pub const MAX_DATA_BYTES: usize = 1024;
/// A delivery's topic is within so many bytes of its start.
const HEAD_BYTES: usize = 2048;
const DELIVERY_TAG: u8 = 2 << 3 | 2;

pub fn response(id: u64, payload: Payload) -> Bytes {
    frame::of(&bus::Response::new(id, payload))
}

pub fn error(code: ErrorCode, description: impl ToString) -> Payload {
    Payload::Err(bus::Error::new(code, description))
}

/// The first frame of `frames` with its length in front, if it is whole.
pub fn first_frame(frames: &[u8]) -> Option<&[u8]> {
    frames.get(..PREFIX_BYTES + frame::peek(frames, usize::MAX).ok()??.len())
}

pub fn body(frame: &[u8]) -> &[u8] {
    frame.get(PREFIX_BYTES..).unwrap_or_default()
}

pub fn is_delivery(frame: &[u8]) -> bool {
    body(frame).first() == Some(&DELIVERY_TAG)
}

/// The answer to a request that publishes more than a datagram can take.
pub fn refusal(frame: &[u8]) -> Option<Bytes> {
    if frame.len() <= MAX_DATA_BYTES {
        return None;
    }
    let (id, data_bytes) = match Publish::parse(body(frame)) {
        Some(publish) => (publish.request, publish.data.len()),
        None => match bus::Request::decode(body(frame)).ok()? {
            bus::Request {
                id,
                payload: Some(request::Payload::Data(message)),
            } => (id, message.data.len()),
            _ => return None,
        },
    };
    let sizes = [
        ("a message", data_bytes, MAX_DATA_BYTES),
        (
            "a message with topic, key and headers",
            frame.len(),
            ROOM_BYTES,
        ),
    ];
    let (what, bytes, limit) = sizes.into_iter().find(|(_, bytes, limit)| bytes > limit)?;
    let text = format!("{what} of {bytes} bytes is over UDP's limit of {limit}; use TCP");
    Some(response(id, error(ErrorCode::LimitExceeded, text)))
}

/// Whole frames with MISSED in place of their messages, and how many those were. A notice is
/// shorter than any delivery on its topic.
pub fn lighten(mut frames: &[u8]) -> (Bytes, u32) {
    let (mut out, mut replaced) = (BytesMut::new(), 0);
    // Messages since the last other frame, by topic.
    let mut lost: Vec<(bus::Topic, u64)> = Vec::new();
    loop {
        let frame = first_frame(frames).unwrap_or_default();
        frames.advance(frame.len());
        if let Some(topic) = topic_of(frame) {
            replaced += 1;
            match lost.iter_mut().find(|(known, _)| *known == topic) {
                Some((_, count)) => *count += 1,
                None => lost.push((topic, 1)),
            }
            continue;
        }
        out.extend(lost.drain(..).map(|(topic, count)| missed(topic, count)));
        out.extend_from_slice(frame);
        if frame.is_empty() {
            return (out.freeze(), replaced);
        }
    }
}

/// The topic of a delivery, from its start. The adapter writes it as the first field.
fn topic_of(frame: &[u8]) -> Option<bus::Topic> {
    let mut rest = body(frame).strip_prefix(&[DELIVERY_TAG])?;
    decode_varint(&mut rest).ok()?;
    bus::Topic::decode_length_delimited(rest.get(1..)?).ok()
}

fn missed(topic: bus::Topic, missed: u64) -> Bytes {
    let notice = bus::Notice {
        kind: bus::notice::Kind::Missed.into(),
        topic: Some(topic),
        missed,
        ..Default::default()
    };
    response(0, Payload::Notice(notice))
}

/// Cuts the adapter's output into frames. A message that is too large is never held whole.
#[derive(Default)]
pub struct Sieve {
    has_begun: bool,
    /// How much of such a message is still to come.
    skipping: usize,
    drops: u64,
}

impl Sieve {
    pub fn sift(&mut self, output: &mut BytesMut, mut pass: impl FnMut(&[u8])) {
        loop {
            let skipped = self.skipping.min(output.len());
            output.advance(skipped);
            self.skipping -= skipped;
            let Ok(Some(length)) = frame::announced(output, usize::MAX) else {
                return;
            };
            let length = PREFIX_BYTES + length;
            if length > ROOM_BYTES
                && output.len() >= length.min(HEAD_BYTES)
                && let Some(topic) = topic_of(output)
            {
                self.drops += 1;
                pass(&missed(topic, 1));
            } else if let Some(frame) = output.get(..length) {
                let is_first = !std::mem::replace(&mut self.has_begun, true);
                let amended = is_first.then(|| amend_shakehand(frame)).flatten();
                pass(amended.as_deref().unwrap_or(frame));
            } else {
                return;
            }
            self.skipping = length;
        }
    }

    pub fn take_drops(&mut self) -> u64 {
        std::mem::take(&mut self.drops)
    }
}

fn amend_shakehand(frame: &[u8]) -> Option<Bytes> {
    let mut response = bus::Response::decode(body(frame)).ok()?;
    let Some(Payload::Shakehand(shakehand)) = &mut response.payload else {
        return None;
    };
    shakehand.features.push(FEATURE.to_owned());
    shakehand.max_data_bytes = shakehand.max_data_bytes.min(MAX_DATA_BYTES as u32);
    Some(frame::of(&response))
}

/// A reply or notice as frames that each fit a datagram: a listing in pages, and text cut short.
pub fn paged(mut response: bus::Response) -> Vec<Bytes> {
    /// Leaves room for the fields around a page's topics.
    const PAGE_BYTES: usize = ROOM_BYTES - 24;
    let cut = |text: &mut String, excess: usize| {
        text.truncate(text.floor_char_boundary(text.len().saturating_sub(excess)));
    };
    let excess = (PREFIX_BYTES + response.encoded_len()).saturating_sub(ROOM_BYTES);
    let id = response.id;
    match &mut response.payload {
        _ if excess == 0 => {}
        Some(Payload::Topics(listing)) => {
            let page =
                |topics, more| self::response(id, Payload::Topics(bus::Topics { topics, more }));
            let (mut pages, mut topics, mut bytes) = (Vec::new(), Vec::new(), 0);
            for mut topic in listing.topics.drain(..) {
                // With its tag and length.
                let size = 3 + topic.encoded_len();
                cut(&mut topic.name, size.saturating_sub(PAGE_BYTES));
                if bytes > 0 && bytes + size > PAGE_BYTES {
                    pages.push(page(std::mem::take(&mut topics), true));
                    bytes = 0;
                }
                bytes += size;
                topics.push(topic);
            }
            pages.push(page(topics, listing.more));
            return pages;
        }
        Some(Payload::Notice(notice)) => {
            cut(&mut notice.topic.get_or_insert_default().name, excess)
        }
        Some(Payload::Stored(_)) => {
            let text = "the answer does not fit a datagram; use segments or TCP";
            response.payload = Some(error(ErrorCode::LimitExceeded, text));
        }
        Some(Payload::Err(error)) => cut(&mut error.description, excess),
        Some(
            Payload::Shakehand(bus::Shakehand { brokers, .. })
            | Payload::Brokers(bus::Brokers { brokers }),
        ) => {
            let mut freed = 0;
            while freed < excess
                && let Some(broker) = brokers.pop()
            {
                freed += broker.len();
            }
        }
        _ => {}
    }
    vec![frame::of(&response)]
}
