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
use crate::error::{FORMAT, at};
use crate::{Disk, Error};

/// Replaces a file, so that after a loss of power it is the old one or the new one.
pub fn write_file(disk: &dyn Disk, path: &Path, magic: &[u8; 8], body: &[u8]) -> Result<(), Error> {
    replace(disk, path, &seal(magic, body))
}

/// Likewise with what [`read_file`] gave, which keeps its format.
pub fn copy_file(
    disk: &dyn Disk,
    path: &Path,
    magic: &[u8; 8],
    (format, body): &(u32, Bytes),
) -> Result<(), Error> {
    replace(disk, path, &seal_as(*format, magic, body))
}

fn replace(disk: &dyn Disk, path: &Path, sealed: &[u8]) -> Result<(), Error> {
    let draft = path.with_added_extension("new");
    let write = || -> io::Result<()> {
        let file = disk.create(&draft)?;
        file.write_at(&[sealed], 0)?;
        file.sync_data()?;
        disk.rename(&draft, path)?;
        disk.sync_dir(folder_of(path))
    };
    write().map_err(at(path)).inspect_err(|_| {
        // On a full disk it holds room that is needed. If it stays, the next try replaces it.
        let _ = disk.remove(&draft);
    })
}

/// The format of a file that exists, and the body that [`write_file`] was given.
pub fn read_file(
    disk: &dyn Disk,
    path: &Path,
    magic: &[u8; 8],
) -> Result<Option<(u32, Bytes)>, Error> {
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
    let (format, body) = unseal(path, magic, &bytes)?;
    Ok(Some((format, bytes.slice_ref(body))))
}

pub(crate) fn seal(magic: &[u8; 8], body: &[u8]) -> Vec<u8> {
    seal_as(FORMAT, magic, body)
}

fn seal_as(format: u32, magic: &[u8; 8], body: &[u8]) -> Vec<u8> {
    let mut bytes = [magic, &format.to_le_bytes()[..], body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub(crate) fn unseal<'a>(
    path: &Path,
    magic: &[u8; 8],
    bytes: &'a [u8],
) -> Result<(u32, &'a [u8]), Error> {
    let parts = checked(bytes).and_then(|bytes| bytes.strip_prefix(magic)?.split_first_chunk());
    let path = || path.to_owned();
    match parts.map(|(version, body)| (u32::from_le_bytes(*version), body)) {
        Some((format @ 1..=FORMAT, body)) => Ok((format, body)),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{RealDisk, SimDisk, create_dir_synced};

    const MAGIC: &[u8; 8] = b"TREF-TST";

    #[test]
    fn a_loss_of_power_at_any_step_leaves_the_old_body_or_the_new() {
        let path = Path::new("/a/b/file");
        for (seed, steps) in (0..40).flat_map(|seed| (0..7).map(move |steps| (seed, steps))) {
            let disk = SimDisk::new(seed);
            create_dir_synced(&*disk.handle(), folder_of(path)).unwrap();
            write_file(&*disk.handle(), path, MAGIC, b"old").unwrap();
            disk.fail_after(steps);
            let is_written = write_file(&*disk.handle(), path, MAGIC, &[7; 2000]).is_ok();
            disk.lose_power();
            let (_, body) = read_file(&*disk.handle(), path, MAGIC).unwrap().unwrap();
            assert!(body == [7; 2000][..] || body == "old" && !is_written);
        }
    }

    #[test]
    fn every_flipped_bit_is_damage_and_a_later_format_is_named() {
        let (path, sealed) = (Path::new("file"), seal(MAGIC, b"body"));
        for bit in 0..sealed.len() * 8 {
            let mut bytes = sealed.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(
                unseal(path, MAGIC, &bytes),
                Err(Error::Corrupt { .. })
            ));
        }
        assert!(unseal(path, b"TREF-XYZ", &sealed).is_err());
        let mut later = b"TREF-TST\x03\0\0\0".to_vec();
        later.extend(crc32fast::hash(&later).to_le_bytes());
        let refused = unseal(path, MAGIC, &later).unwrap_err().to_string();
        assert!(refused.starts_with("\"file\" has format 3"), "{refused}");
    }

    #[test]
    fn a_real_folder_holds_a_file_and_has_one_lock() {
        let folder = tempfile::tempdir().unwrap();
        let (dir, path) = (folder.path().join("a/b"), folder.path().join("a/b/file"));
        assert_eq!(read_file(&RealDisk, &path, MAGIC).unwrap(), None);
        create_dir_synced(&RealDisk, &dir).unwrap();
        write_file(&RealDisk, &path, MAGIC, b"body").unwrap();
        assert_eq!(
            read_file(&RealDisk, &path, MAGIC).unwrap().unwrap().1,
            "body"
        );
        let lock = RealDisk.lock(&dir).unwrap();
        let refused = RealDisk.lock(&dir).unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::WouldBlock);
        drop(lock);
        RealDisk.lock(&dir).unwrap();
        assert_eq!(RealDisk.list(&dir).unwrap(), ["file", "lock"]);
    }

    #[test]
    fn fuzz_small_files() {
        let sample = [&MAGIC[..], b"\x02\0\0\0some body"].concat();
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &[sample], |bytes| {
            let bytes = [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat();
            let body = unseal(Path::new("file"), MAGIC, &bytes);
            body.inspect(|(format, body)| assert!(*format < FORMAT || seal(MAGIC, body) == bytes))
                .is_ok()
        });
    }
}
