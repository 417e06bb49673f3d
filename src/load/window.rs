//! How a publisher bounds what is in flight.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::Notify;

const WINDOW_BYTES: u64 = 2 << 20;
const WINDOW_MESSAGES: u64 = 16 << 10;
const BATCH_BYTES: u64 = 64 << 10;

/// A run's sizes, in messages.
pub struct RunSizes {
    /// In all.
    pub count: u64,
    /// The most in flight.
    pub window: u64,
    /// Between two looks at the window.
    pub batch: u64,
}

impl RunSizes {
    /// What is not given follows from the `size` of a message.
    pub fn new(size: u64, count: u64, window: Option<u64>, batch: Option<u64>) -> Self {
        let window = window.unwrap_or((WINDOW_BYTES / size).clamp(1, WINDOW_MESSAGES));
        // Several batches must fit the window, or it would drain between them.
        let batch = batch.unwrap_or(BATCH_BYTES / size).min(window / 4).max(1);
        Self {
            count,
            window,
            batch,
        }
    }

    /// The numbers of each batch's messages.
    pub fn batches(&self) -> impl Iterator<Item = Range<u64>> {
        let firsts = (0..self.count).step_by(self.batch as usize);
        firsts.map(|first| first..self.count.min(first + self.batch))
    }
}

/// How far each subscriber has got.
pub struct ReceiveWindow {
    received: Vec<AtomicU64>,
    /// The count that the publisher last waited for.
    wanted: AtomicU64,
    reached: Notify,
}

impl ReceiveWindow {
    /// For so many subscribers.
    pub fn new(subscribers: usize) -> Self {
        Self {
            received: (0..subscribers).map(|_| AtomicU64::new(0)).collect(),
            wanted: AtomicU64::new(0),
            reached: Notify::new(),
        }
    }

    /// Notes how many messages one has.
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

    /// How many messages they all have.
    pub fn slowest(&self) -> u64 {
        let counts = self.received.iter().map(|count| count.load(SeqCst));
        counts.min().unwrap_or(u64::MAX)
    }
}
