//! What can go wrong with files.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The format of every file that this release writes.
pub const FORMAT: u32 = 2;

/// Its text is one sentence for an operator.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The disk refused. The request may be repeated.
    #[error("cannot use {path:?}: {source}")]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// Unsynced messages may be lost, so the log has to be opened again at its last stored mark.
    #[error("cannot sync {path:?}: {source}")]
    SyncFailed {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// Messages cannot be read until they are repaired.
    #[error("{path:?} is damaged from offset {} to {}", offsets.start, offsets.end)]
    Damaged {
        /// The segment.
        path: PathBuf,
        /// It begins with the first batch that is lost, and ends where reading can go on.
        offsets: Range<u64>,
    },
    /// A small file fails its checksum, or is of another kind.
    #[error("{path:?} is damaged, or is not a file of Trefoil's")]
    Corrupt {
        /// The file.
        path: PathBuf,
    },
    /// Another release wrote the file.
    #[error(
        "{path:?} has format {version}, but this release of Trefoil reads up to format {FORMAT}"
    )]
    Version {
        /// The file.
        path: PathBuf,
        /// Its format.
        version: u32,
    },
    /// A batch does not fit where it is to go.
    #[error("a batch at offset {offset} does not fit the log at offset {expected}")]
    Misplaced {
        /// That of the batch.
        offset: u64,
        /// Where the log has room for a batch.
        expected: u64,
    },
}

impl Error {
    pub(crate) fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Io { source, .. } | Self::SyncFailed { source, .. } => source.kind(),
            _ => io::ErrorKind::InvalidData,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}

/// Names the file in the system's error.
pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Io {
        path: path.to_owned(),
        source,
    }
}
