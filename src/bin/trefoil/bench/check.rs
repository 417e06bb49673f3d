//! What a message holds, and the check that each arrives whole, once and in its topic's order.
//!
//! A message is its number, the time of its sending if latency is measured, and a filling.
//! Message `n` goes on topic `n % topics`.

use anyhow::{Result, bail, ensure};

pub const STAMP_BYTES: usize = 16;

pub fn payload(size: usize) -> Vec<u8> {
    (0..size).map(|index| (index % 251) as u8).collect()
}

#[inline]
pub fn stamp(payload: &mut [u8], number: u64, sent_ns: u64) {
    payload[..8].copy_from_slice(&number.to_le_bytes());
    payload[8..STAMP_BYTES].copy_from_slice(&sent_ns.to_le_bytes());
}

pub struct Checker<'a> {
    topics: &'a [String],
    /// The number that is due on each topic.
    due: Vec<u64>,
    filling: &'a [u8],
    pub received: u64,
}

impl<'a> Checker<'a> {
    pub fn new(topics: &'a [String], payload: &'a [u8]) -> Self {
        Self {
            topics,
            due: (0..topics.len() as u64).collect(),
            filling: &payload[STAMP_BYTES..],
            received: 0,
        }
    }

    /// Returns the time in the message's stamp.
    #[inline]
    pub fn check(&mut self, topic: &str, data: &[u8]) -> Result<u64> {
        let parts = data.split_first_chunk().and_then(|(number, rest)| {
            let (sent_ns, filling) = rest.split_first_chunk()?;
            (filling == self.filling).then_some((*number, *sent_ns))
        });
        let Some((number, sent_ns)) = parts else {
            bail!("a message arrived damaged, with {} bytes", data.len());
        };
        let (number, topics) = (u64::from_le_bytes(number), self.topics.len() as u64);
        let index = (number % topics) as usize;
        let due = self.due[index];
        ensure!(
            topic == self.topics[index],
            "message {number} arrived on the wrong topic"
        );
        ensure!(number >= due, "message {number} arrived twice");
        ensure!(number == due, "message {due} was lost or overtaken");
        self.due[index] += topics;
        self.received += 1;
        Ok(u64::from_le_bytes(sent_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(deliveries: &[(&str, u64, usize)]) -> Result<u64, String> {
        let (topics, sound) = (["a".to_owned(), "b".to_owned()], payload(20));
        let mut checker = Checker::new(&topics, &sound);
        for &(topic, number, size) in deliveries {
            let mut data = payload(size);
            stamp(&mut data, number, 0);
            (checker.check(topic, &data)).map_err(|error| error.to_string())?;
        }
        Ok(checker.received)
    }

    #[test]
    fn topics_may_interleave_but_each_fault_is_named() {
        assert_eq!(verdict(&[("a", 0, 20), ("a", 2, 20), ("b", 1, 20)]), Ok(3));
        for (second, fault) in [
            (("a", 0, 20), "message 0 arrived twice"),
            (("a", 4, 20), "message 2 was lost or overtaken"),
            (("a", 1, 20), "message 1 arrived on the wrong topic"),
            (("b", 1, 19), "a message arrived damaged, with 19 bytes"),
        ] {
            assert_eq!(verdict(&[("a", 0, 20), second]), Err(fault.to_owned()));
        }
    }
}
