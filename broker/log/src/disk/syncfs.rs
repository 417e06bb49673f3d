//! Syncing a whole file system, on Linux.
//!
//! The kernel counts a file system's failed writes, and `syncfs` fails if that count has risen since
//! its descriptor was opened or last used. A new descriptor hears of an earlier failure only if no
//! other has heard of it yet.

use std::path::Path;
use std::{fs, io};

use super::FileSystem;

/// Before this release, `syncfs` reports no failed write.
const FIRST_KERNEL: (u32, u32) = (5, 8);
/// Overlays and FUSE pass writes on to another file system, whose failures they do not count.
const PASSING_ON: [u64; 2] = [0x794c_7630, 0x6573_5546];

#[derive(Debug)]
pub struct Mount(fs::File);

impl Mount {
    pub fn open(dir: &Path) -> Option<Self> {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
        let folder = fs::File::open(dir).ok()?;
        let kind = rustix::fs::fstatfs(&folder).ok()?.f_type as u64;
        (version(&release)? >= FIRST_KERNEL && !PASSING_ON.contains(&kind)).then_some(Self(folder))
    }
}

fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|it: char| !it.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

impl FileSystem for Mount {
    fn sync(&mut self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(&self.0)?)
    }
}
