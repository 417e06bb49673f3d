//! A reader's place in one partition of a log, and how a page moves it on.

use trefoil_log::{Page, Start, wire_struct};

/// Retention has removed messages that had not been read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gap {
    pub partition: u32,
    pub asked: u64,
    pub earliest: u64,
    pub latest: u64,
}

wire_struct!(Gap: partition, asked, earliest, latest);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cursor {
    pub partition: u32,
    pub start: Start,
}

impl Cursor {
    pub fn at((partition, offset): (u32, u64)) -> Self {
        let start = Start::Offset(offset);
        Self { partition, start }
    }

    /// The next offset to read, once that is known.
    pub fn offset(&self) -> Option<u64> {
        match self.start {
            Start::Offset(offset) => Some(offset),
            _ => None,
        }
    }

    /// Moves past a page that was read from here or from before. Answers with what was skipped,
    /// and leaves in the page only what is new.
    pub fn advance(&mut self, page: &mut Page) -> Option<Gap> {
        let asked = self.offset();
        match self.start {
            Start::Offset(offset) => {
                page.batches.retain(|batch| batch.end() > offset);
                page.batches
                    .iter_mut()
                    .take(1)
                    .for_each(|it| it.cut_to(offset));
            }
            Start::Time(time) => {
                page.batches.retain(|batch| batch.timestamp >= time);
                // Until there is a message, a replica that is catching up would give too low an offset.
                page.batches.first()?;
            }
            Start::Earliest | Start::Latest => {}
        }
        let earliest = match page.batches.is_empty() {
            // The bounds may be newer than the batches.
            true => page.from.max(page.bounds.earliest),
            false => page.from,
        };
        let end = page.next.max(earliest);
        self.start = Start::Offset(end.max(asked.unwrap_or(0)));
        asked.filter(|&it| it < earliest).map(|asked| Gap {
            partition: self.partition,
            asked,
            earliest,
            latest: page.bounds.latest,
        })
    }
}

#[cfg(test)]
mod tests {
    use trefoil_log::{Message, Records, StoredBatch};

    use super::*;

    fn page(offsets: std::ops::Range<u64>) -> Page {
        let batch = StoredBatch {
            offset: offsets.start,
            timestamp: 5,
            publisher: "p".into(),
            records: Records::of(&vec![Message::default(); offsets.clone().count()]),
        };
        Page {
            batches: Vec::from_iter((!offsets.is_empty()).then_some(batch)),
            from: offsets.start,
            next: offsets.end,
            ..Page::default()
        }
    }

    #[test]
    fn a_cursor_skips_what_it_has_had_names_what_it_has_not_and_never_goes_back() {
        let mut cursor = Cursor::at((0, 4));
        let mut overlapping = page(2..6);
        assert_eq!(cursor.advance(&mut overlapping), None);
        assert_eq!(overlapping.batches, page(4..6).batches);
        let gap = cursor.advance(&mut page(9..10)).unwrap();
        assert_eq!((gap.asked, gap.earliest), (6, 9));
        assert_eq!(cursor.advance(&mut page(3..3)), None);
        assert_eq!(cursor.offset(), Some(10));
    }

    #[test]
    fn holes_before_and_behind_the_messages_are_no_gap() {
        let mut cursor = Cursor::at((0, 4));
        assert_eq!(
            cursor.advance(&mut Page {
                from: 4,
                next: 12,
                ..page(9..10)
            }),
            None
        );
        assert_eq!(cursor.offset(), Some(12));
        let gap = cursor.advance(&mut Page {
            from: 14,
            ..page(20..21)
        });
        assert_eq!(gap.map(|it| it.asked..it.earliest), Some(12..14));
    }

    #[test]
    fn a_time_becomes_an_offset_only_with_a_message_of_that_time() {
        for (time, offset) in [(6, None), (5, Some(3))] {
            let (partition, start) = (0, Start::Time(time));
            let mut cursor = Cursor { partition, start };
            assert_eq!(cursor.advance(&mut page(1..3)), None);
            assert_eq!(cursor.offset(), offset);
        }
    }
}
