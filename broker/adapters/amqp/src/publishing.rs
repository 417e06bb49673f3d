//! Finds published messages in frames: in place where a whole one has come at once, and else by
//! putting its frames together.

use bytes::Bytes;
use trefoil_adapter::Spool;
use trefoil_adapter::Step;
use trefoil_adapter::model::{Batch, Refusal};

use super::channels::Channels;
use super::exception::{Exception, FRAME_ERROR, UNEXPECTED_FRAME};
use super::frame::{BODY, Frame, HEADER, METHOD, PUBLISH, Publish};

/// The frames of a message with nothing in it.
const LEAST_BYTES: usize = 39;

/// A published message.
pub struct Letter<'a> {
    pub publish: Publish<'a>,
    /// The properties, not checked yet.
    pub list: &'a [u8],
    pub body: &'a [u8],
    /// How many bytes of frames are left behind it.
    rest: usize,
}

impl<'a> Letter<'a> {
    /// Takes a message whose frames come next, if its body has at most one.
    #[inline(always)]
    fn take(channel: u16, frames: &mut &'a [u8]) -> Option<Self> {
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
pub struct Partial {
    /// The frame of `basic.publish`.
    method: Vec<u8>,
    /// The body's size, and the properties.
    header: Option<(usize, Vec<u8>)>,
    growing: Spool,
    body: Bytes,
}

impl Partial {
    pub fn size(&self) -> usize {
        let list = self.header.as_ref().map_or(0, |(_, list)| list.len());
        self.method.len() + list + self.growing.len() + self.body.len()
    }

    /// Answers whether the message is whole.
    fn add(&mut self, frame: &Frame, max_body: usize) -> Result<bool, Exception> {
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

    fn letter(&self) -> Option<Letter<'_>> {
        Some(Letter {
            publish: Publish::parse(&Frame::take(&mut &self.method[..])?)?,
            list: &self.header.as_ref()?.1,
            body: &self.body,
            rest: 0,
        })
    }
}

impl Channels<'_> {
    /// Publishes the whole messages that `frames` starts with, if there are any.
    pub fn publish_run(&mut self, number: u16, frames: &Bytes) -> Option<Step> {
        let mut rest = &frames[..];
        let first = Letter::take(number, &mut rest)?;
        self.open.get(&number).filter(|it| it.partial.is_none())?;
        if self.is_patient && self.client.is_held() {
            return Some(Step::Waiting(0));
        }
        let mut letters = Vec::with_capacity((frames.len() / LEAST_BYTES).min(Batch::MAX_MESSAGES));
        letters.push(first);
        while letters.len() < Batch::MAX_MESSAGES
            && let Some(letter) = Letter::take(number, &mut rest)
        {
            letters.push(letter);
        }
        let count = self.publish(number, frames, &letters);
        let served = (letters[..count].last()).map_or(0, |last| frames.len() - last.rest);
        Some(match count == letters.len() {
            true => Step::Served(served),
            false => Step::Waiting(served),
        })
    }

    /// Takes one frame of a message.
    pub fn assemble(&mut self, frame: &Frame) -> Result<(), Exception> {
        let Some(channel) = self.open.get_mut(&frame.channel) else {
            return Ok(());
        };
        match &mut channel.partial {
            Some(partial) => match partial.add(frame, self.backend.hub.config.max_message_bytes) {
                Ok(true) => self.assembled = channel.partial.take().map(|it| (frame.channel, it)),
                Ok(false) => {}
                Err(exception) => self.fail(frame.channel, exception.during(PUBLISH)),
            },
            None if frame.kind == METHOD => {
                Publish::parse(frame).ok_or_else(|| frame.unreadable())?;
                channel.partial = Some(Box::new(Partial {
                    method: frame.whole.to_vec(),
                    header: None,
                    growing: Spool::default(),
                    body: Bytes::new(),
                }));
            }
            None => return Err(UNEXPECTED_FRAME.because("content came without basic.publish")),
        }
        Ok(())
    }

    /// Answers whether no message that was put together is left waiting.
    pub fn publish_assembled(&mut self) -> bool {
        if let Some((number, partial)) = self.assembled.take()
            && let Some(letter) = partial.letter()
            && self.publish(number, &partial.body, &[letter]) == 0
        {
            self.assembled = Some((number, partial));
        }
        self.assembled.is_none()
    }
}
