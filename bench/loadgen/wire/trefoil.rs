//! Trefoil's own protocol (bus.proto), encoded by hand so that the generator stays cheap.

use anyhow::{Context, Result, bail};

use super::{Event, Parsed, Replies, Wire, parse_varint, put_varint};

const PUB_TOPICS: usize = 1;
const SUB_TOPICS: usize = 2;
const CREATE_TOPICS: usize = 7;
/// Every request carries this id, so that the broker answers it.
const CONTROL_ID: usize = 1;

#[derive(Clone, Copy)]
pub enum Flavour {
    Owned,
    Open,
}

pub struct Trefoil {
    flavour: Flavour,
    /// The encoded `topic` field of each declared topic.
    topic_fields: Vec<Vec<u8>>,
    published: usize,
}

impl Trefoil {
    pub fn new(flavour: Flavour) -> Self {
        Self {
            flavour,
            topic_fields: Vec::new(),
            published: 0,
        }
    }
}

impl Wire for Trefoil {
    fn hello(&mut self, client: &str, out: &mut Vec<u8>) -> Replies {
        let handshake = [number(1, 1), bytes(2, "1.0.0"), bytes(3, client)];
        control(2, &handshake.concat(), out)
    }

    fn declare(&mut self, topic: &str, out: &mut Vec<u8>) -> Replies {
        self.topic_fields.push(bytes(1, bytes(1, topic)));
        match self.flavour {
            Flavour::Owned => command(
                CREATE_TOPICS,
                [bytes(1, topic), bytes(2, topic)].concat(),
                out,
            ),
            Flavour::Open => command(PUB_TOPICS, bytes(2, topic), out),
        }
    }

    fn subscribe(&mut self, topic: &str, out: &mut Vec<u8>) -> Replies {
        match self.flavour {
            Flavour::Open => command(SUB_TOPICS, bytes(1, format!("{topic}/#")), out),
            Flavour::Owned => command(SUB_TOPICS, bytes(1, topic), out),
        }
    }

    fn publish(&mut self, payload: &[u8], out: &mut Vec<u8>) {
        let topic = &self.topic_fields[self.published % self.topic_fields.len()];
        self.published += 1;
        frame(out, |out| {
            put_header(
                3,
                topic.len() + 1 + varint_len(payload.len()) + payload.len(),
                out,
            );
            out.extend_from_slice(topic);
            put_header(2, payload.len(), out);
            out.extend_from_slice(payload);
        });
    }

    fn barrier(&mut self, out: &mut Vec<u8>) -> Replies {
        control(4, &[], out)
    }

    fn parse<'a>(&mut self, input: &'a [u8], _out: &mut Vec<u8>) -> Result<Parsed<'a>> {
        let Some((length, rest)) = input.split_first_chunk() else {
            return Ok(None);
        };
        let Some(response) = rest.get(..u32::from_be_bytes(*length) as usize) else {
            return Ok(None);
        };
        let (mut kind, mut body) = (0, &[][..]);
        each_field(response, |field, _, content| {
            if (1..=8).contains(&field) {
                (kind, body) = (field, content);
            }
        })?;
        let event = match kind {
            2 => Event::Delivery(find(body, 4)?.context("a delivery has no data")?),
            3 | 7 => bail!("the broker said: {}", body.escape_ascii()),
            4 if find(body, 4)?.is_some() => bail!("handshake refused: {}", body.escape_ascii()),
            1 | 4 | 5 => Event::Reply,
            _ => Event::Other,
        };
        Ok(Some((event, 4 + response.len())))
    }
}

fn command(cmd: usize, topic: Vec<u8>, out: &mut Vec<u8>) -> Replies {
    control(
        1,
        &[number(1, cmd), bytes(2, bytes(1, topic))].concat(),
        out,
    )
}

fn control(field: u8, body: &[u8], out: &mut Vec<u8>) -> Replies {
    frame(out, |out| {
        out.extend([bytes(field, body), number(15, CONTROL_ID)].concat())
    });
    1
}

fn frame(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    fill(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

fn put_header(field: u8, length: usize, out: &mut Vec<u8>) {
    out.push(field << 3 | 2);
    put_varint(length, out);
}

fn bytes(field: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    put_header(field, content.as_ref().len(), &mut out);
    out.extend_from_slice(content.as_ref());
    out
}

fn number(field: u8, value: usize) -> Vec<u8> {
    let mut out = vec![field << 3];
    put_varint(value, &mut out);
    out
}

fn varint_len(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// The content of the length-delimited field `wanted`.
fn find(message: &[u8], wanted: usize) -> Result<Option<&[u8]>> {
    let mut found = None;
    each_field(message, |field, _, content| {
        if field == wanted {
            found = Some(content);
        }
    })?;
    Ok(found)
}

/// Calls `visit` with each field's number, varint value and content.
fn each_field<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(usize, usize, &'a [u8]),
) -> Result<()> {
    while !message.is_empty() {
        let tag = take_varint(&mut message)?;
        let (value, length) = match tag & 7 {
            0 => (take_varint(&mut message)?, 0),
            1 => (0, 8),
            2 => (0, take_varint(&mut message)?),
            5 => (0, 4),
            other => bail!("unknown wire type {other}"),
        };
        let (content, rest) = message
            .split_at_checked(length)
            .context("a field is cut short")?;
        visit(tag >> 3, value, content);
        message = rest;
    }
    Ok(())
}

fn take_varint(input: &mut &[u8]) -> Result<usize> {
    let (value, length) = parse_varint(input)?.context("a varint is cut short")?;
    *input = &input[length..];
    Ok(value)
}
