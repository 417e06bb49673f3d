//! The few pieces of protobuf's encoding that the hand-written codecs need.

use bytes::BytesMut;

pub(super) const LEN: u8 = 2;

/// One field, with its number.
pub(super) enum Field<'a> {
    Number(u8, u64),
    Bytes(u8, &'a [u8]),
}

/// Reads from the front of a slice. Each method answers `None` where the bytes do not fit it.
#[derive(Debug)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// Whether all has been read.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One byte.
    #[inline(always)]
    pub fn byte(&mut self) -> Option<u8> {
        let (&byte, rest) = self.0.split_first()?;
        self.0 = rest;
        Some(byte)
    }

    /// A base-128 number.
    #[inline(always)]
    pub fn varint(&mut self) -> Option<u64> {
        let first = self.byte()?;
        if first < 0x80 {
            return Some(first.into());
        }
        if let Some(high) = self.rest_of_nine_bytes() {
            return Some(high << 7 | u64::from(first & 0x7f));
        }
        let mut value = u64::from(first & 0x7f);
        for position in 1..10 {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << (7 * position);
            if byte < 0x80 {
                return (position < 9 || byte < 2).then_some(value);
            }
        }
        None
    }

    /// The last eight bytes of a number that has nine, as every timestamp does, in one step.
    #[inline(always)]
    fn rest_of_nine_bytes(&mut self) -> Option<u64> {
        let (word, rest) = self.0.split_first_chunk()?;
        let word = u64::from_le_bytes(*word);
        if word & 0x8080_8080_8080_8080 != 0x0080_8080_8080_8080 {
            return None;
        }
        self.0 = rest;
        let pairs = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
        let fours = pairs & 0x0000_3fff_0000_3fff | (pairs & 0x3fff_0000_3fff_0000) >> 2;
        Some(fours & 0x0fff_ffff | (fours & 0x0fff_ffff_0000_0000) >> 4)
    }

    /// The next `length` bytes.
    #[inline(always)]
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(usize::try_from(length).ok()?)?;
        self.0 = rest;
        Some(taken)
    }

    /// A length and then that many bytes.
    #[inline(always)]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?;
        self.take(length)
    }

    /// The byte field with this tag if it comes next, else the empty default.
    #[inline(always)]
    pub(super) fn optional(&mut self, tag: u8) -> Option<&'a [u8]> {
        match self.0.split_first() {
            Some((&first, rest)) if first == tag => {
                self.0 = rest;
                self.bytes()
            }
            _ => Some(&[]),
        }
    }

    /// A varint or byte field with a one-byte tag.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Option<Field<'a>> {
        let tag = self.byte()?;
        match tag & 0x87 {
            0 => Some(Field::Number(tag >> 3, self.varint()?)),
            LEN => Some(Field::Bytes(tag >> 3, self.bytes()?)),
            _ => None,
        }
    }
}

/// Appends the at most `N` bytes that `write` makes. They go straight to their place, behind one
/// check for room: gathering them elsewhere first would stall the processor at the copy.
#[inline(always)]
pub fn put_small<const N: usize>(out: &mut BytesMut, write: impl FnOnce(&mut Small)) {
    let start = out.len();
    out.extend_from_slice(&[0; N]);
    let mut small = Small {
        room: &mut out[start..][..N],
        length: 0,
    };
    write(&mut small);
    let end = start + small.length;
    out.truncate(end);
}

/// The room that [`put_small`] has made.
#[derive(Debug)]
pub struct Small<'a> {
    room: &'a mut [u8],
    length: usize,
}

impl Small<'_> {
    /// Adds a few bytes.
    #[inline(always)]
    pub fn array<const N: usize>(&mut self, bytes: [u8; N]) {
        self.room[self.length..][..N].copy_from_slice(&bytes);
        self.length += N;
    }

    /// Adds a base-128 number, of at most 10 bytes.
    #[inline(always)]
    pub fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.array([value as u8 | 0x80]);
            value >>= 7;
        }
        self.array([value as u8]);
    }

    #[inline(always)]
    pub(super) fn prefix(&mut self, frame_length: usize) {
        self.array((frame_length as u32).to_be_bytes());
    }

    #[inline(always)]
    pub(super) fn number(&mut self, field: u8, value: u64) {
        self.array([field << 3]);
        self.varint(value);
    }

    #[inline(always)]
    pub(super) fn open(&mut self, field: u8, length: usize) {
        self.array([field << 3 | LEN]);
        self.varint(length as u64);
    }
}

/// Writes a base-128 number over the start of `room`.
#[inline(always)]
pub(super) fn put_varint(value: u64, room: &mut [u8]) {
    Small { room, length: 0 }.varint(value);
}

#[inline(always)]
pub(super) fn varint_len(value: u64) -> usize {
    ((value | 1).ilog2() as usize * 9 + 73) / 64
}

/// The size of a byte field with `length` bytes of content.
#[inline(always)]
pub(super) fn field_len(length: usize) -> usize {
    1 + varint_len(length as u64) + length
}

#[inline(always)]
pub(super) fn optional_len(content: &[u8]) -> usize {
    if content.is_empty() {
        0
    } else {
        field_len(content.len())
    }
}

#[inline(always)]
pub(super) fn put_optional(field: u8, content: &[u8], out: &mut BytesMut) {
    if !content.is_empty() {
        put_small::<8>(out, |head| head.open(field, content.len()));
        out.extend_from_slice(content);
    }
}
