//! What the program has sent and the connection has not yet taken, in one order.
//!
//! Publishes are encoded straight into a buffer, which the connection swaps out whole. Calls are
//! kept apart, because they may have to be repeated or withdrawn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{mem, time::Duration};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};
use trefoil_proto::{bus, data};

use crate::terms::BrokerTerms;
use crate::{Error, Metrics, NewTopic, Result, Subscription, Topic};

/// Senders wait while this much is queued.
const LIMIT_BYTES: usize = 512 << 10;
/// How long a call waits for a connection, counting the time spent on one that proves dead.
/// It is just short of 6 s, so that the call has failed by then.
pub(crate) const PATIENCE: Duration = Duration::from_millis(5800);

/// What a call means for the things that the client holds, and for repeating it.
pub(crate) enum CallKind {
    Ask,
    /// Changes a stored topic or a group.
    Administer,
    Add(NewTopic),
    Remove,
    Subscribe(Subscription),
    Unsubscribe(Subscription),
    Publish,
    Flush,
}

/// A broker's answer. An `Ack` leaves it empty.
#[derive(Default)]
pub(crate) struct Answer {
    pub topics: Vec<Topic>,
    pub metrics: Metrics,
    pub stored: Option<Box<bus::stored_response::Answer>>,
}

/// A request whose answer the program awaits.
pub(crate) struct PendingRequest {
    pub id: u64,
    pub frame: Bytes,
    pub action: CallKind,
    /// Whether an earlier sending may have taken effect.
    pub repeated: bool,
    /// For an unsubscribe: the awaited topics that it has given up.
    pub cancelled: Vec<Topic>,
    deadline: Option<Instant>,
    caller: oneshot::Sender<Result<Answer>>,
}

impl PendingRequest {
    /// The wait for a broker that turns out to be dead counts against the call's patience.
    pub fn sent(&mut self, now: Instant) {
        self.deadline.get_or_insert(now + PATIENCE);
    }

    /// Its connection has ended. If that was `orderly`, the broker lived and did not act on it.
    pub fn unanswered(&mut self, orderly: bool) {
        if orderly {
            self.deadline = None;
        } else {
            self.repeated = true;
        }
    }

    pub fn finish(self, outcome: Result<Answer>) {
        // The caller may have stopped waiting.
        let _ = self.caller.send(outcome);
    }
}

enum Unsent {
    Publishes(Bytes),
    Call(PendingRequest),
}

struct OutboxState {
    /// Older than everything in `open`.
    sealed: VecDeque<Unsent>,
    sealed_bytes: usize,
    open: BytesMut,
    last_id: u64,
    terms: BrokerTerms,
    /// No connection is ready to take anything.
    held: bool,
    /// Why nothing more is accepted.
    shut: Option<Error>,
}

impl OutboxState {
    #[inline]
    fn bytes(&self) -> usize {
        self.sealed_bytes + self.open.len()
    }
}

pub(crate) struct Outbox {
    state: Mutex<OutboxState>,
    room: Notify,
    work: Notify,
}

/// Shuts the outbox when the last client and its events have gone.
pub(crate) struct ShutOnDrop(pub Arc<Outbox>);

impl Drop for ShutOnDrop {
    fn drop(&mut self) {
        self.0.shut(Error::Closed);
    }
}

impl Outbox {
    pub fn new(terms: BrokerTerms) -> Self {
        Self {
            state: Mutex::new(OutboxState {
                sealed: VecDeque::new(),
                sealed_bytes: 0,
                open: BytesMut::new(),
                last_id: 0,
                terms,
                held: false,
                shut: None,
            }),
            room: Notify::new(),
            work: Notify::new(),
        }
    }

    /// Queues a message that wants no acknowledgement.
    #[inline]
    pub async fn publish(&self, message: data::Publish<'_>) -> Result<()> {
        self.put(|state| {
            state.terms.check_publish(&message)?;
            message.put(&mut state.open);
            Ok(())
        })
        .await
    }

    /// Queues the frame that `encode` writes for a request id, and awaits its answer.
    pub async fn call(
        &self,
        action: CallKind,
        encode: impl FnOnce(u64, &BrokerTerms, &mut BytesMut) -> Result<()>,
    ) -> Result<Answer> {
        let (caller, answer) = oneshot::channel();
        self.put(|state| {
            state.last_id += 1;
            let mut frame = BytesMut::with_capacity(64);
            encode(state.last_id, &state.terms, &mut frame)?;
            state.sealed_bytes += state.open.len() + frame.len();
            if !state.open.is_empty() {
                let publishes = state.open.split().freeze();
                state.sealed.push_back(Unsent::Publishes(publishes));
            }
            state.sealed.push_back(Unsent::Call(PendingRequest {
                id: state.last_id,
                frame: frame.freeze(),
                action,
                repeated: false,
                cancelled: Vec::new(),
                deadline: None,
                caller,
            }));
            Ok(())
        })
        .await?;
        answer.await.unwrap_or_else(|_| Err(self.end_reason()))
    }

    #[inline]
    async fn put(&self, add: impl FnOnce(&mut OutboxState) -> Result<()>) -> Result<()> {
        let mut deadline = None;
        loop {
            let (room, held) = {
                let mut state = self.state.lock();
                if let Some(reason) = &state.shut {
                    return Err(reason.clone());
                }
                let before = state.bytes();
                if before < LIMIT_BYTES {
                    let added = add(&mut state);
                    drop(state);
                    if before == 0 {
                        self.wake();
                    }
                    return added;
                }
                (self.room.notified(), state.held)
            };
            if held {
                let deadline = *deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
                let waited = timeout_at(deadline, room).await;
                waited.map_err(|_| Error::Unavailable)?;
            } else {
                room.await;
            }
        }
    }

    /// Moves everything to `out`. `passed` sees each call, and `None` for each run of publishes.
    pub fn take(&self, out: &mut BytesMut, mut passed: impl FnMut(Option<PendingRequest>)) {
        let mut state = self.state.lock();
        if state.bytes() == 0 {
            return;
        }
        state.sealed_bytes = 0;
        for item in state.sealed.drain(..) {
            let (frames, call) = match item {
                Unsent::Publishes(frames) => (frames, None),
                Unsent::Call(call) => (call.frame.clone(), Some(call)),
            };
            out.extend_from_slice(&frames);
            passed(call);
        }
        if !state.open.is_empty() {
            if out.is_empty() {
                mem::swap(out, &mut state.open);
            } else {
                out.extend_from_slice(&state.open);
                state.open.clear();
            }
            passed(None);
        }
        drop(state);
        self.room.notify_waiters();
    }

    /// Gives back the memory of an empty queue.
    pub fn trim(&self) {
        let mut state = self.state.lock();
        if state.bytes() == 0 {
            (state.open, state.sealed) = Default::default();
        }
    }

    /// Puts calls back, ahead of all that is queued.
    pub fn put_back(&self, calls: Vec<PendingRequest>) {
        let mut state = self.state.lock();
        for call in calls.into_iter().rev() {
            state.sealed_bytes += call.frame.len();
            state.sealed.push_front(Unsent::Call(call));
        }
    }

    /// Fails the calls that have waited too long for a connection.
    pub fn expire(&self, now: Instant) {
        let mut state = self.state.lock();
        for mut item in mem::take(&mut state.sealed) {
            let overdue = match &mut item {
                Unsent::Call(call) => *call.deadline.get_or_insert(now + PATIENCE) <= now,
                Unsent::Publishes(_) => false,
            };
            match item {
                Unsent::Call(call) if overdue => {
                    state.sealed_bytes -= call.frame.len();
                    let error = if call.repeated && !matches!(call.action, CallKind::Ask) {
                        Error::Interrupted
                    } else {
                        Error::Unavailable
                    };
                    call.finish(Err(error));
                    self.room.notify_waiters();
                }
                item => state.sealed.push_back(item),
            }
        }
    }

    /// Says whether senders now wait for a connection, which has a deadline, or for the broker.
    pub fn set_held(&self, held: bool) {
        self.state.lock().held = held;
        self.room.notify_waiters();
    }

    pub fn set_terms(&self, terms: BrokerTerms) {
        self.state.lock().terms = terms;
    }

    pub fn max_data_bytes(&self) -> usize {
        self.state.lock().terms.max_data_bytes
    }

    /// Accepts nothing more. What is queued still goes out.
    pub fn shut(&self, reason: Error) {
        self.state.lock().shut.get_or_insert(reason);
        self.room.notify_waiters();
        self.wake();
    }

    /// Shuts, and fails what is queued. Answers whether that held publishes.
    pub fn abandon(&self, reason: Error) -> bool {
        self.shut(reason);
        let mut publishes = false;
        self.take(&mut BytesMut::new(), |call| publishes |= call.is_none());
        publishes
    }

    pub fn end_reason(&self) -> Error {
        self.state.lock().shut.clone().unwrap_or(Error::Closed)
    }

    pub fn is_shut(&self) -> bool {
        self.state.lock().shut.is_some()
    }

    /// Whether it is empty and will stay so.
    pub fn is_finished(&self) -> bool {
        let state = self.state.lock();
        state.shut.is_some() && state.bytes() == 0
    }

    /// Makes the connection look for work.
    pub fn wake(&self) {
        self.work.notify_one();
    }

    pub fn work(&self) -> &Notify {
        &self.work
    }
}
