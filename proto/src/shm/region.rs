//! The mapped memory, behind safe accessors. All of Trefoil's `unsafe` is in this file.
//!
//! ```text
//! 0        Control of the ring to the broker
//! 512      Control of the ring to the client
//! 4096     bytes of the ring to the broker
//! 266240   bytes of the ring to the client
//! ```
//!
//! The peer may write anywhere at any time. So the controls are atomics, and no reference to a
//! ring's bytes is ever made: they are copied out, and only the copy is parsed.

use std::io;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};
use tokio::io::ReadBuf;

use super::invalid;

pub const RING_BYTES: usize = 256 * 1024;
const CONTROLS_BYTES: usize = 4096;
pub const FILE_BYTES: usize = CONTROLS_BYTES + 2 * RING_BYTES;
const _: () = assert!(2 * size_of::<RingHeader>() <= CONTROLS_BYTES);

/// One of the two rings.
#[derive(Clone, Copy)]
pub enum Direction {
    ToBroker,
    ToClient,
}

impl Direction {
    pub fn opposite(self) -> Self {
        match self {
            Self::ToBroker => Self::ToClient,
            Self::ToClient => Self::ToBroker,
        }
    }
}

/// A number with cache lines to itself.
#[derive(derive_more::Deref)]
#[repr(C, align(128))]
pub struct Word(AtomicU64);

/// What a ring's two ends tell each other.
#[repr(C)]
pub struct RingHeader {
    /// How many bytes have ever been written.
    pub written: Word,
    /// How many bytes have ever been read.
    pub read: Word,
    /// Not zero while the reader wants to be woken for bytes.
    pub reader_sleeps: Word,
    /// Not zero while the writer wants to be woken for room.
    pub writer_sleeps: Word,
}

/// Makes a zeroed memory file whose size nobody can change.
pub fn create_file() -> io::Result<OwnedFd> {
    let file = fs::memfd_create("trefoil", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, FILE_BYTES as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// A mapping of `FILE_BYTES`, all of which stay backed by its file.
pub struct Region(MmapRaw);

impl Region {
    /// Maps `file`, unless the peer could shrink it, which would turn an access into SIGBUS.
    pub fn map(file: &OwnedFd) -> io::Result<Self> {
        if !fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(invalid("the shared memory is not sealed"));
        }
        if usize::try_from(fs::fstat(file)?.st_size) != Ok(FILE_BYTES) {
            return Err(invalid("the shared memory has the wrong size"));
        }
        MmapOptions::new().len(FILE_BYTES).map_raw(file).map(Self)
    }

    pub fn control(&self, direction: Direction) -> &RingHeader {
        let controls = self.0.as_mut_ptr().cast::<RingHeader>();
        // SAFETY: The mapping starts on a page and has room for two controls, so this one is
        // aligned and in bounds, and it lives as long as `self`. It holds only atomics and padding,
        // for which any bits are valid and others' writes are allowed.
        unsafe { &*controls.wrapping_add(direction as usize) }
    }

    /// Copies `bytes` into a ring, from `position` on.
    pub fn copy_in(&self, direction: Direction, position: u64, bytes: &[u8]) {
        let mut rest = bytes;
        for (target, length) in self.spans(direction, position, bytes.len()) {
            let (source, later) = rest.split_at(length);
            // SAFETY: `spans` keeps the target inside the writable mapping, and `source` has
            // `length` bytes. They cannot overlap, as no slice of the mapping exists.
            unsafe { ptr::copy_nonoverlapping(source.as_ptr(), target, length) };
            rest = later;
        }
    }

    /// Appends `count` bytes of a ring to `out`, from `position` on.
    pub fn copy_out(&self, direction: Direction, position: u64, count: usize, out: &mut ReadBuf) {
        for (source, length) in self.spans(direction, position, count) {
            // SAFETY: `spans` keeps the source inside the mapping, and the slicing checks that the
            // target, which is private memory, has `length` bytes. The copy initialises exactly
            // those. A peer that writes out of turn changes only which bytes arrive: every value
            // is a valid `u8`, and nothing looks at the source again.
            unsafe {
                let target = &mut out.unfilled_mut()[..length];
                ptr::copy_nonoverlapping(source, target.as_mut_ptr().cast(), length);
                out.assume_init(length);
            }
            out.advance(length);
        }
    }

    /// Where `count` bytes at `position` lie, before and after the wrap. Both are inside the ring.
    fn spans(&self, direction: Direction, position: u64, count: usize) -> [(*mut u8, usize); 2] {
        assert!(count <= RING_BYTES);
        let offset = CONTROLS_BYTES + direction as usize * RING_BYTES;
        let ring = self.0.as_mut_ptr().wrapping_add(offset);
        let start = (position % RING_BYTES as u64) as usize;
        let first = count.min(RING_BYTES - start);
        [(ring.wrapping_add(start), first), (ring, count - first)]
    }
}
