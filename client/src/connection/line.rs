//! A line is the connection that a producer or a consumer has to itself, so that neither the
//! client's publishes nor its unread events can hold it up.

use std::sync::Arc;
use std::{mem, pin::pin, time::Duration};

use bytes::{Bytes, BytesMut};
use parking_lot::{Mutex, MutexGuard};
use prost::Message as _;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use trefoil_proto::bus::{self, request, response::Payload, stored_request, stored_response};
use trefoil_proto::frame;

use super::dial::{Dialer, Dialled};
use super::stream::{self, Conversation, Disconnect, put_request};
use super::{Endpoints, HELD_TICK, disconnected};
use crate::terms::BrokerTerms;
use crate::{Error, ErrorCode, Result};

/// For this long after a reconnection, a broker that lacks the topic may just have started.
const CATCH_UP: Duration = Duration::from_secs(10);

/// A broker's answer; `None` for an `Ack`.
pub(crate) type LineAnswer = Result<Option<stored_response::Answer>>;

/// The state of a producer or a consumer. It does no I/O.
pub(crate) trait ClientMachine: Send + 'static {
    fn connected(&mut self, terms: BrokerTerms);
    fn disconnected(&mut self, reason: &Error);
    /// Does what is due with or without a connection, and says when to look again.
    fn tick(&mut self, now: Instant) -> Option<Instant>;
    /// Appends all that is ready, and says when there will be more.
    fn fill(&mut self, out: &mut BytesMut, now: Instant) -> Option<Instant>;
    /// Takes the answer to a request, or with id 0 what was pushed.
    fn receive(&mut self, id: u64, reply: LineAnswer, now: Instant);
    /// Starts to wind up, which takes a bounded time.
    fn close(&mut self);
    fn is_done(&self) -> bool;
    /// Nothing more will be sent or received.
    fn end(&mut self, reason: Error);
    /// A failure that the program has not been given yet.
    fn unreported(&self) -> Option<Error>;
}

/// A machine, between the program and the task that runs its line.
pub(crate) struct Shared<M> {
    machine: Mutex<M>,
    work: Notify,
    changed: Notify,
}

impl<M: ClientMachine> Shared<M> {
    /// Connects, and looks for another broker for up to `patience` whenever that breaks.
    pub async fn open(
        origin: &Arc<Endpoints>,
        mut machine: M,
        patience: Duration,
    ) -> Result<Arc<Self>> {
        let mut closing = origin.closing();
        if *closing.borrow() {
            return Err(Error::Closed);
        }
        let mut dialer = Dialer::new(&origin.options_for_line())?;
        let (link, terms) = Box::pin(dialer.first()).await?;
        terms.check_stored(0)?;
        machine.connected(terms);
        let shared = Arc::new(Self {
            machine: Mutex::new(machine),
            work: Notify::new(),
            changed: Notify::new(),
        });
        let mut line = Redialler {
            shared: shared.clone(),
            brokers: Vec::new(),
            farewell: None,
            fill_due: None,
            reconnected_at: None,
        };
        let origin = origin.clone();
        tokio::spawn(async move {
            let shared = line.shared.clone();
            let mut run = pin!(line.run(dialer, link, &origin, patience));
            let reason = tokio::select! {
                reason = &mut run => reason,
                _ = closing.changed() => {
                    shared.close();
                    run.await
                }
            };
            shared.lock().end(reason);
            if let Some(error) = shared.lock().unreported() {
                tracing::warn!(%error, "a producer or consumer ended with a failure");
                origin.failed(error);
            }
        });
        Ok(shared)
    }

    /// Waits until `ready` gives something. It is asked again after every change.
    pub async fn until<T>(&self, mut ready: impl FnMut(&mut M) -> Option<T>) -> T {
        loop {
            let changed = {
                let mut machine = self.lock();
                if let Some(found) = ready(&mut machine) {
                    return found;
                }
                self.changed.notified()
            };
            changed.await;
        }
    }

    pub fn close(&self) {
        self.lock().close();
        self.wake();
        self.changed.notify_waiters();
    }

    /// Makes the line look for work.
    pub fn wake(&self) {
        self.work.notify_one();
    }

    pub fn lock(&self) -> MutexGuard<'_, M> {
        self.machine.lock()
    }
}

struct Redialler<M: ClientMachine> {
    shared: Arc<Shared<M>>,
    brokers: Vec<String>,
    farewell: Option<Error>,
    fill_due: Option<Instant>,
    reconnected_at: Option<Instant>,
}

impl<M: ClientMachine> Redialler<M> {
    /// Runs one connection after another, and says why there are no more.
    async fn run(
        &mut self,
        mut dialer: Dialer,
        mut link: Dialled,
        origin: &Endpoints,
        patience: Duration,
    ) -> Error {
        loop {
            let Disconnect::Lost { reason, orderly } =
                stream::run(link, self, origin.options.timeout).await
            else {
                return Error::Closed;
            };
            tracing::debug!(%reason, orderly, "line lost");
            self.shared.lock().disconnected(&reason);
            if !origin.options.reconnect {
                return reason;
            }
            dialer.learn(&mem::take(&mut self.brokers));
            let mut search = Box::pin(timeout(patience, dialer.again(orderly)));
            let found = loop {
                self.tick(Instant::now());
                if self.is_done() {
                    return Error::Closed;
                }
                tokio::select! {
                    found = &mut search => break found,
                    () = sleep(HELD_TICK) => {}
                }
            };
            drop(search);
            let (next, terms) = match found {
                Ok(Ok(found)) => found,
                Ok(Err(refusal)) => return refusal,
                Err(_) => return dialer.failure(),
            };
            if let Err(unsupported) = terms.check_stored(0) {
                return unsupported;
            }
            link = next;
            (self.farewell, self.reconnected_at) = (None, Some(Instant::now()));
            self.shared.lock().connected(terms);
        }
    }

    fn refusal(&self, error: bus::Error, now: Instant) -> Error {
        let error = Error::refused(error);
        let is_early = self.reconnected_at.is_some_and(|at| now < at + CATCH_UP);
        if is_early && error.code() == Some(ErrorCode::TopicDoesNotExist) {
            return Error::with_code(ErrorCode::Unavailable, error);
        }
        error
    }
}

impl<M: ClientMachine> Conversation for Redialler<M> {
    fn work(&self) -> &Notify {
        &self.shared.work
    }

    fn tick(&mut self, now: Instant) -> Option<Instant> {
        let due = self.shared.lock().tick(now);
        // Every read is followed by a tick.
        self.shared.changed.notify_waiters();
        due
    }

    fn fill(&mut self, out: &mut BytesMut, now: Instant) {
        self.fill_due = self.shared.lock().fill(out, now);
    }

    fn fill_due(&self) -> Option<Instant> {
        self.fill_due
    }

    fn is_done(&self) -> bool {
        self.shared.lock().is_done()
    }

    fn receive(&mut self, frames: Bytes) -> Result<(), Disconnect> {
        let now = Instant::now();
        for body in frame::bodies(&frames) {
            let bus::Response { id, payload, .. } =
                bus::Response::decode(frames.slice_ref(body)).map_err(Error::protocol)?;
            let reply = match payload {
                Some(Payload::Stored(response)) => Ok(response.answer),
                Some(Payload::Ack(_)) => Ok(None),
                Some(Payload::Err(error)) if id != 0 => Err(self.refusal(error, now)),
                Some(Payload::Err(error)) => {
                    self.farewell = Some(Error::refused(error));
                    continue;
                }
                Some(Payload::Brokers(named)) => {
                    self.brokers = named.brokers;
                    continue;
                }
                _ if id == 0 => continue,
                _ => Err(Error::unexpected_answer()),
            };
            self.shared.lock().receive(id, reply, now);
        }
        Ok(())
    }

    fn hung_up(&mut self) -> Error {
        let farewell = self.farewell.take();
        farewell.map_or_else(|| disconnected("it closed the connection"), disconnected)
    }
}

impl<M: ClientMachine> Drop for Redialler<M> {
    /// Nobody waits for ever, even if the runtime stops first.
    fn drop(&mut self) {
        self.shared.lock().end(Error::Closed);
        self.shared.changed.notify_waiters();
    }
}

pub(crate) fn put_stored(id: u64, topic: &str, action: stored_request::Action, out: &mut BytesMut) {
    let (topic, action) = (topic.to_owned(), Some(action));
    let request = bus::StoredRequest { topic, action };
    put_request(id, request::Payload::Stored(request), out);
}
