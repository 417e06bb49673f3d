//! The one way to files, so that a simulation can stand in for the file system.

#[cfg(all(target_os = "linux", feature = "direct"))]
mod direct;
mod real;
#[cfg(any(test, feature = "sim"))]
mod sim;
#[cfg(target_os = "linux")]
mod syncfs;

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use real::RealDisk;
#[cfg(any(test, feature = "sim"))]
pub use sim::SimDisk;

/// A loss of power may destroy all of a sector that is being written, so none is written again
/// while it holds anything that is relied on.
pub const SECTOR: u64 = 4096;

/// Holds a folder until it is dropped.
pub type Lock = Box<dyn Debug + Send + Sync>;

/// A file system. A change of a folder survives a loss of power only once that folder is synced.
pub trait Disk: Debug + Send + Sync + 'static {
    /// Opens a file that exists, to read and write.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Makes a private file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Gives a file or folder another name, replacing any file that has it.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, if it is there.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Removes a folder with all in it, if it is there.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;

    /// The names in a folder, sorted.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Makes a private folder and its parents, unless they are there.
    fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// Closes a folder that is there to all but its owner.
    fn make_private(&self, _dir: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Makes the names in a folder last.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Opens the file system that holds `dir`, if this system can sync all of it and say what failed.
    fn file_system(&self, dir: &Path) -> Option<Box<dyn FileSystem>>;

    /// The room on the file system that holds `dir`, if this system can tell.
    fn room(&self, dir: &Path) -> Option<DiskSpace>;

    /// Locks a folder through the file `lock` in it. Fails as `WouldBlock` if it is held.
    fn lock(&self, dir: &Path) -> io::Result<Lock>;
}

/// A whole file system, opened.
pub trait FileSystem: Debug + Send {
    /// Makes everything last. It fails, once, if any file has lost a write since this was opened.
    ///
    /// A loss from before that may have been reported to somebody else instead, so this has to be
    /// opened ahead of the writes that it is to vouch for.
    fn sync(&mut self) -> io::Result<()>;
}

/// A file system's size, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DiskSpace {
    /// What an ordinary user may still fill.
    pub free: u64,
    /// Used or not.
    pub total: u64,
}

/// An open file.
pub trait File: Debug + Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Fills `buffer`, and falls short only at the end of the file.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;

    /// Writes the pieces one after another. After an error, some may have been written.
    fn write_at(&self, pieces: &[&[u8]], position: u64) -> io::Result<()>;

    /// As [`Self::write_at`], for bytes that will not be read soon: the whole sectors among them
    /// may go past the system's cache. They still need a sync.
    fn write_uncached(&self, pieces: &[&[u8]], position: u64) -> io::Result<()> {
        self.write_at(pieces, position)
    }

    /// Cuts it, or fills it up with zeros.
    fn set_len(&self, length: u64) -> io::Result<()>;

    /// Gives back the room of bytes that are no longer needed, where the file system can.
    fn discard(&self, range: Range<u64>) -> io::Result<()>;

    /// Makes its contents last. A failure loses what was unsynced, even if a repeat succeeds.
    fn sync_data(&self) -> io::Result<()>;
}

/// Makes a folder and its parents so that they survive a loss of power.
pub fn create_dir_synced(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    disk.create_dir(path)?;
    // An earlier run may have made any of them and died before syncing.
    for (height, made) in path.ancestors().enumerate() {
        if made.file_name().is_some() {
            let synced = disk.sync_dir(folder_of(made));
            // Further up are folders of others, which may be unreadable or mounted read-only.
            let is_foreign = |error: &io::Error| {
                use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
                let kind = error.kind();
                kind == PermissionDenied
                    || height > 0 && matches!(kind, InvalidInput | ReadOnlyFilesystem)
            };
            match synced {
                Err(error) if is_foreign(&error) => break,
                other => other?,
            }
        }
    }
    Ok(())
}

/// The folder in which `path` has its name.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Turns "not found" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
