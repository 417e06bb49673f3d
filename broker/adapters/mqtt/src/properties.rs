//! The properties of version 5's messages, to and from headers.

use std::borrow::Cow;
use std::num::NonZeroU32;

use bytes::{BufMut, BytesMut};
use trefoil_adapter::headers;

use super::fault::Fault;
use super::filter::has_wildcard;
use super::marks::{Marks, now_ms};
use super::wire::{PacketFields, as_text, is_allowed, put_binary, put_varint};

const PAYLOAD_FORMAT: u8 = 0x01;
const EXPIRY: u8 = 0x02;
const CONTENT_TYPE: u8 = 0x03;
const RESPONSE_TOPIC: u8 = 0x08;
const CORRELATION: u8 = 0x09;
const SUBSCRIPTION_ID: u8 = 0x0b;
const WILL_DELAY: u8 = 0x18;
const ALIAS: u8 = 0x23;
const USER: u8 = 0x26;

/// The properties that every protocol has, and their headers.
const COMMON: [(u8, &str); 3] = [
    (CONTENT_TYPE, "content-type"),
    (RESPONSE_TOPIC, "reply-to"),
    (CORRELATION, "correlation-id"),
];
/// In front of a user property's name that would otherwise mean something else.
const ESCAPE: &str = ":user:";

/// The properties of a PUBLISH or a will, checked.
#[derive(Default)]
pub struct Properties<'a> {
    all: &'a [u8],
    is_utf8: bool,
    /// 0 is never, as in Mosquitto.
    expiry_s: u32,
    pub alias: Option<u16>,
    pub will_delay_s: Option<u32>,
}

enum Value<'a> {
    Number(u32),
    Bytes(&'a [u8]),
    Pair(&'a str, &'a str),
}

fn next<'a>(fields: &mut PacketFields<'a>) -> Option<(u8, Value<'a>)> {
    let id = fields.byte()?;
    let value = match id {
        PAYLOAD_FORMAT => Value::Number(fields.byte().filter(|&format| format < 2)?.into()),
        EXPIRY | WILL_DELAY => Value::Number(u32::from_be_bytes(fields.array()?)),
        ALIAS => Value::Number(fields.short()?.into()),
        CONTENT_TYPE => Value::Bytes(fields.text()?.as_bytes()),
        RESPONSE_TOPIC => Value::Bytes(fields.text().filter(|it| is_topic(it))?.as_bytes()),
        CORRELATION => Value::Bytes(fields.binary()?),
        USER => Value::Pair(fields.text()?, fields.text()?),
        _ => return None,
    };
    Some((id, value))
}

fn is_topic(text: &str) -> bool {
    !text.is_empty() && !has_wildcard(text)
}

impl<'a> Properties<'a> {
    pub fn parse(all: &'a [u8]) -> Result<Self, Fault> {
        let mut properties = Self {
            all,
            ..Self::default()
        };
        let (mut fields, mut seen) = (PacketFields(all), 0_u64);
        while !fields.0.is_empty() {
            let (id, value) = next(&mut fields).ok_or_else(|| {
                Fault::malformed("a message has a property that is unknown or not valid")
            })?;
            if id != USER && seen & 1 << id != 0 {
                return Err(Fault::protocol("a message has a property twice"));
            }
            seen |= 1 << id;
            match (id, value) {
                (PAYLOAD_FORMAT, Value::Number(format)) => properties.is_utf8 = format == 1,
                (EXPIRY, Value::Number(seconds)) => properties.expiry_s = seconds,
                (WILL_DELAY, Value::Number(seconds)) => properties.will_delay_s = Some(seconds),
                (ALIAS, Value::Number(alias)) => properties.alias = Some(alias as u16),
                _ => {}
            }
        }
        Ok(properties)
    }

    /// Appends a message's headers. Its expiry counts from `start_ms`.
    pub fn put_headers(&self, mut marks: Marks, start_ms: u64, out: &mut BytesMut) {
        marks.utf8 = self.is_utf8;
        marks.expires_ms = (self.expiry_s > 0).then(|| start_ms + u64::from(self.expiry_s) * 1000);
        marks.put(out);
        let mut fields = PacketFields(self.all);
        while let Some((id, value)) = next(&mut fields) {
            match value {
                Value::Number(_) => {}
                Value::Bytes(value) => {
                    let names = COMMON.iter().filter(|(other, _)| *other == id);
                    names.for_each(|(_, name)| headers::put(name, value, out));
                }
                Value::Pair(name, value)
                    if name.starts_with(':') || COMMON.iter().any(|(_, it)| *it == name) =>
                {
                    headers::put(&format!("{ESCAPE}{name}"), value.as_bytes(), out);
                }
                Value::Pair(name, value) => headers::put(name, value.as_bytes(), out),
            }
        }
    }
}

/// Appends the properties of a message for a subscriber.
pub fn put(encoded: &[u8], marks: &Marks, subscription_ids: &[NonZeroU32], out: &mut BytesMut) {
    if marks.utf8 {
        out.extend_from_slice(&[PAYLOAD_FORMAT, 1]);
    }
    if let Some(at_ms) = marks.expires_ms {
        let left_s = at_ms.saturating_sub(now_ms()).div_ceil(1000);
        out.put_u8(EXPIRY);
        out.put_u32(left_s.clamp(1, u32::MAX.into()) as u32);
    }
    for id in subscription_ids {
        out.put_u8(SUBSCRIPTION_ID);
        put_varint(id.get() as usize, out);
    }
    let mut seen = 0_u16;
    for (name, value) in headers::iter(encoded) {
        let common = COMMON.iter().find(|&&(id, other)| {
            let fits = || match id {
                CONTENT_TYPE => as_text(value).is_some(),
                RESPONSE_TOPIC => as_text(value).is_some_and(is_topic),
                _ => true,
            };
            other == name && seen & 1 << id == 0 && value.len() <= u16::MAX.into() && fits()
        });
        if let Some(&(id, _)) = common {
            seen |= 1 << id;
            out.put_u8(id);
            put_binary(value, out);
        } else if !name.starts_with(':') || name.starts_with(ESCAPE) {
            let name = name.strip_prefix(ESCAPE).unwrap_or(name);
            out.put_u8(USER);
            put_text(name.as_bytes(), out);
            put_text(value, out);
        }
    }
}

/// Appends any bytes as a string that every client takes. Other protocols' headers can be binary.
pub fn put_text(bytes: &[u8], out: &mut BytesMut) {
    let mend = |character| match is_allowed(character) {
        true => character,
        false => char::REPLACEMENT_CHARACTER,
    };
    let mended = || String::from_utf8_lossy(bytes).chars().map(mend).collect();
    let text: Cow<str> = as_text(bytes).map_or_else(mended, Cow::Borrowed);
    let end = text.floor_char_boundary(u16::MAX.into());
    put_binary(text[..end].as_bytes(), out);
}
