//! The NATS text protocol.

use anyhow::{Result, bail};

use super::{Event, Parsed, Replies, Wire, line, parse_decimal, put_decimal};

#[derive(Default)]
pub struct Nats {
    /// For each declared topic, the start of a publish up to the payload length.
    publish_prefixes: Vec<Vec<u8>>,
    published: usize,
    subscriptions: usize,
}

impl Wire for Nats {
    fn hello(&mut self, _client: &str, out: &mut Vec<u8>) -> Replies {
        out.extend_from_slice(b"CONNECT {\"verbose\":false,\"pedantic\":false}\r\n");
        self.barrier(out)
    }

    fn declare(&mut self, topic: &str, _out: &mut Vec<u8>) -> Replies {
        self.publish_prefixes
            .push(format!("PUB {topic} ").into_bytes());
        0
    }

    fn subscribe(&mut self, topic: &str, out: &mut Vec<u8>) -> Replies {
        self.subscriptions += 1;
        out.extend_from_slice(format!("SUB {topic} {}\r\n", self.subscriptions).as_bytes());
        self.barrier(out)
    }

    fn publish(&mut self, payload: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.publish_prefixes[self.published % self.publish_prefixes.len()]);
        self.published += 1;
        put_decimal(payload.len(), out);
        out.extend_from_slice(b"\r\n");
        out.extend_from_slice(payload);
        out.extend_from_slice(b"\r\n");
    }

    fn barrier(&mut self, out: &mut Vec<u8>) -> Replies {
        out.extend_from_slice(b"PING\r\n");
        1
    }

    fn parse<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Parsed<'a>> {
        let Some((header, body_start)) = line(input) else {
            return Ok(None);
        };
        if header.starts_with(b"MSG ") {
            let length = header
                .rsplit(|&byte| byte == b' ')
                .next()
                .unwrap_or_default();
            let body_end = body_start + parse_decimal(length)?;
            if input.len() < body_end + 2 {
                return Ok(None);
            }
            let body = &input[body_start..body_end];
            return Ok(Some((Event::Delivery(body), body_end + 2)));
        }
        let event = match header {
            b"PONG" => Event::Reply,
            b"PING" => {
                out.extend_from_slice(b"PONG\r\n");
                Event::Other
            }
            _ if header.starts_with(b"INFO ") => Event::Other,
            _ => bail!("server said: {}", header.escape_ascii()),
        };
        Ok(Some((event, body_start)))
    }
}
