//! What one connection does with stored topics: the requests that it has under way, and their bounds.

mod budget;
mod consumers;
mod convert;
mod pages;
mod requests;
mod urgent;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use budget::{Budget, Charge, Totals};
use bytes::BytesMut;
use consumers::{Consumer, ReadEvent};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use prost::Message as _;
use trefoil_adapter::Backend;
use trefoil_adapter::groups::{ConsumerId, Reading};
use trefoil_adapter::model::{ClientId, Map, Principal, Refusal};
use trefoil_proto::bus::response::Payload;
use trefoil_proto::bus::{self, stored_request::Action, stored_response::Answer};
use trefoil_proto::frame::FRAME_SLACK_BYTES;

use super::responses;

/// How soon a request that waits for other connections' requests is offered again.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// What all connections share.
#[derive(derive_more::Deref)]
pub struct StoredServices {
    #[deref]
    backend: Arc<Backend>,
    totals: Arc<Totals>,
}

impl StoredServices {
    pub fn new(backend: Arc<Backend>) -> Arc<Self> {
        Arc::new(Self {
            backend,
            totals: Arc::default(),
        })
    }

    fn max_frame_bytes(&self) -> usize {
        self.hub.config.max_message_bytes + FRAME_SLACK_BYTES
    }
}

/// What a request comes to.
enum StoredOutcome {
    Done,
    /// Done, which only a request with an id is told.
    Quiet,
    Answer(Answer),
    Page(Reading),
    Joined(Box<Consumer>, Option<bus::GroupSettings>),
}

/// Who waits for a request, besides its client.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestKind {
    /// A later Ping does. It came after so many Pings.
    Write(u64),
    /// Every later request of another kind does, since it may need the topic or its new settings.
    Create,
    /// Nobody does, not even the end of the connection.
    LongPoll,
    Other,
}

enum RequestEvent {
    Answered {
        id: u64,
        kind: RequestKind,
        charge: Charge,
        outcome: Result<StoredOutcome, Refusal>,
    },
    Consumer(ConsumerId, ReadEvent),
    Retry,
}

/// Made at a connection's first request for a stored topic.
pub struct StoredRequests {
    services: Arc<StoredServices>,
    client: ClientId,
    principal: Principal,
    events: FuturesUnordered<BoxFuture<'static, RequestEvent>>,
    account: Budget,
    consumers: Map<ConsumerId, Consumer>,
    /// Unanswered requests, of all kinds and of some.
    unanswered: usize,
    creates: usize,
    long_polls: usize,
    pings: u64,
    /// Unanswered writes that came since the last Ping, and before it.
    writes: usize,
    writes_before_ping: usize,
    is_ping_waiting: bool,
    is_retry_due: bool,
    /// Whether answers have been left where they are, for want of room in the output.
    is_blocked: bool,
}

impl StoredRequests {
    pub fn new(
        services: &Arc<StoredServices>,
        client: ClientId,
        principal: Principal,
    ) -> Box<Self> {
        Box::new(Self {
            services: services.clone(),
            client,
            principal,
            events: FuturesUnordered::new(),
            account: Budget::new(services),
            consumers: Map::default(),
            unanswered: 0,
            creates: 0,
            long_polls: 0,
            pings: 0,
            writes: 0,
            writes_before_ping: 0,
            is_ping_waiting: false,
            is_retry_due: false,
            is_blocked: false,
        })
    }

    /// Starts a request whose frame has `bytes`. `false` means that it has to be offered again.
    pub fn serve(
        &mut self,
        id: u64,
        request: bus::StoredRequest,
        bytes: usize,
        out: &mut BytesMut,
    ) -> bool {
        let is_urgent = urgent::is_urgent(&request);
        if !self.account.has_room(is_urgent) {
            if !std::mem::replace(&mut self.is_retry_due, true) {
                self.events.push(Box::pin(async {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    RequestEvent::Retry
                }));
            }
            return false;
        }
        let is_create = matches!(request.action, Some(Action::Create(_)));
        let is_next =
            || (is_create || !self.is_creating()) && self.services.hub.may_publish(self.client);
        if !is_urgent && !is_next() {
            return false;
        }
        if let Err(refusal) = self.start(id, request, bytes, out) {
            self.answer(id, Err(refusal), out);
        }
        true
    }

    /// Keeps track of a request until `work` has its outcome.
    fn expect(
        &mut self,
        id: u64,
        kind: RequestKind,
        charge: Charge,
        work: impl Future<Output = Result<StoredOutcome, Refusal>> + Send + 'static,
    ) {
        self.unanswered += 1;
        if let Some(count) = self.count_of(kind) {
            *count += 1;
        }
        self.events.push(Box::pin(async move {
            RequestEvent::Answered {
                id,
                kind,
                outcome: work.await,
                charge,
            }
        }));
    }

    fn count_of(&mut self, kind: RequestKind) -> Option<&mut usize> {
        match kind {
            RequestKind::Write(pings) if pings == self.pings => Some(&mut self.writes),
            RequestKind::Write(_) => Some(&mut self.writes_before_ping),
            RequestKind::Create => Some(&mut self.creates),
            RequestKind::LongPoll => Some(&mut self.long_polls),
            RequestKind::Other => None,
        }
    }

    /// Writes answers and pages until `out` has `room` bytes, and says whether anything happened.
    pub fn poll(&mut self, cx: &mut Context, out: &mut BytesMut, room: usize) -> bool {
        let mut has_progressed = false;
        loop {
            self.is_blocked = out.len() > room;
            if self.is_blocked {
                return has_progressed;
            }
            let Poll::Ready(Some(event)) = self.events.poll_next_unpin(cx) else {
                return has_progressed;
            };
            has_progressed = true;
            match event {
                RequestEvent::Answered {
                    id,
                    kind,
                    charge,
                    outcome,
                } => {
                    drop(charge);
                    self.unanswered -= 1;
                    if let Some(count) = self.count_of(kind) {
                        *count -= 1;
                    }
                    self.answer(id, outcome, out);
                }
                RequestEvent::Consumer(id, news) => self.hear(id, news, out),
                RequestEvent::Retry => self.is_retry_due = false,
            }
        }
    }

    fn answer(&mut self, id: u64, outcome: Result<StoredOutcome, Refusal>, out: &mut BytesMut) {
        let limit = self.services.max_frame_bytes();
        let answer = match outcome {
            Err(refusal) => {
                return responses::put(id, Payload::Err(responses::error_of(&refusal)), out);
            }
            Ok(StoredOutcome::Quiet) if id == 0 => return,
            Ok(StoredOutcome::Done | StoredOutcome::Quiet) => {
                return responses::put(id, Payload::Ack(bus::Ack::default()), out);
            }
            Ok(StoredOutcome::Page(mut reading)) => {
                return self.put_page(id, "", &mut reading, out);
            }
            Ok(StoredOutcome::Joined(consumer, settings)) => Answer::Joined(bus::Joined {
                consumer: self.adopt(*consumer).to_string(),
                settings,
            }),
            Ok(StoredOutcome::Answer(answer)) => answer,
        };
        let response = bus::StoredResponse {
            answer: Some(answer),
        };
        let bytes = response.encoded_len() + pages::ENVELOPE_BYTES;
        match Refusal::check_length("an answer", bytes, limit) {
            Ok(()) => responses::put(id, Payload::Stored(response), out),
            Err(refusal) => self.answer(id, Err(refusal), out),
        }
    }

    fn put_page(&self, id: u64, consumer: &str, reading: &mut Reading, out: &mut BytesMut) {
        let count = pages::put(id, consumer, reading, self.services.max_frame_bytes(), out);
        self.services.stored.count_sent(count);
    }

    /// Whether a topic is being created, which later requests may need.
    pub fn is_creating(&self) -> bool {
        self.creates > 0
    }

    /// Whether the writes that came before the Ping at the front of the input have been answered.
    /// Those that overtake it do not count, or it might wait for ever.
    pub fn admits_ping(&mut self) -> bool {
        if !self.is_ping_waiting {
            self.pings += 1;
            self.writes_before_ping += std::mem::take(&mut self.writes);
        }
        self.is_ping_waiting = self.writes_before_ping > 0;
        !self.is_ping_waiting
    }

    /// Whether [`Self::poll`] has to be called again once some output has been written.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Whether nothing is under way that an ending connection waits for.
    pub fn is_settled(&self) -> bool {
        self.unanswered == self.long_polls
    }

    /// The client will say no more, so its consumers leave.
    pub fn dismiss_consumers(&mut self) {
        self.consumers.clear();
    }

    /// Records what the client has not taken. An error means that the broker cannot hold it.
    pub fn account_output(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.account.set_unwritten(bytes)
    }
}
