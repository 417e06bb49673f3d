//! Finds a frame by bisecting segments and anchors, and walks on from it, checking all that it reads.

use bytes::Bytes;

use super::Mark;
use super::files::SegmentFiles;
use super::format::{Anchor, FRAMES, FramePosition, HEAD, Head};
use crate::{Batch, Error};

/// Reads start small, for those who want one message, and grow.
const FIRST_READ: u64 = 16 << 10;
const LARGEST_READ: u64 = 512 << 10;

/// The frame to find.
#[derive(Debug, Clone, Copy)]
pub enum Goal {
    /// The one that holds this offset.
    Offset(u64),
    /// The first at or after this time.
    Time(i64),
    /// The first that leaves no more than these bytes, or else the last.
    Keeping(u64),
}

impl Goal {
    fn is_at_or_after(self, anchor: &Anchor, mark: &Mark) -> bool {
        match self {
            Self::Offset(offset) => anchor.place.offset <= offset,
            Self::Time(time) => anchor.timestamp < time,
            Self::Keeping(bytes) => mark.tail.passed - anchor.place.passed >= bytes,
        }
    }

    fn is_after(self, place: &FramePosition, head: &Head, mark: &Mark) -> bool {
        match self {
            Self::Offset(offset) => head.end() <= offset,
            Self::Time(time) => head.timestamp < time,
            Self::Keeping(bytes) => {
                mark.tail.passed - place.passed > bytes && head.end() < mark.tail.offset
            }
        }
    }
}

/// A place in a log as it was at one mark, whatever is appended meanwhile.
pub struct FrameReader<'a> {
    files: &'a SegmentFiles,
    mark: Mark,
    pub place: FramePosition,
    /// Bytes from `place` on.
    ahead: Bytes,
    read_size: u64,
}

impl<'a> FrameReader<'a> {
    pub fn new(files: &'a SegmentFiles, mark: Mark, place: FramePosition) -> Self {
        Self {
            files,
            mark,
            place,
            ahead: Bytes::new(),
            read_size: FIRST_READ,
        }
    }

    pub fn jump(&mut self, place: FramePosition) {
        (self.place, self.ahead) = (place, Bytes::new());
    }

    /// Goes forward to the goal or the tail. On damage it stays where that begins.
    pub fn seek(&mut self, goal: Goal) -> Result<Option<Head>, Error> {
        let is_past_all = match goal {
            Goal::Offset(offset) => offset >= self.mark.tail.offset,
            Goal::Time(time) => time > self.mark.timestamp,
            Goal::Keeping(_) => false,
        };
        if is_past_all || self.mark.is_empty() {
            self.place = self.mark.tail;
            return Ok(None);
        }
        self.leap(goal)?;
        while let Some(head) = self.head()? {
            if !goal.is_after(&self.place, &head, &self.mark) {
                return Ok(Some(head));
            }
            self.pass(&head);
        }
        Ok(None)
    }

    /// Goes to the last anchor that is not beyond the goal.
    fn leap(&mut self, goal: Goal) -> Result<(), Error> {
        let (mut low, mut high) = (self.place.segment, self.mark.tail.segment + 1);
        // Most readers are near the tail.
        let mut middle = high - 1;
        while low < high {
            let anchors = self.anchors_in(middle..high)?;
            match anchors
                .iter()
                .rposition(|anchor| goal.is_at_or_after(anchor, &self.mark))
            {
                Some(last) => {
                    self.jump(anchors[last].place);
                    if last + 1 < anchors.len() {
                        break;
                    }
                    low = self.place.segment + 1;
                }
                None => high = middle,
            }
            middle = low.midpoint(high);
        }
        Ok(())
    }

    /// The anchors between here and the tail, of the first of these segments that has any.
    fn anchors_in(&self, segments: std::ops::Range<u64>) -> Result<Vec<Anchor>, Error> {
        let (here, tail) = (&self.place, &self.mark.tail);
        for segment in segments {
            let mut anchors = self.files.anchors(segment)?;
            anchors.retain(|anchor| {
                (here.passed..tail.passed).contains(&anchor.place.passed)
                    && (here.offset..tail.offset).contains(&anchor.place.offset)
            });
            if !anchors.is_empty() {
                return Ok(anchors);
            }
        }
        Ok(Vec::new())
    }

    /// The head of the frame here, or `None` at the tail.
    pub fn head(&mut self) -> Result<Option<Head>, Error> {
        while self.place.offset < self.mark.tail.offset {
            self.fill(HEAD as u64)?;
            let head = Head::decode(&self.ahead).filter(|head| {
                head.offset == self.place.offset
                    && head.end() <= self.mark.tail.offset
                    && head.frame_size() <= self.bytes_left()
            });
            if head.is_some() {
                return Ok(head);
            }
            if !self.is_at_end_of_segment()? {
                return Err(self.damage(self.next_known()?.offset));
            }
            self.jump(self.place.in_next_segment());
        }
        Ok(None)
    }

    /// The batch of the frame here.
    pub fn batch(&mut self, head: &Head) -> Result<Batch, Error> {
        self.fill(head.frame_size())?;
        head.batch(&self.ahead)
            .ok_or_else(|| self.damage(head.end()))
    }

    /// Goes to the next frame.
    pub fn pass(&mut self, head: &Head) {
        let read = head.frame_size().min(self.ahead.len() as u64);
        self.ahead = self.ahead.slice(read as usize..);
        self.place = self.place.after(head);
    }

    /// The next place that can be found without the frame here.
    pub fn next_known(&self) -> Result<FramePosition, Error> {
        let end = self.mark.tail.segment + 1;
        for segment in self.place.segment..end {
            let anchors = self.anchors_in(segment..segment + 1)?;
            let mut places = anchors.iter().map(|anchor| anchor.place);
            if let Some(place) = places.find(|place| place.offset > self.place.offset) {
                return Ok(place);
            }
        }
        Ok(self.mark.tail)
    }

    /// A file that was cut short must not pass for one that has ended.
    fn is_at_end_of_segment(&self) -> Result<bool, Error> {
        let (here, tail) = (&self.place, &self.mark.tail);
        if here.segment >= tail.segment || here.position == 0 {
            return Ok(false);
        }
        let in_next = if here.segment + 1 == tail.segment {
            Some(*tail)
        } else {
            let anchors = self.files.anchors(here.segment + 1)?;
            anchors.first().map(|anchor| anchor.place)
        };
        Ok(match in_next {
            Some(next) => next.passed == here.passed + next.position,
            None => self.files.size(here.segment)? == FRAMES + here.position,
        })
    }

    fn bytes_left(&self) -> u64 {
        self.mark.tail.passed - self.place.passed
    }

    fn fill(&mut self, needed: u64) -> Result<(), Error> {
        if (self.ahead.len() as u64) < needed {
            let length = (needed + HEAD as u64).max(self.read_size);
            let (length, from) = (length.min(self.bytes_left()), FRAMES + self.place.position);
            self.ahead = self.files.read(self.place.segment, from, length)?.into();
            self.read_size = (self.read_size * 4).min(LARGEST_READ);
        }
        Ok(())
    }

    fn damage(&self, end: u64) -> Error {
        Error::Damaged {
            path: self.files.path(self.place.segment),
            offsets: self.place.offset..end,
        }
    }
}
