//! The header `:mqtt`, which carries what only MQTT knows about a message.
//!
//! It is the first header, and its value is text such as `2ru,e1798190000000,o1234`: the QoS,
//! `r` for the retain flag, `u` for a UTF-8 payload, the expiry, the origin, and after `i`
//! the identity.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use trefoil_adapter::headers;
use trefoil_adapter::model::Message;
use trefoil_adapter::retained::RETAIN;

use super::repeats::MessageIdentity;

const NAME: &str = trefoil_adapter::retained::MQTT_HEADER;
/// The whole headers of a message that has nothing but its QoS.
const BARE: [&[u8; 12]; 3] = [
    b"\x0a\x0a\x0a\x05:mqtt\x12\x010",
    b"\x0a\x0a\x0a\x05:mqtt\x12\x011",
    b"\x0a\x0a\x0a\x05:mqtt\x12\x012",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub qos: u8,
    pub retain: bool,
    pub utf8: bool,
    /// In Unix milliseconds.
    pub expires_ms: Option<u64>,
    /// Who published it, if a No Local subscription of that client may meet it.
    pub origin: Option<u64>,
    pub identity: Option<MessageIdentity>,
}

impl Marks {
    /// A message from another protocol counts as QoS 2, so that its subscription's QoS decides.
    #[inline]
    pub fn of(message: &Message) -> Self {
        Self::in_headers(message.headers)
    }

    #[inline]
    pub fn in_headers(encoded: &[u8]) -> Self {
        let marks = match Self::bare_qos(encoded) {
            Some(qos) => return Self::at(qos),
            None => headers::find(encoded, NAME).and_then(Self::parse),
        };
        marks.unwrap_or_else(|| Self {
            retain: headers::find(encoded, RETAIN).is_some(),
            ..Self::at(2)
        })
    }

    pub fn at(qos: u8) -> Self {
        Self {
            qos,
            ..Self::default()
        }
    }

    /// The headers of a message that has nothing but this QoS.
    #[inline]
    pub fn bare(qos: u8) -> &'static [u8] {
        BARE[usize::from(qos.min(2))]
    }

    /// The reverse of [`Self::bare`].
    #[inline]
    pub fn bare_qos(encoded: &[u8]) -> Option<u8> {
        let encoded: &[u8; 12] = encoded.try_into().ok()?;
        let qos = encoded[11].wrapping_sub(b'0');
        (*BARE.get(usize::from(qos))? == encoded).then_some(qos)
    }

    fn parse(value: &[u8]) -> Option<Self> {
        let mut parts = str::from_utf8(value).ok()?.split(',');
        let (&digit @ b'0'..=b'2', flags) = parts.next()?.as_bytes().split_first()? else {
            return None;
        };
        let mut marks = Self::at(digit - b'0');
        (marks.retain, marks.utf8) = (flags.contains(&b'r'), flags.contains(&b'u'));
        for part in parts {
            match part.split_at_checked(1)? {
                ("e", number) => marks.expires_ms = Some(number.parse().ok()?),
                ("o", number) => marks.origin = Some(number.parse().ok()?),
                ("i", text) => marks.identity = MessageIdentity::parse(text),
                _ => {}
            }
        }
        Some(marks)
    }

    /// Appends the header.
    pub fn put(&self, out: &mut BytesMut) {
        // The value is drafted at the end of `out`, which saves an allocation.
        let start = out.len();
        out.extend_from_slice(&[b'0' + self.qos]);
        out.extend(self.retain.then_some(b'r'));
        out.extend(self.utf8.then_some(b'u'));
        for (tag, number) in [('e', self.expires_ms), ('o', self.origin)] {
            if let Some(number) = number {
                let _ = write!(out, ",{tag}{number}");
            }
        }
        if let Some(identity) = &self.identity {
            let _ = write!(out, ",i{identity}");
        }
        let (mut value, length) = ([0; 136], out.len() - start);
        value[..length].copy_from_slice(&out[start..]);
        out.truncate(start);
        headers::put(NAME, &value[..length], out);
    }

    pub fn expired(&self, now_ms: u64) -> bool {
        self.expires_ms.is_some_and(|at| at <= now_ms)
    }
}

/// A will's headers at the moment it is published. Until then, its expiry counts from time 0.
pub fn start_expiry(encoded: &Bytes) -> Bytes {
    let mut marks = Marks::in_headers(encoded);
    let Some(interval_ms) = marks.expires_ms else {
        return encoded.clone();
    };
    marks.expires_ms = Some(now_ms().saturating_add(interval_ms));
    let mut out = BytesMut::new();
    marks.put(&mut out);
    for (name, value) in headers::iter(encoded).filter(|(name, _)| *name != NAME) {
        headers::put(name, value, &mut out);
    }
    out.freeze()
}

/// The same on every broker, and in every release.
pub fn origin_of(client_id: &str) -> u64 {
    siphasher::sip::SipHasher13::new().hash(client_id.as_bytes())
}

pub fn now_ms() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.unwrap_or_default().as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_read_as_they_were_written() {
        let full = Marks {
            qos: 1,
            retain: true,
            utf8: true,
            expires_ms: Some(u64::MAX),
            origin: Some(u64::MAX),
            identity: MessageIdentity::parse(&["ffffffffffffffff"; 5].join(".")),
        };
        assert!(full.identity.is_some_and(|it| it.answered.is_some()));
        for marks in [Marks::at(0), Marks::at(1), Marks::at(2), full] {
            let mut out = BytesMut::new();
            marks.put(&mut out);
            assert_eq!(Marks::in_headers(&out), marks);
            assert_eq!(out == Marks::bare(marks.qos), marks != full);
        }
    }

    #[test]
    fn forged_marks_count_as_none() {
        for value in ["", "3", "r", "1,", "1,e", "1,e-1", "1,é"] {
            let mut out = BytesMut::new();
            headers::put(NAME, value.as_bytes(), &mut out);
            assert_eq!(Marks::in_headers(&out), Marks::at(2), "{value}");
        }
    }
}
