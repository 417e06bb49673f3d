//! While a subscription moves from live delivery to its session's mailbox, a message can come both ways.

use std::collections::HashMap;
use std::time::Duration;

use super::repeats::digest;

/// The last message that came both ways has been stored this long after the mailbox is first read.
const OVERLAP_TIME: Duration = Duration::from_secs(1);
const MAX_MESSAGES: usize = 64 * 1024;

/// The messages that have come live meanwhile.
#[derive(Default)]
pub struct Overlap {
    counts: HashMap<u64, u32>,
    ends_at: Option<Duration>,
}

fn key(topic: &[u8], data: &[u8]) -> u64 {
    digest(digest(0, 0, topic), 0, data)
}

impl Overlap {
    pub fn note(&mut self, topic: &[u8], data: &[u8]) {
        if self.counts.len() < MAX_MESSAGES {
            *self.counts.entry(key(topic, data)).or_default() += 1;
        }
    }

    /// Whether a message of the mailbox has come live.
    pub fn take(&mut self, topic: &[u8], data: &[u8]) -> bool {
        let count = self
            .counts
            .get_mut(&key(topic, data))
            .filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_some()
    }

    /// For when the mailbox is read.
    pub fn is_over(&mut self, now: Duration) -> bool {
        *self.ends_at.get_or_insert(now + OVERLAP_TIME) <= now
    }
}
