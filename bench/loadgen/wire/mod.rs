//! Protocols. To add one: implement [`Wire`] in a new file and list it in [`WireKind`].

mod nats;
pub mod raw;
mod trefoil;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use trefoil::{Flavour, Trefoil};

/// How many [`Event::Reply`] frames the server sends in answer to a request.
pub type Replies = usize;

/// One frame and its length in bytes, or `None` while the frame is incomplete.
pub type Parsed<'a> = Option<(Event<'a>, usize)>;

/// What a frame from the server means to the generator.
pub enum Event<'a> {
    /// The payload of a message for this subscriber.
    Delivery(&'a [u8]),
    /// A successful answer to `hello`, `declare`, `subscribe` or `barrier`.
    Reply,
    /// Housekeeping, such as a ping.
    Other,
}

/// The protocol state of one connection. It does no I/O: it appends to `out`.
pub trait Wire: Send {
    /// Opens the connection.
    fn hello(&mut self, client: &str, out: &mut Vec<u8>) -> Replies;
    /// Makes this connection a publisher on `topic`.
    fn declare(&mut self, topic: &str, out: &mut Vec<u8>) -> Replies;
    /// Makes this connection a subscriber of `topic`.
    fn subscribe(&mut self, topic: &str, out: &mut Vec<u8>) -> Replies;
    /// Publishes on the declared topic; the Trefoil and NATS wires take several in turn.
    fn publish(&mut self, payload: &[u8], out: &mut Vec<u8>);
    /// A request that is answered only after all earlier publishes were read.
    fn barrier(&mut self, out: &mut Vec<u8>) -> Replies;
    /// Parses the first frame of `input`; anything owed to the server goes to `out`.
    fn parse<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Parsed<'a>>;
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum WireKind {
    /// Trefoil, on an owned topic.
    Trefoil,
    /// Trefoil, on an open topic, subscribed by pattern.
    TrefoilOpen,
    /// NATS core.
    Nats,
    /// Length-prefixed frames through `loadgen relay`.
    Raw,
}

impl WireKind {
    pub fn create(self) -> Box<dyn Wire> {
        match self {
            Self::Trefoil => Box::new(Trefoil::new(Flavour::Owned)),
            Self::TrefoilOpen => Box::new(Trefoil::new(Flavour::Open)),
            Self::Nats => Box::new(nats::Nats::default()),
            Self::Raw => Box::new(raw::Raw),
        }
    }
}

/// The first line of `input` without its CRLF, and the offset just after it.
fn line(input: &[u8]) -> Option<(&[u8], usize)> {
    let newline = input.iter().position(|&byte| byte == b'\n')?;
    Some((&input[..newline.saturating_sub(1)], newline + 1))
}

fn parse_decimal(digits: &[u8]) -> Result<usize> {
    ensure!(
        (1..=18).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit),
        "not a number: {}",
        digits.escape_ascii()
    );
    Ok(digits
        .iter()
        .fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0')))
}

fn put_decimal(number: usize, out: &mut Vec<u8>) {
    if number >= 10 {
        put_decimal(number / 10, out);
    }
    out.push(b'0' + (number % 10) as u8);
}

/// Appends a little-endian base-128 varint, as protobuf uses.
fn put_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// The varint at the start of `input` and its length, or `None` while incomplete.
fn parse_varint(input: &[u8]) -> Result<Option<(usize, usize)>> {
    let mut number = 0;
    for (index, &byte) in input.iter().enumerate() {
        ensure!(index < 10, "varint is too long");
        number |= usize::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((number, index + 1)));
        }
    }
    Ok(None)
}
