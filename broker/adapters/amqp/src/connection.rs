//! An open connection: a single task that reads, serves and writes in turns.

use std::future::poll_fn;
use std::mem;
use std::task::{Context, Poll};
use std::time::Duration;

use trefoil_adapter::{
    Alarm, Arrival, Backend, Client, Due, Hub, InboundShare, Inbox, Liveness, STEPS_PER_TURN, Step,
    WINDOW_BYTES, Writer,
};

use super::channels::Channels;
use super::content::FrameWriter;
use super::exception::{CONNECTION_FORCED, RESOURCE_ERROR};
use super::frame::{self, Frame, measure, method, put_method};
use super::handshake::{Framed, HangUp, Negotiated};

/// With this much unwritten, no more messages are fetched.
const FETCHING_BYTES: usize = 256 * 1024;
/// With this much unwritten, requests wait. Deliveries alone seldom reach it.
const MAX_OWED_BYTES: usize = 4 << 20;
/// How far behind a publish that waits an acknowledgement is still found.
const SIFTING_BYTES: usize = 16 << 20;
/// A publisher is told that it is blocked once it has got nowhere for so long.
const BLOCKING_TIME: Duration = Duration::from_secs(1);

pub struct Connection<'a> {
    hub: &'a Hub,
    /// Its reader and writer are lent to `input` and `channels` until the end.
    framed: &'a mut Framed,
    input: Inbox,
    frame_max: usize,
    channels: Channels<'a>,
    inbound: InboundShare,
    liveness: Liveness,
    /// Whether something that has been read has not been served.
    has_unserved: bool,
    /// Whether the client has said all that it will.
    has_input_ended: bool,
    /// Whether a write has failed, after which output is thrown away.
    is_broken: bool,
    /// Since when a publish has waited for room, and how many had gone before it.
    held_since: Option<(Duration, u64)>,
    /// Whether the client has been told so.
    is_blocked: bool,
    alarm: Alarm,
}

impl<'a> Connection<'a> {
    pub fn new(
        backend: &'a Backend,
        client: (Client, Arrival),
        terms: Negotiated,
        framed: &'a mut Framed,
    ) -> Self {
        let (hub, mut out) = (&*backend.hub, FrameWriter::new(terms.frame_max));
        put_method(0, method!(Connection.connection.OpenOk {}), out.tail());
        Self {
            hub,
            input: Inbox::new(mem::take(&mut framed.reader)),
            frame_max: terms.frame_max,
            framed,
            inbound: hub.inbound.share(),
            liveness: Liveness::new(terms.heartbeat.map(|it| 2 * it), hub.uptime()),
            channels: Channels::new(backend, client, terms, out),
            has_unserved: false,
            has_input_ended: false,
            is_broken: false,
            held_since: None,
            is_blocked: false,
            alarm: Alarm::default(),
        }
    }

    /// What was delivered and not acknowledged goes back to its queue when this ends.
    pub async fn run(mut self) -> HangUp {
        let ending = poll_fn(|cx| self.turn(cx)).await;
        self.channels.release();
        self.framed.reader = self.input.reader;
        self.framed.writer = self.channels.out.writer;
        match self.is_broken {
            true => HangUp::Quiet,
            false => ending,
        }
    }

    fn turn(&mut self, cx: &mut Context) -> Poll<HangUp> {
        let (now, was_reading) = (self.hub.uptime(), self.is_reading());
        let mut is_busy = was_reading && self.read(cx, now);
        self.channels.take_answers();
        let was_owing = self.unwritten_bytes() > MAX_OWED_BYTES;
        is_busy |= self.serve(cx);
        self.channels.tell();
        self.account_input(cx);
        self.tell_blocking(cx, now);
        if let Some(ending) = self.channels.ending.take() {
            return Poll::Ready(ending);
        }
        if self.has_input_ended && !self.has_unserved && self.channels.is_idle() {
            return Poll::Ready(HangUp::Quiet);
        }

        let is_listening = !self.has_input_ended && !self.is_broken;
        let has_room = self.unwritten_bytes() < FETCHING_BYTES;
        is_busy |= is_listening && self.channels.deliver(cx, has_room);
        let was_owing = was_owing || self.unwritten_bytes() > MAX_OWED_BYTES;
        self.write(cx, now);
        let unwritten = self.unwritten_bytes();
        is_busy |= !has_room && unwritten < FETCHING_BYTES;
        is_busy |= was_owing && unwritten <= MAX_OWED_BYTES;
        // A stream that was not polled wakes nobody.
        is_busy |= !was_reading && self.is_reading();

        if self.has_input_ended || self.is_broken {
            self.liveness.start_ending(now);
        }
        let is_unread = !self.has_input_ended && !self.is_reading();
        match self.liveness.poll(cx, self.hub, !is_unread, now) {
            Some(Due::End) => return Poll::Ready(HangUp::Quiet),
            Some(Due::Silence(limit)) => {
                let why = format!("missed heartbeats: nothing came from the client for {limit:?}");
                return Poll::Ready(CONNECTION_FORCED.because(why).into());
            }
            Some(Due::Heartbeat) => {
                (self.liveness.sent_at, is_busy) = (now, true);
                if unwritten == 0 {
                    frame::put_frame(frame::HEARTBEAT, 0, self.channels.out.tail(), |_| {});
                }
            }
            None => {}
        }
        if is_busy {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn tell_blocking(&mut self, cx: &mut Context, now: Duration) {
        let channels = &mut self.channels;
        let is_held = self.has_unserved && channels.terms.takes_blocks && channels.client.is_held();
        self.held_since
            .take_if(|(_, published)| !is_held || *published != channels.published);
        let due = is_held
            .then(|| self.held_since.get_or_insert((now, channels.published)).0 + BLOCKING_TIME);
        let is_blocked = due.is_some_and(|due| due <= now);
        if let Some(due) = due.filter(|_| !is_blocked) {
            self.alarm.take_lateness(now);
            self.alarm.wake_by(cx, self.hub, due);
        }
        if mem::replace(&mut self.is_blocked, is_blocked) != is_blocked {
            let news = match is_blocked {
                true => {
                    method!(Connection.connection.Blocked { reason: "a queue or a subscriber has no room".into() })
                }
                false => method!(Connection.connection.Unblocked {}),
            };
            put_method(0, news, channels.out.tail());
        }
    }

    fn unwritten_bytes(&self) -> usize {
        self.channels.out.writer.unwritten_bytes()
    }

    fn is_reading(&self) -> bool {
        let is_full = || {
            let window = match self.channels.has_unacked() {
                true => SIFTING_BYTES,
                false => WINDOW_BYTES,
            };
            self.input.held_bytes() >= window || self.inbound.is_over_budget()
        };
        !(self.has_input_ended || self.has_unserved && is_full())
    }

    /// Answers whether the stream has to be read again, having had something to say.
    fn read(&mut self, cx: &mut Context, now: Duration) -> bool {
        match self.input.reader.poll_read(cx, &mut self.framed.stream) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0) | Err(_)) => self.has_input_ended = true,
            Poll::Ready(Ok(_)) => self.liveness.heard_at = now,
        }
        true
    }

    /// Serves what has been read, and answers whether some of it is left for the next turn.
    fn serve(&mut self, cx: &mut Context) -> bool {
        self.channels.is_patient = !self.has_input_ended && !self.is_broken;
        self.has_unserved = true;
        for _ in 0..STEPS_PER_TURN {
            let is_free = self.channels.poll_unfinished(cx);
            if self.channels.ending.is_some() {
                return false;
            }
            if !is_free {
                return self.wait();
            }
            let frames = match self.input.frames(|input| measure(input, self.frame_max)) {
                Ok(frames) if frames.is_empty() => {
                    self.has_unserved = false;
                    return false;
                }
                Ok(_) if self.unwritten_bytes() > MAX_OWED_BYTES => return self.wait(),
                Ok(frames) => frames,
                Err(exception) => {
                    self.channels.fail(0, exception);
                    return false;
                }
            };
            match self.channels.step(&frames) {
                Step::Served(bytes) => self.input.consume(bytes),
                Step::Waiting(bytes) => {
                    self.input.consume(bytes);
                    return self.wait();
                }
            }
        }
        true
    }

    /// Acknowledgements go ahead, since they may make the room that a publish waits for.
    fn wait(&mut self) -> bool {
        if self.channels.has_unacked() {
            let settle = |mut whole: &[u8]| {
                Frame::take(&mut whole).is_some_and(|frame| {
                    !self.channels.is_transactional(frame.channel)
                        && self.channels.settle_early(&frame)
                })
            };
            (self.input).sift(|input| measure(input, self.frame_max), settle);
        }
        self.input.reader.park();
        // A call that has not been polled wakes nobody.
        mem::take(&mut self.channels.has_new_call)
    }

    fn account_input(&mut self, cx: &Context) {
        let held = self.input.held_bytes() + self.channels.partial_bytes();
        if let Err(refusal) = self.inbound.account(cx, held, self.has_unserved) {
            self.channels.fail(0, RESOURCE_ERROR.because(refusal));
        }
    }

    fn write(&mut self, cx: &mut Context, now: Duration) {
        let writer = &mut self.channels.out.writer;
        if !self.is_broken {
            let has_output = !writer.is_empty();
            match writer.poll_drain(cx, &mut self.framed.stream) {
                Poll::Ready(Ok(())) if has_output => self.liveness.sent_at = now,
                Poll::Ready(Err(_)) => {
                    self.is_broken = true;
                    // Its publishes no longer wait.
                    cx.waker().wake_by_ref();
                }
                _ => {}
            }
        }
        if self.is_broken {
            *writer = Writer::default();
        }
    }
}
