//! The file from which a replica starts. It is written twice, so that damage to one copy is mended
//! without a peer.
//!
//! ```text
//! checkpoint = raft-mark blob(ledger) list(topic partition blob(log-mark)) list(first-key last-key)
//! ```

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use bytes::Bytes;
use trefoil_log::{Disk, Error as LogError, copy_file, read_file, wire_struct, write_file};

use super::tombstones::Tombstones;
use crate::Partition;
use trefoil_log::codec::{WireReader, WireWriter};

const MAGIC: &[u8; 8] = b"TRFLSHRD";
/// In the order of writing, so the first is never the older.
const COPIES: [&str; 2] = ["checkpoint", "checkpoint-copy"];

#[derive(Debug, Default)]
pub(super) struct Checkpoint {
    /// Where Raft's log goes on.
    pub mark: Bytes,
    pub ledger: Bytes,
    pub logs: BTreeMap<Partition, Bytes>,
    /// The topics whose logs are left out.
    pub deleted: Tombstones,
}

wire_struct!(Checkpoint: mark, ledger, logs, deleted);

impl Checkpoint {
    /// Blocks.
    pub fn store(&self, disk: &dyn Disk, folder: &Path) -> Result<(), LogError> {
        let body = WireWriter::default().put(self).join();
        COPIES
            .iter()
            .try_for_each(|name| write_file(disk, &folder.join(name), MAGIC, &body))
    }

    /// Comes before the removal of the logs, so that it never speaks of logs that are gone. Blocks.
    pub fn remove(disk: &dyn Disk, folder: &Path) -> io::Result<()> {
        COPIES
            .iter()
            .try_for_each(|name| disk.remove(&folder.join(name)))?;
        match disk.sync_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            synced => synced,
        }
    }

    /// With the format of its ledger and its logs' marks. `None` if there has never been one. Blocks.
    pub fn load(disk: &dyn Disk, folder: &Path) -> Result<Option<(u32, Self)>, LogError> {
        let paths = COPIES.map(|name| folder.join(name));
        let [first, second] = paths.each_ref().map(|path| read_file(disk, path, MAGIC));
        let (body, other, path) = match (first, second) {
            (Ok(Some(body)), other) => (body, other, &paths[1]),
            (other, Ok(Some(body))) => (body, other, &paths[0]),
            (Err(error), _) | (_, Err(error)) => return Err(error),
            (Ok(None), Ok(None)) => return Ok(None),
        };
        if let Err(error) = &other {
            tracing::warn!("{error}; its copy is used");
        }
        if other.ok().flatten().as_ref() != Some(&body)
            && let Err(error) = copy_file(disk, path, MAGIC, &body)
        {
            // A stale copy must not be taken for the checkpoint later.
            tracing::warn!("{error}");
            disk.remove(path).map_err(|_| error)?;
        }
        let corrupt = || LogError::Corrupt {
            path: paths[0].clone(),
        };
        WireReader::new(body.1)
            .last()
            .map(|it| Some((body.0, it)))
            .ok_or_else(corrupt)
    }
}
