//! The data folder, and the files in it that are the cluster's.
//!
//! They are small files of `trefoil_log`, with a protobuf message for a body.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use prost::Message;
use trefoil_log::{Disk, Lock, create_dir_synced, read_file, write_file};

use crate::consensus::BULK;
use crate::runner::Runner;
use crate::schema::{Checkpoint, Identity, Marks};
use crate::{Error, shard};

const IDENTITY: (&str, &[u8; 8]) = ("identity", b"TRFLIDEN");
const METADATA: (&str, &[u8; 8]) = ("metadata", b"TRFLMETA");
const PEERS: (&str, &[u8; 8]) = ("peers", b"TRFLPEER");
const WAL: &str = "wal";

/// Every method blocks, except [`Folder::run`].
#[derive(Clone)]
pub struct Folder {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    pub runner: Runner,
}

impl Folder {
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let folder = self.clone();
        self.runner.run(move || work(&folder))
    }

    pub fn wal(&self) -> PathBuf {
        self.path.join(WAL)
    }

    /// Locks a folder that has been used before. Any other is left untouched.
    pub fn reopen(&self) -> Result<Option<(Lock, Identity)>, Error> {
        let names = self.names()?;
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        if !has(IDENTITY.0) {
            return self.refuse_orphans(&names).map(|()| None);
        }
        let lock = self.lock()?;
        let identity: Identity = self.read(IDENTITY)?.ok_or_else(|| self.lacks(IDENTITY.0))?;
        // A voter that has forgotten its log must not come back under its old id.
        let is_member = identity.charter.is_some() && identity.set_aside_at.is_none();
        if is_member && has(METADATA.0) && !has(WAL) {
            return Err(self.lacks(WAL));
        }
        Ok(Some((lock, identity)))
    }

    /// Makes and locks the folder of a new store.
    pub fn create(&self, identity: &Identity) -> Result<Lock, Error> {
        create_dir_synced(&*self.disk, &self.path).map_err(|cause| self.unusable(&cause))?;
        let lock = self.lock()?;
        let names = self.names()?;
        if names.iter().any(|name| name == IDENTITY.0) {
            return Err(self.fault("has been used by another broker since this one started"));
        }
        self.refuse_orphans(&names)?;
        // A mounted volume may have another owner. What is written in it is private all the same.
        if let Err(cause) = self.disk.make_private(&self.path) {
            let path = self.path.display();
            tracing::warn!("the data folder {path} cannot be made private: {cause}");
        }
        self.write_identity(identity)?;
        Ok(lock)
    }

    pub fn write_identity(&self, identity: &Identity) -> Result<(), Error> {
        self.write(IDENTITY, identity)
    }

    /// Removes what a founding that came to nothing has left.
    pub fn clear(&self) -> Result<(), Error> {
        let names = self.names()?;
        let remove = |name: &String| match name.as_str() {
            name if name == METADATA.0 || name == PEERS.0 => {
                self.disk.remove(&self.path.join(name))
            }
            name => self.disk.remove_dir(&self.path.join(name)),
        };
        let mut leftovers = names.iter().filter(|name| is_state(name));
        (leftovers.try_for_each(remove))
            .and_then(|()| self.disk.sync_dir(&self.path))
            .map_err(|cause| self.unusable(&cause))
    }

    /// Moves a store into a folder within this one, which may be a volume and so cannot move itself.
    /// It can be repeated, and leaves the identity here to be replaced.
    pub fn set_aside(&self, identity: &Identity) -> Result<PathBuf, Error> {
        let mut identity = identity.clone();
        let time = identity.set_aside_at.take().unwrap_or_default();
        let mut aside = self.clone();
        (aside.path).push(format!("set-aside-{:016x}-{time}", identity.store));
        create_dir_synced(&*self.disk, &aside.path).map_err(|cause| self.unusable(&cause))?;
        let names = self.names()?;
        let rename = |name| (self.disk).rename(&self.path.join(name), &aside.path.join(name));
        (names.iter().filter(|name| is_state(name)))
            .try_for_each(rename)
            .and_then(|()| self.disk.sync_dir(&aside.path))
            .and_then(|()| self.disk.sync_dir(&self.path))
            .map_err(|cause| self.unusable(&cause))?;
        aside.write_identity(&identity).map(|()| aside.path)
    }

    pub fn read_marks(&self) -> Result<Option<Marks>, Error> {
        self.read(PEERS)
    }

    pub fn write_marks(&self, marks: &Marks) -> Result<(), Error> {
        self.write(PEERS, marks)
    }

    pub fn read_checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        self.read(METADATA)
    }

    pub fn write_checkpoint(&self, checkpoint: &Checkpoint) -> io::Result<()> {
        self.write(METADATA, checkpoint).map_err(io::Error::other)
    }

    fn names(&self) -> Result<Vec<String>, Error> {
        match self.disk.list(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            names => names.map_err(|cause| self.unusable(&cause)),
        }
    }

    fn refuse_orphans(&self, names: &[String]) -> Result<(), Error> {
        match names.iter().any(|name| is_state(name)) {
            true => Err(self.lacks(IDENTITY.0)),
            false => Ok(()),
        }
    }

    fn lock(&self) -> Result<Lock, Error> {
        let taken = "is in use by another broker; give each its own --data-dir";
        (self.disk.lock(&self.path)).map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => self.fault(taken),
            _ => self.unusable(&cause),
        })
    }

    fn read<T: Message + Default>(
        &self,
        (name, magic): (&str, &[u8; 8]),
    ) -> Result<Option<T>, Error> {
        let body = read_file(&*self.disk, &self.path.join(name), magic).map_err(disk_error)?;
        let decoded = body.map(|(_, body)| T::decode(body)).transpose();
        decoded.map_err(|_| self.fault(&format!("has a damaged file {name:?}")))
    }

    fn write(&self, (name, magic): (&str, &[u8; 8]), body: &impl Message) -> Result<(), Error> {
        let path = self.path.join(name);
        write_file(&*self.disk, &path, magic, &body.encode_to_vec()).map_err(disk_error)
    }

    fn lacks(&self, name: &str) -> Error {
        self.fault(&format!(
            "has stored data but no {name:?}; empty the folder to let this broker join afresh"
        ))
    }

    fn unusable(&self, cause: &io::Error) -> Error {
        self.fault(&format!("cannot be used: {cause}"))
    }

    fn fault(&self, what: &str) -> Error {
        Error::Disk(format!("the data folder {} {what}", self.path.display()))
    }
}

fn is_state(name: &str) -> bool {
    let is_shard =
        (name.strip_prefix(shard::FOLDER_PREFIX)).is_some_and(|rest| rest.parse::<u32>().is_ok());
    is_shard || [WAL, BULK, METADATA.0, PEERS.0].contains(&name)
}

fn disk_error(error: trefoil_log::Error) -> Error {
    Error::Disk(error.to_string())
}
