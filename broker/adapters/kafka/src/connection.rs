//! An open connection. Answers go out in the order of the requests, and only requests to produce
//! run side by side.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::messages::ApiKey;
use trefoil_adapter::model::Refusal;
use trefoil_adapter::{BoxStream, InboundShare, Reader, STEPS_PER_TURN, WINDOW_BYTES, Writer};
use trefoil_adapter::{Client, ClientReport, lock};

use super::ConnectionState;
use super::requests::Started;
use super::wire::{Request, measure};

const MAX_RUNNING: usize = 1024;
const MAX_RUNNING_BYTES: usize = 16 << 20;
/// With this much unwritten, requests wait.
const MAX_OWED_BYTES: usize = 1 << 20;
/// How long the last answers may take to be written.
const FAREWELL: Duration = Duration::from_secs(2);

struct Connection<'a> {
    session: &'a Arc<ConnectionState>,
    client: &'a Client,
    /// Whether a request has given the client's id.
    is_named: bool,
    stream: &'a mut BoxStream,
    reader: Reader,
    writer: Writer,
    inbound: InboundShare,
    /// It has been read, and waits for those that run.
    next: Option<Request>,
    running: VecDeque<Started>,
    running_bytes: usize,
    has_input_ended: bool,
}

/// An error says why the broker ends it.
pub async fn run(
    session: &Arc<ConnectionState>,
    client: &Client,
    stream: &mut BoxStream,
    reader: Reader,
    next: Option<Request>,
) -> Result<(), Refusal> {
    client.introduce("kafka", session.arrival.remote, None);
    let mut this = Connection {
        client,
        is_named: false,
        session,
        stream,
        reader,
        writer: Writer::default(),
        inbound: session.backend().hub.inbound.share(),
        next,
        running: VecDeque::new(),
        running_bytes: 0,
        has_input_ended: false,
    };
    let ended = poll_fn(|cx| this.turn(cx)).await;
    let _ = tokio::time::timeout(FAREWELL, this.writer.drain(this.stream)).await;
    ended
}

impl Connection<'_> {
    fn turn(&mut self, cx: &mut Context) -> Poll<Result<(), Refusal>> {
        self.client.report(|| {
            let places = lock(&self.session.places);
            ClientReport {
                places: places
                    .iter()
                    .map(|((topic, partition), offset)| (topic.clone(), *partition, *offset))
                    .collect(),
                ..ClientReport::default()
            }
        });
        for _ in 0..STEPS_PER_TURN {
            let mut has_progressed = self.start()? | self.finish(cx)?;
            let was_owing = self.writer.unwritten_bytes() > MAX_OWED_BYTES;
            if let Poll::Ready(Err(_)) = self.writer.poll_drain(cx, self.stream) {
                // What it has sent without asking for answers still counts.
                self.writer = Writer::default();
            }
            has_progressed |= was_owing && self.writer.unwritten_bytes() <= MAX_OWED_BYTES;
            let held = self.reader.held_bytes()
                + self.running_bytes
                + self.next.as_ref().map_or(0, |it| it.body.len());
            let is_parked = self.next.is_some();
            self.inbound
                .account(cx, held, is_parked || self.reader.held_bytes() == 0)?;
            if self.has_input_ended
                && !has_progressed
                && self.next.is_none()
                && self.running.iter().all(|it| !it.is_write)
            {
                return Poll::Ready(Ok(()));
            }
            let is_full = is_parked
                && (self.reader.held_bytes() >= WINDOW_BYTES || self.inbound.is_over_budget());
            if !self.has_input_ended
                && !is_full
                && let Poll::Ready(read) = self.reader.poll_read(cx, self.stream)
            {
                (self.has_input_ended, has_progressed) = (!matches!(read, Ok(1..)), true);
            }
            if !has_progressed {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Answers whether it has started a request.
    fn start(&mut self) -> Result<bool, Refusal> {
        if self.next.is_none() {
            let limit = self.session.kafka.max_request_bytes();
            let frames = self.reader.frames(|input| measure(input, limit))?;
            if let Some(length) = measure(&frames, limit)? {
                self.next = Some(Request::parse(&frames.slice(..length))?);
                self.reader.consume(length);
            }
        }
        let has_room = self.running.len() < MAX_RUNNING
            && self.running_bytes < MAX_RUNNING_BYTES
            && !self.inbound.is_over_budget();
        let may_start = |next: &mut Request| {
            self.writer.unwritten_bytes() <= MAX_OWED_BYTES
                && self
                    .running
                    .back()
                    .is_none_or(|last| next.key == ApiKey::Produce && !last.is_barrier && has_room)
        };
        let Some(request) = self.next.take_if(may_start) else {
            return Ok(false);
        };
        if !std::mem::replace(&mut self.is_named, true) {
            let name = Refusal::excerpt(request.client_id.as_bytes());
            self.client
                .introduce("kafka", self.session.arrival.remote, Some(name.into()));
        }
        let started = self.session.start(request)?;
        self.running_bytes += started.bytes;
        self.running.push_back(started);
        Ok(true)
    }

    /// Answers whether a request has ended.
    fn finish(&mut self, cx: &mut Context) -> Result<bool, Refusal> {
        let before = self.running.len();
        while let Some(Poll::Ready(reply)) =
            self.running.front_mut().map(|it| it.answer.poll_unpin(cx))
        {
            self.running_bytes -= self.running.pop_front().map_or(0, |it| it.bytes);
            let reply = reply?;
            self.writer.push(reply.frame);
            reply.ending.map_or(Ok(()), Err)?;
        }
        Ok(self.running.len() < before)
    }
}
