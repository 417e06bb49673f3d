//! Finds a frame by its segment and an anchor, and walks on from it, checking all that it reads.

use bytes::Bytes;

use super::format::{self, Head, MAX_HEAD, MAX_INDEX};
use super::mark::{Anchor, Place, Segment};
use super::{Mark, SegmentLog, format_1};
use crate::{Error, SECTOR, StoredBatch};

/// Reads start small, for those who want one message, and grow.
const FIRST_READ: u64 = 16 << 10;
const LARGEST_READ: u64 = 512 << 10;
/// After a frame that was passed over unread, the next may well be passed over too.
const HEAD_READ: u64 = 1 << 10;

/// The frame to find.
#[derive(Debug, Clone, Copy)]
pub enum Goal {
    /// The one that covers this offset.
    Offset(u64),
    /// The first at or after this time.
    Time(i64),
    /// The first that leaves no more than these bytes, or else the last.
    Keeping(u64),
}

/// A place in a log as it was at one mark, whatever is appended meanwhile.
pub struct FrameReader<'a> {
    log: &'a SegmentLog,
    mark: &'a Mark,
    /// Which of the mark's segments `place` is in.
    pub index: usize,
    pub segment: Segment,
    pub place: Place,
    /// Bytes from `place` on.
    ahead: Bytes,
    read_size: u64,
}

impl<'a> FrameReader<'a> {
    /// At the start of a segment, or beyond the last at the end of the log.
    pub fn new(log: &'a SegmentLog, mark: &'a Mark, index: usize) -> Self {
        let segment = mark.segment(index).unwrap_or_else(|| {
            let end = Place {
                offset: mark.latest,
                ..Place::default()
            };
            Segment {
                start: end,
                end,
                ..Segment::default()
            }
        });
        Self {
            log,
            mark,
            index,
            segment,
            place: segment.start,
            ahead: Bytes::new(),
            read_size: FIRST_READ,
        }
    }

    fn enter(&mut self, index: usize) {
        *self = Self::new(self.log, self.mark, index);
    }

    pub fn jump(&mut self, place: Place) {
        (self.place, self.ahead) = (place, Bytes::new());
    }

    /// Goes to the goal or the end. On damage it stays where that begins.
    pub fn seek(&mut self, goal: Goal) -> Result<Option<Head>, Error> {
        let mark = self.mark;
        // The bytes from the start of the segment to the end of the log.
        let mut left = mark.bounds().bytes;
        self.enter(match goal {
            Goal::Offset(offset) if offset >= mark.latest => mark.closed.len() + 1,
            Goal::Time(time) if time > mark.timestamp => mark.closed.len() + 1,
            Goal::Offset(offset) => mark.index_of(offset),
            Goal::Time(time) => mark.closed.partition_point(|it| it.timestamp < time),
            Goal::Keeping(bytes) => {
                let is_surplus = |it: &Segment| {
                    let is_surplus = left - it.bytes() >= bytes && it.end.offset < mark.latest;
                    left -= if is_surplus { it.bytes() } else { 0 };
                    is_surplus
                };
                mark.segments().take_while(is_surplus).count()
            }
        });
        let start = self.place.passed;
        let is_before = |anchor: &&Anchor| match goal {
            Goal::Offset(offset) => anchor.place.offset <= offset,
            Goal::Time(time) => anchor.timestamp < time,
            Goal::Keeping(bytes) => left - (anchor.place.passed - start) >= bytes,
        };
        if let Some(anchor) = self.anchors()?.iter().rfind(is_before) {
            self.jump(anchor.place);
            left -= anchor.place.passed - start;
        }
        while let Some(head) = self.head()? {
            let is_passed = match goal {
                Goal::Offset(offset) => head.end <= offset,
                Goal::Time(time) => head.timestamp < time,
                Goal::Keeping(bytes) => left > bytes && head.end < mark.latest,
            };
            if !is_passed {
                return Ok(Some(head));
            }
            left = left.saturating_sub(head.size());
            self.pass(&head);
        }
        Ok(None)
    }

    /// Those between here and the end of the segment.
    fn anchors(&self) -> Result<Vec<Anchor>, Error> {
        let Segment {
            file, index, end, ..
        } = self.segment;
        let files = self.log.files();
        let mut anchors = match &self.mark.open {
            Some(open) if self.index == self.mark.closed.len() => open.anchors.clone(),
            _ if self.segment.is_format_1 => {
                format_1::anchors(&files.read(file, 0, format_1::FRAMES)?)
            }
            _ if index == 0 => Vec::new(),
            _ => {
                format::decode_index(files.read(file, index, MAX_INDEX)?.into()).unwrap_or_default()
            }
        };
        anchors.retain(|Anchor { place, .. }| {
            let is_within = (self.place.offset + 1..end.offset).contains(&place.offset);
            is_within && self.place.leads_to(place) && place.leads_to(&end)
        });
        Ok(anchors)
    }

    /// The head of the frame here, or `None` at the end.
    pub fn head(&mut self) -> Result<Option<Head>, Error> {
        while self.place.offset < self.mark.latest {
            if self.place.offset == self.segment.end.offset {
                self.enter(self.index + 1);
                continue;
            }
            self.fill(MAX_HEAD)?;
            let (position, end) = (self.place.position, self.segment.end);
            let padding = position.next_multiple_of(SECTOR).min(end.position) - position;
            let head = match self.ahead.first() {
                _ if self.segment.is_format_1 => format_1::head(&self.ahead),
                Some(0) if padding > 0 => {
                    self.skip(padding);
                    self.place.position += padding;
                    continue;
                }
                _ => Head::decode(&self.ahead),
            };
            return match head {
                Some(it)
                    if it.offset == self.place.offset && it.after(self.place).leads_to(&end) =>
                {
                    Ok(head)
                }
                _ => Err(self.damage(false, self.next_known()?.offset)),
            };
        }
        Ok(None)
    }

    /// The batches of the frame here.
    pub fn batches(&mut self, head: &Head) -> Result<Vec<StoredBatch>, Error> {
        self.fill(head.frame_size())?;
        let (bulk, length) = (&self.log.0.bulk, head.records.into());
        let from_bulk = (head.bulk > 0).then(|| bulk.read(self.segment.bulk, head.bulk, length));
        let batches = head.batches(&self.ahead, from_bulk.transpose()?);
        batches.ok_or_else(|| self.damage(head.bulk > 0, head.end))
    }

    /// Goes to the next frame.
    pub fn pass(&mut self, head: &Head) {
        if head.frame_size() > self.ahead.len() as u64 {
            self.read_size = HEAD_READ;
        }
        self.skip(head.frame_size());
        self.place = head.after(self.place);
    }

    fn skip(&mut self, bytes: u64) {
        self.ahead = self
            .ahead
            .slice(bytes.min(self.ahead.len() as u64) as usize..);
    }

    /// The next place of the segment that can be found without the frame here.
    pub fn next_known(&self) -> Result<Place, Error> {
        Ok(self
            .anchors()?
            .first()
            .map_or(self.segment.end, |it| it.place))
    }

    fn fill(&mut self, needed: u64) -> Result<(), Error> {
        let left = self.segment.end.position - self.place.position;
        if (self.ahead.len() as u64) < needed.min(left) {
            let length = (needed + MAX_HEAD).max(self.read_size).min(left);
            let read = self
                .log
                .files()
                .read(self.segment.file, self.place.position, length);
            self.ahead = read?.into();
            self.read_size = (self.read_size * 4).min(LARGEST_READ);
        }
        Ok(())
    }

    fn damage(&self, is_in_bulk: bool, end: u64) -> Error {
        Error::Damaged {
            path: match is_in_bulk {
                true => self.log.0.bulk.path(self.segment.bulk),
                false => self.log.files().path(self.segment.file),
            },
            offsets: self.place.offset..end,
        }
    }
}
