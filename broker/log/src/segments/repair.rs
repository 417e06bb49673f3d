//! Puts a peer's batches in the place of damaged frames: in a new file, between what is left of
//! the old one on either side.

use super::cursor::{FrameReader, Goal};
use super::mark::{Place, Segment};
use super::write::{Extents, GrowingMark};
use super::{Mark, SegmentLog};
use crate::{Error, Page};

impl SegmentLog {
    /// Repairs the damage that a read from `offset` meets, as far as a peer's page from that offset
    /// goes. What the peer no longer keeps is trimmed. It lasts from the next stored mark on.
    pub fn repair(&self, offset: u64, page: &Page) -> Result<(), Error> {
        let mut writer = self.writer();
        self.close_tail(&mut writer)?;
        let mark = self.mark();
        let mut cursor = FrameReader::new(self, &mark, 0);
        let Some((start, end)) = damage_at(&mut cursor, offset.max(mark.earliest), page.next)?
        else {
            return Ok(());
        };
        let old = cursor.segment;
        let is_trimmed = page.from > start.offset;
        if is_trimmed && page.from > mark.earliest.max(page.bounds.earliest) {
            let (offset, expected) = (page.from, start.offset);
            return Err(Error::Misplaced { offset, expected });
        }
        let first = page.from.clamp(start.offset, end.offset);
        let offsets = first..page.next.clamp(first, end.offset);
        let parts = page
            .batches
            .iter()
            .filter_map(|it| it.part(offsets.clone()));
        let mut draft = GrowingMark::new(self, Mark::at(first, old.timestamp));
        draft.add(&Vec::from_iter(parts), &Extents::new(), offsets.end)?;
        draft.close();
        let at = |offset| Place { offset, ..end };
        // Those without frames are still damaged.
        let before = [(old.start, start), (at(start.offset), at(first))];
        let after = [(at(offsets.end), end), (end, old.end)];
        let part = |(start, end)| Segment { start, end, ..old };
        let mut new = [
            &before.map(part)[..],
            &draft.finish().closed,
            &after.map(part),
        ]
        .concat();
        new.retain(|it| it.start.offset < it.end.offset);
        // Searches by time need their bounds in order.
        let mut bound = i64::MAX;
        for segment in new.iter_mut().rev() {
            bound = bound.min(segment.timestamp);
            segment.timestamp = bound;
        }
        self.replace(old.start.offset..old.end.offset, &new);
        match is_trimmed {
            true => self.trim_to(&mut writer, Goal::Offset(page.from)),
            false => Ok(()),
        }
    }
}

/// The places between which frames are damaged, in the segment at which the cursor stays. It looks
/// for no further damaged frames from `until` on.
fn damage_at(
    cursor: &mut FrameReader,
    offset: u64,
    until: u64,
) -> Result<Option<(Place, Place)>, Error> {
    let (mut found, mut start) = (cursor.seek(Goal::Offset(offset)), None);
    loop {
        let here = cursor.place;
        match found {
            Err(Error::Damaged { .. }) => {
                return Ok(Some((start.unwrap_or(here), cursor.next_known()?)));
            }
            Ok(Some(head)) => match cursor.batches(&head) {
                Err(Error::Damaged { .. }) => cursor.pass(&head),
                read => return read.map(|_| start.map(|start| (start, here))),
            },
            other => return other.map(|_| None),
        }
        let start = *start.get_or_insert(here);
        if cursor.place.offset >= until.min(cursor.segment.end.offset) {
            return Ok(Some((start, cursor.place)));
        }
        found = cursor.head();
    }
}
