//! When each topic was last published on at this broker, which tells a peer that was out of reach
//! what it has missed. It is bounded by growing coarser, so it may name too much but never too little.

use std::cell::Cell;
use std::time::Duration;

use crate::model::{Map, Set, TopicId};

/// With more entries than this, ids give way to their first levels, and those to [`LastWrites::ANY`].
const MAX_ENTRIES: usize = 2048;
/// With more topics than this between two ticks, any topic counts as written.
const MAX_FRESH: usize = 4 * MAX_ENTRIES;

#[derive(Debug, Default)]
pub struct LastWrites {
    /// By id or pattern: a time that no message is later than.
    times: Map<TopicId, Duration>,
    /// Those of this round, which get their time at its end.
    fresh: Set<TopicId>,
    round: u64,
}

impl LastWrites {
    /// The entry that stands for every topic, also for those that `#` leaves out.
    pub const ANY: &str = "";

    /// `noted` is kept with the topic's route, so that this costs one comparison for most runs.
    #[inline]
    pub(super) fn note_once(&mut self, id: &TopicId, noted: &Cell<Option<u64>>) {
        if noted.replace(Some(self.round)) != Some(self.round) {
            self.note(id);
        }
    }

    pub fn note(&mut self, id: &TopicId) {
        if self.fresh.len() < MAX_FRESH && !id.is_local() {
            self.fresh.insert(id.clone());
        }
    }

    /// The topics of this round.
    pub(super) fn fresh(&self) -> impl Iterator<Item = &TopicId> {
        self.fresh.iter()
    }

    /// Ends a round.
    pub fn stamp(&mut self, now: Duration) {
        self.round += 1;
        if self.fresh.len() == MAX_FRESH {
            self.fresh = Set::from_iter([TopicId::default()]);
        }
        self.times.extend(self.fresh.drain(..).map(|id| (id, now)));
        if self.times.len() > MAX_ENTRIES {
            self.merge(first_level_and_below);
            if self.times.len() > MAX_ENTRIES / 2 {
                self.merge(|_| TopicId::default());
            }
        }
    }

    /// Each entry with the time since its last message.
    pub fn ages(&mut self, now: Duration) -> Vec<(TopicId, Duration)> {
        self.stamp(now);
        let times = self.times.iter();
        (times.map(|(id, &at)| (id.clone(), now.saturating_sub(at)))).collect()
    }

    fn merge(&mut self, widen: impl Fn(&TopicId) -> TopicId) {
        for (id, at) in std::mem::take(&mut self.times) {
            let latest = self.times.entry(widen(&id)).or_default();
            *latest = at.max(*latest);
        }
    }
}

fn first_level_and_below(id: &TopicId) -> TopicId {
    let wider = id
        .as_str()
        .split_once('/')
        .and_then(|(first, _)| TopicId::or_pattern(format!("{first}/#").as_bytes()).ok());
    wider.unwrap_or_else(|| id.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries_after(ids: impl Iterator<Item = String>) -> Vec<(String, u64)> {
        let mut written = LastWrites::default();
        written.note(&TopicId::plain(b"old/a").unwrap());
        written.stamp(Duration::from_secs(1));
        ids.for_each(|id| written.note(&TopicId::plain(id.as_bytes()).unwrap()));
        let ages = written.ages(Duration::from_secs(9)).into_iter();
        (ages.map(|(id, age)| (id.as_str().into(), age.as_secs()))).collect()
    }

    #[test]
    fn too_many_topics_are_named_by_their_first_level_and_then_all_together() {
        let below = |count| (0..count).map(|n| format!("plant/{n}"));
        assert_eq!(
            entries_after(below(MAX_ENTRIES)),
            [("old/#".into(), 8), ("plant/#".into(), 0)]
        );
        assert_eq!(
            entries_after((0..MAX_ENTRIES).map(|n| n.to_string())),
            [(LastWrites::ANY.into(), 0)]
        );
        assert_eq!(
            entries_after(below(2 * MAX_FRESH)),
            [("old/a".into(), 8), (LastWrites::ANY.into(), 0)]
        );
    }
}
