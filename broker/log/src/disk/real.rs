//! The operating system's files.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::{Disk, DiskSpace, File, FileSystem, Lock, if_present};

/// The most that every system takes in one call.
const MAX_PIECES: usize = 1024;

/// The operating system's file system.
#[derive(Debug, Clone, Copy, Default)]
pub struct RealDisk;

#[derive(Debug)]
struct RealFile {
    file: fs::File,
    /// The file opened for writes past the cache, at the first of them.
    #[cfg(all(target_os = "linux", feature = "direct"))]
    bypass: std::sync::OnceLock<Option<fs::File>>,
}

impl RealFile {
    fn shared(file: fs::File) -> Arc<dyn File> {
        Arc::new(Self {
            file,
            #[cfg(all(target_os = "linux", feature = "direct"))]
            bypass: std::sync::OnceLock::new(),
        })
    }
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(RealFile::shared(options().open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let file = options().create(true).truncate(true).open(path)?;
        Ok(RealFile::shared(file))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if_present(fs::remove_file(path)).map(drop)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        if_present(fs::remove_dir_all(path)).map(drop)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(dir)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.sort_unstable();
        Ok(names)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path)
    }

    #[cfg(unix)]
    fn make_private(&self, dir: &Path) -> io::Result<()> {
        use std::os::unix::fs::PermissionsExt;
        const STICKY: u32 = 0o1000;
        // Closing one such as /tmp would break the machine.
        if fs::metadata(dir)?.permissions().mode() & STICKY != 0 {
            return Err(io::Error::other("it is a shared folder"));
        }
        fs::set_permissions(dir, fs::Permissions::from_mode(0o700))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        if cfg!(unix) {
            fs::File::open(dir)?.sync_all()?;
        }
        Ok(())
    }

    #[cfg(target_os = "linux")]
    fn file_system(&self, dir: &Path) -> Option<Box<dyn FileSystem>> {
        Some(Box::new(super::syncfs::Mount::open(dir)?))
    }

    #[cfg(not(target_os = "linux"))]
    fn file_system(&self, _: &Path) -> Option<Box<dyn FileSystem>> {
        None
    }

    #[cfg(unix)]
    fn room(&self, dir: &Path) -> Option<DiskSpace> {
        let system = rustix::fs::statvfs(dir).ok()?;
        Some(DiskSpace {
            free: system.f_bavail.saturating_mul(system.f_frsize),
            total: system.f_blocks.saturating_mul(system.f_frsize),
        })
    }

    #[cfg(not(unix))]
    fn room(&self, _: &Path) -> Option<DiskSpace> {
        None
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        let path = dir.join("lock");
        let file = options().create(true).truncate(false).open(path)?;
        file.try_lock()?;
        Ok(Box::new(file))
    }
}

#[cfg(unix)]
impl RealFile {
    fn read_some(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        std::os::unix::fs::FileExt::read_at(&self.file, buffer, position)
    }

    fn write_some(&self, pieces: &[IoSlice], position: u64) -> io::Result<usize> {
        Ok(rustix::io::pwritev(&self.file, pieces, position)?)
    }
}

#[cfg(windows)]
impl RealFile {
    fn read_some(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        std::os::windows::fs::FileExt::seek_read(&self.file, buffer, position)
    }

    fn write_some(&self, pieces: &[IoSlice], position: u64) -> io::Result<usize> {
        std::os::windows::fs::FileExt::seek_write(&self.file, &pieces[0], position)
    }
}

impl File for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_some(&mut buffer[filled..], position + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&self, pieces: &[&[u8]], mut position: u64) -> io::Result<()> {
        let pieces = pieces.iter().filter(|piece| !piece.is_empty());
        let mut slices: Vec<_> = pieces.map(|piece| IoSlice::new(piece)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match self.write_some(&rest[..rest.len().min(MAX_PIECES)], position) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => {
                    position += count as u64;
                    IoSlice::advance_slices(&mut rest, count);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    #[cfg(all(target_os = "linux", feature = "direct"))]
    fn write_uncached(&self, pieces: &[&[u8]], position: u64) -> io::Result<()> {
        use super::{SECTOR, direct};
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        let start = (position.next_multiple_of(SECTOR) - position) as usize;
        let end = length.saturating_sub(((position + length as u64) % SECTOR) as usize);
        let bypass = self.bypass.get_or_init(|| direct::reopen(&self.file));
        let Some(bypass) = bypass.as_ref().filter(|_| start < end) else {
            return self.write_at(pieces, position);
        };
        let blocks = direct::slice(pieces, start..end);
        match direct::write(bypass, &blocks, position + start as u64) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                return self.write_at(pieces, position);
            }
            outcome => outcome?,
        }
        self.write_at(&direct::slice(pieces, 0..start), position)?;
        self.write_at(&direct::slice(pieces, end..length), position + end as u64)
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    #[cfg(target_os = "linux")]
    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        use rustix::fs::{FallocateFlags, fallocate};
        if range.is_empty() {
            return Ok(());
        }
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match fallocate(&self.file, flags, range.start, range.end - range.start) {
            Err(rustix::io::Errno::OPNOTSUPP | rustix::io::Errno::NOSYS) => Ok(()),
            other => Ok(other?),
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn discard(&self, _: Range<u64>) -> io::Result<()> {
        Ok(())
    }

    fn sync_data(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uncached_writes_of_any_alignment_read_back_whole() {
        let folder = tempfile::tempdir().unwrap();
        let file = RealDisk.create(&folder.path().join("file")).unwrap();
        let (mut rng, mut expected) = (fastrand::Rng::with_seed(1), Vec::new());
        for length in [0, 1, 4095, 4096, 512, 10_000, 5 << 20, 3, 70_000] {
            let mut bytes = vec![0; length];
            rng.fill(&mut bytes);
            let (front, back) = bytes.split_at(length / 3);
            let position = expected.len() as u64;
            file.write_uncached(&[front, &[], back], position).unwrap();
            expected.extend(bytes);
            let mut found = vec![0; expected.len() + 1];
            assert_eq!(file.read_at(&mut found, 0).unwrap(), expected.len());
            assert!(found.starts_with(&expected), "after {length} bytes");
        }
    }

    #[test]
    fn uncached_writes_on_many_threads_keep_their_own_bytes() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for writer in 1..=8 {
                let file = RealDisk.create(&folder.path().join(writer.to_string()));
                scope.spawn(move || {
                    let (file, bytes) = (file.unwrap(), vec![writer; 64 << 10]);
                    let mut found = vec![0; bytes.len()];
                    for position in (0..16).map(|round| round * bytes.len() as u64) {
                        file.write_uncached(&[&bytes], position).unwrap();
                        file.read_at(&mut found, position).unwrap();
                        assert!(found == bytes, "writer {writer} at {position}");
                    }
                });
            }
        });
    }
}
