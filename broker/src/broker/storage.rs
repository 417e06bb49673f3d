//! Giving a broker a folder for durable topics.

use std::path::{Path, PathBuf};

use super::Broker;

/// A data folder is locked by another broker, cannot be read, or is of an unknown format.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the data folder {folder:?}: {cause}")]
pub struct StorageError {
    folder: PathBuf,
    cause: String,
}

impl Broker {
    /// Keeps durable topics in `folder`, which is made at first use and locked. Without this, a
    /// broker has only live topics and memory topics.
    ///
    /// Call it before [`Broker::listen`], so that clients wait until the topics are known.
    pub async fn store_in(&self, folder: impl AsRef<Path>) -> Result<(), StorageError> {
        let folder = folder.as_ref().to_owned();
        let opened = self.admission.stored.open(folder.clone()).await;
        let cause = |error: trefoil_store::Error| error.to_string();
        (opened.map_err(cause)).map_err(|cause| StorageError { folder, cause })
    }
}
