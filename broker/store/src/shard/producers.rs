//! Remembers where producers' latest batches were stored, so that a repeat writes nothing.

use std::collections::BTreeMap;

use trefoil_log::Producer;

use super::codec::{Reader, Wire, Writer, wire_struct};
use crate::{Error, Partition};

/// How many of a producer's batches a repeat may reach back.
const WINDOW: usize = 16;
/// A producer is remembered for at least a day, unless this many others of its kind write.
const GENERATION_NS: i64 = 24 * 3600 * 1_000_000_000;
const GENERATION_SIZE: usize = 32_768;

type Key = (Partition, u128);

/// Forgets in bulk, by the log's own timestamps, so that all replicas forget alike.
#[derive(Debug, Default, PartialEq, Eq)]
struct Generations<V> {
    began: i64,
    young: BTreeMap<Key, V>,
    old: BTreeMap<Key, V>,
}

impl<V> Generations<V> {
    fn get(&self, key: &Key) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    fn take(&mut self, key: &Key) -> Option<V> {
        self.young.remove(key).or_else(|| self.old.remove(key))
    }

    fn insert(&mut self, key: Key, value: V, now: i64) {
        if self.young.len() >= GENERATION_SIZE || now.saturating_sub(self.began) >= GENERATION_NS {
            self.old = std::mem::take(&mut self.young);
            self.began = now;
        }
        self.young.insert(key, value);
    }
}

impl<V: Wire> Wire for Generations<V> {
    fn put(&self, out: &mut Writer) {
        out.put(&self.began).put(&self.young).put(&self.old);
    }

    fn get(from: &mut Reader) -> Option<Self> {
        Some(Self {
            began: from.get()?,
            young: from.get()?,
            old: from.get()?,
        })
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Stream {
    next: u64,
    /// Those of the batches just before `next`.
    offsets: Vec<u64>,
}

wire_struct!(Stream: next, offsets);

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Producers {
    /// The offsets of those that wrote once, as idempotency keys do. A flood of them costs little,
    /// and crowds out no stream.
    singles: Generations<u64>,
    streams: Generations<Stream>,
}

wire_struct!(Producers: singles, streams);

impl Producers {
    /// Notes that the batch goes to `offset`, or answers with the offset at which it already is.
    ///
    /// An unknown producer must begin at 0. Were it let in anywhere, a batch could pass a lost one.
    pub fn admit(
        &mut self,
        partition: Partition,
        producer: Producer,
        offset: u64,
        now: i64,
    ) -> Result<Option<u64>, Error> {
        let key = (partition, producer.id);
        let (expected, offsets) = match (self.streams.get(&key), self.singles.get(&key)) {
            (Some(stream), _) => (stream.next, &stream.offsets[..]),
            (None, Some(offset)) => (1, std::slice::from_ref(offset)),
            (None, None) => (0, &[][..]),
        };
        if producer.sequence != expected {
            let mut recent = (0..expected).rev().zip(offsets.iter().rev());
            let first = recent.find(|(sequence, _)| *sequence == producer.sequence);
            return first
                .map(|(_, offset)| Some(*offset))
                .ok_or(Error::OutOfSequence { expected });
        }
        if expected == 0 {
            self.singles.insert(key, offset, now);
            return Ok(None);
        }
        let mut stream = self.streams.take(&key).unwrap_or_default();
        stream.offsets.extend(self.singles.take(&key));
        if stream.offsets.len() >= WINDOW {
            stream.offsets.remove(0);
        }
        stream.offsets.push(offset);
        stream.next = expected.saturating_add(1);
        self.streams.insert(key, stream, now);
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TopicKey;

    fn admit(all: &mut Producers, id: u128, sequence: u64, now: i64) -> Result<Option<u64>, Error> {
        let partition = Partition {
            topic: TopicKey(1),
            number: 0,
        };
        all.admit(partition, Producer { id, sequence }, sequence * 10, now)
    }

    #[test]
    fn the_last_sixteen_batches_may_be_repeated_and_none_may_be_skipped() {
        let mut all = Producers::default();
        for next in 0..40u64 {
            let refusal = Err(Error::OutOfSequence { expected: next });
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
        assert_eq!(
            admit(&mut all, 1, 2, now),
            Err(Error::OutOfSequence { expected: 0 })
        );
        assert_eq!(admit(&mut all, 1, 0, now), Ok(None));
    }
}
