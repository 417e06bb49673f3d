//! What both ends of a UDP connection share: the rules for segments, and the stream that they feed.

mod channel;
mod pipe;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

use prost::Message;

pub use channel::Reliable;
pub use pipe::{Pipe, PipeEnd, pipe};
pub use sender::Lighten;

use crate::{bus, frame};

/// No datagram that Trefoil sends is longer.
pub const MAX_DATAGRAM_BYTES: usize = 1199;
/// How many bytes of frames one datagram carries. The rest is for a segment's own fields.
pub const ROOM_BYTES: usize = 1120;
/// A Handshake with no cookie is ignored in a shorter datagram.
pub const MIN_FIRST_BYTES: usize = 64;
/// The name of segments in `Shakehand.features`.
pub const FEATURE: &str = "udp-segments";
/// How many segments may be under way. They fit a socket's default receive buffer.
const WINDOW: u64 = 64;

/// The segment in a datagram, if it holds one.
pub fn segment(datagram: &[u8]) -> Option<bus::Segment> {
    let body = frame::peek(datagram, MAX_DATAGRAM_BYTES).ok()??;
    bus::SegmentFrame::decode(body).ok()?.segment
}
