//! MQTT's framing and field types, and PUBLISH, all read in place.

use bytes::{BufMut, BytesMut};

use super::fault::{Fault, code};

/// The first bytes of packets. That of PUBLISH has flags besides.
pub mod kind {
    pub const CONNECT: u8 = 0x10;
    pub const CONNACK: u8 = 0x20;
    pub const PUBLISH: u8 = 0x30;
    pub const PUBACK: u8 = 0x40;
    pub const PUBREC: u8 = 0x50;
    pub const PUBREL: u8 = 0x62;
    pub const PUBCOMP: u8 = 0x70;
    pub const SUBSCRIBE: u8 = 0x82;
    pub const SUBACK: u8 = 0x90;
    pub const UNSUBSCRIBE: u8 = 0xa2;
    pub const UNSUBACK: u8 = 0xb0;
    pub const PINGREQ: u8 = 0xc0;
    pub const PINGRESP: u8 = 0xd0;
    pub const DISCONNECT: u8 = 0xe0;
}

/// Reads from the front of a slice. Each method answers `None` where the bytes do not fit it.
pub struct PacketFields<'a>(pub &'a [u8]);

impl<'a> PacketFields<'a> {
    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (&array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(array)
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline(always)]
    pub fn short(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Option<usize> {
        let mut value = 0;
        for position in 0..4 {
            let byte = self.byte()?;
            value |= usize::from(byte & 0x7f) << (7 * position);
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// Bytes behind a length of two bytes.
    #[inline(always)]
    pub fn binary(&mut self) -> Option<&'a [u8]> {
        let length = self.short()?;
        self.0.split_off(..usize::from(length))
    }

    /// Bytes behind a variable length.
    #[inline(always)]
    pub fn block(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?;
        self.0.split_off(..length)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        as_text(self.binary()?)
    }
}

/// The string that these bytes are, if every client would take it.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok()?;
    let is_plain = bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
    (is_plain || text.chars().all(is_allowed)).then_some(text)
}

/// The specification lets a receiver close the connection over controls and non-characters.
pub fn is_allowed(character: char) -> bool {
    !character.is_control()
        && !('\u{fdd0}'..='\u{fdef}').contains(&character)
        && u32::from(character) & 0xfffe != 0xfffe
}

/// The length of the packet that `input` starts with, once its header has come.
#[inline(always)]
pub fn measure(input: &[u8], limit: usize) -> Result<Option<usize>, Fault> {
    let mut fields = PacketFields(input);
    let Some(remaining) = fields.byte().and_then(|_| fields.varint()) else {
        return match input.len() {
            0..5 => Ok(None),
            _ => Err(Fault::malformed("a packet's length has over four bytes")),
        };
    };
    match input.len() - fields.0.len() + remaining {
        length if length > limit => Err(too_large(length, limit)),
        length => Ok(Some(length)),
    }
}

#[cold]
fn too_large(length: usize, limit: usize) -> Fault {
    let reason = format!("a packet of {length} bytes is over the limit of {limit}");
    Fault::new(code::TOO_LARGE, reason)
}

#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub first: u8,
    pub body: &'a [u8],
    /// With its fixed header.
    pub whole: &'a [u8],
}

impl Packet<'_> {
    #[inline(always)]
    pub fn is_publish(&self) -> bool {
        self.first & 0xf0 == kind::PUBLISH
    }
}

/// The whole packets at the front of `frames`.
#[inline(always)]
pub fn packets(mut frames: &[u8]) -> impl Iterator<Item = Packet<'_>> {
    std::iter::from_fn(move || {
        let mut fields = PacketFields(frames);
        let (first, body) = (fields.byte()?, fields.block()?);
        let whole = frames.split_off(..frames.len() - fields.0.len())?;
        Some(Packet { first, body, whole })
    })
}

/// A PUBLISH whose topic and properties have not been looked at.
#[derive(Clone, Copy)]
pub struct Publish<'a> {
    pub qos: u8,
    pub is_repeated: bool,
    pub retain: bool,
    /// 0 at QoS 0.
    pub packet_id: u16,
    pub topic: &'a [u8],
    pub properties: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    #[inline(always)]
    pub fn parse(packet: Packet<'a>, is_v5: bool) -> Option<Self> {
        let (qos, is_repeated) = (packet.first >> 1 & 3, packet.first & 8 != 0);
        let mut fields = PacketFields(packet.body);
        let topic = fields.binary()?;
        let packet_id = match qos {
            0 if !is_repeated => 0,
            1 | 2 => fields.short().filter(|&id| id != 0)?,
            _ => return None,
        };
        let properties = if is_v5 { fields.block()? } else { &[] };
        Some(Self {
            qos,
            is_repeated,
            retain: packet.first & 1 == 1,
            packet_id,
            topic,
            properties,
            payload: fields.0,
        })
    }
}

#[inline(always)]
pub fn put_varint(mut value: usize, out: &mut BytesMut) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[inline(always)]
pub fn varint_len(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// The caller sees to it that the length fits two bytes.
pub fn put_binary(bytes: &[u8], out: &mut BytesMut) {
    out.put_u16(bytes.len() as u16);
    out.extend_from_slice(bytes);
}
