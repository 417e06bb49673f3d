//! One client's connection after CONNECT: a single task that reads, serves and writes in turns.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use trefoil_adapter::ClientReport;
use trefoil_adapter::model::{NoticeKind, Refusal, Reply};
use trefoil_adapter::{
    BoxStream, Event, InboundShare, Inbox, STEPS_PER_TURN, Step, WINDOW_BYTES, Writer,
};

use super::common::Common;
use super::deadlines::Deadlines;
use super::delivering::{Deliverer, check_missed};
use super::fault::{Fault, code};
use super::publishing::PublishHandler;
use super::receipts::PublishOutcome;
use super::requests::{self, Request};
use super::state::{self, Flow};
use super::subscribing::{FIRST_COMMAND, FilterChange};
use super::window::Window;
use super::wire::{Packet, kind, measure, packets};

const ROUNDS_PER_TURN: usize = 8;
const MAX_JOINED_PACKETS: usize = 4096;
/// With this much unwritten, further packets wait.
const MAX_OWED_BYTES: usize = 1 << 20;
/// How long the last packets of a client that has gone may take, which spans an election.
const LINGER: Duration = Duration::from_secs(10);
/// How long a connection that the broker ends has left.
const GRACE: Duration = Duration::from_secs(1);

pub struct Connection<'a> {
    pub common: Common<'a>,
    inbox: Inbox,
    inbound: InboundShare,
    publisher: PublishHandler,
    deliverer: Deliverer,
    change: Option<Box<FilterChange>>,
    deadlines: Deadlines,
    /// Whether more input can come.
    is_open: bool,
    /// Whether the next packet has to wait.
    is_waiting: bool,
    /// Whether the last turn ended before it had served all that was read.
    is_behind: bool,
    /// Whether the last write left something.
    is_blocked: bool,
    /// Whether a write has failed, after which output is thrown away.
    is_broken: bool,
    /// What has arrived is still served, since the client may have sent it before it reconnected.
    is_taken_over: bool,
    /// Why the broker ends the connection.
    pub fault: Option<Box<Fault>>,
}

impl<'a> Connection<'a> {
    pub fn new(common: Common<'a>, inbox: Inbox, keep_alive_s: u16, receive_maximum: u16) -> Self {
        let hub = &common.mqtt.backend.hub;
        Self {
            inbox,
            inbound: hub.inbound.share(),
            publisher: PublishHandler::default(),
            deliverer: Deliverer::new(Window::new(receive_maximum, &common.session)),
            change: None,
            deadlines: Deadlines::new(keep_alive_s, hub.uptime()),
            common,
            is_open: true,
            is_waiting: false,
            is_behind: false,
            is_blocked: false,
            is_broken: false,
            is_taken_over: false,
            fault: None,
        }
    }

    /// Ready when the connection has ended. The writer may still hold something.
    pub fn turn(&mut self, cx: &mut Context, stream: &mut BoxStream) -> Poll<()> {
        let hub = &self.common.mqtt.backend.hub;
        self.common.client.report(|| self.report());
        let (now, was_reading) = (hub.uptime(), self.is_reading());
        self.deliverer.turn_time = now;
        let has_read = was_reading && self.read(cx, stream, now);
        let may_end = has_read && self.inbox.reader.is_likely_drained();
        let mut is_busy = has_read && !may_end;
        if let Err(fault) = self.serve(cx) {
            self.fail(fault);
        }
        let (held, is_parked) = (self.inbox.held_bytes(), self.has_unserved());
        if let Err(refusal) = self.inbound.account(cx, held, is_parked) {
            self.fail(refusal.into());
        }
        let Some(has_progressed) = self.write(cx, stream, now) else {
            return Poll::Ready(());
        };
        is_busy |= self.is_behind || (has_progressed && self.is_waiting);
        // A stream that was not polled wakes nobody.
        is_busy |= !was_reading && self.is_reading();
        if !self.is_open {
            if !self.has_unserved() && self.change.is_none() && self.publisher.receipts.is_empty() {
                return Poll::Ready(());
            }
            self.deadlines.end_by(now + LINGER);
        }
        if self.deadlines.is_due(cx, hub, self.is_reading(), now) {
            if let (false, Some(silence)) = (self.deadlines.is_ending(), self.deadlines.silence) {
                let reason = format!("nothing came from this client for {silence:?}");
                self.fail(Fault::new(code::KEEP_ALIVE_TIMEOUT, reason));
            }
            return Poll::Ready(());
        }
        if is_busy || (may_end && (!self.is_reading() || self.read(cx, stream, now))) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn report(&self) -> ClientReport {
        let (session, mut report) = (&self.common.session, ClientReport::default());
        report.backlog.unacknowledged = self.deliverer.window.in_flight(session) as u64;
        report.backlog.queued = (self.deliverer.queued() + session.queued()) as u64;
        let stored = self.common.subscriptions.all().filter(|it| !it.is_live);
        report.filters = stored.map(|it| it.asked.filter.to_string()).collect();
        report
    }

    fn has_unserved(&self) -> bool {
        self.is_waiting || self.is_behind
    }

    fn is_reading(&self) -> bool {
        let is_crowded =
            || self.inbox.held_bytes() >= WINDOW_BYTES || self.inbound.is_over_budget();
        self.is_open && !(self.has_unserved() && is_crowded())
    }

    /// Answers whether the stream has to be read again, having had something to say.
    fn read(&mut self, cx: &mut Context, stream: &mut BoxStream, now: Duration) -> bool {
        match self.inbox.reader.poll_read(cx, stream) {
            Poll::Pending if !self.is_taken_over => return false,
            Poll::Ready(Ok(1..)) => self.deadlines.heard_at = now,
            _ => self.is_open = false,
        }
        true
    }

    fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(Box::new(fault));
        self.stop_reading();
    }

    fn stop_reading(&mut self) {
        self.inbox = Inbox::default();
        self.inbound.release();
        (self.is_open, self.is_waiting, self.is_behind) = (false, false, false);
    }

    fn serve(&mut self, cx: &mut Context) -> Result<(), Fault> {
        let limit = self.common.mqtt.max_packet_bytes();
        let patient = self.is_open && !self.is_broken && !self.is_taken_over;
        self.is_behind = false;
        if !(self.is_waiting && patient && self.common.client.is_held()) {
            self.is_waiting = false;
            let mut steps = 0..STEPS_PER_TURN;
            while !self.is_waiting {
                let frames = self.inbox.frames(|input| measure(input, limit))?;
                if frames.is_empty() || steps.next().is_none() {
                    self.is_behind = !frames.is_empty();
                    return Ok(());
                }
                let Some(step) = self.step(cx, &frames, patient)? else {
                    self.stop_reading();
                    return Ok(());
                };
                let (Step::Served(bytes) | Step::Waiting(bytes)) = step;
                self.is_waiting = matches!(step, Step::Waiting(_));
                self.inbox.consume(bytes);
                self.publisher.receipts.flush(cx, &mut self.common)?;
            }
        }
        // What a publish waits for may be this client's own acknowledgements. And a client with a
        // keep-alive gives up on a PINGREQ that is not answered.
        let (common, window) = (&mut self.common, &mut self.deliverer.window);
        let (has_keep_alive, mut outcome) = (self.deadlines.silence.is_some(), Ok(()));
        let mut answer = |packet: Packet| {
            if packet.first == kind::PINGREQ && !has_keep_alive {
                return false;
            }
            answer_at_once(packet, window, common).unwrap_or_else(|fault| {
                outcome = Err(fault);
                true
            })
        };
        let is_taken = |whole: &[u8]| packets(whole).any(&mut answer);
        self.inbox.sift(|input| measure(input, limit), is_taken);
        self.inbox.reader.park();
        outcome
    }

    /// Serves the front of `frames`. `None` is DISCONNECT.
    fn step(
        &mut self,
        cx: &mut Context,
        frames: &Bytes,
        patient: bool,
    ) -> Result<Option<Step>, Fault> {
        let (common, deliverer) = (&mut self.common, &mut self.deliverer);
        // Retained messages come before the answers to later packets, unless only the client can
        // make room for them.
        let is_replaying = deliverer.is_replaying();
        if self.change.is_some()
            || common.writer.tail().len() > MAX_OWED_BYTES
            || (is_replaying && deliverer.window.room(&common.session) > 0)
        {
            return Ok(Some(Step::Waiting(0)));
        }
        let (receipts, mut bytes) = (&mut self.publisher.receipts, 0);
        for packet in packets(frames) {
            if packet.first == kind::PUBREL {
                let (id, _) = requests::ack(packet, common.dialect.is_v5)?;
                if receipts.is_unsettled(id) || receipts.is_full() {
                    return Ok(Some(Step::Waiting(bytes)));
                }
                receipts.release(id, &mut common.session);
            } else if !answer_at_once(packet, &mut deliverer.window, common)? {
                break;
            }
            bytes += packet.whole.len();
        }
        let Some(packet) = packets(frames).next().filter(|_| bytes == 0) else {
            return Ok(Some(Step::Served(bytes)));
        };
        if packet.is_publish() {
            return self.publisher.step(cx, frames, patient, common).map(Some);
        }
        // Those of a kind that follow it share one change, and so one write to storage.
        let (is_v5, mut bytes) = (common.dialect.is_v5, packet.whole.len());
        let alike = packets(frames)
            .skip(1)
            .take(MAX_JOINED_PACKETS)
            .take_while(|it| it.first == packet.first);
        let alike = alike.map_while(|it| {
            requests::decode(it, is_v5)
                .inspect(|_| bytes += it.whole.len())
                .ok()
        });
        let change = match requests::decode(packet, is_v5)? {
            Request::Disconnect {
                expiry_s: Some(1..),
                ..
            } if !common.has_expiry => {
                return Err(Fault::protocol(
                    "a session without an expiry cannot get one",
                ));
            }
            Request::Disconnect {
                keeps_will,
                expiry_s,
            } => {
                common.session.disconnect(keeps_will, expiry_s);
                return Ok(None);
            }
            _ if is_replaying => return Ok(Some(Step::Waiting(0))),
            Request::Subscribe(id, wanted) => {
                let mut all = vec![(id, wanted)];
                all.extend(alike.filter_map(|it| match it {
                    Request::Subscribe(id, wanted) => Some((id, wanted)),
                    _ => None,
                }));
                FilterChange::subscribe(all, common)
            }
            Request::Unsubscribe(id, filters) => {
                let mut all = vec![(id, filters)];
                all.extend(alike.filter_map(|it| match it {
                    Request::Unsubscribe(id, filters) => Some((id, filters)),
                    _ => None,
                }));
                FilterChange::unsubscribe(all, common)
            }
        };
        if change.moves_to_mailbox {
            deliverer.overlap = Some(Box::default());
        }
        self.change = Some(change);
        Ok(Some(Step::Served(bytes)))
    }

    /// Writes what there is, and answers whether anything happened. `None` ends the connection.
    fn write(&mut self, cx: &mut Context, stream: &mut BoxStream, now: Duration) -> Option<bool> {
        let mut has_progressed = false;
        for round in 1..=ROUNDS_PER_TURN {
            let was_blocked = self.is_blocked;
            let mut goes_on = self.attend(cx, now).unwrap_or_else(|fault| {
                self.fail(fault);
                true
            });
            if !was_blocked {
                match self.take_events() {
                    Ok(has_taken) => goes_on |= has_taken,
                    Err(why) => {
                        self.fault.get_or_insert(Box::new(why));
                        if !self.deliverer.has_backlog() {
                            return None;
                        }
                        self.deadlines.end_by(now + GRACE);
                    }
                }
            }
            has_progressed |= goes_on;
            if self.is_broken {
                self.common.writer = Writer::default();
            } else if was_blocked || !self.common.writer.is_empty() {
                let drained = self.common.writer.poll_drain(cx, stream);
                self.is_blocked = drained.is_pending();
                goes_on = drained.is_ready();
                if let Poll::Ready(Err(_)) = drained {
                    self.is_broken = true;
                    self.deadlines.end_by(now + LINGER);
                }
            }
            has_progressed |= goes_on;
            if !goes_on {
                break;
            } else if round == ROUNDS_PER_TURN {
                cx.waker().wake_by_ref();
            }
        }
        self.deliverer.tidy(&self.common);
        if (self.is_blocked || self.deliverer.is_full()) && !self.common.client.is_open() {
            self.deadlines.end_by(now + GRACE);
        }
        Some(has_progressed)
    }

    /// Moves on whatever waits for the session or for room, and answers whether any of it did.
    fn attend(&mut self, cx: &mut Context, now: Duration) -> Result<bool, Fault> {
        let (is_deaf, mut has_progressed) = (self.is_deaf(), false);
        let (common, deliverer) = (&mut self.common, &mut self.deliverer);
        self.publisher.receipts.flush(cx, common)?;
        if let Some(change) = &mut self.change
            && let Poll::Ready(outcome) = change.poll(cx, common)
        {
            deliverer.start_replay(std::mem::take(&mut change.replays), common);
            (self.change, has_progressed) = (None, true);
            outcome?;
        }
        if is_deaf {
            deliverer.discard();
        } else if !self.is_blocked {
            deliverer.send_figures(cx, common);
            has_progressed |= deliverer.poll_replay(cx, common);
            has_progressed |= !is_held(&self.change, deliverer) && deliverer.send_backlog(common);
        }
        if self.is_taken_over {
            return Ok(has_progressed);
        }
        let flow = if is_deaf || self.is_blocked {
            Flow::Stopped
        } else if self.change.is_some() || deliverer.comes_first() {
            Flow::Draining
        } else {
            deliverer.overlap.take_if(|it| it.is_over(now));
            Flow::Open(deliverer.window.room(&common.session))
        };
        match common.session.poll_event(cx, flow) {
            Poll::Pending => return Ok(has_progressed),
            Poll::Ready(state::SessionEvent::Publish(all)) => {
                all.iter()
                    .try_for_each(|it| deliverer.send_queued(it, common))?;
            }
            Poll::Ready(state::SessionEvent::Release(ids)) => {
                for id in ids {
                    (common.dialect).put_ack(kind::PUBREL, id, code::SUCCESS, common.writer.tail());
                }
            }
            Poll::Ready(event) => {
                let why = match event {
                    state::SessionEvent::Failed(refusal) => refusal,
                    _ => Refusal::Replaced,
                };
                self.fault.get_or_insert(Box::new(why.into()));
                self.is_taken_over = true;
                self.deadlines.end_by(now + GRACE);
                cx.waker().wake_by_ref();
            }
        }
        Ok(true)
    }

    /// Whether it is too late to send the client messages.
    fn is_deaf(&self) -> bool {
        !self.is_open || self.is_broken || self.is_taken_over
    }

    /// Takes up to a load from the core, and answers whether there was any. An error is the
    /// core's reason for closing.
    fn take_events(&mut self) -> Result<bool, Fault> {
        if self.deliverer.is_full() || !self.common.client.take_load()? {
            return Ok(false);
        }
        while !self.deliverer.is_full()
            && let Some(event) = self.common.client.next_event()
        {
            match event {
                Event::Run(_) if self.is_deaf() => {}
                Event::Run(run) => {
                    let is_held = is_held(&self.change, &self.deliverer);
                    self.deliverer.offer(run, is_held, &mut self.common);
                }
                Event::Notice(notice) => {
                    if let NoticeKind::Missed(count) = notice.kind
                        && let Err(fault) = check_missed(&notice.topic.id, count, &self.common)
                    {
                        self.fail(fault);
                    }
                }
                Event::Reply(request, reply) => self.hear(request, *reply),
            }
        }
        Ok(true)
    }

    fn hear(&mut self, request: u64, reply: Reply) {
        let (receipts, common) = (&mut self.publisher.receipts, &mut self.common);
        let done = || PublishOutcome::Code(code::SUCCESS);
        match (reply, &mut self.change) {
            (reply, Some(change)) if request >= FIRST_COMMAND => {
                change.hear(request, reply, common)
            }
            (Reply::Stored { requests, .. } | Reply::Confirmed(requests), _) => {
                for request in requests {
                    receipts.settle(request, done(), &mut common.session);
                }
            }
            (Reply::Refused(why), _) => receipts.settle(request, why.into(), &mut common.session),
            _ => receipts.settle(request, done(), &mut common.session),
        }
    }
}

/// Whether live messages wait for a SUBSCRIBE's retained ones. They cannot, once they are in the
/// way of the replies that it needs.
fn is_held(change: &Option<Box<FilterChange>>, deliverer: &Deliverer) -> bool {
    (change.as_ref())
        .is_some_and(|it| it.owes_replays() && !(it.needs_events() && deliverer.is_full()))
}

/// Serves a packet that depends on no other, and answers whether it was one.
#[inline]
fn answer_at_once(packet: Packet, window: &mut Window, common: &mut Common) -> Result<bool, Fault> {
    match packet.first {
        kind::PUBREC | kind::PINGREQ
            if common.writer.tail().len() > 2 * MAX_OWED_BYTES + WINDOW_BYTES =>
        {
            return Err(Refusal::Backlog.into());
        }
        kind::PUBACK | kind::PUBREC | kind::PUBCOMP => {
            let (id, code) = requests::ack(packet, common.dialect.is_v5)?;
            window.hear(packet.first, id, code, common)?;
        }
        kind::PINGREQ if packet.body.is_empty() => {
            common.writer.tail().extend_from_slice(&[kind::PINGRESP, 0]);
        }
        _ => return Ok(false),
    }
    Ok(true)
}
