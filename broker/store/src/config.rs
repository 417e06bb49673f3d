//! How a store is set up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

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
    pub(crate) thresholds: Thresholds,
}

/// When the shards turn to what pays only at scale. A simulation lowers these.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Thresholds {
    /// From this size on, a batch of large messages is written once.
    pub bulk_bytes: usize,
    /// A compacted partition is cleaned only to free this much.
    pub cleaned_bytes: u64,
    /// How long readers have to see that a key was deleted, once its value has been cleaned away.
    pub null_time: Duration,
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
            thresholds: Thresholds {
                bulk_bytes: 32 << 10,
                cleaned_bytes: 16 << 20,
                null_time: Duration::from_secs(24 * 3600),
            },
        }
    }
}
