//! Files that are read whole and replaced in one step. Numbers are little-endian.
//!
//! ```text
//! magic:8  version:4  body  crc32-of-all-before:4
//! ```
//!
//! Every later format keeps this frame, so that a flipped bit is never taken for another version.

use std::io;
use std::path::Path;

use bytes::Bytes;

use crate::disk::{folder_of, if_present};
use crate::error::{VERSION, at};
use crate::{Disk, Error};

/// Replaces a file, so that after a loss of power it is the old one or the new one.
pub fn write_file(disk: &dyn Disk, path: &Path, magic: &[u8; 8], body: &[u8]) -> Result<(), Error> {
    let draft = path.with_added_extension("new");
    let write = || -> io::Result<()> {
        let file = disk.create(&draft)?;
        file.write_at(&[&seal(magic, body)], 0)?;
        file.sync_data()?;
        disk.rename(&draft, path)?;
        disk.sync_dir(folder_of(path))
    };
    write().map_err(at(path)).inspect_err(|_| {
        // On a full disk it holds room that is needed. If it stays, the next try replaces it.
        let _ = disk.remove(&draft);
    })
}

/// The body that [`write_file`] was given, if the file exists.
pub fn read_file(disk: &dyn Disk, path: &Path, magic: &[u8; 8]) -> Result<Option<Bytes>, Error> {
    let Some(file) = if_present(disk.open(path)).map_err(at(path))? else {
        return Ok(None);
    };
    let read = || -> io::Result<Bytes> {
        let size = usize::try_from(file.size()?).map_err(io::Error::other)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size)?;
        bytes.resize(size, 0);
        let count = file.read_at(&mut bytes, 0)?;
        Ok(Bytes::from(bytes).slice(..count))
    };
    let bytes = read().map_err(at(path))?;
    Ok(Some(bytes.slice_ref(unseal(path, magic, &bytes)?)))
}

pub(crate) fn seal(magic: &[u8; 8], body: &[u8]) -> Vec<u8> {
    let mut bytes = [magic, &VERSION.to_le_bytes()[..], body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub(crate) fn unseal<'a>(path: &Path, magic: &[u8; 8], bytes: &'a [u8]) -> Result<&'a [u8], Error> {
    let parts = checked(bytes).and_then(|bytes| bytes.strip_prefix(magic)?.split_first_chunk());
    let path = || path.to_owned();
    match parts.map(|(version, body)| (u32::from_le_bytes(*version), body)) {
        Some((VERSION, body)) => Ok(body),
        Some((version, _)) => Err(Error::Version {
            path: path(),
            version,
        }),
        None => Err(Error::Corrupt { path: path() }),
    }
}

/// What comes before a final checksum, if that is right.
pub(crate) fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (covered, sum) = bytes.split_last_chunk()?;
    (crc32fast::hash(covered).to_le_bytes() == *sum).then_some(covered)
}
