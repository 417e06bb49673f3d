//! Counts of the messages published here, kept only for the topics that someone has asked about.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::{Map, TopicId};

/// With more, they all start again.
const MAX_TALLIES: usize = 16 * 1024;

/// One topic's count, which outlives the routes that add to it.
#[derive(Debug, Clone, Default)]
pub struct Tally(Arc<AtomicU64>);

impl Tally {
    #[inline]
    pub fn add(&self, messages: u64) {
        // The core's lock is held, so this need not be one step.
        self.0.store(self.get() + messages, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug, Default)]
pub struct Tallies(Map<TopicId, Tally>);

impl Tallies {
    pub fn get(&self, id: &TopicId) -> Option<Tally> {
        self.0.get(id).cloned()
    }

    pub fn start(&mut self, id: &TopicId) -> Tally {
        if self.0.len() >= MAX_TALLIES && !self.0.contains_key(id) {
            self.0.clear();
        }
        self.0.entry(id.clone()).or_default().clone()
    }
}
