//! What both ends of a UDP connection share: the rules for segments, and the stream that they feed.
//!
//! The messages are in `bus.proto`. A datagram holds whole frames, each a 4-byte big-endian length
//! and a message. A *plain* client sends bare frames, which is enough on a clean network. A client
//! that asks for *segments* survives loss, duplication and reordering.
//!
//! # Connecting
//!
//! 1. Send a `Handshake`, with `padding` so that the datagram has at least 64 bytes. A shorter one
//!    is ignored.
//! 2. The broker answers with a `Shakehand` that has a `cookie`, and keeps nothing. The cookie is
//!    good for a minute, from that address and port.
//! 3. Send the `Handshake` again with the cookie. The answer is the usual `Shakehand`, or a new
//!    cookie if that one was no good.
//!
//! Repeat each step until it is answered; a repeat makes no second connection. A different
//! `Handshake` with a good cookie replaces the connection of that address and port.
//!
//! The broker drops a client that sends no frame for `timeout_ms`, or for 30 s if that is 0, so
//! send a `Heartbeat` after a third of that time. It does the same for you. `Goodbye` ends the
//! connection at once.
//!
//! A request from an address that the broker does not know, as after a restart, gets
//! `UNKNOWN_CLIENT`: connect and subscribe again. Such an address is never sent more bytes than it
//! sent, so the error may lack its description and then its id. It needs 8 bytes, and a bare
//! `Heartbeat` has 6: give your heartbeats an id, or send `Ping`.
//!
//! # Plain clients
//!
//! - `Response.seq` counts the broker's frames from 1, the accepting `Shakehand` and heartbeats
//!   included. Drop a frame whose `seq` is not above the last. A gap means lost messages, notices
//!   or replies; the next heartbeat shows a gap at the end.
//! - Give each request a new id, and repeat it byte for byte until it is answered. It acts once,
//!   and each repeat gets the same reply under a new `seq`. The broker remembers 4,096 ids and up
//!   to 256 KiB of replies. If only the reply is gone, a question is answered afresh, and a change
//!   gets `LIMIT_EXCEEDED` and does not act again.
//! - Requests take effect in the order in which they arrive. Where order matters, wait for each
//!   reply.
//! - A publish with id 0 may be lost or doubled on the way with no word. Give it an id to know.
//! - While 256 KiB of requests wait, more are refused: with `UNAVAILABLE`, or with `LIMIT_EXCEEDED`
//!   if they have no id.
//! - A listing comes in pages, with `Topics.more`. If `seq` shows a gap among them, ask again. A
//!   topic's name or an error's description is cut short where a datagram cannot hold it.
//! - The broker sends a client at most 32 datagrams at once, and 8,000 a second.
//!
//! # Segments
//!
//! Set `Handshake.udp_session` to a random number other than 0, new for each connection. After the
//! cookie, each datagram in either direction is one `SegmentFrame` with that `session`; ignore any
//! other session's. The `frames` of segments 1, 2, 3, ... joined together are the same stream of
//! frames as on TCP, without `seq`. The broker's stream starts with the `Shakehand`, which lists
//! the feature `udp-segments`, and yours with the first request. `UNKNOWN_CLIENT` comes as a bare
//! frame whose id is the session.
//!
//! To send:
//!
//! - Put up to 1,120 bytes of whole frames in a segment. A longer frame takes several segments of
//!   its own.
//! - Send only numbers below the highest `expected + room` seen so far, which starts at 65. While
//!   that holds you back and nothing is under way, ask now and then with a segment that has a
//!   `stamp` and no `number`.
//! - Repeat a segment until a receipt covers it: its number is below `expected`, or its bit in
//!   `held` is set. Trefoil repeats after two round trips and 20 ms, doubling up to 400 ms, or
//!   sooner once a later segment has arrived. On loss it halves the number under way, down to 8.
//! - A `stamp` comes back as `echo`, which gives the round trip.
//! - `last` ends your stream, like closing a TCP connection for writing.
//!
//! To receive:
//!
//! - Keep up to 64 segments. Take the first copy of each number, and read them in order.
//! - Answer every segment that has a `number` or a `stamp`, copies too, and say when room has
//!   opened. Every segment carries a receipt (`expected`, `held`, `room`, `missed`); with nothing
//!   to send, use number 0. One receipt may answer a burst.
//! - When the broker repeats a segment, `MISSED` notices stand in place of its messages, and
//!   `replaced` counts those messages. Add that up over the copies that you take, and send the sum
//!   as `missed`, for the broker's `drops`.

mod channel;
mod pipe;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

use prost::Message;

pub use channel::Reliable;
pub use pipe::{PipeEnd, UdpPipe, pipe};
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
