//! Update numbers, which can be drawn without the lock.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Default)]
pub(super) struct Numbers(Arc<AtomicU64>);

impl Numbers {
    /// They start at 1.
    pub fn take(&self, count: usize) -> Range<u64> {
        let first = self.0.fetch_add(count as u64, Relaxed) + 1;
        first..first + count as u64
    }
}
