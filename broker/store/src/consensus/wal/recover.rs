//! Reads the write-ahead log at start, and tells a torn tail from damage.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use trefoil_log::{Disk, File};

use super::bulk::BulkFolders;
use super::files::{LIVE, LogFile, SPARE, WalFiles, path_of};
use super::format::{
    BATCH_HEADER, Header, OLD_SECTOR, RecordSpan, WalRecord, batch_length, take_record,
};
use super::index::{Location, WalIndex};
use super::writer::WalJob;

/// The only safe cure, since a store that forgot what it acknowledged must not vote.
pub(super) const CURE: &str =
    "move the data folder away, and this broker will join as a new one and copy from the others";

fn damaged(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{what}; {CURE}"))
}

/// What a start finds.
pub(super) struct Recovered {
    pub index: WalIndex,
    pub files: WalFiles,
    /// The records of the last batch, which have to be written again before any other.
    pub last_batch: Vec<WalJob>,
}

pub(super) fn recover(
    disk: Arc<dyn Disk>,
    folder: &Path,
    bulk: &BulkFolders,
) -> Result<Recovered, String> {
    let at = |path: &Path, error: io::Error| {
        format!(
            "cannot open the write-ahead log {}: {error}",
            path.display()
        )
    };
    let numbers = list(&*disk, folder).map_err(|error| at(folder, error))?;
    let path = |number| path_of(folder, number, LIVE);
    let mut all = Vec::new();
    for &number in &numbers {
        all.push(open(&*disk, &path(number), number).map_err(|error| at(&path(number), error))?);
    }
    let (mut replay, mut files) = (
        WalReplay {
            bulk,
            index: WalIndex::default(),
            last: None,
        },
        BTreeMap::new(),
    );
    for (position, (header, file)) in all.iter().enumerate() {
        let (number, next) = (header.number, all.get(position + 1).map(|(next, _)| next));
        let end = match next {
            Some(next) if next.number != number + 1 => Err(damaged("the file after it is missing")),
            _ => replay.file(header, &**file, next.map(|it| it.previous_end)),
        };
        let (file, salt, end) = (
            file.clone(),
            header.salt,
            end.map_err(|error| at(&path(number), error))?,
        );
        files.insert(number, LogFile { file, salt, end });
        if next.is_none() && header.version == 1 {
            renew_emptied(&mut replay.index);
        }
    }
    let WalReplay {
        mut index, last, ..
    } = replay;
    let (restated_from, mut last_batch) = last.unzip();
    let released = WalJob::Release(std::mem::take(&mut index.released));
    last_batch
        .iter_mut()
        .zip([released])
        .for_each(|(jobs, released)| jobs.push(released));
    let heads = index.groups.iter().map(|(group, log)| (*group, log.head));
    Ok(Recovered {
        files: WalFiles::new(disk, folder.into(), files, heads.collect(), restated_from),
        index,
        last_batch: last_batch.unwrap_or_default(),
    })
}

/// Format 1 did not count generations, but a replica that it emptied shows by a vote without a log.
/// The next file restates the result, and until then every start comes to the same one.
fn renew_emptied(index: &mut WalIndex) {
    for log in index.groups.values_mut() {
        // A founder may vote in the first election before it has a log.
        let has_run = (log.head.vote).is_some_and(|vote| vote.committed || vote.leader_id.term > 1);
        if has_run && log.slots.is_empty() && log.head.purged.is_none() {
            log.head.generation = 1;
        }
    }
}

fn list(disk: &dyn Disk, folder: &Path) -> io::Result<Vec<u64>> {
    trefoil_log::create_dir_synced(disk, folder)?;
    let mut numbers = Vec::new();
    for name in disk.list(folder)? {
        if name.ends_with(SPARE) {
            disk.remove(&folder.join(name))?;
        } else if let Some(Ok(number)) = name.strip_suffix(LIVE).map(str::parse) {
            numbers.push(number);
        }
    }
    disk.sync_dir(folder)?;
    numbers.sort_unstable();
    Ok(numbers)
}

/// Short at the end of the file.
pub(super) fn read(file: &dyn File, position: u64, length: usize) -> io::Result<Bytes> {
    let mut buffer = vec![0; length];
    let count = file.read_at(&mut buffer, position)?;
    buffer.truncate(count);
    Ok(buffer.into())
}

fn open(disk: &dyn Disk, path: &Path, number: u64) -> io::Result<(Header, Arc<dyn File>)> {
    let file = disk.open(path)?;
    let header =
        Header::decode(&read(&*file, 0, OLD_SECTOR as usize)?).map_err(io::Error::other)?;
    match header.number == number {
        true => Ok((header, file)),
        false => Err(damaged("it has been renamed")),
    }
}

struct WalReplay<'a> {
    bulk: &'a BulkFolders,
    index: WalIndex,
    /// The last batch and where it begins, unless it is its file's first, which was synced before
    /// that file had its name.
    last: Option<(u64, Vec<WalJob>)>,
}

impl WalReplay<'_> {
    /// Applies a file's batches, up to the end that the next file gives. Answers with that end.
    fn file(
        &mut self,
        header: &Header,
        file: &dyn File,
        known_end: Option<u64>,
    ) -> io::Result<u64> {
        let size = usize::try_from(file.size()?).map_err(io::Error::other)?;
        let (bytes, sector) = (read(file, 0, size)?, header.sector());
        let mut end = sector;
        while Some(end) != known_end
            && let Some((records, next)) = parse_batch(header.salt, &bytes, end)
        {
            let mut jobs = Vec::new();
            self.index.released.clear();
            for (record, span) in records {
                let (serial, extents) = (self.index.apply(&record), self.bulk.pin(&record)?);
                let place = Location {
                    file: header.number,
                    span,
                };
                self.index.place(&record, serial, place, extents.clone());
                jobs.push(WalJob::Write {
                    record,
                    serial,
                    extents,
                });
            }
            self.last = (end > sector).then_some((end, jobs));
            end = next.next_multiple_of(sector);
        }
        // Cached entries would keep all of the file in memory.
        self.index.shrink_cache(0);
        let mut later = (end + sector..bytes.len() as u64).step_by(sector as usize);
        let starts_batch = |at: u64| batch_length(header.salt, at, &bytes[at as usize..]).is_some();
        if end == sector || known_end.map_or_else(|| later.any(starts_batch), |known| known != end)
        {
            return Err(damaged(format_args!("it is damaged at byte {end}")));
        }
        Ok(end)
    }
}

/// The records of the batch at `start` if all are sound, and where they end.
pub(super) fn parse_batch(
    salt: u32,
    file: &Bytes,
    start: u64,
) -> Option<(Vec<(WalRecord, RecordSpan)>, u64)> {
    let length = batch_length(salt, start, file.get(start as usize..)?)?;
    let first = start + BATCH_HEADER as u64;
    let end = first
        .checked_add(length)
        .filter(|end| *end <= file.len() as u64)?;
    let mut rest = file.slice(first as usize..end as usize);
    let mut records = Vec::new();
    while !rest.is_empty() {
        let before = rest.len();
        let record = take_record(salt, &mut rest)?;
        let span = RecordSpan {
            position: end - before as u64,
            length: (before - rest.len()) as u32,
        };
        records.push((record, span));
    }
    Some((records, end))
}
