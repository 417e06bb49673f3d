//! What a store knows of the leases that it has granted, and of its own.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Spans an election.
pub const DURATION: Duration = Duration::from_secs(4);
/// As the others count it, since clocks do not run at quite the same rate.
pub const WAITED_OUT: Duration = DURATION.saturating_add(Duration::from_millis(100));

#[derive(Default)]
pub struct LeaseGrants {
    pub granted: Mutex<LeaseEnds>,
    /// Locked while the host is told, so that no renewal overtakes the release.
    pub is_released: Mutex<bool>,
    /// No lease is known to be older than this index of the metadata.
    pub floor: AtomicU64,
}

/// When each store's last lease ends, as the leader of a term knows it.
#[derive(Default)]
pub struct LeaseEnds {
    pub term: u64,
    pub ends: BTreeMap<u64, Instant>,
    /// By when those of retired stores have all run out.
    pub retired_end: Option<Instant>,
}

impl LeaseGrants {
    pub fn note_retirement(&self) {
        // Twice, since the leader may learn of it later than this store.
        self.granted.lock().retired_end = Some(Instant::now() + 2 * WAITED_OUT);
    }
}
