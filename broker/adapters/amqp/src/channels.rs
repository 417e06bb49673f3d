//! A connection's channels: which one each frame is for, and how they open and end.

use std::task::{Context, Poll};

use bytes::Bytes;
use trefoil_adapter::model::Map;
use trefoil_adapter::queues::QueueSession;
use trefoil_adapter::{Arrival, Backend, Client, Step};

use super::call::InProgress;
use super::confirms::Confirms;
use super::consumers::{Allowance, Consumers};
use super::content::FrameWriter;
use super::exception::{
    CHANNEL_ERROR, Exception, NOT_ALLOWED, PRECONDITION_FAILED, UNEXPECTED_FRAME,
};
use super::frame::{self, Frame, Settle, method, put_method};
use super::handshake::{HangUp, Negotiated};
use super::partial::Partial;
use super::routing::Prepared;
use super::transaction::{Commit, Transaction};

/// What a connection's consumers fetch at once: together, and each at the least.
const FETCH_BYTES: usize = 512 * 1024;
const MIN_FETCH_BYTES: usize = 8 * 1024;

pub struct Channel {
    pub confirms: Confirms,
    pub consumers: Consumers,
    /// A message of which some frames have yet to come.
    pub partial: Option<Box<Partial>>,
    /// What an empty queue name stands for.
    pub last_queue: Option<String>,
    pub prepared: Prepared,
    /// Set from `tx.select` on.
    pub transaction: Option<Transaction>,
}

pub struct Channels<'a> {
    pub backend: &'a Backend,
    pub client: Client,
    pub arrival: Arrival,
    pub terms: Negotiated,
    pub out: FrameWriter,
    pub open: Map<u16, Channel>,
    pub session: QueueSession,
    /// Those that an exception has ended, whose frames are dropped until the client agrees.
    closing: Vec<u16>,
    /// A method that is under way. All later frames wait for it.
    pub call: Option<InProgress>,
    /// Whether a publish has just started that.
    pub has_new_call: bool,
    /// A transaction whose messages are being published. Likewise.
    pub commit: Option<Commit>,
    /// A message that is whole, and waits to be published. Likewise.
    pub assembled: Option<(u16, Box<Partial>)>,
    /// How many messages all channels have published.
    pub published: u64,
    /// A client that has gone cannot wait for room.
    pub is_patient: bool,
    pub ending: Option<HangUp>,
}

impl<'a> Channels<'a> {
    pub fn new(
        backend: &'a Backend,
        (client, arrival): (Client, Arrival),
        terms: Negotiated,
        out: FrameWriter,
    ) -> Self {
        Self {
            backend,
            client,
            session: backend
                .queues
                .session(terms.host.clone(), terms.principal.clone()),
            terms,
            out,
            open: Map::default(),
            closing: Vec::new(),
            call: None,
            has_new_call: false,
            commit: None,
            arrival,
            assembled: None,
            published: 0,
            is_patient: true,
            ending: None,
        }
    }

    /// Goes on with what holds up the next frame, and answers whether nothing does.
    pub fn poll_unfinished(&mut self, cx: &mut Context) -> bool {
        if let Some(call) = &mut self.call {
            let Poll::Ready(outcome) = call.outcome.as_mut().poll(cx) else {
                return false;
            };
            let (number, method) = (call.channel, call.method);
            self.call = None;
            match outcome {
                Ok(done) => self.finish_call(number, done),
                Err(error) => self.fail(number, Exception::from(error).during(method)),
            }
        }
        self.publish_assembled() && self.go_on_committing() && self.call.is_none()
    }

    /// Serves the first of `frames`, or a run of publishes.
    pub fn step(&mut self, frames: &Bytes) -> Step {
        let Some(frame) = Frame::take(&mut &frames[..]) else {
            return Step::Served(frames.len());
        };
        if let Some(step) = self.publish_run(frame.channel, frames) {
            return step;
        }
        let mut rest = &frames[..];
        while Frame::take(&mut { rest }).is_some_and(|next| self.settle_early(&next)) {
            Frame::take(&mut rest);
        }
        if rest.len() < frames.len() {
            return Step::Served(frames.len() - rest.len());
        }
        if self.must_wait(&frame) {
            return Step::Waiting(0);
        }
        if let Err(exception) = self.serve(&frame) {
            self.fail(frame.channel, exception.during(frame.method_id()));
        }
        Step::Served(frame.whole.len())
    }

    /// Whether this method has to see the effect of publishes that are still on their way.
    fn must_wait(&self, frame: &Frame) -> bool {
        match frame.method_id() {
            frame::CONNECTION_CLOSE => !self.is_idle(),
            frame::CHANNEL_CLOSE | frame::GET | (40 | 50, _) => {
                (self.open.get(&frame.channel)).is_some_and(|it| !it.confirms.is_idle())
            }
            _ => false,
        }
    }

    /// Serves a frame if it is a valid acknowledgement, which depends on no frame before it.
    pub fn settle_early(&mut self, frame: &Frame) -> bool {
        Settle::parse(frame).is_some_and(|settle| {
            (self.open.get_mut(&frame.channel)).is_some_and(|it| match it.transaction {
                Some(_) => it.consumers.stage(settle),
                None => it.consumers.settle(settle),
            })
        })
    }

    fn serve(&mut self, frame: &Frame) -> Result<(), Exception> {
        let number = frame.channel;
        match (frame.kind, number) {
            (frame::HEARTBEAT, 0) => return Ok(()),
            (frame::METHOD, 0) => return self.serve_connection_method(frame),
            (frame::HEARTBEAT, _) | (_, 0) => {
                let why = format!("a frame of type {} is on channel {number}", frame.kind);
                return Err(UNEXPECTED_FRAME.because(why));
            }
            _ => {}
        }
        let Some(channel) = self.open.get_mut(&number) else {
            return self.serve_unopened(frame);
        };
        let is_content = frame.kind != frame::METHOD || frame.method_id() == frame::PUBLISH;
        if is_content || channel.partial.is_some() {
            return self.assemble(frame);
        }
        if let Some(Settle { tag, .. }) = Settle::parse(frame) {
            return Err(PRECONDITION_FAILED.because(format_args!("unknown delivery tag {tag}")));
        }
        self.tell();
        self.serve_channel_method(frame)
    }

    fn serve_unopened(&mut self, frame: &Frame) -> Result<(), Exception> {
        let (number, limit) = (frame.channel, self.terms.channel_max);
        let is_closing = self.closing.contains(&number);
        match frame.method_id() {
            // When two closes cross, the client's agreement comes after the channel has gone.
            frame::CHANNEL_CLOSE_OK => self.closing.retain(|&it| it != number),
            frame::CHANNEL_CLOSE if is_closing => {
                self.closing.retain(|&it| it != number);
                put_method(number, method!(Channel.channel.CloseOk {}), self.out.tail());
            }
            _ if is_closing => {}
            frame::CHANNEL_OPEN if number > limit => {
                let why = format!("channel {number} is over the agreed channel_max of {limit}");
                return Err(NOT_ALLOWED.because(why));
            }
            frame::CHANNEL_OPEN => {
                let channel = Channel {
                    confirms: Confirms::new(self.published + 1),
                    consumers: Consumers::default(),
                    partial: None,
                    last_queue: None,
                    prepared: Prepared::default(),
                    transaction: None,
                };
                self.open.insert(number, channel);
                put_method(number, method!(Channel.channel.OpenOk {}), self.out.tail());
            }
            _ => {
                let why = format!("channel {number} is not open: expected 'channel.open'");
                return Err(CHANNEL_ERROR.because(why));
            }
        }
        Ok(())
    }

    /// Ends the channel, or the connection if the exception is of that kind.
    pub fn fail(&mut self, number: u16, exception: Exception) {
        if number == 0 || !exception.ends_only_a_channel() {
            self.ending.get_or_insert(exception.into());
        } else if let Some(mut channel) = self.open.swap_remove(&number) {
            channel.confirms.tell(number, self.out.tail());
            drop(channel.consumers.close());
            frame::put_close(number, &exception, self.out.tail());
            self.log("closed an AMQP channel", &exception.text);
            self.closing.push(number);
        }
    }

    fn log(&self, what: &str, cause: &dyn std::fmt::Display) {
        (self.backend.hub).log_closing(what, Some(&self.terms.name), self.arrival.remote, cause);
    }

    /// Passes on what has been gathered: confirms to the client, and acknowledgements to queues.
    pub fn tell(&mut self) {
        for (&number, channel) in &mut self.open {
            channel.confirms.tell(number, self.out.tail());
            channel.consumers.tell_queues();
        }
    }

    /// Writes the messages that have come for consumers. Answers whether to poll again.
    pub fn deliver(&mut self, cx: &mut Context, has_room: bool) -> bool {
        let share = (FETCH_BYTES / self.consumer_count().max(1)).max(MIN_FETCH_BYTES);
        let room = Allowance {
            bytes: if has_room { share } else { 0 },
            takes_cancels: self.terms.takes_cancels,
        };
        let mut is_busy = false;
        for (&number, channel) in &mut self.open {
            is_busy |= (channel.consumers.poll(cx, number, room, &mut self.out)).unwrap_or_else(
                |exception| {
                    self.ending.get_or_insert(exception.into());
                    true
                },
            );
        }
        is_busy
    }

    /// The connection is over.
    pub fn release(&mut self) {
        for channel in self.open.values_mut() {
            drop(channel.consumers.close());
        }
    }

    pub fn consumer_count(&self) -> usize {
        self.open.values().map(|it| it.consumers.count()).sum()
    }

    pub fn has_unacked(&self) -> bool {
        self.open.values().any(|it| it.consumers.has_unacked())
    }

    /// Whether no publish waits for its answer.
    pub fn is_idle(&self) -> bool {
        self.open.values().all(|it| it.confirms.is_idle())
    }

    pub fn partial_bytes(&self) -> usize {
        let partials = self.open.values().filter_map(|it| it.partial.as_ref());
        let all = partials.chain(self.assembled.as_ref().map(|(_, it)| it));
        let transactions = self.open.values().filter_map(|it| it.transaction.as_ref());
        all.map(|partial| partial.size())
            .chain(transactions.map(Transaction::size))
            .chain(self.commit.as_ref().map(Commit::size))
            .sum()
    }
}
