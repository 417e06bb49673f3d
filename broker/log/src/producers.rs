//! Remembers where producers' latest batches were stored, so that a repeat writes nothing.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::codec::{Wire, WireReader, WireWriter};
use crate::{Producer, wire_struct};

/// How many of a producer's batches a repeat may reach back.
const WINDOW: usize = 16;
const MESSAGE_SEQUENCES: u64 = 1 << 31;
const GENERATION_NS: i64 = 24 * 3600 * 1_000_000_000;

/// By partition and producer.
type Generation<K, V> = BTreeMap<(K, u128), V>;
type Pair<T> = (T, T);

/// Forgets in bulk, by the log's own timestamps, so that all replicas forget alike.
#[derive(Debug, PartialEq, Eq)]
struct Generations<K, V> {
    began: i64,
    young: Generation<K, V>,
    old: Generation<K, V>,
}

impl<K: Ord, V> Generations<K, V> {
    fn new((began, (young, old)): (i64, Pair<Generation<K, V>>)) -> Self {
        Self { began, young, old }
    }

    fn get(&self, key: &(K, u128)) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    fn take(&mut self, key: &(K, u128)) -> Option<V> {
        self.young.remove(key).or_else(|| self.old.remove(key))
    }

    fn insert(&mut self, key: (K, u128), value: V, size: usize, now: i64) {
        if self.young.len() >= size || now.saturating_sub(self.began) >= GENERATION_NS {
            self.old = std::mem::take(&mut self.young);
            self.began = now;
        }
        self.young.insert(key, value);
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
struct ProducerState {
    next: u64,
    /// Those of the batches just before `next`.
    offsets: Vec<u64>,
    epoch: u32,
    /// The sequences of those batches, if they count messages.
    sequences: Vec<u64>,
}

wire_struct!(ProducerState: next, offsets; epoch, sequences);

/// Why a producer's batch cannot be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Misfit {
    /// This sequence has to come first.
    Expected(u64),
    /// The producer has written in a later epoch.
    OldEpoch,
}

/// The producers of the partitions that `K` names. Each is remembered for at least a day, unless
/// `SIZE` others of its kind write.
#[derive(Debug, PartialEq, Eq)]
pub struct Producers<K, const SIZE: usize> {
    /// The offsets of those that wrote once, as idempotency keys do. A flood of them costs little,
    /// and crowds out no stream.
    singles: Generations<K, u64>,
    streams: Generations<K, ProducerState>,
}

impl<K: Ord, const SIZE: usize> Default for Producers<K, SIZE> {
    fn default() -> Self {
        Self {
            singles: Generations::new(Default::default()),
            streams: Generations::new(Default::default()),
        }
    }
}

impl<K: Wire + Ord, const SIZE: usize> Wire for Producers<K, SIZE> {
    fn put(&self, out: &mut WireWriter) {
        let (singles, streams) = (&self.singles, &self.streams);
        out.put(&singles.began)
            .put(&singles.young)
            .put(&singles.old);
        out.put(&streams.began)
            .put(&streams.young)
            .put(&streams.old);
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        Some(Self {
            singles: Generations::new(from.get()?),
            streams: Generations::new(from.get()?),
        })
    }
}

impl<K: Ord, const SIZE: usize> Producers<K, SIZE> {
    /// The offset at which a batch is stored already, or none if it is the next.
    ///
    /// An unknown producer that counts batches must begin at 0. Were it let in anywhere, a batch
    /// could pass a lost one.
    pub fn find(&self, partition: K, producer: Producer) -> Result<Option<u64>, Misfit> {
        let key = (partition, producer.id);
        let stream = self.streams.get(&key);
        let (epoch, expected, offsets) = match (stream, self.singles.get(&key)) {
            (Some(stream), _) => (stream.epoch, stream.next, &stream.offsets[..]),
            (None, Some(offset)) => (0, 1, std::slice::from_ref(offset)),
            (None, None) if producer.counts_messages => return Ok(None),
            (None, None) => (0, 0, &[][..]),
        };
        let (expected, offsets) = match producer.epoch.cmp(&epoch) {
            Ordering::Less => return Err(Misfit::OldEpoch),
            Ordering::Equal => (expected, offsets),
            Ordering::Greater => (0, &[][..]),
        };
        if producer.sequence == expected {
            return Ok(None);
        }
        let mut counted = stream.into_iter().flat_map(|it| it.sequences.iter().rev());
        let back = match producer.counts_messages {
            true => counted.position(|it| *it == producer.sequence),
            false => (expected.checked_sub(producer.sequence)).map(|back| back as usize - 1),
        };
        let first = back.and_then(|back| offsets.iter().rev().nth(back));
        first.map(|it| Some(*it)).ok_or(Misfit::Expected(expected))
    }

    /// Notes that the next batch has gone to these offsets.
    pub fn record(&mut self, partition: K, producer: Producer, offsets: Range<u64>, now: i64) {
        let key = (partition, producer.id);
        if (producer.sequence, producer.epoch, producer.counts_messages) == (0, 0, false) {
            return self.singles.insert(key, offsets.start, SIZE, now);
        }
        let mut stream = self.streams.take(&key).unwrap_or_default();
        stream.offsets.extend(self.singles.take(&key));
        if std::mem::replace(&mut stream.epoch, producer.epoch) != producer.epoch {
            (stream.offsets, stream.sequences) = Default::default();
        }
        stream.offsets.push(offsets.start);
        stream.next = producer.sequence.saturating_add(1);
        if producer.counts_messages {
            stream.sequences.push(producer.sequence);
            let count = offsets.end - offsets.start;
            stream.next = producer.sequence.wrapping_add(count) % MESSAGE_SEQUENCES;
        }
        for recent in [&mut stream.offsets, &mut stream.sequences] {
            recent.drain(..recent.len().saturating_sub(WINDOW));
        }
        self.streams.insert(key, stream, SIZE, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GENERATION_SIZE: usize = 1000;
    type Producers = super::Producers<(), GENERATION_SIZE>;

    fn admit(
        all: &mut Producers,
        id: u128,
        sequence: u64,
        now: i64,
    ) -> Result<Option<u64>, Misfit> {
        offer(
            all,
            Producer {
                id,
                sequence,
                ..Producer::default()
            },
            now,
        )
    }

    /// A batch of ten messages.
    fn offer(all: &mut Producers, producer: Producer, now: i64) -> Result<Option<u64>, Misfit> {
        let (found, first) = (all.find((), producer), producer.sequence * 10);
        if found == Ok(None) {
            all.record((), producer, first..first + 10, now);
        }
        found
    }

    #[test]
    fn a_later_epoch_starts_afresh_and_shuts_the_earlier_ones_out() {
        let mut all = Producers::default();
        let mut send = |epoch, sequence| {
            offer(
                &mut all,
                Producer {
                    id: 1,
                    sequence,
                    epoch,
                    counts_messages: false,
                },
                0,
            )
        };
        assert_eq!([send(0, 0), send(0, 1)], [Ok(None); 2]);
        assert_eq!(send(1, 1), Err(Misfit::Expected(0)));
        assert_eq!([send(1, 0), send(1, 0)], [Ok(None), Ok(Some(0))]);
        assert_eq!([send(0, 0), send(0, 2)], [Err(Misfit::OldEpoch); 2]);
    }

    #[test]
    fn a_sequence_that_counts_messages_begins_anywhere_and_wraps() {
        let mut all = Producers::default();
        let mut send = |sequence| {
            offer(
                &mut all,
                Producer {
                    id: 1,
                    sequence,
                    epoch: 0,
                    counts_messages: true,
                },
                0,
            )
        };
        let first = MESSAGE_SEQUENCES - 4;
        assert_eq!(
            [send(first), send(6), send(first)],
            [Ok(None), Ok(None), Ok(Some(first * 10))]
        );
        assert_eq!([send(7), send(17)], [Err(Misfit::Expected(16)); 2]);
    }

    #[test]
    fn the_last_sixteen_batches_may_be_repeated_and_none_may_be_skipped() {
        let mut all = Producers::default();
        for next in 0..40u64 {
            let refusal = Err(Misfit::Expected(next));
            assert_eq!(admit(&mut all, 1, next + 1, 0), refusal);
            for earlier in 0..next {
                let answer = admit(&mut all, 1, earlier, 0);
                match next - earlier {
                    ..=16 => assert_eq!(answer, Ok(Some(earlier * 10))),
                    _ => assert_eq!(answer, refusal),
                }
            }
            assert_eq!(admit(&mut all, 1, next, 0), Ok(None));
        }
    }

    #[test]
    fn a_flood_of_keys_is_bounded_and_crowds_out_no_stream() {
        let mut all = Producers::default();
        (0..2).for_each(|sequence| assert_eq!(admit(&mut all, 0, sequence, 0), Ok(None)));
        let last = 3 * GENERATION_SIZE as u128;
        (1..=last).for_each(|key| assert_eq!(admit(&mut all, key, 0, 0), Ok(None)));
        assert!(all.singles.young.len() + all.singles.old.len() <= 2 * GENERATION_SIZE);
        assert_eq!(
            admit(&mut all, last - GENERATION_SIZE as u128, 0, 0),
            Ok(Some(0))
        );
        assert_eq!(admit(&mut all, 0, 1, 0), Ok(Some(10)));
    }

    #[test]
    fn a_producer_that_is_idle_for_days_is_told_to_begin_again() {
        let mut all = Producers::default();
        for (id, day) in [(1, 0), (2, 1), (3, 2)] {
            for sequence in 0..2 {
                assert_eq!(admit(&mut all, id, sequence, day * GENERATION_NS), Ok(None));
            }
        }
        let now = 2 * GENERATION_NS;
        assert_eq!(admit(&mut all, 2, 2, now), Ok(None));
        assert_eq!(admit(&mut all, 1, 2, now), Err(Misfit::Expected(0)));
        assert_eq!(admit(&mut all, 1, 0, now), Ok(None));
    }
}
