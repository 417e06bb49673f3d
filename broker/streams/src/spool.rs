//! Memory for large messages that have not come in full.
//!
//! The heap is fastest, but keeps what is freed. So it holds only the first few megabytes of such
//! messages. Each further one has a mapping of its own, which takes memory only for what has come,
//! and goes back to the system with the message.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

#[cfg(feature = "network")]
type Mapping = memmap2::MmapMut;
/// A broker with no port has only its own machine's clients, and keeps to the heap.
#[cfg(not(feature = "network"))]
type Mapping = Box<[u8]>;

/// A smaller buffer is always on the heap.
pub const LARGE_BYTES: usize = 32 * 1024;
const HEAP_BYTES: usize = 16 << 20;

/// For the whole process, as the heap is.
static CLAIMED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A part of what the heap may hold, until it is dropped.
#[derive(Default)]
pub struct HeapClaim(u32);

impl HeapClaim {
    /// Claims so much in all, and answers whether there was room. If not, it claims nothing.
    #[inline]
    pub fn set(&mut self, bytes: usize) -> bool {
        let before = self.0 as usize;
        if bytes == before {
            return true;
        }
        let _ = CLAIMED_BYTES.fetch_update(Relaxed, Relaxed, |claimed| {
            let fits = claimed - before + bytes <= HEAP_BYTES;
            self.0 = if fits { bytes as u32 } else { 0 };
            Some(claimed - before + self.0 as usize)
        });
        self.0 as usize == bytes
    }
}

impl Drop for HeapClaim {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Bytes that are being gathered. It grows with what has come, and not with what is announced.
pub struct Spool(Allocation);

enum Allocation {
    Heap(Vec<u8>, HeapClaim),
    /// And how much of it is filled.
    Mapped(Mapping, usize),
}

impl Default for Spool {
    fn default() -> Self {
        Self(Allocation::Heap(Vec::new(), HeapClaim::default()))
    }
}

impl Spool {
    pub fn extend(&mut self, more: &[u8]) {
        self.reserve(self.len() + more.len());
        match &mut self.0 {
            Allocation::Heap(bytes, _) => bytes.extend_from_slice(more),
            Allocation::Mapped(map, filled) => {
                map[*filled..][..more.len()].copy_from_slice(more);
                *filled += more.len();
            }
        }
    }

    fn reserve(&mut self, total: usize) {
        let capacity = total.next_power_of_two();
        match &mut self.0 {
            Allocation::Mapped(map, _) if total <= map.len() => return,
            Allocation::Mapped(..) => {}
            Allocation::Heap(bytes, claim) => {
                if total < LARGE_BYTES || total <= bytes.capacity() {
                    return;
                }
                if claim.set(capacity) {
                    return bytes.reserve_exact(capacity - bytes.len());
                }
            }
        }
        self.0 = match map(capacity) {
            Some(mut map) => {
                map[..self.len()].copy_from_slice(self);
                Allocation::Mapped(map, self.len())
            }
            // A process may have only so many mappings.
            None => {
                let mut bytes = Vec::with_capacity(capacity);
                bytes.extend_from_slice(self);
                Allocation::Heap(bytes, HeapClaim::default())
            }
        };
    }

    /// Takes all that was gathered, without a copy.
    pub fn take(&mut self) -> Bytes {
        match std::mem::take(self).0 {
            Allocation::Heap(bytes, _) => bytes.into(),
            Allocation::Mapped(map, filled) => Bytes::from_owner(map).slice(..filled),
        }
    }
}

#[cfg(feature = "network")]
fn map(bytes: usize) -> Option<Mapping> {
    let map = Mapping::map_anon(bytes).ok()?;
    // A huge page would take memory for what has not come.
    #[cfg(target_os = "linux")]
    drop(map.advise(memmap2::Advice::NoHugePage));
    Some(map)
}

#[cfg(not(feature = "network"))]
fn map(_: usize) -> Option<Mapping> {
    None
}

impl Deref for Spool {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Allocation::Heap(bytes, _) => bytes,
            Allocation::Mapped(map, filled) => &map[..*filled],
        }
    }
}
