//! A connection's input, in which some frames can overtake those that have to wait.

use std::mem;

use bytes::{Buf, Bytes, BytesMut};

use super::reader::{Reader, first};

/// How far one step of serving got.
pub enum Step {
    /// So many bytes of frames were served.
    Served(usize),
    /// So many were, and the next frame has to wait.
    Waiting(usize),
}

/// A [`Reader`], and the frames that had to wait while later ones were served.
#[derive(Default)]
pub struct Inbox {
    /// Frames that were passed over, which come first, and those passed over behind them.
    front: Bytes,
    behind: BytesMut,
    /// Has the rest of the input.
    pub reader: Reader,
}

impl Inbox {
    /// With what `reader` has read already.
    pub fn new(reader: Reader) -> Self {
        Self {
            reader,
            ..Self::default()
        }
    }

    /// What counts against the inbound budget.
    pub fn held_bytes(&self) -> usize {
        self.front.len() + self.behind.len() + self.reader.held_bytes()
    }

    /// The next whole frames, which stay until they are consumed.
    pub fn frames<E>(
        &mut self,
        measure: impl FnMut(&[u8]) -> Result<Option<usize>, E>,
    ) -> Result<Bytes, E> {
        if self.front.is_empty() {
            if self.behind.is_empty() {
                return self.reader.frames(measure);
            }
            self.front = mem::take(&mut self.behind).freeze();
        }
        Ok(self.front.clone())
    }

    /// So many bytes at the front have been served.
    pub fn consume(&mut self, bytes: usize) {
        if self.front.is_empty() {
            self.reader.consume(bytes);
        } else if bytes == self.front.len() {
            self.front = Bytes::new();
        } else {
            self.front.advance(bytes);
        }
    }

    /// Offers each whole frame that has not been offered yet, and keeps those that are not taken.
    /// What cannot be measured is left for its turn.
    pub fn sift<E>(
        &mut self,
        mut measure: impl FnMut(&[u8]) -> Result<Option<usize>, E>,
        mut is_taken: impl FnMut(&[u8]) -> bool,
    ) {
        while let Ok(frames) = self.reader.frames(&mut measure)
            && !frames.is_empty()
        {
            let mut rest = &frames[..];
            while let Ok(Some(frame)) = first(rest, &mut measure) {
                if !is_taken(frame) {
                    self.behind.extend_from_slice(frame);
                }
                rest = &rest[frame.len()..];
            }
            self.reader.consume(frames.len());
        }
    }
}
