//! A disk in memory that fails on demand. A seed decides what each fault does.

mod handle;
mod losses;
mod node;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fmt, io};

use fastrand::Rng;
use parking_lot::Mutex;

use self::losses::LostWrites;
use self::node::{FileContents, Inode, SimFolder};
use super::Disk;

/// One machine's disk, which outlives the processes that use it.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<SimMachine>>);

struct SimMachine {
    root: SimFolder,
    rng: Rng,
    /// Counts the processes that have died.
    run: u64,
    locks: BTreeMap<PathBuf, Weak<()>>,
    capacity: Option<u64>,
    error_rate: f64,
    losses: LostWrites,
    changes_left: Option<u64>,
    ignores_syncs: bool,
    operations: u64,
}

impl SimDisk {
    /// An empty disk that works.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(SimMachine {
            root: SimFolder::default(),
            rng: Rng::with_seed(seed),
            run: 0,
            locks: BTreeMap::new(),
            capacity: None,
            error_rate: 0.0,
            losses: LostWrites::default(),
            changes_left: None,
            ignores_syncs: false,
            operations: 0,
        })))
    }

    /// The disk as one process has it, until that is killed.
    pub fn handle(&self) -> Arc<dyn Disk> {
        Arc::new(handle::SimHandle {
            disk: self.clone(),
            run: self.0.lock().run,
        })
    }

    /// Earlier handles and their files fail from now on. What they wrote stays, synced or not.
    pub fn kill(&self) {
        self.0.lock().kill();
    }

    /// As [`Self::kill`], and unsynced writes and names vanish or tear.
    pub fn lose_power(&self) {
        let mut machine = self.0.lock();
        machine.kill();
        machine.losses = LostWrites::default();
        let root = machine.root();
        root.walk(Path::new("/"), &mut |_, node| {
            node.lose_unsynced(&mut machine.rng)
        });
    }

    /// Kills the process after this many more changes and syncs, in the middle of whatever it does.
    pub fn fail_after(&self, operations: u64) {
        self.0.lock().changes_left = Some(operations);
    }

    /// Limits the sum of the files' lengths.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity = bytes;
    }

    /// Makes this share of all changes and syncs fail.
    pub fn set_error_rate(&self, rate: f64) {
        self.0.lock().error_rate = rate;
    }

    /// Makes syncs do nothing, as if they had been left out of the code.
    pub fn ignore_syncs(&self, ignore: bool) {
        self.0.lock().ignores_syncs = ignore;
    }

    /// Flips one bit of a file, if there is such a bit.
    pub fn flip_bit(&self, path: impl AsRef<Path>, bit: u64) {
        if let Ok(Inode::File(file)) = self.0.lock().find(path.as_ref()) {
            file.lock().flip(bit);
        }
    }

    /// Every file with its length, sorted.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        self.0.lock().root().files()
    }

    /// The sum of the files' lengths.
    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    /// How many calls have been made, reads included.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("SimDisk")
    }
}

fn names(path: &Path) -> impl Iterator<Item = String> {
    let names = path.components().filter_map(|part| match part {
        std::path::Component::Normal(name) => Some(name),
        _ => None,
    });
    names.map(|name| name.to_string_lossy().into_owned())
}

impl SimMachine {
    fn root(&self) -> Inode {
        Inode::Folder(self.root.clone())
    }

    fn kill(&mut self) {
        self.run += 1;
        self.changes_left = None;
        self.locks.clear();
    }

    fn used(&self) -> u64 {
        self.root().files().iter().map(|(_, length)| length).sum()
    }

    fn room(&self) -> u64 {
        self.capacity
            .map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used()))
    }

    fn strike(&mut self) -> io::Result<()> {
        if self.error_rate > 0.0 && self.rng.f64() < self.error_rate {
            return Err(io::Error::other("simulated input/output error"));
        }
        Ok(())
    }

    fn sync(&self, node: &Inode) {
        if !self.ignores_syncs {
            node.sync();
        }
    }

    /// The file's unsynced writes fail on their way to the platter.
    fn lose_writes(&mut self, file: &FileContents) {
        let mut file = file.lock();
        file.lose_unsynced(&mut self.rng);
        file.losses.add();
        self.losses.add();
    }

    fn find(&self, path: &Path) -> io::Result<Inode> {
        names(path).try_fold(self.root(), |node, name| match node {
            Inode::Folder(folder) => {
                (folder.lock().seen.get(&name).cloned()).ok_or(io::ErrorKind::NotFound.into())
            }
            Inode::File(_) => Err(io::ErrorKind::NotADirectory.into()),
        })
    }

    fn folder(&self, path: &Path) -> io::Result<SimFolder> {
        match self.find(path)? {
            Inode::Folder(folder) => Ok(folder),
            Inode::File(_) => Err(io::ErrorKind::NotADirectory.into()),
        }
    }

    /// Gives and takes names of one folder, in one step.
    fn name(&self, changes: &[(&Path, Option<Inode>)]) -> io::Result<()> {
        let dir = super::folder_of(changes[0].0);
        let mut change = Vec::new();
        for (path, node) in changes {
            if super::folder_of(path) != dir {
                return Err(io::ErrorKind::CrossesDevices.into());
            }
            let name = names(path).last().ok_or(io::ErrorKind::InvalidInput)?;
            change.push((name, node.clone()));
        }
        self.folder(dir)?.lock().change(change);
        Ok(())
    }
}
