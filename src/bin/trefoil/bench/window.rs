//! How far each subscriber has got, so that the publisher can bound what is in flight.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::Notify;

pub struct Window {
    received: Vec<AtomicU64>,
    /// The count that the publisher last waited for.
    wanted: AtomicU64,
    reached: Notify,
}

impl Window {
    pub fn new(subscribers: usize) -> Self {
        Self {
            received: (0..subscribers).map(|_| AtomicU64::new(0)).collect(),
            wanted: AtomicU64::new(0),
            reached: Notify::new(),
        }
    }

    pub fn advance(&self, subscriber: usize, received: u64) {
        self.received[subscriber].store(received, SeqCst);
        if self.slowest() >= self.wanted.load(SeqCst) {
            self.reached.notify_one();
        }
    }

    /// Waits until every subscriber has `count` messages.
    pub async fn wait_for(&self, count: u64) {
        self.wanted.store(count, SeqCst);
        while self.slowest() < count {
            self.reached.notified().await;
        }
    }

    pub fn slowest(&self) -> u64 {
        let counts = self.received.iter().map(|count| count.load(SeqCst));
        counts.min().unwrap_or(0)
    }
}
