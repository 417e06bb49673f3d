//! The file of a unix socket: taken over only from the dead, and removed at the end.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

const LOCK_TRIES: usize = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// A socket's file. The first of its clones to be dropped removes it.
#[derive(Clone)]
pub struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
    removal: Arc<Once>,
}

/// Listens at `path`, in place of a socket on which nobody listens any more.
pub async fn bind(path: &Path) -> io::Result<(SocketFile, UnixListener)> {
    // The program may change its working directory before the file is removed.
    let absolute = std::path::absolute(path)?;
    let _turn = lock_folder(&absolute).await;
    let listener = match UnixListener::bind(path) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            remove_stale(path).await?;
            UnixListener::bind(path)
        }
        bound => bound,
    };
    let file = |listener| {
        let file = SocketFile {
            identity: identity(&absolute)?,
            path: absolute,
            removal: Arc::new(Once::new()),
        };
        Ok((file, listener))
    };
    listener.map_err(explain).and_then(file)
}

/// Keeps two brokers that start together from each taking the other's socket for stale. A folder
/// that cannot be locked is used all the same.
async fn lock_folder(path: &Path) -> Option<File> {
    let folder = path.parent().filter(|folder| folder.is_dir())?;
    let folder = File::open(folder).ok()?;
    for _ in 0..LOCK_TRIES {
        match folder.try_lock() {
            Ok(()) => return Some(folder),
            Err(TryLockError::WouldBlock) => sleep(LOCK_PAUSE).await,
            Err(TryLockError::Error(_)) => break,
        }
    }
    None
}

async fn remove_stale(path: &Path) -> io::Result<()> {
    if !fs::symlink_metadata(path)?.file_type().is_socket() {
        let cause = "it exists and is not a socket";
        return Err(io::Error::new(ErrorKind::AlreadyExists, cause));
    }
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        // A listener whose backlog is full is alive too.
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => {
            let cause = "a running program is listening there";
            Err(io::Error::new(ErrorKind::AddrInUse, cause))
        }
    }
}

fn explain(error: io::Error) -> io::Error {
    let cause = match error.kind() {
        ErrorKind::NotFound => "its folder does not exist",
        ErrorKind::InvalidInput => "the path of a socket has at most about 100 bytes, and no NUL",
        _ => return error,
    };
    io::Error::new(error.kind(), cause)
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        self.removal.call_once(|| {
            // Someone may have put another file there.
            if identity(&self.path).is_ok_and(|found| found == self.identity) {
                // A file that stays is stale, and the next broker replaces it.
                let _ = fs::remove_file(&self.path);
            }
        });
    }
}
