//! A published message: read in place where it has come at once, and else put together.

use bytes::Bytes;
use trefoil_adapter::Spool;
use trefoil_adapter::model::Refusal;

use super::exception::{Exception, FRAME_ERROR, UNEXPECTED_FRAME};
use super::frame::{BODY, Frame, HEADER, Publish};

/// A published message.
pub struct Incoming<'a> {
    pub publish: Publish<'a>,
    /// The properties, not checked yet.
    pub list: &'a [u8],
    pub body: &'a [u8],
    /// How many bytes of frames are left behind it.
    pub rest: usize,
}

impl<'a> Incoming<'a> {
    /// Takes a message whose frames come next, if its body has at most one.
    #[inline(always)]
    pub fn take(channel: u16, frames: &mut &'a [u8]) -> Option<Self> {
        let mut next = || Frame::take(frames).filter(|frame| frame.channel == channel);
        let publish = Publish::parse(&next()?)?;
        let (size, list) = next()?.content_header()?;
        let body = match size {
            0 => &[],
            _ => (next().filter(|it| it.kind == BODY && it.payload.len() as u64 == size))?.payload,
        };
        Some(Self {
            publish,
            list,
            body,
            rest: frames.len(),
        })
    }
}

/// A message that is being put together.
#[derive(Default)]
pub struct Partial {
    /// The frame of `basic.publish`.
    method: Vec<u8>,
    /// The body's size, and the properties.
    header: Option<(usize, Vec<u8>)>,
    growing: Spool,
    pub body: Bytes,
}

impl Partial {
    pub fn new(publish: &Frame) -> Box<Self> {
        let mut partial = Box::<Self>::default();
        partial.method = publish.whole.to_vec();
        partial
    }

    pub fn size(&self) -> usize {
        let list = self.header.as_ref().map_or(0, |(_, list)| list.len());
        self.method.len() + list + self.growing.len() + self.body.len()
    }

    /// Answers whether the message is whole.
    pub fn add(&mut self, frame: &Frame, max_body: usize) -> Result<bool, Exception> {
        let size = match (frame.kind, &self.header) {
            (HEADER, None) => {
                let (size, list) = (frame.content_header())
                    .ok_or_else(|| FRAME_ERROR.because("a content header is malformed"))?;
                let size = usize::try_from(size).unwrap_or(usize::MAX);
                Refusal::check_length("a message", size, max_body)?;
                self.header = Some((size, list.to_vec()));
                size
            }
            (BODY, Some((size, _))) if frame.payload.len() <= size - self.growing.len() => {
                self.growing.extend(frame.payload);
                *size
            }
            (BODY, Some((size, _))) => {
                let why = format!("a body is longer than the {size} bytes that its header says");
                return Err(FRAME_ERROR.because(why));
            }
            (_, None) => return Err(UNEXPECTED_FRAME.because("expected a content header")),
            (_, Some(_)) => return Err(UNEXPECTED_FRAME.because("expected a content body")),
        };
        let is_whole = self.growing.len() == size;
        if is_whole {
            self.body = self.growing.take();
        }
        Ok(is_whole)
    }

    pub fn incoming(&self) -> Option<Incoming<'_>> {
        Some(Incoming {
            publish: Publish::parse(&Frame::take(&mut &self.method[..])?)?,
            list: &self.header.as_ref()?.1,
            body: &self.body,
            rest: 0,
        })
    }
}
