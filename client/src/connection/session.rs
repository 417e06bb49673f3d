//! Matches answers to requests, and decides what survives a lost connection. It does no I/O.

use std::collections::BTreeMap;
use std::{mem, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use prost::Message as _;
use tokio::{sync::Notify, time::Instant};
use trefoil_proto::bus::{self, request, response::Payload};
use trefoil_proto::{data::Delivery, frame};

use super::confirmation::Confirmation;
use super::holdings::{Holdings, Reclaimed};
use super::stream::{Conversation, Disconnect, put_request};
use super::{HELD_TICK, disconnected};
use crate::events::EventSink;
use crate::outbox::{Answer, CallKind, Outbox, PendingRequest};
use crate::replies::Replies;
use crate::{Error, ErrorCode, Event, Message, Metrics, Notice, NoticeKind, Result, Topic};

/// The session's own requests are numbered from here, clear of the program's.
const FIRST_OWN_ID: u64 = 1 << 62;

enum Purpose {
    Call(PendingRequest),
    Confirm,
    Reclaim(Reclaimed),
}

struct InFlight {
    purpose: Purpose,
    /// How many runs of publishes went before it.
    runs_before: u64,
    pages: Vec<Topic>,
}

impl InFlight {
    fn new(purpose: Purpose, confirmation: &Confirmation) -> Box<Self> {
        Box::new(Self {
            purpose,
            runs_before: confirmation.runs_sent(),
            pages: Vec::new(),
        })
    }
}

pub(super) struct Correlator {
    pub outbox: Arc<Outbox>,
    pub events: EventSink,
    pub confirmation: Confirmation,
    /// The network's brokers, if this connection's broker has named them anew.
    pub brokers: Vec<String>,
    replies: Arc<Replies>,
    holdings: Holdings,
    /// Boxed, since even an emptied map keeps room for a dozen.
    in_flight: BTreeMap<u64, Box<InFlight>>,
    last_own_id: u64,
    /// While one is under way nothing is claimed again, lest the claim undo it.
    unsubscribing: usize,
    /// The new broker, while the program's calls wait for its holdings to be restored there.
    restoring_at: Option<String>,
    /// An error that can only be the broker's reason for closing.
    farewell: Option<Error>,
}

impl Correlator {
    pub fn new(outbox: Arc<Outbox>, replies: Arc<Replies>, events: EventSink) -> Self {
        Self {
            outbox,
            events,
            replies,
            brokers: Vec::new(),
            holdings: Holdings::default(),
            in_flight: BTreeMap::new(),
            last_own_id: FIRST_OWN_ID,
            unsubscribing: 0,
            confirmation: Confirmation::default(),
            restoring_at: None,
            farewell: None,
        }
    }

    fn has_calls(&self) -> bool {
        let first = self.in_flight.first_key_value();
        first.is_some_and(|(id, _)| *id < FIRST_OWN_ID)
    }

    fn send_own(&mut self, purpose: Purpose, payload: request::Payload, out: &mut BytesMut) {
        self.last_own_id += 1;
        put_request(self.last_own_id, payload, out);
        let entry = InFlight::new(purpose, &self.confirmation);
        self.in_flight.insert(self.last_own_id, entry);
    }

    fn response(&mut self, body: Bytes) -> Result<(), Disconnect> {
        let (bytes, empty) = (body.len(), Answer::default());
        let bus::Response { id, payload, .. } =
            bus::Response::decode(body).map_err(Error::protocol)?;
        match payload {
            Some(Payload::Data(data)) => match Message::from_wire(data) {
                reply if reply.topic_id() == self.replies.topic => self.replies.deliver(reply),
                message => self.events.message(message, bytes),
            },
            Some(Payload::Notice(notice)) => {
                let event = Event::from_notice(notice);
                if let Event::Notice(notice) = &event {
                    self.holdings.noticed(notice, Instant::now());
                }
                self.report(event);
            }
            Some(Payload::Err(error)) if id == 0 => match Error::refused(error) {
                error if error.code() == Some(ErrorCode::Unavailable) => {
                    let (reason, orderly) = (disconnected(error), true);
                    return Err(Disconnect::Lost { reason, orderly });
                }
                error if self.confirmation.runs_sent() == 0 => self.farewell = Some(error),
                error if self.events.is_ignored() => self.confirmation.failed(error),
                reason => self.events.event(Event::PublishRefused { reason }),
            },
            Some(Payload::Err(error)) => self.answered(id, Err(Error::refused(error))),
            Some(Payload::Ack(_)) => self.answered(id, Ok(empty)),
            Some(Payload::Metrics(metrics)) => {
                let metrics = Metrics::from_wire(metrics);
                self.answered(id, Ok(Answer { metrics, ..empty }));
            }
            Some(Payload::Stored(response)) => {
                let stored = response.answer.map(Box::new);
                self.answered(id, Ok(Answer { stored, ..empty }));
            }
            Some(Payload::Topics(page)) => {
                if let Some(entry) = self.in_flight.get_mut(&id) {
                    let topics = page.topics.into_iter().map(Topic::from_wire);
                    entry.pages.extend(topics);
                }
                if !page.more {
                    self.answered(id, Ok(empty));
                }
            }
            Some(Payload::Brokers(named)) => self.brokers = named.brokers,
            Some(Payload::Heartbeat(_)) => {}
            Some(Payload::Shakehand(_)) | None => {
                self.answered(id, Err(Error::unexpected_answer()));
            }
        }
        Ok(())
    }

    fn answered(&mut self, id: u64, outcome: Result<Answer>) {
        let Some(entry) = self.in_flight.remove(&id).map(|entry| *entry) else {
            return;
        };
        let topics = entry.pages;
        let outcome = outcome.map(|answer| Answer { topics, ..answer });
        match entry.purpose {
            Purpose::Confirm if outcome.is_ok() => self.confirmation.answered(entry.runs_before),
            Purpose::Confirm => self.confirmation.refused(Instant::now()),
            Purpose::Reclaim(claim) => {
                let outcome = outcome.map(|answer| answer.topics);
                if let Some(event) = self.holdings.reclaimed(claim, outcome, Instant::now()) {
                    self.report(event);
                }
            }
            Purpose::Call(mut call) => {
                if matches!(call.action, CallKind::Flush) && outcome.is_ok() {
                    self.confirmation.confirm(entry.runs_before);
                }
                let outcome = self.apply(&mut call, outcome);
                call.finish(outcome);
            }
        }
    }

    /// Records what a call has changed, and gives the answer that its caller is to see.
    fn apply(&mut self, call: &mut PendingRequest, outcome: Result<Answer>) -> Result<Answer> {
        let code = outcome.as_ref().err().and_then(Error::code);
        if let CallKind::Unsubscribe(subscription) = &call.action {
            self.unsubscribing -= 1;
            let mut cancelled = mem::take(&mut call.cancelled);
            cancelled.extend(self.holdings.stop_awaiting(subscription));
            let unknown = [ErrorCode::NotSubscribed, ErrorCode::TopicDoesNotExist];
            if !cancelled.is_empty() && code.is_some_and(|code| unknown.contains(&code)) {
                for topic in cancelled.iter().cloned() {
                    self.report(Event::Notice(Notice::new(NoticeKind::Unsubscribed, topic)));
                }
                return Ok(Answer {
                    topics: cancelled,
                    ..Answer::default()
                });
            }
        }
        if call.repeated && code == Some(ErrorCode::TopicExists) {
            // The holder may be this client's own lost connection.
            return Err(Error::Interrupted);
        }
        let answer = outcome?;
        if matches!(call.action, CallKind::Flush) {
            self.confirmation.take_failure()?;
        }
        self.holdings.record(&call.action, &answer.topics);
        Ok(answer)
    }

    /// Passes an event on, unless it is about the private topic for replies.
    fn report(&mut self, event: Event) {
        match &event {
            Event::Notice(Notice { topic, .. }) | Event::Resubscribed { topic }
                if topic.id == self.replies.topic => {}
            _ => self.events.event(event),
        }
    }

    /// Settles what was under way. Answers whether publishes may have been lost.
    pub fn disconnected(&mut self, orderly: bool) -> bool {
        self.outbox.set_held(true);
        (self.farewell, self.unsubscribing) = (None, 0);
        let mut again = Vec::new();
        for entry in mem::take(&mut self.in_flight).into_values() {
            let Purpose::Call(mut call) = entry.purpose else {
                continue;
            };
            if !orderly && matches!(call.action, CallKind::Publish) {
                call.finish(Err(Error::Interrupted));
            } else {
                call.unanswered(orderly);
                again.push(call);
            }
        }
        self.outbox.put_back(again);
        self.confirmation.disconnected()
    }

    pub fn reconnected(&mut self, broker: String, timeout: Duration) {
        self.holdings.reclaim_all(Instant::now(), timeout);
        self.restoring_at = Some(broker);
    }

    /// Fails whatever is left, and gives the result of closing.
    pub fn finish(mut self, ended: Result<()>) -> Result<()> {
        let reason = ended.clone().err().unwrap_or(Error::Closed);
        let unsent = self.outbox.abandon(reason);
        self.replies.end();
        self.events.report_skipped();
        if let Err(reason) = &ended {
            self.events.event(Event::Closed(reason.clone()));
        }
        if unsent {
            self.confirmation.failed(Error::PublishesLost);
        }
        self.confirmation.take_failure().and(ended)
    }
}

impl Conversation for Correlator {
    fn tick(&mut self, now: Instant) -> Option<Instant> {
        if let Some(broker) = self.restoring_at.take_if(|_| self.holdings.are_settled()) {
            self.outbox.set_held(false);
            let topics = self.holdings.publications();
            self.events
                .event(Event::ConnectionRestored { broker, topics });
        }
        if self.restoring_at.is_some() {
            self.outbox.expire(now);
            return Some(now + HELD_TICK);
        }
        self.holdings.retry_due().filter(|due| *due > now)
    }

    fn fill(&mut self, out: &mut BytesMut, now: Instant) {
        if self.unsubscribing == 0 {
            for (claim, command) in self.holdings.claims_due(now) {
                let command = request::Payload::Command(command);
                self.send_own(Purpose::Reclaim(claim), command, out);
            }
        }
        if self.restoring_at.is_some() {
            return;
        }
        self.outbox.take(out, |call| {
            let Some(mut call) = call else {
                return self.confirmation.run_sent(now);
            };
            if let CallKind::Unsubscribe(subscription) = &call.action {
                self.unsubscribing += 1;
                let cancelled = self.holdings.stop_awaiting(subscription);
                call.cancelled.extend(cancelled);
            }
            call.sent(now);
            let id = call.id;
            let entry = InFlight::new(Purpose::Call(call), &self.confirmation);
            self.in_flight.insert(id, entry);
        });
        let due = self.confirmation.due();
        if due.is_some_and(|due| due <= now || self.outbox.is_shut()) {
            self.confirmation.asked();
            self.send_own(Purpose::Confirm, request::Payload::Ping(bus::Ping {}), out);
        }
    }

    fn is_done(&self) -> bool {
        self.confirmation.is_complete() && !self.has_calls() && self.outbox.is_finished()
    }

    fn wants_more(&mut self, now: Instant) -> bool {
        let calls = self.has_calls() || self.restoring_at.is_some();
        let awaited = || calls || self.replies.are_awaited() || self.outbox.is_shut();
        self.events.wants_more(now, awaited)
    }

    fn read_limit(&self) -> usize {
        self.events.limit_bytes()
    }

    fn receive(&mut self, frames: Bytes) -> Result<(), Disconnect> {
        let (mut run_start, mut position) = (0, 0);
        for body in frame::bodies(&frames) {
            let start = position;
            position += frame::PREFIX_BYTES + body.len();
            let reply = match Delivery::parse(body) {
                Some(delivery) if delivery.topic != self.replies.topic.as_bytes() => continue,
                reply => reply,
            };
            self.events.deliveries(frames.slice(run_start..start));
            run_start = position;
            match reply {
                Some(reply) => self.replies.deliver(Message::view(&frames, &reply)),
                None => self.response(frames.slice_ref(body))?,
            }
        }
        self.events.deliveries(frames.slice(run_start..));
        Ok(())
    }

    fn hung_up(&mut self) -> Error {
        match self.farewell.take() {
            Some(error) => disconnected(error),
            None => disconnected("it closed the connection"),
        }
    }

    fn work(&self) -> &Notify {
        self.outbox.work()
    }

    fn fill_due(&self) -> Option<Instant> {
        self.confirmation.due()
    }

    fn reading_due(&self, now: Instant) -> Option<Instant> {
        self.events.due(now)
    }

    fn trim(&mut self) {
        self.outbox.trim();
    }
}
