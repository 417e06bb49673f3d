//! How a store is set up.

use std::path::PathBuf;
use std::sync::Arc;

use trefoil_log::{Disk, RealDisk};

/// How a store behaves.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// Made at first use, and locked.
    pub data_dir: PathBuf,
    /// How many shards a cluster that is founded here has.
    pub shards: u32,
    /// Where the folder is.
    pub disk: Arc<dyn Disk>,
    /// Does disk work on the runtime's thread, as a simulation needs it.
    pub is_inline: bool,
    /// Makes the random choices repeatable.
    pub seed: Option<u64>,
}

impl Config {
    /// The defaults, in this folder.
    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            shards: 6,
            disk: Arc::new(RealDisk),
            is_inline: false,
            seed: None,
        }
    }
}
