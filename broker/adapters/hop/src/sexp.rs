//! Canonical s-expressions. A [`Scanner`] finds where one ends, and a [`Value`] reads it in place,
//! so nothing is allocated for what a length or a depth claims.

use std::io::Write;

/// How many lists may be open at once.
pub const MAX_DEPTH: usize = 64;
const MAX_DIGITS: usize = 20;

/// Why a stream cannot be read any further.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadSyntax {
    #[error("bad syntax: the byte {0:#04x} cannot stand here")]
    Byte(u8),
    #[error("bad syntax: a display hint is one atom in brackets, before a value")]
    Hint,
    #[error("lists are nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("a form is over the limit of {0} bytes")]
    Size(usize),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Anything,
    HintAtom,
    HintEnd,
    HintedValue,
}

/// The extent of a whole value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scanned {
    pub length: usize,
    /// Whether it has neither blanks nor leading zeros.
    pub is_canonical: bool,
}

/// Checks one value as it arrives, and goes on where it stopped.
#[derive(Debug, Default)]
pub struct Scanner {
    at: usize,
    depth: usize,
    expecting: Expecting,
    is_padded: bool,
}

impl Scanner {
    /// `input` starts with the value, and is given again, longer, for as long as this finds no end.
    pub fn scan(&mut self, input: &[u8], limit: usize) -> Result<Option<Scanned>, BadSyntax> {
        let scanned = self.go_on(input, limit);
        if scanned != Ok(None) {
            *self = Self::default();
        }
        scanned
    }

    fn go_on(&mut self, input: &[u8], limit: usize) -> Result<Option<Scanned>, BadSyntax> {
        use Expecting::{Anything, HintAtom, HintEnd, HintedValue};
        while let Some(rest @ &[byte, ..]) = input.get(self.at..) {
            let (mut length, mut ends_value) = (1, false);
            let mut next = Anything;
            match (byte, self.expecting) {
                (..=b' ', _) => (self.is_padded, next) = (true, self.expecting),
                (b'0'..=b'9', Anything | HintedValue | HintAtom) => {
                    let Some((start, count)) = atom_head(rest, limit)? else {
                        return Ok(None);
                    };
                    length = start + count;
                    if self.at + length <= limit && length > rest.len() {
                        return Ok(None);
                    }
                    self.is_padded |= byte == b'0' && start > 2;
                    match self.expecting {
                        HintAtom => next = HintEnd,
                        _ => ends_value = true,
                    }
                }
                (b'[', Anything | HintedValue) => next = HintAtom,
                (b']', HintEnd) => next = HintedValue,
                (b'(', Anything | HintedValue) if self.depth == MAX_DEPTH => {
                    return Err(BadSyntax::Depth);
                }
                (b'(', Anything | HintedValue) => self.depth += 1,
                (b')', Anything) if self.depth > 0 => {
                    self.depth -= 1;
                    ends_value = true;
                }
                (_, Anything) => return Err(BadSyntax::Byte(byte)),
                _ => return Err(BadSyntax::Hint),
            }
            if self.at + length > limit {
                return Err(BadSyntax::Size(limit));
            }
            (self.at, self.expecting) = (self.at + length, next);
            if ends_value && self.depth == 0 {
                return Ok(Some(Scanned {
                    length: self.at,
                    is_canonical: !self.is_padded,
                }));
            }
        }
        Ok(None)
    }
}

/// The length of the next form, or of the blanks before it.
pub fn measure(
    scanner: &mut Scanner,
    input: &[u8],
    limit: usize,
) -> Result<Option<usize>, BadSyntax> {
    match input.len() - skip_blanks(input).len() {
        0 => Ok(scanner.scan(input, limit)?.map(|scanned| scanned.length)),
        blanks => Ok(Some(blanks)),
    }
}

pub fn skip_blanks(mut input: &[u8]) -> &[u8] {
    while let [..=b' ', rest @ ..] = input {
        input = rest;
    }
    input
}

/// Where an atom's bytes start, and how many they are.
#[inline]
fn atom_head(input: &[u8], limit: usize) -> Result<Option<(usize, usize)>, BadSyntax> {
    let mut count = 0_usize;
    for (index, &byte) in input.iter().enumerate() {
        match byte {
            b':' => return Ok(Some((index + 1, count))),
            b'0'..=b'9' => {
                count = (count.saturating_mul(10)).saturating_add(usize::from(byte - b'0'));
                if count > limit || index >= MAX_DIGITS {
                    return Err(BadSyntax::Size(limit));
                }
            }
            _ => return Err(BadSyntax::Byte(byte)),
        }
    }
    Ok(None)
}

/// The bytes of the atom that `input` starts with, and what follows.
#[inline]
fn split_atom(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (start, count) = atom_head(input, input.len()).ok()??;
    input.get(start..)?.split_at_checked(count)
}

/// Writes a value that has been scanned, without its blanks and leading zeros.
pub fn put_canonical(mut value: &[u8], out: &mut Vec<u8>) {
    while let Some((&byte, mut rest)) = value.split_first() {
        if byte.is_ascii_digit()
            && let Some((atom, after)) = split_atom(value)
        {
            put_atom(atom, out);
            rest = after;
        } else if byte > b' ' {
            out.push(byte);
        }
        value = rest;
    }
}

#[inline]
pub fn put_atom(bytes: &[u8], out: &mut Vec<u8>) {
    // A vector takes every write.
    let _ = write!(out, "{}:", bytes.len());
    out.extend_from_slice(bytes);
}

/// A list of atoms.
pub fn list(atoms: &[&[u8]]) -> Vec<u8> {
    let mut out = vec![b'('];
    atoms.iter().for_each(|atom| put_atom(atom, &mut out));
    out.push(b')');
    out
}

/// The canonical bytes of one value, with its hint if it has one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Value<'a>(&'a [u8]);

impl<'a> Value<'a> {
    /// For bytes that a [`Scanner`] has found canonical, or that this broker wrote.
    pub fn trusted(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// For any other bytes.
    pub fn checked(bytes: &'a [u8]) -> Option<Self> {
        let whole = Scanned {
            length: bytes.len(),
            is_canonical: true,
        };
        (Scanner::default().scan(bytes, bytes.len()) == Ok(Some(whole))).then_some(Self(bytes))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// The bytes of its hints, brackets and all, and the value behind them.
    pub fn split_hints(self) -> (&'a [u8], Self) {
        let mut rest = self.0;
        while let Some((_, [b']', after @ ..])) = rest.strip_prefix(b"[").and_then(split_atom) {
            rest = after;
        }
        let (hints, bare) = self.0.split_at(self.0.len() - rest.len());
        (hints, Self(bare))
    }

    /// Its bytes, if it is an atom.
    pub fn atom(self) -> Option<&'a [u8]> {
        Some(split_atom(self.split_hints().1.0)?.0)
    }

    /// What stands for it as a name or a key: an atom's bytes, or a list's encoding.
    pub fn text(self) -> &'a [u8] {
        self.atom().unwrap_or(self.0)
    }

    /// Its items, if it is a list.
    pub fn items(self) -> Option<impl Iterator<Item = Value<'a>>> {
        self.split_hints().1.0.strip_prefix(b"(").map(values)
    }
}

/// The canonical values that `input` starts with.
pub fn values(mut input: &[u8]) -> impl Iterator<Item = Value<'_>> {
    std::iter::from_fn(move || {
        let scanned = Scanner::default().scan(input, input.len()).ok()??;
        let value = input.split_off(..scanned.length)?;
        scanned.is_canonical.then_some(Value(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(input: &[u8]) -> Result<Option<Scanned>, BadSyntax> {
        Scanner::default().scan(input, 200)
    }

    #[test]
    fn what_is_too_large_or_too_deep_is_refused_before_it_has_arrived() {
        assert_eq!(scan(b"(4:post201"), Err(BadSyntax::Size(200)));
        assert_eq!(scan(b"(4:post199:"), Err(BadSyntax::Size(200)));
        assert_eq!(scan(&[b'0'; 21]), Err(BadSyntax::Size(200)));
        assert_eq!(scan(&[b'('; MAX_DEPTH]), Ok(None));
        assert_eq!(scan(&[b'('; MAX_DEPTH + 1]), Err(BadSyntax::Depth));
    }

    #[test]
    fn a_hint_is_one_atom_before_a_value() {
        for bad in ["[]1:a", "[1:a1:b]1:c", "([1:a])", "[(1:a)]1:b"] {
            assert_eq!(scan(bad.as_bytes()), Err(BadSyntax::Hint), "{bad}");
        }
        let value = Value::checked(b"[1:]]2:hi").unwrap();
        assert_eq!(value.split_hints().0, b"[1:]]");
        assert_eq!(value.atom(), Some(&b"hi"[..]));
    }

    #[test]
    fn fuzz_s_expressions() {
        let samples = [
            "(4:post2:q1(4:post0:[10:text/plain]2:hi0:)0:)",
            "( 9:subscribe\n02:c1 0:0:2:c1 1:k )",
            "[1:h]((()1:))[0:]())",
        ];
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |input| {
            let (mut scanner, step) = (Scanner::default(), trefoil_fuzz::read_size(input));
            let ends = (0..input.len()).step_by(step).chain([input.len()]);
            let mut in_pieces = ends.map(|end| scanner.scan(&input[..end], 200));
            let in_pieces = in_pieces.find(|found| *found != Ok(None));
            assert_eq!(in_pieces.unwrap_or(Ok(None)), scan(input));
            let Ok(Some(scanned)) = scan(input) else {
                return false;
            };
            let (read, mut canonical) = (&input[..scanned.length], Vec::new());
            put_canonical(read, &mut canonical);
            assert_eq!(canonical == read, scanned.is_canonical);
            let value = Value::checked(&canonical).unwrap();
            let mut rebuilt = value.split_hints().0.to_vec();
            match value.items() {
                None => put_atom(value.atom().unwrap(), &mut rebuilt),
                Some(items) => {
                    rebuilt.push(b'(');
                    items.for_each(|item| rebuilt.extend(item.bytes()));
                    rebuilt.push(b')');
                }
            }
            assert_eq!(rebuilt, canonical);
            true
        });
    }
}
