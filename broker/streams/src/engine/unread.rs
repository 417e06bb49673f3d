//! How far the slowest follower of each memory topic has read, without a look at every follower.

use std::collections::BTreeMap;

use trefoil_core::model::{Map, StoredTopic};

use crate::cursor::Cursor;

/// For each memory topic, how many followers stand at each offset.
#[derive(Debug, Default)]
pub struct Unread(Map<StoredTopic, BTreeMap<u64, usize>>);

impl Unread {
    pub fn first(&self, topic: &StoredTopic) -> Option<u64> {
        self.0.get(topic)?.keys().next().copied()
    }

    /// So many followers have moved. `None` stands for not following.
    pub fn shift(
        &mut self,
        topic: &StoredTopic,
        followers: usize,
        from: Option<&Cursor>,
        to: Option<&Cursor>,
    ) {
        if topic.is_durable || followers == 0 {
            return;
        }
        let counts = self.0.entry(topic.clone()).or_default();
        let offset = |cursor: &Cursor| cursor.offset().unwrap_or(0);
        if let Some(to) = to.map(offset) {
            *counts.entry(to).or_default() += followers;
        }
        if let Some(from) = from.map(offset)
            && let Some(count) = counts.remove(&from)
            && count > followers
        {
            counts.insert(from, count - followers);
        }
        if counts.is_empty() {
            self.forget(topic);
        }
    }

    pub fn forget(&mut self, topic: &StoredTopic) {
        self.0.swap_remove(topic);
    }
}
