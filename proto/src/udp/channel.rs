//! A stream of frames each way over datagrams that may be lost, doubled or reordered.

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::receiver::Receiver;
use super::sender::{Lighten, Sender};
use crate::{bus, frame};

const FULL_SEGMENTS: usize = 16;

/// One end of a connection in segments. It has no socket and no clock: times are given to it.
#[derive(Debug)]
pub struct Reliable {
    session: u32,
    sender: Sender,
    receiver: Receiver,
}

impl Reliable {
    /// With `lighten`, a segment's messages are sent only once.
    pub fn new(session: u32, lighten: Option<Lighten>) -> Self {
        Self {
            session,
            sender: Sender::new(lighten),
            receiver: Receiver::default(),
        }
    }

    /// Queues one whole frame, with its length in front.
    pub fn push(&mut self, frame: &[u8]) {
        self.sender.push(frame);
    }

    /// Whether so much is queued that further frames should wait.
    pub fn is_full(&self) -> bool {
        self.sender.queued() >= FULL_SEGMENTS
    }

    /// Whether far more than that is queued, so that even short answers should wait.
    pub fn is_overfull(&self) -> bool {
        self.sender.queued() >= 8 * FULL_SEGMENTS
    }

    /// Ends the outgoing stream after what is queued.
    pub fn finish(&mut self) {
        self.sender.finish();
    }

    /// Whether the other end has the whole outgoing stream, up to its end.
    pub fn is_delivered(&self) -> bool {
        self.sender.is_delivered()
    }

    /// Takes a segment, and answers whether it belongs to this connection.
    pub fn receive(&mut self, segment: bus::Segment, now: Duration) -> bool {
        let is_ours = segment.session == self.session;
        if is_ours {
            self.sender.take_receipt(&segment, now);
            self.receiver.take(segment);
        }
        is_ours
    }

    /// The next bytes of the incoming stream. Leaving them makes the other end wait.
    pub fn pop(&mut self) -> Option<Bytes> {
        self.receiver.pop()
    }

    /// Whether the incoming stream has been popped up to its end.
    pub fn has_ended(&self) -> bool {
        self.receiver.has_ended()
    }

    /// How many messages the other end has got a MISSED for, since this was last asked.
    pub fn take_missed(&mut self) -> u64 {
        self.sender.take_missed()
    }

    /// The next datagram to send.
    pub fn poll_datagram(&mut self, now: Duration) -> Option<Bytes> {
        let owed = self.receiver.owes_receipt();
        let mut segment = (self.sender.poll(now)).or_else(|| owed.then(bus::Segment::default))?;
        segment.session = self.session;
        self.receiver.write_receipt(&mut segment);
        let (segment, mut datagram) = (Some(segment), BytesMut::new());
        frame::put(&bus::SegmentFrame { segment }, &mut datagram);
        Some(datagram.freeze())
    }

    /// When [`Self::poll_datagram`] has more, if nothing happens before.
    pub fn due(&self) -> Option<Duration> {
        self.sender.due()
    }
}
