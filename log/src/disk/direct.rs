//! Writes that go past the page cache, on Linux.
//!
//! A log is written once and seldom read, and finding fresh pages for it costs several times what
//! the write does. Where the file system refuses this, the caller writes as usual.

use std::cell::RefCell;
use std::fs;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use rustix::fd::AsRawFd;
use rustix::fs::OFlags;

const PAGE_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 2 << 20;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BUFFER_BYTES + PAGE_BYTES]);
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
pub(super) fn write(file: &fs::File, pieces: &[&[u8]], mut position: u64) -> io::Result<()> {
    BUFFER.with_borrow_mut(|buffer| {
        let start = buffer.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
        let (buffer, mut filled) = (&mut buffer[start..][..BUFFER_BYTES], 0);
        for mut piece in pieces.iter().copied() {
            while let Some(part @ [_, ..]) =
                piece.split_off(..piece.len().min(BUFFER_BYTES - filled))
            {
                buffer[filled..][..part.len()].copy_from_slice(part);
                filled += part.len();
                if filled == BUFFER_BYTES {
                    file.write_all_at(buffer, position)?;
                    (position, filled) = (position + BUFFER_BYTES as u64, 0);
                }
            }
        }
        file.write_all_at(&buffer[..filled], position)
    })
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
    pieces
        .iter()
        .map(part)
        .filter(|part| !part.is_empty())
        .collect()
}
