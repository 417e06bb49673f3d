//! Simulated files and folders: what a program sees of each, and what the platter holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use fastrand::Rng;
use parking_lot::Mutex;

use super::losses::LostWrites;

const SECTOR: usize = crate::SECTOR as usize;

/// Something whose changes are seen at once, and last once they are synced.
#[derive(Debug)]
pub struct Cached<T: Medium> {
    pub seen: T,
    lasting: T,
    unsynced: Vec<T::Change>,
    pub losses: LostWrites,
    /// Alive while the file is open.
    pub openers: Weak<()>,
}

pub trait Medium: Clone + Default {
    type Change;

    fn apply(&mut self, change: &Self::Change);

    /// Applies any part of a change that can reach the platter without the rest.
    fn apply_torn(&mut self, change: &Self::Change, rng: &mut Rng);
}

impl<T: Medium> Default for Cached<T> {
    fn default() -> Self {
        Self {
            seen: T::default(),
            lasting: T::default(),
            unsynced: Vec::new(),
            losses: LostWrites::default(),
            openers: Weak::new(),
        }
    }
}

impl<T: Medium> Cached<T> {
    pub fn change(&mut self, change: T::Change) {
        self.seen.apply(&change);
        self.unsynced.push(change);
    }

    pub fn is_synced(&self) -> bool {
        self.unsynced.is_empty()
    }

    pub fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            self.lasting.apply(&change);
        }
    }

    /// Keeps none of the unsynced changes, the first few, or any parts of any of them.
    pub fn lose_unsynced(&mut self, rng: &mut Rng) {
        let changes = std::mem::take(&mut self.unsynced);
        if changes.is_empty() {
            return;
        }
        let (whole, torn) = match rng.u8(..4) {
            0 | 1 => (0, 0),
            2 => (rng.usize(..=changes.len()), 1),
            _ => (0, changes.len()),
        };
        for change in &changes[..whole] {
            self.lasting.apply(change);
        }
        for change in changes[whole..].iter().take(torn) {
            self.lasting.apply_torn(change, rng);
        }
        self.seen = self.lasting.clone();
    }
}

#[derive(Debug)]
pub enum PendingWrite {
    Bytes(usize, Vec<u8>),
    Length(usize),
}

fn put(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    if file.len() < position {
        file.extend_from_slice(&vec![0; position - file.len()]);
    }
    let (over, beyond) = bytes.split_at(bytes.len().min(file.len() - position));
    file[position..][..over.len()].copy_from_slice(over);
    file.extend_from_slice(beyond);
}

impl Medium for Vec<u8> {
    type Change = PendingWrite;

    fn apply(&mut self, change: &PendingWrite) {
        match change {
            PendingWrite::Bytes(position, bytes) => put(self, *position, bytes),
            PendingWrite::Length(length) => {
                put(self, *length, &[]);
                self.truncate(*length);
            }
        }
    }

    fn apply_torn(&mut self, change: &PendingWrite, rng: &mut Rng) {
        match change {
            PendingWrite::Bytes(position, bytes) => {
                let (mut position, mut rest) = (*position, &bytes[..]);
                while !rest.is_empty() {
                    let (sector, later) = rest.split_at(rest.len().min(SECTOR - position % SECTOR));
                    match rng.u8(..5) {
                        0 | 1 => put(self, position, sector),
                        2 | 3 => {}
                        // The power failed in this sector, and what it held before is gone too.
                        _ => {
                            let start = (position / SECTOR * SECTOR).min(self.len());
                            let end = (position / SECTOR * SECTOR + SECTOR).min(self.len());
                            rng.fill(&mut self[start..end]);
                        }
                    }
                    (position, rest) = (position + sector.len(), later);
                }
            }
            PendingWrite::Length(_) if rng.bool() => self.apply(change),
            PendingWrite::Length(_) => {}
        }
    }
}

impl Cached<Vec<u8>> {
    pub fn flip(&mut self, bit: u64) {
        for bytes in [&mut self.seen, &mut self.lasting] {
            if let Some(byte) = bytes.get_mut(bit as usize / 8) {
                *byte ^= 1 << (bit % 8);
            }
        }
    }
}

pub type Names = BTreeMap<String, Inode>;

impl Medium for Names {
    /// Names that are given and taken in one step.
    type Change = Vec<(String, Option<Inode>)>;

    fn apply(&mut self, change: &Self::Change) {
        for (name, node) in change {
            match node {
                Some(node) => self.insert(name.clone(), node.clone()),
                None => self.remove(name),
            };
        }
    }

    fn apply_torn(&mut self, change: &Self::Change, rng: &mut Rng) {
        if rng.bool() {
            self.apply(change);
        }
    }
}

pub type FileContents = Arc<Mutex<Cached<Vec<u8>>>>;
pub type SimFolder = Arc<Mutex<Cached<Names>>>;

#[derive(Debug, Clone)]
pub enum Inode {
    File(FileContents),
    Folder(SimFolder),
}

impl Inode {
    /// Visits this and then all that it holds after the visit.
    pub fn walk(&self, path: &Path, visit: &mut impl FnMut(&Path, &Inode)) {
        visit(path, self);
        if let Self::Folder(folder) = self {
            for (name, node) in &folder.lock().seen {
                node.walk(&path.join(name), visit);
            }
        }
    }

    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let mut files = Vec::new();
        self.walk(Path::new("/"), &mut |path, node| {
            if let Self::File(file) = node {
                files.push((path.to_owned(), file.lock().seen.len() as u64));
            }
        });
        files
    }

    pub fn sync(&self) {
        match self {
            Self::File(file) => file.lock().sync(),
            Self::Folder(folder) => folder.lock().sync(),
        }
    }

    pub fn lose_unsynced(&self, rng: &mut Rng) {
        match self {
            Self::File(file) => file.lock().lose_unsynced(rng),
            Self::Folder(folder) => folder.lock().lose_unsynced(rng),
        }
    }
}
