//! A codec for the two frames that carry messages, which parses in place and never allocates.
//!
//! A parser answers `None` for a frame of another kind, and for one that is malformed or oddly
//! encoded. The caller then decodes it with prost, which names the fault if there is one.

pub mod attributes;
mod delivery;
mod publish;
#[cfg(test)]
mod tests;
pub mod wire;

pub use delivery::{Delivery, DeliveryEncoder, Template, TopicEncoder};
pub use publish::Publish;

use wire::{Field, Fields, LEN};

/// The headers in an encoded `Headers` message, as (name, value). It ends at a malformed one.
pub fn headers(encoded: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    let mut fields = Fields(encoded);
    std::iter::from_fn(move || next_header(&mut fields))
}

/// The value of the first header of this name. It spares a look at whether the others' are text.
#[inline]
pub fn header<'a>(encoded: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut fields = Fields(encoded);
    let mut all = std::iter::from_fn(|| next_pair(&mut fields));
    all.find_map(|(other, value)| (other == name.as_bytes()).then_some(value))
}

fn next_header<'a>(fields: &mut Fields<'a>) -> Option<(&'a str, &'a [u8])> {
    let (name, value) = next_pair(fields)?;
    Some((str::from_utf8(name).ok()?, value))
}

#[inline(always)]
fn next_pair<'a>(fields: &mut Fields<'a>) -> Option<(&'a [u8], &'a [u8])> {
    match fields.next()? {
        Field::Bytes(1, header) => pair(header),
        _ => None,
    }
}

fn headers_are_valid(encoded: &[u8]) -> bool {
    let mut fields = Fields(encoded);
    while !fields.is_empty() {
        if next_header(&mut fields).is_none() {
            return false;
        }
    }
    true
}

/// A message that holds nothing but the byte fields 1 and 2: a header, or a topic's id and name.
#[inline(always)]
fn pair(message: &[u8]) -> Option<(&[u8], &[u8])> {
    const FIRST: u8 = 1 << 3 | LEN;
    const SECOND: u8 = 2 << 3 | LEN;
    let mut fields = Fields(message);
    let first = fields.optional(FIRST)?;
    let second = fields.optional(SECOND)?;
    fields.is_empty().then_some((first, second))
}
