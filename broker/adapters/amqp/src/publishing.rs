//! Finds published messages in frames.

use bytes::Bytes;
use trefoil_adapter::Step;
use trefoil_adapter::model::Batch;

use super::channels::Channels;
use super::exception::{Exception, UNEXPECTED_FRAME};
use super::frame::{Frame, METHOD, PUBLISH, Publish};
use super::partial::{Incoming, Partial};

/// The frames of a message with nothing in it.
const LEAST_BYTES: usize = 39;

impl Channels<'_> {
    /// Publishes the whole messages that `frames` starts with, if there are any.
    pub fn publish_run(&mut self, number: u16, frames: &Bytes) -> Option<Step> {
        let mut rest = &frames[..];
        let first = Incoming::take(number, &mut rest)?;
        self.open.get(&number).filter(|it| it.partial.is_none())?;
        if self.is_patient && self.client.is_held() {
            return Some(Step::Waiting(0));
        }
        let mut messages =
            Vec::with_capacity((frames.len() / LEAST_BYTES).min(Batch::MAX_MESSAGES));
        messages.push(first);
        while messages.len() < Batch::MAX_MESSAGES
            && let Some(incoming) = Incoming::take(number, &mut rest)
        {
            messages.push(incoming);
        }
        let count = self.publish(number, frames, &messages);
        let served = (messages[..count].last()).map_or(0, |last| frames.len() - last.rest);
        Some(match count == messages.len() {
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
                channel.partial = Some(Partial::new(frame));
            }
            None => return Err(UNEXPECTED_FRAME.because("content came without basic.publish")),
        }
        Ok(())
    }

    /// Answers whether no message that was put together is left waiting.
    pub fn publish_assembled(&mut self) -> bool {
        if let Some((number, partial)) = self.assembled.take()
            && let Some(incoming) = partial.incoming()
            && self.publish(number, &partial.body, &[incoming]) == 0
        {
            self.assembled = Some((number, partial));
        }
        self.assembled.is_none()
    }
}
