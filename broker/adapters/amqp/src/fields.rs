//! AMQP's numbers, strings and field tables, read in place so that they can be passed on exactly.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};

/// How deep tables and arrays may lie in each other.
const MAX_NESTING: usize = 32;

/// Reads from the front of a slice. Each method answers `None` where the bytes do not fit it.
#[derive(Clone, Copy)]
pub struct FieldReader<'a>(pub &'a [u8]);

impl<'a> FieldReader<'a> {
    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline(always)]
    pub fn short_string(&mut self) -> Option<&'a [u8]> {
        let [length] = self.array()?;
        self.take(length.into())
    }

    pub fn long_string(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?);
        self.take(length as usize)
    }

    /// The types are those of the errata, which every client follows.
    pub fn value(&mut self) -> Option<Value<'a>> {
        let [kind] = self.array()?;
        let bytes = match kind {
            b'V' => self.take(0),
            b't' | b'b' | b'B' => self.take(1),
            b's' | b'u' | b'U' => self.take(2),
            b'I' | b'i' | b'f' => self.take(4),
            b'D' => self.take(5),
            b'l' | b'L' | b'd' | b'T' => self.take(8),
            b'S' | b'x' | b'A' | b'F' => self.long_string(),
            _ => None,
        }?;
        Some(Value { kind, bytes })
    }

    fn entry(&mut self) -> Option<(&'a [u8], Value<'a>)> {
        Some((self.short_string()?, self.value()?))
    }
}

/// A value in a table or an array.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub kind: u8,
    /// Without the length, for the kinds that have one.
    pub bytes: &'a [u8],
}

impl<'a> Value<'a> {
    pub fn new(kind: u8, bytes: &'a [u8]) -> Self {
        Self { kind, bytes }
    }

    pub fn string(bytes: &'a [u8]) -> Self {
        Self::new(b'S', bytes)
    }

    /// Whether all that a table or an array holds is well formed, and not nested too deep.
    pub fn is_sound(self) -> bool {
        self.is_sound_within(MAX_NESTING)
    }

    fn is_sound_within(self, levels: usize) -> bool {
        if !matches!(self.kind, b'F' | b'A') {
            return true;
        }
        let (mut rest, Some(levels)) = (FieldReader(self.bytes), levels.checked_sub(1)) else {
            return false;
        };
        while !rest.0.is_empty() {
            let value = match self.kind {
                b'F' => rest.entry().map(|(_, value)| value),
                _ => rest.value(),
            };
            if !value.is_some_and(|value| value.is_sound_within(levels)) {
                return false;
            }
        }
        true
    }

    /// A string's bytes, or another scalar as text. Tables, arrays and void have none.
    pub fn text(self) -> Option<Cow<'a, [u8]>> {
        let unsigned =
            |bytes: &[u8]| (bytes.iter()).fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let text = match self.kind {
            b'S' | b'x' => return Some(self.bytes.into()),
            b't' => (self.bytes != [0]).to_string(),
            b'B' | b'u' | b'i' | b'T' => unsigned(self.bytes).to_string(),
            b'b' | b's' | b'U' | b'I' | b'l' | b'L' => {
                let unused = 64 - 8 * self.bytes.len();
                ((unsigned(self.bytes) << unused) as i64 >> unused).to_string()
            }
            b'f' => f32::from_bits(unsigned(self.bytes) as u32).to_string(),
            b'd' => f64::from_bits(unsigned(self.bytes)).to_string(),
            b'D' => {
                let (&scale, digits) = self.bytes.split_first()?;
                decimal(unsigned(digits) as i32, scale.into())
            }
            _ => return None,
        };
        Some(text.into_bytes().into())
    }

    pub fn put(self, out: &mut BytesMut) {
        out.put_u8(self.kind);
        match self.kind {
            b'S' | b'x' | b'A' | b'F' => put_long_string(self.bytes, out),
            _ => out.extend_from_slice(self.bytes),
        }
    }

    /// Appends it to a table.
    pub fn put_as(self, name: &[u8], out: &mut BytesMut) {
        put_short_string(name, out);
        self.put(out);
    }
}

fn decimal(digits: i32, scale: usize) -> String {
    let mut text = format!("{:01$}", digits.unsigned_abs(), scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if digits < 0 {
        text.insert(0, '-');
    }
    text
}

/// A table's names and values, as far as it is well formed.
pub fn entries(table: &[u8]) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    let mut rest = FieldReader(table);
    std::iter::from_fn(move || rest.entry())
}

/// Cuts `text` to the 255 bytes that fit, between characters if it is UTF-8.
pub fn put_short_string(text: &[u8], out: &mut BytesMut) {
    let length = match u8::try_from(text.len()) {
        Ok(_) => text.len(),
        Err(_) => str::from_utf8(text).map_or(255, |text| text.floor_char_boundary(255)),
    };
    out.put_u8(length as u8);
    out.extend_from_slice(&text[..length]);
}

pub fn put_long_string(text: &[u8], out: &mut BytesMut) {
    out.put_u32(text.len() as u32);
    out.extend_from_slice(text);
}
