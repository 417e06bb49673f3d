//! Keeps the large pieces of entries out of the write-ahead log, in each group's bulk files.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use openraft::EntryPayload;
use parking_lot::Mutex;
use trefoil_log::{Bulk, Disk, Extent};

use super::format::{WalChange, WalRecord};
use crate::consensus::types::{LogEntry, Proposal, weight};
use crate::consensus::{GroupId, LargePiece};

/// The folder beside the write-ahead log's, which has one for each group.
pub(crate) const BULK: &str = "bulk";
/// Each file costs a sync. With more in one batch, only those that get this much are written.
const FEW_FILES: usize = 32;
const WORTH_A_SYNC: usize = 256 << 10;

/// An entry's large pieces that are in bulk files, by their positions.
pub(super) type EntryExtents = Vec<(u32, Extent)>;

/// All of this blocks.
pub(super) struct BulkFolders {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    open: Mutex<BTreeMap<GroupId, Bulk>>,
}

fn command(entry: &LogEntry) -> Option<&Proposal> {
    match &entry.payload {
        EntryPayload::Normal(command) => Some(command),
        _ => None,
    }
}

fn large_pieces(entry: &LogEntry) -> impl Iterator<Item = (&LargePiece, &Bytes)> {
    let command = command(entry).into_iter();
    command
        .flat_map(|it| (it.large.iter()).map(|large| (large, &it.pieces[large.position as usize])))
}

/// The [`weight`] of a change's whole entry, and how much of that its large pieces are.
pub(super) fn weights(change: &WalChange) -> (usize, usize) {
    let elsewhere = match change {
        WalChange::Referring(_, extents) => extents.iter().map(|(_, it)| it.length as usize).sum(),
        _ => 0,
    };
    change.entry().map_or((0, 0), |entry| {
        let large: usize = large_pieces(entry).map(|(_, bytes)| bytes.len()).sum();
        (weight(entry) + elsewhere, large + elsewhere)
    })
}

/// The change that writes an entry, but for the pieces that are in these extents.
pub(super) fn referring(mut entry: LogEntry, extents: &EntryExtents) -> WalChange {
    let (EntryPayload::Normal(command), [_, ..]) = (&mut entry.payload, &extents[..]) else {
        return WalChange::Entry(entry);
    };
    for (position, _) in extents {
        command.pieces[*position as usize] = Bytes::new();
    }
    WalChange::Referring(
        entry,
        extents.iter().map(|(at, it)| (*at, it.id())).collect(),
    )
}

/// Reads those pieces back. `None` if one is damaged.
pub(super) fn whole(mut entry: LogEntry, extents: &EntryExtents) -> io::Result<Option<LogEntry>> {
    if let EntryPayload::Normal(command) = &mut entry.payload {
        for (position, extent) in extents {
            match (command.pieces.get_mut(*position as usize), extent.read()?) {
                (Some(piece), Some(bytes)) => *piece = bytes,
                _ => return Ok(None),
            }
        }
    }
    Ok(Some(entry))
}

impl BulkFolders {
    pub fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        let open = Mutex::default();
        Self { disk, path, open }
    }

    pub fn of(&self, group: GroupId) -> io::Result<Bulk> {
        let mut open = self.open.lock();
        if let Some(bulk) = open.get(&group) {
            return Ok(bulk.clone());
        }
        let bulk = Bulk::open(self.disk.clone(), self.path.join(group.to_string()))?;
        Ok(open.entry(group).or_insert(bulk).clone())
    }

    /// Takes hold of what a record refers to.
    pub fn pin(&self, record: &WalRecord) -> io::Result<EntryExtents> {
        let WalChange::Referring(_, extents) = &record.change else {
            return Ok(Vec::new());
        };
        let bulk = self.of(record.group)?;
        Ok(extents.iter().map(|&(at, id)| (at, bulk.pin(id))).collect())
    }

    /// Writes and syncs the large pieces of these records, which then refer to them. It can be
    /// repeated after a failure.
    pub fn write(&self, mut records: Vec<(&mut WalRecord, &mut EntryExtents)>) -> io::Result<()> {
        let (mut sizes, mut pieces) = (BTreeMap::<_, usize>::new(), Vec::new());
        for (index, (record, _)) in records.iter().enumerate() {
            if let WalChange::Entry(entry) = &record.change {
                for (large, bytes) in large_pieces(entry) {
                    *sizes.entry(large.owner).or_default() += bytes.len();
                    pieces.push((record.group, index, *large, bytes.clone()));
                }
            }
        }
        pieces.retain(|(.., it, _)| sizes.len() <= FEW_FILES || sizes[&it.owner] >= WORTH_A_SYNC);
        pieces.sort_by_key(|(group, ..)| *group);
        for pieces in pieces.chunk_by(|a, b| a.0 == b.0) {
            let all = Vec::from_iter(pieces.iter().map(|(.., it, bytes)| (it.owner, &bytes[..])));
            let written = self.of(pieces[0].0)?.write(&all)?;
            for ((_, index, large, _), extent) in pieces.iter().zip(written) {
                records[*index].1.push((large.position, extent));
            }
            for (record, extents) in &mut records {
                if let (WalChange::Entry(entry), [_, ..]) = (&record.change, &extents[..]) {
                    record.change = referring(entry.clone(), extents);
                }
            }
        }
        Ok(())
    }
}
