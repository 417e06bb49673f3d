//! What a message holds, and the check that each arrives once and in its topic's order.
//!
//! A message is its number, the time of its sending, and a filling. Message `n` goes on topic
//! `n % topics`.

use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

/// The size of the smallest message.
pub const STAMP_BYTES: usize = 16;

/// Nanoseconds on this process's monotonic clock.
pub fn now_ns() -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_nanos() as u64
}

/// The bytes that are sent over and over.
#[derive(Clone)]
pub struct Payload(Vec<u8>);

impl Payload {
    /// The filling is pseudo-random, so that a server gains nothing by compressing one message.
    pub fn new(size: usize) -> Self {
        let mut bytes = vec![0; size];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        Self(bytes)
    }

    /// The message with this number.
    #[inline]
    pub fn stamp(&mut self, number: u64, sent_ns: u64) -> &[u8] {
        self.0[..8].copy_from_slice(&number.to_le_bytes());
        self.0[8..STAMP_BYTES].copy_from_slice(&sent_ns.to_le_bytes());
        &self.0
    }

    /// The stamp of a message that has this size, and if `every_byte` is set this filling.
    #[inline]
    pub fn read(&self, data: &[u8], every_byte: bool) -> Result<Sequence> {
        let is_whole = data.len() == self.0.len()
            && (!every_byte || data[STAMP_BYTES..] == self.0[STAMP_BYTES..]);
        let ([number, sent_ns, ..], true) = (data.as_chunks().0, is_whole) else {
            bail!("a message arrived damaged, with {} bytes", data.len());
        };
        let [number, sent_ns] = [*number, *sent_ns].map(u64::from_le_bytes);
        Ok(Sequence { number, sent_ns })
    }
}

/// What tells one message from another.
pub struct Sequence {
    /// From 0.
    pub number: u64,
    /// By [`now_ns`].
    pub sent_ns: u64,
}

/// One subscriber's view of the order.
pub struct OrderCheck {
    /// The number that is due on each topic.
    due: Vec<u64>,
    /// How many messages have passed.
    pub received: u64,
}

impl OrderCheck {
    /// For messages that go on so many topics in turn.
    pub fn new(topics: usize) -> Self {
        let due = (0..topics as u64).collect();
        Self { due, received: 0 }
    }

    /// Gives the index of the topic on which the message belongs.
    #[inline]
    pub fn check(&mut self, number: u64) -> Result<usize> {
        let topics = self.due.len() as u64;
        let index = (number % topics) as usize;
        let due = self.due[index];
        ensure!(number >= due, "message {number} arrived twice");
        ensure!(number == due, "message {due} was lost or overtaken");
        self.due[index] += topics;
        self.received += 1;
        Ok(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(deliveries: &[(u64, usize)]) -> Result<Vec<usize>> {
        let (sound, mut checker) = (Payload::new(20), OrderCheck::new(2));
        let check = |&(number, size)| {
            checker.check(
                sound
                    .read(Payload::new(size).stamp(number, 0), true)?
                    .number,
            )
        };
        deliveries.iter().map(check).collect()
    }

    #[test]
    fn topics_may_interleave_but_each_fault_is_named() {
        assert_eq!(verdict(&[(0, 20), (2, 20), (1, 20)]).unwrap(), [0, 0, 1]);
        for (second, fault) in [
            ((0, 20), "message 0 arrived twice"),
            ((4, 20), "message 2 was lost or overtaken"),
            ((1, 19), "a message arrived damaged, with 19 bytes"),
        ] {
            assert_eq!(verdict(&[(0, 20), second]).unwrap_err().to_string(), fault);
        }
    }

    #[test]
    fn a_changed_filling_is_found_if_every_byte_is_compared() {
        let mut payload = Payload::new(20);
        let mut data = payload.stamp(7, 9).to_vec();
        data[19] ^= 1;
        assert!(payload.read(&data, true).is_err());
        assert_eq!(payload.read(&data, false).unwrap().sent_ns, 9);
    }
}
