//! The calls that one process makes to a simulated disk.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::{Mutex, MutexGuard};

use super::losses::LostWrites;
use super::node::{FileContents, Inode, PendingWrite};
use super::{SimDisk, SimMachine};
use crate::disk::{Disk, DiskSpace, File, FileSystem, Lock, folder_of, if_present};

#[derive(Debug, Clone)]
pub struct SimHandle {
    pub disk: SimDisk,
    pub run: u64,
}

struct SimFile {
    handle: SimHandle,
    contents: FileContents,
    heard_losses: Mutex<u64>,
    _open: Arc<()>,
}

#[derive(Debug)]
struct SimFileSystem {
    handle: SimHandle,
    heard_losses: u64,
}

impl SimHandle {
    fn to_read(&self) -> io::Result<MutexGuard<'_, SimMachine>> {
        let mut machine = self.disk.0.lock();
        machine.operations += 1;
        if machine.run != self.run {
            return Err(io::Error::other("the simulated process has been killed"));
        }
        Ok(machine)
    }

    /// For a change that does harm of its own when it fails.
    fn to_write(&self) -> io::Result<MutexGuard<'_, SimMachine>> {
        let mut machine = self.to_read()?;
        if machine.changes_left == Some(0) {
            machine.kill();
            drop(machine);
            return self.to_read();
        }
        machine.changes_left = machine.changes_left.map(|left| left - 1);
        Ok(machine)
    }

    fn to_change(&self) -> io::Result<MutexGuard<'_, SimMachine>> {
        let mut machine = self.to_write()?;
        machine.strike()?;
        Ok(machine)
    }

    fn file(&self, node: Inode) -> io::Result<Arc<dyn File>> {
        let Inode::File(contents) = node else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let mut file = contents.lock();
        let open = file.openers.upgrade().unwrap_or_else(|| {
            // The system may forget all about a file that nobody has open.
            file.losses = LostWrites::default();
            Arc::default()
        });
        file.openers = Arc::downgrade(&open);
        Ok(Arc::new(SimFile {
            handle: self.clone(),
            contents: contents.clone(),
            heard_losses: file.losses.at_opening().into(),
            _open: open,
        }))
    }
}

impl Disk for SimHandle {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.file(self.to_read()?.find(path)?)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let machine = self.to_change()?;
        if let Some(node) = if_present(machine.find(path))? {
            if let Inode::File(contents) = &node {
                contents.lock().change(PendingWrite::Length(0));
            }
            return self.file(node);
        }
        let node = Inode::File(FileContents::default());
        machine.name(&[(path, Some(node.clone()))])?;
        self.file(node)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let machine = self.to_change()?;
        let node = Some(machine.find(from)?);
        if folder_of(from) == folder_of(to) {
            return machine.name(&[(from, None), (to, node)]);
        }
        // A file system's journal never lets both names vanish.
        machine.name(&[(to, node)])?;
        machine.find(folder_of(to))?.sync();
        machine.name(&[(from, None)])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let machine = self.to_change()?;
        match if_present(machine.find(path))? {
            Some(Inode::File(_)) => machine.name(&[(path, None)]),
            Some(Inode::Folder(_)) => Err(io::ErrorKind::IsADirectory.into()),
            None => Ok(()),
        }
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let Some(names) = if_present(self.list(path))? else {
            return Ok(());
        };
        for inner in names.iter().map(|name| path.join(name)) {
            match self.remove(&inner) {
                Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
                    self.remove_dir(&inner)?;
                }
                other => other?,
            }
        }
        self.to_change()?.name(&[(path, None)])
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let folder = self.to_read()?.folder(dir)?;
        Ok(folder.lock().seen.keys().cloned().collect())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let machine = self.to_change()?;
        let mut made = PathBuf::from("/");
        for name in super::names(path) {
            made.push(name);
            if if_present(machine.folder(&made))?.is_none() {
                machine.name(&[(&made, Some(Inode::Folder(Arc::default())))])?;
            }
        }
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let machine = self.to_change()?;
        machine.sync(&Inode::Folder(machine.folder(dir)?));
        Ok(())
    }

    fn file_system(&self, _: &Path) -> Option<Box<dyn FileSystem>> {
        Some(Box::new(SimFileSystem {
            heard_losses: self.to_read().ok()?.losses.at_opening(),
            handle: self.clone(),
        }))
    }

    fn room(&self, _: &Path) -> Option<DiskSpace> {
        let machine = self.to_read().ok()?;
        let total = machine.capacity?;
        let free = total.saturating_sub(machine.used());
        Some(DiskSpace { free, total })
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        let mut machine = self.to_read()?;
        machine.folder(dir)?;
        let holder = machine.locks.entry(dir.to_owned()).or_default();
        if holder.strong_count() > 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let lock = Arc::new(());
        *holder = Arc::downgrade(&lock);
        Ok(Box::new(lock))
    }
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        let _machine = self.handle.to_read()?;
        Ok(self.contents.lock().seen.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let _machine = self.handle.to_read()?;
        let contents = self.contents.lock();
        let rest = contents.seen.get(position as usize..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }

    fn write_at(&self, pieces: &[&[u8]], position: u64) -> io::Result<()> {
        let mut machine = self.handle.to_write()?;
        let (mut bytes, room) = (pieces.concat(), machine.room());
        let mut contents = self.contents.lock();
        let mut outcome = machine.strike();
        if outcome.is_err() {
            bytes.truncate(machine.rng.usize(..=bytes.len()));
        }
        let limit = room.saturating_add(contents.seen.len() as u64);
        let fitting = limit.saturating_sub(position);
        if bytes.len() as u64 > fitting {
            bytes.truncate(fitting as usize);
            outcome = Err(io::ErrorKind::StorageFull.into());
        }
        if !bytes.is_empty() {
            contents.change(PendingWrite::Bytes(position as usize, bytes));
        }
        outcome
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        let machine = self.handle.to_change()?;
        let room = machine.room();
        let mut contents = self.contents.lock();
        if length.saturating_sub(contents.seen.len() as u64) > room {
            return Err(io::ErrorKind::StorageFull.into());
        }
        contents.change(PendingWrite::Length(length as usize));
        Ok(())
    }

    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        let _machine = self.handle.to_change()?;
        let mut contents = self.contents.lock();
        let (start, end) = (range.start as usize, range.end as usize);
        let zeros = vec![0; end.min(contents.seen.len()).saturating_sub(start)];
        if !zeros.is_empty() {
            contents.change(PendingWrite::Bytes(start, zeros));
        }
        Ok(())
    }

    fn sync_data(&self) -> io::Result<()> {
        let mut machine = self.handle.to_write()?;
        match machine.strike() {
            Ok(()) => machine.sync(&Inode::File(self.contents.clone())),
            Err(_) => machine.lose_writes(&self.contents),
        }
        (self.contents.lock().losses).report(&mut self.heard_losses.lock())
    }
}

impl FileSystem for SimFileSystem {
    /// A failure hits any files, whoever has written them.
    fn sync(&mut self) -> io::Result<()> {
        let mut machine = self.handle.to_write()?;
        let outcome = machine.strike();
        (machine.root()).walk(Path::new("/"), &mut |_, node| match node {
            Inode::File(file) if outcome.is_err() && !file.lock().is_synced() => {
                if machine.rng.bool() {
                    machine.lose_writes(file);
                }
            }
            _ => machine.sync(node),
        });
        machine.losses.report(&mut self.heard_losses).and(outcome)
    }
}

impl fmt::Debug for SimFile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("SimFile")
    }
}
