//! The topics that clients have published on here lately, whether or not anyone has declared them.
//!
//! It is fed at each tick from what [`super::LastWrites`] has gathered, so publishing pays nothing for it.

use std::time::Duration;

use crate::model::{Map, TopicId};

/// A topic is forgotten this long after its last message.
const WINDOW: Duration = Duration::from_secs(600);
/// A generation ends with so many topics, or with so many bytes of ids.
const MAX_TOPICS: usize = 8192;
const MAX_BYTES: usize = 1 << 20;

/// Two generations, of which the older is dropped whole.
#[derive(Debug, Default)]
pub struct RecentTopics {
    newer: Map<TopicId, Duration>,
    older: Map<TopicId, Duration>,
    newer_bytes: usize,
    newer_since: Duration,
    /// Until then, a topic that is still recent may be missing.
    partial_until: Duration,
}

impl RecentTopics {
    pub(super) fn note<'a>(&mut self, ids: impl Iterator<Item = &'a TopicId>, now: Duration) {
        if now >= self.newer_since + WINDOW {
            self.rotate(now);
        }
        for id in ids.filter(|id| !id.as_str().is_empty() && !id.is_reserved()) {
            if let Some(at) = self.newer.get_mut(id) {
                *at = now;
                continue;
            }
            if self.newer.len() >= MAX_TOPICS || self.newer_bytes >= MAX_BYTES {
                if !self.older.is_empty() {
                    self.partial_until = self.newer_since + WINDOW;
                }
                self.rotate(now);
            }
            self.newer_bytes += id.as_bytes().len();
            self.newer.insert(id.clone(), now);
        }
    }

    fn rotate(&mut self, now: Duration) {
        self.older = std::mem::take(&mut self.newer);
        (self.newer_bytes, self.newer_since) = (0, now);
    }

    /// Each with the time since its last message. Of a topic that comes twice, the second counts.
    pub fn ages(&self, now: Duration) -> Vec<(TopicId, Duration)> {
        let all = self.older.iter().chain(&self.newer);
        let ages = all.map(|(id, &at)| (id, now.saturating_sub(at)));
        (ages.filter(|(_, age)| *age < WINDOW))
            .map(|(id, age)| (id.clone(), age))
            .collect()
    }

    /// Whether there have been too many to keep them all.
    pub fn is_partial(&self, now: Duration) -> bool {
        now < self.partial_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(recent: &mut RecentTopics, ids: impl IntoIterator<Item = String>, seconds: u64) {
        let ids = Vec::from_iter(
            ids.into_iter()
                .map(|it| TopicId::plain(it.as_bytes()).unwrap()),
        );
        recent.note(ids.iter(), Duration::from_secs(seconds));
    }

    #[test]
    fn a_topic_is_forgotten_once_it_has_been_quiet() {
        let mut recent = RecentTopics::default();
        note(&mut recent, ["a".into(), "b".into()], 1);
        note(&mut recent, ["b".into()], 500);
        note(&mut recent, [], 700);
        let ages = recent.ages(Duration::from_secs(700));
        let b = TopicId::plain(b"b").unwrap();
        assert_eq!(ages, [(b, Duration::from_secs(200))]);
        assert!(!recent.is_partial(Duration::from_secs(700)));
    }

    #[test]
    fn of_too_many_the_latest_are_kept_and_that_is_known() {
        for (count, length) in [(5 * MAX_TOPICS, 8), (1000, 8000)] {
            let (mut recent, now) = (RecentTopics::default(), Duration::from_secs(1));
            note(&mut recent, (1..=count).map(|n| format!("{n:0length$}")), 1);
            let ages = recent.ages(now);
            assert!(ages.len() <= 2 * MAX_TOPICS && ages.len() * length < 3 * MAX_BYTES);
            assert_eq!(ages.last().unwrap().0.as_str().parse(), Ok(count));
            assert!(recent.is_partial(now) && !recent.is_partial(now + WINDOW));
        }
    }
}
