//! A connection's input, in which some packets can overtake those that have to wait.

use std::mem;

use bytes::{Buf, Bytes, BytesMut};

use super::fault::Fault;
use super::wire::{Packet, measure, packets};
use crate::adapter::common::Reader;

#[derive(Default)]
pub struct Inbox {
    /// Parked packets, which come first, and those that were parked behind them.
    front: Bytes,
    behind: BytesMut,
    pub reader: Reader,
}

impl Inbox {
    pub fn held_bytes(&self) -> usize {
        self.front.len() + self.behind.len() + self.reader.held_bytes()
    }

    /// The next whole packets, which stay until they are consumed.
    pub fn frames(&mut self, limit: usize) -> Result<Bytes, Fault> {
        if self.front.is_empty() {
            if self.behind.is_empty() {
                return self.reader.frames(|input| measure(input, limit));
            }
            self.front = mem::take(&mut self.behind).freeze();
        }
        Ok(self.front.clone())
    }

    pub fn consume(&mut self, bytes: usize) {
        if self.front.is_empty() {
            self.reader.consume(bytes);
        } else if bytes == self.front.len() {
            self.front = Bytes::new();
        } else {
            self.front.advance(bytes);
        }
    }

    /// Offers each whole packet that is not parked yet, and parks those that are not taken.
    /// What cannot be measured is left for its turn.
    pub fn park(&mut self, limit: usize, mut is_taken: impl FnMut(Packet) -> bool) {
        while let Ok(frames) = self.reader.frames(|input| measure(input, limit))
            && !frames.is_empty()
        {
            for packet in packets(&frames).filter(|&packet| !is_taken(packet)) {
                self.behind.extend_from_slice(packet.whole);
            }
            self.reader.consume(frames.len());
        }
        self.reader.park();
    }
}
