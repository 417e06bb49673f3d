//! The markers around a run, and the check that all between them has arrived.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use trefoil::load::{OrderCheck, Payload, Sequence};

/// Sent before the run, until every subscription is known to work.
pub const PROBE: u64 = u64::MAX;
/// Sent after the run, to expose losses and duplicates at its tail.
pub const END: u64 = u64::MAX - 1;

/// One subscriber's view of the run.
pub struct Progress {
    payload: Payload,
    count: u64,
    pub order: OrderCheck,
    /// The first number of a round that may come in any order, and which of its messages have.
    round: Option<(u64, Vec<bool>)>,
    pub probed: bool,
    pub ended: bool,
}

impl Progress {
    pub fn new(size: usize, count: u64) -> Self {
        Self {
            payload: Payload::new(size),
            count,
            order: OrderCheck::new(1),
            round: None,
            probed: false,
            ended: false,
        }
    }

    /// Takes these messages next, each once.
    pub fn expect_in_any_order(&mut self, numbers: Range<u64>) {
        self.round = Some((numbers.start, numbers.map(|_| false).collect()));
    }

    pub fn check(&mut self, data: &[u8]) -> Result<()> {
        let Sequence { number, .. } = self.payload.read(data, false)?;
        let (received, count) = (self.order.received, self.count);
        ensure!(!self.ended, "a message arrived after the last");
        match number {
            PROBE => ensure!(received == 0, "a probe arrived during the run"),
            END => ensure!(received == count, "{received} of {count} messages arrived"),
            _ => match &mut self.round {
                None => _ = self.order.check(number)?,
                Some((first, arrived)) => {
                    let index = number.checked_sub(*first);
                    let slot = index.and_then(|index| arrived.get_mut(index as usize));
                    let slot = slot.with_context(|| format!("message {number} is out of turn"))?;
                    ensure!(!*slot, "message {number} arrived twice");
                    *slot = true;
                    self.order.received += 1;
                }
            },
        }
        (self.probed, self.ended) = (true, number == END);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(seqs: &[u64]) -> bool {
        let (mut payload, mut checker) = (Payload::new(20), Progress::new(20, 3));
        seqs.iter()
            .all(|&seq| checker.check(payload.stamp(seq, 0)).is_ok())
    }

    #[test]
    fn accepts_a_complete_ordered_run() {
        assert!(accepts(&[PROBE, PROBE, 0, 1, 2, END]));
    }

    #[test]
    fn rejects_loss_duplicates_and_reordering() {
        for seqs in [
            &[0, 2, END][..],
            &[0, 1, END],
            &[0, 1, 1],
            &[0, 1, 2, 2],
            &[0, 2, 1],
            &[0, 1, 2, END, END],
        ] {
            assert!(!accepts(seqs), "{seqs:?}");
        }
    }

    #[test]
    fn a_round_may_come_in_any_order_but_whole_and_once() {
        let accepts = |seqs: &[u64]| {
            let (mut payload, mut checker) = (Payload::new(20), Progress::new(20, 3));
            checker.expect_in_any_order(0..3);
            seqs.iter()
                .all(|&seq| checker.check(payload.stamp(seq, 0)).is_ok())
        };
        assert!(accepts(&[2, 0, 1, END]));
        for seqs in [&[2, 2][..], &[0, 3], &[0, 2, END]] {
            assert!(!accepts(seqs), "{seqs:?}");
        }
    }

    #[test]
    fn rejects_a_resized_payload() {
        assert!(
            Progress::new(20, 1)
                .check(Payload::new(19).stamp(0, 0))
                .is_err()
        );
    }
}
