//! What waits to be written to one connection, in order.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use super::arena::{Arena, Share};
use crate::model::{Notice, Reply};

/// An adapter takes about this much at a time, so that its progress shows.
const LOAD_BYTES: usize = 512 * 1024;
const TAIL_BYTES: usize = 64 * 1024;
/// What a reply or a notice costs besides its text.
const ITEM_BYTES: usize = 128;

/// Something for an adapter to write.
#[derive(Debug)]
pub enum SinkOutput {
    /// Encoded deliveries. A frame may go on in the next piece of the same load.
    Deliveries(Bytes),
    Reply(u64, Box<Reply>),
    Notice(Box<Notice>),
}

#[derive(Debug)]
struct OutboxItem {
    output: SinkOutput,
    size: usize,
    ends_frame: bool,
}

#[derive(Debug, Default)]
pub struct Outbox {
    queue: VecDeque<OutboxItem>,
    /// Copied deliveries, which come after the queue.
    tail: BytesMut,
    /// Bytes of deliveries since the start: put in, taken by the adapter, and written by it.
    put: u64,
    taken: u64,
    written: u64,
    /// The size of the replies and notices in the queue.
    talk_bytes: usize,
    /// How many replies must go ahead of all but the first `free` items.
    gates: u32,
    free: usize,
}

impl Outbox {
    /// Bytes of deliveries not yet written.
    #[inline]
    pub fn backlog(&self) -> usize {
        (self.put - self.written) as usize
    }

    pub fn put(&self) -> u64 {
        self.put
    }

    pub fn taken(&self) -> u64 {
        self.taken
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn talk_bytes(&self) -> usize {
        self.talk_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.tail.is_empty()
    }

    pub fn is_gated(&self) -> bool {
        self.gates > 0
    }

    pub fn copy_in(&mut self, arena: &Arena, share: &Share) {
        if self.tail.len() + share.bytes > TAIL_BYTES {
            self.seal_tail();
        }
        self.tail.reserve(share.bytes);
        arena.copy(&share.ranges, &mut self.tail);
        self.put += share.bytes as u64;
    }

    pub fn share_in(&mut self, arena: &Arena, share: &Share) {
        self.seal_tail();
        let mut rest = share.bytes;
        for (piece, range) in arena.slices(&share.ranges) {
            let size = range.len();
            rest -= size;
            self.queue.push_back(OutboxItem {
                output: SinkOutput::Deliveries(piece.slice(range)),
                size,
                ends_frame: rest == 0,
            });
        }
        self.put += share.bytes as u64;
    }

    pub fn notice(&mut self, notice: Notice) {
        self.seal_tail();
        let item = self.talk(notice.topic.size(), SinkOutput::Notice(Box::new(notice)));
        self.queue.push_back(item);
    }

    pub fn reply(&mut self, request: u64, reply: Reply) {
        self.seal_tail();
        let item = self.talk(reply.size(), SinkOutput::Reply(request, Box::new(reply)));
        if self.is_gated() {
            self.queue.insert(self.free, item);
            self.free += 1;
        } else {
            self.queue.push_back(item);
        }
    }

    /// Keeps later deliveries and notices back until [`Self::open_gate`], and lets replies pass them.
    pub fn close_gate(&mut self) {
        if !self.is_gated() {
            self.seal_tail();
            self.free = self.queue.len();
        }
        self.gates += 1;
    }

    pub fn open_gate(&mut self) {
        self.gates = self.gates.saturating_sub(1);
    }

    /// Records that the last load has been written.
    pub fn finish_load(&mut self) {
        self.written = self.taken;
    }

    /// Moves the next load, which is whole frames, into `load`.
    pub fn take_load(&mut self, load: &mut Vec<SinkOutput>) {
        self.seal_tail();
        let mut size = 0;
        while !(self.is_gated() && self.free == 0)
            && let Some(item) = self.queue.pop_front()
        {
            self.free = self.free.saturating_sub(1);
            match item.output {
                SinkOutput::Deliveries(_) => self.taken += item.size as u64,
                _ => self.talk_bytes -= item.size,
            }
            load.push(item.output);
            size += item.size;
            if size >= LOAD_BYTES && item.ends_frame {
                break;
            }
        }
        if self.queue.is_empty() {
            self.queue.shrink_to(16);
        }
    }

    /// Drops all that the adapter has not taken.
    pub fn discard(&mut self) {
        *self = Self {
            put: self.put,
            taken: self.put,
            written: self.put,
            ..Self::default()
        };
    }

    fn talk(&mut self, text_bytes: usize, output: SinkOutput) -> OutboxItem {
        let size = ITEM_BYTES + text_bytes;
        self.talk_bytes += size;
        OutboxItem {
            output,
            size,
            ends_frame: true,
        }
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            let bytes = std::mem::take(&mut self.tail).freeze();
            self.queue.push_back(OutboxItem {
                size: bytes.len(),
                output: SinkOutput::Deliveries(bytes),
                ends_frame: true,
            });
        }
    }
}
