//! A connection's unserved frames, from which acknowledgements can be taken out of turn.

use std::mem;

use bytes::{Buf, Bytes, BytesMut};

use super::exception::Exception;
use super::frame::{Frame, measure};
use crate::adapter::common::Reader;

/// The frames in `sifted` come first, then those in `sifting`, and then the reader's.
pub struct Input {
    sifted: Bytes,
    sifting: BytesMut,
    pub reader: Reader,
    frame_max: usize,
}

impl Input {
    pub fn new(reader: Reader, frame_max: usize) -> Self {
        Self {
            sifted: Bytes::new(),
            sifting: BytesMut::new(),
            reader,
            frame_max,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.sifted.len() + self.sifting.len() + self.reader.held_bytes()
    }

    /// Whole frames from the front, which stay there until they are consumed.
    pub fn frames(&mut self) -> Result<Bytes, Exception> {
        if self.sifted.is_empty() {
            self.sifted = mem::take(&mut self.sifting).freeze();
        }
        match self.sifted.is_empty() {
            true => self.unsifted(),
            false => Ok(self.sifted.clone()),
        }
    }

    fn unsifted(&mut self) -> Result<Bytes, Exception> {
        let frame_max = self.frame_max;
        self.reader.frames(|input| measure(input, frame_max))
    }

    pub fn consume(&mut self, bytes: usize) {
        match self.sifted.is_empty() {
            true => self.reader.consume(bytes),
            false => self.sifted.advance(bytes),
        }
    }

    /// Offers each frame that has not been offered yet, and removes those that are taken.
    pub fn sift(&mut self, mut takes: impl FnMut(&Frame) -> bool) {
        while let Ok(frames) = self.unsifted()
            && !frames.is_empty()
        {
            let mut rest = &frames[..];
            while let Some(frame) = Frame::take(&mut rest) {
                if !takes(&frame) {
                    self.sifting.extend_from_slice(frame.whole);
                }
            }
            self.reader.consume(frames.len());
        }
    }
}
