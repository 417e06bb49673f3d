//! Packet ids that a session's row reserves, so that a dense stream at QoS 1 waits for no save.
//!
//! The next connection deals the same messages under the same ids, and marks as many with DUP as
//! were reserved. Since some of those may never have been sent, a stream that thins out gives its
//! reservation back.

use std::collections::VecDeque;

use super::wire::Reserved;

/// Enough for the fastest stream until the next save.
const RESERVED: u64 = 2048;
/// A stream is dense with this many messages between two reviews.
const DENSE: u64 = 16;

#[derive(Default)]
pub struct Reservation {
    /// How many messages this connection has dealt above QoS 0.
    dealt: u64,
    /// The same at the last review.
    dealt_before: u64,
    is_dense: bool,
    /// Up to this count, the stored row and every later one allow for them.
    covered: u64,
    /// The limits of rows that are being saved, each behind its version.
    asked: VecDeque<(u64, u64)>,
    /// How many an earlier connection may have sent, and the number that they lie before.
    inherited: Option<(u32, Option<u64>)>,
}

impl Reservation {
    pub fn restore(row: Option<Reserved>) -> Self {
        Self {
            inherited: row.map(|it| (it.count, it.before)),
            ..Self::default()
        }
    }

    /// The mailbox ended here when the client came, so no earlier connection has sent more.
    pub fn note_end(&mut self, end: u64) {
        if let Some((_, before)) = &mut self.inherited {
            before.get_or_insert(end);
        }
    }

    /// Counts a new flight, and says whether an earlier connection may have sent it.
    pub fn deal(&mut self, number: u64, qos: u8) -> bool {
        self.dealt += 1;
        self.inherited = self.inherited.and_then(|(count, before)| {
            let left = count.checked_sub(1)?;
            // One at QoS 2 would have been saved, with all before it.
            (qos == 1 && before.is_none_or(|end| number < end)).then_some((left, before))
        });
        self.inherited.is_some()
    }

    /// Whether all that has been dealt may be sent, now that this version of the row is stored.
    pub fn covers_all(&mut self, stored: u64) -> bool {
        while let Some((_, limit)) = self.asked.pop_front_if(|(version, _)| *version <= stored) {
            self.covered = limit;
        }
        self.dealt <= self.covered
    }

    /// Whether the row should be saved now, to reserve more.
    pub fn runs_low(&self) -> bool {
        self.is_dense && self.asked.is_empty() && self.covered < self.dealt + RESERVED / 2
    }

    /// Whether a review has to follow, even if nothing else happens.
    pub fn needs_review(&self) -> bool {
        self.is_dense || self.dealt > self.dealt_before
    }

    /// Judges the stream since the last review, and says whether the row has to be saved for it.
    pub fn review(&mut self) -> bool {
        let count = self.dealt - std::mem::replace(&mut self.dealt_before, self.dealt);
        let was_dense = self.is_dense;
        self.is_dense = count >= DENSE && self.inherited.is_none();
        if !self.is_dense {
            self.give_back();
        }
        was_dense || self.is_dense
    }

    pub fn give_back(&mut self) {
        (self.is_dense, self.covered) = (false, 0);
        self.asked.clear();
    }

    /// For a row that has every flight so far, of which the last has this packet id.
    pub fn row(&self, last_id: u16) -> Option<Reserved> {
        let own = self.is_dense.then_some((RESERVED as u32, None));
        self.inherited.or(own).map(|(count, before)| Reserved {
            last_id: last_id.into(),
            count,
            before,
        })
    }

    /// That row is being saved as this version.
    pub fn note_saving(&mut self, version: u64) {
        if self.is_dense {
            self.asked.push_back((version, self.dealt + RESERVED));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deal(reservation: &mut Reservation, numbers: std::ops::Range<u64>) -> usize {
        numbers.filter(|it| reservation.deal(*it, 1)).count()
    }

    #[test]
    fn only_what_a_stored_row_allows_for_goes_without_a_save() {
        let mut it = Reservation::default();
        deal(&mut it, 0..DENSE);
        it.review();
        it.note_saving(7);
        deal(&mut it, 0..RESERVED);
        assert!(!it.covers_all(6));
        assert!(it.covers_all(7) && it.runs_low());
        deal(&mut it, 0..1);
        assert!(!it.covers_all(7));

        it.review();
        it.note_saving(8);
        it.review();
        assert_eq!(it.row(1), None);
        deal(&mut it, 0..1);
        assert!(!it.covers_all(8));
    }

    #[test]
    fn repeats_end_with_the_count_or_with_the_first_return_of_the_client() {
        let row = Reserved {
            last_id: 4,
            count: 10,
            before: None,
        };
        assert_eq!(deal(&mut Reservation::restore(Some(row)), 0..50), 10);

        let mut first = Reservation::restore(Some(row));
        first.note_end(5);
        assert_eq!(deal(&mut first, 0..2), 2);
        let mut second = Reservation::restore(first.row(6));
        second.note_end(50);
        assert_eq!(deal(&mut second, 2..50), 3);
        assert_eq!(second.row(54), None);
    }
}
