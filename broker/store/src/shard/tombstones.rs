//! The set of deleted topics. Keys rise, so it takes no more ranges than there are living topics.

use crate::TopicKey;
use trefoil_log::codec::{Wire, WireReader, WireWriter};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Tombstones {
    /// First and last keys: sorted, and not touching.
    ranges: Vec<(u64, u64)>,
}

impl Tombstones {
    /// Every key up to `highest` but the `living`, which are sorted.
    pub fn around(living: impl Iterator<Item = TopicKey>, highest: TopicKey) -> Self {
        let (mut ranges, mut first) = (Vec::new(), 1);
        for TopicKey(key) in living.take_while(|key| *key <= highest) {
            ranges.push((first, key.saturating_sub(1)));
            first = key.saturating_add(1);
        }
        ranges.push((first, highest.0));
        Self::of_ranges(ranges)
    }

    pub fn of(topic: TopicKey) -> Self {
        Self::of_ranges(vec![(topic.0, topic.0)])
    }

    fn of_ranges(mut ranges: Vec<(u64, u64)>) -> Self {
        ranges.retain(|(first, last)| first <= last);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self { ranges }
    }

    pub fn holds(&self, topic: TopicKey) -> bool {
        self.holds_range((topic.0, topic.0))
    }

    pub fn holds_all(&self, other: &Self) -> bool {
        other.ranges.iter().all(|range| self.holds_range(*range))
    }

    fn holds_range(&self, (first, last): (u64, u64)) -> bool {
        let position = self.ranges.partition_point(|range| range.1 < last);
        self.ranges
            .get(position)
            .is_some_and(|range| range.0 <= first)
    }

    /// Says whether any was new.
    pub fn add(&mut self, other: &Self) -> bool {
        let is_new = !self.holds_all(other);
        if is_new {
            *self = Self::of_ranges([&self.ranges[..], &other.ranges].concat());
        }
        is_new
    }
}

impl Wire for Tombstones {
    fn put(&self, out: &mut WireWriter) {
        out.put(&self.ranges);
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        from.get().map(Self::of_ranges)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_exactly_the_keys_that_were_given_out_and_are_gone() {
        let keys = |tombstones: &Tombstones| -> Vec<u64> {
            (0..12)
                .filter(|key| tombstones.holds(TopicKey(*key)))
                .collect()
        };
        let mut tombstones =
            Tombstones::around([1, 4, 5, 11].map(TopicKey).into_iter(), TopicKey(7));
        assert_eq!(keys(&tombstones), [2, 3, 6, 7]);
        assert!(!tombstones.add(&Tombstones::of(TopicKey(6))));
        assert!(tombstones.add(&Tombstones::around(
            [1, 2, 9].map(TopicKey).into_iter(),
            TopicKey(9)
        )));
        assert_eq!(tombstones.ranges, [(2, 8)]);
    }
}
