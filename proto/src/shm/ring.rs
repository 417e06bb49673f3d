//! One side's view of the two rings. It keeps its own positions to itself, and checks the peer's.
//!
//! A side that finds nothing to do raises its flag and then looks again; the other moves its
//! position and then looks at the flag. All four steps are sequentially consistent, so at least one
//! side sees the other's write, and no wake-up is lost.

use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::io::ReadBuf;

use super::invalid;
use super::region::{Direction, RING_BYTES, Region};

/// What a side may be waiting for.
#[derive(Clone, Copy)]
pub enum Want {
    Bytes,
    Room,
}

pub struct Rings {
    region: Region,
    outgoing: Direction,
    incoming: Direction,
    written: u64,
    read: u64,
    /// Once the peer has given an impossible position, nothing of its memory is believed again.
    is_corrupt: bool,
}

impl Rings {
    pub fn new(region: Region, outgoing: Direction) -> Self {
        Self {
            region,
            outgoing,
            incoming: outgoing.opposite(),
            written: 0,
            read: 0,
            is_corrupt: false,
        }
    }

    /// How many bytes can be read, or written.
    pub fn available(&mut self, want: Want) -> io::Result<usize> {
        let (written, read) = match want {
            Want::Bytes => {
                let control = self.region.control(self.incoming);
                (control.written.load(SeqCst), self.read)
            }
            Want::Room => {
                let control = self.region.control(self.outgoing);
                (self.written, control.read.load(SeqCst))
            }
        };
        let unread = written.wrapping_sub(read);
        self.is_corrupt |= unread > RING_BYTES as u64;
        match want {
            _ if self.is_corrupt => Err(invalid("the other side corrupted the shared memory")),
            Want::Bytes => Ok(unread as usize),
            Want::Room => Ok(RING_BYTES - unread as usize),
        }
    }

    /// Asks the peer for a wake-up when there is what this side wants, or withdraws that.
    pub fn set_sleeping(&self, want: Want, is_sleeping: bool) {
        let flag = match want {
            Want::Bytes => &self.region.control(self.incoming).reader_sleeps,
            Want::Room => &self.region.control(self.outgoing).writer_sleeps,
        };
        flag.store(is_sleeping.into(), SeqCst);
    }

    /// Reads up to `available` bytes, and answers whether the peer has to be woken.
    pub fn read(&mut self, available: usize, out: &mut ReadBuf) -> bool {
        let count = available.min(out.remaining());
        self.region.copy_out(self.incoming, self.read, count, out);
        self.read = self.read.wrapping_add(count as u64);
        let control = self.region.control(self.incoming);
        control.read.store(self.read, SeqCst);
        lower(&control.writer_sleeps)
    }

    /// Writes up to `room` bytes. Answers how many, and whether the peer has to be woken.
    pub fn write(&mut self, room: usize, slices: &[IoSlice]) -> (usize, bool) {
        let mut count = 0;
        for slice in slices {
            let fitting = &slice[..slice.len().min(room - count)];
            self.region.copy_in(self.outgoing, self.written, fitting);
            self.written = self.written.wrapping_add(fitting.len() as u64);
            count += fitting.len();
        }
        let control = self.region.control(self.outgoing);
        control.written.store(self.written, SeqCst);
        (count, lower(&control.reader_sleeps))
    }
}

/// Lowers a flag and answers whether it was up, so that one sleep costs one wake-up.
fn lower(flag: &AtomicU64) -> bool {
    flag.load(SeqCst) != 0 && flag.swap(0, SeqCst) != 0
}
