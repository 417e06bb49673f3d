//! Reads the write-ahead log at start, and tells a torn tail from damage.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use trefoil_log::{Disk, File};

use super::files::{LIVE, LogFile, SPARE, WalFiles, path_of};
use super::format::{BATCH_HEADER, Header, SECTOR, Span, WalRecord, batch_length, take_record};
use super::index::{Location, WalIndex};

/// The only safe cure, since a store that forgot what it acknowledged must not vote.
pub(super) const CURE: &str =
    "move the data folder away, and this broker will join as a new one and copy from the others";

fn damaged(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{what}; {CURE}"))
}

pub(super) fn recover(disk: Arc<dyn Disk>, folder: &Path) -> Result<(WalIndex, WalFiles), String> {
    let at = |path: &Path, error: io::Error| {
        format!(
            "cannot open the write-ahead log {}: {error}",
            path.display()
        )
    };
    let numbers = list(&*disk, folder).map_err(|error| at(folder, error))?;
    let (mut index, mut open) = (WalIndex::default(), BTreeMap::<u64, LogFile>::new());
    for &number in &numbers {
        let path = path_of(folder, number, LIVE);
        let is_newest = Some(&number) == numbers.last();
        let (header, file) = replay(&*disk, &path, number, is_newest, &mut index)
            .map_err(|error| at(&path, error))?;
        if let Some((&previous, before)) = open.last_key_value() {
            let fault = |what| Err(at(&path_of(folder, previous, LIVE), damaged(what)));
            if previous + 1 != number {
                return fault("the file after it is missing".to_owned());
            }
            if before.end != header.previous_end {
                return fault(format!("it is damaged at byte {}", before.end));
            }
        }
        open.insert(number, file);
        if is_newest && header.version == 1 {
            renew_emptied(&mut index);
        }
    }
    let heads = index.groups.iter().map(|(group, log)| (*group, log.head));
    let heads = heads.collect();
    Ok((index, WalFiles::new(disk, folder.into(), open, heads)))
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

fn replay(
    disk: &dyn Disk,
    path: &Path,
    number: u64,
    is_newest: bool,
    index: &mut WalIndex,
) -> io::Result<(Header, LogFile)> {
    let file = disk.open(path)?;
    let size = usize::try_from(file.size()?).map_err(io::Error::other)?;
    let bytes = read(&*file, 0, size)?;
    let header = Header::decode(&bytes).map_err(io::Error::other)?;
    if header.number != number {
        return Err(damaged("it has been renamed"));
    }
    let (mut last, mut end) = (SECTOR, SECTOR);
    while let Some((records, next)) = parse_batch(header.salt, &bytes, end) {
        for (record, span) in records {
            let serial = index.apply(&record);
            index.place(&record, serial, Location { file: number, span });
        }
        (last, end) = (end, next);
    }
    // Cached entries would keep all of the file in memory.
    index.shrink_cache(0);
    let mut later = (end + SECTOR..bytes.len() as u64).step_by(SECTOR as usize);
    let starts_batch = |at: u64| batch_length(header.salt, at, &bytes[at as usize..]).is_some();
    if end == SECTOR || later.any(starts_batch) {
        return Err(damaged(format_args!("it is damaged at byte {end}")));
    }
    if is_newest {
        // The last batch counts from now on, though its sync may have failed or never begun.
        file.write_at(
            &[&bytes[last as usize..bytes.len().min(end as usize)]],
            last,
        )?;
        file.sync_data()?;
    }
    let salt = header.salt;
    Ok((header, LogFile { file, salt, end }))
}

/// The records of the batch at `start` if all are sound, and where the next batch starts.
pub(super) fn parse_batch(
    salt: u32,
    file: &Bytes,
    start: u64,
) -> Option<(Vec<(WalRecord, Span)>, u64)> {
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
        let span = Span {
            position: end - before as u64,
            length: (before - rest.len()) as u32,
        };
        records.push((record, span));
    }
    Some((records, end.next_multiple_of(SECTOR)))
}
