//! A connection's input: read into shared blocks, and handed on as runs of whole frames.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{io, mem};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncRead;
use trefoil_proto::frame::{self, PREFIX_BYTES, TooLarge};

use crate::blocks;

/// A read has room for at least this much.
const MIN_READ_BYTES: usize = 128 * 1024;
/// A connection that waits with less than this unfinished keeps a copy, not a block.
const KEEP_BLOCK_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub struct Reader {
    /// Whole frames that have not been served.
    whole: Bytes,
    /// What came after them.
    input: BytesMut,
    is_block: bool,
    /// Whether `whole` has a buffer of its own.
    is_parked: bool,
}

impl Reader {
    pub fn held_bytes(&self) -> usize {
        self.whole.len() + self.input.len()
    }

    /// Reads once. 0 is the end of the stream.
    pub fn poll_read(
        &mut self,
        cx: &mut Context,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<usize>> {
        if self.input.capacity() - self.input.len() < MIN_READ_BYTES {
            // Doubling follows the bytes that have come, not the length that a frame announces.
            self.move_to(blocks::take(MIN_READ_BYTES + 2 * self.input.len()), true);
        }
        let read = tokio_util::io::poll_read_buf(Pin::new(stream), cx, &mut self.input);
        if read.is_pending() && self.input.len() < KEEP_BLOCK_BYTES {
            self.move_to(BytesMut::new(), false);
        }
        read
    }

    fn move_to(&mut self, mut buffer: BytesMut, is_block: bool) {
        buffer.extend_from_slice(&self.input);
        let old = mem::replace(&mut self.input, buffer);
        if mem::replace(&mut self.is_block, is_block) {
            blocks::give(old);
        }
    }

    /// The whole frames at the front of the input, which stay there until they are consumed.
    pub fn frames(&mut self, limit: usize) -> Result<Bytes, TooLarge> {
        if self.whole.is_empty() {
            let mut end = 0;
            loop {
                match frame::peek(&self.input[end..], limit) {
                    Ok(Some(body)) => end += PREFIX_BYTES + body.len(),
                    Err(too_large) if end == 0 => return Err(too_large),
                    _ => break,
                }
            }
            if end > 0 {
                self.whole = self.input.split_to(end).freeze();
                self.is_parked = false;
            }
            if self.input.is_empty() {
                self.move_to(BytesMut::new(), false);
            }
        }
        Ok(self.whole.clone())
    }

    /// The frames have to wait. A few of them must not keep a whole block for that long.
    pub fn park(&mut self) {
        if self.whole.len() < KEEP_BLOCK_BYTES && !mem::replace(&mut self.is_parked, true) {
            self.whole = Bytes::copy_from_slice(&self.whole);
        }
        if self.is_block && self.input.len() < KEEP_BLOCK_BYTES {
            self.move_to(BytesMut::new(), false);
        }
    }

    pub fn consume(&mut self, bytes: usize) {
        self.whole.advance(bytes);
        if self.whole.is_empty() {
            self.whole = Bytes::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn a_parked_frame_lets_go_of_its_block() {
        let (mut reader, frame) = (Reader::default(), [0, 0, 0, 1, 7]);
        assert!(
            reader
                .poll_read(&mut Context::from_waker(Waker::noop()), &mut &frame[..])
                .is_ready()
        );
        let in_block = reader.frames(10).unwrap();
        reader.park();
        let parked = reader.frames(10).unwrap();
        assert_eq!(parked, frame[..]);
        assert_ne!(parked.as_ptr(), in_block.as_ptr());
    }
}
