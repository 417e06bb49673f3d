//! Writes that go past the page cache, on Linux.
//!
//! A log is written once and seldom read, and finding fresh pages for it costs several times what
//! the write does. Where the file system refuses this, the caller writes as usual.

use std::fs;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use memmap2::{Advice, MmapMut};
use parking_lot::Mutex;
use rustix::fd::AsRawFd;
use rustix::fs::OFlags;

/// One huge page. The kernel pins it in one step and hands the device one piece, which is much
/// quicker than the same bytes in scattered pages.
const BUFFER_BYTES: usize = 2 << 20;
const MAX_IDLE_BUFFERS: usize = 4;

/// Shared by all threads, since a huge page is resident in full however little of it is used.
static IDLE_BUFFERS: Mutex<Vec<AlignedBuffer>> = Mutex::new(Vec::new());

/// Twice the size, so that an aligned part fits. The rest is never touched.
struct AlignedBuffer(MmapMut);

impl AlignedBuffer {
    fn take() -> io::Result<Self> {
        if let Some(idle) = IDLE_BUFFERS.lock().pop() {
            return Ok(idle);
        }
        let memory = MmapMut::map_anon(2 * BUFFER_BYTES)?;
        // Ordinary pages work too.
        memory.advise(Advice::HugePage).ok();
        Ok(Self(memory))
    }

    fn aligned(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().addr().wrapping_neg() % BUFFER_BYTES;
        &mut self.0[start..][..BUFFER_BYTES]
    }

    fn give_back(self) {
        let mut idle = IDLE_BUFFERS.lock();
        if idle.len() < MAX_IDLE_BUFFERS {
            idle.push(self);
        }
    }
}

/// Opens the same file again, whatever its name is by now.
pub(super) fn reopen(file: &fs::File) -> Option<fs::File> {
    let mut options = fs::OpenOptions::new();
    options
        .write(true)
        .custom_flags(OFlags::DIRECT.bits() as i32);
    options
        .open(format!("/proc/self/fd/{}", file.as_raw_fd()))
        .ok()
}

/// The position and the length must be aligned as the device needs, or this is `InvalidInput`.
pub(super) fn write(file: &fs::File, pieces: &[&[u8]], position: u64) -> io::Result<()> {
    let mut buffer = AlignedBuffer::take()?;
    let outcome = write_through(buffer.aligned(), file, pieces, position);
    buffer.give_back();
    outcome
}

fn write_through(
    buffer: &mut [u8],
    file: &fs::File,
    pieces: &[&[u8]],
    mut position: u64,
) -> io::Result<()> {
    let mut filled = 0;
    for mut piece in pieces.iter().copied() {
        while let Some(part @ [_, ..]) = piece.split_off(..piece.len().min(buffer.len() - filled)) {
            buffer[filled..][..part.len()].copy_from_slice(part);
            filled += part.len();
            if filled == buffer.len() {
                file.write_all_at(buffer, position)?;
                (position, filled) = (position + filled as u64, 0);
            }
        }
    }
    file.write_all_at(&buffer[..filled], position)
}

/// The parts of `pieces` that lie in this range of their bytes.
pub(super) fn slice<'a>(pieces: &[&'a [u8]], range: std::ops::Range<usize>) -> Vec<&'a [u8]> {
    let mut start = 0;
    let part = |piece: &&'a [u8]| {
        let within = |at: usize| at.saturating_sub(start).min(piece.len());
        let part = &piece[within(range.start)..within(range.end)];
        start += piece.len();
        part
    };
    Vec::from_iter(pieces.iter().map(part).filter(|part| !part.is_empty()))
}
