//! Puts a client's frames together as they arrive.
//!
//! tungstenite's reader would reserve the length that a frame announces, and keep that buffer for
//! as long as the connection.

use std::io::Cursor;

use bytes::{Buf, Bytes, BytesMut};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};
use trefoil_adapter::Spool;

const MAX_CONTROL_BYTES: usize = 125;
const MALFORMED: CloseReason = (CloseCode::Protocol, "a frame is malformed");

/// What our Close frame says.
pub type CloseReason = (CloseCode, &'static str);

#[derive(Debug, PartialEq)]
pub enum Received {
    Binary(Bytes),
    Ping(Bytes),
    Pong,
}

pub struct Decoder {
    limit: usize,
    message: Spool,
    /// Whether a message has begun and not ended.
    is_midway: bool,
    /// The data frame whose header has been read.
    frame: Option<FrameHead>,
}

struct FrameHead {
    left: usize,
    mask: [u8; 4],
    is_final: bool,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            message: Spool::default(),
            is_midway: false,
            frame: None,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.message.len()
    }

    /// Takes from `input` until something is whole. At most a control frame's start stays behind.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Received>, CloseReason> {
        loop {
            if let Some(frame) = &mut self.frame {
                let mut piece = input.split_to(frame.left.min(input.len()));
                unmask(&mut piece, &mut frame.mask);
                frame.left -= piece.len();
                self.is_midway = frame.left > 0 || !frame.is_final;
                self.frame.take_if(|frame| frame.left == 0);
                if !self.is_midway && self.message.is_empty() {
                    return Ok(Some(Received::Binary(piece.freeze())));
                }
                self.message.extend(&piece);
                if !self.is_midway {
                    return Ok(Some(Received::Binary(self.message.take())));
                }
            }
            let mut cursor = Cursor::new(&input[..]);
            let Some((header, length)) = FrameHeader::parse(&mut cursor).or(Err(MALFORMED))? else {
                return Ok(None);
            };
            let header_bytes = cursor.position() as usize;
            let left = usize::try_from(length).unwrap_or(usize::MAX);
            let is_extended = header.rsv1 || header.rsv2 || header.rsv3;
            let mut mask = header.mask.filter(|_| !is_extended).ok_or(MALFORMED)?;
            let is_final = header.is_final;
            match (header.opcode, self.is_midway) {
                (OpCode::Data(Data::Binary), false) | (OpCode::Data(Data::Continue), true) => {
                    if left > self.limit - self.message.len() {
                        return Err((CloseCode::Size, "the message is too large"));
                    }
                    input.advance(header_bytes);
                    self.frame = Some(FrameHead {
                        left,
                        mask,
                        is_final,
                    });
                }
                (OpCode::Data(Data::Text), false) => {
                    return Err((CloseCode::Unsupported, "send binary messages"));
                }
                (OpCode::Control(kind), _) if is_final && left <= MAX_CONTROL_BYTES => {
                    if input.len() < header_bytes + left {
                        return Ok(None);
                    }
                    input.advance(header_bytes);
                    let mut payload = input.split_to(left);
                    unmask(&mut payload, &mut mask);
                    return control(kind, payload.freeze()).map(Some);
                }
                _ => return Err(MALFORMED),
            }
        }
    }
}

fn control(kind: Control, payload: Bytes) -> Result<Received, CloseReason> {
    match (kind, &payload[..]) {
        (Control::Ping, _) => Ok(Received::Ping(payload)),
        (Control::Pong, _) => Ok(Received::Pong),
        (Control::Close, []) => Err((CloseCode::Normal, "")),
        (Control::Close, [high, low, reason @ ..]) => {
            let code = CloseCode::from(u16::from_be_bytes([*high, *low]));
            match code.is_allowed() && str::from_utf8(reason).is_ok() {
                true => Err((code, "")),
                false => Err(MALFORMED),
            }
        }
        _ => Err(MALFORMED),
    }
}

/// Leaves the mask turned for the bytes that follow.
fn unmask(bytes: &mut [u8], mask: &mut [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(*mask)).to_ne_bytes();
    }
    (rest.iter_mut().zip(*mask)).for_each(|(byte, mask)| *byte ^= mask);
    mask.rotate_left(rest.len());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
        let masked = payload.iter().zip(b"mask".iter().cycle());
        let header = [first, 0x80 | payload.len() as u8].into_iter();
        (header.chain(*b"mask").chain(masked.map(|(a, b)| a ^ b))).collect()
    }

    fn decode(bytes: &[u8], read_bytes: usize) -> Result<Vec<Received>, u16> {
        let (mut decoder, mut input, mut all) = (Decoder::new(20), BytesMut::new(), Vec::new());
        for read in bytes.chunks(read_bytes) {
            input.extend_from_slice(read);
            while let Some(next) = decoder.next(&mut input).map_err(|(code, _)| code)? {
                all.push(next);
            }
        }
        Ok(all)
    }

    #[test]
    fn fragments_are_joined_around_control_frames_however_they_arrive() {
        let frames = [
            frame(0x02, b"one, "),
            frame(0x89, b"there?"),
            frame(0x00, b""),
            frame(0x80, b"two, three"),
            frame(0x82, b""),
            frame(0x82, b"four"),
        ];
        let binary = |text: &'static str| Received::Binary(text.into());
        let ping = Received::Ping("there?".into());
        let expected = [ping, binary("one, two, three"), binary(""), binary("four")];
        for read_bytes in 1..64 {
            assert_eq!(decode(&frames.concat(), read_bytes).unwrap(), expected);
        }
    }

    #[test]
    fn frames_that_break_the_rules_end_the_connection() {
        for (frames, code) in [
            (vec![frame(0x80, b"no start")], 1002),
            (vec![frame(0x02, b"a"), frame(0x82, b"b")], 1002),
            (vec![frame(0xc2, b"compressed")], 1002),
            (vec![frame(0x83, b"reserved")], 1002),
            (vec![frame(0x09, b"half a ping")], 1002),
            (vec![b"\x89\xfe\x01\0mask".to_vec()], 1002),
            (vec![frame(0x88, b"x")], 1002),
            (vec![frame(0x88, b"\x03\xed")], 1002),
            (vec![frame(0x02, &[0; 15]), frame(0x80, &[0; 6])], 1009),
        ] {
            assert_eq!(decode(&frames.concat(), 3), Err(code), "{frames:?}");
        }
    }

    #[test]
    fn fuzz_websocket_frames() {
        let seeds = [frame(0x02, b"ab"), frame(0x89, b"c"), frame(0x80, b"def")];
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &[seeds.concat()], |input| {
            let whole = decode(input, input.len().max(1));
            assert_eq!(decode(input, trefoil_fuzz::read_size(input)), whole);
            whole.is_ok()
        });
    }
}
