//! What a log remembers of its producers, so that a repeated append is stored once.

use std::collections::VecDeque;

use trefoil_log::Producer;

use crate::model::Map;

/// A producer is forgotten once between this many others and twice as many have written since.
const GENERATION: usize = 4096;
/// So many of a producer's last appends can be repeated.
const REMEMBERED: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    New,
    /// It was stored at this offset.
    Repeat(u64),
    OutOfSequence {
        expected: u64,
    },
}

/// Each producer's last sequences, with their offsets.
#[derive(Debug, Default)]
pub struct Producers {
    recent: Map<u128, VecDeque<(u64, u64)>>,
    older: Map<u128, VecDeque<(u64, u64)>>,
}

impl Producers {
    pub fn judge(&self, Producer { id, sequence }: Producer) -> Verdict {
        let known = self.recent.get(&id).or_else(|| self.older.get(&id));
        let last = known.and_then(VecDeque::back);
        let expected = last.map_or(0, |(last, _)| last + 1);
        match (known.into_iter().flatten()).find(|(stored, _)| *stored == sequence) {
            Some(&(_, offset)) => Verdict::Repeat(offset),
            None if sequence == expected => Verdict::New,
            None => Verdict::OutOfSequence { expected },
        }
    }

    pub fn record(&mut self, Producer { id, sequence }: Producer, offset: u64) {
        if self.recent.len() >= GENERATION && !self.recent.contains_key(&id) {
            self.older = std::mem::take(&mut self.recent);
        }
        let appends = (self.recent.entry(id))
            .or_insert_with(|| self.older.swap_remove(&id).unwrap_or_default());
        if appends.len() == REMEMBERED {
            appends.pop_front();
        }
        appends.push_back((sequence, offset));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_producer_that_keeps_writing_is_remembered_and_a_silent_one_is_not() {
        let mut producers = Producers::default();
        let at = |id, sequence| Producer { id, sequence };
        producers.record(at(0, 0), 7);
        assert_eq!(producers.judge(at(0, 0)), Verdict::Repeat(7));
        assert_eq!(
            producers.judge(at(0, 2)),
            Verdict::OutOfSequence { expected: 1 }
        );
        for sequence in 0..3 * GENERATION as u64 {
            assert_eq!(producers.judge(at(1, sequence)), Verdict::New);
            producers.record(at(1, sequence), sequence);
            producers.record(at(2 + u128::from(sequence), 0), sequence);
        }
        assert_eq!(
            producers.judge(at(0, 1)),
            Verdict::OutOfSequence { expected: 0 }
        );
    }
}
