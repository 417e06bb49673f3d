//! The rules for a client that sends bare frames: numbered responses, and requests repeated by id.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use trefoil_proto::bus::stored_request::Action;
use trefoil_proto::bus::{self, CommandType, ErrorCode, request, response::Payload};
use trefoil_proto::udp::{MAX_DATAGRAM_BYTES, ROOM_BYTES};

use super::fitting::{self, body, error, response};
use super::replies::{ReplyCache, RequestState};
use super::session::SessionRules;

/// With so many bytes of requests that the adapter has not taken, further ones are refused.
const MAX_WAITING_BYTES: usize = 256 * 1024;
/// With so many bytes of responses unsent, the adapter waits.
const FULL_BYTES: usize = 16 * 1024;
/// With so many, the session adds no answers of its own.
const OVERFULL_BYTES: usize = 512 * 1024;
/// A plain client cannot say how much it can take, so its datagrams are paced.
const INTERVAL: Duration = Duration::from_micros(125);
const BURST: u32 = 32;

#[derive(Default)]
pub struct Plain {
    requests: BytesMut,
    has_ended: bool,
    replies: ReplyCache,
    hasher: RandomState,
    shakehand: Option<Bytes>,
    /// Frames that have no `seq` yet.
    unsent: VecDeque<Bytes>,
    unsent_bytes: usize,
    seq: u64,
    /// When all that was sent would have gone at an even pace.
    paced_until: Duration,
    is_finished: bool,
    drops: u64,
}

impl Plain {
    fn request(&mut self, frame: &[u8]) {
        // The adapter says what is wrong with a frame that cannot be read.
        let bus::Request { id, payload } = bus::Request::decode(body(frame)).unwrap_or_default();
        let has_room = self.requests.len() < MAX_WAITING_BYTES;
        match &payload {
            Some(request::Payload::Handshake(_)) => return self.answer(self.shakehand.clone()),
            Some(request::Payload::Heartbeat(_)) if !has_room => return,
            Some(request::Payload::Heartbeat(_)) => return self.requests.extend_from_slice(frame),
            Some(request::Payload::Goodbye(_)) => {
                self.has_ended = true;
                return self.requests.extend_from_slice(frame);
            }
            Some(request::Payload::Stored(bus::StoredRequest {
                action: Some(Action::Fetch(_) | Action::Join(_)),
                ..
            })) => {
                let text = "a page may not fit a datagram, or be lost; use segments or TCP";
                return self.answer([response(id, error(ErrorCode::NotAllowed, text))]);
            }
            _ => {}
        }
        let hash = self.hasher.hash_one(frame);
        match self.replies.look_up(id, hash) {
            RequestState::Unanswered => return,
            RequestState::Answered(frames) => return self.answer(frames.to_vec()),
            RequestState::Forgotten if !payload.as_ref().is_some_and(changes_nothing) => {
                let text = "this request was served before, and its reply is no longer kept";
                return self.answer([response(id, error(ErrorCode::LimitExceeded, text))]);
            }
            RequestState::New | RequestState::Forgotten => {}
        }
        if let Some(refusal) = fitting::refusal(frame) {
            self.answer([refusal]);
        } else if has_room {
            self.requests.extend_from_slice(frame);
            if id != 0 {
                self.replies.asked(id, hash);
            }
        } else {
            // UNAVAILABLE with no id would say that the broker is closing.
            let code = match id {
                0 => ErrorCode::LimitExceeded,
                _ => ErrorCode::Unavailable,
            };
            self.drops += u64::from(id == 0 && matches!(payload, Some(request::Payload::Data(_))));
            let text = "too many requests are waiting, so this one was not served; slow down";
            self.answer([response(id, error(code, text))]);
        }
    }

    fn answer(&mut self, frames: impl IntoIterator<Item = Bytes>) {
        if self.unsent_bytes < OVERFULL_BYTES {
            self.queue(frames);
        } else {
            // The gap shows that an answer is missing.
            self.seq += 1;
        }
    }

    fn queue(&mut self, frames: impl IntoIterator<Item = Bytes>) {
        for frame in frames {
            self.unsent_bytes += frame.len();
            self.unsent.push_back(frame);
        }
    }
}

impl SessionRules for Plain {
    fn receive(&mut self, mut datagram: Bytes, _: Duration) -> bool {
        while !datagram.is_empty() && !self.has_ended {
            let Some(frame) = fitting::first_frame(&datagram) else {
                let fault = error(ErrorCode::BadRequest, "a datagram must hold whole frames");
                self.answer([response(0, fault)]);
                self.has_ended = true;
                break;
            };
            self.request(frame);
            datagram.advance(frame.len());
        }
        true
    }

    fn pop(&mut self, requests: &mut BytesMut) -> bool {
        if requests.is_empty() {
            *requests = std::mem::take(&mut self.requests);
        }
        !(self.has_ended && self.requests.is_empty())
    }

    fn push(&mut self, frame: &[u8]) {
        if frame.len() <= ROOM_BYTES && fitting::is_delivery(frame) {
            return self.queue([Bytes::copy_from_slice(frame)]);
        }
        let response = bus::Response::decode(body(frame)).unwrap_or_default();
        let is_shakehand = matches!(response.payload, Some(Payload::Shakehand(_)));
        let has_more = matches!(&response.payload, Some(Payload::Topics(page)) if page.more);
        let (id, frames) = (response.id, fitting::paged(response));
        if is_shakehand {
            self.shakehand = frames.first().cloned();
        } else {
            self.replies.answered(id, &frames, !has_more);
        }
        self.queue(frames);
    }

    fn is_full(&self) -> bool {
        self.unsent_bytes >= FULL_BYTES
    }

    fn finish(&mut self) {
        self.is_finished = true;
    }

    fn is_done(&self) -> bool {
        self.is_finished && self.unsent.is_empty()
    }

    fn poll_datagram(&mut self, now: Duration) -> Option<Bytes> {
        /// The tag and the longest value of `seq`.
        const SEQ_BYTES: usize = 11;
        self.due().filter(|due| *due <= now)?;
        self.paced_until = self.paced_until.max(now) + INTERVAL;
        let mut datagram = BytesMut::new();
        while let Some(frame) = self.unsent.pop_front_if(|frame| {
            datagram.is_empty() || datagram.len() + frame.len() + SEQ_BYTES <= MAX_DATAGRAM_BYTES
        }) {
            self.unsent_bytes -= frame.len();
            self.seq += 1;
            // Protobuf joins encoded messages by appending them.
            let seq = bus::Response {
                seq: self.seq,
                ..Default::default()
            };
            datagram.put_u32((body(&frame).len() + seq.encoded_len()) as u32);
            datagram.extend_from_slice(body(&frame));
            seq.encode_raw(&mut datagram);
        }
        Some(datagram.freeze())
    }

    fn due(&self) -> Option<Duration> {
        (!self.unsent.is_empty()).then(|| self.paced_until.saturating_sub(INTERVAL * BURST))
    }

    fn take_drops(&mut self) -> u64 {
        std::mem::take(&mut self.drops)
    }
}

/// Whether a request may as well be served twice.
fn changes_nothing(payload: &request::Payload) -> bool {
    match payload {
        request::Payload::Command(command) => matches!(
            command.cmd(),
            CommandType::GetTopics
                | CommandType::GetAllTopics
                | CommandType::GetMetrics
                | CommandType::GetSubscriptions
                | CommandType::GetPublications
        ),
        other => matches!(other, request::Payload::Ping(_)),
    }
}
