//! Changes an input a little: a frame, a protobuf field at any depth, or plain bytes.

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

use crate::Shape;

/// What means something to one of the parsers of text.
const WORDS: [&str; 28] = [
    "/",
    "+",
    "#",
    "/#",
    "+/",
    "_",
    "$",
    "_metrics",
    " ",
    "\"",
    "\\",
    "\r",
    "\n",
    "\r\n",
    "\0",
    "\x1b",
    "\u{feff}",
    "\u{a0}",
    "é",
    "İ",
    ":",
    "[",
    "]",
    "%",
    "0",
    "-",
    "65536",
    "18446744073709551615",
];
/// Lengths around the limits of a varint's byte, an id and a datagram.
const LENGTHS: [usize; 8] = [0, 1, 127, 128, 255, 256, 1025, 1200];

#[derive(Clone)]
enum Value {
    Number(u64),
    Fixed64(u64),
    Bytes(Vec<u8>),
    Fixed32(u32),
}

pub fn mutate(shape: Shape, input: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    match shape {
        Shape::Message if rng.u8(..8) > 0 => message(input, donor, rng),
        Shape::Frames if rng.u8(..12) > 0 => frames(input, donor, rng),
        _ => raw(input, donor, rng),
    }
}

fn frames(input: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let mut bodies = split(input);
    let at = rng.usize(..=bodies.len());
    match (rng.u8(..8), bodies.get_mut(at)) {
        (0, Some(_)) => drop(bodies.remove(at)),
        (3.., Some(body)) => message(body, donor, rng),
        _ => drop(bodies.splice(at..at, rng.choice(split(donor)))),
    }
    *input = crate::samples::framed(bodies);
}

fn split(mut input: &[u8]) -> Vec<Vec<u8>> {
    let mut bodies = Vec::new();
    while let Some((prefix, rest)) = input.split_first_chunk()
        && let Some((body, rest)) = rest.split_at_checked(u32::from_be_bytes(*prefix) as usize)
    {
        bodies.push(body.to_vec());
        input = rest;
    }
    bodies
}

fn message(input: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let Some(mut fields) = decode(input) else {
        return raw(input, donor, rng);
    };
    let at = rng.usize(..fields.len().max(1));
    match (rng.u8(..16), fields.get_mut(at)) {
        (0 | 1, _) | (_, None) => {
            let value = match rng.u8(..6) {
                0 => Value::Fixed64(number(0, rng)),
                1 | 2 => Value::Bytes(Vec::new()),
                _ => Value::Number(number(0, rng)),
            };
            fields.push((rng.u64(1..16), value));
        }
        (2, _) => drop(fields.remove(at)),
        (3, _) => fields.push(fields[at].clone()),
        (4, _) => rng.shuffle(&mut fields),
        (5, Some((_, Value::Bytes(bytes)))) => {
            bytes.resize(LENGTHS[rng.usize(..LENGTHS.len())], b'a')
        }
        (_, Some((_, Value::Bytes(bytes)))) => message(bytes, donor, rng),
        (_, Some((_, Value::Number(old) | Value::Fixed64(old)))) => *old = number(*old, rng),
        (_, Some((_, Value::Fixed32(old)))) => *old = number((*old).into(), rng) as u32,
    }
    *input = encode(fields);
}

/// A neighbour of `old`, a small number, or one at which arithmetic overflows.
fn number(old: u64, rng: &mut Rng) -> u64 {
    let base = match rng.u8(..8) {
        0 | 1 => old,
        2 => rng.u64(..16),
        3 => 1 << rng.u8(..64),
        4 => 1 << [31, 32, 63][rng.usize(..3)],
        5 => rng.u64(..),
        _ => u64::MAX,
    };
    base.wrapping_add_signed(rng.i64(-1..=1))
}

fn raw(input: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let start = rng.usize(..=input.len());
    let length = [0, 1, 1, rng.usize(..8), input.len()][rng.usize(..5)];
    let range = start..input.len().min(start + length);
    let mut new = Vec::new();
    match rng.u8(..8) {
        0 => {}
        1 => new.extend(range.clone().map(|_| rng.u8(..))),
        2 => new.extend(
            input[range.clone()]
                .iter()
                .map(|byte| byte ^ 1 << rng.u8(..8)),
        ),
        3 => encode_varint(number(0, rng), &mut new),
        4 => new.extend(
            donor
                .iter()
                .skip(rng.usize(..=donor.len()))
                .take(rng.usize(..32)),
        ),
        5 => new.extend(input[range.clone()].iter().cycle().take(rng.usize(..300))),
        _ => new.extend(WORDS[rng.usize(..WORDS.len())].bytes()),
    }
    input.splice(range, new);
}

fn decode(mut input: &[u8]) -> Option<Vec<(u64, Value)>> {
    let mut fields = Vec::new();
    while !input.is_empty() {
        let tag = decode_varint(&mut input).ok()?;
        let value = match tag & 7 {
            0 => Value::Number(decode_varint(&mut input).ok()?),
            1 => Value::Fixed64(u64::from_le_bytes(input.split_off(..8)?.try_into().ok()?)),
            2 => {
                let length = decode_varint(&mut input).ok()? as usize;
                Value::Bytes(input.split_off(..length)?.to_vec())
            }
            5 => Value::Fixed32(u32::from_le_bytes(input.split_off(..4)?.try_into().ok()?)),
            _ => return None,
        };
        fields.push((tag >> 3, value));
    }
    Some(fields)
}

fn encode(fields: Vec<(u64, Value)>) -> Vec<u8> {
    let mut out = Vec::new();
    for (field, value) in fields {
        let (kind, number, bytes) = match value {
            Value::Number(number) => (0, Some(number), Vec::new()),
            Value::Fixed64(number) => (1, None, number.to_le_bytes().into()),
            Value::Bytes(bytes) => (2, Some(bytes.len() as u64), bytes),
            Value::Fixed32(number) => (5, None, number.to_le_bytes().into()),
        };
        encode_varint(field << 3 | kind, &mut out);
        number
            .into_iter()
            .for_each(|number| encode_varint(number, &mut out));
        out.extend(bytes);
    }
    out
}
