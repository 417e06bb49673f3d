//! One client's connection after its handshake: a single task that reads, serves and writes in turns.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;

use trefoil_adapter::ClientReport;
use trefoil_adapter::model::Refusal;
use trefoil_adapter::{
    Client, Due, Hub, InboundShare, Liveness, Reader, STEPS_PER_TURN, Sifted, SinkOutput, Writer,
};
use trefoil_proto::bus::response::Payload;
use trefoil_proto::bus::{self, ErrorCode};
use trefoil_proto::frame::{self, FRAME_SLACK_BYTES, PREFIX_BYTES, TooLarge};

use super::handshake::Accepted;
use super::retained::RetainedFirst;
use super::roster::BrokerNews;
use super::serving::{RequestHandler, RequestStep};
use super::stored::StoredRequests;
use super::{Native, Stream, WINDOW_BYTES, responses};

/// With this much of the adapter's own answers unwritten, further requests wait.
const MAX_OWED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum InputState {
    Open,
    /// Nothing more will come, and what has come is being served.
    Ended,
    /// The core has been told so.
    HungUp,
}

pub struct Connection<'a> {
    native: &'a Native,
    hub: &'a Hub,
    client: Client,
    who: (std::sync::Arc<str>, Option<std::net::SocketAddr>),
    reader: Reader,
    writer: Writer,
    liveness: Liveness,
    roster: Option<BrokerNews>,
    /// Set once the client has used a stored topic.
    stored: Option<Box<StoredRequests>>,
    /// Set once it has asked for retained messages.
    retained: Option<Box<RetainedFirst>>,
    input: InputState,
    /// Whether the next request has to wait.
    is_waiting: bool,
    /// Whether the last turn ended before it had served all that was read.
    is_behind: bool,
    /// Whether the writer holds a load of the outbox.
    has_load: bool,
    /// Whether a write has failed, after which output is thrown away.
    is_broken: bool,
    inbound: InboundShare,
    /// What the client did that ends the connection.
    fault: Option<Box<bus::Error>>,
    load: Vec<SinkOutput>,
}

impl<'a> Connection<'a> {
    pub fn new(native: &'a Native, accepted: Accepted) -> Self {
        let hub = &*native.hub;
        let mut writer = Writer::default();
        writer.tail().extend_from_slice(&accepted.shakehand);
        Self {
            native,
            hub,
            roster: accepted.roster,
            client: accepted.client,
            who: accepted.who,
            reader: Reader::default(),
            writer,
            liveness: Liveness::new(accepted.timeout, hub.uptime()),
            stored: None,
            retained: None,
            input: InputState::Open,
            is_waiting: false,
            is_behind: false,
            has_load: false,
            is_broken: false,
            inbound: hub.inbound.share(),
            fault: None,
            load: Vec::new(),
        }
    }

    /// Runs until the connection ends, with its last words if it can still be written to.
    pub fn run(
        mut self: Box<Self>,
        stream: &mut impl Stream,
    ) -> impl Future<Output = Option<Bytes>> {
        poll_fn(move |cx| self.turn(cx, stream))
    }

    fn turn(&mut self, cx: &mut Context, stream: &mut impl Stream) -> Poll<Option<Bytes>> {
        let now = self.hub.uptime();
        self.client.report(|| ClientReport {
            places: self
                .stored
                .as_ref()
                .map(|it| it.places())
                .unwrap_or_default(),
            ..ClientReport::default()
        });
        let was_reading = self.is_reading();
        let has_read = was_reading && self.read(cx, stream, now);
        let may_end = has_read && self.reader.is_likely_drained();
        let mut is_busy = has_read && !may_end;
        if let Some(roster) = &mut self.roster
            && self.writer.tail().len() <= MAX_OWED_BYTES
        {
            roster.refresh(self.native, self.writer.tail());
        }
        self.is_behind = self.serve();
        if self.is_waiting {
            self.reader.park();
        }
        if self.stored.is_some() {
            is_busy |= self.attend_stored(cx);
        }
        self.account_input(cx);
        // A stream that was not polled wakes nobody.
        is_busy |= self.is_behind || (!was_reading && self.is_reading());
        if self.input == InputState::Ended && !is_busy && !has_read && !self.is_waiting {
            self.hang_up();
        }
        match self.write(cx, stream, now) {
            // What was written may be what the next request waited for.
            Ok(has_written) => {
                let is_blocked = self.stored.as_ref().is_some_and(|it| it.is_blocked());
                is_busy |= has_written && (self.is_waiting || is_blocked);
            }
            Err(why) => return Poll::Ready(self.last_words(&why)),
        }
        if let Some(session) = &mut self.stored
            && let Err(why) = session.account_output(self.writer.unwritten_bytes())
        {
            self.log_closing(&why);
            return Poll::Ready(None);
        }
        if self.input != InputState::Open {
            self.liveness.start_ending(now);
        }
        let is_unread = self.input == InputState::Open && !self.is_reading();
        if let Some(due) = self.liveness.poll(cx, self.hub, !is_unread, now) {
            is_busy = true;
            match due {
                Due::End => return Poll::Ready(None),
                Due::Silence(timeout) => {
                    self.liveness.heard_at = now;
                    self.fail(bus::Error::new(
                        ErrorCode::Unavailable,
                        format!("nothing came from this client for {timeout:?}"),
                    ));
                }
                Due::Heartbeat => {
                    self.liveness.sent_at = now;
                    if self.writer.is_empty() {
                        let heartbeat = Payload::Heartbeat(bus::Heartbeat {});
                        responses::put(0, heartbeat, self.writer.tail());
                    }
                }
            }
        }
        if is_busy || (may_end && (!self.is_reading() || self.read(cx, stream, now))) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn is_reading(&self) -> bool {
        self.input == InputState::Open
            && !(self.has_unserved()
                && (self.reader.held_bytes() >= WINDOW_BYTES || self.inbound.is_over_budget()))
    }

    fn has_unserved(&self) -> bool {
        self.is_waiting || self.is_behind
    }

    /// Answers whether the stream has to be read again, having had something to say.
    fn read(&mut self, cx: &mut Context, stream: &mut impl Stream, now: Duration) -> bool {
        match self.reader.poll_read(cx, stream) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0) | Err(_)) => self.input = InputState::Ended,
            Poll::Ready(Ok(_)) => self.liveness.heard_at = now,
        }
        true
    }

    /// Serves what has been read, and answers whether some of it is left for the next turn.
    fn serve(&mut self) -> bool {
        let (hub, patient) = (self.hub, self.input == InputState::Open && !self.is_broken);
        if self.is_waiting && patient && self.client.is_held() {
            return false;
        }
        for _ in 0..STEPS_PER_TURN {
            self.is_waiting = false;
            let step = match self.reader.frames(measure(hub)) {
                Ok(frames) if frames.is_empty() => return false,
                Ok(_) if self.writer.tail().len() > MAX_OWED_BYTES => RequestStep::Waiting(0),
                Ok(frames) => RequestHandler {
                    hub,
                    client: &self.client,
                    patient,
                    services: &self.native.services,
                    stored: &mut self.stored,
                    retained: &mut self.retained,
                    out: self.writer.tail(),
                }
                .step(&frames),
                Err(too_large) => RequestStep::Unreadable(bus::Error::new(
                    ErrorCode::LimitExceeded,
                    too_large.to_string(),
                )),
            };
            match step {
                RequestStep::Served(bytes) => self.reader.consume(bytes),
                RequestStep::Waiting(bytes) => {
                    self.reader.consume(bytes);

                    self.is_waiting = true;
                    return false;
                }
                RequestStep::Goodbye => self.stop_reading(),
                RequestStep::Unreadable(error) => self.fail(error),
            }
        }
        true
    }

    /// Serves the requests that overtake parked ones, and writes the answers that have come.
    /// Answers whether a parked request may be able to go on now.
    fn attend_stored(&mut self, cx: &mut Context) -> bool {
        let Some(session) = &mut self.stored else {
            return false;
        };
        let (out, held) = (self.writer.tail(), self.reader.held_bytes());
        if self.is_waiting {
            self.reader
                .sift(measure(self.hub), |frame| match out.len() {
                    0..=MAX_OWED_BYTES => session.overtake(&frame[PREFIX_BYTES..], out),
                    _ => Sifted::Later,
                });
        }
        let has_progressed = session.poll(cx, out, MAX_OWED_BYTES);
        if self.input != InputState::Open && !self.is_behind {
            session.dismiss_consumers();
        }
        self.is_waiting && (has_progressed || self.reader.held_bytes() < held)
    }

    fn account_input(&mut self, cx: &Context) {
        let (held, is_parked) = (self.reader.held_bytes(), self.has_unserved());
        if let Err(refusal) = self.inbound.account(cx, held, is_parked) {
            self.fail(responses::error_of(&refusal));
        }
    }

    fn fail(&mut self, error: bus::Error) {
        self.fault.get_or_insert(Box::new(error));
        self.stop_reading();
    }

    fn stop_reading(&mut self) {
        (self.reader, self.is_waiting) = (Reader::default(), false);
        self.inbound.release();
        if self.input == InputState::Open {
            self.input = InputState::Ended;
        }
    }

    /// Ends the client's topics and subscriptions, once its last command has been answered.
    fn hang_up(&mut self) {
        if self.stored.as_ref().is_some_and(|it| !it.is_settled()) {
            return;
        }
        if self.client.hang_up_if_idle() {
            self.input = InputState::HungUp;
        }
    }

    /// Writes what there is, and answers whether all of something went. An error ends the connection.
    fn write(
        &mut self,
        cx: &mut Context,
        stream: &mut impl Stream,
        now: Duration,
    ) -> Result<bool, Refusal> {
        let mut has_written = false;
        loop {
            if !self.has_load {
                let now = if has_written { self.hub.uptime() } else { now };
                let retained = self
                    .retained
                    .as_mut()
                    .map(|it| it.poll_page(cx, self.writer.tail()));
                match retained {
                    Some(Poll::Pending) if self.writer.is_empty() => return Ok(has_written),
                    Some(Poll::Pending | Poll::Ready(true)) => {}
                    _ if self.take_load(now)? => {}
                    _ => return Ok(has_written),
                }
                self.has_load = true;
            }
            let drained = if self.is_broken {
                Poll::Ready(Ok(()))
            } else {
                self.writer.poll_drain(cx, stream)
            };
            let Poll::Ready(outcome) = drained else {
                if !self.client.is_open() {
                    self.liveness.start_ending(now);
                    // A client that was dismissed must gain no time by not reading.
                    if self.client.principal().is_none() {
                        self.stop_reading();
                    }
                }
                return Ok(has_written);
            };
            if outcome.is_err() || self.is_broken {
                (self.writer, self.is_broken) = (Writer::default(), true);
                self.liveness.start_ending(now);
            }
            (self.has_load, has_written, self.liveness.sent_at) = (false, true, now);
        }
    }

    /// Gives the writer the core's next outputs, and answers whether there is anything to write.
    fn take_load(&mut self, now: Duration) -> Result<bool, Refusal> {
        if self.load.is_empty() {
            let taken = self.client.take_outputs(now, &mut self.load);
            if self.writer.is_empty() {
                taken?;
            }
        }
        let has_output = !(self.load.is_empty() && self.writer.is_empty());
        let pause = self.retained.as_mut().and_then(|first| {
            self.load
                .iter()
                .position(|it| first.begins_after(it, &self.native.retained))
        });
        for output in self
            .load
            .drain(..pause.map_or(self.load.len(), |at| at + 1))
        {
            put(output, &mut self.writer);
        }
        self.load.shrink_to(16);
        Ok(has_output)
    }

    fn log_closing(&self, cause: &dyn std::fmt::Display) {
        self.hub.log_closing(
            "closed the connection",
            Some(&self.who.0),
            self.who.1,
            cause,
        );
    }

    fn last_words(&mut self, why: &Refusal) -> Option<Bytes> {
        let fault = self.fault.take().map(|fault| *fault);
        let error = fault.or_else(|| (*why != Refusal::Left).then(|| responses::error_of(why)));
        if let Some(error) = &error {
            self.log_closing(&error.description);
        }
        (!self.is_broken).then(|| {
            error
                .map(|error| responses::frame(0, Payload::Err(error)))
                .unwrap_or_default()
        })
    }
}

fn measure(hub: &Hub) -> impl Fn(&[u8]) -> Result<Option<usize>, TooLarge> + use<> {
    let limit = hub.config.max_message_bytes + FRAME_SLACK_BYTES;
    move |input| Ok(frame::announced(input, limit)?.map(|length| PREFIX_BYTES + length))
}

fn put(output: SinkOutput, writer: &mut Writer) {
    match output {
        SinkOutput::Deliveries(piece) => writer.push(piece),
        SinkOutput::Reply(id, reply) => responses::put_reply(id, *reply, writer.tail()),
        SinkOutput::Notice(notice) => responses::put_notice(&notice, writer.tail()),
    }
}
