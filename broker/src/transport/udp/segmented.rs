//! The rules for a client that has asked for segments.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use trefoil_proto::bus::ErrorCode;
use trefoil_proto::frame::{self, FRAME_SLACK_BYTES};
use trefoil_proto::udp::{self, Reliable};

use super::fitting::{self, MAX_DATA_BYTES};
use super::session::SessionRules;

/// With so many bytes of requests that the adapter has not taken, further segments wait.
const MAX_WAITING_BYTES: usize = 16 * 1024;

pub struct Segmented {
    channel: Reliable,
    /// The start of a frame that goes on in the next segment.
    partial: BytesMut,
    is_unreadable: bool,
}

impl Segmented {
    pub fn new(session: u32) -> Self {
        Self {
            channel: Reliable::new(session, Some(fitting::lighten)),
            partial: BytesMut::new(),
            is_unreadable: false,
        }
    }
}

impl SessionRules for Segmented {
    fn receive(&mut self, datagram: Bytes, now: Duration) -> bool {
        udp::segment(&datagram).is_some_and(|segment| self.channel.receive(segment, now))
    }

    fn pop(&mut self, requests: &mut BytesMut) -> bool {
        while requests.len() < MAX_WAITING_BYTES
            && !self.is_unreadable
            && !self.channel.is_overfull()
            && let Some(bytes) = self.channel.pop()
        {
            self.partial.extend_from_slice(&bytes);
            while let Some(frame) = fitting::first_frame(&self.partial) {
                match fitting::refusal(frame) {
                    Some(refusal) => self.channel.push(&refusal),
                    None => requests.extend_from_slice(frame),
                }
                self.partial.advance(frame.len());
            }
            if let Err(fault) = frame::announced(&self.partial, MAX_DATA_BYTES + FRAME_SLACK_BYTES)
            {
                let error = fitting::error(ErrorCode::LimitExceeded, fault.to_string());
                self.channel.push(&fitting::response(0, error));
                self.is_unreadable = true;
            }
        }
        !(self.is_unreadable || self.channel.has_ended())
    }

    fn push(&mut self, frame: &[u8]) {
        self.channel.push(frame);
    }

    fn is_full(&self) -> bool {
        self.channel.is_full()
    }

    fn finish(&mut self) {
        self.channel.finish();
    }

    fn is_done(&self) -> bool {
        self.channel.is_delivered()
    }

    fn poll_datagram(&mut self, now: Duration) -> Option<Bytes> {
        self.channel.poll_datagram(now)
    }

    fn due(&self) -> Option<Duration> {
        self.channel.due()
    }

    fn take_drops(&mut self) -> u64 {
        self.channel.take_missed()
    }
}
